"""Plans what is stored for each Helm release, and holds a revision that must not be deployed."""

from __future__ import annotations

from collections.abc import Iterator

from gitops.core.reasons import HoldReason, WarningReason
from gitops.core.structs import replace
from gitops.model import InstanceKey, Location
from gitops.reconcile.changes import Change, Hold, Policy, ReleaseRemoval, ReleaseSave, Verb
from gitops.reconcile.desired import Desired, Inventories, WantedRelease
from gitops.reconcile.diff.fields import FieldChange
from gitops.reconcile.diff.managed_fields import Writer
from gitops.reconcile.guards.propagation import PROTECTS_DATA, blocked
from gitops.reconcile.guards.rules import is_repair, may_have_taken
from gitops.reconcile.guards.table import Stage, hold_for
from gitops.reconcile.instance import Instance
from gitops.reconcile.inventory import Inventory, InventoryEntry, InventoryRelease
from gitops.reconcile.plan.draft import DraftPlan
from gitops.reconcile.plan.hook_runs import is_running
from gitops.reconcile.releases import project_of
from gitops.reconcile.target import Unreadable

_NOT_OURS = (
    HoldReason.MANAGED_BY_ACTIVE_CONTROLLER,
    HoldReason.MANAGED_BY_OTHER_TOOL,
    HoldReason.OWNED_BY_OTHER_PROJECT,
)


def with_leftovers(inventories: Inventories, desired: Desired, policy: Policy) -> Inventories:
    """Adopting a release also adopts the objects that only its last revision had, so that they can be pruned."""
    extended: dict[InstanceKey, Inventory] = {}
    for instance, release, revision in desired.releases.values():
        ids = sorted(revision.leftovers.keys() - inventories.entries.keys() - desired.graph.resources.keys())
        ids = [id for id in ids if not (instance.tenancy and instance.tenancy.refusal_of(id))]
        if ids and (policy.adopt or not revision.holder):
            inventory = extended.get(instance.key) or inventories.by_instance[instance.key]
            origins = tuple(dict.fromkeys([*inventory.origins, instance.origin]))
            origin = (origins.index(instance.origin),)
            entries = (
                InventoryEntry(id, revision.leftovers[id], release.unit, origin, unit=release.unit) for id in ids
            )
            extended[instance.key] = replace(inventory, origins=origins, entries=(*inventory.entries, *entries))
    return Inventories({**inventories.by_instance, **extended}) if extended else inventories


def hold_releases(draft: DraftPlan) -> None:
    """A revision is one consistent render, so what holds it holds all of its changes."""
    for wanted in draft.unsettled.values():
        changes, shown = _changes_of(wanted, draft), _as_change(wanted, draft)
        hold = hold_for(shown, draft, Stage.RELEASE) or _spreading_hold(wanted, changes, draft)
        if hold:
            draft.held_releases.add(wanted.release.id)
            for change in changes:
                draft.put(replace(change, hold=change.hold or hold))
        if wanted.revision.reverts or (hold and not changes) or _is_otherwise_unseen(wanted, changes, draft):
            draft.put(replace(shown, hold=hold))


def _is_otherwise_unseen(wanted: WantedRelease, changes: list[Change], draft: DraftPlan) -> bool:
    """Whether it is a new revision that changes no object, as when only a delete hook is edited."""
    numbers = [stored.number for stored in draft.observed.history(wanted.release.id)]
    is_new = not wanted.release.id.is_private and wanted.revision.number not in numbers
    return is_new and all(is_repair(change, draft) and not change.vanished for change in changes)


def _changes_of(wanted: WantedRelease, draft: DraftPlan) -> list[Change]:
    """The changes to its objects, and the deletes of those that it no longer has."""
    changes = [draft.changes[id] for id in wanted.release.objects if id in draft.changes]
    for entry in draft.inventories.by_instance[wanted.instance.key].entries:
        if (
            entry.unit == wanted.release.unit
            and entry.id in draft.changes
            and entry.id not in draft.desired.instance_of
        ):
            changes.append(draft.changes[entry.id])
    return changes


def _as_change(wanted: WantedRelease, draft: DraftPlan) -> Change:
    """What the guards judge. The plan shows it only if it undoes someone's upgrade, or nothing else would show."""
    instance, release, revision = wanted
    history = draft.observed.history(release.id)
    latest = history[-1].number if history else None
    field = FieldChange("revision", latest, revision.number, drift=Writer("helm", "") if revision.reverts else None)
    id = release.id.secret(revision.number)
    return Change(Verb.UPDATE, id, instance.key, Location(release.unit, 1), (field,), recorded=False)


