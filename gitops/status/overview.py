"""Builds the row of each App on each cluster, and gives each group the status of its worst child."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

from gitops.assets.publication import load_publications
from gitops.core.reasons import WarningReason
from gitops.core.structs import replace
from gitops.errors import Problem
from gitops.model import InstanceKey
from gitops.reconcile.health.app_status import CHILD, AppStatus, Phase, current_status
from gitops.reconcile.instance import Instance
from gitops.rollout.notes import RolloutState
from gitops.status.causes import Causes
from gitops.status.cluster_view import WORST_FIRST, ClusterView, ObjectView
from gitops.status.deployed import deployed_commit, has_edits
from gitops.status.row import UNREACHABLE, Row, State

_EXPLAINED = 5


def overview(found: Iterable[Row], unreached: Iterable[AppStatus], with_empty_root: bool = False) -> list[Row]:
    """The worst come first."""
    rows = [*found, *(Row(app.key, app.groups, app.phase, app.message, UNREACHABLE) for app in unreached)]
    children: dict[InstanceKey, list[Row]] = {}
    for row in rows:
        for group in {InstanceKey(name, cluster) for name in row.groups for cluster in ("", row.key.cluster)}:
            children.setdefault(group, []).append(row)
    rows = [_as_group(row, children[row.key]) if row.key in children else row for row in rows]
    shown = (row for row in rows if row.key.app or row.objects or len(rows) == 1 or with_empty_root)
    return sorted(shown, key=lambda row: row.rank)


def with_load_error(rows: Sequence[Row], problem: Problem) -> list[Row]:
    """If the source does not load, the project's own row says so, as a watcher's does."""
    roots = (row for row in rows if row.key == InstanceKey())
    failed = [replace(row, phase=Phase.ERROR, reason=problem.reason, message=str(problem)) for row in roots]
    return [*failed, *(row for row in rows if row.key != InstanceKey())]


def rows_in(view: ClusterView) -> Iterator[Row]:
    context, causes, members = view.context, Causes(view), dict[InstanceKey, list[ObjectView]]()
    for node in view.nodes.values():
        if node.location:
            members.setdefault(node.instance, []).append(node)
    has_assets = any(instance.key.is_asset for instance in context.desired.instances)
    publications = load_publications(view.cycle.target, view.cycle.project_name) if has_assets else {}
    object_pauses = [(view.nodes[pause.id], pause) for pause in view.pauses if pause.id in view.nodes]
    additions = [each for each in context.plan.warnings if each.reason == WarningReason.DRIFT and each.id in view.nodes]
    for instance in context.chosen:
        key = instance.key
        if key.app and instance.is_gone(context.inventories.by_instance[key]) and not instance.pin:
            continue
        shared = [view.nodes[id] for id in (*instance.held_by_others, *instance.outside_checks) if id in view.nodes]
        yield replace(
            _row(view, instance, [*members.get(key, ()), *shared], causes),
            additions=[notice for notice in additions if notice.id and view.nodes[notice.id].instance == key],
            pauses=[*view.pauses_of(key), *(pause for node, pause in object_pauses if node.instance == key)],
            publication=publications.get(key.app.removeprefix("Asset/")) if key.is_asset else None,
        )


def cluster_labels(views: Iterable[ClusterView]) -> dict[str, Mapping[str, str]]:
    for cycle in (view.cycle for view in views if not view.cycle.destroying):
        if clusters := (cycle.layout or cycle.project.layout).clusters:
            return {name: cluster.labels for name, cluster in clusters.items()}
    return {}


def _row(view: ClusterView, instance: Instance, nodes: Sequence[ObjectView], causes: Causes) -> Row:
    context, cycle, key = view.context, view.cycle, instance.key
    inventory, elsewhere = context.inventories.by_instance[key], context.plan.elsewhere.get(key, "")
    unhealthy = causes.worst_first(node.id for node in nodes if not node.is_healthy)
    # No guard can keep an object that is being deleted already, whoever asked for that.
    changes = planned = [
        replace(each, hold=None) if each.is_under_way else each for each in context.changes_of.get(key, ())
    ]
    # Once something has been taken over, the Apps that still wait for their turn are no fault.
    if elsewhere and context.inventories.entries:
        changes = [change for change in changes if change.alters_content]
    drifted = frozenset(change.id for change in changes if view.is_drift(change))
    is_applied = instance.state == "rendered" and len(drifted) == len(changes)
    # The stored verdict is as old as the last run, and the App may have become healthy since.
    outdated = (RolloutState.FAILED, RolloutState.PROGRESSING) if is_applied and not unhealthy else ()
    notes = context.rollout_notes(instance, cycle.clock.now())
    notes = [note for note in notes if note.state not in outdated and not elsewhere]
    progress = inventory.progress if instance.controls.is_on else None
    approval = instance.rollout(inventory).approval_in(view.overrides.approvals) if instance.is_tracked else None
    revision, lag = deployed_commit(view, instance, is_applied)
    steps = (instance.controls.by_app.get(name) for name in reversed(instance.step_givers))
    return Row(
        *current_status(instance, inventory, planned, not unhealthy, notes, elsewhere, cycle.cache is not None),
        revision=revision,
        has_edits=has_edits(view, instance, is_applied),
        lag=lag,
        is_deployed=is_applied or bool(inventory.entries or inventory.applied),
        sync="Unknown" if instance.state != "rendered" else "OutOfSync" if changes else "Synced",
        health=min((node.object_health.status for node in nodes), key=WORST_FIRST.index, default="Healthy"),
        is_suspended=instance.state == "suspended" and not (cycle.destroying or instance.failed_group),
        objects=len(nodes),
        unhealthy=len(unhealthy),
        unapplied=sum(view.nodes[id].is_unapplied for id in unhealthy),
        causes=[causes.of(id) for id in unhealthy[:_EXPLAINED]],
        changes=changes,
        drifted=drifted,
        package=inventory.package,
        wanted_package=(instance.unpinned or instance).package,
        offers=instance.offers,
        step=next((each.step for each in steps if each and each.step is not None), None),
        rollout=notes,
        progress=progress,
        approval=approval or (progress.approval if progress and not progress.next else None),
        pin=instance.pin,
    )


def _as_group(group: Row, children: Sequence[Row]) -> Row:
    """It has the commit of the child that is furthest behind."""
    if behind := [row for row in (group, *children) if row.lag]:
        last = max(behind, key=lambda row: (row.lag and row.lag.commits) or float("inf"))
        group = replace(group, revision=last.revision, lag=last.lag)
    if (worst := min(children, key=lambda row: row.rank)).state not in (State.HEALTHY, State.ELSEWHERE):
        group = replace(group, worst_child=(worst.state, f"{worst.key.title}: {worst.cause}"))
    for child in sorted((row for row in children if not row.is_healthy), key=lambda row: row.rank):
        if not group.reason:
            group = replace(group, reason=CHILD, message=f"{child.key.title} is {child.state}")
        if group.phase == Phase.READY and not child.phase.is_settled:
            group = replace(group, phase=Phase.ERROR if child.phase == Phase.ERROR else Phase.PROCESSING)
        sync = child.sync if group.sync == "Synced" else group.sync
        group = replace(group, health=min(group.health, child.health, key=WORST_FIRST.index), sync=sync)
    return group
