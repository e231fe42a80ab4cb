"""Translates a Kustomization or a HelmRelease into an App, and finds the Kustomization that bootstraps a cluster."""

from __future__ import annotations

import hashlib
import json
import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

from gitops.errors import SourceError
from gitops.model import Document, Location, Manifest, ObjectId, dig, mappings
from gitops.readers.fields import unsupported_fields
from gitops.readers.flux.policy import pruning_of, read_policy
from gitops.readers.flux.sources import SourceResolver
from gitops.readers.index import Index, Purpose
from gitops.readers.nodes import NodeContext, Translation
from gitops.readers.objects import (
    FLUX_INSTANCE,
    HELM_RELEASE,
    KUSTOMIZATION,
    as_text,
    compact,
    kind_of,
    pick,
    section,
    strings,
)
from gitops.readers.paths import clean_path
from gitops.render.envsubst import envsubst
from gitops.render.kustomization import FLUX_IGNORES, LISTS_ALL
from gitops.render.kustomize import post_render
from gitops.sources.manifests import FileContents
from gitops.sources.scan import KUSTOMIZATIONS
from gitops.sources.tree import follow, is_within, relative

_EDITS = ("namePrefix", "nameSuffix", "patches", "components", "buildMetadata")
_MAX_RELEASE_NAME, _HASH_LENGTH = 53, 12


def translate_flux(id: ObjectId, manifest: Manifest, context: NodeContext) -> Translation:
    spec = section(manifest, "spec")
    config = section(spec, "kubeConfig", "secretRef") or section(spec, "kubeConfig", "configMapRef")
    translation = Translation(
        pruning=pruning_of(id, spec),
        destination=str(config.get("name") or ""),
        unsupported=unsupported_fields(manifest),
    )
    app_spec = _kustomization if id.group_kind == KUSTOMIZATION else _helm_release
    translation.spec = app_spec(id, spec, SourceResolver(context, translation)) | pick(spec, ["commonMetadata"])
    translation.depends_on = [
        id._replace(namespace=str(item.get("namespace") or id.namespace), name=str(item.get("name")))
        for item in mappings(spec.get("dependsOn"))
    ]
    if context.reads_policy:
        read_policy(id, manifest, translation, context)
    if spec.get("suspend"):
        context.warnings.append(("Suspended", "it is suspended, so Flux applies none of this until it is resumed"))
    return translation


def listing_edits(index: Index, folder: str) -> dict[str, bool]:
    """Has a folder without a kustomization listed as Flux lists it. A review tolerates a file that is no manifest."""
    if index.purpose is not Purpose.REVIEW:
        return compact({LISTS_ALL: not any(path.endswith(KUSTOMIZATIONS) for path in index.build_files(folder))})
    hidden = (path for path in index.hidden_files if is_within(path, folder) and path.endswith((".yaml", ".yml")))
    names = (relative(path, folder) for path in hidden)
    return compact({LISTS_ALL: any("/." in f"/{name}" and FLUX_IGNORES.isdisjoint(name.split("/")) for name in names)})


def _kustomization(id: ObjectId, spec: Manifest, sources: SourceResolver) -> dict[str, Any]:
    path, post_build = clean_path(spec.get("path")), section(spec, "postBuild")
    source = sources.app_source(id, section(spec, "sourceRef"), path)
    edits = _kustomize_edits(spec) | compact({"namespace": spec.get("targetNamespace")})
    if spec.get("ignoreMissingComponents") and "components" in edits and "path" in source:
        artifact, components = sources.translation.artifact, strings(edits["components"])
        tree = artifact.open() if artifact else sources.context.tree
        edits["components"] = [name for name in components if follow(tree, posixpath.join(path, name))[1]]
    is_here = "path" in source and not sources.translation.artifact
    edits |= listing_edits(sources.context.index, path) if is_here else {LISTS_ALL: True}
    variables = {
        "substitute": _variables(spec),
        "substituteFrom": [_reference(id, item) for item in mappings(post_build.get("substituteFrom"))],
        "substituteStrategy": post_build.get("substituteStrategy"),
    }
    return {"source": source, "kustomize": edits, **compact({"postBuild": compact(variables)})}


