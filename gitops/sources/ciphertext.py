"""Finds SOPS ciphertext that has lost its `sops` section, as in a bad merge. It must never be deployed as a value."""

from __future__ import annotations

import re
from typing import Any

from gitops.core.fieldpath import Steps
from gitops.errors import SourceError
from gitops.model import dig

CIPHER = "ENC[AES256_GCM,"
LOST_SECTION = "holds SOPS ciphertext, and lacks the sops section that is needed to decrypt it"

_VALUE = re.compile(r"ENC\[AES256_GCM,data:[^,\]]*,iv:[^,\]]+,tag:[^,\]]+,type:(?!comment)\w+\]")
_MAC = re.compile(r"""(\b|_)mac[\\"']*\s*[:=]\s*[\\"']*ENC\[""")
_COMMENT = re.compile(r"^\s*[#;].*", re.MULTILINE)


class LostSectionError(SourceError):
    pass


def may_hold_ciphertext(data: bytes) -> bool:
    return CIPHER.encode() in data


def refuse_ciphertext(place: str, data: bytes) -> None:
    """For a file of any format that SOPS does not recognise. It may hold a whole encrypted file as text."""
    if may_hold_ciphertext(data) and _is_stray(data.decode("latin-1")):
        raise LostSectionError(f"{place} {LOST_SECTION}")


def stray_ciphertext(value: Any, steps: Steps = ()) -> Steps:
    """The first field with such ciphertext. A whole encrypted document may be meant for another program."""
    if isinstance(value, str):
        return steps if _is_stray(value) else ()
    if isinstance(value, dict | list) and not dig(value, "sops", "mac"):
        for step, child in value.items() if isinstance(value, dict) else enumerate(value):
            if found := stray_ciphertext(child, (*steps, step)):
                return found
    return ()


def _is_stray(text: str) -> bool:
    return CIPHER in text and bool(_VALUE.search(_COMMENT.sub("", text))) and not _MAC.search(text)
