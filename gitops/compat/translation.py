"""What a deployer is translated into, and what its translation may read."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from msgspec import Struct, field

from gitops.compat.index import Index
from gitops.compat.own_repository import OwnRepository
from gitops.compat.paths import files_of
from gitops.compat.pruning import Pruning
from gitops.model import Document, GroupKind, InstanceKey, Manifest, ObjectId
from gitops.sources.build_context import BuildContext
from gitops.sources.remote.address import Remote
from gitops.sources.remote.fetch import fetch
from gitops.sources.tree import Tree


class Artifact(NamedTuple):
    """A source whose files are not simply those of a repository."""

    key: str  # Equal for two that are made in the same way.
    is_remote: bool  # Opening it needs a fetch.
    open: Callable[[], Tree]
    is_generated: bool = False  # Its paths are not those of a repository.


class Translation(Struct):
    """One App. An Application with several sources has one for each."""

    spec: dict[str, Any] = {}
    pruning: Pruning = field(default_factory=Pruning)
    destination: str = ""  # Empty for the cluster that the deployer is on.
    artifact: Artifact | None = None  # Holds the files, in place of the source in `spec`.
    after: list[ObjectId] = []  # The deployers that it depends on.
    lost: list[str] = []  # What it says that an App cannot, for `init --from`.
    unsupported: list[str] = []  # The fields that could change what it renders, and are not followed.


class Provided(NamedTuple):
    """An object that deployers may read."""

    document: Document
    provider: InstanceKey


# An object by its ID, or with an empty name all objects of that kind.
Query = ObjectId


class Context(Struct):
    """Records all that one deployer reads."""

    index: Index
    build: BuildContext
    look_up: Callable[[Query], Mapping[ObjectId, Provided]]
    answers: dict[Query, Mapping[ObjectId, Provided]] = {}
    plugin_inputs: set[str] = set()  # The files and folders that a plugin, which is not run, may read.
    assumed: set[str] = set()  # The files of sources that it uses, although its cluster does not deploy them.
    notes: list[tuple[str, str]] = []  # Warnings, by reason and message, for a change to what it deploys.

    @property
    def repository(self) -> OwnRepository:
        return self.index.repository

    @property
    def tree(self) -> Tree:
        return self.index.tree

    def find(self, id: ObjectId) -> Manifest | None:
        found = self.answers.setdefault(id, self.look_up(id)).get(id) if id.name else None
        return found.document.manifest if found else None

    def find_all(self, kind: GroupKind, labelled: str = "") -> dict[ObjectId, Manifest]:
        """With `labelled`, only those that have that label."""
        query = ObjectId(*kind, labelled, "")
        found = self.answers.setdefault(query, self.look_up(query))
        return {id: provided.document.manifest for id, provided in sorted(found.items())}

    def open(self, url: object, revision: object) -> Tree:
        ref = "" if revision in (None, "HEAD") else str(revision)
        if self.repository.is_own(url) and not self.repository.is_pinned(ref):
            return self.tree
        return fetch(Remote("git", str(url), ref), self.build).tree

    def files_of(self, tree: Tree) -> dict[str, str]:
        return self.index.files if tree is self.tree else files_of(tree)

    def read(self, tree: Tree, path: str) -> bytes:
        self.note(tree, [path])
        return tree.read(path)

    def note(self, tree: Tree, paths: Iterable[str]) -> None:
        self.build.note(tree, list(paths))
