"""Reads a kind's printer columns, which are only in its CRD, for the general health rule."""

from __future__ import annotations

from gitops.model import Manifest, group_of
from gitops.reconcile.health.crd_hints import NO_HINTS, CrdHints, hints_from
from gitops.reconcile.schema.kinds import ANY
from gitops.reconcile.target import Unreadable
from gitops.targets.cluster.reader import FULL, ClusterReader


class CrdHintCache:
    def __init__(self, reader: ClusterReader) -> None:
        self._reader = reader
        self._hints: dict[tuple[str, str], CrdHints] = {}

    def of(self, live: Manifest) -> CrdHints:
        """A CRD is read again only after its schema was. One that cannot be read leaves just the schema."""
        api_version, name = live["apiVersion"], live["kind"]
        status = self._reader.schema(api_version, name).field("status")
        if status is ANY:
            return NO_HINTS
        hints = self._hints.get((api_version, name))
        if hints is None or hints.status is not status:
            hints = hints_from(status, self._crd(api_version, name), api_version.rpartition("/")[2])
            self._hints[api_version, name] = hints
        return hints

    def _crd(self, api_version: str, name: str) -> Manifest | None:
        kind = self._reader.kinds().known.get((group_of(api_version), name))
        if kind is None:
            return None
        found = self._reader.fetch({kind.crd_id(): ""}, FULL)[kind.crd_id()]
        return None if isinstance(found, Unreadable) else found
