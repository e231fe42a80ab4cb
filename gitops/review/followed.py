"""What to compare in a repository that Flux or Argo CD deploys: each entry point that the change can affect."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache

from msgspec import Struct

from gitops.fieldpath import leaves
from gitops.foreign.clusters import groupings_of
from gitops.foreign.inventory import Entry, Inventory
from gitops.foreign.survey import Start, Survey, survey
from gitops.foreign.walk import Hop
from gitops.foreign.whole import notices_of
from gitops.model import CONFIG_MAP, PVC, SECRET, SERVICE, InstanceKey, Manifest, Notice, ObjectId, Origin, same
from gitops.project.instances import desired_of
from gitops.project.project import Project
from gitops.reconcile.kinds import builtin_kinds
from gitops.reconcile.references import ACCOUNT
from gitops.review.pairs import Pair, differs, trust

_REFERRED_TO = frozenset({CONFIG_MAP, SECRET, PVC, SERVICE, ACCOUNT})


class Followed(Struct):
    pairs: list[Pair] = []
    warnings: list[Notice] = []
    taken: set[str] = set()  # The files that nothing else need look at.


def follow_both(base: Project | None, head: Project, in_doubt: Callable[[Pair], Collection[str]]) -> Followed:
    """`in_doubt` gives the namespaces in which a pair seems to lack something, which a chart may yet provide."""
    sides = [Inventory(base) if base else None, Inventory(head)]
    is_changed = cache(lambda path: differs(path, base, head))

    @cache
    def is_wanted(entry: Entry) -> bool:
        return any(is_changed(path) for side in sides if side for path in side.reach(entry.path))

    old = survey(sides[0], is_wanted) if sides[0] else None
    _share_trust(base, head, list(old.starts.values()) if old else [])
    new, result = survey(sides[1] or Inventory(head), is_wanted), Followed()
    surveys: list[Survey | None] = [old, new]
    reached = {path for one in surveys if one for start in one.starts.values() for path in start.walk.files}
    for one in filter(None, surveys):
        one.disown(reached)
    for name in sorted({name for one in surveys if one for name in one.starts}):
        starts = [one.starts.get(name) if one else None for one in surveys]
        entry = _Entry(name, starts, base, head, is_changed)
        entry.render_affected()
        pairs = list(entry.pairs())
        if entry.render_in({namespace for pair in pairs for namespace in in_doubt(pair)}):
            pairs = list(entry.pairs())
        result.pairs += pairs
        result.warnings += entry.notices()
    for one in filter(None, surveys):
        result.taken |= one.files | one.passed_over
        # A file that nothing deploys, and that has not changed, is no business of this change.
        if not one.inventory.project.layout.declarations.owned:
            result.taken.update(path for path in one.inventory.project.scan.files.values() if not is_changed(path))
    return result


class _Entry(Struct):
    name: str
    starts: Sequence[Start | None]
    base: Project | None
    head: Project
    is_changed: Callable[[str], bool]

    def render_affected(self) -> None:
        """What is rendered may change, or name, still more."""
        while self._render(list(filter(self._is_affected, self._keys()))) or self._render(self._naming_what_changed()):
            pass

    def render_in(self, namespaces: Collection[str]) -> bool:
        return self._render([hop.key for hop in self._all() if hop.app and hop.app.namespace in namespaces])

    def pairs(self) -> Iterator[Pair]:
        """What cannot be followed on one side is left out on both, lest all that it deploys seem to come or go."""
        old, new = self.starts
        if new and new.problems:
            return
        troubled = {hop.key.app.partition("#")[0] for hop in self._all() if hop.trouble}
        left_out = {
            hop.key for hop in self._all() if any(one.key.app.partition("#")[0] in troubled for one in hop.lineage)
        }
        base, head = self.base or self.head, self.head
        gone = [hop for hop in self._all() if new is None or hop.key not in new.walk.hops]
        staying = {hop.id for hop in new.walk.hops.values()} if new else set()
        unpruned = {InstanceKey(hop.key.app) for hop in self._all() if hop.step and not hop.step.prunes}
        unpruned |= {
            InstanceKey(hop.key.app)
            for hop in gone
            if any(one.step and not one.step.cascades and one.id not in staying for one in hop.lineage)
        }
        for grouping in groupings_of(self.starts, head.namespace, left_out):
            expansions = grouping.expansion(0, base), grouping.expansion(1, head)
            earlier = desired_of(expansions[0], builtin_kinds(), Origin("", base.namespace))[0]
            problems = list(old.problems) if old and not grouping.destination and not grouping.rival else []
            yield Pair(
                grouping.name(self.name),
                expansions,
                (base.namespace, head.namespace),
                earlier,
                problems,
                unpruned=unpruned,
            )

    def notices(self) -> Iterator[Notice]:
        for problem in self.starts[1].problems if self.starts[1] else ():
            yield Notice("NotExpanded", problem.message, None, problem.location, app=self.name)
        for key in self._keys():
            old, new = self._hops(key)
            if (hop := next((one for one in (new, old) if one and one.trouble), None)) and self._is_affected(key):
                yield from notices_of(hop, self.name)
            elif new and new.part and new.unknown:
                before = [one.manifest for one in old.part.contents.documents] if old and old.part else []
                yield from notices_of(
                    new, self.name, [one.manifest for one in new.part.contents.documents if one.manifest not in before]
                )

    def _render(self, keys: Collection[InstanceKey]) -> bool:
        old, new = self.starts
        had = old is not None and old.walk.render(keys)
        _share_trust(self.base, self.head, [old] if old else [])
        return (new is not None and new.walk.render(keys)) or had

    def _all(self) -> list[Hop]:
        return [hop for start in self.starts if start for hop in start.walk.hops.values()]

    def _keys(self) -> list[InstanceKey]:
        return list(dict.fromkeys(hop.key for hop in self._all()))

    def _hops(self, key: InstanceKey) -> list[Hop | None]:
        return [start.walk.hops.get(key) if start else None for start in self.starts]

    def _is_affected(self, key: InstanceKey) -> bool:
        old, new = self._hops(key)
        if old is None or new is None or (old.fingerprint, old.trouble) != (new.fingerprint, new.trouble):
            return True
        # Of what cannot be followed, it is not known what it reads. Any path that it names may be it.
        named = self.starts[1].walk.inventory.reach_of(new.document.manifest) if new.trouble and self.starts[1] else ()
        return any(map(self.is_changed, (*old.files, *new.files, *named)))

    def _naming_what_changed(self) -> list[InstanceKey]:
        """A chart that has not changed may still refer to something that goes or changes, if its values name that."""
        old, new = map(_objects_of, self.starts)
        names = {id.name for id, one in old.items() if id.group_kind in _REFERRED_TO and not same(one, new.get(id))}
        waiting = (hop for hop in self._all() if hop.app and not hop.part and not hop.trouble)
        return [hop.key for hop in waiting if hop.app and not names.isdisjoint(map(str, leaves(hop.app.values)))]


def _objects_of(start: Start | None) -> dict[ObjectId, Manifest]:
    if start is None:
        return {}
    deployed = (one for hop in start.walk.hops.values() if hop.part for one in hop.part.contents.documents)
    return {ObjectId.of(manifest): manifest for manifest, _ in (*start.walk.top, *deployed)}


def _share_trust(base: Project | None, head: Project, starts: Sequence[Start]) -> None:
    parts = (hop.part for start in starts for hop in start.walk.hops.values() if hop.part)
    trust(head, {**(base.build.fetched if base else {}), **{place: "" for part in parts for place in part.fetched}})
