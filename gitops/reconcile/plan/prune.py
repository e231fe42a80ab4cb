"""Decides what happens to each object that was removed from Git, and finds what its delete would cascade to."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping

from gitops.core import metadata
from gitops.core.reasons import WarningReason
from gitops.core.structs import replace
from gitops.model import CRD, NAMESPACE, Location, ObjectId, is_tool_kind
from gitops.reconcile.assets import diff_object
from gitops.reconcile.changes import Change, Verb
from gitops.reconcile.guards.table import Stage, guarded, hold_for
from gitops.reconcile.instance import Instance
from gitops.reconcile.object_meta import ObjectMeta
from gitops.reconcile.plan.draft import DraftPlan
from gitops.reconcile.schema.kinds import ANY, Kinds


def add_removals(draft: DraftPlan) -> None:
    """Adds the deletes and orphans. `add_cascades` checks their cascades later, once the writes are known."""
    skipped = 0
    for id in draft.inventories.unwanted_ids(draft.desired):
        if draft.observed.live[id] is None:
            # While newer content waits, the deployed commit may still want the object.
            gate = draft.policy.gates.get(draft.inventories.entries[id][0].key)
            draft.forgotten.update([] if gate and gate.digest else [id])
        elif not draft.policy.prune:
            skipped += 1
        elif not draft.policy.prunes(draft.desired.by_key[draft.inventories.entries[id][0].key]):
            draft.unpruned.add(id)
            location = Location(draft.inventories.entry(id).file)
            draft.warn(
                WarningReason.NOT_PRUNED, "it has left Git, and stays because of prune: false", id, None, location
            )
        elif change := _removal(id, draft):
            draft.put(guarded(change, draft, Stage.REMOVAL))
    if skipped:
        draft.warn(WarningReason.NOT_PRUNED, f"--no-prune leaves {skipped} that Git no longer has", None)
    guard_deletes(draft, Stage.DELETE)
    guard_deletes(draft, Stage.PASSWORD)


def guard_deletes(draft: DraftPlan, stage: Stage) -> None:
    for change in draft.with_verb(Verb.DELETE):
        if not change.hold:
            draft.put(guarded(change, draft, stage))


def _removal(id: ObjectId, draft: DraftPlan) -> Change | None:
    inventory, entry = draft.inventories.entries[id]
    live, succession = draft.observed.present(id), draft.observed.successions.get(id)
    change = Change(Verb.DELETE, id, inventory.key, Location(entry.file))
    if live is None:
        return change  # The object is unreadable, so a guard holds this.
    if live.tool and not live.project and any(id in each.revision.leftovers for each in draft.unsettled.values()):
        # It comes with the release that is being adopted. Helm would delete it in this upgrade.
        if live.kept:
            draft.forgotten.add(id)
            return None
        return replace(change, live=live)
    if live.project != draft.policy.project:
        draft.forgotten.add(id)
        why = f"project {live.project} has adopted it" if live.project else "it lacks this project's owner annotation"
        lead = "it stays" if draft.policy.destroying else "it has left Git, and stays"
        draft.warn(WarningReason.NOT_OURS, f"{lead} because {why}", id)
        return None
    if succession and succession.in_use:
        draft.lingering.add(id)
        message = f"it stays for now, as {succession.in_use} still uses it"
        draft.warn(WarningReason.STILL_IN_USE, message, id, cause=succession.successor)
        return None
    if live.tool:
        draft.warn(WarningReason.NOT_OURS, f"it stays, as it is managed by {live.tool.description}", id)
    return replace(
        change,
        verb=Verb.ORPHAN if _stays(id, live, draft.instance(change), draft) else Verb.DELETE,
        fields=diff_object(id, draft.observed.objects.get(id), None, ANY),
        live=live,
        has_left_git=not (
            draft.policy.orphans
            or draft.policy.destroying
            or id in draft.desired.hands_off_ids
            or id in draft.desired.left_out
        ),
        counterpart=succession.successor if succession and succession.is_edit else None,
    )


def _stays(id: ObjectId, live: ObjectMeta, instance: Instance, draft: DraftPlan) -> bool:
    policy = draft.policy
    if policy.tool:
        return not policy.tool.deletes(id)
    if live.tool or policy.orphans_all(instance) or id in draft.desired.hands_off_ids:
        return True
    if live.delete_option == metadata.OUTLIVES_APP and (instance.is_removed or policy.destroying):
        return True
    return live.kept or draft.inventories.entry(id).kept or instance.policy.keeps(id) or _is_spared(id, draft)


def _is_spared(id: ObjectId, draft: DraftPlan) -> bool:
    """If Flux or Argo CD still runs, deleting one of its objects would delete the workloads that Git wants."""
    if id in draft.desired.left_out:
        return True
    if not is_tool_kind(id.group_kind):
        return False
    wanted = filter(None, map(draft.observed.present, draft.desired.graph.resources))
    return draft.policy.spares_deployers or any(live.tool and live.tool.controller for live in wanted)


def add_cascades(draft: DraftPlan) -> None:
    """Lists what each delete and replace would delete with it, and holds those that would delete too much."""
    changes = draft.with_verb(Verb.DELETE, Verb.REPLACE)
    deletes = [(change, change.live) for change in changes if change.live and not change.keeps_pods]
    if not deletes:
        return
    observed, orphaned = draft.observed, {change.id for change in draft.with_verb(Verb.ORPHAN)} | draft.unpruned
    objects = [
        live for live in (*observed.live.values(), *observed.cascade_scan.objects) if isinstance(live, ObjectMeta)
    ]
    if draft.policy.spares_deployers:
        orphaned |= {live.id for live in objects if is_tool_kind(live.id.group_kind)}
    objects = [live._replace(kept=True) if live.id in orphaned else live for live in objects]
    new_owners = {
        id: tuple(owner["uid"] for owner in preview.after["metadata"].get("ownerReferences", ()))
        for id, preview in observed.previews.items()
        if id in draft.changes and not draft.changes[id].hold
    }
    # A delete runs after its dependents have been updated with their new owners. A replace may run before that.
    before_updates, after_updates = (_Dependents(objects, draft.desired.kinds, owners) for owners in ({}, new_owners))
    deleted_uids = frozenset(live.uid for change, live in deletes if not change.hold)
    for change, live in deletes:
        dependents = after_updates if change.verb == Verb.DELETE else before_updates
        draft.cascades[change.id] = dependents.cascade(live, deleted_uids)
    # A dependent has a smaller cascade than its owner, so this order decides its hold first.
    for change, _ in sorted(deletes, key=lambda pair: len(draft.cascades[pair[0].id])):
        hold = hold_for(change, draft, Stage.CONTENTS, Stage.CASCADE) or change.hold
        hold = hold or hold_for(change, draft, Stage.CASCADE_CONSENT)
        draft.put(replace(change, hold=hold, cascade=tuple(sorted(live.id for live in draft.cascades[change.id]))))


class _Dependents:
    """Indexes what is deleted with an object: a Namespace's contents, a CRD's objects, and the objects it owns."""

    def __init__(self, objects: list[ObjectMeta], kinds: Kinds, new_owners: Mapping[ObjectId, tuple[str, ...]]) -> None:
        self._owners: dict[str, tuple[str, ...]] = {}
        self._children: dict[str, list[ObjectMeta]] = {}
        self._contents: dict[tuple[str, str], list[ObjectMeta]] = {}
        self._followers: dict[ObjectId, list[ObjectMeta]] = {}
        for live in objects:
            if live.follows:
                self._followers.setdefault(live.follows, []).append(live)
            if live.uid in self._owners:
                continue
            self._owners[live.uid] = new_owners.get(live.id, live.owners)
            for owner in self._owners[live.uid]:
                self._children.setdefault(owner, []).append(live)
            self._contents.setdefault((NAMESPACE[1], live.id.namespace), []).append(live)
            if kind := kinds.known.get(live.id.group_kind):
                self._contents.setdefault((CRD[1], kind.crd_id().name), []).append(live)

    def cascade(self, root: ObjectMeta, also_deleted: frozenset[str]) -> list[ObjectMeta]:
        """An object with several owners is deleted with the last, so `also_deleted` has the other deletes' UIDs."""
        deleted, reached, pending = {root.uid}, [], deque([root])
        while pending:
            parent = pending.popleft()
            is_container = parent.id.group_kind in (NAMESPACE, CRD)
            contents = self._contents.get((parent.id.kind, parent.id.name), []) if is_container else []
            ownerless = [
                child
                for child in self._children.get(parent.uid, ())
                if all(uid in deleted or uid in also_deleted for uid in self._owners[child.uid])
            ]
            for live in (*contents, *ownerless, *self._followers.get(parent.id, ())):
                if live.uid not in deleted:
                    deleted.add(live.uid)
                    reached.append(live)
                    pending.append(live)
        return reached
