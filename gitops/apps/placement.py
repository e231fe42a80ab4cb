"""Decides which App runs on which cluster, and what it inherits from its groups. It makes no network calls."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from msgspec import Struct

from gitops.apps.declarations import Declarations
from gitops.apps.spec import App, Asset, Catalog, Cluster, Declared, Deployable, Selector
from gitops.apps.spec_parser import fill_placeholders
from gitops.apps.tenants import tenancy_of, widenings
from gitops.core.reasons import WarningReason
from gitops.core.structs import replace
from gitops.core.wording import suggestion
from gitops.errors import Problem
from gitops.model import InstanceKey
from gitops.reconcile.tenancy import Tenancy

MAX_DEPTH = 10


class Placement(Struct, frozen=True):
    key: InstanceKey
    spec: Deployable  # With its placeholders filled, and with its group's channel.
    groups: tuple[str, ...] = ()
    is_suspended: bool = False
    depends_on: tuple[str, ...] = ()
    problems: tuple[Problem, ...] = ()
    is_incomplete: bool = False  # It is a broken group, which may have more children than were found.
    tenancy: Tenancy | None = None
    # The rest is for an object of Flux or Argo CD.
    keeps_children: bool = False  # It does not prune, so a child that leaves Git stays as it is.
    frozen_by: str = ""  # The suspended App that would have to sync for this one to get a new spec.
    child_waves: Mapping[str, int] = {}

    @property
    def lineage(self) -> tuple[str, ...]:
        return (*self.groups, self.key.app)


class Layout(Struct, dict=True):
    """Where everything in a repository runs. `lay_out` fills it, and nothing changes it afterwards."""

    declarations: Declarations
    clusters: dict[str, Cluster] = {}
    placements: dict[InstanceKey, Placement] = {}  # A group comes before its children.
    problems: list[Problem] = []  # They stop the whole run.
    unmatched: list[App] = []  # Their selectors match no Cluster.
    needs_elsewhere: dict[InstanceKey, tuple[InstanceKey, ...]] = {}  # Dependencies that are on other clusters.
    keeps_deployers: bool = False  # `gitops.yaml` turns pruning off, and the objects of Flux and Argo CD stay too.

    @cached_property
    def on_cluster(self) -> dict[str, list[Placement]]:
        """By cluster name. The home cluster's name is empty."""
        found: dict[str, list[Placement]] = {}
        for placement in self.placements.values():
            found.setdefault(placement.key.cluster, []).append(placement)
        return found

    @cached_property
    def steps(self) -> Mapping[str, Mapping[str, int]]:
        """By App, the rollout step of each of its clusters: the first step that selects it, or else a last one."""
        orders = {key.app: at.spec.rollout.steps for key, at in self.placements.items() if isinstance(at.spec, App)}
        steps: dict[str, dict[str, int]] = {}
        for key, placement in self.placements.items():
            for name in filter(orders.get, placement.lineage if key.cluster else ()):
                matches = [step.matches(self.clusters[key.cluster].labels) for step in orders[name]]
                steps.setdefault(name, {})[key.cluster] = [*matches, True].index(True)
        return steps

    @cached_property
    def needed_elsewhere(self) -> dict[InstanceKey, list[InstanceKey]]:
        found: dict[InstanceKey, list[InstanceKey]] = {}
        for key, needs in sorted(self.needs_elsewhere.items()):
            for other in needs:
                found.setdefault(other, []).append(key)
        return found

    @cached_property
    def catalogs(self) -> dict[str, Catalog]:
        return {catalog.name: catalog for catalog in self.declarations.of_kind(Catalog)}

    @cached_property
    def _suspended(self) -> set[str]:
        return {app.name for app in self.declarations.of_kind(App) if app.suspend}

    def apps_of(self, lineage: Sequence[str], cluster: str) -> list[App]:
        """The specs that an instance gets its settings from, the outermost first.

        Only a native App inherits from its groups.
        """
        return self.groups_of(lineage[-1:] if InstanceKey(lineage[-1]).is_deployer else lineage, cluster)

    def groups_of(self, lineage: Sequence[str], cluster: str) -> list[App]:
        """The specs of an instance and its groups that are in Git, the outermost first."""
        placed = (next(iter(self._candidates(name, cluster)), None) for name in lineage)
        return [placement.spec for placement in placed if placement and isinstance(placement.spec, App)]

    def catalogs_on(self, cluster: str) -> dict[str, Catalog]:
        placed = (placement.spec for name in ("", cluster) for placement in self.on_cluster.get(name, ()))
        return self.catalogs | {catalog.name: catalog for catalog in placed if isinstance(catalog, Catalog)}

    def is_unknown(self, key: InstanceKey, groups: Sequence[str]) -> bool:
        """Whether an instance with no placement may still be in Git: in a broken file, or in a suspended group."""
        if key.cluster and key.cluster not in self.clusters and self.declarations.incomplete:
            return True
        if not self._suspended.isdisjoint((*groups, key.app)):
            return True
        if key.is_deployer and any(other.problems or other.is_suspended for other in self.placed_as(key.app)):
            return True  # Its destination may be unknown.
        owners = [other for group in groups for other in self._candidates(group, key.cluster)]
        if key.is_deployer and any(owner.problems for owner in owners):
            return True  # A parent that fails prunes nothing.
        return any(owner.is_incomplete or owner.is_suspended for owner in owners) or self.is_kept(key, groups)

    def failed_group(self, key: InstanceKey, groups: Sequence[str]) -> Placement | None:
        owner = self.innermost_group(key, groups)
        return owner if owner and owner.problems else None

    def is_kept(self, key: InstanceKey, groups: Sequence[str]) -> bool:
        """Whether an instance has left Git, but the group that it was last in does not prune."""
        owner = self.innermost_group(key, groups)
        return (key.is_deployer and self.keeps_deployers) or (owner is not None and owner.keeps_children)

    def innermost_group(self, key: InstanceKey, groups: Sequence[str]) -> Placement | None:
        """Of those that are still in Git."""
        return next((found for group in reversed(groups) for found in self._candidates(group, key.cluster)), None)

    def placed_as(self, app: str) -> list[Placement]:
        """On any cluster."""
        return [found for name in ("", *self.clusters) if (found := self.placements.get(InstanceKey(app, name)))]

    def _candidates(self, group: str, cluster: str) -> list[Placement]:
        """A native group is on its child's cluster, or on the home cluster. An object of Flux may be on any."""
        if InstanceKey(group).is_deployer:
            return self.placed_as(group)
        return [found for name in (cluster, "") if (found := self.placements.get(InstanceKey(group, name)))]


