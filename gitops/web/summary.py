"""The page's verdict and notices. They are worked out here, so that the script cannot disagree with `ok`."""

from __future__ import annotations

import time
from collections.abc import Iterator
from itertools import islice

from gitops.reconcile.health.app_status import CHILD
from gitops.report.documents import Json
from gitops.report.status import verdict_on
from gitops.status.row import NOT_CURRENT
from gitops.watch.status_board import ClusterStatus, Snapshot

_MAX_PROBLEMS = 5


def summary_document(snapshot: Snapshot, project: str) -> Json:
    """What only a watcher knows."""
    commit = next((view.cycle.project.source.commit for view in snapshot.fleet_view.views), "")
    verdict, tone = _verdict(snapshot)
    return {
        "project": project,
        "ok": snapshot.is_ok,
        "commit": commit or None,
        "brokenCommit": snapshot.broken_commit or None,
        "state": snapshot.state,
        "verdict": verdict,
        "tone": tone,
        "notices": list(_notices(snapshot, commit)),
    }


def _verdict(snapshot: Snapshot) -> tuple[str, str]:
    rows = snapshot.rows
    if snapshot.fleet_view.problems:
        return "Needs attention", "red"
    if snapshot.state != "live" and all(row.is_healthy or row.reason in (NOT_CURRENT, CHILD) for row in rows):
        return "Standing by" if snapshot.state == "idle" else "Reading the clusters…", "dim"
    if snapshot.is_ok or not all(row.is_healthy for row in rows):
        return verdict_on(rows)
    return f"Checking {snapshot.pending_commit[:7]}…" if snapshot.pending_commit else "Status unknown", "dim"


def _notice(tone: str, text: str, cluster: ClusterStatus | None = None) -> Json:
    current_at = cluster and cluster.current_at
    return {"tone": tone, "text": text, "currentAt": current_at and round(time.time() - time.monotonic() + current_at)}


def _notices(snapshot: Snapshot, commit: str) -> Iterator[Json]:
    yield from (_notice("red", str(fault)) for fault in snapshot.faults)
    if snapshot.state == "idle":
        yield _notice("yellow", "This replica is standing by, or has nothing to reconcile yet.")
    if snapshot.problems:
        what = (
            f"Commit {snapshot.broken_commit[:7]} does not load"
            if snapshot.broken_commit
            else "The source cannot be read"
        )
        kept = f" The last good commit, {commit[:7]}, is still enforced." if commit and snapshot.broken_commit else ""
        yield _notice("red", f"{what}, so deploys have stopped.{kept}")
        yield from (_notice("red", str(problem)) for problem in snapshot.problems[:_MAX_PROBLEMS])
    for cluster in snapshot.clusters:
        if cluster.failure:
            # New commits reach the other clusters through the home cluster's control loop.
            stopped = "Deploys have stopped." if cluster.ref.is_home else "Deploys to it have stopped."
            details = " ".join(f"{str(problem).rstrip('.')}." for problem in cluster.failure[:_MAX_PROBLEMS])
            yield _notice("red", f"{cluster.doubt} {stopped} {details}", cluster)
        elif cluster.problems and not cluster.ref.is_home:
            yield _notice(
                "red", f"The newest commit does not load for {cluster.ref.name}, so deploys to it have stopped."
            )
        elif cluster.freshness == "stale":
            yield _notice("yellow", cluster.doubt, cluster)
    if pin := snapshot.fleet_view.pin:
        yield _notice("yellow", f"{pin.by} rolled back to {pin.commit[:7]}. It stays there until a commit changes it.")
    instances = (each for view in snapshot.fleet_view.views for each in view.context.desired.instances)
    for instance in islice((each for each in instances if each.is_rolled_back_by_hand), 5):
        yield _notice("yellow", f"{instance.key.title}: {instance.pin}.")
