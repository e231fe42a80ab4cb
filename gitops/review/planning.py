"""Plans the head of each comparison against its base, as if that had been applied."""

from __future__ import annotations

import os
import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import cast

from gitops.apps.placement import Layout
from gitops.core.reasons import WarningReason
from gitops.core.structs import replace
from gitops.engine.cycle import Cycle
from gitops.engine.delete_hooks import delete_hooks
from gitops.engine.merged_results import tagged_plan
from gitops.engine.pipeline import Mode, reconcile
from gitops.engine.rollout.settings import controls_of
from gitops.events import silent
from gitops.inventory.updates import PlanContext
from gitops.model import InstanceKey, Manifest, Notice, ObjectId
from gitops.project.config import Config
from gitops.project.destination import Destination
from gitops.project.project import Project
from gitops.reconcile.changes import Change, Plan, Policy
from gitops.reconcile.desired import Desired
from gitops.reconcile.diff.fields import field_changes
from gitops.reconcile.instance import Instance
from gitops.reconcile.plan.config_hash import with_config_hashes
from gitops.reconcile.schema.identity import misspelt_since
from gitops.reconcile.target import Target
from gitops.review.app_settings import app_settings_changes
from gitops.review.comparisons import Comparison
from gitops.review.deployer_inputs import without_secret_inputs
from gitops.review.idle_hooks import idle_hook_changes
from gitops.review.snapshot import Snapshot
from gitops.review.tool_rules import DeployerRules
from gitops.rollout.windows import next_opening, opening
from gitops.targets.memory import MemoryTarget

PROJECT = "base"


def plans_of(comparisons: Sequence[Comparison], head: Project, settings: Config) -> list[Plan]:
    """`settings` are the base's, so that a pull request cannot hide its own edits with a new ignore rule."""
    rules = tuple(rule for rule in head.config.ignore if rule in settings.ignore)
    ruled = replace(head, config=replace(head.config, ignore=rules))
    sizes = [_size(comparison) for comparison in comparisons]
    all_removed, all_objects = (sum(size[index] for size in sizes) for index in (0, 1))
    plans = []
    for comparison, (removed, objects) in zip(comparisons, sizes, strict=True):
        policy = ruled.policy(PROJECT, cluster_ref=comparison.cluster_ref)
        plans.append(
            plan_of(comparison, head, replace(policy, elsewhere=(all_removed - removed, all_objects - objects)))
        )
    return plans


def _size(comparison: Comparison) -> tuple[int, int]:
    """The number of objects in the Apps that are removed from a Cluster, and in all Apps on Clusters."""
    staying = {app.key for app in comparison.expansions[1].apps}
    before = [instance for instance in comparison.base.instances if instance.key.cluster]
    removed = sum(len(instance.resources) for instance in before if instance.key not in staying)
    return removed, sum(len(instance.resources) for instance in before)


def plan_of(comparison: Comparison, head: Project, policy: Policy) -> Plan:
    """A Flux or Argo CD comparison is planned early, to see what else to render. That plan usually stands."""
    if comparison.planned is None or comparison.planned[0] != policy:
        comparison.planned = policy, _plan(comparison, head, policy)
    return comparison.planned[1]


def _plan(comparison: Comparison, head: Project, policy: Policy) -> Plan:
    # Both sides get their config hashes here, since the snapshot holds no Secret values to compute them from.
    nothing, salt = MemoryTarget({}, ""), os.urandom(16).hex()
    earlier = with_config_hashes(comparison.base, nothing, salt)
    snapshot = Snapshot(earlier, PROJECT)
    desired, problems = comparison.desired_head(snapshot.inventories)
    desired = _with_known_rules(desired, earlier)
    instances = [
        replace(instance, delete_hooks=delete_hooks(earlier, instance.key)) if instance.is_removed else instance
        for instance in desired.instances
    ]
    desired = with_config_hashes(replace(desired, instances=instances), nothing, salt)
    # A diff only reads, so the snapshot needs none of the methods that write.
    cycle = Cycle(head, Destination(cast(Target, snapshot), PROJECT, is_snapshot=True), silent, threading.Event())
    store = cycle.load_store()
    if comparison.pruning is None:
        problems += misspelt_since(desired.graph.resources, store.inventories.entries, desired.kinds)
        head.refuse(problem for problem in problems if problem.reason != WarningReason.NOT_EXPANDED)
    else:
        policy = replace(policy, tool=DeployerRules(comparison.pruning, comparison.base))

    context = reconcile(
        cycle, store, desired, Mode.DIFF, policy=policy, plan_filter=partial(_reviewed, comparison)
    ).context
    changes = context.plan.changes
    warnings = [*context.plan.warnings, *idle_hook_changes(comparison, changes)]
    if comparison.pruning is None:
        waits = _waits(context, head, comparison.expansions[1].layout, cycle.clock.now())
        warnings = [*warnings, *waits, *app_settings_changes(comparison)]
    else:
        changes = without_secret_inputs(changes, comparison.base, desired)
    if comparison.name:
        changes = [replace(change, instance=_within(change.instance, comparison)) for change in changes]
        warnings = [replace(warning, app=comparison.name) for warning in warnings]
    planned = replace(context.plan, changes=changes, warnings=warnings)
    is_fleet = comparison.cluster_ref.names or comparison.cluster_ref.former
    return tagged_plan(planned, comparison.cluster_ref, desired) if is_fleet else planned


