"""`${NAME}` and its shell-like forms, as Flux fills them into the text that kustomize prints."""

from __future__ import annotations

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple

from gitops.errors import SourceError
from gitops.model import dig
from gitops.render.sealed import Opened
from gitops.sources.parse import parse

_SWITCH = "kustomize.toolkit.fluxcd.io/substitute"
_TOKEN = re.compile(r"\$\$|\$\{|\}")
_FORM = re.compile(r"(#?)(\w+)(:[-=+?]|=|:|//|/#|/%|/|\^\^?|,,?|##?|%%?|$)(.*)", re.DOTALL)


class Variables(NamedTuple):
    values: Opened  # A JSON object of strings.
    keeps_unknown: bool = False  # Some may be defined elsewhere, so a name without a value stays as it is written.
    always: bool = False  # Fill in the defaults even if there are no variables.


def substituted_output(output: bytes, values: Mapping[str, str], variables: Variables) -> tuple[bytes, list[str]]:
    """Also gives the names that had no value. The text is filled, so `replicas: ${COUNT}` becomes a number."""
    if not (values or variables.keeps_unknown or variables.always):
        return output, []
    documents, undefined = output.decode(errors="replace").split("\n---\n"), set[str]()
    filled = (
        text if _opts_out(text) else expanded(text, values, variables.keeps_unknown, undefined) for text in documents
    )
    return "\n---\n".join(filled).encode(), sorted(undefined)


def expanded(
    text: str, variables: Mapping[str, str], keeps_unknown: bool = False, undefined: set[str] | None = None
) -> str:
    """Adds to `undefined` each name that is replaced with nothing, having neither a value nor a default."""
    levels, position, undefined = [""], 0, set() if undefined is None else undefined
    for token in _TOKEN.finditer(text):
        levels[-1] += text[position : token.start()]
        position = token.end()
        if token[0] == "${":
            levels.append("")
        elif token[0] == "}" and levels[1:]:
            inner = levels.pop()
            levels[-1] += _value(inner, variables, keeps_unknown, undefined)
        else:
            levels[-1] += token[0][0]
    if levels[1:]:
        raise SourceError("variable substitution fails: a ${ is not closed")
    return levels[0] + text[position:]


def _opts_out(text: str) -> bool:
    meta = (
        next((dig(parsed.value, "metadata") for parsed in parse(text.encode())[0]), None) if _SWITCH in text else None
    )
    return "disabled" in (dig(meta, "labels", _SWITCH), dig(meta, "annotations", _SWITCH))


def _value(inner: str, variables: Mapping[str, str], keeps_unknown: bool, undefined: set[str]) -> str:
    if not (form := _FORM.fullmatch(inner)):
        raise SourceError(f"variable substitution fails at ${{{inner[:40]}}}. To keep it, write $${{")
    is_length, name, operator, rest = form.groups()
    is_default = operator in (":-", ":=", ":+", ":?", "=")
    if name not in variables and not is_default:
        if keeps_unknown:
            return f"${{{inner}}}"
        undefined.add(name)
    value = variables.get(name, "")
    if is_length or is_default:
        return str(len(value)) if is_length else value or rest
    if operator == ":":
        if not (numbers := re.fullmatch(r"(-?\d+)(?::(\d+))?", rest)):
            return value
        return value[int(numbers[1]) :][: int(numbers[2]) if numbers[2] else None]
    if operator.startswith("/"):
        return _replaced(value, operator, *rest.partition("/")[::2])
    if operator.startswith(("#", "%")):
        return _trimmed(value, operator, rest)
    case = str.upper if operator.startswith("^") else str.lower
    return value if not operator else case(value) if operator[1:] else case(value[:1]) + value[1:]


def _replaced(value: str, operator: str, old: str, new: str) -> str:
    if operator == "/#":
        return new + value.removeprefix(old) if value.startswith(old) else value
    if operator == "/%":
        return value.removesuffix(old) + new if value.endswith(old) else value
    return value.replace(old, new, -1 if operator == "//" else 1)


def _trimmed(value: str, operator: str, pattern: str) -> str:
    for length in range(len(value), 0, -1) if operator[1:] else range(1, len(value) + 1):
        cut, kept = (value[:length], value[length:]) if operator[0] == "#" else (value[-length:], value[:-length])
        if fnmatchcase(cut, pattern):
            return kept
    return value
