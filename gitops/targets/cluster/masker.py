"""Hides secret values in the text that a cluster returns: errors, warnings, status messages and Events."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Mapping

from gitops.core.masking import secret_values
from gitops.core.secret_text import hide_values
from gitops.model import Manifest, ObjectId, Resource
from gitops.reconcile.releases import HELM_SECRET_TYPE, PRIVATE_SECRET_TYPE
from gitops.reconcile.target import Unreadable

_RELIST_AFTER = 5.0
# Hiding these, or anything shorter than four characters, would garble most messages and protect nothing.
_COMMON = frozenset({"true", "false", "null", "none"})
SHORTEST, _LONGEST = 4, 2**17


class Masker:
    """Knows the values in Git, and those of the live Secrets beside the object, as far as they can be listed."""

    def __init__(self, list_secrets: Callable[[str], list[Manifest] | Unreadable]) -> None:
        self._list_secrets, self._mutex = list_secrets, threading.Lock()
        self._resources: Mapping[ObjectId, Resource] = {}
        self._in_git: frozenset[str] | None = None  # Found on first use, since most runs never need them.
        self._live: dict[str, tuple[float, frozenset[str]]] = {}  # By namespace, with the time of the list.

    def learn(self, resources: Mapping[ObjectId, Resource]) -> None:
        if resources is not self._resources:
            self._resources, self._in_git = resources, None

    def remember(self, secret: Manifest) -> None:
        """For a live Secret that is about to change. A status may go on quoting its old value."""
        with self._mutex:
            listed_at, live = self._live.get(
                namespace := secret["metadata"]["namespace"], (-_RELIST_AFTER, frozenset())
            )
            self._live[namespace] = listed_at, live | _values([secret])

    def mask(self, text: str, namespace: str) -> str:
        if not text:
            return text
        with self._mutex:
            if (in_git := self._in_git) is None:
                in_git = self._in_git = _values([resource.manifest for resource in self._resources.values()])
            listed_at, live = self._live.get(namespace, (-_RELIST_AFTER, frozenset()))
            if namespace and time.monotonic() - listed_at >= _RELIST_AFTER:
                # Old values are kept, since a status may quote a password that has just been rotated.
                live |= (
                    frozenset() if isinstance(found := self._list_secrets(namespace), Unreadable) else _values(found)
                )
                self._live[namespace] = time.monotonic(), live
        return hide_values(text, in_git | live)


def _values(manifests: list[Manifest]) -> frozenset[str]:
    manifests = [each for each in manifests if each.get("type") not in (HELM_SECRET_TYPE, PRIVATE_SECRET_TYPE)]
    values = (value for manifest in manifests for value in secret_values(manifest))
    return frozenset(value for value in values if SHORTEST <= len(value) <= _LONGEST and value.lower() not in _COMMON)
