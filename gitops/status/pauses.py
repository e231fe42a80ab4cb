"""`gitops pause` and `gitops resume`. A pause is kept on the cluster that it is for, and needs no lock."""

from __future__ import annotations

import time
from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple

from gitops.core.structs import replace
from gitops.core.wording import listed
from gitops.engine.cycle import Cycle
from gitops.engine.fleet import Fleet
from gitops.engine.only import full_name
from gitops.engine.pipeline import PAUSE_TAKES_EFFECT_IN
from gitops.errors import Problem, UsageError
from gitops.inventory.overrides import Overrides, Pause
from gitops.model import InstanceKey, ObjectId
from gitops.project.inventory_store import InventoryStore
from gitops.reconcile.changes import WHOLE_PROJECT
from gitops.reconcile.desired import Desired
from gitops.status.fleet_view import read_clusters
from gitops.status.object_names import the_object

ClusterPauses = list[tuple[str, Pause]]  # Each with the name of its cluster.


class _Cluster(NamedTuple):
    """What can be paused or resumed on one cluster."""

    cycle: Cycle
    store: InventoryStore
    ids: dict[ObjectId, str]  # Each with the name of its Cluster.
    apps: set[InstanceKey]

    @property
    def pauses(self) -> list[Pause]:
        return self.store.overrides.active(self.cycle.clock.now())

    def set_pauses(self, subject: ObjectId | str, *pauses: Pause) -> None:
        def edit(old: Overrides) -> Overrides:
            return replace(old, pauses=(*(other for other in old.pauses if other.subject != subject), *pauses))

        self.cycle.edit_overrides(edit)


def pause(fleet: Fleet, text: str, reason: str, seconds: float | None) -> tuple[ClusterPauses, list[Problem]]:
    clusters, problems, _ = read_clusters(fleet, _read_cluster)
    since, paused = fleet.home.clock.now(), ClusterPauses()
    until = since + timedelta(seconds=seconds) if seconds else None
    subjects = _resolve(text, clusters, problems)
    for cluster, name, subject in subjects:
        id, app = (subject, "") if isinstance(subject, ObjectId) else (None, subject)
        entries = cluster.store.inventories.entries.items()
        objects = tuple(id for id, (inventory, _) in entries if app and app in (*inventory.groups, inventory.app))
        new = Pause(id=id, app=app, reason=reason, by=cluster.cycle.user(), since=since, until=until, objects=objects)
        cluster.set_pauses(subject, new)
        paused.append((name, new))
    # A run in progress polls for pauses. Once this command has returned, it must be safe to edit the object.
    if any(cluster.cycle.target.lock(cluster.cycle.project_name).is_held() for cluster, _, _ in subjects):
        time.sleep(PAUSE_TAKES_EFFECT_IN)
    return paused, problems


def resume(fleet: Fleet, text: str) -> tuple[ClusterPauses, list[Problem]]:
    clusters, problems, _ = read_clusters(fleet, _read_cluster)
    resumed = ClusterPauses()
    for cluster, name, subject in _resolve(text, clusters, problems):
        if ended := [(name, other) for other in cluster.pauses if other.subject == subject]:
            cluster.set_pauses(subject)
            resumed += ended
    if not resumed:
        paused = sorted({other.title for cluster in clusters for other in cluster.pauses})
        raise UsageError(f"{text} is not paused. " + (f"These are: {listed(paused, 10)}." if paused else "Nothing is."))
    return resumed, problems


def _read_cluster(cycle: Cycle, store: InventoryStore, desired: Desired) -> _Cluster:
    """Includes what is paused but has since left Git, so that it can be resumed."""
    pauses, name = store.overrides.active(cycle.clock.now()), cycle.cluster_ref.name
    ids = {other.id: name for other in pauses if other.id}
    ids |= {id: inventory.cluster for id, (inventory, _) in store.inventories.entries.items()}
    ids |= {id: instance.key.cluster for id, instance in desired.instance_of.items()}
    apps = {InstanceKey(app, instance.key.cluster) for instance in desired.instances for app in instance.lineage if app}
    removed = {other.app for other in pauses if other.app} - {key.app for key in apps}
    return _Cluster(cycle, store, ids, apps | {InstanceKey(app, name) for app in removed})


def _is_tenant(cluster: _Cluster, key: InstanceKey) -> bool:
    inventory = cluster.store.inventories.by_instance.get(key)
    return inventory is not None and inventory.policy.tenant not in (None, key.app)


def _resolve(
    text: str, clusters: Sequence[_Cluster], problems: Sequence[Problem]
) -> list[tuple[_Cluster, str, ObjectId | str]]:
    """`text` is tried as an App, then as the project, then as an object. With no `@CLUSTER`, it means every cluster."""
    app, _, at = text.partition("@")
    apps = [(cluster, key) for cluster in clusters for key in sorted(cluster.apps)]
    name = full_name(app, (key.app for _, key in apps))
    found = [(cluster, key) for cluster, key in apps if key.app == name and at in ("", key.cluster)]
    # A tenant may give a child the name of the project.
    if found and not any(app == cluster.cycle.project_name and _is_tenant(cluster, key) for cluster, key in found):
        return [(cluster, key.cluster, key.app) for cluster, key in found]
    named = [each for each in clusters if at in ("", each.cycle.cluster_ref.name, *each.cycle.cluster_ref.names)]
    if named and app == named[0].cycle.project_name:
        return [(cluster, cluster.cycle.cluster_ref.name, WHOLE_PROJECT) for cluster in named]
    ids = {id._replace(cluster=name): cluster for cluster in clusters for id, name in cluster.ids.items()}
    try:
        matches = the_object(text, ids, (key.app for _, key in apps), on_any_clusters=True)
    except UsageError as error:
        raise UsageError("\n".join(map(str, (*problems, error)))) from None
    return [(ids[id], id.cluster, id._replace(cluster="")) for id in matches]
