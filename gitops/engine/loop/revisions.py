"""Loads the revision that a watcher enforces: the newest, one that a rollback has pinned, or the last good one."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial

from gitops.apps.expansion import Expansion
from gitops.core.structs import replace
from gitops.engine.controller import Controller
from gitops.engine.cycle import Cycle
from gitops.engine.enforcement.enforcer import ENFORCING
from gitops.engine.loop.revision_source import Expiry, Offload, render_revision
from gitops.engine.loop.state import WatchState
from gitops.engine.loop.supervisor import Supervisor, inputs_at_home
from gitops.errors import GitopsError, InputError, Problem, SourceError, UsageError
from gitops.events import Listener
from gitops.inventory.history import load_failure
from gitops.inventory.overrides import Pin, edit_overrides, with_pin_replaced
from gitops.model import ObjectId
from gitops.project import provenance
from gitops.project.config import Config, read_config
from gitops.project.inventory_store import InventoryStore
from gitops.project.loader import with_outer_bases
from gitops.project.project import Project
from gitops.reconcile.desired import Desired
from gitops.sources.build_context import Memo
from gitops.sources.source import Source, open_commit


class Revisions:
    """The `RevisionSource` of the home cluster."""

    def __init__(self, state: WatchState, supervisor: Supervisor, listener: Listener) -> None:
        self._state, self._supervisor, self._listener = state, supervisor, listener
        self._tip: Source | None = None  # The newest revision, even if it does not load.
        self._pinned: tuple[Pin, Source] | None = None
        self._latest: Source | None = None  # The pinned revision if there is one, or else the tip.
        self._good: tuple[Cycle, Desired] | None = None
        self._load_errors: Sequence[Problem] = ()
        self._expiry = Expiry(state.clock)
        self.problems: Sequence[Problem] = ()
        self.inputs: Collection[ObjectId] = ()
        self.attempted = ""

    @property
    def expires_at(self) -> float:
        return min(self._expiry.at, self._supervisor.expires_at)

    def take_expiry(self) -> bool:
        return any([self._expiry.take(), self._supervisor.take_expiry()])

    def after_step(self, controller: Controller | None) -> None:
        self._supervisor.after_step()

    def report_failure(self, error: GitopsError) -> Sequence[Problem]:
        return error.problems

    def load(self, store: InventoryStore, even_if_same: bool, offload: Offload) -> tuple[Cycle, Desired] | None:
        before = self._good
        watcher = self._state.source_watcher
        failure = watcher.failure
        fetch_errors: Sequence[Problem] = SourceError(failure).problems if failure else ()
        try:
            self._tip = watcher.read(self._tip) or self._tip
        except SourceError as error:
            fetch_errors = error.problems
        self._state.recorder.problems("fetch", fetch_errors)
        source = self._tip and self._pinned_or(self._tip, store)
        if source and source is self._tip and failure and self._latest is None and _is_outdated(source, store):
            source = None
        if source and (source is not self._latest or even_if_same):
            self._load(source, store, offload)
        self.problems = [*self._load_errors, *fetch_errors]
        return None if self._good is before else self._good

    def _load(self, source: Source, store: InventoryStore, offload: Offload) -> None:
        self._state.newest_commit = source.commit
        try:
            self._good, self._load_errors = self._render(source, store, offload), ()
        except (InputError, SourceError, UsageError) as error:
            self._load_errors = error.problems
            store.add_history(load_failure(source, error.problems, self._state.clock.now()))
        self._state.broken_commit = source.commit if self._load_errors and not source.is_on_disk else ""
        self._state.recorder.problems("source", self._load_errors, "" if source.is_on_disk else source.commit)
        if self._good is None and not source.is_on_disk:
            # After a restart, the inventory still names the last good commit.
            with suppress(InputError, SourceError, UsageError):
                if last := max(revision.commit for revision in store.revisions):
                    self._good = self._render(open_commit(source, last, self._state.first.build), store, offload)
        self._latest, self.attempted = source, source.commit

    def _render(self, source: Source, store: InventoryStore, offload: Offload) -> tuple[Cycle, Desired]:
        state, config = self._state, read_config(source)
        if self._tip is not None and source is not self._tip:
            config = config.under(self._newest_config(self._tip))
        if config.destination != state.first.config.destination:
            raise UsageError("gitops.yaml now names another project or target. Restart the watcher to use it.")
        earlier, old = (self._good[0].project, self._good[1]) if self._good else (state.first, None)
        pin, state.receivers = self._pinned[0] if self._pinned else None, config.notify
        options = replace(state.options, allow_delete=True) if pin and pin.allow_delete else state.options
        build = replace(state.first.build, memo=Memo(earlier.build.memo), fetched={})
        project = with_outer_bases(Project(source, config, options, build, earlier.scan if old else None))
        home = self._supervisor.home
        alone = Cycle(
            project,
            state.destination,
            self._listener,
            state.inbox.stop,
            goes_back=pin is not None,
            trigger="rollback" if pin else "watch",
            run=ENFORCING,
            clock=state.clock,
            newer_commit=self._newer_commit(store),
            cluster_ref=home,
        )
        expansions: list[Expansion] = []

        def on_expanded(expansion: Expansion) -> None:
            expansions.append(expansion)
            self._watch_inputs(project, expansion)

        desired = offload(partial(render_revision, alone, store, old, on_expanded))
        # The revision may have added or removed a Cluster that points to the home cluster.
        if (cycle := self._supervisor.accept(alone, expansions[-1])).cluster_ref != home:
            desired = offload(partial(render_revision, cycle, store, old, on_expanded))
        store.ensure(instance.key for instance in desired.instances)
        if not cycle.newer_commit:
            store.set_revision(source)
        if not source.is_on_disk and (old is None or source is not earlier.source):
            verb = "Comparing with" if options.read_only else "Applying"
            state.recorder.emit("revision", f"{verb} {source.description}", commit=source.commit)
        for instance in desired.instances:
            state.recorder.problems(instance.key.title, instance.problems)
        return cycle, replace(desired, inputs=frozenset(self.inputs))

    def _newer_commit(self, store: InventoryStore) -> str:
        """The applied commit, if a local clone has been behind it since the start. A later force push is followed."""
        state, tip = self._state, self._tip
        if tip is None or tip.url or state.options.allow_older or state.has_caught_up:
            return ""
        newer = next((revision.commit for revision in store.revisions if provenance.is_behind(tip, revision)), "")
        state.has_caught_up = not newer
        return newer

    def _newest_config(self, tip: Source) -> Config:
        first = self._state.first.config
        with suppress(InputError):
            if (config := read_config(tip)).destination == first.destination:
                return config
        return replace(first, allow_delete=(), notify=tuple(self._state.receivers))

    def _watch_inputs(self, project: Project, expansion: Expansion) -> None:
        files = {path for app in expansion.apps for path in app.files}
        files |= {os.path.relpath(os.path.realpath(path), project.source.top) for path in project.options.values}
        if any(expansion.layout.on_cluster):
            # Other clusters may render files that the home cluster does not.
            files |= {*project.scan.files.values(), *project.roots.paths}
        self._state.source_watcher.follow(project.source, files)
        self.inputs = {*expansion.inputs, *inputs_at_home(project, expansion.layout)}
        self._expiry.reset(expansion)

    def _pinned_or(self, tip: Source, store: InventoryStore) -> Source:
        """Accepts the pin that `gitops rollback` has stored, and ends it at the next commit."""
        pin, recorder = store.overrides.pin, self._state.recorder
        # Files on disk may differ from the commit that they are checked out from.
        is_at_tip = pin is not None and pin.commit == tip.commit and not (tip.is_on_disk and _has_edits(tip))
        if pin and not pin.refusal and (pin.over not in ("", tip.commit) or is_at_tip):
            self._replace_pin(pin, None, store)
        elif pin and not pin.refusal:
            try:
                if self._pinned is None or self._pinned[0].since != pin.since:
                    self._pinned = pin, open_commit(tip, pin.commit, self._state.first.build)
                    recorder.emit("pin", f"{pin}.", commit=pin.commit)
                if not pin.over:
                    self._replace_pin(pin, replace(pin, over=tip.commit), store)
                return self._pinned[1]
            except SourceError as error:
                self._replace_pin(pin, replace(pin, refusal=f"{str(error).rstrip('.')}. Push that first"), store)
        if self._pinned:
            recorder.emit("pin", "The rollback has ended.", commit=None)
        self._pinned = None
        return tip

    def _replace_pin(self, old: Pin, new: Pin | None, store: InventoryStore) -> None:
        """Only shard 0 writes the pin."""
        if not self._state.options.shard[0]:
            home, edit = self._state.destination, partial(with_pin_replaced, old, new)
            edit_overrides(home.target, home.project_name, edit, self._state.clock.now())
            store.reload_overrides()


def _has_edits(source: Source) -> bool:
    return bool(source.repository.output("--no-optional-locks", "status", "--porcelain", "--", source.start or "."))


def _is_outdated(cached: Source, store: InventoryStore) -> bool:
    """Whether another run may have applied a newer commit than the cached one, which must then not be enforced."""
    applied = (revision for revision in store.revisions if revision.commit)
    return any(provenance.is_older(cached, each) or not cached.repository.find_commit(each.commit) for each in applied)
