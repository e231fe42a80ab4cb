"""Runs external programs such as helm, kustomize and sops, without a shell and with limits."""

from __future__ import annotations

import hashlib
import os
import re
import signal
import subprocess
from collections.abc import Collection, Mapping
from functools import lru_cache
from pathlib import Path

from gitops.core.processes import TOOL, Limits, run_process
from gitops.errors import SourceError, UnavailableError
from gitops.sources.cache import key_of
from gitops.sources.tools import candidates, install_command

_OUT_OF_MEMORY = re.compile(rb"out of memory|cannot allocate memory|memory allocation of \d+ bytes failed|MemoryError")
_IDENTIFYING_BYTES = 2**18
_FORWARD = re.compile(rb'[\n;] ?exec "?(/[^\s"$`]+)"? "\$@"\s*\Z')
_PASSES_ARGUMENTS = re.compile(rb"\$|argv")
# Programs run in another working directory, so relative paths in these variables are made absolute.
_PATH_VARIABLES = (
    *("SOPS_AGE_KEY_FILE", "SOPS_AGE_SSH_PRIVATE_KEY_FILE", "GNUPGHOME", "XDG_CONFIG_HOME", "DOCKER_CONFIG"),
    *("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "GOOGLE_APPLICATION_CREDENTIALS", "SSL_CERT_FILE"),
)
# Collecting garbage less often saves Helm and kustomize a fifth to a third of their processor time.
_GO_RUNTIME = {"GOGC": "400"}
# A renderer's remote inputs are fetched beforehand. This environment leaves it no way to fetch more.
# PATH stays, because a version manager's shim needs it.
_DEAD_PROXY = "http://127.0.0.1:0"
NO_NETWORK = {
    "GIT_ALLOW_PROTOCOL": "none",
    "HTTP_PROXY": _DEAD_PROXY,
    "HTTPS_PROXY": _DEAD_PROXY,
    "NO_PROXY": "",
    "no_proxy": "",
}


class ProgramError(SourceError):
    reason = "RenderFailed"


class LimitError(ProgramError):
    """Its message is our own, and another run would take as long."""


def find_program(name: str) -> str:
    if (path := next(candidates(name), None)) is None:
        raise UnavailableError(f"{name} is needed, and is not on PATH. To install it, run: {install_command(name)}")
    return path


def identity_of(name: str) -> str:
    """A cache key that changes when the program does, and is the same on every machine."""
    return _identity_at(name, find_program(name))


def _identity_at(name: str, path: str) -> str:
    status = os.stat(path)
    digest, forwards_to = _digest_of(name, path, status.st_size, status.st_mtime_ns)
    return key_of(digest, _identity_at(name, forwards_to)) if forwards_to else digest


@lru_cache(16)
def _digest_of(name: str, path: str, size: int, _: int) -> tuple[str, str]:
    """Also returns the program that a plain wrapper script runs.

    A compiled program has its build ID near its start. Any other script or shim has to be asked what it runs.
    """
    with open(path, "rb") as stream:
        start = stream.read(_IDENTIFYING_BYTES)
    digest = hashlib.sha256(start).hexdigest()
    is_script = start.startswith(b"#!") and bool(_PASSES_ARGUMENTS.search(start))
    forward = _FORWARD.search(start) if is_script and start.count(b'"$@"') == 1 else None
    if forward and os.path.isfile(forward[1]) and not os.path.samefile(forward[1], path):
        return digest, os.fsdecode(forward[1])
    is_shim = is_script or Path(path).parent.name == "shims" or name not in os.path.basename(os.path.realpath(path))
    version = run_program(name, "version", folder=Path("/"), executable=path) if is_shim else b""
    return key_of(size, digest, version), ""


def run_program(
    name: str,
    *arguments: str,
    folder: Path,
    stdin: bytes = b"",
    environment: Mapping[str, str] | None = None,
    executable: str = "",
    descriptors: Collection[int] = (),
    limits: Limits = TOOL,
    inherits: bool = True,
) -> bytes:
    """Returns the program's output. Without `executable`, `name` is looked up on PATH."""
    command = [executable or find_program(name), *arguments]
    paths = {key: os.path.abspath(os.environ[key]) for key in _PATH_VARIABLES if os.environ.get(key)}
    # Near its limit, Go collects garbage more often, so that only live data counts.
    runtime = {**_GO_RUNTIME, "GOMEMLIMIT": f"{limits.gibibytes * 512}MiB"}
    variables = {**runtime, **({**os.environ, **paths} if inherits else {}), **(environment or {})}
    try:
        done = run_process(command, limits, stdin, cwd=folder, env=variables, pass_fds=descriptors)
    except subprocess.TimeoutExpired:
        raise LimitError(f"{name} did not finish within its limit of {limits.seconds:g} s") from None
    except OSError as error:
        raise UnavailableError(f"{name} cannot be run: {error.strerror}") from None
    if done.returncode:
        raise _failure(name, done, limits, folder)
    return done.stdout


def _failure(name: str, done: subprocess.CompletedProcess[bytes], limits: Limits, folder: Path) -> ProgramError:
    has_crashed = done.returncode < 0 or done.stderr.startswith((b"fatal error:", b"runtime", b"Traceback"))
    if has_crashed and _OUT_OF_MEMORY.search(done.stderr):
        return LimitError(f"{name} needs more than its limit of {limits.gibibytes} GiB of memory")
    if done.returncode == -signal.SIGKILL and limits.processor_seconds:
        cause = f"it used up its {limits.processor_seconds} s of processor time, or the machine's memory"
        return LimitError(f"{name} was killed: {cause}. Look for a loop that does not end")
    if done.returncode == -signal.SIGSEGV or (has_crashed and b"stack overflow" in done.stderr):
        return LimitError(f"{name} ran out of stack. Look for a recursion that does not end")
    lines = done.stderr.decode(errors="replace").replace(f"{folder}/", "").splitlines()
    text = " ".join(line.removeprefix("Error: ") for line in lines if not line.startswith(("# ", "Use --debug")))
    ending = signal.strsignal(-done.returncode) if done.returncode < 0 else f"exit code {done.returncode}"
    return ProgramError(f"{name} failed: {' '.join(text.split())[:2000] or ending}")
