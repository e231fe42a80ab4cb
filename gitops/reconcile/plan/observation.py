"""Reads from the target all that the plan will need, and as little else as it can."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from msgspec import Struct

from gitops.core import marks
from gitops.core.structs import replace
from gitops.model import ASSET, CRD, NAMESPACE, PV, PVC, Manifest, ObjectId, Resource, dig, same
from gitops.reconcile.changes import Policy
from gitops.reconcile.desired import Desired, Inventories
from gitops.reconcile.diff.fields import comparable
from gitops.reconcile.diff.ignore_fields import (
    REPLICAS,
    controllers_paths,
    generated_paths,
    ignored_paths,
    size_is_in_question,
)
from gitops.reconcile.graph.references import HPA, SCALED_OBJECT, references_of
from gitops.reconcile.guards.other_tools import how_to_stop
from gitops.reconcile.object_meta import ObjectMeta
from gitops.reconcile.plan.hashed_names import successions
from gitops.reconcile.plan.observed import Observed
from gitops.reconcile.plan.reinstall import reinstalls_of
from gitops.reconcile.target import Preview, Target, Unreadable, Write

UID_TO_COME = "(known after apply)"
_PREVIEWS_AT_ONCE = 8


def observe(
    target: Target,
    desired: Desired,
    records: Inventories,
    policy: Policy,
    check_creates: bool,
    listed: Mapping[ObjectId, ObjectMeta | Unreadable | None] = {},
) -> Observed:
    """An apply leaves `check_creates` off: to it, a dry run of a create tells nothing that the create will not."""
    _Observer(target, desired, records, policy, observed := Observed()).run(check_creates, listed)
    return observed


def with_owner_uids(manifest: Manifest, uids: list[str | None]) -> Manifest:
    """The live UID wins over one in Git, which would have the object collected at once on any other cluster."""
    references = [
        {**reference, "uid": uid or reference.get("uid") or UID_TO_COME}
        for reference, uid in zip(manifest["metadata"]["ownerReferences"], uids, strict=True)
    ]
    return {**manifest, "metadata": {**manifest["metadata"], "ownerReferences": references}}


class _Observer(Struct):
    target: Target
    desired: Desired
    records: Inventories
    policy: Policy
    observed: Observed
    autoscaled: dict[str, set[ObjectId] | None] = {}  # By namespace. None is unknown.

    def run(self, check_creates: bool, listed: Mapping[ObjectId, ObjectMeta | Unreadable | None]) -> None:
        graph, observed = self.desired.graph, self.observed
        resources = list(self.desired.in_scope)
        unwanted = [entry for _, _, entry in self.records.unwanted(self.desired)]
        namespaces = dict.fromkeys(id.namespace for id, _, _ in resources)
        wanted = {ObjectId(*NAMESPACE, "", name): "v1" for name in namespaces if name}
        scope = self.desired.scope
        strays = (edge for id, edge in graph.strays if scope is None or id in scope)
        wanted |= {edge.target: "" for edge in strays}
        wanted |= {entry.id: entry.api_version for entry in unwanted}
        wanted |= {id: manifest["apiVersion"] for id, manifest, _ in resources}
        observed.live |= {id: listed[id] for id in wanted if id in listed}
        observed.live |= self.target.summaries({id: version for id, version in wanted.items() if id not in listed})

        resources = [
            r for r in resources if r.id not in self.desired.hooks and not self.desired.kinds.has_removed(r.manifest)
        ]
        suspects = [resource for resource in resources if self._may_differ(resource)]
        for id, live in self.target.read({id: manifest["apiVersion"] for id, manifest, _ in suspects}).items():
            observed.live[id] = self.target.summarise(live, id) if isinstance(live, dict) else live
            if isinstance(live, dict):
                observed.objects[id] = live
        # A reinstall deletes first, so it has to know that its creates will be accepted.
        reinstalls = reinstalls_of(self.desired, self.records)
        checked = {
            resource.id
            for instance in self.desired.instances
            if instance.key in reinstalls
            for resource in instance.resources
        }
        suspects = [
            resource
            for resource in resources
            if resource.id in observed.objects
            or ((check_creates or resource.id in checked) and observed.is_absent(resource.id))
        ]
        suspects += [graph.resources[id] for id in self.desired.hooks if id in checked and observed.is_absent(id)]
        # CRDs go first: a custom object cannot be checked against a definition that is about to change.
        self._preview([resource for resource in suspects if resource.id.group_kind == CRD])
        self._preview([resource for resource in suspects if resource.id.group_kind != CRD])

        self._find_resistance(resources)
        doomed = [entry.id for entry in unwanted if self.policy.prune and observed.present(entry.id)]
        assets = self.target.read({id: "" for id in doomed if id.group_kind == ASSET})
        observed.objects |= {id: live for id, live in assets.items() if isinstance(live, dict)}
        doomed = [id for id in doomed if id not in assets]
        observed.successions |= successions(self.target, doomed, graph.resources)
        doomed = [id for id in doomed if id not in observed.successions or not observed.successions[id].in_use]
        self._survey(
            doomed + [id for id, _, _ in suspects if id in observed.previews and observed.previews[id].immutable]
        )

    def _may_differ(self, resource: Resource) -> bool:
        seen = self.observed.present(resource.id)
        if seen is None or seen.deleting or marks.is_create_only(resource.manifest):
            return False
        if self.policy.refresh or seen.project != self.policy.project or not self.records.is_as_recorded(resource):
            return True
        if self.records.entries[resource.id][1].fingerprint != seen.fingerprint:
            return True
        return "ownerReferences" in resource.manifest["metadata"] and not all(
            uid in seen.owners for uid in self._owner_uids(resource.id)
        )

    def _owner_uids(self, id: ObjectId) -> list[str | None]:
        uids: list[str | None] = []
        for owner in self.desired.graph.owners(id):
            seen, preview = self.observed.present(owner), self.observed.previews.get(owner)
            is_renewed = owner in self.desired.graph.resources and (
                not seen or seen.deleting or (preview and preview.immutable)
            )
            uids.append(UID_TO_COME if is_renewed else seen.uid if seen else None)
        return uids

    def _preview(self, resources: list[Resource]) -> None:
        work = [(resource, self._write(resource)) for resource in resources]
        if work:
            from concurrent.futures import ThreadPoolExecutor

            with ThreadPoolExecutor(_PREVIEWS_AT_ONCE) as pool:
                try:
                    previews = list(pool.map(lambda pair: self._compare(*pair), work))
                finally:
                    pool.shutdown(cancel_futures=True)
            self.observed.previews |= {preview.write.id: preview for preview in previews}

    def _write(self, resource: Resource) -> Write:
        id = resource.id
        manifest = marks.with_mark(resource.manifest, self.policy.project, resource.id)
        if "ownerReferences" in manifest["metadata"]:
            manifest = with_owner_uids(manifest, self._owner_uids(id))
        api_version = manifest["apiVersion"]
        shape = self.desired.kinds.shape(api_version, id.kind) or self.target.shape(api_version, id.kind)
        live, seen = self.observed.objects.get(id), self.observed.present(id)
        if live is None or seen is None:
            return Write(id, manifest, shape)
        carried = (
            *ignored_paths(id, self.policy.ignore),
            *controllers_paths(id, manifest, live),
            *generated_paths(manifest, live),
        )
        if size_is_in_question(manifest, live) and self._is_autoscaled(id):
            carried += (REPLICAS,)
        return Write(id, manifest, shape, carried, adopting=seen.project != self.policy.project or bool(seen.tool))

    def _compare(self, resource: Resource, write: Write) -> Preview:
        live = self.observed.objects.get(resource.id)
        if (
            live is not None
            and not self.policy.refresh
            and not write.adopting
            and self.records.is_as_recorded(resource)
        ):
            # The server has accepted this manifest before. If every value of it is still there, only status moved.
            guess = self.target.preview(write, live, ask_server=False)
            if guess.before and same(comparable(guess.before), comparable(guess.after)):
                return guess
        if self.policy.predict or self._rests_on_the_plan(resource):
            return self.target.preview(write, live, ask_server=False)
        preview = self.target.preview(write, live, ask_server=True)
        needs = self.desired.graph.needs[resource.id]
        is_excused = "not found" in preview.refusal and any(self.observed.is_absent(edge.target) for edge in needs)
        return replace(preview, refusal="", checked=False) if is_excused else preview

    def _rests_on_the_plan(self, resource: Resource) -> bool:
        """Each dry run stands alone, so it fails for want of a namespace, kind or owner that is still to come."""
        id = resource.id
        if id.namespace and self.observed.is_absent(ObjectId(*NAMESPACE, "", id.namespace)):
            return True
        for edge in self.desired.graph.needs[id]:
            if edge.why in ("crd", "owner") and self.observed.is_absent(edge.target):
                return True
            preview = self.observed.previews.get(edge.target) if edge.why == "crd" else None
            if preview and preview.before and not same(preview.before.get("spec"), preview.after.get("spec")):
                return True
        return False

    def _is_autoscaled(self, id: ObjectId) -> bool:
        if id.namespace not in self.autoscaled:
            scalers = [
                resource.manifest
                for other, resource in self.desired.graph.resources.items()
                if other.group_kind in (HPA, SCALED_OBJECT) and other.namespace == id.namespace
            ]
            leaving = {entry.id for _, _, entry in self.records.unwanted(self.desired) if self.policy.prune}
            found = self.target.find(HPA, id.namespace)
            self.autoscaled[id.namespace] = None
            if not isinstance(found, Unreadable):
                scalers += [scaler for scaler in found if ObjectId.of(scaler) not in leaving]
                self.autoscaled[id.namespace] = {
                    reference.target for scaler in scalers for reference in references_of(ObjectId.of(scaler), scaler)
                }
        scaled = self.autoscaled[id.namespace]
        return scaled is None or id in scaled

    def _find_resistance(self, resources: list[Resource]) -> None:
        tools = (seen.tool for id, _, _ in resources if (seen := self.observed.present(id)) and seen.tool)
        for controller in {tool.controller for tool in tools if tool.controller}:
            found = self.target.find(controller.group_kind, controller.namespace)
            if isinstance(found, Unreadable):
                remedy = f"Whether {controller.kind} {controller.name} is suspended cannot be read: {found.why}"
            else:
                named = (live for live in found if live["metadata"]["name"] == controller.name)
                remedy = next(filter(None, map(how_to_stop, named)), "")
            if remedy:
                self.observed.resisted[controller] = remedy

    def _survey(self, doomed: list[ObjectId]) -> None:
        if doomed:
            # Only a cluster-wide object can own things in other namespaces.
            namespaces = {id.namespace for id in doomed}
            survey = self.target.survey(None if "" in namespaces else namespaces)
            if any(seen.id.group_kind == PVC for seen in survey.objects):
                survey.objects.extend(self._reclaimed_volumes())
            self.observed.survey = survey

    def _reclaimed_volumes(self) -> Iterator[ObjectMeta]:
        found = self.target.find(PV, "")
        for volume in () if isinstance(found, Unreadable) else found:
            namespace, name = (str(dig(volume, "spec", "claimRef", key)) for key in ("namespace", "name"))
            if dig(volume, "spec", "persistentVolumeReclaimPolicy") == "Delete":
                seen = self.target.summarise(volume, ObjectId.of(volume))
                yield seen._replace(follows=ObjectId(*PVC, namespace, name))
