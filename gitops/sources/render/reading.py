"""Everything that a scan found, as manifests: plain files, encrypted ones, charts and kustomizations."""

from __future__ import annotations

import posixpath
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property

from msgspec import Struct

from gitops.errors import Problem, SourceError
from gitops.model import OUR_API_VERSION, Location, dig
from gitops.sources.build_context import BuildContext
from gitops.sources.cache import key_of
from gitops.sources.manifests import FileContents, read_output
from gitops.sources.recognise import mentions_pointers
from gitops.sources.render.helm import Release, render_chart
from gitops.sources.render.sealed import open_file
from gitops.sources.scan import Unit
from gitops.sources.tree import Tree


class Inputs(Struct, frozen=True):
    """What a unit reads of its tree, found without fetching or rendering."""

    paths: frozenset[str] = frozenset()
    digest: str = ""
    is_partial: bool = False  # A component or a library chart, which renders nothing by itself.
    fault: str = ""  # With one, it may read more than `paths`.
    may_declare: bool = False  # It is a kustomization that may render Apps and the like.
    may_point: bool = False  # It may render objects of Flux or Argo CD.


class Units(Struct, frozen=True, dict=True):
    tree: Tree
    found: Sequence[Unit]
    alone: Collection[str] = ()  # The names of some that are rendered by themselves, even if another uses them.

    @cached_property
    def inputs(self) -> dict[Unit, Inputs]:
        return {unit: inputs_of(self.tree, unit) for unit in self.found}

    @cached_property
    def paths(self) -> set[str]:
        """All that they read."""
        return {path for one in self.inputs.values() for path in one.paths}

    @cached_property
    def _borrowed(self) -> set[str]:
        """All that they read, but for each one's own Chart.yaml, kustomization or encrypted file."""
        return {path for unit, one in self.inputs.items() for path in one.paths if path != unit.file}

    def absorbed(self, files: Mapping[str, str], rendered: Collection[Unit]) -> set[str]:
        """The names of the files and units that count only as a part of some other unit."""
        names = {name for name, path in files.items() if path in self._borrowed}
        return names | {unit.name for unit in self.found if unit.file in self._borrowed and unit not in rendered}

    @cached_property
    def outermost(self) -> list[Unit]:
        """A base, or a chart that another depends on, is rendered only as a part of that."""
        is_alone = len(self.found) == 1
        return [
            unit
            for unit, one in self.inputs.items()
            if is_alone or unit.name in self.alone or not (unit.file in self._borrowed or one.is_partial)
        ]


def inputs_of(tree: Tree, unit: Unit) -> Inputs:
    from gitops.sources.render.chart_files import chart_files, settings_in
    from gitops.sources.render.overlay_files import OverlayFiles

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
                may_point=any(map(mentions_pointers, chart.files.values())),
            )
        overlay.gather(tree, unit.folder)
        paths, digest, fault = frozenset(overlay.originals.values()), key_of(overlay.files), ""
    except SourceError as error:
        # One that is broken in just the same way on both sides of a change is not that change's doing.
        paths = frozenset([unit.file, *overlay.originals.values()])
        digest = key_of(overlay.files, str(error))
        fault = str(error)
    may_declare = any(OUR_API_VERSION.encode() in data for data in overlay.files.values())
    return Inputs(
        paths,
        digest,
        overlay.is_component and not fault,
        fault,
        may_declare,
        any(map(mentions_pointers, overlay.files.values())),
    )


def render_unit(tree: Tree, unit: Unit, release: Release, build: BuildContext) -> FileContents:
    from gitops.sources.render.kustomize import render_overlay
    from gitops.sources.render.rendering import rendered

    shown = posixpath.dirname(unit.name)
    try:
        if unit.kind == "chart":
            return render_chart(tree, unit.folder, shown, release, build)
        if unit.kind == "kustomization":
            return render_overlay(tree, unit.folder, shown, build)
        opened = open_file(posixpath.basename(unit.name), tree.read(unit.file), build)
        return rendered(lambda files: read_output(files.items()), {unit.name: opened}, None, build)
    except SourceError as error:
        return FileContents(problems=[Problem(error.reason, str(error), Location(unit.name, 1))])


def joined(parts: Iterable[FileContents]) -> FileContents:
    whole = FileContents()
    for part in parts:
        whole.documents += part.documents
        whole.problems += part.problems
        whole.warnings += part.warnings
    return whole
