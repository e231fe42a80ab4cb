"""Where fetched and rendered things are kept. All of it may be deleted at any time."""

from __future__ import annotations

import hashlib
import os
from pathlib import Path

from gitops.errors import SourceError
from gitops.model import encode


def cache_folder(name: str) -> Path:
    top = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "gitops").absolute()
    try:
        top.mkdir(mode=0o700, parents=True, exist_ok=True)
        (top / name).mkdir(exist_ok=True)
    except OSError as error:
        raise SourceError(f"The cache {top} cannot be made: {error.strerror}. Set XDG_CACHE_HOME.") from None
    return top / name


def key_of(*parts: object) -> str:
    return hashlib.sha256(encode(parts)).hexdigest()[:32]
