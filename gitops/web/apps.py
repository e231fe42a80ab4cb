"""The documents behind the grid, and behind one App's page."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from gitops.errors import TargetError, UsageError
from gitops.model import InstanceKey
from gitops.reconcile.changes import Change
from gitops.report.documents import Json
from gitops.report.lists import grouped
from gitops.report.status import row_document, shared_diff
from gitops.rollout.notes import RolloutState
from gitops.status.commands import command_for
from gitops.status.overview import cluster_labels
from gitops.status.row import Row, State, cluster_order
from gitops.watch.status_board import Snapshot

_MAX_DIFF_LINES, _LONGEST_CAUSE = 3000, 400


def grid_document(snapshot: Snapshot) -> Json:
    """It has every instance, so each cell is kept small. The script filters and searches it."""
    rows, labels = snapshot.rows, cluster_labels(snapshot.fleet_view.views)
    names = sorted({row.key.cluster for row in rows}, key=cluster_order)
    return {
        "states": {state: {"tone": state.colour, "attention": state.needs_attention} for state in State},
        "clusters": [{"name": name, "labels": dict(labels.get(name, {}))} for name in names],
        "apps": [
            {
                "name": name,
                "groups": list(dict.fromkeys(group for row in its for group in row.groups)),
                "packages": sorted({package for row in its for package in row.offers}),
                "cells": [_cell(row) for row in its],
            }
            for name, its in grouped(rows, lambda row: row.key.app).items()
        ],
    }


def app_document(snapshot: Snapshot, project: str, name: str, cluster: str | None) -> Json:
    rows = sorted(
        (row for row in snapshot.every_row if row.key.app == name), key=lambda row: cluster_order(row.key.cluster)
    )
    chosen = next((row for row in rows if row.key.cluster == cluster or (cluster is None and len(rows) == 1)), None)
    if not rows or (cluster is not None and chosen is None):
        raise _why_absent(snapshot, InstanceKey(name, cluster or ""))
    steps = grouped(sorted(rows, key=lambda row: row.step or 0), lambda row: row.step)
    command = partial(command_for, every=rows, project=project, flags=snapshot.fleet_view.flags)
    return {
        "instance": chosen and _instance(chosen),
        "steps": [_step(number, its, command) for number, its in steps.items()],
        "diff": shared_diff(rows, _from_git, _MAX_DIFF_LINES),
        "packages": _packages(snapshot, chosen or rows[0]),
    }


def _cell(row: Row) -> Json:
    cell: Json = {"cluster": row.key.cluster, "state": row.state, "commit": row.short_commit}
    if row.cause:
        cell["cause"] = row.cause[:_LONGEST_CAUSE]
    if row.lag:
        cell["behind"] = row.lag.commits or "?"
    if row.package:
        cell["version"] = f"{row.package.version} → {row.upgrade}" if row.upgrade else row.package.version
    return cell


def _instance(row: Row) -> Json:
    return {
        **row_document(row, with_files=False),
        "cell": _cell(row),
        "findings": [{"state": state, "cause": cause} for state, cause in row.findings if cause],
        "remedies": _remedies(row),
    }


def _step(number: int | None, rows: Sequence[Row], command: Callable[[Sequence[Row]], str]) -> Json:
    """Its clusters, with those that are in the same position together."""

    def position(row: Row) -> object:
        notes = tuple((note.state, note.state == RolloutState.WINDOW and note.until) for note in row.rollout)
        return (
            row.state,
            row.short_commit,
            row.lag and row.lag.waiting,
            notes,
            row.approval and row.approval.by,
            row.upgrade,
        )

    parts = []
    for alike in grouped(rows, position).values():
        # A step has soaked once its last cluster has.
        last = max(alike, key=lambda row: [note.until.timestamp() for note in row.rollout if note.until])
        shown = row_document(last, with_files=False)
        part = {key: shown[key] for key in ("state", "cause", "behind", "rollout", "approved", "package", "upgrade")}
        part |= {"lag": last.lag_phrase, "remedies": _remedies(last), "command": command(alike)}
        parts.append({**part, "cells": [_cell(row) for row in alike]})
    return {"number": None if number is None else number + 1, "parts": parts}


def _remedies(row: Row) -> list[str]:
    return list(dict.fromkeys(change.hold.remedy for change in row.held if change.hold and change.hold.remedy))[:3]


def _from_git(row: Row) -> list[Change]:
    return [change for change in row.changes if change.id not in row.drifted]


def _packages(snapshot: Snapshot, catalog: Row) -> list[Json]:
    found = []
    for name, offer in sorted(catalog.offers.items()):
        users = (
            row
            for row in snapshot.rows
            if (package := row.package or row.wanted_package)
            and (f"Catalog/{package.catalog}", package.name) == (catalog.key.app, name)
        )
        apps = sorted({row.key.app for row in users})
        found.append({"name": name, "versions": offer.versions, "channels": offer.channels, "apps": apps})
    return found


def _why_absent(snapshot: Snapshot, key: InstanceKey) -> Exception:
    """An App is said to be gone only if every cluster that could have it has been read."""
    if snapshot.state == "idle":
        return TargetError(f"This replica reconciles nothing now, so it does not know {key.title}.")
    if any(cluster.freshness == "loading" for cluster in snapshot.clusters):
        return TargetError("Reading the clusters…")
    if snapshot.is_partial:
        return TargetError(f"{key.title} has gone, or another watcher has it.")
    return UsageError(f"{key.title} is no longer there: it is not in Git, and nothing of it is managed.")
