"""Replaces the pods that a rollback of their StatefulSet would otherwise wait for."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from gitops.engine.cycle import Cycle
from gitops.model import STATEFUL_SET, Manifest, ObjectId, dig, mappings
from gitops.reconcile.instance import Instance
from gitops.reconcile.target import TargetReader, Unreadable


def replace_stuck_pods(cycle: Cycle, instance: Instance, ids: Collection[ObjectId]) -> list[ObjectId]:
    """A StatefulSet waits for ever for a pod that is not ready, even one that is outdated. Returns those deleted."""
    target, deleted = cycle.target.as_account(instance.policy.account or ""), []
    for id, live in target.read({id: "" for id in ids if id.group_kind == STATEFUL_SET}).items():
        if isinstance(live, dict):
            for pod in _stuck_pods(target, id, live):
                target.delete(target.metadata_of(pod, ObjectId.of(pod)))
                deleted.append(ObjectId.of(pod))
    return deleted


def _stuck_pods(target: TargetReader, id: ObjectId, live: Manifest) -> Iterator[Manifest]:
    # Until its controller has seen the restored template, it would create the same pod again.
    revision = dig(live, "status", "updateRevision")
    if not revision or dig(live, "status", "observedGeneration") != live["metadata"].get("generation"):
        return
    first = dig(live, "spec", "ordinals", "start") or 0
    first += dig(live, "spec", "updateStrategy", "rollingUpdate", "partition") or 0
    pods = target.find(("", "Pod"), id.namespace)
    if isinstance(pods, Unreadable):
        return
    for pod in pods:
        meta, ordinal = pod["metadata"], pod["metadata"]["name"].rpartition("-")[2]
        is_its = any(owner.get("uid") == live["metadata"]["uid"] for owner in mappings(meta.get("ownerReferences")))
        if not is_its or meta.get("deletionTimestamp") or not ordinal.isdecimal() or int(ordinal) < first:
            continue
        conditions = mappings(dig(pod, "status", "conditions"))
        is_ready = any(each.get("type") == "Ready" and each.get("status") == "True" for each in conditions)
        if not is_ready and dig(meta, "labels", "controller-revision-hash") != revision:
            yield pod
