"""What a review could not render, as few warnings: one for each cause, and one for all that the change leaves alone."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence

from msgspec import Struct

from gitops.core.structs import replace
from gitops.core.wording import listed
from gitops.errors import Problem
from gitops.model import Location, Notice, ObjectId

_FEW, _NAMED, _CAUSES_SHOWN, _LONGEST_CAUSE = 5, 5, 3, 100


class Gap(Struct, frozen=True):
    problem: Problem
    is_affected: bool  # By the change.
    id: ObjectId | None = None  # Of the deployer that could not be followed.
    location: Location | None = None
    entry_point: str = ""
    files: frozenset[str] = frozenset()  # The changed files that feed it, from the top of the repository.

    @property
    def cause(self) -> str:
        return self.problem.cause.summary if self.problem.cause else self.problem.message

    @property
    def subject(self) -> str:
        return (self.problem.cause and self.problem.cause.subject) or str(self.id or self.location or "")

    @property
    def message(self) -> str:
        place = self.problem.location
        return f"{place}: {self.problem.message}" if place and place != self.location else self.problem.message


def gap_notices(gaps: Sequence[Gap], name_of: Callable[[str], str]) -> Iterator[Notice]:
    """`name_of` gives the name that a path is shown by."""
    affected = [gap for gap in gaps if gap.is_affected]
    # A few failures are worth their own messages, even if they have a cause in common.
    few = _grouped(affected, lambda gap: f"{gap.problem.message} {gap.problem.cause}")
    for first, *others in few if len(few) <= _FEW else _grouped(affected, lambda gap: gap.cause):
        message = f"what it deploys is not compared: {first.message}" if first.id else first.message
        subjects = list(dict.fromkeys(gap.subject for gap in others if gap.subject != first.subject))
        if others:
            message = f"{message.rstrip('.')}. The same cause stops {len(others)} more"
            message += f": {listed(subjects, _NAMED)}" if subjects else ""
        named = {gap.location.file for gap in (first, *others) if gap.location}
        if files := sorted({name_of(path) for gap in (first, *others) for path in gap.files} - named):
            message = f"{message.rstrip('.')}. Changed files that feed it: {listed(files, _NAMED)}"
        yield Notice("NotExpanded", message, first.id, first.location, app=first.entry_point)
    groups = sorted(
        _grouped((gap for gap in gaps if not gap.is_affected), lambda gap: gap.cause), key=len, reverse=True
    )
    if (count := sum(map(len, groups))) == 1:
        gap = groups[0][0]
        yield Notice(
            "Unchecked", f"it has not changed, and cannot be rendered: {_cut(gap.message, 200)}", gap.id, gap.location
        )
    elif groups:
        causes = [f"{_cut(group[0].cause, _LONGEST_CAUSE)} ({len(group)})" for group in groups]
        more = f"; and {len(causes) - _CAUSES_SHOWN} more causes" if causes[_CAUSES_SHOWN:] else ""
        yield Notice(
            "Unchecked", f"{count} unchanged parts cannot be rendered: {'; '.join(causes[:_CAUSES_SHOWN])}{more}"
        )


def _grouped(gaps: Iterable[Gap], by: Callable[[Gap], str]) -> list[list[Gap]]:
    """A failure that is identical on several clusters counts once."""
    groups: dict[str, dict[object, Gap]] = {}
    for gap in gaps:
        alike, key = groups.setdefault(by(gap), {}), (gap.id, gap.location, gap.problem.message)
        first = alike.get(key, gap)
        alike[key] = replace(
            first,
            files=first.files | gap.files,
            entry_point=gap.entry_point if first.entry_point == gap.entry_point else "",
        )
    return [list(alike.values()) for alike in groups.values()]


def _cut(text: str, most: int) -> str:
    line = " ".join(text.split()).rstrip(".")
    return line if len(line) <= most else f"{line[:most]}..."
