"""Compares what a status has with what is wanted: numbers of members, and versions."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator

from gitops.model import Manifest
from gitops.reconcile.health.verdict import Health
from gitops.reconcile.health.vocabulary import any_of, mentions, words_of

_READY = any_of("ready available updated healthy reconciled date")  # The last is that of upToDate.
_WANTED = any_of("desired expected target")
_NO_COUNT = any_of("not non min max minimum maximum last previous generation seconds percent* bytes index")
_FILLER = any_of("number num count of up to total scheduled current")
_SIZES = ("replicas", "size", "members", "instances", "nodes")
_MEMBERS = frozenset({*_SIZES, "pods", "replica", "member", "instance", "node", "pod"})
_VERSIONS = ("Version", "Revision", "Image")
_RATIO = re.compile(r"(\d{1,9}) ?/ ?(\d{1,9})")


def by_counts(holder: Manifest, path: str, spec: Manifest) -> Iterator[Health]:
    counts = _counts_in(holder)
    for key, count in counts.items():
        if _is_ready_count(key) and (wanted := _wanted(key, counts, spec)) is not None:
            yield _compared(f"{path}{key}", count, wanted)
    for key, value in holder.items():
        counts_members = mentions(key, _READY) or key in (*_SIZES, "status")
        if counts_members and isinstance(value, str) and (ratio := _RATIO.fullmatch(value)):
            yield _compared(f"{path}{key}", int(ratio[1]), int(ratio[2]))


def by_shortfall(status: Manifest, spec: Manifest, declared: Collection[str]) -> Iterator[Health]:
    """Go omits a count of zero. The schema's `declared` fields, or a lone desired count, show that one is missing."""
    counts, asked = _counts_in(status), _counts_in(spec)
    for key in _SIZES:
        if key in counts and counts[key] < asked.get(key, 0):
            yield _compared(key, counts[key], asked[key])
    if any(map(_is_ready_count, counts)):
        return
    for key in declared:
        is_omitted = key not in status and _is_ready_count(key) and _subject_of(key) & _MEMBERS
        if is_omitted and (wanted := _wanted(key, counts, spec)):
            yield _compared(key, 0, wanted)
    for key, wanted in counts.items():
        is_matched = any(_subject_of(other) == _subject_of(key) for other in counts if other != key)
        if wanted and mentions(key, _WANTED) and _subject_of(key) & _MEMBERS and not is_matched:
            yield Health("Progressing", f"{key} is {wanted}, and none is reported ready")


def by_versions(status: Manifest) -> Iterator[Health]:
    for name in _VERSIONS:
        current = status.get(f"current{name}") or status.get(name.lower())
        wanted = status.get(f"desired{name}") or status.get(f"target{name}")
        if isinstance(current, str) and isinstance(wanted, str) and current and wanted and current != wanted:
            yield Health("Progressing", f"its {name.lower()} is {current}, and not yet {wanted}")


def _counts_in(holder: Manifest) -> dict[str, int]:
    return {key: value for key, value in holder.items() if type(value) is int and not mentions(key, _NO_COUNT)}


def _is_ready_count(key: str) -> bool:
    return mentions(key, _READY) and not mentions(key, _WANTED) and not mentions(key, _NO_COUNT)


def _subject_of(key: str) -> set[str]:
    """What is counted. It is the same for `readyWorkers` and `desiredWorkers`."""
    return {word for word in words_of(key) if not any(each.fullmatch(word) for each in (_READY, _WANTED, _FILLER))}


def _wanted(key: str, counts: dict[str, int], spec: Manifest) -> int | None:
    """The spec knows best, then a desired count of the same things, then their total."""
    subject, asked = _subject_of(key), _counts_in(spec)
    is_general = subject <= _MEMBERS
    desired = {other: count for other, count in counts.items() if mentions(other, _WANTED)}
    totals = {other: count for other, count in counts.items() if not mentions(other, _READY)}
    if is_general and "replicas" in asked:
        return asked["replicas"]
    for candidates in (desired, asked if subject else {}, totals):
        for other, count in candidates.items():
            if _subject_of(other) == subject:
                return count
    if is_general:
        for other, count in (desired | totals).items():
            if other == "replicas" or (other in desired and (not subject or _subject_of(other) <= _MEMBERS)):
                return count
    return None


def _compared(path: str, count: int, wanted: int) -> Health:
    return Health("Progressing" if count < wanted else "Healthy", f"{path} is {count} of {wanted}")