def lay_out(declarations: Declarations) -> Layout:
    layout = Layout(declarations, problems=list(dict.fromkeys(declarations.problems.get(None, ()))))
    placer = _Placer(layout)
    for cluster in declarations.of_kind(Cluster):
        if (first := layout.clusters.setdefault(cluster.name, cluster)) != cluster:
            placer.refuse("Duplicate", f"the Cluster {cluster.name} is also defined at {first.location}", cluster)
    placer.place_children(None, None)
    # A group's child is offered each of the group's clusters in turn, and one is enough.
    placed = {key.app for key in placer.layout.placements}
    placer.layout.unmatched[:] = [spec for spec in placer.layout.unmatched if spec.name not in placed]
    placer.resolve_dependencies()
    _keep_with_tenants(layout)
    return layout


def _with_tenancy(placement: Placement, app: App, parent: Placement | None) -> Placement:
    """A tenant's child has the namespace and the SOPS keys of its group, unless it names others."""
    if not (parent and parent.tenancy and isinstance(group := parent.spec, App)):
        return replace(placement, tenancy=tenancy_of(app, None))
    keys = group.decryption.secret
    keys = keys and replace(keys, namespace=keys.namespace or group.namespace or "")
    decryption = app.decryption if app.decryption.secret else replace(app.decryption, secret=keys)
    app = replace(app, namespace=app.namespace or group.namespace, decryption=decryption)
    problems = [
        Problem(WarningReason.NOT_ALLOWED, f"its {key} is not allowed: {why}", app.location, None, ("spec", key))
        for key, why in widenings(app, parent.tenancy, keys, bool(parent.key.cluster))
    ]
    tenancy = tenancy_of(app, parent.tenancy)
    return replace(placement, spec=app, tenancy=tenancy, problems=(*placement.problems, *problems))


