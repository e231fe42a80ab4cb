"""The rollout settings that apply to one instance, once those of its groups and `gitops.yaml` are taken in."""

from __future__ import annotations

from msgspec import Struct

from gitops.rollout.windows import Window


class AppControls(Struct, frozen=True, omit_defaults=True):
    """What one App sets for itself and its children. The inventory stores it, for when that App has left Git."""

    windows: tuple[Window, ...] = ()
    step: int | None = None  # That of this cluster.
    soak: float = 0  # Zero in the last step, for which no other step waits.
    dependents: tuple[tuple[str, str], ...] = ()  # The instances on other clusters that are deleted before it.


class Controls(Struct, frozen=True):
    rolls_back: bool = False
    needs_approval: bool = False
    windows: tuple[Window, ...] = ()
    soak: float = 0
    reports_to_commit: bool = False
    has_steps: bool = False  # It is on a Cluster, and it or one of its groups has a rollout.
    follows_soak: bool = False  # An earlier step soaks.
    by_app: dict[str, AppControls] = {}

    @property
    def is_on(self) -> bool:
        return self.awaits_health or self.needs_approval or self.follows_soak or bool(self.windows)

    @property
    def awaits_health(self) -> bool:
        """Whether the App is Ready only once it is healthy, even without --wait."""
        return self.rolls_back or self.reports_to_commit or self.soak > 0
