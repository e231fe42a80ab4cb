"""Takes over the fields that kubectl or another tool set, so that an apply removes those that are not in Git."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from gitops.core import metadata
from gitops.core.fieldpath import Steps, value_at
from gitops.model import Manifest, ObjectId, dig, mappings
from gitops.reconcile.diff.applied_fields import recovered_entries
from gitops.reconcile.diff.managed_fields import (
    FieldSet,
    difference,
    element_key,
    entries_of,
    field_set,
    fields_of,
    fits,
    is_ours,
    is_restored,
    owned_by,
    union,
    writers_of,
)
from gitops.reconcile.graph.references import POD_TEMPLATES
from gitops.reconcile.object_meta import TOOL_ANNOTATIONS, TOOL_LABELS
from gitops.reconcile.releases import RELEASE_NAME
from gitops.reconcile.schema.kinds import Schema
from gitops.reconcile.target import Write

_TOOLS = ("helm", "kustomize-controller", "argocd", "kapp", "kluctl")
_STRATEGIES = ("strategy", "updateStrategy")

# Removing what `kubectl rollout restart` wrote would restart the pods a second time.
_RESTART_ANNOTATION: FieldSet = {".": {}, "f:kubectl.kubernetes.io/restartedAt": {}}
_RESTARTED_AT: FieldSet = {"f:spec": {"f:template": {"f:metadata": {"f:annotations": _RESTART_ANNOTATION}}}}


def _protected(live: Manifest) -> FieldSet:
    """The fields that are never taken over. Finalizers and keep annotations were added to protect the object."""
    meta: FieldSet = {"f:finalizers": {}}
    for section in ("labels", "annotations"):
        if keys := metadata.keep_keys(live["metadata"].get(section) or {}):
            meta[f"f:{section}"] = {".": {}} | {f"f:{key}": {} for key in keys}
    return {**_RESTARTED_AT, "f:metadata": meta}


def _is_taken_over(entry: Manifest, live: Manifest, adopting: bool) -> bool:
    manager = str(entry.get("manager"))
    if entry.get("subresource") or is_ours(entry) or is_restored(entry):
        return False
    is_by_hand = manager.startswith("kubectl") or manager == metadata.FIELD_MANAGER
    is_by_hand |= manager == "helm" and bool(metadata.annotation(live, RELEASE_NAME))
    return is_by_hand or (adopting and manager.startswith(_TOOLS))


def taken_over(live: Manifest, write: Write) -> list[Manifest] | None:
    """The `managedFields` to set before the apply, or None if they can stay as they are."""
    adopting, claimed = write.adopting, field_set(write.displaced, live, write.schema)
    entries = recovered_entries(live, write.applied_fields, write.schema)
    is_recovered = entries != entries_of(live)
    tool_fields = _tool_fields(live) if adopting else {}
    taken = union(claimed, tool_fields)
    kept = []
    for entry in entries:
        owned = owned_by(entry)
        if _is_taken_over(entry, live, adopting):
            moved = difference(owned, _protected(live))
            owned = difference(owned, moved) if moved != owned else {}
            # The server stores `stringData` under `data`, but records no owner there.
            if plain := moved.pop("f:stringData", None):
                moved = union(moved, {"f:data": plain})
            taken = union(taken, moved)
        elif not entry.get("subresource"):
            owned = difference(owned, union(claimed, tool_fields))
        if owned and not is_ours(entry):
            kept.append({**entry, "fieldsV1": owned})
    owned = union(fields_of(filter(is_ours, entries)), taken)
    theirs = fields_of(entry for entry in kept if not entry.get("subresource"))
    if blocks := _removed_blocks(owned, theirs, write.manifest, write.schema, is_top=True):
        kept = _without(kept, blocks)
    # To remove a field, the server converts the object to our entry's version, which may be gone or lack a new field.
    is_outdated = any(is_ours(entry) and entry.get("apiVersion") != live["apiVersion"] for entry in entries)
    if not (taken or blocks or is_outdated or is_recovered):
        return None
    ours = {
        "manager": metadata.FIELD_MANAGER,
        "operation": "Apply",
        "fieldsType": "FieldsV1",
        **next((entry for entry in entries if is_ours(entry)), {}),
        "apiVersion": live["apiVersion"],
        "fieldsV1": owned,
    }
    return [ours, *kept]


def handed_to(manager: str, live: Manifest) -> list[Manifest]:
    """The entries with our fields under another tool's name, so that it can change and remove them."""
    entries = entries_of(live)
    if not (ours := next(filter(is_ours, entries), None)):
        return []
    merged = [
        entry for entry in entries if is_ours(entry) or (entry.get("manager"), entry["operation"]) == (manager, "Apply")
    ]
    theirs = {**ours, "manager": manager, "fieldsV1": fields_of(merged)}
    return [theirs, *(entry for entry in entries if entry not in merged)]


def at_own_version(live: Manifest, entries: list[Manifest]) -> list[Manifest]:
    """Relabels the entries with the object's API version, for when the server cannot convert it to theirs."""
    result: dict[tuple[object, ...], Manifest] = {}
    for entry in entries:
        key = entry.get("manager"), entry.get("operation"), entry.get("subresource")
        owned = union(owned_by(result.get(key, {})), owned_by(entry))
        result[key] = {**entry, "apiVersion": live["apiVersion"], "fieldsV1": owned}
    return list(result.values())


