"""One term as the leader: takes the news, loads revisions, and decides which cycle runs next."""

from __future__ import annotations

import os
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from gitops.apps.expansion import Expansion
from gitops.engine import Cycle
from gitops.errors import InputError, LockedError, Problem, SourceError, StorageError, TargetError, UsageError
from gitops.events import Event, Waiting
from gitops.model import InstanceKey, ObjectId
from gitops.project.books import Books
from gitops.project.config import read_config
from gitops.project.destination import Destination
from gitops.project.project import Project, reaching_its_bases
from gitops.reconcile.desired import Desired
from gitops.reconcile.status import conditions_of
from gitops.reconcile.target import Follower, Lock
from gitops.sources.source import Source, at_commit
from gitops.sources.workshop import Memo, Workshop
from gitops.watch.agenda import pause_after
from gitops.watch.enforcer import Enforcer
from gitops.watch.feeds import Feed
from gitops.watch.inbox import Inbox, News
from gitops.watch.journal import Journal

_INTERVALS_PER_RESYNC = 20
_COMPARED_PER_INTERVAL = 50
_LOOK_AT_LOCK, _LONGEST_RETRY = 1.0, 5.0
# What a cycle leaves to be saved promises nothing new. It waits for a lull, but not for ever.
_LULL, _SAVED_WITHIN = 0.25, 5.0
_FIXED = ("project", "context", "cluster_id", "state", "record_namespace")


@dataclass
class Post:
    """What outlasts a term."""

    first: Project
    destination: Destination
    feed: Feed
    inbox: Inbox
    journal: Journal
    is_ready: bool = False


