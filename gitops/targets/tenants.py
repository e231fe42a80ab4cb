"""Sends each call about a tenant's object to the target that acts as that tenant's account."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar

from gitops.core.structs import replace
from gitops.core.threads import parallel_map
from gitops.errors import ObjectError
from gitops.model import CRD, NAMESPACE, Manifest, ObjectId
from gitops.reconcile.desired import Desired, Inventories
from gitops.reconcile.forwarding import ForwardingTarget
from gitops.reconcile.instance import Instance
from gitops.reconcile.object_meta import ObjectMeta
from gitops.reconcile.releases import History, ReleaseId, StoredRevision
from gitops.reconcile.target import Preview, ReleaseStore, TargetWriter, Unreadable, Wanted, Write
from gitops.reconcile.tenancy import ACCOUNT_KINDS, LACKS_RIGHT

T = TypeVar("T")

_GRANT_DELAY, _RETRY_AFTER = 1.0, 0.1  # The API server learns of a new binding through a watch of its own.


class TargetWithAccounts(ForwardingTarget):
    """It lasts for one plan or one apply. The lists that guards need keep the run's own rights."""

    def __init__(self, inner: TargetWriter, desired: Desired, inventories: Inventories) -> None:
        super().__init__(inner)
        self._desired, self._inventories = desired, inventories
        self._granted_at = float("-inf")
        self._accounts = _accounts_of_objects(desired, inventories)
        self._namespaces = _accounts_of_new_namespaces(desired)  # Only their creation is the account's.
        self.releases = _Releases(inner, _accounts_of_releases(desired, inventories)) if inner.releases else None

    def read_metadata(self, wanted: Wanted) -> dict[ObjectId, ObjectMeta | Unreadable | None]:
        found = self._read(wanted, lambda target, part: target.read_metadata(part))
        # An account may get its rights in this very run. Or it has lost them, and someone has deleted its objects.
        denied = (id for id, live in found.items() if isinstance(live, Unreadable) and live.is_forbidden)
        own = {id: wanted[id] for id in denied if self._accounts.get(id) and self._is_at_home(id)}
        absent = [id for id, live in self._inner.read_metadata(own).items() if live is None]
        return {**found, **dict.fromkeys(absent)}

    def _is_at_home(self, id: ObjectId) -> bool:
        """Whether its App may know if it exists."""
        instance = self._desired.instance_of.get(id)
        if instance is None:
            return id in self._inventories.entries
        return instance.tenancy is None or instance.tenancy.owns(id.namespace)

    def read(self, wanted: Wanted) -> dict[ObjectId, Manifest | Unreadable | None]:
        return self._read(wanted, lambda target, part: target.read(part))

    def preview(self, write: Write, live: Manifest | None, ask_server: bool) -> Preview:
        preview = self._for(write.id).preview(write, live, ask_server)
        return replace(preview, refusal=self._named(write.id, preview.refusal))

    def apply(self, write: Write) -> Manifest:
        while True:
            try:
                with self._acting_for(write.id) as target:
                    live = target.apply(write)
            except ObjectError as error:
                if LACKS_RIGHT not in str(error) or time.monotonic() > self._granted_at + _GRANT_DELAY:
                    raise
                time.sleep(_RETRY_AFTER)
            else:
                self._granted_at = time.monotonic() if write.id.group_kind in ACCOUNT_KINDS else self._granted_at
                return live

    def delete(self, planned: ObjectMeta) -> bool:
        with self._acting_for(planned.id) as target:
            return target.delete(planned)

    @contextmanager
    def _acting_for(self, id: ObjectId) -> Iterator[TargetWriter]:
        try:
            yield self._for(id)
        except ObjectError as error:
            raise ObjectError(self._named(id, str(error)), error.reason) from None

    def _named(self, id: ObjectId, message: str) -> str:
        """The server's refusal has the account and the verb, but not the App."""
        holder = self._desired.instance_of.get(id) or self._inventories.entries.get(id, (None,))[0]
        is_denied = holder and self._accounts.get(id) and " is forbidden: " in message
        return f"{holder.key.title} {LACKS_RIGHT}: {message}" if holder and is_denied else message

    def _for(self, id: ObjectId) -> TargetWriter:
        return self._as(self._accounts.get(id, self._namespaces.get(id, "")))

    def _as(self, account: str) -> TargetWriter:
        return self._inner.as_account(account) if account else self._inner

    def _read(
        self, wanted: Wanted, read: Callable[[TargetWriter, Wanted], Mapping[ObjectId, T]]
    ) -> dict[ObjectId, T | Unreadable]:
        parts: dict[str, dict[ObjectId, str]] = {}
        for id, version in wanted.items():
            parts.setdefault(self._accounts.get(id, ""), {})[id] = version
        # Each further thread would open a connection, which costs as much as several requests.
        results = parallel_map(lambda account: read(self._as(account), parts[account]), parts, is_flat=True)
        return {
            id: replace(found, why=self._named(id, found.why)) if isinstance(found, Unreadable) else found
            for result in results
            for id, found in result.items()
        }


