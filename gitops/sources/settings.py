"""Validators for the fields of `gitops.yaml` and of the four kinds. Each returns the value or raises FieldError."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from typing import Any

from gitops.core.fieldpath import Steps, show
from gitops.core.wording import suggestion
from gitops.sources.validation import DNS_LABEL

NAME_RULE = "at most 63 lower-case letters, digits and dashes"

_DURATION_TERM = r"(\d{1,9}(?:\.\d+)?)(ms|s|m|h|d)"
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_MAX_SECONDS = 365 * 86400


class FieldError(Exception):
    def __init__(self, steps: Steps, message: str) -> None:
        super().__init__(message)
        self.steps = steps


def known(key: str, keys: Collection[str], steps: Steps) -> None:
    if key not in keys:
        hint = suggestion(key, keys) or f" The keys are {', '.join(keys)}."
        raise FieldError((*steps, key), f"the key {key} is unknown.{hint}")


def text(value: Any, steps: Steps) -> str:
    if not isinstance(value, str) or not value or "\0" in value:
        hint = ". Put it in quotes" if isinstance(value, int | float) else ""
        raise FieldError(steps, f"{show(steps)} must be a string{hint}")
    return value


def kube_version(value: Any, steps: Steps) -> str:
    """A minor version such as 1.33. A patch number is dropped, since patches do not change the API."""
    if not (found := re.fullmatch(r"v?(1\.\d{1,3})(\.\d+)?", text(value, steps))):
        raise FieldError(steps, f"{show(steps) or repr(value)} is not a Kubernetes version such as 1.33")
    return found[1]


def label(value: Any, steps: Steps) -> str:
    if not DNS_LABEL.fullmatch(text(value, steps)):
        raise FieldError(steps, f"{show(steps)} must be {NAME_RULE}")
    return str(value)


def switch(value: Any, steps: Steps) -> bool:
    if not isinstance(value, bool):
        raise FieldError(steps, f"{show(steps)} must be true or false")
    return value


def duration(value: Any, steps: Steps) -> float:
    given = f"{value}s" if re.fullmatch(r"[\d.]+", str(value)) else str(value)
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_DURATION_TERM, given))
    if not re.fullmatch(f"({_DURATION_TERM})+", given) or not 0 < seconds <= _MAX_SECONDS:
        raise FieldError(steps, f"{show(steps) or repr(value)} is not a duration such as 30s, 5m or 1h30m")
    return seconds


def list_of(read: Callable[[Any, Steps], Any]) -> Callable[[Any, Steps], tuple[Any, ...]]:
    def read_list(value: Any, steps: Steps) -> tuple[Any, ...]:
        if not isinstance(value, list):
            raise FieldError(steps, f"{show(steps)} must be a list")
        return tuple(read(item, (*steps, index)) for index, item in enumerate(value))

    return read_list


def mapping(value: Any, steps: Steps, keys: Collection[str] | None = None) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise FieldError(steps, f"{show(steps)} must be a mapping" + (f" with {', '.join(keys)}" if keys else ""))
    if keys:
        for key in value:
            known(key, keys, steps)
    return value


def glob(value: Any, steps: Steps) -> str:
    from pathspec import GitIgnoreSpec

    try:
        GitIgnoreSpec.from_lines([text(value, steps)])
    except ValueError:
        raise FieldError(steps, f"{show(steps)} is not a valid .gitignore pattern") from None
    return str(value)
