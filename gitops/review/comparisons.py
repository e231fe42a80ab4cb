"""What a review consists of: sets of objects at two commits, and whatever could not be rendered."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from msgspec import Struct

from gitops.apps.expansion import Expansion
from gitops.core.structs import replace
from gitops.errors import Problem
from gitops.model import InstanceKey, Location, Notice, ObjectId, Origin
from gitops.project.cluster_ref import HOME, ClusterRef
from gitops.project.instances import desired_of
from gitops.project.policies import with_policies
from gitops.project.project import Project
from gitops.readers.pruning import Pruning
from gitops.reconcile.changes import Plan, Policy
from gitops.reconcile.desired import Desired
from gitops.reconcile.inventory import Inventory
from gitops.reconcile.schema.kinds import builtin_kinds


class Unrendered(Struct, frozen=True):
    """Something that a review could not render, and so could not compare."""

    problem: Problem
    is_affected: bool  # The change affects it.
    location: Location | None
    files: frozenset[str] = frozenset()  # Its inputs that have changed.
    entry_point: str = ""
    id: ObjectId | None = None  # Set for a deployer.
    is_broken: bool = False  # The change itself makes it fail, here and wherever it is deployed.

    @property
    def cause(self) -> str:
        return self.problem.cause.summary if self.problem.cause else self.problem.message

    @property
    def subject(self) -> str:
        return (self.problem.cause and self.problem.cause.subject) or str(self.id or self.location or "")

    @property
    def message(self) -> str:
        location = self.problem.location
        return f"{location}: {self.problem.message}" if location and location != self.location else self.problem.message


class Comparison(Struct):
    """One set of objects at the base and at the head, which gets one plan."""

    name: str  # Empty unless there are several.
    expansions: tuple[Expansion, Expansion]
    namespace: str  # The head's default.
    base: Desired
    base_problems: list[Problem] = []
    unrendered: list[Unrendered] = []
    cluster_ref: ClusterRef = HOME
    pruning: Mapping[InstanceKey, Pruning] | None = None  # Set if Flux or Argo CD deploys the objects.
    unchecked: set[InstanceKey] = set()  # Apps that cannot be rendered here, and have not changed.
    project: Project | None = None  # The head, if gitops deploys the objects.
    planned: tuple[Policy, Plan] | None = None

    def desired_head(self, inventories: Mapping[InstanceKey, Inventory] | None = None) -> tuple[Desired, list[Problem]]:
        # Reusing the base's graph saves work, but only a base without problems is safe to reuse.
        earlier = replace(self.base, instances=()) if self.pruning is None and not self.base_problems else None
        head, origin = self.expansions[1], Origin("", self.namespace)
        desired, problems = desired_of(head, builtin_kinds(), origin, inventories, earlier, self.cluster_ref)
        instances = [
            replace(instance, state="suspended", problems=()) if instance.key in self.unchecked else instance
            for instance in desired.instances
        ]
        desired = replace(desired, instances=instances)
        if self.project:
            desired = with_policies(desired, self.project, head.layout, inventories or {})
        return desired, problems


class Review(Struct):
    comparisons: list[Comparison] = []
    warnings: list[Notice] = []
    unrendered: list[Unrendered] = []
    # The rest is empty unless Flux or Argo CD deploys the repository.
    has_entry_points: bool = False
    knows_what_is_deployed: bool = False  # Some entry point leads to this repository's files.
    is_mixed: bool = False  # gitops itself may deploy the files that no entry point reads.
    read: set[str] = set()
    inputs: set[str] = set()  # The files in `read` that were used, and not just scanned for manifests.
    read_elsewhere: set[str] = set()  # Read by the entry points and clusters that `--only` leaves out.
    build_inputs: set[str] = set()  # The files of every chart and kustomization.
    invalid: dict[str, Problem] = {}  # The changed files that nothing reads, and that do not load.

    @property
    def own(self) -> list[Comparison]:
        """Those of what gitops deploys. The first has the home cluster's Apps."""
        return [comparison for comparison in self.comparisons if comparison.pruning is None]


def trust(head: Project, remotes: Iterable[str]) -> None:
    """Lets the head send credentials to these remote sources, because the base uses them too."""
    assert isinstance(head.build.trusted, set)
    head.build.trusted.update(remotes)
