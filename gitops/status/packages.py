"""`gitops packages`: what the catalogs offer, what is installed from them, and what could be newer."""

from __future__ import annotations

from msgspec import Struct

from gitops.apps.catalogs import Offer
from gitops.apps.expansion import RenderedApp
from gitops.engine.cycle import Cycle
from gitops.engine.fleet import Fleet
from gitops.errors import Problem, SourceError
from gitops.model import InstanceKey
from gitops.reconcile.inventory import Package
from gitops.sources.remote.versions import newest


class Use(Struct, frozen=True):
    key: InstanceKey
    installed: Package | None
    wanted: Package | None  # What the next apply would install.


class Listed(Struct, frozen=True):
    catalog: str
    name: str
    offer: Offer
    uses: list[Use] = []

    def upgrade(self, use: Use) -> str | None:
        """The version that its channel or range has moved to, or else a newer one that the catalog has."""
        if use.installed is None:
            return None
        if use.wanted and use.wanted.version != use.installed.version:
            return use.wanted.version
        best = newest("", [*self.offer.versions, use.installed.version])
        return best if best != use.installed.version else None


def packages_of(fleet: Fleet) -> tuple[list[Listed], list[Problem]]:
    project, kinds, cluster = fleet.home.project, fleet.home.target.kinds, fleet.home.cluster
    visited, problems = fleet.visit(_uses)
    reader = project.reader(kinds(), cluster, project.expansion(kinds(), cluster).lookup)
    listed: dict[tuple[str, str], Listed] = {}
    for name, catalog in sorted(project.layout.catalogs.items()):
        try:
            offers = reader.catalog(name, RenderedApp(None, project.namespace), reader.build).offers
            listed |= {(name, package): Listed(name, package, offers[package]) for package in sorted(offers)}
        except SourceError as error:
            problems.append(Problem(error.reason, str(error), catalog.location))
    for use in (use for _, uses in visited for use in uses):
        if package := use.wanted or use.installed:
            key = package.catalog, package.name
            listed.setdefault(key, Listed(*key, Offer({}, {}))).uses.append(use)
    return [package for package in listed.values() if package.uses or not project.only], problems


def _uses(cycle: Cycle) -> list[Use]:
    store, policy = cycle.load_store(), cycle.policy
    installed = {key: inventory.package for key, inventory in store.inventories.by_instance.items()}
    return [
        Use(instance.key, installed.get(instance.key), instance.package)
        for instance in cycle.render(store, is_applying=False).instances
        if policy.chooses(instance.key.cluster, instance.lineage)
    ]
