"""Drops from a manifest what only a server may set, so that an object exported from a cluster can be applied."""

from __future__ import annotations

import base64

from gitops.core import marks
from gitops.core.masking import is_secret
from gitops.model import Manifest, dig

SERVER_METADATA = frozenset(
    {
        "uid",
        "resourceVersion",
        "generation",
        "creationTimestamp",
        "deletionTimestamp",
        "deletionGracePeriodSeconds",
        "managedFields",
        "selfLink",
    }
)
_BOOKKEEPING = frozenset(
    {
        *marks.BOOKKEEPING,
        "pv.kubernetes.io/bind-completed",
        "pv.kubernetes.io/bound-by-controller",
    }
)
_JOB_UID_LABELS = ("controller-uid", "batch.kubernetes.io/controller-uid")


def cleaned(manifest: Manifest) -> Manifest:
    """Takes a manifest that has passed `checks.faults_of`."""
    given = manifest["metadata"]
    meta = {key: value for key, value in given.items() if value is not None and key not in SERVER_METADATA}
    for section in ("labels", "annotations"):
        if section in meta:
            meta[section] = {key: text or "" for key, text in meta[section].items() if key not in _BOOKKEEPING}
            if not meta[section]:
                del meta[section]
    result = {**manifest, "metadata": meta}
    result.pop("status", None)
    if is_secret(result):
        _fold_string_data(result)
    if given.get("uid") and isinstance(result.get("spec"), dict):
        _drop_allocations(result)
    if result["kind"] == "Service" and isinstance(ports := dig(result, "spec", "ports"), list):
        # Charts write `nodePort: null` for none, and the server would allocate anew each time.
        ports = [
            _without(port, "nodePort") if dig(port, "port") and not port.get("nodePort") else port for port in ports
        ]
        result["spec"] = {**result["spec"], "ports": ports}
    return result


def _fold_string_data(secret: Manifest) -> None:
    """The server does this too, but then a key that leaves `stringData` would stay in `data`."""
    data = {key: base64.b64decode(text or "") for key, text in (secret.pop("data", None) or {}).items()}
    data |= {key: (text or "").encode() for key, text in (secret.pop("stringData", None) or {}).items()}
    if data:
        secret["data"] = {key: base64.b64encode(value).decode() for key, value in data.items()}


def _drop_allocations(exported: Manifest) -> None:
    """What one cluster chose for the object is invalid in another, and is kept by the first if left out."""
    spec = exported["spec"]
    kind = (exported["apiVersion"], exported["kind"])
    if kind == ("v1", "Service") and spec.get("clusterIP") != "None":
        exported["spec"] = _without(spec, "clusterIP", "clusterIPs")
    elif kind == ("batch/v1", "Job") and not spec.get("manualSelector"):
        exported["spec"] = spec = _without(spec, "selector")
        if "labels" in exported["metadata"]:
            exported["metadata"]["labels"] = _without(exported["metadata"]["labels"], *_JOB_UID_LABELS)
        if isinstance(labels := dig(spec, "template", "metadata", "labels"), dict):
            meta = {**spec["template"]["metadata"], "labels": _without(labels, *_JOB_UID_LABELS)}
            spec["template"] = {**spec["template"], "metadata": meta}


def _without(mapping: Manifest, *keys: str) -> Manifest:
    return {key: value for key, value in mapping.items() if key not in keys}
