"""Visits every cluster once, each on a thread of its own, so that a dead or slow one delays no other."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import TypeVar

from gitops.errors import GitopsError
from gitops.fleet.registry import Reassignment
from gitops.project.cluster_ref import ClusterRef

T = TypeVar("T")

# For how long the others wait to hear whether a new Cluster is one of them. If it is, and is late, they go again.
_GRACE = 0.5


def visit_all(
    cluster_refs: Callable[[], list[ClusterRef]], visit: Callable[[ClusterRef], T]
) -> list[tuple[ClusterRef, T | GitopsError]]:
    """`cluster_refs` is asked again whenever a visit ends, as a cluster may have told who it is."""
    inbox = SimpleQueue[tuple[ClusterRef, T | BaseException]]()
    running: dict[str, ClusterRef] = {}
    ended: dict[str, tuple[ClusterRef, T | GitopsError]] = {}
    deadline = time.monotonic() + _GRACE

    def run(cluster_ref: ClusterRef) -> None:
        try:
            inbox.put((cluster_ref, visit(cluster_ref)))
        except BaseException as error:
            inbox.put((cluster_ref, error))

    def is_due(cluster_ref: ClusterRef) -> bool:
        return cluster_ref.key not in running and (
            cluster_ref.key not in ended or ended[cluster_ref.key][0].names != cluster_ref.names
        )

    due = list(filter(is_due, cluster_refs()))
    while due or running:
        is_settled = all(cluster_ref.identity for cluster_ref in (*due, *running.values()))
        for cluster_ref in due:
            # What may only have been renamed waits for the answer, however long that takes.
            is_patient = cluster_ref.former and not cluster_ref.is_home
            if is_settled or not cluster_ref.identity or (time.monotonic() >= deadline and not is_patient):
                running[cluster_ref.key] = cluster_ref
                threading.Thread(
                    target=run, args=(cluster_ref,), name=f"cluster {cluster_ref.name}", daemon=True
                ).start()
        due = [cluster_ref for cluster_ref in due if cluster_ref.key not in running]
        with suppress(Empty):
            cluster_ref, outcome = inbox.get(timeout=_GRACE / 5)
            del running[cluster_ref.key]
            if isinstance(outcome, GitopsError) or not isinstance(outcome, BaseException):
                ended[cluster_ref.key] = cluster_ref, outcome
            elif not isinstance(outcome, Reassignment):
                raise outcome
            if due or isinstance(outcome, Reassignment) or not running:
                due = list(filter(is_due, cluster_refs()))
    return sorted(ended.values(), key=lambda pair: pair[0].name)
