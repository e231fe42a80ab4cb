"""Gives the charts of one cluster their target, and lets them look up what the rest of Git renders."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from gitops.apps.expansion import RenderedApp
from gitops.errors import Problem
from gitops.model import InstanceKey, Location, Manifest, ObjectId
from gitops.reconcile.diff.ignore_fields import IgnoreRule
from gitops.reconcile.inventory import Inventory
from gitops.reconcile.releases import ReleaseId
from gitops.reconcile.schema.kinds import Kinds
from gitops.reconcile.target import Target
from gitops.sources.manifests import FileContents

if TYPE_CHECKING:
    from gitops.render.helm.lookups import GitObjects
    from gitops.render.helm.target import ChartTarget

_MAX_ROUNDS = 8


class Deployed(NamedTuple):
    """What a run knows of the project on its target. Without it, a chart is rendered as a first install."""

    project: str
    record_namespace: str
    inventories: Mapping[InstanceKey, Inventory]
    is_applying: bool = False
    goes_back: bool = False


class Charts:
    """The target is made on first use, since a source without charts need not import what renders them."""

    def __init__(
        self,
        kinds: Callable[[], Kinds],
        cluster: Target | None = None,
        deployed: Deployed | None = None,
        ignore: Sequence[IgnoreRule] = (),
    ) -> None:
        self._kinds, self._cluster, self._deployed, self._ignore = kinds, cluster, deployed, ignore
        self._made: tuple[ChartTarget, GitObjects] | None = None

    @property
    def looked_up(self) -> set[ObjectId]:
        return self._made[0].inputs if self._made else set()

    def target(self) -> ChartTarget:
        if self._made is None:
            from gitops.render.helm.lookups import GitObjects, ObjectFinder
            from gitops.render.helm.target import ChartTarget, Deployment

            in_git, cluster, deployed = GitObjects(), self._cluster, self._deployed
            deployment = Deployment(cluster.releases, *deployed) if cluster and cluster.releases and deployed else None
            salts = (inventory.salt for inventory in deployed.inventories.values()) if deployed else iter(())
            finder = ObjectFinder(cluster, in_git.search, self._ignore)
            self._made = ChartTarget(self._kinds(), finder, deployment, next(salts, None)), in_git
        return self._made[0]

    def settled(self, render: Callable[[], list[RenderedApp]]) -> list[RenderedApp]:
        """Renders again for as long as that changes what a chart's lookup finds in Git."""
        for _ in range(_MAX_ROUNDS):
            apps = render()
            if self._made is None or not (stale := self._made[1].learn(_objects(apps))):
                return apps
        for app in apps:
            for release in app.releases:
                if release.id in stale:
                    message = f"{release.id.title} and what it looks up keep changing each other"
                    app.contents = FileContents(problems=[Problem("Cycle", message, Location(release.unit, 1))])
        return apps


def _objects(apps: Sequence[RenderedApp]) -> Iterator[tuple[Manifest, str, ReleaseId | None]]:
    for app in apps:
        releases = {member: release.id for release in app.releases for member in release.members}
        for manifest, location in app.offered:
            yield manifest, app.namespace, releases.get((location, manifest["kind"], manifest["metadata"]["name"]))
