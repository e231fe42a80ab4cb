"""Lets the runs in this process share their connections to a long-lived server, as the passes of a watcher do.

A short run would otherwise spend much of its time on TLS handshakes. Runs through a proxy, on a fresh cluster or in a
process of their own still open and close their connections.
"""

from contextlib import contextmanager

from gitops.targets.cluster.client import Client

_own_pools, _by_server = Client._pools_for, {}


@contextmanager
def kept_open(plane):
    _by_server[plane.server] = {}
    yield
    del _by_server[plane.server]


def pools_for(client, certificate):
    """Replaces the method of `Client`."""
    if (kept := _by_server.get(client.server)) is None:
        return _own_pools(client, certificate)
    if (settings := (repr(client._access.cluster), certificate)) not in kept:
        kept[settings] = _own_pools(client, certificate)
        client._pools.clear()  # So that closing the client leaves them open.
    return kept[settings]
