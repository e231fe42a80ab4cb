"""What a watcher tells: each thing once, as it happens."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from gitops.core.structs import replace
from gitops.core.wording import listed
from gitops.errors import Problem
from gitops.events import Happened, Listener
from gitops.model import InstanceKey, Notice, ObjectId
from gitops.reconcile.changes import Change, Outcome
from gitops.reconcile.health.app_status import LATER, UNFINISHED, AppStatus, phase_of
from gitops.reconcile.inventory import Inventory
from gitops.reconcile.reasons import HoldReason
from gitops.reconcile.target import Target

_PATHS_SHOWN = 5
_MOST_REMEMBERED, _MOST_RECENT = 20_000, 1000


class EventRecorder:
    def __init__(self, listener: Listener, cluster: str = "") -> None:
        self.listener, self.cluster = listener, cluster
        self.recent: dict[ObjectId, Change] = {}  # The last change to each, for the page.
        self._said: dict[Hashable, Hashable] = {}
        self._announcements: list[tuple[InstanceKey, str, str, bool]] = []

    def say(self, event: str, message: str, level: str = "info", **details: Any) -> None:
        self.listener(
            Happened(event, message, level, {"cluster": self.cluster, **details} if self.cluster else details)
        )

    def shown(self, id: ObjectId, instance: InstanceKey | None = None) -> ObjectId:
        return id._replace(cluster=(instance and instance.cluster) or self.cluster)

    def is_news(self, topic: Hashable, state: Hashable) -> bool:
        """None is the state of a topic on which there is nothing to say."""
        if len(self._said) > _MOST_REMEMBERED:
            self._said.clear()
        old = self._said.pop(topic, None)
        if state is not None:
            self._said[topic] = state
        return state != old

    def problems(self, topic: str, problems: Iterable[Problem], commit: str = "") -> None:
        problems = tuple(problems)
        if self.is_news(topic, (commit, problems) if problems else None):
            for problem in (replace(other, id=self.shown(other.id)) if other.id else other for other in problems):
                place = {"id": problem.id and str(problem.id), "source": problem.location and str(problem.location)}
                self.say("error", str(problem), "error", reason=problem.reason, commit=commit or None, **place)

    def reachability(self, problems: Sequence[Problem]) -> None:
        self.problems("target", problems)
        if self.is_news("reach", bool(problems) or None) and not self.cluster:
            self.say(
                "reach", str(problems[0]) if problems else "The target answers again.", "debug", is_reached=not problems
            )

    def warning(self, notice: Notice) -> None:
        notice = replace(notice, id=notice.id and self.shown(notice.id))
        if self.is_news((notice.reason, notice.id, notice.location if notice.id is None else None), notice.message):
            text = "".join(f"{part}: " for part in (notice.location, notice.id) if part) + notice.message
            self.say("warning", text, "warning", reason=notice.reason, id=notice.id and str(notice.id))

    def outcome(self, change: Change, outcome: Outcome) -> None:
        id, is_done = self.shown(change.id, change.instance), outcome.result == "done"
        if outcome.reason in UNFINISHED:
            return
        if self.is_news(change.id, None if is_done else (outcome.result, outcome.reason, outcome.message)) or is_done:
            text = f"{change.verb} {id}" + ("" if is_done else f" {outcome.result}: {outcome.message}")
            level = (
                "info"
                if is_done or outcome.reason in (*LATER, HoldReason.PAUSED)
                else "error"
                if outcome.result == "failed"
                else "warning"
            )
            details = {"action": change.verb, "id": str(id), "result": outcome.result, "reason": outcome.reason or None}
            self.say(
                "change",
                text,
                level,
                **details,
                **_whose(change.instance),
                fields=[field.path for field in change.fields],
            )

    def remember(self, change: Change) -> None:
        self.recent.pop(change.id, None)
        self.recent[change.id] = replace(change, write=None, live=None)
        if len(self.recent) > _MOST_RECENT:
            del self.recent[next(iter(self.recent))]

    def drift(self, change: Change, is_repaired: bool, pause: float = 0) -> None:
        id, paths = self.shown(change.id, change.instance), [field.path for field in change.fields]
        managers = ", ".join(sorted({field.drift.manager for field in change.fields if field.drift} - {""}))
        what = "was deleted" if change.verb == "create" else f"had {listed(paths, _PATHS_SHOWN) or 'its mark'} changed"
        text = f"{id} {what}{f' by {managers}' if managers else ''}"
        details = {"id": str(id), "manager": managers or None, "fields": paths, "repaired": is_repaired}
        if self.is_news(("drift", change.id), None if is_repaired else repr(change.fields)) or is_repaired:
            text += ", and is repaired" if is_repaired else ", and is left so"
            self.say("drift", text, "warning", **details, **_whose(change.instance))
            self._announcements.append((change.instance, "Drift", text, True))
        if pause:
            text = f"{managers or 'something'} keeps changing {id} back. Backing off: it is left alone for {pause:.0f}s"
            self.say("conflict", text, "warning", id=str(id), manager=managers or None, seconds=round(pause, 1))

    def status(self, record: Inventory) -> None:
        phase = phase_of(record)
        reason, message = next(
            ((condition.reason, condition.message) for condition in record.conditions), ("Starting", "")
        )
        if self.is_news(("status", record.key), (phase, reason, message, record.attempted)):
            at = f" at {record.attempted[:7]}" if record.attempted else ""
            text = f"{str(record.key) or record.project} is {phase}{at}" + (f": {message}" if message else "")
            revisions = {"attempted": record.attempted or None, "applied": record.applied or None}
            level = "error" if phase == "Error" else "info"
            self.say("status", text, level, **_whose(record.key), phase=phase, reason=reason, **revisions)
            if phase != "Processing":
                self._announcements.append((record.key, reason if phase == "Error" else phase, text, phase == "Error"))

    def app_status(self, app_status: AppStatus, reason: str) -> None:
        """For an instance whose record cannot be reached."""
        if self.is_news(("status", app_status.key), (app_status.phase, reason)):
            details = {
                "app": app_status.key.app,
                "cluster": app_status.key.cluster,
                "phase": app_status.phase,
                "reason": reason,
            }
            self.say(
                "status",
                f"{app_status.key} is {app_status.phase}: {app_status.message}",
                "error",
                **details,
                attempted=None,
                applied=None,
            )

    def announce(self, target: Target, project: str) -> None:
        """Of a burst, only the last of each reason becomes a Kubernetes Event."""
        latest = {(key, reason): (text, is_warning) for key, reason, text, is_warning in self._announcements}
        self._announcements = []
        for (key, reason), (text, is_warning) in latest.items():
            target.announce(project, key, reason, text, is_warning)

    @property
    def has_announcements(self) -> bool:
        return bool(self._announcements)


def _whose(key: InstanceKey) -> dict[str, Any]:
    return {"app": key.app or None, **({"cluster": key.cluster} if key.cluster else {})}
