"""Watches live objects. An event only triggers a cycle, which reads the object again before it acts.

On request it also remembers the metadata that it sees, from which `cache` serves the page and the metrics.
"""

from __future__ import annotations

import random
import threading
import time
from collections.abc import Collection
from contextlib import suppress

import msgspec
from urllib3 import BaseHTTPResponse
from urllib3.exceptions import HTTPError

from gitops.core import threads
from gitops.errors import GitopsError
from gitops.model import GroupKind, Manifest, ObjectId, dig
from gitops.reconcile.object_meta import ObjectMeta, summarise
from gitops.reconcile.schema.kinds import Kind
from gitops.reconcile.target import EventHandler
from gitops.targets.cluster.client import ApiError, Client
from gitops.targets.cluster.discovery import Discovery, list_path, served_version
from gitops.targets.cluster.reader import METADATA, list_objects

_MAX_NAMESPACED_WATCHES = 3  # For more namespaces, a kind gets one cluster-wide watch.
_WATCH_SECONDS = (60, 90)  # The read timeout is slightly longer, which catches a connection that died silently.
_REMEMBERING_SECONDS = (20, 30)  # The page relies on these watches, so a dead one must be noticed sooner.
_MAX_BACKOFF, _BACKOFF_IF_FORBIDDEN = 5.0, 60.0

Scope = tuple[GroupKind, str]  # A kind in a namespace, or in all if that is empty.


class ClusterInformer:
    def __init__(self, client: Client, discovery: Discovery, handler: EventHandler) -> None:
        self.client, self._discovery, self.handler = client, discovery, handler
        self.ids: Collection[ObjectId] = frozenset()
        self._namespaces: dict[GroupKind, set[str]] = {}
        self._reflectors: dict[Scope, Reflector] = {}
        self.remembered: frozenset[Scope] = frozenset()
        self.changes = 0  # Grows whenever something that is remembered changes.
        self._is_closed = False
        self._forbidden: set[GroupKind] = set()  # Kinds that we may not watch cluster-wide.
        self._mutex = threading.Lock()

    def follow(self, ids: Collection[ObjectId]) -> None:
        with self._mutex:
            if ids is not self.ids:
                self.ids, self._namespaces = ids, {}
                for id in ids:
                    self._namespaces.setdefault(id.group_kind, set()).add(id.namespace)
            self._sync_reflectors()

    def close(self) -> None:
        self._is_closed = True
        self.follow(frozenset())

    def remember(self, scopes: frozenset[Scope]) -> None:
        """Replaces the scopes whose objects are kept in memory. Each is watched, even with no followed object."""
        with self._mutex:
            if scopes != self.remembered:
                self.remembered = scopes
                self._sync_reflectors()

    def watched(self, kind: GroupKind, namespace: str) -> Reflector | None:
        """The reflector that knows these objects, if its watch is open and it reports their changes."""
        reflector = self._reflectors.get((kind, namespace)) or self._reflectors.get((kind, ""))
        return reflector if reflector and reflector.is_synced and (kind, namespace) in self.remembered else None

    def relist(self) -> None:
        """Starts the watches of the remembered objects afresh."""
        with self._mutex:
            for scope, old in list(self._reflectors.items()):
                if old.remembers:
                    old.stop()
                    self._reflectors[scope] = Reflector(self, old.kind, scope[1], remembers=True)

    def watch_per_namespace(self, kind: GroupKind) -> None:
        with self._mutex:
            self._forbidden.add(kind)
            self._sync_reflectors()

    def _sync_reflectors(self) -> None:
        wanted: dict[Scope, Kind] = {}
        by_kind = {key: set(namespaces) for key, namespaces in self._namespaces.items()}
        remembered = {key for key, _ in self.remembered}
        for key, namespace in self.remembered:
            by_kind.setdefault(key, set()).add(namespace)
        if not self._is_closed:
            for key, namespaces in by_kind.items():
                if (kind := self._discovery.served(key)) and kind.listable:
                    is_cluster_wide = len(namespaces) > _MAX_NAMESPACED_WATCHES and key not in self._forbidden
                    wanted |= {(key, namespace): kind for namespace in ([""] if is_cluster_wide else namespaces)}
        for scope, reflector in list(self._reflectors.items()):
            if wanted.get(scope) != reflector.kind or reflector.remembers != (scope[0] in remembered):
                self._reflectors.pop(scope).stop()
        for scope in wanted.keys() - self._reflectors.keys():
            self._reflectors[scope] = Reflector(self, wanted[scope], scope[1], scope[0] in remembered)


