"""Follows an unhealthy object down to the Pod, and the Event, that explain it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import NamedTuple

from msgspec import Struct

from gitops.core.masking import redact
from gitops.model import Manifest, ObjectId, dig
from gitops.reconcile.target import Unreadable
from gitops.status.cluster_view import ClusterView, ObjectView

_EVENT_LEAD = timedelta(minutes=1)  # A failing probe gives Events before it changes a condition.


class Step(NamedTuple):
    id: ObjectId
    status: str  # Its health, or for an Event its reason.
    message: str
    is_event: bool = False


class Causes(Struct):
    view: ClusterView
    _warnings: dict[str, dict[str, Manifest]] = {}  # By namespace and UID, the newest.

    def worst_first(self, ids: Iterable[ObjectId]) -> list[ObjectId]:
        """By the worst that each has below it. What has only not been applied yet comes last."""
        nodes = self.view.nodes

        def rank(id: ObjectId) -> tuple[bool, int]:
            return nodes[id].is_unapplied, min(nodes[other].object_health.rank for other in self._path(id))

        return sorted(ids, key=rank)

    def of(self, id: ObjectId) -> list[Step]:
        view, nodes = self.view, self.view.nodes
        if nodes[id].is_healthy:
            return []
        path = self._path(id)
        steps = [Step(view.shown(other), *nodes[other].object_health) for other in path if not nodes[other].is_healthy]
        # A ReplicaSet that cannot create pods may look healthy, so the Events of healthy descendants count too.
        below = (descendant[-1] for descendant in view.descendants(path[-1]))
        for other in (path[-1], *below, *reversed(path)):
            if (event := self._warning(other)) and _is_current(event, nodes[path[-1]]):
                reason, message = (str(event.get(key) or "") for key in ("reason", "message"))
                steps.append(Step(view.shown(other), reason, message, is_event=True))
                break
        resource = view.context.desired.graph.resources.get(id)
        return [step._replace(message=redact(step.message, resource.manifest if resource else None)) for step in steps]

    def _path(self, id: ObjectId) -> tuple[ObjectId, ...]:
        """From the object to its worst descendant."""
        nodes = self.view.nodes

        def rank(path: tuple[ObjectId, ...]) -> tuple[bool, int, int]:
            last = nodes[path[-1]]
            # A workload replaces a pod that has ended, so only for a Job is that the cause.
            is_past = last.has_ended and last.id.kind == "Pod" and path[-2].kind != "Job"
            return is_past, last.object_health.rank, -len(path)

        unhealthy = ((id, *path) for path in self.view.descendants(id) if not nodes[path[-1]].is_healthy)
        return min(unhealthy, key=rank, default=(id,))

    def _warning(self, id: ObjectId) -> Manifest | None:
        # The Events of a cluster-scoped object are in the default namespace.
        live, namespace = self.view.nodes[id].live, id.namespace or "default"
        if live and namespace not in self._warnings:
            found = self.view.cycle.objects.find(("", "Event"), namespace)
            events = [] if isinstance(found, Unreadable) else sorted(found, key=_time)
            warnings = (event for event in events if event.get("type") == "Warning")
            self._warnings[namespace] = {dig(warning, "involvedObject", "uid"): warning for warning in warnings}
        return self._warnings[namespace].get(live.uid) if live else None


def in_one_line(steps: Sequence[Step]) -> str:
    """An Event adds to a state that explains little, such as Pending. It never takes the place of a crash."""
    last = next(step for step in reversed(steps) if not step.is_event)
    text = f"{last.id}: {last.message or f'it is {last.status}'}"
    if steps[-1].is_event and last.status != "Degraded" and steps[-1].message not in text:
        return f"{text.rstrip('.')}. {steps[-1].message}"
    return text


def _is_current(event: Manifest, node: ObjectView) -> bool:
    """One from well before the object's last change is about a state that has passed."""
    with suppress(ValueError, TypeError):
        return datetime.fromisoformat(_time(event)) >= datetime.fromisoformat(node.changed_at) - _EVENT_LEAD
    return True


def _time(event: Manifest) -> str:
    return str(dig(event, "series", "lastObservedTime") or event.get("lastTimestamp") or event.get("eventTime") or "")
