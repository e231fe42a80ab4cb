"""python -m benchmarks.page [--real N]: the page of a watcher with 2,000 instances, in Chromium.

The state file stands in for the clusters, unless `--real` spreads them over that many control planes.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from benchmarks.watch import cpu_seconds, seconds_until
from benchmarks.workload import git
from tests.support import objects
from tests.support.browser import chromium
from tests.support.control_plane import ControlPlane
from tests.support.fleet import kubeconfig
from tests.support.workspace import Folder

INSTANCES, _REST = 2000, 30
_IS_READY = "return document.querySelectorAll('.cell.green').length"


def write_fleet(folder: Folder, clusters: int) -> None:
    """Each App has a Deployment, a Service and a ConfigMap."""
    names = [f"app-{number}" for number in range(INSTANCES // clusters)]
    for name in names:
        workload = objects.deployment(name, container=objects.reads(name))
        folder.write(f"apps/{name}/all.yaml", objects.config_map(name), workload, objects.service(name))
    folder.committed(
        *(objects.cluster(f"c{number}") for number in range(clusters)),
        *(objects.app(name, clusters={}) for name in names),
    )


def measure(command: list[str], log: Path) -> None:
    with (
        log.open("w") as stream,
        subprocess.Popen([*command, "--listen", "0"], stdout=stream, stderr=stream) as watcher,
    ):
        try:
            seconds_until(lambda: log.read_text().count(" is Ready") >= INSTANCES)
            url = re.findall(r"Listening on (\S+)", log.read_text())[0]
            with chromium() as browser:

                def share_of_a_core() -> float:
                    time.sleep(5)
                    before = cpu_seconds(watcher.pid)
                    time.sleep(_REST)
                    return (cpu_seconds(watcher.pid) - before) / _REST

                def open_page() -> float:
                    browser.get("about:blank")
                    began = time.monotonic()
                    browser.get(url)
                    seconds_until(lambda: browser.execute_script(_IS_READY) == INSTANCES)
                    return time.monotonic() - began

                closed = share_of_a_core()
                print(f"The first screen: {open_page():.2f} s at the first visit", end=", ")
                print(f"and then {median(open_page() for _ in range(5)):.2f} s")
                print(f"The watcher at rest: {closed:.1%} of a core, and {share_of_a_core():.1%} with the page open")
        finally:
            watcher.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.page")
    parser.add_argument("--clusters", type=int, default=20)
    parser.add_argument("--real", type=int, default=0)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        scratch = Path(name)
        git(scratch, "init", "-q", "-b", "main", "repo")
        for key, value in (("name", "benchmark"), ("email", "benchmark@example.invalid")):
            git(scratch / "repo", "config", f"user.{key}", value)
        write_fleet(Folder(scratch / "repo"), given.real or given.clusters)
        target = ["--state", str(scratch / "state.json")]
        if given.real:
            planes = {
                f"c{n}": stack.enter_context(ControlPlane(scratch / f"c{n}", audit=False)) for n in range(given.real)
            }
            (scratch / "kubeconfig").write_text(json.dumps(kubeconfig(planes)))
            target = ["--kubeconfig", str(scratch / "kubeconfig"), "--context", "c0"]
        arguments = [str(scratch / "repo"), "--project", "fleet", *target]
        subprocess.run([sys.executable, "-m", "gitops", "apply", *arguments], check=True, capture_output=True)
        measure([sys.executable, "-m", "gitops", "watch", *arguments], scratch / "watch.log")


if __name__ == "__main__":
    main()
