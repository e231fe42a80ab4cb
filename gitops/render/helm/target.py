"""What a chart is rendered for: a cluster that stores releases, a state file, or nothing."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

from msgspec import Struct, field

from gitops.core import threads
from gitops.errors import SourceError, UncheckedError
from gitops.model import Document, InstanceKey, ObjectId
from gitops.reconcile.inventory import Inventory
from gitops.reconcile.releases import ChartRelease, History, ReleaseId, Revision
from gitops.reconcile.schema.kinds import Kinds, builtin_kinds
from gitops.reconcile.target import ReleaseStore, Unreadable
from gitops.render.helm.lookups import ObjectFinder
from gitops.sources.build_context import BuildContext

T = TypeVar("T")
U = TypeVar("U")

_RENDERS_AT_ONCE = min((os.cpu_count() or 1) + 1, 8)


class NotShared(Exception):
    """A render that clusters were to share turns out to depend on the cluster."""


class Deployment(Struct, frozen=True):
    """A project's releases on one cluster, as one run sees them."""

    store: ReleaseStore
    project: str
    record_namespace: str
    inventories: Mapping[InstanceKey, Inventory]
    is_applying: bool
    goes_back: bool = (
        False  # An earlier commit is rendered, and gets the revision that it had, if that is still stored.
    )
    histories: dict[ReleaseId, History | Unreadable] = {}
    lock: threading.Lock = field(default_factory=threading.Lock)

    def history(self, id: ReleaseId) -> History | Unreadable:
        """The first call also reads every release that the inventories list."""
        with self.lock:
            if not self.histories:
                listed = {release.id for inventory in self.inventories.values() for release in inventory.releases}
                self.histories.update(self.store.histories({id, *listed}))
        if id not in self.histories:
            self.histories.update(self.store.histories([id]))
        return self.histories[id]

    def refusal(self, id: ReleaseId, failure: Unreadable) -> SourceError:
        if not failure.is_forbidden:
            return SourceError(f"{id.title} cannot be read: {failure.why}")
        if self.is_applying:
            return _lacks_rights(id, failure.why)
        return UncheckedError(f"its chart needs {id.title}, and this account cannot list Secrets there")

    def check_writable(self, id: ReleaseId) -> None:
        if self.is_applying and (why := self.store.missing_right(id)):
            raise _lacks_rights(id, why)


class ChartTarget(Struct, frozen=True):
    kinds: Kinds = field(default_factory=builtin_kinds)
    finder: ObjectFinder = field(default_factory=ObjectFinder)
    deployment: Deployment | None = None
    seed: str | None = None  # For a state file's stand-ins.
    run: bytes = field(default_factory=lambda: os.urandom(8))  # Keeps real random values to one cluster and run.
    answers_lookups: bool = True
    is_shared: bool = False
    namespace: str = "default"  # The App's.
    app: InstanceKey = field(default_factory=InstanceKey)
    releases: list[ChartRelease] = []  # What has been rendered for this App.
    inputs: set[ObjectId] = set()  # What the charts of this cluster have looked up. A list has no name.

    def claim(self) -> None:
        """Must be called before anything is rendered that could differ between clusters."""
        if self.is_shared:
            raise NotShared

    def map(self, render: Callable[[T], U], items: Sequence[T]) -> list[U]:
        """Rendering for a cluster mostly waits for Helm or for the API server, and so several renders run at once."""
        if self.deployment is None:
            return list(map(render, items))
        return threads.parallel_map(render, items, _RENDERS_AT_ONCE)

    def seed_for(self, release: str, build: BuildContext) -> str | None:
        """For stand-ins. None if random values are to be real."""
        if build.stand_in_salt is not None:
            return f"review {release}"
        return self.seed and f"{self.seed} {release}"

    def add(
        self, id: ReleaseId, unit: str, documents: Iterable[Document], content: str, revision: Revision | None = None
    ) -> None:
        members = frozenset((place, manifest["kind"], manifest["metadata"]["name"]) for manifest, place in documents)
        self.releases.append(ChartRelease(id, unit, members, content, revision))


def _lacks_rights(id: ReleaseId, why: str) -> SourceError:
    rights = f"get, list, create, patch and delete Secrets in the namespace {id.namespace}"
    return SourceError(f"to store {id.title}, this account must be allowed to {rights}. The server says: {why}")