def _helm_release(id: ObjectId, spec: Manifest, sources: SourceResolver) -> dict[str, Any]:
    owner, chart, ref = id, section(spec, "chart", "spec"), section(spec, "chartRef")
    if ref.get("kind") == "HelmChart":
        owner, chart = sources.resolve(id, ref)
    name, version = str(chart.get("chart") or ""), as_text(chart.get("version"))
    source = sources.app_source(owner, section(chart, "sourceRef") if chart else ref, name, version)
    sources.follow(chart)
    is_in_files, follows_commits = bool(chart) and "helm" not in source, chart.get("reconcileStrategy") == "Revision"
    optional = compact({"optional": chart.get("ignoreMissingValuesFiles")})
    files = strings(chart.get("valuesFiles"))
    if "helm" not in source:
        # Flux names these from the top of a repository, and an App names them from the chart.
        files = [relative(clean_path(file), clean_path(name)) for file in files]
    values = [
        _reference(id, item) | {"key": item.get("valuesKey") or "values.yaml"} | pick(item, ("targetPath", "literal"))
        for item in mappings(spec.get("valuesFrom"))
    ]
    target, install, upgrade = spec.get("targetNamespace"), section(spec, "install"), section(spec, "upgrade")
    post_renderers = [_kustomize_edits(section(item, "kustomize")) for item in mappings(spec.get("postRenderers"))]
    actions = {"install": install, "upgrade": upgrade, "delete": section(spec, "uninstall")}
    without_hooks = [occasion for occasion, action in actions.items() if action.get("disableHooks")]
    storage = spec.get("storageNamespace") or id.namespace
    helm = {
        "storageNamespace": storage != (target or id.namespace) and storage,
        "crds": upgrade.get("crds") == "Skip" and sources.context.reads_policy and "create",
        "upgradeOn": is_in_files and not follows_commits and "version",
        "revisionInVersion": follows_commits if is_in_files else "oci" in source,
        "defaultValues": [{"sourceFile": file, **optional} for file in files],
        "fluxValues": any("targetPath" in item for item in values),
        "postRenderHooks": bool(post_renderers) and spec.get("postRenderStrategy") != "nohooks",
        "skipHooks": without_hooks[:2] == ["install", "upgrade"],
        "skipHooksOn": without_hooks[:2] != ["install", "upgrade"] and without_hooks,
        "skipSchemaValidation": bool(install.get("disableSchemaValidation") or upgrade.get("disableSchemaValidation")),
    }
    settings = {
        "namespace": target or id.namespace,
        "createNamespace": install.get("createNamespace"),
        "releaseName": _shorten(str(spec.get("releaseName") or (f"{target}-{id.name}" if target else id.name))),
        "valuesFrom": values,
        "values": spec.get("values"),
        "postRenderers": post_renderers,
        "skipCrds": (install.get("crds") == "Skip" or install.get("skipCRDs"))
        and upgrade.get("crds") in (None, "Skip"),
        "helm": compact(helm),
    }
    return {"source": source, **compact(settings)}


def _kustomize_edits(spec: Manifest) -> dict[str, Any]:
    """Flux has the two older kinds of patch as objects, and kustomize needs them as text."""
    json_patches = mappings(spec.get("patchesJson6902"))
    edits = {
        "images": list(map(_image, mappings(spec.get("images")))),
        "patchesStrategicMerge": list(map(json.dumps, mappings(spec.get("patchesStrategicMerge")))),
        "patchesJson6902": [{**item, "patch": json.dumps(item.get("patch"))} for item in json_patches],
    }
    return pick(spec, _EDITS) | compact(edits)


def _image(image: Manifest) -> Manifest:
    """`*` keeps the kustomization's own value, as Flux does. The tag and the digest are only kept together."""
    version = pick(image, ("newTag", "digest")) or {"newTag": "*", "digest": "*"}
    return {"name": image.get("name"), "newName": image.get("newName") or "*", **version}


