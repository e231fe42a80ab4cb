"""Decides which hooks run. Each must succeed once per round.

For the hooks of a Helm release, a round is one revision. For any other, it is one version of its App's manifests.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from gitops.core import metadata
from gitops.core.hooks import RUNS_TO_COMPLETION, Occasion, turn_of, weight_of
from gitops.core.reasons import HoldReason, WarningReason
from gitops.core.structs import replace
from gitops.model import SECRET, ObjectId, Resource
from gitops.reconcile.changes import Change, HookRun, Verb
from gitops.reconcile.desired import Desired, WantedRelease
from gitops.reconcile.graph.builder import build_graph
from gitops.reconcile.guards.propagation import blocked
from gitops.reconcile.guards.rules import GUARDED_KINDS
from gitops.reconcile.guards.table import Stage, guarded
from gitops.reconcile.instance import Instance
from gitops.reconcile.plan.config_hash import with_config_hash
from gitops.reconcile.plan.draft import DraftPlan
from gitops.reconcile.plan.other_tools import owns_nothing
from gitops.reconcile.releases import DEPLOYED, is_release_mark
from gitops.reconcile.schema.kinds import unknown_schema
from gitops.reconcile.target import Write

_DELETE_ROUND = "farewell"  # Stored inventories contain this value.


class _Group(NamedTuple):
    """Hooks that run on the same occasion."""

    instance: Instance
    wanted: WantedRelease | None
    hooks: list[Resource]


def ordered_for_occasions(draft: DraftPlan) -> Desired:
    """The graph orders hooks as for an upgrade. It is built again if an install runs one of them in another phase."""
    desired, installing = draft.desired, set[ObjectId]()
    for group in _groups(desired):
        hooks = ((id, desired.hooks[id]) for id, _, _ in group.hooks)
        moved = [id for id, hook in hooks if hook.phases("install") not in ((), hook.phases("upgrade"))]
        if any(desired.hooks[id].runs_on("upgrade") for id in moved) and _is_install(group, draft):
            installing.update(moved)
    if not installing:
        return desired
    return replace(desired, graph=build_graph(desired.instances, desired.kinds, installing=installing)[0])


def add_hook_runs(draft: DraftPlan) -> None:
    for group in _groups(draft.desired):
        if group.wanted:
            _add_release_runs(group, group.wanted, draft)
        else:
            _add_app_runs(group, draft)


def add_delete_hooks(draft: DraftPlan) -> None:
    """Adds the delete hooks of removed Apps. Each is due until it has run, which removes its inventory entry."""
    runs = []
    for instance in draft.desired.instances:
        if draft.policy.orphans_all(instance):
            continue
        if not instance.is_removed:
            _keep_missing_hooks(instance, draft)
            continue
        entries = draft.inventories.by_instance[instance.key].entries
        due = {entry.id for entry in entries if entry.is_delete_hook and entry.id in draft.observed.live}
        due -= draft.desired.graph.resources.keys()
        if not draft.policy.prune:
            draft.forgotten -= due
            continue
        found = {resource.id: resource for resource in instance.delete_hooks if resource.id in due}
        others = [change for id, change in draft.changes.items() if change.instance == instance.key and id not in due]
        is_deleting = not others or any(not change.hold for change in others)
        for id in due - found.keys():
            draft.warn(WarningReason.HOOK_NOT_RUN, "no readable commit or release contains this delete hook", id)
        draft.forgotten -= due if any(change.hold for change in others) else found.keys()
        if is_deleting and not instance.removal_hold:
            ordered = sorted(found.values(), key=_delete_order)
            runs += [_run(resource, instance, _DELETE_ROUND, "delete", draft) for resource in ordered]
    for run in runs:
        draft.changes.pop(run.id, None)  # The run takes the place of the hook's own delete, and is listed last.
        draft.put(run)


def _keep_missing_hooks(instance: Instance, draft: DraftPlan) -> None:
    """Keeps their inventory entries, so that the next run holds the deletes of their chart too."""
    if missing := draft.missing_delete_hooks.get(instance.key):
        deletes = [change for change in draft.with_verb(Verb.DELETE) if change.instance == instance.key]
        if not draft.policy.prunes(instance) or any(change.hold for change in deletes):
            draft.forgotten -= missing


def _delete_order(resource: Resource) -> tuple[int, bool, tuple[str, int, str]]:
    """What a Job may need comes before it."""
    return weight_of(resource.manifest), resource.id.kind in RUNS_TO_COMPLETION, turn_of(resource.manifest)


def _groups(desired: Desired) -> Iterator[_Group]:
    groups: dict[object, _Group] = {}
    releases = [wanted for id, wanted in desired.releases.items() if not id.is_private] if desired.hooks else []
    release_of = {id: wanted for wanted in releases for id in wanted.release.objects}
    for id in desired.hooks:
        instance, wanted = desired.instance_of[id], release_of.get(id)
        if instance.state == "rendered":
            key = wanted.release.id if wanted else instance.key
            groups.setdefault(key, _Group(instance, wanted, [])).hooks.append(desired.graph.resources[id])
    return iter(groups.values())


def _owed(group: _Group, draft: DraftPlan) -> dict[ObjectId, str]:
    entries = (draft.inventories.entry(id) for id, _, _ in group.hooks if id in draft.inventories.entries)
    return {entry.id: entry.owed for entry in entries if entry.owed}


def _is_install(group: _Group, draft: DraftPlan) -> bool:
    hooks = draft.desired.hooks
    owes_install = any(
        "install" in owed or not hooks[id].runs_on("upgrade") for id, owed in _owed(group, draft).items()
    )
    if group.wanted is None:
        return owes_install or _is_new(group.instance, draft)
    occasion = _stated_occasion(group.wanted, draft)
    return occasion == "install" or (occasion == "first" and (owes_install or not is_running(group.wanted, draft)))


def _stated_occasion(wanted: WantedRelease, draft: DraftPlan) -> str:
    """A revision that is stored already goes on with the hooks that it began with."""
    history = draft.observed.history(wanted.release.id)
    if not history or history[-1].number != wanted.revision.number:
        return wanted.revision.occasion
    return "none" if history[-1].status == DEPLOYED else history[-1].occasion or "none"


def is_running(wanted: WantedRelease, draft: DraftPlan) -> bool:
    """Whether the chart's objects exist, although it has no release. Claims and Secrets may only have been restored."""
    desired, observed = draft.desired, draft.observed
    if wanted.instance.key in draft.reinstalls:
        return False
    entries = draft.inventories.by_instance[wanted.instance.key].entries
    ids = {*wanted.release.objects, *(entry.id for entry in entries if entry.unit == wanted.release.unit)}
    ids = {id for id in ids - desired.hooks.keys() if id.group_kind not in GUARDED_KINDS}
    if non_secrets := [id for id in ids if id.group_kind != SECRET]:
        return any(live and not live.kept for live in map(observed.present, non_secrets))
    return any(observed.present(id) and id in draft.inventories.entries for id in ids)


