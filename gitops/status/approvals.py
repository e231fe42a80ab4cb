"""`gitops approve`. An approval is kept on the cluster that it is for, and needs no lock and no right to push."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from gitops.core.structs import replace
from gitops.core.wording import suggestion
from gitops.engine.cycle import Cycle
from gitops.engine.fleet import Fleet
from gitops.engine.only import full_name
from gitops.engine.pipeline import Mode, reconcile
from gitops.engine.rollout.settings import content_of
from gitops.errors import Problem, UsageError
from gitops.inventory.overrides import load_overrides
from gitops.inventory.updates import PlanContext
from gitops.model import InstanceKey
from gitops.project import provenance
from gitops.project.inventory_store import InventoryStore
from gitops.reconcile.changes import Change
from gitops.reconcile.desired import Desired
from gitops.reconcile.instance import Instance
from gitops.reconcile.inventory import Revision
from gitops.rollout.progress import Approval, Version, salted
from gitops.sources.source import Source
from gitops.status.fleet_view import read_clusters


class Approved(NamedTuple):
    """An approval that is not stored yet."""

    cycle: Cycle
    approval: Approval
    changes: Sequence[Change]  # Empty if the App cannot be rendered here.


def find_approvals(fleet: Fleet, text: str) -> tuple[list[Approved], list[Problem]]:
    """`text` is an App, a group or the project, with or without `@CLUSTER`."""
    clusters, problems, _ = read_clusters(fleet, _plan, with_pins=False)
    name, _, at = text.partition("@")
    app = app_named(name, (instance for _, context in clusters for instance in context.chosen), fleet, problems)
    found = [each for cycle, context in clusters for each in _waiting(cycle, context, app, at)]
    if not found:
        raise UsageError("\n".join([*map(str, problems), f"Nothing of {text} waits for approval."]))
    return found, problems


def app_named(name: str, instances: Iterable[Instance], fleet: Fleet, problems: Sequence[Problem]) -> str:
    """Empty for the whole project."""
    known = {app for instance in instances for app in instance.lineage if app}
    app = full_name(name, known)
    if not app and name != fleet.home.project_name:
        hint = suggestion(name, {*known, fleet.home.project_name})
        raise UsageError("\n".join([*map(str, problems), f"{name} is neither an App nor the project.{hint}"]))
    return app


def plan_without_approvals(cycle: Cycle, store: InventoryStore, desired: Desired) -> PlanContext:
    """Approving twice does no harm. An approver may lack the right to dry-run."""
    store.overrides = replace(store.overrides, approvals=())
    return reconcile(cycle, store, desired, Mode.PLAN, policy=replace(cycle.policy, predict=True)).context


def approval_of(cycle: Cycle, context: PlanContext, instance: Instance, commit: str, pins: bool) -> Approved | None:
    """None if the instance has nothing to deploy."""
    key, salt = instance.key, os.urandom(16).hex()
    if not (changes := [change for change in context.changes_under(key) if not context.is_drift(change)]):
        return None
    approval = _approval(cycle, key, commit, salt, salted(content_of(instance), salt))
    return Approved(cycle, replace(approval, pins=True, fetched=dict(instance.fetched)) if pins else approval, changes)


def store_approvals(fleet: Fleet, found: Sequence[Approved]) -> None:
    """An approval ends its App's rollback. The other Apps stay rolled back, since that is stored for each too."""
    home = fleet.home
    if load_overrides(home.target, home.project_name).pin:
        home.edit_overrides(lambda old: replace(old, pin=None))
    for key, cycle in {each.cycle.cluster_ref.key: each.cycle for each in found}.items():
        _store(cycle, [each.approval for each in found if each.cycle.cluster_ref.key == key])


def _plan(cycle: Cycle, store: InventoryStore, desired: Desired) -> tuple[Cycle, PlanContext]:
    """An App may have begun to need approvals since the commit that `--ref` names."""
    instances = []
    for instance in desired.instances:
        inventory = store.inventories.by_instance.get(instance.key)
        if cycle.project.options.ref and inventory and inventory.progress and inventory.progress.needs_approval:
            controls = replace(instance.controls, needs_approval=True)
            instance = replace(instance, controls=controls, content=content_of(instance))
        instances.append(instance)
    return cycle, plan_without_approvals(cycle, store, replace(desired, instances=instances))


def _waiting(cycle: Cycle, context: PlanContext, app: str, at: str) -> Iterator[Approved]:
    for instance in context.chosen:
        is_named = (not app or app in instance.lineage) and at in ("", instance.key.cluster)
        if is_named and (approved := _approved(cycle, context, instance)):
            yield approved


def _approved(cycle: Cycle, context: PlanContext, instance: Instance) -> Approved | None:
    """Approves what this source renders. If it cannot render the App, approves what the watcher waits with."""
    key, source = instance.key, cycle.project.source
    inventory, gate = context.inventories.by_instance[key], context.policy.gates.get(key)
    progress = inventory.progress
    waiting = progress.next if progress and (progress.needs_approval or progress.next == progress.rejected) else None

    if instance.state != "rendered" or context.desired.instances[0].is_empty:
        if not waiting or (cycle.project.options.ref and waiting.commit != source.commit):
            return None
        return Approved(cycle, _approval(cycle, key, waiting.commit, inventory.salt, waiting.digest), ())
    pins = cycle.project.options.ref is not None and instance.controls.needs_approval
    if waiting and waiting.digest != instance.rollout(inventory).digest and not (pins or _is_newer(source, waiting)):
        commit = waiting.commit[:7]
        raise UsageError(
            f"{key.title} waits with {commit}, which renders differently from this source. Nothing was approved.\n"
            f"Pull first, or pass --ref {commit}."
        )
    if not (gate and (gate.needs_approval or gate.rolled_back or gate.failed_elsewhere)):
        return None
    if pins and not _is_on_branch(source, context):
        raise UsageError(
            f"{source.commit[:7]} is not a commit of the branch that is deployed. Merge it, or pull first."
        )
    return approval_of(cycle, context, instance, source.commit, pins)


def _is_on_branch(source: Source, context: PlanContext) -> bool:
    """As far as can be told here. Whoever deploys it checks that again."""
    inventories = context.inventories.by_instance.values()
    seen = {commit for each in inventories for commit in (each.revision.commit, each.attempted) if commit}
    if source.url and not seen:
        return True
    tips = (*seen, *filter(None, map(source.repository.find_commit, ("HEAD", "origin/HEAD"))))
    if any(source.repository.precedes(source.commit, tip) for tip in tips):
        return True
    return bool(source.url) and any(source.repository.precedes(commit, source.commit) for commit in seen)


def _approval(cycle: Cycle, key: InstanceKey, commit: str, salt: str, digest: str) -> Approval:
    by, now = cycle.user(), cycle.clock.now()
    return Approval(app=key.app, cluster=key.cluster, commit=commit, salt=salt, digest=digest, by=by, at=now)


def _is_newer(source: Source, waiting: Version) -> bool:
    """Whether the source has moved on from what waits. The watcher may not have seen the newest commit yet."""
    if source.commit == waiting.commit or not waiting.commit:
        return waiting.on_disk
    return source.in_git and not provenance.is_behind(source, Revision(waiting.commit))


def _store(cycle: Cycle, approvals: Sequence[Approval]) -> None:
    if keys := {(approval.app, approval.cluster) for approval in approvals}:
        cycle.edit_overrides(
            lambda old: replace(
                old,
                approvals=(*(other for other in old.approvals if (other.app, other.cluster) not in keys), *approvals),
            ),
        )
