"""What Git knows of a working tree. It asks the `git` program: importing GitPython would double a small run's time."""

from __future__ import annotations

import os
import posixpath
import subprocess
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from gitops.errors import SourceError
from gitops.sources.tree import is_within

# Git exports these to hooks, where they would point every command at the hook's own repository.
REDIRECTING_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX", "GIT_COMMON_DIR")


class Checkout(Struct, frozen=True):
    commit: str  # Empty before the first commit.
    ignored: frozenset[str]
    absent: dict[str, set[str]]  # By folder: what is tracked, and deliberately not on disk.


def find_repository(path: Path) -> Path | None:
    """The top of the working tree, or the bare repository, at or above `path`."""
    found = next((folder for folder in (path, *path.parents) if _has_git(folder) or is_bare(folder)), None)
    if found is None or _has_git(found):
        return found
    # Anyone can commit a folder that looks like a bare repository, and Git would run the commands in its config.
    outer = next(filter(_has_git, found.parents), None)
    with suppress(FileNotFoundError):
        if outer and _finish(_start(outer, "--literal-pathspecs", "ls-files", "--", str(found))):
            return outer
    return found


def is_bare(folder: Path) -> bool:
    return not _has_git(folder) and all(os.path.exists(folder / name) for name in ("HEAD", "objects", "refs"))


def inspect(top: Path, source: str) -> Checkout | None:
    """None where Git is not installed, or ignores the source itself."""
    try:
        head = _start(top, "rev-parse", "--quiet", "--verify", "HEAD")
    except FileNotFoundError:
        return None
    others = _start(top, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    index = _start(top, "ls-files", "-z", "-t", "--stage")
    commit, ignored_paths, tracked = _finish(head, (0, 1)), _finish(others), _finish(index)
    ignored = frozenset(path.rstrip("/") for path in ignored_paths.split("\0") if path)
    if any(is_within(source, path) for path in ignored) and _is_ignored(top, source):
        return None
    absent: dict[str, set[str]] = {}
    for row in tracked.split("\0"):
        if row.startswith("S") or row[2:8] == "160000":
            path = row.partition("\t")[2]
            if not (_has_git(top / path) if row[2:8] == "160000" else os.path.lexists(top / path)):
                while not os.path.isdir(top / posixpath.dirname(path)):
                    path = posixpath.dirname(path)
                absent.setdefault(posixpath.dirname(path), set()).add(posixpath.basename(path))
    return Checkout(commit.strip(), ignored, absent)


def tracks(top: Path, place: Path) -> bool:
    """Whether there is a commit, and Git has any file at or below `place`."""
    try:
        head = _start(top, "rev-parse", "--quiet", "--verify", "HEAD")
    except FileNotFoundError:
        return False
    listed = _start(top, "--literal-pathspecs", "ls-files", "--", str(place))
    return all([_finish(head, (0, 1)), _finish(listed) or place == top])


def _is_ignored(top: Path, path: str) -> bool:
    """`ls-files` also lists a folder that merely has nothing but ignored files in it."""
    return bool(_finish(_start(top, "check-ignore", "--", f"./{path}"), (0, 1)))


def _has_git(folder: Path) -> bool:
    return os.path.isfile(folder / ".git") or os.path.exists(folder / ".git" / "HEAD")


def _start(top: Path, *arguments: str) -> subprocess.Popen[bytes]:
    environment = {name: value for name, value in os.environ.items() if name not in REDIRECTING_VARIABLES}
    command = ["git", "-c", "core.fsmonitor=false", "-C", str(top), *arguments]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, env=environment)


def _finish(process: subprocess.Popen[bytes], good: tuple[int, ...] = (0,)) -> str:
    output, errors = process.communicate()
    if process.returncode not in good:
        raise SourceError(f"Git cannot read the repository: {errors.decode(errors='replace').strip()}")
    return os.fsdecode(output)
