"""Lists what the records name while the source is still being read, so that the server and we work at once."""

from __future__ import annotations

import threading
from collections.abc import Mapping

from gitops.errors import GitopsError
from gitops.model import ASSET, ObjectId
from gitops.project.destination import Destination
from gitops.project.inventory_store import Books
from gitops.reconcile.object_meta import Summary
from gitops.reconcile.target import Unreadable

_WORTH_IT = 200  # Objects.


class Lookahead:
    """Only for a diff: an apply should see the cluster as late as it can."""

    def __init__(self, destination: Destination, adopt: bool) -> None:
        self._destination, self._adopt = destination, adopt
        self._books: Books | GitopsError | None = None
        self._live: dict[ObjectId, Summary | Unreadable | None] | GitopsError = {}
        self._has_books = threading.Event()
        self._thread = threading.Thread(target=self._look, daemon=True)
        self._thread.start()

    def books(self) -> Books:
        self._has_books.wait()
        if isinstance(self._books, GitopsError):
            raise self._books
        return self._books or Books(self._destination, self._adopt, to_save=False)

    def live(self) -> Mapping[ObjectId, Summary | Unreadable | None]:
        self._thread.join()
        if isinstance(self._live, GitopsError):
            raise self._live
        return self._live

    def _look(self) -> None:
        try:
            self._destination.target.kinds()
            self._books = books = Books(self._destination, self._adopt, to_save=False)
            entries = books.records.entries
            self._has_books.set()
            wanted = {id: entry.api_version for id, (_, entry) in entries.items() if id.group_kind != ASSET}
            self._live = self._destination.target.summaries(wanted) if len(wanted) >= _WORTH_IT else {}
        except GitopsError as error:
            self._books, self._live = self._books or error, error
        finally:
            self._has_books.set()
