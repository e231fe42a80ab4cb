"""The API server that Helm sees in a dry run. It listens on loopback, behind a token, for one run, and only reads.

Helm never gets the cluster's credentials. Discovery comes from the kinds that we know, the release's history is only
its last revision number, and each `lookup` is passed to a function of ours.
"""

from __future__ import annotations

import base64
import json
import secrets
import socket
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import unquote

import msgspec

from gitops.core import threads
from gitops.errors import GitopsError
from gitops.model import Manifest, encode
from gitops.reconcile import release_format
from gitops.reconcile.schema.kinds import Kind
from gitops.render.helm.queries import SIGNALS, Cluster, NoLoopbackError, Query

_SIGNAL_KINDS = ("Ask", "Report", "Crd", "End")
_JSON = "application/json"
_DISCOVERY = f"{_JSON};g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"


class Server(ThreadingHTTPServer):
    def __init__(self, cluster: Cluster) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.cluster, self.token = cluster, secrets.token_hex(16)
        self.error: GitopsError | None = None  # Why a lookup failed.
        self.unknown_apis: set[str] = set()
        self._has_rendered = False
        self._served: dict[str, list[Kind]] = {}
        for kind in cluster.kinds:
            for version in kind.versions:
                self._served.setdefault(kind.api_version(version), []).append(kind)
        self._discovery = cache(self._groups)

    def server_bind(self) -> None:
        """The inherited method looks this machine's name up, which can take seconds."""
        self.socket.bind(self.server_address)

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Helm reports a request that got no answer."""

    @property
    def kubeconfig(self) -> bytes:
        """The token is in the path, because client-go sends no credentials over plain HTTP."""
        server = f"http://127.0.0.1:{self.socket.getsockname()[1]}/{self.token}"
        clusters = [{"name": "gitops", "cluster": {"server": server}}]
        contexts = [{"name": "gitops", "context": {"cluster": "gitops"}}]
        return encode({"current-context": "gitops", "clusters": clusters, "contexts": contexts})

    def answer(self, path: list[str], query: str) -> tuple[bytes, str] | None:
        match path:
            case ["version"]:
                major, minor, *_ = [*self.cluster.version.removeprefix("v").split("."), ""]
                return encode({"gitVersion": self.cluster.version, "major": major, "minor": minor}), _JSON
            case ["api" | "apis" as root] if query:  # Without a query, it is a list of a kind that is unknown.
                return self._discovery(root == "api", self._has_rendered), _DISCOVERY
            case ["api", version, *rest]:
                found = self._within(version, rest, query)
            case ["apis", group, version, *rest]:
                found = self._within(f"{group}/{version}", rest, query)
            case _:
                found = None
        return None if found is None else (msgspec.json.encode(found), _JSON)

    def _within(self, api_version: str, path: list[str], query: str) -> Manifest | None:
        if api_version == SIGNALS:
            return self._signal(path)
        if self.cluster.find is None and query and not path and api_version not in self._served:
            return _resource_list(api_version, ())
        if api_version not in self._served:
            self.unknown_apis.add(api_version)
            return None
        if not path:
            return _resource_list(api_version, self._served[api_version])
        if "labelSelector" in query:  # `lookup` has no selector, so Helm is asking for the release's history.
            return {"apiVersion": "v1", "kind": "SecretList", "items": [_last_revision(*self.cluster.release)]}
        namespace, path = (path[1], path[2:]) if path[0] == "namespaces" and len(path) > 2 else ("", path)
        kind = next((kind for kind in self._served[api_version] if kind.plural == path[0]), None)
        # After the templates, Helm asks whether its objects exist already. That is for our own plan to find out.
        if kind is None or self.cluster.find is None or self._has_rendered:
            return None
        if len(path) > 2 or (kind.namespaced and path[1:] and not namespace):
            return None
        return self.cluster.find(Query(api_version, kind.name, namespace, "".join(path[1:])))

    def _signal(self, path: list[str]) -> Manifest | None:
        if not path:
            return _resource_list(SIGNALS, (Kind("", name, name, False, ()) for name in _SIGNAL_KINDS))
        self._has_rendered |= path[0] == "End"
        value = self.cluster.on_signal(path[0], json.loads(base64.b32decode(path[1])))
        return None if value is None else {"apiVersion": SIGNALS, "kind": path[0], "value": value}

    def _groups(self, is_core: bool, only_used: bool) -> bytes:
        """After the templates, Helm asks again for each of its objects, and a short answer saves it time."""
        groups: dict[str, list[Manifest]] = {}
        for api_version, kinds in self._served.items():
            group, _, version = api_version.rpartition("/")
            if is_core == (not group) and (not only_used or group in self.cluster.used_groups):
                groups.setdefault(group, []).append({"version": version, "resources": list(map(_resource, kinds))})
        items = [{"metadata": {"name": name}, "versions": versions} for name, versions in groups.items()]
        return encode({"apiVersion": "apidiscovery.k8s.io/v2", "kind": "APIGroupDiscoveryList", "items": items})


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm, wbufsize = "HTTP/1.1", True, -1
    server: Server

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        token, *rest = map(unquote, path.strip("/").split("/"))
        if not secrets.compare_digest(token.encode(), self.server.token.encode()):
            return self._refuse(401, "Unauthorized")
        try:
            answer = self.server.answer(rest, query)
        except GitopsError as error:
            self.server.error = error
            return self._refuse(403, "Forbidden")
        return self._send(200, *answer) if answer else self._refuse(404, "NotFound")

    def log_message(self, format: str, *args: Any) -> None:
        """The path holds the token and random values."""

    def _refuse(self, code: int, reason: str) -> None:
        status = {"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "reason": reason}
        self._send(code, encode(status | {"message": "the cluster does not serve it"}), _JSON)

    def _send(self, code: int, body: bytes, content_type: str) -> None:
        self.send_response_only(code)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@contextmanager
def serving(cluster: Cluster) -> Iterator[Server]:
    try:
        server = Server(cluster)
    except OSError as error:
        raise NoLoopbackError(f"Helm needs a port on 127.0.0.1: {error.strerror}") from None
    stopped = threading.Event()

    def wake() -> None:
        socket.create_connection(server.socket.getsockname()).close()

    def serve() -> None:
        while not stopped.is_set():
            server.handle_request()

    with server:
        try:
            wake()
        except OSError as error:
            raise NoLoopbackError(f"Helm needs to connect to 127.0.0.1: {error.strerror}") from None
        thread = threads.start("Helm's API server", serve)
        try:
            yield server
        finally:
            stopped.set()
            wake()
            thread.join()


def _resource(kind: Kind) -> Manifest:
    scope = "Namespaced" if kind.namespaced else "Cluster"
    return {"resource": kind.plural, "responseKind": {"kind": kind.name}, "scope": scope, "verbs": ["get", "list"]}


def _resource_list(api_version: str, kinds: Iterable[Kind]) -> Manifest:
    resources = [{"name": kind.plural, "kind": kind.name, "namespaced": kind.namespaced} for kind in kinds]
    return {"kind": "APIResourceList", "groupVersion": api_version, "resources": resources}


def _last_revision(namespace: str, name: str, number: int) -> Manifest:
    """It has no values, or Helm would reuse them in an upgrade that gives none."""
    chart = {"metadata": {"name": name, "version": "0.0.0", "apiVersion": "v2"}}
    release = {"name": name, "namespace": namespace, "version": number, "info": {"status": "deployed"}, "chart": chart}
    return {"metadata": {"name": name}, "data": {"release": base64.b64encode(release_format.pack(release)).decode()}}
