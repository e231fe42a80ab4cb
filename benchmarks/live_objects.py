"""Reads, compares and clears what a chart has put on a control plane that has no controllers."""

from __future__ import annotations

import json
import threading
from collections.abc import Collection, Iterator
from contextlib import suppress

from gitops.core.fieldpath import show
from gitops.model import Manifest, ObjectId
from gitops.render.helm.fields import fields_of
from tests.support.control_plane import ControlPlane
from tests.support.kube import MERGE, Kube, eventually

_NOT_COMPARED = {"events", "leases", "ipaddresses", "componentstatuses", "namespaces", "endpoints"}
_ALLOCATED = ("clusterIP", "clusterIPs", "nodePort", "NodePort", "controller-uid")
_TIME = "2026-01-01T00:00:00Z"
_COMPLETE = {
    "startTime": _TIME,
    "completionTime": _TIME,
    "succeeded": 1,
    "conditions": [{"type": name, "status": "True"} for name in ("SuccessCriteriaMet", "Complete")],
}
Snapshot = dict[ObjectId, Manifest]
Field = tuple[str, str, str]  # A kind, a name and a path.


class LiveObjects:
    """While it is open, it also marks every Job as complete, so that hooks finish."""

    def __init__(self, plane: ControlPlane) -> None:
        self.plane, self._kube, self._closed = plane, Kube(plane), threading.Event()
        self._builtin = {path for path, _ in self._all()}
        self._thread = threading.Thread(target=self._complete_jobs)

    def __enter__(self) -> LiveObjects:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._thread.join()

    def snapshot(self) -> Snapshot:
        """What the chart has created, without each tool's own records."""
        return {
            ObjectId.of(live): live
            for _, live in self._added()
            if live.get("type") != "helm.sh/release.v1" and live["metadata"].get("namespace") != "gitops-system"
            if "kube-aggregator.kubernetes.io/automanaged" not in live["metadata"].get("labels", {})
        }

    def clear(self) -> None:
        """Webhooks go first, since they would reject the other deletes."""
        for path, live in sorted(self._added(), key=lambda pair: "Webhook" not in pair[1]["kind"]):
            with suppress(AssertionError):
                if live["metadata"].get("finalizers"):
                    self._kube.call("PATCH", path, {"metadata": {"finalizers": None}}, MERGE)
                self._kube.call("DELETE", path, {"propagationPolicy": "Background", "gracePeriodSeconds": 0})
        eventually(lambda: not self._kube.list("CustomResourceDefinition.apiextensions.k8s.io"))

    def _added(self) -> list[tuple[str, Manifest]]:
        # The API server creates some of its own objects after it reports that it is ready.
        own = ("flowcontrol.apiserver.k8s.io/v1", "ServiceCIDR", "kube-apiserver-legacy-service-account-token-tracking")
        found = ((path, live) for path, live in self._all() if path not in self._builtin)
        return [
            (path, live)
            for path, live in found
            if not {live["apiVersion"], live["kind"], live["metadata"]["name"]} & {*own}
        ]

    def _all(self) -> Iterator[tuple[str, Manifest]]:
        groups = self._kube.call("GET", "/apis")["groups"]
        for version in ("v1", *(group["preferredVersion"]["groupVersion"] for group in groups)):
            root = "/api/v1" if version == "v1" else f"/apis/{version}"
            # An APIService of a chart has no server behind it.
            with suppress(AssertionError):
                for row in self._kube.call("GET", root)["resources"]:
                    if "list" in row["verbs"] and row["name"] not in _NOT_COMPARED:
                        for item in self._kube.call("GET", f"{root}/{row['name']}")["items"] or ():
                            meta = item["metadata"]
                            scope = f"/namespaces/{meta['namespace']}" if row["namespaced"] else ""
                            yield (
                                f"{root}{scope}/{row['name']}/{meta['name']}",
                                {"apiVersion": version, "kind": row["kind"], **item},
                            )

    def _complete_jobs(self) -> None:
        while not self._closed.wait(0.2):
            for job in self._kube.list("Job.batch"):
                if not job["status"].get("succeeded"):
                    with suppress(AssertionError):
                        id = f"Job.batch/{job['metadata']['namespace']}/{job['metadata']['name']}"
                        self._kube.patch(id, {"status": _COMPLETE}, subresource="status")


def differences(helm: Snapshot, gitops: Snapshot, random: Collection[Field]) -> Iterator[str]:
    """The `random` fields may differ, but where Helm has one value in two of them, so must gitops."""
    for id in sorted(helm.keys() ^ gitops.keys()):
        yield f"only {'Helm' if id in helm else 'gitops'} has {id}"
    shared = helm.keys() & gitops.keys()
    theirs, ours = (fields({id: side[id] for id in shared}) for side in (helm, gitops))
    renamed: dict[str, tuple[Field, str]] = {}
    for field in sorted(theirs.keys() | ours.keys()):
        their_text, our_text = theirs.get(field), ours.get(field)
        if field in random and their_text and our_text:
            first, text = renamed.setdefault(their_text, (field, our_text))
            if text != our_text:
                yield f"{' '.join(field)} equals {' '.join(first)} with Helm, but not with gitops"
        elif their_text != our_text and not (_is_allocated(field) and their_text and our_text):
            shown = (json.dumps(text)[:150] for text in (their_text, our_text))
            yield "{} is {} with Helm, and {} with gitops".format(" ".join(field), *shown)


def fields(objects: Snapshot) -> dict[Field, str]:
    found = {}
    for id, live in objects.items():
        meta = {key: live["metadata"].get(key) for key in ("labels", "annotations", "finalizers")}
        found |= {(id.kind, id.name, show(path)): text for path, text in fields_of({**live, "metadata": meta})}
    return {field: text for field, text in found.items() if "deprecated.daemonset" not in field[2]}


def _is_allocated(field: Field) -> bool:
    return field[2].removesuffix('"]').endswith(_ALLOCATED)
