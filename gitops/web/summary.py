"""The page's verdict and notices. They are worked out here, so that the script cannot disagree with `ok`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import islice

from gitops.reconcile.health.app_status import CHILD
from gitops.report.documents import Json
from gitops.report.status import pending_diff, status_document
from gitops.watch.status_board import NOT_CURRENT, Snapshot

_MAX_PROBLEMS = 5


def summary_document(snapshot: Snapshot, ages: Mapping[str, float | None], project: str) -> Json:
    """What `gitops status -o json` prints, and what only a watcher knows."""
    fleet_view = snapshot.fleet_view
    document = status_document(fleet_view, snapshot.rows, project, with_files=False)
    for row, app in zip(snapshot.rows, document["apps"], strict=True):
        app["diff"] = pending_diff(row)
    commit = next((view.cycle.project.source.commit for view in fleet_view.views), "")
    verdict, tone = _verdict(snapshot)
    return {
        **document,
        "ok": snapshot.is_ok,
        "commit": commit or None,
        "brokenCommit": snapshot.broken_commit or None,
        "state": snapshot.state,
        "verdict": verdict,
        "tone": tone,
        "notices": list(_notices(snapshot, ages, commit)),
    }


def _verdict(snapshot: Snapshot) -> tuple[str, str]:
    rows, has_problems = snapshot.rows, bool(snapshot.fleet_view.problems)
    if snapshot.is_ok:
        is_empty = not any(row.objects or row.key.app for row in rows)
        return ("Nothing is applied", "dim") if is_empty else ("In sync and healthy", "green")
    if has_problems:
        return "Needs attention", "red"
    if snapshot.state != "live" and all(row.is_healthy or row.reason in (NOT_CURRENT, CHILD) for row in rows):
        return "Standing by" if snapshot.state == "idle" else "Reading the clusters…", "dim"
    if ailing := sum(not row.is_healthy for row in rows):
        return f"{ailing} of {len(rows)} need{'s' if ailing == 1 else ''} attention", "yellow"
    return f"Checking {snapshot.pending_commit[:7]}…" if snapshot.pending_commit else "Status unknown", "dim"


def _notices(snapshot: Snapshot, ages: Mapping[str, float | None], commit: str) -> Iterator[Json]:
    def notice(tone: str, text: str, age: float | None = None) -> Json:
        return {"tone": tone, "text": text, "age": None if age is None else round(age, 1)}

    yield from (notice("red", str(fault)) for fault in snapshot.faults)
    if snapshot.state == "idle":
        yield notice("yellow", "This replica is standing by, or has nothing to reconcile yet.")
    if snapshot.problems:
        what = (
            f"Commit {snapshot.broken_commit[:7]} does not load"
            if snapshot.broken_commit
            else "The source cannot be read"
        )
        kept = f" The last good commit, {commit[:7]}, is still enforced." if commit and snapshot.broken_commit else ""
        yield notice("red", f"{what}, so deploys have stopped.{kept}")
        yield from (notice("red", str(problem)) for problem in snapshot.problems[:_MAX_PROBLEMS])
    for cluster in snapshot.clusters:
        age = ages.get(cluster.ref.name)
        if cluster.failure:
            # New commits reach the other clusters through the home cluster's control loop.
            stopped = "Deploys have stopped." if cluster.ref.is_home else "Deploys to it have stopped."
            details = " ".join(f"{str(problem).rstrip('.')}." for problem in cluster.failure[:_MAX_PROBLEMS])
            yield notice("red", f"{cluster.doubt} {stopped} {details}", age)
        elif cluster.problems and not cluster.ref.is_home:
            yield notice(
                "red", f"The newest commit does not load for {cluster.ref.name}, so deploys to it have stopped."
            )
        elif cluster.freshness == "stale":
            yield notice("yellow", cluster.doubt, age)
    if pin := next((view.overrides.pin for view in snapshot.fleet_view.views if view.overrides.pin), None):
        yield notice("yellow", f"{pin.by} rolled back to {pin.commit[:7]}. It stays there until a commit changes it.")
    instances = (each for view in snapshot.fleet_view.views for each in view.context.desired.instances)
    for instance in islice((each for each in instances if each.is_rolled_back_by_hand), 5):
        yield notice("yellow", f"{instance.key.title}: {instance.pin}.")