class Reflector:
    """Lists and then watches one kind, in one namespace or in all, on its own thread."""

    def __init__(self, informer: ClusterInformer, kind: Kind, namespace: str, remembers: bool) -> None:
        self._informer, self.kind, self._namespace, self.remembers = informer, kind, namespace, remembers
        self.objects: dict[ObjectId, ObjectMeta] = {}
        self.is_synced = False  # `objects` is complete, and a watch keeps it so.
        self.changed_at = 0.0
        self._stopped = threading.Event()
        self._response: BaseHTTPResponse | None = None
        threads.start(f"watch {kind.plural}", self._run)

    def stop(self) -> None:
        self._stopped.set()
        self._set_synced(False)
        if response := self._response:
            with suppress(OSError, ValueError, RuntimeError):
                response.shutdown()

    def _run(self) -> None:
        version, backoff = "", 0.0
        while not self._stopped.wait(backoff * random.uniform(0.5, 1)):
            began = time.monotonic()
            backoff = min(max(2 * backoff, 0.1), _MAX_BACKOFF)
            try:
                version = self._watch(version or self._list())
                self._set_synced(bool(version))
            except ApiError as error:
                version = ""
                self._set_synced(False)
                if error.is_rbac_denial and self.kind.namespaced and not self._namespace:
                    self._informer.watch_per_namespace((self.kind.group, self.kind.name))
                    return
                if (error.is_rbac_denial or error.status == 405) and backoff == _MAX_BACKOFF:
                    if any(id.group_kind == (self.kind.group, self.kind.name) for id in self._informer.ids):
                        warning = f"Changes to {self.kind.plural} are found only by resyncs: {error}"
                        self._informer.handler.on_warning(warning)
                    backoff = _BACKOFF_IF_FORBIDDEN
            except (GitopsError, HTTPError, OSError, msgspec.DecodeError):
                self._set_synced(False)
                continue
            if time.monotonic() - began > _MAX_BACKOFF:
                backoff = 0

    def _set_synced(self, is_synced: bool) -> None:
        if (is_synced := is_synced and self.remembers and not self._stopped.is_set()) != self.is_synced:
            self.is_synced, self.changed_at = is_synced, time.monotonic()
            self._informer.changes += 1

    def _store(self, id: ObjectId, meta: ObjectMeta | None) -> None:
        if meta:
            self.objects[id] = meta
        else:
            self.objects.pop(id, None)
        self.changed_at, scopes = time.monotonic(), self._informer.remembered
        if (id.group_kind, id.namespace) in scopes or (id.group_kind, "") in scopes:
            self._informer.changes += 1

    def _list(self) -> str:
        """Reports every object, which covers any changes made while no watch was open."""
        kind, ids = self.kind, self._informer.ids
        found, version = list_objects(self._informer.client, kind, self._namespace, METADATA)
        self.objects = found if self.remembers else {}
        for id in ids:
            if id.kind == kind.name and id.group == kind.group and self._namespace in ("", id.namespace):
                self._informer.handler.on_object(id, found[id].fingerprint if id in found else "")
        return version

    def _watch(self, version: str) -> str:
        """Returns the resourceVersion to resume from, or "" if it has expired."""
        seconds = random.randint(*(_REMEMBERING_SECONDS if self.remembers else _WATCH_SECONDS))
        timeout = seconds + (5 if self.remembers else 15)
        query = {"watch": "true", "resourceVersion": version, "allowWatchBookmarks": "true", "timeoutSeconds": seconds}
        path = list_path(self.kind, served_version(self.kind), self._namespace)
        self._response = response = self._informer.client.open_stream(path, query, METADATA.accept_object, timeout)
        self._set_synced(True)
        try:
            if self._stopped.is_set():
                return version
            for line in response:
                event = msgspec.json.decode(line, type=Manifest)
                if event.get("type") == "ERROR" or not (meta := dig(event, "object", "metadata")):
                    return ""
                version = meta["resourceVersion"]
                id = ObjectId(self.kind.group, self.kind.name, meta.get("namespace", ""), meta.get("name", ""))
                is_followed = id in self._informer.ids
                if id.name and (is_followed or self.remembers):
                    live = None if event["type"] == "DELETED" else summarise(meta, id)
                    if self.remembers:
                        self._store(id, live)
                    if is_followed:
                        self._informer.handler.on_object(id, live.fingerprint if live else "")
        finally:
            self._response = None
            response.close()
            response.release_conn()
        return version
