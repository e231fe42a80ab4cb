"""Sends each call about a tenant's object to the target that acts as that tenant's account."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

from gitops.core.structs import replace
from gitops.errors import ObjectError
from gitops.model import CRD, NAMESPACE, GroupKind, Manifest, ObjectId
from gitops.reconcile.desired import Desired, Inventories
from gitops.reconcile.object_meta import ObjectMeta
from gitops.reconcile.releases import History, ReleaseId, StoredRevision
from gitops.reconcile.target import Preview, ReleaseStore, Target, Unreadable, Wanted, Write
from gitops.reconcile.tenancy import ACCOUNT_KINDS, LACKS_RIGHT

T = TypeVar("T")

_ACCOUNTS_AT_ONCE = 8
_GRANT_DELAY, _RETRY_AFTER = 1.0, 0.1  # The API server learns of a new binding through a watch of its own.


class TargetWithAccounts:
    """It lasts for one plan or one apply. Discovery, watches and the search for cascades keep the run's own rights."""

    def __init__(self, inner: Target, desired: Desired, inventories: Inventories) -> None:
        self._inner, self._accounts = inner, dict[ObjectId, str]()
        self._desired, self._inventories = desired, inventories
        self._granted_at = float("-inf")
        self._namespaces: dict[ObjectId, str] = {}  # Those that an App creates. Only the write is the account's.
        by_release: dict[ReleaseId, str] = {}
        for instance in desired.instances:
            inventory = inventories.by_instance[instance.key]
            self._accounts |= {entry.id: inventories.account_of(entry.id, instance) for entry in inventory.entries}
            for release in inventory.releases:
                members = (entry.account for entry in inventory.entries if entry.id.namespace == release.id.namespace)
                by_release[release.id] = next(filter(None, members), instance.policy.account or "")
        for instance in desired.instances:
            account = instance.policy.account or ""
            self._accounts |= dict.fromkeys(
                (each.id for each in (*instance.resources, *instance.delete_hooks)), account
            )
            by_release |= dict.fromkeys((each.id for each in instance.releases), account)
            names = {id.namespace for id, _, _ in instance.resources} | {
                each.id.namespace for each in instance.releases
            }
            for name in names - instance.implied_namespaces if instance.creates_namespace else ():
                if self._namespaces.get(id := ObjectId(*NAMESPACE, "", name)) != "":
                    self._namespaces[id] = account
        for id, edge in desired.graph.external_edges:
            if edge.target.group_kind not in (NAMESPACE, CRD):
                self._accounts.setdefault(edge.target, self._accounts.get(id, ""))
        self.releases = _Releases(inner, by_release) if inner.releases else None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def read_metadata(self, wanted: Wanted) -> dict[ObjectId, ObjectMeta | Unreadable | None]:
        known = self._from_shared_lists(wanted)
        rest = {id: version for id, version in wanted.items() if id not in known}
        found = self._read(rest, lambda target, part: target.read_metadata(part))
        # An account may get its rights in this very run. Or it has lost them, and someone has deleted its objects.
        denied = (id for id, live in found.items() if isinstance(live, Unreadable) and live.is_forbidden)
        own = {id: wanted[id] for id in denied if self._accounts.get(id) and self._is_at_home(id)}
        absent = [id for id, live in self._inner.read_metadata(own).items() if live is None]
        return {**known, **found, **dict.fromkeys(absent)}

    def _is_at_home(self, id: ObjectId) -> bool:
        """Whether its App may know if it exists."""
        instance = self._desired.instance_of.get(id)
        if instance is None:
            return id in self._inventories.entries
        return instance.tenancy is None or instance.tenancy.owns(id.namespace)

    def _from_shared_lists(self, wanted: Wanted) -> dict[ObjectId, ObjectMeta | None]:
        """As a watch would, one list tells many tenants whether what they applied is there, and has changed."""
        accounts: dict[GroupKind, set[str]] = {}
        for id in wanted:
            accounts.setdefault(id.group_kind, set()).add(self._accounts.get(id, ""))
        shared = {id: at for id, at in wanted.items() if len(accounts[id.group_kind]) > _ACCOUNTS_AT_ONCE}
        known: dict[ObjectId, ObjectMeta | None] = {}
        for id, live in self._inner.read_metadata(shared).items():
            _, entry = self._inventories.entries.get(id, (None, None))
            if live is None and self._is_at_home(id):
                known[id] = None
            elif isinstance(live, ObjectMeta) and entry and entry.uid == live.uid:
                known[id] = live
        return known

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

    def delete_without_dependents(self, planned: ObjectMeta) -> bool:
        return self._for(planned.id).delete_without_dependents(planned)

    def resize_claim(self, id: ObjectId, size: str, owner: ObjectId) -> None:
        self._for(owner).resize_claim(id, size, owner)

    def orphan(self, planned: ObjectMeta) -> None:
        self._for(planned.id).orphan(planned)

    def hand_over(self, planned: ObjectMeta, manager: str) -> None:
        self._for(planned.id).hand_over(planned, manager)

    @contextmanager
    def _acting_for(self, id: ObjectId) -> Iterator[Target]:
        try:
            yield self._for(id)
        except ObjectError as error:
            raise ObjectError(self._named(id, str(error)), error.reason) from None

    def _named(self, id: ObjectId, message: str) -> str:
        """The server's refusal has the account and the verb, but not the App."""
        holder = self._desired.instance_of.get(id) or self._inventories.entries.get(id, (None,))[0]
        is_denied = holder and self._accounts.get(id) and " is forbidden: " in message
        return f"{holder.key.title} {LACKS_RIGHT}: {message}" if holder and is_denied else message

    def _for(self, id: ObjectId) -> Target:
        return self._as(self._accounts.get(id, self._namespaces.get(id, "")))

    def _as(self, account: str) -> Target:
        return self._inner.as_account(account) if account else self._inner

    def _read(
        self, wanted: Wanted, read: Callable[[Target, Wanted], Mapping[ObjectId, T]]
    ) -> dict[ObjectId, T | Unreadable]:
        parts: dict[str, dict[ObjectId, str]] = {}
        for id, version in wanted.items():
            parts.setdefault(self._accounts.get(id, ""), {})[id] = version
        results = _for_each(lambda account: read(self._as(account), parts[account]), parts)
        return {
            id: replace(found, why=self._named(id, found.why)) if isinstance(found, Unreadable) else found
            for result in results
            for id, found in result.items()
        }


class _Releases:
    """Implements `ReleaseStore`."""

    def __init__(self, inner: Target, accounts: Mapping[ReleaseId, str]) -> None:
        self._inner, self._accounts = inner, accounts

    def histories(self, ids: Collection[ReleaseId]) -> dict[ReleaseId, History | Unreadable]:
        parts: dict[ReleaseStore, list[ReleaseId]] = {}
        for id in ids:
            parts.setdefault(self._for(id), []).append(id)
        results = _for_each(lambda store: store.histories(parts[store]), parts)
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


def _for_each(call: Callable[[Any], T], items: Collection[Any]) -> list[T]:
    if len(items) < 2:
        return list(map(call, items))
    with ThreadPoolExecutor(_ACCOUNTS_AT_ONCE) as pool:
        return list(pool.map(call, items))
