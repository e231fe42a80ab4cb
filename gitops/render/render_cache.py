"""Keeps rendered output on disk, under a digest of everything that went into it.

Output with a Secret is encrypted, with a key that is derived from the same inputs and is stored nowhere. Only someone
who could render it anyway can read it.
"""

from __future__ import annotations

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import msgspec

from gitops.sources.cache import cache_folder, key_of, read_entry, write_entry

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

T = TypeVar("T")

_ENCRYPTED, _NONCE_BYTES = b"E", 12


def load(key: str, form: type[T]) -> T | None:
    with suppress(OSError, ValueError):
        if (data := read_entry(_path(key))).startswith(_ENCRYPTED):
            from cryptography.exceptions import InvalidTag

            try:
                data = _cipher(key).decrypt(data[1 : 1 + _NONCE_BYTES], data[1 + _NONCE_BYTES :], None)
            except InvalidTag:
                return None
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(data, type=form)
    return None


def save(key: str, contents: object, is_secret: bool) -> None:
    data = msgspec.json.encode(contents)
    if is_secret:
        data = _ENCRYPTED + (nonce := os.urandom(_NONCE_BYTES)) + _cipher(key).encrypt(nonce, data, None)
    with suppress(OSError):
        write_entry(_path(key), data)


def _path(key: str) -> Path:
    return cache_folder("renders") / key_of("name", key)


def _cipher(key: str) -> AESGCM:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    return AESGCM(hashlib.sha256(f"cipher {key}".encode()).digest())
