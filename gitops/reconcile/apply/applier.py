"""How each kind of change is applied. Each method is a generator that calls the target and yields its waits."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Container, Generator, Iterator
from typing import TypeVar

from msgspec import Struct

from gitops.core.hooks import RUNS_TO_COMPLETION
from gitops.core.reasons import HoldReason, OutcomeReason
from gitops.core.structs import replace
from gitops.errors import ObjectError
from gitops.model import CRD, NAMESPACE, PVC, SERVICE, STATEFUL_SET, InstanceKey, Manifest, ObjectId, dig
from gitops.reconcile.apply.scheduler import ApplyOptions, Wait
from gitops.reconcile.changes import Change, Plan, Policy, Verb
from gitops.reconcile.desired import Desired, Inventories
from gitops.reconcile.diff.ignore_fields import with_live_values
from gitops.reconcile.graph.references import POD_TEMPLATES
from gitops.reconcile.guards.table import Stage, hold_for
from gitops.reconcile.health.expiring_jobs import (
    COMPLETED,
    UNFINISHED,
    UNKNOWN_ENDING,
    UNSEEN,
    ending_in_events,
    ending_of,
    expires,
    failure_in,
)
from gitops.reconcile.health.verdict import NO_STATUS_YET, Health
from gitops.reconcile.object_meta import ObjectMeta
from gitops.reconcile.plan.draft import DraftPlan, Observed
from gitops.reconcile.plan.observation import with_owner_uids
from gitops.reconcile.target import TargetWriter, Unreadable, Write

# For this many seconds after a CRD changes, the server may still validate its objects against the old definition.
_CRD_LAG = 3.0
# For this many seconds, a Service waits for a port that another Service of the plan may give up.
_PORT_HANDOVER = 3.0
_EVENT_ATTEMPTS = 4
_WEBHOOK_RETRY = 1.0
_UNREACHABLE_WEBHOOK = re.compile(r"(failed calling|conversion) webhook .*?https://([\w-]+)\.([\w-]+)\.svc\b")

_Found = TypeVar("_Found")

# The field managers with which the objects of Flux and Argo CD apply.
_TOOL_MANAGERS = {
    "Kustomization": "kustomize-controller",
    "Application": "argocd-controller",
    "ResourceSet": "flux-operator",
}


class Applier(Struct):
    target: TargetWriter
    desired: Desired
    observed: Observed
    plan: Plan
    policy: Policy
    options: ApplyOptions
    recorded: Container[ObjectId] = ()  # The objects that were in an inventory before this run.
    uids: dict[ObjectId, str] = {}  # Of the objects that this run has applied.
    terminating: set[ObjectId] = set()  # Deleted, and not seen to be gone.
    healths: dict[ObjectId, Health] = {}  # From the response to each apply.
    crds_changed: dict[ObjectId, float] = {}
    started_hooks: dict[ObjectId, ObjectMeta] = {}
    finished_hooks: dict[ObjectId, ObjectMeta] = {}
    endings: dict[ObjectId, str] = {}  # Of the Jobs with a TTL that this run has waited for.

    def write(self, change: Change, write: Write) -> Generator[Wait, None, ObjectMeta]:
        id = change.id
        if "ownerReferences" in write.manifest["metadata"] and (owners := self.desired.graph.owners(id)):
            uids = [self._uid(owner) for owner in owners]
            write = replace(write, manifest=with_owner_uids(write.manifest, uids))
        if change.verb == Verb.REPLACE:
            write = self._checked_replacement(change, write)
            yield from self._make_room(change) if change.keeps_pods else self.delete(change)
        elif change.live and change.verb == Verb.CREATE:
            yield _until_gone(change.live)
        if change.verb == Verb.CREATE and id.group_kind == STATEFUL_SET:
            write = self._with_room_for_orphans(write)
        began = time.monotonic()
        while True:
            try:
                live = self.target.apply(write)
                break
            except ObjectError as error:
                pause = 0.2
                if self._crd_may_lag(id):
                    cause = "the server has not loaded its new CRD yet"
                elif "already allocated" in str(error) and self._port_may_free_up(id, began):
                    cause = "another Service has yet to give up its port or address"
                elif time.monotonic() - began < self.options.timeout(id) and (service := self._starting_webhook(error)):
                    pause, cause = _WEBHOOK_RETRY, f"the webhook behind {service} does not answer yet"
                else:
                    raise ObjectError(self._explained(change, str(error)), error.reason) from None
            yield Wait(id, write.manifest["apiVersion"], _after(pause, cause))
        meta = self.target.metadata_of(live, id)
        self.uids[id] = meta.uid
        # Judging any other kind may take requests, so that is left until something waits for it.
        if write.schema.builtin and id.group_kind != PVC:
            self.healths[id] = self.target.health(live)
        if id.group_kind == CRD:
            self.crds_changed[id] = time.monotonic()
        return meta

    def run_hook(self, change: Change) -> Generator[Wait, None, ObjectMeta]:
        """Runs it for one phase."""
        assert change.hook is not None and change.write is not None
        id = change.id
        # It is noted before a failure is raised, so that the next run can go on waiting for it.
        if change.hook.resumes and change.live and id not in self.finished_hooks:
            self.started_hooks[id] = change.live
        if failure := self.options.failed_hooks.get(id):
            raise ObjectError(failure.message, failure.reason)
        if id not in self.started_hooks:
            self.started_hooks[id] = yield from self._start_hook(change, change.write, change.hook.stays)
        # Helm waits only for the hooks that run to completion.
        is_awaited = id.kind in RUNS_TO_COMPLETION or id.group_kind == CRD or not change.hook.settings.is_helm
        if is_awaited and id.group_kind != PVC:
            yield from self.healthy(id, change.write.manifest)
        self.finished_hooks[id] = self.started_hooks.pop(id)
        return self.finished_hooks[id]

    def _start_hook(self, change: Change, write: Write, stays: bool) -> Generator[Wait, None, ObjectMeta]:
        """Unless the hook stays, this replaces what an earlier run or phase has left of it."""
        if earlier_phase := self.finished_hooks.get(change.id):
            write, change = replace(write, creating=not stays), replace(change, live=earlier_phase)
        if change.live and not stays:
            yield from self.delete(change)
        return (yield from self.write(change, write))

    def remove_hook(self, id: ObjectId) -> Iterator[Wait]:
        live = _readable(self.target.read_metadata({id: ""})[id])
        if live and live.project == self.policy.project and not live.kept and not self.target.delete(live):
            yield _until_gone(live)

    def delete(self, change: Change) -> Iterator[Wait]:
        assert change.live is not None
        if change.id.group_kind in (NAMESPACE, CRD) and not change.live.deleting:
            self._check_contents(change)
        if not self.target.delete(change.live):
            self.terminating.add(change.id)
            yield replace(_until_gone(change.live), follows_write=not change.live.deleting)
            self.terminating.discard(change.id)

    def orphan(self, live: ObjectMeta, key: InstanceKey) -> Iterator[Wait]:
        if any(removal.hands_over and live.id in removal.objects for removal in self.plan.release_removals):
            self.target.hand_over(live, "helm")
        elif self.policy.orphans and (
            manager := _TOOL_MANAGERS.get(key.app.partition("/")[0] if key.is_deployer else "")
        ):
            self.target.hand_over(live, manager)
        else:
            self.target.orphan(live)
        yield from ()

    def healthy(self, id: ObjectId, manifest: Manifest | None, is_needed: bool = True) -> Iterator[Wait]:
        """Suspended counts as healthy, except for a Job that another object needs, since that Job has not run."""
        if self.policy.is_rollback and id.group_kind != CRD:
            return  # One object that stays unhealthy must not keep the others from being restored.
        good = ("Healthy",) if is_needed and id.kind == "Job" else ("Healthy", "Suspended")
        has_ttl = manifest is not None and expires(manifest)
        if id not in self.uids and id in self.observed.endings and self.observed.is_absent(id):
            return self._judge_ending(id, self.observed.endings[id])
        if id in self.plan.deferred and self.observed.is_absent(id) and not self._repairs_drift(id):
            message = "it was deleted outside Git, and self-healing is off. To restore it, run gitops apply --self-heal"
            raise ObjectError(message, OutcomeReason.UNHEALTHY)
        is_gone = is_silent = False

        def pending(live: Manifest | None) -> str:
            nonlocal is_gone, is_silent
            is_gone = live is None
            if live is None:
                return "" if has_ttl else "it does not exist"
            if id in self.desired.instance_of and not self.desired.instance_of[id].policy.waits_for(live):
                return ""
            health = self.target.health(live)
            is_silent = health is NO_STATUS_YET
            if has_ttl:
                self.endings[id] = ending_of(health)
            if health.final:
                raise ObjectError(f"it is {health.status}: {health.message}", OutcomeReason.UNHEALTHY)
            return "" if health.status in good else f"it is {health.status}: {health.message}"

        if id not in self.healths or self.healths[id].status not in good:
            yield Wait(id, manifest["apiVersion"] if manifest else "", pending, lambda: is_silent)
        if is_gone:
            yield from self._check_how_it_ended(id)
        if id in self.crds_changed:
            self.crds_changed[id] = time.monotonic()

    def awaits(self, id: ObjectId) -> bool:
        """Whether the run waits for the object's health, even if nothing depends on it."""
        instance = self.desired.instance_of.get(id)
        if instance is None or instance.key not in self.options.waits:
            return False
        return instance.policy.health_checks is None or id in instance.policy.health_checks

    def _repairs_drift(self, id: ObjectId) -> bool:
        return id not in self.desired.instance_of or self.desired.instance_of[id].policy.repairs_drift

    def _uid(self, id: ObjectId) -> str | None:
        live = self.observed.present(id)
        return self.uids.get(id) or (live.uid if live else None)

    def _read(self, write: Write) -> Manifest | None:
        return _readable(self.target.read({write.id: write.manifest["apiVersion"]})[write.id])

    def _checked_replacement(self, change: Change, write: Write) -> Write:
        """The create. Raises unless a new dry run accepts it, so that the old object is not lost."""
        create = Write(write.id, write.manifest, write.schema, creating=True)
        if (live := self._read(write)) is None:
            return create
        preview = self.target.preview(write, live, ask_server=True)
        if preview.refusal or (self.desired.kinds.complete and not preview.checked):
            raise ObjectError(preview.refusal or "the server would not check its replacement, so it stays", "Invalid")
        create = replace(create, manifest=with_live_values(write.manifest, live, write.ignored, write.schema))
        return _with_default_replicas(create, dig(live, "spec", "replicas")) if change.keeps_pods else create

    def _make_room(self, change: Change) -> Iterator[Wait]:
        """Resizes first. After a crash at any step, the next run finds either the old StatefulSet or none."""
        assert change.growth is not None and change.live is not None
        for claim, size in change.growth.sizes.items():
            self.target.resize_claim(claim, size, change.id)
        if not self.target.delete_without_dependents(change.live):
            yield _until_gone(change.live)

    def _with_room_for_orphans(self, write: Write) -> Write:
        """An interrupted run may have orphaned the pods. With the default of one replica, most would be deleted."""
        id = write.id
        if dig(write.manifest, "spec", "replicas") is not None or id not in self.recorded:
            return write
        pods = [pod["metadata"] for pod in _readable(self.target.find(("", "Pod"), id.namespace))]
        names = (
            re.fullmatch(rf"{re.escape(id.name)}-(\d+)", pod["name"]) for pod in pods if not pod.get("ownerReferences")
        )
        first = dig(write.manifest, "spec", "ordinals", "start") or 0
        return _with_default_replicas(write, max((int(name[1]) + 1 - first for name in names if name), default=None))

    def _explained(self, change: Change, failure: str) -> str:
        if change.verb == Verb.REPLACE:
            return f"the old object was deleted, and the new one is refused: {failure}"
        return change.refusal or failure

    def _starting_webhook(self, error: ObjectError) -> ObjectId | None:
        """The Service of a webhook that does not answer, if that Service is in Git and may still be starting."""
        if not (found := _UNREACHABLE_WEBHOOK.search(str(error))):
            return None
        service = ObjectId(*SERVICE, found[3], found[2])
        writes = (change for change in self.plan.changes if change.write and not change.hold)
        is_changing = any(
            change.id == service or (change.id.group_kind in POD_TEMPLATES and change.id.namespace == service.namespace)
            for change in writes
        )
        return service if is_changing or self.awaits(service) else None

    def _port_may_free_up(self, id: ObjectId, began: float) -> bool:
        services = (change for change in self.plan.changes if change.id.group_kind == SERVICE and change.id != id)
        is_changing = any(change.verb in (Verb.UPDATE, Verb.REPLACE) and not change.hold for change in services)
        return is_changing and time.monotonic() - began < _PORT_HANDOVER

    def _crd_may_lag(self, id: ObjectId) -> bool:
        crds = (edge.target for edge in self.desired.graph.needs.get(id, ()) if edge.why == "crd")
        return any(crd in self.crds_changed and time.monotonic() - self.crds_changed[crd] < _CRD_LAG for crd in crds)

    def _check_how_it_ended(self, job: ObjectId) -> Iterator[Wait]:
        """The Job's TTL removed it between two polls, so only its Events say whether it succeeded."""
        for _ in range(_EVENT_ATTEMPTS):
            ending = ending_in_events(self.target, job, self._uid(job) or "")
            if ending not in (UNKNOWN_ENDING, UNFINISHED):
                break
            yield Wait(job, "", _after(0.5, "it is gone, and no Event says yet how it ended"))
        self._judge_ending(job, ending)

    def _judge_ending(self, job: ObjectId, ending: str) -> None:
        self.endings[job] = ending
        if failure := failure_in(ending):
            raise ObjectError(failure, OutcomeReason.UNHEALTHY)
        # A hook that counted as failed would be run again.
        if ending != COMPLETED and self.awaits(job) and job not in self.desired.hooks:
            raise ObjectError(UNSEEN, OutcomeReason.UNKNOWN_ENDING)

    def _check_contents(self, change: Change) -> None:
        """Locks are per project, so another project may have started to use the Namespace or CRD since the plan."""
        id = change.id
        kind = next((key for key, kind in self.desired.kinds.known.items() if kind.crd_id() == id), None)
        if id.group_kind == NAMESPACE or kind:
            scan = self.target.scan(None, kind) if kind else self.target.scan([id.name])
            draft = DraftPlan(self.desired, Inventories({}), Observed(cascade_scan=scan), self.policy)
            draft.cascades[id] = scan.objects
            if hold := hold_for(change, draft, Stage.CONTENTS):
                raise ObjectError(str(hold), hold.reason)


