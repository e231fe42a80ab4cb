"""Finds the health scripts in Argo CD's settings, which a deploy uses and a conversion carries over."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from gitops.model import Document, Location, dig, mappings
from gitops.reconcile.health.verdict import UserRule
from gitops.sources.parse import load_first

_PREFIX, _ALL_KINDS = "resource.customizations.health.", "resource.customizations"
_HOLDERS = ("ArgoCD", "Application", "HelmRelease")  # Their values may hold the same settings as argocd-cm.
_SAFE_FOLDER = re.compile(r"([\w-][\w.-]*/)?\w+")


def lua_scripts(documents: Iterable[Document]) -> dict[str, tuple[str, Location]]:
    """By `GROUP/KIND`, in which `_` stands for `*`."""
    found: dict[str, tuple[str, Location]] = {}
    for manifest, location in documents:
        is_settings = manifest["kind"] == "ConfigMap" and manifest["metadata"]["name"].endswith("argocd-cm")
        if is_settings or manifest["kind"] in _HOLDERS:
            for kind, script in _scripts(manifest):
                if isinstance(script, str) and _SAFE_FOLDER.fullmatch(folder := kind.replace("*", "_")):
                    found.setdefault(folder, (script, location))
    return found


def lua_rules_in(documents: Iterable[Document]) -> list[UserRule]:
    """The most specific comes first. The script for Applications is not needed, since each is an App."""
    scripts = {name: found for name, found in lua_scripts(documents).items() if name != "argoproj.io/Application"}
    if not scripts:
        return []
    from gitops.reconcile.health.lua_rules import lua_health

    globs = {"/".join(["", *name.replace("_", "*").split("/")][-2:]): found for name, found in scripts.items()}
    ordered = sorted(globs, key=lambda glob: ("*" in glob, -len(glob), glob))
    return [UserRule(glob, partial(lua_health, globs[glob][1].file, globs[glob][0])) for glob in ordered]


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