def moved_fields(live: Manifest, adopting: bool, read_at: Callable[[str], Manifest | None]) -> Iterator[Steps]:
    """The fields that become ours, although their entry has another API version and so knows them by another path.

    Those are the fields that this version has and the other lacks, unless some other manager may own them.
    """
    entries = [entry for entry in entries_of(live) if not entry.get("subresource")]
    moved = [
        entry for entry in entries if entry.get("apiVersion") != live["apiVersion"] and not fits(owned_by(entry), live)
    ]
    if not all(is_ours(entry) or _is_taken_over(entry, live, adopting) for entry in moved):
        return
    for version in sorted({str(entry.get("apiVersion")) for entry in moved}):
        if (other := read_at(version)) is not None:
            body = {key: value for key, value in live.items() if key not in ("metadata", "status")}
            yield from (steps for steps in _only_in(body, other, ()) if not writers_of(live, steps))


def _only_in(value: Any, other: Any, steps: Steps) -> Iterator[Steps]:
    if isinstance(value, dict) and isinstance(other, dict):
        for name, child in value.items():
            yield from _only_in(child, other[name], (*steps, name)) if name in other else [(*steps, name)]
    elif isinstance(value, list) and isinstance(other, list):
        for index, (item, its_twin) in enumerate(zip(value, other, strict=False)):
            yield from _only_in(item, its_twin, (*steps, index))


def _removed_blocks(ours: FieldSet, theirs: FieldSet, wanted: Any, schema: Schema, is_top: bool = False) -> FieldSet:
    """The blocks that Git has removed, and in which another manager has only filled in some field.

    Maps and lists do not count, since their entries are independent. Nor does a block that both managers set.
    """
    blocks: FieldSet = {}
    items = {element_key(item, ours): item for item in wanted} if isinstance(wanted, list) else {}
    for key in ours.keys() & theirs.keys() - {".", "f:metadata"}:
        is_field = key.startswith("f:")
        child, at = (dig(wanted, key[2:]), schema.field(key[2:])) if is_field else (items.get(key), schema.item)
        if child is not None:
            if below := _removed_blocks(ours[key], theirs[key], child, at):
                blocks[key] = below
        elif is_field and not is_top and at.properties and _leaves(ours[key]).isdisjoint(_leaves(theirs[key])):
            blocks[key] = {}
    return blocks


def _leaves(owned: FieldSet) -> set[tuple[str, ...]]:
    return {(key, *rest) for key, below in owned.items() if key != "." for rest in (_leaves(below) if below else [()])}


def _without(entries: list[Manifest], fields: FieldSet) -> list[Manifest]:
    rest = (
        entry if entry.get("subresource") else {**entry, "fieldsV1": difference(owned_by(entry), fields)}
        for entry in entries
    )
    return [entry for entry in rest if entry.get("fieldsV1")]


def disowned(live: Manifest, write: Write) -> list[Manifest]:
    """The entries without `write.disowned`. Nobody then owns those fields, so they keep their values."""
    return _without(entries_of(live), field_set(write.disowned, live, write.schema))


def sole_ownership(live: Manifest) -> list[Manifest] | None:
    """Removes our fields from `Update` managers, which would keep them alive after adoption. None if there are none."""
    entries = entries_of(live)
    ours = fields_of(filter(is_ours, entries))
    result = [
        {**entry, "fieldsV1": difference(owned_by(entry), ours)}
        if entry.get("operation") == "Update" and not entry.get("subresource")
        else entry
        for entry in entries
    ]
    return None if result == entries else [entry for entry in result if entry.get("fieldsV1")]


def stale_defaults(id: ObjectId, manifest: Manifest, live: Manifest) -> Iterator[Steps]:
    """Server defaults that nobody owns, and that would block or undo this change."""

    def is_only_live(*steps: str | int) -> bool:
        return value_at(manifest, steps) is None and value_at(live, steps) is not None

    if id.group == "apps":
        for name in _STRATEGIES:
            is_rolling = dig(manifest, "spec", name, "type") not in ("Recreate", "OnDelete")
            if not is_rolling and is_only_live("spec", name, "rollingUpdate"):
                yield "spec", name, "rollingUpdate"
    if id.group_kind in POD_TEMPLATES and id.kind not in ("Pod", "Job"):
        # The server restores a removed `serviceAccountName` from this deprecated copy of it.
        pod = (*POD_TEMPLATES[id.group_kind], "spec")
        if is_only_live(*pod, "serviceAccountName") and is_only_live(*pod, "serviceAccount"):
            yield (*pod, "serviceAccount")
        # A volume with no source defaults to `emptyDir`, which would conflict with the source that Git now adds.
        volumes = mappings(value_at(manifest, (*pod, "volumes")))
        sourced = [volume.get("name") for volume in volumes if volume.keys() - {"name"} and "emptyDir" not in volume]
        for index, volume in enumerate(mappings(value_at(live, (*pod, "volumes")))):
            steps = (*pod, "volumes", index, "emptyDir")
            if "emptyDir" in volume and volume["name"] in sourced and not writers_of(live, steps):
                yield steps


def _tool_fields(live: Manifest) -> FieldSet:
    """The labels and annotations with which another tool tracks the object."""
    sections = (("labels", TOOL_LABELS), ("annotations", (*TOOL_ANNOTATIONS, metadata.LAST_APPLIED)))
    found: FieldSet = {}
    for section, keys in sections:
        for key in (live["metadata"].get(section) or {}).keys() & keys:
            found.setdefault(f"f:{section}", {})[f"f:{key}"] = {}
    return {"f:metadata": found} if found else {}
