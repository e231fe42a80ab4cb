"""All that a kustomization reads, copied so that kustomize has no need to reach for anything else."""

from __future__ import annotations

import copy
import json
import posixpath
import re
from collections.abc import Callable, Collection, Iterator
from functools import lru_cache, partial
from typing import Any
from urllib.parse import parse_qs

from msgspec import Struct

from gitops.errors import Cause, Problem, SourceError, UnavailableError
from gitops.model import dig, encode, mappings
from gitops.render.chart_files import chart_files, sole_chart
from gitops.render.edits import Edits, edited, resources_in
from gitops.render.helm_template import HelmRun
from gitops.render.inflation import HelmChart, take_charts
from gitops.render.ksops import Ksops, read_ksops
from gitops.sources.build_context import BuildContext, Omission, Omit
from gitops.sources.cache import key_of
from gitops.sources.parse import parse
from gitops.sources.remote.address import Remote
from gitops.sources.remote.fetching import fetch
from gitops.sources.scan import KUSTOMIZATIONS
from gitops.sources.tree import Entry, Tree, follow, is_within
from gitops.structs import replace

OWN = "own"
_OMITTED = "(omitted)"
_RESOURCES = ("resources", "bases", "components")
_NO_TRANSFORMS = frozenset({"apiVersion", "kind", *_RESOURCES, "configMapGenerator", "secretGenerator", "generators"})
_LISTS = (*_RESOURCES, "crds", "configurations", "patchesStrategicMerge", "patches")
_PLUGINS = ("generators", "transformers", "validators")
# kustomize takes these in any letter case.
_SPELLINGS = {
    name.lower(): name
    for name in (
        *_LISTS,
        *_PLUGINS,
        "patchesJson6902",
        "configMapGenerator",
        "secretGenerator",
        "helmCharts",
        "helmGlobals",
        "helmChartInflationGenerator",
    )
}
_FORGE = re.compile(r"https?://(github\.com|gitlab\.com|bitbucket\.org|dev\.azure\.com)/")
_REMOTE = re.compile(r"(git::|[a-z+]+://|[\w.-]+@[\w.-]+:|github\.com[/:])")
_REPOSITORY = re.compile(
    r"(?:git::)?(.+?(?:\.git(?=/|$)|(?<![:/])(?=//))|(?:\w+://[^/]+/|[^/]+:|[^/]+/)[^/]+/[^/]+)/*(.*)"
)

