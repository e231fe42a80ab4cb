"""Reads commits of a local Git repository from its blobs, without a checkout."""

from __future__ import annotations

import io
import os
import re
import shutil
import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from gitops.core.processes import GIT, GIT_REMOTE, has_terminal, run_process
from gitops.core.wording import listed
from gitops.errors import SourceError, UnavailableError
from gitops.sources import checkout, limits
from gitops.sources.lfs_pointer import MAX_POINTER_BYTES, Pointer, pointer_in
from gitops.sources.recent_files import recent_files
from gitops.sources.tree import Entry, Stream, Tree, is_within

if TYPE_CHECKING:
    from git import Git

T = TypeVar("T")
_Strings = Mapping[str, str]

COMMIT_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_SUBMODULE, _LINK = "160000", "120000"
_MODES = {"040000": Entry.FOLDER, _LINK: Entry.LINK, _SUBMODULE: Entry.FOLDER}
_STALL_TIMEOUT = 30
_MOST_COUNTED = 2000  # Commits.
_STREAM_ABOVE_BYTES, _PREFETCHED_BYTES = 4 * 2**20, 256 * 2**20
_TRANSIENT = re.compile(r"error: (5\d\d|429)|reset by peer|early EOF|Empty reply|hung up")
_DEEPEN_FLAGS = ("--deepen=32", "--deepen=1024", "--unshallow")
_FETCH_HINT = "Fetch it, or check out the whole history (fetch-depth: 0, or GIT_DEPTH: 0)."


def without_credentials(text: str) -> str:
    return re.sub(r"(?<=://)(?!git@)[^/\s]*@", "", text)


