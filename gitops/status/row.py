"""The status of one App on one cluster. The command, the page and the metrics all show these rows."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cached_property

from msgspec import Struct

from gitops.assets.publication import Publication
from gitops.core.enums import PlainStrEnum
from gitops.core.reasons import GATED, HoldReason, OutcomeReason
from gitops.core.structs import replace
from gitops.inventory.overrides import Pause
from gitops.model import InstanceKey, Notice, ObjectId
from gitops.reconcile.changes import Change, Verb
from gitops.reconcile.health.app_status import CHILD, KNOCK_ON, WAITING, Phase
from gitops.reconcile.instance import Offered
from gitops.reconcile.inventory import Package
from gitops.rollout.notes import RolloutNote, RolloutState
from gitops.rollout.pins import VersionPin
from gitops.rollout.progress import Approval, Progress
from gitops.status.causes import Step, in_one_line

UNREACHABLE = "ClusterUnreachable"
NOT_CURRENT = "NotCurrent"


class State(PlainStrEnum):
    """A row in one word. The worst comes first, and docs/operating.md explains each."""

    UNREACHABLE = "Unreachable"
    ROLLING_BACK = "RollingBack"
    ROLLED_BACK = "RolledBack"
    ERROR = "Error"
    DEGRADED = "Degraded"
    FAILING = "Failing"
    MISSING = "Missing"
    HELD = "Held"
    UNKNOWN = "Unknown"
    DELETING = "Deleting"
    DRIFTED = "Drifted"
    APPROVAL = "Approval"
    OUT_OF_SYNC = "OutOfSync"
    PROGRESSING = "Progressing"
    APPLYING = "Applying"
    PAUSED = "Paused"
    SUSPENDED = "Suspended"
    PINNED = "Pinned"
    WINDOW = "Window"
    WAITING = "Waiting"
    SOAKING = "Soaking"
    ELSEWHERE = "ManagedElsewhere"
    HEALTHY = "Healthy"

    @property
    def rank(self) -> int:
        return _RANKS[self]

    @property
    def needs_attention(self) -> bool:
        """The others go on by themselves, or are what someone asked for."""
        return self.rank < State.APPLYING.rank

    @property
    def colour(self) -> str:
        if self == State.HEALTHY:
            return "green"
        return "red" if self.rank <= State.HELD.rank else "yellow" if self.needs_attention else "cyan"


_RANKS = {state: rank for rank, state in enumerate(State)}
_STATES_OF_WAITS: Mapping[str, State] = {
    RolloutState.ROLLING_BACK: State.ROLLING_BACK,
    RolloutState.ROLLED_BACK: State.ROLLED_BACK,
    RolloutState.APPROVAL: State.APPROVAL,
    RolloutState.WINDOW: State.WINDOW,
    RolloutState.SOAKING: State.SOAKING,
    RolloutState.PROGRESSING: State.PROGRESSING,
    HoldReason.READ_ONLY: State.OUT_OF_SYNC,
    "Applying": State.APPLYING,
}
_FAILED_WAITS = (OutcomeReason.TIMEOUT, OutcomeReason.UNHEALTHY, RolloutState.FAILED)

Finding = tuple[State, str]  # With its cause.


class Lag(Struct, frozen=True):
    """How an instance is behind the newest commit."""

    commits: int | None  # None if Git cannot tell.
    waiting: str  # The commit that waits.
    subject: str
    since: datetime | None

    def __str__(self) -> str:
        return "behind" if self.commits is None else f"{self.commits} commit{'s' * (self.commits != 1)} behind"


class Row(Struct, frozen=True, dict=True):
    key: InstanceKey
    groups: tuple[str, ...]
    phase: Phase
    message: str = ""
    reason: str = ""
    revision: str = ""  # The newest commit that it is known to have in full.
    has_edits: bool = False  # It also has edits that were not committed.
    lag: Lag | None = None
    is_deployed: bool = True  # If not, `revision` is the last commit without it.
    sync: str = "Unknown"
    health: str = "Unknown"
    is_suspended: bool = False
    objects: int = 0
    unhealthy: int = 0
    unapplied: int = 0  # Of the unhealthy objects, those that only wait to be created.
    causes: Sequence[Sequence[Step]] = ()  # For the few least healthy objects, the worst first.
    changes: Sequence[Change] = ()
    drifted: frozenset[ObjectId] = frozenset()  # Of `changes`, those that undo a change made outside Git.
    additions: Sequence[Notice] = ()  # What other clients have added to its pod templates.
    pauses: Sequence[Pause] = ()
    package: Package | None = None
    wanted_package: Package | None = None
    offers: Mapping[str, Offered] = {}
    publication: Publication | None = None
    step: int | None = None  # Of its cluster in the App's rollout.
    rollout: Sequence[RolloutNote] = ()
    progress: Progress | None = None
    approval: Approval | None = None  # Of what waits, or else of what is deployed.
    pin: VersionPin | None = None
    worst_child: Finding | None = None

    @property
    def is_healthy(self) -> bool:
        if self.health not in ("Healthy", "Suspended"):
            return False
        if self.is_suspended:
            return self.lag is None
        return self.phase.is_settled and self.sync == "Synced"

    @property
    def commit(self) -> str:
        """The deployed one, if there is one."""
        return self.revision if self.is_deployed else ""

    @property
    def short_commit(self) -> str:
        return self.commit[:7] + ("+edits" if self.commit and self.has_edits else "")

    @property
    def lag_phrase(self) -> str:
        """Follows the ID of the commit that waits."""
        is_partial = any(state in (State.HELD, State.ERROR) for state, _ in self.findings)
        return "is not fully deployed" if is_partial else "is not deployed"

    @property
    def upgrade(self) -> str:
        """The version that its package is about to get."""
        old, new = self.package, self.wanted_package
        return new.version if old and new and old.version != new.version else ""

    @property
    def state(self) -> State:
        return self.findings[0][0]

    @property
    def cause(self) -> str:
        return self.findings[0][1]

    @property
    def rank(self) -> tuple[int, InstanceKey]:
        return self.state.rank, self.key

    @cached_property
    def findings(self) -> list[Finding]:
        """Everything that is true of it, the worst first."""
        if self.reason in (UNREACHABLE, NOT_CURRENT):
            return [(State.UNREACHABLE if self.reason == UNREACHABLE else State.UNKNOWN, self.message)]
        found = [*self._of_health(), *self._of_changes(), *self._of_phase(), *self._of_requests()]
        if self.worst_child:
            found.append(self.worst_child)
        if not (found or self.is_healthy):
            found.append((State.UNKNOWN, self.message or "it has not been compared with the newest commit"))
        return sorted(found, key=lambda finding: finding[0].rank) or [(State.HEALTHY, "")]

    @property
    def held(self) -> list[Change]:
        """The changes that a guard holds. Those that are only stuck behind another come last."""
        found = [
            each for each in self.changes if each.hold and each.hold.reason not in (*WAITING, *GATED, HoldReason.PAUSED)
        ]
        return sorted(found, key=lambda change: change.hold is not None and change.hold.reason in KNOCK_ON)

    def doubted(self) -> Row:
        """For an App whose live state is not known."""
        unknown = replace(self, sync="Unknown", health="Unknown", unhealthy=0, unapplied=0, causes=())
        return replace(unknown, changes=(), drifted=frozenset())

    def _of_health(self) -> list[Finding]:
        if not (ailing := self.unhealthy - self.unapplied) or not self.causes:
            return [(State.SUSPENDED, "one of its objects is suspended")] if self.health == "Suspended" else []
        steps = self.causes[0]
        state = State(steps[0].status)
        if state != State.DEGRADED and any(step.status == "Degraded" for step in steps if not step.is_event):
            state = State.FAILING
        return [(state, _and_more(in_one_line(steps), ailing))]

    def _of_changes(self) -> list[Finding]:
        found: list[Finding] = []
        if (held := self.held) and self.phase != Phase.ELSEWHERE:
            found.append((State.HELD, _and_more(hold_sentence(held[0]), len(held))))
        unpaused = [change for change in self.changes if not (change.hold and change.hold.reason == HoldReason.PAUSED)]
        if drifted := [change for change in unpaused if change.id in self.drifted]:
            found.append((State.DRIFTED, _and_more(drift_sentence(drifted[0]), len(drifted))))
        due = [change for change in unpaused if not (change.hold or change.is_under_way or change.id in self.drifted)]
        if due and not (self.phase == Phase.PROCESSING and self.reason in (*WAITING, "Applying")):
            found.append((State.OUT_OF_SYNC, _and_more(f"{due[0].id} needs a {due[0].verb}", len(due))))
        return found

    def _of_phase(self) -> list[Finding]:
        # A failed wait is as old as the run that waited. The objects say what is wrong now.
        is_explained = self.reason in _FAILED_WAITS and self.unhealthy > self.unapplied
        notes = [(note.state, note.message) for note in self.rollout if note.state != self.reason]
        found = [
            (_STATES_OF_WAITS.get(state, State.WAITING), text) for state, text in notes if state != RolloutState.FAILED
        ]
        if self.phase == Phase.READY or self.reason == CHILD or self.is_suspended:
            return found
        if self.phase == Phase.ELSEWHERE:
            found.append((State.ELSEWHERE, self.message))
        elif self.phase == Phase.DELETING:
            found.append((State.DELETING, self.message))
        elif self.reason in _STATES_OF_WAITS:
            found.append((_STATES_OF_WAITS[self.reason], self.message or "its changes are being applied"))
        elif self.reason in WAITING:
            # It waits as a whole, so the first of its objects need not be named.
            subject, _, rest = self.message.partition(": ")
            found.append(
                (State.WAITING, rest if self.reason == HoldReason.ROLLOUT and "/" in subject else self.message)
            )
        elif self.phase == Phase.ERROR and is_explained:
            found.append((State.ERROR, self._of_health()[0][1]))
        elif self.phase == Phase.ERROR and not any(each.hold and each.hold.reason == self.reason for each in self.held):
            found.append((State.ERROR, self.message))
        return found

    def _of_requests(self) -> list[Finding]:
        found: list[Finding] = [(State.PAUSED, f"{pause.title} is {pause}") for pause in self.pauses]
        if self.is_suspended:
            found.append((State.SUSPENDED, f"it is suspended, and {self.lag}" if self.lag else "it is suspended"))
        if self.pin and self.pin.reason == "rollback":
            found.append((State.PINNED, str(self.pin)))
        return found


def cluster_order(name: str) -> list[tuple[str, int]]:
    """The home cluster comes first, and prod-2 before prod-10."""
    return [(text, int(digits or -1)) for text, digits in re.findall(r"(\D*)(\d{0,9})", name)]


def hold_sentence(change: Change) -> str:
    assert change.hold is not None
    what = f"{change.id} is kept" if change.verb == Verb.DELETE else f"the {change.verb} of {change.id} is held"
    return f"{what}: {change.hold.message.rstrip('.')}"


def drift_sentence(change: Change) -> str:
    return f"{change.id} has drifted: it was {'deleted' if change.verb == Verb.CREATE else 'changed'} outside Git"


def _and_more(text: str, count: int) -> str:
    return f"{text.rstrip('.')} (and {count - 1} more)" if count > 1 else text
