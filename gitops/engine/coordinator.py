"""Works out how each cluster of a fleet depends on the others, for one revision. `apply` and `watch` both use it."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from functools import partial

from gitops.apps.expansion import Expansion
from gitops.core.structs import replace
from gitops.core.wording import listed
from gitops.engine.cluster_identities import HOME_IDENTITY
from gitops.engine.cycle import Cycle
from gitops.engine.expansion import origin_of
from gitops.engine.registry import ClusterRegistry, Reassignment, SharedRevision
from gitops.engine.rollout.step_checks import find_obstacle
from gitops.errors import GitopsError, InputError, LockedError, OlderCommitError, Problem
from gitops.events import Listener, silent
from gitops.inventory.cluster_records import AppRef
from gitops.model import InstanceKey, ObjectId
from gitops.project.cluster_ref import ClusterRef, FleetConstraints
from gitops.project.destination import Destination
from gitops.project.instances import abandoned_folders
from gitops.project.inventory_store import InventoryStore
from gitops.reconcile.changes import Policy
from gitops.reconcile.health.app_status import AppStatus, Phase, app_status_of
from gitops.rollout.progress import Failure
from gitops.rollout.steps import Obstacle, Steps


class Coordinator:
    def __init__(
        self, home: Cycle, registry: ClusterRegistry, revision: SharedRevision, statuses: dict[str, list[AppStatus]]
    ) -> None:
        """`statuses` is by cluster. A watcher passes the same dict from one revision to the next."""
        self.home, self.registry, self.revision, self._statuses = home, registry, revision, statuses
        self._placements = revision.layout.placements if revision.layout else {}
        numbers, needs = (revision.layout.steps, revision.layout.needs_elsewhere) if revision.layout else ({}, {})
        self.steps = Steps({**self._steps_of_removed(), **numbers}, needs, self._find_obstacle, home.clock)
        self.assumed_done: Collection[str] = ()  # The identities of the clusters whose deletes a diff assumes to pass.
        self.waits_for_moves = not revision.project.options.allow_delete
        self.instances_of: dict[str, list[InstanceKey]] = {}  # By App.
        for key in self._placements:
            if key.is_app or key.is_deployer:
                self.instances_of.setdefault(key.app, []).append(key)
        # Object counts by cluster identity, for the mass-delete guard.
        self._removed = {key: sum(app.objects for app in self.removed_from(key)) for key in registry.records}
        self._total = {key: sum(app.objects for app in registry.apps_on(key)) for key in registry.records}

    def clusters(self) -> list[ClusterRef]:
        return self.registry.clusters(self.revision)

    def cluster_of(self, key: InstanceKey) -> ClusterRef | None:
        """None if that cluster has left Git, and has no Apps left."""
        return next((cluster for cluster in self.clusters() if key.cluster in cluster.places), None)

    def clusters_to_visit(self) -> list[ClusterRef]:
        """A new Cluster that --only leaves out is still identified, if a chosen one may have been renamed to it."""
        clusters = self.clusters()
        chosen = {cluster.key for cluster in clusters if self.is_chosen(cluster)}
        may_be_renamed = any(cluster.former for cluster in clusters if cluster.key in chosen)
        return [cluster for cluster in clusters if cluster.key in chosen or (may_be_renamed and not cluster.identity)]

    def is_chosen(self, cluster: ClusterRef) -> bool:
        """Whether --only selects anything on this cluster."""
        only, layout = self.revision.project.only, self.revision.layout
        if not only or (cluster.is_home and any(not key.cluster for key in only)):
            return True
        placed = (placement for name in cluster.names if layout for placement in layout.on_cluster.get(name, ()))
        policy = Policy("", only=only)
        in_git = (policy.chooses(placement.key.cluster, placement.lineage) for placement in placed)
        recorded = (policy.chooses(app.cluster, app.lineage) for app in self.registry.apps_on(cluster.identity))
        return any(in_git) or any(recorded)

    def connect(self, cluster: ClusterRef, listener: Listener) -> Cycle:
        """Raises Reassignment, or the error that makes the cluster unreachable."""
        return self.cycle_for(cluster, self.registry.connect(cluster, self.revision), listener)

    def cycle_for(self, cluster: ClusterRef, destination: Destination, listener: Listener) -> Cycle:
        cycle = replace(self.home, destination=destination, listener=listener, cluster_ref=cluster, steps=self.steps)
        home, layout = (None, None) if cluster.is_home else (self.revision.home, self.revision.layout)
        return replace(cycle, home=home, layout=layout, constraints=partial(self.constraints, cluster))

    def constraints(self, cluster: ClusterRef) -> FleetConstraints:
        removed = sum(self._removed.values()) - self._removed.get(cluster.identity, 0)
        total = sum(self._total.values()) - self._total.get(cluster.identity, 0)
        moving = self.pending_moves(cluster)
        needed = moving | (self.needed_at_home() if cluster.is_home else {})
        children = list(self._group_children(cluster)) if cluster.is_home else []
        waiting, counts = self.steps.waiting(cluster.places), (removed, total)
        return FleetConstraints(waiting, needed, counts, children, self.failures(), moving, self.registry.all_apps)

    def failures(self) -> dict[str, list[Failure]]:
        found: dict[str, list[Failure]] = {}
        for app in self.registry.all_apps():
            if app.failure:
                found.setdefault(app.app, []).append(app.failure)
        return found

    def pending_moves(self, cluster: ClusterRef) -> dict[ObjectId | str, str]:
        """An App that moves to other clusters stays here until it is Ready on one, so that it always runs somewhere."""
        if not self.waits_for_moves:
            return {}
        here = {"", *cluster.names}
        apps = self.instances_of if cluster.is_home else {app.app for app in self.removed_from(cluster.identity)}
        moving = {
            app: keys
            for app in apps
            if (keys := self.instances_of.get(app)) and here.isdisjoint(key.cluster for key in keys)
        }
        arrived = {app.key for app in self.registry.all_apps() if app.has_arrived} if moving else set()
        return {
            app: f"it stays until {listed(keys, 3)} is applied. To delete it first, pass --allow-delete."
            for app, keys in moving.items()
            if arrived.isdisjoint(keys)
        }

    def needed_at_home(self) -> dict[ObjectId | str, str]:
        """The kubeconfig Secrets and groups that the home cluster must keep for other clusters, with the reason."""
        needed: dict[ObjectId | str, str] = {}
        for record in self.registry.records.values():
            if record.identity == HOME_IDENTITY:
                continue
            is_done = record.identity in self.assumed_done
            for name, address in record.addresses.items():
                if address.secret_id and (not is_done or self.revision.addresses.get(name) == address):
                    needed[address.secret_id] = f"it is the kubeconfig of the Cluster {name}, which still has Apps."
            if not is_done:
                for app in self.removed_from(record.identity):
                    needed |= dict.fromkeys(app.groups, f"its group waits for {app.key.title} to be deleted.")
        return needed

    def removed_from(self, identity: str) -> list[AppRef]:
        """The Apps that are recorded on a cluster, and that Git no longer places there."""
        layout = self.revision.layout
        unplaced = (app for app in self.registry.apps_on(identity) if app.key not in self._placements)
        known = (app for app in unplaced if not (layout and layout.is_unknown(app.key, app.groups)))
        return [app for app in known if not self._is_extra_of_placed_group(app)]

    def report_status(self, cluster: ClusterRef, store: InventoryStore) -> None:
        self._statuses[cluster.key] = [
            app_status_of(inventory)
            for inventory in store.inventories.by_instance.values()
            if inventory.cluster and (inventory.is_stored or inventory.key in self._placements)
        ]

    def report_failure(self, cluster: ClusterRef, error: GitopsError) -> tuple[list[Problem], list[AppStatus]]:
        """Returns the error as the user should see it, and the resulting status of the cluster's Apps."""
        name = cluster.name or "home"
        removed = self.removed_from(cluster.identity) if cluster.names else self.registry.apps_on(cluster.identity)
        problems = [replace(problem, message=f"Cluster {name}: {problem.message}") for problem in error.problems]
        if removed and not isinstance(error, LockedError | InputError | OlderCommitError):
            subject = name if not cluster.names or len(removed) > 1 else removed[0].key
            message = f"{listed([app.key for app in removed], 5)} stays Deleting until its cluster can be reached."
            problems.append(Problem("StillDeleting", f"{message} To give up on it, run: gitops forget {subject}"))
        placed = (placement for key, placement in self._placements.items() if key.cluster in cluster.names)
        statuses = [AppStatus(app.key, app.groups, Phase.ERROR, problems[0].message) for app in placed]
        statuses += [AppStatus(app.key, app.groups, Phase.DELETING, problems[0].message) for app in removed]
        self._statuses[cluster.key] = statuses
        return problems, statuses

    @property
    def reported(self) -> list[AppStatus]:
        """After a read-only visit, these are the Apps on unreachable clusters."""
        return [status for statuses in self._statuses.values() for status in statuses]

    def _group_children(self, home: ClusterRef) -> Iterator[AppStatus]:
        """A child with no report yet counts as Processing, unless --only or sharding may leave it to another run."""
        known = {status.key: status for key, found in list(self._statuses.items()) if key for status in found}
        recorded = {app.key for app in self.registry.all_apps()}
        for key, status in known.items():
            if status.groups and (key in self._placements or key in recorded):
                yield status
        options = self.revision.project.options
        if not options.only and options.shard[1] <= 1:
            for key, placement in self._placements.items():
                is_remote = key.cluster and key.cluster not in home.names
                if is_remote and placement.groups and key not in known and not placement.is_suspended:
                    yield AppStatus(key, placement.groups, Phase.PROCESSING)

    def _is_extra_of_placed_group(self, app: AppRef) -> bool:
        groups = [name.removeprefix("Extras/") for name in app.lineage if name.startswith("Extras/")]
        return any(InstanceKey(group, app.cluster) in self._placements for group in groups)

    def _steps_of_removed(self) -> dict[str, dict[str, int]]:
        """An App that has left Git is deleted in the order in which it was deployed."""
        layout, numbers = self.revision.layout, dict[str, dict[str, int]]()
        for app in self.registry.all_apps():
            for name, step in app.steps.items():
                if layout and not layout.placed_as(name):
                    numbers.setdefault(name, {})[app.cluster] = step
        return numbers

    def _find_obstacle(self, key: InstanceKey) -> Obstacle | None:
        try:
            cluster = self.cluster_of(key)
            return find_obstacle(self.connect(cluster, silent), key) if cluster else None
        except GitopsError as error:
            return Obstacle(str(error), is_permanent=True)
        except Reassignment:
            return Obstacle("its cluster has only just been identified")


def revision_of(home: Cycle, expansion: Expansion, registry: ClusterRegistry) -> SharedRevision:
    project = home.project
    origin = origin_of(project, home.destination.state_file)
    records = (record for record in registry.records.values() if record.origin.reads_same_files(origin))
    project.refuse(abandoned_folders(expansion, (app for record in records for app in record.app_refs)))
    return SharedRevision(project, expansion.layout, expansion.lookup, origin)
