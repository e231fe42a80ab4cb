"""Which App runs on which cluster, and what its groups hand down to it. It fetches nothing, and asks no cluster."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from msgspec import Struct

from gitops.apps.declarations import Declarations
from gitops.apps.selector import Selector
from gitops.apps.spec import App, Asset, Catalog, Cluster, Declared
from gitops.apps.spec_parser import filled
from gitops.core.structs import replace
from gitops.core.wording import suggestion
from gitops.errors import Problem
from gitops.model import InstanceKey

DEEPEST = 10


class Placement(Struct, frozen=True):
    key: InstanceKey
    thing: App | Catalog | Asset  # Filled in, and with what it inherits.
    groups: tuple[str, ...] = ()
    is_suspended: bool = False
    depends_on: tuple[str, ...] = ()
    problems: tuple[Problem, ...] = ()
    may_hide: bool = False  # It may own more than can be seen.

    @property
    def lineage(self) -> tuple[str, ...]:
        return (*self.groups, self.key.app)


class Layout(Struct, frozen=True, dict=True):
    declarations: Declarations
    clusters: Mapping[str, Cluster]
    placements: Mapping[InstanceKey, Placement]  # A group comes before its children.
    rollouts: Mapping[str, Mapping[str, int]]  # By App, the step of each cluster that it reaches.
    problems: Sequence[Problem]  # They stop the whole run.
    unmatched: Sequence[App] = ()  # Their selectors match no Cluster.

    @cached_property
    def on_cluster(self) -> dict[str, list[Placement]]:
        """The home cluster's are under no name."""
        found: dict[str, list[Placement]] = {}
        for placement in self.placements.values():
            found.setdefault(placement.key.cluster, []).append(placement)
        return found

    @cached_property
    def catalogs(self) -> dict[str, Catalog]:
        return {catalog.name: catalog for catalog in self.declarations.everything if isinstance(catalog, Catalog)}

    @cached_property
    def _suspended(self) -> set[str]:
        return {app.name for app in self.declarations.everything if isinstance(app, App) and app.suspend}

    def catalogs_on(self, cluster: str) -> dict[str, Catalog]:
        placed = (placement.thing for name in ("", cluster) for placement in self.on_cluster.get(name, ()))
        return self.catalogs | {catalog.name: catalog for catalog in placed if isinstance(catalog, Catalog)}

    def is_unknown(self, key: InstanceKey, groups: Sequence[str]) -> bool:
        """Whether an instance that has no place is only out of sight, in a group that is broken or suspended."""
        owners = (self.placements.get(InstanceKey(group, cluster)) for group in groups for cluster in ("", key.cluster))
        is_hidden = bool(key.cluster and key.cluster not in self.clusters and self.declarations.hiding)
        is_frozen = not self._suspended.isdisjoint((*groups, key.app))
        return (
            is_hidden
            or is_frozen
            or any(placement and (placement.may_hide or placement.is_suspended) for placement in owners)
        )


def lay_out(declarations: Declarations) -> Layout:
    placer = _Placer(declarations, problems=list(declarations.faults.get(None, ())))
    for cluster in (cluster for cluster in declarations.everything if isinstance(cluster, Cluster)):
        if (first := placer.clusters.setdefault(cluster.name, cluster)) is not cluster and first != cluster:
            placer.refuse("Duplicate", f"the Cluster {cluster.name} is also defined at {first.location}", cluster)
    placer.place_children(None, None)
    placer.resolve_dependencies()
    problems = list(dict.fromkeys(placer.problems))
    return Layout(declarations, placer.clusters, placer.placements, placer.rollouts(), problems, placer.unmatched)


