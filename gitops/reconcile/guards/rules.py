"""The rule of each guard: a pure function that looks at one change in the draft plan, and may object to it."""

from __future__ import annotations

from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import NamedTuple

from gitops.core import metadata
from gitops.core.reasons import HoldReason
from gitops.core.wording import listed
from gitops.model import ASSET, CRD, NAMESPACE, PV, PVC, ObjectId
from gitops.reconcile.changes import Change, Policy, Verb
from gitops.reconcile.instance import Instance
from gitops.reconcile.object_meta import ObjectMeta
from gitops.reconcile.plan.draft import DraftPlan
from gitops.reconcile.releases import HELM, latest_identity
from gitops.reconcile.schema.removed import REMOVED
from gitops.reconcile.target import Unreadable

GUARDED_KINDS = frozenset({NAMESPACE, CRD, PVC, PV})
MASS_DELETE = 10
_NAMED_AT_MOST = 5


class Objection(NamedTuple):
    message: str
    remedy: str = ""  # Advice for this case. The general advice for the guard's consent follows it.


def is_in_allow_delete(id: ObjectId, policy: Policy) -> bool:
    return any(fnmatchcase(str(id), glob) for glob in policy.allowed_deletes)


def may_delete(id: ObjectId, policy: Policy) -> bool:
    return policy.allow_delete or id in policy.consented or is_in_allow_delete(id, policy)


def is_inventory_namespace(id: ObjectId, policy: Policy) -> bool:
    return id.group_kind == NAMESPACE and id.name == policy.record_namespace


def api_version_removed(change: Change, draft: DraftPlan) -> Objection | None:
    manifest = draft.desired.graph.resources[change.id].manifest
    is_removed = draft.desired.kinds.has_removed(manifest)
    return Objection(REMOVED[manifest["apiVersion"], change.id.kind]) if is_removed else None


def unknown_kind(change: Change, draft: DraftPlan) -> Objection | None:
    if not draft.desired.kinds.lacks(change.id.group_kind):
        return None
    return Objection(
        f"the cluster does not serve {change.id.kind} yet. It is applied once a controller defines that kind."
    )


def may_be_misspelt(change: Change, draft: DraftPlan) -> Objection | None:
    other = next((id for id in draft.desired.unserved if id.name == change.id.name), None)
    return Objection(f"Git may mean it by {other}, whose kind the cluster does not serve.") if other else None


def unreadable(change: Change, draft: DraftPlan) -> Objection | None:
    live = draft.observed.live.get(change.id)
    return Objection(live.message) if isinstance(live, Unreadable) else None


def managed_by_active_controller(change: Change, draft: DraftPlan) -> Objection | None:
    tool, active = change.live and change.live.tool, draft.observed.active_controllers
    if not tool or tool.controller not in active:
        return None
    return Objection(f"it is managed by {tool.description}, which would revert the change.", active[tool.controller])


def owned_by_other_project(change: Change, draft: DraftPlan) -> Objection | None:
    project = change.live.project if change.live else ""
    return Objection(f"it belongs to project {project}.") if project not in ("", draft.policy.project) else None


def managed_by_other_tool(change: Change, draft: DraftPlan) -> Objection | None:
    if (live := change.live) is None:
        return None
    if live.tool:
        return Objection(f"it is managed by {live.tool.description}.")
    names_owners = "ownerReferences" in draft.desired.graph.resources[change.id].manifest["metadata"]
    is_controlled = live.controller and not live.project and not names_owners
    return Objection(f"it is controlled by {live.controller}.") if is_controlled else None


def hook_exists(change: Change, draft: DraftPlan) -> Objection | None:
    """A hook that Helm ran before its release was adopted is still there, and Helm too would delete it now."""
    if (live := change.live) is None or live.project:
        return None
    instance = draft.instance(change)
    if instance.is_removed:
        is_of_release = bool(draft.inventories.by_instance[change.instance].releases)
    else:
        is_of_release = any(change.id in release.objects and release.revision for release in instance.releases)
    # So would Argo CD. The entry shows that the App has been adopted since.
    is_adopted = (live.is_argo_hook or live.is_helm_hook) and live.tool and change.id in draft.inventories.entries
    if (live.is_helm_hook and is_of_release) or is_adopted:
        return None
    return Objection("it exists already, and running it would delete it.")


