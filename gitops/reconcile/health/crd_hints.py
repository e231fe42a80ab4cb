"""What a CRD says about how its objects report health: the columns that `kubectl get` prints, and the status schema."""

from __future__ import annotations

import re

from msgspec import Struct

from gitops.model import Manifest, dig, mappings
from gitops.reconcile.health.conditions import should_be_true
from gitops.reconcile.health.vocabulary import any_of, is_about_now, words_of
from gitops.reconcile.schema.kinds import ANY, Schema

_CONDITION = re.compile(r"""\.status\.conditions\[\?\(@\.type ?== ?["']([^"']+)["']\)\]\.status""")
_FIELD = re.compile(r"\.status\.(\w+(?:\.\w+)*)")
_VERDICT_TITLES = any_of("status state phase health healthy ready")


class CrdHints(Struct, frozen=True):
    status: Schema = ANY
    condition: str = ""  # The type of the first printed condition that should be true.
    fields: tuple[str, ...] = ()  # The paths, under `status`, of the printed fields that state its health.

    def values_of(self, path: str) -> list[str]:
        """The enum of a field, if it has one."""
        schema = self.status
        for key in path.split("."):
            schema = schema.field(key)
        values = schema.raw.get("enum")
        return [value for value in values if isinstance(value, str)] if isinstance(values, list) else []


NO_HINTS = CrdHints()


def hints_from(status: Schema, crd: Manifest | None, version: str) -> CrdHints:
    condition, fields = "", []
    for served in mappings(dig(crd, "spec", "versions")):
        if served.get("name") != version:
            continue
        for column in mappings(served.get("additionalPrinterColumns")):
            path, title = str(column.get("jsonPath")), column.get("name")
            if column.get("priority") or not is_about_now(title):  # Only `-o wide` prints one with a priority.
                continue
            is_verdict = _VERDICT_TITLES.fullmatch("".join(words_of(title)))
            if (match := _CONDITION.fullmatch(path)) and (is_verdict or should_be_true(match[1])):
                condition = condition or match[1]
            elif (match := _FIELD.fullmatch(path)) and is_verdict and column.get("type") in ("string", "boolean"):
                fields.append(match[1])
    return CrdHints(status, condition, tuple(fields))
