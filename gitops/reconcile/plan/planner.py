"""Turns what is desired, recorded and observed into changes. It does no I/O and reads no clock."""

from __future__ import annotations

from collections.abc import Iterator

from gitops.core import marks
from gitops.core.fieldpath import value_at
from gitops.core.structs import replace
from gitops.core.wording import suggestion
from gitops.errors import Problem
from gitops.model import ASSET, CRD, NAMESPACE, Notice, ObjectId, Resource, dig
from gitops.reconcile.changes import Change, Plan, Policy
from gitops.reconcile.desired import Desired, Inventories
from gitops.reconcile.diff.asset_files import asset_changes
from gitops.reconcile.diff.fields import FieldChange, field_changes
from gitops.reconcile.diff.ignore_fields import REPLICAS, ignored_paths
from gitops.reconcile.diff.managed_fields import Writer, writers_of
from gitops.reconcile.guards.deferrals import narrowed, with_deferrals
from gitops.reconcile.guards.propagation import with_blocks
from gitops.reconcile.guards.rules import Proposal
from gitops.reconcile.guards.table import Stage, hold_for
from gitops.reconcile.object_meta import ObjectMeta
from gitops.reconcile.plan.delete_order import delete_order, early_deletes, late_deletes
from gitops.reconcile.plan.hook_runs import HookPlanner
from gitops.reconcile.plan.observed import Observed
from gitops.reconcile.plan.prune import unwanted_changes, with_cascades
from gitops.reconcile.plan.reinstall import Reinstalls, deletes_first, reinstalls_of, source_notices, with_reinstalls
from gitops.reconcile.schema.kinds import unknown_shape
from gitops.reconcile.schema.removed import REMOVED
from gitops.reconcile.target import Unreadable, Write


def plan(desired: Desired, records: Inventories, observed: Observed, policy: Policy) -> Plan:
    writes, unchanged, reinstalls = [], [], reinstalls_of(desired, records)
    for resource in (resource for resource in desired.in_scope if resource.id not in desired.hooks):
        if change := _change(resource, desired, records, observed, policy, reinstalls):
            writes.append(change)
        else:
            unchanged.append(resource.id)
    hooks = HookPlanner(desired, records, observed, policy, reinstalls)
    pruning = hooks.with_delete_hooks(unwanted_changes(desired, records, observed, policy))
    if runs := hooks.runs([*writes, *pruning.changes]):
        places = {id: place for place, id in enumerate(desired.graph.resources)}
        writes = sorted([*writes, *runs], key=lambda change: places[change.id])
    writes = [*_missing_namespaces(desired, observed, policy), *_paired(writes, observed)]
    changes = with_deferrals(writes + pruning.changes, desired, records, observed, policy)
    changes = with_blocks(with_cascades(changes, desired, records, observed, policy), desired, policy)
    if reinstalls:
        changes = with_reinstalls(changes, reinstalls, desired, records, observed, policy)
        changes = with_blocks(changes, desired, policy)

    deletes = {change.id: change for change in changes if change.verb == "delete" and not change.hold}
    after = delete_order(list(deletes.values()), desired, records, observed, policy)
    last = [c for c in changes if c.hook and (c.hook.when, c.hook.occasion) == ("post", "delete")]
    ordered = [change for change in changes if change.id not in deletes and all(change is not other for other in last)]
    failures = [problem for instance in desired.instances for problem in instance.problems]
    unchecked = (
        Notice(p.reason, f"{p.message}, so it is unchecked", None, p.location)
        for p in failures
        if p.reason == "NotExpanded"
    )
    is_predicted = policy.predict or any(preview.read_only for preview in observed.previews.values())
    notices = [
        *unchecked,
        *source_notices(changes, reinstalls, desired, records),
        *_warnings(desired, observed, policy),
    ]
    whole = Plan(
        [*ordered, *(deletes[id] for id in after if id in deletes), *last],
        unchanged,
        [*desired.warnings, *notices, *pruning.warnings],
        frozenset(pruning.forgotten),
        after,
        "state" if not desired.kinds.complete else "predicted" if is_predicted else "server",
        sorted(name for instance in desired.instances for name in instance.skipped_files),
        lingering=frozenset(pruning.lingering),
        early_deletes=early_deletes(changes, desired, records) | deletes_first(changes, reinstalls),
        late_deletes=late_deletes(changes, records),
        on_failure=hooks.on_failure,
        failures=failures,
    )
    return narrowed(whole, desired, records, policy)


def _paired(writes: list[Change], observed: Observed) -> list[Change]:
    pairs = {succession.successor: (id, succession.fields) for id, succession in observed.successions.items()}
    return [
        replace(change, counterpart=pairs[change.id][0], fields=pairs[change.id][1])
        if change.id in pairs and change.verb == "create"
        else change
        for change in writes
    ]


def missing_dependencies(desired: Desired, observed: Observed) -> Iterator[Problem]:
    for id, edge in desired.graph.strays:
        resource = desired.graph.resources[id]
        # A state file takes the Namespaces, kinds and UIDs that it has not seen to exist.
        has_uid = edge.why == "owner" and dig(value_at(resource.manifest, edge.field), "uid")
        is_assumed = not desired.kinds.complete and (has_uid or edge.target.group_kind in (NAMESPACE, CRD))
        if observed.is_absent(edge.target) and not is_assumed:
            what = "its owner" if edge.why == "owner" else "its dependency"
            near = suggestion(str(edge.target), (str(other) for other in desired.graph.resources if other != id), 0.8)
            message = f"{what} {edge.target} is in neither the source nor the target.{near}"
            yield Problem("MissingDependency", message, resource.location, id, edge.field)


