"""Reviews real version bumps of public charts, and reports each verdict, the size of each comment and its warnings.

    python -m benchmarks.bumps CLONES [--keep FOLDER]

CLONES has a clone of each repository in `CHARTS`, as OWNER+NAME. Each version is the chart at its first commit,
packaged and served on loopback. docs/performance.md has the method and the results.
"""

from __future__ import annotations

import argparse
import io
import json
import os
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from gitops.core.versions import bump_between
from tests.support import programs
from tests.support.servers import Web
from tests.support.workspace import Folder

_RESOURCES = {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"memory": "512Mi"}}
_EACH = {"patch": 2, "minor": 1, "major": 2}  # How many of a chart's newest bumps of each size are taken.
_DEEPEST_HISTORY = 400


class Chart(NamedTuple):
    repository: str
    folder: str
    values: dict[str, Any]


_PROMETHEUS = "prometheus-community+helm-charts"
CHARTS = (
    Chart(
        "kubernetes+ingress-nginx",
        "charts/ingress-nginx",
        {"controller": {"replicaCount": 2, "service": {"type": "NodePort"}, "metrics": {"enabled": True}}},
    ),
    Chart(
        "traefik+traefik-helm-chart",
        "traefik",
        {"deployment": {"replicas": 2}, "service": {"type": "NodePort"}, "resources": _RESOURCES},
    ),
    Chart("stefanprodan+podinfo", "charts/podinfo", {"replicaCount": 2, "ui": {"message": "hello"}}),
    Chart(
        "kubernetes-sigs+metrics-server", "charts/metrics-server", {"args": ["--kubelet-insecure-tls"], "replicas": 2}
    ),
    Chart("coredns+helm", "charts/coredns", {"replicaCount": 2, "service": {"clusterIP": "10.96.0.10"}}),
    Chart("cloudnative-pg+charts", "charts/cloudnative-pg", {"replicaCount": 2, "resources": _RESOURCES}),
    Chart(
        "argoproj+argo-helm",
        "charts/argo-rollouts",
        {"controller": {"replicas": 1, "metrics": {"enabled": True}}, "dashboard": {"enabled": True}},
    ),
    Chart(
        "argoproj+argo-helm",
        "charts/argo-workflows",
        {"server": {"authModes": ["server"]}, "workflow": {"serviceAccount": {"create": True}}},
    ),
    Chart(_PROMETHEUS, "charts/kube-state-metrics", {"selfMonitor": {"enabled": True}, "resources": _RESOURCES}),
    Chart(
        _PROMETHEUS, "charts/prometheus-node-exporter", {"hostRootFsMount": {"enabled": False}, "resources": _RESOURCES}
    ),
    Chart(
        _PROMETHEUS,
        "charts/prometheus-blackbox-exporter",
        {"replicas": 2, "pspEnabled": False, "resources": _RESOURCES},
    ),
)


class Version(NamedTuple):
    number: str
    commit: str


class Reviewed(NamedTuple):
    title: str
    bump: str
    verdict: str
    characters: int
    warnings: list[dict[str, Any]]
    slowdown: float  # The review's time, over that of one which looks for no dropped values.


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.bumps")
    parser.add_argument("clones", type=Path)
    parser.add_argument("--keep", type=Path, help="a folder for the comments")
    given, reviews = parser.parse_args(), list[Reviewed]()
    os.environ["PATH"] = f"{programs.folder()}{os.pathsep}{os.environ['PATH']}"
    with tempfile.TemporaryDirectory() as scratch, Web() as web:
        for chart in CHARTS:
            clone = next(
                path
                for path in (given.clones / chart.repository / "repo", given.clones / chart.repository)
                if path.exists()
            )
            for old, new in _bumps(clone, chart):
                review = _review(clone, chart, old, new, Path(scratch, str(len(reviews))), web, given.keep)
                reviews.append(review)
                figures = f"{review.characters} characters, {review.slowdown:.2f}x"
                print(f"{review.title} ({review.bump}): {review.verdict}, {figures}", flush=True)
                for warning in review.warnings:
                    print(f"    {warning['reason']} {warning['id'] or warning['source']}: {warning['message'][:300]}")
    _summarise(reviews)


def _git(clone: Path, *arguments: str) -> bytes:
    return subprocess.run(["git", "-C", clone, *arguments], capture_output=True, check=True).stdout


