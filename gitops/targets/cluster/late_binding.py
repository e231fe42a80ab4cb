"""Recognises a claim that is Pending by design, because its class binds a volume only once a pod uses the claim."""

from __future__ import annotations

import time

from gitops.model import PVC, STORAGE_CLASS, Manifest, ObjectId, dig, group_of
from gitops.reconcile.target import Unreadable
from gitops.targets.cluster.reader import FULL, ClusterReader

_MODE = "WaitForFirstConsumer"  # Also the reason of the Event that the volume controller records.
_SELECTED_NODE = "volume.kubernetes.io/selected-node"  # The scheduler sets it once there is a consumer.
_REREAD_AFTER = 2.0


class LateBinding:
    def __init__(self, reader: ClusterReader) -> None:
        self._reader = reader
        self._classes: dict[str, tuple[float, Manifest | Unreadable | None]] = {}  # Each with the time of its read.

    def waits_for_consumer(self, live: Manifest) -> bool:
        meta, name = live["metadata"], dig(live, "spec", "storageClassName")
        if (group_of(live["apiVersion"]), live["kind"]) != PVC or dig(live, "status", "phase") != "Pending":
            return False
        has_consumer = dig(meta, "annotations", _SELECTED_NODE) or dig(live, "spec", "volumeName")
        if not name or has_consumer or "deletionTimestamp" in meta:
            return False
        if not isinstance(found := self._storage_class(name), Unreadable):
            return bool(dig(found, "volumeBindingMode") == _MODE)
        # A user who is limited to a namespace cannot read classes.
        events = self._reader.find(("", "Event"), meta["namespace"])
        return not isinstance(events, Unreadable) and any(
            (dig(event, "involvedObject", "uid"), event.get("reason")) == (meta["uid"], _MODE) for event in events
        )

    def _storage_class(self, name: str) -> Manifest | Unreadable | None:
        read_at, found = self._classes.get(name, (-_REREAD_AFTER, None))
        if time.monotonic() - read_at >= _REREAD_AFTER:
            id = ObjectId(*STORAGE_CLASS, "", name)
            found = self._reader.fetch({id: ""}, FULL)[id]
            self._classes[name] = time.monotonic(), found
        return found
