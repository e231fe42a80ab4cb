"""The health of Kubernetes' own kinds. docs/health.md says where it differs from Argo CD's."""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from gitops.model import CRD, PVC, SERVICE, GroupKind, Manifest, dig, mappings
from gitops.reconcile.graph.references import API_SERVICE, HPA
from gitops.reconcile.health.pods import pod_health
from gitops.reconcile.health.verdict import HEALTHY, UNOBSERVED, Health, condition_of, why

_HPA_FAILURES = frozenset({"FailedGetScale", "FailedUpdateScale", "InvalidSelector"})


def _count(manifest: Manifest, *keys: str, default: int = 0) -> int:
    value = dig(manifest, *keys)
    return value if isinstance(value, int) else default


def _is_unobserved(manifest: Manifest) -> bool:
    return _count(manifest, "status", "observedGeneration") < _count(manifest, "metadata", "generation")


def _enough(manifest: Manifest, wanted: int, **states: str) -> Health:
    """Progressing if any of these counts in `status` is below `wanted`. The first such count gives the message."""
    for field, state in states.items():
        if (count := _count(manifest, "status", field)) < wanted:
            return Health("Progressing", f"{count} of {wanted} pods are {state}")
    return HEALTHY


def _deployment(manifest: Manifest) -> Health:
    if dig(manifest, "spec", "paused"):
        return Health("Suspended", "the rollout is paused")
    if _is_unobserved(manifest):
        return UNOBSERVED
    progress = condition_of(manifest, "Progressing")
    if progress and progress.get("reason") == "ProgressDeadlineExceeded":
        return Health("Degraded", why(progress), final=True)
    updated = _count(manifest, "status", "updatedReplicas")
    if updated < (wanted := _count(manifest, "spec", "replicas", default=1)):
        return _enough(manifest, wanted, updatedReplicas="updated")
    if (old := _count(manifest, "status", "replicas") - updated) > 0:
        return Health("Progressing", f"{old} old pods have yet to stop")
    return _enough(manifest, updated, availableReplicas="available")


def _stateful_set(manifest: Manifest) -> Health:
    if _is_unobserved(manifest) or not _count(manifest, "status", "observedGeneration"):
        return UNOBSERVED
    wanted = _count(manifest, "spec", "replicas", default=1)
    ready = _enough(manifest, wanted, readyReplicas="ready")
    if ready is not HEALTHY or dig(manifest, "spec", "updateStrategy", "type") == "OnDelete":
        return ready
    if dig(manifest, "spec", "updateStrategy", "rollingUpdate") is not None:
        partition = _count(manifest, "spec", "updateStrategy", "rollingUpdate", "partition")
        return _enough(manifest, wanted - partition, updatedReplicas="updated")
    if dig(manifest, "status", "updateRevision") != dig(manifest, "status", "currentRevision"):
        return Health("Progressing", "the rolling update is under way")
    return HEALTHY


def _daemon_set(manifest: Manifest) -> Health:
    if _is_unobserved(manifest):
        return UNOBSERVED
    if dig(manifest, "spec", "updateStrategy", "type") == "OnDelete":
        return HEALTHY
    wanted = _count(manifest, "status", "desiredNumberScheduled")
    return _enough(manifest, wanted, updatedNumberScheduled="updated", numberAvailable="available")


def _replica_set(manifest: Manifest) -> Health:
    if _is_unobserved(manifest):
        return UNOBSERVED
    if failure := condition_of(manifest, "ReplicaFailure", "True"):
        return Health("Degraded", why(failure))
    return _enough(manifest, _count(manifest, "spec", "replicas", default=1), availableReplicas="available")


def _job(manifest: Manifest) -> Health:
    if failure := condition_of(manifest, "Failed", "True"):
        return Health("Degraded", why(failure), final=True)
    if condition_of(manifest, "Complete", "True"):
        return HEALTHY
    if suspension := condition_of(manifest, "Suspended", "True"):
        return Health("Suspended", why(suspension))
    return Health("Progressing", "it has not completed")


def _claim(manifest: Manifest) -> Health:
    phase = dig(manifest, "status", "phase")
    if phase == "Lost":
        return Health("Degraded", "its volume is lost", final=True)
    return HEALTHY if phase == "Bound" else Health("Progressing", "it is not bound")


def _addressed(manifest: Manifest) -> Health:
    if dig(manifest, "status", "loadBalancer", "ingress"):
        return HEALTHY
    return Health("Progressing", "it has no load balancer address")


def _service(manifest: Manifest) -> Health:
    return _addressed(manifest) if dig(manifest, "spec", "type") == "LoadBalancer" else HEALTHY


