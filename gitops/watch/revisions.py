"""Loads each new revision, and keeps the errors of one that does not load."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from contextlib import suppress

from gitops.apps.expansion import Expansion
from gitops.core.structs import replace
from gitops.engine import Cycle
from gitops.errors import GitopsError, InputError, Problem, SourceError, UsageError
from gitops.events import Listener
from gitops.model import ObjectId
from gitops.project.config import Config, read_config
from gitops.project.inventory_store import InventoryStore
from gitops.project.loader import reaching_its_bases
from gitops.project.project import Project
from gitops.reconcile.desired import Desired
from gitops.sources.build_context import Memo
from gitops.sources.source import Source, at_commit
from gitops.watch.expiry import Expiry, expanded
from gitops.watch.pins import Pinning
from gitops.watch.reconciler import Reconciler
from gitops.watch.state import WatchState
from gitops.watch.supervisor import Supervisor, named_at_home


class Revisions:
    def __init__(self, state: WatchState, supervisor: Supervisor, listener: Listener) -> None:
        self._supervisor = supervisor
        self._state, self._listener, self._options = state, listener, state.first.options
        self._tip: Source | None = None  # The newest revision, even if it does not load.
        self._latest: Source | None = None  # That, or what a rollback has pinned. It may be broken.
        self._pinning = Pinning(state)
        self._good: tuple[Cycle, Desired] | None = None
        self._faults: Sequence[Problem] = ()
        self._unfetched: Sequence[Problem] = ()
        self._expiry = Expiry()
        self.inputs: Collection[ObjectId] = ()

    @property
    def problems(self) -> list[Problem]:
        return [*self._faults, *self._unfetched]

    @property
    def attempted(self) -> str:
        return self._latest.commit if self._latest else ""

    @property
    def expires_at(self) -> float:
        return min(self._expiry.at, self._supervisor.expires_at)

    def take_expiry(self) -> bool:
        return any([self._expiry.take(), self._supervisor.take_expiry()])

    def attend(self, reconciler: Reconciler | None) -> None:
        self._supervisor.attend(reconciler)

    def explain(self, error: GitopsError) -> Sequence[Problem]:
        return error.problems

    def load(self, store: InventoryStore, even_if_same: bool) -> tuple[Cycle, Desired] | None:
        recorder, before = self._state.recorder, self._good
        try:
            source, self._unfetched = self._state.source_watcher.read(self._tip), ()
        except SourceError as error:
            source, self._unfetched = None, error.problems
        recorder.problems("feed", self._unfetched)
        self._tip = source or self._tip
        source = self._tip and self._pinning.source(self._tip, store)
        if source is None or (source is self._latest and not even_if_same):
            return None
        try:
            self._good, self._faults = self._expand(source, store), ()
        except (InputError, SourceError, UsageError) as error:
            self._faults = error.problems
        recorder.problems("source", self._faults, "" if source.is_on_disk else source.commit)
        if self._good is None and not source.is_on_disk:
            # After a restart, the record still knows the last good commit.
            last = store.root.revision.commit or max(
                record.revision.commit for record in store.records.by_instance.values()
            )
            with suppress(InputError, SourceError, UsageError):
                if last and (good := at_commit(source, last, self._state.first.build)):
                    self._good = self._expand(good, store)
        self._latest = source
        return None if self._good is before else self._good

    def _expand(self, source: Source, store: InventoryStore) -> tuple[Cycle, Desired]:
        state, config = self._state, read_config(source)
        if self._tip is not None and source is not self._tip:
            config = config.under(self._todays_config(self._tip))
        if config.destination != state.first.config.destination:
            raise UsageError("gitops.yaml now names another project or target. Restart the watcher to use it.")
        earlier, old = (self._good[0].project, self._good[1]) if self._good else (state.first, None)
        pin, state.receivers = self._pinning.pin, config.notify
        options = replace(self._options, allow_delete=True) if pin and pin.allow_delete else self._options
        build = replace(state.first.build, memo=Memo(earlier.build.memo), fetched={})
        project = reaching_its_bases(Project(source, config, options, build, earlier.scan if old else None))
        cycle = Cycle(
            project,
            state.destination,
            self._listener,
            state.inbox.stop,
            trigger="rollback" if pin else "watch",
            is_watching=True,
        )
        expansions: list[Expansion] = []

        def read(expansion: Expansion) -> None:
            expansions.append(expansion)
            self._note_inputs(project, expansion)

        desired = expanded(cycle := self._supervisor.as_home(cycle), store, old, read)
        if (seated := self._supervisor.accept(cycle, expansions[-1])).cluster_ref != cycle.cluster_ref:
            desired = expanded(seated, store, old, read)
        cycle, desired = seated, replace(desired, inputs=frozenset(self.inputs))
        store.open(instance.key for instance in desired.instances)
        store.revise(source)
        if not source.is_on_disk and (old is None or source is not earlier.source):
            state.recorder.say("revision", f"Applying {source.description}", commit=source.commit)
        for instance in desired.instances:
            state.recorder.problems(instance.key.title, instance.problems)
        return cycle, desired

    def _todays_config(self, tip: Source) -> Config:
        first = self._state.first.config
        with suppress(InputError):
            if (config := read_config(tip)).destination == first.destination:
                return config
        return replace(first, allow_delete=(), notify=tuple(self._state.receivers))

    def _note_inputs(self, project: Project, expansion: Expansion) -> None:
        source, parts = project.source, expansion.parts
        values = (os.path.relpath(os.path.realpath(path), source.top) for path in self._options.values)
        # What only other clusters render has to be followed too.
        theirs = (*project.scan.files.values(), *project.units.paths) if any(project.layout.on_cluster) else ()
        self._state.source_watcher.follow(source, {*(path for part in parts for path in part.files), *values, *theirs})
        self.inputs = {*expansion.inputs, *named_at_home(project)}
        self._expiry.set_by(parts)
