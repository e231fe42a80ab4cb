"""Plans the head of each pair against its base, as if that had been applied."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Sequence

from gitops.compat.pruning import Pruning
from gitops.core.structs import replace
from gitops.fleet.merged_results import tag_for, tagged_plan
from gitops.model import Document, InstanceKey, Notice
from gitops.project.config import Config
from gitops.project.delete_hooks import delete_hooks
from gitops.project.project import Project
from gitops.reconcile.changes import Change, Hold, Plan, Policy
from gitops.reconcile.guards.rules import GUARDED_KINDS
from gitops.reconcile.impact.assess import assess
from gitops.reconcile.plan.config_hash import with_stamps
from gitops.reconcile.plan.observation import observe
from gitops.reconcile.plan.planner import plan
from gitops.reconcile.reasons import HoldReason
from gitops.reconcile.schema.identity import misspelt_since
from gitops.review.pairs import Pair
from gitops.review.snapshot import Snapshot
from gitops.targets.memory import MemoryTarget

PROJECT = "base"


def plans_of(pairs: Sequence[Pair], head: Project, settings: Config) -> list[Plan]:
    """`settings` are the base's. A pull request must not hide its own edits by a rule that it brings."""
    rules = tuple(rule for rule in head.config.ignore if rule in settings.ignore)
    ruled = replace(head, config=replace(head.config, ignore=rules))
    sizes = [_size(pair) for pair in pairs]
    going, whole = (sum(size[index] for size in sizes) for index in (0, 1))
    return [
        plan_of(
            pair,
            head,
            replace(ruled.policy(PROJECT, cluster_ref=pair.cluster_ref), elsewhere=(going - size[0], whole - size[1])),
        )
        for pair, size in zip(pairs, sizes, strict=True)
    ]


def _size(pair: Pair) -> tuple[int, int]:
    """How many objects its instances that leave a Cluster had, and all its instances on one."""
    staying = {part.key for part in pair.expansions[1].parts}
    before = [instance for instance in pair.base.instances if instance.key.cluster]
    leaving = sum(len(instance.resources) for instance in before if instance.key not in staying)
    return leaving, sum(len(instance.resources) for instance in before)


def plan_of(pair: Pair, head: Project, policy: Policy) -> Plan:
    nothing, salt = MemoryTarget("", {}, ""), os.urandom(16).hex()
    earlier = with_stamps(pair.base, nothing, salt)
    snapshot = Snapshot(earlier, PROJECT)
    desired, problems = pair.head_given(snapshot.recorded)
    instances = [
        replace(instance, delete_hooks=delete_hooks(earlier, instance.key)) if instance.is_removed else instance
        for instance in desired.instances
    ]
    desired = with_stamps(replace(desired, instances=instances), nothing, salt)
    records = snapshot.records(desired)
    problems = [problem for problem in problems if problem.reason != "NotExpanded"]
    problems += misspelt_since(desired.graph.resources, records.entries, desired.kinds)
    if pair.pruning is None:
        head.refuse(problems)
    else:
        policy = replace(policy, allow_delete=True)

    observed = observe(snapshot, desired, records, policy, check_creates=False)
    planned = plan(desired, records, observed, policy)
    changes = [_as_reviewed(change, pair) for change in planned.changes]
    planned = replace(planned, changes=changes)
    touched = {change.id for change in changes} | {change.location.file for change in changes if change.location}
    warnings = [
        *(notice for notice in planned.warnings if _is_relevant(notice, touched, bool(changes))),
        *(
            notice if pair.pruning is None else _as_advised(notice, changes)
            for notice in assess(snapshot, desired, observed, planned)
        ),
        *(() if pair.pruning is None else _unguarded(changes)),
    ]
    if pair.name:
        changes = [replace(change, instance=_within(change.instance, pair)) for change in changes]
        warnings = [replace(warning, app=pair.name) for warning in warnings]
    planned = replace(planned, changes=changes, warnings=warnings)
    is_fleet = pair.cluster_ref.names or pair.cluster_ref.former
    return tagged_plan(planned, pair.cluster_ref, tag_for(pair.cluster_ref, desired, planned)) if is_fleet else planned


def _as_reviewed(change: Change, pair: Pair) -> Change:
    """Nothing drifts in a commit. And where Flux or Argo CD deploys, none of our guards will be asked."""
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
