"""Finds the inputs of one chart, kustomization or SOPS file, and renders it."""

from __future__ import annotations

import posixpath
from collections import Counter
from collections.abc import Mapping

from gitops.core.structs import replace
from gitops.errors import SourceError
from gitops.model import OUR_API_VERSION, Location, dig
from gitops.render.chart_files import chart_files
from gitops.render.helm.chart import prepare_chart
from gitops.render.helm.release import render_chart
from gitops.render.helm.target import ChartTarget
from gitops.render.inputs import Release, RootInputs
from gitops.render.kustomize import render_overlay
from gitops.render.kustomize_files import KustomizeFiles
from gitops.render.runner import run_renderer
from gitops.render.sops import load_input
from gitops.sources.build_context import BuildContext
from gitops.sources.cache import key_of
from gitops.sources.manifests import FileContents, mentions_deployers, read_output
from gitops.sources.parse import load_first
from gitops.sources.scan import BuildRoot
from gitops.sources.tree import OutsideError, Tree


def find_inputs(tree: Tree, root: BuildRoot) -> RootInputs:
    if (key := (root.kind, root.file)) not in tree.known:
        tree.known[key] = _find_inputs(tree, root)
    inputs: RootInputs = tree.known[key]
    return inputs


def _find_inputs(tree: Tree, root: BuildRoot) -> RootInputs:
    overlay = KustomizeFiles(None)
    try:
        if root.kind == "sealed":
            return RootInputs(frozenset([root.file]), key_of(tree.read(root.file)))
        if root.kind == "chart":
            files, paths = chart_files(tree, root.folder, None)
            is_library = dig(load_first(files.get("Chart.yaml", b"")), "type") == "library"
            has_deployers = any(map(mentions_deployers, files.values()))
            return RootInputs(frozenset(paths), key_of(files), is_library, has_deployers=has_deployers)
        overlay.gather(tree, root.folder)
        inputs = RootInputs(frozenset(overlay.paths), _digest(tree, overlay), overlay.is_component)
    except SourceError as error:
        # The digest includes the error, so a root that is broken alike before and after a change counts as unchanged.
        paths, digest = {root.file, *overlay.paths}, key_of(_digest(tree, overlay), str(error))
        inputs = RootInputs(frozenset(paths), digest, error=str(error), reads_outside=isinstance(error, OutsideError))
    may_declare = any(OUR_API_VERSION.encode() in data for data in overlay.files.values())
    return replace(inputs, may_declare=may_declare, has_deployers=any(map(mentions_deployers, overlay.files.values())))


def _digest(tree: Tree, overlay: KustomizeFiles) -> str:
    return key_of(overlay.files, overlay.external, [tree.read(path) for path in sorted(overlay.chart_paths)])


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
