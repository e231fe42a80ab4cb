"""Where a control loop gets its revisions. The home cluster's loop watches the source, and passes them to the rest."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import Protocol

from gitops.apps.expansion import Expansion
from gitops.core.clock import NEVER, Clock
from gitops.core.structs import replace
from gitops.engine.controller import Controller
from gitops.engine.cycle import Cycle
from gitops.engine.enforcement.work_queue import backoff
from gitops.engine.rollout.settings import content_of
from gitops.errors import GitopsError, InputError, PendingError, Problem, SourceError
from gitops.model import ObjectId
from gitops.project.inventory_store import InventoryStore
from gitops.reconcile.desired import Desired
from gitops.reconcile.instance import Instance
from gitops.rollout.progress import salted

# Runs a render on another thread and returns its result. The control loop repairs drift in the meantime.
Offload = Callable[[Callable[[], Desired]], Desired]


class RevisionSource(Protocol):
    problems: Sequence[Problem]  # Why the latest revision is not the one that is enforced.
    attempted: str  # The commit of the latest revision.
    inputs: Collection[ObjectId]  # The objects that the render read. A change to one repeats it.

    @property
    def expires_at(self) -> float:
        """When the render is repeated anyway, to fetch its remote sources again."""

    def take_expiry(self) -> bool:
        """True once each time that `expires_at` passes."""

    def load(self, store: InventoryStore, even_if_same: bool, offload: Offload) -> tuple[Cycle, Desired] | None:
        """None if there is no new revision, or it does not load."""

    def after_step(self, controller: Controller) -> None: ...

    def report_failure(self, error: GitopsError) -> Sequence[Problem]:
        """Called when the target fails. Returns the error as the user should see it."""


class Expiry:
    """The time of the next render: a remote source may move, and an App that failed may start to work."""

    def __init__(self, clock: Clock) -> None:
        self._clock, self.at, self._failures = clock, NEVER, 0

    def reset(self, expansion: Expansion) -> None:
        has_failed = any(app.placement and app.state == "failed" for app in expansion.apps)
        self._failures = self._failures + 1 if has_failed else 0
        retry = backoff(self._failures + 1) if has_failed else NEVER
        # A list, or a status, that a chart has looked up can change without an event.
        polled = (
            app for app in expansion.apps if app.fetched or app.is_polled or (app.releases and expansion.looked_up)
        )
        self.at = self._clock.monotonic() + min([retry, *(app.interval for app in polled)])

    def take(self) -> bool:
        if is_due := self._clock.monotonic() >= self.at:
            self.at = NEVER
        return is_due


def render_revision(
    cycle: Cycle, store: InventoryStore, earlier: Desired | None, on_expanded: Callable[[Expansion], None]
) -> Desired:
    """After a restart, an App that fails has no last render to enforce, so that is made again from its commit."""
    desired = _rendered(cycle, store, earlier, on_expanded)
    instances = [_as_deployed(instance, cycle, store) or instance for instance in desired.instances]
    if not all(map(operator.is_, instances, desired.instances)):
        with suppress(InputError):
            return _rendered(cycle, store, replace(desired, instances=instances), on_expanded)
    return desired


def _as_deployed(instance: Instance, cycle: Cycle, store: InventoryStore) -> Instance | None:
    """Has only the manifests that the inventory proves to be the deployed ones."""
    inventory = store.inventories.by_instance.get(instance.key)
    is_pending = any(problem.reason == PendingError.reason for problem in instance.problems)
    if instance.state != "failed" or instance.resources or is_pending or not (inventory and inventory.entries):
        return None
    version, earlier = inventory.deployed, cycle.earlier(store)
    with suppress(SourceError):
        if version.commit and (old := earlier.render(instance, version)[1]):
            if not version.digest:
                old = replace(old, resources=tuple(filter(store.inventories.is_as_recorded, old.resources)))
            # Any other content would count as a new rollout.
            if old.resources and version.digest in ("", salted(content_of(old), inventory.salt)):
                return replace(instance, resources=old.resources, payload=old.payload, releases=old.releases)
    resources = tuple(filter(store.inventories.is_as_recorded, earlier.stored_resources(inventory)))
    return replace(instance, resources=resources) if resources else None


def _rendered(
    cycle: Cycle, store: InventoryStore, earlier: Desired | None, on_expanded: Callable[[Expansion], None]
) -> Desired:
    """An unknown kind is looked up again, since the cluster may have begun to serve it."""
    try:
        return cycle.render(store, earlier=earlier, on_expanded=on_expanded)
    except InputError as error:
        if all(problem.reason != "UnknownKind" for problem in error.problems):
            raise
    cycle.target.kinds(refresh=True)
    return cycle.render(store, earlier=earlier, on_expanded=on_expanded)
