"""Stores the revisions of Helm releases, keeps their history short, and removes them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from gitops.core.clock import SYSTEM
from gitops.core.structs import replace
from gitops.errors import ObjectError, SourceError
from gitops.reconcile import release_format
from gitops.reconcile.apply.scheduler import Wait
from gitops.reconcile.changes import Policy, ReleaseRemoval, ReleaseSave
from gitops.reconcile.releases import DEPLOYED, FAILED, SUPERSEDED, ReleaseId, StoredRevision
from gitops.reconcile.target import ReleaseStore, Unreadable

MAX_HISTORY = 10
_LONGEST_DESCRIPTION = 300


class ReleaseWriter(Struct):
    """Its public methods are tasks for the scheduler. They never wait."""

    store: ReleaseStore
    policy: Policy
    begun: dict[ReleaseId, StoredRevision] = {}
    removed: set[ReleaseId] = set()

    def begin(self, save: ReleaseSave) -> Iterator[Wait]:
        """A run that is killed after this goes on with the same random values."""
        if self._stored(save) is None:
            is_install = save.occasion == "install" or save.revision.number == 1
            self._write(save, "pending-install" if is_install else "pending-upgrade", "Being applied by gitops")
        yield from ()

    def finish(self, save: ReleaseSave, failure: str) -> Iterator[Wait]:
        stored = self._stored(save)
        older = [revision for revision in save.history if revision.number < save.revision.number]
        if not failure:
            for position, revision in enumerate(older):
                if revision.status == DEPLOYED or revision.is_pending:
                    older[position] = self._edit(save.id, replace(revision, status=SUPERSEDED), status=SUPERSEDED)
            self._write(save, DEPLOYED, save.revision.description)
        elif stored and stored.status not in (DEPLOYED, FAILED):
            self._write(save, FAILED, failure[:_LONGEST_DESCRIPTION])
        for revision in older[: 1 - MAX_HISTORY]:
            if revision.status != DEPLOYED:
                self.store.delete(save.id, revision)
        yield from ()

    def remove(self, removal: ReleaseRemoval) -> Iterator[Wait]:
        """The latest revision goes last, so that a run that is killed here still knows the release to be ours."""
        # The release may have gone with its Namespace.
        history = self.store.histories([removal.id])[removal.id] if removal.history else ()
        if isinstance(history, Unreadable) and not history.is_forbidden:
            raise ObjectError(f"{removal.id.title} cannot be read: {history.why}", "Unreadable")
        if not isinstance(history, Unreadable):
            for revision in history:
                if removal.hands_over and not removal.id.is_private:
                    self._hand_over(removal.id, revision)
                else:
                    self.store.delete(removal.id, revision)
        self.removed.add(removal.id)
        yield from ()

    def _stored(self, save: ReleaseSave) -> StoredRevision | None:
        """The Secret that has the revision's number, although it may hold earlier notes."""
        same_number = (revision for revision in save.history if revision.number == save.revision.number)
        return self.begun.get(save.id) or next(same_number, None)

    def _write(self, save: ReleaseSave, status: str, description: str) -> None:
        stored, revision = self._stored(save), save.revision
        occasion = stored.occasion if stored else save.occasion
        version = stored.version if stored else ""
        wanted = StoredRevision(revision.number, status, self.policy.project, revision.token, occasion, version)
        info = {"status": status, "description": description}
        if stored is None:
            info["last_deployed"] = SYSTEM.now().isoformat()
            info |= {} if save.history else {"first_deployed": info["last_deployed"]}
        self.begun[save.id] = self._edit(save.id, wanted, revision.body, **info)

    def _edit(self, id: ReleaseId, revision: StoredRevision, body: bytes = b"", **info: str) -> StoredRevision:
        try:
            body = release_format.with_info(body or self.store.load(id, revision.number), **info)
        except SourceError as error:
            raise ObjectError(f"{id.secret(revision.number)} is damaged: {error}", "Storage") from None
        return self.store.save(id, revision, body)

    def _hand_over(self, id: ReleaseId, revision: StoredRevision) -> None:
        """Helm refuses to upgrade a release that is pending."""
        if revision.project:
            status = FAILED if revision.is_pending else revision.status
            release = release_format.unpack(self.store.load(id, revision.number), dict[str, Any])
            body = release_format.pack(release_format.with_notes(release, None))
            self._edit(id, StoredRevision(revision.number, status, version=revision.version), body, status=status)
