"""Reads when and how Flux applies a Kustomization, a HelmRelease or a ResourceSet, as the policy of an App."""

from __future__ import annotations

from typing import Any

from gitops.apps.spec import KUBECONFIG_KEYS
from gitops.core import metadata
from gitops.model import CRD, Manifest, ObjectId, dig, group_of, is_tool_kind, mappings
from gitops.readers.ignore_rules import flux_rules
from gitops.readers.nodes import NodeContext, Translation
from gitops.readers.objects import DEPLOYERS, KUSTOMIZATION, as_text, compact, pick, section
from gitops.readers.pruning import Pruning, Tool
from gitops.reconcile.schema.identity import is_namespaced
from gitops.reconcile.schema.kinds import builtin_kinds
from gitops.sources.settings import FieldError, duration

_MARGIN = 30  # A Kustomization's timeout is its interval less this, and at least this.
_RULE_KEYS = ("apiVersion", "kind", "inProgress", "failed", "current")


def pruning_of(id: ObjectId, spec: Manifest) -> Pruning:
    if id.group_kind != KUSTOMIZATION:
        skips_crds = dig(spec, "upgrade", "crds") == "Skip"
        return Pruning(Tool.HELM_CONTROLLER, cascades=not spec.get("suspend"), skips_crds=skips_crds)
    prunes, policy = spec.get("prune") in (True, None), spec.get("deletionPolicy") or "MirrorPrune"
    cascades = (prunes if policy == "MirrorPrune" else policy in ("Delete", "WaitForTermination")) and not spec.get(
        "suspend"
    )
    return Pruning(Tool.KUSTOMIZE_CONTROLLER, prunes, cascades, spec.get("force") is True)


def read_policy(id: ObjectId, manifest: Manifest, translation: Translation, context: NodeContext) -> None:
    """Sets only what differs from an App's defaults, so that `gitops.yaml` can still ask for more caution."""
    spec, pruning = section(manifest, "spec"), translation.pruning
    read = _kustomization if id.group_kind == KUSTOMIZATION else _helm_release
    rules = [{key: rule[key] for key in _RULE_KEYS if key in rule} for rule in mappings(spec.get("healthCheckExprs"))]
    shared = {
        "suspend": bool(spec.get("suspend") or metadata.hands_off_key(manifest["metadata"])),
        "onRemove": not pruning.cascades and "orphan",
        "replace": pruning.forces and "allow",
        "health": compact({"rules": rules}),
    }
    translation.policy |= compact(shared) | read(id, spec, translation, context)
    translation.policy |= {"readiness": "kstatus"} if translation.policy.get("wait") else {}
    if spec.get("kubeConfig") is not None and not translation.destination:
        context.reject("spec.kubeConfig names no Secret", "spec", "kubeConfig")
    if secret := section(spec, "kubeConfig", "secretRef"):
        translation.cluster = {"secretRef": f"{id.namespace}/{secret.get('name')}"}
        if id.namespace != "flux-system":
            translation.destination = f"{id.namespace}-{translation.destination}"
        if secret.get("key") not in (None, *KUBECONFIG_KEYS):
            remedy = f"Keep the kubeconfig under one of the keys {', '.join(KUBECONFIG_KEYS)}."
            context.refuse(f"the kubeconfig key {secret['key']}", remedy, "spec", "kubeConfig", "secretRef", "key")


def _kustomization(id: ObjectId, spec: Manifest, translation: Translation, context: NodeContext) -> dict[str, Any]:
    policy: dict[str, Any] = {} if translation.pruning.prunes else {"prune": False}
    translation.awaits_children = spec.get("wait") is True
    if not translation.awaits_children:
        checked = [_checked(item, id.namespace) for item in mappings(spec.get("healthChecks"))]
        translation.awaited = [other for other in checked if other.group_kind in DEPLOYERS]
        policy["healthChecks"] = [str(other) for other in checked if not is_tool_kind(other.group_kind)]
    if translation.awaits_children or policy["healthChecks"]:
        policy["wait"] = True
    secret = dig(spec, "decryption", "secretRef", "name")
    settings = {
        "timeout": spec.get("timeout") or ("wait" in policy and _default_timeout(spec)),
        "decryption": secret and {"secretRef": {"name": f"{id.namespace}/{secret}", "optional": True}},
        "ignore": list(flux_rules(spec.get("ignore"), ("spec", "ignore"), context)),
    }
    return policy | compact(settings)


