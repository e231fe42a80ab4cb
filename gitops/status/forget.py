"""`gitops forget`: gives up on instances that cannot be deleted. Their objects stay where they are."""

from __future__ import annotations

from itertools import combinations

from gitops.assets.publication import PUBLICATIONS, load_publications
from gitops.core.structs import replace
from gitops.core.wording import suggestion
from gitops.engine.cluster_identities import HOME_IDENTITY
from gitops.engine.cycle import Cycle
from gitops.engine.fleet import Fleet
from gitops.engine.only import selectors_of
from gitops.errors import UsageError
from gitops.inventory.cluster_records import AppRef
from gitops.model import InstanceKey


def forget(fleet: Fleet, name: str) -> list[InstanceKey]:
    """`name` is a Cluster, an App, an Asset or `APP@CLUSTER`."""
    fleet.home.project.refuse(fleet.home.input_problems())
    lock = fleet.home.target.lock(fleet.home.project_name)
    try:
        # A watcher never releases the lock. It reloads these records, and saves them by compare-and-swap.
        if not lock.is_held_by_watcher():
            lock.acquire()
        fleet.registry.load()
        return _forget(fleet, name)
    finally:
        lock.release()


def _forget(fleet: Fleet, name: str) -> list[InstanceKey]:
    project, registry = fleet.home.project, fleet.registry
    records = [record for record in registry.records.values() if record.identity != HOME_IDENTITY]
    # If two records share a Cluster's name, only connecting to that Cluster shows which of them is current.
    if any(first.addresses.keys() & second.addresses.keys() for first, second in combinations(records, 2)):
        fleet.visit(lambda _: None)
    clusters = fleet.many.coordinator.clusters() if records else []
    in_git = {cluster.identity for cluster in clusters if cluster.names}
    has_unidentified = any(not cluster.identity for cluster in clusters)

    forgotten = []
    for record in records:
        may_be_in_git = has_unidentified and record.addresses.keys() & project.layout.clusters.keys()
        is_removed = record.identity not in in_git and not may_be_in_git
        removed = record.app_refs if is_removed else fleet.many.coordinator.removed_from(record.identity)
        named = [app for app in removed if name in _names_of(app)]
        registry.save(replace(record, app_refs=tuple(app for app in record.app_refs if app not in named)))
        forgotten += [app.key for app in named]
    if forgotten := [*forgotten, *_forget_asset(fleet.home, name.removeprefix("Asset/"))]:
        return forgotten
    known = {known for record in records for app in record.app_refs for known in _names_of(app)}
    if name in known or any(name in (key.app, key.app.rpartition("/")[2]) for key in project.layout.placements):
        raise UsageError(f"{name} is still wanted. Take it out of Git first: only what is Deleting can be forgotten.")
    raise UsageError(f"Nothing named {name} is being deleted.{suggestion(name, known)}")


def _names_of(app: AppRef) -> set[str]:
    return {app.cluster, *selectors_of(app.cluster, app.lineage)}


def _forget_asset(home: Cycle, name: str) -> list[InstanceKey]:
    """An Asset that is still in Git forgets only the buckets that it no longer uses."""
    key = InstanceKey(f"Asset/{name}")
    if (old := load_publications(home.target, home.project_name).get(name)) is None:
        return []
    is_wanted = any(placement.app == key.app for placement in home.project.layout.placements)
    here = tuple(leftover for leftover in old.leftovers if leftover.bucket.address == old.bucket.address)
    new = replace(old, leftovers=here) if is_wanted else None
    PUBLICATIONS.save(home.target, home.project_name, name, old, new)
    return [key] if new != old else []
