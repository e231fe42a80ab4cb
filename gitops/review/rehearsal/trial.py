"""Runs one scenario on the server, with the dry runs and writes that `diff` and `apply` use on a real cluster."""

from __future__ import annotations

import re
import time
from collections.abc import Mapping

from msgspec import Struct

from gitops.core.fieldpath import value_at
from gitops.core.masking import redact
from gitops.core.structs import replace
from gitops.core.threads import parallel_map
from gitops.errors import ObjectError
from gitops.model import (
    CRD,
    NAMESPACE,
    SERVICE,
    Manifest,
    ObjectId,
    dig,
    encode,
    group_of,
    mappings,
    same,
)
from gitops.reconcile.graph.references import POD_TEMPLATES
from gitops.reconcile.schema.kinds import builtin_kinds
from gitops.reconcile.schema.removed import REMOVED
from gitops.reconcile.target import Write
from gitops.review.rehearsal import refusals
from gitops.review.rehearsal.scenario import (
    LIMIT_RANGE,
    POLICY,
    STAND_IN,
    Scenario,
    Side,
    Subject,
    governs,
    has_stand_in,
    is_builtin_group,
)
from gitops.review.rehearsal.stage import Stage
from gitops.targets.cluster.writer import APPLY

# The server looks for the kind of a policy's parameters again only every 30 seconds.
_PARAMETERS_LOAD_WITHIN, _RETRY_INTERVAL = 40.0, 0.1
_READS_USER = re.compile(rb"\brequest\.\??userInfo\b|\bauthorizer\.")
_POD_OWNERS = {"Deployment": "ReplicaSet", "Rollout": "ReplicaSet", "CronJob": "Job"}


class Verdicts(Struct):
    """A subject that is in neither was accepted, or is refused only for what the base is refused for too."""

    refused: dict[ObjectId, str] = {}
    unchecked: dict[ObjectId, str] = {}


