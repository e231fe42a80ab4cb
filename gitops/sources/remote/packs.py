"""Fetched files, kept as one pack and an index. No name from an archive ever becomes a path on the disk."""

from __future__ import annotations

import os
import posixpath
import stat
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import msgspec

from gitops.errors import SourceError
from gitops.sources import limits
from gitops.sources.cache import cache_folder, key_of
from gitops.sources.tree import Entry, Stream, follow, is_within

# For a file, its offset and size. For a link, its target.
_Index = dict[str, tuple[int, int] | str]
_MAGIC = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"PK\x03\x04", b"PK\x05\x06")


class PackedTree:
    def __init__(self, pack: Path, index: _Index) -> None:
        self.pack, self._index = pack, index
        self._folders: dict[str, dict[str, Entry]] = {}
        for path, place in index.items():
            entry = Entry.LINK if isinstance(place, str) else Entry.FILE
            while path:
                path, _, name = path.rpartition("/")
                if self._folders.setdefault(path, {}).setdefault(name, entry) is not entry:
                    raise SourceError(
                        f"the archive has {posixpath.join(path, name)} both as a folder and as a file or link"
                    )
                entry = Entry.FOLDER

    @classmethod
    def load(cls, name: str) -> PackedTree | None:
        pack = cache_folder("packs") / name
        with suppress(OSError, msgspec.DecodeError):
            if pack.exists():
                return cls(pack, msgspec.json.decode(pack.with_suffix(".json").read_bytes(), type=_Index))
        return None

    def entries(self, folder: str) -> Mapping[str, Entry]:
        return self._folders.get(folder, {})

    def read(self, file: str) -> bytes:
        place = self._index[file]
        assert not isinstance(place, str)
        if place[1] > limits.MAX_FILE_BYTES:
            raise SourceError(limits.TOO_LARGE)
        try:
            with self.pack.open("rb") as stream:
                stream.seek(place[0])
                data = stream.read(place[1])
        except OSError as error:
            raise SourceError(f"the cache cannot be read: {error.strerror}") from None
        if len(data) != place[1]:
            raise SourceError(f"the cache is damaged. Delete {self.pack.parent}")
        return data

    @contextmanager
    def stream(self, file: str) -> Iterator[Stream]:
        place = self._index[file]
        assert not isinstance(place, str)
        try:
            opened = self.pack.open("rb")
        except OSError as error:
            raise SourceError(f"the cache cannot be read: {error.strerror}") from None
        with opened:
            opened.seek(place[0])
            yield Stream(place[1], lambda most: opened.read(min(most, sum(place) - opened.tell())))

    def digest(self, file: str) -> str | None:
        return f"{self.pack.name}:{file}"

    def link_target(self, link: str) -> str:
        return str(self._index[link])

    def is_ignored(self, path: str, entry: Entry) -> bool:
        return False

    def check_links(self) -> None:
        for path in (path for path, place in self._index.items() if isinstance(place, str)):
            try:
                follow(self, path)
            except SourceError as error:
                raise SourceError(f"{path} in the archive: {error}") from None


