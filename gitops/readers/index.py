"""An index of one commit: its files, the deployers in them, and the inputs of each chart and kustomization."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Iterable
from contextlib import suppress
from enum import Enum, auto
from functools import cached_property, partial
from typing import Literal

from msgspec import Struct

from gitops.errors import SourceError
from gitops.model import Location, Manifest, dig
from gitops.project.project import Project
from gitops.readers.leaves import Clue
from gitops.readers.objects import DEPLOYERS, FLUX_INSTANCE, HELM_RELEASE, SOURCE_GROUP, kind_of, section
from gitops.readers.own_repository import OwnRepository
from gitops.readers.paths import files_and_links
from gitops.render.build_root import render_root
from gitops.render.inputs import Release, RootInputs
from gitops.render.root_inputs import find_inputs
from gitops.sources.manifests import FileContents, mentions_deployers, read_manifests, unchecked_documents
from gitops.sources.parse_cache import is_cacheable
from gitops.sources.scan import KUSTOMIZATIONS, SUFFIXES, BuildRoot, glob_matcher
from gitops.sources.tree import Tree, is_within, relative
from gitops.sources.tree_index import Reading, tree_index

_Manifests = list[Manifest]
_KINDS = frozenset(kind for _, kind in DEPLOYERS)


def uses_flux_or_argo(project: Project) -> bool:
    if project.entry_point is not None:
        return False  # gitops deploys it, so its Apps are like any others.
    if project.config.entry_points:
        return True
    own = project.own
    is_plain = any(manifest["kind"] in _KINDS and kind_of(manifest) in DEPLOYERS for manifest, _ in own.plain.documents)
    return is_plain or any(project.roots.inputs[build_root].has_deployers for build_root in own.roots)


class Purpose(Enum):
    """A guess may cost a wrong comment, but never a wrong write."""

    REVIEW = auto()  # What Flux or Argo CD would do. It guesses where it must, and reads no App's policy.
    DESCRIBE = auto()  # For `render` and `init --from`. It guesses too, and lists what a deploy would refuse.
    DEPLOY = auto()


class Index(Struct, frozen=True, dict=True):
    project: Project
    purpose: Purpose = Purpose.REVIEW
    urls_in_use: set[str] = set()  # See `OwnRepository`.
    clues: list[Clue] = []  # A review builds the leaves that match one, below every entry point.
    on_remotes: Callable[[Iterable[str]], None] = lambda _: None  # Gets the remote sources that deployers use.

    @property
    def tree(self) -> Tree:
        return self.project.source.tree

    @cached_property
    def files(self) -> dict[str, str]:
        return self.tree.once(("index", "files"), partial(files_and_links, self.tree))[0]

    @cached_property
    def links(self) -> dict[str, str | None]:
        return self.tree.once(("index", "files"), partial(files_and_links, self.tree))[1]

    @cached_property
    def hidden_files(self) -> list[str]:
        return [path for path in self.files if "/." in f"/{path}"]

    @cached_property
    def by_basename(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for path in self.files:
            found.setdefault(path.rpartition("/")[2], []).append(path)
        return found

    def read(self, path: str) -> bytes:
        with suppress(SourceError):
            return self.tree.read_once(path)
        return b""

    def is_in_scope(self, path: str) -> bool:
        """Whether the path is in the source, and is not hidden, excluded or claimed by an App."""
        start, name = self.project.source.start, self.repository.name_of(path)
        is_free = not self._is_excluded(name) and self.project.layout.declarations.claims.innermost(name) is None
        return is_free and is_within(path, start) and "/." not in f"/{path}"[len(start) + 1 :]

    @cached_property
    def repository(self) -> OwnRepository:
        written = [manifest for manifests in self.written.values() for manifest in manifests]
        options = self.project.options
        return OwnRepository(
            self.project.source,
            written,
            options.base or "",
            self.urls_in_use,
            options.ref or "",
            self.project.build.memo,
        )

    @cached_property
    def written(self) -> dict[str, list[Manifest]]:
        """The deployers and Flux sources by file, as they are written: before patches and variables."""
        return self.tree.once(("index", "deployers"), self._find_deployers)

    def _find_deployers(self) -> dict[str, list[Manifest]]:
        templates, found = tuple(posixpath.join(chart.folder, "templates/") for chart in self.charts), {}
        for path in self.files.values():
            if not path.lower().endswith(SUFFIXES) or "/." in f"/{path}" or path.startswith(templates):
                continue
            if objects := tree_index.get(self.tree, path, "", _Manifests, partial(self._read_deployers, path)):
                found[path] = objects
        return found

    def _read_deployers(self, path: str) -> Reading:
        data, objects = self.read(path), list[Manifest]()
        if mentions_deployers(data) or SOURCE_GROUP.encode() in data or b"FluxInstance" in data:
            objects = self.project.build.memo.get(("deployers", data), partial(_objects_to_index, data))
        return Reading(objects, () if data and all(map(is_cacheable, objects)) else None)

    @cached_property
    def sources(self) -> dict[tuple[str, str], list[tuple[str, Manifest]]]:
        """The Flux sources by kind and name, each with its file."""
        found: dict[tuple[str, str], list[tuple[str, Manifest]]] = {}
        for path, manifests in self.written.items():
            for manifest in manifests:
                if kind_of(manifest)[0] == SOURCE_GROUP:
                    found.setdefault((manifest["kind"], str(manifest["metadata"].get("name"))), []).append(
                        (path, manifest)
                    )
        return found

    @cached_property
    def including_sources(self) -> list[str]:
        """The names of the sources that include another's files, and so give them other paths."""
        sources = self.sources.items()
        return [name for (_, name), written in sources if any(dig(each, "spec", "include") for _, each in written)]

    def deployers_in(self, paths: Iterable[str]) -> list[Manifest]:
        return [manifest for path in paths for manifest in self.written.get(path, ()) if kind_of(manifest) in DEPLOYERS]

    def build_files(self, folder: str) -> list[str]:
        """The folder's Chart.yaml and kustomization, if it has them."""
        paths = (posixpath.join(folder, name) for name in ("Chart.yaml", *KUSTOMIZATIONS))
        return [path for path in paths if path in self.files]

    @cached_property
    def builds(self) -> dict[BuildRoot, RootInputs]:
        """Every chart and kustomization in the source. Unlike a scan, this includes those below another."""
        known = self.project.roots.inputs
        builds = (*self.charts, *self._build_roots("kustomization", KUSTOMIZATIONS))
        in_scope = (build for build in builds if self.is_in_scope(build.file))
        return {build: known.get(build) or find_inputs(self.tree, build) for build in in_scope}

    @cached_property
    def inputs_by_folder(self) -> dict[str, set[str]]:
        found: dict[str, set[str]] = {}
        for build, inputs in self.builds.items():
            found.setdefault(build.folder, set()).update(inputs.paths)
        return found

    @cached_property
    def build_inputs(self) -> set[str]:
        return {path for inputs in self.builds.values() for path in inputs.paths}

    @cached_property
    def outermost(self) -> dict[BuildRoot, RootInputs]:
        """The charts and kustomizations that no other includes, and that render something by themselves."""
        builds = self.builds.items()
        included = {path for build, inputs in builds for path in inputs.paths if path != build.file}
        return {build: inputs for build, inputs in builds if build.file not in included and not inputs.is_partial}

    @cached_property
    def standalone_files(self) -> list[str]:
        """The plain and encrypted files that a scan finds, and that no chart or kustomization reads."""
        own = self.project.own
        return [*own.plain.files.values(), *(build.file for build in own.roots if build.kind == "sealed")]

    def is_standalone(self, path: str) -> bool:
        """Whether the file is in scope, and belongs to no chart or kustomization."""
        is_in_build = path in self.build_inputs or any(is_within(path, chart.folder) for chart in self.charts)
        return self.is_in_scope(path) and not is_in_build

    def contents(self, path: str) -> FileContents:
        """Reads one file of plain or encrypted manifests."""
        name = self.repository.name_of(path)
        if (contents := self._scanned.get(name)) is None:
            try:
                contents = read_manifests(name, self.tree.read(path))
            except SourceError as error:
                return FileContents(problems=[error.at(Location(name))])
        if contents.is_encrypted:
            return render_root(self.tree, BuildRoot("sealed", name, path), Release(), self.project.build)
        return contents

    @cached_property
    def _scanned(self) -> dict[str, FileContents]:
        return {name: contents for (name, _), contents in self.project.scan.contents.items()}

    @cached_property
    def charts(self) -> list[BuildRoot]:
        return self._build_roots("chart", ["Chart.yaml"])

    @cached_property
    def _is_excluded(self) -> Callable[[str], bool]:
        return glob_matcher(self.project.config.exclude)

    def _build_roots(self, kind: Literal["chart", "kustomization"], basenames: Iterable[str]) -> list[BuildRoot]:
        files = (file for basename in basenames for file in self.by_basename.get(basename, ()))
        return [BuildRoot(kind, relative(file, self.project.source.root), file) for file in files]


def _objects_to_index(data: bytes) -> list[Manifest]:
    """A Helm template is skipped, even if some of its documents parse as YAML."""
    if b"{{" in data and any(problem.reason == "Syntax" for problem in read_manifests("", data).problems):
        return []
    return [
        _without_values(manifest)
        for manifest, _ in unchecked_documents("", data)
        if isinstance(manifest["apiVersion"], str) and isinstance(manifest["kind"], str)
        if isinstance(manifest.get("metadata"), dict)
        if kind_of(manifest) in (*DEPLOYERS, FLUX_INSTANCE) or kind_of(manifest)[0] == SOURCE_GROUP
    ]


def _without_values(manifest: Manifest) -> Manifest:
    """They are large, and may be secret. Only the values of a FluxInstance's chart say where files are."""
    if kind_of(manifest) != HELM_RELEASE or dig(manifest, "spec", "values", "instance", "sync"):
        return manifest
    return {**manifest, "spec": {key: value for key, value in section(manifest, "spec").items() if key != "values"}}
