"""Finds Flux's and Argo CD's own installation, which a deploy leaves out. Otherwise two reconcilers would fight."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Sequence
from functools import cache

from gitops.apps.spec import App
from gitops.core.wording import suggestion
from gitops.model import CRD, NAMESPACE, Document, GroupKind, Manifest, dig, is_tool_kind
from gitops.readers.objects import kind_of, section

_CHARTS = frozenset({"flux2", "flux2-sync", "flux-operator", "flux-instance", "argo-cd"})
_CONTROLLERS = re.compile(
    r"(source|kustomize|helm)-controller|flux-operator|argocd-(application-controller|repo-server)"
)
_IDLE_GROUPS = ("image.toolkit.fluxcd.io", "notification.toolkit.fluxcd.io")
_TOOL_KINDS = {
    "kustomize.toolkit.fluxcd.io": "Kustomization",
    "helm.toolkit.fluxcd.io": "HelmRelease",
    "source.toolkit.fluxcd.io": "GitRepository OCIRepository HelmRepository HelmChart Bucket ExternalArtifact",
    "source.extensions.fluxcd.io": "ArtifactGenerator",
    "image.toolkit.fluxcd.io": "ImagePolicy ImageRepository ImageUpdateAutomation",
    "notification.toolkit.fluxcd.io": "Alert Provider Receiver",
    "fluxcd.controlplane.io": "FluxInstance FluxReport ResourceSet ResourceSetInputProvider",
    "argoproj.io": "Application ApplicationSet AppProject",
}
_KNOWN = [f"{kind}.{group}" for group, kinds in _TOOL_KINDS.items() for kind in kinds.split()]


@cache
def misspelt_kind(kind: GroupKind) -> str:
    """Advice, if it only looks like a kind of Flux or Argo CD. What such an object deployed would seem to have left."""
    group, name = kind
    if f"{name}.{group}" in _KNOWN:
        return ""
    if is_tool_kind(kind):
        return suggestion(f"{name}.{group}", _KNOWN) or " Correct it, or remove the object."
    return suggestion(f"{name}.{group}".lower(), [each.lower() for each in _KNOWN], 0.93) and " Check its spelling."


def installs_a_tool(app: App) -> bool:
    """Whether its source is one of the tools' own charts. That is known without a fetch."""
    remote = app.source.remote
    return remote is not None and remote.kind in ("helm", "oci") and posixpath.basename(remote.place) in _CHARTS


def split_tool_objects(documents: Sequence[Document]) -> tuple[list[Document], list[Document]]:
    """Returns what is deployed, and what only Flux or Argo CD has a use for. Their Namespaces are deployed."""
    has_controller = any(is_controller(manifest) for manifest, _ in documents)
    deployed, left_out = list[Document](), list[Document]()
    for document in documents:
        manifest, kind = document.manifest, kind_of(document.manifest)
        defined = (str(dig(manifest, "spec", "group")), str(dig(manifest, "spec", "names", "kind")))
        is_installed = has_controller and kind != NAMESPACE and _is_labelled(manifest)
        is_left_out = is_installed or is_tool_kind(defined if kind == CRD else kind)
        (left_out if is_left_out else deployed).append(document)
    return deployed, left_out


def is_idle(manifest: Manifest) -> bool:
    """Whether it asks Flux for something besides a deploy."""
    return kind_of(manifest)[0] in _IDLE_GROUPS


def is_controller(manifest: Manifest) -> bool:
    is_workload = manifest["kind"] in ("Deployment", "StatefulSet")
    return is_workload and _is_labelled(manifest) and bool(_CONTROLLERS.search(manifest["metadata"]["name"]))


def _is_labelled(manifest: Manifest) -> bool:
    labels = section(manifest, "metadata", "labels")
    is_part = labels.get("app.kubernetes.io/part-of") in ("flux", "argocd")
    return is_part or labels.get("app.kubernetes.io/name") == "flux-operator"
