"""How a review treats each field of Flux and Argo CD. A change to an unlisted field raises `NotExpanded`.

docs/flux-and-argo-fields.md has the same table.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from gitops.model import Manifest, mappings


class Fields(NamedTuple):
    """Paths below `spec`, separated by spaces. A path covers every field below it that is not listed itself."""

    honoured: str
    irrelevant: str
    unsupported: str = ""


_ACCESS = "interval timeout suspend secretRef certSecretRef proxySecretRef provider serviceAccountName accessFrom"
_CHART = "chart version sourceRef valuesFiles ignoreMissingValuesFiles"
FIELDS = {
    "Kustomization": Fields(
        "sourceRef path targetNamespace namePrefix nameSuffix patches patchesStrategicMerge patchesJson6902 images "
        "components ignoreMissingComponents commonMetadata buildMetadata postBuild decryption kubeConfig prune "
        "deletionPolicy force suspend",
        "interval retryInterval timeout wait dependsOn healthChecks healthCheckExprs serviceAccountName ignore "
        "validation",
    ),
    "HelmRelease": Fields(
        "chart chartRef releaseName targetNamespace values valuesFrom postRenderers postRenderStrategy commonMetadata "
        "kubeConfig suspend install.crds install.skipCRDs install.disableHooks install.disableSchemaValidation "
        "upgrade.crds upgrade.disableHooks upgrade.disableSchemaValidation storageNamespace",
        "interval timeout dependsOn maxHistory serviceAccountName persistentClient driftDetection "
        "install upgrade test rollback uninstall waitStrategy healthCheckExprs",
        "upgrade.preserveValues",
    ),
    "GitRepository": Fields("url ref ignore include sparseCheckout", f"{_ACCESS} verify recurseSubmodules"),
    "OCIRepository": Fields("url ref ignore insecure layerSelector", f"{_ACCESS} verify"),
    "HelmRepository": Fields("url type insecure", f"{_ACCESS} passCredentials"),
    "HelmChart": Fields(f"{_CHART} reconcileStrategy", "interval suspend verify"),
    "Bucket": Fields("bucketName endpoint region insecure prefix ignore", f"{_ACCESS} sts"),
    "ArtifactGenerator": Fields("sources artifacts pathPattern", "commonMetadata"),
    "ResourceSet": Fields(
        "inputs inputsFrom inputStrategy resources resourcesTemplate steps commonMetadata",
        "dependsOn serviceAccountName wait",
    ),
    "Application": Fields(
        "destination sourceHydrator syncPolicy.syncOptions source.repoURL source.path source.targetRevision "
        "source.chart source.ref source.helm source.kustomize source.directory source.plugin.name",
        "project info revisionHistoryLimit ignoreDifferences syncPolicy.automated syncPolicy.retry source.name "
        "source.helm.version source.helm.passCredentials source.helm.skipTests source.kustomize.version "
        "source.kustomize.forceCommonLabels source.kustomize.forceCommonAnnotations",
        "source.tagPrefix source.directory.disableExtensionFilter",
    ),
    "ApplicationSet": Fields(
        "generators template templatePatch goTemplate goTemplateOptions syncPolicy",
        "strategy preservedFields applyNestedSelectors ignoreApplicationDifferences",
    ),
}
_LISTED = {kind: " ".join(fields).split() for kind, fields in FIELDS.items()}
# The mappings that the table lists key by key.
_OPENED = {
    kind: {path[:at] for path in paths for at, char in enumerate(path) if char == "."}
    for kind, paths in _LISTED.items()
}


def unsupported_fields(manifest: Manifest) -> list[str]:
    unsupported = FIELDS[manifest["kind"]].unsupported.split()
    return [f"spec.{path}" for path, value in _listed_values(manifest) if path in unsupported and value]


def unknown_fields(manifests: Iterable[Manifest]) -> list[tuple[str, Any]]:
    """The paths and values of the fields that the table does not list. Objects of other kinds are skipped."""
    return [
        (f"spec.{path}", value)
        for manifest in manifests
        if manifest.get("kind") in FIELDS
        for path, value in _listed_values(manifest)
        if value and not any(f"{path}.".startswith(f"{listed}.") for listed in _LISTED[manifest["kind"]])
    ]


def _listed_values(manifest: Manifest) -> Iterator[tuple[str, Any]]:
    """Each field of `spec`, down to the depth at which the table lists it."""
    pending = [("", manifest.get("spec"))]
    for prefix, mapping in pending:
        for key, value in mapping.items() if isinstance(mapping, dict) else ():
            if (path := f"{prefix}{key}") == "sources" and manifest["kind"] == "Application":
                pending += [("source.", source) for source in mappings(value)]
            elif path in _OPENED[manifest["kind"]]:
                pending.append((f"{path}.", value))
            else:
                yield path, value
