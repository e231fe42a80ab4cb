"""What to compare with what. Among several overlays or charts, each that a change affects is compared by itself."""

from __future__ import annotations

import posixpath
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from gitops.apps.expansion import Expansion, lay_out
from gitops.apps.part import Part
from gitops.errors import UNAVAILABLE, Problem
from gitops.model import InstanceKey, Notice, ObjectId, Origin
from gitops.project.instances import desired_of
from gitops.project.project import Project
from gitops.reconcile.desired import Desired
from gitops.reconcile.kinds import builtin_kinds
from gitops.reconcile.record import Record
from gitops.sources.scan import Unit
from gitops.sources.tree import Entry, follow

# The names of units. "" stands for the plain files and the Apps.
_Group = frozenset[str]


@dataclass(slots=True)
class Pair:
    name: str  # Empty unless it is one of several.
    expansions: tuple[Expansion, Expansion]
    namespaces: tuple[str, str]
    base: Desired
    base_problems: list[Problem]
    warnings: list[Notice] = field(default_factory=list)
    unchecked: set[str] = field(default_factory=set)  # Apps that cannot be rendered here, and have not changed.

    def head_given(self, records: Mapping[InstanceKey, Record] | None = None) -> tuple[Desired, list[Problem]]:
        desired, problems = desired_of(self.expansions[1], builtin_kinds(), Origin("", self.namespaces[1]), records)
        instances = [
            replace(one, state="suspended", problems=()) if one.key.app in self.unchecked else one
            for one in desired.instances
        ]
        return replace(desired, instances=instances), problems


def pairs_of(base: Project | None, head: Project) -> list[Pair]:
    digests = [_digests(side) for side in (base, head)]
    affected = {name for side in digests for name in side if digests[0].get(name) != digests[1].get(name)}
    if head.options.values or (base and base.config != head.config):
        affected = {name for side in digests for name in side}
    if max(map(len, digests)) <= 1:
        return [_pair(frozenset({"", *digests[0], *digests[1]}), base, head, affected, "")]
    groups = [frozenset({""}), *(frozenset({name}) for name in sorted(affected))]
    pairs = {group: _pair(group, base, head, affected, _name(group)) for group in groups}
    while merger := _merger(pairs, base, head, affected):
        one, other, pair = merger
        del pairs[one], pairs[other]
        pairs[one | other] = pair
    return [pairs[group] for group in sorted(pairs, key=sorted)]


def _merger(
    pairs: Mapping[_Group, Pair], base: Project | None, head: Project, affected: set[str]
) -> tuple[_Group, _Group, Pair] | None:
    """Two between which objects move, as when a folder is renamed. That is neither a delete nor a create."""
    ids: dict[_Group, tuple[set[ObjectId], set[ObjectId]]] = {
        group: (set(pair.base.graph.resources), set(pair.head_given()[0].graph.resources))
        for group, pair in pairs.items()
    }
    for one, (had, has) in ids.items():
        for other, (other_had, other_has) in ids.items():
            if (had - has) & (other_has - other_had) and not had & other_had and not has & other_has:
                return one, other, _pair(one | other, base, head, affected, _name(other))
    return None


def _pair(group: _Group, base: Project | None, head: Project, affected: set[str], name: str) -> Pair:
    def expand(side: Project | None, chosen: _Group) -> Expansion:
        def chooses(unit: Unit | None) -> bool:
            return (
                unit.name not in lacking and (unit.name if unit.kind != "sealed" else "") in chosen
                if unit
                else "" in chosen
            )

        return side.expansion(builtin_kinds(), None, chooses) if side else Expansion([Part(None, head.namespace)])

    lacking: dict[str, Problem] = {}
    old = expand(base, group)
    trust(head, {place: "" for part in old.parts for place in part.fetched})
    new = expand(head, group)
    for unit, output in (*old.units.items(), *new.units.items()):
        lacking.update((unit.name, problem) for problem in output.problems if problem.reason in UNAVAILABLE)
    # It is left out on both sides, lest all that it renders on one of them seem to come or go.
    if lacking:
        old, new = expand(base, group), expand(head, group)
    namespaces = ((base or head).namespace, head.namespace)
    earlier, problems = desired_of(old, builtin_kinds(), Origin("", namespaces[0]))
    pair = Pair(name, (old, new), namespaces, earlier, [one for one in problems if one.reason != "NotExpanded"])
    for unit_name, problem in lacking.items():
        is_changed = unit_name in affected or _is_edited(unit_name, base, head)
        pair.warnings.append(
            Notice("NotExpanded" if is_changed else "Unchecked", problem.message, None, problem.location)
        )
    _note_failed_apps(pair, base, head)
    return pair


def _note_failed_apps(pair: Pair, base: Project | None, head: Project) -> None:
    old, new = ({part.app.name: part for part in side.parts if part.app} for side in pair.expansions)
    for name, part in old.items():
        now = new.get(name)
        is_unavailable = bool(
            now and now.contents.problems and all(one.reason in UNAVAILABLE for one in now.contents.problems)
        )
        if (
            now
            and is_unavailable
            and part.app == now.app
            and not any(_differs(path, base, head) for path in part.files | now.files)
        ):
            pair.unchecked.add(name)
            pair.warnings += [Notice("Unchecked", one.message, None, one.location) for one in now.contents.problems]
        elif not is_unavailable:
            pair.base_problems += part.contents.problems


def _digests(side: Project | None) -> dict[str, str]:
    units = lay_out(side.units, side.scan).own_units if side else ()
    return {unit.name: side.units.inputs[unit].digest for unit in units if side and unit.kind != "sealed"}


def _is_edited(name: str, base: Project | None, head: Project) -> bool:
    return any(_differs(side.scan.files[name], base, head) for side in (base, head) if side and name in side.scan.files)


def _differs(path: str, base: Project | None, head: Project) -> bool:
    def content(side: Project | None) -> bytes | None:
        found = follow(side.source.tree, path) if side else (path, None)
        return side.source.tree.read(found[0]) if side and found[1] is Entry.FILE else None

    return content(base) != content(head)


def trust(head: Project, places: Mapping[str, str]) -> None:
    assert isinstance(head.workshop.trusted, set)
    head.workshop.trusted.update(places)


def _name(group: _Group) -> str:
    return "" if "" in group else posixpath.dirname(min(group)) or "."
