"""The cluster as a target: it combines the reader, the writer and the project's storage."""

from __future__ import annotations

import threading
from collections.abc import Mapping

from gitops.errors import TargetError
from gitops.model import NAMESPACE, Manifest, ObjectId
from gitops.reconcile.health.rules import Health, health
from gitops.reconcile.object_meta import ObjectMeta, summarise
from gitops.reconcile.target import EventHandler, Informer, Preview, Target, Unreadable, Wanted, Write
from gitops.targets.cluster.client import ApiError, Client
from gitops.targets.cluster.informer import ClusterInformer
from gitops.targets.cluster.kubeconfig import Access
from gitops.targets.cluster.preview import Previewer
from gitops.targets.cluster.reader import FULL, METADATA
from gitops.targets.cluster.storage import ClusterStore
from gitops.targets.cluster.writer import ClusterWriter

_SPARE_CONNECTIONS = 16


class ClusterTarget(ClusterWriter, ClusterStore, Target):
    def __init__(self, access: Access, record_namespace: str, jobs: int, timeout: float, stop: threading.Event) -> None:
        client = Client(access, jobs + _SPARE_CONNECTIONS, timeout, stop)
        ClusterWriter.__init__(self, client)
        ClusterStore.__init__(self, client, record_namespace)
        self.description = f"{access.name} ({client.server})"
        self._previewer = Previewer(self)

    def identities(self) -> Mapping[str, str]:
        wanted = {ObjectId(*NAMESPACE, "", name): "v1" for name in ("kube-system", self._storage_namespace)}
        return {id.name: meta.uid for id, meta in self.read_metadata(wanted).items() if isinstance(meta, ObjectMeta)}

    def version(self) -> str:
        try:
            return str(self._client.get("/version").get("gitVersion"))
        except ApiError as error:
            raise TargetError(f"Cannot read the version of {self._client.server}: {error}") from None

    def read_metadata(self, wanted: Wanted) -> dict[ObjectId, ObjectMeta | Unreadable | None]:
        return self._fetch(wanted, METADATA)

    def read(self, wanted: Wanted) -> dict[ObjectId, Manifest | Unreadable | None]:
        return self._fetch(wanted, FULL)

    def metadata_of(self, live: Manifest, id: ObjectId) -> ObjectMeta:
        return summarise(live["metadata"], id)

    def health(self, live: Manifest) -> Health:
        return health(live)

    def preview(self, write: Write, live: Manifest | None, ask_server: bool) -> Preview:
        return self._previewer.preview(write, live, ask_server)

    def follow(self, handler: EventHandler) -> Informer:
        return ClusterInformer(self._client, self._discovery, handler)

    def close(self) -> None:
        self._client.close()
