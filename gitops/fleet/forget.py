"""`gitops forget`: gives up on instances that cannot be deleted. Their objects stay where they are."""

from __future__ import annotations

from gitops.assets.publication import load_publications, save_publication
from gitops.core.structs import replace
from gitops.core.wording import suggestion
from gitops.errors import UsageError
from gitops.fleet.cluster_identities import HOME_IDENTITY
from gitops.fleet.run import Fleet
from gitops.inventory.cluster_records import AppRef
from gitops.model import InstanceKey


def forget(fleet: Fleet, name: str) -> list[InstanceKey]:
    """`name` is a Cluster, an App, an Asset or `APP@CLUSTER`."""
    project, registry = fleet.home.project, fleet.registry
    project.refuse(fleet.home.input_problems())
    cluster_records = [
        cluster_record
        for cluster_record in registry.cluster_records.values()
        if cluster_record.identity != HOME_IDENTITY
    ]
    # A Cluster in Git may now point at a different cluster than its record says. Only that cluster can tell.
    if any(
        cluster_record is not other and cluster_record.addresses.keys() & other.addresses.keys()
        for cluster_record in cluster_records
        for other in cluster_records
    ):
        fleet.survey(lambda _: None)
    in_use = (
        {cluster_ref.identity for cluster_ref in fleet.many.coordinator.cluster_refs() if cluster_ref.names}
        if cluster_records
        else set()
    )
    has_doubt = bool(cluster_records) and any(
        not cluster_ref.identity for cluster_ref in fleet.many.coordinator.cluster_refs()
    )

    def names(app_ref: AppRef) -> set[str]:
        return {
            app_ref.cluster,
            *(str(InstanceKey(app, at)) for app in ("", app_ref.app, *app_ref.groups) for at in ("", app_ref.cluster)),
        }

    forgotten = []
    for cluster_record in cluster_records:
        is_gone = cluster_record.identity not in in_use and not (
            has_doubt and cluster_record.addresses.keys() & project.layout.clusters.keys()
        )
        going = [
            app_ref
            for app_ref in (cluster_record.app_refs if is_gone else fleet.many.coordinator.leaving(cluster_record))
            if name in names(app_ref)
        ]
        registry.revise(
            cluster_record.identity,
            replace(
                cluster_record, app_refs=tuple(app_ref for app_ref in cluster_record.app_refs if app_ref not in going)
            ),
        )
        forgotten += [app_ref.key for app_ref in going]
    forgotten += _forget_asset(fleet, name.removeprefix("Asset/"))
    if not forgotten:
        known = {
            name for cluster_record in cluster_records for app_ref in cluster_record.app_refs for name in names(app_ref)
        } - {""}
        if name in known or any(name in (key.app, key.app.rpartition("/")[2]) for key in project.layout.placements):
            raise UsageError(
                f"{name} is still wanted. Take it out of Git first: only what is Deleting can be forgotten."
            )
        raise UsageError(f"Nothing named {name} is being deleted.{suggestion(name, known)}")
    return forgotten


def _forget_asset(fleet: Fleet, name: str) -> list[InstanceKey]:
    """One that is still in Git gives up only on the buckets that it has left."""
    target = fleet.home.target
    project = fleet.home.destination.project_name
    key = InstanceKey(f"Asset/{name}")
    if (old := load_publications(target, project).get(name)) is None:
        return []
    is_wanted = any(placement.app == key.app for placement in fleet.home.project.layout.placements)
    here = tuple(leftover for leftover in old.leftovers if leftover.bucket.place == old.bucket.place)
    new = replace(old, leftovers=here) if is_wanted else None
    save_publication(target, project, name, new)
    return [key] if new != old else []
