"""Reads, compares and clears what a chart has put on a control plane that has no controllers."""

from __future__ import annotations

import copy
import json
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from gitops.core import metadata
from gitops.core.fieldpath import with_leaves
from gitops.model import Manifest, ObjectId
from tests.support.control_plane import ControlPlane
from tests.support.kube import MERGE, Kube, eventually

_NOT_COMPARED = {"events", "leases", "ipaddresses", "componentstatuses", "namespaces", "endpoints"}
_TOOL_TAGS = ("meta.helm.sh/", "gitops/", "app.kubernetes.io/managed-by", "deprecated.daemonset")
_ALLOCATED = {
    "clusterIP",
    "clusterIPs",
    "nodePort",
    "healthCheckNodePort",
    "batch.kubernetes.io/controller-uid",
    "controller-uid",
}
_TIME = "2026-01-01T00:00:00Z"
_COMPLETE = {
    "startTime": _TIME,
    "completionTime": _TIME,
    "succeeded": 1,
    "conditions": [{"type": name, "status": "True"} for name in ("SuccessCriteriaMet", "Complete")],
}
Snapshot = dict[ObjectId, Manifest]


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


def differences(helm: Snapshot, gitops: Snapshot) -> Iterator[str]:
    for id in sorted(helm.keys() | gitops.keys()):
        if id not in helm or id not in gitops:
            yield f"only {'Helm' if id in helm else 'gitops'} has {id}"
            continue
        sides = [helm[id], gitops[id]]
        for path in metadata.paths_in(gitops[id], metadata.GENERATED):
            sides = [with_leaves(side, path, lambda _: "random") for side in sides]
        yield from (f"{id}: {text}" for text in _differences(_comparable(sides[0]), _comparable(sides[1]), ""))


def _comparable(live: Manifest) -> Manifest:
    result = copy.deepcopy({key: value for key, value in live.items() if key not in ("status", "metadata")})
    for section in ("labels", "annotations"):
        tags = live["metadata"].get(section, {})
        result[f"metadata.{section}"] = {key: text for key, text in tags.items() if not key.startswith(_TOOL_TAGS)}
    return result | {"metadata.finalizers": live["metadata"].get("finalizers")}


def _differences(theirs: Any, ours: Any, path: str) -> Iterator[str]:
    if isinstance(theirs, dict) and isinstance(ours, dict):
        for key in sorted(theirs.keys() | ours.keys()):
            if not (key in _ALLOCATED and key in theirs and key in ours and "None" not in (theirs[key], ours[key])):
                yield from _differences(theirs.get(key), ours.get(key), f"{path}.{key}")
    elif isinstance(theirs, list) and isinstance(ours, list) and len(theirs) == len(ours):
        for index, pair in enumerate(zip(theirs, ours, strict=True)):
            yield from _differences(*pair, f"{path}[{index}]")
    elif theirs != ours:
        yield f"{path} is {json.dumps(theirs)[:150]} with Helm, and {json.dumps(ours)[:150]} with gitops"