class Trial(Struct, frozen=True):
    stage: Stage
    scenario: Scenario
    version: str
    is_version_chosen: bool

    def run(self) -> Verdicts:
        base, head, subjects = self.scenario.base, self.scenario.head, self.scenario.subjects
        updates = (id for id in subjects if subjects[id].is_update and id.group_kind != LIMIT_RANGE)
        updated = {id: base.objects[id] for id in updates if id in base.objects}
        # An unchanged subject is tried as a create, because the server lets an update keep an invalid value.
        context = {
            id: old for id, old in base.context.items() if id not in subjects or id.group_kind in (NAMESPACE, CRD)
        }
        self.stage.reset_to({**context, **updated}, [*head.context, *subjects])
        found = self._check(head, subjects)
        # Only now is it worth the time to see what the base fails on.
        if suspects := {id: Subject() for id in found.refused if id in base.objects}:
            self.stage.reset_to({id: old for id, old in base.context.items() if id not in suspects}, suspects)
            for id, refusal in self._check(base, suspects).refused.items():
                if not refusals.is_new(found.refused[id], refusal):
                    del found.refused[id]
        return found

    def _check(self, side: Side, subjects: Mapping[ObjectId, Subject]) -> Verdicts:
        stage, found = self.stage, Verdicts()
        context = {
            id: manifest
            for id, manifest in side.context.items()
            if not same(manifest, stage.stored.get(id)) and not (id.group_kind == SERVICE and id in subjects)
        }
        rejected = stage.store(context)
        stage.await_labels()
        stage.activate(side.policies)
        kinds = stage.target.kinds()
        for id in subjects:
            kind, manifest = kinds.known.get(id.group_kind), side.objects[id]
            if id.group_kind in (NAMESPACE, CRD) and id in rejected:
                found.refused[id] = rejected[id]
            elif not is_builtin_group(id.group) and not (
                kind and kind.crd_id() in stage.stored.keys() - rejected.keys()
            ):
                found.unchecked[id] = "the server does not accept its CRD"
            elif not (kind and manifest["apiVersion"].rpartition("/")[2] in kind.versions):
                self._judge_unserved(id, manifest, found)
        due = [id for id in subjects if id not in found.refused and id not in found.unchecked]
        # Services take their ports in turn. One may need a port that a later one gives up.
        services, others = ([id for id in due if (id.group_kind == SERVICE) == is_one] for is_one in (True, False))
        answers = dict(zip(others, parallel_map(lambda id: self._ask(id, subjects[id], side), others), strict=True))
        while services:
            answers |= {id: self._ask(id, subjects[id], side) for id in services}
            waiting = [id for id in services if "already allocated" in answers[id]]
            services = waiting if waiting != services else []
        by_user = [
            f"ValidatingAdmissionPolicy '{id.name}'"
            for id, policy in side.policies.items()
            if id.group_kind == POLICY and _READS_USER.search(encode(policy))
        ]
        for id, refusal in answers.items():
            if any(policy in refusal for policy in by_user):
                found.unchecked[id] = f"the answer depends on who applies it: {refusal}"
            elif refusals.depends_on_cluster(refusal) or refusals.is_premature(refusal):
                found.unchecked[id] = f"the answer depends on the cluster: {refusal}"
            elif refusal and has_stand_in(side.objects[id]) and not refusals.has_cause_besides_secrets(refusal):
                found.unchecked[id] = STAND_IN
            elif refusal:
                found.refused[id] = refusal
        return found

    def _judge_unserved(self, id: ObjectId, manifest: Manifest, found: Verdicts) -> None:
        api_version = manifest["apiVersion"]
        message = f"Kubernetes {self.version} does not serve {id.kind} in {api_version}"
        if not is_builtin_group(group_of(api_version)):
            found.refused[id] = f"its CRD does not serve {api_version}"
        elif removal := REMOVED.get((api_version, id.kind)):
            found.refused[id] = f"{message}: {removal}"
        elif re.search("alpha|beta", api_version):
            found.unchecked[id] = f"{message} by default"
        elif self.is_version_chosen:
            found.refused[id] = message
        else:
            found.unchecked[id] = f"{message}, and no version was chosen"

    def _ask(self, id: ObjectId, subject: Subject, side: Side) -> str:
        deadline = time.monotonic() + _PARAMETERS_LOAD_WITHIN
        while True:
            refusal = self._ask_once(id, subject, side) or self._ask_about_pods(id, side)
            if not refusals.is_premature(refusal) or time.monotonic() > deadline:
                return redact(refusal, side.objects[id])
            time.sleep(_RETRY_INTERVAL)

    def _ask_once(self, id: ObjectId, subject: Subject, side: Side) -> str:
        stage, target = self.stage, self.stage.target
        write = stage.write_of(id, side.objects[id], is_dry_run=True)
        if id.group_kind in (NAMESPACE, CRD):
            # It was stored before the policies, since they may need it.
            is_governed = any(governs(policy, id, builtin_kinds()) for policy in side.policies.values())
            return self._dry_create(write) if is_governed else ""
        is_update = subject.is_update and id in stage.stored and not self._needs_conversion(write, side)
        live = target.read_at(id, write.manifest["apiVersion"]) if is_update else None
        preview = target.preview(replace(write, ignored=subject.ignored) if live else write, live, ask_server=True)
        if preview.immutable and not subject.may_replace:
            try:
                target.patch(id, write.manifest["apiVersion"], APPLY, preview.write.manifest, dry_run=True)
            except ObjectError as error:
                return redact(str(error), live)
            return f"{', '.join(preview.immutable)} cannot change on a live object"
        if not preview.refusal and not preview.immutable and id.group_kind == SERVICE:
            return stage.store({id: side.objects[id]}).get(id, "") if id in side.context or live else ""
        return preview.refusal

    def _dry_create(self, write: Write) -> str:
        """Admission comes before the check that the name is free."""
        try:
            self.stage.target.post(write, dry_run=True)
        except ObjectError as error:
            return "" if error.reason == "AlreadyExists" else str(error)
        return ""

    def _needs_conversion(self, write: Write, side: Side) -> bool:
        """Without its conversion webhook, the stored object is not what a real cluster would compare with."""
        crd = side.context.get(self.stage.target.kinds().known[write.id.group_kind].crd_id())
        stored_as = (
            version.get("name") for version in mappings(dig(crd, "spec", "versions")) if version.get("storage")
        )
        is_other_version = write.manifest["apiVersion"].rpartition("/")[2] not in stored_as
        return dig(crd, "spec", "conversion", "strategy") == "Webhook" and is_other_version

    def _ask_about_pods(self, id: ObjectId, side: Side) -> str:
        """The server accepts a workload whose pods it will reject. Some fields are validated only on a pod."""
        manifest, steps = side.objects[id], POD_TEMPLATES.get(id.group_kind)
        if not (steps and dig(template := value_at(manifest, steps), "spec", "containers")):
            return ""
        claims = [dig(claim, "metadata", "name") for claim in mappings(dig(manifest, "spec", "volumeClaimTemplates"))]
        volumes = [volume for volume in mappings(template["spec"].get("volumes")) if volume.get("name") not in claims]
        volumes += ({"name": name, "persistentVolumeClaim": {"claimName": name}} for name in claims)
        tags = {key: found for key in ("labels", "annotations") if (found := dig(template, "metadata", key))}
        pod_id = ObjectId("", "Pod", id.namespace, f"{id.name[:56].rstrip('.-')}-pod")
        kind = _POD_OWNERS.get(id.kind, id.kind)
        api_version = "apps/v1" if kind == "ReplicaSet" else manifest["apiVersion"]
        owner = {"apiVersion": api_version, "kind": kind, "name": id.name, "controller": True}
        meta = {"name": pod_id.name, "namespace": id.namespace, "ownerReferences": [owner], **tags}
        account = template["spec"].get("serviceAccountName") or template["spec"].get("serviceAccount") or "default"
        spec = {**template["spec"], "volumes": volumes, "serviceAccountName": account}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": spec}
        refusal = self.stage.target.preview(self.stage.write_of(pod_id, pod), None, ask_server=True).refusal
        cause = re.sub(r'^\w+ "[^"]*" is \w+: ', "", refusal)
        return cause and f"its pods would be rejected: {cause}"
