"""The types that Flux's and Argo CD's CRDs give to the fields that we read.

The readers tolerate any type, and so would take `prune: "false"` for true, or a misspelt destination for this cluster.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from gitops.core.fieldpath import Steps, show
from gitops.core.wording import listed, suggestion
from gitops.model import Manifest

# A type, a tuple of the allowed words, a list with the shape of its items, or a mapping with the shapes of its keys.
Shape = Any


class Only(dict[str, Shape]):
    """A mapping that has no other keys."""


_NAMED = Only(name=str)
_NAME_AND_KEY = Only(name=str, key=str)
_REFERENCE = Only(apiVersion=str, kind=str, name=str, namespace=str)
_TAGS = Only(labels=dict, annotations=dict)
_DATA = {"kind": ("Secret", "ConfigMap"), "name": str, "optional": bool}
_EDITS = {
    "patches": [Only(patch=str, target=dict, options=dict, path=str)],
    "patchesStrategicMerge": [dict],
    "patchesJson6902": [dict],
    "images": [Only(name=str, newName=str, newTag=str, digest=str)],
}
_IGNORED = [Only(paths=[str], target=dict)]
_DEPLOYER = {
    "suspend": bool,
    "targetNamespace": str,
    "serviceAccountName": str,
    "dependsOn": [{"name": str, "namespace": str}],
    "kubeConfig": {"secretRef": _NAME_AND_KEY, "configMapRef": _NAMED},
    "commonMetadata": _TAGS,
    "healthCheckExprs": [dict],
}
_ACTION = {
    **dict.fromkeys(("disableWait", "disableHooks", "disableSchemaValidation", "skipCRDs", "createNamespace"), bool),
    "crds": ("Skip", "Create", "CreateReplace"),
    "remediation": {"retries": int, "remediateLastFailure": bool},
    "strategy": dict,
}
_CHART = {
    "chart": str,
    "sourceRef": _REFERENCE,
    "valuesFiles": [str],
    "ignoreMissingValuesFiles": bool,
    "reconcileStrategy": ("ChartVersion", "Revision"),
}
_SOURCE = {"url": str, "suspend": bool, "insecure": bool, "ignore": str, "secretRef": _NAMED, "certSecretRef": _NAMED}
_ARGO_SOURCE = {
    "path": str,
    "helm": {
        **dict.fromkeys(("ignoreMissingValueFiles", "skipCrds", "skipSchemaValidation"), bool),
        "valueFiles": [str],
        "valuesObject": dict,
        "parameters": [Only(name=str, value=object, forceString=bool)],
        "fileParameters": [Only(name=str, path=str)],
    },
    "kustomize": {
        **dict.fromkeys(("commonLabels", "commonAnnotations"), dict),
        **dict.fromkeys(("images", "components"), [str]),  # noqa: RUF024
        **dict.fromkeys(("patches", "replicas"), [dict]),  # noqa: RUF024
    },
    "directory": {"recurse": bool, "include": str, "exclude": str, "jsonnet": dict},
}
_PATHS = [Only(path=str, exclude=bool)]
_GENERATOR = Only(
    selector=dict,
    list=Only(elements=[dict], elementsYaml=str, template=dict),
    clusters=Only(selector=dict, values=dict, flatList=bool, template=dict),
    git=Only(
        repoURL=str,
        revision=object,
        directories=_PATHS,
        files=_PATHS,
        pathParamPrefix=str,
        values=dict,
        template=dict,
        requeueAfterSeconds=int,
    ),
    **dict.fromkeys(("scmProvider", "pullRequest", "clusterDecisionResource", "plugin"), dict),
)
_GENERATOR["matrix"] = Only(generators=[_GENERATOR], template=dict)
_GENERATOR["merge"] = Only(generators=[_GENERATOR], mergeKeys=[str], template=dict)
_KINDS = [{"group": str, "kind": str}]

_SHAPES: dict[str, Shape] = {
    "Kustomization": {
        **_DEPLOYER,
        **_EDITS,
        **dict.fromkeys(("prune", "force", "wait", "ignoreMissingComponents"), bool),
        "path": str,
        "sourceRef": _REFERENCE,
        "deletionPolicy": ("MirrorPrune", "Delete", "WaitForTermination", "Orphan"),
        "components": [str],
        "healthChecks": [_REFERENCE],
        "ignore": _IGNORED,
        "decryption": {"secretRef": _NAMED},
        "postBuild": {"substitute": dict, "substituteFrom": [Only(_DATA)]},
    },
    "HelmRelease": {
        **_DEPLOYER,
        "chart": {"spec": _CHART},
        "chartRef": _REFERENCE,
        "releaseName": str,
        "storageNamespace": str,
        "values": dict,
        "valuesFrom": [Only(_DATA, valuesKey=str, targetPath=str, literal=bool)],
        "postRenderers": [Only(kustomize=Only(_EDITS))],
        "driftDetection": Only(mode=("enabled", "warn", "disabled"), ignore=_IGNORED),
        "install": _ACTION,
        "upgrade": _ACTION,
        "uninstall": {"disableHooks": bool, "deletionPropagation": ("background", "foreground", "orphan")},
        "test": {"enable": bool, "ignoreFailures": bool},
    },
    "GitRepository": {
        **_SOURCE,
        "ref": Only.fromkeys(("branch", "tag", "semver", "name", "commit"), object),
        "include": [Only(repository=_NAMED, fromPath=str, toPath=str)],
        "sparseCheckout": [str],
    },
    "OCIRepository": {
        **_SOURCE,
        "verify": Only(provider=str, secretRef=_NAMED, matchOIDCIdentity=[Only(issuer=str, subject=str)]),
        "ref": Only.fromkeys(("tag", "semver", "semverFilter", "digest"), object),
    },
    "HelmRepository": _SOURCE,
    "Bucket": _SOURCE,
    "HelmChart": _CHART,
    "ResourceSet": {
        **dict.fromkeys(("inputs", "inputsFrom", "resources", "dependsOn"), [dict]),  # noqa: RUF024
        "resourcesTemplate": str,
        "wait": bool,
    },
    "Application": {
        "project": str,
        "destination": Only(name=str, server=str, namespace=str),
        "source": _ARGO_SOURCE,
        "sources": [_ARGO_SOURCE],
        "ignoreDifferences": [
            Only(
                dict.fromkeys(("group", "kind", "name", "namespace"), str),
                jsonPointers=[str],
                jqPathExpressions=[str],
                managedFieldsManagers=[str],
            )
        ],
        "syncPolicy": {
            "automated": dict.fromkeys(("enabled", "prune", "selfHeal"), bool),
            "syncOptions": [str],
            "managedNamespaceMetadata": _TAGS,
        },
    },
    "ApplicationSet": {
        "generators": [_GENERATOR],
        "template": dict,
        "goTemplate": bool,
        "goTemplateOptions": [str],
        "syncPolicy": Only(
            preserveResourcesOnDeletion=bool,
            applicationsSync=("create-only", "create-update", "create-delete", "sync"),
        ),
    },
    "AppProject": {
        "sourceRepos": [str],
        "destinations": [Only(name=str, server=str, namespace=str)],
        **{f"{scope}Resource{color}list": _KINDS for scope in ("cluster", "namespace") for color in ("White", "Black")},
        "syncWindows": [
            Only(
                dict.fromkeys(("schedule", "duration", "timeZone", "description"), str),
                kind=("allow", "deny"),
                applications=[str],
                namespaces=[str],
                clusters=[str],
                manualSync=bool,
                andOperator=bool,
                syncOverrun=bool,
            )
        ],
    },
}
_TYPE_NAMES = {bool: "true or false", str: "a string", int: "a number", dict: "a mapping", list: "a list"}


def malformed(manifest: Manifest) -> Iterator[tuple[Steps, str]]:
    """Each field that the API server would reject or drop, with what is wrong."""
    return _faults(manifest.get("spec"), _SHAPES.get(manifest["kind"], object), ("spec",))


def _faults(value: Any, shape: Shape, steps: Steps) -> Iterator[tuple[Steps, str]]:
    if value is None:
        return
    if isinstance(shape, tuple):
        if value not in (*shape, ""):
            yield steps, f"{show(steps)} must be one of {listed(shape, 4)}"
        return
    expected = shape if isinstance(shape, type) else dict if isinstance(shape, dict) else list
    if not issubclass(type(value), expected):
        yield steps, f"{show(steps)} must be {_TYPE_NAMES[expected]}"
    elif isinstance(shape, list):
        for index, item in enumerate(value):
            yield from _faults(item, shape[0], (*steps, index))
    elif isinstance(shape, dict):
        for key, child in value.items():
            if key in shape:
                yield from _faults(child, shape[key], (*steps, key))
            elif isinstance(shape, Only):
                yield (*steps, key), f"{show(steps)} has no key {key}.{suggestion(key, shape)}".rstrip(".")
