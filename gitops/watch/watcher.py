"""The watcher process: it stands by until it has the lock, and then leads until it is stopped or loses the lock."""

from __future__ import annotations

import os
import threading
from contextlib import closing

from gitops.core.background import Background
from gitops.core.structs import replace
from gitops.engine.cycle import Cycle
from gitops.engine.enforcement.event_recorder import EventRecorder
from gitops.engine.enforcement.inbox import Inbox
from gitops.engine.fleet import Fleet
from gitops.engine.loop.control_loop import ControlLoop
from gitops.engine.loop.revisions import Revisions
from gitops.engine.loop.state import LOCK_CHECK_INTERVAL, WatchState, leading
from gitops.engine.loop.supervisor import Supervisor
from gitops.engine.only import check_only
from gitops.engine.registry import ClusterRegistry
from gitops.errors import InputError, LockedError, TargetError, WrongClusterError
from gitops.events import Began, Event, Listener, Remark, silent
from gitops.model import ObjectId
from gitops.options import Options
from gitops.project.config import Config, last_good_config, read_config
from gitops.project.destination import HOW_TO_USE_A_CLUSTER, open_destination
from gitops.project.loader import build_context_for, check_names
from gitops.project.project import Project
from gitops.reconcile.target import Informer, Lock
from gitops.sources.build_context import BuildContext
from gitops.sources.remote.git import GitMirror
from gitops.sources.source import Source
from gitops.watch.liveness import start_probing
from gitops.watch.source_watchers import DiskWatcher, open_source_watcher

_HISTORY_SEARCHED = 50  # Commits.


class Watcher:
    def __init__(self, location: str, options: Options, given: Listener) -> None:
        check_names(options)
        mutex, inbox = threading.RLock(), Inbox()

        def listener(event: Event) -> None:
            with mutex:
                given(event)

        source_watcher = open_source_watcher(location, options, inbox)
        try:
            source = source_watcher.read(None)
            assert source is not None
            build = replace(build_context_for(options, listener), background=Background(inbox.on_late_finish))
            first = Project(source, _first_config(location, source, build), options, build)
            destination = open_destination(first, inbox.urgent)
        except BaseException:
            source_watcher.close()
            raise
        if isinstance(source_watcher, DiskWatcher) and destination.state_file:
            source_watcher.state_file = os.path.realpath(destination.state_file)
        recorder = EventRecorder(listener)
        self.state = WatchState(location, first, destination, source_watcher, inbox, recorder, first.config.notify)
        inbox.triggers[self.state.push_id] = source_watcher.on_push

    def stop(self) -> None:
        self.state.inbox.halt()

    def run(self) -> None:
        state, destination, listener = self.state, self.state.destination, self.state.recorder.listener
        listener(Began(state.first.source.description, destination.description))
        listener(Remark(state.source_watcher.description))
        if destination.is_default:
            listener(Remark(f"No cluster is changed. {HOW_TO_USE_A_CLUSTER}"))
        registry = ClusterRegistry(destination, state.first, None)
        with closing(state.source_watcher), closing(destination.target), closing(registry):
            # An error at start-up is more likely a mistake than an outage, so it ends the run.
            state.inbox.take(0)
            state.load_store(for_update=True)
            registry.load()
            if state.first.only:
                fleet = Fleet(Cycle(state.first, destination, silent, state.inbox.stop), registry)
                check_only(state.first, registry, fleet.layout)
            start_probing(state)
            with closing(Supervisor(state, registry)) as supervisor:
                while not state.inbox.stop.is_set():
                    self._try_to_lead(supervisor)
                    state.inbox.stop.wait(LOCK_CHECK_INTERVAL)

    def _try_to_lead(self, supervisor: Supervisor) -> None:
        state, project, shard = self.state, self.state.destination.project_name, self.state.options.shard[0]
        try:
            with leading(state, f"{project}.shard-{shard}" if shard else project) as (lock, informer):
                state.is_standby = False
                self._report_role(
                    True, "Nothing will be written." if state.options.read_only else "This replica leads."
                )
                supervisor.registry.load()
                if shard:
                    self._relay(Revisions(state, supervisor, silent), lock, informer)
                else:
                    ControlLoop(state, lock, informer, lambda listener: Revisions(state, supervisor, listener)).run()
        except WrongClusterError:
            raise
        except TargetError as error:
            if not state.inbox.stop.is_set():
                self._stand_by(supervisor, error)

    def _relay(self, revisions: Revisions, lock: Lock, informer: Informer) -> None:
        """The loop of every shard but shard 0. It loads revisions for its clusters, and skips the home cluster."""
        state, inbox, next_tick = self.state, self.state.inbox, 0.0
        inbox.fingerprints = fingerprints = dict[ObjectId, str]()
        while not inbox.stop.is_set():
            updates = inbox.take(LOCK_CHECK_INTERVAL if next_tick else 0)
            lock.check()
            fingerprints |= updates.objects
            is_tick = state.clock.monotonic() >= next_tick
            is_stale = revisions.take_expiry() or updates.render or bool(updates.objects)
            if is_tick or is_stale or updates.source or updates.target:
                next_tick = state.clock.monotonic() + state.options.interval
                state.destination.target.reload()
                even_if_same = is_stale or (is_tick and bool(revisions.problems))
                revisions.load(state.load_store(for_update=False), even_if_same, lambda render: render())
                state.cluster.problems = revisions.problems
                informer.follow({*revisions.inputs, state.overrides_id, state.push_id})
            revisions.after_step(None)
            state.is_ready = True

    def _stand_by(self, supervisor: Supervisor, error: TargetError) -> None:
        """If the home cluster is only unreachable, the other clusters keep running at the last revision."""
        # A standby must report ready, because a rolling update waits for that before it stops the leader.
        is_standby = self.state.is_standby = self.state.is_ready = isinstance(error, LockedError)
        self.state.cluster.failure = () if is_standby else error.problems
        if is_standby:
            self.state.cluster.problems = ()
            supervisor.close()
        self._report_role(False, f"Standing by. {error.summary if isinstance(error, LockedError) else error}")
        self.state.recorder.reachability(self.state.outage if is_standby else error.problems)

    def _report_role(self, is_leader: bool, message: str) -> None:
        self.state.is_leader = is_leader
        if self.state.recorder.has_changed("role", is_leader):
            self.state.recorder.emit("leader", message, leader=is_leader)


def _first_config(location: str, source: Source, build: BuildContext) -> Config:
    """If the newest commit has a broken gitops.yaml, an earlier one says where to find the last good commit."""
    try:
        return read_config(source)
    except InputError:
        if source.is_on_disk:
            raise
    if source.url and not build.offline:
        GitMirror(location).deepen(source.commit, _HISTORY_SEARCHED)
    return last_good_config(source, build)
