"""How far the rollout of an instance has come. It is stored in the inventory, and each transition is a pure function.

Applying -> Progressing -> Soaking -> Healthy
    |            |            |
    +------------+------------+-----> Failed, or RollingBack -> RolledBack
"""

from __future__ import annotations

from collections.abc import Collection
from datetime import datetime, timedelta
from hashlib import blake2b

from msgspec import Struct

from gitops.core.enums import PlainStrEnum
from gitops.core.structs import replace
from gitops.model import InstanceKey, ObjectId, encode

_LONGEST_GAP = timedelta(seconds=10)  # Between two checks of a soak. A longer one does not count as healthy time.


class State(PlainStrEnum):
    APPLYING = "Applying"
    PROGRESSING = "Progressing"  # Everything is written, and not yet healthy.
    UNVERIFIED = "Unverified"  # Everything is written, and nobody has waited for its health.
    SOAKING = "Soaking"
    HEALTHY = "Healthy"
    FAILED = "Failed"
    ROLLING_BACK = "RollingBack"
    ROLLED_BACK = "RolledBack"


class Taken(Struct, frozen=True):
    """Objects that were healthy in another App. A rollback returns them to what that App rendered."""

    app: str
    cluster: str
    version: Version
    ids: tuple[ObjectId, ...]

    @property
    def key(self) -> InstanceKey:
        return InstanceKey(self.app, self.cluster)


class Version(Struct, frozen=True):
    """One rendering of an instance."""

    commit: str = ""  # The first at which it was seen. The clusters of a fleet therefore agree on it.
    digest: str = ""
    fetched: dict[str, str] = {}  # For each remote source, the digest that it resolved to.
    on_disk: bool = False  # It was read from a working tree, which may differ from the commit.
    run: str = ""  # If so, the run that first saw it.
    taken: tuple[Taken, ...] = ()  # The objects that have since moved in from other Apps.
    only_taken: bool = False  # The App is new, and had none of its own.

    @property
    def identity(self) -> str:
        """The same on each cluster that got the same change. A remote source or an edit on disk needs no commit."""
        return blake2b(encode([self.commit, sorted(self.fetched.items()), self.run]), digest_size=8).hexdigest()

    def taking(self, taken: Taken) -> Version:
        if not self.commit:
            return Version(taken.version.commit, taken=(taken,), only_taken=True)
        known = {id for other in self.taken for id in other.ids}
        ids = tuple(id for id in taken.ids if id not in known)
        return replace(self, taken=(*self.taken, replace(taken, ids=ids))) if ids else self


class Approval(Struct, frozen=True, kw_only=True):
    app: str
    cluster: str
    commit: str
    salt: str  # Its own, because a first deploy has no inventory yet.
    digest: str
    by: str
    at: datetime
    pins: bool = False  # That commit is deployed even if a newer one waits.
    fetched: dict[str, str] = {}


class Failure(Struct, frozen=True):
    commit: str
    cluster: str
    reason: str
    message: str
    at: datetime
    version: str = ""  # The identity of the version that failed.


