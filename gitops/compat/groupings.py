"""What an entry point deploys, sorted into sets of objects that could stand on one cluster together."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from msgspec import Struct

from gitops.apps.declarations import Declarations
from gitops.apps.expansion import Expansion
from gitops.apps.part import Part
from gitops.apps.placement import lay_out
from gitops.apps.values import Lookup
from gitops.compat.deploy_tree import TOP, DeployTree
from gitops.model import Document, InstanceKey, Manifest, ObjectId, same
from gitops.project.project import Project
from gitops.reconcile.kinds import Kinds, builtin_kinds
from gitops.reconcile.resolve import resolve
from gitops.sources.manifests import FileContents
from gitops.structs import replace


class Grouping(Struct):
    """Its lists have an item for each commit that is compared."""

    destination: str
    rival: str  # The deployer that could not stand with the others, if that is what set this apart.
    parts: list[list[Part]]
    objects: list[dict[ObjectId, Manifest]]
    keys: list[InstanceKey] = []  # Of its nodes.

    def name(self, entry_point: str) -> str:
        return " ".join(filter(None, (entry_point, self.destination, self.rival and f"({self.rival})")))

    def has_room_for(self, objects: list[dict[ObjectId, Document]]) -> bool:
        sides = zip(self.objects, objects, strict=True)
        return all(same(there[id], own[id].manifest) for there, own in sides for id in own if id in there)

    def expansion(self, side: int, project: Project) -> Expansion:
        parts = self.parts[side]
        parts = parts if parts and parts[0].placement is None else [Part(None, project.namespace), *parts]
        return Expansion(parts, lay_out(Declarations()), Lookup(project.source.tree, "", "", None))


def groupings_of(trees: Sequence[DeployTree | None], left_out: Collection[InstanceKey] = ()) -> list[Grouping]:
    """A deployer is in the same grouping at every commit. What two render alike counts as the first one's."""
    sides = [dict(_parts(tree)) if tree else {} for tree in trees]
    kinds = [
        builtin_kinds().with_crds(manifest for part in side.values() for manifest, _ in part.contents.documents)
        for side in sides
    ]
    groupings: list[Grouping] = []
    for key in sorted(dict.fromkeys(key for side in sides for key in side if key not in left_out), key=TOP.__ne__):
        objects = [_objects(side[key], known) if key in side else {} for side, known in zip(sides, kinds, strict=True)]
        here = [grouping for grouping in groupings if grouping.destination == key.cluster]
        if (grouping := next((grouping for grouping in here if grouping.has_room_for(objects)), None)) is None:
            grouping = Grouping(key.cluster, key.app if here else "", [[] for _ in sides], [{} for _ in sides])
            groupings.append(grouping)
        grouping.keys.append(key)
        for side, own, parts, there in zip(sides, objects, grouping.parts, grouping.objects, strict=True):
            if key in side:
                new = {id: document for id, document in own.items() if id not in there}
                there |= {id: document.manifest for id, document in new.items()}
                parts.append(
                    replace(side[key], contents=FileContents(list(new.values()), [], side[key].contents.warnings))
                )
    return groupings


def _parts(tree: DeployTree) -> Iterator[tuple[InstanceKey, Part]]:
    for key, node in tree.nodes.items():
        if part := node.part:
            placement = None if key == TOP or not part.placement else replace(part.placement, key=InstanceKey(key.app))
            yield key, replace(part, placement=placement)


def _objects(part: Part, kinds: Kinds) -> dict[ObjectId, Document]:
    resources = resolve(part.contents.documents, kinds, part.namespace)[0]
    return {id: Document(manifest, location) for id, manifest, location in resources}
