"""`gitops/restart-on-change`: a digest of what a workload reads, in its pod template, so that a change rolls it."""

from __future__ import annotations

from hashlib import blake2b
from typing import Any

from gitops.core import marks
from gitops.model import CONFIG_MAP, SECRET, Manifest, ObjectId, dig, encode
from gitops.reconcile.changes import Policy
from gitops.reconcile.desired import Desired
from gitops.reconcile.graph.references import ROLLING, Reference
from gitops.reconcile.target import Target, Unreadable

STAMP = "gitops/config-digest"


def configuration_of(references: list[Reference]) -> list[Reference]:
    read = (reference for reference in references if reference.target.group_kind in (CONFIG_MAP, SECRET))
    return [reference for reference in read if "imagePullSecrets" not in reference.field]


def with_stamps(desired: Desired, target: Target, salt: str, policy: Policy | None = None) -> Desired:
    resources = desired.graph.resources
    readers = {
        id: configuration_of(desired.graph.references[id])
        for id, manifest, _ in desired.in_scope
        if id.group_kind in ROLLING and marks.annotation(manifest, marks.RESTART_ON_CHANGE) == "true"
        if isinstance(dig(manifest, "spec", "template", "metadata"), dict)
    }
    if not readers:
        return desired
    named = {reference.target for references in readers.values() for reference in references}
    # Git does not say what is in a create-only or paused object, or in one that a chart fills at random.
    sources: dict[ObjectId, Any] = {id: resources[id].manifest for id in named if id in resources}
    live = [
        id
        for id in named
        if id not in sources
        or marks.is_create_only(sources[id])
        or marks.annotation(sources[id], marks.GENERATED)
        or (policy and policy.pause_of(id, desired.instance_of[id].lineage))
    ]
    sources |= {id: found or sources.get(id) for id, found in target.read(dict.fromkeys(live, "v1")).items()}
    stamped = {}
    for id, references in readers.items():
        if any(isinstance(sources[reference.target], Unreadable) for reference in references):
            running = target.read({id: ""})[id]
            stamp = dig(running, "spec", "template", "metadata", "annotations", STAMP)
        else:
            content = sorted(
                {
                    encode([reference.target, _content(sources[reference.target], reference.key)])
                    for reference in references
                }
            )
            stamp = blake2b(b"".join(content), digest_size=8, key=salt.encode()[:64]).hexdigest()
        stamped[id] = with_stamp(resources[id].manifest, stamp)
    return desired.with_manifests(stamped)


def with_stamp(workload: Manifest, stamp: str | None) -> Manifest:
    """With None, the stamp is taken off."""
    meta = dig(workload, "spec", "template", "metadata")
    if not isinstance(meta, dict) or not isinstance(annotations := meta.get("annotations") or {}, dict):
        return workload
    annotations = {key: text for key, text in (annotations | {STAMP: stamp}).items() if key != STAMP or text}
    template = {**workload["spec"]["template"], "metadata": {**meta, "annotations": annotations}}
    return {**workload, "spec": {**workload["spec"], "template": template}}


def _content(source: Manifest | None, key: str) -> Any:
    parts = (dig(source, part) for part in ("data", "binaryData"))
    data = {name: value for part in parts if isinstance(part, dict) for name, value in part.items()}
    return data.get(key) if key else data
