"""The lock that allows one writer per project and cluster: a Lease.

A holder counts as alive if we see it renew and as dead if we do not, so the clocks of two machines need not agree.
"""

from __future__ import annotations

import os
import threading
import time
from contextlib import suppress
from datetime import datetime, timedelta

from gitops.core import threads
from gitops.core.clock import SYSTEM
from gitops.errors import GitopsError, LockedError, TargetError
from gitops.model import Manifest, dig
from gitops.targets.cluster.client import ApiError, Client
from gitops.targets.holder import IF_LOCKED, WATCHER, holder_name

DURATION = 12.0
# Fractions of the duration. A holder renews, or else stops writing, well before another may take over.
_RENEW_AFTER, _WRITE_FOR, _POLL_AFTER = 1 / 6, 2 / 3, 1 / 48
_CERTAINLY_EXPIRED = timedelta(minutes=10)


class Lease:
    def __init__(self, client: Client, namespace: str, project: str, is_watcher: bool = False) -> None:
        self._client, self._namespace, self._project = client, namespace, project
        self._leases = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
        self._name = f"gitops.{project}"
        self._path = f"{self._leases}/{self._name}"
        self._identity = f"{holder_name()}, run {os.urandom(3).hex()}{WATCHER if is_watcher else ''}"
        self._mutex = threading.RLock()
        self._held: Manifest | None = None
        self._renewed = 0.0
        self._lost_to = ""
        self._released = threading.Event()

    def is_held(self) -> bool:
        return bool(self._other_holder())

    def is_held_by_watcher(self) -> bool:
        return self._other_holder().endswith(WATCHER)

    def acquire(self, stop: threading.Event | None = None) -> bool:
        try:
            has_waited = self._take(stop or threading.Event())
        except ApiError as error:
            cause = with_rbac_hint(error)
            raise TargetError(f"The lock Lease/{self._namespace}/{self._name} cannot be acquired: {cause}") from None
        self._released = threading.Event()
        threads.start("lease", self._keep_renewing, self._released)
        return has_waited

    def check(self) -> None:
        """Runs before every write. After an outage or a suspend, it renews first, to prove that we still hold it."""
        if self._held is not None and time.monotonic() - self._renewed > DURATION * _WRITE_FOR:
            with self._mutex:
                if not self._lost_to and time.monotonic() - self._renewed > DURATION * _WRITE_FOR:
                    try:
                        self._renew(None)
                    except ApiError as error:
                        raise LockedError(f"The lock of project {self._project} cannot be renewed: {error}") from None
        if self._lost_to:
            raise LockedError(f"The lock of project {self._project} was lost to {self._lost_to}, so the run stopped.")

    def release(self) -> None:
        self._released.set()
        with self._mutex:
            held, self._held = self._held, None
            # If this fails, the Lease expires by itself.
            for _ in range(3):
                if held is None or _holder(held) != self._identity or self._lost_to:
                    return
                preconditions = {"resourceVersion": held["metadata"]["resourceVersion"]}
                with suppress(GitopsError):
                    self._client.delete(self._path, preconditions, within=DURATION * _RENEW_AFTER)
                    return
                with suppress(GitopsError):
                    held = self._read(within=DURATION * _RENEW_AFTER)

    def _other_holder(self) -> str:
        try:
            return _holder(self._read()) if self._held is None else ""
        except ApiError:
            return ""  # If there is anything to write, `acquire` reports the error.

    def _take(self, stop: threading.Event) -> bool:
        first: Manifest | None = None
        since, created_namespace = 0.0, False
        while True:
            current = self._read()
            if current is not None and (holder := _holder(current)) and holder != self._identity:
                if first is None:
                    first, since = current, time.monotonic()
                elif current["spec"] != first["spec"]:
                    raise LockedError(f"Project {self._project} is locked by {holder}.", IF_LOCKED)
                duration = min(current["spec"].get("leaseDurationSeconds") or DURATION, DURATION)
                if time.monotonic() - since < duration and not _is_long_expired(current):
                    if stop.wait(DURATION * _POLL_AFTER):
                        raise LockedError(f"Project {self._project} is locked by {holder}.")
                    continue
            try:
                self._write(current, None)
                return first is not None
            except ApiError as error:
                if error.is_not_found and current is None and not created_namespace:
                    self._client.create_namespace(self._namespace)
                    created_namespace = True
                elif not error.is_conflict and not (error.is_not_found and current):
                    raise

    def _keep_renewing(self, released: threading.Event) -> None:
        while not released.wait(DURATION * _RENEW_AFTER) and not self._lost_to:
            with self._mutex, suppress(GitopsError):
                self._renew(DURATION * _RENEW_AFTER * 2)

    def _renew(self, within: float | None) -> None:
        if self._held is None:
            return
        try:
            self._write(self._held, within)
        except ApiError as error:
            if not error.is_conflict and not error.is_not_found:
                raise
            current = self._read(within)
            if _holder(current) == self._identity:
                self._write(current, within)
            else:
                self._lost_to = _holder(current) or "whoever deleted the Lease"

    def _write(self, current: Manifest | None, within: float | None) -> None:
        began, now = time.monotonic(), SYSTEM.now().strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        acquired = dig(current, "spec", "acquireTime") if _holder(current) == self._identity else now
        spec = {
            "holderIdentity": self._identity,
            "leaseDurationSeconds": round(DURATION),
            "acquireTime": acquired,
            "renewTime": now,
        }
        # With the UID, an update cannot recreate a Lease that the next holder has already released.
        preconditions = {key: current["metadata"][key] for key in ("uid", "resourceVersion")} if current else {}
        meta = {"name": self._name, **preconditions}
        body = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": meta, "spec": spec}
        self._held, self._renewed = self._client.save(self._leases, body, within=within), began

    def _read(self, within: float | None = None) -> Manifest | None:
        return self._client.get_or_none(self._path, within=within)


def with_rbac_hint(error: ApiError) -> str:
    hint = "If your permissions cover only one namespace, name it with --record-namespace."
    return f"{error}\n{hint}" if error.is_rbac_denial else str(error)


def _holder(lease: Manifest | None) -> str:
    return str(dig(lease, "spec", "holderIdentity") or "")


def _is_long_expired(lease: Manifest) -> bool:
    renewed = dig(lease, "spec", "renewTime")
    return bool(renewed) and SYSTEM.now() - datetime.fromisoformat(renewed) > _CERTAINLY_EXPIRED
