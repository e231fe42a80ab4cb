"""Where new revisions come from: a local branch, files on disk, or a remote repository."""

from __future__ import annotations

import os
import re
import threading
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from gitops.core import processes, threads
from gitops.core.network import GIT_URL
from gitops.core.threads import Job
from gitops.engine.enforcement.inbox import Inbox
from gitops.engine.loop.source_watcher import SourceWatcher
from gitops.errors import SourceError, UsageError
from gitops.options import Options
from gitops.sources import checkout
from gitops.sources.build_context import BuildContext
from gitops.sources.remote.freshness import no_answer, with_last_fetch
from gitops.sources.remote.git import GitMirror
from gitops.sources.repository import Repository
from gitops.sources.scan import KUSTOMIZATIONS, SUFFIXES
from gitops.sources.source import Source, open_source, resolve_location, source_in, source_in_mirror
from gitops.watch.files import FileEvents

_DEBOUNCE, _LONGEST_DEBOUNCE = 0.1, 1.0
# A fetch is overdue after one interval, but never sooner than this.
_SHORTEST_FETCH, _FIRST_FETCH = 3.0, 5.0
_LATER_DEPTH = 30  # With the commits between two polls, the status can say how far behind an App is.
_ELAPSED = re.compile(r" after \d+ ms")  # It would make each failure look like a new one.


def open_source_watcher(location: str, options: Options, inbox: Inbox) -> SourceWatcher:
    if options.worktree and (options.ref or GIT_URL.match(location)):
        raise UsageError("--worktree follows the files on disk, so it takes no --ref and no URL.")
    if GIT_URL.match(location):
        return RemoteWatcher(location, options, inbox)
    named, place = resolve_location(location, options.path)
    top = checkout.find_repository(place)
    if top and not options.worktree and (options.ref or checkout.is_bare(top) or checkout.tracks(top, place)):
        return BranchWatcher(named, place, Repository(top), options, inbox)
    if options.ref:
        raise SourceError(f"{named} is not in a Git repository, so it has no commit {options.ref}.")
    return DiskWatcher(location, options, inbox)


class BranchWatcher(SourceWatcher):
    def __init__(self, named: str, place: Path, repository: Repository, options: Options, inbox: Inbox) -> None:
        self._named, self._place, self._repository, self._inbox = named, place, repository, inbox
        # The branch itself is followed, and not HEAD, which a checkout or a rebase moves.
        self._ref, self._offline = options.ref or "HEAD", options.offline
        if self._ref == "HEAD":
            status, self._ref, _ = repository.run("symbolic-ref", "--quiet", "HEAD")
            if status:
                raise UsageError(f"{named} is on no branch. Name one with --ref, or follow the files with --worktree.")
        self._name = self._ref.removeprefix("refs/heads/")
        self.description = (
            f"Following commits on {self._name}. Uncommitted edits are not applied (see --worktree), "
            "and a local repository is not fetched."
        )
        shared = Path(repository.top, repository.output("rev-parse", "--git-common-dir")).resolve()
        self._shared = str(shared)
        self._folders = {shared: False, shared / "refs": True, shared / "reftable": False}
        self._events = FileEvents(self._changed, inbox.on_warning, options.poll)
        self._events.follow(self._folders)

    def read(self, known: Source | None) -> Source | None:
        commit = self._repository.commit(self._ref)
        if known and known.commit == commit:
            return None
        description = f"{self._named} at {self._name} ({commit[:7]})"
        return source_in(self._repository, commit, self._place, description, BuildContext(self._offline))

    def follow(self, source: Source, files: Collection[str]) -> None:
        self._events.follow(self._folders)

    def on_push(self) -> None:
        self._inbox.source_changed()

    def close(self) -> None:
        self._events.close()
        self._repository.close()

    def _changed(self, path: str, is_folder: bool) -> None:
        folder, name = os.path.split(path)
        if not name.endswith(".lock") and (folder != self._shared or name == "packed-refs"):
            self._inbox.source_changed()


