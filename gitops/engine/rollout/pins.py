"""Puts an earlier commit's version of some instances into the desired state of the newest commit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gitops.core.structs import replace
from gitops.engine.cycle import Cycle
from gitops.engine.delete_hooks import with_delete_hooks
from gitops.engine.rollout.settings import content_of
from gitops.engine.rollout.wanted_pins import wanted_pins
from gitops.errors import UNAVAILABLE, PendingError, Problem, SourceError
from gitops.model import InstanceKey, ObjectId
from gitops.project.inventory_store import InventoryStore
from gitops.reconcile.changes import Policy
from gitops.reconcile.desired import Desired
from gitops.reconcile.graph.builder import build_graph
from gitops.reconcile.instance import Instance
from gitops.rollout.pins import Rollback, VersionPin
from gitops.rollout.progress import Version
from gitops.sources.source import open_commit

_Instances = Mapping[InstanceKey, Instance]
Pins = Mapping[InstanceKey, VersionPin]


class _Render(NamedTuple):
    commit: str
    fetched: Mapping[str, str]
    instances: _Instances


def render_pinned(cycle: Cycle, store: InventoryStore, is_applying: bool = True) -> Desired:
    """What the cluster is to run. Raises InputError."""
    newest = cycle.render(store, is_applying)
    store.ensure(newest.by_key)
    return Pinner(cycle, store, newest, is_applying).pinned()


class Pinner:
    def __init__(self, cycle: Cycle, store: InventoryStore, newest: Desired, is_applying: bool = False) -> None:
        self._cycle, self._store, self._newest = cycle, store, newest
        self._is_applying = is_applying and not cycle.project.options.read_only
        self._renders: list[_Render] = []

    def pinned(self, enforced: Desired | None = None) -> Desired:
        """`enforced` is what a watcher had until now. The graph's changes are relative to that."""
        pins = wanted_pins(self._cycle, self._store, self._newest)
        rolled_back, rollbacks = self._rollbacks()
        return replace(self.with_pins({**pins, **rolled_back}, enforced), rollbacks=rollbacks)

    def with_pins(self, pins: Pins, enforced: Desired | None = None) -> Desired:
        newest = self._newest
        if not pins and not (enforced and any(instance.pin for instance in enforced.instances)):
            return newest
        instances = {**newest.by_key, **{key: self._instance(key, pin, pins, enforced) for key, pin in pins.items()}}
        desired = self._assembled(instances, pins, enforced)
        return with_delete_hooks(desired, self._cycle.earlier(self._store), destroying=False)

    def _assembled(self, instances: dict[InstanceKey, Instance], pins: Pins, enforced: Desired | None) -> Desired:
        newest, spared = self._newest, set[ObjectId]()
        taken = {id for key, each in instances.items() if key not in pins for id, _, _ in each.resources}
        for key in pins:
            own = [resource for resource in instances[key].resources if resource.id not in taken]
            taken.update(resource.id for resource in own)
            instances[key] = replace(instances[key], resources=tuple(own))
        # What has since moved in from another App is in neither version of them, and must not be deleted.
        for key, pin in pins.items():
            moved = {id for id, _, _ in newest.by_key[key].resources if id not in taken} if key in newest.by_key else ()
            others = self._rendered_already(pin.version).values()
            before = [each for other in others if other.key != key for each in other.resources if each.id in moved]
            spared.update(id for id in moved if self._store.inventories.holder_of(id) not in (None, key))
            if before and pin.reason == "rollback" and instances[key].state == "rendered":
                instances[key] = replace(
                    instances[key], resources=(*instances[key].resources, *before), is_removed=False
                )
            spared.update(resource.id for resource in before)
        kinds = newest.kinds.with_crds([each.manifest for key in pins for each in instances[key].resources])
        graph, problems = build_graph(list(instances.values()), kinds, enforced.graph if enforced else None)
        if problems:
            instances |= {key: _failed(instances[key], problems) for key in pins}
            graph = build_graph(list(instances.values()), kinds)[0]
        return replace(newest, instances=list(instances.values()), graph=graph, kinds=kinds, spared=frozenset(spared))

    def _instance(self, key: InstanceKey, pin: VersionPin, pins: Pins, enforced: Desired | None) -> Instance:
        """It keeps today's settings, and its place among the other Apps."""
        today, before = self._newest.by_key.get(key), enforced.by_key.get(key) if enforced else None
        try:
            earlier = self._render(pin.version, pins)
            old = earlier.get(key) or (today and _predecessor(today, earlier, self._newest.by_key, pins))
        except SourceError as error:
            message = f"{pin.version.commit[:7]} cannot be rendered: {error}"
            old = _failed(today or self._newest.instances[0], [Problem(error.reason, message)])
        if old is None:
            assert today is not None
            old = replace(today, resources=(), releases=(), problems=(), state="rendered", is_removed=True)
        elif old.problems and before and before.pin and before.pin.version == pin.version:
            old = replace(old, resources=before.resources, releases=before.releases, payload=before.payload)
        if today and not today.is_removed:
            old = replace(old, policy=today.policy, depends_on=today.depends_on, has_fleet=today.has_fleet)
        controls = today.controls if today else old.controls
        content = content_of(old) if controls.is_on else b""
        return replace(old, key=key, controls=controls, content=content, pin=pin, unpinned=today)

    def _render(self, version: Version, pins: Pins) -> _Instances:
        """One render serves every instance that is pinned to that commit, if their remote sources agree."""
        if found := self._rendered_already(version):
            return found
        fetched = dict(version.fetched)
        for other in (pin.version for pin in pins.values() if pin.version.commit == version.commit):
            if all(fetched.get(place, digest) == digest for place, digest in other.fetched.items()):
                fetched |= other.fetched
        project, origin = self._cycle.project, self._newest.instances[0].origin
        source = open_commit(project.source, version.commit, project.build)
        earlier = self._cycle.earlier(self._store, self._is_applying)
        instances = earlier.render_all(source, self._cycle.cluster_ref, origin, fetched)
        self._renders.append(_Render(version.commit, fetched, instances))
        return instances

    def _rendered_already(self, version: Version) -> _Instances:
        for commit, fetched, instances in self._renders:
            if commit == version.commit and version.fetched.items() <= fetched.items():
                return instances
        return {}

    def _rollbacks(self) -> tuple[Pins, list[tuple[Rollback, Rollback | None]]]:
        """The instances that `gitops rollback` holds, and what is left of each stored rollback."""
        cycle, pins, remainders = self._cycle, dict[InstanceKey, VersionPin](), list[tuple[Rollback, Rollback | None]]()
        covered = set[InstanceKey]()
        for stored in reversed(self._store.overrides.rollbacks):
            is_new = not stored.over
            # A watcher accepts a rollback at the commit that it has then.
            if stored.refusal or cycle.destroying or (is_new and not cycle.run.holds_lock):
                continue
            if cycle.goes_back and not is_new:
                continue
            rollback = replace(stored, over=stored.over or cycle.project.source.commit)
            try:
                held, ended = self._held_by(rollback, covered, must_render=is_new)
            except PendingError:
                continue
            except SourceError as error:
                remainders.append((stored, replace(stored, refusal=str(error).rstrip("."))))
                continue
            pins |= dict.fromkeys(held, VersionPin("rollback", Version(rollback.commit), rollback.by))
            ended_pairs = tuple(dict.fromkeys([*rollback.ended, *((app, cluster) for app, cluster in ended)]))
            remainders.append((stored, replace(rollback, ended=ended_pairs) if held else None))
        return pins, remainders

    def _held_by(
        self, rollback: Rollback, covered: set[InstanceKey], must_render: bool
    ) -> tuple[list[InstanceKey], list[InstanceKey]]:
        """Those that stay rolled back, and those that no longer do. `covered` has those of the later rollbacks."""
        newest, source = self._newest.by_key, self._cycle.project.source
        old = self._render_or_none(rollback.commit, must_render)
        is_same_commit = rollback.over == source.commit and not source.is_on_disk
        over = newest if is_same_commit or must_render else self._render_or_none(rollback.over, must_render)
        policy, held, ended = Policy("", only=rollback.selectors), list[InstanceKey](), list[InstanceKey]()
        renamed = _renamed(over, newest) if over else {}
        approved = {(each.app, each.cluster) for each in self._store.overrides.approvals if each.at > rollback.since}
        for key, instance in {**(old or {}), **newest}.items():
            was = over[renamed[key]] if over and key in renamed else instance
            is_covered = policy.chooses(key.cluster, was.lineage) and {key, was.key}.isdisjoint(rollback.ended)
            if not is_covered or key in renamed.values():
                continue
            if must_render and old and key in old and old[key].problems:
                first = old[key].problems[0]
                raise (PendingError if first.reason == PendingError.reason else SourceError)(str(first))
            now = _content(newest, key)
            is_changed = (
                now is not None and over is not None and _is_known(over, key) and now != _content(over, was.key)
            )
            if key in covered or key in approved or is_changed:
                ended.append(key)
            elif instance.state != "suspended" and (now is None or old is None or now != _content(old, was.key)):
                held.append(key)
            covered.add(key)
        # An App that only the earlier commit has ends with the App that now has its objects.
        followed = {id for key, each in newest.items() if key not in held for id, _, _ in each.resources}
        for key in [key for key in held if old and _content(newest, key) == b"" and key in old]:
            if old and any(id in followed for id, _, _ in old[key].resources):
                held.remove(key)
                ended.append(key)
        return held, ended

    def _render_or_none(self, commit: str, must_render: bool) -> _Instances | None:
        try:
            return self._render(Version(commit), {})
        except SourceError:
            if must_render:
                raise
            return None


