"""All that a kustomization reads, copied so that kustomize has no need to reach for anything else."""

from __future__ import annotations

import copy
import json
import posixpath
from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Any

from msgspec import Struct

from gitops.core.structs import replace
from gitops.errors import Cause, Problem, SourceError, UnavailableError
from gitops.model import dig
from gitops.render.chart_files import chart_files, sole_chart
from gitops.render.edits import Edits, edited, resources_in
from gitops.render.helm_template import HelmRun
from gitops.render.inflation import HelmChart, take_charts
from gitops.render.ksops import Ksops, read_ksops
from gitops.render.kustomization import (
    NO_TRANSFORMS,
    PLUGINS,
    REMOTE,
    RESOURCES,
    SPELLINGS,
    as_json,
    items_of,
    path_fields,
    remote_of,
    rewrite,
)
from gitops.sources.build_context import BuildContext, Omission, Omit
from gitops.sources.cache import key_of
from gitops.sources.parse import parse
from gitops.sources.remote.address import Remote
from gitops.sources.remote.fetch import fetch
from gitops.sources.scan import KUSTOMIZATIONS
from gitops.sources.tree import Entry, Tree, follow, is_within

OWN = "own"
_OMITTED = "(omitted)"


class _Skipped(Struct, frozen=True):
    problem: Problem | None
    settings: object  # What names it.
    files: Collection[str] = ()  # The copies of its own inputs.