def _keep_with_tenants(layout: Layout) -> None:
    """An error in a tenant's specs fails that tenant, and does not stop the run."""
    for problem in list(layout.problems):
        tenant = layout.declarations.tenants.of(problem.location.file) if problem.location else None
        if tenant:
            for placement in layout.placed_as(tenant.name):
                failed = replace(placement, problems=(*placement.problems, problem), is_incomplete=True)
                layout.placements[placement.key] = failed
                layout.problems[:] = [other for other in layout.problems if other is not problem]


class _Placer(Struct):
    layout: Layout
    prefixes: dict[object, InstanceKey] = {}  # By bucket and prefix, the first Asset that publishes there.

    def refuse(self, reason: str, message: str, spec: Declared, field: tuple[str, ...] = ()) -> None:
        if (problem := Problem(reason, message, spec.location, None, field)) not in self.layout.problems:
            self.layout.problems.append(problem)

    def place_children(self, folder: str | None, parent: Placement | None) -> None:
        here = parent.key.cluster if parent else ""
        for spec in self.layout.declarations.owned.get(folder, ()):
            if isinstance(spec, Catalog):
                published = self._matching(spec.publish_to, here) if spec.publish_to else []
                for cluster in dict.fromkeys([here, *published]):
                    self._add(self._placement(spec, cluster, parent))
            elif isinstance(spec, Asset):
                self._add(placement := self._placement(spec, here, parent))
                self._check_prefix(placement)
            elif isinstance(spec, App):
                is_confined = parent and parent.tenancy and not here  # It is then refused where it is.
                clusters = self._matching(spec.clusters, here) if spec.clusters and not is_confined else [here]
                self.layout.unmatched += [] if clusters or spec in self.layout.unmatched else [spec]
                for cluster in clusters:
                    self._place_app(spec, cluster, parent)

    def resolve_dependencies(self) -> None:
        """Turns the names in `dependsOn` into instances. A group stands for all its members on the same cluster."""
        layout, members = self.layout, dict[InstanceKey, list[str]]()
        for key, placement in layout.placements.items():
            for name in placement.lineage:
                members.setdefault(InstanceKey(name, key.cluster), []).append(key.app)
        for key, placement in layout.placements.items():
            clusters = [key.cluster, ""] if key.cluster and layout.clusters[key.cluster].is_home else [key.cluster]
            awaited = []
            for name in placement.depends_on:
                candidates = (candidate for candidate in (name, f"Asset/{name}") if candidate != key.app)
                matches = ([app for at in clusters for app in members.get(InstanceKey(c, at), ())] for c in candidates)
                if found := next(filter(None, matches), None):
                    awaited += [name] if name in placement.groups else [app for app in found if app != key.app]
                elif not isinstance(placement.spec, Catalog):
                    placement = self._with_missing_dependency(placement, name)
            layout.placements[key] = replace(placement, depends_on=tuple(dict.fromkeys(awaited)))

    def _matching(self, selector: Selector, here: str) -> list[str]:
        """The children of a group that is on a cluster stay on that cluster."""
        clusters = self.layout.clusters
        return [name for name in ([here] if here else sorted(clusters)) if selector.matches(clusters[name].labels)]

    def _placement(self, declared: Deployable, cluster: str, parent: Placement | None) -> Placement:
        spec, problems = fill_placeholders(declared, self.layout.clusters.get(cluster))
        placement = Placement(spec.key_on(cluster), spec, (), spec.suspend, spec.depends_on, tuple(problems))
        if isinstance(spec, App):
            placement = _with_tenancy(placement, spec, parent)
            spec = placement.spec
        if parent is None:
            return placement
        if isinstance(spec, App) and isinstance(parent.spec, App):
            spec = replace(spec, channel=spec.channel or parent.spec.channel)
        # A group may wait for one of its own children. That must not make the children wait for each other.
        children = set(self._descendants(parent.spec.folders, set())) if parent.depends_on else ()
        inherited = (name for name in parent.depends_on if name not in children)
        return replace(
            placement,
            spec=spec,
            groups=parent.lineage,
            is_suspended=parent.is_suspended or spec.suspend,
            depends_on=(*inherited, *spec.depends_on),
        )

    def _place_app(self, app: App, cluster: str, parent: Placement | None) -> None:
        placement, declarations = self._placement(app, cluster, parent), self.layout.declarations
        folders = [] if placement.problems else placement.spec.folders
        if placement.problems:
            placement = replace(placement, is_incomplete=True)
        else:
            problems = tuple(problem for folder in folders for problem in declarations.problems.get(folder, ()))
            is_incomplete = not declarations.incomplete.isdisjoint(folders)
            placement = replace(placement, problems=problems, is_incomplete=is_incomplete)
        path = " -> ".join(placement.lineage)
        if app.name in placement.groups:
            self.refuse("Cycle", f"these groups hold each other in a cycle: {path}", app)
        elif len(placement.groups) > MAX_DEPTH:
            self.refuse("NestedTooDeep", f"groups nest more than {MAX_DEPTH} deep: {path}", app)
        elif self._add(placement):
            for folder in folders:
                self.place_children(folder, placement)

    def _check_prefix(self, placement: Placement) -> None:
        """Each cluster is planned separately, so its plan cannot see the keys of another cluster's Assets."""
        asset, key = placement.spec, placement.key
        if isinstance(asset, Asset) and not placement.problems:
            first = self.prefixes.setdefault(asset.bucket.key(""), key)
            if first.cluster != key.cluster:
                both = f"the {key.title} and the {first.title}"
                self.refuse("Duplicate", f"{both} publish under one prefix. Put ${{cluster.name}} into it", asset)

    def _descendants(self, folders: Sequence[str], visited: set[str]) -> Iterator[str]:
        for folder in folders:
            if folder in visited:
                continue
            visited.add(folder)
            for spec in self.layout.declarations.owned.get(folder, ()):
                if isinstance(spec, App | Asset):
                    yield spec.name
                    yield from self._descendants(spec.folders, visited)

    def _add(self, placement: Placement) -> bool:
        """Returns whether it is the first with its key."""
        first = self.layout.placements.setdefault(placement.key, placement)
        if (first.spec.location, first.groups) != (placement.spec.location, placement.groups):
            group = f", in the group {first.groups[-1]}" if first.groups else ""
            message = f"the {placement.key.title} is also defined at {first.spec.location}{group}"
            if first.tenancy and placement.tenancy and first.groups and placement.groups:
                self._fail_namesakes(first, placement, Problem("Duplicate", message, placement.spec.location))
            else:
                self.refuse("Duplicate", message, placement.spec)
        return first is placement

    def _fail_namesakes(self, first: Placement, second: Placement, problem: Problem) -> None:
        """Neither group fails, and neither prunes a child that it may still have."""
        placements = self.layout.placements
        placements[first.key] = replace(first, problems=(*first.problems, problem), is_incomplete=True)
        if group := self.layout.innermost_group(second.key, second.groups):
            placements[group.key] = replace(group, is_incomplete=True)

    def _with_missing_dependency(self, placement: Placement, name: str) -> Placement:
        declarations, field = self.layout.declarations, ("spec", "dependsOn")
        others = {spec.name for kind in (App, Asset) for spec in declarations.of_kind(kind)} - {placement.spec.name}
        if name in others:
            where = f"on the cluster {placement.key.cluster}" if placement.key.cluster else "on the home cluster"
            message = f"it or its group depends on {name}, which is not {where}"
        else:
            message = f"there is no other App or Asset {name}.{suggestion(name, others)}"
            if not placement.groups and not declarations.incomplete:
                self.refuse("InvalidApp", message, placement.spec, field)
        problem = Problem("InvalidApp", message, placement.spec.location, None, field)
        return replace(placement, problems=(*placement.problems, problem))