class _Placer(Struct):
    declarations: Declarations
    clusters: dict[str, Cluster] = {}
    placements: dict[InstanceKey, Placement] = {}
    problems: list[Problem] = []
    unmatched: list[App] = []
    prefixes: dict[object, InstanceKey] = {}

    def refuse(self, reason: str, message: str, thing: Declared) -> None:
        self.problems.append(Problem(reason, message, thing.location))

    def place_children(self, folder: str | None, parent: Placement | None) -> None:
        here = parent.key.cluster if parent else ""
        for thing in self.declarations.owned.get(folder, ()):
            if isinstance(thing, Catalog):
                published = self._matching(thing.publish_to, here) if thing.publish_to else []
                for cluster in dict.fromkeys([here, *published]):
                    self._add(self._placement(InstanceKey(f"Catalog/{thing.name}", cluster), thing, parent))
            elif isinstance(thing, Asset):
                self._place_asset(thing, here, parent)
            elif isinstance(thing, App):
                clusters = self._matching(thing.clusters, here) if thing.clusters else [here]
                self.unmatched += [] if clusters or here else [thing]
                for cluster in clusters:
                    self._place_app(thing, cluster, parent)

    def resolve_dependencies(self) -> None:
        """To wait for a group is to wait for all that it owns on the same cluster."""
        below: dict[InstanceKey, list[str]] = {}
        for key, placement in self.placements.items():
            for name in placement.lineage:
                below.setdefault(InstanceKey(name, key.cluster), []).append(key.app)
        names = {declared.name for declared in self.declarations.everything if isinstance(declared, App | Asset)}
        for key, placement in self.placements.items():
            awaited = []
            for name in placement.depends_on:
                here = [key.cluster, *([""] if key.cluster and self.clusters[key.cluster].is_home else [])]
                meant = (each for each in (name, f"Asset/{name}") if each != key.app)
                lists = ([app for at in here for app in below.get(InstanceKey(each, at), ())] for each in meant)
                if found := next(filter(None, lists), None):
                    awaited += [name] if name in placement.groups else [other for other in found if other != key.app]
                elif not isinstance(placement.thing, Catalog):
                    placement = self._lacking(placement, name, names - {placement.thing.name})
            self.placements[key] = replace(placement, depends_on=tuple(dict.fromkeys(awaited)))

    def rollouts(self) -> dict[str, dict[str, int]]:
        """A cluster is in the first step that selects it, and else comes last."""
        orders = {
            key.app: other.thing.rollout for key, other in self.placements.items() if isinstance(other.thing, App)
        }
        steps: dict[str, dict[str, int]] = {}
        for key, placement in self.placements.items():
            for name in (name for name in placement.lineage if key.cluster and orders.get(name)):
                selecting = (
                    n for n, step in enumerate(orders[name]) if step.matches(self.clusters[key.cluster].labels)
                )
                steps.setdefault(name, {})[key.cluster] = next(selecting, len(orders[name]))
        return steps

    def _matching(self, selector: Selector, here: str) -> list[str]:
        """A group that is on a cluster keeps its children there."""
        return [
            name for name in ([here] if here else sorted(self.clusters)) if selector.matches(self.clusters[name].labels)
        ]

    def _place_app(self, declared: App, cluster: str, parent: Placement | None) -> None:
        app = filled(declared, self.clusters.get(cluster))
        app, faults = (declared, app) if isinstance(app, list) else (app, [])
        if parent and isinstance(parent.thing, App) and not app.channel:
            app = replace(app, channel=parent.thing.channel)
        placement = self._placement(InstanceKey(app.name, cluster), app, parent)
        folder = app.source.folder
        is_group = folder is not None and not faults
        placement = replace(
            placement,
            is_suspended=placement.is_suspended or app.suspend,
            depends_on=(*placement.depends_on, *app.depends_on),
            problems=(*faults, *(self.declarations.faults.get(folder, ()) if is_group else ())),
            may_hide=bool(faults) or (is_group and folder in self.declarations.hiding),
        )
        if app.name in placement.groups:
            self.refuse("Cycle", f"these groups hold each other in a cycle: {' -> '.join(placement.lineage)}", app)
        elif len(placement.groups) > DEEPEST:
            self.refuse("NestedTooDeep", f"groups nest more than {DEEPEST} deep: {' -> '.join(placement.lineage)}", app)
        elif self._add(placement) and is_group:
            self.place_children(folder, placement)

    def _place_asset(self, declared: Asset, cluster: str, parent: Placement | None) -> None:
        asset = filled(declared, self.clusters.get(cluster))
        asset, faults = (declared, asset) if isinstance(asset, list) else (asset, [])
        placement = self._placement(InstanceKey(f"Asset/{asset.name}", cluster), asset, parent)
        self._add(
            replace(
                placement,
                is_suspended=placement.is_suspended or asset.suspend,
                depends_on=(*placement.depends_on, *asset.depends_on),
                problems=tuple(faults),
            )
        )
        # Each cluster is planned by itself, and cannot see the keys of another's Assets.
        first = self.prefixes.setdefault(
            placement.key if faults else (asset.bucket.place, asset.bucket.prefix), placement.key
        )
        if first.cluster != cluster:
            both = f"the {placement.key.title} and the {first.title}"
            message = f"{both} publish under one prefix. Put ${{cluster.name}} into it"
            self.refuse("Duplicate", message, asset)

    def _placement(self, key: InstanceKey, thing: App | Catalog | Asset, parent: Placement | None) -> Placement:
        if parent is None:
            return Placement(key, thing)
        # A group may wait for a child of its own, and that must not make the children wait for each other.
        own = (
            {declared.name for declared in self._beneath(parent.thing.source.folder, set())}
            if parent.depends_on
            else ()
        )
        return Placement(
            key,
            thing,
            parent.lineage,
            parent.is_suspended,
            tuple(name for name in parent.depends_on if name not in own),
        )

    def _beneath(self, folder: str | None, seen: set[str]) -> Iterator[App | Asset]:
        if folder is not None and folder not in seen:
            seen.add(folder)
            for app in (
                declared for declared in self.declarations.owned.get(folder, ()) if isinstance(declared, App | Asset)
            ):
                yield app
                yield from self._beneath(app.source.folder, seen)

    def _add(self, placement: Placement) -> bool:
        first = self.placements.setdefault(placement.key, placement)
        if first is not placement and (
            first.thing.location != placement.thing.location or first.groups != placement.groups
        ):
            via = f", in the group {first.groups[-1]}" if first.groups else ""
            self.refuse(
                "Duplicate",
                f"the {placement.key.title} is also defined at {first.thing.location}{via}",
                placement.thing,
            )
        return first is placement

    def _lacking(self, placement: Placement, name: str, others: set[str]) -> Placement:
        where = f"on the cluster {placement.key.cluster}" if placement.key.cluster else "on the home cluster"
        message = (
            f"it or its group depends on {name}, which is not {where}"
            if name in others
            else f"there is no other App or Asset {name}.{suggestion(name, others)}"
        )
        problem = Problem("InvalidApp", message, placement.thing.location, None, ("spec", "dependsOn"))
        if name not in others and not placement.groups and not self.declarations.hiding:
            self.problems.append(problem)
        return replace(placement, problems=(*placement.problems, problem))
