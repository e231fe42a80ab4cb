"""Plans the head of each pair against its base, as if that had been applied."""

from __future__ import annotations

import os
import threading
from collections.abc import Collection, Iterator, Sequence
from functools import partial

from gitops.compat.pruning import Pruning
from gitops.core.structs import replace
from gitops.engine.cycle import Cycle
from gitops.engine.merged_results import tagged_plan
from gitops.engine.pipeline import Mode, reconcile
from gitops.events import silent
from gitops.inventory.updates import PlanContext
from gitops.model import Document, InstanceKey, Notice
from gitops.project.config import Config
from gitops.project.delete_hooks import delete_hooks
from gitops.project.destination import Destination
from gitops.project.project import Project
from gitops.reconcile.changes import Change, Hold, Plan, Policy
from gitops.reconcile.guards.rules import GUARDED_KINDS
from gitops.reconcile.plan.config_hash import with_stamps
from gitops.reconcile.reasons import HoldReason
from gitops.reconcile.schema.identity import misspelt_since
from gitops.review.pairs import Pair
from gitops.review.snapshot import Snapshot
from gitops.targets.memory import MemoryTarget

PROJECT = "base"


def plans_of(pairs: Sequence[Pair], head: Project, settings: Config) -> list[Plan]:
    """`settings` are the base's, so that a pull request cannot hide its own edits with a new ignore rule."""
    rules = tuple(rule for rule in head.config.ignore if rule in settings.ignore)
    ruled = replace(head, config=replace(head.config, ignore=rules))
    sizes = [_size(pair) for pair in pairs]
    all_removed, all_objects = (sum(size[index] for size in sizes) for index in (0, 1))
    plans = []
    for pair, (removed, objects) in zip(pairs, sizes, strict=True):
        policy = ruled.policy(PROJECT, cluster_ref=pair.cluster_ref)
        plans.append(plan_of(pair, head, replace(policy, elsewhere=(all_removed - removed, all_objects - objects))))
    return plans


def _size(pair: Pair) -> tuple[int, int]:
    """The number of objects in the Apps that are removed from a Cluster, and in all Apps on Clusters."""
    staying = {part.key for part in pair.expansions[1].parts}
    before = [instance for instance in pair.base.instances if instance.key.cluster]
    removed = sum(len(instance.resources) for instance in before if instance.key not in staying)
    return removed, sum(len(instance.resources) for instance in before)


def plan_of(pair: Pair, head: Project, policy: Policy) -> Plan:
    # Both sides get their config hashes here, since the snapshot holds no Secret values to compute them from.
    nothing, salt = MemoryTarget("", {}, ""), os.urandom(16).hex()
    earlier = with_stamps(pair.base, nothing, salt)
    snapshot = Snapshot(earlier, PROJECT)
    desired, problems = pair.head_given(snapshot.recorded)
    instances = [
        replace(instance, delete_hooks=delete_hooks(earlier, instance.key)) if instance.is_removed else instance
        for instance in desired.instances
    ]
    desired = with_stamps(replace(desired, instances=instances), nothing, salt)
    cycle = Cycle(head, Destination(snapshot, PROJECT, is_snapshot=True), silent, threading.Event())
    store = cycle.load_store()
    store.put(snapshot.records(desired).by_instance.values())
    if pair.pruning is None:
        problems += misspelt_since(desired.graph.resources, store.inventories.entries, desired.kinds)
        head.refuse(problem for problem in problems if problem.reason != "NotExpanded")
    else:
        policy = replace(policy, allow_delete=True)

    context = reconcile(cycle, store, desired, Mode.DIFF, policy=policy, plan_filter=partial(_reviewed, pair)).context
    changes, warnings = context.plan.changes, context.plan.warnings
    if pair.pruning is not None:
        warnings = [*(_as_advised(notice, changes) for notice in warnings), *_unguarded(changes)]
    if pair.name:
        changes = [replace(change, instance=_within(change.instance, pair)) for change in changes]
        warnings = [replace(warning, app=pair.name) for warning in warnings]
    planned = replace(context.plan, changes=changes, warnings=warnings)
    is_fleet = pair.cluster_ref.names or pair.cluster_ref.former
    return tagged_plan(planned, pair.cluster_ref, desired) if is_fleet else planned


def _reviewed(pair: Pair, context: PlanContext) -> PlanContext:
    """Drops the warnings about objects and files that the change does not touch."""
    changes = [_as_reviewed(change, pair) for change in context.plan.changes]
    touched = {change.id for change in changes} | {change.location.file for change in changes if change.location}
    warnings = [notice for notice in context.plan.warnings if _is_relevant(notice, touched, bool(changes))]
    return replace(context, plan=replace(context.plan, changes=changes, warnings=warnings))


def _as_reviewed(change: Change, pair: Pair) -> Change:
    """A commit has no drift. Where Flux or Argo CD deploys, that tool's rules apply and our guards do not."""
    change = replace(change, fields=tuple(replace(field, drift=None) for field in change.fields))
    if pair.pruning is None:
        return change
    pruning = pair.pruning.get(change.instance, Pruning())
    if change.verb in ("delete", "release") and (old := pair.base.graph.resources.get(change.id)):
        is_deleted = pruning.deletes(Document(old.manifest, old.location))
        return replace(
            change, hold=None, verb="delete" if is_deleted else "release", cascade=change.cascade * is_deleted
        )
    if change.immutable and change.write and not pruning.replaces(change.write.manifest):
        fields, tool = ", ".join(change.immutable), pruning.tool.value
        message = f"{fields} cannot change on a live object, so {tool} will fail to apply it."
        return replace(change, hold=Hold(HoldReason.REPLACE_NOT_ALLOWED, message, pruning.how_to_replace), cascade=())
    return replace(change, hold=None)


def _as_advised(notice: Notice, changes: Sequence[Change]) -> Notice:
    """Where the tool that deploys an object will not replace it, the warning says what happens instead."""
    holds = (change.hold for change in changes if change.id == notice.id)
    hold = next(holds, None) if notice.reason == "NeedsReplace" else None
    return replace(notice, message=f"{hold.message} {hold.remedy}") if hold else notice


def _within(key: InstanceKey, pair: Pair) -> InstanceKey:
    return InstanceKey(key.app or pair.name) if pair.pruning is None else InstanceKey(key.app, pair.name)


def _is_relevant(warning: Notice, touched: Collection[object], has_changes: bool) -> bool:
    if warning.reason in ("RandomValue", "NoCluster"):
        return True
    if warning.reason in ("AssumedCapabilities", "UnusedValues"):
        return has_changes
    return (
        warning.id in touched
        if warning.id
        else not warning.location or warning.location.file in touched or warning.reason == "NotExpanded"
    )


def _unguarded(changes: Sequence[Change]) -> Iterator[Notice]:
    for change in changes:
        if change.verb in ("delete", "replace") and not change.hold and change.id.group_kind in GUARDED_KINDS:
            yield Notice("Unguarded", "it is deleted, with the data that it holds", change.id, change.location)
