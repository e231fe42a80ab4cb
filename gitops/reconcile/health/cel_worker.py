"""The process that runs CEL. It reads an expression and an object from each line, and answers with one line."""

import json
import re
import signal
import sys
from functools import lru_cache
from typing import Any

import cel
from cel.stdlib import add_stdlib_to_context

_SECONDS = 1.0
_STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
# A string, or an optional selection with the plain selections that follow it, which are optional too.
_OPTIONAL = re.compile(rf"{_STRING}|((?:\.\?\w+|\[\?(?:{_STRING}|\d+)\])(?:\.\??\w++(?!\()|\[\??(?:{_STRING}|\d+)\])*)")
_SELECTION = re.compile(rf"\.\??(\w+)|\[\??({_STRING}|\d+)\]")


@lru_cache(256)
def _compiled(expression: str) -> Any:
    """The library cannot parse `a.?b`, which Flux's rules often use, so that becomes a call."""

    def as_calls(match: re.Match[str]) -> str:
        calls = (f".selectOptional({key or repr(name)})" for name, key in _SELECTION.findall(match[1] or ""))
        return "".join(calls) or match[0]

    return cel.compile(_OPTIONAL.sub(as_calls, expression))


def _select(holder: Any, key: Any) -> Any:
    if isinstance(holder, cel.OptionalValue):
        holder = holder.or_value(None)
    is_set = key in holder if isinstance(holder, dict) else isinstance(holder, list) and key in range(len(holder))
    return cel.OptionalValue.of(holder[key]) if is_set else cel.OptionalValue.none()


def _evaluate(expression: str, manifest: Any) -> dict[str, Any]:
    try:
        program = _compiled(expression)
        if manifest is None:
            return {}
        context = cel.Context(manifest)
        add_stdlib_to_context(context)
        context.add_function("selectOptional", _select)
        result = program.execute(context)
    except Exception as error:
        return {"error": str(error), "is_unset": isinstance(error, LookupError)}
    return {"result": result if isinstance(result, bool) else None}


if __name__ == "__main__":
    for line in sys.stdin:
        # The timer counts processor time, and its signal ends the process even inside the library.
        signal.setitimer(signal.ITIMER_VIRTUAL, _SECONDS)
        print(json.dumps(_evaluate(*json.loads(line))), flush=True)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
