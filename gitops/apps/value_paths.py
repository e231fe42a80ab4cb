"""Sets a value by its path, as `helm --set a.b[0].c=1` does."""

from __future__ import annotations

import re
from typing import Any

from gitops.errors import SourceError

_STEP = re.compile(r"\[(\d{1,4})\]|\.?((?:\\.|[^.\[\\])+)")
_ASSIGNMENT = re.compile(r"((?:\\.|[^=,\\])+)=(?:\{((?:\\.|[^}\\])*)\}|((?:\\.|[^,\\])*)),?", re.DOTALL)
_ITEM = re.compile(r"((?:\\.|[^,\\])*),", re.DOTALL)


def typed(text: str) -> Any:
    if is_quoted(text):
        return text.strip("'\"")
    if text.startswith("{") and text.endswith("}"):
        return [typed(item) for item in text[1:-1].split(",") if item]
    return _scalar(text)


def is_quoted(text: str) -> bool:
    return len(text) > 1 and text[0] == text[-1] and text[0] in "'\""


def set_value(values: dict[str, Any], path: str, value: Any) -> None:
    steps: list[Any] = [int(index) if index else _unescaped(key) for index, key in _STEP.findall(path)]
    if not steps or _STEP.sub("", path) or isinstance(steps[0], int):
        raise SourceError(f"{path} is not a path such as a.b[0].c")
    _set(values, steps, value)


def set_as_helm(values: dict[str, Any], line: str, as_strings: bool = False) -> None:
    """`line` is an argument of `--set`, or of `--set-string`: a comma that is not escaped starts another value."""
    if _ASSIGNMENT.sub("", line):
        raise SourceError(f"the value for {line.partition('=')[0]} has a comma, which Helm takes for the next key")

    def read(text: str) -> Any:
        return _unescaped(text) if as_strings else _scalar(_unescaped(text))

    for assignment in _ASSIGNMENT.finditer(line):
        path, items, text = assignment.groups()
        set_value(values, path, read(text) if items is None else list(map(read, _ITEM.findall(f"{items},"))))


def _scalar(text: str) -> Any:
    words = {"true": True, "false": False, "null": None}
    return int(text) if re.fullmatch(r"0|-?[1-9]\d{0,17}", text) else words.get(text.lower(), text)


def _unescaped(text: str) -> str:
    return re.sub(r"\\(.)", r"\1", text, flags=re.DOTALL)


def _set(holder: Any, steps: list[Any], value: Any) -> Any:
    """Changes `holder` in place, unless it has the wrong type."""
    if not steps:
        return value
    if isinstance(step := steps[0], str):
        holder = holder if isinstance(holder, dict) else {}
        holder[step] = _set(holder.get(step), steps[1:], value)
    else:
        holder = holder if isinstance(holder, list) else []
        holder += [None] * (step + 1 - len(holder))
        holder[step] = _set(holder[step], steps[1:], value)
    return holder
