"""Decides what becomes of each recorded object that Git no longer wants, and in which order."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from msgspec import Struct

from gitops.core.structs import replace
from gitops.model import ASSET, PVC, Location, Notice, ObjectId
from gitops.reconcile.changes import Change, Policy, Verb
from gitops.reconcile.desired import Desired, Inventories
from gitops.reconcile.diff.asset_files import asset_changes
from gitops.reconcile.guards.rules import Proposal
from gitops.reconcile.guards.table import Stage, hold_for
from gitops.reconcile.object_meta import ObjectMeta
from gitops.reconcile.plan.cascade import Cascades
from gitops.reconcile.plan.observed import Observed
from gitops.reconcile.plan.reinstall import reinstalls_of
from gitops.reconcile.target import Unreadable


class PrunePlan(Struct):
    changes: list[Change] = []
    forgotten: set[ObjectId] = set()
    warnings: list[Notice] = []
    lingering: set[ObjectId] = set()


def unwanted_changes(desired: Desired, records: Inventories, observed: Observed, policy: Policy) -> PrunePlan:
    """Cascades are checked later, by `with_cascades`."""
    pruning = PrunePlan()
    spared = 0
    unrendered = [instance for instance in desired.instances if instance.state != "rendered" and instance.takes_moves]

    def guarded(change: Change) -> Change:
        proposal = Proposal(change, desired, records, observed, policy, unrendered=unrendered)
        return replace(change, hold=hold_for(proposal, Stage.REMOVAL))

    for instance, _, entry in records.unwanted(desired):
        id, seen = entry.id, observed.live[entry.id]
        change = Change("delete", id, instance.key, Location(entry.file))
        if seen is None:
            pruning.forgotten.add(id)
        elif not policy.prune:
            spared += 1
        elif isinstance(seen, Unreadable):
            pruning.changes.append(guarded(change))
        elif seen.project != policy.project:
            pruning.forgotten.add(id)
            why = f"project {seen.project} has adopted it" if seen.project else "it does not bear this project's mark"
            pruning.warnings.append(Notice("NotOurs", f"it has left Git, and stays because {why}", id))
        elif (succession := observed.successions.get(id)) and succession.in_use:
            pruning.lingering.add(id)
            message = f"it stays for now, as {succession.in_use} still uses it"
            pruning.warnings.append(Notice("StillInUse", message, id, cause=succession.successor))
        else:
            change = replace(change, counterpart=succession.successor if succession else None)
            if id.group_kind == ASSET:
                change = replace(change, fields=asset_changes(observed.objects.get(id), None))
            if seen.tool:
                pruning.warnings.append(Notice("NotOurs", f"it stays, as it is managed by {seen.tool.description}", id))
            verb: Verb = "release" if seen.kept or entry.kept or seen.tool else "delete"
            pruning.changes.append(guarded(replace(change, verb=verb, live=seen)))
    if spared:
        pruning.warnings.append(Notice("NotPruned", f"--no-prune leaves {spared} that Git no longer has"))

    pruning.changes = _with_delete_holds(pruning.changes, desired, records, observed, policy)
    return pruning


def _with_delete_holds(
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

    def guarded(change: Change, stage: Stage, held_volume: ObjectId | None = None) -> Change:
        if change.verb != "delete" or change.hold:
            return change
        # One cluster that leaves a fleet loses all that it has, so that is judged against the whole fleet.
        more_going, more = policy.elsewhere if change.instance in leaving else (0, 0)
        is_meant = policy.destroying or change.instance in renewed
        deletes = (0, 0) if is_meant else (len(counted) + more_going, total + more)
        proposal = Proposal(change, desired, records, observed, policy, deletes=deletes, held_volume=held_volume)
        return replace(change, hold=hold_for(proposal, stage))

    changes = [guarded(change, Stage.DELETE) for change in changes]
    volumes = {change.instance: change.id for change in changes if change.id.group_kind == PVC and change.hold}
    return [guarded(change, Stage.PASSWORD, volumes.get(change.instance)) for change in changes]


def with_cascades(
    changes: Sequence[Change], desired: Desired, records: Inventories, observed: Observed, policy: Policy
) -> list[Change]:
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
        proposal = Proposal(change, desired, records, observed, policy, reached=reached, held=held)
        hold = (
            hold_for(proposal, Stage.CONTENTS, Stage.CASCADE)
            or change.hold
            or hold_for(proposal, Stage.CASCADE_CONSENT)
        )
        if hold and change.verb == "delete":
            held[id] = hold
        result[id] = replace(change, hold=hold, cascade=tuple(sorted(seen.id for seen in reached)))
    return list(result.values())


def _owners_after(changes: Sequence[Change], observed: Observed) -> Mapping[ObjectId, tuple[str, ...]]:
    return {
        change.id: tuple(owner["uid"] for owner in preview.after["metadata"].get("ownerReferences", ()))
        for change in changes
        if not change.hold and (preview := observed.previews.get(change.id))
    }
