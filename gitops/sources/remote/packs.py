"""Caches each download as one pack file and an index, so that no name in an archive ever becomes a path on disk."""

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
from typing import IO, cast

import msgspec

from gitops.errors import SourceError
from gitops.sources import limits
from gitops.sources.cache import cache_folder, key_of, touch
from gitops.sources.recent_files import recent_files
from gitops.sources.tree import Entry, Stream, Tree, follow, is_within

# For a file, its offset and size. For a link, its target.
_Index = dict[str, tuple[int, int] | str]
_MAGIC = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"PK\x03\x04", b"PK\x05\x06")


class PackedTree(Tree):
    def __init__(self, pack: Path, index: _Index) -> None:
        self.pack, self._index, self._token = pack, index, object()
        self._folders: dict[str, dict[str, Entry]] = {}
        for path, content in index.items():
            entry = Entry.LINK if isinstance(content, str) else Entry.FILE
            while path:
                path, _, name = path.rpartition("/")
                if self._folders.setdefault(path, {}).setdefault(name, entry) is not entry:
                    conflict = posixpath.join(path, name)
                    raise SourceError(f"the archive has {conflict} both as a folder and as a file or link")
                entry = Entry.FOLDER

    @classmethod
    def load(cls, name: str) -> PackedTree | None:
        pack = cache_folder("packs") / name
        with suppress(OSError, msgspec.DecodeError):
            stored = pack.with_suffix(".json").read_bytes()
            index, checksum = msgspec.json.decode(stored, type=_Index), pack.with_suffix(".sum")
            end = max((sum(span) for span in index.values() if not isinstance(span, str)), default=0)
            # A pack from an older version has no checksum, and stays usable under --offline.
            if end <= pack.stat().st_size and (
                not checksum.exists() or checksum.read_bytes() == _checksum(pack, stored)
            ):
                touch(pack)
                return cls(pack, index)
        return None

    @property
    def is_intact(self) -> bool:
        return self.load(self.pack.name) is not None

    def entries(self, folder: str) -> Mapping[str, Entry]:
        return self._folders.get(folder, {})

    def read_stored(self, file: str) -> bytes:
        return recent_files.get((self._token, file), lambda: self._read(file))

    def _read(self, file: str) -> bytes:
        with self.stream_stored(file) as (size, read):
            if size > limits.MAX_FILE_BYTES:
                raise SourceError(limits.TOO_LARGE)
            try:
                data = read(size)
            except OSError as error:
                raise SourceError(f"the cache cannot be read: {error.strerror}") from None
        if len(data) != size:
            raise SourceError("its download in the cache is damaged, and will be fetched again")
        return data

    @contextmanager
    def stream_stored(self, file: str) -> Iterator[Stream]:
        offset, size = cast("tuple[int, int]", self._index[file])
        try:
            opened = self.pack.open("rb")
        except OSError as error:
            raise SourceError(f"the cache cannot be read: {error.strerror}") from None
        with opened:
            opened.seek(offset)
            yield Stream(size, lambda most: opened.read(min(most, offset + size - opened.tell())))

    def digest(self, file: str) -> str | None:
        return f"{self.pack.name}:{file}"

    def link_target(self, link: str) -> str:
        return str(self._index[link])

    def check_links(self) -> None:
        for path in (path for path, content in self._index.items() if isinstance(content, str)):
            try:
                follow(self, path)
            except SourceError as error:
                raise SourceError(f"{path} in the archive: {error}") from None


