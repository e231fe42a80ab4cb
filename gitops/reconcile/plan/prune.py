"""Decides what becomes of each recorded object that Git no longer wants, and in which order."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from msgspec import Struct

from gitops.core.structs import replace
from gitops.model import ASSET, PVC, Location, Notice, ObjectId
from gitops.reconcile.changes import Change, Hold, Policy, Verb
from gitops.reconcile.desired import Desired, Inventories
from gitops.reconcile.diff.asset_files import asset_changes
from gitops.reconcile.guards import delete_guards
from gitops.reconcile.object_meta import ObjectMeta
from gitops.reconcile.plan.cascade import Cascades
from gitops.reconcile.plan.delete_order import holds_records
from gitops.reconcile.plan.observation import Observed
from gitops.reconcile.plan.reinstall import reinstalls_of
from gitops.reconcile.target import Unreadable


class PrunePlan(Struct):
    changes: list[Change] = []
    forgotten: set[ObjectId] = set()
    warnings: list[Notice] = []
    lingering: set[ObjectId] = set()


def unwanted_changes(desired: Desired, records: Inventories, observed: Observed, policy: Policy) -> PrunePlan:
    """Cascades are not yet looked at."""
    pruning = PrunePlan()
    spared = 0
    unsure = [instance for instance in desired.instances if instance.state != "rendered" and instance.takes_moves]
    for instance, record, entry in records.unwanted(desired):
        id, seen = entry.id, observed.live[entry.id]
        change = Change("delete", id, instance.key, Location(entry.file))
        if seen is None:
            pruning.forgotten.add(id)
        elif not policy.prune:
            spared += 1
        elif isinstance(seen, Unreadable):
            pruning.changes.append(replace(change, hold=Hold("Unreadable", seen.message)))
        elif seen.project != policy.project:
            pruning.forgotten.add(id)
            why = f"project {seen.project} has adopted it" if seen.project else "it does not bear this project's mark"
            pruning.warnings.append(Notice("NotOurs", f"it has left Git, and stays because {why}", id))
        elif (succession := observed.successions.get(id)) and succession.in_use:
            pruning.lingering.add(id)
            message = f"it stays for now, as {succession.in_use} still uses it"
            pruning.warnings.append(Notice("StillInUse", message, id, cause=succession.successor))
        else:
            hold = delete_guards.source_hold(instance, record, entry, seen) or delete_guards.move_hold(
                instance, entry, unsure
            )
            hold = None if delete_guards.has_consent(id, policy) else hold
            change = replace(change, counterpart=succession.successor if succession else None)
            if id.group_kind == ASSET:
                change = replace(change, fields=asset_changes(observed.objects.get(id), None))
            if seen.tool:
                pruning.warnings.append(Notice("NotOurs", f"it stays, as it is managed by {seen.tool.description}", id))
            verb: Verb = "release" if seen.kept or entry.kept or seen.tool else "delete"
            pruning.changes.append(replace(change, verb=verb, live=seen, hold=hold))
    if spared:
        pruning.warnings.append(Notice("NotPruned", f"--no-prune leaves {spared} that Git no longer has"))

    pruning.changes = _with_passwords_kept(_guarded(pruning.changes, desired, records, observed, policy), policy)
    return pruning


def _guarded(
    changes: Sequence[Change], desired: Desired, records: Inventories, observed: Observed, policy: Policy
) -> list[Change]:
    total = sum(not observed.is_absent(id) for id in (records.entries if changes else ()))
    renewed = set(reinstalls_of(desired, records).values())
    counted = {
        other.id
        for other in changes
        if other.verb == "delete" and other.live and not other.counterpart and other.instance not in renewed
    }
    leaving = {instance.key for instance in desired.instances if instance.is_removed and instance.key.cluster}

    def hold(change: Change) -> Hold | None:
        if policy.destroying or change.instance in renewed:
            return delete_guards.kind_hold(change.id)
        # One cluster that leaves a fleet loses all that it has, so that is judged against the whole fleet.
        more_going, more = policy.elsewhere if change.instance in leaving else (0, 0)
        was_held = records.entries[change.id][1].mass_held
        return delete_guards.kind_hold(change.id) or delete_guards.mass_hold(
            change.id, len(counted) + more_going, total + more, was_held
        )

    return [
        replace(other, hold=hold(other))
        if other.verb == "delete" and not other.hold and not delete_guards.has_consent(other.id, policy)
        else other
        for other in changes
    ]


def _with_passwords_kept(changes: Sequence[Change], policy: Policy) -> list[Change]:
    """A volume that stays is of little use without the password that was generated for it."""
    volumes = {other.instance: other.id for other in changes if other.id.group_kind == PVC and other.hold}

    def kept(change: Change) -> Change:
        is_due = change.verb == "delete" and not change.hold and change.instance in volumes
        if not (is_due and change.live and change.live.is_generated) or delete_guards.has_consent(change.id, policy):
            return change
        message = f"its random values are nowhere else, and {volumes[change.instance]} stays."
        return replace(change, hold=delete_guards.needing_consent("GuardedKind", message, change.id))

    return list(map(kept, changes))


def with_cascades(changes: Sequence[Change], desired: Desired, observed: Observed, policy: Policy) -> list[Change]:
    """Adds to each delete and replace what it takes with it, and holds those that would reach too far."""
    result, survey = {change.id: change for change in changes}, observed.survey
    doomed = [(change, change.live) for change in changes if change.verb in ("delete", "replace") and change.live]
    if not doomed:
        return list(result.values())
    known = (seen for seen in observed.live.values() if isinstance(seen, ObjectMeta))
    released = {change.id for change in changes if change.verb == "release"}
    everything = [seen._replace(kept=True) if seen.id in released else seen for seen in (*known, *survey.objects)]
    # A replace may run before its children's updates, and a delete never does.
    cascades = {
        "replace": Cascades(everything, desired.kinds, {}),
        "delete": Cascades(everything, desired.kinds, _owners_after(changes, observed)),
    }
    going = frozenset(live.uid for change, live in doomed if not change.hold)
    reach = {change.id: cascades[change.verb].reach(live, going) for change, live in doomed}
    held = {change.id: change.hold for change in changes if change.hold and change.verb in ("delete", "release")}
    # What a delete reaches has a smaller reach of its own, and so is decided first.
    for change, _ in sorted(doomed, key=lambda pair: len(reach[pair[0].id])):
        id, reached = change.id, reach[change.id]
        hold = delete_guards.absolute_hold(id, reached, survey, policy) or _record_hold(id, held, policy)
        cascade = delete_guards.cascade_hold(id, reached, desired.graph.resources, held, policy)
        is_graver = cascade and cascade.reason in ("CascadeToWanted", "CascadeToKept")
        hold = hold or (cascade if is_graver else change.hold or cascade)
        if hold and change.verb == "delete":
            held[id] = hold
        result[id] = replace(change, hold=hold, cascade=tuple(sorted(seen.id for seen in reached)))
    return list(result.values())


def _record_hold(id: ObjectId, held: Collection[ObjectId], policy: Policy) -> Hold | None:
    if not holds_records(id, policy) or (policy.destroying and not set(held) - {id}):
        return None
    return Hold("HoldsRecord", "this project's record is kept in it.", "It can go with the rest, by gitops destroy.")


def _owners_after(changes: Sequence[Change], observed: Observed) -> Mapping[ObjectId, tuple[str, ...]]:
    return {
        change.id: tuple(owner["uid"] for owner in preview.after["metadata"].get("ownerReferences", ()))
        for change in changes
        if not change.hold and (preview := observed.previews.get(change.id))
    }
