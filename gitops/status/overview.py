"""How each App stands on each cluster, the unhealthy first."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from gitops.assets.publication import Publication, load_publications
from gitops.core.structs import replace
from gitops.inventory.overrides import Pause
from gitops.model import InstanceKey
from gitops.reconcile.changes import Change
from gitops.reconcile.health.app_status import CHILD, LATER, WORST_PHASE_FIRST, Phase, Standing, phase_of
from gitops.reconcile.instance import Instance
from gitops.reconcile.inventory import Package, Record
from gitops.reconcile.reasons import PAUSED
from gitops.status.causes import Causes, Step
from gitops.status.cluster_view import WELL, WORST_FIRST, ClusterView, Node

_EXPLAINED = 5


class Row(Struct):
    key: InstanceKey
    groups: tuple[str, ...]
    phase: Phase
    reason: str = ""
    message: str = ""
    revision: str = ""  # The commit that it is in sync with, or else the last that converged.
    sync: str = "Unknown"
    health: str = "Unknown"
    is_suspended: bool = False
    objects: int = 0
    ailing: int = 0
    causes: Sequence[Sequence[Step]] = ()  # Of the worst few.
    changes: Sequence[Change] = ()
    pauses: list[Pause] = []
    package: Package | None = None
    publication: Publication | None = None

    @property
    def is_well(self) -> bool:
        is_settled = self.is_suspended or (self.phase, self.sync) == ("Ready", "Synced")
        return is_settled and self.health in ("Healthy", "Suspended")

    @property
    def rank(self) -> tuple[bool, bool, int, int, InstanceKey]:
        health, phase = WORST_FIRST.index(self.health), WORST_PHASE_FIRST.index(self.phase)
        return self.is_well, self.phase != "Error", health, phase, self.key


def overview(found: Iterable[Row], unreached: Iterable[Standing]) -> list[Row]:
    """A group is as well as its worst child."""
    rows = [
        *map(replace, found),
        *(Row(one.key, one.groups, one.phase, "ClusterUnreachable", one.message) for one in unreached),
    ]
    by_key = {row.key: row for row in rows}
    for child in sorted((row for row in rows if not row.is_well), key=lambda row: row.rank):
        owners = (by_key.get(InstanceKey(name, at)) for name in child.groups for at in {"", child.key.cluster})
        for group in filter(None, owners):
            if not group.reason:
                state = (
                    child.phase if child.phase != "Ready" else child.health if child.sync == "Synced" else child.sync
                )
                group.reason, group.message = CHILD, f"{child.key.title} is {state}"
            if group.phase == "Ready" and child.phase != "Ready":
                group.phase = "Error" if child.phase == "Error" else "Processing"
            group.health = min(group.health, child.health, key=WORST_FIRST.index)
            group.sync = child.sync if group.sync == "Synced" else group.sync
    return sorted((row for row in rows if row.key.app or row.objects or len(rows) == 1), key=lambda row: row.rank)


def rows_in(view: ClusterView) -> Iterator[Row]:
    ledger, causes, members = view.ledger, Causes(view), dict[InstanceKey, list[Node]]()
    for node in (one for one in view.nodes.values() if one.location):
        members.setdefault(node.instance, []).append(node)
    has_assets = any(one.key.is_asset for one in ledger.desired.instances)
    publications = load_publications(view.cycle.target, view.cycle.destination.project_name) if has_assets else {}
    for instance in filter(ledger.is_chosen, ledger.desired.instances):
        key, record = instance.key, ledger.records.by_instance[instance.key]
        nodes, changes = members.get(key, []), ledger.changes_of.get(key, [])
        ailing = sorted((one for one in nodes if not one.vitals.is_well), key=lambda one: one.vitals.rank)
        own = [
            pause for pause in view.steering.active if pause.id in view.nodes and view.nodes[pause.id].instance == key
        ]
        is_in_sync = instance.state == "rendered" and not changes
        yield Row(
            key,
            instance.groups,
            *_phase(instance, record, changes),
            revision=view.cycle.project.source.commit if is_in_sync else record.applied,
            sync="Unknown" if instance.state != "rendered" else "OutOfSync" if changes else "Synced",
            health=min((one.vitals for one in nodes), key=lambda one: one.rank, default=WELL).status,
            is_suspended=instance.state == "suspended" and not view.cycle.destroying,
            objects=len(nodes),
            ailing=len(ailing),
            causes=[causes.of(one.id) for one in ailing[:_EXPLAINED]],
            changes=changes,
            pauses=[*view.pauses_of(key), *own],
            package=record.package,
            publication=publications.get(key.app.removeprefix("Asset/")) if key.is_asset else None,
        )


def _phase(instance: Instance, record: Record, changes: Sequence[Change]) -> tuple[Phase, str, str]:
    """What is on record is of the last run that wrote, and may since have been mended."""
    if instance.problems:
        return "Error", instance.problems[0].reason, str(instance.problems[0])
    holds = [
        (one.hold.reason, f"{one.id}: {one.hold.message}") for one in changes if one.hold and one.hold.reason != PAUSED
    ]
    recorded = [(one.reason, one.message) for one in record.conditions[:1] if one.message and one.reason != CHILD]
    if instance.is_removed:
        return "Deleting", *next(iter([*holds, *recorded]), ("LeftGit", "it has left Git"))
    if holds:
        reason, message = min(holds, key=lambda hold: (hold[0] in LATER, hold[0] == "Blocked"))
        return "Processing" if reason in LATER else "Error", reason, message
    if instance.state == "rendered" and all(one.hold for one in changes):
        return "Ready", "", ""
    if record.conditions and record.conditions[0].reason == CHILD:
        return "Ready", "", ""
    return phase_of(record), *next(iter(recorded), ("", ""))
