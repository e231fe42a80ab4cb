"""Runs the pipeline on one instance at an earlier commit: to roll it back, or to repair drift while a commit waits."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from gitops.core.hidden_names import hide_names
from gitops.core.hooks import hook_of
from gitops.core.reasons import GATED
from gitops.core.structs import replace
from gitops.engine.cycle import Cycle
from gitops.engine.earlier import Earlier
from gitops.engine.pipeline import Mode, PlanFilter, Preemption, Reconciled, reconcile, unfiltered
from gitops.engine.rollout.settings import content_of
from gitops.errors import PendingError, SourceError
from gitops.inventory.updates import PlanContext
from gitops.model import STATEFUL_SET, InstanceKey, ObjectId
from gitops.project.inventory_store import InventoryStore
from gitops.reconcile.changes import Policy
from gitops.reconcile.desired import Desired, Inventories
from gitops.reconcile.graph.builder import build_graph
from gitops.reconcile.instance import Instance
from gitops.reconcile.inventory import Inventory
from gitops.reconcile.plan.volume_growth import with_live_sizes
from gitops.rollout.progress import Progress, Version, salted
from gitops.sources.source import Source


class Restored(NamedTuple):
    cycle: Cycle
    passes: Sequence[Reconciled]
    left: tuple[str, ...]  # What stays as it is, with the reason.
    judged: Collection[ObjectId]  # The rollback has finished once these are healthy.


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
            source, old = self._render(cycle, store, desired, inventory, replace(version, on_disk=False))
            if inventory.progress and inventory.progress.left:
                old = _with_grown_claims(cycle, replace(old, policy=desired.by_key[key].policy))[0]
        alone = _alone(desired, replace(old, releases=()), store.inventories)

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
    ) -> Restored:
        """Raises SourceError."""
        progress = (inventory := store.inventories.by_instance[key]).progress
        assert progress is not None and progress.rejected is not None
        source, old = self._render(cycle, store, desired, inventory, progress.current)
        if salted(content_of(old), inventory.salt) == progress.rejected.digest:
            raise DifferentContent(f"{progress.current.commit[:7]} now renders the same content as the one that failed")
        hooks = {id for each in (old, desired.by_key[key]) for id, manifest, _ in each.resources if hook_of(manifest)}
        hooks |= {entry.id for entry in inventory.entries if entry.ran or entry.owed or entry.is_delete_hook}
        old, grown = _with_grown_claims(cycle, replace(old, policy=desired.by_key[key].policy))
        alone = _alone(desired, old, store.inventories)
        secrets = (id for release in old.releases for id in release.secrets)
        scope = frozenset({*alone.graph.resources, *secrets, *(entry.id for entry in inventory.entries)} - hooks)
        cycle = replace(cycle, restoring=source, trigger="rollback")
        # Consent to deletes was given for commits, and nobody has reviewed this plan.
        policy = replace(cycle.policy, waiting={}, allow_delete=False, allowed_deletes=(), adopt=False)
        policy = replace(policy, rollback_deletes=_deletes(progress, desired, key))
        passes = [_apply(cycle, store, replace(alone, scope=scope), policy, unfiltered, preemption)]
        # The first pass may have deleted what was in the way of a write, such as a Service with its node port.
        if any(change.hold and change.write for change in passes[0].context.plan.changes) and _has_deleted(passes[0]):
            passes.append(_apply(cycle, store, replace(alone, scope=scope), policy, unfiltered, preemption))
        held = (change for change in passes[-1].context.plan.changes if change.hold)
        left = [f"{change.id} ({change.hold.message.rstrip('.')})" for change in held if change.hold]
        left += (f"the claim templates of {id} (a claim cannot shrink)" for id in grown)
        if hooks:
            left.append("what its hooks did (they are not run again)")
        # A Job is never run again, so one that the failed commit has broken stays so.
        judged = {id for id in alone.graph.resources if id not in hooks and id.kind != "Job"}
        return Restored(cycle, passes, tuple(map(hide_names, left)), judged)

    def _render(
        self, cycle: Cycle, store: InventoryStore, desired: Desired, inventory: Inventory, version: Version
    ) -> tuple[Source, Instance]:
        key = inventory.key
        # What a chart renders depends on its stored release too.
        if key not in self._rendered or self._rendered[key][0] != version or inventory.releases:
            self._rendered[key] = (
                version,
                *_rendered(cycle.earlier(store), desired.by_key[key], version, inventory.salt),
            )
        return self._rendered[key][1:]


def _rendered(earlier: Earlier, instance: Instance, version: Version, salt: str) -> tuple[Source, Instance]:
    """With the objects that have moved in, as their earlier Apps had them."""
    if not version.commit:
        raise DifferentContent("what is deployed did not come from a commit")
    parts = [
        (taken, *_rendered(earlier, replace(instance, key=taken.key), taken.version, salt)) for taken in version.taken
    ]
    if version.only_taken:
        source, old = parts[0][1], replace(parts[0][2], key=instance.key, groups=instance.groups)
        old = replace(old, resources=(), releases=())
    else:
        source, found = earlier.render(instance, version)
        old = _checked(found, instance.key, version, salt)
    for taken, _, donor in parts:
        ids = set(taken.ids) - {resource.id for resource in old.resources}
        old = replace(
            old,
            resources=(*old.resources, *(resource for resource in donor.resources if resource.id in ids)),
            releases=(*old.releases, *(each for each in donor.releases if each.objects and ids >= each.objects)),
            build_root_of={**donor.build_root_of, **old.build_root_of},
        )
    return source, old


def _checked(old: Instance | None, key: InstanceKey, version: Version, salt: str) -> Instance:
    if old is None or old.state == "suspended":
        raise DifferentContent(f"{version.commit[:7]} does not have {key.title}")
    if old.problems:
        is_pending = old.problems[0].reason == PendingError.reason
        raise (PendingError if is_pending else SourceError)(str(old.problems[0]))
    if version.on_disk and salted(content_of(old), salt) != version.digest:
        raise DifferentContent(f"what was healthy had edits that are not in {version.commit[:7]}")
    return old


def _has_deleted(done: Reconciled) -> bool:
    return not done.result.errors and any(not (change.write or change.hold) for change in done.context.plan.changes)


def _with_grown_claims(cycle: Cycle, old: Instance) -> tuple[Instance, list[ObjectId]]:
    """A StatefulSet keeps the claim templates that have grown. Also returns those StatefulSets."""
    wanted = {id: manifest["apiVersion"] for id, manifest, _ in old.resources if id.group_kind == STATEFUL_SET}
    live = cycle.target.as_account(old.policy.account or "").read(wanted)
    resources, grown = [], []
    for resource in old.resources:
        found = live.get(resource.id)
        if isinstance(found, dict) and (manifest := with_live_sizes(resource.manifest, found)):
            resource = resource._replace(manifest=manifest)
            grown.append(resource.id)
        resources.append(resource)
    return replace(old, resources=tuple(resources)), grown


def _apply(
    cycle: Cycle,
    store: InventoryStore,
    desired: Desired,
    policy: Policy,
    plan_filter: PlanFilter,
    preemption: Preemption | None,
) -> Reconciled:
    waits = not (cycle.run.follows_health or desired.unserved or policy.is_rollback)
    return reconcile(
        cycle, store, desired, Mode.APPLY, policy=policy, plan_filter=plan_filter, preemption=preemption, waits=waits
    )


def _alone(desired: Desired, old: Instance, inventories: Inventories) -> Desired:
    """The earlier instance, with every other one left as it is. An object that has moved to another App stays there."""
    others = [instance for instance in desired.instances if instance.key != old.key]
    theirs = {id for id, instance in desired.instance_of.items() if instance.key != old.key}
    resources = tuple(
        each for each in old.resources if each.id not in theirs or inventories.holder_of(each.id) == old.key
    )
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
        if instance.key != key:
            for edge in desired.graph.needs[id]:
                if edge.target in deletes:
                    deletes[edge.target] = f"{id} needs it."
    return deletes
