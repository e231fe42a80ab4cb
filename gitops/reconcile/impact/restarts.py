"""Which workloads get new pods, and which keep running on configuration that has changed."""

from __future__ import annotations

from collections.abc import Iterator

from gitops.core.fieldpath import value_at
from gitops.model import CONFIG_MAP, SECRET, Manifest, Notice, ObjectId, dig, mappings, same
from gitops.reconcile.changes import Change
from gitops.reconcile.graph.references import ROLLING, Reference
from gitops.reconcile.impact.scene import Scene
from gitops.reconcile.plan.config_hash import configuration_of
from gitops.reconcile.schema.canonical import canonical


def restarts(scene: Scene) -> Iterator[Notice]:
    rolled = set()
    for id, change in scene.written.items():
        before, after = scene.before(id), scene.after(id)
        if id.group_kind not in ROLLING or before is None or after is None or change.write is None:
            continue
        shape = change.write.shape
        old, new = (dig(canonical(side, shape, defaults=True), "spec", "template") for side in (before, after))
        if (change.verb != "replace" and same(old, new)) or not (_has_pods(before) and _has_pods(after)):
            continue
        rolled.add(id)
        size = dig(before, "spec", "replicas") or dig(before, "status", "currentNumberScheduled")
        pods = f"its {size} pods" if isinstance(size, int) and size > 1 else "its pods"
        if change.verb == "replace":
            yield scene.notice("WillRestart", f"{pods} will all stop before new ones start", id)
        elif dig(after, "spec", "paused") or dig(after, "spec", "updateStrategy", "type") == "OnDelete":
            why = "it is paused" if dig(after, "spec", "paused") else "its update strategy is OnDelete"
            yield scene.notice("WillNotRestart", f"its pod template changes, but {why}, so {pods} will not restart", id)
        else:
            is_abrupt = dig(after, "spec", "strategy", "type") == "Recreate"
            yield scene.notice("WillRestart", f"{pods} will restart{', all at once' if is_abrupt else ''}", id)
    yield from _stale_readers(scene, rolled)


def _stale_readers(scene: Scene, rolled: set[ObjectId]) -> Iterator[Notice]:
    edited = {id: keys for id, change in scene.written.items() if (keys := _edited_keys(change))}
    for id, references in scene.references.items() if edited else ():
        before, after = scene.before(id), scene.after(id)
        if id.group_kind not in ROLLING or id in rolled or not (before and after and _has_pods(before)):
            continue
        readings: dict[ObjectId, list[Reference]] = {}
        for reference in configuration_of(references):
            if reference.target in edited and (not reference.key or reference.key in edited[reference.target]):
                readings.setdefault(reference.target, []).append(reference)
        for target, found in readings.items():
            if any("reloader.stakater.com/" in key for key in after["metadata"].get("annotations") or ()):
                message = f"it reads {target}, which changes, and is annotated for Reloader to restart it"
                yield scene.notice("WillRestart", message, id, found[0].field, target)
                continue
            resource = scene.desired.graph.resources.get(id)
            is_mounted = all(_is_refreshed(resource.manifest if resource else after, other) for other in found)
            effect = "only the mounted files change" if is_mounted else "its pods keep the old values"
            message = f"it reads {target}, which changes, and will not restart: {effect}"
            yield scene.notice("WillNotRestart", message, id, found[0].field, target)


def _edited_keys(change: Change) -> set[str | int]:
    fields = change.fields if change.id.group_kind in (CONFIG_MAP, SECRET) else ()
    return {field.steps[1] for field in fields if field.steps[0] in ("data", "binaryData") and field.steps[1:]}


def _has_pods(workload: Manifest) -> bool:
    return bool(dig(workload, "spec", "replicas") != 0)


def _is_refreshed(workload: Manifest, reference: Reference) -> bool:
    """The kubelet rewrites a mounted volume, unless it is mounted by `subPath`."""
    if "volumes" not in reference.field:
        return False
    at = reference.field.index("volumes")
    name = value_at(workload, (*reference.field[: at + 2], "name"))
    containers = value_at(workload, (*reference.field[:at], "containers"))
    mounts = (mount for container in mappings(containers) for mount in mappings(container.get("volumeMounts")))
    return not any(mount.get("name") == name and ("subPath" in mount or "subPathExpr" in mount) for mount in mounts)
