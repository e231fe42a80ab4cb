"""Commits of a local Git repository, read from blobs with no checkout."""

from __future__ import annotations

import io
import os
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from gitops.errors import SourceError
from gitops.sources import limits
from gitops.sources.checkout import REDIRECTING_VARIABLES
from gitops.sources.tree import Entry, Stream, is_within

_SUBMODULE = "160000"
_MODES = {"040000": Entry.FOLDER, "120000": Entry.LINK, _SUBMODULE: Entry.FOLDER}
_FETCH_TIMEOUT, _STALL_TIMEOUT = 300, 30
_STREAMED_FROM = 4 * 2**20
_PASSING = re.compile(r"error: (5\d\d|429)|reset by peer|early EOF|Empty reply|hung up")


def without_credentials(text: str) -> str:
    return re.sub(r"(?<=://)(?!git@)[^/\s]*@", "", text)


class Repository:
    def __init__(
        self,
        top: Path,
        settings: Mapping[str, str] | None = None,
        environment: Mapping[str, str] | None = None,
        is_bare: bool = False,
    ) -> None:
        try:
            import git
        except ImportError:
            raise SourceError("Reading commits needs Git. Install it, and put it on PATH.") from None
        self.top = top
        self._pipe = threading.Lock()  # Blobs come down one pipe.
        self._git = git.Git(top.parent if is_bare else top)
        variables = dict(environment or {})
        if is_bare:
            variables["GIT_DIR"] = str(top)
        elif any(name in os.environ for name in REDIRECTING_VARIABLES):
            variables |= {
                "GIT_DIR": str(top / ".git" if os.path.exists(top / ".git") else top),
                "GIT_WORK_TREE": str(top),
            }
        first = int({**os.environ, **variables}.get("GIT_CONFIG_COUNT") or 0)
        for number, (key, value) in enumerate((settings or {}).items(), first):
            variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
            variables["GIT_CONFIG_COUNT"] = str(number + 1)
        self._git.update_environment(**variables)

    def close(self) -> None:
        with self._pipe:
            self._git.clear_cache()

    def find_commit(self, ref: str) -> str | None:
        status, output, errors = self.run("rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")
        if status > 1:
            raise SourceError(f"Git cannot read the repository: {errors}")
        return None if status else output

    def commit(self, ref: str) -> str:
        if (commit := self.find_commit(ref)) is None:
            raise SourceError(f"The repository {self.top} has no commit, branch or tag named {ref}.")
        return commit

    def is_shallow(self) -> bool:
        return self.output("rev-parse", "--is-shallow-repository") == "true"

    def root_commit(self, commit: str) -> str:
        return "" if self.is_shallow() else self.output("rev-list", "--first-parent", "--max-parents=0", commit)

    def ancestors(self, commit: str, most: int) -> list[str]:
        """Newest first. A shallow clone lacks the parents, but its commit still names them."""
        listed = self.output("rev-list", f"--max-count={most + 1}", commit).split()[1:]
        header = self.output("cat-file", "commit", commit).partition("\n\n")[0]
        return listed or [line.split()[1] for line in header.splitlines() if line.startswith("parent ")]

    def is_ancestor(self, older: str, newer: str) -> bool:
        return self.run("merge-base", "--is-ancestor", older, newer)[0] == 0

    def fetch(self, remote: str, flags: list[str], wanted: list[str]) -> str:
        """Gives Git's complaint, if any."""
        flags = ["--quiet", "--no-tags", "--no-recurse-submodules", "--no-write-fetch-head", *flags]
        status, _, errors = self.ask_remote("fetch", *flags, "--", remote, *wanted)
        self.close()
        return errors if status else ""

    def ask_remote(self, *arguments: str) -> tuple[int, str, str]:
        """No hook runs, since `core.hooksPath` may lead into the working tree."""
        settings = (
            *(f"core.hooksPath={os.devnull}", "core.fsmonitor=false", "gc.auto=0", "maintenance.auto=false"),
            *("http.lowSpeedLimit=1", f"http.lowSpeedTime={_STALL_TIMEOUT}", "protocol.ext.allow=never"),
        )
        for pause in (0.3, 1.0, None):
            status, output, errors = self.run(
                *(word for setting in settings for word in ("-c", setting)),
                *arguments,
                env={"GIT_TERMINAL_PROMPT": "0"},
                kill_after_timeout=_FETCH_TIMEOUT,
            )
            if not status or pause is None or not _PASSING.search(errors):
                break
            time.sleep(pause)
        return status, output, without_credentials(errors.strip() or f"git exited with {status}")

    def blob(self, digest: str) -> bytes:
        with self._pipe:
            return self._blob(digest)

    def _blob(self, digest: str) -> bytes:
        try:
            _, _, size, stream = self._git.stream_object_data(digest)
        except (ValueError, OSError):
            raise SourceError("the repository lacks this file's content") from None
        if size > limits.MAX_FILE_BYTES:
            # The next answer comes down the same pipe.
            while stream.read(2**20):
                pass
            raise SourceError(limits.TOO_LARGE)
        return bytes(stream.read())

    @contextmanager
    def stream(self, digest: str) -> Iterator[Stream]:
        """A large blob gets a pipe of its own."""
        try:
            with self._pipe:
                size = self._git.get_object_header(digest)[2]
        except (ValueError, OSError):
            raise SourceError("the repository lacks this file's content") from None
        if size <= _STREAMED_FROM:
            yield Stream(size, io.BytesIO(self.blob(digest)).read)
            return
        process = self._git.execute(["git", "cat-file", "blob", digest], as_process=True)
        assert process.proc is not None and process.proc.stdout is not None
        with process.proc:
            yield Stream(size, process.proc.stdout.read)

    def run(self, *arguments: str, **how: Any) -> tuple[int, str, str]:
        status, output, errors = self._git.execute(
            ["git", *arguments], with_extended_output=True, with_exceptions=False, **how
        )
        return status, os.fsdecode(output), errors

    def output(self, *arguments: str) -> str:
        status, output, errors = self.run(*arguments)
        if status:
            raise SourceError(f"git {arguments[0]} failed in {self.top}: {errors}")
        return output