class Repository:
    def __init__(
        self, top: Path, config: _Strings | None = None, environment: _Strings | None = None, is_bare: bool = False
    ) -> None:
        if shutil.which("git") is None:
            raise SourceError("Reading commits needs Git. Install it, and put it on PATH.")
        self.top = top
        self.repair: Callable[[], None] | None = None  # For a mirror: called once before a failed read is retried.
        self._pipe = threading.Lock()  # All blobs are read from one `git cat-file` pipe.
        self._prefetched: dict[str, bytes] = {}
        self._ancestry: dict[tuple[str, str], bool] = {}
        self._subjects: dict[str, str] = {}
        self._first_parents: tuple[str, dict[str, int]] = "", {}
        self._changed_paths: dict[tuple[str, str], list[str] | None] = {}
        self._folder = Path("/") if is_bare else top  # A mirror may be deleted at any time, with its parent.
        variables = dict(environment or {})
        if is_bare:
            variables["GIT_DIR"] = os.path.abspath(top)
        elif any(name in os.environ for name in checkout.REDIRECTING_VARIABLES):
            variables["GIT_DIR"] = str(top / ".git" if os.path.exists(top / ".git") else top)
            variables["GIT_WORK_TREE"] = str(top)
        first = int({**os.environ, **variables}.get("GIT_CONFIG_COUNT") or 0)
        for number, (key, value) in enumerate((config or {}).items(), first):
            variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
            variables["GIT_CONFIG_COUNT"] = str(number + 1)
        self._variables = variables

    @cached_property
    def _git(self) -> Git:
        """GitPython takes long to import, and most reviews need only the blobs that were prefetched."""
        from git import Git

        git = Git(self._folder)
        git.update_environment(**self._variables)
        return git

    def close(self) -> None:
        with self._pipe:
            if "_git" in vars(self):
                self._git.clear_cache()

    def find_commit(self, ref: str) -> str | None:
        def find() -> str | None:
            status, output, errors = self.run(
                "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}"
            )
            if status > 1:
                raise SourceError(f"Git cannot read the repository: {errors}")
            return None if status else output

        return self._repairing(find)

    def commit(self, ref: str) -> str:
        if (commit := self.find_commit(ref)) is None:
            raise SourceError(f"The repository {self.top} has no commit, branch or tag named {ref}.")
        return commit

    def is_shallow(self) -> bool:
        return self.shallow_file.exists()

    @cached_property
    def shallow_file(self) -> Path:
        """It lists the commits at which the history is cut off. Git is asked only if the layout is unusual."""
        folder = self.top if checkout.is_bare(self.top) else self.top / ".git"
        if (folder / "objects").is_dir():
            return folder / "shallow"
        return Path(self._folder, self.output("rev-parse", "--git-path", "shallow"))

    def root_commit(self, commit: str) -> str:
        return "" if self.is_shallow() else self.output("rev-list", "--first-parent", "--max-parents=0", commit)

    def ancestors(self, commit: str, most: int) -> list[str]:
        """Newest first. In a shallow clone, falls back to the parents that the commit object names."""
        listed = self.output("rev-list", f"--max-count={most + 1}", commit).split()[1:]
        if listed or not self.is_shallow():
            return listed
        header = self.output("cat-file", "commit", commit).partition("\n\n")[0]
        return [line.split()[1] for line in header.split("\n") if line.startswith("parent ")]

    def subject(self, commit: str) -> str:
        """Empty if the commit cannot be read."""
        if commit not in self._subjects:
            with suppress(SourceError):
                self._subjects[commit] = self.output("log", "-1", "--no-show-signature", "--format=%s", commit, "--")
        return self._subjects.get(commit, "")

    def commits_between(self, older: str, newer: str) -> int | None:
        """Along first parents, so that a merged branch counts as one. None if `older` is not found there."""
        if self._first_parents[0] != newer:
            self._first_parents = newer, {commit: number for number, commit in enumerate(self._lineage(newer))}
        return self._first_parents[1].get(older)

    def _lineage(self, commit: str) -> list[str]:
        """A shallow mirror may still have the commits of earlier fetches, beyond its boundary."""
        found = [commit]
        while len(found) < _MOST_COUNTED:
            status, listed, _ = self.run("rev-list", "--first-parent", f"--max-count={_MOST_COUNTED}", found[-1], "--")
            found += listed.split()[1:]
            header = "" if status else self.run("cat-file", "commit", found[-1])[1].partition("\n\n")[0]
            if not (parent := re.search(r"^parent (\w+)", header, re.MULTILINE)):
                break
            found.append(parent[1])
        return found

    def changed_paths(self, old: str, new: str) -> list[str] | None:
        """None if either commit is missing."""
        if (old, new) not in self._changed_paths:
            status, output, _ = self.run("diff-tree", "-r", "-z", "--name-only", old, new, "--")
            self._changed_paths = {key: paths for key, paths in self._changed_paths.items() if key[1] == new}
            self._changed_paths[old, new] = None if status else output.split("\0")[:-1]
        return self._changed_paths.get((old, new))

    def is_ancestor(self, older: str, newer: str) -> bool:
        return self.run("merge-base", "--is-ancestor", older, newer)[0] == 0

    def precedes(self, older: str, newer: str) -> bool:
        """Like `is_ancestor`, for the IDs of commits that are asked about again and again."""
        if older == newer or not (older and newer):
            return bool(older) and older == newer
        if (older, newer) not in self._ancestry:
            status = self.run("merge-base", "--is-ancestor", older, newer)[0]
            if status > 1:
                return False  # One of them may yet be fetched.
            self._ancestry[older, newer] = status == 0
        return self._ancestry[older, newer]

    def was_undone_and_redone(self, old: str, new: str, tip: str) -> bool:
        """Whether, after `new`, some file has been as at `old` and also as at `new` again."""

        def edits(*command: str) -> list[tuple[str, ...]]:
            lines = self.run(*command, "--raw", "--no-abbrev", "--no-renames", "--")[1].splitlines()
            return [(*line.split()[2:4], line.partition("\t")[2]) for line in lines if line.startswith(":")]

        if (key := (f"{old} {new}", tip)) not in self._ancestry:
            later = {(blob, path) for _, blob, path in edits("log", "--format=", f"{new}..{tip}")}
            made = edits("diff-tree", "-r", old, new) if later else []
            self._ancestry[key] = any({(was, path), (now, path)} <= later for was, now, path in made)
        return self._ancestry[key]

    def fetch(self, remote: str, flags: list[str], wanted: list[str]) -> str:
        """Returns Git's error message, or "" on success."""
        flags = ["--quiet", "--no-tags", "--no-recurse-submodules", "--no-write-fetch-head", *flags]
        status, _, errors = self.run_remote("fetch", *flags, "--", remote, *wanted)
        self.close()
        return errors if status else ""

    def run_remote(self, *arguments: str) -> tuple[int, str, str]:
        """Retries transient network errors. Hooks are off, since `core.hooksPath` may be in the working tree."""
        settings = (
            *(f"core.hooksPath={os.devnull}", "core.fsmonitor=false", "gc.auto=0", "maintenance.auto=false"),
            *("http.lowSpeedLimit=1", f"http.lowSpeedTime={_STALL_TIMEOUT}", "protocol.ext.allow=never"),
        )
        command = ["git", *(word for setting in settings for word in ("-c", setting)), *arguments]
        # Listing refs is quick, unless the server hangs or someone has to type a passphrase.
        is_quick = arguments[0] == "ls-remote" and not has_terminal()
        allowed = GIT_REMOTE._replace(seconds=_STALL_TIMEOUT) if is_quick else GIT_REMOTE
        for pause in (0.3, 1.0, None):
            try:
                done = run_process(command, allowed, cwd=self._folder, env=self.remote_environment())
            except subprocess.TimeoutExpired:
                return 1, "", f"git did not finish in {allowed.seconds:g} s"
            except OSError as error:
                raise UnavailableError(f"git cannot be run: {error.strerror}") from None
            errors = done.stderr.decode(errors="replace").strip()
            if not done.returncode or pause is None or not _TRANSIENT.search(errors):
                break
            time.sleep(pause)
        cause = without_credentials(errors or f"git exited with {done.returncode}")
        return done.returncode, os.fsdecode(done.stdout), cause

    def remote_environment(self) -> dict[str, str]:
        return {**os.environ, **self._variables, "GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}

    def size(self, digest: str) -> int:
        if (known := self._prefetched.get(digest)) is not None:
            return len(known)

        def read() -> int:
            with self._reading():
                return self._git.get_object_header(digest)[2]

        return self._repairing(read)

    def prefetch(self, digests: Iterable[str]) -> None:
        """Reads many small blobs at once, and keeps them. One by one, each costs a round trip to Git."""
        if not (wanted := "\n".join(set(digests) - self._prefetched.keys()).encode()):
            return
        options: dict[str, Any] = {
            "cwd": self._folder,
            "env": self.remote_environment() | {"GIT_NO_LAZY_FETCH": "1"},
        }
        with suppress(OSError, subprocess.TimeoutExpired):
            sizes = run_process(["git", "cat-file", "--batch-check", "--buffer"], GIT, wanted, **options).stdout
            small, room = [], _PREFETCHED_BYTES
            for digest, size in re.findall(rb"^(\w+) blob (\d+)$", sizes, re.MULTILINE):
                if int(size) <= min(room, _STREAM_ABOVE_BYTES):
                    small.append(digest)
                    room -= int(size)
            command = ["git", "cat-file", "--batch", "--buffer"]
            stream = io.BytesIO(run_process(command, GIT, b"\n".join(small), **options).stdout)
            while len(header := stream.readline().split()) == 3:
                if len(data := stream.read(int(header[2]) + 1)) > int(header[2]):
                    self._prefetched[header[0].decode()] = data[:-1]

    def remember(self, digest: str, data: bytes) -> None:
        """For a blob whose content was found elsewhere."""
        self._prefetched[digest] = data

    def blob(self, digest: str) -> bytes:
        if (known := self._prefetched.get(digest)) is not None:
            return known

        def read() -> bytes | None:
            with self._reading():
                _, _, size, stream = self._git.stream_object_data(digest)
                if size > limits.MAX_FILE_BYTES:
                    while stream.read(2**20):  # Drain the pipe for the next blob.
                        pass
                    return None
                if len(data := bytes(stream.read())) != size:
                    raise ValueError("the object is cut short")
                return data

        if (data := self._repairing(read)) is None:
            raise SourceError(limits.TOO_LARGE)
        return data

    @contextmanager
    def stream(self, digest: str) -> Iterator[Stream]:
        """A large blob is read from a separate process, so that it does not block the shared pipe."""
        if (size := self.size(digest)) <= _STREAM_ABOVE_BYTES:
            yield Stream(size, io.BytesIO(self.blob(digest)).read)
            return
        process = self._git.execute(["git", "cat-file", "blob", digest], as_process=True)
        assert process.proc is not None and process.proc.stdout is not None
        with process.proc:
            yield Stream(size, process.proc.stdout.read)

    def run(self, *arguments: str, env: _Strings | None = None) -> tuple[int, str, str]:
        environment = {**self.remote_environment(), **(env or {})}
        try:
            done = run_process(["git", *arguments], GIT, is_stoppable=False, cwd=self._folder, env=environment)
        except subprocess.TimeoutExpired:
            raise UnavailableError(f"git {arguments[0]} did not finish in {GIT.seconds:g} s in {self.top}.") from None
        except OSError:
            raise UnavailableError(f"git cannot be run in {self.top}.") from None
        output, errors = (os.fsdecode(stream).removesuffix("\n") for stream in (done.stdout, done.stderr))
        return done.returncode, output, errors

    def output(self, *arguments: str) -> str:
        def read() -> str:
            status, output, errors = self.run(*arguments)
            if status:
                raise SourceError(f"git {arguments[0]} failed in {self.top}: {errors}")
            return output

        return self._repairing(read)

    def _repairing(self, read: Callable[[], T]) -> T:
        try:
            return read()
        except SourceError:
            if self.repair is None:
                raise
        self.repair()
        return read()

    @contextmanager
    def _reading(self) -> Iterator[None]:
        from git import GitCommandNotFound

        with self._pipe:
            try:
                yield
            except (ValueError, OSError, GitCommandNotFound):
                with suppress(OSError):
                    self._git.clear_cache()  # The process may have died. The next read starts another.
                raise SourceError("the repository lacks this file's content") from None


class CommitTree(Tree):
    def __init__(
        self, repository: Repository, commit: str, mount: Callable[[str, str], CommitTree] | None = None
    ) -> None:
        """`mount` opens a submodule by its path and commit. It is called when the submodule is first read."""
        self.repository, self.mount = repository, mount
        self._folders: dict[str, dict[str, Entry]] = {}
        self._digests: dict[str, str] = {}
        self._submodules: dict[str, CommitTree | None] = {}
        self._with_links: set[str] = set()  # The links, and the folders above them.
        for row in repository.output("ls-tree", "-r", "-t", "-z", "--full-tree", commit).split("\0"):
            if row:
                details, _, path = row.partition("\t")
                mode, _, digest = details.split()
                folder, _, name = path.rpartition("/")
                self._folders.setdefault(folder, {})[name] = _MODES.get(mode, Entry.FILE)
                self._digests[path] = digest
                if mode == _SUBMODULE:
                    self._submodules[path] = None
                elif mode == _LINK:
                    self._with_links.update(path[: slash.start()] for slash in re.finditer(r"/|\Z", path))

    @property
    def submodules(self) -> dict[str, str]:
        """The commit of each submodule, by path."""
        return {path: self._digests[path] for path in self._submodules}

    def digests(self, suffixes: tuple[str, ...]) -> list[str]:
        return [digest for path, digest in self._digests.items() if path.endswith(suffixes)]

    def entries(self, folder: str) -> Mapping[str, Entry]:
        tree, folder = self._locate(folder)
        return tree._folders.get(folder, {})

    def read_stored(self, file: str) -> bytes:
        tree, file = self._locate(file)
        digest = tree._digests[file]
        if (known := tree.repository._prefetched.get(digest)) is not None:
            return known
        return recent_files.get((tree.repository.top, digest), lambda: tree.repository.blob(digest))

    def stream_stored(self, file: str) -> AbstractContextManager[Stream]:
        tree, file = self._locate(file)
        return tree.repository.stream(tree._digests[file])

    def pointer(self, file: str) -> Pointer | None:
        tree, inner = self._locate(file)
        is_small = tree.repository.size(tree._digests[inner]) < MAX_POINTER_BYTES
        return pointer_in(self.read_stored(file)) if is_small else None

    def lfs_object(self, file: str, pointer: Pointer) -> Path:
        tree, inner = self._locate(file)
        return super().lfs_object(file, pointer) if tree is self else tree.lfs_object(inner, pointer)

    def digest(self, file: str) -> str | None:
        tree, file = self._locate(file)
        return tree._digests[file]

    def object_id(self, path: str) -> str | None:
        if not path or path in self._with_links:
            return None
        return self._digests.get(path) or (None if any(is_within(path, top) for top in self._submodules) else "")

    def _locate(self, path: str) -> tuple[CommitTree, str]:
        """Returns the tree that holds `path`, which may be a submodule, and the path within that tree."""
        for top, inner in self._submodules.items():
            if is_within(path, top):
                if self.mount is None:
                    raise SourceError("it is a submodule, which is not read here")
                inner = self._submodules[top] = inner or self.mount(top, self._digests[top])
                return inner._locate(path[len(top) + 1 :])
        return self, path


def merge_base(repository: Repository, head: str, base: str, offline: bool, log: Callable[[str], None]) -> str:
    """Finds the merge base of `head` and `base`, and fetches any history that a shallow checkout lacks for that."""
    remotes = repository.output("remote").split()
    default = "origin" if "origin" in remotes else next(iter(remotes), "")
    remote = next((remote for remote in remotes if base.startswith(f"{remote}/")), default)
    can_fetch, failure = bool(remote) and not offline, ""

    def find() -> str | None:
        return repository.find_commit(base) or (repository.find_commit(f"{remote}/{base}") if remote else None)

    name = re.split(r"[~^]", base)[0].removeprefix(f"{remote}/")
    if can_fetch and not find() and name != "HEAD" and repository.run("check-ref-format", f"refs/heads/{name}")[0] == 0:
        log(f"Fetching {name} from {remote}")
        depth = ["--depth=1"] if repository.is_shallow() else []
        refspec = name if COMMIT_ID.fullmatch(name) else f"+{name}:refs/remotes/{remote}/{name}"
        failure = repository.fetch(remote, depth, [refspec])
    for deeper in (*_DEEPEN_FLAGS, None):
        tip = find()
        status, found, _ = repository.run("merge-base", head, tip) if tip else (1, "", "")
        cut = _shallow_boundary(repository, [head, *filter(None, [tip])], "" if status else found)
        if not cut or deeper is None or not can_fetch or failure:
            break
        log(f"Fetching more history from {remote}")
        failure = repository.fetch(remote, [deeper], cut)
    cause = f"\nThe fetch failed: {failure}" if failure else ""
    if tip is None:
        branches = repository.output("for-each-ref", "--format=%(refname:short)", "refs/heads", "refs/remotes").split(
            "\n"
        )
        has = f" It has {listed(branches, 8)}." if any(branches) else ""
        raise SourceError(f"The base {base} is not in this repository.{has}\n{_FETCH_HINT}{cause}")
    if status and cut:
        raise SourceError(f"The merge base with {base} is missing from this shallow checkout. {_FETCH_HINT}{cause}")
    if status:
        raise SourceError(f"{base} has no history in common with {head[:7]}.")
    return found


def _shallow_boundary(repository: Repository, tips: list[str], common: str) -> list[str]:
    """Returns the commits where history is cut off above `common`. A nearer merge base may be behind any of them."""
    if not repository.is_shallow():
        return []
    shallow = repository.shallow_file.read_text().split()
    unshared = repository.output("rev-list", *tips, *([f"^{common}"] if common else [])).split()
    return sorted(set(shallow) & set(unshared))