def _default_timeout(spec: Manifest) -> str:
    try:
        return f"{max(duration(spec.get('interval'), ()) - _MARGIN, _MARGIN):g}s"
    except FieldError:
        return ""


def _checked(item: Manifest, namespace: str) -> ObjectId:
    """Flux takes a health check without an `apiVersion` for one of `apps/v1`."""
    kind = (group_of(as_text(item.get("apiVersion")) or "apps/v1"), as_text(item.get("kind")))
    given = as_text(item.get("namespace"))
    has_namespace = kind in DEPLOYERS or is_namespaced(kind, builtin_kinds(), bool(given))
    return ObjectId(*kind, (given or namespace) if has_namespace else "", as_text(item.get("name")))


def _helm_release(id: ObjectId, spec: Manifest, translation: Translation, context: NodeContext) -> dict[str, Any]:
    install, upgrade, drift = section(spec, "install"), section(spec, "upgrade"), section(spec, "driftDetection")
    waits = [not action.get("disableWait") for action in (install, upgrade)]
    # A first install that must not be waited for may only become healthy through the Apps that depend on it.
    policy: dict[str, Any] = {"wait": True} if all(waits) else {"healthChecks": []}
    if drift.get("mode") != "enabled":
        policy["selfHeal"] = False
    if dig(spec, "test", "enable") and not dig(spec, "test", "ignoreFailures"):
        context.refuse("test.enable", "Remove it, and run helm test on the release after the deploy.", "spec", "test")
    if dig(spec, "uninstall", "deletionPropagation") == "orphan":
        remedy = "Remove it, or give the objects the annotation helm.sh/resource-policy: keep."
        context.refuse("uninstall.deletionPropagation: orphan", remedy, "spec", "uninstall", "deletionPropagation")
    timeouts = [action.get("timeout") or spec.get("timeout") for action in (install, upgrade)]
    settings = {
        "timeout": max(timeouts, key=_seconds),
        "onFailure": _rolls_back(upgrade) and "rollback",
        "ignore": list(flux_rules(drift.get("ignore"), ("spec", "driftDetection", "ignore"), context)),
    }
    return policy | compact(settings)


def _seconds(timeout: object) -> float:
    try:
        return duration(timeout or "5m", ())
    except FieldError:
        return float("inf")  # It is chosen, and then reported as invalid.


def _rolls_back(upgrade: Manifest) -> bool:
    """Where Flux would uninstall a failed upgrade, a rollback stands in for that, and loses no volume."""
    remediation = section(upgrade, "remediation")
    is_remediated = remediation.get("remediateLastFailure")
    if dig(upgrade, "strategy", "name") == "RetryOnFailure":
        return False
    return bool(remediation.get("retries")) if is_remediated is None else bool(is_remediated)


def read_set_policy(id: ObjectId, manifest: Manifest, translation: Translation, context: NodeContext) -> None:
    spec, annotations = section(manifest, "spec"), section(manifest, "metadata", "annotations")
    translation.awaits_children = spec.get("wait") is True
    translation.policy = {"wait": True, "readiness": "kstatus"} if translation.awaits_children else {"healthChecks": []}
    translation.policy |= pick({"timeout": annotations.get("fluxcd.controlplane.io/reconcileTimeout")}, ["timeout"])
    if annotations.get("fluxcd.controlplane.io/reconcile") == "disabled":
        translation.policy |= {"suspend": True, "onRemove": "orphan"}
    for number, item in enumerate(mappings(spec.get("dependsOn"))):
        other = _checked(item, id.namespace)
        if other.group_kind in DEPLOYERS and not item.get("readyExpr"):
            translation.depends_on.append(other)
        elif other.group_kind != CRD and not (is_tool_kind(other.group_kind) and other.group_kind not in DEPLOYERS):
            remedy = "Depend on the Kustomization, HelmRelease or ResourceSet that deploys it, with no readyExpr."
            context.refuse(f"the dependency on {other}", remedy, "spec", "dependsOn", number)