def _variables(spec: Manifest) -> dict[str, str]:
    return {name: as_text(value) for name, value in section(spec, "postBuild", "substitute").items()}


def _reference(owner: ObjectId, item: Manifest) -> dict[str, Any]:
    key = "secretRef" if item.get("kind") == "Secret" else "configMapRef"
    return {key: f"{owner.namespace}/{item.get('name')}", **pick(item, ["optional"])}


def _shorten(release: str) -> str:
    if len(release) <= _MAX_RELEASE_NAME:
        return release
    digest = hashlib.sha256(release.encode()).hexdigest()[:_HASH_LENGTH]
    return f"{release[: _MAX_RELEASE_NAME - _HASH_LENGTH - 1]}-{digest}"


def bootstrapped_folders(index: Index) -> dict[str, Manifest]:
    """Each folder that Flux is bootstrapped from, with the spec of its FluxInstance, which is empty if it has none."""
    folders = index.tree.once(("index", "bootstrapped"), partial(_find_bootstrapped, index))
    return {path: spec for path, spec in folders.items() if index.repository.has(path) and index.is_in_scope(path)}


def _find_bootstrapped(index: Index) -> dict[str, Manifest]:
    folders: dict[str, Manifest] = {}
    for file, manifests in index.written.items():
        for manifest in manifests:
            spec, kind = section(manifest, "spec"), kind_of(manifest)
            instance = section(spec, "values", "instance") if kind == HELM_RELEASE else spec
            if kind in (FLUX_INSTANCE, HELM_RELEASE) and dig(instance, "sync", "url"):
                folders[clean_path(instance["sync"].get("path"))] = instance
            elif _is_bootstrap(manifest) and is_within(file, path := clean_path(spec.get("path"))):
                folders.setdefault(path, {})
    return folders


def root_kustomizations(documents: Sequence[Document], folder: str, instance: Manifest | None) -> Iterator[Document]:
    """The Kustomizations that may sync the folder that `documents` come from. Each gets that folder as its path."""
    for manifest, location in (*documents, *(_operator_kustomization(instance, folder) if instance else ())):
        if kind_of(manifest) == KUSTOMIZATION and _syncs(manifest, folder):
            yield Document({**manifest, "spec": {**section(manifest, "spec"), "path": f"./{folder}"}}, location)


def _is_bootstrap(manifest: Manifest) -> bool:
    return kind_of(manifest) == KUSTOMIZATION and manifest["metadata"].get("name") == "flux-system"


def _syncs(manifest: Manifest, folder: str) -> bool:
    spec = section(manifest, "spec")
    with suppress(SourceError):
        path = clean_path(envsubst(as_text(spec.get("path")), _variables(spec), keeps_unknown=True))
        return path == folder or (_is_bootstrap(manifest) and may_be_folder(path, folder))
    return False


def may_be_folder(path: str, folder: str) -> bool:
    """Whether some values of the path's variables give that folder."""
    return fnmatchcase(folder, re.sub(r"\$\{[^}]*\}", "*", clean_path(path)))


def _operator_kustomization(instance: Manifest, folder: str) -> list[Document]:
    """The Kustomization that the Flux Operator creates for a FluxInstance, with the instance's patches applied."""
    manifest = {
        "apiVersion": f"{KUSTOMIZATION[0]}/v1",
        "kind": KUSTOMIZATION[1],
        "metadata": {"name": str(instance["sync"].get("name") or "flux-system"), "namespace": "flux-system"},
        "spec": {"path": folder, "prune": True, "sourceRef": {"kind": "GitRepository", "name": "flux-system"}},
    }
    contents = FileContents([Document(manifest, Location(folder or "."))])
    patches = mappings(dig(instance, "kustomize", "patches"))
    patches = [patch for patch in patches if dig(patch, "target", "kind") == KUSTOMIZATION[1]]
    return (post_render(contents, {"patches": patches}, False) if patches else contents).documents
