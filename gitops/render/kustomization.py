"""The kustomization file: the fields that name files, remote resources, and the edits that an App makes to it."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import parse_qs

from gitops.core.fieldpath import Steps
from gitops.errors import SourceError
from gitops.model import dig, encode, mappings
from gitops.sources import limits, settings
from gitops.sources.parse import excess_aliased, parse
from gitops.sources.remote.address import Remote
from gitops.sources.scan import CONFIG_NAMES, KUSTOMIZATIONS, glob_matcher
from gitops.sources.tree import Entry, Tree, follow, relative, with_slash

RESOURCES = ("resources", "bases", "components")
NO_TRANSFORMS = frozenset({"apiVersion", "kind", *RESOURCES, "configMapGenerator", "secretGenerator", "generators"})
_LISTS = (*RESOURCES, "crds", "configurations", "patchesStrategicMerge", "patches")
PLUGINS = ("generators", "transformers", "validators")
GENERATORS = ("configMapGenerator", "secretGenerator")
_HELM_FIELDS = ("helmCharts", "helmGlobals", "helmChartInflationGenerator")
# kustomize accepts these fields in any letter case.
SPELLINGS = {name.lower(): name for name in (*_LISTS, *PLUGINS, *GENERATORS, *_HELM_FIELDS, "patchesJson6902")}
_FORGE = re.compile(r"https?://(github\.com|gitlab\.com|bitbucket\.org|dev\.azure\.com)/")
REMOTE = re.compile(r"(git::|[a-z+]+://|[\w.-]+@[\w.-]+:|github\.com[/:])")
_AZURE_REPOSITORY = re.compile(r"(?:git::)?(.+?/_git/[^/]+)/*(.*)")
_REPOSITORY = re.compile(
    r"(?:git::)?(.+?(?:\.git(?=/|$)|(?<![:/])(?=//))|(?:\w+://[^/]+/|[^/]+:|[^/]+/)[^/]+/[^/]+)/*(.*)"
)

Edits = Mapping[str, Any]
_Parent = dict[str, Any] | list[Any]

# How each field of an App's `kustomize` is combined with the same field of the kustomization.
_SET = ("namespace", "namePrefix", "nameSuffix")
_APPENDED = ("patches", "patchesStrategicMerge", "patchesJson6902", "components", "labels", "buildMetadata")
_BY_NAME = ("images", "replicas")
_MERGED = ("commonLabels", "commonAnnotations")
# A generated kustomization lists every YAML file, as in Flux: also a hidden one, and one that is no manifest.
LISTS_ALL = "allFiles"
_LIKE_A_MANIFEST = re.compile(rb"apiVersion|^(?i:apiversion|kind|metadata)\s*:", re.MULTILINE)
_CONTENT = re.compile(rb"^[ \t]*(?!---)[^\s#]", re.MULTILINE)
# Flux leaves these out of every artifact.
FLUX_IGNORES = frozenset(
    {
        ".git",
        ".github",
        ".circleci",
        ".gitlab-ci.yml",
        ".travis.yml",
        ".drone.yml",
        ".goreleaser.yml",
        ".sops.yaml",
        ".flux.yaml",
    }
)


@lru_cache(4096)
def to_json(kustomization: bytes) -> bytes:
    """Cached, because many overlays share a base. Loading JSON is the fastest way for each to get its own copy."""
    documents, errors = parse(kustomization)
    if errors:
        raise SourceError(f"{errors[0].line}: {errors[0]}")
    for line, message in (typo for parsed in documents for typo in parsed.typos):
        raise SourceError(f"{line}: {message}")
    if excess_aliased(documents, kustomization) > limits.MAX_ALIASED_FOR_PROGRAM:
        raise SourceError(f"1: {limits.TOO_MANY_ALIASES}")
    return next((encode(parsed.value) for parsed in documents if isinstance(parsed.value, dict)), b"")


def path_fields(config: dict[str, Any]) -> Iterator[tuple[str, _Parent, Any]]:
    """For each entry that names a file, yields its top-level field, its parent list or mapping, and its key there."""
    for name in (*_LISTS, *PLUGINS):
        if name in config:
            for index in range(len(items_of(config[name]))):
                yield name, config[name], index
    for name in ("patches", "patchesJson6902", "replacements"):
        if name in config:
            for item in mappings(config[name]):
                if "path" in item:
                    yield name, item, "path"
    if dig(config, "openapi", "path"):
        yield "openapi", config["openapi"], "path"
    for name in GENERATORS:
        for generator in mappings(config.get(name)):
            if "env" in generator:
                yield name, generator, "env"
            for key in ("files", "envs"):
                yield from ((name, generator[key], index) for index in range(len(items_of(generator.get(key)))))


def rewrite_path(parent: _Parent, key: Any, copy_file: Callable[[str], str]) -> None:
    entry = parent[key]
    is_inline = not isinstance(entry, str) or not entry or "\n" in entry or entry.lstrip().startswith("{")
    if not is_inline:
        named = None if "=" not in entry or REMOTE.match(entry) else re.fullmatch(r"([\w.-]+=)(.+)", entry)
        parent[key] = named[1] + copy_file(named[2]) if named else copy_file(entry)


def items_of(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def parse_remote(entry: str) -> tuple[Remote, str]:
    """Parses a remote resource into its repository or file, and the path within a repository."""
    address, _, query = entry.partition("?")
    ref = next((values[0] for key, values in parse_qs(query).items() if key in ("ref", "version")), "")
    is_file = not ref and address.startswith("http") and not re.search(r"\.git(/|$)|[^:]//|/_git/", address)
    is_download = re.search(r"\.(ya?ml|json)$", address) or not _FORGE.match(address) or "/releases/" in address
    match = _AZURE_REPOSITORY.fullmatch(address) or _REPOSITORY.fullmatch(address)
    if (is_file and is_download) or not match:
        return Remote("http", entry), ""
    return Remote("git", re.sub(r"^github\.com[/:]", "https://github.com/", match[1]), ref), match[2]


def read_edits(value: Any, steps: Steps) -> Edits:
    given = settings.mapping(value, steps, (*_SET, *_APPENDED, *_BY_NAME, *_MERGED, LISTS_ALL))
    is_list = settings.list_of(lambda *_: None)
    for key, field in given.items():
        check = settings.text if key in _SET else settings.mapping if key in _MERGED else is_list
        (settings.switch if key == LISTS_ALL else check)(field, (*steps, key))
    return given


def apply_edits(kustomization: dict[str, Any], edits: Edits) -> dict[str, Any]:
    result = dict(kustomization)
    for key, new in edits.items():
        if key == LISTS_ALL:
            continue
        old = result.get(key)
        if key in _MERGED:
            result[key] = {**(old if isinstance(old, dict) else {}), **new}
        elif key in _BY_NAME:
            result[key] = _merged_by_name(mappings(old), mappings(new))
        else:
            result[key] = new if key in _SET else [*items_of(old), *new]
    return result


def _merged_by_name(old: list[dict[str, Any]], new: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A new item replaces the old one with the same name. As in `kustomize edit set image`, `*` keeps a field."""
    items = {str(item.get("name")): item for item in old}
    for item in new:
        earlier = items.get(name := str(item.get("name")), {})
        fields = ((key, earlier.get(key) if value == "*" else value) for key, value in item.items())
        items[name] = {key: value for key, value in fields if value is not None}
    return list(items.values())


