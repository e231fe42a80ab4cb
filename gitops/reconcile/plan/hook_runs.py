"""Which hooks run. A round is one content of an App: each hook runs once in it, however many runs that takes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from msgspec import Struct

from gitops.core import hooks, marks
from gitops.core.structs import replace
from gitops.model import InstanceKey, Notice, Resource
from gitops.reconcile.changes import Change, Hold, HookRun, Policy
from gitops.reconcile.desired import Desired, Inventories
from gitops.reconcile.graph.waves import weight_of
from gitops.reconcile.guards.rules import GUARDED_KINDS, Proposal
from gitops.reconcile.guards.table import Stage, hold_for
from gitops.reconcile.instance import Instance
from gitops.reconcile.plan.config_hash import with_stamp
from gitops.reconcile.plan.observed import Observed
from gitops.reconcile.plan.prune import PrunePlan
from gitops.reconcile.plan.reinstall import Reinstalls
from gitops.reconcile.reasons import HoldReason
from gitops.reconcile.schema.kinds import unknown_shape
from gitops.reconcile.target import Write

DELETE_ROUND = "farewell"  # Records hold this word.


class HookPlanner(Struct):
    desired: Desired
    records: Inventories
    observed: Observed
    policy: Policy
    reinstalls: Reinstalls
    on_failure: list[Change] = []

    def runs(self, changes: Sequence[Change]) -> list[Change]:
        by_instance: dict[InstanceKey, list[Resource]] = {}
        for id in self.desired.hooks:
            by_instance.setdefault(self.desired.instance_of[id].key, []).append(self.desired.graph.resources[id])
        runs: list[Change] = []
        for instance in (
            instance
            for instance in self.desired.instances
            if instance.key in by_instance and instance.state == "rendered"
        ):
            its_changes = [change for change in changes if change.instance == instance.key]
            runs += self._runs_of(instance, by_instance[instance.key], its_changes)
        return runs

    def with_delete_hooks(self, pruning: PrunePlan) -> PrunePlan:
        """A delete hook runs for as long as it is recorded, and its entry goes once it has."""
        runs = []
        for instance in (instance for instance in self.desired.instances if instance.is_removed and self.policy.prune):
            owed = {
                e.id
                for e in self.records.by_instance[instance.key].entries
                if e.is_delete_hook and e.id in self.observed.live
            }
            owed -= self.desired.graph.resources.keys()
            found = [resource for resource in instance.delete_hooks if resource.id in owed]
            for id in owed - {resource.id for resource in found}:
                pruning.warnings.append(Notice("HookNotRun", "this delete hook is in no commit that can be read", id))
            pruning.forgotten -= {resource.id for resource in found}
            others = [c for c in pruning.changes if c.instance == instance.key and c.id not in owed]
            if not instance.doubt and (not others or any(not change.hold for change in others)):
                found.sort(
                    key=lambda resource: (weight_of(resource.manifest), resource.id.kind in ("Job", "Pod"), resource.id)
                )
                runs += [self._run(resource, instance, DELETE_ROUND, "delete") for resource in found]
        replaced = {run.id for run in runs}
        return replace(pruning, changes=[*(change for change in pruning.changes if change.id not in replaced), *runs])

    def _runs_of(self, instance: Instance, its_hooks: list[Resource], changes: list[Change]) -> Iterator[Change]:
        records, resources, known = self.records, self.desired.graph.resources, self.desired.hooks
        record = records.by_instance[instance.key]
        round = record.digest(
            {"metadata": {}, **{str(id): record.digest(with_stamp(m, None)) for id, m, _ in instance.resources}}
        )
        entries = {id: records.entries[id][1] for id, _, _ in its_hooks if id in records.entries}
        owed = {id for id, entry in entries.items() if entry.owed}
        # What Git has not changed is a repair of drift.
        is_edited = any(not records.is_as_recorded(hook) for hook in its_hooks) or any(
            not change.hold and (change.id not in resources or not records.is_as_recorded(resources[change.id]))
            for change in changes
            if change.recorded
        )
        objects = (
            id for id, manifest, _ in instance.resources if id not in known and not marks.is_create_only(manifest)
        )
        is_new = all(self.observed.is_absent(id) for id in objects) and not any(
            self.observed.present(entry.id) and entry.id not in resources for entry in record.entries
        )
        is_new |= instance.key in self.reinstalls
        occasion = "install" if is_new or any(not known[id].when("upgrade") for id in owed) else "upgrade"
        held = next((change.id for change in changes if change.hold and change.id in resources), None)
        for hook in its_hooks:
            is_due = hook.id in owed or (is_edited and (hook.id not in entries or entries[hook.id].ran != round))
            if is_due and known[hook.id].when(occasion):
                run = self._run(hook, instance, round, occasion)
                yield replace(run, hold=Hold(HoldReason.BLOCKED, f"hooks wait while {held} is held.")) if held else run
            elif (is_edited or owed) and known[hook.id].when("failure"):
                self.on_failure.append(self._run(hook, instance, "", "failure"))

    def _run(self, resource: Resource, instance: Instance, round: str, occasion: str) -> Change:
        id, manifest, location = resource
        hook = hooks.hook_of(manifest)
        seen = self.observed.present(id)
        entry = self.records.entries.get(id, (None, None))[1]
        assert hook is not None
        owns_wanted = (
            any(id in self.desired.graph.owners(other) for other in self.desired.graph.resources) if seen else False
        )
        # What holds data, or would take wanted objects with it, is updated in place and never deleted.
        stays = (
            id.group_kind in GUARDED_KINDS
            or marks.is_kept(manifest["metadata"])
            or bool(seen and seen.kept)
            or owns_wanted
        )
        resumes = bool(round and seen and entry and (entry.owed, entry.uid) == (round, seen.uid) and not seen.deleting)
        shape = self.desired.kinds.shape(manifest["apiVersion"], id.kind) or unknown_shape()
        write = Write(id, marks.with_mark(manifest, self.policy.project, id), shape, creating=not (stays and seen))
        run = HookRun(round, hook.when(occasion), occasion, resumes, stays, hook)
        change = Change("run", id, instance.key, location, write=write, live=seen, hook=run)
        proposal = Proposal(change, self.desired, self.records, self.observed, self.policy)
        change = replace(change, hold=hold_for(proposal, Stage.HOOK))
        preview = self.observed.previews.get(id)
        return replace(change, checked=preview.checked, refusal=preview.refusal) if preview else change
