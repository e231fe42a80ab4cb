"""What a watcher keeps from one term as the leader to the next."""

from __future__ import annotations

from dataclasses import dataclass

from gitops.project.destination import Destination
from gitops.project.project import Project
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
