"""A change is sent credentials only for the remote sources that its base uses. This finds those uses on demand."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property

from msgspec import Struct

from gitops.model import dig
from gitops.project.project import Project
from gitops.readers.deploy_tree import DeployTree
from gitops.readers.index import Index
from gitops.readers.leaves import Clue
from gitops.readers.nodes import Node
from gitops.readers.roots import Root
from gitops.review.tree_diff import TreeDiff


class RemoteUses(Struct, dict=True):
    base: Index | None
    diffs: Sequence[TreeDiff]
    unbuilt: Sequence[Root]
    head: Project

    def find(self, nodes: Sequence[Node]) -> bool:
        """Builds what may use these nodes' remote sources at the base. Returns whether any compared tree grew."""
        remotes = (part.source.remote for node in nodes if node.app for part in node.app.parts)
        places = {remote.place for remote in remotes if remote}.difference(self.head.build.trusted or ())
        if not (self.base and places):
            return False
        clues = {clue for place in places for clue in _users_of(place, self.base)}
        has_built = [diff.request_leaves(clues) for diff in self.diffs]
        # The clusters that are not compared are built only if the others do not use these sources.
        if places.difference(self.head.build.trusted or ()):
            for tree in self._other_trees:
                tree.request_leaves(clues)
        return any(has_built)

    @cached_property
    def _other_trees(self) -> list[DeployTree]:
        return [DeployTree(self.base, root) for root in self.unbuilt if self.base]


def _users_of(place: str, base: Index) -> Iterator[Clue]:
    """A deployer names the chart itself, or else the source that has the URL."""
    last = place.rstrip("/").rpartition("/")[2].removesuffix(".git")
    yield Clue((last,))
    for (kind, name), written in base.sources.items():
        urls = [str(dig(manifest, "spec", "url")) for _, manifest in written]
        if kind != "HelmRepository" and any(last in url or "${" in url for url in urls):
            yield Clue((kind,), name)
