"""One commit's files, with the deployers that are written in them and what each chart or kustomization reads."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property, partial
from typing import Literal

from msgspec import Struct

from gitops.compat.objects import DEPLOYERS, FLUX_INSTANCE, SOURCES, kind_of
from gitops.compat.own_repository import OwnRepository
from gitops.compat.paths import files_of
from gitops.errors import SourceError
from gitops.model import Location, Manifest
from gitops.project.project import Project
from gitops.render.build_root import inputs_of, render_unit
from gitops.render.inputs import Inputs
from gitops.render.release import Release
from gitops.sources.manifests import FileContents, read_manifests, unchecked_documents
from gitops.sources.recognise import mentions_deployers
from gitops.sources.scan import KUSTOMIZATIONS, SUFFIXES, BuildRoot, matcher
from gitops.sources.tree import Tree, is_within, relative

_KINDS = frozenset(kind for _, kind in DEPLOYERS)


def has_deployers(project: Project) -> bool:
    own = project.own
    is_plain = any(manifest["kind"] in _KINDS and kind_of(manifest) in DEPLOYERS for manifest, _ in own.plain.documents)
    return is_plain or any(project.units.inputs[unit].has_deployers for unit in own.units)


class Index(Struct, frozen=True, dict=True):
    project: Project
    urls_in_use: set[str] = set()  # See `OwnRepository`.
    defers_leaves: bool = False  # See `Node.leaf_inputs`.

    @property
    def tree(self) -> Tree:
        return self.project.source.tree

    @cached_property
    def files(self) -> dict[str, str]:
        return files_of(self.tree)

    def named(self, name: str) -> list[str]:
        """The files with this name, in any folder."""
        return self._by_name.get(name, [])

    def read(self, path: str) -> bytes:
        with suppress(SourceError):
            return self.tree.read(path)
        return b""

    def is_in_scope(self, path: str) -> bool:
        """Whether it is in the source, and neither hidden, excluded nor an App's."""
        project, name = self.project, self.repository.from_root(path)
        is_free = not self._is_excluded(name) and project.layout.declarations.claims.innermost(name) is None
        return (
            is_within(path, project.source.start)
            and "/." not in f"/{path}"[len(project.source.start) + 1 :]
            and is_free
        )

    @cached_property
    def repository(self) -> OwnRepository:
        written = [manifest for manifests in self.written.values() for manifest in manifests]
        return OwnRepository(self.project.source, written, self.project.options.base or "", self.urls_in_use)

    @cached_property
    def written(self) -> dict[str, list[Manifest]]:
        """The deployers and Flux sources of each file that has any, before patches and variables."""
        charts, found = tuple(posixpath.join(unit.folder, "templates/") for unit in self._charts), {}
        for path in self.files.values():
            if path.lower().endswith(SUFFIXES) and "/." not in f"/{path}" and not path.startswith(charts):
                data = self.read(path)
                if mentions_deployers(data) or SOURCES.encode() in data or b"FluxInstance" in data:
                    found[path] = self.project.build.memo.once(("deployers", data), partial(_of_interest, data))
        return found

    @cached_property
    def sources(self) -> dict[tuple[str, str], list[tuple[str, Manifest]]]:
        """By kind and name, each with its file."""
        found: dict[tuple[str, str], list[tuple[str, Manifest]]] = {}
        for path, manifests in self.written.items():
            for manifest in (manifest for manifest in manifests if kind_of(manifest)[0] == SOURCES):
                found.setdefault((manifest["kind"], str(manifest["metadata"].get("name"))), []).append((path, manifest))
        return found

    def deployers_in(self, paths: Iterable[str]) -> list[Manifest]:
        return [manifest for path in paths for manifest in self.written.get(path, ()) if kind_of(manifest) in DEPLOYERS]

    @cached_property
    def units(self) -> dict[BuildRoot, Inputs]:
        """Every chart and kustomization in the source, including those below another, where a scan stops."""
        known = self.project.units.inputs
        overlays = (self._unit("kustomization", file) for name in KUSTOMIZATIONS for file in self.named(name))
        units = (unit for unit in (*self._charts, *overlays) if self.is_in_scope(unit.file))
        return {unit: known.get(unit) or inputs_of(self.tree, unit) for unit in units}

    @cached_property
    def outermost(self) -> list[BuildRoot]:
        """Those that no other includes, and that render something by themselves."""
        included = {path for unit, inputs in self.units.items() for path in inputs.paths if path != unit.file}
        return [unit for unit, inputs in self.units.items() if unit.file not in included and not inputs.is_partial]

    @cached_property
    def loose_files(self) -> list[str]:
        """The plain and encrypted files that a scan finds, and that no chart or kustomization reads."""
        own = self.project.own
        return [*own.plain.files.values(), *(unit.file for unit in own.units if unit.kind == "sealed")]

    def is_loose(self, path: str) -> bool:
        """Whether it is in the source, and no part of a chart or kustomization."""
        is_in_unit = any(path in inputs.paths for inputs in self.units.values())
        return (
            self.is_in_scope(path)
            and not is_in_unit
            and not any(is_within(path, chart.folder) for chart in self._charts)
        )

    def contents(self, path: str) -> FileContents:
        """A file of plain or encrypted manifests, by itself."""
        name = self.repository.from_root(path)
        if (contents := self._scanned.get(name)) is None:
            try:
                contents = read_manifests(name, self.tree.read(path))
            except SourceError as error:
                return FileContents(problems=[error.at(Location(name))])
        if contents.is_sealed:
            return render_unit(self.tree, BuildRoot("sealed", name, path), Release(), self.project.build)
        return contents

    @cached_property
    def _scanned(self) -> dict[str, FileContents]:
        return {name: contents for (name, _), contents in self.project.scan.contents.items()}

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for name in self.files:
            found.setdefault(posixpath.basename(name), []).append(name)
        return found

    @cached_property
    def _charts(self) -> list[BuildRoot]:
        return [self._unit("chart", file) for file in self.named("Chart.yaml")]

    @cached_property
    def _is_excluded(self) -> Callable[[str], bool]:
        return matcher(self.project.config.exclude)

    def _unit(self, kind: Literal["chart", "kustomization"], file: str) -> BuildRoot:
        return BuildRoot(kind, relative(file, self.project.source.root), file)


def _of_interest(data: bytes) -> list[Manifest]:
    """A Helm template has none, although parts of it may read as YAML."""
    if b"{{" in data and any(problem.reason == "Syntax" for problem in read_manifests("", data).problems):
        return []
    return [
        manifest
        for manifest, _ in unchecked_documents("", data)
        if isinstance(manifest["apiVersion"], str) and isinstance(manifest["kind"], str)
        if isinstance(manifest.get("metadata"), dict)
        if kind_of(manifest) in (*DEPLOYERS, FLUX_INSTANCE) or kind_of(manifest)[0] == SOURCES
    ]
