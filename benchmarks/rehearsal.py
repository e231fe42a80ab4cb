"""Times a rehearsal against a bare start of etcd and kube-apiserver.

    python -m benchmarks.rehearsal MANIFESTS

MANIFESTS is a folder, such as kube-prometheus's. One change adds all of it, and another edits one of its files.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from gitops.targets.cluster.local_server import LocalServer
from tests.support import programs
from tests.support.workspace import COMMAND, Folder


def bare_start() -> None:
    with LocalServer(programs.program) as server:
        server.wait_until_ready()


def rehearse(repo: Folder) -> None:
    command = [*COMMAND, "diff", str(repo.path), "--base", "main", "--rehearse", "--fail-on", "Refused"]
    subprocess.run(command, check=True, capture_output=True)


def median(run, *arguments) -> float:
    def seconds() -> float:
        began = time.monotonic()
        run(*arguments)
        return time.monotonic() - began

    return statistics.median(seconds() for _ in range(3))


def main() -> None:
    os.environ["PATH"] = f"{programs.folder()}{os.pathsep}{os.environ['PATH']}"
    os.environ |= {f"GIT_{role}_{key}": "benchmark" for role in ("AUTHOR", "COMMITTER") for key in ("NAME", "EMAIL")}
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = f"{scratch}/cache"
        (repo := Folder(Path(scratch, "repo"))).commit()
        shutil.copytree(sys.argv[1], repo.path / "manifests")
        bare, everything = median(bare_start), median(rehearse, repo)
        repo.commit()
        edited = min(path for path in repo.path.rglob("*.yaml") if "\n  replicas: 1\n" in path.read_text())
        edited.write_text(edited.read_text().replace("\n  replicas: 1\n", "\n  replicas: 2\n"))
        one_file = median(rehearse, repo)
    for name, seconds in (("A bare start", bare), ("Adding everything", everything), ("Editing one file", one_file)):
        print(f"{name:18} {seconds:5.2f} s {seconds / bare:4.1f}x")


if __name__ == "__main__":
    main()
