"""Runs while this watcher is the leader: reads its inbox, and decides which cycle runs next."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import suppress

from gitops.errors import LockedError, StorageError, TargetError
from gitops.events import Event, Listener, Waiting
from gitops.inventory.overrides import overrides_id
from gitops.model import InstanceKey, ObjectId
from gitops.project.inventory_store import InventoryStore
from gitops.reconcile.health.app_status import conditions_of
from gitops.reconcile.target import Informer, Lock
from gitops.watch.inbox import News
from gitops.watch.reconciler import Reconciler
from gitops.watch.revision_source import RevisionSource
from gitops.watch.state import Enforced, WatchState
from gitops.watch.work_queue import pause_after

_INTERVALS_PER_RESYNC = 20
_COMPARED_PER_INTERVAL = 50
_LOOK_AT_LOCK, _LONGEST_RETRY = 1.0, 5.0
# What a cycle leaves to be saved promises nothing new. It waits for a lull, but not for ever.
_LULL, _SAVED_WITHIN = 0.25, 5.0


class ControlLoop:
    def __init__(
        self, state: WatchState, lock: Lock, live: Informer, revisions: Callable[[Listener], RevisionSource]
    ) -> None:
        self._state, self._lock, self._live, self._recorder = state, lock, live, state.recorder
        self._target, self._options = state.destination.target, state.first.options
        self._store: InventoryStore | None = None
        self._reconciler: Reconciler | None = None
        self._revisions = revisions(self._on_event)
        self._must_load, self._must_resync, self._must_retry = True, True, False
        self._overrides_id = overrides_id(state.destination.project_name, state.first.record_namespace)
        self._must_reread_overrides = False
        self._to_compare: list[ObjectId] = []
        self._is_time_to_compare = False
        self._ticks, self._next_tick = 0, time.monotonic() + self._options.interval
        self._unsaved_since: float | None = None

    def run(self) -> None:
        try:
            self._run()
        finally:
            self._state.enforcing.pop(self, None)

    def _run(self) -> None:
        inbox, failures, timeout = self._state.inbox, 0, 0.0
        while not inbox.stop.is_set():
            self._note(inbox.take(timeout))
            self._lock.check()
            try:
                timeout, failures = self._turn(), 0
                self._state.is_ready = True
                self._recorder.reachability(())
            except LockedError:
                raise
            except TargetError as error:
                if isinstance(error, StorageError):
                    self._store = None
                # A retry that gave way to news has not failed.
                if (failures := failures + 1) > 1 or not inbox.urgent.is_set():
                    self._state.is_ready = False
                    self._recorder.reachability(self._revisions.explain(error))
                    inbox.stop.wait(pause_after(failures, _LONGEST_RETRY) / 2)
                timeout = 0
        with suppress(TargetError):
            self._save()

    def _note(self, news: News) -> None:
        self._must_load |= news.source
        if news.target:
            self._store, self._must_load = None, True
        if self._overrides_id in news.sightings:
            self._must_reread_overrides = self._must_load = True
        for complaint in news.complaints:
            if self._recorder.is_news(complaint, True):
                self._recorder.say("warning", complaint, "warning")
        if self._reconciler:
            for id, fingerprint in news.sightings.items():
                self._reconciler.sighted(id, fingerprint)
        if self._revisions.take_expiry() or any(id in self._revisions.inputs for id in news.sightings):
            self._must_load, self._must_retry = True, True
        if time.monotonic() >= self._next_tick:
            self._ticks = self._ticks + 1
            self._next_tick = time.monotonic() + self._options.interval
            # File events can be lost without a sign, and a revision can have failed for what the cluster lacked.
            self._must_load = True
            self._must_retry = self._must_retry or bool(self._revisions.problems)
            self._must_resync |= self._ticks % _INTERVALS_PER_RESYNC == 0
            self._is_time_to_compare = True

    def _turn(self) -> float:
        """Gives how long there is until the next."""
        if self._store is None:
            self._target.reload()
            self._store = InventoryStore(self._state.destination, self._options.adopt)
            self._must_resync = True
            if self._reconciler:
                self._reconciler.store = self._store
        if self._must_reread_overrides:
            self._store.reread_overrides()
            self._must_reread_overrides = False
        if self._reconciler and time.monotonic() >= self._reconciler.reread_at:
            self._reconciler.rereading()
            self._must_load = True
        is_busy = self._must_load
        if self._must_load:
            self._load(self._store)
        if reconciler := self._reconciler:
            is_busy |= self._enforce(reconciler)
        self._tell_status(self._store)

        now = time.monotonic()
        if self._store.is_saved and not self._recorder.has_announcements:
            self._unsaved_since = None
        elif self._state.destination.state_file or not is_busy or now - (self._unsaved_since or now) > _SAVED_WITHIN:
            self._save()
        else:
            self._unsaved_since = self._unsaved_since or now
        soonest = (
            min(self._next_tick, reconciler.queue.next_due, reconciler.reread_at, self._revisions.expires_at)
            if reconciler
            else self._next_tick
        )
        return max(0, min(soonest - time.monotonic(), _LULL if self._unsaved_since else _LOOK_AT_LOCK))

    def _enforce(self, reconciler: Reconciler) -> bool:
        began, due = time.monotonic(), reconciler.queue.take(time.monotonic())
        if self._must_resync or reconciler.has_news_from_outside:
            self._target.kinds(afresh=self._must_resync and self._ticks > 0)
            reconciler.run(None)
            self._must_resync = False
            self._to_compare = self._to_compare or (list(reconciler.desired.graph.resources) if self._ticks else [])
        elif due or not (self._is_time_to_compare and self._to_compare):
            reconciler.run(due)
            if not due:
                return False
        else:
            # A changed mutating webhook shows only in a full comparison, which is too dear to do all at once.
            self._is_time_to_compare = False
            reconciler.run(self._to_compare[:_COMPARED_PER_INTERVAL], refresh=True)
            del self._to_compare[:_COMPARED_PER_INTERVAL]
        seconds, objects = time.monotonic() - began, len(reconciler.desired.graph.resources)
        self._recorder.say("cycle", f"A cycle took {seconds:.3f}s.", "debug", seconds=seconds, objects=objects)
        return True

    def _load(self, store: InventoryStore) -> None:
        state, loaded = self._state, self._revisions.load(store, even_if_same=self._must_retry)
        self._must_load = self._must_retry = False
        if loaded and self._reconciler:
            self._must_resync |= self._reconciler.accept(*loaded)
        elif loaded:
            self._reconciler = Reconciler(*loaded, store, state.source_watcher, state.inbox, self._recorder, self._live)

    def _tell_status(self, store: InventoryStore) -> None:
        problems, attempted = self._revisions.problems, self._revisions.attempted
        self._state.problems = problems
        if self._reconciler:
            self._state.enforcing[self] = Enforced(
                self._reconciler.cycle, self._reconciler.desired, self._recorder.recent
            )
            self._reconciler.tell_status(problems, attempted)
            self._revisions.attend(self._reconciler)
        elif not self._recorder.cluster:
            store.note({InstanceKey(): conditions_of({}, problems)}, attempted, [InstanceKey()])
            self._recorder.status(store.root)

    def _on_event(self, event: Event) -> None:
        if isinstance(event, Waiting) and self._recorder.is_news(("waiting", event.id), event.message):
            id = self._recorder.shown(event.id)
            self._recorder.say("waiting", f"Waiting for {id}: {event.message}", id=str(id))
            with suppress(TargetError):
                self._save()

    def _save(self) -> None:
        if self._store:
            self._store.save()
        self._unsaved_since = None
        self._recorder.announce(self._target, self._state.destination.project_name)
