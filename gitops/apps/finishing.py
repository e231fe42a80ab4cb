"""The last edits to what an App has rendered."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from gitops.core import metadata
from gitops.core.hooks import hook_of
from gitops.core.reasons import WarningReason
from gitops.core.structs import replace
from gitops.model import CRD, NAMESPACE, Document, Location, Notice, ObjectId, same
from gitops.sources.manifests import FileContents


def with_last_copies(contents: FileContents, namespace: str) -> FileContents:
    """As in Argo CD, the last definition of an object wins. A hook may share its name with another object."""
    found: dict[object, Document] = {}
    warnings = list(contents.warnings)
    for position, document in enumerate(contents.documents):
        id = ObjectId.of(document.manifest)
        key = position if hook_of(document.manifest) else id._replace(namespace=id.namespace or namespace)
        if (earlier := found.get(key)) and not same(earlier.manifest, document.manifest):
            message = f"{id.kind} {id.name} is defined at {earlier.location} too, and that definition is not used"
            warnings.append(Notice(WarningReason.REPEATED_OBJECT, message, None, document.location))
        found[key] = document
    return FileContents(list(found.values()), contents.problems, warnings)


def with_namespace(
    contents: FileContents, name: str, tags: Mapping[Any, dict[str, str]], location: Location
) -> FileContents:
    """Adds a Namespace that is never pruned. One among the App's own manifests wins."""
    if any(ObjectId.of(manifest) == ObjectId(*NAMESPACE, "", name) for manifest, _ in contents.documents):
        return contents
    meta = {"name": name, **{key: values for key, values in tags.items() if values}}
    manifest = metadata.with_annotation(
        {"apiVersion": "v1", "kind": "Namespace", "metadata": meta}, metadata.PRUNE, "keep"
    )
    return replace(contents, documents=[Document(manifest, location), *contents.documents])


def with_create_only_crds(contents: FileContents) -> FileContents:
    documents = [
        document._replace(manifest=metadata.with_annotation(document.manifest, metadata.CREATE_ONLY, "true"))
        if is_chart_crd(document)
        else document
        for document in contents.documents
    ]
    return replace(contents, documents=documents)


def is_chart_crd(document: Document) -> bool:
    """Whether it is from a chart's `crds/` folder."""
    file = document.location.file
    return document.manifest["kind"] == CRD[1] and bool(re.search(r"(^|[/:])crds/", file)) and "templates/" not in file
