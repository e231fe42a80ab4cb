"""What a watcher keeps when it loses the lock and takes it again."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from typing import NamedTuple

from msgspec import Struct, field

from gitops.core.clock import SYSTEM, Clock
from gitops.engine.cycle import Cycle
from gitops.engine.enforcement.event_recorder import EventRecorder
from gitops.engine.enforcement.inbox import Inbox
from gitops.engine.loop.source_watcher import SourceWatcher
from gitops.errors import GitopsError, Problem
from gitops.model import CONFIG_MAP, ObjectId
from gitops.options import Options
from gitops.project.cluster_ref import HOME, ClusterRef
from gitops.project.config import Receiver
from gitops.project.destination import Destination
from gitops.project.inventory_store import InventoryStore
from gitops.project.project import Project
from gitops.reconcile.changes import Change
from gitops.reconcile.desired import Desired
from gitops.reconcile.health.app_status import AppStatus
from gitops.reconcile.target import OVERRIDES, Informer, Lock

LOCK_CHECK_INTERVAL = 1.0
_PUSH = "push"


class Enforced(NamedTuple):
    """The revision that a control loop enforces."""

    cycle: Cycle
    desired: Desired
    informer: Informer
    recent: Mapping[ObjectId, Change]


class ClusterState(Struct, eq=False):
    """What the watcher knows of one cluster. It outlives a control loop, and the status board reads it at any time."""

    ref: ClusterRef = HOME
    apps: Sequence[AppStatus] = ()  # Those that Git places there, which are known before the cluster is reached.
    store: InventoryStore | None = None
    enforced: Enforced | None = None  # None unless a control loop is running.
    problems: Sequence[Problem] = ()  # Why the latest revision is not the one that is enforced.
    failure: Sequence[Problem] = ()  # Why the control loop cannot run, or why its last step failed.


class WatchState(Struct):
    location: str  # As it was given, with any credentials.
    first: Project  # The revision that the watcher started with.
    destination: Destination
    source_watcher: SourceWatcher
    inbox: Inbox
    recorder: EventRecorder
    receivers: Sequence[Receiver] = ()  # From the latest gitops.yaml that could be read.
    clock: Clock = SYSTEM
    is_ready: bool = False
    is_leader: bool = False
    is_standby: bool = False  # Another replica has the lock.
    outage: Sequence[Problem] = ()  # Why the target does not answer probes.
    dead_thread: str = ""
    has_caught_up: bool = False  # The source has been seen at or after the commit that was applied last.
    newest_commit: str = ""  # It is set before that commit is rendered.
    broken_commit: str = ""  # The newest commit, if it does not load.
    cluster: ClusterState = field(default_factory=ClusterState)
    other_clusters: Sequence[ClusterState] = ()

    @property
    def options(self) -> Options:
        return self.first.options

    @property
    def overrides_id(self) -> ObjectId:
        """The ConfigMap that holds the pauses and the pin."""
        name = f"gitops.{self.destination.project_name}.{OVERRIDES}"
        return ObjectId(*CONFIG_MAP, self.first.record_namespace, name)

    @property
    def push_id(self) -> ObjectId:
        """A replica that gets a webhook creates and deletes this ConfigMap, which wakes the leaders."""
        return self.overrides_id._replace(name=f"gitops.{self.destination.project_name}.{_PUSH}")

    def on_push(self) -> None:
        self.source_watcher.on_push()
        if not self.destination.state_file and (not self.is_leader or self.options.shard[1] > 1):
            # If this fails, the leader finds the commit at its next poll.
            with suppress(GitopsError):
                self.destination.target.update_note(self.destination.project_name, _PUSH, "", lambda _: os.urandom(8))
                self.destination.target.update_note(self.destination.project_name, _PUSH, "", lambda _: None)

    def load_store(self, for_update: bool) -> InventoryStore:
        return InventoryStore(self.destination, self.options.adopt, for_update)


@contextmanager
def leading(state: WatchState, lock_name: str) -> Iterator[tuple[Lock, Informer]]:
    """Holds the lock and runs an informer. Raises LockedError if another replica has the lock."""
    lock = state.destination.target.lock(lock_name, is_watcher=True)
    try:
        state.inbox.take(0)
        lock.acquire(state.inbox.stop)
        with closing(state.destination.target.follow(state.inbox)) as informer:
            yield lock, informer
    finally:
        lock.release()
