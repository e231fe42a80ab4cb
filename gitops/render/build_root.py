"""Renders one chart, kustomization or SOPS file."""

from __future__ import annotations

import posixpath
from collections import Counter
from collections.abc import Mapping

from gitops.core.structs import replace
from gitops.errors import SourceError
from gitops.model import Location
from gitops.render.helm.chart import prepare_chart
from gitops.render.helm.release import render_chart
from gitops.render.helm.target import ChartTarget
from gitops.render.inputs import Release
from gitops.render.kustomize import render_overlay
from gitops.render.runner import run_renderer
from gitops.render.sops import load_input
from gitops.sources.build_context import BuildContext
from gitops.sources.cache import key_of
from gitops.sources.manifests import FileContents, read_output
from gitops.sources.scan import BuildRoot
from gitops.sources.tree import Tree


def render_root(
    tree: Tree, root: BuildRoot, release: Release, build: BuildContext, target: ChartTarget | None = None
) -> FileContents:
    shown, target = posixpath.dirname(root.name), target or ChartTarget()
    try:
        if root.kind == "chart":
            if target.deployment and release.is_stored:
                target.claim()
            chart = prepare_chart(tree, root.folder, shown, release, build)
            contents = render_chart(chart, root.name, target, build)
            return replace(contents, warnings=[*contents.warnings, *chart.notices])
        if root.kind == "kustomization":
            return render_overlay(tree, root.folder, shown, build, target, root.name)
        file = load_input(posixpath.basename(root.name), tree.read(root.file), build)
        return run_renderer(lambda files: read_output(files.items()), {root.name: file}, None, build)
    except SourceError as error:
        return FileContents(problems=[error.at(Location(root.name, 1))])


def with_stored_names(releases: Mapping[BuildRoot, Release]) -> dict[BuildRoot, Release]:
    """Several charts may be rendered under one release name. Each is then stored under a name of its own."""
    counts = Counter(release.name for root, release in releases.items() if root.kind == "chart")
    result = dict(releases)
    for root, release in releases.items():
        if root.kind == "chart" and counts[release.name] > 1:
            result[root] = replace(release, stored_as=f"{release.name[:44].rstrip('-.')}-{key_of(root.name)[:8]}")
    return result