def _with_known_rules(desired: Desired, base: Desired) -> Desired:
    """A pull request cannot hide its own edits with a new ignore rule."""
    known = {rule for instance in base.instances for rule in instance.policy.ignore}

    def without_new_rules(instance: Instance) -> Instance:
        rules = tuple(rule for rule in instance.policy.ignore if rule in known)
        return replace(instance, policy=replace(instance.policy, ignore=rules))

    return replace(desired, instances=list(map(without_new_rules, desired.instances)))


def _waits(context: PlanContext, head: Project, layout: Layout, time: datetime) -> Iterator[Notice]:
    """Says which changes would not be deployed at once if they were merged now."""
    for key in context.changes_of:
        controls = controls_of(context.desired.by_key[key], head, layout, context.inventories.by_instance[key])
        if controls.needs_approval:
            yield Notice(WarningReason.APPROVAL, f"{key.title}: once merged, its changes wait for gitops approve")
        opens_at = next_opening(controls.windows, time) if controls.windows else time
        if opens_at is None or opens_at > time:
            yield Notice(WarningReason.WINDOW, f"{key.title}: once merged, its changes wait, and {opening(opens_at)}")


def _reviewed(comparison: Comparison, context: PlanContext) -> PlanContext:
    """Drops the warnings about objects and files that the change does not touch."""
    earlier = {id: comparison.base.graph.resources[id].manifest for id in comparison.base.hooks}
    context.observed.earlier_hooks = earlier
    changes = [_as_rerun(_without_drift(change), earlier, context.desired) for change in context.plan.changes]
    touched = {change.id for change in changes} | {change.location.file for change in changes if change.location}
    # What a chart's lookups left unchecked matters once the chart is edited, even if no object differs.
    before = {release.content for instance in comparison.base.instances for release in instance.releases}
    after = (release for instance in context.desired.instances for release in instance.releases)
    touched |= {release.unit for release in after if release.content not in before}
    warnings = [notice for notice in context.plan.warnings if _is_relevant(notice, touched, bool(changes))]
    return replace(context, plan=replace(context.plan, changes=changes, warnings=warnings))


def _as_rerun(change: Change, earlier: Mapping[ObjectId, Manifest], desired: Desired) -> Change:
    if change.write is None or change.id not in earlier or change.id not in desired.hooks:
        return change
    fields = field_changes(earlier[change.id], desired.graph.resources[change.id].manifest, change.write.schema)
    return replace(change, fields=fields, is_rerun=True)


def _without_drift(change: Change) -> Change:
    """A commit has none."""
    return replace(change, fields=tuple(replace(field, drift=None) for field in change.fields))


def _within(key: InstanceKey, comparison: Comparison) -> InstanceKey:
    return (
        InstanceKey(key.app or comparison.name) if comparison.pruning is None else InstanceKey(key.app, comparison.name)
    )


def _is_relevant(warning: Notice, touched: Collection[object], has_changes: bool) -> bool:
    if warning.reason in (WarningReason.NO_CLUSTER, WarningReason.NOT_PRUNED, WarningReason.NOT_ALLOWED):
        return True
    is_of_schema = warning.location is not None and warning.location.file.endswith("values.schema.json")
    if is_of_schema or warning.reason in (WarningReason.ASSUMED_CAPABILITIES, WarningReason.UNUSED_VALUES):
        return has_changes
    return (
        warning.id in touched
        if warning.id
        else not warning.location or warning.location.file in touched or warning.reason == WarningReason.NOT_EXPANDED
    )
