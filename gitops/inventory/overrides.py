"""What people have asked for during an incident: pauses, and a rollback's pin. See docs/formats.md.

It is written while a watcher holds the lock, and so is no part of the records.
"""

from __future__ import annotations

from collections.abc import Callable
from datetime import UTC, datetime

import msgspec
from msgspec import Struct

from gitops.core.structs import replace
from gitops.model import CONFIG_MAP, InstanceKey, ObjectId
from gitops.reconcile.changes import Hold
from gitops.reconcile.inventory import decode_stored
from gitops.reconcile.reasons import HoldReason
from gitops.reconcile.target import OVERRIDES, Target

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

    @property
    def covered(self) -> tuple[ObjectId | str, ...]:
        return self.subject, *self.objects

    def __str__(self) -> str:
        end = f"until {self.until:%Y-%m-%d %H:%M} UTC" if self.until else "until it is resumed"
        return f"paused by {self.by} {end}" + (f": {self.reason}" if self.reason else "")


class Pin(Struct, frozen=True, kw_only=True):
    commit: str
    by: str
    since: datetime
    allow_delete: bool = False
    over: str = ""  # The watcher's newest commit when it took this up. Any other ends it.
    refusal: str = ""  # Why the watcher cannot.

    def __str__(self) -> str:
        return f"{self.by} rolled the project back to {self.commit[:7]}, where a watcher keeps it until the next commit"


class Overrides(Struct, frozen=True):
    format: int = FORMAT
    pauses: tuple[Pause, ...] = ()
    pin: Pin | None = None

    @property
    def active(self) -> list[Pause]:
        return [pause for pause in self.pauses if pause.until is None or pause.until > now()]

    def holds(self, project: str, cluster: str) -> dict[ObjectId | str, Hold]:
        place = cluster and f"@{cluster}"
        return {
            subject: hold
            for pause in self.active
            for hold in [
                Hold(
                    HoldReason.PAUSED,
                    f"it is {pause}",
                    f"To go on, run: gitops resume {pause.subject or project}{place}",
                )
            ]
            for subject in pause.covered
        }


def now() -> datetime:
    return datetime.now(UTC)


def overrides_id(project: str, record_namespace: str) -> ObjectId:
    return ObjectId(*CONFIG_MAP, record_namespace, f"gitops.{project}.{OVERRIDES}")


def load_overrides(target: Target, project: str) -> Overrides:
    return _decoded(next(iter(target.load_notes(project, OVERRIDES)), None))


def edit_overrides(target: Target, project: str, edit: Callable[[Overrides], Overrides]) -> None:
    def edited(data: bytes | None) -> bytes | None:
        new = edit(_decoded(data))
        new = replace(new, pauses=tuple(new.active))
        return msgspec.json.encode(new) if new.pauses or new.pin else None

    target.revise_note(project, OVERRIDES, "", edited)


def replace_pin(target: Target, project: str, old: Pin, new: Pin | None) -> None:
    """Leaves a later rollback's pin alone."""
    edit_overrides(
        target,
        project,
        lambda overrides: (
            replace(overrides, pin=new) if overrides.pin and overrides.pin.since == old.since else overrides
        ),
    )


def _decoded(data: bytes | None) -> Overrides:
    return decode_stored(data, Overrides, FORMAT, "The record of pauses") if data else Overrides()
