"""What a watcher keeps from one term as the leader to the next."""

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
from gitops.reconcile.target import Follower, Lock
from gitops.watch.event_recorder import Journal
from gitops.watch.inbox import Inbox
from gitops.watch.source_watchers import Feed


class Enforced(NamedTuple):
    """What a term is enforcing, for the page to look at from its own thread."""

    cycle: Cycle
    desired: Desired
    recent: Mapping[ObjectId, Change]


class WatchState(Struct):
    location: str  # As it was given, with any credentials.
    first: Project
    destination: Destination
    feed: Feed
    inbox: Inbox
    journal: Journal
    is_ready: bool = False
    problems: Sequence[Problem] = ()  # Why the latest revision is not the one that is enforced.
    receivers: Sequence[Receiver] = ()  # Those of the latest gitops.yaml that could be read.
    enforcing: dict[object, Enforced] = {}  # By term. All clusters' posts share it.


def one_term(state: WatchState, lock_name: str, serve: Callable[[Lock, Follower], None]) -> None:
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
