"""Runs a command, and tells what it cost."""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from tests.support.control_plane import ControlPlane
from tests.support.programs import program


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float


def cost_of(command: list[str], expected_code: int = 0) -> Cost:
    """Each run has an empty cache, as it would in CI."""
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryFile() as output:
        began = time.monotonic()
        process = subprocess.Popen(command, stdout=output, stderr=output, env={**os.environ, "XDG_CACHE_HOME": cache})
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.monotonic() - began, os.waitstatus_to_exitcode(status)
        if process.returncode != expected_code:
            output.seek(0)
            sys.exit(f"{' '.join(command)} exited with {process.returncode}:\n{output.read()[-2000:].decode()}")
    return Cost(seconds, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))


def gitops(verb: str, repository: Path, plane: ControlPlane) -> list[str]:
    target = ["--kubeconfig", str(plane.kubeconfig), "--cluster", "--project", "bench"]
    return [sys.executable, "-m", "gitops", verb, str(repository), *target]


def kubectl(verb: str, repository: Path, plane: ControlPlane) -> list[str]:
    target = [f"--kubeconfig={plane.kubeconfig}", f"--cache-dir={plane.folder}/cache"]
    return [program("kubectl"), *target, verb, "--server-side", "--recursive", "-f", str(repository)]


def quiet_plane(folder: Path) -> ControlPlane:
    """With no controllers and no audit log, so that the client under test has the machine."""
    return ControlPlane(folder, controllers=False, audit=False)
