"""Editing a ConfigMap or Secret with a hash in its name creates a new one. The old one stays while pods use it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from gitops.core import metadata
from gitops.model import CONFIG_MAP, SECRET, Manifest, ObjectId, Resource, dig
from gitops.reconcile.diff.fields import FieldChange, field_changes
from gitops.reconcile.graph.references import references_of
from gitops.reconcile.schema.kinds import unknown_schema
from gitops.reconcile.target import Target, Unreadable, Write

# Hexadecimal, or kustomize's variant of it.
_HASH = re.compile(r"-[0-9a-fghkmt]{8,64}$")


class Succession(NamedTuple):
    successor: ObjectId
    fields: tuple[FieldChange, ...]
    in_use: str  # What still uses the old object, if anything.


def successions(
    target: Target, leaving: Iterable[ObjectId], wanted: Mapping[ObjectId, Resource]
) -> dict[ObjectId, Succession]:
    candidates = [id for id in leaving if _is_hashed(id)]
    successors = {_stem(id): id for id in (wanted if candidates else ()) if _is_hashed(id)}
    pairs = {id: successors[_stem(id)] for id in candidates if _stem(id) in successors}
    pods = {namespace: target.find(("", "Pod"), namespace) for namespace in {id.namespace for id in pairs}}
    result = {}
    for id, old in target.read(dict.fromkeys(pairs, "v1")).items():
        write = Write(pairs[id], wanted[pairs[id]].manifest, unknown_schema())
        new = target.preview(write, None, ask_server=False).after
        fields = field_changes(_content(old), _content(new), unknown_schema()) if isinstance(old, dict) else ()
        result[id] = Succession(pairs[id], fields, _user(id, pods[id.namespace]))
    return result


def _is_hashed(id: ObjectId) -> bool:
    return id.group_kind in (CONFIG_MAP, SECRET) and bool(_HASH.search(id.name))


def _stem(id: ObjectId) -> ObjectId:
    return id._replace(name=_HASH.sub("", id.name))


def _content(manifest: Manifest) -> Manifest:
    content: Manifest = {key: manifest[key] for key in ("apiVersion", "kind", "data", "binaryData") if key in manifest}
    return {**content, "metadata": {"annotations": {metadata.HIDDEN: metadata.annotation(manifest, metadata.HIDDEN)}}}


def _user(id: ObjectId, pods: list[Manifest] | Unreadable) -> str:
    if isinstance(pods, Unreadable):
        return "pods that cannot be listed"
    for pod in pods:
        pod_id = ObjectId.of(pod)
        has_ended = dig(pod, "status", "phase") in ("Succeeded", "Failed")
        if not has_ended and any(reference.target == id for reference in references_of(pod_id, pod)):
            return str(pod_id)
    return ""
