"""Health rules in CEL, with the keys and the order of Flux's `healthCheckExprs`."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import lru_cache

from gitops.model import Location, Manifest
from gitops.reconcile.health.evaluator import Evaluator, OverLimitError
from gitops.reconcile.health.verdict import HEALTHY, UNOBSERVED, Health, is_outdated

_VERDICTS = {
    "inProgress": Health("Progressing", "its rule's inProgress is true"),
    "failed": Health("Degraded", "its rule's failed is true", final=True),
    "current": HEALTHY,
}
_UNDEFINED = re.compile(r"Undefined variable or function: '(\w+)'")
_evaluator = Evaluator("cel_worker.py")


@lru_cache(256)
def syntax_error(expression: str) -> str:
    """Why the expression does not compile, or ""."""
    try:
        error = _evaluator.call(expression, None).get("error")
    except OverLimitError as limit:
        return f"compiling it {limit}"
    if not error:
        return ""
    cause = re.search(r"ERROR: <input>:[-\d:]+ (.*?)( expecting .*)?$", error, re.MULTILINE)
    return f"it is not valid CEL: {cause[1] if cause else error}"


def cel_health(expressions: Mapping[str, tuple[str, Location]], manifest: Manifest) -> Health:
    """`expressions` has the text and the place of each of `inProgress`, `failed` and `current` that is given."""
    if is_outdated(manifest.get("status"), manifest):
        return UNOBSERVED
    for key, verdict in _VERDICTS.items():
        if key not in expressions:
            continue
        text, location = expressions[key]
        try:
            reply = _evaluator.call(text, manifest)
        except OverLimitError as limit:
            return Health("Degraded", f"{location}: {key} {limit}", final=limit.is_final)
        if error := reply.get("error"):
            name = (match := _UNDEFINED.search(error)) and match[1]
            # As in Flux, a rule waits for a field that the controller has yet to write.
            if reply["is_unset"] or name in ("status", "spec", "data"):
                return Health("Progressing", f"{location}: {key} reads {name or error}, which is not set")
            return Health("Degraded", f"{location}: {key} failed: {error.partition('. ')[0]}", final=bool(name))
        if reply.get("result") is None:
            return Health("Degraded", f"{location}: {key} must give true or false", final=True)
        if reply["result"]:
            return verdict
    return Health("Progressing", "its rule's current is false")
