"""Pairs a deleted ConfigMap or Secret with the one that takes its place under another hash in its name."""

from __future__ import annotations

import posixpath
import re
from collections import Counter
from collections.abc import Collection

from gitops.core import metadata
from gitops.model import CONFIG_MAP, SECRET, Manifest, ObjectId, dig
from gitops.reconcile.desired import Desired, Inventories
from gitops.reconcile.diff.fields import field_changes
from gitops.reconcile.graph.references import references_of
from gitops.reconcile.plan.draft import Succession
from gitops.reconcile.schema.kinds import unknown_schema
from gitops.reconcile.target import TargetReader, Unreadable, Write

_NAME_HASH = re.compile(r"-([0-9a-fghkmt]{8,64})$")  # Hexadecimal, or kustomize's variant of it.
_KUSTOMIZE_HASH = re.compile(r"-[245-9bcdfghkmt]{10}$")


def find_successions(
    target: TargetReader, desired: Desired, inventories: Inventories, deletes: Collection[ObjectId]
) -> dict[ObjectId, Succession]:
    """A similar name is enough to keep an object while pods use it. To call the two one edit takes evidence."""
    deletes, resources = list(filter(_is_hashed, deletes)), desired.graph.resources
    wanted = list(filter(_is_hashed, resources if deletes else ()))
    by_stem, wanted_count, deleted_count = {_stem(id): id for id in wanted}, _by_stem(wanted), _by_stem(deletes)
    successors = {id: by_stem[_stem(id)] for id in deletes if _stem(id) in by_stem}
    pods = {name: target.find(("", "Pod"), name) for name in {id.namespace for id in successors}}

    def is_edit(old: ObjectId, new: ObjectId) -> bool:
        entry, file = inventories.entry(old), resources[new].location.file
        if wanted_count[_stem(new)] > 1:
            return False
        if _is_from_kustomize_generator(old, entry.file) and _is_from_kustomize_generator(new, file):
            return True
        # A chart computes its own hash. The same template must replace exactly one object with a new one.
        is_chart = entry.unit.endswith("Chart.yaml") or desired.instance_of[new].installation is not None
        is_swap = deleted_count[_stem(old)] == 1 and new not in inventories.entries
        is_counter = any(id.name.rpartition("-")[2].isdecimal() for id in (old, new))
        return is_chart and entry.file == file and is_swap and not is_counter

    found = {}
    for id, old in target.read(dict.fromkeys(successors, "v1")).items():
        write = Write(successors[id], resources[successors[id]].manifest, unknown_schema())
        new = target.preview(write, None, ask_server=False).after
        fields = field_changes(_content(old), _content(new), unknown_schema()) if isinstance(old, dict) else ()
        found[id] = Succession(write.id, fields, _user(id, pods[id.namespace]), is_edit(id, write.id))
    return found


def _is_from_kustomize_generator(id: ObjectId, file: str) -> bool:
    """A generated object is located at its kustomization. One that is listed in `resources` is at its own file."""
    return posixpath.basename(file).lower().startswith("kustomization") and bool(_KUSTOMIZE_HASH.search(id.name))


def _is_hashed(id: ObjectId) -> bool:
    return id.group_kind in (CONFIG_MAP, SECRET) and bool(_NAME_HASH.search(id.name))


def _stem(id: ObjectId) -> ObjectId:
    return id._replace(name=_NAME_HASH.sub("", id.name))


def _by_stem(ids: Collection[ObjectId]) -> Counter[ObjectId]:
    return Counter(map(_stem, ids))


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
