"""Gets earlier manifests back. An inventory holds no manifests, so only Git or a stored release has them."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress

from gitops.apps.values import Lookup
from gitops.core.structs import replace
from gitops.engine.expansion import expand
from gitops.errors import SourceError
from gitops.model import Location, Resource
from gitops.project.charts import Deployed
from gitops.project.cluster_ref import ClusterRef
from gitops.project.config import read_config
from gitops.project.instances import desired_of
from gitops.project.project import Project
from gitops.reconcile.desired import Desired
from gitops.reconcile.instance import Instance
from gitops.reconcile.inventory import Inventory
from gitops.reconcile.schema.identity import resolve
from gitops.reconcile.schema.kinds import Kinds
from gitops.reconcile.target import Target, Unreadable
from gitops.sources.build_context import Memo
from gitops.sources.source import Source


def desired_at(
    source: Source,
    pins: Mapping[str, str],
    instance: Instance,
    project: Project,
    kinds: Kinds,
    cluster: Target | None,
    home: Lookup | None,
    deployed: Deployed,
) -> Desired:
    """What `source` renders for the instance's cluster. `pins` has the digests that its remote sources had."""
    build = replace(project.build, pins=pins, memo=Memo(project.build.memo), fetched={})
    old = replace(project, source=source, config=read_config(source), build=build)
    cluster_ref = ClusterRef(home is None, names=tuple(filter(None, [instance.key.cluster])))
    deployed = deployed._replace(is_applying=False, goes_back=True)
    expansion = expand(old, kinds, cluster, cluster_ref, home, deployed)
    desired, problems = desired_of(expansion, kinds, instance.origin, cluster_ref=cluster_ref)
    root, *others = desired.instances
    if not problems:
        return desired
    return replace(desired, instances=[replace(root, state="failed", problems=tuple(problems)), *others])


def stored_resources(inventory: Inventory, kinds: Kinds, cluster: Target | None) -> tuple[Resource, ...]:
    """The objects and hooks of the inventory's Helm releases, as gitops last stored them. It needs no Git."""
    ids = [release.id for release in inventory.releases if not release.id.is_private]
    if not (ids and cluster and cluster.releases):
        return ()
    from gitops.render.helm.record import as_deployed, load_record

    files = {entry.id: Location(entry.file, 1) for entry in inventory.entries}
    resources: list[Resource] = []
    for id, history in cluster.releases.histories(ids).items():
        with suppress(SourceError):
            revisions = () if isinstance(history, Unreadable) else reversed(history)
            records = (load_record(cluster.releases, id, revision) for revision in revisions)
            if (record := next((record for record in records if record.notes), None)) and record.notes:
                documents = as_deployed(record.contents.documents, id, record.namespace)
                resources += resolve(documents, kinds, record.notes.namespace)[0]
    return tuple(each._replace(location=files[each.id]) for each in resources if each.id in files)
