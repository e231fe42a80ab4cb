"""The status of each App on each cluster, the unhealthy ones first."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from gitops.assets.publication import Publication, load_publications
from gitops.core.reasons import WarningReason
from gitops.core.structs import replace
from gitops.inventory.overrides import Pause
from gitops.model import InstanceKey, Notice, ObjectId
from gitops.reconcile.changes import Change
from gitops.reconcile.health.app_status import CHILD, AppStatus, Phase, current_status
from gitops.reconcile.inventory import Package
from gitops.rollout.notes import RolloutNote, RolloutState
from gitops.rollout.pins import VersionPin
from gitops.rollout.progress import Progress
from gitops.status.causes import Causes, Step
from gitops.status.cluster_view import WORST_FIRST, ClusterView, ObjectView

_EXPLAINED = 5
UNREACHABLE = "ClusterUnreachable"


class Row(Struct):
    key: InstanceKey
    groups: tuple[str, ...]
    phase: Phase
    message: str = ""
    reason: str = ""
    revision: str = ""  # The commit whose manifests are all applied, or else the last that converged.
    sync: str = "Unknown"
    health: str = "Unknown"
    is_suspended: bool = False
    objects: int = 0
    unhealthy: int = 0
    causes: Sequence[Sequence[Step]] = ()  # For the few least healthy objects.
    changes: Sequence[Change] = ()
    drifted: frozenset[ObjectId] = frozenset()  # Of `changes`, those that undo a change made outside Git.
    additions: Sequence[Notice] = ()  # What other clients have added to its pod templates.
    pauses: list[Pause] = []
    package: Package | None = None
    publication: Publication | None = None
    rollout: Sequence[RolloutNote] = ()
    progress: Progress | None = None
    pin: VersionPin | None = None

    @property
    def is_healthy(self) -> bool:
        is_settled = self.is_suspended or (self.phase.is_settled and self.sync == "Synced")
        return is_settled and self.health in ("Healthy", "Suspended")

    def doubted(self) -> Row:
        """For an App whose live state is not known."""
        return replace(self, sync="Unknown", health="Unknown", unhealthy=0, causes=(), changes=(), drifted=frozenset())

    @property
    def rank(self) -> tuple[bool, bool, int, int, InstanceKey]:
        return self.is_healthy, self.phase != Phase.ERROR, WORST_FIRST.index(self.health), self.phase.rank, self.key


def overview(found: Iterable[Row], unreached: Iterable[AppStatus], with_empty_root: bool = False) -> list[Row]:
    """Sorts the rows, and gives each group the health and phase of its worst child."""
    rows = [replace(row) for row in found]
    rows += [Row(app.key, app.groups, app.phase, app.message, UNREACHABLE) for app in unreached]
    by_key = {row.key: row for row in rows}
    for child in sorted((row for row in rows if not row.is_healthy), key=lambda row: row.rank):
        owners = (by_key.get(InstanceKey(name, at)) for name in child.groups for at in {"", child.key.cluster})
        for group in filter(None, owners):
            if not group.reason:
                state = child.health if child.sync == "Synced" else child.sync
                group.reason = CHILD
                group.message = f"{child.key.title} is {state if child.phase == Phase.READY else child.phase}"
            if group.phase == Phase.READY and not child.phase.is_settled:
                group.phase = Phase.ERROR if child.phase == Phase.ERROR else Phase.PROCESSING
            group.health = min(group.health, child.health, key=WORST_FIRST.index)
            group.sync = child.sync if group.sync == "Synced" else group.sync
    shown = (row for row in rows if row.key.app or row.objects or len(rows) == 1 or with_empty_root)
    return sorted(shown, key=lambda row: row.rank)


def rows_in(view: ClusterView) -> Iterator[Row]:
    context, causes, members = view.context, Causes(view), dict[InstanceKey, list[ObjectView]]()
    for node in (node for node in view.nodes.values() if node.location):
        members.setdefault(node.instance, []).append(node)
    has_assets = any(instance.key.is_asset for instance in context.desired.instances)
    publications = load_publications(view.cycle.target, view.cycle.project_name) if has_assets else {}
    object_pauses = [(view.nodes[pause.id], pause) for pause in view.pauses if pause.id in view.nodes]
    additions = [each for each in context.plan.warnings if each.reason == WarningReason.DRIFT and each.id in view.nodes]
    # Once something has been taken over, the Apps that still wait for their turn are no fault.
    is_moving_over = bool(context.inventories.entries)
    for instance in context.chosen:
        key, inventory = instance.key, context.inventories.by_instance[instance.key]
        shared = [view.nodes[id] for id in (*instance.held_by_others, *instance.outside_checks) if id in view.nodes]
        nodes = sorted([*members.get(key, []), *shared], key=lambda node: node.object_health.rank)
        unhealthy, changes = [node for node in nodes if not node.is_healthy], context.changes_of.get(key, [])
        holds, elsewhere = changes, context.plan.elsewhere.get(key, "")
        if elsewhere and is_moving_over:
            changes = [change for change in changes if change.recorded and not (change.is_only_adopted or change.hook)]
        drifted = frozenset(change.id for change in changes if _is_drift(view, change))
        is_applied = instance.state == "rendered" and len(drifted) == len(changes)
        # The stored verdict is as old as the last run, and the App may have become healthy since.
        outdated = (RolloutState.FAILED, RolloutState.PROGRESSING) if is_applied and not unhealthy else ()
        notes = context.rollout_notes(instance, view.cycle.clock.now())
        notes = [note for note in notes if note.state not in outdated and not elsewhere]
        deployed = inventory.progress.current.commit if inventory.progress else ""
        wanted = instance.pin.version.commit if instance.pin else view.cycle.project.source.commit
        yield Row(
            *current_status(instance, inventory, holds, not unhealthy, notes, elsewhere, view.cycle.cache is not None),
            revision=wanted if is_applied else deployed or inventory.applied,
            pin=instance.pin,
            rollout=notes,
            progress=inventory.progress if instance.controls.is_on else None,
            sync="Unknown" if instance.state != "rendered" else "OutOfSync" if changes else "Synced",
            health=nodes[0].object_health.status if nodes else "Healthy",
            is_suspended=instance.state == "suspended" and not (view.cycle.destroying or instance.failed_group),
            objects=len(nodes),
            unhealthy=len(unhealthy),
            causes=[causes.of(node.id) for node in unhealthy[:_EXPLAINED]],
            changes=changes,
            drifted=drifted,
            additions=[notice for notice in additions if notice.id and view.nodes[notice.id].instance == key],
            pauses=[*view.pauses_of(key), *(pause for node, pause in object_pauses if node.instance == key)],
            package=inventory.package,
            publication=publications.get(key.app.removeprefix("Asset/")) if key.is_asset else None,
        )


def _is_drift(view: ClusterView, change: Change) -> bool:
    """Drift is still drift while a pause holds its repair."""
    return view.context.is_drift(replace(change, hold=None) if change.hold else change)
