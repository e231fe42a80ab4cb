"""The result of judging an object's health, and the helpers with which rules read its status."""

from __future__ import annotations

from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple

from msgspec import Struct

from gitops.model import Manifest, ObjectId, dig, mappings

Status = Literal["Healthy", "Progressing", "Degraded", "Suspended"]


class Health(Struct, frozen=True):
    status: Status
    message: str = ""
    final: bool = False  # The failure is permanent, so a wait for health stops early.


HEALTHY = Health("Healthy")
UNOBSERVED = Health("Progressing", "its controller has not seen the latest change")
NO_CONTROLLER = Health("Progressing", "no controller has reported on it. Check that its operator is running")
# For these two, only time tells whether the controller has yet to report, or never will.
NO_STATUS_YET = Health("Progressing", "it has no status yet")
NO_VERDICT_YET = Health("Progressing", "a guess: nothing in its status says yet that it is ready")


def is_guess(health: Health) -> bool:
    """Whether it comes from the general rule, and not from a rule for the kind or from a summary condition."""
    return health is NO_STATUS_YET or health.message.startswith("a guess")


def condition_of(manifest: Manifest, name: str, status: str | None = None) -> Manifest | None:
    for condition in mappings(dig(manifest, "status", "conditions")):
        if condition.get("type") == name and status in (None, str(condition.get("status"))):
            return condition
    return None


def why(condition: Manifest) -> str:
    fallback = f"{condition.get('type')} is {condition.get('status')}"
    return str(condition.get("message") or condition.get("reason") or fallback)


def is_outdated(report: object, manifest: Manifest) -> bool:
    """Whether a status or a condition says that it describes an earlier generation of the object."""
    observed, generation = str(dig(report, "observedGeneration")), dig(manifest, "metadata", "generation")
    return observed.isdecimal() and len(observed) < 10 and isinstance(generation, int) and int(observed) < generation


class UserRule(NamedTuple):
    pattern: str  # A glob of `GROUP/KIND`.
    judge: Callable[[Manifest], Health | None]  # None leaves it to the next rule.
    ids: frozenset[ObjectId] | None = None  # None means every object.

    def covers(self, id: ObjectId) -> bool:
        return fnmatchcase("/".join(id.group_kind), self.pattern) and (self.ids is None or id in self.ids)
