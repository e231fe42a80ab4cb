"""All that a kustomization reads, copied so that kustomize has no need to reach for anything else."""

from __future__ import annotations

import copy
import json
import posixpath
import re
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import parse_qs

from msgspec import Struct

from gitops.errors import SourceError
from gitops.model import dig, mappings
from gitops.render.edits import Edits, edited, resources_in
from gitops.sources.build_context import BuildContext
from gitops.sources.parse import parse
from gitops.sources.remote.address import Remote
from gitops.sources.remote.fetching import fetch
from gitops.sources.scan import KUSTOMIZATIONS
from gitops.sources.tree import Entry, Tree, follow, is_within

OWN = "own"
_LISTS = ("resources", "bases", "components", "crds", "configurations", "patchesStrategicMerge", "patches")
_PLUGINS = ("generators", "transformers", "validators")
# kustomize takes these in any letter case.
_SPELLINGS = {
    name.lower(): name for name in (*_LISTS, *_PLUGINS, "patchesJson6902", "configMapGenerator", "secretGenerator")
}
_FORGE = re.compile(r"https?://(github\.com|gitlab\.com|bitbucket\.org|dev\.azure\.com)/")
_REMOTE = re.compile(r"(git::|[a-z+]+://|[\w.-]+@[\w.-]+:|github\.com[/:])")
_REPOSITORY = re.compile(
    r"(?:git::)?(.+?(?:\.git(?=/|$)|(?<![:/])(?=//))|(?:\w+://[^/]+/|[^/]+:|[^/]+/)[^/]+/[^/]+)/*(.*)"
)

_Holder = dict[str, Any] | list[Any]


class OverlayFiles(Struct):
    build: BuildContext | None  # With none, remote bases are only listed.
    files: dict[str, bytes] = {}  # By the path of the copy.
    originals: dict[str, str] = {}  # From a copy's path to that in the user's tree.
    remotes: list[Remote] = []
    is_component: bool = False
    asks_for_origins: bool = False

    def gather(self, tree: Tree, folder: str, area: str = OWN, is_top: bool = True, edits: Edits | None = None) -> None:
        """With `edits`, a folder needs no kustomization."""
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
        if settings.get("helmCharts") or settings.get("helmChartInflationGenerator"):
            raise SourceError("it uses helmCharts, a plugin, and plugins are off. Make that chart an App")

        def place(entry: str) -> str:
            return self._place(entry, tree, folder, area)

        for holder, key in _path_fields(settings):
            _rewrite(holder, key, place)
        for entry in (entry for name in _PLUGINS for entry in _listed(settings.get(name)) if isinstance(entry, str)):
            copy_of = posixpath.normpath(f"{here}/{entry}")
            found = [data for path, data in self.files.items() if is_within(path, copy_of)]
            for config in found or [entry.encode()]:
                self._gather_for_plugin(config, place)
        if is_top:
            self.is_component = settings.get("kind") == "Component"
            asked = _listed(settings.get("buildMetadata"))
            self.asks_for_origins = "originAnnotations" in asked
            settings["buildMetadata"] = [*asked, *([] if self.asks_for_origins else ["originAnnotations"])]
        self.files[own] = json.dumps(settings, ensure_ascii=False).encode()

    def _read(self, tree: Tree, file: str, area: str, to: str) -> dict[str, Any] | None:
        self._copy(tree, follow(tree, file)[0], area, to)
        documents, errors = parse(self.files[to])
        if errors:
            raise SourceError(f"{file}:{errors[0].line}: {errors[0]}")
        return next((copy.deepcopy(one.value) for one in documents if isinstance(one.value, dict)), None)

    def _place(self, entry: str, tree: Tree, folder: str, area: str) -> str:
        """Copies what the entry names, and gives the entry that leads to the copy."""
        here = posixpath.join(area, folder)
        if _REMOTE.match(entry):
            self.remotes.append((found := _remote(entry))[0])
            if self.build is None:
                return entry
            tree, area = fetch(found[0], self.build).tree, f"remote-{len(self.remotes)}"
            wanted = next(iter(tree.entries(""))) if found[0].kind == "http" else found[1]
        elif posixpath.isabs(entry):
            raise SourceError(f"{entry} leads outside the source")
        else:
            wanted = posixpath.join(folder, entry)
        try:
            path, kind = follow(tree, wanted)
        except SourceError as error:
            raise type(error)(f"{entry}: {error}") from None
        if kind is Entry.FOLDER:
            self.gather(tree, path, area, is_top=False)
            return posixpath.relpath(posixpath.join(area, path), here)
        if kind is not Entry.FILE:
            raise SourceError(f"{posixpath.normpath(wanted)} is named by a kustomization, and is not there")
        # Flux and many others turn kustomize's restriction off. It stays on here, and the file is brought inside.
        name = posixpath.normpath(entry)
        if name.startswith("../") or _REMOTE.match(entry):
            name = f"outside-{len(self.files)}/{posixpath.basename(wanted)}"
        self._copy(tree, path, area, posixpath.join(here, name))
        return name

    def _copy(self, tree: Tree, path: str, area: str, to: str) -> None:
        self.files[to] = tree.read(path)
        if area == OWN:
            self.originals[to] = path

    def _gather_for_plugin(self, config: bytes, place: Callable[[str], str]) -> None:
        """The settings of a built-in transformer or generator can name files too."""
        for settings in (one.value for one in parse(config)[0] if dig(one.value, "apiVersion") == "builtin"):
            whole = {"patches": [settings, *_listed(settings.get("paths"))], "secretGenerator": [settings]}
            for holder, key in _path_fields(whole | {"replacements": settings.get("replacements")}):
                _rewrite(holder, key, place)


def _path_fields(settings: dict[str, Any]) -> Iterator[tuple[_Holder, Any]]:
    for name in (*_LISTS, *_PLUGINS):
        yield from ((settings[name], index) for index in range(len(_listed(settings.get(name)))))
    for name in ("patches", "patchesJson6902", "replacements"):
        yield from ((one, "path") for one in mappings(settings.get(name)) if "path" in one)
    if dig(settings, "openapi", "path"):
        yield settings["openapi"], "path"
    for generator in (*mappings(settings.get("configMapGenerator")), *mappings(settings.get("secretGenerator"))):
        if "env" in generator:
            yield generator, "env"
        for name in ("files", "envs"):
            yield from ((generator[name], index) for index in range(len(_listed(generator.get(name)))))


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
