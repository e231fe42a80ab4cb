"""A chart's Helm release: what a render wants to have stored, and what a cluster has stored."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from gitops.core.fieldpath import show
from gitops.model import SECRET, Location, Manifest, ObjectId

DEPLOYED, FAILED, SUPERSEDED, UNINSTALLED = "deployed", "failed", "superseded", "uninstalled"
RELEASE_NAME, RELEASE_NAMESPACE = "meta.helm.sh/release-name", "meta.helm.sh/release-namespace"
HELM_SECRET_TYPE, PRIVATE_SECRET_TYPE = "helm.sh/release.v1", "gitops/random-values"
MANAGED_BY = "app.kubernetes.io/managed-by"
_MARK_PATHS = {
    show(("metadata", "labels", MANAGED_BY)),
    *(show(("metadata", "annotations", key)) for key in (RELEASE_NAME, RELEASE_NAMESPACE)),
}
HELM = "(helm)"  # In place of a project's name, for a release that Helm or Flux made.

# Which hooks a revision runs. For a `first` revision that depends on whether its objects are running already.
HookOccasion = Literal["install", "upgrade", "first", "none"]


class ReleaseId(NamedTuple):
    namespace: str
    name: str
    # It only keeps the random values of a kustomization's `helmCharts`, and Helm does not list it.
    is_private: bool = False

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def title(self) -> str:
        return f"the stored random values {self}" if self.is_private else f"the Helm release {self}"

    def secret(self, number: int) -> ObjectId:
        prefix = "gitops.random" if self.is_private else "sh.helm.release.v1"
        return ObjectId(*SECRET, self.namespace, f"{prefix}.{self.name}.v{number}")


class StoredRevision(Struct, frozen=True):
    """What the labels of a revision's Secret say. `helm upgrade` copies our labels to the revision that it makes."""

    number: int
    status: str
    project: str = ""
    token: str = ""
    occasion: str = ""
    version: str = ""  # The Secret's resourceVersion. Empty if it has yet to be created.

    @property
    def is_pending(self) -> bool:
        return self.status.startswith("pending-")

    @property
    def identity(self) -> tuple[int, str]:
        return self.number, self.token


History = Sequence[StoredRevision]  # The oldest comes first.


def project_of(history: History) -> str:
    """A `helm rollback` to a revision from before the adoption makes one without our labels."""
    return next((revision.project for revision in reversed(history) if revision.project), "")


def latest_identity(history: History) -> tuple[int, str] | None:
    return history[-1].identity if history else None


class Revision(Struct, frozen=True, kw_only=True):
    """The revision that a release should be at."""

    number: int
    token: str  # Identifies its content.
    round: str = ""  # Identifies its render. Each hook runs once for it.
    body: bytes = b""  # Empty if the render found it stored.
    is_deployed: bool = False  # When it was rendered, it needed no write at all.
    follows: tuple[int, str] | None = None  # The latest stored revision at the time of the render.
    occasion: HookOccasion = "none"
    description: str = ""
    holder: str = ""  # Another project, or HELM, if the release is not yet this project's.
    reverts: int = 0  # A revision that someone made outside Git, and that this one replaces.
    lost: Mapping[ObjectId, Sequence[str]] = {}  # For each object, the keys whose generated value cannot be kept.
    looked_up: frozenset[ObjectId] = frozenset()  # The objects in Git that its render read.
    # By kind and name, the hooks that only earlier revisions rendered. As in Helm, they stay.
    earlier_hooks: frozenset[tuple[str, str]] = frozenset()
    # With their API versions, the objects that the adopted revision had and this one lacks.
    leftovers: Mapping[ObjectId, str] = {}

    def is_stored_in(self, history: History) -> bool:
        return latest_identity(history) == (self.number, self.token)

    def is_deployed_in(self, history: History) -> bool:
        return self.is_stored_in(history) and history[-1].status == DEPLOYED


class ChartRelease(Struct, frozen=True):
    id: ReleaseId
    unit: str  # The chart or kustomization, as an inventory entry names it.
    members: frozenset[tuple[Location, str, str]]  # The place, kind and name of each of its documents.
    # If two renders of the chart can differ, a digest of its inputs. It then stands for the manifests.
    content: str = ""
    revision: Revision | None = None  # None without a cluster.
    objects: frozenset[ObjectId] = frozenset()  # The members, once the scopes of their kinds are known.

    @property
    def secrets(self) -> tuple[ObjectId, ...]:
        """Those that change when anyone upgrades the release."""
        number = self.revision.number if self.revision else 0
        return tuple(self.id.secret(near) for near in (number - 1, number, number + 1) if number and near)


def with_release_marks(manifest: Manifest, id: ReleaseId) -> Manifest:
    """Adds what Helm adds to each object of a release, other than hooks and the files in `crds/`."""
    meta = manifest["metadata"]
    labels = {**meta.get("labels", {}), MANAGED_BY: "Helm"}
    annotations = {**meta.get("annotations", {}), RELEASE_NAME: id.name, RELEASE_NAMESPACE: id.namespace}
    return {**manifest, "metadata": {**meta, "labels": labels, "annotations": annotations}}


def is_release_mark(path: str) -> bool:
    return path in _MARK_PATHS