class Term:
    def __init__(self, post: Post, lock: Lock, live: Follower) -> None:
        self._post, self._lock, self._live, self._journal = post, lock, live, post.journal
        self._target, self._options = post.destination.target, post.first.options
        self._books: Books | None = None
        self._enforcer: Enforcer | None = None
        self._latest: Source | None = None  # It may be broken.
        self._problems: Sequence[Problem] = ()  # Why the latest revision is not the one that is enforced.
        self._unfetched: Sequence[Problem] = ()
        self._must_load, self._must_resync, self._must_retry = True, True, False
        self._to_compare: list[ObjectId] = []
        self._is_time_to_compare = False
        # When to expand the same revision again, for what it fetches, and which Secrets and ConfigMaps make that now.
        self._expand_at, self._failed_loads = float("inf"), 0
        self._inputs: Collection[ObjectId] = ()
        self._ticks, self._next_tick = 0, time.monotonic() + self._options.interval
        self._unsaved_since: float | None = None

    def run(self) -> None:
        inbox, failures, timeout = self._post.inbox, 0, 0.0
        while not inbox.stop.is_set():
            self._note(inbox.take(timeout))
            self._lock.check()
            try:
                timeout, failures = self._turn(), 0
                self._post.is_ready = True
                self._journal.problems("target", ())
            except LockedError:
                raise
            except TargetError as error:
                if isinstance(error, StorageError):
                    self._books = None
                # A retry that gave way to news has not failed.
                if (failures := failures + 1) > 1 or not inbox.urgent.is_set():
                    self._post.is_ready = False
                    self._journal.problems("target", error.problems)
                    inbox.stop.wait(pause_after(failures, _LONGEST_RETRY) / 2)
                timeout = 0
        with suppress(TargetError):
            self._save()

    def _note(self, news: News) -> None:
        self._must_load |= news.source
        if news.target:
            self._books = None
        for complaint in news.complaints:
            if self._journal.is_news(complaint, True):
                self._journal.say("warning", complaint, "warning")
        if self._enforcer:
            for id, fingerprint in news.sightings.items():
                self._enforcer.sighted(id, fingerprint)
        if time.monotonic() >= self._expand_at or any(id in self._inputs for id in news.sightings):
            self._must_load, self._must_retry, self._expand_at = True, True, float("inf")
        if time.monotonic() >= self._next_tick:
            self._ticks, self._next_tick = self._ticks + 1, time.monotonic() + self._options.interval
            # File events can be lost without a sign, and a revision can have failed for what the cluster lacked.
            self._must_load, self._must_retry = True, self._must_retry or bool(self._problems)
            self._must_resync |= self._ticks % _INTERVALS_PER_RESYNC == 0
            self._is_time_to_compare = True

    def _turn(self) -> float:
        """Gives how long there is until the next."""
        if self._books is None:
            self._target.reload()
            self._books, self._must_resync = Books(self._post.destination, self._options.adopt), True
            if self._enforcer:
                self._enforcer.books = self._books
        if self._enforcer and time.monotonic() >= self._enforcer.reread_at:
            self._enforcer.rereading()
            self._must_load = True
        is_busy = self._must_load
        if self._must_load:
            self._load(self._books)
            self._must_load = False
        if enforcer := self._enforcer:
            is_busy |= self._enforce(enforcer)
        self._tell_status(self._books)

        now = time.monotonic()
        if self._books.is_saved and not self._journal.has_announcements:
            self._unsaved_since = None
        elif self._post.destination.state_file or not is_busy or now - (self._unsaved_since or now) > _SAVED_WITHIN:
            self._save()
        else:
            self._unsaved_since = self._unsaved_since or now
        soonest = (
            min(self._next_tick, enforcer.agenda.next_due, enforcer.reread_at, self._expand_at)
            if enforcer
            else self._next_tick
        )
        return max(0, min(soonest - time.monotonic(), _LULL if self._unsaved_since else _LOOK_AT_LOCK))

    def _enforce(self, enforcer: Enforcer) -> bool:
        began, due = time.monotonic(), enforcer.agenda.take(time.monotonic())
        if self._must_resync:
            self._target.kinds(afresh=self._ticks > 0)
            enforcer.run(None)
            self._must_resync = False
            self._to_compare = self._to_compare or (list(enforcer.desired.graph.resources) if self._ticks else [])
        elif due or not (self._is_time_to_compare and self._to_compare):
            enforcer.run(due)
            if not due:
                return False
        else:
            # A changed mutating webhook shows only in a full comparison, which is too dear to do all at once.
            self._is_time_to_compare = False
            enforcer.run(self._to_compare[:_COMPARED_PER_INTERVAL], refresh=True)
            del self._to_compare[:_COMPARED_PER_INTERVAL]
        seconds, objects = time.monotonic() - began, len(enforcer.desired.graph.resources)
        self._journal.say("cycle", f"A cycle took {seconds:.3f}s.", "debug", seconds=seconds, objects=objects)
        return True

    def _load(self, books: Books) -> None:
        try:
            source, self._unfetched = self._post.feed.read(self._latest), ()
        except SourceError as error:
            source, self._unfetched = None, error.problems
        self._journal.problems("feed", self._unfetched)
        if (source := source or (self._latest if self._must_retry else None)) is None:
            return
        try:
            self._adopt(source, books)
            self._problems = ()
        except (InputError, SourceError, UsageError) as error:
            self._problems = error.problems
        self._latest, self._must_retry = source, False
        self._journal.problems("source", self._problems, "" if source.is_on_disk else source.commit)
        if self._enforcer is None and not source.is_on_disk:
            # After a restart, the record still knows the last good commit.
            with suppress(InputError, SourceError, UsageError):
                last = max(record.revision.commit for record in books.records.by_instance.values())
                if last and (good := at_commit(source, last, self._post.first.workshop)):
                    self._adopt(good, books)

    def _adopt(self, source: Source, books: Books) -> None:
        post, enforcer, config = self._post, self._enforcer, read_config(source)
        if any(getattr(config, name) != getattr(post.first.config, name) for name in _FIXED):
            raise UsageError("gitops.yaml now names another project or target. Restart the watcher to use it.")
        earlier = enforcer.cycle.project if enforcer else post.first
        workshop = replace(post.first.workshop, memo=Memo(earlier.workshop.memo), fetched={})
        project = reaching_its_bases(
            Project(source, config, self._options, workshop, earlier.scan if enforcer else None)
        )
        cycle = Cycle(project, post.destination, self._on_event, post.inbox.stop)

        def expand() -> Desired:
            return cycle.expand(
                books, earlier=enforcer.desired if enforcer else None, read=partial(self._note_inputs, project.source)
            )

        try:
            desired = expand()
        except InputError as error:
            if all(problem.reason != "UnknownKind" for problem in error.problems):
                raise
            self._target.kinds(afresh=True)
            desired = expand()
        books.open(instance.key for instance in desired.instances)
        books.revise(source)
        is_same = enforcer is not None and source is enforcer.cycle.project.source
        if not source.is_on_disk and not is_same:
            self._journal.say("revision", f"Applying {source.description}", commit=source.commit)
        for instance in desired.instances:
            self._journal.problems(f"App {instance.key.app}", instance.problems)
        if enforcer:
            self._must_resync |= config != earlier.config or _arrangement(desired) != _arrangement(enforcer.desired)
            enforcer.accept(cycle, desired)
        else:
            self._enforcer = Enforcer(cycle, desired, books, post.feed, post.inbox, self._journal, self._live)

    def _note_inputs(self, source: Source, expansion: Expansion) -> None:
        parts, now = expansion.parts, time.monotonic()
        values = (os.path.relpath(os.path.realpath(path), source.top) for path in self._options.values)
        self._post.feed.follow(source, {*(path for part in parts for path in part.files), *values})
        self._inputs = expansion.inputs
        intervals = [part.app.interval if part.app else Workshop().interval for part in parts if part.fetched]
        self._failed_loads = self._failed_loads + 1 if any(part.app and part.state == "failed" for part in parts) else 0
        retries = [pause_after(self._failed_loads + 1)] if self._failed_loads else []
        self._expand_at = now + min([*intervals, *retries], default=float("inf"))

    def _tell_status(self, books: Books) -> None:
        problems, attempted = [*self._problems, *self._unfetched], self._latest.commit if self._latest else ""
        if self._enforcer:
            self._enforcer.tell_status(problems, attempted)
        else:
            books.note(InstanceKey(), conditions_of({}, problems), attempted)
            self._journal.status(books.root)

    def _on_event(self, event: Event) -> None:
        if isinstance(event, Waiting) and self._journal.is_news(("waiting", event.id), event.message):
            self._journal.say("waiting", f"Waiting for {event.id}: {event.message}", id=str(event.id))
            with suppress(TargetError):
                self._save()

    def _save(self) -> None:
        if self._books:
            self._books.save()
        self._unsaved_since = None
        self._journal.announce(self._target, self._post.destination.project_name)


def _arrangement(desired: Desired) -> object:
    """Which App has what. When that changes, records change too, and a whole cycle sets them right."""
    if len(desired.instances) == 1:
        return None
    return [
        (one.key, one.state, one.path, one.creates_namespace, {r.id for r in one.resources})
        for one in desired.instances
    ]
