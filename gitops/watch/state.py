"""What a watcher keeps when it loses the lock and takes it again."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from typing import NamedTuple

from msgspec import Struct

from gitops.engine import Cycle
from gitops.errors import Problem
from gitops.model import ObjectId
from gitops.project.config import Receiver
from gitops.project.destination import Destination
from gitops.project.project import Project
from gitops.reconcile.changes import Change
from gitops.reconcile.desired import Desired
from gitops.reconcile.target import Informer, Lock
from gitops.watch.event_recorder import EventRecorder
from gitops.watch.inbox import Inbox
from gitops.watch.source_watchers import SourceWatcher


class Enforced(NamedTuple):
    """The revision that a control loop enforces. The page reads it from another thread."""

    cycle: Cycle
    desired: Desired
    recent: Mapping[ObjectId, Change]


class WatchState(Struct):
    location: str  # As it was given, with any credentials.
    first: Project
    destination: Destination
    source_watcher: SourceWatcher
    inbox: Inbox
    recorder: EventRecorder
    is_ready: bool = False
    problems: Sequence[Problem] = ()  # Why the latest revision is not the one that is enforced.
    receivers: Sequence[Receiver] = ()  # Those of the latest gitops.yaml that could be read.
    enforcing: dict[object, Enforced] = {}  # By control loop. All clusters share it.


def one_loop(state: WatchState, lock_name: str, serve: Callable[[Lock, Informer], None]) -> None:
    """Raises LockedError if another replica leads, or comes to."""
    target = state.destination.target
    lock = target.lock(lock_name)
    try:
        state.inbox.take(0)
        lock.acquire(state.inbox.stop)
        with closing(target.follow(state.inbox)) as live:
            serve(lock, live)
    finally:
        lock.release()
