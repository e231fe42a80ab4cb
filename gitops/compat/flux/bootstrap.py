"""How Flux is told to sync a cluster's folder: by a Kustomization in that very folder, or by a FluxInstance."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase

from gitops.compat.objects import FLUX_INSTANCE, HELM_RELEASE, KUSTOMIZATION, as_text, kind_of, section
from gitops.compat.paths import plain_path
from gitops.errors import SourceError
from gitops.model import Document, Location, Manifest, dig, mappings
from gitops.render.envsubst import expanded
from gitops.render.kustomize import post_rendered
from gitops.sources.manifests import FileContents
from gitops.sources.tree import is_within


def synced_folders(file: str, manifests: Sequence[Manifest]) -> Iterator[tuple[str, Manifest | None]]:
    """Each folder that this file bootstraps, with the spec of its FluxInstance if it has one."""
    for manifest in manifests:
        spec, kind = section(manifest, "spec"), kind_of(manifest)
        instance = (
            spec if kind == FLUX_INSTANCE else section(spec, "values", "instance") if kind == HELM_RELEASE else {}
        )
        if section(instance, "sync").get("url"):
            yield plain_path(instance["sync"].get("path")), instance
        elif (
            kind == KUSTOMIZATION and _is_bootstrap(manifest) and is_within(file, path := plain_path(spec.get("path")))
        ):
            yield path, None


def root_kustomizations(documents: Sequence[Document], folder: str, instance: Manifest | None) -> Iterator[Document]:
    """Those that may sync the folder that `documents` are built from, each with that folder as its path."""
    for manifest, location in (*documents, *(_kustomization_of(instance, folder) if instance else ())):
        if kind_of(manifest) == KUSTOMIZATION and _syncs(manifest, folder):
            yield Document({**manifest, "spec": {**section(manifest, "spec"), "path": f"./{folder}"}}, location)


def _is_bootstrap(manifest: Manifest) -> bool:
    return bool(manifest["metadata"].get("name") == "flux-system")


def _syncs(manifest: Manifest, folder: str) -> bool:
    spec = section(manifest, "spec")
    variables = {name: as_text(value) for name, value in section(spec, "postBuild", "substitute").items()}
    with suppress(SourceError):
        path = plain_path(expanded(as_text(spec.get("path")), variables, keeps_unknown=True))
        return path == folder or (_is_bootstrap(manifest) and fnmatchcase(folder, re.sub(r"\$\{[^}]*\}", "*", path)))
    return False


def _kustomization_of(instance: Manifest, folder: str) -> list[Document]:
    """The operator makes it, and applies the instance's patches to it."""
    name = str(instance["sync"].get("name") or "flux-system")
    manifest = {
        "apiVersion": f"{KUSTOMIZATION[0]}/v1",
        "kind": KUSTOMIZATION[1],
        "metadata": {"name": name, "namespace": "flux-system"},
        "spec": {"path": folder, "prune": True, "sourceRef": {"kind": "GitRepository", "name": "flux-system"}},
    }
    contents = FileContents([Document(manifest, Location(folder or "."))])
    patches = [
        patch
        for patch in mappings(dig(instance, "kustomize", "patches"))
        if dig(patch, "target", "kind") == KUSTOMIZATION[1]
    ]
    return (post_rendered(contents, {"patches": patches}, False) if patches else contents).documents
