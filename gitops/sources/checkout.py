"""Files on disk, and what Git knows about them.

This module runs `git` directly, because importing GitPython would double the time of a small run.
"""

from __future__ import annotations

import os
import posixpath
import subprocess
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from msgspec import Struct

from gitops.core import processes
from gitops.errors import SourceError
from gitops.sources import limits
from gitops.sources.tree import Entry, Stream, Tree, is_within, with_slash

# Git sets these when it runs a hook. They would point all our commands at the hook's repository.
REDIRECTING_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX", "GIT_COMMON_DIR")
_HEAD = ("rev-parse", "--quiet", "--verify", "HEAD")


class Checkout(Struct, frozen=True):
    commit: str  # Empty before the first commit.
    ignored: frozenset[str]
    absent: dict[str, set[str]]  # By folder, the names that Git tracks but has not checked out.


def find_repository(path: Path) -> Path | None:
    """Returns the top of the working tree, or the bare repository, at or above `path`."""
    found = next((folder for folder in (path, *path.parents) if _has_git(folder) or is_bare(folder)), None)
    if found is None or _has_git(found):
        return found
    # Anyone can commit a folder that looks like a bare repository, and Git would run the commands in its config.
    outer = next(filter(_has_git, found.parents), None)
    with suppress(FileNotFoundError):
        if outer and _tracked_files(outer, found):
            return outer
    return found


def is_bare(folder: Path) -> bool:
    return not _has_git(folder) and all(os.path.exists(folder / name) for name in ("HEAD", "objects", "refs"))


