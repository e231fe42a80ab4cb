"""Reviews of a Flux repository with one Helm release for each app, beside flux-local.

    python -m benchmarks.flux [--apps 130] [--rounds 3] [--flux-local PATH] [--growth]

flux-local 8.4 needs Python 3.13, so install it apart. `--growth` also reviews ten times as many apps.
"""

import argparse
import os
import subprocess
import tempfile
from functools import partial
from http.server import SimpleHTTPRequestHandler
from pathlib import Path

from benchmarks.timing import compare, cost_of, local, told
from tests.support import programs
from tests.support.loopback import LoopbackServer
from tests.support.workspace import Folder, call

CHANGES = {"one": "One app changes", "all": "Every chart version changes"}


class Files(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


def flux_object(group: str, kind: str, name: str, namespace: str = "flux-system", **spec) -> dict:
    meta = {"name": name, "namespace": namespace} if namespace else {"name": name}
    version = "v2" if group == "helm" else "v1"
    api_version = f"{group}.toolkit.fluxcd.io/{version}"
    return {"apiVersion": api_version, "kind": kind, "metadata": meta, "spec": {"interval": "10m", **spec}}


def write_charts(top: Path, url: str) -> None:
    """The chart has no replicas, so that it becomes healthy on a cluster without nodes."""
    call("helm", "create", "service", cwd=top)
    values = top / "service/values.yaml"
    values.write_text(values.read_text().replace("replicaCount: 1", "replicaCount: 0"))
    for version in ("1.0.0", "1.1.0"):
        call("helm", "package", "service", "--version", version, "--destination", "charts", cwd=top)
    call("helm", "repo", "index", "charts", "--url", url, cwd=top)


def write_repository(repo: Folder, apps: int, url: str) -> None:
    """The branch `one` changes one app's image, and `all` moves every app to the next chart version."""

    def sync(name: str, path: str) -> dict:
        source = {"kind": "GitRepository", "name": "flux-system"}
        return flux_object("kustomize", "Kustomization", name, prune=True, path=f"./{path}", sourceRef=source)

    def write_release(name: str, version: str, tag: str) -> None:
        source = {"kind": "HelmRepository", "name": "charts", "namespace": "flux-system"}
        chart = {"spec": {"chart": "service", "version": version, "sourceRef": source}}
        values = {"image": {"repository": f"example.invalid/{name}", "tag": tag}}
        repo.write(
            f"apps/{name}/release.yaml", flux_object("helm", "HelmRelease", name, "", chart=chart, values=values)
        )

    names = [f"app-{number:03}" for number in range(apps)]
    git = flux_object(
        "source", "GitRepository", "flux-system", url="https://git.example.invalid/fleet", ref={"branch": "main"}
    )
    charts = flux_object("source", "HelmRepository", "charts", url=url)
    repo.write("clusters/prod/flux-system.yaml", sync("flux-system", "clusters/prod"), git, charts)
    for name in names:
        repo.write(f"clusters/prod/{name}.yaml", sync(name, f"apps/{name}"))
        repo.kustomization(f"apps/{name}", namespace=name, resources=["namespace.yaml", "release.yaml"])
        repo.write(f"apps/{name}/namespace.yaml", {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        write_release(name, "1.0.0", "1")
    repo.commit()
    for branch, edits in (("one", [(names[0], "1.0.0", "2")]), ("all", [(name, "1.1.0", "1") for name in names])):
        repo.git("checkout", "-qb", branch, "main")
        for edit in edits:
            write_release(*edit)
        repo.commit()


def measure(repo: Folder, branch: str, rounds: int) -> dict[str, list]:
    repo.git("checkout", "-q", branch)
    review = local("diff", repo.path, "--base", "main")
    with tempfile.TemporaryDirectory() as cache:
        cold = [cost_of(review, 1, Path(cache)), *(cost_of(review, 1) for _ in range(rounds - 1))]
        return {"empty cache": cold, "warm cache": [cost_of(review, 1, Path(cache)) for _ in range(rounds)]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--apps", type=int, default=130)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--flux-local", metavar="PATH")
    parser.add_argument("--growth", action="store_true")
    given = parser.parse_args()
    os.environ["PATH"] = os.pathsep.join(
        [str(programs.folder()), str(programs.folder(programs.FLUX)), os.environ["PATH"]]
    )
    os.environ |= {f"GIT_{role}_{key}": "benchmark" for role in ("AUTHOR", "COMMITTER") for key in ("NAME", "EMAIL")}
    with (
        tempfile.TemporaryDirectory() as scratch,
        LoopbackServer(partial(Files, directory=f"{scratch}/charts")) as web,
    ):
        top, url = Path(scratch), f"http://127.0.0.1:{web.server_port}"
        write_charts(top, url)
        write_repository(repo := Folder(top / "repo"), given.apps, url)
        subprocess.run(["git", "clone", "-q", "-b", "main", repo.path, top / "base"], check=True)
        if given.growth:
            write_repository(large := Folder(top / "large"), 10 * given.apps, url)
        for branch, title in CHANGES.items():
            ours, theirs = measure(repo, branch, given.rounds), []
            if given.flux_local:
                paths = ["--path", f"{repo.path}/clusters/prod", "--path-orig", f"{top}/base/clusters/prod"]
                theirs = [cost_of([given.flux_local, "diff", "hr", "-A", *paths])]
            for cache, costs in ours.items():
                compare(f"{title}, {cache}", costs, theirs, "flux-local") if theirs else print(
                    f"{title}, {cache}: {told(costs)}"
                )
            for cache, costs in measure(large, branch, 1).items() if given.growth else ():
                compare(f"Ten times the apps, {cache}", costs, ours[cache], f"{given.apps} apps", as_slowness=True)


if __name__ == "__main__":
    main()