def _is_new(instance: Instance, draft: DraftPlan) -> bool:
    """Whether the App is being reinstalled, or has no live objects yet."""
    desired, observed = draft.desired, draft.observed
    ordinary = (resource for resource in instance.resources if resource.id not in desired.hooks)
    current = (id for id, manifest, _ in ordinary if not metadata.is_create_only(manifest))
    entries = draft.inventories.by_instance[instance.key].entries
    former = (entry.id for entry in entries if entry.id not in desired.graph.resources)
    is_absent = all(map(observed.is_absent, current)) and not any(map(observed.present, former))
    return is_absent or instance.key in draft.reinstalls


def _add_release_runs(group: _Group, wanted: WantedRelease, draft: DraftPlan) -> None:
    release, stated = wanted.release, _stated_occasion(wanted, draft)
    changes = [draft.changes[id] for id in release.objects if id in draft.changes]
    occasion: Occasion = "install" if _is_install(group, draft) else "upgrade"
    is_due = stated != "none"
    if stated == "first" and occasion == "upgrade":
        # The chart is running, and only gets its release. That alone is no upgrade.
        is_due = bool(_owed(group, draft)) or any(map(_changes_content, changes))
        is_due |= not release.content and not all(map(draft.inventories.is_as_recorded, group.hooks))
        for id, _, location in group.hooks:
            hook = draft.desired.hooks[id]
            if hook.runs_on("install") and not hook.runs_on("upgrade") and id not in draft.inventories.entries:
                message = "this install hook is not run, because the chart's objects exist already"
                draft.warn(WarningReason.HOOK_NOT_RUN, message, id, location=location)
    draft.occasions[release.id] = occasion if is_due else "none"
    if is_due:
        _add_runs(group, wanted.revision.round, occasion, changes, True, draft)


