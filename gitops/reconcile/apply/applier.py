"""The steps of each change: its calls to the target, and its waits."""

from __future__ import annotations

import time
from collections.abc import Callable

from msgspec import Struct

from gitops.core import marks
from gitops.core.structs import replace
from gitops.errors import ObjectError
from gitops.model import CRD, NAMESPACE, PVC, SERVICE, Manifest, ObjectId, dig
from gitops.reconcile.apply.scheduler import Steps, Wait
from gitops.reconcile.changes import Change, Plan, Policy
from gitops.reconcile.desired import Desired, Inventories
from gitops.reconcile.diff.ignore_fields import carrying, generated_paths
from gitops.reconcile.guards.rules import Proposal
from gitops.reconcile.guards.table import Stage, hold_for
from gitops.reconcile.health.rules import Health
from gitops.reconcile.object_meta import ObjectMeta
from gitops.reconcile.plan.observation import with_owner_uids
from gitops.reconcile.plan.observed import Observed
from gitops.reconcile.target import Target, Unreadable, Write

# How long after a CRD's change the server may still be judging its objects by the old definition.
_CRD_LAG = 3.0
_EVENT_LOOKS = 4
_JOB_ENDINGS = ("Completed", "BackoffLimitExceeded", "DeadlineExceeded", "PodFailurePolicy", "FailedIndexes")


