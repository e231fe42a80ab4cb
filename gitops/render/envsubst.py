"""Flux's post-build substitution: fills `${NAME}` and its shell-like forms into the output of kustomize."""

from __future__ import annotations

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple

from gitops.core.text import decode
from gitops.errors import SourceError
from gitops.model import dig, encode
from gitops.render.sops import RenderInput
from gitops.sources.parse import load_first

_OPT_OUT_KEY = "kustomize.toolkit.fluxcd.io/substitute"
_TOKEN = re.compile(r"\$\$|\$\{|\}")
_WHOLE_VALUE = re.compile(rb"(?:: |- )\$\{(\w+)(?::?[-=][^}\n]*)?\}$", re.MULTILINE)
_FORM = re.compile(r"(#?)(\w+)(:[-=+?]|=|:|//|/#|/%|/|\^\^?|,,?|##?|%%?|$)(.*)", re.DOTALL)


class Variables(NamedTuple):
    values: RenderInput  # A JSON object of strings.
    keeps_unknown: bool = False  # Leave an unknown variable as it is written, since it may be defined elsewhere.
    always: bool = False  # Fill in the defaults even if there are no variables.


def substitute_output(output: bytes, values: Mapping[str, str], variables: Variables) -> tuple[bytes, list[str]]:
    """Also returns the undefined names. This works on text, so `replicas: ${COUNT}` becomes a number."""
    if not (values or variables.keeps_unknown or variables.always):
        return output, []
    documents, undefined = decode(output, "the output of kustomize").split("\n---\n"), set[str]()
    filled = (
        text if _opts_out(text) else envsubst(text, values, variables.keeps_unknown, undefined) for text in documents
    )
    return "\n---\n".join(filled).encode(), sorted(undefined)


def converted_variables(output: bytes, values: Mapping[str, str]) -> list[str]:
    """Those that stand alone as a value, and whose text YAML then reads as something else, as with 010 or 1.10.

    kustomize drops the quotes around a variable, under Flux too.
    """
    found = []
    for name in sorted({name.decode() for name in _WHOLE_VALUE.findall(output)} & values.keys()):
        read = dig(load_first(f"value: {values[name]}".encode()), "value")
        if isinstance(read, bool | int | float) and encode(read).decode() != values[name].strip():
            found.append(name)
    return found


def envsubst(
    text: str, variables: Mapping[str, str], keeps_unknown: bool = False, undefined: set[str] | None = None
) -> str:
    """A variable with no value and no default is replaced with nothing, and its name is added to `undefined`."""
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
    meta = dig(load_first(text.encode()), "metadata") if _OPT_OUT_KEY in text else None
    return "disabled" in (dig(meta, "labels", _OPT_OUT_KEY), dig(meta, "annotations", _OPT_OUT_KEY))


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
        return _replace(value, operator, *rest.partition("/")[::2])
    if operator.startswith(("#", "%")):
        return _trim(value, operator, rest)
    case = str.upper if operator.startswith("^") else str.lower
    return value if not operator else case(value) if operator[1:] else case(value[:1]) + value[1:]


def _replace(value: str, operator: str, old: str, new: str) -> str:
    if operator == "/#":
        return new + value.removeprefix(old) if value.startswith(old) else value
    if operator == "/%":
        return value.removesuffix(old) + new if value.endswith(old) else value
    return value.replace(old, new, -1 if operator == "//" else 1)


def _trim(value: str, operator: str, pattern: str) -> str:
    for length in range(len(value), 0, -1) if operator[1:] else range(1, len(value) + 1):
        cut, kept = (value[:length], value[length:]) if operator[0] == "#" else (value[-length:], value[:-length])
        if fnmatchcase(cut, pattern):
            return kept
    return value
