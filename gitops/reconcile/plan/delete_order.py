"""In which order deletes run: the recorded edges, reversed."""

from __future__ import annotations

from collections.abc import Sequence

from gitops.model import ASSET, NAMESPACE, PV, SERVICE, InstanceKey, ObjectId
from gitops.reconcile.changes import Change, Policy
from gitops.reconcile.desired import Desired, Inventories
from gitops.reconcile.graph import waves
from gitops.reconcile.graph.edges import gate
from gitops.reconcile.graph.ordering import order_nodes
from gitops.reconcile.graph.references import BINDINGS, POD_TEMPLATES, WEBHOOKS
from gitops.reconcile.guards.rules import is_record_namespace, may_delete
from gitops.reconcile.object_meta import ObjectMeta
from gitops.reconcile.plan.observed import Observed

_FINALIZED = gate("objects with finalizers")
_WORKLOAD = object()
_GATE = str(gate(""))
_OPERATOR_PARTS = frozenset({*POD_TEMPLATES, *BINDINGS, *WEBHOOKS, SERVICE})
_SERVER_FINALIZERS = ("kubernetes.io/", "customresourcecleanup.apiextensions.k8s.io", "foregroundDeletion", "orphan")

# For each node, those that must be gone before it, and whether that edge is firm.
_After = dict[ObjectId, dict[ObjectId, bool]]


def delete_order(
    deletes: Sequence[Change], desired: Desired, records: Inventories, observed: Observed, policy: Policy
) -> dict[ObjectId, list[ObjectId]]:
    """Each delete and gate, in order, with those that must be gone before it."""
    by_name = {str(change.id): change.id for change in deletes}
    after: _After = {change.id: {} for change in deletes}
    for change in deletes:
        for name in records.entries[change.id][1].needs:
            if name in by_name:
                after[by_name[name]][change.id] = True
        # A volume cannot go while its claim is there.
        after[change.id] |= {id: True for id in change.cascade if id in after and id.group_kind != PV}
        if is_record_namespace(change.id, policy):
            after[change.id] |= {id: True for id in by_name.values() if id != change.id}
    _add_finalizers(after, deletes, observed)
    _add_groups(after, deletes, records)
    _add_owners(after, deletes, desired)
    ordering = order_nodes(after)
    return {id: [other for other in after[id] if (id, other) not in ordering.dropped] for id in ordering.order}


def successors_of(changes: Sequence[Change], policy: Policy) -> dict[InstanceKey, set[InstanceKey]]:
    """By instance, the others that seem to take over what it deletes: they create its like, or now have its file."""
    successors: dict[InstanceKey, set[InstanceKey]] = {}
    if deletes := [change for change in changes if change.verb == "delete" and not may_delete(change.id, policy)]:
        makers: dict[object, set[InstanceKey]] = {}
        for change in (change for change in changes if change.verb == "create" or change.adopted):
            for sign in _signs(change):
                makers.setdefault(sign, set()).add(change.instance)
        for change in deletes:
            successors.setdefault(change.instance, set()).update(*(makers.get(sign, ()) for sign in _signs(change)))
    return successors


def _signs(change: Change) -> list[object]:
    """A workload's successor often has another name and file, as when it moves into a chart."""
    like = _WORKLOAD if change.id.group_kind in POD_TEMPLATES else (change.id.kind, change.id.name)
    return [like, *([change.location.file] if change.location else [])]


def early_deletes(changes: Sequence[Change], desired: Desired, records: Inventories) -> dict[ObjectId, list[ObjectId]]:
    """By write, the deletes that a change rule puts before it."""
    noted: dict[str, list[ObjectId]] = {}
    for change in changes:
        for note in records.entries[change.id][1].needs if change.verb == "delete" and not change.hold else ():
            noted.setdefault(note, []).append(change.id)
    early = {}
    for id in (change.id for change in changes if change.write and noted):
        groups = (note[1:] for note in desired.graph.stages.notes.get(id, ()) if note[0] == waves.MEMBER_OF)
        notes = [waves.DELETED_BEFORE_WRITING + name for name in groups]
        notes += [waves.MEMBER_OF + name for name in desired.graph.stages.after_deleting.get(id, ())]
        if found := [other for note in notes for other in noted.get(note, ())]:
            early[id] = found
    return early


def late_deletes(changes: Sequence[Change], records: Inventories) -> dict[ObjectId, list[ObjectId]]:
    """An Asset that moves to another bucket needs the keys of the old one, to clean up there."""
    late: dict[ObjectId, list[ObjectId]] = {}
    for id in (
        change.id
        for change in changes
        if change.id.group_kind == ASSET and change.write and change.id in records.entries
    ):
        for name in (name for name in records.entries[id][1].needs if name.startswith("Secret/")):
            late.setdefault(ObjectId.parse(name), []).append(id)
    return late


def _add_finalizers(after: _After, deletes: Sequence[Change], observed: Observed) -> None:
    """Nothing names the operator that a finalizer waits for, so every workload, and its rights, outlives them all."""
    awaited = {seen.id for seen in observed.survey.objects if _awaits_operator(seen)}
    first = {c.id for c in deletes if (c.live and _awaits_operator(c.live)) or not awaited.isdisjoint(c.cascade)}
    if first:
        for id in after.keys() - first:
            if id.group_kind in _OPERATOR_PARTS:
                after[id][_FINALIZED] = False
        # A Namespace has to follow the operator in it, and must not drag that operator ahead of the others.
        is_free = {id: id.group_kind != NAMESPACE or all(_FINALIZED not in after[x] for x in after[id]) for id in first}
        after[_FINALIZED] = {id: True for id in sorted(first) if is_free[id]}


def _add_groups(after: _After, deletes: Sequence[Change], records: Inventories) -> None:
    def edge(later: ObjectId, sooner: ObjectId, is_firm: bool) -> None:
        after.setdefault(sooner, {})
        after.setdefault(later, {})[sooner] = is_firm

    for id in (change.id for change in deletes):
        for note in records.entries[id][1].needs:
            if note.startswith(_GATE):
                edge(gate(f"start of {note.removeprefix(_GATE)}"), id, False)
            elif note[0] == waves.MEMBER_OF:
                edge(id, gate(f"start of {note[1:]}"), note.startswith("+group"))
                edge(gate(f"end of {note[1:]}"), id, True)
            elif note[0] == waves.DELETED_BEFORE:
                edge(gate(f"start of {note[1:]}"), id, True)
            elif note[0] == waves.DELETED_AFTER:
                edge(id, gate(f"end of {note[1:]}"), True)


def _add_owners(after: _After, deletes: Sequence[Change], desired: Desired) -> None:
    """A group's own objects outlast those of its children."""
    for change in deletes:
        for group in desired.by_key[change.instance].groups:
            after.setdefault(gate(f"children of {group}"), {})[change.id] = True
    for change in deletes:
        if (children := gate(f"children of {change.instance.app}")) in after:
            after[change.id][children] = False


def _awaits_operator(seen: ObjectMeta) -> bool:
    return any(not finalizer.startswith(_SERVER_FINALIZERS) for finalizer in seen.finalizers)
