"""Watches live objects. An event only triggers a cycle, which reads the object again before it acts."""

from __future__ import annotations

import random
import threading
import time
from collections.abc import Collection
from contextlib import suppress

import msgspec
from urllib3 import BaseHTTPResponse
from urllib3.exceptions import HTTPError

from gitops.errors import GitopsError
from gitops.model import GroupKind, Manifest, ObjectId, dig
from gitops.reconcile.object_meta import summarise
from gitops.reconcile.schema.kinds import Kind
from gitops.reconcile.target import EventHandler
from gitops.targets.cluster.client import ApiError, Client
from gitops.targets.cluster.discovery import Discovery, list_path, served_version
from gitops.targets.cluster.reader import METADATA, list_objects

_MAX_NAMESPACED_WATCHES = 3  # For more namespaces, a kind gets one cluster-wide watch.
_WATCH_SECONDS = (60, 90)  # The read timeout is slightly longer, which catches a connection that died silently.
_MAX_BACKOFF, _BACKOFF_IF_FORBIDDEN = 5.0, 60.0


class ClusterInformer:
    def __init__(self, client: Client, discovery: Discovery, handler: EventHandler) -> None:
        self.client, self._discovery, self.handler = client, discovery, handler
        self.ids: Collection[ObjectId] = frozenset()
        self._namespaces: dict[GroupKind, set[str]] = {}
        self._reflectors: dict[tuple[GroupKind, str], _Reflector] = {}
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
        self.follow(frozenset())

    def watch_per_namespace(self, kind: GroupKind) -> None:
        with self._mutex:
            self._forbidden.add(kind)
            self._sync_reflectors()

    def _sync_reflectors(self) -> None:
        wanted: dict[tuple[GroupKind, str], Kind] = {}
        for key, namespaces in self._namespaces.items():
            if (kind := self._discovery.served(key)) and kind.listable:
                is_cluster_wide = len(namespaces) > _MAX_NAMESPACED_WATCHES and key not in self._forbidden
                wanted |= {(key, namespace): kind for namespace in ([""] if is_cluster_wide else namespaces)}
        for scope, reflector in list(self._reflectors.items()):
            if wanted.get(scope) != reflector.kind:
                self._reflectors.pop(scope).stop()
        for scope in wanted.keys() - self._reflectors.keys():
            self._reflectors[scope] = _Reflector(self, wanted[scope], scope[1])


class _Reflector:
    """Lists and then watches one kind, in one namespace or in all, on its own thread."""

    def __init__(self, informer: ClusterInformer, kind: Kind, namespace: str) -> None:
        self._informer, self.kind, self._namespace = informer, kind, namespace
        self._stopped = threading.Event()
        self._response: BaseHTTPResponse | None = None
        threading.Thread(target=self._run, name=f"watch {kind.plural}", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()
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
            except ApiError as error:
                version = ""
                if error.is_rbac_denial and self.kind.namespaced and not self._namespace:
                    self._informer.watch_per_namespace((self.kind.group, self.kind.name))
                    return
                if (error.is_rbac_denial or error.status == 405) and backoff == _MAX_BACKOFF:
                    self._informer.handler.on_warning(
                        f"Changes to {self.kind.plural} are found only by resyncs: {error}"
                    )
                    backoff = _BACKOFF_IF_FORBIDDEN
            except (GitopsError, HTTPError, OSError, msgspec.DecodeError):
                continue
            if time.monotonic() - began > _MAX_BACKOFF:
                backoff = 0

    def _list(self) -> str:
        """Reports every object, which covers any changes made while no watch was open."""
        kind, ids = self.kind, self._informer.ids
        found, version = list_objects(self._informer.client, kind, self._namespace, METADATA)
        for id in ids:
            if id.kind == kind.name and id.group == kind.group and self._namespace in ("", id.namespace):
                self._informer.handler.on_object(id, found[id].fingerprint if id in found else "")
        return version

    def _watch(self, version: str) -> str:
        """Returns the resourceVersion to resume from, or "" if it has expired."""
        seconds = random.randint(*_WATCH_SECONDS)
        query = {"watch": "true", "resourceVersion": version, "allowWatchBookmarks": "true", "timeoutSeconds": seconds}
        path = list_path(self.kind, served_version(self.kind), self._namespace)
        self._response = response = self._informer.client.open_stream(path, query, METADATA.accept_object, seconds + 15)
        try:
            for line in () if self._stopped.is_set() else response:
                event = msgspec.json.decode(line, type=Manifest)
                if event.get("type") == "ERROR" or not (meta := dig(event, "object", "metadata")):
                    return ""
                version = meta["resourceVersion"]
                id = ObjectId(self.kind.group, self.kind.name, meta.get("namespace", ""), meta.get("name", ""))
                if id in self._informer.ids:
                    fingerprint = "" if event["type"] == "DELETED" else summarise(meta, id).fingerprint
                    self._informer.handler.on_object(id, fingerprint)
        finally:
            self._response = None
            response.close()
            response.release_conn()
        return version
