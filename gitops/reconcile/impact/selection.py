"""Services that this plan leaves with no workload behind them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from gitops.model import SERVICE, Manifest, Notice, ObjectId, dig
from gitops.reconcile.graph import selects
from gitops.reconcile.impact.dangling import REASON
from gitops.reconcile.impact.scene import Scene
from gitops.reconcile.kinds import builtin_kinds
from gitops.reconcile.references import POD_TEMPLATES, pod_labels


def idle_services(scene: Scene) -> Iterator[Notice]:
    places: dict[tuple[str, str], list[ObjectId]] = {
        (id.cluster, id.namespace): []
        for id in scene.changes
        if id.group_kind in POD_TEMPLATES or id.group_kind == SERVICE
    }
    for id in {**scene.desired.graph.resources, **scene.changes, **scene.neighbours}:
        if (id.cluster, id.namespace) in places:
            places[id.cluster, id.namespace].append(id)
    for ids in places.values():
        yield from _in_one_namespace(scene, ids)


def _in_one_namespace(scene: Scene, ids: list[ObjectId]) -> Iterator[Notice]:
    workloads = [id for id in ids if id.group_kind in POD_TEMPLATES]
    before, after = (
        {id: pod_labels(id, manifest) for id in workloads if (manifest := side(id))}
        for side in (scene.before, scene.after)
    )
    label_keys = {key for labels in (*before.values(), *after.values()) for key in labels}
    by_label: dict[tuple[str, str], list[Manifest]] = {}
    for labels in after.values():
        for key, value in labels.items():
            by_label.setdefault((key, str(value)), []).append(labels)
    # An operator makes pods that no manifest shows.
    may_have_operator = any(id.group_kind not in builtin_kinds().known for id in ids)
    for id in ids:
        if id.group_kind != SERVICE or not (selector := _selector(scene.after(id), label_keys)):
            continue
        key, value = next(iter(selector.items()))
        if any(selects(selector, labels) for labels in by_label.get((key, str(value)), ())):
            continue
        old = _selector(scene.before(id), label_keys)
        lost = next((workload for workload, labels in before.items() if selects(old, labels)), None)
        if lost and (id not in scene.written or old == selector or not may_have_operator):
            message = f"it is left selecting no workload, and selected {lost}"
            yield scene.notice(REASON, message, id, ("spec", "selector"), None if old != selector else lost)
        elif id in scene.written and old != selector and not may_have_operator and id.namespace != "kube-system":
            where = "Git or the cluster" if scene.desired.kinds.complete else "Git"
            yield scene.notice(REASON, f"it selects no workload in {where}", id, ("spec", "selector"))


def _selector(service: Manifest | None, label_keys: set[str]) -> dict[str, Any]:
    """Less the labels that no template has, such as a pod's name or its role: controllers set those."""
    selector = dig(service, "spec", "selector")
    if not isinstance(selector, dict) or dig(service, "spec", "type") == "ExternalName":
        return {}
    is_by_pod = any(
        key.startswith(("statefulset.kubernetes.io/", "batch.kubernetes.io/", "job-name")) for key in selector
    )
    return {key: value for key, value in selector.items() if key in label_keys} or ({} if is_by_pod else selector)
