"""Turns the desired objects, the inventories and the live objects into a plan. It does no I/O and reads no clock."""

from __future__ import annotations

from collections.abc import Iterator

from gitops.core import metadata
from gitops.core.fieldpath import value_at
from gitops.core.reasons import WarningReason
from gitops.core.structs import replace
from gitops.core.wording import listed, suggestion
from gitops.errors import Problem
from gitops.model import CRD, NAMESPACE, InstanceKey, Manifest, Notice, ObjectId, Resource, dig
from gitops.reconcile.assets import bucket_secrets, diff_object
from gitops.reconcile.changes import Change, Plan, Policy, Verb
from gitops.reconcile.desired import Desired, Inventories
from gitops.reconcile.diff.fields import FieldChange
from gitops.reconcile.diff.foreign_edits import added_paths, is_empty_value
from gitops.reconcile.diff.ignore_fields import REPLICAS
from gitops.reconcile.diff.managed_fields import Writer, writers_of
from gitops.reconcile.diff.moved_secrets import without_moved_secrets
from gitops.reconcile.graph.references import POD_TEMPLATES
from gitops.reconcile.guards.propagation import block_dependents, block_reinstalls
from gitops.reconcile.guards.table import Stage, guarded
from gitops.reconcile.guards.tenants import keep_rights
from gitops.reconcile.health.expiring_jobs import expires
from gitops.reconcile.instance import Instance
from gitops.reconcile.object_meta import ObjectMeta
from gitops.reconcile.plan.delete_order import delete_order, early_deletes, late_deletes
from gitops.reconcile.plan.draft import DraftPlan, Observed
from gitops.reconcile.plan.handovers import add_handovers
from gitops.reconcile.plan.hook_runs import add_delete_hooks, add_hook_runs
from gitops.reconcile.plan.other_tools import drop_ownership_marks, hold_managed_elsewhere, left_to_other_tools
from gitops.reconcile.plan.prune import add_cascades, add_removals, guard_deletes
from gitops.reconcile.plan.release_steps import hold_behind_lookups, hold_releases, release_removals, release_saves
from gitops.reconcile.plan.tool_outcomes import add_tool_outcomes
from gitops.reconcile.plan.way_back import find_way_back, leave_what_cannot_go_back
from gitops.reconcile.schema.cleanup import cleaned
from gitops.reconcile.schema.kinds import unknown_schema
from gitops.reconcile.schema.removed import REMOVED
from gitops.reconcile.target import Unreadable, Write

_RELEASE_FIELDS = {
    "chart": "chart",
    "repository": "repository",
    "name": "release name",
    "namespace": "namespace",
    "storage_namespace": "storage namespace",
}


def plan(desired: Desired, inventories: Inventories, observed: Observed, policy: Policy) -> Plan:
    draft = DraftPlan(desired, inventories, observed, policy)
    add_removals(draft)
    add_delete_hooks(draft)
    unchanged = _add_writes(draft)
    add_hook_runs(draft)
    if policy.as_adopted:
        unchanged += drop_ownership_marks(draft)
    # New namespaces come first, then writes and hooks in apply order, then the rest.
    writes = {id: draft.changes[id] for id, _, _ in desired.in_scope if id in draft.changes}
    draft.changes = _new_namespaces(draft) | writes | draft.changes
    _refuse_releases_without_namespace(draft)
    leave_what_cannot_go_back(draft)
    hold_managed_elsewhere(draft)
    hold_releases(draft)
    _defer(draft)
    keep_rights(draft)
    add_cascades(draft)
    guard_deletes(draft, Stage.PASSWORD)  # The last two steps may have held more claims.
    block_dependents(draft)
    if draft.reinstalls:
        block_reinstalls(draft)
        block_dependents(draft)
    while hold_behind_lookups(draft):
        block_dependents(draft)
    if policy.tool:
        add_tool_outcomes(draft, policy.tool)
    add_handovers(draft)
    return _only_chosen(_finished(draft, unchanged), draft)


def missing_dependencies(desired: Desired, observed: Observed) -> Iterator[Problem]:
    for id, edge in desired.graph.external_edges:
        if edge.why == "check":
            continue  # A controller may create it later.
        resource = desired.graph.resources[id]
        # With a state file, Namespaces, CRDs and owners that have a UID are assumed to exist.
        has_uid = edge.why == "owner" and dig(value_at(resource.manifest, edge.field), "uid")
        is_assumed = not desired.kinds.complete and (has_uid or edge.target.group_kind in (NAMESPACE, CRD))
        if observed.is_absent(edge.target) and not is_assumed:
            what = "its owner" if edge.why == "owner" else "its dependency"
            near = suggestion(str(edge.target), (str(other) for other in desired.graph.resources if other != id), 0.8)
            message = f"{what} {edge.target} is in neither the source nor the target.{near}"
            yield Problem("MissingDependency", message, resource.location, id, edge.field)


