"""One chart, kustomization or encrypted file: what it reads, and what it renders."""

from __future__ import annotations

import posixpath

from gitops.errors import SourceError
from gitops.model import OUR_API_VERSION, Location, dig
from gitops.render.chart_files import chart_files, settings_in
from gitops.render.helm import render_chart
from gitops.render.inputs import Inputs
from gitops.render.kustomize import render_overlay
from gitops.render.overlay_files import OverlayFiles
from gitops.render.release import Release
from gitops.render.runner import rendered
from gitops.render.sealed import open_file
from gitops.sources.build_context import BuildContext
from gitops.sources.cache import key_of
from gitops.sources.manifests import FileContents, read_output
from gitops.sources.recognise import mentions_deployers
from gitops.sources.scan import BuildRoot
from gitops.sources.tree import Tree


def inputs_of(tree: Tree, unit: BuildRoot) -> Inputs:
    overlay = OverlayFiles(None)
    try:
        if unit.kind == "sealed":
            return Inputs(frozenset([unit.file]), key_of(tree.read(unit.file)))
        if unit.kind == "chart":
            chart = chart_files(tree, unit.folder, None)
            is_library = dig(settings_in(chart.files.get("Chart.yaml", b"")), "type") == "library"
            return Inputs(
                frozenset(chart.paths),
                key_of(chart.files),
                is_library,
                has_deployers=any(map(mentions_deployers, chart.files.values())),
            )
        overlay.gather(tree, unit.folder)
        paths, digest, fault = frozenset(overlay.paths), _digest(tree, overlay), ""
    except SourceError as error:
        # One that is broken in just the same way on both sides of a change is not that change's doing.
        paths = frozenset([unit.file, *overlay.paths])
        digest = key_of(_digest(tree, overlay), str(error))
        fault = str(error)
    may_declare = any(OUR_API_VERSION.encode() in data for data in overlay.files.values())
    return Inputs(
        paths,
        digest,
        overlay.is_component and not fault,
        fault,
        may_declare,
        any(map(mentions_deployers, overlay.files.values())),
    )


def _digest(tree: Tree, overlay: OverlayFiles) -> str:
    return key_of(overlay.files, overlay.external, [tree.read(path) for path in sorted(overlay.chart_paths)])


def render_unit(tree: Tree, unit: BuildRoot, release: Release, build: BuildContext) -> FileContents:
    shown = posixpath.dirname(unit.name)
    try:
        if unit.kind == "chart":
            return render_chart(tree, unit.folder, shown, release, build)
        if unit.kind == "kustomization":
            return render_overlay(tree, unit.folder, shown, build)
        opened = open_file(posixpath.basename(unit.name), tree.read(unit.file), build)
        return rendered(lambda files: read_output(files.items()), {unit.name: opened}, None, build)
    except SourceError as error:
        return FileContents(problems=[error.at(Location(unit.name, 1))])
