"""A Kustomization or a HelmRelease as an App."""

from __future__ import annotations

import hashlib
import json
import posixpath
from typing import Any

from gitops.compat.fields import unsupported_fields
from gitops.compat.flux.sources import Sources
from gitops.compat.objects import KUSTOMIZATION, as_text, given, picked, section, texts
from gitops.compat.paths import plain_path
from gitops.compat.pruning import Pruning, Tool
from gitops.compat.translation import Context, Translation
from gitops.model import Manifest, ObjectId, mappings
from gitops.sources.tree import follow, relative

_EDITS = ("namePrefix", "nameSuffix", "patches", "components", "buildMetadata")
_NOT_CARRIED = ("serviceAccountName", "healthChecks", "healthCheckExprs", "driftDetection", "force", "test")
_LONGEST_RELEASE, _HASHED = 53, 12


def translate_flux(id: ObjectId, manifest: Manifest, context: Context) -> list[Translation]:
    spec, is_kustomization = section(manifest, "spec"), id.group_kind == KUSTOMIZATION
    config = section(spec, "kubeConfig", "secretRef") or section(spec, "kubeConfig", "configMapRef")
    translation = Translation(
        pruning=_kustomization_pruning(spec)
        if is_kustomization
        else Pruning(Tool.HELM_CONTROLLER, cascades=not spec.get("suspend")),
        destination=str(config.get("name") or ""),
        after=[
            id._replace(namespace=str(item.get("namespace") or id.namespace), name=str(item.get("name")))
            for item in mappings(spec.get("dependsOn"))
        ],
        lost=[*picked(spec, _NOT_CARRIED), *(["prune: false"] if spec.get("prune") is False else [])],
        unsupported=unsupported_fields(manifest),
    )
    settings = (_kustomization if is_kustomization else _release)(id, spec, Sources(context, translation))
    translation.spec = settings | picked(spec, ("commonMetadata", "suspend"))
    if spec.get("suspend"):
        context.notes.append(("Suspended", "it is suspended, so Flux applies none of this until it is resumed"))
    return [translation]


def _kustomization_pruning(spec: Manifest) -> Pruning:
    prunes, policy = spec.get("prune") is not False, spec.get("deletionPolicy") or "MirrorPrune"
    cascades = (prunes if policy == "MirrorPrune" else policy != "Orphan") and not spec.get("suspend")
    return Pruning(Tool.KUSTOMIZE_CONTROLLER, prunes, cascades, spec.get("force") is True)


def _kustomization(id: ObjectId, spec: Manifest, sources: Sources) -> dict[str, Any]:
    path, post_build = plain_path(spec.get("path")), section(spec, "postBuild")
    source = sources.app_source(id, section(spec, "sourceRef"), path)
    edits = kustomize_edits(spec) | given({"namespace": spec.get("targetNamespace")})
    if spec.get("ignoreMissingComponents") and "components" in edits:
        artifact = sources.translation.artifact
        if "path" in source:
            tree = artifact.open() if artifact else sources.context.tree
            edits["components"] = [
                name for name in texts(edits["components"]) if follow(tree, posixpath.join(path, name))[1]
            ]
    variables = {
        "substitute": {name: as_text(value) for name, value in section(post_build, "substitute").items()},
        "substituteFrom": [_reference(id, item) for item in mappings(post_build.get("substituteFrom"))],
        **picked(post_build, ["substituteStrategy"]),
    }
    return {"source": source, "kustomize": edits, **given({"postBuild": given(variables)})}


def _release(id: ObjectId, spec: Manifest, sources: Sources) -> dict[str, Any]:
    owner, chart, ref = id, section(spec, "chart", "spec"), section(spec, "chartRef")
    if ref.get("kind") == "HelmChart":
        owner, chart = sources.resolve(id, ref)
    name = str(chart.get("chart") or "")
    source = sources.app_source(
        owner, section(chart, "sourceRef") if chart else ref, name, as_text(chart.get("version"))
    )
    optional = given({"optional": chart.get("ignoreMissingValuesFiles")})
    # In a repository they are named from its top, and in a packaged chart from the chart's.
    files = [
        file if "helm" in source else relative(plain_path(file), plain_path(name))
        for file in texts(chart.get("valuesFiles"))
    ]
    values = [
        {
            **_reference(id, item),
            "key": item.get("valuesKey") or "values.yaml",
            **picked(item, ("targetPath", "literal")),
        }
        for item in mappings(spec.get("valuesFrom"))
    ]
    target, install, upgrade = spec.get("targetNamespace"), section(spec, "install"), section(spec, "upgrade")
    post_renderers = [kustomize_edits(section(item, "kustomize")) for item in mappings(spec.get("postRenderers"))]
    helm = {
        "defaultValues": [{"sourceFile": file, **optional} for file in files],
        "fluxValues": any("targetPath" in item for item in values),
        "postRenderHooks": bool(post_renderers) and spec.get("postRenderStrategy") != "nohooks",
        "skipHooks": bool(install.get("disableHooks") and upgrade.get("disableHooks")),
        "skipSchemaValidation": bool(install.get("disableSchemaValidation") or upgrade.get("disableSchemaValidation")),
    }
    settings = {
        "namespace": target or id.namespace,
        "createNamespace": install.get("createNamespace"),
        "releaseName": _shortened(str(spec.get("releaseName") or (f"{target}-{id.name}" if target else id.name))),
        "valuesFrom": values,
        "values": spec.get("values"),
        "postRenderers": post_renderers,
        "skipCrds": install.get("crds") == "Skip" or install.get("skipCRDs"),
        "helm": given(helm),
    }
    return {"source": source, **given(settings)}


def kustomize_edits(spec: Manifest) -> dict[str, Any]:
    """Flux has the older kinds of patch as objects, and kustomize as text."""
    return picked(spec, _EDITS) | given(
        {
            "images": list(map(_image, mappings(spec.get("images")))),
            "patchesStrategicMerge": list(map(json.dumps, mappings(spec.get("patchesStrategicMerge")))),
            "patchesJson6902": [
                {**item, "patch": json.dumps(item.get("patch"))} for item in mappings(spec.get("patchesJson6902"))
            ],
        }
    )


def _image(image: Manifest) -> Manifest:
    """Flux keeps the kustomization's name, and its tag and digest together, unless it is given others."""
    version = picked(image, ("newTag", "digest")) or {"newTag": "*", "digest": "*"}
    return {"name": image.get("name"), "newName": image.get("newName") or "*", **version}


def _reference(owner: ObjectId, item: Manifest) -> dict[str, Any]:
    key = "secretRef" if item.get("kind") == "Secret" else "configMapRef"
    return {key: f"{owner.namespace}/{item.get('name')}", **picked(item, ["optional"])}


def _shortened(release: str) -> str:
    if len(release) <= _LONGEST_RELEASE:
        return release
    return f"{release[: _LONGEST_RELEASE - _HASHED - 1]}-{hashlib.sha256(release.encode()).hexdigest()[:_HASHED]}"