class CommitTree:
    def __init__(
        self, repository: Repository, commit: str, mount: Callable[[str, str], CommitTree] | None = None
    ) -> None:
        """`mount` is given a submodule's path and commit, when that is first looked into."""
        self.repository, self.mount = repository, mount
        self._folders: dict[str, dict[str, Entry]] = {}
        self._digests: dict[str, str] = {}
        self._submodules: dict[str, CommitTree | None] = {}
        for row in repository.output("ls-tree", "-r", "-t", "-z", "--full-tree", commit).split("\0"):
            if row:
                details, _, path = row.partition("\t")
                mode, _, digest = details.split()
                folder, _, name = path.rpartition("/")
                self._folders.setdefault(folder, {})[name] = _MODES.get(mode, Entry.FILE)
                self._digests[path] = digest
                if mode == _SUBMODULE:
                    self._submodules[path] = None

    @property
    def submodules(self) -> dict[str, str]:
        """The commit of each, by its path."""
        return {path: self._digests[path] for path in self._submodules}

    def entries(self, folder: str) -> Mapping[str, Entry]:
        tree, folder = self._holding(folder)
        return tree._folders.get(folder, {})

    def read(self, file: str) -> bytes:
        tree, file = self._holding(file)
        return tree.repository.blob(tree._digests[file])

    def stream(self, file: str) -> AbstractContextManager[Stream]:
        tree, file = self._holding(file)
        return tree.repository.stream(tree._digests[file])

    def digest(self, file: str) -> str | None:
        tree, file = self._holding(file)
        return tree._digests[file]

    def link_target(self, link: str) -> str:
        return os.fsdecode(self.read(link))

    def is_ignored(self, path: str, entry: Entry) -> bool:
        return False

    def _holding(self, path: str) -> tuple[CommitTree, str]:
        for top, inner in self._submodules.items():
            if is_within(path, top):
                if self.mount is None:
                    raise SourceError("it is a submodule, which is not read here")
                inner = self._submodules[top] = inner or self.mount(top, self._digests[top])
                return inner._holding(path[len(top) + 1 :])
        return self, path
