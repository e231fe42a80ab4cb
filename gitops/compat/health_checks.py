"""Finds the health rules of Flux and Argo CD, so that `gitops init --from` can carry them over."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from gitops.model import Manifest, dig, mappings
from gitops.sources.parse import load_first

_PREFIX, _ALL_KINDS = "resource.customizations.health.", "resource.customizations"
_KEYS = ("apiVersion", "kind", "inProgress", "failed", "current")
_SAFE_FOLDER = re.compile(r"([\w-][\w.-]*/)?\w+")


class HealthChecks(NamedTuple):
    rules: list[Manifest]
    scripts: dict[str, str]  # By folder.
    conflicts: list[str]


def health_checks(manifests: Iterable[Manifest]) -> HealthChecks:
    rules: dict[str, Manifest] = {}
    found = HealthChecks([], {}, [])
    for manifest in manifests:
        for given in mappings(dig(manifest, "spec", "healthCheckExprs")):
            rule, name = (
                {key: given[key] for key in _KEYS if given.get(key)},
                f"{given.get('apiVersion')} {given.get('kind', '*')}",
            )
            if rules.setdefault(name, rule) != rule:
                found.conflicts.append(f"{name} has several healthCheckExprs, and only the first is kept")
        for kind, script in _scripts(manifest) if manifest["kind"] != "Secret" else ():
            if isinstance(script, str) and _SAFE_FOLDER.fullmatch(folder := kind.replace("*", "_")):
                found.scripts.setdefault(folder, script)
    return found._replace(rules=list(rules.values()))


def _scripts(value: Any) -> Iterator[tuple[str, Any]]:
    """Looks at any depth, since `argocd-cm` may be written as the values of Argo CD's chart."""
    for key, child in value.items() if isinstance(value, dict) else (("", item) for item in mappings(value)):
        if key.startswith(_PREFIX):
            yield key.removeprefix(_PREFIX).replace("_", "/"), child
        elif key == _ALL_KINDS and isinstance(child, str) and isinstance(kinds := load_first(child.encode()), dict):
            yield from ((kind, dig(settings, "health.lua")) for kind, settings in kinds.items())
        elif key == "resourceHealthChecks":
            yield from (
                (f"{row.get('group') or ''}/{row.get('kind')}".lstrip("/"), row.get("check")) for row in mappings(child)
            )
        else:
            yield from _scripts(child)
