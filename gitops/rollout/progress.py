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
from gitops.model import ObjectId, encode


class State(PlainStrEnum):
    APPLYING = "Applying"
    PROGRESSING = "Progressing"  # Everything is written, and not yet healthy.
    UNVERIFIED = "Unverified"  # Everything is written, and nobody has waited for its health.
    SOAKING = "Soaking"
    HEALTHY = "Healthy"
    FAILED = "Failed"
    ROLLING_BACK = "RollingBack"
    ROLLED_BACK = "RolledBack"


class Version(Struct, frozen=True):
    """One rendering of an instance."""

    commit: str = ""  # The first at which it was seen. The clusters of a fleet therefore agree on it.
    digest: str = ""
    fetched: dict[str, str] = {}  # For each remote source, the digest that it resolved to.
    on_disk: bool = False  # It was read from a working tree, which may differ from the commit.
    run: str = ""  # If so, the run that first saw it.

    @property
    def identity(self) -> str:
        """The same on each cluster that got the same change. A remote source or an edit on disk needs no commit."""
        return blake2b(encode([self.commit, sorted(self.fetched.items()), self.run]), digest_size=8).hexdigest()


class Approval(Struct, frozen=True, kw_only=True):
    app: str
    cluster: str
    commit: str
    salt: str  # Its own, because a first deploy has no inventory yet.
    digest: str
    by: str
    at: datetime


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

    @property
    def is_rolled_back(self) -> bool:
        return self.state in (State.ROLLING_BACK, State.ROLLED_BACK)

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
        return Progress(
            State.APPLYING, now, version, None, previous, added, approval=approval, needs_approval=self.needs_approval
        )

    def reverted(self, now: datetime) -> Progress:
        """Git has gone back to what was restored, so the failure is over."""
        return replace(self.moved_to(State.HEALTHY, now), failure=None, rejected=None, added=(), left=())

    def seen_healthy(self, soak: float, now: datetime) -> Progress:
        is_soaked = not soak or (self.state == State.SOAKING and now >= self.soak_ends(soak))
        return replace(self.moved_to(State.HEALTHY if is_soaked else State.SOAKING, now), failure=None)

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
