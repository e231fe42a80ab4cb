"""What an entry point deploys, sorted into sets of objects that could stand on one cluster together."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from msgspec import Struct

from gitops.apps.declarations import Declarations
from gitops.apps.expansion import Expansion
from gitops.apps.part import Part
from gitops.apps.placement import lay_out
from gitops.apps.values import Lookup
from gitops.foreign.survey import Start
from gitops.model import Document, InstanceKey, Manifest, ObjectId, same
from gitops.project.project import Project
from gitops.reconcile.kinds import builtin_kinds
from gitops.reconcile.resolve import resolve
from gitops.sources.manifests import FileContents
from gitops.structs import replace

_TOP = InstanceKey()


class Grouping(Struct):
    """Its lists have an item for each side that is compared."""

    destination: str
    rival: str  # The instance that could not stand with the others, if that is what set this apart.
    parts: list[list[Part]]
    objects: list[dict[ObjectId, Manifest]] = []

    def name(self, entry: str) -> str:
        return " ".join(filter(None, (entry, self.destination, self.rival and f"({self.rival})")))

    def expansion(self, side: int, project: Project) -> Expansion:
        parts = self.parts[side]
        parts = parts if parts and parts[0].placement is None else [Part(None, project.namespace), *parts]
        return Expansion(parts, lay_out(Declarations()), Lookup(project.source.tree, "", "", None))


def groupings_of(
    starts: Sequence[Start | None], namespace: str, left_out: Collection[InstanceKey] = ()
) -> list[Grouping]:
    """An instance is in the same grouping on every side. What two render alike counts as the first one's."""
    sides = [dict(_parts(start, namespace)) if start else {} for start in starts]
    groupings: list[Grouping] = []
    for key in dict.fromkeys(key for side in sides for key in side if key not in left_out):
        objects = [_objects(side[key]) if key in side else {} for side in sides]

        def has_room(grouping: Grouping, objects: list[dict[ObjectId, Document]] = objects) -> bool:
            pairs = zip(grouping.objects, objects, strict=True)
            return all(
                same(there.get(id, one.manifest), one.manifest) for there, own in pairs for id, one in own.items()
            )

        here = [one for one in groupings if one.destination == key.cluster]
        if (grouping := next(filter(has_room, here), None)) is None:
            groupings.append(
                grouping := Grouping(key.cluster, key.app if here else "", [[] for _ in sides], [{} for _ in sides])
            )
        for side, own, parts, there in zip(sides, objects, grouping.parts, grouping.objects, strict=True):
            if key in side:
                new = {id: one for id, one in own.items() if id not in there}
                there |= {id: one.manifest for id, one in new.items()}
                parts.append(
                    replace(side[key], contents=FileContents(list(new.values()), [], side[key].contents.warnings))
                )
    return groupings


def _parts(start: Start, namespace: str) -> Iterator[tuple[InstanceKey, Part]]:
    yield _TOP, Part(None, namespace, FileContents(start.walk.top), files=start.files)
    for key, hop in start.walk.hops.items():
        if hop.part and hop.part.placement:
            yield key, replace(hop.part, placement=replace(hop.part.placement, key=InstanceKey(key.app)))


def _objects(part: Part) -> dict[ObjectId, Document]:
    documents = part.contents.documents
    resources = resolve(documents, builtin_kinds().with_crds(one.manifest for one in documents), part.namespace)[0]
    return {id: Document(manifest, location) for id, manifest, location in resources}
