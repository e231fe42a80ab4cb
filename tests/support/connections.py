"""Lets the runs in this process share their connections to a long-lived server, as the passes of a watcher do.

A short run would otherwise spend much of its time on TLS handshakes. Most runs through a proxy, and those on a fresh
cluster or in a process of their own, still open and close their connections.
"""

import os
from contextlib import contextmanager

from gitops.sources.remote import s3
from gitops.targets.cluster.client import Client

_own_pools, _by_server = Client._pools_for, {}


@contextmanager
def kept_open(server):
    _by_server[server] = {}
    yield
    for pool, raw_pool in _by_server.pop(server).values():
        pool.clear()
        if raw_pool:
            raw_pool.close()


def share_s3_clients(monkeypatch):
    """Until the test ends, the same settings give the same client. boto3 takes longer to make one than to use it."""
    make, made = s3._client, {}

    def client(endpoint, region, login, ca_file):
        variables = sorted(item for item in os.environ.items() if item[0].startswith("AWS_"))
        key = repr((endpoint, region, dict(login.secret), login.is_withheld, ca_file, variables))
        if key not in made:
            made[key] = make(endpoint, region, login, ca_file)
        return made[key]

    monkeypatch.setattr(s3, "_client", client)


def pools_for(client, certificate):
    """Replaces the method of `Client`."""
    if (kept := _by_server.get(client.server)) is None:
        return _own_pools(client, certificate)
    if (settings := (repr(client._access.cluster), certificate)) not in kept:
        kept[settings] = _own_pools(client, certificate)
        client._pools.clear()  # So that closing the client leaves them open.
    return kept[settings]