def replace_not_allowed(change: Change, draft: DraftPlan) -> Objection | None:
    manifest = draft.desired.graph.resources[change.id].manifest
    is_allowed = draft.instance(change).policy.replace == "allow" or metadata.allows_replace(manifest)
    # A rollback only undoes a replace that was allowed.
    if not change.immutable or change.instance in draft.reinstalls or is_allowed or draft.policy.is_rollback:
        return None
    growth = "Its claims can be resized, and its pods can stay while it is recreated." if change.keeps_pods else ""
    return Objection(f"{', '.join(change.immutable)} cannot change on a live object.", growth)


def guarded_kind(change: Change, draft: DraftPlan) -> Objection | None:
    is_guarded = change.id.group_kind in GUARDED_KINDS and change.verb in (Verb.DELETE, Verb.REPLACE)
    return Objection(f"deleting a {change.id.kind} destroys what it holds.") if is_guarded else None


def needs_confirmation(change: Change, draft: DraftPlan) -> Objection | None:
    option = change.live.delete_option if change.live else ""
    if option:
        return Objection(f"it has Argo CD's sync option {option}.")
    instance = draft.instance(change)
    setting = instance.policy.on_remove if instance.is_removed else instance.policy.prune
    return Objection(f"{instance.key.title} asks for each delete to be confirmed.") if setting == "confirm" else None


def hands_off(change: Change, draft: DraftPlan) -> Objection | None:
    if not (key := change.live.hands_off if change.live else ""):
        return None
    return Objection(f"the live object is marked with {key}.", "Remove that annotation or label to let it change.")


def stale_clone(change: Change, draft: DraftPlan) -> Objection | None:
    if not (commit := draft.policy.newer_commit) or change.verb not in (Verb.DELETE, Verb.ORPHAN, Verb.REPLACE):
        return None
    return Objection(f"this clone is behind {commit[:7]}, which was applied last.", "Pull first.")


def no_cluster(change: Change, draft: DraftPlan) -> Objection | None:
    app = draft.instance(change).unmatched
    return Objection(f"App {app} is still in Git, but its selector matches no Cluster.") if app else None


def other_namespace(change: Change, draft: DraftPlan) -> Objection | None:
    old, new = draft.other_origins.get(change.id), draft.instance(change).origin
    if not old or not old.reads_same_files(new):
        return None
    return Objection(f"it was applied with the default namespace {old.namespace}, and this run has {new.namespace}.")


def other_source(change: Change, draft: DraftPlan) -> Objection | None:
    old, new = draft.other_origins.get(change.id), draft.instance(change).origin
    if not old or old.reads_same_files(new):
        return None
    if old.entry_point != new.entry_point:
        was = f"from the entry point {old.entry_point}" if old.entry_point else "without an entry point"
        return Objection(f"it was applied {was}.", "To leave it out, pass --no-prune.")
    name = old.place if old.path in (None, new.path) else f"{old.path or 'the top'} of the repository"
    message = f"it was applied from {name}, and this run reads a different source."
    return Objection(message, "To leave it out, pass --no-prune.")


def empty_source(change: Change, draft: DraftPlan) -> Objection | None:
    return Objection("the source renders nothing.") if draft.instance(change).is_empty else None


def file_skipped(change: Change, draft: DraftPlan) -> Objection | None:
    if (file := draft.inventories.entry(change.id).file) not in draft.instance(change).skipped_files:
        return None
    return Objection(f"{file} is still there, but no longer reads as manifests.")


def absorbed(change: Change, draft: DraftPlan) -> Objection | None:
    entry = draft.inventories.entry(change.id)
    if (file := entry.unit or entry.file) not in draft.instance(change).absorbed:
        return None
    return Objection(f"{file} is still there, but is now rendered only as part of another kustomization or chart.")


