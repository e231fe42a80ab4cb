"""Everything that a scan found, as manifests: plain files, encrypted ones, charts and kustomizations."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property

from msgspec import Struct

from gitops.sources.manifests import FileContents
from gitops.sources.scan import BuildRoot
from gitops.sources.tree import Tree


class Inputs(Struct, frozen=True):
    """What a unit reads of its tree, found without fetching or rendering."""

    paths: frozenset[str] = frozenset()
    digest: str = ""
    is_partial: bool = False  # A component or a library chart, which renders nothing by itself.
    fault: str = ""  # With one, it may read more than `paths`.
    may_declare: bool = False  # It is a kustomization that may render Apps and the like.
    has_deployers: bool = False  # It may render objects of Flux or Argo CD.


class BuildRoots(Struct, frozen=True, dict=True):
    tree: Tree
    found: Sequence[BuildRoot]
    alone: Collection[str] = ()  # The names of some that are rendered by themselves, even if another uses them.

    @cached_property
    def inputs(self) -> dict[BuildRoot, Inputs]:
        if not self.found:
            return {}
        from gitops.render.build_root import inputs_of

        return {unit: inputs_of(self.tree, unit) for unit in self.found}

    @cached_property
    def paths(self) -> set[str]:
        """All that they read."""
        return {path for inputs in self.inputs.values() for path in inputs.paths}

    @cached_property
    def _borrowed(self) -> set[str]:
        """All that they read, but for each one's own Chart.yaml, kustomization or encrypted file."""
        return {path for unit, inputs in self.inputs.items() for path in inputs.paths if path != unit.file}

    def absorbed(self, files: Mapping[str, str], rendered: Collection[BuildRoot]) -> set[str]:
        """The names of the files and units that count only as a part of some other unit."""
        names = {name for name, path in files.items() if path in self._borrowed}
        return names | {unit.name for unit in self.found if unit.file in self._borrowed and unit not in rendered}

    @cached_property
    def outermost(self) -> list[BuildRoot]:
        """A base, or a chart that another depends on, is rendered only as a part of that."""
        is_alone = len(self.found) == 1
        return [
            unit
            for unit, inputs in self.inputs.items()
            if is_alone or unit.name in self.alone or not (unit.file in self._borrowed or inputs.is_partial)
        ]


def joined(parts: Iterable[FileContents]) -> FileContents:
    whole = FileContents()
    for part in parts:
        whole.documents += part.documents
        whole.problems += part.problems
        whole.warnings += part.warnings
    return whole
