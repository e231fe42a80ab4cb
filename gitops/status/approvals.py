"""`gitops approve`. An approval is kept on the cluster that it is for, and needs no lock and no right to push."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gitops.core.structs import replace
from gitops.core.wording import suggestion
from gitops.engine.cycle import Cycle
from gitops.engine.fleet import Fleet
from gitops.engine.only import full_name
from gitops.engine.pipeline import Mode, reconcile
from gitops.errors import Problem, UsageError
from gitops.inventory.overrides import edit_overrides
from gitops.inventory.updates import PlanContext
from gitops.project import provenance
from gitops.project.inventory_store import InventoryStore
from gitops.reconcile.changes import Change
from gitops.reconcile.desired import Desired
from gitops.reconcile.instance import Instance
from gitops.reconcile.inventory import Revision
from gitops.rollout.progress import Approval, Version, salted
from gitops.sources.source import Source
from gitops.status.fleet_view import read_clusters
from gitops.targets.holder import user_name


class Approved(NamedTuple):
    approval: Approval
    changes: Sequence[Change]  # Empty if the App cannot be rendered here.


def approve(fleet: Fleet, text: str) -> tuple[list[Approved], list[Problem]]:
    """`text` is an App, a group or the project, with or without `@CLUSTER`."""
    clusters, problems, _ = read_clusters(fleet, _plan)
    name, _, at = text.partition("@")
    known = {app for _, context in clusters for instance in context.chosen for app in instance.lineage if app}
    app = full_name(name, known)
    if not app and name != fleet.home.project_name:
        hint = suggestion(name, {*known, fleet.home.project_name})
        raise UsageError("\n".join([*map(str, problems), f"{name} is neither an App nor the project.{hint}"]))
    found = [(cycle, list(_waiting(cycle, context, app, at))) for cycle, context in clusters]
    if not any(waiting for _, waiting in found):
        raise UsageError("\n".join([*map(str, problems), f"Nothing of {text} waits for approval."]))
    for cycle, waiting in found:
        _store(cycle, [each.approval for each in waiting])
    return [each for _, waiting in found for each in waiting], problems


def _plan(cycle: Cycle, store: InventoryStore, desired: Desired) -> tuple[Cycle, PlanContext]:
    """Ignores earlier approvals, so that approving twice does no harm. An approver may lack the right to dry-run."""
    store.overrides = replace(store.overrides, approvals=())
    return cycle, reconcile(cycle, store, desired, Mode.PLAN, policy=replace(cycle.policy, predict=True)).context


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

    def approval(commit: str, salt: str, digest: str) -> Approval:
        return Approval(
            app=key.app,
            cluster=key.cluster,
            commit=commit,
            salt=salt,
            digest=digest,
            by=user_name(),
            at=cycle.clock.now(),
        )

    if instance.state != "rendered" or context.desired.instances[0].is_empty:
        return Approved(approval(waiting.commit, inventory.salt, waiting.digest), ()) if waiting else None
    if waiting and waiting.digest != instance.rollout(inventory).digest and not _is_newer(source, waiting):
        commit = waiting.commit[:7]
        raise UsageError(
            f"{key.title} waits with {commit}, which renders differently from this source. Nothing was approved.\n"
            f"Pull first, or pass --ref {commit}."
        )
    changes = [change for change in context.changes_of.get(key, ()) if not context.is_drift(change)]
    if not (gate and changes and (gate.needs_approval or gate.rolled_back or gate.failed_elsewhere)):
        return None
    salt = os.urandom(16).hex()
    return Approved(approval(source.commit, salt, salted(instance.content, salt)), changes)


def _is_newer(source: Source, waiting: Version) -> bool:
    """Whether the source has moved on from what waits. The watcher may not have seen the newest commit yet."""
    if source.commit == waiting.commit or not waiting.commit:
        return waiting.on_disk
    return source.in_git and not provenance.is_behind(source, Revision(waiting.commit))


def _store(cycle: Cycle, approvals: Sequence[Approval]) -> None:
    if keys := {(approval.app, approval.cluster) for approval in approvals}:
        edit_overrides(
            cycle.target,
            cycle.project_name,
            lambda old: replace(
                old,
                approvals=(*(other for other in old.approvals if (other.app, other.cluster) not in keys), *approvals),
            ),
        )
