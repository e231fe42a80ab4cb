"""The status of each App on each cluster, the unhealthy ones first."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from gitops.assets.publication import Publication, load_publications
from gitops.core.structs import replace
from gitops.inventory.overrides import Pause
from gitops.model import InstanceKey
from gitops.reconcile.changes import Change
from gitops.reconcile.health.app_status import CHILD, LATER, WORST_PHASE_FIRST, AppStatus, Phase, phase_of
from gitops.reconcile.instance import Instance
from gitops.reconcile.inventory import Inventory, Package
from gitops.reconcile.reasons import HoldReason
from gitops.status.causes import Causes, Step
from gitops.status.cluster_view import WELL, WORST_FIRST, ClusterView, ObjectView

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


def overview(found: Iterable[Row], unreached: Iterable[AppStatus]) -> list[Row]:
    """A group is as well as its worst child."""
    rows = [
        *map(replace, found),
        *(
            Row(app_status.key, app_status.groups, app_status.phase, "ClusterUnreachable", app_status.message)
            for app_status in unreached
        ),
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
    context, causes, members = view.context, Causes(view), dict[InstanceKey, list[ObjectView]]()
    for node in (node for node in view.nodes.values() if node.location):
        members.setdefault(node.instance, []).append(node)
    has_assets = any(instance.key.is_asset for instance in context.desired.instances)
    publications = load_publications(view.cycle.target, view.cycle.destination.project_name) if has_assets else {}
    for instance in filter(context.is_chosen, context.desired.instances):
        key, record = instance.key, context.records.by_instance[instance.key]
        nodes, changes = members.get(key, []), context.changes_of.get(key, [])
        ailing = sorted(
            (node for node in nodes if not node.object_health.is_well), key=lambda node: node.object_health.rank
        )
        own = [
            pause for pause in view.overrides.active if pause.id in view.nodes and view.nodes[pause.id].instance == key
        ]
        is_in_sync = instance.state == "rendered" and not changes
        yield Row(
            key,
            instance.groups,
            *_phase(instance, record, changes),
            revision=view.cycle.project.source.commit if is_in_sync else record.applied,
            sync="Unknown" if instance.state != "rendered" else "OutOfSync" if changes else "Synced",
            health=min(
                (node.object_health for node in nodes), key=lambda object_health: object_health.rank, default=WELL
            ).status,
            is_suspended=instance.state == "suspended" and not view.cycle.destroying,
            objects=len(nodes),
            ailing=len(ailing),
            causes=[causes.of(node.id) for node in ailing[:_EXPLAINED]],
            changes=changes,
            pauses=[*view.pauses_of(key), *own],
            package=record.package,
            publication=publications.get(key.app.removeprefix("Asset/")) if key.is_asset else None,
        )


def _phase(instance: Instance, record: Inventory, changes: Sequence[Change]) -> tuple[Phase, str, str]:
    """What is on record is of the last run that wrote, and may since have been mended."""
    if instance.problems:
        return "Error", instance.problems[0].reason, str(instance.problems[0])
    holds = [
        (change.hold.reason, f"{change.id}: {change.hold.message}")
        for change in changes
        if change.hold and change.hold.reason != HoldReason.PAUSED
    ]
    recorded = [
        (condition.reason, condition.message)
        for condition in record.conditions[:1]
        if condition.message and condition.reason != CHILD
    ]
    if instance.is_removed:
        return "Deleting", *next(iter([*holds, *recorded]), ("LeftGit", "it has left Git"))
    if holds:
        reason, message = min(holds, key=lambda hold: (hold[0] in LATER, hold[0] == HoldReason.BLOCKED))
        return "Processing" if reason in LATER else "Error", reason, message
    if instance.state == "rendered" and all(change.hold for change in changes):
        return "Ready", "", ""
    if record.conditions and record.conditions[0].reason == CHILD:
        return "Ready", "", ""
    return phase_of(record), *next(iter(recorded), ("", ""))
