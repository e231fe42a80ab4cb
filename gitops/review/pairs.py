"""What to compare with what. Among several overlays or charts, each that a change affects is compared by itself."""

from __future__ import annotations

import posixpath
from collections.abc import Iterable, Mapping
from contextlib import suppress

from msgspec import Struct

from gitops.apps.declarations import Declarations
from gitops.apps.expansion import Expansion
from gitops.apps.placement import lay_out
from gitops.apps.rendered_app import RenderedApp
from gitops.apps.values import Lookup
from gitops.compat.pruning import Pruning
from gitops.core.structs import replace
from gitops.errors import UNAVAILABLE, Problem, SourceError
from gitops.fleet.cluster_identities import HOME_IDENTITY, address_of, stand_ins
from gitops.model import InstanceKey, ObjectId, Origin
from gitops.project.cluster_ref import HOME, ClusterRef
from gitops.project.instances import desired_of
from gitops.project.project import Project
from gitops.reconcile.desired import Desired
from gitops.reconcile.inventory import Inventory
from gitops.reconcile.schema.kinds import builtin_kinds
from gitops.review.gaps import Gap
from gitops.sources.scan import BuildRoot
from gitops.sources.tree import Entry, follow

# The names of units. "" stands for the plain files and the Apps.
_Group = frozenset[str]


class Pair(Struct):
    name: str  # Empty unless it is one of several.
    expansions: tuple[Expansion, Expansion]
    namespaces: tuple[str, str]
    base: Desired
    base_problems: list[Problem]
    gaps: list[Gap] = []
    cluster_ref: ClusterRef = HOME
    pruning: Mapping[InstanceKey, Pruning] | None = None  # Given where Flux or Argo CD deploys.
    unchecked: set[InstanceKey] = set()  # Apps that cannot be rendered here, and have not changed.

    def head_given(self, records: Mapping[InstanceKey, Inventory] | None = None) -> tuple[Desired, list[Problem]]:
        # The base's graph saves work, if it is known to be sound.
        earlier = replace(self.base, instances=()) if self.pruning is None and not self.base_problems else None
        desired, problems = desired_of(
            self.expansions[1],
            builtin_kinds(),
            Origin("", self.namespaces[1]),
            records,
            earlier,
            self.cluster_ref,
        )
        instances = [
            replace(instance, state="suspended", problems=()) if instance.key in self.unchecked else instance
            for instance in desired.instances
        ]
        return replace(desired, instances=instances), problems


def pairs_of(base: Project | None, head: Project) -> list[Pair]:
    """Those of the home cluster, the first of which has its Apps, and then one for each other cluster."""
    sides = _Sides(base, head)
    pairs = _home_pairs(sides)
    return [*pairs, *(_other_cluster_pair(sides, identity, pairs[0]) for identity in sides.other_clusters)]


class _Sides:
    """Both sides, and which Cluster of the base is which of the head."""

    def __init__(self, base: Project | None, head: Project) -> None:
        self.base, self.head = base, head
        old, new = (
            {name: address_of(cluster, side.namespace) for name, cluster in side.layout.clusters.items()}
            if side
            else {}
            for side in (base, head)
        )
        before = stand_ins(old, {}, head.config.context)
        self._identities = (
            before,
            stand_ins(new, {before[name]: {name: old[name]} for name in old}, head.config.context),
        )
        self.other_clusters = sorted(
            {identity for side in self._identities for identity in side.values()} - {HOME_IDENTITY}
        )

    def cluster_refs(self, identity: str) -> tuple[ClusterRef, ClusterRef]:
        old, new = (
            tuple(sorted(name for name, found in side.items() if found == identity)) for side in self._identities
        )
        is_home = identity == HOME_IDENTITY
        return ClusterRef(is_home, identity, old), ClusterRef(
            is_home, identity, new, tuple(name for name in old if name not in new)
        )


def _other_cluster_pair(sides: _Sides, identity: str, home: Pair) -> Pair:
    base, head, cluster_refs = sides.base, sides.head, sides.cluster_refs(identity)
    old = (
        base.expansion(builtin_kinds(), cluster_ref=cluster_refs[0], home=home.expansions[0].lookup)
        if base
        else _nothing(head)
    )
    trust(head, [place for part in old.parts for place in part.fetched])
    new = head.expansion(builtin_kinds(), cluster_ref=cluster_refs[1], home=home.expansions[1].lookup)
    return _paired("", old, new, sides, cluster_refs)


def _home_pairs(sides: _Sides) -> list[Pair]:
    base, head = sides.base, sides.head
    digests = [_digests(side) for side in (base, head)]
    affected = {name for side in digests for name in side if digests[0].get(name) != digests[1].get(name)}
    if head.options.values or (base and base.config != head.config):
        affected = {name for side in digests for name in side}
    if max(map(len, digests)) <= 1:
        return [_pair(frozenset({"", *digests[0], *digests[1]}), sides, affected, "")]
    groups = [frozenset({""}), *(frozenset({name}) for name in sorted(affected))]
    pairs = {group: _pair(group, sides, affected, _name(group)) for group in groups}
    while merger := _merger(pairs, sides, affected):
        first, other, pair = merger
        del pairs[first], pairs[other]
        pairs[first | other] = pair
    return [pairs[group] for group in sorted(pairs, key=sorted)]


