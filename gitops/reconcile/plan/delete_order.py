"""Orders the deletes: among themselves by reversing the edges in the inventory, and relative to the writes."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from gitops.model import NAMESPACE, PV, SERVICE, InstanceKey, ObjectId
from gitops.reconcile.assets import bucket_secrets
from gitops.reconcile.changes import Change, Policy, Verb
from gitops.reconcile.desired import Desired, Inventories
from gitops.reconcile.graph import waves
from gitops.reconcile.graph.ordering import gate, order_nodes
from gitops.reconcile.graph.references import BINDINGS, POD_TEMPLATES, WEBHOOKS
from gitops.reconcile.guards.rules import is_inventory_namespace, may_delete
from gitops.reconcile.object_meta import ObjectMeta
from gitops.reconcile.plan.draft import DraftPlan, Observed

_FINALIZED = gate("objects with finalizers")
_WORKLOAD = object()
_GATE_PREFIX = str(gate(""))
_OPERATOR_KINDS = frozenset({*POD_TEMPLATES, *BINDINGS, *WEBHOOKS, SERVICE})
_SERVER_FINALIZERS = ("kubernetes.io/", "customresourcecleanup.apiextensions.k8s.io", "foregroundDeletion", "orphan")

# For each node, the nodes that must be deleted before it. An edge that is False is dropped if it forms a cycle.
_After = dict[ObjectId, dict[ObjectId, bool]]


def delete_order(deletes: Sequence[Change], draft: DraftPlan) -> dict[ObjectId, list[ObjectId]]:
    """Every delete and gate in order, each with those that must finish before it."""
    by_name = {str(change.id): change.id for change in deletes}
    after: _After = {change.id: {} for change in deletes}
    for change in deletes:
        for name in draft.inventories.entry(change.id).needs:
            if name in by_name:
                after[by_name[name]][change.id] = True
        # Dependents go first, except for a volume, which cannot be deleted while its claim exists.
        after[change.id] |= {id: True for id in change.cascade if id in after and id.group_kind != PV}
        if is_inventory_namespace(change.id, draft.policy):
            after[change.id] |= {id: True for id in by_name.values() if id != change.id}
    _add_finalizers(after, deletes, draft.observed)
    _add_waves(after, deletes, draft.inventories)
    _add_groups(after, deletes, draft.desired)
    ordering = order_nodes(after)
    return {id: [other for other in after[id] if (id, other) not in ordering.dropped] for id in ordering.order}


def successors_of(changes: Collection[Change], policy: Policy) -> dict[InstanceKey, set[InstanceKey]]:
    """For each App with deletes, the Apps that seem to take over: they create a similar object, or use its file."""
    successors: dict[InstanceKey, set[InstanceKey]] = {}
    if deletes := [change for change in changes if change.verb == Verb.DELETE and not may_delete(change.id, policy)]:
        creators: dict[object, set[InstanceKey]] = {}
        for change in changes:
            if change.verb == Verb.CREATE or change.adopted:
                for trait in _traits(change):
                    creators.setdefault(trait, set()).add(change.instance)
        for change in deletes:
            successors.setdefault(change.instance, set()).update(*(creators.get(t, ()) for t in _traits(change)))
    return successors


def _traits(change: Change) -> list[object]:
    """All workloads count as similar, because one that moves into a chart often gets a new name and file."""
    identity = _WORKLOAD if change.id.group_kind in POD_TEMPLATES else (change.id.kind, change.id.name)
    return [identity, change.location.file] if change.location else [identity]


def early_deletes(deletes: Collection[Change], draft: DraftPlan) -> dict[ObjectId, list[ObjectId]]:
    """For each write, the deletes that must come first, for a kapp change rule, a reinstall or a handover."""
    by_note: dict[str, list[ObjectId]] = {}
    by_instance: dict[InstanceKey, list[ObjectId]] = {}
    for change in deletes:
        by_instance.setdefault(change.instance, []).append(change.id)
        for note in draft.inventories.entry(change.id).needs:
            by_note.setdefault(note, []).append(change.id)
    early, stages = {}, draft.desired.graph.stages
    for change in draft.changes.values():
        if not (change.write and deletes):
            continue
        groups = (note[1:] for note in stages.notes.get(change.id, ()) if note[0] == waves.MEMBER_OF)
        notes = [waves.DELETED_BEFORE_WRITING + name for name in groups]
        notes += [waves.MEMBER_OF + name for name in stages.after_deleting.get(change.id, ())]
        old = draft.reinstalls.get(change.instance)
        if old is not None and old in by_instance:
            early[change.id] = by_instance[old]
        elif found := [
            *(id for note in notes for id in by_note.get(note, ())),
            *draft.deleted_first.get(change.id, ()),
        ]:
            early[change.id] = found
    return early


def late_deletes(draft: DraftPlan) -> dict[ObjectId, list[ObjectId]]:
    """For each Secret, the writes that need it first: an Asset that moves to another bucket cleans up the old one."""
    late: dict[ObjectId, list[ObjectId]] = {}
    for asset, secret in bucket_secrets(
        (change for change in draft.changes.values() if change.write), draft.inventories
    ):
        late.setdefault(secret, []).append(asset)
    return late


def _add_finalizers(after: _After, deletes: Sequence[Change], observed: Observed) -> None:
    """Objects with finalizers go before all workloads and their RBAC, since any of those may be the operator."""
    finalized = {live.id for live in observed.cascade_scan.objects if _awaits_operator(live)}
    first = {c.id for c in deletes if (c.live and _awaits_operator(c.live)) or not finalized.isdisjoint(c.cascade)}
    if first:
        for id in after.keys() - first:
            if id.group_kind in _OPERATOR_KINDS:
                after[id][_FINALIZED] = False
        # Leave out a Namespace that contains an operator. It must outlive that operator, which would be a cycle.
        is_free = {id: id.group_kind != NAMESPACE or all(_FINALIZED not in after[x] for x in after[id]) for id in first}
        after[_FINALIZED] = {id: True for id in sorted(first) if is_free[id]}


def _add_waves(after: _After, deletes: Sequence[Change], inventories: Inventories) -> None:
    """Waves, `dependsOn` and kapp's change groups, in reverse."""

    def edge(later: ObjectId, sooner: ObjectId, is_firm: bool) -> None:
        after.setdefault(sooner, {})
        after.setdefault(later, {})[sooner] = is_firm

    for id in (change.id for change in deletes):
        for note in inventories.entry(id).needs:
            if note.startswith(_GATE_PREFIX):
                edge(gate(f"start of {note.removeprefix(_GATE_PREFIX)}"), id, False)
            elif note[0] == waves.MEMBER_OF:
                edge(id, gate(f"start of {note[1:]}"), note.startswith("+group"))
                edge(gate(f"end of {note[1:]}"), id, True)
            elif note[0] == waves.DELETED_BEFORE:
                edge(gate(f"start of {note[1:]}"), id, True)
            elif note[0] == waves.DELETED_AFTER:
                edge(id, gate(f"end of {note[1:]}"), True)


def _add_groups(after: _After, deletes: Sequence[Change], desired: Desired) -> None:
    """A group's own objects are deleted after those of its child Apps."""
    for change in deletes:
        for group in desired.by_key[change.instance].groups:
            after.setdefault(gate(f"children of {group}"), {})[change.id] = True
    for change in deletes:
        if (children := gate(f"children of {change.instance.app}")) in after:
            after[change.id][children] = False


def _awaits_operator(live: ObjectMeta) -> bool:
    return any(not finalizer.startswith(_SERVER_FINALIZERS) for finalizer in live.finalizers)
