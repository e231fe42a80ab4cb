"""The reasons to hold a delete. Each says how to consent, where consent is possible."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase

from gitops.core.structs import replace
from gitops.core.wording import listed
from gitops.model import CRD, NAMESPACE, PV, PVC, ObjectId
from gitops.reconcile.changes import Hold, Policy
from gitops.reconcile.instance import Instance
from gitops.reconcile.inventory import Inventory, InventoryEntry
from gitops.reconcile.object_meta import ObjectMeta
from gitops.reconcile.target import CascadeScan

GUARDED_KINDS = frozenset({NAMESPACE, CRD, PVC, PV})
MASS_DELETE = 10
_NAMED_AT_MOST = 5


def is_named(id: ObjectId, policy: Policy) -> bool:
    return any(fnmatchcase(str(id), glob) for glob in policy.allowed_deletes)


def has_consent(id: ObjectId, policy: Policy) -> bool:
    return policy.allow_delete or is_named(id, policy)


def needing_consent(reason: str, message: str, id: ObjectId) -> Hold:
    return Hold(reason, message, f"To delete it, pass --allow-delete, or add {id} to allowDelete in gitops.yaml.")


def kind_hold(id: ObjectId) -> Hold | None:
    if id.group_kind not in GUARDED_KINDS:
        return None
    return needing_consent("GuardedKind", f"deleting a {id.kind} destroys what it holds.", id)


def source_hold(instance: Instance, record: Inventory, entry: InventoryEntry, seen: ObjectMeta) -> Hold | None:
    """Signs that the object is missing from the source by mistake."""
    id, origins = entry.id, [record.origins[index] for index in entry.origins]
    if not any(origin.matches(instance.origin) for origin in origins):
        made, now = origins[-1], instance.origin
        if made.reads_same_files(now):
            message = f"it was applied with the default namespace {made.namespace}, and this run has {now.namespace}."
            return needing_consent("OtherNamespace", message, id)
        name = made.place if made.path in (None, now.path) else f"{made.path or 'the top'} of the repository"
        hold = needing_consent("OtherSource", f"it was applied from {name}, and this run reads something else.", id)
        return replace(hold, remedy=f"To leave it out, pass --no-prune. {hold.remedy}")
    if instance.is_empty:
        return needing_consent("EmptySource", "the source renders nothing.", id)
    if entry.file in instance.skipped_files:
        return needing_consent("FileSkipped", f"{entry.file} is still there, but no longer reads as manifests.", id)
    if (rendered_by := entry.unit or entry.file) in instance.absorbed:
        message = f"{rendered_by} is still there, but now counts only as a part of another kustomization or chart."
        return needing_consent("Absorbed", message, id)
    if entry.uid and entry.uid != seen.uid:
        return needing_consent("Recreated", "someone has made it anew since it was applied.", id)
    return None


def move_hold(instance: Instance, entry: InventoryEntry, instances: Sequence[Instance]) -> Hold | None:
    """What an App would render is unknown while it fails or is suspended, and may include this very object."""
    if instance.doubt:
        return needing_consent("MayHaveMoved", instance.doubt, entry.id)
    for other in instances:
        has_its_file = other.path is not None and entry.file.startswith(f"{other.path}/")
        if other is instance or other.key.is_asset != instance.key.is_asset:
            continue
        if other.state == "failed" or (other.state == "suspended" and (has_its_file or entry.id in other.dormant)):
            return needing_consent(
                "MayHaveMoved", f"it may have moved to {other.key.title}, which is {other.state}.", entry.id
            )
    return None


def mass_hold(id: ObjectId, going: int, total: int, was_held: bool) -> Hold | None:
    if going <= MASS_DELETE or (going * 2 <= total and not was_held):
        return None
    return needing_consent("MassDelete", f"{going} of the project's {total} objects would go at once.", id)


def absolute_hold(id: ObjectId, reached: Sequence[ObjectMeta], survey: CascadeScan, policy: Policy) -> Hold | None:
    """What no consent can override: it is not this project's to give."""
    for project in sorted({seen.project for seen in reached} - {"", policy.project}):
        theirs = [seen.id for seen in reached if seen.project == project]
        return Hold("UsedByOtherProject", f"project {project} still has {_some(theirs)} in it.", "Remove those first.")
    if id.group_kind in (NAMESPACE, CRD):
        unread = (
            why
            for (group, _), why in survey.unread.items()
            if id.group_kind == NAMESPACE or id.name.endswith(f".{group}")
        )
        if why := next(unread, ""):
            return Hold("CascadeUnknown", f"what it holds cannot be read: {why}")
    return None


def cascade_hold(
    id: ObjectId,
    reached: Sequence[ObjectMeta],
    wanted: Collection[ObjectId],
    held: Mapping[ObjectId, Hold],
    policy: Policy,
) -> Hold | None:
    """Git asks for a wanted or kept object to live, so only consent that names that very object counts."""
    unnamed = [seen for seen in reached if not is_named(seen.id, policy)]
    if victims := [seen.id for seen in unnamed if seen.id in wanted]:
        remedy = "Remove those from Git too, or name them under allowDelete in gitops.yaml."
        return Hold("CascadeToWanted", f"it would take {_some(victims)} with it, which Git still wants.", remedy)
    if victims := [seen.id for seen in unnamed if seen.kept]:
        remedy = "To let them go, name them under allowDelete in gitops.yaml."
        return Hold("CascadeToKept", f"it would take {_some(victims)} with it, marked to be kept.", remedy)
    if victims := [seen.id for seen in reached if seen.id in held]:
        return Hold("CascadeToHeld", f"it would take {_some(victims)} with it, which is held.", held[victims[0]].remedy)
    victims = [seen.id for seen in unnamed if seen.id.group_kind in GUARDED_KINDS]
    if victims and not has_consent(id, policy):
        return needing_consent("CascadeToGuarded", f"it would take {_some(victims)} with it.", id)
    return None


def _some(ids: Sequence[ObjectId]) -> str:
    return listed(sorted(ids), _NAMED_AT_MOST)