class Progress(Struct, frozen=True, omit_defaults=True):
    state: State
    since: datetime
    current: Version  # What is deployed, or is being deployed.
    next: Version | None = None  # Newer content that has not been let through yet.
    previous: Version | None = None  # The last one before `current` that was healthy.
    added: tuple[ObjectId, ...] = ()  # The objects created since `previous`. A rollback deletes no others.
    failure: Failure | None = None
    rejected: Version | None = None  # What was rolled back.
    left: tuple[str, ...] = ()  # What the rollback did not undo.
    approval: Approval | None = None  # Of the last version that was let through.
    needs_approval: bool = False  # Kept for when the App, and its settings with it, leave Git.
    obstacle: str = ""  # Why the rollback has not finished.
    seen: datetime | None = None  # How far the soak is known to have come. It is stored only now and then.
    keeps: bool = False  # Deletes wait, since a rollback would need those objects.
    has_soaked: bool = False  # It has soaked with those objects, and now soaks without them.
    passed: Version | None = None  # The last one before `current` that ended its soak.
    is_behind: bool = False  # It is pinned, and Git has newer content.

    @property
    def is_rolled_back(self) -> bool:
        return self.state in (State.ROLLING_BACK, State.ROLLED_BACK)

    @property
    def is_running(self) -> bool:
        return self.keeps or self.state in (State.APPLYING, State.PROGRESSING, State.SOAKING)

    @property
    def newest_passed(self) -> Version | None:
        return self.current if self.state == State.HEALTHY else self.passed

    @property
    def last_healthy(self) -> Version | None:
        """One that nobody has judged counts, since nothing is known against it."""
        if self.state in (State.HEALTHY, State.UNVERIFIED) or self.is_rolled_back:
            return self.current
        return self.previous or (self.current if self.state in (State.PROGRESSING, State.SOAKING) else None)

    def version_with(self, digest: str) -> Version | None:
        known = (self.current, self.rejected, self.next)
        return next((version for version in known if version and version.digest == digest), None)

    def soak_ends(self, soak: float) -> datetime:
        return self.since + timedelta(seconds=soak)

    def moved_to(self, state: State, now: datetime) -> Progress:
        return self if state == self.state else replace(self, state=state, since=now)

    def begun(
        self, version: Version, created: Collection[ObjectId], approval: Approval | None, now: datetime
    ) -> Progress:
        """A version that is replaced before it was healthy is never returned to."""
        is_good = self.state == State.HEALTHY or self.is_rolled_back
        is_good |= self.state == State.SOAKING and self.previous is None
        previous = self.current if is_good and self.current.commit else self.previous
        # An interrupted rollback has not deleted what it was going to.
        earlier = () if previous is self.current and self.state != State.ROLLING_BACK else self.added
        added = tuple(dict.fromkeys([*earlier, *created])) if previous else ()
        begun = Progress(State.APPLYING, now, version, None, previous, added, approval=approval)
        return replace(begun, needs_approval=self.needs_approval, is_behind=self.is_behind)

    def reverted(self, now: datetime) -> Progress:
        """Git has gone back to what was restored, so the failure is over."""
        return replace(self.moved_to(State.HEALTHY, now), failure=None, rejected=None, added=(), left=())

    def seen_healthy(self, soak: float, now: datetime, last_seen: datetime | None = None) -> Progress:
        """`last_seen` is when this process last found it healthy."""
        if not soak:
            return replace(self.moved_to(State.HEALTHY, now), failure=None, seen=None)
        if self.state != State.SOAKING:
            return replace(self.moved_to(State.SOAKING, now), failure=None, seen=now)
        soaking = self
        if last_seen is None or now - last_seen > _LONGEST_GAP:
            unseen = now - (last_seen or self.seen or self.since)
            soaking = replace(self, since=self.since + unseen, seen=now)
        if now < soaking.soak_ends(soak):
            is_recent = soaking.seen and (now - soaking.seen).total_seconds() < max(2, soak / 10)
            return soaking if is_recent else replace(soaking, seen=now)
        if self.keeps and not self.has_soaked:
            return replace(self, since=now, seen=now, has_soaked=True)
        return replace(self.moved_to(State.HEALTHY, now), seen=None)

    @property
    def can_roll_back(self) -> bool:
        return self.previous is not None and self.previous.digest != self.current.digest

    def failed(self, failure: Failure, rolls_back: bool) -> Progress:
        if not (rolls_back and self.previous and self.can_roll_back):
            return replace(self.moved_to(State.FAILED, failure.at), failure=failure)
        rolling = self.moved_to(State.ROLLING_BACK, failure.at)
        return replace(rolling, current=self.previous, previous=None, rejected=self.current, failure=failure)


def salted(content: bytes, salt: str) -> str:
    """The content includes Secrets, so only a keyed digest of it is stored."""
    return blake2b(content, digest_size=16, key=salt.encode()[:64]).hexdigest()