def recreated(change: Change, draft: DraftPlan) -> Objection | None:
    uid, live = draft.inventories.entry(change.id).uid, change.live
    return Objection("someone has recreated it since it was applied.") if uid and live and uid != live.uid else None


def may_have_moved(change: Change, draft: DraftPlan) -> Objection | None:
    """The objects of a failed or suspended App are unknown, and may include this one."""
    instance, entry = draft.instance(change), draft.inventories.entry(change.id)
    if instance.removal_hold:
        return Objection(instance.removal_hold)
    if entry.shared_with:
        for other in draft.desired.instances:
            is_left_out = other.is_removed and not draft.policy.chooses(other.key.cluster, other.lineage)
            if other.key.app in entry.shared_with and (is_left_out or other.state != "rendered"):
                return Objection(f"{other.key.title} defines it too.")
    for other in draft.unrendered:
        is_out_of_reach = other.tenancy and (
            other.tenancy.refusal_of(entry.id) or (entry.id.namespace and not other.tenancy.owns(entry.id.namespace))
        )
        if other is not instance and other.key.is_asset == instance.key.is_asset and not is_out_of_reach:
            has_its_file = other.path is not None and entry.file.startswith(f"{other.path}/")
            if may_have_taken(other, draft) or has_its_file or entry.id in other.suspended_ids:
                return Objection(f"it may have moved to {other.key.title}, which is {other.state}.")
    return None


def may_have_taken(instance: Instance, draft: DraftPlan) -> bool:
    """Any object may have moved to a failed App, unless its inputs are as they were when nothing had left Git yet."""
    inventory = draft.inventories.by_instance[instance.key]
    is_unchanged = instance.failed_inputs and inventory.failed_inputs == inventory.salted(instance.failed_inputs)
    return instance.state == "failed" and not is_unchanged


def mass_delete(change: Change, draft: DraftPlan) -> Objection | None:
    if draft.policy.destroying or change.instance in draft.reinstalls.values():
        return None
    deletes, total = draft.delete_counts
    # A cluster that leaves a fleet loses all its objects, so those deletes are measured against the whole fleet.
    if change.instance.cluster and draft.instance(change).is_removed:
        deletes, total = deletes + draft.policy.elsewhere[0], total + draft.policy.elsewhere[1]
    if deletes <= MASS_DELETE or (deletes * 2 <= total and not draft.inventories.entry(change.id).mass_held):
        return None
    return Objection(f"{deletes} of the project's {total} objects would be deleted at once.")


def generated_password(change: Change, draft: DraftPlan) -> Objection | None:
    """A volume that stays is of little use without the password that was generated for it."""
    claims = draft.observed.claims.get(change.id, [])
    if isinstance(claims, Unreadable):
        return Objection(f"its random values cannot be restored from Git, and its volumes cannot be read: {claims.why}")
    for id in claims:
        if (other := draft.changes.get(id)) is None or other.verb != Verb.DELETE or other.hold:
            return Objection(f"its random values cannot be restored from Git, and {id} stays.")
    return None


def generated_value_lost(change: Change, draft: DraftPlan) -> Objection | None:
    """An update must not replace a password that a chart generated, nor drop one that a volume may still need."""
    for wanted in draft.unsettled.values():
        if keys := wanted.revision.lost.get(change.id):
            message = (
                f"the chart would generate a new value for {listed(keys, _NAMED_AT_MOST)}, and the old one is lost."
            )
            return Objection(message, "To keep it, set it in the chart's values.")
    if (keys := draft.observed.dropped_passwords(change.id)) and (objection := generated_password(change, draft)):
        message = f"it would lose {listed(keys, _NAMED_AT_MOST)}: {objection.message}"
        return Objection(message, "To keep it, set it in the chart's values.")
    if change.id in draft.observed.regenerated and (objection := generated_password(change, draft)):
        return Objection(f"it was deleted with its release: {objection.message}", "Restore it from a backup.")
    return None


