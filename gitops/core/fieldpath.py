"""Paths into a manifest, as diffs print them and `ignore` rules name them: `spec.containers[app].image`."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple


class Item(NamedTuple):
    """A list item, by its key or its position."""

    label: str


Steps = tuple[str | int, ...]
Pattern = tuple[str | Item, ...]

_PLAIN = re.compile(r"[\w$/-]+")
_STEP = re.compile(r'\[("(?:[^"\\]|\\.)*")\]|\[([^\]]+)\]|(?:^|\.)([^.\[\]]+)')


def show(steps: Iterable[str | int | Item]) -> str:
    text = ""
    for step in steps:
        if isinstance(step, Item):
            text += f"[{step.label}]"
        elif isinstance(step, int):
            text += f"[{step}]"
        elif _PLAIN.fullmatch(step):
            text += f".{step}" if text else step
        else:
            text += f"[{json.dumps(step, ensure_ascii=False)}]"
    return text


def parse(text: str) -> Pattern:
    steps: list[str | Item] = []
    position = 0
    while position < len(text) or not steps:
        match = _STEP.match(text, position)
        if not match:
            raise ValueError(f"{text!r} is not a field path such as spec.template.spec.containers[app].image")
        quoted, item, plain = match.groups()
        steps.append(json.loads(quoted) if quoted else Item(item) if item else plain)
        position = match.end()
    return tuple(steps)


def value_at(value: Any, steps: Steps) -> Any:
    """Returns None if there is no such field."""
    for step in steps:
        if isinstance(value, dict):
            value = value.get(step)
        elif isinstance(value, list) and isinstance(step, int) and step < len(value):
            value = value[step]
        else:
            return None
    return value


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from leaves(child)
    elif value is not None:
        yield value


def with_leaves(value: Any, path: Pattern, change: Callable[[Any], Any]) -> Any:
    """Returns a copy in which `change` is applied to every leaf at or below the path."""
    step, rest = (path[0], path[1:]) if path else (None, path)
    if isinstance(value, dict):
        return {key: with_leaves(child, rest, change) if step in (None, key) else child for key, child in value.items()}
    if isinstance(value, list):
        return [with_leaves(item, rest, change) if _selects(step, at, item) else item for at, item in enumerate(value)]
    return value if path or value is None else change(value)


def leaves_at(value: Any, path: Pattern) -> list[Any]:
    found: list[Any] = []
    with_leaves(value, path, found.append)
    return found


def _selects(step: str | Item | None, index: int, item: Any) -> bool:
    """A step selects a list item by position or by name. None selects every item."""
    return step is None or step == Item(str(index)) or (isinstance(item, dict) and step == (item.get("name"),))