def _add_writes(draft: DraftPlan) -> list[ObjectId]:
    """Returns the objects that need no write."""
    unchanged = []
    for resource in draft.desired.in_scope:
        if resource.id in draft.desired.hooks:
            continue
        if change := _write(resource, draft):
            draft.put(change)
        else:
            unchanged.append(resource.id)
    for old, succession in draft.observed.successions.items():
        change = draft.changes.get(succession.successor)
        if change and change.verb == Verb.CREATE and succession.is_edit:
            draft.put(replace(change, counterpart=old, fields=succession.fields))
    return unchanged


def _write(resource: Resource, draft: DraftPlan) -> Change | None:
    id, observed = resource.id, draft.observed
    live, preview = observed.live[id], observed.previews.get(id)
    is_unserved = not draft.desired.kinds.can_apply(resource)
    if isinstance(live, ObjectMeta) and not live.deleting and preview is None and not is_unserved:
        return None
    instance = draft.desired.instance_of[id].key
    if is_unserved or isinstance(live, Unreadable):
        change = Change(Verb.UPDATE if live else Verb.CREATE, id, instance, resource.location)
        return guarded(change, draft, Stage.WRITE)
    if live is None or preview is None or preview.before is None:
        created = _create(resource, instance, draft)
        return guarded(created, draft, Stage.WRITE) if created and id in observed.regenerated else created
    fields = diff_object(id, preview.before, preview.after, preview.write.schema)
    if not (fields or preview.write.adopting or preview.refusal):
        return None
    if not preview.write.adopting:
        is_as_recorded = draft.inventories.is_as_recorded(resource)
        fields = tuple(_with_drift(field, observed.objects[id], is_as_recorded) for field in fields)
        if (
            is_as_recorded
            and not preview.refusal
            and all(is_empty_value(each, preview.write.schema) for each in fields)
        ):
            return None
    change = Change(
        Verb.REPLACE if preview.immutable else Verb.UPDATE,
        id,
        instance,
        resource.location,
        tuple(without_moved_secrets(fields, draft.secrets_in(id.namespace))),
        adopted=preview.write.adopting,
        checked=preview.checked,
        refusal=preview.refusal,
        immutable=preview.immutable,
        growth=observed.growths.get(id),
        write=preview.write,
        live=live,
    )
    return guarded(change, draft, Stage.WRITE)


def _create(resource: Resource, instance: InstanceKey, draft: DraftPlan) -> Change | None:
    id, inventories = resource.id, draft.inventories
    # A Job that its TTL removed is done, not missing.
    if expires(resource.manifest) and inventories.is_as_recorded(resource):
        return None
    manifest = metadata.with_owner(resource.manifest, draft.policy.project, id)
    schema = draft.desired.kinds.schema(manifest["apiVersion"], id.kind) or unknown_schema()
    preview = draft.observed.previews.get(id)
    refusal = preview.refusal if preview else ""
    refusal = _missing_namespace(id.namespace, draft.desired.instance_of[id], draft) or refusal
    return Change(
        Verb.CREATE,
        id,
        instance,
        resource.location,
        diff_object(id, None, manifest, schema),
        vanished=id in inventories.entries and bool(inventories.entry(id).uid),
        checked=bool(preview and preview.checked),
        refusal=refusal,
        write=Write(id, manifest, schema, creating=True, create_only=metadata.is_create_only(manifest)),
        live=draft.observed.present(id),
    )


def _with_drift(field: FieldChange, live: Manifest, git_is_unchanged: bool) -> FieldChange:
    writers = writers_of(live, field.steps)
    is_leaf = not isinstance(field.old, list) or not field.reordered
    if is_leaf and writers and all(writer.manager != metadata.FIELD_MANAGER for writer in writers):
        return replace(field, drift=writers[0])
    # `managedFields` says who removed a field only if that client now owns the whole list around it.
    is_new_owner = field.steps[:2] == ("metadata", "ownerReferences")
    return replace(field, drift=Writer("", "")) if git_is_unchanged and not is_new_owner else field


def _lacks_namespace(name: str, draft: DraftPlan) -> bool:
    namespace, desired = ObjectId(*NAMESPACE, "", name), draft.desired
    return desired.kinds.complete and namespace not in desired.graph.resources and draft.observed.is_absent(namespace)


