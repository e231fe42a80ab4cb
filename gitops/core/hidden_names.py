"""The names of objects that contain a secret value. Everything that gitops prints or sends is passed through here.

A name cannot be masked in the manifest as other fields are, since it identifies the object until that is deleted.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

_shown: dict[str, str] = {}


def register(name: str, shown: str) -> None:
    global _shown
    if name and shown != name and name not in _shown:
        _shown = {**_shown, name: shown}  # Another thread may be reading the old one.


def clear() -> None:
    global _shown
    _shown = {}


def shown(name: str) -> str:
    return _shown.get(name, name)


def hide_names(text: str) -> str:
    """Also in the names that start with one, such as those of a Deployment's pods."""
    names = _shown
    return _pattern(tuple(names)).sub(lambda found: names[found[0]], text) if names else text


def without_names(document: Any) -> Any:
    """For a JSON document or a manifest."""
    return with_texts(document, hide_names) if _shown else document


def with_texts(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: with_texts(child, change) for key, child in value.items()}
    if isinstance(value, list | tuple):
        return [with_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


@lru_cache(4)
def _pattern(names: tuple[str, ...]) -> re.Pattern[str]:
    choices = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    return re.compile(rf"(?<![A-Za-z0-9])(?:{choices})(?![A-Za-z0-9])")
