"""The fields of a kustomization that name files, and the forms of a remote resource."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any
from urllib.parse import parse_qs

from gitops.errors import SourceError
from gitops.model import dig, encode, mappings
from gitops.sources.parse import parse
from gitops.sources.remote.address import Remote

RESOURCES = ("resources", "bases", "components")
NO_TRANSFORMS = frozenset({"apiVersion", "kind", *RESOURCES, "configMapGenerator", "secretGenerator", "generators"})
_LISTS = (*RESOURCES, "crds", "configurations", "patchesStrategicMerge", "patches")
PLUGINS = ("generators", "transformers", "validators")
# kustomize takes these in any letter case.
SPELLINGS = {
    name.lower(): name
    for name in (
        *_LISTS,
        *PLUGINS,
        "patchesJson6902",
        "configMapGenerator",
        "secretGenerator",
        "helmCharts",
        "helmGlobals",
        "helmChartInflationGenerator",
    )
}
_FORGE = re.compile(r"https?://(github\.com|gitlab\.com|bitbucket\.org|dev\.azure\.com)/")
REMOTE = re.compile(r"(git::|[a-z+]+://|[\w.-]+@[\w.-]+:|github\.com[/:])")
_REPOSITORY = re.compile(
    r"(?:git::)?(.+?(?:\.git(?=/|$)|(?<![:/])(?=//))|(?:\w+://[^/]+/|[^/]+:|[^/]+/)[^/]+/[^/]+)/*(.*)"
)

_Holder = dict[str, Any] | list[Any]


@lru_cache(4096)
def as_json(kustomization: bytes) -> bytes:
    """Many overlays share a base, and JSON is the fastest way to a copy of it."""
    documents, errors = parse(kustomization)
    if errors:
        raise SourceError(f"{errors[0].line}: {errors[0]}")
    return next((encode(parsed.value) for parsed in documents if isinstance(parsed.value, dict)), b"")


def path_fields(settings: dict[str, Any]) -> Iterator[tuple[str, _Holder, Any]]:
    """Each place that names a file: the field that it is under, what holds it, and its key there."""
    for name in (*_LISTS, *PLUGINS):
        yield from ((name, settings[name], index) for index in range(len(items_of(settings.get(name)))))
    for name in ("patches", "patchesJson6902", "replacements"):
        yield from ((name, item, "path") for item in mappings(settings.get(name)) if "path" in item)
    if dig(settings, "openapi", "path"):
        yield "openapi", settings["openapi"], "path"
    for name in ("configMapGenerator", "secretGenerator"):
        for generator in mappings(settings.get(name)):
            if "env" in generator:
                yield name, generator, "env"
            for key in ("files", "envs"):
                yield from ((name, generator[key], index) for index in range(len(items_of(generator.get(key)))))


def rewrite(holder: _Holder, key: Any, place: Callable[[str], str]) -> None:
    entry = holder[key]
    is_inline = not isinstance(entry, str) or not entry or "\n" in entry or entry.lstrip().startswith("{")
    if not is_inline:
        named = None if REMOTE.match(entry) else re.fullmatch(r"([\w.-]+=)(.+)", entry)
        holder[key] = named[1] + place(named[2]) if named else place(entry)


def items_of(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def remote_of(entry: str) -> tuple[Remote, str]:
    address, _, query = entry.partition("?")
    ref = next((values[0] for key, values in parse_qs(query).items() if key in ("ref", "version")), "")
    is_file = not ref and address.startswith("http") and not re.search(r"\.git(/|$)|[^:]//", address)
    if (
        is_file and (re.search(r"\.(ya?ml|json)$", address) or not _FORGE.match(address) or "/releases/" in address)
    ) or not (match := _REPOSITORY.fullmatch(address)):
        return Remote("http", entry), ""
    return Remote("git", re.sub(r"^github\.com[/:]", "https://github.com/", match[1]), ref), match[2]