def _missing_namespace(name: str, instance: Instance, draft: DraftPlan) -> str:
    """Why nothing can be created in the namespace, or "" if it exists or will be created."""
    if not _lacks_namespace(name, draft) or draft.policy.create_namespace or instance.creates_namespace:
        return ""
    if name in instance.implied_namespaces:
        return ""
    remedy = "give its App createNamespace: true" if instance.key.is_app else "pass --create-namespace"
    return f"the namespace {name} does not exist. Add it to Git, or {remedy}."


def _new_namespaces(draft: DraftPlan) -> dict[ObjectId, Change]:
    desired, changes = draft.desired, {}
    if not (
        draft.policy.create_namespace
        or any(each.creates_namespace or each.implied_namespaces for each in desired.instances)
    ):
        return {}
    users = [(id.namespace, wanted.instance) for id, wanted in draft.unsettled.items()]
    users += ((id.namespace, desired.instance_of[id]) for id, _, _ in desired.in_scope)
    for name, instance in users:
        if _lacks_namespace(name, draft) and not _missing_namespace(name, instance, draft):
            id = ObjectId(*NAMESPACE, "", name)
            manifest = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
            write = Write(id, manifest, unknown_schema(), creating=True, create_only=True)
            changes[id] = Change(Verb.CREATE, id, instance.key, write=write, recorded=False)
    return changes


def _refuse_releases_without_namespace(draft: DraftPlan) -> None:
    """A release needs its own namespace, even if none of its objects is in it."""
    for id, (instance, release, _) in draft.unsettled.items():
        if missing := _missing_namespace(id.namespace, instance, draft):
            for change in (draft.changes[member] for member in release.objects if member in draft.changes):
                draft.put(replace(change, refusal=change.refusal or f"{id.title} cannot be stored: {missing}"))


def _defer(draft: DraftPlan) -> None:
    """Delays valid changes: for --only, a pause, a rollout setting, or because the object is still needed."""
    held = (change for change in draft.changes.values() if change.hold)
    needed: dict[ObjectId | str, str] = {}
    for asset, secret in bucket_secrets(held, draft.inventories):
        needed[secret] = f"{asset} may still need it."
    policy = draft.policy = replace(draft.policy, still_needed={**needed, **draft.policy.still_needed})
    find_way_back(draft)
    is_limited = policy.is_rollback or policy.read_only or policy.on_trial
    if policy.only or policy.waiting or policy.still_needed or policy.paused or policy.gates or is_limited:
        draft.changes = {id: guarded(change, draft, Stage.DEFERRAL) for id, change in draft.changes.items()}


def _finished(draft: DraftPlan, unchanged: list[ObjectId]) -> Plan:
    desired, changes = draft.desired, draft.changes
    deletes = {change.id: change for change in draft.with_verb(Verb.DELETE) if not change.hold}
    after = delete_order(list(deletes.values()), draft)
    last = {id: c for id, c in changes.items() if c.hook and (c.hook.when, c.hook.occasion) == ("post", "delete")}
    first = [change for id, change in changes.items() if id not in deletes and id not in last]
    is_predicted = draft.policy.predict or any(preview.read_only for preview in draft.observed.previews.values())
    saves, removals = list(release_saves(draft)), list(release_removals(draft))
    return Plan(
        [*first, *(deletes[id] for id in after if id in deletes), *last.values()],
        [id for id in unchanged if id not in changes],
        [
            *desired.warnings,
            *_app_warnings(draft),
            *_object_warnings(draft),
            *_template_additions(draft),
            *draft.warnings,
        ],
        frozenset(draft.forgotten),
        after,
        "state" if not desired.kinds.complete else "predicted" if is_predicted else "server",
        sorted(name for instance in desired.instances for name in instance.skipped_files),
        lingering=frozenset(draft.lingering),
        early_deletes=early_deletes(deletes.values(), draft),
        late_deletes=late_deletes(draft),
        on_failure=draft.on_failure,
        failures=[problem for instance in desired.instances for problem in instance.problems],
        elsewhere=left_to_other_tools(draft),
        release_saves=saves,
        release_removals=removals,
    )


def _only_chosen(plan: Plan, draft: DraftPlan) -> Plan:
    """Drops what --only leaves out. Every App was planned first, so that a move is not mistaken for a delete."""
    desired, policy = draft.desired, draft.policy
    if not policy.only:
        return plan
    others = {key: app for key, app in desired.by_key.items() if not policy.chooses(key.cluster, app.lineage)}
    ids = {resource.id for app in others.values() for resource in app.resources}
    removed = draft.inventories.entries.keys() - desired.instance_of.keys()
    ids |= {id for id in removed if draft.inventories.entries[id][0].key in others}
    problems = {problem for app in others.values() for problem in app.problems}
    return replace(
        plan.without(ids | {change.id for change in plan.changes if change.instance in others}),
        unchanged=[id for id in plan.unchanged if id not in ids],
        warnings=[notice for notice in plan.warnings if notice.id not in ids],
        forgotten=plan.forgotten - ids,
        on_failure=[hook for hook in plan.on_failure if hook.instance not in others],
        failures=[problem for problem in plan.failures if problem not in problems],
    )


