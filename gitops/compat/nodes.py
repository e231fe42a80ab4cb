"""One deployer, with what it reads and what it renders."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from msgspec import Struct, field

from gitops.apps.rendered_app import RenderedApp
from gitops.apps.spec import App
from gitops.compat.translation import Context, Translation
from gitops.errors import Problem
from gitops.model import Document, InstanceKey, Manifest, ObjectId
from gitops.sources.build_context import Omit


class Node(Struct):
    key: InstanceKey  # Its cluster is its destination.
    id: ObjectId | None  # Of the deployer. An entry point may have none.
    document: Document
    context: Context
    translation: Translation = field(default_factory=Translation)
    app: App | None = None
    part: RenderedApp | None = None  # None until it is rendered, and if it cannot be.
    problem: Problem | None = None
    draft: Sequence[Document] = ()  # What it rendered, even if some other object is invalid.
    is_deferred: bool = False  # It needs Helm or a fetch, and so is rendered only on request.
    # The inputs of a kustomization that leads to no other files. It need not be built where the change affects nothing.
    leaf_inputs: Collection[bytes] | None = None
    omit: Omit = Omit.CHARTS  # What `part` was rendered without.
    missing: list[ObjectId] = []  # The sources of its variables that are not in Git.
    fingerprint: str = ""  # Of all that it is rendered from, besides its files.

    @property
    def files(self) -> set[str]:
        """Those of the repository that it reads."""
        return self.context.build.files

    @property
    def manifests_read(self) -> list[Manifest]:
        """Its deployer, and the sources, ConfigMaps and Secrets that it names."""
        provided = (found.document for answer in self.context.answers.values() for found in answer.values())
        return [manifest for manifest, _ in (self.document, *provided)]

    @property
    def missing_variables(self) -> str:
        sources = ", ".join(map(str, self.missing))
        return f"its variables from {sources} live only in the cluster, and are left as they are written"

    @property
    def documents(self) -> list[Document]:
        return self.part.contents.documents if self.part else []
