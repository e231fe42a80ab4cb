"""Builds plain values from libyaml's events.

PyYAML's own composer recurses in C, so deep nesting crashes it, and it rejects a reused anchor name, which kubectl
accepts. One loop over the events also knows lines and sizes, and is about twice as fast.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import yaml
from yaml.events import AliasEvent, DocumentStartEvent, MappingStartEvent, ScalarEvent, SequenceStartEvent

from gitops.core.fieldpath import Steps
from gitops.sources import limits
from gitops.sources.parsed import Parsed, ParseError
from gitops.sources.scalars import TYPED_STARTS, as_json, as_key, read_plain, read_tagged

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)

# What the open collection expects next, where that is not the value of a named key.
_KEY, _ITEM, _MERGE, _ROOT = object(), object(), object(), object()


def read_stream(text: str, first_line: int = 1, every_line: bool = False) -> Iterator[Parsed]:
    """Raises ParseError or yaml.YAMLError."""
    next_event: Callable[[], Any] = _Loader(text).get_event
    while (event := next_event()) is not None:
        if type(event) is DocumentStartEvent:
            yield _read_document(next_event, first_line, every_line)


def _read_document(next_event: Callable[[], Any], first_line: int, every_line: bool) -> Parsed:
    # The hottest loop in the product, so its state is in locals and not in an object.
    parsed = Parsed()
    anchors: dict[str, tuple[Any, int] | None] = {}
    stack: list[tuple[Any, Any, str | None, int]] = []
    merged: dict[int, set[str]] = {}
    holder: Any = None
    slot: Any = _ROOT
    nodes = 0
    has_aliases = False
    value: Any
    while True:
        event = next_event()
        kind = type(event)
        if kind is ScalarEvent:
            nodes += 1
            value = event.value
            if event.tag is not None:
                value = _tagged(event, parsed, first_line)
            elif value[:1] in TYPED_STARTS and not event.style:
                value = read_plain(value)
            if event.anchor is not None:
                anchors[event.anchor] = (value, 1)
        elif kind is MappingStartEvent or kind is SequenceStartEvent:
            stack.append((holder, slot, event.anchor, nodes))
            nodes += 1
            if len(stack) > limits.MAX_DEPTH:
                raise ParseError(event.start_mark.line + first_line, limits.TOO_DEEP)
            if slot is _ROOT:
                parsed.line = event.start_mark.line + first_line
            elif slot is _ITEM and (every_line or len(stack) <= 3):
                parsed.lines[_steps(stack)] = event.start_mark.line + first_line
            if event.anchor is not None:
                anchors[event.anchor] = None
            holder, slot = ({}, _KEY) if kind is MappingStartEvent else ([], _ITEM)
            continue
        elif kind is AliasEvent:
            if (anchored := anchors.get(event.anchor)) is None:
                fault = "is inside its own anchor" if event.anchor in anchors else "has no anchor in this document"
                message = f"the alias {fault}. A string that begins with * needs quotes"
                raise ParseError(event.start_mark.line + first_line, message)
            value = anchored[0]
            nodes += anchored[1]
            has_aliases = True
        else:
            value = holder
            holder, slot, anchor, nodes_before = stack.pop()
            if anchor is not None and anchors[anchor] is None:
                anchors[anchor] = (value, nodes - nodes_before)
        if nodes > limits.MAX_NODES:
            raise ParseError(event.start_mark.line + first_line, limits.TOO_MANY_NODES)

        if type(value) is not str:
            try:
                value = as_key(value) if slot is _KEY else as_json(value)
            except ValueError as error:
                parsed.faults.append((event.start_mark.line + first_line, str(error)))
                value = ""

        if slot is _KEY:
            slot = value
            if value == "<<" and kind is ScalarEvent and _is_merge_key(event):
                slot = _MERGE
            elif value in holder and value not in merged.get(id(holder), ()):
                parsed.duplicates.append((event.start_mark.line + first_line, value))
            if every_line:
                parsed.lines[(*_steps(stack), value)] = event.start_mark.line + first_line
        elif slot is _ITEM:
            holder.append(value)
        elif slot is _MERGE:
            merged.setdefault(id(holder), set()).update(_merge(holder, value, event.start_mark.line + first_line))
            slot = _KEY
        elif slot is _ROOT:
            if kind is ScalarEvent:
                parsed.line = event.start_mark.line + first_line
            if has_aliases:
                check_extent(value, parsed.line)
            parsed.value = value
            return parsed
        else:
            holder[slot] = value
            slot = _KEY


def check_extent(value: Any, line: int) -> None:
    """Holds a finished value to the limits, visiting each shared part once."""
    known: dict[int, tuple[int, int, int]] = {}

    def extent(node: Any, level: int) -> tuple[int, int, int]:
        if not isinstance(node, dict | list):
            return 0, 1, len(node) if isinstance(node, str) else 0
        if level >= limits.MAX_DEPTH:
            raise ParseError(line, limits.TOO_DEEP)
        if id(node) not in known:
            depth, nodes, text = 0, 1, 0
            for child in (*node, *node.values()) if isinstance(node, dict) else node:
                below = extent(child, level + 1)
                depth, nodes, text = max(depth, below[0]), nodes + below[1], text + below[2]
                if nodes > limits.MAX_NODES:
                    raise ParseError(line, limits.TOO_MANY_NODES)
            known[id(node)] = (depth + 1, nodes, text)
        return known[id(node)]

    depth, _, text = extent(value, 0)
    if depth > limits.MAX_DEPTH:
        raise ParseError(line, limits.TOO_DEEP)
    if text > limits.MAX_FILE_BYTES:
        raise ParseError(line, limits.TOO_MUCH_TEXT)


def _tagged(event: Any, parsed: Parsed, first_line: int) -> Any:
    try:
        return read_tagged(event.tag, event.value)
    except ValueError as error:
        parsed.faults.append((event.start_mark.line + first_line, str(error)))
        return ""


def _is_merge_key(event: Any) -> bool:
    return bool(event.tag == "tag:yaml.org,2002:merge" or (event.tag is None and not event.style))


def _merge(holder: dict[str, Any], value: Any, line: int) -> set[str]:
    """As in kubectl, a merge overwrites the keys above it, and the first of several mappings wins."""
    keys: set[str] = set()
    for mapping in reversed(value) if isinstance(value, list) else (value,):
        if not isinstance(mapping, dict):
            raise ParseError(line, "<< takes a mapping or a list of mappings")
        holder.update(mapping)
        keys.update(mapping)
    return keys


def _steps(stack: list[tuple[Any, Any, str | None, int]]) -> Steps:
    return tuple(len(holder) if slot is _ITEM else slot for holder, slot, _, _ in stack[1:])
