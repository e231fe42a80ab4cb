"""Why an instance is kept at another version than the newest, and what users store to ask for that."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Literal

from msgspec import Struct

from gitops.model import InstanceKey
from gitops.rollout.progress import Version

# Whether the first commit is the second, or one of its ancestors.
Precedes = Callable[[str, str], bool]


class VersionPin(Struct, frozen=True):
    reason: Literal["rollback", "approval", "soak", "step"]
    version: Version
    by: str = ""
    skips_steps: bool = True

    def __str__(self) -> str:
        commit = self.version.commit[:7]
        return {
            "rollback": f"{self.by} rolled it back to {commit}, where it stays until a commit changes it",
            "approval": f"{self.by} approved {commit}, and a newer commit waits for approval",
            "soak": f"a newer commit waits until {commit} has soaked",
            "step": f"it has {commit}, the newest commit that has passed the earlier steps",
        }[self.reason]


class Rollback(Struct, frozen=True, kw_only=True):
    """Keeps each App that it covers at `commit`, for as long as Git renders for that App what `over` rendered."""

    commit: str
    by: str
    since: datetime
    only: tuple[str, ...] = ()  # As for `--only`.
    over: str = ""  # Empty until a watcher has accepted it.
    ended: tuple[tuple[str, str], ...] = ()  # The instances that a commit has changed since.
    refusal: str = ""  # Why the watcher cannot roll back.

    @property
    def selectors(self) -> tuple[InstanceKey, ...]:
        return tuple(InstanceKey(*text.partition("@")[::2]) for text in self.only)


def oldest_of(versions: Sequence[Version], precedes: Precedes) -> Version | None:
    """None if they are in no known order."""

    def is_no_newer(one: Version, other: Version) -> bool:
        return one.fetched == other.fetched if one.commit == other.commit else precedes(one.commit, other.commit)

    return next((one for one in versions if all(is_no_newer(one, other) for other in versions)), None)