class Applier(Struct):
    target: Target
    desired: Desired
    observed: Observed
    plan: Plan
    policy: Policy
    uids: dict[ObjectId, str] = {}  # Of what this run has applied.
    healths: dict[ObjectId, Health] = {}  # As each apply's answer had it.
    crds_changed: dict[ObjectId, float] = {}
    started: dict[ObjectId, ObjectMeta] = {}  # Hooks.

    def write(self, change: Change, write: Write) -> Steps:
        id, target = change.id, self.target
        if "ownerReferences" in write.manifest["metadata"]:
            owners = ((owner, self.observed.present(owner)) for owner in self.desired.graph.owners(id))
            uids = [self.uids.get(owner) or (seen.uid if seen else None) for owner, seen in owners]
            write = replace(write, manifest=with_owner_uids(write.manifest, uids))
        if change.verb == "replace":
            manifest = self._proven_successor(write, target)
            yield from self.delete(change)
            write = Write(id, manifest, write.shape, creating=True)
        elif change.verb == "create" and change.live:
            yield _until_gone(change.live)
        while True:
            try:
                live = target.apply(write)
                break
            except ObjectError as error:
                if not self._crd_may_lag(id):
                    raise ObjectError(self._explained(change, str(error)), error.reason) from None
                yield Wait(
                    id, write.manifest["apiVersion"], _after(0.2, "the server has not taken up its new definition")
                )
        seen = target.summarise(live, id)
        self.uids[id], self.healths[id] = seen.uid, target.health(live)
        if id.group_kind == CRD:
            self.crds_changed[id] = time.monotonic()
        return seen

    def run_hook(self, change: Change) -> Steps:
        assert change.hook is not None and change.write is not None
        if change.hook.resumes and change.live:
            self.started[change.id] = change.live
        else:
            write = self._with_generated_values(change.write)
            if change.live and not change.hook.stays:
                yield from self.delete(change)
            started = yield from self.write(change, write)
            assert started is not None
            self.started[change.id] = started
        if change.id.group_kind != PVC:
            yield from self.healthy(change.id, change.write.manifest)
        return self.started[change.id]

    def _with_generated_values(self, write: Write) -> Write:
        """A hook is made anew, and a password that a chart generated in it must not be."""
        if not marks.paths_in(write.manifest, marks.GENERATED) or not self.desired.kinds.complete:
            return write
        live = self.target.read({write.id: write.manifest["apiVersion"]})[write.id]
        if isinstance(live, Unreadable):
            raise ObjectError(live.message, "Unreadable")
        paths = list(generated_paths(write.manifest, live)) if live else []
        return replace(write, manifest=carrying(write.manifest, live or {}, paths, write.shape))

    def remove_hook(self, id: ObjectId) -> Steps:
        target = self.target
        seen = target.summaries({id: ""})[id]
        if isinstance(seen, Unreadable):
            raise ObjectError(seen.message, "Unreadable")
        if seen and seen.project == self.policy.project and not seen.kept and not target.delete(seen):
            yield _until_gone(seen)
        return None

    def _explained(self, change: Change, failure: str) -> str:
        if change.verb == "replace":
            return f"the old object was deleted, and the new one is refused: {failure}"
        failure = change.refusal or failure
        leaving = [str(id) for id in self.plan.deletes_after if id.group_kind == SERVICE]
        if "already allocated" in failure and leaving:
            return (
                f"{failure}\nIf {' or '.join(leaving[:3])} holds it: deletes follow all writes, "
                "so remove the old Service in one commit, and add this one in the next."
            )
        return failure

    def _proven_successor(self, write: Write, target: Target) -> Manifest:
        """Nothing is deleted until the server has just said that it would accept what is to take its place."""
        live = target.read({write.id: write.manifest["apiVersion"]})[write.id]
        if live is None:
            return write.manifest
        if isinstance(live, Unreadable):
            raise ObjectError(live.message, "Unreadable")
        preview = target.preview(write, live, ask_server=True)
        if preview.refusal or (self.desired.kinds.complete and not preview.checked):
            raise ObjectError(preview.refusal or "the server would not check its replacement, so it stays", "Invalid")
        return carrying(write.manifest, live, write.carried, write.shape)

    def _crd_may_lag(self, id: ObjectId) -> bool:
        crds = (edge.target for edge in self.desired.graph.needs.get(id, ()) if edge.why == "crd")
        return any(crd in self.crds_changed and time.monotonic() - self.crds_changed[crd] < _CRD_LAG for crd in crds)

    def healthy(self, id: ObjectId, manifest: Manifest | None, is_needed: bool = True) -> Steps:
        """What is suspended on purpose will do, unless it is a Job that something needs: that has not run."""
        good = ("Healthy",) if is_needed and id.kind == "Job" else ("Healthy", "Suspended")
        expires = dig(manifest, "spec", "ttlSecondsAfterFinished") is not None
        is_gone = False

        def pending(live: Manifest | None) -> str:
            nonlocal is_gone
            is_gone = live is None
            if live is None:
                return "" if expires else "it does not exist"
            health = self.target.health(live)
            if health.final:
                raise ObjectError(f"it is {health.status}: {health.message}", "Unhealthy")
            return "" if health.status in good else f"it is {health.status}: {health.message}"

        if id not in self.healths or self.healths[id].status not in good:
            yield Wait(id, manifest["apiVersion"] if manifest else "", pending)
        if is_gone:
            yield from self._check_how_it_ended(id)
        if id in self.crds_changed:
            self.crds_changed[id] = time.monotonic()
        return None

    def _check_how_it_ended(self, job: ObjectId) -> Steps:
        """Its TTL removed it between two looks, so only its Events can tell."""
        uid = self.uids.get(job) or (seen.uid if (seen := self.observed.present(job)) else "")
        for _ in range(_EVENT_LOOKS):
            found = self.target.find(("", "Event"), job.namespace)
            for event in () if isinstance(found, Unreadable) else found:
                if dig(event, "involvedObject", "uid") == uid and event.get("reason") in _JOB_ENDINGS:
                    if event["reason"] != "Completed":
                        raise ObjectError(f"it failed, and its TTL removed it: {event.get('message')}", "Unhealthy")
                    return None
            yield Wait(job, "", _after(0.5, "it is gone, and no Event says yet how it ended"))
        return None

    def delete(self, change: Change) -> Steps:
        id, seen, target = change.id, change.live, self.target
        assert seen is not None
        if id.group_kind in (NAMESPACE, CRD) and not seen.deleting:
            self._check_contents(change)
        if not target.delete(seen):
            yield _until_gone(seen)
        return None

    def _check_contents(self, change: Change) -> None:
        """Locks are per project, so another project may have moved in since the plan."""
        id, target = change.id, self.target
        kind = next((key for key, kind in self.desired.kinds.known.items() if kind.crd_id() == id), None)
        if id.group_kind == NAMESPACE or kind:
            survey = target.survey(None, kind) if kind else target.survey([id.name])
            now = Observed(survey=survey)
            proposal = Proposal(change, self.desired, Inventories({}), now, self.policy, reached=survey.objects)
            if hold := hold_for(proposal, Stage.CONTENTS):
                raise ObjectError(str(hold), hold.reason)

    def release(self, seen: ObjectMeta) -> Steps:
        self.target.release(seen)
        yield from ()
        return None


def _until_gone(seen: ObjectMeta) -> Wait:
    def pending(live: Manifest | None) -> str:
        if live is None or live["metadata"]["uid"] != seen.uid:
            return ""
        if finalizers := live["metadata"].get("finalizers"):
            return f"it is being deleted, and waits for the finalizer {', '.join(finalizers)}"
        conditions = dig(live, "status", "conditions") if seen.id.group_kind == NAMESPACE else None
        causes = [condition["message"] for condition in conditions or () if condition.get("status") == "True"]
        return "; ".join(["it is being deleted", *causes])

    return Wait(seen.id, "", pending)


def _after(seconds: float, meanwhile: str) -> Callable[[Manifest | None], str]:
    moment = time.monotonic() + seconds
    return lambda _: meanwhile if time.monotonic() < moment else ""
