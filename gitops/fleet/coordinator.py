"""What the clusters' cycles know of each other during one revision."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from functools import partial

from gitops.apps.expansion import Expansion
from gitops.core.structs import replace
from gitops.core.wording import listed
from gitops.engine import Cycle
from gitops.errors import GitopsError, InputError, LockedError, OlderCommitError, Problem
from gitops.events import Listener, silent
from gitops.fleet.cluster_identities import HOME_IDENTITY
from gitops.fleet.registry import ClusterRegistry, SharedRevision
from gitops.fleet.rollout import Rollouts
from gitops.inventory.cluster_records import AppRef, ClusterRecord
from gitops.model import InstanceKey, ObjectId
from gitops.project import provenance
from gitops.project.boundaries import abandoned_folders
from gitops.project.cluster_ref import ClusterRef, FleetConstraints
from gitops.project.destination import Destination
from gitops.reconcile.health.app_status import AppStatus, app_status_of
from gitops.reconcile.inventory import Inventory


class Coordinator:
    def __init__(
        self, home: Cycle, registry: ClusterRegistry, revision: SharedRevision, statuses: dict[str, list[AppStatus]]
    ) -> None:
        """`statuses` is by cluster, and may be from the previous revision."""
        self.home, self.registry, self.revision, self._statuses = home, registry, revision, statuses
        self._placements = revision.layout.placements if revision.layout else {}
        self.rollouts = Rollouts(revision.layout.rollouts if revision.layout else {}, self._cycle_on)
        self.cleared: Collection[str] = ()  # The identities of the clusters that a diff takes to be done with.
        self.spares_moves = not revision.project.options.allow_delete  # A diff takes every move to succeed.
        self.places: dict[str, list[InstanceKey]] = {}  # By App.
        for key in (key for key in self._placements if key.is_app):
            self.places.setdefault(key.app, []).append(key)
        self._sizes = {key: self._size(cluster_record) for key, cluster_record in registry.cluster_records.items()}
        self._whole = (sum(going for going, _ in self._sizes.values()), sum(all_ for _, all_ in self._sizes.values()))

    def cluster_refs(self) -> list[ClusterRef]:
        return self.registry.cluster_refs(self.revision)

    def cycle(self, cluster_ref: ClusterRef, listener: Listener) -> Cycle:
        """Raises Reseated, or why the cluster cannot be reached."""
        return self.cycle_at(cluster_ref, self.registry.reach(cluster_ref, self.revision), listener)

    def cycle_at(self, cluster_ref: ClusterRef, destination: Destination, listener: Listener) -> Cycle:
        return replace(
            self.home,
            destination=destination,
            listener=listener,
            cluster_ref=cluster_ref,
            home=None if cluster_ref.is_home else self.revision.home,
            constraints=partial(self.constraints, cluster_ref),
        )

    def constraints(self, cluster_ref: ClusterRef) -> FleetConstraints:
        going, size = self._sizes.get(cluster_ref.identity, (0, 0))
        elsewhere = self._whole[0] - going, self._whole[1] - size
        constraints = FleetConstraints(self.rollouts.waiting(cluster_ref.names), self.moves(cluster_ref), elsewhere)
        if not cluster_ref.is_home:
            return constraints
        return replace(
            constraints, pinned={**constraints.pinned, **self.pins()}, statuses=list(self._children(cluster_ref))
        )

    def moves(self, cluster_ref: ClusterRef) -> dict[ObjectId | str, str]:
        """An App that leaves this cluster for others stays until it has arrived on one, so that it runs somewhere."""
        if not self.spares_moves:
            return {}
        cluster_record, here = self.registry.cluster_records.get(cluster_ref.identity), {"", *cluster_ref.names}
        leaving = self.places if cluster_ref.is_home else {app_ref.app for app_ref in self.leaving(cluster_record)}
        bound_for = {
            app: places
            for app in leaving
            if (places := self.places.get(app)) and here.isdisjoint(key.cluster for key in places)
        }
        cluster_records = self.registry.cluster_records.values() if bound_for else ()
        arrived = {app_ref.key for other in cluster_records for app_ref in other.app_refs if app_ref.has_arrived}
        return {
            app: f"it stays until {listed(places, 3)} is applied. To delete it first, pass --allow-delete."
            for app, places in bound_for.items()
            if arrived.isdisjoint(places)
        }

    def pins(self) -> dict[ObjectId | str, str]:
        """What the home cluster has to keep for the others' sake."""
        pins: dict[ObjectId | str, str] = {}
        for cluster_record in (
            cluster_record
            for cluster_record in self.registry.cluster_records.values()
            if cluster_record.identity != HOME_IDENTITY
        ):
            is_cleared = cluster_record.identity in self.cleared
            for name, address in cluster_record.addresses.items():
                if address.secret_id and (not is_cleared or self.revision.addresses.get(name) == address):
                    pins[address.secret_id] = f"the Cluster {name} still has instances, and is reached through it."
            for app_ref in () if is_cleared else self.leaving(cluster_record):
                pins |= dict.fromkeys(app_ref.groups, f"its group waits for {app_ref.key.title} to go.")
        return pins

    def leaving(self, cluster_record: ClusterRecord | None) -> list[AppRef]:
        layout = self.revision.layout
        unplaced = (
            app_ref
            for app_ref in (cluster_record.app_refs if cluster_record else ())
            if app_ref.key not in self._placements
        )
        return [
            app_ref
            for app_ref in unplaced
            if not self._is_extra_of_a_group(app_ref)
            and not (layout and layout.is_unknown(app_ref.key, app_ref.groups))
        ]

    def tell(self, cluster_ref: ClusterRef, records: Iterable[Inventory]) -> None:
        self._statuses[cluster_ref.key] = [
            app_status_of(record)
            for record in records
            if record.cluster and (record.is_stored or record.key in self._placements)
        ]

    def tell_failure(self, cluster_ref: ClusterRef, error: GitopsError) -> tuple[list[Problem], list[AppStatus]]:
        """Gives the error as the user is to see it, and what it makes of the cluster's instances."""
        name, cluster_record = cluster_ref.name or "home", self.registry.cluster_records.get(cluster_ref.identity)
        leaving = (
            self.leaving(cluster_record)
            if cluster_ref.names
            else list(cluster_record.app_refs if cluster_record else ())
        )
        problems = [replace(problem, message=f"Cluster {name}: {problem.message}") for problem in error.problems]
        if leaving and not isinstance(error, LockedError | InputError | OlderCommitError):
            what = name if not cluster_ref.names or len(leaving) > 1 else leaving[0].key
            message = (
                f"{listed([app_ref.key for app_ref in leaving], 5)} stays Deleting until its cluster can be reached."
            )
            problems.append(Problem("StillDeleting", f"{message} To give up on it, run: gitops forget {what}"))
        cause = problems[0].message
        statuses = [
            AppStatus(key, placement.groups, "Error", cause)
            for key, placement in self._placements.items()
            if key.cluster in cluster_ref.names
        ]
        statuses += [AppStatus(app_ref.key, app_ref.groups, "Deleting", cause) for app_ref in leaving]
        self._statuses[cluster_ref.key] = statuses
        return problems, statuses

    @property
    def unreached(self) -> list[AppStatus]:
        """After a survey, which tells of nothing else."""
        return [app_status for found in self._statuses.values() for app_status in found]

    def _children(self, home: ClusterRef) -> Iterator[AppStatus]:
        """What has not been heard of is on its way, unless it is not this run's to hear of."""
        options = self.revision.project.options
        known = {
            app_status.key: app_status
            for cluster_ref, found in list(self._statuses.items())
            if cluster_ref
            for app_status in found
        }
        listed_ = {
            app_ref.key
            for cluster_record in self.registry.cluster_records.values()
            for app_ref in cluster_record.app_refs
        }
        yield from (
            app_status
            for key, app_status in known.items()
            if app_status.groups and (key in self._placements or key in listed_)
        )
        for key, placement in () if options.only or options.shard[1] > 1 else self._placements.items():
            if (
                placement.groups
                and key.cluster
                and key.cluster not in home.names
                and key not in known
                and not placement.is_suspended
            ):
                yield AppStatus(key, placement.groups, "Processing")

    def _is_extra_of_a_group(self, app_ref: AppRef) -> bool:
        groups = [name.removeprefix("Extras/") for name in (*app_ref.groups, app_ref.app) if name.startswith("Extras/")]
        return any(InstanceKey(group, app_ref.cluster) in self._placements for group in groups)

    def _size(self, cluster_record: ClusterRecord) -> tuple[int, int]:
        return sum(app_ref.objects for app_ref in self.leaving(cluster_record)), sum(
            app_ref.objects for app_ref in cluster_record.app_refs
        )

    def _cycle_on(self, cluster: str) -> Cycle:
        return self.cycle(
            next(cluster_ref for cluster_ref in self.cluster_refs() if cluster in cluster_ref.names), silent
        )


def revision_of(home: Cycle, expansion: Expansion, registry: ClusterRegistry) -> SharedRevision:
    project = home.project
    origin = provenance.origin_of(project, home.destination.state_file, None)
    cluster_records = (
        cluster_record
        for cluster_record in registry.cluster_records.values()
        if cluster_record.origin.reads_same_files(origin)
    )
    project.refuse(
        abandoned_folders(
            expansion, (app_ref for cluster_record in cluster_records for app_ref in cluster_record.app_refs)
        )
    )
    return SharedRevision(project, project.layout, expansion.lookup, origin)
