"""The rollout keys, which `gitops.yaml` and Apps share. See docs/rollouts.md."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import Any, Literal

from gitops.apps.schema import Checked, Duration
from gitops.core.fieldpath import Steps, show
from gitops.core.wording import suggestion
from gitops.rollout.windows import Window
from gitops.sources import settings
from gitops.sources.settings import FieldError

OnFailure = Literal["rollback", "stop"]
ApprovalMode = Literal["manual", "automatic"]

_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}


class WindowSpec(Window, frozen=True, forbid_unknown_fields=True):
    schedule: Checked[str, _read_schedule]
    duration: Duration
    time_zone: Checked[str, _read_time_zone] = "UTC"


def _read_schedule(value: Any, steps: Steps) -> str:
    from cronsim import CronSim, CronSimError

    text = settings.text(value, steps)
    schedule, example = _SHORTHANDS.get(text, text), 'such as "0 17 * * 5"'
    if len(schedule.split()) != 5:
        raise FieldError(steps, f"{show(steps)} must be a cron schedule of five fields, {example}")
    try:
        next(CronSim(schedule, datetime(2000, 1, 1, tzinfo=UTC)))
    except (CronSimError, StopIteration) as error:
        cause = str(error).lower() or "it never occurs"
        raise FieldError(steps, f"{show(steps)} is not a cron schedule {example}: {cause}") from None
    return schedule


def _read_time_zone(value: Any, steps: Steps) -> str:
    from zoneinfo import ZoneInfo, available_timezones

    name = settings.text(value, steps)
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        hint = suggestion(name, available_timezones()) or " Give a name such as Europe/Oslo."
        raise FieldError(steps, f"{name} is not a time zone.{hint}") from None
    return name
