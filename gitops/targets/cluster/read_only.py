"""A cluster for `watch --read-only`. It takes no lock, and what a watcher would store stays in memory."""

from __future__ import annotations

import threading
from typing import Self

from gitops.model import InstanceKey
from gitops.reconcile.inventory import Inventory
from gitops.reconcile.target import Edit, Lock
from gitops.targets.cluster.kubeconfig import Access
from gitops.targets.cluster.target import ClusterTarget


class ReadOnlyCluster(ClusterTarget):
    def __init__(self, access: Access, record_namespace: str, jobs: int, timeout: float, stop: threading.Event) -> None:
        super().__init__(access, record_namespace, jobs, timeout, stop)
        self._client.is_read_only = True
        self.description += ", read-only"

    def as_account(self, account: str) -> Self:
        """Impersonation would need one more right."""
        return self

    def lock(self, project: str, is_watcher: bool = False) -> Lock:
        return _NoLock()

    def save_inventory(self, inventory: Inventory) -> None:
        return

    def update_note(self, project: str, role: str, name: str, edit: Edit) -> None:
        return

    def record_event(self, project: str, key: InstanceKey, reason: str, message: str, is_warning: bool) -> None:
        return


class _NoLock:
    def is_held(self) -> bool:
        return False

    def is_held_by_watcher(self) -> bool:
        return False

    def acquire(self, stop: threading.Event | None = None) -> bool:
        return False

    def check(self) -> None:
        return

    def release(self) -> None:
        return
