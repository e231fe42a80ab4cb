"""Gets earlier manifests back. An inventory holds no manifests, so only Git or a stored release has them."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress

from msgspec import Struct

from gitops.apps.values import Lookup
from gitops.core.structs import replace
from gitops.engine.expansion import expand
from gitops.errors import InputError, SourceError, UsageError
from gitops.model import InstanceKey, Location, Origin, Resource
from gitops.project.charts import Deployed
from gitops.project.cluster_ref import ClusterRef
from gitops.project.config import read_config
from gitops.project.instances import desired_of
from gitops.project.policies import with_policies
from gitops.project.project import Project
from gitops.reconcile.instance import Instance
from gitops.reconcile.inventory import Inventory
from gitops.reconcile.schema.identity import resolve
from gitops.reconcile.schema.kinds import Kinds
from gitops.reconcile.target import Target, Unreadable
from gitops.rollout.progress import Version
from gitops.sources.build_context import Memo
from gitops.sources.source import Source, open_commit


class Earlier(Struct, frozen=True):
    """For one cluster."""

    project: Project
    kinds: Kinds
    cluster: Target | None
    home: Lookup | None
    deployed: Deployed

    def render(self, instance: Instance, version: Version) -> tuple[Source, Instance | None]:
        """The instance at that version, or None if that commit does not have it. Raises SourceError."""
        source = open_commit(self.project.source, version.commit, self.project.build)
        return source, self.render_from(source, instance, version.fetched)

    def render_from(self, source: Source, instance: Instance, pins: Mapping[str, str]) -> Instance | None:
        """`pins` has the digests that the remote sources had."""
        cluster_ref = ClusterRef(self.home is None, names=tuple(filter(None, [instance.key.cluster])))
        return self.render_all(source, cluster_ref, instance.origin, pins).get(instance.key)

    def render_all(
        self, source: Source, cluster_ref: ClusterRef, origin: Origin, pins: Mapping[str, str]
    ) -> dict[InstanceKey, Instance]:
        build = replace(self.project.build, pins=pins, memo=Memo(self.project.build.memo), fetched={})
        deployed = self.deployed._replace(goes_back=True)
        try:
            project = replace(self.project, source=source, config=read_config(source), build=build)
            expansion = expand(project, self.kinds, self.cluster, cluster_ref, self.home, deployed)
            desired, problems = desired_of(expansion, self.kinds, origin, cluster_ref=cluster_ref)
        except (InputError, UsageError) as error:
            raise SourceError(str(error)) from None
        root, *others = with_policies(desired, project, expansion.layout, {}).instances
        if problems:
            root = replace(root, state="failed", problems=tuple(problems))
        return {instance.key: instance for instance in (root, *others)}

    def stored_resources(self, inventory: Inventory) -> tuple[Resource, ...]:
        """The objects and hooks of the inventory's Helm releases, as gitops last stored them. It needs no Git."""
        ids = [release.id for release in inventory.releases if not release.id.is_private]
        if not (ids and self.cluster and (releases := self.cluster.releases)):
            return ()
        from gitops.render.helm.record import as_deployed, load_record

        files = {entry.id: Location(entry.file, 1) for entry in inventory.entries}
        resources: list[Resource] = []
        for id, history in releases.histories(ids).items():
            with suppress(SourceError):
                revisions = () if isinstance(history, Unreadable) else reversed(history)
                records = (load_record(releases, id, revision) for revision in revisions)
                if (record := next((record for record in records if record.notes), None)) and record.notes:
                    documents = as_deployed(record.contents.documents, id, record.namespace)
                    resources += resolve(documents, self.kinds, record.notes.namespace)[0]
        return tuple(each._replace(location=files[each.id]) for each in resources if each.id in files)
