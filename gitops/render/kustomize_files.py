"""Copies every file that a kustomization reads, so that kustomize needs nothing outside its temporary folder."""

from __future__ import annotations

import copy
import json
import posixpath
from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Any

from msgspec import Struct

from gitops.core.network import without_credentials
from gitops.core.structs import replace
from gitops.errors import Cause, NotAllowedError, Problem, SourceError, UnavailableError
from gitops.model import dig
from gitops.render import kustomization
from gitops.render.chart_files import chart_files, chart_folder
from gitops.render.helm.chart import Chart
from gitops.render.kustomization import PLUGINS, REMOTE, Edits, items_of, path_fields, rewrite_path
from gitops.render.plugins import ChartGenerator, KsopsGenerator, read_ksops, take_charts
from gitops.sources.build_context import BuildContext, Omission, Omit
from gitops.sources.cache import key_of
from gitops.sources.parse import check_typos, load_all
from gitops.sources.remote.address import Remote
from gitops.sources.remote.fetch import fetch
from gitops.sources.scan import KUSTOMIZATIONS
from gitops.sources.tree import ComposedTree, Entry, Tree, follow, is_within
from gitops.sources.tree_index import Reading, tree_index

OWN_AREA = "own"  # The folder for copies from the user's tree. Each remote gets a folder `remote-N` beside it.
_OMITTED = "(omitted)"
_SLOW_TO_PARSE = 2**15  # Bytes.
_COPYING_FIELDS = ("replacements", "vars", *PLUGINS)


class _Skipped(Struct, frozen=True):
    problem: Problem | None
    settings: object  # The entry of `resources` or `helmCharts`.
    files: Collection[str] = ()  # The copies of its values files.


