"""Sets one value by its path, as `helm --set a.b[0].c=1` does."""

from __future__ import annotations

import re
from typing import Any

from gitops.errors import SourceError

_STEP = re.compile(r"\[(\d{1,4})\]|\.?((?:\\.|[^.\[\\])+)")


def typed(text: str) -> Any:
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        return text.strip("'\"")
    if text.startswith("{") and text.endswith("}"):
        return [typed(one) for one in text[1:-1].split(",") if one]
    words = {"true": True, "false": False, "null": None}
    return int(text) if re.fullmatch(r"0|-?[1-9]\d{0,17}", text) else words.get(text.lower(), text)


def with_setting(values: dict[str, Any], path: str, value: Any) -> dict[str, Any]:
    steps = [int(index) if index else re.sub(r"\\(.)", r"\1", key) for index, key in _STEP.findall(path)]
    if not steps or _STEP.sub("", path) or isinstance(steps[0], int):
        raise SourceError(f"{path} is not a path such as a.b[0].c")
    return dict(_set(values, steps, value))


def _set(holder: Any, steps: list[Any], value: Any) -> Any:
    if not steps:
        return value
    if isinstance(step := steps[0], str):
        mapping = holder if isinstance(holder, dict) else {}
        return {**mapping, step: _set(mapping.get(step), steps[1:], value)}
    items = list(holder) if isinstance(holder, list) else []
    items += [None] * (step + 1 - len(items))
    items[step] = _set(items[step], steps[1:], value)
    return items
