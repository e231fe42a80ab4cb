"""A node of a deploy tree: one deployer, its translation into an App, what it reads and what it renders."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec import Struct, field

from gitops.apps.expansion import RenderedApp
from gitops.apps.spec import App
from gitops.compat.index import Index
from gitops.compat.pruning import Pruning
from gitops.core.reasons import WarningReason
from gitops.deployers.own_repository import OwnRepository
from gitops.deployers.paths import files_of
from gitops.errors import Problem
from gitops.model import Document, GroupKind, InstanceKey, Manifest, Notice, ObjectId
from gitops.sources.build_context import BuildContext, Omission, Omit
from gitops.sources.remote.address import Remote
from gitops.sources.remote.fetch import fetch
from gitops.sources.tree import Tree

# Selects one object. With an empty name it selects a whole kind, and `namespace` may hold a required label.
Query = ObjectId


class Artifact(NamedTuple):
    """A Flux source whose files are filtered or composed, and so differ from those of a repository."""

    key: str  # Equal for artifacts that are built in the same way.
    is_remote: bool  # Opening it needs a fetch.
    open: Callable[[], Tree]
    is_generated: bool = False  # An ArtifactGenerator makes it, so its paths are not those of a repository.


class Translation(Struct):
    """A deployer as an App. An Application has one translation for each of its sources."""

    spec: dict[str, Any] = {}
    pruning: Pruning = field(default_factory=Pruning)
    destination: str = ""  # Empty for the cluster that the deployer is on.
    artifact: Artifact | None = None  # Supplies the files, instead of the source in `spec`.
    depends_on: list[ObjectId] = []
    policy: dict[str, Any] = {}  # The keys of the App's policy. A review goes by `pruning` instead.
    follows_commits: bool = False  # Its chart is built again for each commit, even if its version stays.
    lost: list[str] = []  # The settings that an App cannot express. `init --from` lists them.
    unsupported: list[str] = []  # The ignored fields that could change the rendered objects.


class Provided(NamedTuple):
    """An object that deployers may read, and the node that renders it."""

    id: ObjectId
    document: Document
    provider: InstanceKey


class NodeContext(Struct):
    """Gives one deployer access to files and objects, and tracks everything that it reads."""

    index: Index
    build: BuildContext
    look_up: Callable[[Query], Mapping[ObjectId, Provided]]
    lookups: dict[Query, Mapping[ObjectId, Provided]] = {}
    plugin_inputs: set[str] = set()  # The files and folders that an Argo CD plugin might read if it were run.
    assumed: set[str] = set()  # The files that define Flux sources which it uses, but its cluster does not deploy.
    warnings: list[tuple[str, str]] = []  # Reasons and messages, shown if the change affects the deployer.

    @property
    def repository(self) -> OwnRepository:
        return self.index.repository

    @property
    def tree(self) -> Tree:
        return self.index.tree

    @property
    def objects_read(self) -> list[Provided]:
        return [provided for found in self.lookups.values() for provided in found.values()]

    def find(self, id: ObjectId) -> Manifest | None:
        found = self.lookups.setdefault(id, self.look_up(id)).get(id) if id.name else None
        return found.document.manifest if found else None

    def find_all(self, kind: GroupKind, with_label: str = "") -> dict[ObjectId, Manifest]:
        query = Query(*kind, with_label, "")
        found = self.lookups.setdefault(query, self.look_up(query))
        return {id: provided.document.manifest for id, provided in sorted(found.items())}

    def open(self, url: object, revision: object) -> Tree:
        ref = "" if revision in (None, "HEAD") else str(revision)
        if self.repository.is_own(url) and not self.repository.is_pinned(ref):
            return self.tree
        return fetch(Remote("git", str(url), ref), self.build).tree

    def files_of(self, tree: Tree) -> dict[str, str]:
        return self.index.files if tree is self.tree else files_of(tree)

    def read(self, tree: Tree, path: str) -> bytes:
        self.build.record_reads(tree, [path])
        return tree.read(path)


class Node(Struct):
    key: InstanceKey  # `key.cluster` is the destination.
    id: ObjectId | None  # The deployer's. An entry point may have no deployer.
    document: Document
    context: NodeContext
    translation: Translation = field(default_factory=Translation)
    app: App | None = None
    rendered: RenderedApp | None = None  # None before rendering, and after a failure.
    problem: Problem | None = None
    draft: Sequence[Document] = ()  # The output, kept even if some objects are invalid.
    is_deferred: bool = False  # It needs Helm or a fetch, so it is rendered only on request.
    # The file contents of a leaf: a kustomization that leads to no more files. It is built only if that can matter.
    leaf_inputs: Collection[bytes] | None = None
    omit: Omit = Omit.CHARTS  # What it was rendered without.
    missing: list[ObjectId] = []  # The `substituteFrom` objects that are not in Git.
    chart: str = ""  # The name of the chart that it rendered.
    fingerprint: str = ""  # A digest of all its inputs except files.

    @property
    def kind(self) -> GroupKind | None:
        return self.id.group_kind if self.id else None

    @property
    def files(self) -> set[str]:
        """The files that it reads in this repository."""
        return self.context.build.files

    @property
    def manifests_read(self) -> list[Manifest]:
        """The deployer, and the sources, ConfigMaps and Secrets that it refers to."""
        return [self.document.manifest, *(provided.document.manifest for provided in self.context.objects_read)]

    @property
    def missing_variables(self) -> str:
        sources = ", ".join(map(str, self.missing))
        return f"its variables from {sources} exist only in the cluster, and are not substituted"

    @property
    def documents(self) -> list[Document]:
        return self.rendered.contents.documents if self.rendered else []

    @property
    def omissions(self) -> list[Omission]:
        return self.rendered.omitted if self.rendered else []

    @property
    def undefined_variables(self) -> list[Notice]:
        warnings = self.rendered.contents.warnings if self.rendered else ()
        return [notice for notice in warnings if notice.reason == WarningReason.UNDEFINED_VARIABLE]


def files_read(nodes: Iterable[Node]) -> set[str]:
    return set[str]().union(*(node.files for node in nodes))
