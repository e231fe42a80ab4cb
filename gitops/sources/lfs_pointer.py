"""Recognises the small text file that Git LFS commits in place of a file's content."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable
from typing import NamedTuple

from gitops.errors import SourceError

MAX_POINTER_BYTES = 1024
_POINTER = re.compile(
    rb"\s*version https?://(?:git-lfs\.github\.com/spec/v1|hawser\.github\.com/spec/v1|git-media\.io/v/2)\s+"
    rb"(?P<extensions>(?:ext-\S+ \S+\s+)*)oid sha256:(?P<oid>[0-9a-f]{64})\s+size (?P<size>\d+)\s*"
)


class Pointer(NamedTuple):
    oid: str  # The SHA-256 of the content.
    size: int
    has_extensions: bool  # The stored object is not the content, but what a program made of it.

    @property
    def text(self) -> bytes:
        return f"version https://git-lfs.github.com/spec/v1\noid sha256:{self.oid}\nsize {self.size}\n".encode()

    def matches(self, size: int, read: Callable[[int], bytes]) -> bool:
        """Whether a stream of `size` bytes is the content."""
        hasher = hashlib.sha256()
        while size == self.size and (chunk := read(2**20)):
            hasher.update(chunk)
        return size == self.size and hasher.hexdigest() == self.oid


def missing_content(file: str, pointer: Pointer, cause: object) -> SourceError:
    """Unlike a tree's other errors, this one names the file. The object's ID lets a review see that it changed."""
    name = file.encode(errors="replace").decode()
    return SourceError(f"{name} is a Git LFS pointer, and its content ({pointer.oid[:10]}) is not here: {cause}")


def pointer_in(data: bytes) -> Pointer | None:
    match = _POINTER.fullmatch(data) if len(data) < MAX_POINTER_BYTES else None
    return Pointer(match["oid"].decode(), int(match["size"]), bool(match["extensions"])) if match else None
