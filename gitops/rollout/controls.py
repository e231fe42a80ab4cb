"""The rollout settings that apply to one instance, once those of its groups and `gitops.yaml` are taken in."""

from __future__ import annotations

from msgspec import Struct

from gitops.rollout.windows import Window


class Controls(Struct, frozen=True):
    rolls_back: bool = False
    needs_approval: bool = False
    windows: tuple[Window, ...] = ()
    soak: float = 0  # Zero in the last step of a rollout, for which no other step waits.
    reports_to_commit: bool = False
    has_steps: bool = False  # It is on a Cluster, and it or one of its groups has a rollout.

    @property
    def is_on(self) -> bool:
        return self.awaits_health or self.needs_approval or bool(self.windows)

    @property
    def awaits_health(self) -> bool:
        """Whether the App is Ready only once it is healthy, even without --wait."""
        return self.rolls_back or self.reports_to_commit or self.soak > 0