def delete_hook_missing(change: Change, draft: DraftPlan) -> Objection | None:
    """The hook may be the App's last backup."""
    instance = draft.instance(change)
    if not (missing := draft.missing_delete_hooks.get(instance.key)):
        return None
    if not instance.is_removed:
        unit = draft.inventories.entry(change.id).unit
        if not (own := [id for id in missing if draft.inventories.entry(id).unit == unit]):
            return None
        message = f"its chart has the delete hook {_some(own)}, which runs only when a whole App is removed."
        return Objection(message, "To run it, restore the chart, give it an App of its own, and then remove that App.")
    message = f"its App has the delete hook {_some(missing)}, and no readable commit or release contains that."
    return Objection(message, "If this is a shallow clone, fetch more of its history.")


def release_unreadable(change: Change, draft: DraftPlan) -> Objection | None:
    id = draft.unsettled_by_secret[change.id].release.id
    history = draft.observed.releases.get(id)
    return Objection(f"{id.title} cannot be read: {history.why}") if isinstance(history, Unreadable) else None


def release_changed(change: Change, draft: DraftPlan) -> Objection | None:
    _, release, revision = draft.unsettled_by_secret[change.id]
    history = draft.observed.history(release.id)
    if revision.is_stored_in(history) or (revision.body and latest_identity(history) == revision.follows):
        return None
    return Objection(f"{release.id.title} has changed since its chart was rendered.")


def release_of_other_project(change: Change, draft: DraftPlan) -> Objection | None:
    _, release, revision = draft.unsettled_by_secret[change.id]
    is_other = revision.holder not in ("", HELM)
    return Objection(f"{release.id.title} belongs to project {revision.holder}.") if is_other else None


def release_of_other_tool(change: Change, draft: DraftPlan) -> Objection | None:
    """No consent is needed if the release's objects were adopted earlier."""
    _, release, revision = draft.unsettled_by_secret[change.id]
    lives = map(draft.observed.present, release.objects)
    if revision.holder != HELM or any(live and live.project == draft.policy.project for live in lives):
        return None
    return Objection(f"{release.id.title} was made by Helm or Flux.")


def release_in_progress(change: Change, draft: DraftPlan) -> Objection | None:
    _, release, revision = draft.unsettled_by_secret[change.id]
    latest = next((each for each in draft.observed.history(release.id) if each.number == revision.reverts), None)
    if latest is None or not latest.is_pending:
        return None
    message = f"revision {latest.number} of {release.id.title} is {latest.status}, so Helm may still be running."
    return Objection(message, "Wait until it has finished.")


def read_only(change: Change, draft: DraftPlan) -> Objection | None:
    is_known = not (change.hold and change.hold.reason == HoldReason.UNREADABLE)
    return (
        Objection("it differs from Git, and this watcher only reads.") if draft.policy.read_only and is_known else None
    )


def not_chosen(change: Change, draft: DraftPlan) -> Objection | None:
    is_chosen = draft.policy.chooses(change.instance.cluster, draft.instance(change).lineage)
    return None if is_chosen else Objection("--only leaves it out.")


def paused(change: Change, draft: DraftPlan) -> Objection | None:
    pause = draft.policy.pause_of(change.id, draft.instance(change).apps_of(change.id))
    return Objection(pause.message, pause.remedy) if pause else None


def is_repair(change: Change, draft: DraftPlan) -> bool:
    resource = draft.desired.graph.resources.get(change.id)
    return resource is not None and change.hook is None and draft.inventories.is_as_recorded(resource)


def still_needed(change: Change, draft: DraftPlan) -> Objection | None:
    pinned = draft.policy.still_needed
    if change.verb == Verb.DELETE and (why := pinned.get(change.id)):
        return Objection(why)
    if change.id in draft.policy.consented and change.instance.app in draft.policy.moving:
        return None
    is_leaving = draft.instance(change).is_removed and change.id not in draft.desired.graph.resources
    return Objection(why) if is_leaving and (why := pinned.get(change.instance.app)) else None


def used_by_other_project(change: Change, draft: DraftPlan) -> Objection | None:
    cascade = draft.cascades[change.id]
    for project in sorted({live.project for live in cascade} - {"", draft.policy.project}):
        theirs = [live.id for live in cascade if live.project == project]
        return Objection(f"project {project} still has {_some(theirs)} in it.", "Remove those first.")
    return None


