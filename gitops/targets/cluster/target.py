"""The cluster as a target: it combines the reader, the writer and the project's storage, and masks what it returns."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import partial
from typing import Self, TypeVar, cast

from gitops.core.fieldpath import leaves
from gitops.core.structs import replace
from gitops.errors import ObjectError, TargetError
from gitops.model import NAMESPACE, SECRET, GroupKind, Manifest, ObjectId, Resource, dig, same
from gitops.reconcile.health.rules import NEVER_REPORTS, STATUS_DELAY, is_younger, judge
from gitops.reconcile.health.verdict import NO_CONTROLLER, NO_STATUS_YET, NO_VERDICT_YET, Health, UserRule, is_guess
from gitops.reconcile.object_meta import ObjectMeta, summarise
from gitops.reconcile.schema.canonical import canonical
from gitops.reconcile.target import Caller, EventHandler, Informer, Preview, Target, Unreadable, Wanted, Write
from gitops.reconcile.tenancy import user_of
from gitops.targets.cluster.client import ApiError, Client
from gitops.targets.cluster.crd_hints import CrdHintCache
from gitops.targets.cluster.informer import ClusterInformer
from gitops.targets.cluster.kubeconfig import Access
from gitops.targets.cluster.late_binding import LateBinding
from gitops.targets.cluster.masker import SHORTEST, Masker
from gitops.targets.cluster.preview import Previewer
from gitops.targets.cluster.reader import FULL, METADATA
from gitops.targets.cluster.releases import ClusterReleases
from gitops.targets.cluster.storage import ClusterStore
from gitops.targets.cluster.writer import ClusterWriter

T = TypeVar("T")
U = TypeVar("U")

_SPARE_CONNECTIONS = 16
_CONDITIONS_DELAY = 60.0


class ClusterTarget(ClusterWriter, ClusterStore, Target):
    def __init__(self, access: Access, record_namespace: str, jobs: int, timeout: float, stop: threading.Event) -> None:
        client = Client(access, jobs + _SPARE_CONNECTIONS, timeout, stop)
        ClusterWriter.__init__(self, client)
        ClusterStore.__init__(self, client, record_namespace)
        self.description = f"{access.name} ({client.server})"
        self.releases = ClusterReleases(client)
        self._previewer, self._late_binding = Previewer(self), LateBinding(self)
        self._crd_hints = CrdHintCache(self)
        self._health_rules: Sequence[UserRule] = ()
        self._masker = Masker(lambda namespace: self.find(SECRET, namespace))
        self._by_account = {"": self}

    def as_account(self, account: str) -> Self:
        """The copy shares the connections, the discovery and the lock."""
        if account not in self._by_account:
            own = self._by_account[""]
            other = copy(own)
            other._client = own._client.impersonating(user_of(account))
            other.releases = ClusterReleases(other._client, own._client)
            other._previewer = Previewer(other, is_tenant=True)
            self._by_account.setdefault(account, other)
        return cast(Self, self._by_account[account])

    def identities(self) -> Mapping[str, str]:
        wanted = {ObjectId(*NAMESPACE, "", name): "v1" for name in ("kube-system", self._storage_namespace)}
        found = self.read_metadata(wanted)
        for id, failure in found.items():
            if isinstance(failure, Unreadable) and not failure.is_forbidden:
                raise TargetError(f"Cannot identify {self.description}: {id} cannot be read: {failure.why}")
        return {id.name: meta.uid for id, meta in found.items() if isinstance(meta, ObjectMeta)}

    def version(self) -> str:
        try:
            return str(self._client.get("/version").get("gitVersion"))
        except ApiError as error:
            raise TargetError(f"Cannot read the version of {self._client.server}: {error}") from None

    def caller(self) -> Caller | None:
        review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
        try:
            answer = self._client.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", body=review).body
        except ObjectError:
            return None  # Kubernetes has this since 1.28, and a read-only client sends no POST.
        info = dig(answer, "status", "userInfo") or {}
        return Caller(info["username"], tuple(info.get("groups") or ())) if info.get("username") else None

    def read_metadata(self, wanted: Wanted) -> dict[ObjectId, ObjectMeta | Unreadable | None]:
        return self.fetch(wanted, METADATA)

    def read(self, wanted: Wanted) -> dict[ObjectId, Manifest | Unreadable | None]:
        return self.fetch(wanted, FULL)

    def metadata_of(self, live: Manifest, id: ObjectId) -> ObjectMeta:
        return summarise(live["metadata"], id)

    def hide_secrets_of(self, resources: Mapping[ObjectId, Resource]) -> None:
        self._masker.learn(resources)

    def use_health_rules(self, rules: Sequence[UserRule]) -> None:
        self._health_rules = rules

    def has_health_rule(self, id: ObjectId) -> bool:
        return any(rule.covers(id) for rule in self._health_rules)

    def health(self, live: Manifest) -> Health:
        if self._late_binding.waits_for_consumer(live):
            return Health("Healthy", "it is bound once a pod uses it")
        found = judge(live, self._health_rules)
        if is_guess(found):
            if self._lacks_controller(live):
                return NO_CONTROLLER
            found = judge(live, self._health_rules, self._crd_hints.of(live))
        if found is NO_STATUS_YET or found is NO_VERDICT_YET:
            return found if is_younger(live, self._status_delay(live)) else NEVER_REPORTS
        # Most messages are our own words about replica counts. Masking those would list Secrets for nothing.
        quotes = (text for text in leaves(live.get("status")) if isinstance(text, str) and len(text) >= SHORTEST)
        if found.message and (self._health_rules or any(text.strip() in found.message for text in quotes)):
            return replace(found, message=self._masker.mask(found.message, live["metadata"].get("namespace", "")))
        return found

    def find(self, kind: GroupKind, namespace: str, api_version: str = "") -> list[Manifest] | Unreadable:
        found = super().find(kind, namespace, api_version)
        if kind != ("", "Event") or isinstance(found, Unreadable):
            return found
        return [
            event | {key: self._masker.mask(str(event.get(key) or ""), namespace) for key in ("reason", "message")}
            for event in found
        ]

    def preview(self, write: Write, live: Manifest | None, ask_server: bool) -> Preview:
        if live and write.id.group_kind == SECRET:
            self._masker.remember(live)
        preview = self._previewer.preview(write, live, ask_server)
        refusal, *warnings = (
            self._masker.mask(text, write.id.namespace) for text in (preview.refusal, *preview.warnings)
        )
        return replace(preview, refusal=refusal, warnings=tuple(warnings))

    def apply(self, write: Write) -> Manifest:
        return self._masking(super().apply, write, write.id)

    def delete(self, planned: ObjectMeta) -> bool:
        return self._masking(super().delete, planned, planned.id)

    def orphan(self, planned: ObjectMeta) -> None:
        self._masking(super().orphan, planned, planned.id)

    def hand_over(self, planned: ObjectMeta, manager: str) -> None:
        self._masking(partial(super().hand_over, manager=manager), planned, planned.id)

    def probe(self, project: str, timeout: float) -> None:
        path = f"/apis/coordination.k8s.io/v1/namespaces/{self._storage_namespace}/leases/gitops.{project}"
        try:
            self._client.request("GET", path, within=timeout)
        except ApiError as error:
            if error.status >= 500:
                raise TargetError(f"{self.description} is failing: {error}") from None

    def follow(self, handler: EventHandler) -> Informer:
        return ClusterInformer(self._client, self._discovery, handler)

    def close(self) -> None:
        self._client.close()

    def _lacks_controller(self, live: Manifest) -> bool:
        """Whether its CRD declares conditions or prints a state, and its status is still as the server created it."""
        status = self.schema(live["apiVersion"], live["kind"]).field("status")
        # A route of the Gateway API has conditions for each of its parents.
        holders = [status, *(status.field(name).item for name in status.properties)]
        if not any("conditions" in holder.properties for holder in holders):
            return not live.get("status") and bool(self._crd_hints.of(live).fields)
        initial = canonical(status.raw.get("default") or {}, status, defaults=True)
        return same(live.get("status") or initial, initial)

    def _status_delay(self, live: Manifest) -> float:
        """How long a controller gets to report on a new object. The kind's schema tells how likely it is to."""
        schema = self.schema(live["apiVersion"], live["kind"])
        if "status" not in schema.properties and not schema.raw.get("x-kubernetes-preserve-unknown-fields"):
            return 0
        return _CONDITIONS_DELAY if "conditions" in schema.field("status").properties else STATUS_DELAY

    def _masking(self, write: Callable[[T], U], argument: T, id: ObjectId) -> U:
        try:
            return write(argument)
        except ObjectError as error:
            raise ObjectError(self._masker.mask(str(error), id.namespace), error.reason) from None
