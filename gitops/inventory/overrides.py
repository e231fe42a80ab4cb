"""What users set by command: pauses, approvals, consents and rollbacks. See docs/formats.md.

They are stored apart from the inventories, because they are written while a watcher holds the lock.
"""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime

from msgspec import Struct

from gitops.core.reasons import HoldReason
from gitops.core.structs import replace
from gitops.inventory.notes import Notes
from gitops.model import InstanceKey, ObjectId
from gitops.reconcile.changes import Hold
from gitops.reconcile.target import OVERRIDES, ProjectStore
from gitops.rollout.consent import OneTimeConsent
from gitops.rollout.pins import Rollback
from gitops.rollout.progress import Approval

FORMAT = 1


class Pause(Struct, frozen=True, kw_only=True):
    id: ObjectId | None = None
    app: str = ""  # With no `id`, an App, a group or an Asset. With neither, the whole project.
    reason: str
    by: str
    since: datetime
    until: datetime | None = None
    objects: tuple[ObjectId, ...] = ()  # Those that the App had. They stay paused if they move to another.

    @property
    def subject(self) -> ObjectId | str:
        return self.id or self.app

    @property
    def title(self) -> str:
        return str(self.id) if self.id else InstanceKey(self.app).title if self.app else "The whole project"

    def __str__(self) -> str:
        end = f"until {self.until:%Y-%m-%d %H:%M} UTC" if self.until else "until it is resumed"
        return f"paused by {self.by} {end}" + (f": {self.reason}" if self.reason else "")


class Pin(Struct, frozen=True, kw_only=True):
    """Has a watcher read an earlier commit in place of the newest, which may not even load."""

    commit: str
    by: str
    since: datetime
    allow_delete: bool = False
    over: str = ""  # The newest commit when the watcher accepted the pin. Any other commit ends the pin.
    refusal: str = ""  # Why the watcher cannot roll back.

    def __str__(self) -> str:
        return f"{self.by} rolled the project back to {self.commit[:7]}, where each App stays until a commit changes it"


class Overrides(Struct, frozen=True):
    format: int = FORMAT
    pauses: tuple[Pause, ...] = ()
    pin: Pin | None = None
    approvals: tuple[Approval, ...] = ()  # Each is removed when its instance begins a rollout.
    rollbacks: tuple[Rollback, ...] = ()  # The newest is last.
    consents: tuple[OneTimeConsent, ...] = ()

    def active(self, now: datetime) -> list[Pause]:
        return [pause for pause in self.pauses if pause.until is None or pause.until > now]

    def holds(self, project: str, cluster: str, now: datetime) -> dict[ObjectId | str, Hold]:
        holds: dict[ObjectId | str, Hold] = {}
        for pause in self.active(now):
            remedy = f"To go on, run: gitops resume {pause.subject or project}{cluster and f'@{cluster}'}"
            holds |= dict.fromkeys(
                (pause.subject, *pause.objects), Hold(HoldReason.PAUSED, f"it is {str(pause).rstrip('.')}.", remedy)
            )
        return holds


_NOTES = Notes(OVERRIDES, Overrides, FORMAT, "The record of pauses")


def load_overrides(target: ProjectStore, project: str) -> Overrides:
    return next(iter(_NOTES.load(target, project)), Overrides())


def edit_overrides(target: ProjectStore, project: str, edit: Callable[[Overrides], Overrides], now: datetime) -> None:
    """Also drops the pauses and consents that have expired."""

    def edit_note(old: Overrides | None) -> Overrides | None:
        new = edit(old or Overrides())
        consents = tuple(consent for consent in new.consents if consent.until > now)
        new = replace(new, pauses=tuple(new.active(now)), consents=consents)
        return new if new != Overrides() else None

    _NOTES.update(target, project, "", edit_note)


def with_pin_replaced(old: Pin, new: Pin | None, overrides: Overrides) -> Overrides:
    """Changes nothing if a later rollback has replaced `old`."""
    if overrides.pin and overrides.pin.since == old.since:
        return replace(overrides, pin=new)
    return overrides