def _readable(found: _Found | Unreadable) -> _Found:
    if isinstance(found, Unreadable):
        raise ObjectError(found.message, HoldReason.UNREADABLE)
    return found


def _with_default_replicas(write: Write, replicas: int | None) -> Write:
    """Sets the replicas if Git does not. We do not keep that field, or the next apply would remove it."""
    if replicas is None or dig(write.manifest, "spec", "replicas") is not None:
        return write
    manifest = {**write.manifest, "spec": {**write.manifest["spec"], "replicas": replicas}}
    return replace(write, manifest=manifest, disowned=(("spec", "replicas"),))


def _until_gone(old: ObjectMeta) -> Wait:
    def pending(live: Manifest | None) -> str:
        if live is None or live["metadata"]["uid"] != old.uid:
            return ""
        if finalizers := live["metadata"].get("finalizers"):
            return f"it is being deleted, and waits for the finalizer {', '.join(finalizers)}"
        conditions = dig(live, "status", "conditions") if old.id.group_kind == NAMESPACE else None
        causes = [condition["message"] for condition in conditions or () if condition.get("status") == "True"]
        return "; ".join(["it is being deleted", *causes])

    return Wait(old.id, "", pending)


def _after(seconds: float, meanwhile: str) -> Callable[[Manifest | None], str]:
    moment = time.monotonic() + seconds
    return lambda _: meanwhile if time.monotonic() < moment else ""
