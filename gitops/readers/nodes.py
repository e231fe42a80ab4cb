"""A node of a deploy tree: one deployer, its translation into an App, what it reads and what it renders."""

# ruff: noqa: RUF012 (msgspec copies mutable defaults)
from __future__ import annotations

import shlex
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from msgspec import Struct, field

from gitops.apps.expander import Inputs
from gitops.apps.expansion import RenderedApp, offered_by
from gitops.apps.source_spec import AppSource, DataRef
from gitops.apps.source_trees import login_for
from gitops.apps.spec import App
from gitops.apps.values import Lookup
from gitops.core.fieldpath import Steps, show
from gitops.core.network import without_credentials
from gitops.core.reasons import WarningReason
from gitops.errors import Problem
from gitops.model import Document, GroupKind, InstanceKey, Manifest, Notice, ObjectId
from gitops.readers.flux.tenants import is_tenant
from gitops.readers.index import Index, Purpose
from gitops.readers.leaves import Leaf
from gitops.readers.objects import section
from gitops.readers.own_repository import OwnRepository
from gitops.readers.paths import files_of
from gitops.readers.pruning import Pruning
from gitops.reconcile.tenancy import Tenancy
from gitops.sources.build_context import BuildContext, Omission, Omit
from gitops.sources.remote.address import Remote
from gitops.sources.remote.fetch import fetch
from gitops.sources.tree import Tree

ListLive = Callable[[GroupKind, str], list[Manifest]]  # Takes a namespace too.


class Refusal(NamedTuple):
    """A setting that no App can express, or a guess. A deploy fails for it, and a conversion lists it."""

    what: str
    remedy: str
    field: Steps = ()
    document: Document | None = None  # The object that has the field, if that is not the deployer.
    reason: str = ""  # Set if the tool would not accept it either. `remedy` then says what is wrong.


class Artifact(NamedTuple):
    """A Flux source whose files are filtered or composed, and so differ from those of a repository."""

    key: str  # Equal for artifacts that are built in the same way.
    is_remote: bool  # Opening it needs a fetch.
    open: Callable[[], Tree]
    is_generated: bool = False  # An ArtifactGenerator makes it, so its paths are not those of a repository.


class Translation(Struct):
    """A deployer as an App."""

    spec: dict[str, Any] = {}  # The keys that decide which objects it renders.
    policy: dict[str, Any] = {}  # Its other keys.
    pruning: Pruning = field(default_factory=Pruning)
    destination: str = ""  # Empty for the cluster that the deployer is on.
    cluster: dict[str, Any] = {}  # The spec of a Cluster that reaches the destination.
    artifact: Artifact | None = None  # Supplies the files, instead of the source in `spec`.
    depends_on: list[ObjectId] = []
    awaits_children: bool = False  # It is ready only once the deployers that it renders are.
    awaited: list[ObjectId] = []  # Other deployers that must be ready before it is.
    unsupported: list[str] = []  # The ignored fields that could change the rendered objects.


