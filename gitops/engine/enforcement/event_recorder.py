"""Writes a watcher's log and its Kubernetes Events. A state that lasts is reported only once."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from gitops.core.reasons import HoldReason
from gitops.core.structs import replace
from gitops.core.wording import listed
from gitops.errors import PendingError, Problem
from gitops.events import Happened, Listener
from gitops.model import InstanceKey, Notice, ObjectId
from gitops.project.cluster_ref import ClusterRef
from gitops.project.project import Project
from gitops.reconcile.changes import Change, Outcome, ResultName, Verb
from gitops.reconcile.health.app_status import CHILD, INTERRUPTED, WAITING, AppStatus, Phase, app_status_of
from gitops.reconcile.inventory import Inventory
from gitops.reconcile.target import ProjectStore
from gitops.rollout.notes import FAILURES, RolloutNote, RolloutState
from gitops.rollout.progress import State

_PATHS_SHOWN = 5
_MOST_REMEMBERED, _MOST_RECENT = 20_000, 1000


class EventRecorder:
    def __init__(self, listener: Listener, cluster: str = "") -> None:
        self.listener, self.cluster = listener, cluster
        self.recent: dict[ObjectId, Change] = {}  # The last change to each object, for the page.
        self._states: dict[Hashable, Hashable] = {}
        self._succeeded = ""  # The commit that was last reported as a success.
        # The unsent Kubernetes Events. Only the latest is kept for each App and reason.
        self._cluster_events: dict[tuple[InstanceKey, str], tuple[str, bool]] = {}

    def emit(self, event: str, message: str, level: str = "info", **details: Any) -> None:
        details = {"cluster": self.cluster, **details} if self.cluster else details
        self.listener(Happened(event, message, level, details))

    def shown(self, id: ObjectId, instance: InstanceKey | None = None) -> ObjectId:
        return id._replace(cluster=(instance and instance.cluster) or self.cluster)

    def has_changed(self, topic: Hashable, state: Hashable) -> bool:
        """Stores the topic's state, and says whether it differs from the last. None clears it."""
        if len(self._states) > _MOST_REMEMBERED:
            self._states.clear()
        old = self._states.pop(topic, None)
        if state is not None:
            self._states[topic] = state
        return state != old

    def problems(self, topic: str, problems: Iterable[Problem], commit: str = "") -> None:
        problems = tuple(problem for problem in problems if problem.reason != PendingError.reason)
        if self.has_changed(topic, (commit, problems) if problems else None):
            for problem in (replace(other, id=self.shown(other.id)) if other.id else other for other in problems):
                place = {"id": problem.id and str(problem.id), "source": problem.location and str(problem.location)}
                self.emit("error", str(problem), "error", reason=problem.reason, commit=commit or None, **place)

    def reachability(self, problems: Sequence[Problem]) -> None:
        self.problems("target", problems)
        if self.has_changed("reach", bool(problems) or None) and not self.cluster:
            message = str(problems[0]) if problems else "The target is reachable again."
            self.emit("reach", message, "debug", is_reached=not problems)

    def warning(self, notice: Notice) -> None:
        notice = replace(notice, id=notice.id and self.shown(notice.id))
        if self.has_changed((notice.reason, notice.id, notice.location if notice.id is None else None), notice.message):
            text = "".join(f"{part}: " for part in (notice.location, notice.id) if part) + notice.message
            self.emit("warning", text, "warning", reason=notice.reason, id=notice.id and str(notice.id))

    def outcome(self, change: Change, outcome: Outcome) -> None:
        id, is_done = self.shown(change.id, change.instance), outcome.result == ResultName.DONE
        if outcome.reason in INTERRUPTED:
            return
        if (
            self.has_changed(change.id, None if is_done else (outcome.result, outcome.reason, outcome.message))
            or is_done
        ):
            text = f"{change.verb} {id}" + ("" if is_done else f" {outcome.result}: {outcome.message}")
            is_routine = is_done or outcome.reason in (*WAITING, HoldReason.PAUSED, HoldReason.ROLLED_BACK)
            level = "info" if is_routine else "error" if outcome.result == ResultName.FAILED else "warning"
            details = {"action": change.verb, "id": str(id), "result": outcome.result, "reason": outcome.reason or None}
            paths = [field.path for field in change.fields]
            self.emit("change", text, level, **details, **_app_details(change.instance), fields=paths)

    def remember(self, change: Change) -> None:
        self.recent.pop(change.id, None)
        self.recent[change.id] = replace(change, write=None, live=None)
        if len(self.recent) > _MOST_RECENT:
            del self.recent[next(iter(self.recent))]

    def drift(self, change: Change, is_repaired: bool, backoff: float = 0) -> None:
        id, paths = self.shown(change.id, change.instance), [field.path for field in change.fields]
        managers = ", ".join(sorted({field.drift.manager for field in change.fields if field.drift} - {""}))
        what = (
            "was deleted"
            if change.verb == Verb.CREATE
            else f"had {listed(paths, _PATHS_SHOWN) or 'its owner annotation'} changed"
        )
        text = f"{id} {what}{f' by {managers}' if managers else ''}"
        details = {"id": str(id), "manager": managers or None, "fields": paths, "repaired": is_repaired}
        if self.has_changed(("drift", change.id), None if is_repaired else repr(change.fields)) or is_repaired:
            text += ", and is repaired" if is_repaired else ", and is not repaired"
            self.emit("drift", text, "warning", **details, **_app_details(change.instance))
            self._cluster_events[change.instance, "Drift"] = text, True
        if backoff:
            text = (
                f"{managers or 'something'} keeps changing {id} back. Backing off: it is left alone for {backoff:.0f}s"
            )
            self.emit("conflict", text, "warning", id=str(id), manager=managers or None, seconds=round(backoff, 1))

    def difference(self, change: Change) -> None:
        """For a watcher that only reads, and so cannot tell a new commit from drift."""
        id, paths = self.shown(change.id, change.instance), [field.path for field in change.fields]
        if self.has_changed(("drift", change.id), repr((change.verb, change.fields))):
            what = (
                f" in {listed(paths, _PATHS_SHOWN)}" if change.verb == Verb.UPDATE else f", and needs a {change.verb}"
            )
            details = {"id": str(id), "manager": None, "fields": paths, "repaired": False}
            self.emit("drift", f"{id} differs from Git{what}", "warning", **details, **_app_details(change.instance))

    def status(self, inventory: Inventory, has_apps: bool = False) -> None:
        key, _, phase, message, reason = app_status_of(inventory)
        if self.has_changed(("status", key), (phase, reason, message, inventory.attempted)):
            at, is_error = f" at {inventory.attempted[:7]}" if inventory.attempted else "", phase == Phase.ERROR
            # The objects outside any App can be ready while an App fails.
            root = f"{inventory.project}, not counting its Apps," if has_apps and not is_error else inventory.project
            text = f"{str(key) or root} is {phase}{at}" + (f": {message}" if message else "")
            commits = {"attempted": inventory.attempted or None, "applied": inventory.applied or None}
            level = "error" if is_error else "info"
            self.emit("status", text, level, **_app_details(key), phase=phase, reason=reason, **commits)
            if phase != Phase.PROCESSING:
                self._cluster_events[key, reason if is_error else phase] = text, is_error

    def removed(self, key: InstanceKey) -> None:
        if key.app and self.has_changed(("status", key), "removed"):
            self.emit("removed", f"{key} is removed", **_app_details(key))

    def rollout(self, inventory: Inventory, notes: Sequence[RolloutNote], commit: str) -> None:
        key, progress = inventory.key, inventory.progress
        name, about = str(key) or inventory.project, {**_app_details(key), "attempted": commit or None}
        if progress and (approval := progress.approval) and self.has_changed(("approval", key), approval):
            self.emit("rollout", f"{name}: {approval.by} approved it", state="Approved", by=approval.by, **about)
        # A rollback is reported when it has finished, with what it left.
        current = {} if progress and progress.state == State.ROLLING_BACK else {note.state: note for note in notes}
        if current or ("rollouts", key) in self._states:
            for state in RolloutState:
                note, is_failure = current.get(state), state in FAILURES
                waiting = progress.next if progress and not is_failure else None
                if self.has_changed((state, key), note and (note.message, waiting and waiting.digest)) and note:
                    until = note.until and note.until.isoformat(timespec="seconds")
                    level = "error" if is_failure else "info"
                    self.emit("rollout", f"{name}: {note.message}", level, state=state, until=until, **about)
        self.has_changed(("rollouts", key), bool(current) or None)

    def commit_status(
        self,
        project: Project,
        cluster: ClusterRef,
        commit: str,
        statuses: Sequence[AppStatus],
        is_applying: bool = False,
    ) -> None:
        """Sums up a cluster's Apps for the commit. Once it has succeeded, only a rollback changes that."""
        if project.source.is_on_disk or not project.config.commit_status or project.options.read_only:
            return
        own = (status for status in statuses if not status.phase.is_settled and status.reason != CHILD)
        worst = min(own, key=lambda status: (status.reason not in FAILURES, status.phase.rank), default=None)
        state, text = "success", "Deployed"
        if is_applying:
            state, text = "pending", "Applying"
        elif worst:
            state = "failure" if worst.phase == Phase.ERROR else "pending"
            text = f"{worst.key.app}: " * bool(worst.key.app) + (worst.message or worst.phase)
        if self._succeeded == commit and not (
            worst and worst.reason in (RolloutState.ROLLED_BACK, RolloutState.ROLLING_BACK)
        ):
            return
        self._succeeded = commit if state == "success" else ""
        if self.has_changed("commit", (commit, state, text)):
            self.emit(
                "commit", text, "debug", commit=commit, state=state, cluster=next(iter(cluster.names), cluster.name)
            )

    def unreachable(self, status: AppStatus, reason: str) -> None:
        """The status of an App whose cluster cannot be reached."""
        if self.has_changed(("status", status.key), (status.phase, reason)):
            text, details = f"{status.key} is {status.phase}: {status.message}", _app_details(status.key)
            self.emit(
                "status", text, "error", **details, phase=status.phase, reason=reason, attempted=None, applied=None
            )

    def send_cluster_events(self, target: ProjectStore, project: str) -> None:
        events, self._cluster_events = self._cluster_events, {}
        for (key, reason), (text, is_warning) in events.items():
            target.record_event(project, key, reason, text, is_warning)

    @property
    def has_cluster_events(self) -> bool:
        return bool(self._cluster_events)


def _app_details(key: InstanceKey) -> dict[str, Any]:
    return {"app": key.app or None, **({"cluster": key.cluster} if key.cluster else {})}
