"""Runs while this watcher is the leader: turns events and timers into the steps of one cluster's controller."""

from __future__ import annotations

import gc
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from gitops.core import processes
from gitops.core.threads import Job
from gitops.engine.cycle import Cycle
from gitops.engine.enforcement.enforcer import Enforcer
from gitops.engine.enforcement.inbox import Updates
from gitops.engine.enforcement.watches import Watches
from gitops.engine.enforcement.work_queue import backoff
from gitops.engine.loop.revision_source import RevisionSource
from gitops.engine.loop.state import LOCK_CHECK_INTERVAL, Enforced, WatchState
from gitops.engine.rollout.pins import Pinner
from gitops.engine.rollout.wanted_pins import wanted_pins
from gitops.errors import LockedError, StorageError, TargetError
from gitops.events import Event, Listener, Waiting
from gitops.model import InstanceKey, ObjectId
from gitops.project.cluster_ref import HOME
from gitops.project.inventory_store import InventoryStore
from gitops.reconcile.desired import Desired
from gitops.reconcile.health.app_status import app_status_of, not_ready
from gitops.reconcile.target import Informer, Lock

_INTERVALS_PER_RESYNC = 20
_COMPARED_PER_INTERVAL = 50
_LONGEST_RETRY = 5.0
# New objects are in the inventory before they are created, so the save after a cycle can wait for an idle moment.
_IDLE, _SAVED_WITHIN = 0.25, 5.0
_MOST_UNCOLLECTED = 4  # Revisions.