def _spreading_hold(wanted: WantedRelease, changes: list[Change], draft: DraftPlan) -> Hold | None:
    is_contested = bool(wanted.revision.holder or wanted.revision.reverts)
    for change in changes:
        reason = change.hold.reason if change.hold and change.write else None
        if reason == HoldReason.GENERATED_VALUE or (is_contested and reason in _NOT_OURS):
            return blocked(f"{wanted.release.id.title} waits for {change.id}, which is held.")
    return None


def hold_behind_lookups(draft: DraftPlan) -> bool:
    """A revision must not be deployed with a value from an object that is itself held. True if any is now held."""
    count = len(draft.held_releases)
    for id, wanted in draft.unsettled.items():
        needed = (draft.changes.get(other) for other in sorted(wanted.revision.looked_up))
        held = next(
            (
                change
                for change in needed
                if change and change.hold and not (is_repair(change, draft) or change.is_only_adopted)
            ),
            None,
        )
        if held and id not in draft.held_releases and not wanted.revision.is_stored_in(draft.observed.history(id)):
            draft.held_releases.add(id)
            hold = blocked(f"its chart looks up {held.id}, which is held.")
            for change in _changes_of(wanted, draft):
                draft.put(replace(change, hold=change.hold or hold))
    return len(draft.held_releases) > count


def release_saves(draft: DraftPlan) -> Iterator[ReleaseSave]:
    for id, wanted in draft.unsettled.items():
        instance, release, revision = wanted
        shown, history = _as_change(wanted, draft), draft.observed.history(id)
        if id in draft.held_releases or instance.key in draft.elsewhere or hold_for(shown, draft, Stage.DEFERRAL):
            continue
        writes = [change for change in _changes_of(wanted, draft) if change.write and not is_repair(change, draft)]
        if writes and all(change.hold for change in writes) and shown.id not in draft.changes:
            continue
        occasion = draft.occasions.get(id, revision.occasion)
        if occasion == "first":
            occasion = "none" if is_running(wanted, draft) else "install"
        awaits = frozenset(change.id for change in writes)
        change = shown.id if shown.id in draft.changes else None
        yield ReleaseSave(id, instance.key, revision, history, occasion, release.objects, awaits, change)


def release_removals(draft: DraftPlan) -> Iterator[ReleaseRemoval]:
    for instance, release in draft.inventories.unwanted_releases(draft.desired):
        if not draft.policy.prunes(instance):
            continue
        history = draft.observed.releases.get(release.id, ())
        if hold_for(Change(Verb.DELETE, release.id.secret(0), instance.key), draft, Stage.DEFERRAL):
            continue
        if isinstance(history, Unreadable):
            draft.warn(WarningReason.UNCHECKED, f"{release.id.title} stays, as {history.message}", None)
            continue
        # A release that someone else has taken over is only forgotten.
        is_ours = project_of(history) == draft.policy.project
        if removal := _removal(instance, release, draft):
            yield replace(removal, history=history) if is_ours else removal


def _removal(instance: Instance, release: InventoryRelease, draft: DraftPlan) -> ReleaseRemoval | None:
    """The release goes after its objects. As in Helm, it does not wait for the data that stays."""
    if instance.removal_hold or any(may_have_taken(other, draft) for other in draft.unrendered):
        return None
    entries = draft.inventories.by_instance[instance.key].entries
    ids = frozenset(entry.id for entry in entries if release.id.is_private or entry.unit == release.unit)
    awaits = set()
    for id in ids:
        if (change := draft.changes.get(id)) is None:
            if id not in draft.observed.live and id not in draft.desired.graph.resources:
                return None  # It is out of scope.
        elif not change.hold:
            awaits.add(id)
        elif change.write or change.hold.reason not in PROTECTS_DATA:
            return None
    # The release that replaces it must be stored first, since it may have taken over its passwords.
    successors = {id for wanted in instance.releases for id in wanted.objects if id in draft.changes}
    if any(draft.changes[id].hold for id in successors):
        return None
    return ReleaseRemoval(
        release.id, instance.key, (), frozenset(awaits | successors), ids, draft.policy.orphans_all(instance)
    )
