"""The long run: stands by until it has the lock, and then leads until it is stopped or loses it."""

from __future__ import annotations

import os
import threading
from contextlib import closing
from functools import partial

from gitops.engine import NO_CLUSTER
from gitops.errors import LockedError, TargetError, WrongClusterError
from gitops.events import Began, Event, Listener, Remark, silent
from gitops.fleet.choosing import check_only
from gitops.fleet.roster import Roster
from gitops.options import Options
from gitops.project.books import Books
from gitops.project.config import read_config
from gitops.project.destination import open_destination
from gitops.project.project import Project, check_names, workshop_for
from gitops.reconcile.target import Follower, Lock
from gitops.watch.crew import Crew
from gitops.watch.feeds import DiskFeed, open_feed
from gitops.watch.inbox import Inbox
from gitops.watch.journal import Journal
from gitops.watch.post import Post, one_term
from gitops.watch.relay import relay
from gitops.watch.revisions import Revisions
from gitops.watch.term import Term

_BETWEEN_TRIES = 1.0


class Watcher:
    def __init__(self, location: str, options: Options, given: Listener) -> None:
        check_names(options)
        guard, inbox = threading.RLock(), Inbox()

        def listener(event: Event) -> None:
            with guard:
                given(event)

        self._listener = listener
        feed = open_feed(location, options, inbox)
        try:
            source = feed.read(None)
            assert source is not None
            first = Project(source, read_config(source), options, workshop_for(options, listener))
            self.post = Post(
                location,
                first,
                open_destination(first, inbox.urgent),
                feed,
                inbox,
                Journal(listener),
                receivers=first.config.notify,
            )
            if isinstance(feed, DiskFeed) and self.post.destination.state_file:
                feed.state_file = os.path.realpath(self.post.destination.state_file)
        except BaseException:
            feed.close()
            raise

    def stop(self) -> None:
        self.post.inbox.halt()

    def run(self) -> None:
        post, destination = self.post, self.post.destination
        self._listener(Began(post.first.source.description, destination.description))
        for remark in (post.feed.remark, *([NO_CLUSTER.replace("was", "is")] if destination.is_default else [])):
            self._listener(Remark(remark))
        with closing(post.feed), closing(destination.target), closing(Roster(destination, post.first, None)) as roster:
            # What is wrong from the start is more likely a mistake than an outage, and ends the run.
            post.inbox.take(0)
            Books(destination, post.first.options.adopt)
            roster.load()
            check_only(post.first, roster, destroying=False)
            with closing(crew := Crew(post, roster)):
                self._lead(crew)

    def _lead(self, crew: Crew) -> None:
        post, project, shard = self.post, self.post.destination.project_name, self.post.first.options.shard[0]
        while not post.inbox.stop.is_set():
            try:
                one_term(post, f"{project}.shard-{shard}" if shard else project, partial(self._serve, crew))
            except WrongClusterError:
                raise
            except TargetError as error:
                if not post.inbox.stop.is_set():
                    self._stand_by(crew, error)
            post.inbox.stop.wait(_BETWEEN_TRIES)

    def _serve(self, crew: Crew, lock: Lock, live: Follower) -> None:
        """The home cluster is the first shard's."""
        self._take_role(True, "This replica leads.")
        crew.roster.load()
        if self.post.first.options.shard[0]:
            relay(self.post, Revisions(self.post, crew, silent), lock, live)
        else:
            Term(self.post, lock, live, partial(Revisions, self.post, crew)).run()

    def _stand_by(self, crew: Crew, error: TargetError) -> None:
        """While the home cluster is only out of reach, the others go on at the last revision."""
        post = self.post
        # A standby is ready: a rolling update waits for that before it stops the leader.
        post.is_ready = isinstance(error, LockedError)
        if post.is_ready:
            crew.close()
        self._take_role(False, f"Standing by. {str(error).partition(' Try again')[0]}")
        post.journal.reachability(() if post.is_ready else error.problems)

    def _take_role(self, is_leader: bool, message: str) -> None:
        if self.post.journal.is_news("role", is_leader):
            self.post.journal.say("leader", message, leader=is_leader)