def _versions(clone: Path, chart: Chart) -> Iterator[Version]:
    """Newest first. Later commits with the same number may have changes that were released only with the next."""
    file = f"{chart.folder}/Chart.yaml"
    commits = _git(clone, "log", "--first-parent", f"-{_DEEPEST_HISTORY}", "--format=%H", "--", file).decode().split()
    found = (Version(str(yaml.safe_load(_git(clone, "show", f"{each}:{file}"))["version"]), each) for each in commits)
    for number, same in groupby(found, key=lambda version: version.number):
        if "-" not in number:
            yield list(same)[-1]


def _bumps(clone: Path, chart: Chart) -> Iterator[tuple[Version, Version]]:
    wanted = Counter(_EACH)
    for newer, older in pairwise(_versions(clone, chart)):
        if wanted[bump := bump_between(older.number, newer.number)]:
            wanted[bump] -= 1
            yield older, newer
        if not wanted.total():
            return


def _archive(clone: Path, chart: Chart, version: Version) -> bytes:
    """Without dependencies, which are on hosts that are out of reach. The values turn none of them on."""
    name, packed = Path(chart.folder).name, io.BytesIO()
    tree = io.BytesIO(_git(clone, "archive", f"--prefix={name}/", f"{version.commit}:{chart.folder}"))
    with tarfile.open(fileobj=tree) as source, tarfile.open(fileobj=packed, mode="w:gz") as target:
        for member in source:
            if not (file := source.extractfile(member) if member.isfile() else None):
                continue
            data = file.read()
            if member.name == f"{name}/Chart.yaml":
                data = yaml.safe_dump(yaml.safe_load(data) | {"dependencies": []}).encode()
            if not member.name.startswith((f"{name}/tests/", f"{name}/ci/", f"{name}/Chart.lock")):
                member.size = len(data)
                target.addfile(member, io.BytesIO(data))
    return packed.getvalue()


def _review(
    clone: Path, chart: Chart, old: Version, new: Version, scratch: Path, web: Web, keep: Path | None
) -> Reviewed:
    name, repo = Path(chart.folder).name, Folder(scratch / "repo")
    rows = [{"name": name, "version": each.number, "urls": [f"{name}-{each.number}.tgz"]} for each in (old, new)]
    web.files["/index.yaml"] = json.dumps({"entries": {name: rows}}).encode()
    meta = {"name": name, "namespace": "apps"}
    source = {
        "apiVersion": "source.toolkit.fluxcd.io/v1",
        "kind": "HelmRepository",
        "metadata": meta,
        "spec": {"url": web.url},
    }
    for version in (old, new):
        web.files[f"/{name}-{version.number}.tgz"] = _archive(clone, chart, version)
        wanted = {"chart": name, "version": version.number, "sourceRef": {"kind": "HelmRepository", "name": name}}
        spec = {"chart": {"spec": wanted}, "values": chart.values}
        release = {"apiVersion": "helm.toolkit.fluxcd.io/v2", "kind": "HelmRelease", "metadata": meta, "spec": spec}
        repo.write("clusters/prod/release.yaml", source, release)
        repo.commit()
    text, seconds = _diff(repo, "json", scratch / "first")
    document, title = json.loads(text), f"{name} {old.number} to {new.number}"
    comment, plain_seconds = (
        _diff(repo, "markdown", scratch / "first")[0],
        _diff(repo, "json", scratch / "second", True)[1],
    )
    if keep:
        keep.mkdir(exist_ok=True)
        (keep / f"{name}-{new.number}.md").write_text(comment)
    warnings = [each for each in document["warnings"] if each["reason"] not in ("WillRestart", "AssumedCapabilities")]
    bump = bump_between(old.number, new.number)
    return Reviewed(title, bump, document["verdict"], len(comment), warnings, seconds / plain_seconds)


def _diff(repo: Folder, output: str, cache: Path, skips_values: bool = False) -> tuple[str, float]:
    patch = "import gitops.review.dropped_values as d; d.dropped_values = lambda *_: {}; " if skips_values else ""
    command = [
        sys.executable,
        "-c",
        f"{patch}import gitops.__main__",
        "diff",
        repo.path,
        "--base",
        "HEAD^",
        "-o",
        output,
    ]
    began = time.monotonic()
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"XDG_CACHE_HOME": str(cache)})
    return done.stdout, time.monotonic() - began


def _summarise(reviews: list[Reviewed]) -> None:
    for bump in _EACH:
        if found := [review for review in reviews if review.bump == bump]:
            sizes, verdicts = [review.characters for review in found], Counter(review.verdict for review in found)
            print(f"{len(found)} {bump}: {dict(verdicts)}, median {statistics.median(sizes):.0f}, largest {max(sizes)}")
    slowdowns = [review.slowdown for review in reviews]
    print(f"Finding dropped values: median {statistics.median(slowdowns):.2f}x, at most {max(slowdowns):.2f}x")


main()