class DiskWatcher(SourceWatcher):
    description = "Following the files on disk."

    def __init__(self, location: str, options: Options, inbox: Inbox) -> None:
        self._location, self._path, self._inbox, self._offline = location, options.path, inbox, options.offline
        self.state_file = ""  # Our own writes to it are ignored.
        self._read: Collection[str] = ()
        self._root, self._reads_any_file = "", False
        self.last_event = time.monotonic()
        self._events = FileEvents(self._changed, inbox.on_warning, options.poll)
        self.follow(open_source(location, options.path), ())

    def read(self, known: Source | None) -> Source | None:
        latest = time.monotonic() + _LONGEST_DEBOUNCE
        while known and (pause := min(self.last_event + _DEBOUNCE, latest) - time.monotonic()) > 0:
            time.sleep(pause)
        return open_source(self._location, self._path, build=BuildContext(self._offline))

    def follow(self, source: Source, files: Collection[str]) -> None:
        """Links and shared bases lead to files outside the folder that is scanned."""
        self._root = str(source.top / source.folder)
        self._read = {f"{source.top}/{file}" for file in files}
        # With a chart, a kustomization or an Asset, any new file may be an input.
        self._reads_any_file = any(
            file.endswith(("Chart.yaml", *KUSTOMIZATIONS)) or not file.lower().endswith(SUFFIXES) for file in files
        )
        others = {Path(os.path.dirname(file)) for file in self._read if not file.startswith(f"{self._root}/")}
        self._events.follow({**dict.fromkeys({*others, source.top / source.root}, False), Path(self._root): True})

    def on_push(self) -> None:
        self._inbox.source_changed()

    def close(self) -> None:
        self._events.close()

    def _changed(self, path: str, is_folder: bool) -> None:
        within = path.removeprefix(self._root)
        could_be_read = is_folder or path.lower().endswith(SUFFIXES) or self._reads_any_file
        is_new_input = (could_be_read and "/." not in within) or within.endswith("/.gitignore")
        is_ours = "/.gitops" in within or (self.state_file and path.startswith(self.state_file))
        if not is_ours and (path in self._read or is_new_input):
            self.last_event = time.monotonic()
            self._inbox.source_changed()


class RemoteWatcher(SourceWatcher):
    """Fetches on a thread of its own, so that a slow remote delays no repair."""

    def __init__(self, url: str, options: Options, inbox: Inbox) -> None:
        self._options, self._inbox = options, inbox
        self._fetcher, self._reader = GitMirror(url), GitMirror(url)
        self.description = f"Polling {self._reader.url} every {options.interval:g}s."
        self._pushed, self._is_closed = threading.Event(), False
        self._commit, self._failure, self._fetched_at = "", "", None
        resolve_location(url, options.path)
        with suppress(SourceError):
            self._commit = self._fetcher.resolve(options.ref, offline=True)[0]
            self._fetched_at = self._fetcher.fetched_at
        # With a commit in the cache, a server that hangs must not keep the watcher from starting.
        fetch = Job("fetch", self._fetch)
        while not fetch.wait(_FIRST_FETCH) and not self._commit:
            pass
        if not fetch.is_done:
            self._failure = no_answer(self._reader.url)
        elif not self._commit:
            fetch.result()
            raise SourceError(self._failure)
        self._fetcher.depth = _LATER_DEPTH
        threads.start("poll", self._poll, fetch)

    @property
    def failure(self) -> str:
        return self._failure and with_last_fetch(self._failure, self._fetched_at)

    @property
    def fetched_at(self) -> float | None:
        return self._fetched_at

    def read(self, known: Source | None) -> Source | None:
        if known and known.commit == self._commit:
            return None
        return source_in_mirror(
            self._reader, self._commit, self._options.ref, self._options.path, BuildContext(self._options.offline)
        )

    def follow(self, source: Source, files: Collection[str]) -> None:
        """A commit contains every file, so there is nothing more to watch."""

    def on_push(self) -> None:
        self._pushed.set()

    def close(self) -> None:
        self._is_closed = True
        self._pushed.set()
        self._reader.repository.close()

    def _poll(self, fetch: Job[None]) -> None:
        while not self._is_closed:
            if not fetch.wait(max(self._options.interval, _SHORTEST_FETCH)):
                self._report(self._commit, self._failure or no_answer(self._reader.url))
                fetch.wait(threading.TIMEOUT_MAX)
            fetch.result()
            self._pushed.wait(self._options.interval)
            self._pushed.clear()
            if not self._is_closed:
                fetch = Job("fetch", self._fetch)

    def _fetch(self) -> None:
        try:
            commit = self._fetcher.resolve(self._options.ref, self._options.offline)[0]
        except (SourceError, OSError) as error:
            # A fetch that is killed at shutdown is no failure. With no commit yet, start-up needs the error.
            if not (self._commit and processes.stopping.is_set()):
                self._report(self._commit, _ELAPSED.sub("", str(error)))
        else:
            self._fetched_at = self._fetched_at if self._options.offline else time.time()
            self._report(commit, "")

    def _report(self, commit: str, failure: str) -> None:
        if (commit, failure) != (self._commit, self._failure):
            self._commit, self._failure = commit, failure
            self._inbox.source_changed()
