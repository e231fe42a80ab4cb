"""Makes the fields that people or other tools set ours, so that an apply removes those that Git does not set."""

from __future__ import annotations

from collections.abc import Iterator

from gitops.core import marks
from gitops.core.fieldpath import Steps, value_at
from gitops.model import Manifest, ObjectId, mappings
from gitops.reconcile.diff.managed_fields import FieldSet, difference, entries_of, fields_of, is_ours, union, writers_of
from gitops.reconcile.graph.references import POD_TEMPLATES
from gitops.reconcile.guards.other_tools import TOOL_ANNOTATIONS, TOOL_LABELS

_TOOLS = ("helm", "kustomize-controller", "argocd", "kapp", "kluctl")
_STRATEGIES = ("strategy", "updateStrategy")

# Removing what `kubectl rollout restart` wrote would restart the pods a second time.
_RESTARTED_AT: FieldSet = {
    "f:spec": {"f:template": {"f:metadata": {"f:annotations": {"f:kubectl.kubernetes.io/restartedAt": {}}}}}
}


def _spared(live: Manifest) -> FieldSet:
    """Whoever added a finalizer or a keep mark did it to protect the object."""
    meta: FieldSet = {"f:finalizers": {}}
    for section in ("labels", "annotations"):
        if keys := marks.keep_marks(live["metadata"].get(section) or {}):
            meta[f"f:{section}"] = {".": {}} | {f"f:{key}": {} for key in keys}
    return {**_RESTARTED_AT, "f:metadata": meta}


def _is_folded(entry: Manifest, adopting: bool) -> bool:
    manager = str(entry.get("manager"))
    if entry.get("subresource") or is_ours(entry):
        return False
    is_by_hand = manager.startswith("kubectl") or manager in ("before-first-apply", marks.FIELD_MANAGER)
    return is_by_hand or (adopting and manager.startswith(_TOOLS))


def taken_over(live: Manifest, adopting: bool, claimed: FieldSet) -> list[Manifest] | None:
    """The object's `managedFields` once we have taken over, or None if there is nothing to take."""
    entries = entries_of(live)
    taken = union(claimed, _tool_marks(live)) if adopting else claimed
    kept = []
    for entry in entries:
        owned = entry.get("fieldsV1") or {}
        if _is_folded(entry, adopting):
            moved = difference(owned, _spared(live))
            owned = difference(owned, moved) if moved != owned else {}
            # The server stores what is applied as `stringData` under `data`, and gives that no owner.
            if plain := moved.pop("f:stringData", None):
                moved = union(moved, {"f:data": plain})
            taken = union(taken, moved)
        elif adopting and not entry.get("subresource"):
            owned = difference(owned, _tool_marks(live))
        if owned and not is_ours(entry):
            kept.append({**entry, "fieldsV1": owned})
    if not taken:
        return None
    ours = {
        "manager": marks.FIELD_MANAGER,
        "operation": "Apply",
        "apiVersion": live["apiVersion"],
        "fieldsType": "FieldsV1",
        **next((entry for entry in entries if is_ours(entry)), {}),
        "fieldsV1": union(fields_of(filter(is_ours, entries)), taken),
    }
    return [ours, *kept]


def sole_ownership(live: Manifest) -> list[Manifest] | None:
    """After adoption, whatever script made the object still shares our fields, and would keep them alive."""
    entries = entries_of(live)
    ours = fields_of(filter(is_ours, entries))
    result = [
        {**entry, "fieldsV1": difference(entry.get("fieldsV1") or {}, ours)}
        if entry.get("operation") == "Update" and not entry.get("subresource")
        else entry
        for entry in entries
    ]
    return None if result == entries else [entry for entry in result if entry.get("fieldsV1")]


def stale_defaults(id: ObjectId, manifest: Manifest, live: Manifest) -> Iterator[Steps]:
    """Fields that the server filled in, which nobody owns, and which would block or undo this change."""
    for name in _STRATEGIES if id.group == "apps" else ():
        steps: Steps = ("spec", name, "rollingUpdate")
        if value_at(manifest, ("spec", name, "type")) in ("Recreate", "OnDelete") and _is_only_live(
            steps, manifest, live
        ):
            yield steps
    if id.group_kind in POD_TEMPLATES and id.kind not in ("Pod", "Job"):
        # The server restores a removed `serviceAccountName` from this deprecated copy of it.
        pod = (*POD_TEMPLATES[id.group_kind], "spec")
        if _is_only_live((*pod, "serviceAccountName"), manifest, live) and _is_only_live(
            (*pod, "serviceAccount"), manifest, live
        ):
            yield (*pod, "serviceAccount")
        # A volume with no source is given an `emptyDir`, which would then stand beside the source that Git adds.
        volumes = mappings(value_at(manifest, (*pod, "volumes")))
        sourced = [volume.get("name") for volume in volumes if volume.keys() - {"name"} and "emptyDir" not in volume]
        for index, volume in enumerate(mappings(value_at(live, (*pod, "volumes")))):
            steps = (*pod, "volumes", index, "emptyDir")
            if "emptyDir" in volume and volume["name"] in sourced and not writers_of(live, steps):
                yield steps


def _is_only_live(steps: Steps, manifest: Manifest, live: Manifest) -> bool:
    return value_at(manifest, steps) is None and value_at(live, steps) is not None


def _tool_marks(live: Manifest) -> FieldSet:
    sections = (("labels", TOOL_LABELS), ("annotations", (*TOOL_ANNOTATIONS, marks.LAST_APPLIED)))
    found: FieldSet = {}
    for section, keys in sections:
        for key in (live["metadata"].get(section) or {}).keys() & keys:
            found.setdefault(f"f:{section}", {})[f"f:{key}"] = {}
    return {"f:metadata": found} if found else {}
