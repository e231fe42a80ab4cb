"""Finds the content of a Git LFS pointer: in the repository, in the cache, or by running git-lfs."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from pathlib import Path

from gitops.core.network import without_credentials
from gitops.core.processes import GIT_REMOTE, run_process
from gitops.errors import SourceError
from gitops.sources import limits
from gitops.sources.cache import cache_folder, key_of, touch
from gitops.sources.checkout import find_repository
from gitops.sources.lfs_pointer import Pointer
from gitops.sources.repository import Repository
from gitops.sources.temp_files import temp_folder
from gitops.sources.tools import candidates, install_command, path_with

_TIMEOUT = 900
_CONFIG = ".lfsconfig"
_BY_HAND = "Run git lfs fetch first"

Connect = Callable[[], AbstractContextManager[Repository]]  # Yields the repository with its credentials.


def refusal(is_offline: bool, is_trusted: bool) -> str:
    """Why nothing may be fetched, or "" if it may."""
    if is_offline:
        return f"--offline fetches nothing. {_BY_HAND}"
    return "" if is_trusted else f"it is not fetched for an untrusted change. {_BY_HAND}"


def in_commit(
    repository: Repository, commit: str | None, refused: str, connect: Connect | None, _: str, pointer: Pointer
) -> Path:
    """The LFS server is the one that this commit names, whatever is checked out. With no commit, it is the remote's."""

    def read_config() -> bytes:
        return os.fsencode(repository.run("cat-file", "blob", f"{commit}:{_CONFIG}")[1]) if commit else b""

    return _find(repository, pointer, refused, read_config, connect)


def on_disk(top: Path, refused: str, file: str, pointer: Pointer) -> Path:
    """The file may be in a submodule, which has its own objects and server."""
    folder = find_repository((top / file).parent) or top

    def read_config() -> bytes:
        return (folder / _CONFIG).read_bytes() if (folder / _CONFIG).is_file() else b""

    return _find(Repository(folder), pointer, refused, read_config, None)


def _find(
    repository: Repository, pointer: Pointer, refused: str, read_config: Callable[[], bytes], connect: Connect | None
) -> Path:
    if pointer.has_extensions:
        raise SourceError("it needs an LFS extension, which gitops does not run. Check the file out with git lfs pull")
    # Each repository has its own cache, so that a pointer cannot name an object of another.
    cached = cache_folder("lfs") / key_of(os.fsencode(repository.top), pointer.oid)
    if _holds(cached, pointer):
        touch(cached)
        return cached
    for known in (_object_in(_storage(repository), pointer), Path(os.devnull)):
        if _holds(known, pointer):
            return known
    if refused:
        raise SourceError(refused)
    if not any(candidates("git-lfs")):
        raise SourceError(f"git-lfs is not on PATH. To install it, run: {install_command('git-lfs')}")
    if pointer.size > limits.MAX_ARCHIVE_BYTES:
        raise SourceError(f"it is larger than the limit of 2 GiB for a download. {_BY_HAND}")
    try:
        with connect() if connect else nullcontext(repository) as connected:
            _download(connected, pointer, read_config(), cached)
    except subprocess.TimeoutExpired:
        raise SourceError(f"git-lfs did not finish in {_TIMEOUT} s") from None
    except OSError as error:
        raise SourceError(f"it cannot be downloaded to the cache: {error.strerror}") from None
    return cached


def _storage(repository: Repository) -> Path:
    configured = repository.run("config", "lfs.storage")[1]
    return Path(repository.top, repository.output("rev-parse", "--git-common-dir"), configured or "lfs")


def _object_in(storage: Path, pointer: Pointer) -> Path:
    return storage / "objects" / pointer.oid[:2] / pointer.oid[2:4] / pointer.oid


def _holds(path: Path, pointer: Pointer) -> bool:
    with suppress(OSError), path.open("rb") as stream:
        return pointer.matches(os.fstat(stream.fileno()).st_size, stream.read)
    return False


def _download(repository: Repository, pointer: Pointer, config: bytes, to: Path) -> None:
    """git-lfs gets the repository's remotes and logins, but a temporary working tree, hooks folder and storage."""
    with (
        temp_folder({_CONFIG: config + b"\n", "logs/.keep": b""}, is_secret=True) as worktree,
        tempfile.TemporaryDirectory(dir=to.parent) as storage,
    ):
        # After a failure git-lfs logs its environment, which may hold credentials.
        Path(storage, "logs").symlink_to(worktree / "logs")
        settings = {
            "core.hooksPath": worktree / "hooks",
            "core.fsmonitor": "false",
            "protocol.ext.allow": "never",
            "lfs.storage": storage,
            "lfs.fetchinclude": "",
            "lfs.fetchexclude": "",
            "lfs.skipdownloaderrors": "false",
            "lfs.transfer.maxretries": 2,
        }
        git = ["git", *(word for key, value in settings.items() for word in ("-c", f"{key}={value}"))]
        environment = repository.remote_environment() | {
            "GIT_DIR": repository.output("rev-parse", "--absolute-git-dir"),
            "GIT_WORK_TREE": str(worktree),
            "PATH": path_with("git-lfs"),
            "GIT_LFS_SKIP_SMUDGE": "0",
            "GIT_LFS_SKIP_DOWNLOAD_ERRORS": "0",
        }
        run = partial(run_process, limits=GIT_REMOTE._replace(seconds=_TIMEOUT), cwd=worktree, env=environment)
        done = run([*git, "lfs", "smudge"], stdin=pointer.text, stdout=subprocess.DEVNULL)
        if not _holds(downloaded := _object_in(Path(storage), pointer), pointer):
            if not (local := _in_local_remote(run([*git, "lfs", "env"]).stdout, pointer)):
                raise SourceError(f"git-lfs could not fetch it: {_cause(done.stderr, pointer)}")
            downloaded = shutil.copyfile(local, Path(storage, "copy"))
        os.replace(downloaded, to)


def _in_local_remote(lfs_env: bytes, pointer: Pointer) -> Path | None:
    """git-lfs applies our `lfs.storage` to a remote on this machine too, and so does not find its objects."""
    endpoint = re.search(r"^Endpoint[^=]*=file://(.*) \(auth=", os.fsdecode(lfs_env), re.MULTILINE)
    paths = (_object_in(Path(endpoint[1], name), pointer) for name in ("lfs", ".git/lfs")) if endpoint else ()
    return next((path for path in paths if _holds(path, pointer)), None)


def _cause(stderr: bytes, pointer: Pointer) -> str:
    """A download's URL may hold a token."""
    lines = (line for line in stderr.decode(errors="replace").splitlines() if not line.startswith("Downloading "))
    line = next(filter(None, lines), "it did not store the content")
    line = re.sub(rf"^.*\({pointer.oid}\): ", "", line).replace(f"[{pointer.oid}] ", "")
    return re.sub(r"\w+://[^\s\"]+", lambda url: without_credentials(url[0]), line)[:500]