class NodeContext(Inputs):
    """Gives one deployer access to files and objects, and tracks everything that it reads."""

    index: Index
    build: BuildContext
    lookup: Lookup  # Finds a Secret or a ConfigMap in Git, or else on the cluster.
    list_live: ListLive | None  # None without a cluster.
    plugin_inputs: set[str] = set()  # The files and folders that an Argo CD plugin might read if it were run.
    assumed: set[str] = set()  # The files that define Flux sources which it uses, but its cluster does not deploy.
    warnings: list[tuple[str, str]] = []  # Reasons and messages, shown if the change affects the deployer.
    refusals: list[Refusal] = []
    has_listed: bool = False

    @property
    def is_deploy(self) -> bool:
        return self.index.purpose is Purpose.DEPLOY

    @property
    def reads_policy(self) -> bool:
        return self.index.purpose is not Purpose.REVIEW

    @property
    def repository(self) -> OwnRepository:
        return self.index.repository

    @property
    def tree(self) -> Tree:
        return self.index.tree

    def refuse(self, what: str, remedy: str, *field: str | int, document: Document | None = None) -> None:
        """For a setting that gitops does not support."""
        self._add_refusal(Refusal(what, remedy, field, document))

    def reject(self, message: str, *field: str | int, document: Document | None = None) -> None:
        """For a field that Flux or Argo CD would not accept either."""
        self._add_refusal(Refusal(f"the malformed {show(field)}", message, field, document, "InvalidApp"))

    def forbid(self, message: str, *field: str | int) -> None:
        """For what a tenant may not do."""
        self._add_refusal(Refusal(f"its limit ({message})", message, field, None, WarningReason.NOT_ALLOWED))

    def _add_refusal(self, refusal: Refusal) -> None:
        if refusal not in self.refusals:
            self.refusals.append(refusal)

    def document_of(self, id: ObjectId) -> Document | None:
        return next((provided.document for provided in self.objects_read if provided.id == id), None)

    def find_everywhere(self, kind: GroupKind, namespace: str, with_label: str = "") -> dict[ObjectId, Manifest]:
        """The objects in Git, and those in one namespace of the cluster. Git wins."""
        live = self.list_live(kind, namespace) if self.list_live else []
        self.has_listed |= self.list_live is not None
        labelled = (each for each in live if not with_label or with_label in section(each, "metadata", "labels"))
        found = {ObjectId(*kind, namespace, each["metadata"]["name"]): each for each in labelled}
        # Argo CD reads only its own namespace, so a tenant cannot plant settings in another.
        in_git = self.find_all(kind, with_label).items()
        return found | {id: each for id, each in in_git if id.namespace in (namespace, "argocd") or not self.is_deploy}

    def is_own(self, url: object) -> bool:
        """Whether the URL is this repository's. A deploy fetches one that is in doubt only if it has a mirror."""
        if self.is_deploy and self.repository.is_guessed(url):
            if any(str(url).startswith(prefix) for prefix in self.build.mirrors):
                return False
            shown = without_credentials(str(url))
            remedy = (
                f"If it is this repository, run: git remote add upstream {shlex.quote(shown)}\n"
                "If it is another one, map it to itself under mirrors in gitops.yaml."
            )
            self.refuse(f"a guess that {shown} is this repository", remedy)
        return self.repository.is_own(url)

    def open(self, url: object, revision: object, secret: str = "") -> Tree:
        ref = "" if revision in (None, "HEAD") else str(revision)
        if self.is_own(url) and not self.repository.is_pinned(ref):
            return self.tree
        namespace, _, name = secret.partition("/")
        login = DataRef("Secret", namespace, name, is_optional=True) if secret else None
        return self.fetch(AppSource(remote=Remote("git", str(url), ref), secret=login))

    def fetch(self, source: AppSource) -> Tree:
        assert source.remote is not None
        login = login_for(source, "", self.lookup, self.build) if self.is_deploy else None
        return fetch(source.remote, self.build, login).tree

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
    leaf: Leaf | None = None  # Set in a review, if it is built only on request.
    omit: Omit = Omit.CHARTS  # What it was rendered without.
    missing: list[ObjectId] = []  # The `substituteFrom` objects that are not in Git.
    tenancy: Tenancy | None = None
    is_confined: bool = False  # It has inherited its tenancy.
    secrets: list[Manifest] = []  # The Secrets that it takes variables or values from.
    output: RenderedApp | None = None  # Like `rendered`, but kept after a failure.
    is_installation: bool = False  # It is a chart that installs Flux or Argo CD. A deploy does not render it.
    fingerprint: str = ""  # A digest of all its inputs except files.

    @property
    def kind(self) -> GroupKind | None:
        return self.id.group_kind if self.id else None

    @property
    def inputs(self) -> Inputs:
        return self.context

    @property
    def provided(self) -> tuple[Sequence[Document], str]:
        """In a deploy, a draft may hold the very variables that it lacks. Whatever else reads a draft fails."""
        documents = self.draft if self.context.is_deploy and self.problem else self.documents
        namespace = (self.output or self.context.index.project).namespace
        return offered_by(self.tenancy if is_tenant(self.tenancy) else None, documents, namespace), namespace

    @property
    def is_unbuilt_leaf(self) -> bool:
        return self.leaf is not None and not (self.rendered or self.problem)

    @property
    def chart(self) -> str:
        return self.output.chart if self.output else ""

    @property
    def is_suspended(self) -> bool:
        return bool(self.translation.policy.get("suspend"))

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
