"""Hides the values that a diff would show in plain text, although they are in a Secret, or are moving into one."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from gitops.core.fieldpath import leaves
from gitops.core.hidden_names import with_texts
from gitops.core.masking import is_secret, secret_values
from gitops.core.secret_text import MASK, SENSITIVE_NAME, parts_of
from gitops.core.structs import replace
from gitops.model import Manifest, encode
from gitops.reconcile.diff.fields import FieldChange

_SHORTEST = 6
_SECRET_REFERENCE = re.compile(rb"secret(KeyRef|Ref|Name)?\b|Secret(Ref|Name)?\b")


class SecretValues:
    def __init__(self, manifests: Iterable[Manifest]) -> None:
        secrets = list(filter(is_secret, manifests))
        values = {value for manifest in secrets for value in secret_values(manifest)}
        self.keys = {key for manifest in secrets for key in manifest.get("data") or ()}
        self.whole = {value.strip() for value in values if len(value.strip()) >= _SHORTEST}
        self.parts = {part for value in self.whole for part in parts_of(value) if len(part) >= _SHORTEST}

    def found_in(self, text: str) -> set[str]:
        return {value for value in self.whole if value in text} | ({text} & self.parts)


def without_moved_secrets(fields: Sequence[FieldChange], secrets: SecretValues) -> Iterator[FieldChange]:
    """Hides an old value that a Secret now has, or that a reference to a Secret replaces."""
    gains_secret = any(_is_new_reference(field) for field in fields)
    for field in fields:
        old = field.old
        if old is not None and not field.sensitive and not field.reordered:
            old = _without_literals(field) if gains_secret else old
            # A review does not have an encrypted Secret's values, but it has its keys.
            if field.new is None and field.steps[:1] == ("data",) and field.steps[-1] in secrets.keys:
                old = MASK
            old = _without_values(old, secrets, list(map(str, leaves(field.new))))
        yield field if old == field.old else replace(field, old=old, sensitive=old == MASK)


def _is_new_reference(field: FieldChange) -> bool:
    return field.new is not None and bool(_SECRET_REFERENCE.search(encode([field.path, field.new])))


def _without_literals(field: FieldChange) -> Any:
    """A variable, a flag or a setting that goes, or that now refers to a variable."""
    is_replaced = field.new is None or "$" in str(field.new)
    if not is_replaced:
        return field.old
    name = str(field.steps[-1])
    if "env" in field.steps and name != "value":
        return _without_variables(field.old)
    is_argument = not {"args", "command"}.isdisjoint(field.steps)
    is_literal = name == "value" or is_argument or SENSITIVE_NAME.search(name)
    is_reference = _SECRET_REFERENCE.search(field.path.encode())
    return with_texts(field.old, lambda _: MASK) if is_literal and not is_reference else field.old


def _without_variables(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_without_variables, value))
    return {**value, "value": MASK} if isinstance(value, dict) and "value" in value else value


def _without_values(old: Any, secrets: SecretValues, new_texts: Collection[str]) -> Any:
    """A value that Git still has in plain text is no secret."""

    def hide(text: str) -> str:
        for value in sorted(secrets.found_in(text), key=len, reverse=True):
            if not any(value in new for new in new_texts):
                text = text.replace(value, MASK)
        return text

    return with_texts(old, hide) if secrets.whole else old
