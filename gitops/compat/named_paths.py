"""The paths that a deployer names. They stand for what it reads where that cannot be found out by rendering it."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator
from typing import Any

from gitops.compat.index import Index
from gitops.compat.objects import APPLICATION, APPLICATION_SET, kind_of, section, texts
from gitops.compat.paths import fixed_prefix, plain_path
from gitops.core.fieldpath import leaves
from gitops.model import Manifest, mappings
from gitops.sources.tree import is_within


def named_folders(manifest: Manifest) -> Iterator[str]:
    """The folders that it, or its template, deploys from the branch that it follows."""
    spec = section(manifest, "spec", "template", "spec") or section(manifest, "spec")
    for holder in (spec, section(spec, "source"), *mappings(spec.get("sources"))):
        if "{{" not in str(holder.get("targetRevision")) and (folder := fixed_prefix(holder.get("path"))):
            yield folder


def possible_inputs(manifest: Manifest, index: Index) -> set[str]:
    """Files and folders, with all that the charts and kustomizations in them read."""
    is_argo = kind_of(manifest) in (APPLICATION, APPLICATION_SET)
    paths = set(_argo_paths(manifest.get("spec"), index) if is_argo else named_folders(manifest))
    units = (inputs for unit, inputs in index.units.items() if any(is_within(unit.file, path) for path in paths))
    return paths.union(*(inputs.paths for inputs in units))


def plugin_inputs(source: Manifest, index: Index) -> set[str]:
    """Its folder, and each word of its settings that is a path from there."""
    folder = plain_path(source.get("path"))
    words = (word for text in leaves(source.get("plugin")) for word in re.findall(r"[\w./-]*[./][\w./-]*\w", str(text)))
    paths = (plain_path(posixpath.join(base, word)) for word in words for base in (folder, ""))
    return {folder, *(path for path in paths if path and index.repository.has(path))}


def _argo_paths(value: Any, index: Index) -> Iterator[str]:
    """Those of every source and Git generator, however deeply they are nested."""
    for part in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _argo_paths(part, index)
    if not isinstance(value, dict) or "repoURL" not in value:
        return
    folder = str(value.get("path") or "")
    files = texts(section(value, "helm").get("valueFiles"))
    paths = [name.partition("/")[2] for name in files if name.startswith("$")]
    is_here = "{{" in str(value["repoURL"]) or index.repository.is_own(value["repoURL"])
    if (
        is_here
        and not value.get("chart")
        and not ("{{" in str(value.get("targetRevision")) and "{{" not in str(value["repoURL"]))
    ):
        rules = (*mappings(value.get("directories")), *mappings(value.get("files")))
        paths += [folder, *(str(rule.get("path")) for rule in rules)]
        paths += [posixpath.join(folder, name) for name in files if not name.startswith("$")]
        yield from [""] if folder in (".", "./") else []
    yield from filter(None, map(fixed_prefix, paths))
