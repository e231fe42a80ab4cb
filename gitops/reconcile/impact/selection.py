"""Services that this plan leaves with no workload, or no port, behind them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

from gitops.core.fieldpath import value_at
from gitops.model import SERVICE, Manifest, Notice, ObjectId, dig, mappings
from gitops.reconcile.graph.builder import selects
from gitops.reconcile.graph.references import POD_TEMPLATES, pod_labels
from gitops.reconcile.impact.dangling import REASON
from gitops.reconcile.impact.scene import Scene
from gitops.reconcile.schema.kinds import builtin_kinds

# Labels that a controller, or the pod itself, sets while it runs.
_SET_ON_PODS = re.compile(r"pod-name|pod-index|job-name|hash$|role$|leader|master|primary|active", re.IGNORECASE)


def idle_services(scene: Scene) -> Iterator[Notice]:
    places: dict[str, list[ObjectId]] = {
        id.namespace: [] for id in scene.changes if id.group_kind in POD_TEMPLATES or id.group_kind == SERVICE
    }
    for id in {**scene.desired.graph.resources, **scene.changes, **scene.neighbours}:
        if id.namespace in places:
            places[id.namespace].append(id)
    for ids in places.values():
        yield from _in_one_namespace(scene, ids)


def _in_one_namespace(scene: Scene, ids: list[ObjectId]) -> Iterator[Notice]:
    workloads = [id for id in ids if id.group_kind in POD_TEMPLATES]
    before, after = (
        {id: pod_labels(id, manifest) for id in workloads if (manifest := side(id))}
        for side in (scene.before, scene.after)
    )
    by_label: dict[tuple[str, str], list[ObjectId]] = {}
    for id, labels in after.items():
        for key, value in labels.items():
            by_label.setdefault((key, str(value)), []).append(id)
    # An operator makes pods, and sets labels, that no manifest shows.
    may_have_operator = any(id.group_kind not in builtin_kinds().known for id in ids)
    label_keys = {key for labels in (*before.values(), *after.values()) for key in labels}

    def selector_of(service: Manifest | None) -> Manifest:
        selector = dig(service, "spec", "selector")
        if not isinstance(selector, dict) or dig(service, "spec", "type") == "ExternalName":
            return {}
        given = {key: text for key, text in selector.items() if key in label_keys or not _SET_ON_PODS.search(key)}
        return ({key: text for key, text in given.items() if key in label_keys} if may_have_operator else {}) or given

    for id in ids:
        if id.group_kind != SERVICE or not (selector := selector_of(scene.after(id))):
            continue
        key, value = next(iter(selector.items()))
        old = selector_of(scene.before(id))
        if behind := [id for id in by_label.get((key, str(value)), ()) if selects(selector, after[id])]:
            if id in scene.written or not scene.written.keys().isdisjoint(behind):
                yield from _lost_ports(scene, id, behind)
        elif lost := next((workload for workload, labels in before.items() if selects(old, labels)), None):
            if old == selector or not may_have_operator:
                message = f"it is left selecting no workload, and selected {lost}"
                yield scene.notice(REASON, message, id, ("spec", "selector"), None if old != selector else lost)
        elif id in scene.written and old != selector and not may_have_operator and id.namespace != "kube-system":
            where = "Git or the cluster" if scene.desired.kinds.complete else "Git"
            yield scene.notice(REASON, f"it selects no workload in {where}", id, ("spec", "selector"))


def _lost_ports(scene: Scene, service: ObjectId, behind: list[ObjectId]) -> Iterator[Notice]:
    def unmet(side: Callable[[ObjectId], Manifest | None]) -> set[str]:
        pods = (value_at(side(id), (*POD_TEMPLATES[id.group_kind], "spec")) for id in behind)
        containers = (
            container
            for pod in pods
            for key in ("containers", "initContainers")
            for container in mappings(dig(pod, key))
        )
        names = [port.get("name") for container in containers for port in mappings(container.get("ports"))]
        wanted = (port.get("targetPort") for port in mappings(dig(side(service), "spec", "ports")))
        return {name for name in wanted if isinstance(name, str) and not name.isdecimal() and name not in names}

    for name in sorted(unmet(scene.after) - unmet(scene.before)):
        cause = None if service in scene.written else next(id for id in behind if id in scene.written)
        yield scene.notice(
            REASON, f"it targets the port {name}, which {behind[0]} lacks", service, ("spec", "ports"), cause
        )
