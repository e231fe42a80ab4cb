"""`gitops pause` and `gitops resume`. A pause is kept on the cluster that it is for, and needs no lock."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from datetime import timedelta
from functools import partial
from typing import NamedTuple

from gitops.core.structs import replace
from gitops.core.wording import listed
from gitops.engine import Cycle
from gitops.errors import Problem, UsageError
from gitops.fleet.run import Fleet
from gitops.inventory.overrides import Overrides, Pause, edit_overrides, now
from gitops.model import InstanceKey, ObjectId
from gitops.project.inventory_store import InventoryStore
from gitops.reconcile.changes import WHOLE_PROJECT
from gitops.reconcile.desired import Desired
from gitops.reconcile.inventory import Inventory
from gitops.status.fleet_view import survey
from gitops.status.object_names import the_object
from gitops.targets.holder import user_name

OverrideResult = list[tuple[str, Pause]]  # Each with its cluster.


class _Known(NamedTuple):
    cycle: Cycle
    ids: dict[ObjectId, str]  # Each with its Cluster.
    apps: set[InstanceKey]
    pauses: Sequence[Pause]
    records: Collection[Inventory]


def pause(fleet: Fleet, text: str, reason: str, seconds: float | None) -> tuple[OverrideResult, list[Problem]]:
    cluster_refs, problems, _ = survey(fleet, _known)
    since, overridden = now(), OverrideResult()
    until = since + timedelta(seconds=seconds) if seconds else None
    for cluster_ref, cluster, subject in _meant(text, cluster_refs, problems):
        id, app = (subject, "") if isinstance(subject, ObjectId) else (None, subject)
        objects = tuple(
            entry.id for its in cluster_ref.records if app and app in (*its.groups, its.app) for entry in its.entries
        )
        new = Pause(id=id, app=app, reason=reason, by=user_name(), since=since, until=until, objects=objects)
        edit_overrides(
            cluster_ref.cycle.target, cluster_ref.cycle.destination.project_name, partial(_with, subject, [new])
        )
        overridden.append((cluster, new))
    return overridden, problems


def resume(fleet: Fleet, text: str) -> tuple[OverrideResult, list[Problem]]:
    cluster_refs, problems, _ = survey(fleet, _known)
    overridden = OverrideResult()
    for cluster_ref, cluster, subject in _meant(text, cluster_refs, problems):
        if ended := [(cluster, other) for other in cluster_ref.pauses if other.subject == subject]:
            edit_overrides(
                cluster_ref.cycle.target, cluster_ref.cycle.destination.project_name, partial(_with, subject, [])
            )
            overridden += ended
    if not overridden:
        paused = sorted({other.title for cluster_ref in cluster_refs for other in cluster_ref.pauses})
        raise UsageError(f"{text} is not paused. " + (f"These are: {listed(paused, 10)}." if paused else "Nothing is."))
    return overridden, problems


def _with(subject: ObjectId | str, new: Collection[Pause], old: Overrides) -> Overrides:
    return replace(old, pauses=(*(other for other in old.pauses if other.subject != subject), *new))


def _known(cycle: Cycle, store: InventoryStore, desired: Desired) -> _Known:
    pauses, name = store.overrides.active, cycle.cluster_ref.name
    ids = {other.id: name for other in pauses if other.id} | {
        id: record.cluster for id, (record, _) in store.records.entries.items()
    }
    ids |= {id: instance.key.cluster for id, instance in desired.instance_of.items()}
    apps = {InstanceKey(app, instance.key.cluster) for instance in desired.instances for app in instance.lineage if app}
    return _Known(
        cycle,
        ids,
        apps
        | {InstanceKey(other.app, name) for other in pauses if other.app and all(other.app != key.app for key in apps)},
        pauses,
        store.records.by_instance.values(),
    )


def _meant(
    text: str, cluster_refs: Sequence[_Known], problems: Sequence[Problem]
) -> list[tuple[_Known, str, ObjectId | str]]:
    """With no `@CLUSTER`, it is meant on every cluster. An App's name comes first, then the project's."""
    app, _, cluster = text.partition("@")
    apps = [(cluster_ref, key) for cluster_ref in cluster_refs for key in sorted(cluster_ref.apps)]
    for name in (app, f"Asset/{app}"):
        if found := [
            (cluster_ref, key) for cluster_ref, key in apps if key.app == name and cluster in ("", key.cluster)
        ]:
            return [(cluster_ref, key.cluster, key.app) for cluster_ref, key in found]
    whole = [
        cluster_ref
        for cluster_ref in cluster_refs
        if cluster in ("", cluster_ref.cycle.cluster_ref.name, *cluster_ref.cycle.cluster_ref.names)
    ]
    if whole and app == whole[0].cycle.destination.project_name:
        return [(cluster_ref, cluster_ref.cycle.cluster_ref.name, WHOLE_PROJECT) for cluster_ref in whole]
    ids = {
        id._replace(cluster=name): cluster_ref for cluster_ref in cluster_refs for id, name in cluster_ref.ids.items()
    }
    try:
        meant = the_object(text, ids, (key.app for _, key in apps), on_any_clusters=True)
    except UsageError as error:
        raise UsageError("\n".join(map(str, (*problems, error)))) from None
    return [(ids[id], id.cluster, id._replace(cluster="")) for id in meant]
