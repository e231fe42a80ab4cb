"""Reads the hook annotations of Argo CD and Helm."""

from __future__ import annotations

import re
from typing import Literal, NamedTuple

from gitops.core.metadata import annotation
from gitops.model import Manifest

ARGO, HELM = "argocd.argoproj.io/hook", "helm.sh/hook"
WAVE, WEIGHT = "argocd.argoproj.io/sync-wave", "helm.sh/hook-weight"

When = Literal["pre", "with", "post", ""]  # Relative to the App's other objects. Empty means never.
Occasion = Literal["install", "upgrade", "delete", "failure"]

# For each annotation, its valid values and the (when, occasion) pairs at which they run the hook.
WORDS: dict[str, dict[str, tuple[tuple[str, str], ...]]] = {
    ARGO: {
        "PreSync": (("pre", "install"), ("pre", "upgrade")),
        "Sync": (("with", "install"), ("with", "upgrade")),
        "PostSync": (("post", "install"), ("post", "upgrade")),
        "SyncFail": (("post", "failure"),),
        "PreDelete": (("pre", "delete"),),
        "PostDelete": (("post", "delete"),),
        "Skip": (),
    },
    HELM: {
        **{f"{when}-{what}": ((when, what),) for when in ("pre", "post") for what in ("install", "upgrade", "delete")},
        **dict.fromkeys(("pre-rollback", "post-rollback", "test", "test-success", "test-failure"), ()),
    },
}
_ORDER: tuple[When, ...] = ("pre", "with", "post")
RUNS_TO_COMPLETION = ("Job", "Pod")
# Among hooks of one weight and name, Helm creates these kinds first, in this order.
_KINDS = (
    "PriorityClass Namespace NetworkPolicy ResourceQuota LimitRange PodDisruptionBudget ServiceAccount Secret "
    "ConfigMap StorageClass PersistentVolume PersistentVolumeClaim CustomResourceDefinition ClusterRole "
    "ClusterRoleBinding Role RoleBinding Service DaemonSet Pod ReplicationController ReplicaSet Deployment "
    "HorizontalPodAutoscaler StatefulSet Job CronJob IngressClass Ingress APIService"
)
_KIND_ORDER = {kind: position for position, kind in enumerate(_KINDS.split())}


class Hook(NamedTuple):
    moments: frozenset[tuple[str, str]]  # Empty for a hook that is never applied, such as a Helm test.
    is_removed_on_success: bool
    is_removed_on_failure: bool
    is_helm: bool

    def phases(self, occasion: Occasion) -> tuple[When, ...]:
        """The hook runs once in each of these, in this order."""
        return tuple(when for when in _ORDER if (when, occasion) in self.moments)

    def runs_on(self, *occasions: Occasion) -> bool:
        return any(occasion in occasions for _, occasion in self.moments)


class HookRules(NamedTuple):
    """How an App treats Helm's hooks."""

    has_no_release: bool = False  # As in Argo CD, every deploy runs the hooks of both an install and an upgrade.
    skipped: frozenset[str] = frozenset()  # Occasions.

    def hook_of(self, manifest: Manifest) -> Hook | None:
        hook = hook_of(manifest)
        if hook is None or not hook.is_helm or not (self.has_no_release or self.skipped):
            return hook
        moments = {(when, occasion) for when, occasion in hook.moments if occasion not in self.skipped}
        if self.has_no_release:
            phases = {when for when, occasion in moments if occasion != "delete"}
            moments |= {(when, occasion) for when in phases for occasion in ("install", "upgrade")}
        return hook._replace(moments=frozenset(moments), is_helm=not self.has_no_release)


def words_of(annotations: Manifest, key: str) -> list[str]:
    """Helm reads its words in any letter case."""
    text = str(annotations.get(key) or "")
    return (text.lower() if key.startswith(HELM) else text).replace(",", " ").split()


def hook_of(manifest: Manifest) -> Hook | None:
    annotations = manifest["metadata"].get("annotations")
    if not annotations or not isinstance(annotations, dict) or (ARGO not in annotations and HELM not in annotations):
        return None
    # Argo CD's annotation wins if both are set. Helm 2 annotated plain CRDs with `crd-install`.
    key = ARGO if words_of(annotations, ARGO) else HELM
    words = [word for word in words_of(annotations, key) if word != "crd-install"]
    if not words:
        return None
    moments = frozenset(() if "Skip" in words else (moment for word in words for moment in WORDS[key].get(word, ())))
    policies = {
        word.lower().replace("-", "") for tool in WORDS for word in words_of(annotations, f"{tool}-delete-policy")
    }
    return Hook(moments, "hooksucceeded" in policies, "hookfailed" in policies, key == HELM)


def weight_of(manifest: Manifest) -> int:
    """As in Helm, a weight that is not a whole number counts as 0."""
    weight = annotation(manifest, WEIGHT) if hook_of(manifest) else ""
    given = annotation(manifest, WAVE).strip() or weight.strip()
    return int(given) if re.fullmatch(r"[-+]?\d{1,18}", given) else 0


def turn_of(manifest: Manifest) -> tuple[str, int, str]:
    """Helm runs the hooks of one weight one at a time, in this order."""
    return manifest["metadata"]["name"], _KIND_ORDER.get(manifest["kind"], len(_KIND_ORDER)), manifest["kind"]
