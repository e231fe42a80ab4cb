"""Many Helm releases on one cluster, beside a loop of `helm install`.

python -m benchmarks.releases [--releases 130] [--rounds 2]
"""

import argparse
import os
import shlex
import tempfile
from pathlib import Path

from benchmarks.timing import compare, cost_of, gitops, told
from tests.support import objects, programs, releases
from tests.support.control_plane import ControlPlane
from tests.support.workspace import Folder, call


def write_repository(repo: Folder, count: int) -> None:
    """Every release is of the chart that `helm create` writes, with a password that `lookup` keeps."""
    call("helm", "create", "service", cwd=repo.path)
    login = releases.kept_by_lookup("login") + releases.secret("login", password="$password")
    repo.write("service/templates/login.yaml", login)
    names = [f"app-{number}" for number in range(count)]
    repo.set(*(objects.app(name, {"path": "service"}, namespace=name, createNamespace=True) for name in names))
    repo.commit()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.releases")
    parser.add_argument("--releases", type=int, default=130)
    parser.add_argument("--rounds", type=int, default=2)
    given = parser.parse_args()
    os.environ["PATH"] = f"{programs.folder()}{os.pathsep}{os.environ['PATH']}"
    with tempfile.TemporaryDirectory() as scratch:
        write_repository(repo := Folder(Path(scratch, "repo")), given.releases)
        log = Folder(scratch).write("runs", "")
        spy = Folder(Path(scratch, "spy")).write(
            "helm", f'#!/bin/sh\necho >>{log}\nexec {programs.program("helm")} "$@"\n'
        )
        spy.chmod(0o755)
        ours, theirs, diffs = [], [], []
        for round in range(given.rounds):
            with ControlPlane(Path(scratch, f"helm-{round}"), controllers=False, audit=False) as plane:
                flags = shlex.join(
                    [str(repo.path / "service"), "--create-namespace", f"--kubeconfig={plane.kubeconfig}"]
                )
                loop = f"for n in $(seq {given.releases}); do helm install app-$n {flags} -n app-$n || exit; done"
                theirs.append(cost_of(["bash", "-c", loop]))
            with ControlPlane(Path(scratch, f"gitops-{round}"), controllers=False, audit=False) as plane:
                ours.append(cost_of(gitops("apply", repo.path, plane)))
                spied = ["env", f"PATH={spy.parent}{os.pathsep}{os.environ['PATH']}"]
                diffs.append(cost_of([*spied, *gitops("diff", repo.path, plane)]))
        compare(f"First apply of {given.releases} releases", ours, theirs, "a loop of helm install")
        print(f"Diff with no changes and an empty cache: {told(diffs)}, with {len(log.read_text())} runs of Helm")


main()
