"""Lists what the records name while the source is still being read, so that the server and we work at once."""

from __future__ import annotations

import threading
from collections.abc import Mapping

from gitops.errors import GitopsError
from gitops.model import ASSET, ObjectId
from gitops.project.destination import Destination
from gitops.project.inventory_store import InventoryStore
from gitops.reconcile.object_meta import ObjectMeta
from gitops.reconcile.target import Unreadable

_WORTH_IT = 200  # Objects.


class Lookahead:
    """Only for a diff: an apply should see the cluster as late as it can."""

    def __init__(self, destination: Destination, adopt: bool) -> None:
        self._destination, self._adopt = destination, adopt
        self._store: InventoryStore | GitopsError | None = None
        self._live: dict[ObjectId, ObjectMeta | Unreadable | None] | GitopsError = {}
        self._has_store = threading.Event()
        self._thread = threading.Thread(target=self._look, daemon=True)
        self._thread.start()

    def store(self) -> InventoryStore:
        self._has_store.wait()
        if isinstance(self._store, GitopsError):
            raise self._store
        return self._store or InventoryStore(self._destination, self._adopt, to_save=False)

    def live(self) -> Mapping[ObjectId, ObjectMeta | Unreadable | None]:
        self._thread.join()
        if isinstance(self._live, GitopsError):
            raise self._live
        return self._live

    def _look(self) -> None:
        try:
            self._destination.target.kinds()
            self._store = store = InventoryStore(self._destination, self._adopt, to_save=False)
            entries = store.records.entries
            self._has_store.set()
            wanted = {id: entry.api_version for id, (_, entry) in entries.items() if id.group_kind != ASSET}
            self._live = self._destination.target.summaries(wanted) if len(wanted) >= _WORTH_IT else {}
        except GitopsError as error:
            self._store, self._live = self._store or error, error
        finally:
            self._has_store.set()
