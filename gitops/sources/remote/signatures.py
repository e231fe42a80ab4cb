"""Checks signatures with Git and cosign. Whatever goes wrong, the answer is no."""

from __future__ import annotations

import json
import os
from pathlib import Path

from gitops.core.network import shown
from gitops.errors import VerificationError
from gitops.sources.programs import ProgramError, run_program, staged
from gitops.sources.remote import web
from gitops.sources.remote.address import Keys
from gitops.sources.remote.login import Login, basic
from gitops.sources.remote.registry import Registry
from gitops.sources.repository import Repository

# A key is all that is trusted, so nothing is asked of the transparency log.
_BY_KEY = ("--key=key.pub", "--insecure-ignore-tlog=true")
_BESIDE_A_FILE = {".sigstore.json": "--bundle", ".bundle": "--bundle", ".sig": "--signature"}


def verify_commit(repository: Repository, commit: str, tag: str, keys: Keys, name: str) -> None:
    """Either the commit or the tag that points at it. The user's own keyring has no say."""
    files = {"signers": keys.allowed_signers, "gpg/gpg.conf": b"no-autostart\ntrust-model always\n"}
    with staged(files) as folder:
        (folder / "gpg").chmod(0o700)
        environment = {"GNUPGHOME": str(folder / "gpg"), "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        if keys.gpg:
            run_program("gpg", "--batch", "--import", folder=folder, given=keys.gpg, environment=environment)
        settings = ("-c", f"gpg.ssh.allowedSignersFile={folder}/signers", "-c", "gpg.x509.program=false")
        for command in (*([("verify-tag", tag)] if tag else []), ("verify-commit", commit)):
            status, _, errors = repository.run(*settings, *command, env=environment)
            if not status:
                return
    cause = errors.strip().rpartition("\n")[2] or "it is not signed"
    raise VerificationError(f"commit {commit[:7]} of {name} has no signature by a trusted key: {cause}")


def verify_artifact(registry: Registry, digest: str, key: bytes) -> None:
    pair, certificates = registry.login.for_registry(registry.host), registry.login.certificates
    auths = {registry.host: {"auth": basic(*pair).removeprefix("Basic ")}} if pair else {}
    files = {"key.pub": key, "ca.crt": certificates, "config.json": json.dumps({"auths": auths}).encode()}
    flags = [
        *(["--allow-http-registry"] if registry.is_plain else []),
        *(["--registry-cacert=ca.crt"] if certificates else []),
    ]
    with staged(files, is_secret=True) as folder:
        _cosign(folder, f"{registry.name}@{digest}", "verify", *flags, f"{registry.name}@{digest}")


def verify_file(path: Path, url: str, login: Login, key: bytes) -> None:
    address, mark, query = url.partition("?")
    for suffix, flag in _BESIDE_A_FILE.items():
        try:
            signature = web.read(f"{address}{suffix}{mark}{query}", login, {"Authorization": login.for_url(url)})[0]
        except web.Refused:
            continue
        with staged({"key.pub": key, "signature": signature}) as folder:
            return _cosign(folder, shown(url), "verify-blob", f"{flag}=signature", str(path))
    raise VerificationError(f"{shown(url)} has no signature beside it, as {' or '.join(_BESIDE_A_FILE)}")


def _cosign(folder: Path, name: str, command: str, *arguments: str) -> None:
    environment = {"DOCKER_CONFIG": str(folder), "HOME": str(folder), "COSIGN_REPOSITORY": ""}
    try:
        run_program("cosign", command, *_BY_KEY, *arguments, folder=folder, environment=environment)
    except ProgramError as error:
        cause = str(error).rpartition("error during command execution: ")[2]
        raise VerificationError(f"{name} has no signature by the trusted key: {cause}") from None
