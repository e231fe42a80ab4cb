"""Reads the health rules for popular operators from `operators.txt`.

A heading lists globs of `GROUP/KIND`. Each row under it is a status and its tests. The first row whose tests all hold
decides, and if there is none, the general rule does. `!` negates a test. A value is globs joined by `|`.

    Ready=False/*Failed   The condition has this status and, if one is given, this reason.
    .status.phase=Up      The field has this value. `[]` in a path means any item of a list or map.
    .status.errors        The field is set, and not empty.
    .a<.b, .a!=.b         Compares two fields. Under `[]`, numbers are summed.
"""

from __future__ import annotations

import re
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any, cast

from gitops.model import GroupKind, Manifest, dig, mappings
from gitops.reconcile.health.verdict import Health, Status, why

_TEST = re.compile(r"(!?)(.+?)(?:(!=|=|<)(.+))?")
_STEP = re.compile(r'\["([^"]+)"\]|\.(\w+)|\[\]')
_Row = tuple[Status, list[str]]


def table_health(manifest: Manifest, kind: GroupKind) -> Health | None:
    for status, tests in _rows_for(kind):
        evidence = [_evidence(test, manifest) for test in tests]
        if None not in evidence:
            return Health(status, "" if status == "Healthy" else next(filter(None, evidence), "it is not ready yet"))
    return None


@cache
def _rows_for(kind: GroupKind) -> list[_Row]:
    rows, matches = [], False
    for line in Path(__file__).with_name("operators.txt").read_text(encoding="utf-8").splitlines():
        if line[:1] not in ("", " ", "#"):
            matches = any(fnmatchcase("/".join(kind), glob) for glob in line.split(", "))
        elif matches and line.startswith(" "):
            status, *tests = line.split()
            rows.append((cast(Status, status), tests))
    return rows


def _evidence(test: str, manifest: Manifest) -> str | None:
    """What shows that the test holds, which is empty for a negated test. None if it does not hold."""
    match = _TEST.fullmatch(test)
    assert match is not None
    is_negated, subject, operator, operand = match.groups()
    found = (
        _field(subject, operator, operand, manifest) if subject[0] == "." else _condition(subject, operand, manifest)
    )
    return ("" if found is None else None) if is_negated else found


def _condition(name: str, wanted: str, manifest: Manifest) -> str | None:
    status, _, reason = wanted.partition("/")
    for condition in mappings(dig(manifest, "status", "conditions")):
        if (
            condition.get("type") == name
            and _is(condition.get("status"), status)
            and _is(condition.get("reason"), reason or "*")
        ):
            return why(condition)
    return None


def _field(path: str, operator: str | None, operand: str, manifest: Manifest) -> str | None:
    values, name = _values(path, manifest), path.removeprefix(".")
    if operator is None:
        return f"{name} is set" if any(values) else None
    if operator == "=":
        return next((f"{name} is {value}" for value in values if _is(value, operand)), None)
    others = _values(operand, manifest)
    if operator == "!=":
        return f"{name} differs from {operand[1:]}" if values != others else None
    count, wanted = (sum(int(value) for value in side if str(value).isdecimal()) for side in (values, others))
    return f"{name} is {count} of {wanted}" if count < wanted else None


def _is(value: object, globs: str) -> bool:
    return any(fnmatchcase(str(value), glob) for glob in globs.split("|"))


def _values(path: str, manifest: Manifest) -> list[Any]:
    values: list[Any] = [manifest]
    for quoted, plain in _STEP.findall(path):
        if quoted or plain:
            values = [dig(value, quoted or plain) for value in values]
        else:
            values = [
                item for value in values for item in mappings([*value.values()] if isinstance(value, dict) else value)
            ]
    return [value for value in values if value is not None]