class _Releases:
    """Implements `ReleaseStore`."""

    def __init__(self, inner: TargetWriter, accounts: Mapping[ReleaseId, str]) -> None:
        self._inner, self._accounts = inner, accounts

    def histories(self, ids: Collection[ReleaseId]) -> dict[ReleaseId, History | Unreadable]:
        parts: dict[ReleaseStore, list[ReleaseId]] = {}
        for id in ids:
            parts.setdefault(self._for(id), []).append(id)
        results = parallel_map(lambda store: store.histories(parts[store]), parts, is_flat=True)
        return {id: history for result in results for id, history in result.items()}

    def load(self, id: ReleaseId, number: int) -> bytes:
        return self._for(id).load(id, number)

    def missing_right(self, id: ReleaseId) -> str:
        return self._for(id).missing_right(id)

    def save(self, id: ReleaseId, revision: StoredRevision, body: bytes) -> StoredRevision:
        return self._for(id).save(id, revision, body)

    def delete(self, id: ReleaseId, revision: StoredRevision) -> None:
        self._for(id).delete(id, revision)

    def _for(self, id: ReleaseId) -> ReleaseStore:
        store = self._inner.as_account(self._accounts.get(id, "")).releases
        assert store is not None
        return store


def _accounts_of_objects(desired: Desired, inventories: Inventories) -> dict[ObjectId, str]:
    """An object outside Git is read by an App that names it, and by one with no account if there is one."""
    accounts: dict[ObjectId, str] = {}
    for instance in desired.instances:
        for id in _named_by(instance, desired):
            if accounts.get(id) != "":
                accounts[id] = instance.policy.account or ""
    for instance in desired.instances:
        inventory = inventories.by_instance.get(instance.key)
        if inventory:
            for entry in inventory.entries:
                accounts[entry.id] = inventories.account_of(entry.id, instance)
    for instance in desired.instances:
        for resource in (*instance.resources, *instance.delete_hooks):
            accounts[resource.id] = instance.policy.account or ""
    return accounts


def _named_by(instance: Instance, desired: Desired) -> Iterator[ObjectId]:
    named = instance.outside_checks
    for resource in instance.resources:
        named += (reference.target for reference in desired.graph.references.get(resource.id, ()))
        named += (edge.target for edge in desired.graph.needs.get(resource.id, ()))
    return (id for id in named if id.group_kind not in (NAMESPACE, CRD))


def _accounts_of_new_namespaces(desired: Desired) -> dict[ObjectId, str]:
    accounts: dict[ObjectId, str] = {}
    for instance in desired.instances:
        if not instance.creates_namespace:
            continue
        names = {resource.id.namespace for resource in instance.resources}
        names |= {release.id.namespace for release in instance.releases}
        for name in names - instance.implied_namespaces:
            id = ObjectId(*NAMESPACE, "", name)
            if accounts.get(id) != "":
                accounts[id] = instance.policy.account or ""
    return accounts


def _accounts_of_releases(desired: Desired, inventories: Inventories) -> dict[ReleaseId, str]:
    accounts: dict[ReleaseId, str] = {}
    for instance in desired.instances:
        if (inventory := inventories.by_instance.get(instance.key)) is None:
            continue
        for stored in inventory.releases:
            members = (entry.account for entry in inventory.entries if entry.id.namespace == stored.id.namespace)
            accounts[stored.id] = next(filter(None, members), instance.policy.account or "")
    for instance in desired.instances:
        for release in instance.releases:
            accounts[release.id] = instance.policy.account or ""
    return accounts