def _content(instances: _Instances, key: InstanceKey) -> bytes | None:
    """None if it is not known."""
    instance = instances.get(key)
    if instance is None or instance.is_removed:
        return b""
    return content_of(instance) if instance.state == "rendered" else None


def _renamed(before: _Instances, after: _Instances) -> dict[InstanceKey, InstanceKey]:
    """For each new App that has exactly the content of one that has gone, that one."""
    gone = {_content(before, key): key for key in before if _content(after, key) == b"" and before[key].resources}
    new = (key for key in after if key not in before and (content := _content(after, key)) and content in gone)
    return {key: gone[_content(after, key)] for key in new}


def _predecessor(today: Instance, earlier: _Instances, newest: _Instances, pins: Pins) -> Instance | None:
    """The App that it was before a rename, unless that one is brought back too."""
    ids = {id for id, _, _ in today.resources}
    gone = (each for key, each in earlier.items() if _content(newest, key) == b"" and key not in pins)
    found = next((each for each in gone if any(id in ids for id, _, _ in each.resources)), None)
    return found and replace(found, groups=today.groups)


def _is_known(instances: _Instances, key: InstanceKey) -> bool:
    """An error in its files is final, and any version that renders differs from that. A failed fetch is not."""
    problems = instances[key].problems if key in instances else ()
    return not any(problem.reason in (*UNAVAILABLE, PendingError.reason) for problem in problems)


def _failed(instance: Instance, problems: Sequence[Problem]) -> Instance:
    return replace(instance, state="failed", problems=tuple(problems), resources=(), releases=(), is_removed=False)