def _app_warnings(draft: DraftPlan) -> Iterator[Notice]:
    """Says which Apps are unchecked, and explains changes whose cause is not in the App's own files."""
    desired, inventories = draft.desired, draft.inventories.by_instance
    for problem in (problem for instance in desired.instances for problem in instance.problems):
        if problem.reason == WarningReason.NOT_EXPANDED:
            yield Notice(problem.reason, f"{problem.message}, so it is unchecked", None, problem.location)
        elif problem.reason == WarningReason.NOT_ALLOWED:
            yield Notice(problem.reason, problem.message, problem.id, problem.location)
    for key, earlier in draft.reinstalls.items():
        old, new = (
            side and replace(side, storage_namespace=side.storage_namespace or side.namespace)
            for side in (inventories[earlier].installation, desired.by_key[key].installation)
        )
        edits = (
            f"{word} {getattr(old, name) or '(none)'} -> {getattr(new, name) or '(none)'}"
            for name, word in _RELEASE_FIELDS.items()
            if getattr(old, name) != getattr(new, name)
        )
        if any(change.instance in (key, earlier) for change in draft.changes.values()):
            message = f"App {key.app} needs a reinstall, and its old objects go first: {', '.join(edits)}"
            yield Notice(WarningReason.REINSTALL, message)
    for key, instance in desired.by_key.items():
        was, now = inventories[key].package, instance.package
        if was and now and was.version != now.version:
            message = f"App {key.app} goes from {was.name} {was.version} to {now.version}"
            yield Notice(WarningReason.PACKAGE_CHANGED, message)


def _object_warnings(draft: DraftPlan) -> Iterator[Notice]:
    desired = draft.desired
    for group in sorted(desired.kinds.failed_groups):
        message = f"the API group {group} does not answer, so its objects are left alone"
        yield Notice(WarningReason.API_GROUP_UNAVAILABLE, message)
    for id, manifest, location in desired.in_scope:
        removal = REMOVED.get((manifest["apiVersion"], id.kind))
        if removal and (not desired.kinds.complete or desired.kinds.has_removed(manifest)):
            yield Notice(WarningReason.API_VERSION_REMOVED, removal, id, location, ("apiVersion",))
    for id, change in draft.changes.items():
        if change.write and change.location and id.group_kind in POD_TEMPLATES:
            for steps, name in cleaned(change.write.manifest, change.write.schema).overridden:
                message = f"the environment variable {name} is given more than once, and the last wins"
                yield Notice(WarningReason.DUPLICATE_KEY, message, id, change.location, steps)
    for id, preview in draft.observed.previews.items():
        resource = desired.graph.resources[id]
        for message in preview.warnings:
            yield Notice(WarningReason.SERVER_WARNING, message, id, resource.location)
        ignored = draft.policy.ignored_paths(id, desired.instance_of[id])
        is_autoscaled = REPLICAS in preview.write.ignored and REPLICAS not in ignored
        if is_autoscaled and dig(resource.manifest, "spec", "replicas") is not None:
            message = "an autoscaler sets its size, so spec.replicas is not applied. Remove it from Git."
            yield Notice(WarningReason.AUTOSCALED, message, id, resource.location)


def _template_additions(draft: DraftPlan) -> Iterator[Notice]:
    """What another client has added to a pod template stays, since a controller may need it. It changes what runs."""
    edited = {
        id: live for id, live in draft.observed.live.items() if isinstance(live, ObjectMeta) and live.template_edits
    }
    if not edited:
        return
    for id, manifest, location in draft.desired.in_scope:
        if (live := edited.get(id)) is None or live.project != draft.policy.project:
            continue
        schema = draft.desired.kinds.schema(manifest["apiVersion"], id.kind) or unknown_schema()
        preview = draft.observed.previews.get(id)
        ignored = draft.policy.ignored_paths(id, draft.desired.instance_of[id])
        for manager, fields in live.template_edits:
            removed = added_paths(fields, preview.after, schema, ()) if preview else []
            if paths := [path for path in added_paths(fields, manifest, schema, ignored) if path not in removed]:
                message = f"{manager} added {listed(paths, 5)}, which Git does not set. It stays."
                yield Notice(WarningReason.DRIFT, f"{message} To accept it, add an ignore rule.", id, location)
