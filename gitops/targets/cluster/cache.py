"""Answers reads from a watcher's informer, so that showing its status costs few requests.

The informer sees the resourceVersion of each object. An object is read in full only when that has changed. What the
informer cannot watch is read from the server, so a broken watch never makes old data look current.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Hashable, Mapping
from contextlib import suppress
from copy import copy
from functools import partial
from typing import Any, NamedTuple, Self, TypeVar, cast

from gitops.core.threads import Job
from gitops.errors import GitopsError
from gitops.model import GroupKind, Manifest, ObjectId
from gitops.reconcile.forwarding import ForwardingTarget
from gitops.reconcile.object_meta import ObjectMeta
from gitops.reconcile.target import CascadeScan, Preview, TargetWriter, Unreadable, Wanted, Write
from gitops.targets.cluster.informer import ClusterInformer, Scope

T = TypeVar("T")

_USUAL_CHILDREN = frozenset({("", "Pod"), ("apps", "ReplicaSet"), ("batch", "Job")})
_KEPT_FOR, _UNWATCHED_KEPT_FOR, _RESCAN_AFTER = 30.0, 2.0, 30.0

_Key = tuple[str, ObjectId, str]  # The account that has read it, the ID and the API version.


class _Answer(NamedTuple):
    inputs: object
    expires_at: float
    value: Any


class ObjectCache(ForwardingTarget):
    """For reading only. A pass of reads lies between `begin` and `end`, and decides what is watched afterwards."""

    def __init__(self, target: TargetWriter, informer: ClusterInformer) -> None:
        super().__init__(target)
        self.informer, self._account = informer, ""
        self.is_watched = False  # Whether the informer would report any change to the objects of the last pass.
        self._scopes: set[Scope] = set()
        self._objects: dict[_Key, Manifest] = {}
        self._allowed: dict[_Key, str] = {}  # The resourceVersion that an account has read itself, or "" if absent.
        self._used: set[_Key] = set()
        self._answers: dict[Hashable, _Answer] = {}
        self._revision: object = None
        self._missed: set[ObjectId] = set()
        self._child_kinds: frozenset[GroupKind] = _USUAL_CHILDREN
        self._scan: tuple[Job[None], Collection[str], int] | None = None

    def as_account(self, account: str) -> Self:
        """The copy answers only with what that account has read. The informer tells it when to read again."""
        other = copy(self)
        other._inner, other._account = self._inner.as_account(account), account
        other.releases = other._inner.releases
        return other

    @property
    def changes(self) -> object:
        """Differs whenever a pass could read something new."""
        return self.informer.changes, self._child_kinds

    def begin(self, revision: object) -> None:
        now, answers = time.monotonic(), dict(self._answers) if revision is self._revision else {}
        self._answers = {key: answer for key, answer in answers.items() if answer.expires_at > now}
        self._revision, self._scopes, self._used, self._missed = revision, set(), set(), set()

    def end(self) -> None:
        self._objects = {key: live for key, live in dict(self._objects).items() if key in self._used}
        self._allowed = {key: version for key, version in dict(self._allowed).items() if key in self._used}
        self.is_watched = not self._missed
        self.informer.remember(frozenset(self._scopes))

    def close(self) -> None:
        self.informer.remember(frozenset())

    def read_metadata(self, wanted: Wanted) -> dict[ObjectId, ObjectMeta | Unreadable | None]:
        known, missed = self._look_up(wanted)
        if not self._account:
            return {**known, **(self._inner.read_metadata(missed) if missed else {})}
        for id, meta in known.items():
            if self._allowed.get((self._account, id, wanted[id])) != (meta.version if meta else ""):
                missed[id] = wanted[id]
        found = self._inner.read_metadata(missed) if missed else {}
        for id, live in found.items():
            if not isinstance(live, Unreadable):
                self._allowed[self._account, id, wanted[id]] = live.version if live else ""
        self._note_reads(wanted, found)
        return {**known, **found}

    def read(self, wanted: Wanted) -> dict[ObjectId, Manifest | Unreadable | None]:
        known, missed = self._look_up(wanted)
        found: dict[ObjectId, Manifest | Unreadable | None] = {}
        for id, meta in known.items():
            live = self._objects.get((self._account, id, wanted[id])) if meta else None
            is_absent = meta is None and (not self._account or self._allowed.get((self._account, id, wanted[id])) == "")
            if is_absent or (meta and live and live["metadata"].get("resourceVersion") == meta.version):
                found[id] = live
            else:
                missed[id] = wanted[id]
        found |= self._inner.read(missed) if missed else {}
        self._objects |= {(self._account, id, wanted[id]): live for id, live in found.items() if isinstance(live, dict)}
        self._allowed |= {(self._account, id, wanted[id]): "" for id, live in found.items() if live is None}
        self._note_reads(wanted, found)
        return found

    def _note_reads(self, wanted: Wanted, found: Mapping[ObjectId, object]) -> None:
        self._missed.update(id for id, live in found.items() if isinstance(live, Unreadable))
        self._used.update((self._account, *pair) for pair in wanted.items())

    def find(self, kind: GroupKind, namespace: str, api_version: str = "") -> list[Manifest] | Unreadable:
        self._scopes.add((kind, namespace))
        watched = self.informer.watched(kind, namespace)
        seconds = _KEPT_FOR if watched else _UNWATCHED_KEPT_FOR
        read = partial(self._inner.find, kind, namespace, api_version)
        return self._once(
            ("find", self._account, kind, namespace, api_version), watched and watched.changed_at, seconds, read
        )

    def scan(self, namespaces: Collection[str] | None, only: GroupKind | None = None) -> CascadeScan:
        key = "scan", None if namespaces is None else frozenset(namespaces), only
        scan = self._once(key, None, _KEPT_FOR, partial(self._inner.scan, namespaces, only))
        return CascadeScan(list(scan.objects), dict(scan.unread))  # The caller may add to it.

    def preview(self, write: Write, live: Manifest | None, ask_server: bool) -> Preview:
        ask = partial(self._inner.preview, write, live, ask_server)
        return self._once(("preview", write.id, ask_server), (write, live), _KEPT_FOR, ask)

    def children(self, namespaces: Collection[str], ignored: Collection[str]) -> list[ObjectMeta]:
        """The objects in these namespaces that have an owner, except those of the `ignored` kinds."""
        self._discover_child_kinds(namespaces, ignored)
        found: list[ObjectMeta] = []
        for kind in self._child_kinds:
            self._scopes.update((kind, namespace) for namespace in namespaces)
            watches = [self.informer.watched(kind, namespace) for namespace in namespaces]
            if all(watches):
                found += (meta for watch in filter(None, set(watches)) for meta in list(watch.objects.values()))
            else:
                scan = partial(self._inner.scan, namespaces, kind)
                found += self._once(("children", kind), namespaces, _UNWATCHED_KEPT_FOR, scan).objects
        return [meta for meta in found if meta.owners and meta.id.namespace in namespaces]

    def _discover_child_kinds(self, namespaces: Collection[str], ignored: Collection[str]) -> None:
        """An operator may create any kind. Listing them all is slow, so it runs in the background, after a change."""
        if self._scan:
            job, scanned, changes = self._scan
            is_due = changes != self.informer.changes and time.monotonic() - job.finished_at > _RESCAN_AFTER
            if not job.is_done or (scanned == namespaces and not is_due):
                return

        def scan() -> None:
            with suppress(GitopsError):
                owned = (meta.id for meta in self._inner.scan(namespaces).objects if meta.owners)
                self._child_kinds = _USUAL_CHILDREN.union(id.group_kind for id in owned if id.kind not in ignored)

        self._scan = Job("child kinds", scan), namespaces, self.informer.changes

    def _look_up(self, wanted: Wanted) -> tuple[dict[ObjectId, ObjectMeta | None], dict[ObjectId, str]]:
        """Returns what the informer knows, and the objects that it does not watch."""
        scopes = {(id.group_kind, id.namespace) for id in wanted}
        watches = {scope: self.informer.watched(*scope) for scope in scopes}
        found, missed = dict[ObjectId, ObjectMeta | None](), dict[ObjectId, str]()
        for id, api_version in wanted.items():
            if watch := watches[id.group_kind, id.namespace]:
                found[id] = watch.objects.get(id)
            else:
                missed[id] = api_version
        self._scopes |= scopes
        self._missed.update(missed)
        return found, missed

    def _once(self, key: Hashable, inputs: object, seconds: float, ask: Callable[[], T]) -> T:
        answer = self._answers.get(key)
        if answer is None or answer.inputs != inputs or answer.expires_at <= time.monotonic():
            answer = self._answers[key] = _Answer(inputs, time.monotonic() + seconds, ask())
        return cast(T, answer.value)
