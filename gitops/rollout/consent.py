"""What a person allows a running watcher to do once, in place of `--ignore-windows` and `--allow-delete`."""

from __future__ import annotations

from datetime import datetime

from msgspec import Struct

from gitops.model import InstanceKey, ObjectId


class OneTimeConsent(Struct, frozen=True, kw_only=True):
    """It counts only while the instance has the content that its giver saw."""

    app: str
    cluster: str
    salt: str
    digest: str
    by: str
    until: datetime
    ignores_windows: bool = False
    deletes: tuple[tuple[ObjectId, str], ...] = ()  # Each with its UID, which is empty if it has no live object.
    refusal: str = ""  # Why the watcher cannot use it.

    @property
    def key(self) -> InstanceKey:
        return InstanceKey(self.app, self.cluster)
