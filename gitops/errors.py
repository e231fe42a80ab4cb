"""Errors that carry a stable reason and their data. Only `gitops.report` turns them into output."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct

from gitops.core.fieldpath import Steps
from gitops.model import Location, ObjectId


class Cause(NamedTuple):
    """What many failures have in common, so that a report can give it once."""

    summary: str  # Such as "not in the cache".
    subject: str = ""  # What this failure is about, such as a URL.


class Problem(Struct, frozen=True):
    reason: str
    message: str
    location: Location | None = None
    id: ObjectId | None = None
    field: Steps = ()  # Lets the source narrow `location` from the document to the line.
    cause: Cause | None = None

    def __str__(self) -> str:
        return "".join(f"{part}: " for part in (self.location, self.id) if part) + self.message


class GitopsError(Exception):
    reason = "Error"

    @property
    def problems(self) -> tuple[Problem, ...]:
        return (Problem(self.reason, str(self)),)


class InputError(GitopsError):
    """Holds all the errors that were found in the source."""

    reason = "InvalidInput"

    def __init__(self, problems: Iterable[Problem]) -> None:
        self._problems = tuple(sorted(problems, key=lambda problem: problem.location or Location("")))
        super().__init__("\n".join(map(str, self._problems)))

    @property
    def problems(self) -> tuple[Problem, ...]:
        return self._problems


class UsageError(GitopsError):
    reason = "Usage"


class SourceError(GitopsError):
    reason = "SourceUnreadable"

    def __init__(self, message: str, cause: Cause | None = None) -> None:
        super().__init__(message)
        self.cause = cause

    def at(self, location: Location | None) -> Problem:
        return Problem(self.reason, str(self), location, cause=self.cause)


class UnavailableError(SourceError):
    """The source may be valid, but cannot be fetched or decrypted here."""

    reason = "SourceUnavailable"


class FetchError(UnavailableError):
    reason = "FetchFailed"


class PendingError(UnavailableError):
    """A watcher has not waited for a slow fetch, render or upload, which goes on in the background."""

    reason = "Pending"


class NoKeyError(UnavailableError):
    reason = "NoKey"


class UncheckedError(UnavailableError):
    """A diff leaves the App out, and says so."""

    reason = "NotExpanded"


class NotAllowedError(SourceError):
    reason = "NotAllowed"


class VerificationError(SourceError):
    reason = "VerificationFailed"


class OlderCommitError(GitopsError):
    reason = "OlderCommit"


class ObjectError(GitopsError):
    """One object failed. The run goes on with whatever does not need it."""

    def __init__(self, message: str, reason: str = "Failed") -> None:
        super().__init__(message)
        self.reason = reason


class TargetError(GitopsError):
    """The whole target is unusable, so the run stops."""

    reason = "TargetUnavailable"


class WrongClusterError(TargetError):
    reason = "WrongCluster"


class StorageError(TargetError):
    """A state file or an inventory cannot be read or saved."""

    reason = "Storage"


class LockedError(TargetError):
    reason = "Locked"

    def __init__(self, summary: str, advice: str = "") -> None:
        super().__init__(f"{summary} {advice}".strip())
        self.summary = summary


UNAVAILABLE = frozenset({UnavailableError.reason, FetchError.reason, NoKeyError.reason, "NotExpanded"})
