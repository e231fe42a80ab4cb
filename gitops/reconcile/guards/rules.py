"""The rule of each guard. A rule is pure: it looks at one proposed change, and says why it must not run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from msgspec import Struct

from gitops.core import marks
from gitops.core.wording import listed
from gitops.model import CRD, NAMESPACE, PV, PVC, InstanceKey, ObjectId, Origin
from gitops.reconcile.changes import Change, Hold, Policy
from gitops.reconcile.desired import Desired, Inventories
from gitops.reconcile.instance import Instance
from gitops.reconcile.inventory import InventoryEntry
from gitops.reconcile.object_meta import ObjectMeta
from gitops.reconcile.plan.observed import Observed
from gitops.reconcile.schema.removed import REMOVED
from gitops.reconcile.target import Unreadable

GUARDED_KINDS = frozenset({NAMESPACE, CRD, PVC, PV})
MASS_DELETE = 10
_NAMED_AT_MOST = 5


class Objection(NamedTuple):
    message: str
    remedy: str = ""  # Advice for this very case. It comes before the advice that the guard's consent gives.


class Proposal(Struct, frozen=True):
    """A change, with the plan's inputs. The other fields are set by the stage whose rules read them."""

    change: Change
    desired: Desired
    records: Inventories
    observed: Observed
    policy: Policy
    is_reinstall: bool = False
    unrendered: Sequence[Instance] = ()  # The Apps that failed or are suspended, and that an object could move to.
    deletes: tuple[int, int] = (0, 0)  # How many objects the plan deletes, and how many the project has.
    held_volume: ObjectId | None = None  # A claim of the same App whose delete is held.
    needed_secrets: Mapping[str, str] = {}  # By ID, why a Secret is still needed.
    reached: Sequence[ObjectMeta] = ()  # What would be deleted with it.
    held: Mapping[ObjectId, Hold] = {}  # The deletes that are held so far.
    renamed: tuple[InstanceKey, InstanceKey] | None = None  # The old and the new name of its App.

    @property
    def id(self) -> ObjectId:
        return self.change.id

    @property
    def instance(self) -> Instance:
        return self.desired.by_key[self.change.instance]

    @property
    def entry(self) -> InventoryEntry:
        return self.records.entries[self.id][1]

    @property
    def unnamed(self) -> list[ObjectMeta]:
        """What would be deleted with it, less the objects that `allowDelete` names."""
        return [meta for meta in self.reached if not is_named(meta.id, self.policy)]


def is_named(id: ObjectId, policy: Policy) -> bool:
    return any(fnmatchcase(str(id), glob) for glob in policy.allowed_deletes)


def may_delete(id: ObjectId, policy: Policy) -> bool:
    return policy.allow_delete or is_named(id, policy)


def api_version_removed(proposal: Proposal) -> Objection | None:
    manifest = proposal.desired.graph.resources[proposal.id].manifest
    is_removed = proposal.desired.kinds.has_removed(manifest)
    return Objection(REMOVED[manifest["apiVersion"], proposal.id.kind]) if is_removed else None


def unreadable(proposal: Proposal) -> Objection | None:
    live = proposal.observed.live.get(proposal.id)
    return Objection(live.message) if isinstance(live, Unreadable) else None


def managed_by_active_controller(proposal: Proposal) -> Objection | None:
    tool, resisted = proposal.change.live and proposal.change.live.tool, proposal.observed.resisted
    if not tool or tool.controller not in resisted:
        return None
    return Objection(f"it is managed by {tool.description}, which would fight back.", resisted[tool.controller])


def owned_by_other_project(proposal: Proposal) -> Objection | None:
    project = proposal.change.live.project if proposal.change.live else ""
    return Objection(f"it belongs to project {project}.") if project not in ("", proposal.policy.project) else None


def managed_by_other_tool(proposal: Proposal) -> Objection | None:
    if (live := proposal.change.live) is None:
        return None
    if live.tool:
        return Objection(f"it is managed by {live.tool.description}.")
    names_owners = "ownerReferences" in proposal.desired.graph.resources[proposal.id].manifest["metadata"]
    is_controlled = live.controller and not live.project and not names_owners
    return Objection(f"it is controlled by {live.controller}.") if is_controlled else None


