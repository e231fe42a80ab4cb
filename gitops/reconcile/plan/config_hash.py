"""`gitops/restart-on-change`: puts a hash of a workload's ConfigMaps and Secrets in its pod template."""

from __future__ import annotations

from hashlib import blake2b
from typing import Any

from gitops.core import metadata
from gitops.model import CONFIG_MAP, SECRET, Manifest, ObjectId, dig, encode, mappings
from gitops.reconcile.changes import Policy
from gitops.reconcile.desired import Desired
from gitops.reconcile.graph.references import ROLLING, Reference
from gitops.reconcile.target import TargetReader, Unreadable

CONFIG_HASH = "gitops/config-digest"


def configuration_of(references: list[Reference]) -> list[Reference]:
    read = (reference for reference in references if reference.target.group_kind in (CONFIG_MAP, SECRET))
    return [reference for reference in read if "imagePullSecrets" not in reference.field]


def with_config_hashes(desired: Desired, target: TargetReader, salt: str, policy: Policy | None = None) -> Desired:
    resources = desired.graph.resources
    readers = {
        id: configuration_of(desired.graph.references[id])
        for id, manifest, _ in desired.in_scope
        if id.group_kind in ROLLING and metadata.annotation(manifest, metadata.RESTART_ON_CHANGE) == "true"
        if isinstance(dig(manifest, "spec", "template", "metadata"), dict)
    }
    if not readers:
        return desired
    named = {reference.target for references in readers.values() for reference in references}
    # Read the live copy where Git does not determine the content: create-only or paused objects.
    sources: dict[ObjectId, Any] = {id: resources[id].manifest for id in named if id in resources}
    live = [
        id
        for id in named
        if id not in sources
        or metadata.is_create_only(sources[id])
        or (policy and policy.pause_of(id, desired.instance_of[id].apps_of(id)))
    ]
    sources |= {id: found or sources.get(id) for id, found in target.read(dict.fromkeys(live, "v1")).items()}
    hashed = {}
    for id, references in readers.items():
        if any(isinstance(sources[reference.target], Unreadable) for reference in references):
            digest = dig(target.read({id: ""})[id], "spec", "template", "metadata", "annotations", CONFIG_HASH)
        else:
            content = {encode([source, _content(sources[source], key)]) for source, _, key, _ in references}
            digest = blake2b(b"".join(sorted(content)), digest_size=8, key=salt.encode()[:64]).hexdigest()
        hashed[id] = with_config_hash(resources[id].manifest, digest)
    return desired.with_manifests(hashed)


def with_config_hash(workload: Manifest, digest: str | None) -> Manifest:
    """None removes the annotation."""
    meta = dig(workload, "spec", "template", "metadata")
    if not isinstance(meta, dict) or not isinstance(annotations := meta.get("annotations") or {}, dict):
        return workload
    annotations = annotations | {CONFIG_HASH: digest}
    if not digest:
        del annotations[CONFIG_HASH]
    template = {**workload["spec"]["template"], "metadata": {**meta, "annotations": annotations}}
    return {**workload, "spec": {**workload["spec"], "template": template}}


def _content(source: Manifest | None, key: str) -> Any:
    sections = mappings([dig(source, "data"), dig(source, "binaryData")])
    data = {name: value for section in sections for name, value in section.items()}
    return data.get(key) if key else data
