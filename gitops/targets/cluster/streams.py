"""Watches on the live objects. They only say where to look: a cycle reads each object afresh before it acts."""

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
from gitops.targets.cluster.reader import SUMMARY, ClusterReader

_NAMESPACES_WATCHED_SINGLY = 3
_SECONDS = (60, 90)  # A connection that has silently died is given up soon after.
_LONGEST_PAUSE, _PAUSE_IF_REFUSED = 5.0, 60.0

_Place = tuple[GroupKind, str]


class Streams:
    def __init__(self, client: Client, discovery: Discovery, reader: ClusterReader, handler: EventHandler) -> None:
        self.client, self.reader, self.handler, self._discovery = client, reader, handler, discovery
        self.ids: Collection[ObjectId] = frozenset()
        self._namespaces: dict[GroupKind, set[str]] = {}
        self._streams: dict[_Place, _Stream] = {}
        self._forbidden: set[GroupKind] = set()  # To watch in the whole cluster.
        self._guard = threading.Lock()

    def follow(self, ids: Collection[ObjectId]) -> None:
        with self._guard:
            if ids is not self.ids:
                self.ids, self._namespaces = ids, {}
                for id in ids:
                    self._namespaces.setdefault(id.group_kind, set()).add(id.namespace)
            self._arrange()

    def close(self) -> None:
        self.follow(frozenset())

    def narrow(self, kind: GroupKind) -> None:
        with self._guard:
            self._forbidden.add(kind)
            self._arrange()

    def _arrange(self) -> None:
        known = self._discovery.kinds().known if self._namespaces else {}
        wanted: dict[_Place, Kind] = {}
        for key, namespaces in self._namespaces.items():
            if (kind := known.get(key)) and kind.versions and kind.listable:
                is_wide = len(namespaces) > _NAMESPACES_WATCHED_SINGLY and key not in self._forbidden
                wanted |= {(key, namespace): kind for namespace in ([""] if is_wide else namespaces)}
        for place, stream in list(self._streams.items()):
            if wanted.get(place) != stream.kind:
                self._streams.pop(place).stop()
        for place in wanted.keys() - self._streams.keys():
            self._streams[place] = _Stream(self, wanted[place], place[1])


class _Stream:
    def __init__(self, streams: Streams, kind: Kind, namespace: str) -> None:
        self._streams, self.kind, self._namespace = streams, kind, namespace
        self._api_version = served_version(kind, "")
        self._stopped = threading.Event()
        self._response: BaseHTTPResponse | None = None
        threading.Thread(target=self._run, name=f"watch {kind.plural}", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()
        if response := self._response:
            with suppress(OSError, ValueError, RuntimeError):
                response.shutdown()

    def _run(self) -> None:
        version, pause = "", 0.0
        while not self._stopped.wait(pause * random.uniform(0.5, 1)):
            began = time.monotonic()
            pause = min(max(2 * pause, 0.1), _LONGEST_PAUSE)
            try:
                version = self._follow(version or self._list())
            except ApiError as error:
                version = ""
                if error.lacks_rights and self.kind.namespaced and not self._namespace:
                    return self._streams.narrow((self.kind.group, self.kind.name))
                if (error.lacks_rights or error.status == 405) and pause == _LONGEST_PAUSE:
                    self._streams.handler.complain(f"Changes to {self.kind.plural} are found only by resyncs: {error}")
                    pause = _PAUSE_IF_REFUSED
            except (GitopsError, HTTPError, OSError, msgspec.DecodeError):
                continue
            if time.monotonic() - began > _LONGEST_PAUSE:
                pause = 0
        return None

    def _list(self) -> str:
        """Whatever happened while nothing was watching shows in the list."""
        kind, ids = self.kind, self._streams.ids
        found, version = self._streams.reader.listing(kind, self._api_version, self._namespace, SUMMARY)
        for id in ids:
            if id.kind == kind.name and id.group == kind.group and self._namespace in ("", id.namespace):
                self._streams.handler.sighted(id, found[id].fingerprint if id in found else "")
        return version

    def _follow(self, version: str) -> str:
        """Gives the version to go on from, or nothing if that has expired."""
        seconds = random.randint(*_SECONDS)
        query = {"watch": "true", "resourceVersion": version, "allowWatchBookmarks": "true", "timeoutSeconds": seconds}
        path = list_path(self.kind, self._api_version, self._namespace)
        self._response = response = self._streams.client.open_stream(path, query, SUMMARY.accept_one, seconds + 15)
        try:
            for line in () if self._stopped.is_set() else response:
                event = msgspec.json.decode(line, type=Manifest)
                if event.get("type") == "ERROR" or not (meta := dig(event, "object", "metadata")):
                    return ""
                version = meta["resourceVersion"]
                id = ObjectId(self.kind.group, self.kind.name, meta.get("namespace", ""), meta.get("name", ""))
                if id in self._streams.ids:
                    self._streams.handler.sighted(
                        id, "" if event["type"] == "DELETED" else summarise(meta, id).fingerprint
                    )
        finally:
            self._response = None
            response.close()
            response.release_conn()
        return version
