"""The on-disk cache of downloads, parsed files and rendered output. It may be deleted at any time."""

from __future__ import annotations

import hashlib
import os
import tempfile
from pathlib import Path

from gitops.errors import SourceError
from gitops.model import encode


def cache_folder(name: str) -> Path:
    top = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "gitops").absolute()
    try:
        top.mkdir(mode=0o700, parents=True, exist_ok=True)
        (top / name).mkdir(exist_ok=True)
    except OSError as error:
        raise SourceError(f"The cache {top} cannot be created: {error.strerror}. Set XDG_CACHE_HOME.") from None
    return top / name


def write_atomically(path: Path, data: bytes) -> None:
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
        file.write(data)
    os.replace(file.name, path)


def key_of(*values: object) -> str:
    return hashlib.sha256(encode(values)).hexdigest()[:32]