class OverlayFiles(Struct):
    build: BuildContext | None  # With none, nothing is fetched.
    files: dict[str, bytes] = {}  # By the path of the copy.
    originals: dict[str, str] = {}  # From a copy's path to that in the user's tree.
    chart_paths: set[str] = set()  # The files of its local charts, in the user's tree.
    charts: dict[str, HelmRun] = {}  # By the path at which kustomize expects the output.
    ksops: list[Ksops] = []
    external: list[object] = []  # The remote resources and the charts that it names, which `files` do not show.
    resources: set[str] = set()  # The copies that are listed as resources.
    copies_fields: bool = False  # It may put a field of one object into another.
    is_component: bool = False
    asks_for_origins: bool = False
    _errors: list[SourceError] = []
    _skipped: list[_Skipped] = []
    _remotes: int = 0
    _transforms: dict[str, object] = {}  # By copy, the settings and files that can alter other resources.

    @property
    def paths(self) -> set[str]:
        return {*self.originals.values(), *self.chart_paths}

    def gather(self, tree: Tree, folder: str, edits: Edits | None = None) -> None:
        """With `edits`, a folder needs no kustomization. It reads all that it can before it raises an error."""
        self._gather(tree, folder, OWN, "", edits, is_top=True)
        if self._errors:
            raise self._errors[0]

    def omissions(self, own_paths: Callable[[Collection[str]], Collection[str]]) -> Iterator[Omission]:
        for skipped in self._skipped:
            copies = (*self._transforms, *skipped.files)
            files = frozenset(own_paths([self.originals[path] for path in copies if path in self.originals]))
            transforms = {path: transform for path, transform in self._transforms.items() if transform}
            digest = key_of(skipped.settings, transforms, [self.files[path] for path in skipped.files])
            yield Omission(skipped.problem, files, digest)

    def _gather(
        self, tree: Tree, folder: str, area: str, namespace: str, edits: Edits | None = None, is_top: bool = False
    ) -> None:
        names = [name for name in KUSTOMIZATIONS if name in tree.entries(folder)]
        here = posixpath.join(area, folder)
        if names[1:] or (not names and edits is None):
            raise SourceError(
                f"{folder or 'the top folder'} has {'more than one' if names else 'no'} kustomization.yaml"
            )
        if (own := posixpath.join(here, (names or KUSTOMIZATIONS)[0])) in self.files:
            return
        settings = (
            self._read(tree, posixpath.join(folder, names[0]), area, own)
            if names
            else {"resources": list(resources_in(tree, folder))}
        )
        if settings is None:
            return
        settings = {SPELLINGS.get(key.lower(), key): value for key, value in settings.items()}
        settings = edited(settings, copy.deepcopy(edits)) if edits else settings
        namespace = str(settings.get("namespace") or namespace)
        charts = take_charts(settings, namespace)
        self._transforms[own] = {key: copy.deepcopy(settings[key]) for key in sorted(settings.keys() - NO_TRANSFORMS)}

        def place(entry: str, is_transform: bool = False) -> str:
            try:
                copied = self._place(entry, tree, folder, area, namespace)
            except SourceError as error:
                self._errors.append(error)
                return entry
            if is_transform and (path := posixpath.join(here, copied)) in self.files:
                self._transforms[path] = key_of(self.files[path])
            return copied

        for field, holder, key in path_fields(settings):
            rewrite(holder, key, partial(place, is_transform=field not in NO_TRANSFORMS))
        for name in (name for name in PLUGINS if isinstance(settings.get(name), list)):
            settings[name] = [entry for entry in settings[name] if not self._take_plugin(entry, own, place)]
        for chart in charts:
            try:
                output = self._inflate(chart, tree, folder, area, own)
                settings["resources"] = [*items_of(settings.get("resources")), output]
            except SourceError as error:
                self._errors.append(error)
        if is_top:
            self.is_component = settings.get("kind") == "Component"
            asked = items_of(settings.get("buildMetadata"))
            self.asks_for_origins = "originAnnotations" in asked
            settings["buildMetadata"] = [*asked, *([] if self.asks_for_origins else ["originAnnotations"])]
        self.resources |= {
            path
            for entry in items_of(settings.get("resources"))
            if (path := posixpath.join(here, str(entry))) in self.files
        }
        self.copies_fields |= any(
            key.lower() in ("replacements", "vars", *PLUGINS) and value for key, value in settings.items()
        )
        for name in (name for name in RESOURCES if isinstance(settings.get(name), list)):
            settings[name] = [entry for entry in settings[name] if entry != _OMITTED]
        # kustomize refuses a kustomization that is empty.
        self.files[own] = json.dumps({"resources": [], **settings}, ensure_ascii=False).encode()

    def _read(self, tree: Tree, file: str, area: str, to: str) -> dict[str, Any] | None:
        self._copy(tree, follow(tree, file)[0], area, to)
        try:
            return dict(json.loads(text)) if (text := as_json(self.files[to])) else None
        except SourceError as error:
            raise SourceError(f"{file}:{error}") from None

    def _place(self, entry: str, tree: Tree, folder: str, area: str, namespace: str) -> str:
        """Copies what the entry names, and gives the entry that leads to the copy."""
        here = posixpath.join(area, folder)
        if REMOTE.match(entry):
            self.external.append(entry)
            remote, wanted = remote_of(entry)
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
        if kind is Entry.FOLDER:
            self._gather(tree, path, area, namespace)
            return posixpath.relpath(f"/{area}/{path}", f"/{here}")
        if kind is not Entry.FILE:
            missing = posixpath.normpath(wanted)
            cause = Cause("named by a kustomization, and not there", missing)
            raise SourceError(f"{missing} is named by a kustomization, and is not there", cause)
        # Flux and many others turn kustomize's restriction off. It stays on here, and the file is brought inside.
        name = posixpath.normpath(entry)
        if name.startswith("../") or REMOTE.match(entry):
            name = f"outside-{key_of(area, path)[:8]}/{posixpath.basename(wanted)}"
        self._copy(tree, path, area, posixpath.join(here, name))
        return name

    def _fetch(self, remote: Remote, skipped: _Skipped, *skipped_under: Omit) -> Tree | None:
        """None if the render goes on without it."""
        if self.build and self.build.omit not in skipped_under:
            try:
                return fetch(remote, self.build).tree
            except UnavailableError as error:
                if self.build.omit is Omit.NOTHING:
                    raise
                skipped = replace(skipped, problem=error.at(None))
        self._skipped.append(skipped)
        return None

    def _inflate(self, chart: HelmChart, tree: Tree, folder: str, area: str, kustomization: str) -> str:
        """Gives the name of the resource that will hold the chart's output."""
        here = posixpath.dirname(kustomization)
        self.external.append(chart.settings)
        if remote := next(filter(REMOTE.match, chart.values_files), None):
            raise SourceError(f"the values file {remote} of helmCharts is at a URL, and is not read")
        copies = [posixpath.join(here, self._place(name, tree, folder, area, "")) for name in chart.values_files]
        if not all(path in self.files for path in copies):
            raise SourceError(f"a values file of the chart {chart.text('name')} is a folder")
        if (top := chart.local_folder(tree, folder)) is not None:
            self.chart_paths.update(chart_files(tree, top, None).paths if area == OWN else ())
        else:
            skipped = _Skipped(None, chart.settings, copies)
            if (fetched := self._fetch(chart.remote, skipped, Omit.CHARTS, Omit.REMOTES)) is None:
                return _OMITTED
            tree, top = fetched, sole_chart(fetched)
        name = f"helm-chart-{len(self.charts)}.yaml"
        if self.build:
            values = [(self.originals.get(path, path), self.files[path]) for path in copies]
            self.charts[output := posixpath.join(here, name)] = chart.run(tree, top, values, self.build)
            self.originals |= {output: self.originals[kustomization]} if kustomization in self.originals else {}
        return name

    def _copy(self, tree: Tree, path: str, area: str, to: str) -> None:
        self.files[to] = tree.read(path)
        if area == OWN:
            self.originals[to] = path

    def _take_plugin(self, entry: object, kustomization: str, place: Callable[[str], str]) -> bool:
        """Copies the files that a generator or transformer names. True for KSOPS, which kustomize must not see."""
        if not isinstance(entry, str):
            return False
        copied = posixpath.normpath(f"{posixpath.dirname(kustomization)}/{entry}")
        configs = [data for path, data in self.files.items() if is_within(path, copied)] or [entry.encode()]
        generators = [generator for config in configs for generator in read_ksops(config, kustomization, place)]
        self.ksops += generators
        for config in configs:
            self._gather_for_plugin(config, place)
        return bool(generators)

    def _gather_for_plugin(self, config: bytes, place: Callable[[str], str]) -> None:
        """The settings of a built-in transformer or generator can name files too."""
        for settings in (parsed.value for parsed in parse(config)[0] if dig(parsed.value, "apiVersion") == "builtin"):
            whole = {"patches": [settings, *items_of(settings.get("paths"))], "secretGenerator": [settings]}
            for _, holder, key in path_fields(whole | {"replacements": settings.get("replacements")}):
                rewrite(holder, key, place)