def _volume(manifest: Manifest) -> Health:
    if dig(manifest, "status", "phase") == "Failed":
        return Health("Degraded", str(dig(manifest, "status", "message") or "it could not be reclaimed"))
    return HEALTHY


def _node(manifest: Manifest) -> Health:
    if (ready := condition_of(manifest, "Ready")) is None:
        return Health("Progressing", "its kubelet has not reported")
    return HEALTHY if ready.get("status") == "True" else Health("Degraded", f"it is not Ready: {why(ready)}")


def _autoscaler(manifest: Manifest) -> Health:
    conditions = _autoscaler_conditions(manifest)
    for condition in conditions:
        if condition.get("reason") in _HPA_FAILURES:
            return Health("Degraded", why(condition))
        is_inactive = (condition.get("type"), condition.get("status")) == ("ScalingActive", "False")
        # A workload that is scaled to zero turns its autoscaler off on purpose.
        if is_inactive and condition.get("reason") != "ScalingDisabled":
            return Health("Degraded", f"it does not scale: {why(condition)}")
    if any(
        each.get("type") in ("AbleToScale", "ScalingLimited") and each.get("status") == "True" for each in conditions
    ):
        return HEALTHY
    return Health("Progressing", "it has not begun to scale")


def _autoscaler_conditions(manifest: Manifest) -> list[Manifest]:
    conditions: Any = dig(manifest, "status", "conditions")
    if text := dig(manifest, "metadata", "annotations", "autoscaling.alpha.kubernetes.io/conditions"):
        with suppress(ValueError):
            conditions = json.loads(text)
    return list(mappings(conditions))


def only_lacks_metrics(manifest: Manifest) -> bool:
    """Whether it is an autoscaler that works, but for its metrics. Those may need traffic, or a later App."""
    if manifest.get("kind") != HPA[1] or not str(manifest.get("apiVersion")).startswith(f"{HPA[0]}/"):
        return False
    reasons = {str(condition.get("reason")) for condition in _autoscaler_conditions(manifest)}
    return reasons.isdisjoint(_HPA_FAILURES) and any(
        reason.endswith(("Metric", "MetricsReplicas")) for reason in reasons
    )


def _api_service(manifest: Manifest) -> Health:
    if condition_of(manifest, "Available", "True"):
        return HEALTHY
    condition = condition_of(manifest, "Available")
    return Health("Progressing", why(condition) if condition else "it is not available")


def _definition(manifest: Manifest) -> Health:
    if refusal := condition_of(manifest, "NamesAccepted", "False"):
        return Health("Degraded", f"its names were refused: {why(refusal)}", final=True)
    if violation := condition_of(manifest, "NonStructuralSchema", "True"):
        return Health("Degraded", why(violation))
    return HEALTHY if condition_of(manifest, "Established", "True") else Health("Progressing", "it is not established")


def _cron_job(manifest: Manifest) -> Health:
    if dig(manifest, "spec", "suspend"):
        return Health("Healthy", "it is suspended")
    scheduled, succeeded = (dig(manifest, "status", key) for key in ("lastScheduleTime", "lastSuccessfulTime"))
    if scheduled and succeeded and str(succeeded) < str(scheduled) and not dig(manifest, "status", "active"):
        return Health("Degraded", "its last Job did not succeed")
    return HEALTHY


def _disruption_budget(manifest: Manifest) -> Health:
    """Having no pod to spare is not a fault."""
    failures = (each for each in mappings(dig(manifest, "status", "conditions")) if each.get("reason") == "SyncFailed")
    return Health("Degraded", why(failure)) if (failure := next(failures, None)) else HEALTHY


BUILTIN_RULES: dict[GroupKind, Callable[[Manifest], Health]] = {
    ("", "Node"): _node,
    ("", "PersistentVolume"): _volume,
    ("", "Pod"): pod_health,
    ("", "ReplicationController"): _replica_set,
    ("apps", "DaemonSet"): _daemon_set,
    ("apps", "Deployment"): _deployment,
    ("apps", "ReplicaSet"): _replica_set,
    ("apps", "StatefulSet"): _stateful_set,
    ("batch", "CronJob"): _cron_job,
    ("batch", "Job"): _job,
    ("extensions", "Ingress"): _addressed,
    ("networking.k8s.io", "Ingress"): _addressed,
    ("policy", "PodDisruptionBudget"): _disruption_budget,
    API_SERVICE: _api_service,
    CRD: _definition,
    HPA: _autoscaler,
    PVC: _claim,
    SERVICE: _service,
}
