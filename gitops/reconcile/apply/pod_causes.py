"""Finds the pod that explains why a wait for a workload has failed."""

from __future__ import annotations

from gitops.core.hidden_names import hide_names
from gitops.core.masking import redact
from gitops.model import ObjectId, Resource
from gitops.reconcile.graph.references import POD_TEMPLATES, pod_labels
from gitops.reconcile.target import TargetReader, Unreadable

_LONGEST_CAUSE = 300
_SURE_PREFIX = 58  # Kubernetes cuts a longer prefix of a generated name.


def with_cause_in_pods(failure: str, workload: Resource, target: TargetReader) -> str:
    id, manifest, _ = workload
    if id.group_kind not in POD_TEMPLATES or f" Pod/{id.namespace}/" in failure:
        return failure
    if isinstance(pods := target.find(("", "Pod"), id.namespace), Unreadable):
        return failure
    labels, found = pod_labels(id, manifest), []
    for pod in pods:
        meta = pod["metadata"]
        is_its = meta["name"].startswith(f"{id.name}-"[:_SURE_PREFIX]) and not meta.get("deletionTimestamp")
        if is_its and labels.items() <= (meta.get("labels") or {}).items():
            health = target.health(pod)
            if health.status != "Healthy" and health.message:
                # A workload replaces a pod that has ended, so only for a Job is that the cause.
                is_past = health.final and id.kind != "Job"
                cause = f"{ObjectId.of(pod)} is {health.status}: {health.message}"
                found.append((is_past, health.status != "Degraded", cause))
    if not found:
        return failure
    return f"{failure.rstrip('.')}. {hide_names(redact(min(found)[2], manifest))[:_LONGEST_CAUSE]}"
