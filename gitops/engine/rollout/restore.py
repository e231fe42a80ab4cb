"""Runs the pipeline on one instance at an earlier commit: to roll it back, or to repair drift while a commit waits."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from gitops.core.hooks import hook_of
from gitops.core.reasons import GATED
from gitops.core.structs import replace
from gitops.engine.cycle import Cycle
from gitops.engine.pipeline import Mode, PlanFilter, Preemption, Reconciled, reconcile, unfiltered
from gitops.engine.rollout.settings import content_of
from gitops.errors import PendingError, SourceError
from gitops.inventory.updates import PlanContext
from gitops.model import InstanceKey, ObjectId
from gitops.project.inventory_store import InventoryStore
from gitops.reconcile.changes import Policy
from gitops.reconcile.desired import Desired
from gitops.reconcile.graph.builder import build_graph
from gitops.reconcile.instance import Instance
from gitops.reconcile.inventory import Inventory
from gitops.rollout.progress import Progress, Version, salted
from gitops.sources.source import Source


class DifferentContent(SourceError):
    """The commit does not render what was deployed from it, and never will."""


def drift_behind_holds(context: PlanContext) -> dict[InstanceKey, set[ObjectId]]:
    """The objects that may have drifted, and that the plan cannot repair because Git has moved on."""
    held = (change.id for change in context.plan.changes if change.hold and change.hold.reason in GATED)
    unwanted = context.inventories.unwanted_ids(context.desired) if context.policy.gates else ()
    found: dict[InstanceKey, set[ObjectId]] = {}
    for id in (*held, *(id for id in unwanted if id not in context.plan.forgotten and context.observed.is_absent(id))):
        inventory, entry = context.inventories.entries.get(id, (None, None))
        if (
            inventory
            and entry
            and entry.uid
            and not entry.owed
            and context.is_chosen(context.desired.by_key[inventory.key])
        ):
            live = context.observed.present(id)
            if context.observed.is_absent(id) or (live and live.fingerprint != entry.fingerprint):
                found.setdefault(inventory.key, set()).add(id)
    return found


class Restorer:
    """Keeps the last earlier render of each instance, since a watcher may need it for days."""

    def __init__(self) -> None:
        self._rendered: dict[InstanceKey, tuple[Version, Source, Instance]] = {}

    def repair(
        self,
        cycle: Cycle,
        store: InventoryStore,
        desired: Desired,
        key: InstanceKey,
        ids: Collection[ObjectId],
        plan_filter: PlanFilter,
        preemption: Preemption | None,
    ) -> Reconciled:
        """Writes only manifests that the inventory proves to be the deployed ones. Raises SourceError."""
        inventory = store.inventories.by_instance[key]
        version = inventory.deployed
        stored = replace(cycle.earlier(store), kinds=desired.kinds).stored_resources(inventory)
        if set(ids) <= {resource.id for resource in stored if store.inventories.is_as_recorded(resource)}:
            units = {entry.id: entry.unit for entry in inventory.entries}
            source, old = cycle.project.source, replace(desired.by_key[key], resources=stored, build_root_of=units)
            old = replace(old, state="failed", problems=(), is_removed=False)  # Nothing is recorded of its source.
        else:
            source, old = self._render(cycle, store, desired, inventory, version)
        alone = _alone(desired, replace(old, releases=()))

        def only_drift(context: PlanContext) -> PlanContext:
            others = {
                change.id for change in context.plan.changes if change.id not in ids or not context.is_drift(change)
            }
            due = {
                change.id for change in context.plan.changes if change.id in ids and change.write and not change.hold
            }
            if due and due <= others:
                raise DifferentContent(f"{version.commit[:7]} no longer renders what was deployed from it")
            return plan_filter(context.without(others))

        cycle = replace(cycle, restoring=source, trigger="repair")
        scoped = replace(alone, scope=_with_needs(ids, alone) - alone.hooks.keys())
        policy = replace(cycle.policy, waiting={}, prune=False)
        return _apply(cycle, store, scoped, policy, only_drift, preemption)

    def roll_back(
        self, cycle: Cycle, store: InventoryStore, desired: Desired, key: InstanceKey, preemption: Preemption | None
    ) -> tuple[Cycle, Reconciled, list[str]]:
        """Also returns what was left as it is. Raises SourceError."""
        progress = (inventory := store.inventories.by_instance[key]).progress
        assert progress is not None and progress.rejected is not None
        source, old = self._render(cycle, store, desired, inventory, progress.current)
        digest, short = salted(content_of(old), inventory.salt), progress.current.commit[:7]
        if digest == progress.rejected.digest:
            raise DifferentContent(f"{short} now renders the same content as the one that failed")
        if progress.current.on_disk and digest != progress.current.digest:
            raise DifferentContent(f"what was healthy had edits that are not in {short}")
        hooks = {id for each in (old, desired.by_key[key]) for id, manifest, _ in each.resources if hook_of(manifest)}
        hooks |= {entry.id for entry in inventory.entries if entry.ran or entry.owed or entry.is_delete_hook}
        alone = _alone(desired, old)
        secrets = (id for release in old.releases for id in release.secrets)
        scope = frozenset({*alone.graph.resources, *secrets, *(entry.id for entry in inventory.entries)} - hooks)
        cycle = replace(cycle, restoring=source, trigger="rollback")
        # Consent to deletes was given for commits, and nobody has reviewed this plan.
        policy = replace(cycle.policy, waiting={}, allow_delete=False, allowed_deletes=(), adopt=False)
        policy = replace(policy, rollback_deletes=_deletes(progress, desired, key))
        done = _apply(cycle, store, replace(alone, scope=scope), policy, unfiltered, preemption)
        held = (change for change in done.context.plan.changes if change.hold)
        left = [f"{change.id} ({change.hold.message.rstrip('.')})" for change in held if change.hold]
        return cycle, done, [*left, *(["what its hooks did (they are not run again)"] if hooks else [])]

    def _render(
        self, cycle: Cycle, store: InventoryStore, desired: Desired, inventory: Inventory, version: Version
    ) -> tuple[Source, Instance]:
        key = inventory.key
        # What a chart renders depends on its stored release too.
        if key not in self._rendered or self._rendered[key][0] != version or inventory.releases:
            if not version.commit:
                raise DifferentContent("what is deployed did not come from a commit")
            source, old = cycle.earlier(store).render(desired.by_key[key], version)
            if old is None or old.state == "suspended":
                raise DifferentContent(f"{version.commit[:7]} does not have {key.title}")
            if old.problems:
                is_pending = old.problems[0].reason == PendingError.reason
                raise (PendingError if is_pending else SourceError)(str(old.problems[0]))
            self._rendered[key] = version, source, old
        return self._rendered[key][1:]


def _apply(
    cycle: Cycle,
    store: InventoryStore,
    desired: Desired,
    policy: Policy,
    plan_filter: PlanFilter,
    preemption: Preemption | None,
) -> Reconciled:
    waits = not (cycle.run.follows_health or desired.unserved)
    return reconcile(
        cycle, store, desired, Mode.APPLY, policy=policy, plan_filter=plan_filter, preemption=preemption, waits=waits
    )


def _alone(desired: Desired, old: Instance) -> Desired:
    """The earlier instance, with every other one left as it is. An object that has moved to another App stays there."""
    others = [instance for instance in desired.instances if instance.key != old.key]
    theirs = {id for id, instance in desired.instance_of.items() if instance.key != old.key}
    resources = tuple(resource for resource in old.resources if resource.id not in theirs)
    today = desired.by_key[old.key]
    old = replace(
        old, resources=resources, depends_on=(), child_waves={}, has_fleet=today.has_fleet, policy=today.policy
    )
    idle = (
        replace(other, state="suspended", resources=(), problems=(), depends_on=(), takes_moves=False, is_removed=False)
        for other in others
    )
    instances = sorted([old, *idle], key=lambda instance: instance.key)
    kinds = desired.kinds.with_crds([resource.manifest for resource in resources])
    return Desired(instances, build_graph(instances, kinds)[0], kinds)


def _with_needs(ids: Iterable[ObjectId], desired: Desired) -> frozenset[ObjectId]:
    needs, found = desired.graph.needs, set[ObjectId]()
    pending = [id for id in ids if id in needs]
    while pending:
        found.add(id := pending.pop())
        pending += (edge.target for edge in needs[id] if edge.target in needs and edge.target not in found)
    return frozenset(found & desired.graph.resources.keys())


def _deletes(progress: Progress, desired: Desired, key: InstanceKey) -> dict[ObjectId, str]:
    """See `Policy.rollback_deletes`. Other Apps stay at the newest commit, and may use what the failed one added."""
    deletes = dict.fromkeys(progress.added, "")
    for id, instance in desired.instance_of.items():
        for edge in desired.graph.needs[id] if instance.key != key else ():
            if edge.target in deletes:
                deletes[edge.target] = f"{id} needs it."
    return deletes