class ControlLoop:
    def __init__(
        self, state: WatchState, lock: Lock, informer: Informer, revisions: Callable[[Listener], RevisionSource]
    ) -> None:
        self._state, self._lock, self._informer, self._recorder = state, lock, informer, state.recorder
        self._target, self._interval = state.destination.target, state.options.interval
        self._now = state.clock.monotonic
        self._store: InventoryStore | None = None
        self._enforcer: Enforcer | None = None
        self._newest: tuple[Cycle, Desired] | None = None  # The latest revision, without its pins.
        self._pinned_for: object = None
        self._revisions = revisions(self._on_event)
        self._must_load = self._must_resync = True
        self._must_render_again = self._must_reload_overrides = self._must_compare = False
        self._to_compare: list[ObjectId] = []
        self._ticks, self._next_tick = 0, self._now() + self._interval
        self._unsaved_since: float | None = None
        self._uncollected = 0

    def run(self) -> None:
        inbox, failures, timeout = self._state.inbox, 0, 0.0
        self._state.cluster.failure = ()
        try:
            while not inbox.stop.is_set():
                self._receive(inbox.take(timeout))
                self._lock.check()
                try:
                    timeout, failures = self._step(), 0
                    self._state.is_ready, self._state.cluster.failure = True, ()
                    self._recorder.reachability(self._state.outage)
                except LockedError:
                    raise
                except TargetError as error:
                    timeout, failures = 0, failures + 1
                    self._on_failure(error, failures)
            with suppress(TargetError):
                self._save()
        finally:
            self._state.cluster.enforced = None

    def _on_failure(self, error: TargetError, failures: int) -> None:
        if self._enforcer:
            self._enforcer.controller.tracker.restart_timeouts()
        if isinstance(error, StorageError):
            self._store = None
        # A request that was only interrupted by an urgent update has not failed.
        if not self._state.inbox.stop.is_set() and (failures > 1 or not self._state.inbox.urgent.is_set()):
            self._state.is_ready = False
            self._state.cluster.failure = self._revisions.report_failure(error)
            self._recorder.reachability(self._state.cluster.failure)
            self._state.inbox.stop.wait(backoff(failures, _LONGEST_RETRY) / 2)

    def _receive(self, updates: Updates) -> None:
        self._must_load |= updates.source
        if updates.target:
            self._store, self._must_load = None, True
        if self._state.overrides_id in updates.objects:
            self._must_reload_overrides = self._must_load = True
        for warning in updates.warnings:
            if self._recorder.has_changed(warning, True):
                self._recorder.emit("warning", warning, "warning")
        if self._enforcer:
            for id, fingerprint in updates.objects.items():
                self._enforcer.object_changed(id, fingerprint)
        if (
            self._revisions.take_expiry()
            or updates.render
            or any(id in self._revisions.inputs for id in updates.objects)
        ):
            self._must_load = self._must_render_again = True
        if self._now() >= self._next_tick:
            self._ticks, self._next_tick = self._ticks + 1, self._now() + self._interval
            # File events can get lost, and a revision that failed may load now that the cluster has changed.
            self._must_load = self._must_compare = True
            self._must_render_again |= bool(self._revisions.problems)
            if self._enforcer and any(
                each.pin and each.problems for each in self._enforcer.controller.desired.instances
            ):
                self._pinned_for = None
            self._must_resync |= self._ticks % _INTERVALS_PER_RESYNC == 0

    def _step(self) -> float:
        """Does the work that is due, and returns the seconds until the next step."""
        store = self._current_store()
        self._must_load |= bool(self._enforcer and self._enforcer.take_reread())
        if self._enforcer and self._enforcer.controller.take_new_kinds():
            self._must_load = self._must_render_again = True
        if is_busy := self._must_load:
            self._load(store)
            store = self._current_store()
        if self._has_new_pins(store):
            self._enforce()
        if enforcer := self._enforcer:
            is_busy |= self._run_cycle(enforcer)
        self._report_status(store := self._current_store())

        now = self._now()
        if store.is_saved and not self._recorder.has_cluster_events:
            self._unsaved_since = None
        elif self._state.destination.state_file or not is_busy or now - (self._unsaved_since or now) > _SAVED_WITHIN:
            self._save()
        else:
            self._unsaved_since = self._unsaved_since or now
        if self._uncollected and (not is_busy or self._uncollected > _MOST_UNCOLLECTED):
            self._uncollected = 0
            gc.collect()
        next_at = self._next_tick
        if enforcer:
            next_at = min(next_at, enforcer.next_due, self._revisions.expires_at)
        return max(0, min(next_at - self._now(), _IDLE if self._unsaved_since else LOCK_CHECK_INTERVAL))

    def _current_store(self) -> InventoryStore:
        if self._store is None:
            self._target.reload()
            self._store, self._must_resync = self._state.load_store(for_update=True), True
            self._state.cluster.store = self._store
            if self._enforcer:
                self._enforcer.controller.store = self._store
        if self._must_reload_overrides:
            self._store.reload_overrides()
            self._must_reload_overrides = False
        return self._store

    def _run_cycle(self, enforcer: Enforcer) -> bool:
        """False if nothing was due."""
        began, due = self._now(), enforcer.queue.take(self._now())
        if self._must_resync or enforcer.has_new_constraints:
            self._target.kinds(refresh=self._must_resync and self._ticks > 0)
            enforcer.step(None)
            self._must_resync = False
            self._to_compare = self._to_compare or (
                list(enforcer.controller.desired.graph.resources) if self._ticks else []
            )
        elif due or not (self._must_compare and self._to_compare):
            enforcer.step(due)
            if not due:
                return False
        else:
            # Only a dry run shows that a mutating webhook has changed. That is costly, so it is done in batches.
            self._must_compare = False
            enforcer.step(self._to_compare[:_COMPARED_PER_INTERVAL], refresh=True)
            del self._to_compare[:_COMPARED_PER_INTERVAL]
        seconds, objects = self._now() - began, len(enforcer.controller.desired.graph.resources)
        self._recorder.emit("cycle", f"A cycle took {seconds:.3f}s.", "debug", seconds=seconds, objects=objects)
        return True

    def _load(self, store: InventoryStore) -> None:
        # Cleared first, because updates that arrive during a slow render set them again.
        even_if_same, self._must_load, self._must_render_again = self._must_render_again, False, False
        try:
            loaded = self._revisions.load(store, even_if_same, self._offload)
        except TargetError:
            self._must_load, self._must_render_again = True, even_if_same or self._must_render_again
            raise
        if loaded:
            self._newest, self._pinned_for = loaded, None
            self._enforce()
        self._state.cluster.problems = self._revisions.problems

    def _pin_inputs(self, store: InventoryStore) -> tuple[object, ...]:
        assert self._newest is not None
        cycle, newest = self._newest
        rollbacks = store.overrides.rollbacks
        return wanted_pins(cycle, store, newest), rollbacks, rollbacks and store.overrides.approvals

    def _has_new_pins(self, store: InventoryStore) -> bool:
        return self._newest is not None and self._pin_inputs(store) != self._pinned_for

    def _pinned(self) -> Desired:
        assert self._newest is not None
        (cycle, newest), store = self._newest, self._current_store()
        store.ensure(newest.by_key)
        inputs, enforced = self._pin_inputs(store), self._enforcer.controller.desired if self._enforcer else None
        pin = partial(Pinner(cycle, store, newest, is_applying=True).pinned, enforced)
        desired = self._offload(pin) if any(inputs) else pin()
        self._pinned_for = inputs
        return desired

    def _enforce(self) -> None:
        assert self._newest is not None
        cycle, desired = self._newest[0], self._pinned()
        state, store = self._state, self._current_store()
        # The deployers of an entry point refer to each other, and so only the collector frees them.
        self._uncollected += cycle.project.entry_point is not None
        store.ensure(desired.by_key)
        if self._enforcer:
            self._must_resync |= self._enforcer.accept(cycle, desired)
        else:
            watches = Watches(self._informer, state.inbox, [state.overrides_id, state.push_id])
            self._enforcer = Enforcer(
                cycle, desired, store, state.inbox, watches, self._recorder, lambda: state.source_watcher.last_event
            )
        state.cluster.enforced = Enforced(cycle, desired, self._informer, self._recorder.recent)

    def _offload(self, render: Callable[[], Desired]) -> Desired:
        """Keeps enforcing the current revision for as long as the next one takes to render."""
        inbox, job = self._state.inbox, Job("render", render, self._state.inbox.urgent.set)
        while not job.wait(_IDLE):
            self._raise_if_stopping()
            self._receive(inbox.take(0))
            self._lock.check()
            if self._enforcer and not job.is_done:
                self._current_store()
                if self._run_cycle(self._enforcer):
                    self._save()
        self._raise_if_stopping()
        return job.result()

    def _raise_if_stopping(self) -> None:
        """A signal kills the renderers, and what they leave unrendered must not be recorded as broken."""
        if processes.stopping.is_set():
            self._state.inbox.halt()
        if self._state.inbox.stop.is_set():
            raise TargetError("The watcher is stopping.")

    def _report_status(self, store: InventoryStore) -> None:
        problems = self._revisions.problems
        if enforcer := self._enforcer:
            enforcer.report_status(problems, self._revisions.attempted)
            self._revisions.after_step(enforcer.controller)
            enforcer.controller.check_other_clusters()
        elif problems and not self._recorder.cluster:
            conditions = not_ready(problems[0].reason, str(problems[0]))
            store.set_conditions({InstanceKey(): conditions}, self._revisions.attempted, [InstanceKey()])
            self._recorder.status(store.root)
            self._recorder.commit_status(
                self._state.first, HOME, self._revisions.attempted, [app_status_of(store.root)]
            )

    def _on_event(self, event: Event) -> None:
        if not isinstance(event, Waiting):
            return
        if self._recorder.has_changed(("waiting", event.id), event.message):
            id = self._recorder.shown(event.id)
            self._recorder.emit("waiting", f"Waiting for {id}: {event.message}", id=str(id))
        # The pass may now last until its timeout.
        with suppress(TargetError):
            self._save()

    def _save(self) -> None:
        if self._store:
            self._store.save()
        self._unsaved_since = None
        self._recorder.send_cluster_events(self._target, self._state.destination.project_name)
