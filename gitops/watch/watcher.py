"""The long run: stands by until it has the lock, and then leads until it is stopped or loses it."""

from __future__ import annotations

import os
from contextlib import closing

from gitops.engine import NO_CLUSTER
from gitops.errors import LockedError, TargetError, WrongClusterError
from gitops.events import Began, Listener, Remark
from gitops.options import Options
from gitops.project.books import Books
from gitops.project.config import read_config
from gitops.project.destination import open_destination
from gitops.project.project import Project, check_names, workshop_for
from gitops.watch.feeds import DiskFeed, open_feed
from gitops.watch.inbox import Inbox
from gitops.watch.journal import Journal
from gitops.watch.post import Post
from gitops.watch.term import Term

_BETWEEN_TRIES = 1.0


class Watcher:
    def __init__(self, location: str, options: Options, listener: Listener) -> None:
        check_names(options)
        self._listener, inbox = listener, Inbox()
        feed = open_feed(location, options, inbox)
        try:
            source = feed.read(None)
            assert source is not None
            first = Project(source, read_config(source), options, workshop_for(options, listener))
            self.post = Post(first, open_destination(first, inbox.urgent), feed, inbox, Journal(listener))
            if isinstance(feed, DiskFeed) and self.post.destination.state_file:
                feed.state_file = os.path.realpath(self.post.destination.state_file)
        except BaseException:
            feed.close()
            raise

    def stop(self) -> None:
        self.post.inbox.halt()

    def run(self) -> None:
        post, destination, stop = self.post, self.post.destination, self.post.inbox.stop
        self._listener(Began(post.first.source.description, destination.description))
        for remark in (post.feed.remark, *([NO_CLUSTER.replace("was", "is")] if destination.is_default else [])):
            self._listener(Remark(remark))
        with closing(post.feed), closing(destination.target):
            # What is wrong from the start is more likely a mistake than an outage, and ends the run.
            post.inbox.take(0)
            Books(destination, post.first.options.adopt)
            while not stop.is_set():
                lock = destination.target.lock(destination.project_name)
                try:
                    post.inbox.take(0)
                    lock.acquire(stop)
                    self._take_role(True, "This replica leads.")
                    with closing(destination.target.follow(post.inbox.sighted)) as live:
                        Term(post, lock, live).run()
                except WrongClusterError:
                    raise
                except TargetError as error:
                    # A standby is ready: a rolling update waits for that before it stops the leader.
                    post.is_ready = isinstance(error, LockedError)
                    if not stop.is_set():
                        self._take_role(False, f"Standing by. {str(error).partition(' Try again')[0]}")
                        post.journal.problems("target", () if post.is_ready else error.problems)
                finally:
                    lock.release()
                stop.wait(_BETWEEN_TRIES)

    def _take_role(self, is_leader: bool, message: str) -> None:
        if self.post.journal.is_news("role", is_leader):
            self.post.journal.say("leader", message, leader=is_leader)