_Holder = dict[str, Any] | list[Any]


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
        settings = {_SPELLINGS.get(key.lower(), key): value for key, value in settings.items()}
        settings = edited(settings, copy.deepcopy(edits)) if edits else settings
        namespace = str(settings.get("namespace") or namespace)
        charts = take_charts(settings, namespace)
        self._transforms[own] = {key: copy.deepcopy(settings[key]) for key in sorted(settings.keys() - _NO_TRANSFORMS)}

        def place(entry: str, is_transform: bool = False) -> str:
            try:
                copied = self._place(entry, tree, folder, area, namespace)
            except SourceError as error:
                self._errors.append(error)
                return entry
            if is_transform and (path := posixpath.join(here, copied)) in self.files:
                self._transforms[path] = key_of(self.files[path])
            return copied

        for field, holder, key in _path_fields(settings):
            _rewrite(holder, key, partial(place, is_transform=field not in _NO_TRANSFORMS))
        for name in (name for name in _PLUGINS if isinstance(settings.get(name), list)):
            settings[name] = [entry for entry in settings[name] if not self._take_plugin(entry, own, place)]
        for chart in charts:
            try:
                output = self._inflate(chart, tree, folder, area, own)
                settings["resources"] = [*_listed(settings.get("resources")), output]
            except SourceError as error:
                self._errors.append(error)
        if is_top:
            self.is_component = settings.get("kind") == "Component"
            asked = _listed(settings.get("buildMetadata"))
            self.asks_for_origins = "originAnnotations" in asked
            settings["buildMetadata"] = [*asked, *([] if self.asks_for_origins else ["originAnnotations"])]
        self.resources |= {
            path
            for entry in _listed(settings.get("resources"))
            if (path := posixpath.join(here, str(entry))) in self.files
        }
        self.copies_fields |= any(
            key.lower() in ("replacements", "vars", *_PLUGINS) and value for key, value in settings.items()
        )
        for name in (name for name in _RESOURCES if isinstance(settings.get(name), list)):
            settings[name] = [entry for entry in settings[name] if entry != _OMITTED]
        # kustomize refuses a kustomization that is empty.
        self.files[own] = json.dumps({"resources": [], **settings}, ensure_ascii=False).encode()

    def _read(self, tree: Tree, file: str, area: str, to: str) -> dict[str, Any] | None:
        self._copy(tree, follow(tree, file)[0], area, to)
        try:
            return dict(json.loads(text)) if (text := _as_json(self.files[to])) else None
        except SourceError as error:
            raise SourceError(f"{file}:{error}") from None

    def _place(self, entry: str, tree: Tree, folder: str, area: str, namespace: str) -> str:
        """Copies what the entry names, and gives the entry that leads to the copy."""
        here = posixpath.join(area, folder)
        if _REMOTE.match(entry):
            self.external.append(entry)
            remote, wanted = _remote(entry)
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
        if name.startswith("../") or _REMOTE.match(entry):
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
        if remote := next(filter(_REMOTE.match, chart.values_files), None):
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
            whole = {"patches": [settings, *_listed(settings.get("paths"))], "secretGenerator": [settings]}
            for _, holder, key in _path_fields(whole | {"replacements": settings.get("replacements")}):
                _rewrite(holder, key, place)


@lru_cache(4096)
def _as_json(kustomization: bytes) -> bytes:
    """Many overlays share a base, and JSON is the fastest way to a copy of it."""
    documents, errors = parse(kustomization)
    if errors:
        raise SourceError(f"{errors[0].line}: {errors[0]}")
    return next((encode(parsed.value) for parsed in documents if isinstance(parsed.value, dict)), b"")


def _path_fields(settings: dict[str, Any]) -> Iterator[tuple[str, _Holder, Any]]:
    """Each place that names a file: the field that it is under, what holds it, and its key there."""
    for name in (*_LISTS, *_PLUGINS):
        yield from ((name, settings[name], index) for index in range(len(_listed(settings.get(name)))))
    for name in ("patches", "patchesJson6902", "replacements"):
        yield from ((name, item, "path") for item in mappings(settings.get(name)) if "path" in item)
    if dig(settings, "openapi", "path"):
        yield "openapi", settings["openapi"], "path"
    for name in ("configMapGenerator", "secretGenerator"):
        for generator in mappings(settings.get(name)):
            if "env" in generator:
                yield name, generator, "env"
            for key in ("files", "envs"):
                yield from ((name, generator[key], index) for index in range(len(_listed(generator.get(key)))))


def _rewrite(holder: _Holder, key: Any, place: Callable[[str], str]) -> None:
    entry = holder[key]
    is_inline = not isinstance(entry, str) or not entry or "\n" in entry or entry.lstrip().startswith("{")
    if not is_inline:
        named = None if _REMOTE.match(entry) else re.fullmatch(r"([\w.-]+=)(.+)", entry)
        holder[key] = named[1] + place(named[2]) if named else place(entry)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _remote(entry: str) -> tuple[Remote, str]:
    address, _, query = entry.partition("?")
    ref = next((values[0] for key, values in parse_qs(query).items() if key in ("ref", "version")), "")
    is_file = not ref and address.startswith("http") and not re.search(r"\.git(/|$)|[^:]//", address)
    if (
        is_file and (re.search(r"\.(ya?ml|json)$", address) or not _FORGE.match(address) or "/releases/" in address)
    ) or not (match := _REPOSITORY.fullmatch(address)):
        return Remote("http", entry), ""
    return Remote("git", re.sub(r"^github\.com[/:]", "https://github.com/", match[1]), ref), match[2]
