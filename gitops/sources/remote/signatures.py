"""Verifies signatures with Git and cosign. Any failure rejects the source."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from gitops.core.network import without_credentials
from gitops.errors import VerificationError
from gitops.sources.programs import ProgramError, run_program
from gitops.sources.remote import web
from gitops.sources.remote.address import TrustedKeys
from gitops.sources.remote.git import NO_USER_CONFIG
from gitops.sources.remote.login import Login
from gitops.sources.remote.registry import Registry
from gitops.sources.repository import Repository
from gitops.sources.temp_files import temp_folder
from gitops.sources.tools import path_with

# Trust comes from the key alone, so the transparency log is not consulted.
_BY_KEY = ("--key=key.pub", "--insecure-ignore-tlog=true")
_SIGNATURE_SUFFIXES = {".sigstore.json": "--bundle", ".bundle": "--bundle", ".sig": "--signature"}


def verify_commit(repository: Repository, commit: str, tag: str, keys: TrustedKeys, name: str) -> None:
    """Requires a trusted signature on the commit or on `tag`. The user's own keyring is not used."""
    files = {"signers": keys.allowed_signers, "gpg/gpg.conf": b"no-autostart\ntrust-model always\n"}
    with temp_folder(files) as folder:
        (folder / "gpg").chmod(0o700)
        environment = {"GNUPGHOME": str(folder / "gpg"), "PATH": path_with("gpg"), **NO_USER_CONFIG}
        if keys.gpg:
            run_program("gpg", "--batch", "--import", folder=folder, stdin=keys.gpg, environment=environment)
        settings = ("-c", f"gpg.ssh.allowedSignersFile={folder}/signers", "-c", "gpg.x509.program=false")
        for command in (*([("verify-tag", tag)] if tag else []), ("verify-commit", commit)):
            status, _, errors = repository.run(*settings, *command, env=environment)
            if not status:
                return
    cause = errors.strip().rpartition("\n")[2] or "it is not signed"
    raise VerificationError(f"commit {commit[:7]} of {name} has no signature by a trusted key: {cause}")


def verify_artifact(registry: Registry, digest: str, keys: TrustedKeys) -> None:
    """One of the identities is enough."""
    user, certificates = registry.find_login(), registry.login.certificates
    files = {
        "key.pub": keys.cosign,
        "ca.crt": certificates,
        "config.json": user.as_config(registry.host) if user else b"{}",
    }
    flags = ["--allow-http-registry"] if registry.is_plain_http else []
    flags += ["--registry-cacert=ca.crt"] if certificates else []
    with temp_folder(files, is_secret=True) as folder:
        name = f"{registry.name}@{digest}"
        *others, last = [_by_identity(*identity) for identity in keys.identities] or [_BY_KEY]
        for trust in others:
            with suppress(VerificationError):
                return _cosign(folder, name, "verify", *trust, *flags, name)
        return _cosign(folder, name, "verify", *last, *flags, name)


def _by_identity(issuer: str, subject: str) -> tuple[str, str]:
    return f"--certificate-oidc-issuer-regexp={issuer}", f"--certificate-identity-regexp={subject}"


def verify_file(path: Path, url: str, login: Login, key: bytes) -> None:
    address, separator, query = url.partition("?")
    headers = {"Authorization": login.for_url(url)}
    for suffix, flag in _SIGNATURE_SUFFIXES.items():
        try:
            signature = web.read(f"{address}{suffix}{separator}{query}", login, headers)[0]
        except web.StatusError:
            continue
        with temp_folder({"key.pub": key, "signature": signature}) as folder:
            return _cosign(folder, without_credentials(url), "verify-blob", *_BY_KEY, f"{flag}=signature", str(path))
    raise VerificationError(
        f"{without_credentials(url)} has no signature beside it, as {' or '.join(_SIGNATURE_SUFFIXES)}"
    )


def _cosign(folder: Path, name: str, command: str, *arguments: str) -> None:
    environment = {"DOCKER_CONFIG": str(folder), "HOME": str(folder), "COSIGN_REPOSITORY": ""}
    try:
        run_program("cosign", command, *arguments, folder=folder, environment=environment)
    except ProgramError as error:
        cause = str(error).rpartition("error during command execution: ")[2]
        raise VerificationError(f"{name} has no signature by the trusted key or identity: {cause}") from None
