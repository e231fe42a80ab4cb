"""One client for each cluster, kept for as long as the route to that cluster stays the same."""

from __future__ import annotations

import os
import threading
from collections.abc import Collection

from gitops.apps.source_spec import Named
from gitops.apps.values import Lookup
from gitops.core.structs import Confidential
from gitops.errors import SourceError
from gitops.inventory.cluster_records import Address
from gitops.options import Options
from gitops.reconcile.target import Target

# As Flux, Cluster API and kubectl's own layout name it.
_KEYS = ("kubeconfig", "value", "value.yaml", "config")


class Route(Confidential, frozen=True):
    context: str
    secret: str = ""
    kubeconfig: bytes = b""


def route_to(address: Address, home: Lookup) -> Route:
    if (id := address.secret_id) is None:
        return Route(address.context)
    data = home.data(Named(id.kind, id.namespace, id.name), "")[0]
    if (key := next((key for key in _KEYS if key in data), next(iter(data)) if len(data) == 1 else None)) is None:
        raise SourceError(f"{id} has no key {', '.join(_KEYS[:-1])} or {_KEYS[-1]}")
    return Route(address.context, str(id), data[key])


class Clients:
    def __init__(self, options: Options, record_namespace: str, stop: threading.Event | None) -> None:
        """With no `stop`, a client's retries end when it is dropped."""
        self._options, self._record_namespace, self._stop = options, record_namespace, stop
        self._open: dict[Route, tuple[Target, threading.Event]] = {}
        self._guard = threading.Lock()

    def target(self, route: Route) -> Target:
        from gitops.targets.cluster.kubeconfig import access_in, find_access
        from gitops.targets.cluster.target import ClusterTarget

        options = self._options
        with self._guard:
            if route not in self._open:
                file = None if options.kubeconfig is None else os.fspath(options.kubeconfig)
                access = (
                    access_in(route.kubeconfig, route.context, route.secret)
                    if route.secret
                    else find_access(route.context, file)
                )
                dropped = threading.Event()
                target = ClusterTarget(
                    access, self._record_namespace, options.jobs, options.request_timeout, self._stop or dropped
                )
                self._open[route] = target, dropped
            return self._open[route][0]

    def keep(self, routes: Collection[Route | None]) -> None:
        with self._guard:
            for route in [route for route in self._open if route not in routes]:
                target, dropped = self._open.pop(route)
                dropped.set()
                target.close()
