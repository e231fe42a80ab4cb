"""Takes up the pin that `gitops rollback` leaves, and ends it at the next commit."""

from __future__ import annotations

from gitops.core.structs import replace
from gitops.errors import SourceError
from gitops.inventory.overrides import Pin, replace_pin
from gitops.project.inventory_store import InventoryStore
from gitops.sources.remote.git_mirror import GitMirror
from gitops.sources.source import Source, at_commit
from gitops.watch.state import WatchState


class Pinning:
    def __init__(self, state: WatchState) -> None:
        self._state = state
        self.pin: Pin | None = None
        self._source: Source | None = None

    def source(self, tip: Source, store: InventoryStore) -> Source:
        """The one to enforce."""
        pin, recorder = store.overrides.pin, self._state.recorder
        # Files on disk may differ from the commit that they are checked out from.
        is_at_tip = pin is not None and pin.commit == tip.commit and not (tip.is_on_disk and _has_edits(tip))
        if pin and not pin.refusal and (pin.over not in ("", tip.commit) or is_at_tip):
            self._answer(pin, None, store)
        elif pin and not pin.refusal:
            try:
                if self._source is None or self.pin is None or self.pin.since != pin.since:
                    self._source = self._open(tip, pin.commit)
                    recorder.say("pin", f"{pin}.", commit=pin.commit)
                self.pin = pin
                if not pin.over:
                    self._answer(pin, replace(pin, over=tip.commit), store)
                return self._source
            except SourceError as error:
                self._answer(pin, replace(pin, refusal=str(error)), store)
        if self.pin:
            recorder.say("pin", "The rollback has ended.", commit=None)
        self.pin = self._source = None
        return tip

    def _open(self, tip: Source, commit: str) -> Source:
        build = self._state.first.build
        if tip.url and not tip.repository.find_commit(commit):
            GitMirror(self._state.location).resolve(commit, build.offline)
        if not (tip.in_git and tip.repository.find_commit(commit) and (source := at_commit(tip, commit, build))):
            raise SourceError(f"its source has no commit {commit[:7]}. Push that first")
        return source

    def _answer(self, old: Pin, new: Pin | None, store: InventoryStore) -> None:
        """The first shard answers for all."""
        if not self._state.first.options.shard[0]:
            replace_pin(self._state.destination.target, self._state.destination.project_name, old, new)
            store.reread_overrides()


def _has_edits(source: Source) -> bool:
    return bool(source.repository.output("--no-optional-locks", "status", "--porcelain", "--", source.start or "."))