class Packer:
    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self._count = stream, 0
        self.index: _Index = {}

    def add(self, name: str, content: IO[bytes] | str) -> None:
        """Adds a file, or a link if `content` is a string."""
        path = self._count_entry(name)
        if isinstance(content, str):
            self.index[path] = content
            return
        start = self._stream.tell()
        while chunk := content.read(2**20):
            limits.check_archive(size=self._stream.tell() + len(chunk))
            self._stream.write(chunk)
        self.index[path] = (start, self._stream.tell() - start)

    def unpack(self, archive: IO[bytes], is_layer: bool = False) -> None:
        archive.seek(0)
        is_zip = archive.read(2) == b"PK"
        archive.seek(0)
        try:
            self._unzip(archive) if is_zip else self._untar(archive, is_layer)
        except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, UnicodeError) as error:
            cause = str(error).partition("\n")[0]
            raise SourceError(f"it is not a tar or zip archive that can be read: {cause}") from None

    def _untar(self, archive: IO[bytes], is_layer: bool) -> None:
        lower_layers = set(self.index)
        with tarfile.open(fileobj=archive, mode="r:*") as tar:
            for member in tar:
                folder, name = posixpath.split(posixpath.normpath(member.name).lstrip("/") if is_layer else member.name)
                path = posixpath.join(folder, name)
                limits.check_archive(size=self._stream.tell() + member.size)
                if is_layer and name.startswith(".wh."):  # An OCI whiteout, which deletes files of lower layers.
                    removed = folder if name == ".wh..wh..opq" else posixpath.join(folder, name[4:])
                    for file in [file for file in lower_layers if is_within(file, removed)]:
                        lower_layers.remove(file)
                        del self.index[file]
                elif member.isfile() and (content := tar.extractfile(member)):
                    self.add(path, content)
                    lower_layers.discard(path)
                elif member.issym():
                    self.add(path, member.linkname)
                elif member.islnk():
                    if (linked := self.index.get(_safe_path(member.linkname))) is None:
                        raise SourceError(f"the archive entry {member.name} links to something outside it")
                    self.index[self._count_entry(path)] = linked
                else:
                    self._count_entry(path)
            # tarfile treats a damaged header as the end of the archive, so check for the real end marker.
            tar.fileobj.seek(tar.offset)
            if any(end := tar.fileobj.read(tarfile.BLOCKSIZE)) or not (end or is_layer):
                raise tarfile.ReadError("it is cut short or damaged")

    def _unzip(self, archive: IO[bytes]) -> None:
        with zipfile.ZipFile(archive) as zipped:
            limits.check_archive(size=sum(member.file_size for member in zipped.infolist()))
            for member in zipped.infolist():
                name = member.filename.replace("\\", "/")
                if not name.endswith("/") and not name.startswith("__MACOSX/"):
                    with zipped.open(member) as content:
                        is_link = stat.S_ISLNK(member.external_attr >> 16)
                        self.add(name, content.read(4096).decode() if is_link else content)

    def _count_entry(self, name: str) -> str:
        self._count += 1
        limits.check_archive(files=self._count)
        return _safe_path(name)


def is_archive(stream: IO[bytes]) -> bool:
    stream.seek(0)
    head = stream.read(262)
    stream.seek(0)
    return head.startswith(_MAGIC) or head[257:] == b"ustar"


def find_pack(key: object) -> PackedTree | None:
    return PackedTree.load(key_of(key))


def build_pack(key: object, fill: Callable[[Packer], None]) -> PackedTree:
    """`key` must identify the content. `fill` is called only if the pack is not in the cache."""
    if tree := find_pack(key):
        return tree
    pack = cache_folder("packs") / key_of(key)
    with tempfile.TemporaryDirectory(dir=pack.parent) as scratch:
        with open(f"{scratch}/pack", "wb") as stream:
            fill(packer := Packer(stream))
        tree = PackedTree(pack, packer.index)
        Path(scratch, "index").write_bytes(index := msgspec.json.encode(packer.index))
        Path(scratch, "sum").write_bytes(_checksum(Path(scratch, "pack"), index))
        os.replace(f"{scratch}/sum", pack.with_suffix(".sum"))
        os.replace(f"{scratch}/pack", pack)
        os.replace(f"{scratch}/index", pack.with_suffix(".json"))
    return tree


def _checksum(pack: Path, index: bytes) -> bytes:
    """Covers the index and the start of the pack. Reading all of a huge pack on every run would be too slow."""
    with pack.open("rb") as stream:
        return b"%08x" % zlib.crc32(stream.read(limits.MAX_FILE_BYTES), zlib.crc32(index))


def _safe_path(name: str) -> str:
    path = posixpath.normpath(name.encode(errors="replace").decode())
    if posixpath.isabs(path) or path.split("/")[0] == "..":
        raise SourceError(f"the archive entry {name} leads outside it")
    return "" if path == "." else path
