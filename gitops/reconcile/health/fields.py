"""What the plain fields of a status say about health: states, flags, errors and messages.

Each reader takes a holder, which is the status or a mapping inside it, and the path at which messages show it.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from gitops.core.fieldpath import leaves
from gitops.model import Manifest, dig, mappings
from gitops.reconcile.health.verdict import Health, Status
from gitops.reconcile.health.vocabulary import (
    FAILURE,
    any_of,
    is_about_now,
    meaning_of,
    meaning_of_state,
    mentions,
    words_of,
)

_STATE_WORDS = any_of("phase state status health result stage progress condition")
_WHOLE_OBJECT = frozenset({"current", "overall", "cluster", "lifecycle", "provisioning", "resource"})
_UNMISTAKABLE = any_of("failed degraded faulted unhealthy")  # A state, whatever its key.
_READY_FLAGS = any_of("ready readytouse available healthy health valid")
_ERROR_KEYS = any_of("error errors err errormsg errormessage failuremessage failurereason validationerrors")
_TROUBLE = any_of("problems issues unready unavailable missing")
_NOT_A_REPORT = any_of(
    "max min time timestamp at date total threshold limit policy tolerance domain* on allowed enabled page"
)
_UNDERWAY = any_of("progress* pending wait* processing updating upgrading reconciling rolling restarting")
_MESSAGE_KEYS = any_of("message msg reason description summary")
# What is under such a key is a record, a setting or a copy of something else.
_NOT_A_PART = any_of(
    "conditions spec template* output* backup* snapshot* event* config* labels annotations computed provider observed"
)
_MAX_DEPTH = 3


class State(NamedTuple):
    path: str
    text: str
    detail: str = ""
    is_main: bool = False  # It describes the whole object, as `phase` does and `backupStatus` does not.

    @property
    def meaning(self) -> Status | None:
        """A part may be down or disabled for a good reason."""
        return meaning_of_state(self.text) if self.is_main else meaning_of(self.text)

    def __str__(self) -> str:
        return f"{self.path} is {self.text}" + (f": {self.detail}" if self.detail else "")


def parts_of(holder: Manifest, path: str = "", depth: int = 1) -> Iterator[tuple[Manifest, str]]:
    """The components and members inside a status, each with its path."""
    for key, value in holder.items():
        if is_about_now(key) and not mentions(key, _NOT_A_PART):
            for part in [value] if isinstance(value, dict) else mappings(value):
                yield part, f"{path}{key}."
                if depth < _MAX_DEPTH:
                    yield from parts_of(part, f"{path}{key}.", depth + 1)


def states_in(holder: Manifest, path: str = "", kind: object = "") -> Iterator[State]:
    detail = holder.get("message") or holder.get("reason")
    detail = detail if isinstance(detail, str) else ""
    for key, value in holder.items():
        words = words_of(key)
        if not words or not is_about_now(key):
            continue
        if key == "conditions":
            # Entries with no type are a history of states.
            history = [entry for entry in mappings(value) if "type" not in entry]
            if history and (text := _text_of(history[-1])):
                yield State(f"{path}{key}", text, detail)
        elif _STATE_WORDS.fullmatch(words[-1]) and (text := _text_of(value)):
            # A stage or a result may be something other than a state.
            is_state = words[-1] in ("phase", "state", "status") or meaning_of_state(text) is not None
            is_whole = not path and {*words[:-1]} <= {*_WHOLE_OBJECT, *words_of(kind)}
            yield State(f"{path}{key}", text, detail, is_main=is_state and is_whole)
        elif isinstance(value, str) and _UNMISTAKABLE.fullmatch(value.lower()):
            yield State(f"{path}{key}", value, detail)


def _text_of(value: Any) -> str:
    if isinstance(value, dict):
        value = next(filter(None, map(value.get, ("status", "state", "phase", "current"))), "")
    return value if isinstance(value, str) else ""


def by_states(holder: Manifest, path: str) -> Iterator[Health]:
    for state in states_in(holder, path):
        if state.meaning:
            yield Health(state.meaning, str(state))


def flags_in(holder: Manifest) -> Iterator[tuple[str, bool]]:
    for key, value in holder.items():
        if isinstance(value, bool | str) and str(value).lower() in ("true", "false") and is_about_now(key):
            yield str(key), str(value).lower() == "true"


def by_ready_flags(holder: Manifest, path: str = "") -> Iterator[Health]:
    for key, is_set in flags_in(holder):
        if _READY_FLAGS.fullmatch("".join(words_of(key)).removeprefix("is")):
            yield Health("Healthy" if is_set else "Progressing", f"{path}{key} is {holder[key]}")


def by_raised_flags(status: Manifest) -> Iterator[Health]:
    """Such as `paused`, `failed` or `isRollingUpdate`. But `started` and `sharding` stay true for good."""
    for key, is_set in flags_in(status):
        meaning = meaning_of(key)
        if meaning == "Progressing" and not mentions(key, _UNDERWAY):
            continue
        if is_set and meaning and meaning != "Healthy" and not mentions(key, _NOT_A_REPORT):
            yield Health(meaning, f"{key} is {status[key]}")


def by_lowered_flags(status: Manifest) -> Iterator[Health]:
    """Such as `registered: false`."""
    for key, is_set in flags_in(status):
        if not is_set and meaning_of(key) == "Healthy":
            yield Health("Progressing", f"{key} is {status[key]}")


def by_errors(holder: Manifest, path: str = "") -> Iterator[Health]:
    for key, value in holder.items():
        if _ERROR_KEYS.fullmatch("".join(words_of(key))) and (text := _complaint_in(value)):
            yield Health("Degraded", f"{path}{key}: {text}")


def by_traces(status: Manifest) -> Iterator[Health]:
    """Counts of failures, lists of problems, codes and prose. Any of them may be left over from an earlier attempt."""
    for key, value in status.items():
        words = words_of(key)
        if not words or mentions(key, _NOT_A_REPORT) or not (text := _complaint_in(value)):
            continue
        if mentions(key, FAILURE):
            yield Health("Degraded", f"{key}: {text}")
        elif mentions(key, _TROUBLE):
            yield Health("Degraded" if "problems" in words else "Progressing", f"{key}: {text}")
        elif words[-1] == "code" and type(value) is int and ("exit" in words or 400 <= value < 600):
            yield Health("Degraded", f"{key} is {value}")
        elif _MESSAGE_KEYS.fullmatch(words[-1]) and is_about_now(key) and (meaning := _meaning_of_prose(text)):
            yield Health(meaning, text)


def _meaning_of_prose(text: str) -> Status | None:
    """A stray word, as in "Created a new user", does not make it work in progress."""
    meaning = meaning_of(text)
    if meaning == "Progressing" and not (words_of(text)[0].endswith("ing") or mentions(text, _UNDERWAY)):
        return None
    return None if meaning == "Healthy" else meaning


def _complaint_in(value: Any) -> str:
    """One whole value of the status, so that the target can mask it. Empty for none, zero and the like."""
    for leaf in leaves(dig(value, "message") or value):
        if leaf and str(leaf).lower() not in ("0", "false", "none", "<nil>", "null"):
            return str(leaf)
    return ""
