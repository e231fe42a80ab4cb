"""What an entry point deploys, sorted into sets of objects that could stand on one cluster together."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from msgspec import Struct

from gitops.apps.declarations import Declarations
from gitops.apps.expansion import Expansion
from gitops.apps.placement import lay_out
from gitops.apps.rendered_app import RenderedApp
from gitops.apps.values import Lookup
from gitops.compat.deploy_tree import TOP, DeployTree
from gitops.core.structs import replace
from gitops.model import Document, InstanceKey, ObjectId, same
from gitops.project.project import Project
from gitops.reconcile.schema.identity import resolve
from gitops.reconcile.schema.kinds import Kinds, builtin_kinds
from gitops.sources.manifests import FileContents

_Objects = list[dict[ObjectId, Document]]
# Several deployers on one cluster often define these. A conflict over any other kind means that they are on two.
_SHARED_KINDS = frozenset({"ConfigMap", "Secret", "ServiceAccount", "Role", "RoleBinding"})


class Grouping(Struct):
    """Its lists have an item for each commit that is compared."""

    destination: str
    rival: str  # The deployer that could not stand with the others, if that is what set this apart.
    parts: list[list[RenderedApp]]
    objects: _Objects
    keys: list[InstanceKey] = []  # Of its nodes.

    def name(self, entry_point: str) -> str:
        return " ".join(filter(None, (entry_point, self.destination, self.rival and f"({self.rival})")))

    def conflicts(self, objects: _Objects) -> set[ObjectId]:
        sides = zip(self.objects, objects, strict=True)
        return {
            id for there, own in sides for id in own if id in there and not same(there[id].manifest, own[id].manifest)
        }

    def add(self, key: InstanceKey, parts: list[RenderedApp | None], objects: _Objects) -> None:
        self.keys.append(key)
        for part, own, added, there in zip(parts, objects, self.parts, self.objects, strict=True):
            if part:
                new = {id: document for id, document in own.items() if id not in there}
                there |= new
                added.append(replace(part, contents=FileContents(list(new.values()), [], part.contents.warnings)))

    def expansion(self, side: int, project: Project) -> Expansion:
        parts = self.parts[side]
        parts = parts if parts and parts[0].placement is None else [RenderedApp(None, project.namespace), *parts]
        return Expansion(parts, lay_out(Declarations()), Lookup(project.source.tree, "", "", None))


def groupings_of(trees: Sequence[DeployTree | None], left_out: Collection[InstanceKey] = ()) -> list[Grouping]:
    """A deployer is in the same grouping at every commit. What two render alike counts as the first one's."""
    sides = [dict(_parts(tree)) if tree else {} for tree in trees]
    kinds = [
        builtin_kinds().with_crds(manifest for part in side.values() for manifest, _ in part.contents.documents)
        for side in sides
    ]
    keys = sorted(dict.fromkeys(key for side in sides for key in side if key not in left_out), key=TOP.__ne__)
    by_key = {
        key: [_objects(side[key], known) if key in side else {} for side, known in zip(sides, kinds, strict=True)]
        for key in keys
    }
    _let_later_sources_win(by_key)
    groupings: list[Grouping] = []
    for key, objects in by_key.items():
        _place(key, [side.get(key) for side in sides], objects, groupings)
    return groupings


def _place(key: InstanceKey, parts: list[RenderedApp | None], objects: _Objects, groupings: list[Grouping]) -> None:
    here = [grouping for grouping in groupings if grouping.destination == key.cluster]
    for grouping in here:
        conflicts = grouping.conflicts(objects)
        if all(not id.namespace or id.kind in _SHARED_KINDS for id in conflicts):
            grouping.add(
                key, parts, [{id: document for id, document in own.items() if id not in conflicts} for own in objects]
            )
            if not conflicts:
                return
            # Where this deployer has no version of its own, the other's is what the cluster has.
            sides = zip(grouping.objects, objects, strict=True)
            objects = [
                {id: found for id in sorted(conflicts) if (found := own.get(id) or there.get(id))}
                for there, own in sides
            ]
            break
    groupings.append(Grouping(key.cluster, key.app if here else "", [[] for _ in parts], [{} for _ in parts]))
    groupings[-1].add(key, parts, objects)


def _let_later_sources_win(by_key: dict[InstanceKey, _Objects]) -> None:
    """Argo CD takes an object from the last source of an Application that has it."""
    for key, objects in by_key.items():
        name, _, number = key.app.partition("#")
        for earlier in range(1, int(number)) if number.isdigit() else ():
            others = by_key.get(key._replace(app=f"{name}#{earlier}" if earlier > 1 else name), [])
            for side, own in enumerate(objects if others else ()):
                others[side] = {id: document for id, document in others[side].items() if id not in own}


def _parts(tree: DeployTree) -> Iterator[tuple[InstanceKey, RenderedApp]]:
    for key, node in tree.nodes.items():
        if part := node.part:
            placement = None if key == TOP or not part.placement else replace(part.placement, key=InstanceKey(key.app))
            yield key, replace(part, placement=placement)


def _objects(part: RenderedApp, kinds: Kinds) -> dict[ObjectId, Document]:
    resources = resolve(part.contents.documents, kinds, part.namespace)[0]
    return {id: Document(manifest, location) for id, manifest, location in resources}
