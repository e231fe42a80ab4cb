"""What a watcher keeps from one term as the leader to the next."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass

from gitops.project.destination import Destination
from gitops.project.project import Project
from gitops.reconcile.target import Follower, Lock
from gitops.watch.feeds import Feed
from gitops.watch.inbox import Inbox
from gitops.watch.journal import Journal


@dataclass
class Post:
    first: Project
    destination: Destination
    feed: Feed
    inbox: Inbox
    journal: Journal
    is_ready: bool = False


def one_term(post: Post, lock_name: str, serve: Callable[[Lock, Follower], None]) -> None:
    """Raises LockedError if another replica leads, or comes to."""
    target = post.destination.target
    lock = target.lock(lock_name)
    try:
        post.inbox.take(0)
        lock.acquire(post.inbox.stop)
        with closing(target.follow(post.inbox)) as live:
            serve(lock, live)
    finally:
        lock.release()