class Packer:
    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self._count = stream, 0
        self.index: _Index = {}

    def add(self, name: str, content: IO[bytes] | str) -> None:
        """A string is a link's target."""
        path = self._counted(name)
        if isinstance(content, str):
            self.index[path] = content
            return
        start = self._stream.tell()
        while chunk := content.read(2**20):
            if self._stream.tell() + len(chunk) > limits.MAX_ARCHIVE_BYTES:
                raise SourceError(limits.ARCHIVE_TOO_LARGE)
            self._stream.write(chunk)
        self.index[path] = (start, self._stream.tell() - start)

    def unpack(self, archive: IO[bytes], is_layer: bool = False) -> None:
        archive.seek(0)
        is_zip = archive.read(2) == b"PK"
        archive.seek(0)
        try:
            self._unzip(archive) if is_zip else self._untar(archive, is_layer)
        except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, UnicodeError) as error:
            raise SourceError(
                f"it is not a tar or zip archive that can be read: {str(error).partition(chr(10))[0]}"
            ) from None

    def _untar(self, archive: IO[bytes], is_layer: bool) -> None:
        below = set(self.index)
        with tarfile.open(fileobj=archive, mode="r:*") as tar:
            for member in tar:
                folder, name = posixpath.split(posixpath.normpath(member.name).lstrip("/") if is_layer else member.name)
                if member.size + self._stream.tell() > limits.MAX_ARCHIVE_BYTES:
                    raise SourceError(limits.ARCHIVE_TOO_LARGE)
                if is_layer and name.startswith(".wh."):
                    gone = folder if name == ".wh..wh..opq" else posixpath.join(folder, name[4:])
                    for path in [path for path in below if is_within(path, gone)]:
                        below.remove(path)
                        del self.index[path]
                elif member.isfile() and (content := tar.extractfile(member)):
                    self.add(path := posixpath.join(folder, name), content)
                    below.discard(path)
                elif member.issym():
                    self.add(posixpath.join(folder, name), member.linkname)
                elif member.islnk():
                    if (linked := self.index.get(_inside(member.linkname))) is None:
                        raise SourceError(f"the archive entry {member.name} links to something outside it")
                    self.index[self._counted(posixpath.join(folder, name))] = linked
                else:
                    self._counted(posixpath.join(folder, name))
            # tarfile takes a damaged header for the end, and half an archive must not pass for all of it.
            tar.fileobj.seek(tar.offset)
            if any(end := tar.fileobj.read(tarfile.BLOCKSIZE)) or not (end or is_layer):
                raise tarfile.ReadError("it is cut short or damaged")

    def _unzip(self, archive: IO[bytes]) -> None:
        with zipfile.ZipFile(archive) as zipped:
            if sum(member.file_size for member in zipped.infolist()) > limits.MAX_ARCHIVE_BYTES:
                raise SourceError(limits.ARCHIVE_TOO_LARGE)
            for member in zipped.infolist():
                name = member.filename.replace("\\", "/")
                if not name.endswith("/") and not name.startswith("__MACOSX/"):
                    with zipped.open(member) as content:
                        is_link = stat.S_ISLNK(member.external_attr >> 16)
                        self.add(name, content.read(4096).decode() if is_link else content)

    def _counted(self, name: str) -> str:
        self._count += 1
        if self._count > limits.MAX_ARCHIVE_FILES:
            raise SourceError(limits.TOO_MANY_FILES)
        return _inside(name)


def is_archive(stream: IO[bytes]) -> bool:
    stream.seek(0)
    head = stream.read(262)
    stream.seek(0)
    return head.startswith(_MAGIC) or head[257:] == b"ustar"


def stored(key: object) -> PackedTree | None:
    return PackedTree.load(key_of(key))


def packed(key: object, fill: Callable[[Packer], None]) -> PackedTree:
    """`key` has to stand for the content. `fill` is called only if the cache lacks it."""
    if tree := stored(key):
        return tree
    pack = cache_folder("packs") / key_of(key)
    with tempfile.TemporaryDirectory(dir=pack.parent) as scratch:
        with open(f"{scratch}/pack", "wb") as stream:
            fill(packer := Packer(stream))
        tree = PackedTree(pack, packer.index)
        Path(scratch, "index").write_bytes(msgspec.json.encode(packer.index))
        os.replace(f"{scratch}/pack", pack)
        os.replace(f"{scratch}/index", pack.with_suffix(".json"))
    return tree


def _inside(name: str) -> str:
    path = posixpath.normpath(name.encode(errors="replace").decode())
    if posixpath.isabs(path) or path.split("/")[0] == "..":
        raise SourceError(f"the archive entry {name} leads outside it")
    return "" if path == "." else path
