"""Another chart, repository, release name or namespace makes another release. The old one has to go first."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from gitops.core.structs import replace
from gitops.model import InstanceKey, Notice, ObjectId
from gitops.reconcile.changes import Change, Hold, Policy
from gitops.reconcile.desired import Desired, Inventories
from gitops.reconcile.guards.rules import Proposal
from gitops.reconcile.guards.table import Stage, hold_for
from gitops.reconcile.inventory import Installation
from gitops.reconcile.plan.observed import Observed
from gitops.reconcile.reasons import HoldReason

# By the instance that is installed, the one whose objects go. They differ if an App or its Cluster was renamed too.
Reinstalls = Mapping[InstanceKey, InstanceKey]

_WORDS = {"chart": "chart", "repository": "repository", "name": "release name", "namespace": "namespace"}
# What is held for these reasons holds data. It stays, and the reinstall goes on around it.
_STAYS = frozenset(
    {
        HoldReason.GUARDED_KIND,
        HoldReason.CASCADE_TO_GUARDED,
        HoldReason.CASCADE_TO_KEPT,
        HoldReason.CASCADE_TO_WANTED,
        HoldReason.USED_BY_OTHER_PROJECT,
    }
)


def reinstalls_of(desired: Desired, records: Inventories) -> Reinstalls:
    recorded = {key: record.installation for key, record in records.by_instance.items() if record.installation}
    gone = {
        instance.key: recorded[instance.key]
        for instance in desired.instances
        if instance.is_removed and instance.key in recorded
    }
    gone = {
        key: old for key, old in gone.items() if old not in (instance.installation for instance in desired.instances)
    }
    found = {}
    for instance in desired.instances:
        key, new = instance.key, instance.installation
        if new is None or instance.state != "rendered" or recorded.get(key) == new:
            continue
        if key in recorded:
            found[key] = key
        elif earlier := next((other for other, old in gone.items() if _succeeds(key, new, other, old)), None):
            found[key] = earlier
            del gone[earlier]
    return found


def with_reinstalls(
    changes: list[Change],
    reinstalls: Reinstalls,
    desired: Desired,
    records: Inventories,
    observed: Observed,
    policy: Policy,
) -> list[Change]:
    """Half a reinstall would leave two releases or none, so either side's trouble holds the other."""
    result = {change.id: change for change in changes}
    for new, old in reinstalls.items():
        writes = [change for change in changes if change.instance == new and change.write]
        deletes = [change for change in changes if change.instance == old and change.verb == "delete"]
        hold = _obstacle(writes, deletes)
        if not hold and new != old:
            losses = [*deletes, *(change for change in writes if change.immutable)]
            proposals = (Proposal(loss, desired, records, observed, policy, renamed=(old, new)) for loss in losses)
            hold = next(filter(None, (hold_for(proposal, Stage.REINSTALL) for proposal in proposals)), None)
        result |= {
            change.id: replace(change, reinstalls=True, hold=change.hold or hold) for change in (*writes, *deletes)
        }
    return list(result.values())


def deletes_first(changes: Sequence[Change], reinstalls: Reinstalls) -> dict[ObjectId, list[ObjectId]]:
    """By write, the deletes that come before it."""
    early: dict[ObjectId, list[ObjectId]] = {}
    for new, old in reinstalls.items():
        if deletes := [
            change.id for change in changes if change.instance == old and change.verb == "delete" and not change.hold
        ]:
            early |= {change.id: deletes for change in changes if change.instance == new and change.write}
    return early


def source_notices(
    changes: Sequence[Change], reinstalls: Reinstalls, desired: Desired, records: Inventories
) -> Iterator[Notice]:
    """Why an App's objects change, where its own file may not say."""
    for key, earlier in reinstalls.items():
        old, new = records.by_instance[earlier].installation, desired.by_key[key].installation
        edits = (
            f"{word} {getattr(old, name) or '(none)'} -> {getattr(new, name) or '(none)'}"
            for name, word in _WORDS.items()
            if getattr(old, name) != getattr(new, name)
        )
        if any(change.instance in (key, earlier) for change in changes):
            yield Notice(
                "Reinstall", f"App {key.app} needs a reinstall, and its old objects go first: {', '.join(edits)}"
            )
    for instance in desired.instances:
        was, now = records.by_instance[instance.key].package, instance.package
        if was and now and was.version != now.version:
            yield Notice(
                "PackageChanged", f"App {instance.key.app} goes from {was.name} {was.version} to {now.version}"
            )


def _succeeds(key: InstanceKey, new: Installation, other: InstanceKey, old: Installation) -> bool:
    is_same_chart = (old.chart, old.repository, old.namespace) == (new.chart, new.repository, new.namespace)
    return key.app == other.app or (is_same_chart and (old.name == other.app or new.name == key.app))


def _obstacle(writes: Sequence[Change], deletes: Sequence[Change]) -> Hold | None:
    for change in (*writes, *deletes):
        if change.hold and (change.write or change.hold.reason not in _STAYS):
            is_fault = change.hold.reason not in (HoldReason.ROLLOUT, HoldReason.NOT_CHOSEN)
            return (
                Hold(HoldReason.BLOCKED, f"the reinstall waits for {change.id}, which is held.")
                if is_fault
                else change.hold
            )
        # An address or a port is free once the old Service has gone.
        if change.refusal and "already allocated" not in change.refusal and deletes:
            return Hold(HoldReason.BLOCKED, f"the reinstall waits for {change.id}, which is refused: {change.refusal}")
    return None
