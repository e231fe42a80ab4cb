"""The long run: stands by until it has the lock, and then leads until it is stopped or loses it."""

from __future__ import annotations

import os
import threading
from contextlib import closing
from functools import partial

from gitops.engine import NO_CLUSTER
from gitops.errors import LockedError, TargetError, WrongClusterError
from gitops.events import Began, Event, Listener, Remark, silent
from gitops.fleet.only import check_only
from gitops.fleet.registry import ClusterRegistry
from gitops.options import Options
from gitops.project.config import read_config
from gitops.project.destination import open_destination
from gitops.project.inventory_store import InventoryStore
from gitops.project.loader import build_context_for, check_names
from gitops.project.project import Project
from gitops.reconcile.target import Informer, Lock
from gitops.watch.control_loop import ControlLoop
from gitops.watch.event_recorder import EventRecorder
from gitops.watch.inbox import Inbox
from gitops.watch.relay import relay
from gitops.watch.revisions import Revisions
from gitops.watch.source_watchers import DiskWatcher, open_source_watcher
from gitops.watch.state import WatchState, one_loop
from gitops.watch.supervisor import Supervisor

_BETWEEN_TRIES = 1.0


class Watcher:
    def __init__(self, location: str, options: Options, given: Listener) -> None:
        check_names(options)
        guard, inbox = threading.RLock(), Inbox()

        def listener(event: Event) -> None:
            with guard:
                given(event)

        self._listener = listener
        source_watcher = open_source_watcher(location, options, inbox)
        try:
            source = source_watcher.read(None)
            assert source is not None
            first = Project(source, read_config(source), options, build_context_for(options, listener))
            self.state = WatchState(
                location,
                first,
                open_destination(first, inbox.urgent),
                source_watcher,
                inbox,
                EventRecorder(listener),
                receivers=first.config.notify,
            )
            if isinstance(source_watcher, DiskWatcher) and self.state.destination.state_file:
                source_watcher.state_file = os.path.realpath(self.state.destination.state_file)
        except BaseException:
            source_watcher.close()
            raise

    def stop(self) -> None:
        self.state.inbox.halt()

    def run(self) -> None:
        state, destination = self.state, self.state.destination
        self._listener(Began(state.first.source.description, destination.description))
        for remark in (
            state.source_watcher.remark,
            *([NO_CLUSTER.replace("was", "is")] if destination.is_default else []),
        ):
            self._listener(Remark(remark))
        with (
            closing(state.source_watcher),
            closing(destination.target),
            closing(ClusterRegistry(destination, state.first, None)) as registry,
        ):
            # What is wrong from the start is more likely a mistake than an outage, and ends the run.
            state.inbox.take(0)
            InventoryStore(destination, state.first.options.adopt)
            registry.load()
            check_only(state.first, registry, destroying=False)
            with closing(supervisor := Supervisor(state, registry)):
                self._lead(supervisor)

    def _lead(self, supervisor: Supervisor) -> None:
        state = self.state
        project = self.state.destination.project_name
        shard = self.state.first.options.shard[0]
        while not state.inbox.stop.is_set():
            try:
                one_loop(state, f"{project}.shard-{shard}" if shard else project, partial(self._serve, supervisor))
            except WrongClusterError:
                raise
            except TargetError as error:
                if not state.inbox.stop.is_set():
                    self._stand_by(supervisor, error)
            state.inbox.stop.wait(_BETWEEN_TRIES)

    def _serve(self, supervisor: Supervisor, lock: Lock, live: Informer) -> None:
        """The home cluster is the first shard's."""
        self._take_role(True, "This replica leads.")
        supervisor.registry.load()
        if self.state.first.options.shard[0]:
            relay(self.state, Revisions(self.state, supervisor, silent), lock, live)
        else:
            ControlLoop(self.state, lock, live, partial(Revisions, self.state, supervisor)).run()

    def _stand_by(self, supervisor: Supervisor, error: TargetError) -> None:
        """While the home cluster is only out of reach, the others go on at the last revision."""
        state = self.state
        # A standby is ready: a rolling update waits for that before it stops the leader.
        state.is_ready = isinstance(error, LockedError)
        if state.is_ready:
            supervisor.close()
        self._take_role(False, f"Standing by. {str(error).partition(' Try again')[0]}")
        state.recorder.reachability(() if state.is_ready else error.problems)

    def _take_role(self, is_leader: bool, message: str) -> None:
        if self.state.recorder.is_news("role", is_leader):
            self.state.recorder.say("leader", message, leader=is_leader)