def _change(
    resource: Resource,
    desired: Desired,
    records: Inventories,
    observed: Observed,
    policy: Policy,
    reinstalls: Reinstalls,
) -> Change | None:
    id, seen, preview = resource.id, observed.live[resource.id], observed.previews.get(resource.id)
    is_removed = desired.kinds.has_removed(resource.manifest)
    if isinstance(seen, ObjectMeta) and not seen.deleting and preview is None and not is_removed:
        return None
    instance = desired.instance_of[id].key

    def guarded(change: Change) -> Change:
        proposal = Proposal(change, desired, records, observed, policy, is_reinstall=instance in reinstalls)
        return replace(change, hold=hold_for(proposal, Stage.WRITE))

    if is_removed or isinstance(seen, Unreadable):
        return guarded(Change("update" if seen else "create", id, instance, resource.location))
    if seen is None or preview is None or preview.before is None:
        return _creation(resource, desired, records, observed, policy)
    sides = preview.before, preview.after
    fields = asset_changes(*sides) if id.group_kind == ASSET else field_changes(*sides, preview.write.shape)
    if not (fields or preview.write.adopting or preview.refusal):
        return None
    if not preview.write.adopting:
        is_as_recorded = records.is_as_recorded(resource)
        fields = tuple(_with_drift(field, observed, id, is_as_recorded) for field in fields)
    change = Change(
        "replace" if preview.immutable else "update",
        id,
        instance,
        resource.location,
        fields,
        adopted=preview.write.adopting,
        checked=preview.checked,
        refusal=preview.refusal,
        immutable=preview.immutable,
        write=preview.write,
        live=seen,
    )
    return guarded(change)


def _creation(
    resource: Resource, desired: Desired, records: Inventories, observed: Observed, policy: Policy
) -> Change | None:
    id, instance = resource.id, desired.instance_of[resource.id].key
    # A Job that its TTL removed is done, not missing.
    expires = id.kind == "Job" and dig(resource.manifest, "spec", "ttlSecondsAfterFinished") is not None
    if expires and records.is_as_recorded(resource):
        return None
    manifest = marks.with_mark(resource.manifest, policy.project, id)
    shape = desired.kinds.shape(manifest["apiVersion"], id.kind) or unknown_shape()
    preview = observed.previews.get(id)
    refusal = preview.refusal if preview else ""
    if _lacks_namespace(id, desired, observed) and not _makes_namespace(id, desired, policy):
        remedy = "give its App createNamespace: true" if instance.is_app else "pass --create-namespace"
        refusal = f"the namespace {id.namespace} does not exist. Add it to Git, or {remedy}."
    return Change(
        "create",
        id,
        instance,
        resource.location,
        asset_changes(None, manifest) if id.group_kind == ASSET else (),
        vanished=id in records.entries and bool(records.entries[id][1].uid),
        checked=bool(preview and preview.checked),
        refusal=refusal,
        write=Write(id, manifest, shape, creating=True, create_only=marks.is_create_only(manifest)),
        live=observed.present(id),
    )


def _with_drift(field: FieldChange, observed: Observed, id: ObjectId, git_is_unchanged: bool) -> FieldChange:
    writers = writers_of(observed.objects[id], field.steps) if field.old is not None else []
    is_leaf = not isinstance(field.old, list) or not field.reordered
    if is_leaf and writers and all(writer.manager != marks.FIELD_MANAGER for writer in writers):
        return replace(field, drift=writers[0])
    # Whoever removes a field leaves no entry behind.
    is_new_owner = field.steps[:2] == ("metadata", "ownerReferences")
    return replace(field, drift=Writer("", "")) if git_is_unchanged and not is_new_owner else field


def _lacks_namespace(id: ObjectId, desired: Desired, observed: Observed) -> bool:
    namespace = ObjectId(*NAMESPACE, "", id.namespace)
    return desired.kinds.complete and namespace not in desired.graph.resources and observed.is_absent(namespace)


def _makes_namespace(id: ObjectId, desired: Desired, policy: Policy) -> bool:
    return policy.create_namespace or desired.instance_of[id].creates_namespace


def _missing_namespaces(desired: Desired, observed: Observed, policy: Policy) -> Iterator[Change]:
    may_make = policy.create_namespace or any(instance.creates_namespace for instance in desired.instances)
    homeless = {
        id.namespace: id
        for id, _, _ in (desired.in_scope if may_make else ())
        if _lacks_namespace(id, desired, observed) and _makes_namespace(id, desired, policy)
    }
    for name, first_object in homeless.items():
        id = ObjectId(*NAMESPACE, "", name)
        manifest = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
        write = Write(id, manifest, unknown_shape(), creating=True, create_only=True)
        yield Change("create", id, desired.instance_of[first_object].key, write=write, recorded=False)


def _warnings(desired: Desired, observed: Observed, policy: Policy) -> Iterator[Notice]:
    for group in sorted(desired.kinds.failed_groups):
        yield Notice("ApiGroupUnavailable", f"the API group {group} does not answer, so its objects are left alone")
    for id, manifest, location in desired.in_scope:
        removal = REMOVED.get((manifest["apiVersion"], id.kind))
        if removal and (not desired.kinds.complete or desired.kinds.has_removed(manifest)):
            yield Notice("ApiVersionRemoved", removal, id, location, ("apiVersion",))
    for id, preview in observed.previews.items():
        resource = desired.graph.resources[id]
        for message in preview.warnings:
            yield Notice("ServerWarning", message, id, resource.location)
        is_autoscaled = REPLICAS in preview.write.carried and REPLICAS not in ignored_paths(id, policy.ignore)
        if is_autoscaled and dig(resource.manifest, "spec", "replicas") is not None:
            message = "an autoscaler sets its size, so spec.replicas is not applied. Remove it from Git."
            yield Notice("Autoscaled", message, id, resource.location)
