"""Decides which hooks run. A round is one version of an App's manifests. Each hook must succeed once per round."""

from __future__ import annotations

from gitops.core import metadata
from gitops.core.hooks import Occasion, hook_of, weight_of
from gitops.core.reasons import HoldReason, WarningReason
from gitops.core.structs import replace
from gitops.model import InstanceKey, Resource
from gitops.reconcile.changes import Change, HookRun, Verb
from gitops.reconcile.guards.propagation import blocked
from gitops.reconcile.guards.rules import GUARDED_KINDS
from gitops.reconcile.guards.table import Stage, guarded
from gitops.reconcile.instance import Instance
from gitops.reconcile.plan.config_hash import with_config_hash
from gitops.reconcile.plan.draft import DraftPlan
from gitops.reconcile.schema.kinds import unknown_schema
from gitops.reconcile.target import Write

_DELETE_ROUND = "farewell"  # Stored inventories contain this value.


def add_hook_runs(draft: DraftPlan) -> None:
    by_instance: dict[InstanceKey, list[Resource]] = {}
    for id in draft.desired.hooks:
        by_instance.setdefault(draft.desired.instance_of[id].key, []).append(draft.desired.graph.resources[id])
    for key, instance in draft.desired.by_key.items():
        if key in by_instance and instance.state == "rendered":
            _add_runs(instance, by_instance[key], draft)


def add_delete_hooks(draft: DraftPlan) -> None:
    """Adds the delete hooks of removed Apps. Each is due until it has run, which removes its inventory entry."""
    runs = []
    for instance in draft.desired.instances:
        if not (instance.is_removed and draft.policy.prune):
            continue
        entries = draft.inventories.by_instance[instance.key].entries
        due = {entry.id for entry in entries if entry.is_delete_hook and entry.id in draft.observed.live}
        due -= draft.desired.graph.resources.keys()
        found = {resource.id: resource for resource in instance.delete_hooks if resource.id in due}
        for id in due - found.keys():
            draft.warn(WarningReason.HOOK_NOT_RUN, "no readable commit contains this delete hook", id)
        draft.forgotten -= found.keys()
        others = [change for id, change in draft.changes.items() if change.instance == instance.key and id not in due]
        if not instance.removal_hold and (not others or any(not change.hold for change in others)):
            ordered = sorted(found.values(), key=lambda r: (weight_of(r.manifest), r.id.kind in ("Job", "Pod"), r.id))
            runs += [_run(resource, instance, _DELETE_ROUND, "delete", draft) for resource in ordered]
    for run in runs:
        draft.changes.pop(run.id, None)  # The run takes the place of the hook's own delete, and is listed last.
        draft.put(run)


def _add_runs(instance: Instance, app_hooks: list[Resource], draft: DraftPlan) -> None:
    inventories, resources, settings = draft.inventories, draft.desired.graph.resources, draft.desired.hooks
    changes = [change for change in draft.changes.values() if change.instance == instance.key]
    inventory = inventories.by_instance[instance.key]
    digests = {str(id): inventory.digest(with_config_hash(manifest, None)) for id, manifest, _ in instance.resources}
    round = inventory.digest({"metadata": {}, **digests})
    entries = {id: inventories.entry(id) for id, _, _ in app_hooks if id in inventories.entries}
    unfinished = {id for id, entry in entries.items() if entry.owed}
    # Only a change in Git triggers hooks. Repairing drift does not.
    applied = [change.id for change in changes if not change.hold]
    touched = [*(hook.id for hook in app_hooks), *applied]
    is_edited = any(id not in resources or not inventories.is_as_recorded(resources[id]) for id in touched)
    is_install = _is_new(instance, draft) or any(not settings[id].when("upgrade") for id in unfinished)
    occasion: Occasion = "install" if is_install else "upgrade"
    # An object of an unknown kind does not hold the hooks back, since one of them may be what defines its kind.
    writes = (change for change in changes if change.id in resources)
    held = next((change.id for change in writes if change.hold and change.hold.reason != HoldReason.UNKNOWN_KIND), None)
    for hook in app_hooks:
        is_due = hook.id in unfinished or (is_edited and (hook.id not in entries or entries[hook.id].ran != round))
        if is_due and settings[hook.id].when(occasion):
            run = _run(hook, instance, round, occasion, draft)
            draft.put(replace(run, hold=blocked(f"hooks wait while {held} is held.")) if held else run)
        elif (is_edited or unfinished) and settings[hook.id].when("failure"):
            draft.on_failure.append(_run(hook, instance, "", "failure", draft))


def _is_new(instance: Instance, draft: DraftPlan) -> bool:
    """Whether the App is being reinstalled, or has no live objects yet."""
    desired, observed = draft.desired, draft.observed
    ordinary = (resource for resource in instance.resources if resource.id not in desired.hooks)
    current = (id for id, manifest, _ in ordinary if not metadata.is_create_only(manifest))
    entries = draft.inventories.by_instance[instance.key].entries
    former = (entry.id for entry in entries if entry.id not in desired.graph.resources)
    is_absent = all(map(observed.is_absent, current)) and not any(map(observed.present, former))
    return is_absent or instance.key in draft.reinstalls


def _run(resource: Resource, instance: Instance, round: str, occasion: Occasion, draft: DraftPlan) -> Change:
    id, manifest, location = resource
    hook, graph = hook_of(manifest), draft.desired.graph
    assert hook is not None
    live, preview = draft.observed.present(id), draft.observed.previews.get(id)
    _, entry = draft.inventories.entries.get(id, (None, None))
    # A hook that holds data, is marked to be kept, or owns desired objects is updated in place and never deleted.
    stays = id.group_kind in GUARDED_KINDS or metadata.is_kept(manifest["metadata"])
    if live and not stays:
        stays = live.kept or any(id in graph.owners(other) for other in graph.resources)
    resumes = bool(round and live and entry and (entry.owed, entry.uid) == (round, live.uid) and not live.deleting)
    schema = draft.desired.kinds.schema(manifest["apiVersion"], id.kind) or unknown_schema()
    write = Write(id, metadata.with_owner(manifest, draft.policy.project, id), schema, creating=not (stays and live))
    run = HookRun(round, hook.when(occasion), occasion, resumes, stays, hook)
    change = guarded(Change(Verb.RUN, id, instance.key, location, write=write, live=live, hook=run), draft, Stage.HOOK)
    return replace(change, checked=preview.checked, refusal=preview.refusal) if preview else change
