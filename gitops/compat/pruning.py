"""What Flux, Helm and Argo CD do with an object that leaves Git, or whose immutable field changes."""

from __future__ import annotations

import re
from enum import Enum

from msgspec import Struct

from gitops.model import CRD, Document, Manifest


class Tool(Enum):
    KUSTOMIZE_CONTROLLER = "Flux"
    HELM_CONTROLLER = "Helm"
    FLUX_OPERATOR = "the Flux Operator"
    ARGO_CD = "Argo CD"
    UNKNOWN = "the tool that deploys it"


_FLUX, _OPERATOR, _SYNC_OPTIONS = (
    "kustomize.toolkit.fluxcd.io",
    "fluxcd.controlplane.io",
    "argocd.argoproj.io/sync-options",
)
_KEEP = {
    Tool.KUSTOMIZE_CONTROLLER: [
        (f"{_FLUX}/prune", "disabled"),
        (f"{_FLUX}/reconcile", "disabled"),
        (f"{_FLUX}/ssa", "ignore"),
    ],
    Tool.HELM_CONTROLLER: [("helm.sh/resource-policy", "keep")],
    Tool.FLUX_OPERATOR: [(f"{_OPERATOR}/prune", "disabled")],
    Tool.ARGO_CD: [(_SYNC_OPTIONS, "prune=false")],
}
_KEEP_WITHOUT_APPLICATION = [(_SYNC_OPTIONS, "delete=false"), ("helm.sh/resource-policy", "keep")]
_FORCE = {
    Tool.KUSTOMIZE_CONTROLLER: [(f"{_FLUX}/force", "enabled")],
    Tool.FLUX_OPERATOR: [(f"{_OPERATOR}/force", "enabled")],
    Tool.ARGO_CD: [(_SYNC_OPTIONS, "force=true")],
}
_HOW_TO_REPLACE = {
    Tool.KUSTOMIZE_CONTROLLER: f"To have it deleted and recreated, add the annotation {_FLUX}/force: enabled.",
    Tool.FLUX_OPERATOR: f"To have it deleted and recreated, add the annotation {_OPERATOR}/force: enabled.",
    Tool.ARGO_CD: f"To have it deleted and recreated, add the annotation {_SYNC_OPTIONS}: Force=true,Replace=true.",
}


class Pruning(Struct, frozen=True):
    tool: Tool = Tool.UNKNOWN
    prunes: bool = True  # It deletes an object that it no longer renders.
    cascades: bool = True  # Its objects are deleted with it.
    forces: bool = False  # It recreates an object whose immutable field changes.
    is_removed: bool = False  # The deployer itself is being deleted.

    def deletes(self, document: Document) -> bool:
        manifest, location = document
        if not (self.cascades if self.is_removed else self.prunes):
            return False
        if self.tool is Tool.HELM_CONTROLLER and manifest["kind"] == CRD[1] and _is_in_crds_folder(location.file):
            return False
        if self.tool is Tool.ARGO_CD and self.is_removed:
            return manifest["kind"] != CRD[1] and not _says(manifest, _KEEP_WITHOUT_APPLICATION)
        return not _says(manifest, _KEEP.get(self.tool) or [mark for marks in _KEEP.values() for mark in marks])

    def replaces(self, manifest: Manifest) -> bool:
        return self.forces or _says(manifest, _FORCE.get(self.tool, []))

    @property
    def how_to_replace(self) -> str:
        return _HOW_TO_REPLACE.get(self.tool, "Delete it by hand first, or give it a new name.")


def _is_in_crds_folder(file: str) -> bool:
    return bool(re.search(r"(^|[/:])crds/", file)) and "templates/" not in file


def _says(manifest: Manifest, marks: list[tuple[str, str]]) -> bool:
    tags = {**manifest["metadata"].get("labels", {}), **manifest["metadata"].get("annotations", {})}
    return any(word in str(tags.get(key, "")).lower().replace(" ", "").split(",") for key, word in marks)
