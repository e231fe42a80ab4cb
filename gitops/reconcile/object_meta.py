"""What a live object's metadata tells: enough to plan with, and small enough to hold for every object."""

from __future__ import annotations

from hashlib import blake2b
from typing import NamedTuple

from gitops.core import marks
from gitops.model import Manifest, ObjectId, encode
from gitops.reconcile.guards.other_tools import OtherTool, managing_tool


class ObjectMeta(NamedTuple):
    id: ObjectId
    uid: str
    version: str
    fingerprint: str  # Changes whenever anything but the status does.
    project: str  # Whose mark it bears.
    tool: OtherTool | None
    kept: bool
    owners: tuple[str, ...]  # UIDs.
    controller: str  # `Kind/name` of the owner that controls it.
    finalizers: tuple[str, ...]
    deleting: bool
    is_generated: bool  # It is a Secret that a chart filled at random, so Git cannot bring it back.
    follows: ObjectId | None = None  # With which one of Kubernetes' controllers deletes it, though it is no owner.


def summarise(meta: Manifest, id: ObjectId, fingerprint: str = "") -> ObjectMeta:
    owners = meta.get("ownerReferences") or ()
    return ObjectMeta(
        id,
        meta["uid"],
        meta.get("resourceVersion", ""),
        fingerprint or _fingerprint(meta),
        marks.marked_project(meta, id) or marks.project_recorded_in(meta),
        managing_tool(meta, id),
        marks.is_kept(meta),
        tuple(owner.get("uid", "") for owner in owners),
        next((f"{owner['kind']}/{owner['name']}" for owner in owners if owner.get("controller")), ""),
        tuple(meta.get("finalizers") or ()),
        "deletionTimestamp" in meta,
        id.kind == "Secret" and marks.GENERATED in (meta.get("annotations") or ()),
        _followed(meta, id) if id.kind in ("Endpoints", "Secret") and not id.group else None,
    )


def _followed(meta: Manifest, id: ObjectId) -> ObjectId | None:
    if id.kind == "Endpoints":
        return id._replace(kind="Service")
    account = (meta.get("annotations") or {}).get("kubernetes.io/service-account.name")
    return id._replace(kind="ServiceAccount", name=account) if account else None


def _fingerprint(meta: Manifest) -> str:
    # Labels and annotations do not move `generation`, and `managedFields` keeps time only to the second.
    # The UID comes first and so salts the hash, as an annotation may hold a copy of a Secret.
    annotations = meta.get("annotations") or {}
    if marks.DEPLOYMENT_REVISION in annotations:
        annotations = {key: text for key, text in annotations.items() if key != marks.DEPLOYMENT_REVISION}
    parts = (
        meta["uid"],
        meta.get("generation") or meta.get("resourceVersion"),
        meta.get("labels"),
        annotations,
        meta.get("ownerReferences"),
        [entry for entry in meta.get("managedFields") or () if entry.get("subresource") != "status"],
    )
    return blake2b(encode(parts), digest_size=8).hexdigest()
