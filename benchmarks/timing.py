"""Runs a command, and tells what it cost."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tests.support.control_plane import ControlPlane
from tests.support.programs import program


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float


def cost_of(command: list[str], expected_code: int = 0, cache: Path | None = None) -> Cost:
    """With no `cache` it has an empty one, as it would in CI."""
    with tempfile.TemporaryDirectory() as empty, tempfile.TemporaryFile() as output:
        # An installed program has its bytecode.
        environment = {**os.environ, "XDG_CACHE_HOME": str(cache or empty), "PYTHONDONTWRITEBYTECODE": ""}
        began = time.monotonic()
        process = subprocess.Popen(command, stdout=output, stderr=output, env=environment)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.monotonic() - began, os.waitstatus_to_exitcode(status)
        if process.returncode != expected_code:
            output.seek(0)
            sys.exit(f"{' '.join(command)} exited with {process.returncode}:\n{output.read()[-2000:].decode()}")
    return Cost(seconds, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))


def compare(work: str, ours: Sequence[Cost], theirs: Sequence[Cost], whose: str, as_slowness: bool = False) -> None:
    """The ratio is that of the medians. Its spread is from our worst against their best, to the reverse."""
    upper, lower = ([cost.seconds for cost in side] for side in ((ours, theirs) if as_slowness else (theirs, ours)))
    ratio, spread = (
        statistics.median(upper) / statistics.median(lower),
        f"{min(upper) / max(lower):.2f} to {max(upper) / min(lower):.2f}",
    )
    print(
        f"{work}: {ratio:.2f} times as {'long' if as_slowness else 'fast'} as {whose} ({spread})."
        f" {told(ours)}, against {told(theirs)}",
        flush=True,
    )


def told(costs: Sequence[Cost]) -> str:
    return (
        f"{statistics.median(cost.seconds for cost in costs):.3f} s and {max(cost.megabytes for cost in costs):.0f} MB"
    )


def gitops(
    verb: str, repository: Path, plane: ControlPlane, kubeconfig: Path | None = None, project: str = "bench"
) -> list[str]:
    return local(verb, repository, "--kubeconfig", kubeconfig or plane.kubeconfig, "--cluster", "--project", project)


def local(*arguments: object) -> list[str]:
    return [sys.executable, "-m", "gitops", *map(str, arguments)]


def kubectl(verb: str, repository: Path, plane: ControlPlane, kubeconfig: Path | None = None) -> list[str]:
    target = [f"--kubeconfig={kubeconfig or plane.kubeconfig}", f"--cache-dir={plane.folder}/cache"]
    return [program("kubectl"), *target, verb, "--server-side", "--recursive", "-f", str(repository)]


def quiet_plane(folder: Path) -> ControlPlane:
    """With no controllers and no audit log, so that the client under test has the machine."""
    return ControlPlane(folder, controllers=False, audit=False)
