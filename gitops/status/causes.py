"""Follows an unhealthy object down to the Pod, and the Event, that explain it."""

from __future__ import annotations

from typing import NamedTuple

from msgspec import Struct

from gitops.core.masking import redact
from gitops.model import Manifest, ObjectId, dig
from gitops.reconcile.target import Unreadable
from gitops.status.cluster_view import ClusterView


class Step(NamedTuple):
    id: ObjectId
    status: str  # Its health, or for an Event its reason.
    message: str
    is_event: bool = False


class Causes(Struct):
    view: ClusterView
    _warnings: dict[str, dict[str, Manifest]] = {}  # By namespace and UID, the newest.

    def of(self, id: ObjectId) -> list[Step]:
        view, nodes = self.view, self.view.nodes
        if nodes[id].object_health.is_well:
            return []
        ailing = (path for path in view.descendants(id) if not nodes[path[-1]].object_health.is_well)
        path = (id, *max(ailing, key=lambda path: (len(path), -nodes[path[-1]].object_health.rank), default=()))
        steps = [
            Step(view.shown(other), *nodes[other].object_health)
            for other in path
            if not nodes[other].object_health.is_well
        ]
        # A ReplicaSet that cannot make its pods may itself look well, so all that is below the last is asked too.
        below = (descendant[-1] for descendant in view.descendants(path[-1]))
        if about := next((other for other in (path[-1], *below, *reversed(path)) if self._warning(other)), None):
            event = self._warning(about) or {}
            steps.append(Step(view.shown(about), str(event.get("reason") or ""), str(event.get("message") or ""), True))
        resource = view.context.desired.graph.resources.get(id)
        return [step._replace(message=redact(step.message, resource.manifest if resource else None)) for step in steps]

    def _warning(self, id: ObjectId) -> Manifest | None:
        # The Events of a cluster-wide object are kept there.
        live, namespace = self.view.nodes[id].live, id.namespace or "default"
        if live and namespace not in self._warnings:
            found = self.view.cycle.target.find(("", "Event"), namespace)
            warnings = (
                event for event in (() if isinstance(found, Unreadable) else found) if event.get("type") == "Warning"
            )
            self._warnings[namespace] = {
                dig(warning, "involvedObject", "uid"): warning for warning in sorted(warnings, key=_time)
            }
        return self._warnings[namespace].get(live.uid) if live else None


def _time(event: Manifest) -> str:
    return str(dig(event, "series", "lastObservedTime") or event.get("lastTimestamp") or event.get("eventTime") or "")
