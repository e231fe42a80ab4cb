"""A watcher over the workload: commit to live, drift to repair, the cost of rest, and memory over many commits."""

import json
import os
import signal
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.timing import Cost, compare, gitops
from benchmarks.workload import git
from tests.support.control_plane import ControlPlane
from tests.support.kube import Kube

_SAMPLES, _REST = 15, 15


def measure(repository: Path, plane: ControlPlane, full_applies: list[Cost], commits: int) -> None:
    """Reads /proc, so it needs Linux. The workload has been applied already."""
    kube, files = Kube(plane), sorted(repository.glob("*/svc-*.yaml"))
    log = plane.folder / "watch.log"
    with log.open("w") as stream:
        watcher = subprocess.Popen([*gitops("watch", repository, plane), "-o", "json"], stdout=stream, stderr=stream)

    def level_of(file: Path) -> Callable[[], str]:
        return lambda: kube.get(f"ConfigMap/{file.parent.name}/{file.stem}")["data"]["LOG_LEVEL"]

    def commit(n: int) -> float:
        file = files[n * 7 % len(files)]
        file.write_text(file.read_text().replace("LOG_LEVEL: ", f"LOG_LEVEL: c{n}-"))
        git(repository, "commit", "-qm", f"Change {n}", "--", str(file))
        return seconds_until(lambda: level_of(file)().startswith(f"c{n}-"))

    def drift(n: int) -> float:
        file = files[n * 11 % len(files)]
        kube.patch(f"ConfigMap/{file.parent.name}/{file.stem}", {"data": {"LOG_LEVEL": "drifted"}})
        return seconds_until(lambda: level_of(file)() != "drifted")

    try:
        seconds_until(lambda: '"Ready"' in log.read_text())
        time.sleep(3)
        for name, act in (("Commit to live", commit), ("Drift to repair", drift)):
            times = [(act(n), time.sleep(0.5))[0] for n in range(_SAMPLES)]
            compare(name, [Cost(seconds, megabytes(watcher.pid)) for seconds in times], full_applies, "kubectl's apply")
        before = cpu_seconds(watcher.pid)
        time.sleep(_REST)
        print(f"At rest: {(cpu_seconds(watcher.pid) - before) / _REST:.2%} of a core", flush=True)
        for n in range(1, commits + 1):
            commit(_SAMPLES + n)
            if n % max(commits // 5, 1) == 0:
                print(f"After {n} commits: {megabytes(watcher.pid):.0f} MB", flush=True)
    finally:
        watcher.send_signal(signal.SIGTERM)
        watcher.wait()
    errors = [
        line for line in log.read_text().splitlines() if line.startswith("{") and json.loads(line)["level"] == "error"
    ]
    print(*errors, sep="\n", end="")


def seconds_until(check: Callable[[], bool]) -> float:
    began = time.monotonic()
    while not check():
        if time.monotonic() - began > 120:
            raise SystemExit("The watcher did not get there in two minutes.")
        time.sleep(0.01)
    return time.monotonic() - began


def cpu_seconds(pid: int) -> float:
    """With those of the programs that it has run."""
    return sum(map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15])) / os.sysconf(
        "SC_CLK_TCK"
    )


def megabytes(pid: int) -> float:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20