def cascade_unknown(change: Change, draft: DraftPlan) -> Objection | None:
    id, cascade = change.id, draft.cascades[change.id]
    deletes_claim = PVC in (id.group_kind, *(live.id.group_kind for live in cascade))
    if id.group_kind != ASSET:
        for (group, kind), failure in draft.observed.cascade_scan.unread.items():
            if id.group_kind == NAMESPACE or (id.group_kind == CRD and id.name.endswith(f".{group}")):
                return Objection(f"its contents cannot be read: {failure.why}")
            if kind and not failure.is_forbidden:
                return Objection(f"what it owns cannot be read: {failure.why}")
            # A user who is limited to one namespace can never list volumes, and so needs some way to consent.
            if (group, kind) == PV and deletes_claim and not is_in_allow_delete(id, draft.policy):
                remedy = "To delete it anyway, name it under allowDelete in gitops.yaml."
                return Objection(f"the volume that would be deleted with it cannot be read: {failure.why}", remedy)
    return None


def holds_inventory(change: Change, draft: DraftPlan) -> Objection | None:
    if not is_inventory_namespace(change.id, draft.policy):
        return None
    is_last = draft.policy.destroying and not any(draft.removal_hold(id) for id in draft.changes if id != change.id)
    return None if is_last else Objection("this project's inventory is stored in it.")


def cascade_to_wanted(change: Change, draft: DraftPlan) -> Objection | None:
    wanted, skipped = draft.desired.graph.resources, draft.desired.hands_off_ids
    if not (ids := [live.id for live in _unapproved(change, draft) if live.id in wanted or live.id in skipped]):
        return None
    remedy = "Remove those from Git too, or name them under allowDelete in gitops.yaml."
    return Objection(f"it would take {_some(ids)} with it, which Git still wants.", remedy)


def cascade_to_kept(change: Change, draft: DraftPlan) -> Objection | None:
    ids = [live.id for live in _unapproved(change, draft) if live.kept or live.delete_option == metadata.OUTLIVES_APP]
    if not ids:
        return None
    remedy = "To delete them too, name them under allowDelete in gitops.yaml."
    return Objection(f"it would take {_some(ids)} with it, marked to be kept.", remedy)


def cascade_to_held(change: Change, draft: DraftPlan) -> Objection | None:
    holds = {live.id: hold for live in draft.cascades[change.id] if (hold := draft.removal_hold(live.id))}
    if not holds:
        return None
    return Objection(f"it would take {_some(holds)} with it, which is held.", next(iter(holds.values())).remedy)


def cascade_to_guarded(change: Change, draft: DraftPlan) -> Objection | None:
    ids = [live.id for live in _unapproved(change, draft) if live.id.group_kind in GUARDED_KINDS or live.delete_option]
    return Objection(f"it would take {_some(ids)} with it.") if ids else None


def release_renamed(change: Change, draft: DraftPlan) -> Objection | None:
    """Whoever renames an App or a Cluster does not expect that to delete anything."""
    for new, old in draft.reinstalls.items():
        if new != old and change.instance in (old, new):
            before, after = draft.inventories.by_instance[old].installation, draft.desired.by_key[new].installation
            assert before is not None and after is not None
            settings = (("releaseName", before.name, after.name), ("namespace", before.namespace, after.namespace))
            pins = "" if new.is_deployer else " and ".join(f"{key}: {was}" for key, was, now in settings if was != now)
            remedy = f"To keep the release, set {pins} on App {new.app}." if pins else ""
            return Objection(f"renaming {old} to {new} would reinstall its chart.", remedy)
    return None


def _unapproved(change: Change, draft: DraftPlan) -> list[ObjectMeta]:
    """The objects in the change's cascade that `allowDelete` does not name."""
    return [live for live in draft.cascades[change.id] if not is_in_allow_delete(live.id, draft.policy)]


def _some(ids: Iterable[ObjectId]) -> str:
    return listed(sorted(ids), _NAMED_AT_MOST)
