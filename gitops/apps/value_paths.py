"""The syntax of `helm --set a.b[0].c=1`: sets a value by its path, and writes such arguments."""

from __future__ import annotations

import re
from typing import Any

from gitops.apps.spec import HelmParameter
from gitops.errors import SourceError
from gitops.render.release import Parameter
from gitops.render.sealed import Opened

_STEP = re.compile(r"\[(\d{1,4})\]|\.?((?:\\.|[^.\[\\])+)")
_ASSIGNMENT = re.compile(r"((?:\\.|[^=,\\])+)=(?:\{((?:\\.|[^}\\])*)\}|((?:\\.|[^,\\])*)),?", re.DOTALL)
_ITEM = re.compile(r"((?:\\.|[^,\\])*),", re.DOTALL)


def parse_set_value(text: str) -> Any:
    """A quoted string, a list such as `{a,b}`, an integer, a boolean, null, or else the text itself."""
    if is_quoted(text):
        return text.strip("'\"")
    if text.startswith("{") and text.endswith("}"):
        return [parse_set_value(item) for item in text[1:-1].split(",") if item]
    return _scalar(text)


def is_quoted(text: str) -> bool:
    return len(text) > 1 and text[0] == text[-1] and text[0] in "'\""


def set_value(values: dict[str, Any], path: str, value: Any) -> None:
    steps: list[Any] = [int(index) if index else _unescaped(key) for index, key in _STEP.findall(path)]
    if not steps or _STEP.sub("", path) or isinstance(steps[0], int):
        raise SourceError(f"{path} is not a path such as a.b[0].c")
    _set(values, steps, value)


def set_as_helm(values: dict[str, Any], line: str, as_strings: bool = False) -> None:
    """`line` is an argument of `--set`, or of `--set-string`: an unescaped comma starts another assignment."""
    if _ASSIGNMENT.sub("", line):
        raise SourceError(f"the value for {line.partition('=')[0]} has a comma, which Helm takes for the next key")

    def read(text: str) -> Any:
        return _unescaped(text) if as_strings else _scalar(_unescaped(text))

    for assignment in _ASSIGNMENT.finditer(line):
        path, items, text = assignment.groups()
        set_value(values, path, read(text) if items is None else list(map(read, _ITEM.findall(f"{items},"))))


def helm_parameter(real: HelmParameter, masked: HelmParameter) -> Parameter:
    """`masked` is the same parameter with a stand-in, if its value is secret."""
    data, stand_in = _argument(real), _argument(masked)
    value = Opened.plain(data) if data == stand_in else Opened(data, stand_in, frozenset([real.value]))
    return Parameter("set-file" if real.literal else "set-string" if real.force_string else "set", real.name, value)


def _argument(parameter: HelmParameter) -> bytes:
    """Escapes commas, which would start another parameter, except in a list such as `{a,b}`."""
    text = parameter.value
    is_verbatim = parameter.literal or (text.startswith("{") and text.endswith("}"))
    return (text if is_verbatim else re.sub(r"(?<!\\),", r"\\,", text)).encode(errors="replace")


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


typed = parse_set_value  # FORWARD
