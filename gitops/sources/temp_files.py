"""Temporary files for the programs that gitops runs. Those with secrets do not outlive a killed run for long."""

from __future__ import annotations

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from gitops.errors import SourceError

_IN_MEMORY = "/dev/shm"
_SECRET_PREFIX = "gitops-secret-"
_SMALL, _BLOCK = 2**20, 4096

Files = Mapping[str, bytes]  # The content of each file, by its relative path.


@contextmanager
def temp_folder(files: Files, is_secret: bool = False) -> Iterator[Path]:
    """Writes `files` to a private temporary folder. A secret or a small one is in memory if the system allows."""
    is_small = "TMPDIR" not in os.environ and sum(map(len, files.values())) + _BLOCK * len(files) < _SMALL
    try:
        with (
            _secret_folder()
            if is_secret or (is_small and _has_room())
            else tempfile.TemporaryDirectory(prefix="gitops-") as name
        ):
            folder = Path(name).resolve()
            for path, data in files.items():
                if not (target := Path(os.path.normpath(folder / path))).is_relative_to(folder):
                    raise SourceError(f"{path} leads outside the source")
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(data)
            yield folder
    except OSError as error:
        raise SourceError(f"a temporary folder cannot be written: {error.strerror}") from None


@contextmanager
def unlinked_files(files: Files) -> Iterator[dict[str, int]]:
    """Returns a descriptor for each file. They have no name, so they are gone as soon as the processes are."""
    with ExitStack() as stack:
        descriptors = {}
        for name, data in files.items():
            stream = stack.enter_context(tempfile.TemporaryFile(dir=_secret_parent()))
            stream.write(data)
            stream.seek(0)
            descriptors[name] = stream.fileno()
        yield descriptors


def remove_abandoned_secrets() -> None:
    """Removes the secret folders of killed runs. A live run holds a lock on each of its own."""
    with suppress(OSError):
        for name in os.listdir(parent := _secret_parent()):
            if name.startswith(_SECRET_PREFIX):
                with suppress(OSError), _locked(path := Path(parent, name)):
                    shutil.rmtree(path)


@contextmanager
def _secret_folder() -> Iterator[str]:
    new = Path(tempfile.mkdtemp(prefix="gitops-", dir=_secret_parent()))
    # It gets its final name only once it is locked, so that another run cannot take it for an abandoned one.
    with _locked(new):
        folder = new.rename(new.with_name(_SECRET_PREFIX + os.urandom(8).hex()))
        try:
            yield str(folder)
        finally:
            shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


def _has_room() -> bool:
    return os.access(_IN_MEMORY, os.W_OK) and shutil.disk_usage(_IN_MEMORY).free > 32 * _SMALL


def _secret_parent() -> str:
    return _IN_MEMORY if os.access(_IN_MEMORY, os.W_OK) else tempfile.gettempdir()