def find_resources(tree: Tree, top: str, lists_all: bool) -> Iterator[str]:
    """Lists the resources for a folder that has no kustomization, as Flux does: manifests, and kustomizations below."""
    ignored = [(folder, glob_matcher(_lines(tree, posixpath.join(folder, ".sourceignore")))) for folder in {"", top}]
    pending, visited, wanted = [""], {top}, _CONTENT if lists_all else _LIKE_A_MANIFEST
    while pending:
        below = pending.pop()
        folder = follow(tree, posixpath.join(top, below))[0]
        for child, listed in sorted(tree.entries(folder).items()):
            name, shown = posixpath.join(below, child), posixpath.join(top, below, child)
            is_hidden = child in FLUX_IGNORES or (child.startswith(".") and not lists_all)
            if is_hidden or child in CONFIG_NAMES or tree.is_ignored(posixpath.join(folder, child), listed):
                continue
            path, entry = follow(tree, posixpath.join(folder, child))
            if any(is_ignored(with_slash(relative(shown, at), entry)) for at, is_ignored in ignored):
                continue
            if entry is Entry.FOLDER and not tree.entries(path).keys().isdisjoint(KUSTOMIZATIONS):
                yield name
            elif entry is Entry.FOLDER and path not in visited:
                visited.add(path)
                pending.append(name)
            elif entry is Entry.FILE and child.endswith((".yaml", ".yml")) and wanted.search(tree.read_once(path)):
                yield name


def _lines(tree: Tree, file: str) -> list[str]:
    path, entry = follow(tree, file)
    return tree.read(path).decode(errors="replace").splitlines() if entry is Entry.FILE else []
