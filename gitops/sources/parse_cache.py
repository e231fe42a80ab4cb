"""Keeps what the files of a large source parsed to, so that the next run need not parse them again.

A Secret is not kept: only where it is in its file. Files are known by a salted hash.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from gitops.core import marks
from gitops.core.masking import is_secret
from gitops.errors import SourceError
from gitops.model import Document, Location
from gitops.sources.cache import cache_folder, key_of
from gitops.sources.manifests import FileContents, read_manifests
from gitops.version import __version__

_WORTH_IT = 500  # Objects.
_Rows = msgspec.msgpack.Decoder(list[tuple[int, dict[str, Any] | str]])  # A line, and a manifest or a Secret's name.


class _CacheFile(Struct):
    reader: str
    salt: bytes
    files: dict[bytes, bytes]


class ParseCache:
    def __init__(self, place: str) -> None:
        self._name = key_of(place)
        self._old = _CacheFile("", os.urandom(16), {})
        self._used: dict[bytes, bytes | FileContents] = {}
        self._parsed = 0
        with suppress(SourceError, OSError, msgspec.DecodeError):
            stored = msgspec.msgpack.decode((cache_folder("parsed") / self._name).read_bytes(), type=_CacheFile)
            self._old = stored if stored.reader == _reader_version() else self._old

    def find(self, name: str, digest: str, data: Callable[[], bytes]) -> FileContents | None:
        if (packed := self._old.files.get(key := self._key(digest))) and (contents := _unpacked(packed, name, data)):
            self._used[key] = packed
            return contents
        return None

    def keep(self, digest: str, data: bytes, contents: FileContents) -> None:
        if contents.documents and not (contents.problems or contents.warnings) and _may_be_cut(data, contents):
            self._used[self._key(digest)] = contents
            self._parsed += len(contents.documents)

    def save(self) -> None:
        """A few changed files are parsed again sooner than all are written. With no cache, it is only slower."""
        if self._parsed >= _WORTH_IT:
            import tempfile

            with suppress(SourceError, OSError, OverflowError):
                files = {
                    key: contents if isinstance(contents, bytes) else _packed(contents)
                    for key, contents in self._used.items()
                }
                with tempfile.NamedTemporaryFile(dir=(folder := cache_folder("parsed")), delete=False) as file:
                    file.write(msgspec.msgpack.encode(_CacheFile(_reader_version(), self._old.salt, files)))
                os.replace(file.name, folder / self._name)

    def _key(self, digest: str) -> bytes:
        return blake2b(digest.encode(), digest_size=16, key=self._old.salt).digest()


def _reader_version() -> str:
    """An edited or reinstalled gitops may read files differently."""
    here = Path(__file__).parent
    return key_of(
        __version__,
        max(
            path.stat().st_mtime_ns
            for folder in (here, here.parent, here.parent / "core")
            for path in folder.glob("*.py")
        ),
    )


def _is_kept(document: Document) -> bool:
    return not is_secret(document.manifest) and not marks.annotation(document.manifest, marks.HIDDEN)


def _may_be_cut(data: bytes, contents: FileContents) -> bool:
    """YAML knows more line ends than one, and lines must be counted as it counts them."""
    return (data.isascii() and data.count(b"\r") == data.count(b"\r\n")) or all(map(_is_kept, contents.documents))


def _packed(contents: FileContents) -> bytes:
    return msgspec.msgpack.encode(
        [
            (document.location.line, document.manifest if _is_kept(document) else document.manifest["metadata"]["name"])
            for document in contents.documents
        ]
    )


def _unpacked(packed: bytes, file: str, data: Callable[[], bytes]) -> FileContents | None:
    """None if a Secret does not stand alone on its lines, as in a List."""
    try:
        rows = _Rows.decode(packed)
    except msgspec.DecodeError:
        return None
    documents, lines = [], list[bytes]()
    for index, (line, kept) in enumerate(rows, 1):
        if isinstance(kept, str):
            lines = lines or data().split(b"\n")
            own = lines[line - 1 : rows[index][0] - 1] if index < len(rows) else lines[line - 1 :]
            found = read_manifests(file, b"\n".join(own))
            if found.problems or [document.manifest["metadata"]["name"] for document in found.documents] != [kept]:
                return None
            kept = found.documents[0].manifest
        documents.append(Document(kept, Location(file, line)))
    return FileContents(documents)