def hook_exists(proposal: Proposal) -> Objection | None:
    is_unowned = proposal.change.live and not proposal.change.live.project
    return Objection("it exists already, and running it would delete it.") if is_unowned else None


def replace_not_allowed(proposal: Proposal) -> Objection | None:
    fields, manifest = proposal.change.immutable, proposal.desired.graph.resources[proposal.id].manifest
    if not fields or proposal.is_reinstall or marks.allows_replace(manifest):
        return None
    return Objection(f"{', '.join(fields)} cannot change on a live object.")


def guarded_kind(proposal: Proposal) -> Objection | None:
    is_guarded = proposal.change.verb in ("delete", "replace") and proposal.id.group_kind in GUARDED_KINDS
    return Objection(f"deleting a {proposal.id.kind} destroys what it holds.") if is_guarded else None


def other_namespace(proposal: Proposal) -> Objection | None:
    made, now = _other_origin(proposal), proposal.instance.origin
    if not made or not made.reads_same_files(now):
        return None
    return Objection(f"it was applied with the default namespace {made.namespace}, and this run has {now.namespace}.")


def other_source(proposal: Proposal) -> Objection | None:
    made, now = _other_origin(proposal), proposal.instance.origin
    if not made or made.reads_same_files(now):
        return None
    name = made.place if made.path in (None, now.path) else f"{made.path or 'the top'} of the repository"
    message = f"it was applied from {name}, and this run reads something else."
    return Objection(message, "To leave it out, pass --no-prune.")


def empty_source(proposal: Proposal) -> Objection | None:
    return Objection("the source renders nothing.") if proposal.instance.is_empty else None


def file_skipped(proposal: Proposal) -> Objection | None:
    if (file := proposal.entry.file) not in proposal.instance.skipped_files:
        return None
    return Objection(f"{file} is still there, but no longer reads as manifests.")


def absorbed(proposal: Proposal) -> Objection | None:
    if (file := proposal.entry.unit or proposal.entry.file) not in proposal.instance.absorbed:
        return None
    return Objection(f"{file} is still there, but now counts only as a part of another kustomization or chart.")


def recreated(proposal: Proposal) -> Objection | None:
    uid, live = proposal.entry.uid, proposal.change.live
    return Objection("someone has made it anew since it was applied.") if uid and live and uid != live.uid else None


def may_have_moved(proposal: Proposal) -> Objection | None:
    """What an App would render is unknown while it fails or is suspended, and may include this very object."""
    instance, entry = proposal.instance, proposal.entry
    if instance.doubt:
        return Objection(instance.doubt)
    for other in proposal.unrendered:
        if other is not instance and other.key.is_asset == instance.key.is_asset:
            has_its_file = other.path is not None and entry.file.startswith(f"{other.path}/")
            if other.state == "failed" or has_its_file or entry.id in other.dormant:
                return Objection(f"it may have moved to {other.key.title}, which is {other.state}.")
    return None


def mass_delete(proposal: Proposal) -> Objection | None:
    going, total = proposal.deletes
    if going <= MASS_DELETE or (going * 2 <= total and not proposal.entry.mass_held):
        return None
    return Objection(f"{going} of the project's {total} objects would go at once.")


def generated_password(proposal: Proposal) -> Objection | None:
    """A volume that stays is of little use without the password that was generated for it."""
    if not (proposal.held_volume and proposal.change.live and proposal.change.live.is_generated):
        return None
    return Objection(f"its random values are nowhere else, and {proposal.held_volume} stays.")


def not_chosen(proposal: Proposal) -> Objection | None:
    is_chosen = proposal.policy.chooses(proposal.instance.key.cluster, proposal.instance.lineage)
    return None if is_chosen else Objection("--only leaves it out.")


def paused(proposal: Proposal) -> Objection | None:
    pause = proposal.policy.pause_of(proposal.id, proposal.instance.lineage)
    return Objection(pause.message, pause.remedy) if pause else None


def waits_for_rollout(proposal: Proposal) -> Objection | None:
    """Drift is repaired meanwhile."""
    resource, instance = proposal.desired.graph.resources.get(proposal.id), proposal.instance
    is_repair = resource is not None and proposal.change.hook is None and proposal.records.is_as_recorded(resource)
    waits = (proposal.policy.waiting.get(InstanceKey(name, instance.key.cluster)) for name in instance.lineage)
    return Objection(why) if not is_repair and (why := next(filter(None, waits), None)) else None


