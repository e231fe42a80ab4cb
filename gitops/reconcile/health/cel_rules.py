"""Health rules in CEL, with the keys and the order of Flux's `healthCheckExprs`."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from gitops.model import Location, Manifest
from gitops.reconcile.health.verdict import HEALTHY, UNOBSERVED, Health, is_outdated

_VERDICTS = {
    "inProgress": Health("Progressing", "its rule's inProgress is true"),
    "failed": Health("Degraded", "its rule's failed is true", final=True),
    "current": HEALTHY,
}
_STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
# A string, or an optional selection with the plain selections that follow it, which are optional too.
_OPTIONAL = re.compile(rf"{_STRING}|((?:\.\?\w+|\[\?(?:{_STRING}|\d+)\])(?:\.\??\w++(?!\()|\[\??(?:{_STRING}|\d+)\])*)")
_SELECTION = re.compile(rf"\.\??(\w+)|\[\??({_STRING}|\d+)\]")
_UNDEFINED = re.compile(r"Undefined variable or function: '(\w+)'")


@lru_cache(256)
def compiled(expression: str) -> Any:
    """Raises ValueError. The library cannot parse `a.?b`, which Flux's rules often use, so that becomes a call."""
    import cel

    def as_calls(match: re.Match[str]) -> str:
        calls = (f".selectOptional({key or repr(name)})" for name, key in _SELECTION.findall(match[1] or ""))
        return "".join(calls) or match[0]

    try:
        return cel.compile(_OPTIONAL.sub(as_calls, expression))
    except ValueError as error:
        cause = re.search(r"ERROR: <input>:[-\d:]+ (.*?)( expecting .*)?$", str(error), re.MULTILINE)
        raise ValueError(f"it is not valid CEL: {cause[1] if cause else error}") from None


def cel_health(expressions: Mapping[str, tuple[str, Location]], manifest: Manifest) -> Health:
    """`expressions` has the text and the place of each of `inProgress`, `failed` and `current` that is given."""
    import cel
    from cel.stdlib import add_stdlib_to_context

    if is_outdated(manifest.get("status"), manifest):
        return UNOBSERVED
    context = cel.Context(manifest)
    add_stdlib_to_context(context)
    context.add_function("selectOptional", _select)
    for key, verdict in _VERDICTS.items():
        if key not in expressions:
            continue
        text, location = expressions[key]
        try:
            result = compiled(text).execute(context)
        except Exception as error:
            name = (match := _UNDEFINED.search(str(error))) and match[1]
            # As in Flux, a rule waits for a field that the controller has yet to write.
            if isinstance(error, LookupError) or name in ("status", "spec", "data"):
                return Health("Progressing", f"{location}: {key} reads {name or error}, which is not set")
            return Health("Degraded", f"{location}: {key} failed: {str(error).partition('. ')[0]}", final=bool(name))
        if not isinstance(result, bool):
            return Health("Degraded", f"{location}: {key} must give true or false", final=True)
        if result:
            return verdict
    return Health("Progressing", "its rule's current is false")


def _select(holder: Any, key: Any) -> Any:
    from cel import OptionalValue

    if isinstance(holder, OptionalValue):
        holder = holder.or_value(None)
    is_set = key in holder if isinstance(holder, dict) else isinstance(holder, list) and key in range(len(holder))
    return OptionalValue.of(holder[key]) if is_set else OptionalValue.none()
