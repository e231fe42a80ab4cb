"""What the readers do with each field of Flux and Argo CD. A deploy refuses any field that is not listed here.

Tests check this table against the readers, and against docs/flux-and-argo-fields.md.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from gitops.core.fieldpath import Steps
from gitops.model import Manifest


class Fields(NamedTuple):
    """Paths below `spec`, separated by spaces. A path covers every field below it that is not listed itself."""

    read: str
    no_effect: str  # On what is deployed, or with whose rights.
    refused: str = ""  # A review needs none of these.
    unsupported: str = ""  # A review cannot honour these either.


class Field(NamedTuple):
    path: str
    steps: Steps
    value: Any


def _below(parent: str, names: str) -> str:
    return " ".join(f"{parent}.{name}" for name in names.split())


_ACCESS, _LOGIN = "interval suspend secretRef", "timeout provider serviceAccountName accessFrom"
_CHART = "chart version sourceRef valuesFiles ignoreMissingValuesFiles reconcileStrategy"
_ACTION = "timeout disableWait disableHooks disableSchemaValidation crds"
_RETRIES = "disableTakeOwnership disableOpenAPIValidation serverSideApply"
_HELM = (
    "valueFiles values valuesObject parameters fileParameters releaseName namespace ignoreMissingValueFiles skipCrds "
    "skipSchemaValidation apiVersions kubeVersion"
)
_KUSTOMIZE = (
    "namespace namePrefix nameSuffix images replicas patches components ignoreMissingComponents commonLabels "
    "commonAnnotations commonAnnotationsEnvsubst labelWithoutSelector labelIncludeTemplates apiVersions kubeVersion"
)
FIELDS = {
    "Kustomization": Fields(
        "sourceRef path targetNamespace namePrefix nameSuffix patches patchesStrategicMerge patchesJson6902 images "
        "components ignoreMissingComponents commonMetadata buildMetadata postBuild.substitute postBuild.substituteFrom "
        "postBuild.substituteStrategy decryption.secretRef kubeConfig.secretRef prune deletionPolicy force suspend "
        "interval timeout wait dependsOn.name dependsOn.namespace healthChecks healthCheckExprs ignore "
        "serviceAccountName",
        "retryInterval validation decryption.provider decryption.serviceAccountName",
        "dependsOn.readyExpr kubeConfig.configMapRef",
    ),
    "HelmRelease": Fields(
        f"{_below('chart.spec', _CHART)} chart.spec.interval chartRef releaseName targetNamespace storageNamespace "
        "values valuesFrom postRenderers postRenderStrategy commonMetadata kubeConfig.secretRef suspend timeout "
        "dependsOn.name dependsOn.namespace driftDetection healthCheckExprs "
        "serviceAccountName "
        f"{_below('install', _ACTION)} install.skipCRDs install.createNamespace {_below('upgrade', _ACTION)} "
        "upgrade.remediation upgrade.strategy uninstall.disableHooks uninstall.deletionPropagation test",
        f"interval maxHistory persistentClient waitStrategy chart.metadata {_below('install', _RETRIES)} "
        f"install.remediation install.strategy install.replace {_below('upgrade', _RETRIES)} upgrade.force "
        "upgrade.cleanupOnFail rollback uninstall.timeout uninstall.keepHistory uninstall.disableWait",
        "dependsOn.readyExpr kubeConfig.configMapRef chart.spec.verify "
        "install.disableWaitForJobs upgrade.disableWaitForJobs",
        "upgrade.preserveValues",
    ),
    "GitRepository": Fields(
        f"url ref ignore include sparseCheckout {_ACCESS}",
        f"{_LOGIN} recurseSubmodules gitImplementation",
        "verify proxySecretRef",
    ),
    "OCIRepository": Fields(
        f"url ref ignore insecure layerSelector certSecretRef verify {_ACCESS}", _LOGIN, "proxySecretRef"
    ),
    "HelmRepository": Fields(
        f"url insecure certSecretRef {_ACCESS}", f"type {_LOGIN} passCredentials", "proxySecretRef"
    ),
    "HelmChart": Fields(f"{_CHART} interval suspend", "accessFrom", "verify"),
    "Bucket": Fields(
        f"bucketName endpoint region insecure prefix ignore provider certSecretRef {_ACCESS}",
        "timeout serviceAccountName accessFrom sts",
        "proxySecretRef",
    ),
    "ArtifactGenerator": Fields("sources artifacts pathPattern", "commonMetadata"),
    "ResourceSet": Fields(
        "inputs inputsFrom inputStrategy resources resourcesTemplate commonMetadata dependsOn wait serviceAccountName",
        "",
        "steps",
    ),
    "Application": Fields(
        "project destination ignoreDifferences sourceHydrator.drySource syncPolicy.syncOptions "
        "syncPolicy.managedNamespaceMetadata syncPolicy.automated.enabled syncPolicy.automated.prune "
        "syncPolicy.automated.selfHeal source.repoURL source.path source.targetRevision source.chart source.ref "
        f"{_below('source.helm', _HELM)} {_below('source.kustomize', _KUSTOMIZE)} "
        f"{_below('source.directory', 'recurse include exclude jsonnet')} source.plugin.name",
        "info revisionHistoryLimit sourceHydrator.syncSource syncPolicy.automated.allowEmpty syncPolicy.retry "
        f"source.name {_below('source.helm', 'version passCredentials skipTests')} "
        f"{_below('source.kustomize', 'version forceCommonLabels forceCommonAnnotations')}",
        "sourceHydrator.hydrateTo",
        "source.tagPrefix source.directory.disableExtensionFilter",
    ),
    "ApplicationSet": Fields(
        "generators template templatePatch goTemplate goTemplateOptions syncPolicy strategy",
        "preservedFields applyNestedSelectors ignoreApplicationDifferences",
    ),
}
_LISTED = {kind: " ".join(fields).split() for kind, fields in FIELDS.items()}
_HONOURED = {kind: f"{fields.read} {fields.no_effect}".split() for kind, fields in FIELDS.items()}
# The mappings that the table lists key by key.
_OPENED = {
    kind: {path[:at] for path in paths for at, char in enumerate(path) if char == "."}
    for kind, paths in _LISTED.items()
}


def unread_fields(manifest: Manifest) -> list[Field]:
    """The fields that are set, may have an effect, and are not read."""
    return [field for field in _fields_set(manifest) if field.path not in _HONOURED[manifest["kind"]]]


def unsupported_fields(manifest: Manifest) -> list[str]:
    unsupported = FIELDS[manifest["kind"]].unsupported.split()
    return [f"spec.{field.path}" for field in _fields_set(manifest) if field.path in unsupported]


def unknown_fields(manifests: Iterable[Manifest]) -> list[tuple[str, Any]]:
    """The paths and values of the fields that the table does not list."""
    return [
        (f"spec.{field.path}", field.value)
        for manifest in manifests
        for field in _fields_set(manifest)
        if field.path not in _LISTED[manifest["kind"]]
    ]


def _fields_set(manifest: Manifest) -> Iterator[Field]:
    """Each field of `spec` that has a value, down to the depth at which the table lists it. Other kinds have none."""
    kind = manifest.get("kind")
    if kind not in FIELDS:
        return
    pending: list[tuple[str, Steps, Any]] = [("", ("spec",), manifest.get("spec"))]
    for prefix, steps, parent in pending:
        if isinstance(parent, list):
            pending += [(prefix, (*steps, index), item) for index, item in enumerate(parent)]
        if not isinstance(parent, dict):
            continue
        for key, value in parent.items():
            path = "source" if (kind, prefix, key) == ("Application", "", "sources") else f"{prefix}{key}"
            if path in _OPENED[kind]:
                pending.append((f"{path}.", (*steps, key), value))
            elif value:
                yield Field(path, (*steps, key), value)
