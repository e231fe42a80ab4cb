"""Visits every cluster once, each on a thread of its own, so that a dead or slow one delays no other."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import TypeVar

from gitops.errors import GitopsError
from gitops.fleet.registry import Reseated
from gitops.project.cluster_ref import Site

T = TypeVar("T")

# For how long the others wait to hear whether a new Cluster is one of them. If it is, and is late, they go again.
_GRACE = 0.5


def visit_all(sites: Callable[[], list[Site]], visit: Callable[[Site], T]) -> list[tuple[Site, T | GitopsError]]:
    """`sites` is asked again whenever a visit ends, as a cluster may have told who it is."""
    inbox = SimpleQueue[tuple[Site, T | BaseException]]()
    running: dict[str, Site] = {}
    ended: dict[str, tuple[Site, T | GitopsError]] = {}
    deadline = time.monotonic() + _GRACE

    def run(site: Site) -> None:
        try:
            inbox.put((site, visit(site)))
        except BaseException as error:
            inbox.put((site, error))

    def is_due(site: Site) -> bool:
        return site.key not in running and (site.key not in ended or ended[site.key][0].names != site.names)

    due = list(filter(is_due, sites()))
    while due or running:
        is_settled = all(site.identity for site in (*due, *running.values()))
        for site in due:
            # What may only have been renamed waits for the answer, however long that takes.
            is_patient = site.former and not site.is_home
            if is_settled or not site.identity or (time.monotonic() >= deadline and not is_patient):
                running[site.key] = site
                threading.Thread(target=run, args=(site,), name=f"cluster {site.name}", daemon=True).start()
        due = [site for site in due if site.key not in running]
        with suppress(Empty):
            site, outcome = inbox.get(timeout=_GRACE / 5)
            del running[site.key]
            if isinstance(outcome, GitopsError) or not isinstance(outcome, BaseException):
                ended[site.key] = site, outcome
            elif not isinstance(outcome, Reseated):
                raise outcome
            if due or isinstance(outcome, Reseated) or not running:
                due = list(filter(is_due, sites()))
    return sorted(ended.values(), key=lambda pair: pair[0].name)