def _changes_content(change: Change) -> bool:
    if change.verb != Verb.UPDATE:
        return not change.vanished
    return any(not field.drift and not is_release_mark(field.path) for field in change.fields)


def _add_app_runs(group: _Group, draft: DraftPlan) -> None:
    instance, inventories, resources = group.instance, draft.inventories, draft.desired.graph.resources
    inventory = inventories.by_instance[instance.key]
    digests = {str(id): inventory.digest(with_config_hash(manifest, None)) for id, manifest, _ in instance.resources}
    changes = [change for change in draft.changes.values() if change.instance == instance.key]
    # Only a change in Git triggers hooks. Repairing drift does not.
    touched = [*(hook.id for hook in group.hooks), *(change.id for change in changes if not change.hold)]
    is_edited = any(id not in resources or not inventories.is_as_recorded(resources[id]) for id in touched)
    # Taking over an App that is already as Git has it is no sync.
    if (
        changes
        and owns_nothing(inventory)
        and all(
            each.is_only_adopted and (instance.key.is_deployer or (each.live and each.live.tool)) for each in changes
        )
    ):
        is_edited = False
    occasion: Occasion = "install" if _is_install(group, draft) else "upgrade"
    _add_runs(group, inventory.digest({"metadata": {}, **digests}), occasion, changes, is_edited, draft)


def _add_runs(
    group: _Group, round: str, occasion: Occasion, changes: list[Change], is_edited: bool, draft: DraftPlan
) -> None:
    unfinished, entries = _owed(group, draft), draft.inventories.entries
    # An object of an unknown kind does not hold the hooks back, since one of them may be what defines its kind.
    writes = (change for change in changes if change.id in draft.desired.graph.resources)
    held = next((change.id for change in writes if change.hold and change.hold.reason != HoldReason.UNKNOWN_KIND), None)
    for hook in group.hooks:
        has_run = hook.id in entries and entries[hook.id][1].ran == round
        settings = draft.desired.hooks[hook.id]
        if (hook.id in unfinished or (is_edited and not has_run)) and settings.runs_on(occasion):
            run = _run(hook, group.instance, round, occasion, draft)
            draft.put(replace(run, hold=blocked(f"hooks wait while {held} is held.")) if held else run)
        elif (is_edited or unfinished) and settings.runs_on("failure"):
            draft.on_failure.append(_run(hook, group.instance, "", "failure", draft))


def _run(resource: Resource, instance: Instance, round: str, occasion: Occasion, draft: DraftPlan) -> Change:
    id, manifest, location = resource
    hook, graph = instance.hook_rules.hook_of(manifest), draft.desired.graph
    assert hook is not None
    live, preview = draft.observed.present(id), draft.observed.previews.get(id)
    _, entry = draft.inventories.entries.get(id, (None, None))
    # A hook that holds data, is marked to be kept, or owns desired objects is updated in place and never deleted.
    stays = id.group_kind in GUARDED_KINDS or metadata.is_kept(manifest["metadata"])
    if live and not stays:
        stays = live.kept or any(id in graph.owners(other) for other in graph.resources)
    run = HookRun(round, hook.phases(occasion), occasion, False, stays, hook)
    owed = entry.owed if entry and round else ""
    for position, phase in enumerate(run.phases):
        if owed == run.owed(phase):
            run = replace(run, phases=hook.phases(occasion)[position:])
    if live and entry and owed.partition(" ")[0] == round != "" and entry.uid == live.uid and not live.deleting:
        run = replace(run, resumes=True)
    schema = draft.desired.kinds.schema(manifest["apiVersion"], id.kind) or unknown_schema()
    write = Write(id, metadata.with_owner(manifest, draft.policy.project, id), schema, creating=not (stays and live))
    change = guarded(Change(Verb.RUN, id, instance.key, location, write=write, live=live, hook=run), draft, Stage.HOOK)
    return replace(change, checked=preview.checked, refusal=preview.refusal) if preview else change
