"""Caches the parsed manifests of a large source on disk, by a salted hash of each file.

For a Secret, only its name and line are cached. It is parsed from its file on every run.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from hashlib import blake2b

import msgspec
from msgspec import Struct

from gitops.core import metadata
from gitops.core.masking import is_secret
from gitops.errors import SourceError
from gitops.model import Document, Location, Manifest, dig
from gitops.sources.cache import cache_folder, code_version, key_of, read_entry, write_entry
from gitops.sources.manifests import FileContents, is_manifest
from gitops.sources.parse import parse
from gitops.sources.validation import normalise

_MIN_OBJECTS = 500  # Parsing fewer objects again is faster than rewriting the cache.
_ROWS = msgspec.msgpack.Decoder(list[tuple[int, Manifest | str]])  # A line, and a manifest or a Secret's name.


class _CacheFile(Struct):
    reader: str
    salt: bytes
    files: dict[bytes, bytes]


class ParseCache:
    def __init__(self, location: str) -> None:
        self._name = key_of(location)
        self._old = _CacheFile("", os.urandom(16), {})
        self._used: dict[bytes, bytes | FileContents] = {}
        self._parsed = 0
        with suppress(SourceError, OSError, msgspec.DecodeError):
            stored = msgspec.msgpack.decode(read_entry(cache_folder("parsed") / self._name), type=_CacheFile)
            self._old = stored if stored.reader == code_version() else self._old

    def find(self, name: str, digest: str, data: Callable[[], bytes]) -> FileContents | None:
        if (packed := self._old.files.get(key := self._key(digest))) and (contents := _unpack(packed, name, data)):
            self._used[key] = packed
            return contents
        return None

    def add(self, digest: str, data: bytes, contents: FileContents) -> None:
        if contents.documents and not (contents.problems or contents.warnings) and _has_reliable_lines(data, contents):
            self._used[self._key(digest)] = contents
            self._parsed += len(contents.documents)

    def save(self) -> None:
        """Errors are ignored, since a run without the cache is only slower."""
        if self._parsed >= _MIN_OBJECTS:
            with suppress(SourceError, OSError, OverflowError):
                files = {key: used if isinstance(used, bytes) else _pack(used) for key, used in self._used.items()}
                data = msgspec.msgpack.encode(_CacheFile(code_version(), self._old.salt, files))
                write_entry(cache_folder("parsed") / self._name, data)

    def _key(self, digest: str) -> bytes:
        return blake2b(digest.encode(), digest_size=16, key=self._old.salt).digest()


def is_cacheable(manifest: Manifest) -> bool:
    return not is_secret(manifest) and not metadata.annotation(manifest, metadata.HIDDEN)


def _has_reliable_lines(data: bytes, contents: FileContents) -> bool:
    """A Secret is found again by its line number, which is unreliable if the file has unusual line breaks."""
    has_plain_lines = data.isascii() and data.count(b"\r") == data.count(b"\r\n")
    return has_plain_lines or all(is_cacheable(manifest) for manifest, _ in contents.documents)


def _pack(contents: FileContents) -> bytes:
    rows = [
        (location.line, manifest if is_cacheable(manifest) else manifest["metadata"]["name"])
        for manifest, location in contents.documents
    ]
    return msgspec.msgpack.encode(rows)


def _unpack(packed: bytes, file: str, data: Callable[[], bytes]) -> FileContents | None:
    """Returns None if a Secret cannot be parsed from its own lines, as when it is an item of a List."""
    try:
        rows = _ROWS.decode(packed)
    except msgspec.DecodeError:
        return None
    documents, lines = [], list[bytes]()
    for index, (line, manifest) in enumerate(rows, 1):
        if isinstance(manifest, str):
            lines = lines or data().split(b"\n")
            own = lines[line - 1 : rows[index][0] - 1] if index < len(rows) else lines[line - 1 :]
            if (secret := _parse_again(b"\n".join(own), manifest)) is None:
                return None
            manifest = secret
        documents.append(Document(manifest, Location(file, line)))
    return FileContents(documents)


def _parse_again(data: bytes, name: str) -> Manifest | None:
    """The file is as it was when it was cached, and so it needs no validation."""
    documents, errors = parse(data)
    values = [parsed.value for parsed in documents if parsed.value]
    if errors or len(values) != 1 or not is_manifest(values[0]) or dig(values[0], "metadata", "name") != name:
        return None
    return normalise(values[0])