class KustomizeFiles(Struct):
    build: BuildContext | None  # If None, nothing is fetched.
    files: dict[str, bytes] = {}  # By the path of the copy.
    originals: dict[str, str] = {}  # Maps the path of a copy to the path in the user's tree.
    chart_paths: set[str] = set()  # The files of its local charts, in the user's tree.
    charts: dict[str, Chart] = {}  # By the path at which kustomize expects the output.
    ksops: list[KsopsGenerator] = []
    external: list[object] = []  # The remote resources and charts that it names. `files` has only rewritten entries.
    resources: set[str] = set()  # The copies that are listed as resources.
    fields: set[str] = set()  # Those that any of its kustomizations sets, in lower case.
    namespace: str = ""  # Set if the outermost kustomization puts every object there.
    folders: set[str] = set()  # Those of its kustomizations, in the user's tree.
    follows_links: bool = False
    is_component: bool = False
    asks_for_origins: bool = False
    _errors: list[SourceError] = []
    _skipped: list[_Skipped] = []
    _remotes: int = 0
    _above: set[str] = set()  # For a base: the folders that it is being read for.
    _has_cycle: bool = False
    transforms: dict[str, object] = {}  # By copy, the settings and files that can alter other resources.

    @property
    def paths(self) -> set[str]:
        return {*self.originals.values(), *self.chart_paths}

    @property
    def copies_fields(self) -> bool:
        """Whether it may copy a field of one object into another, as `replacements` does."""
        return not self.fields.isdisjoint(_COPYING_FIELDS)

    def gather(self, tree: Tree, folder: str, edits: Edits | None = None) -> None:
        """Reads everything it can, then raises the first error. With `edits`, the folder needs no kustomization."""
        self._gather(tree, folder, OWN_AREA, "", edits, is_top=True)
        if self._errors:
            raise self._errors[0]

    def gather_remote(self, entry: str) -> None:
        self._copy_entry(entry, ComposedTree({}), "", OWN_AREA, "")
        if self._errors:
            raise self._errors[0]

    def omissions(self, own_paths: Callable[[Collection[str]], Collection[str]]) -> Iterator[Omission]:
        for skipped in self._skipped:
            copies = (*self.transforms, *skipped.files)
            files = frozenset(own_paths([self.originals[path] for path in copies if path in self.originals]))
            transforms = {path: transform for path, transform in self.transforms.items() if transform}
            digest = key_of(skipped.settings, transforms, [self.files[path] for path in skipped.files])
            yield Omission(skipped.problem, files, digest)

    def _gather(
        self, tree: Tree, folder: str, area: str, namespace: str, edits: Edits | None = None, is_top: bool = False
    ) -> None:
        file = _kustomization_in(tree, folder, is_required=edits is None)
        own_copy = posixpath.join(area, folder, file or KUSTOMIZATIONS[0])
        if own_copy in self.files:
            return
        if area == OWN_AREA:
            self.folders.add(folder)
        settings = (
            self._read(tree, posixpath.join(folder, file), area, own_copy) if file else _listed(tree, folder, edits)
        )
        if settings is None:
            return
        settings = {kustomization.SPELLINGS.get(key.lower(), key): value for key, value in settings.items()}
        if edits:
            settings = kustomization.apply_edits(settings, copy.deepcopy(edits))
        namespace = str(settings.get("namespace") or namespace)
        charts = take_charts(settings, namespace)
        transforms = sorted(settings.keys() - kustomization.NO_TRANSFORMS)
        self.transforms[own_copy] = {key: copy.deepcopy(settings[key]) for key in transforms}
        self._copy_entries(settings, tree, folder, area, namespace, own_copy)
        for chart in charts:
            try:
                output = self._add_chart(chart, tree, folder, area, own_copy)
                settings["resources"] = [*items_of(settings.get("resources")), output]
            except SourceError as error:
                self._errors.append(error)
        if is_top:
            self._note_top(settings, namespace)
        self._store(settings, own_copy)

    def _copy_entries(
        self, settings: dict[str, Any], tree: Tree, folder: str, area: str, namespace: str, own_copy: str
    ) -> None:
        """Copies what the settings name, and points them at the copies."""
        here = posixpath.join(area, folder)

        def copy_entry(entry: str, is_transform: bool = False, is_yaml: bool = False) -> str:
            try:
                copied = self._copy_entry(entry, tree, folder, area, namespace)
                if is_yaml:
                    self._check_typos(tree, posixpath.join(here, copied))
            except SourceError as error:
                self._errors.append(error)
                return entry
            if is_transform and (path := posixpath.join(here, copied)) in self.files:
                self.transforms[path] = key_of(self.files[path])
            return copied

        for field, parent, key in path_fields(settings):
            is_transform, is_yaml = field not in kustomization.NO_TRANSFORMS, field not in kustomization.GENERATORS
            rewrite_path(parent, key, partial(copy_entry, is_transform=is_transform, is_yaml=is_yaml))
        for name in PLUGINS:
            if isinstance(entries := settings.get(name), list):
                settings[name] = [entry for entry in entries if not self._take_plugin(entry, own_copy, copy_entry)]

    def _note_top(self, settings: dict[str, Any], namespace: str) -> None:
        """Notes what the outermost kustomization is, and has it annotate each object with its origin."""
        # These patches are applied after the namespace is set.
        self.namespace = "" if settings.get("patchesJson6902") else namespace
        self.is_component = settings.get("kind") == "Component"
        asked = items_of(settings.get("buildMetadata"))
        self.asks_for_origins = "originAnnotations" in asked
        if not self.asks_for_origins:
            settings["buildMetadata"] = [*asked, "originAnnotations"]

    def _store(self, settings: dict[str, Any], own_copy: str) -> None:
        for entry in items_of(settings.get("resources")):
            if (path := posixpath.join(posixpath.dirname(own_copy), str(entry))) in self.files:
                self.resources.add(path)
        self.fields.update(key.lower() for key, value in settings.items() if value)
        for name in kustomization.RESOURCES:
            if isinstance(entries := settings.get(name), list):
                settings[name] = [entry for entry in entries if entry != _OMITTED]
        # kustomize refuses a kustomization that is empty.
        self.files[own_copy] = json.dumps({"resources": [], **settings}, ensure_ascii=False).encode()

    def _read(self, tree: Tree, file: str, area: str, to: str) -> dict[str, Any] | None:
        self._copy(tree, follow(tree, file)[0], area, to)
        try:
            return dict(json.loads(text)) if (text := kustomization.to_json(self.files[to])) else None
        except SourceError as error:
            raise SourceError(f"{file}:{error}") from None

    def _copy_entry(self, entry: str, tree: Tree, folder: str, area: str, namespace: str) -> str:
        """Copies the file or folder that an entry names. Returns a new entry that points at the copy."""
        here = posixpath.join(area, folder)
        if REMOTE.match(entry):
            if self.build and self.build.no_remote_bases:
                raise NotAllowedError(f"Flux runs with --no-remote-bases, and it names {without_credentials(entry)}")
            self.external.append(entry)
            remote, wanted = kustomization.parse_remote(entry)
            if (fetched := self._fetch(remote, _Skipped(None, entry), Omit.REMOTES)) is None:
                return _OMITTED
            self._remotes += 1
            tree, area = fetched, f"remote-{self._remotes}"
            wanted = next(iter(tree.entries(""))) if remote.kind == "http" else wanted
        elif posixpath.isabs(entry):
            raise SourceError(f"{entry} leads outside the source")
        else:
            wanted = posixpath.join(folder, entry)
        try:
            path, kind = follow(tree, wanted)
        except SourceError as error:
            raise type(error)(f"{entry}: {error}") from None
        self.follows_links = self.follows_links or (path != wanted and path != posixpath.normpath(wanted))
        if kind is Entry.FOLDER:
            if self.build:
                self._gather(tree, path, area, namespace)
            else:
                self._include(tree, path, folder)
            return posixpath.relpath(f"/{area}/{path}", f"/{here}")
        if kind is not Entry.FILE:
            missing = posixpath.normpath(wanted)
            cause = Cause("named by a kustomization, and not there", missing)
            raise SourceError(f"{missing} is named by a kustomization, and is not there", cause)
        # Flux turns kustomize's load restrictor off. We keep it on, and copy the file into the kustomization's folder.
        name = posixpath.normpath(entry)
        if name.startswith("../") or REMOTE.match(entry):
            name = f"outside-{key_of(area, path)[:8]}/{posixpath.basename(wanted)}"
        self._copy(tree, path, area, posixpath.join(here, name))
        return name

    def _include(self, tree: Tree, folder: str, including: str) -> None:
        """While nothing is fetched, a base is read only once for all the overlays that share it."""
        if folder in self.folders or folder in self._above:
            self._has_cycle |= folder in self._above
            return
        if (base := tree.known.get(key := ("base", folder))) is None:
            base = KustomizeFiles(None, _above={*self._above, including})
            base._gather(tree, folder, OWN_AREA, "")
            if not base._has_cycle:
                tree.known[key] = base
        for name in ("files", "originals", "chart_paths", "resources", "fields", "folders", "transforms"):
            getattr(self, name).update(getattr(base, name))
        self.external += [entry for entry in base.external if entry not in self.external]
        self._errors += base._errors
        self.follows_links |= base.follows_links
        self._has_cycle |= base._has_cycle

    def _fetch(self, remote: Remote, skipped: _Skipped, *skipped_under: Omit) -> Tree | None:
        """Returns None if the remote is omitted from a partial render."""
        if self.build and self.build.omit not in skipped_under:
            try:
                return fetch(remote, self.build).tree
            except UnavailableError as error:
                if self.build.omit is Omit.NOTHING:
                    raise
                skipped = replace(skipped, problem=error.at(None))
        self._skipped.append(skipped)
        return None

    def _add_chart(self, chart: ChartGenerator, tree: Tree, folder: str, area: str, own_copy: str) -> str:
        """Returns the name of the resource that will hold the chart's output."""
        here = posixpath.dirname(own_copy)
        self.external.append(chart.settings)
        if remote := next(filter(REMOTE.match, chart.values_files), None):
            raise SourceError(f"the values file {remote} of helmCharts is at a URL, and is not read")
        copies = [posixpath.join(here, self._copy_entry(name, tree, folder, area, "")) for name in chart.values_files]
        if not all(path in self.files for path in copies):
            raise SourceError(f"a values file of the chart {chart.text('name')} is a folder")
        for path in copies:
            self._check_typos(tree, path)
        if (top := chart.local_folder(tree, folder)) is not None:
            self.chart_paths.update(chart_files(tree, top, None)[1] if area == OWN_AREA else ())
        else:
            skipped = _Skipped(None, chart.settings, copies)
            if (fetched := self._fetch(chart.remote, skipped, Omit.CHARTS, Omit.REMOTES)) is None:
                return _OMITTED
            tree, top = fetched, chart_folder(fetched)
        name = f"helm-chart-{len(self.charts)}.yaml"
        if self.build:
            values = [(self.originals.get(path, path), self.files[path]) for path in copies]
            self.charts[output := posixpath.join(here, name)] = chart.run(tree, top, values, self.build)
            self.originals |= {output: self.originals[own_copy]} if own_copy in self.originals else {}
        return name

    def _copy(self, tree: Tree, path: str, area: str, to: str) -> None:
        if area == OWN_AREA:
            self.originals[to] = path  # It is an input even if it cannot be read.
        self.files[to] = tree.read_once(path)

    def _check_typos(self, tree: Tree, path: str) -> None:
        name, data = self.originals.get(path, path.partition("/")[2]), self.files.get(path, b"")

        def check() -> Reading:
            check_typos(name, data)
            return Reading(True)

        if len(data) > _SLOW_TO_PARSE and path in self.originals:
            tree_index.get(tree, name, "is free of typos", bool, check)
        else:
            check()

    def _take_plugin(self, entry: object, own_copy: str, copy_entry: Callable[[str], str]) -> bool:
        """Copies the files that a generator or transformer names. Returns True for a KSOPS generator."""
        if not isinstance(entry, str):
            return False
        copied = posixpath.normpath(f"{posixpath.dirname(own_copy)}/{entry}")
        configs = [data for path, data in self.files.items() if is_within(path, copied)] or [entry.encode()]
        generators = [generator for config in configs for generator in read_ksops(config, own_copy, copy_entry)]
        self.ksops += generators
        for config in configs:
            self._gather_for_plugin(config, copy_entry)
        return bool(generators)

    def _gather_for_plugin(self, config: bytes, copy_entry: Callable[[str], str]) -> None:
        """The settings of a built-in transformer or generator can name files too."""
        for settings in load_all(config):
            if dig(settings, "apiVersion") != "builtin":
                continue
            fields = {"patches": [settings, *items_of(settings.get("paths"))], "secretGenerator": [settings]}
            for _, parent, key in path_fields(fields | {"replacements": settings.get("replacements")}):
                rewrite_path(parent, key, copy_entry)


def _kustomization_in(tree: Tree, folder: str, is_required: bool) -> str | None:
    names = [name for name in KUSTOMIZATIONS if name in tree.entries(folder)]
    if len(names) > 1 or (is_required and not names):
        count = "more than one" if names else "no"
        raise SourceError(f"{folder or 'the top folder'} has {count} kustomization.yaml")
    return names[0] if names else None


def _listed(tree: Tree, folder: str, edits: Edits | None) -> dict[str, Any]:
    """The settings of a folder that has no kustomization."""
    return {"resources": list(kustomization.find_resources(tree, folder, bool(dig(edits, kustomization.LISTS_ALL))))}
