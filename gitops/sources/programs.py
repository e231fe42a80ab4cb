"""Runs helm, kustomize, sops and the like: without a shell, and with a limit."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from gitops.errors import SourceError, UnavailableError

_TIMEOUT = 300
_PACKAGES = {"helm": "kubernetes-helm", "sops": "go-sops", "gpg": "gnupg"}
# Each program runs in a folder of our choosing, and the user meant these from theirs.
_PATH_VARIABLES = (
    *("SOPS_AGE_KEY_FILE", "SOPS_AGE_SSH_PRIVATE_KEY_FILE", "GNUPGHOME", "XDG_CONFIG_HOME", "DOCKER_CONFIG"),
    *("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "GOOGLE_APPLICATION_CREDENTIALS", "SSL_CERT_FILE"),
)
_IN_MEMORY = "/dev/shm"
# For a renderer, whose remote inputs have been fetched already. If it finds more, it has neither Git nor a network.
NO_NETWORK = {
    "PATH": "",
    "HTTP_PROXY": "http://127.0.0.1:0",
    "HTTPS_PROXY": "http://127.0.0.1:0",
    "NO_PROXY": "",
    "no_proxy": "",
}


class ProgramError(SourceError):
    reason = "RenderFailed"


def find_program(name: str) -> str:
    if (path := shutil.which(name)) is None:
        command = f"conda install -c conda-forge {_PACKAGES.get(name, name)}"
        raise UnavailableError(f"{name} is needed, and is not on PATH. Install it, for example with: {command}")
    return os.path.abspath(path)


def identity_of(name: str) -> tuple[str, int, int]:
    """Changes when the program does, and is cheaper than asking for its version."""
    status = os.stat(path := find_program(name))
    return path, status.st_size, status.st_mtime_ns


def run_program(
    name: str, *arguments: str, folder: Path, given: bytes = b"", environment: Mapping[str, str] | None = None
) -> bytes:
    return run_command(name, [find_program(name), *arguments], folder, given, environment)


def run_command(
    name: str, command: list[str], folder: Path, given: bytes = b"", environment: Mapping[str, str] | None = None
) -> bytes:
    paths = {key: os.path.abspath(os.environ[key]) for key in _PATH_VARIABLES if os.environ.get(key)}
    try:
        done = subprocess.run(
            command,
            input=given,
            capture_output=True,
            cwd=folder,
            env={**os.environ, **paths, **(environment or {})},
            timeout=_TIMEOUT,
        )
    except subprocess.TimeoutExpired:
        raise ProgramError(f"{name} did not finish in {_TIMEOUT} s") from None
    except OSError as error:
        raise UnavailableError(f"{name} cannot be run: {error.strerror}") from None
    if done.returncode:
        lines = done.stderr.decode(errors="replace").replace(f"{folder}/", "").splitlines()
        said = [
            line.removeprefix("Error: ")
            for line in lines
            if line.strip() and not line.startswith(("# ", "Use --debug"))
        ]
        raise ProgramError(f"{name} failed: {' '.join(' '.join(said).split())[:2000]}")
    return done.stdout


@contextmanager
def staged(files: Mapping[str, bytes], is_secret: bool = False) -> Iterator[Path]:
    """A private folder with just these files. Plaintext stays off the disk where the system allows."""
    place = _IN_MEMORY if is_secret and os.access(_IN_MEMORY, os.W_OK) else None
    try:
        with tempfile.TemporaryDirectory(prefix="gitops-", dir=place) as name:
            folder = Path(name).resolve()
            for path, data in files.items():
                if not (target := Path(os.path.normpath(folder / path))).is_relative_to(folder):
                    raise SourceError(f"{path} leads outside the source")
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(data)
            yield folder
    except OSError as error:
        raise SourceError(f"a temporary folder cannot be written: {error.strerror}") from None