def _merger(pairs: Mapping[_Group, Pair], sides: _Sides, affected: set[str]) -> tuple[_Group, _Group, Pair] | None:
    """Two between which objects move, as when a folder is renamed. That is neither a delete nor a create."""
    ids: dict[_Group, tuple[set[ObjectId], set[ObjectId]]] = {
        group: (set(pair.base.graph.resources), set(pair.head_given()[0].graph.resources))
        for group, pair in pairs.items()
    }
    for first, (had, has) in ids.items():
        for other, (other_had, other_has) in ids.items():
            if (had - has) & (other_has - other_had) and not had & other_had and not has & other_has:
                return first, other, _pair(first | other, sides, affected, _name(other))
    return None


def _pair(group: _Group, sides: _Sides, affected: set[str], name: str) -> Pair:
    base, head, cluster_refs = sides.base, sides.head, sides.cluster_refs(HOME_IDENTITY)
    lacking: dict[str, Problem] = {}

    def chooses(unit: BuildRoot | None) -> bool:
        return (
            unit.name not in lacking and (unit.name if unit.kind != "sealed" else "") in group if unit else "" in group
        )

    def expand(side: Project | None, cluster_ref: ClusterRef) -> Expansion:
        return side.expansion(builtin_kinds(), None, chooses, cluster_ref) if side else _nothing(head)

    old = expand(base, cluster_refs[0])
    trust(head, [place for part in old.parts for place in part.fetched])
    new = expand(head, cluster_refs[1])
    for unit, output in (*old.units.items(), *new.units.items()):
        is_untouched = unit.name not in affected and unit.kind != "sealed"
        lacking.update(
            (unit.name, problem) for problem in output.problems if problem.reason in UNAVAILABLE or is_untouched
        )
    # It is left out on both sides, lest all that it renders on one of them seem to come or go.
    if lacking:
        old, new = expand(base, cluster_refs[0]), expand(head, cluster_refs[1])
    pair = _paired(name, old, new, sides, cluster_refs)
    for unit_name, problem in lacking.items():
        inputs = (
            found.paths
            for side in (base, head)
            if side
            for unit, found in side.units.inputs.items()
            if unit.name == unit_name
        )
        files = frozenset(path for paths in inputs for path in paths if differs(path, base, head))
        pair.gaps.append(Gap(problem, unit_name in affected or bool(files), None, problem.location, name, files))
    return pair


def _nothing(head: Project) -> Expansion:
    return Expansion(
        [RenderedApp(None, head.namespace)], lay_out(Declarations()), Lookup(head.source.tree, "", "", None), True
    )


def _paired(
    name: str, old: Expansion, new: Expansion, sides: _Sides, cluster_refs: tuple[ClusterRef, ClusterRef]
) -> Pair:
    base, head = sides.base, sides.head
    namespaces = ((base or head).namespace, head.namespace)
    earlier, problems = desired_of(old, builtin_kinds(), Origin("", namespaces[0]), cluster_ref=cluster_refs[0])
    pair = Pair(
        name,
        (old, new),
        namespaces,
        earlier,
        [problem for problem in problems if problem.reason != "NotExpanded"],
        cluster_ref=cluster_refs[1],
    )
    parts = {part.key: part for part in new.parts[1:]}
    for part in old.parts[1:]:
        now = parts.get(part.key)
        if not (
            now and now.contents.problems and all(problem.reason in UNAVAILABLE for problem in now.contents.problems)
        ):
            pair.base_problems += part.contents.problems
        elif _is_alike(part, now, old, new) and not any(differs(path, base, head) for path in part.files | now.files):
            pair.unchecked.add(part.key)
            pair.gaps += [Gap(problem, False, None, problem.location) for problem in now.contents.problems]
    return pair


def _is_alike(part: RenderedApp, now: RenderedApp, old: Expansion, new: Expansion) -> bool:
    assert part.placement is not None and now.placement is not None
    has_same_catalog = not now.placement.thing.source.package or old.layout.catalogs == new.layout.catalogs
    return part.placement.thing == now.placement.thing and has_same_catalog


def _digests(side: Project | None) -> dict[str, str]:
    units = side.own.units if side else ()
    return {unit.name: side.units.inputs[unit].digest for unit in units if side and unit.kind != "sealed"}


def differs(path: str, base: Project | None, head: Project) -> bool:
    def content(side: Project | None) -> bytes | None:
        with suppress(SourceError):
            found = follow(side.source.tree, path) if side else (path, None)
            return side.source.tree.read(found[0]) if side and found[1] is Entry.FILE else None
        return None

    return content(base) != content(head)


def trust(head: Project, places: Iterable[str]) -> None:
    assert isinstance(head.build.trusted, set)
    head.build.trusted.update(places)


def _name(group: _Group) -> str:
    return "" if "" in group else posixpath.dirname(min(group)) or "."
