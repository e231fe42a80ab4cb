"""Takes over the fields that kubectl or another tool set, so that an apply removes those that are not in Git."""

from __future__ import annotations

from collections.abc import Iterator

from gitops.core import metadata
from gitops.core.fieldpath import Steps, value_at
from gitops.model import Manifest, ObjectId, dig, mappings
from gitops.reconcile.diff.managed_fields import (
    FieldSet,
    difference,
    entries_of,
    fields_of,
    is_ours,
    owned_by,
    union,
    writers_of,
)
from gitops.reconcile.graph.references import POD_TEMPLATES
from gitops.reconcile.object_meta import TOOL_ANNOTATIONS, TOOL_LABELS

_TOOLS = ("helm", "kustomize-controller", "argocd", "kapp", "kluctl")
_STRATEGIES = ("strategy", "updateStrategy")

# Removing what `kubectl rollout restart` wrote would restart the pods a second time.
_RESTARTED_AT: FieldSet = {
    "f:spec": {"f:template": {"f:metadata": {"f:annotations": {"f:kubectl.kubernetes.io/restartedAt": {}}}}}
}


def _protected(live: Manifest) -> FieldSet:
    """The fields that are never taken over. Finalizers and keep annotations were added to protect the object."""
    meta: FieldSet = {"f:finalizers": {}}
    for section in ("labels", "annotations"):
        if keys := metadata.keep_keys(live["metadata"].get(section) or {}):
            meta[f"f:{section}"] = {".": {}} | {f"f:{key}": {} for key in keys}
    return {**_RESTARTED_AT, "f:metadata": meta}


def _is_taken_over(entry: Manifest, adopting: bool) -> bool:
    manager = str(entry.get("manager"))
    if entry.get("subresource") or is_ours(entry):
        return False
    is_by_hand = manager.startswith("kubectl") or manager in ("before-first-apply", metadata.FIELD_MANAGER)
    return is_by_hand or (adopting and manager.startswith(_TOOLS))


def taken_over(live: Manifest, adopting: bool, claimed: FieldSet) -> list[Manifest] | None:
    """The object's `managedFields` after the takeover, or None if there is nothing to take."""
    entries, tool_fields = entries_of(live), _tool_fields(live) if adopting else {}
    taken = union(claimed, tool_fields)
    kept = []
    for entry in entries:
        owned = owned_by(entry)
        if _is_taken_over(entry, adopting):
            moved = difference(owned, _protected(live))
            owned = difference(owned, moved) if moved != owned else {}
            # The server stores `stringData` under `data`, but records no owner there.
            if plain := moved.pop("f:stringData", None):
                moved = union(moved, {"f:data": plain})
            taken = union(taken, moved)
        elif adopting and not entry.get("subresource"):
            owned = difference(owned, tool_fields)
        if owned and not is_ours(entry):
            kept.append({**entry, "fieldsV1": owned})
    if not taken:
        return None
    ours = {
        "manager": metadata.FIELD_MANAGER,
        "operation": "Apply",
        "apiVersion": live["apiVersion"],
        "fieldsType": "FieldsV1",
        **next((entry for entry in entries if is_ours(entry)), {}),
        "fieldsV1": union(fields_of(filter(is_ours, entries)), taken),
    }
    return [ours, *kept]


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

    for name in _STRATEGIES if id.group == "apps" else ():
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
