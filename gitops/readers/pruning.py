"""What Flux, Helm and Argo CD do with an object that leaves Git, or whose immutable field changes."""

from __future__ import annotations

from enum import Enum

from msgspec import Struct

from gitops.apps.finishing import is_chart_crd
from gitops.model import CRD, Document, Manifest


class Tool(Enum):
    KUSTOMIZE_CONTROLLER = "Flux"
    HELM_CONTROLLER = "Helm"
    FLUX_OPERATOR = "the Flux Operator"
    ARGO_CD = "Argo CD"
    UNKNOWN = "the tool that deploys it"


_FLUX, _OPERATOR = "kustomize.toolkit.fluxcd.io/", "fluxcd.controlplane.io/"
_SYNC_OPTIONS, _RESOURCE_POLICY = "argocd.argoproj.io/sync-options", "helm.sh/resource-policy"
_SKIPPED_BY_FLUX = {f"{_FLUX}reconcile": "disabled", f"{_FLUX}ssa": "ignore"}
_KEEP = {
    Tool.KUSTOMIZE_CONTROLLER: {f"{_FLUX}prune": "disabled", **_SKIPPED_BY_FLUX},
    Tool.HELM_CONTROLLER: {_RESOURCE_POLICY: "keep"},
    Tool.FLUX_OPERATOR: {f"{_OPERATOR}prune": "disabled"},
    Tool.ARGO_CD: {_SYNC_OPTIONS: "prune=false"},
}
_KEEP[Tool.UNKNOWN] = {key: value for annotations in _KEEP.values() for key, value in annotations.items()}
_KEEP_WITHOUT_APPLICATION = {_SYNC_OPTIONS: "delete=false", _RESOURCE_POLICY: "keep"}
_FORCE = {
    Tool.KUSTOMIZE_CONTROLLER: {f"{_FLUX}force": "enabled"},
    Tool.FLUX_OPERATOR: {f"{_OPERATOR}force": "enabled"},
    Tool.ARGO_CD: {_SYNC_OPTIONS: "force=true"},
}


class Pruning(Struct, frozen=True):
    """One deployer's settings for deletes and replacements."""

    tool: Tool = Tool.UNKNOWN
    prunes: bool = True  # It deletes an object that it no longer renders.
    cascades: bool = True  # Its objects are deleted with it.
    forces: bool = False  # It recreates an object whose immutable field changes.
    is_removed: bool = False  # The deployer itself is being deleted.
    skips_crds: bool = False  # An upgrade leaves the chart's `crds/` as they are.
    reinstall: str = ""  # The change for which Flux uninstalls the release, and installs it again.

    def deletes(self, document: Document) -> bool:
        manifest = document.manifest
        if not (self.cascades if self.is_removed else self.prunes):
            return False
        if self._is_chart_crd(document) or (self.tool is Tool.ARGO_CD and manifest["kind"] == CRD[1]):
            return False
        if self.tool is Tool.ARGO_CD and self.is_removed:
            return not _has_any(manifest, _KEEP_WITHOUT_APPLICATION)
        return not _has_any(manifest, _KEEP[self.tool])

    def skips(self, manifest: Manifest) -> bool:
        """Whether the tool never applies the object."""
        return self.tool is Tool.KUSTOMIZE_CONTROLLER and _has_any(manifest, _SKIPPED_BY_FLUX)

    def skips_upgrade(self, document: Document) -> bool:
        return self.skips_crds and not self.reinstall and self._is_chart_crd(document)

    def _is_chart_crd(self, document: Document) -> bool:
        return self.tool is Tool.HELM_CONTROLLER and is_chart_crd(document)

    def replaces(self, manifest: Manifest) -> bool:
        return self.forces or _has_any(manifest, _FORCE.get(self.tool, {}))

    @property
    def how_to_replace(self) -> str:
        if self.tool not in _FORCE:
            return "Delete it by hand first, or give it a new name."
        (key,) = _FORCE[self.tool]
        value = "Force=true,Replace=true" if self.tool is Tool.ARGO_CD else "enabled"
        return f"To have it deleted and recreated, add the annotation {key}: {value}."


def _has_any(manifest: Manifest, annotations: dict[str, str]) -> bool:
    """Labels count too, and a value may be one item of a comma-separated list."""
    tags = {**manifest["metadata"].get("labels", {}), **manifest["metadata"].get("annotations", {})}
    return any(word in str(tags.get(key, "")).lower().replace(" ", "").split(",") for key, word in annotations.items())
