"""How one App is synced: what is pruned, repaired, replaced, ignored and waited for. See docs/apps.md."""

from __future__ import annotations

from fnmatch import fnmatchcase
from typing import Literal

from msgspec import Struct
from msgspec.structs import asdict

from gitops.core.structs import replace
from gitops.model import Manifest, ObjectId
from gitops.reconcile.diff.ignore_fields import IgnoreRule
from gitops.reconcile.health.builtin import only_lacks_metrics
from gitops.reconcile.health.kstatus import is_awaited

DEFAULT_TIMEOUT = 300.0

Prune = bool | Literal["confirm"]
OnRemove = Literal["delete", "orphan", "confirm"]


class RemovalPolicy(Struct, frozen=True, omit_defaults=True):
    """What an inventory stores of the policy, since an App that has left Git has no spec."""

    prune: Prune | None = None
    on_remove: OnRemove | None = None
    keep: tuple[str, ...] = ()
    account: str | None = None
    tenant: str | None = None


class SyncPolicy(Struct, frozen=True):
    """None means that the setting is inherited, or else has its default."""

    prune: Prune | None = None
    on_remove: OnRemove | None = None
    self_heal: bool | None = None
    replace: Literal["allow", "hold"] | None = None
    wait: bool | None = None
    timeout: float | None = None
    ignore: tuple[IgnoreRule, ...] = ()
    keep: tuple[str, ...] = ()  # Globs for the IDs that are orphaned, and never deleted.
    account: str | None = None  # The service account that it acts as.
    tenant: str | None = None  # The name of its `Tenancy`.
    health_checks: tuple[ObjectId, ...] | None = None  # `wait` waits only for these. None means every object.
    # Under `readiness: kstatus`, the kinds that have a rule of the user's. None means that every object is awaited.
    ruled_kinds: tuple[str, ...] | None = None

    def over(self, outer: SyncPolicy) -> SyncPolicy:
        """Its own settings win, and the rules of `ignore` and `keep` add up."""
        own = {name: value for name, value in asdict(self).items() if value is not None}
        keep = tuple(sorted({*outer.keep, *self.keep}))
        return replace(replace(outer, **own), ignore=(*outer.ignore, *self.ignore), keep=keep)

    @property
    def removal(self) -> RemovalPolicy:
        return RemovalPolicy(self.prune, self.on_remove, self.keep, self.account, self.tenant)

    def waits_for(self, live: Manifest) -> bool:
        """Whether the object holds up a wait for as long as it is not healthy."""
        return not only_lacks_metrics(live) if self.ruled_kinds is None else is_awaited(live, self.ruled_kinds)

    def keeps(self, id: ObjectId) -> bool:
        return any(fnmatchcase(str(id), glob) for glob in self.keep)

    @property
    def repairs_drift(self) -> bool:
        return self.self_heal is not False

    @property
    def seconds_to_wait(self) -> float:
        return DEFAULT_TIMEOUT if self.timeout is None else self.timeout