def inspect(top: Path, source: str) -> Checkout | None:
    """Returns None if Git is not installed, or if it ignores `source` itself."""
    try:
        head = _start(top, *_HEAD)
    except FileNotFoundError:
        return None
    others = _start(top, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    index = _start(top, "ls-files", "-z", "-t", "--stage")
    commit, ignored_paths, tracked = _finish(head, (0, 1)), _finish(others), _finish(index)
    ignored = frozenset(path.rstrip("/") for path in ignored_paths.split("\0") if path)
    # `ls-files` also lists a folder that only holds ignored files, so `check-ignore` confirms.
    is_listed = any(is_within(source, path) for path in ignored)
    if is_listed and _finish(_start(top, "check-ignore", "--", f"./{source}"), (0, 1)):
        return None
    absent: dict[str, set[str]] = {}
    for row in tracked.split("\0"):
        is_submodule = row[2:8] == "160000"
        if is_submodule or row.startswith("S"):  # S is skip-worktree, which a sparse checkout sets.
            path = row.partition("\t")[2]
            if not (_has_git(top / path) if is_submodule else os.path.lexists(top / path)):
                while not os.path.isdir(top / posixpath.dirname(path)):
                    path = posixpath.dirname(path)
                absent.setdefault(posixpath.dirname(path), set()).add(posixpath.basename(path))
    return Checkout(commit.strip(), ignored, absent)


def has_edits(top: Path, folder: str) -> bool:
    paths = f":(literal){folder or '.'}", ":(exclude)*.md", ":(exclude,glob)**/.*/**"
    with suppress(SourceError):
        return bool(_finish(_start(top, "--no-optional-locks", "status", "--porcelain", "--", *paths)))
    return False


def tracks(top: Path, path: Path) -> bool:
    """Whether the repository has a commit, and Git tracks any file at or below `path`."""
    try:
        commit = _finish(_start(top, *_HEAD), (0, 1))
    except FileNotFoundError:
        return False
    return bool((_tracked_files(top, path) or path == top) and commit)


def _tracked_files(top: Path, path: Path) -> str:
    return _finish(_start(top, "--literal-pathspecs", "ls-files", "--", str(path)))


def _has_git(folder: Path) -> bool:
    return os.path.isfile(folder / ".git") or os.path.exists(folder / ".git" / "HEAD")


def _start(top: Path, *arguments: str) -> processes.Child:
    environment = {name: value for name, value in os.environ.items() if name not in REDIRECTING_VARIABLES}
    command = ["git", "-c", "core.fsmonitor=false", "-C", str(top), *arguments]
    pipe = subprocess.PIPE
    return processes.start(command, processes.GIT, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, env=environment)


def _finish(process: processes.Child, ok_codes: tuple[int, ...] = (0,)) -> str:
    with process:
        try:
            output, errors = process.communicate(timeout=processes.GIT.seconds)
        except subprocess.TimeoutExpired:
            raise SourceError(f"Git did not read the repository in {processes.GIT.seconds:g} s.") from None
        finally:
            processes.end(process)
    if process.returncode not in ok_codes:
        raise SourceError(f"Git cannot read the repository: {errors.decode(errors='replace').strip()}")
    return os.fsdecode(output)


class FolderTree(Tree):
    def __init__(self, top: Path, checkout: Checkout | None = None) -> None:
        self._top = top
        self._checkout = checkout
        self._entries: dict[str, dict[str, Entry]] = {}
        self._ignore_files: dict[str, Any] = {}
        self.find_object_id: Callable[[str], str | None] = lambda _: None  # A review compares it with a commit.

    def object_id(self, path: str) -> str | None:
        return self.find_object_id(path)

    def entries(self, folder: str) -> Mapping[str, Entry]:
        if folder not in self._entries:
            try:
                with os.scandir(f"{self._top}/{folder}") as listing:
                    found = {item.name: entry for item in listing if (entry := _entry_of(item))}
            except OSError as error:
                raise SourceError(f"cannot list the folder: {error.strerror}") from None
            absent = self._checkout.absent.get(folder, ()) if self._checkout else ()
            self._entries[folder] = found | dict.fromkeys(absent, Entry.ABSENT)
        return self._entries[folder]

    def read_stored(self, file: str) -> bytes:
        try:
            # Most files are small, and `open` would make twice as many system calls.
            descriptor = os.open(f"{self._top}/{file}", os.O_RDONLY)
            try:
                if (size := os.fstat(descriptor).st_size) > limits.MAX_FILE_BYTES:
                    raise SourceError(limits.TOO_LARGE)
                data = os.read(descriptor, size + 1)
                while len(data) != size and (more := os.read(descriptor, 2**20)):
                    data += more
                return data
            finally:
                os.close(descriptor)
        except OSError as error:
            raise SourceError(f"cannot read the file: {error.strerror}") from None

    @contextmanager
    def stream_stored(self, file: str) -> Iterator[Stream]:
        try:
            opened = open(f"{self._top}/{file}", "rb", buffering=0)  # noqa: SIM115
        except OSError as error:
            raise SourceError(f"cannot read the file: {error.strerror}") from None
        with opened:
            yield Stream(os.fstat(opened.fileno()).st_size, opened.read)

    def link_target(self, link: str) -> str:
        path = self._top / link
        try:
            target = os.readlink(path)
        except OSError as error:
            raise SourceError(f"cannot read the link: {error.strerror}") from None
        if os.path.isabs(target) and Path(target).is_relative_to(self._top):
            target = os.path.relpath(target, path.parent)
        return target.replace(os.sep, "/")

    def is_ignored(self, path: str, entry: Entry) -> bool:
        if self._checkout:
            return path in self._checkout.ignored
        # Outside a repository there is no Git to ask. The nearest .gitignore with a matching pattern decides.
        folder = path
        while folder:
            folder = posixpath.dirname(folder)
            if self.entries(folder).get(".gitignore") is Entry.FILE:
                below = with_slash(path[len(folder) :].lstrip("/"), entry)
                if (ignored := self._ignore_file(folder).check_file(below).include) is not None:
                    return bool(ignored)
        return False

    def _ignore_file(self, folder: str) -> Any:
        from pathspec import GitIgnoreSpec

        if folder not in self._ignore_files:
            lines = self.read(posixpath.join(folder, ".gitignore")).decode("utf-8-sig", "replace").splitlines()
            try:
                self._ignore_files[folder] = GitIgnoreSpec.from_lines(lines)
            except ValueError as error:
                raise SourceError(f"the .gitignore above it is invalid: {error}") from None
        return self._ignore_files[folder]


def _entry_of(item: os.DirEntry[str]) -> Entry | None:
    if item.is_symlink():
        return Entry.LINK
    return Entry.FOLDER if item.is_dir() else Entry.FILE if item.is_file() else None
