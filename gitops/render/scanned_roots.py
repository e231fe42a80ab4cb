"""The charts and kustomizations that a scan has found, and which of them are only parts of others."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property

from msgspec import Struct

from gitops.render.inputs import RootInputs
from gitops.sources.scan import BuildRoot
from gitops.sources.tree import Tree


class BuildRoots(Struct, frozen=True, dict=True):
    tree: Tree
    found: Sequence[BuildRoot]
    alone: Collection[str] = ()  # The names of roots to render by themselves, even if another root uses them.

    @cached_property
    def inputs(self) -> dict[BuildRoot, RootInputs]:
        if not self.found:
            return {}
        # Plain manifests need none of the renderers, which take long to import.
        from gitops.render.root_inputs import find_inputs

        return {root: find_inputs(self.tree, root) for root in self.found}

    @cached_property
    def paths(self) -> set[str]:
        """Every file that any root reads."""
        return {path for inputs in self.inputs.values() for path in inputs.paths}

    @cached_property
    def _included(self) -> set[str]:
        """Like `paths`, but a root's own Chart.yaml, kustomization or SOPS file counts only if another reads it."""
        return {path for root, inputs in self.inputs.items() for path in inputs.paths if path != root.file}

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {root.file: position for position, root in enumerate(self.found)}

    def without(self, roots: Collection[BuildRoot]) -> BuildRoots:
        return BuildRoots(self.tree, [root for root in self.found if root not in roots], self.alone) if roots else self

    def among(self, files: Iterable[str]) -> list[BuildRoot]:
        return [self.found[at] for at in sorted(self._positions[file] for file in files if file in self._positions)]

    def absorbed(self, files: Mapping[str, str], rendered: Collection[BuildRoot]) -> set[str]:
        """The names of the files and roots that are rendered only as part of another root."""
        names = {name for name, path in files.items() if path in self._included}
        return names | {root.name for root in self.found if root.file in self._included and root not in rendered}

    @cached_property
    def outermost(self) -> list[BuildRoot]:
        """The roots to render. Bases and subcharts are rendered only as part of the root that uses them."""
        is_alone = len(self.found) == 1
        return [
            root
            for root, inputs in self.inputs.items()
            if is_alone or root.name in self.alone or not (root.file in self._included or inputs.is_partial)
        ]
