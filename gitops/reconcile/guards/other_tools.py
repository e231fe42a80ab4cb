"""Recognises an object that another tool manages."""

from __future__ import annotations

from typing import NamedTuple

from gitops.model import GroupKind, Manifest, ObjectId, dig, mappings
from gitops.reconcile.diff.managed_fields import fields_of, is_ours

_FLUX: dict[str, GroupKind] = {
    "kustomize.toolkit.fluxcd.io": ("kustomize.toolkit.fluxcd.io", "Kustomization"),
    "helm.toolkit.fluxcd.io": ("helm.toolkit.fluxcd.io", "HelmRelease"),
}
APPLICATION: GroupKind = ("argoproj.io", "Application")
_TRACKING_ID = "argocd.argoproj.io/tracking-id"
_RELEASE = "meta.helm.sh/release-name"
_KAPP = "kapp.k14s.io/app"

TOOL_LABELS = (*(f"{group}/{part}" for group in _FLUX for part in ("name", "namespace")), _KAPP)
TOOL_ANNOTATIONS = (_TRACKING_ID, _RELEASE, "meta.helm.sh/release-namespace")
_SIGNS = frozenset({*TOOL_LABELS, *TOOL_ANNOTATIONS, "app.kubernetes.io/instance"})


class OtherTool(NamedTuple):
    description: str
    # The live object through which it would fight back. Argo CD does not always say in which namespace that is.
    controller: ObjectId | None = None


def managing_tool(meta: Manifest, id: ObjectId) -> OtherTool | None:
    labels, annotations = meta.get("labels") or {}, meta.get("annotations") or {}
    if _SIGNS.isdisjoint(labels) and _SIGNS.isdisjoint(annotations):
        return None
    # A sign that our own manifest carries, as an exported one may, says nothing.
    entries = mappings(meta.get("managedFields"))
    ours = fields_of(filter(is_ours, entries)).get("f:metadata", {})
    labels = {key: text for key, text in labels.items() if f"f:{key}" not in ours.get("f:labels", ())}
    annotations = {key: text for key, text in annotations.items() if f"f:{key}" not in ours.get("f:annotations", ())}

    for group, kind in _FLUX.items():
        if name := labels.get(f"{group}/name"):
            controller = ObjectId(*kind, labels.get(f"{group}/namespace", ""), name)
            return OtherTool(f"Flux, through {controller}", controller)
    application = ""
    if _TRACKING_ID in annotations:
        name, _, tracked = annotations[_TRACKING_ID].partition(":")
        # Like our mark, it names its object, so that a copy on a child can be told apart.
        if not tracked or (tracked.startswith(f"{id.group}/{id.kind}:") and tracked.endswith(f"/{id.name}")):
            application = name
    elif any(str(entry.get("manager")).startswith("argocd") for entry in entries):
        application = labels.get("app.kubernetes.io/instance", "")
    if application:
        namespace, _, name = application.rpartition("_")
        return OtherTool(f"Argo CD, through the Application {name}", ObjectId(*APPLICATION, namespace, name))
    if _RELEASE in annotations:
        return OtherTool(f"Helm, as the release {annotations[_RELEASE]}")
    return OtherTool(f"kapp, as the app {labels[_KAPP]}") if _KAPP in labels else None


def how_to_stop(controller: Manifest) -> str:
    """What would keep a Flux or Argo CD object from fighting back, or nothing if it is already still."""
    id = ObjectId.of(controller)
    if id.group_kind != APPLICATION:
        command = f"flux suspend {id.kind.lower()} {id.name} -n {id.namespace}"
        return "" if dig(controller, "spec", "suspend") else f"Suspend {id} first: {command}"
    automated = dig(controller, "spec", "syncPolicy", "automated")
    is_skipped = dig(controller, "metadata", "annotations", "argocd.argoproj.io/skip-reconcile") == "true"
    if automated is None or dig(automated, "enabled") is False or is_skipped:
        return ""
    return f"Suspend the automated sync of {id} first: argocd app set {id.name} --sync-policy none"
