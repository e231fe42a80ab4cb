"""`gitops packages`: what the catalogs offer, what is installed from them, and what could be newer."""

from __future__ import annotations

from msgspec import Struct

from gitops.apps.offers import Offer
from gitops.apps.rendered_app import RenderedApp
from gitops.engine import Cycle
from gitops.errors import Problem, SourceError
from gitops.fleet.run import Fleet
from gitops.model import InstanceKey
from gitops.project.inventory_store import InventoryStore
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
    home, project = fleet.home, fleet.home.project
    seen, problems = fleet.survey(_uses)
    reader = project.reader(
        home.target.kinds(), home.cluster, project.expansion(home.target.kinds(), home.cluster).lookup
    )
    listed: dict[tuple[str, str], Listed] = {}
    for name, catalog in sorted(project.layout.catalogs.items()):
        try:
            offers = reader.catalog(name, RenderedApp(None, project.namespace), reader.build).offers
            listed |= {(name, package): Listed(name, package, offers[package]) for package in sorted(offers)}
        except SourceError as error:
            problems.append(Problem(error.reason, str(error), catalog.location))
    for use in (use for _, uses in seen for use in uses):
        package = use.wanted or use.installed
        assert package is not None
        listed.setdefault(
            (package.catalog, package.name), Listed(package.catalog, package.name, Offer({}, {}))
        ).uses.append(use)
    return [package for package in listed.values() if package.uses or not project.only], problems


def _uses(cycle: Cycle) -> list[Use]:
    store = InventoryStore(cycle.destination, cycle.project.options.adopt, to_save=False)
    policy = cycle.policy
    instances = (
        instance
        for instance in cycle.expand(store, is_applying=False).instances
        if policy.chooses(instance.key.cluster, instance.lineage)
    )
    records = store.records.by_instance
    uses = (
        Use(instance.key, records[instance.key].package if instance.key in records else None, instance.package)
        for instance in instances
    )
    return [use for use in uses if use.installed or use.wanted]
