"""What Helm and its templates can ask of the loopback API server."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from typing import NamedTuple

from gitops.errors import UnavailableError
from gitops.model import Manifest, group_of
from gitops.reconcile.schema.kinds import Kind

# Templates reach us by looking up objects of this API. It is not listed, so `.Capabilities` lacks it.
SIGNALS = "signals.gitops/v1"


class NoLoopbackError(UnavailableError):
    """This machine cannot connect to itself, as in a new network namespace."""


class Query(NamedTuple):
    api_version: str
    kind: str
    namespace: str
    name: str  # Empty for a list.

    def __str__(self) -> str:
        kind = f"{self.kind}.{group}" if (group := group_of(self.api_version)) else self.kind
        return "/".join(filter(None, (kind, self.namespace, self.name or "*")))


class Cluster(NamedTuple):
    version: str
    kinds: Sequence[Kind]
    used_groups: Container[str]  # The API groups that the chart's objects are expected to be in.
    release: tuple[str, str, int]  # Its namespace, its name and its last revision, which is 0 for an install.
    find: Callable[[Query], Manifest | None] | None  # With None, no lookup finds anything, whatever its API.
    on_signal: Callable[[str, list[str]], str | None]


def signal(kind: str, strings: str) -> str:
    """A template expression that sends a list of strings to `on_signal`. Its result has the answer under `value`."""
    return f"(lookup `{SIGNALS}` `{kind}` `` ({strings} | toJson | b32enc))"