def still_needed(proposal: Proposal) -> Objection | None:
    id, pinned, instance = proposal.id, proposal.policy.pinned, proposal.instance
    if proposal.change.verb == "delete" and (why := pinned.get(id) or proposal.needed_secrets.get(str(id))):
        return Objection(why)
    is_leaving = instance.is_removed and id not in proposal.desired.graph.resources
    return Objection(why) if is_leaving and (why := pinned.get(instance.key.app)) else None


def used_by_other_project(proposal: Proposal) -> Objection | None:
    for project in sorted({meta.project for meta in proposal.reached} - {"", proposal.policy.project}):
        theirs = [meta.id for meta in proposal.reached if meta.project == project]
        return Objection(f"project {project} still has {_some(theirs)} in it.", "Remove those first.")
    return None


def cascade_unknown(proposal: Proposal) -> Objection | None:
    id = proposal.id
    for (group, _), why in proposal.observed.survey.unread.items():
        if id.group_kind == NAMESPACE or (id.group_kind == CRD and id.name.endswith(f".{group}")):
            return Objection(f"what it holds cannot be read: {why}")
    return None


def is_record_namespace(id: ObjectId, policy: Policy) -> bool:
    return id.group_kind == NAMESPACE and id.name == policy.record_namespace


def holds_record(proposal: Proposal) -> Objection | None:
    is_last = proposal.policy.destroying and not proposal.held.keys() - {proposal.id}
    is_needed = is_record_namespace(proposal.id, proposal.policy) and not is_last
    return Objection("this project's record is kept in it.") if is_needed else None


def cascade_to_wanted(proposal: Proposal) -> Objection | None:
    if not (ids := [meta.id for meta in proposal.unnamed if meta.id in proposal.desired.graph.resources]):
        return None
    remedy = "Remove those from Git too, or name them under allowDelete in gitops.yaml."
    return Objection(f"it would take {_some(ids)} with it, which Git still wants.", remedy)


def cascade_to_kept(proposal: Proposal) -> Objection | None:
    if not (ids := [meta.id for meta in proposal.unnamed if meta.kept]):
        return None
    remedy = "To let them go, name them under allowDelete in gitops.yaml."
    return Objection(f"it would take {_some(ids)} with it, marked to be kept.", remedy)


def cascade_to_held(proposal: Proposal) -> Objection | None:
    if not (ids := [meta.id for meta in proposal.reached if meta.id in proposal.held]):
        return None
    return Objection(f"it would take {_some(ids)} with it, which is held.", proposal.held[ids[0]].remedy)


def cascade_to_guarded(proposal: Proposal) -> Objection | None:
    ids = [meta.id for meta in proposal.unnamed if meta.id.group_kind in GUARDED_KINDS]
    return Objection(f"it would take {_some(ids)} with it.") if ids else None


def release_renamed(proposal: Proposal) -> Objection | None:
    """Whoever renames an App or a Cluster does not expect that to delete anything."""
    if proposal.renamed is None:
        return None
    old, new = proposal.renamed
    before, after = proposal.records.by_instance[old].installation, proposal.desired.by_key[new].installation
    assert before is not None and after is not None
    settings = (("releaseName", before.name, after.name), ("namespace", before.namespace, after.namespace))
    pins = " and ".join(f"{key}: {was}" for key, was, now in settings if was != now)
    remedy = f"To keep the release, set {pins} on App {new.app}." if pins else ""
    return Objection(f"renaming {old} to {new} would reinstall its chart.", remedy)


def _other_origin(proposal: Proposal) -> Origin | None:
    """Where it was last applied from, if this run is from none of the places that have applied it."""
    record, entry = proposal.records.entries[proposal.id]
    origins = [record.origins[index] for index in entry.origins]
    return None if any(origin.matches(proposal.instance.origin) for origin in origins) else origins[-1]


def _some(ids: Sequence[ObjectId]) -> str:
    return listed(sorted(ids), _NAMED_AT_MOST)
