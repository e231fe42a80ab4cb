"""Keeps a picture of what the watcher enforces, for as long as someone is looking."""

from __future__ import annotations

import threading
import time
from collections.abc import Sequence

from msgspec import Struct

from gitops.errors import GitopsError
from gitops.events import Event, Happened
from gitops.insight.looking import Album, picture_of
from gitops.insight.overview import Row, overview, rows_in
from gitops.insight.picture import Picture
from gitops.model import InstanceKey
from gitops.project.books import Books
from gitops.reconcile.status import Standing
from gitops.watch.endpoints import Answer
from gitops.watch.post import Post, Sight

# Health changes with no event, so a picture is taken anew this often. The watcher gets most of the time all the same.
_EVERY, _SOONEST, _REST = 2.0, 0.2, 3
_LOOKED_AT_WITHIN, _WAITED_FOR = 10.0, 1.5


class Print(Struct, frozen=True):
    album: Album
    rows: Sequence[Row]
    is_complete: bool = True
    answers: dict[object, Answer] = {}


class Studio:
    def __init__(self, post: Post) -> None:
        self._post, self._guard = post, threading.Condition()
        self._taken: dict[object, tuple[Picture | GitopsError, Sequence[Row]]] = {}  # By term.
        self._shooting: set[object] = set()
        self._errors: dict[InstanceKey, Standing] = {}  # As the log last had them.
        self._asked_at, self._news = 0.0, 0
        self._print: Print | None = None

    def __call__(self, event: Event) -> None:
        if isinstance(event, Happened) and event.level != "debug":
            with self._guard:
                self._news, self._print = self._news + 1, None
                if event.name == "status":
                    key = InstanceKey(event.details["app"] or "", event.details.get("cluster", ""))
                    self._errors.pop(key, None)
                    if event.level == "error":
                        self._errors[key] = Standing(key, (), event.details["phase"], event.message)

    def latest(self) -> Print:
        with self._guard:
            self._asked_at, terms = time.monotonic(), list(self._post.sights)
            for term in (one for one in terms if one not in self._shooting):
                self._shooting.add(term)
                threading.Thread(target=self._keep, args=(term,), name="page", daemon=True).start()
            is_complete = self._guard.wait_for(
                lambda: all(one in self._taken for one in self._shooting), 0 if self._taken else _WAITED_FOR
            )
            if self._print is None or self._print.is_complete != is_complete:
                self._print = self._developed(is_complete)
            return self._print

    def _developed(self, is_complete: bool) -> Print:
        pictures = sorted(
            (one for one, _ in self._taken.values() if isinstance(one, Picture)), key=lambda one: one.cycle.site.name
        )
        rows = [row for _, its in self._taken.values() for row in its]
        seen = {row.key for row in rows}
        problems = [
            problem for one, _ in self._taken.values() if isinstance(one, GitopsError) for problem in one.problems
        ]
        problems += self._post.problems
        unreached = [one for key, one in self._errors.items() if key.cluster and key not in seen and is_complete]
        album = Album(pictures, problems, unreached)
        return Print(album, overview(rows, unreached), is_complete)

    def _keep(self, term: object) -> None:
        """Each cluster has a thread, so that a dead one leaves the rest of the page alive."""
        try:
            while (sight := self._post.sights.get(term)) and time.monotonic() - self._asked_at < _LOOKED_AT_WITHIN:
                began, news, taken = time.monotonic(), self._news, _shot(sight)
                with self._guard:
                    self._taken[term], self._print = taken, None
                    self._guard.notify_all()
                time.sleep(max(_SOONEST, _REST * (time.monotonic() - began)))
                while news == self._news and time.monotonic() - began < _EVERY:
                    time.sleep(_SOONEST)
        finally:
            with self._guard:
                self._shooting.discard(term)
                self._taken.pop(term, None)
                self._print = None


def _shot(sight: Sight) -> tuple[Picture | GitopsError, Sequence[Row]]:
    cycle = sight.cycle
    try:
        picture = picture_of(
            cycle, Books(cycle.destination, cycle.project.options.adopt, to_save=False), sight.desired, True
        )
        picture.recent = sight.recent
        return picture, list(rows_in(picture))
    except GitopsError as error:
        return error, ()
