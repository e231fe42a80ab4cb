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
        if nodes[id].is_healthy:
            return []
        unhealthy = (path for path in view.descendants(id) if not nodes[path[-1]].is_healthy)
        path = (id, *max(unhealthy, key=lambda path: (len(path), -nodes[path[-1]].object_health.rank), default=()))
        steps = [Step(view.shown(other), *nodes[other].object_health) for other in path if not nodes[other].is_healthy]
        # A ReplicaSet that cannot create pods may look healthy, so the Events of healthy descendants count too.
        below = (descendant[-1] for descendant in view.descendants(path[-1]))
        for other in (path[-1], *below, *reversed(path)):
            if event := self._warning(other):
                reason, message = (str(event.get(key) or "") for key in ("reason", "message"))
                steps.append(Step(view.shown(other), reason, message, is_event=True))
                break
        resource = view.context.desired.graph.resources.get(id)
        return [step._replace(message=redact(step.message, resource.manifest if resource else None)) for step in steps]

    def _warning(self, id: ObjectId) -> Manifest | None:
        # The Events of a cluster-scoped object are in the default namespace.
        live, namespace = self.view.nodes[id].live, id.namespace or "default"
        if live and namespace not in self._warnings:
            found = self.view.cycle.objects.find(("", "Event"), namespace)
            events = [] if isinstance(found, Unreadable) else sorted(found, key=_time)
            warnings = (event for event in events if event.get("type") == "Warning")
            self._warnings[namespace] = {dig(warning, "involvedObject", "uid"): warning for warning in warnings}
        return self._warnings[namespace].get(live.uid) if live else None


def _time(event: Manifest) -> str:
    return str(dig(event, "series", "lastObservedTime") or event.get("lastTimestamp") or event.get("eventTime") or "")
