"""Reads everything that the plan needs from the target, in as few requests as possible."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from msgspec import Struct, field

from gitops.core import metadata, threads
from gitops.core.structs import replace
from gitops.model import CRD, NAMESPACE, PV, PVC, SECRET, SERVICE, Manifest, ObjectId, Resource, dig, same
from gitops.reconcile.assets import is_asset
from gitops.reconcile.changes import Policy
from gitops.reconcile.desired import Desired, Inventories, reinstalls_of
from gitops.reconcile.diff.fields import comparable
from gitops.reconcile.diff.ignore_fields import (
    REPLICAS,
    controller_paths,
    may_override_autoscaler,
)
from gitops.reconcile.graph.references import ACCOUNT, BINDINGS, HPA, POD_TEMPLATES, ROLES, SCALED_OBJECT, references_of
from gitops.reconcile.health.expiring_jobs import UNKNOWN_ENDING, ending_after_expiry, ending_of, expires
from gitops.reconcile.instance import Instance
from gitops.reconcile.object_meta import ObjectMeta
from gitops.reconcile.plan.claims import claims_of
from gitops.reconcile.plan.draft import Observed
from gitops.reconcile.plan.handovers import find_contested, without_holdings
from gitops.reconcile.plan.other_tools import LiveDeployers, owns_nothing
from gitops.reconcile.plan.successions import find_successions
from gitops.reconcile.plan.volume_growth import volume_growth
from gitops.reconcile.target import CascadeScan, Preview, TargetReader, Unreadable, Write
from gitops.reconcile.tenancy import LACKS_RIGHT, subjects_of, user_of

_UNKNOWN_UID = "(known after apply)"
_PREVIEWS_AT_ONCE = 8


def observe(
    target: TargetReader,
    desired: Desired,
    inventories: Inventories,
    policy: Policy,
    check_creates: bool,
    listed: Mapping[ObjectId, ObjectMeta | Unreadable | None] = {},
) -> Observed:
    """`check_creates` also dry-runs the creates. An apply leaves it off, since the real create tells it the same."""
    observer = _Observer(target, desired, inventories, policy, inventories.unwanted_ids(desired))
    observer.read_metadata(listed)
    applicable = [
        resource
        for resource in desired.in_scope
        if resource.id not in desired.hooks and desired.kinds.can_apply(resource)
    ]
    observer.read_objects(applicable)
    observer.preview_writes(applicable, check_creates)
    observer.find_volume_growth()
    observer.find_active_controllers(applicable)
    observer.inspect_deletes()
    observer.read_subjects()
    observer.find_contested(applicable)
    observer.read_job_endings(applicable)
    observer.read_releases()
    return observer.observed


def with_owner_uids(manifest: Manifest, uids: list[str | None]) -> Manifest:
    """The live UID wins over a UID in Git, which would get the object garbage-collected on any other cluster."""
    references = [
        {**reference, "uid": uid or reference.get("uid") or _UNKNOWN_UID}
        for reference, uid in zip(manifest["metadata"]["ownerReferences"], uids, strict=True)
    ]
    return {**manifest, "metadata": {**manifest["metadata"], "ownerReferences": references}}


class _Observer(Struct):
    target: TargetReader
    desired: Desired
    inventories: Inventories
    policy: Policy
    unwanted: list[ObjectId]
    observed: Observed = field(default_factory=Observed)
    autoscaled: dict[str, set[ObjectId] | None] = {}  # By namespace. None means that its HPAs cannot be listed.

    def read_metadata(self, listed: Mapping[ObjectId, ObjectMeta | Unreadable | None]) -> None:
        """`listed` has the metadata that was prefetched."""
        resources, scope = self.desired.in_scope, self.desired.scope
        namespaces = dict.fromkeys(id.namespace for id, _, _ in resources)
        namespaces |= dict.fromkeys(id.namespace for id in self.desired.releases if not id.is_private)
        wanted = {ObjectId(*NAMESPACE, "", name): "v1" for name in namespaces if name}
        wanted |= {edge.target: "" for id, edge in self.desired.graph.external_edges if scope is None or id in scope}
        wanted |= {id: self.inventories.entry(id).api_version for id in self.unwanted}
        wanted |= {id: manifest["apiVersion"] for id, manifest, _ in resources}
        wanted |= {id: manifest["apiVersion"] for each in self._unowned() for id, manifest, _ in each.resources}
        self.observed.live |= {id: listed[id] for id in wanted if id in listed}
        self.observed.live |= self.target.read_metadata(
            {id: version for id, version in wanted.items() if id not in listed}
        )

    def read_objects(self, resources: list[Resource]) -> None:
        """Reads in full only the objects that may differ from their manifests."""
        wanted = {id: manifest["apiVersion"] for id, manifest, _ in filter(self._may_differ, resources)}
        for id, live in self.target.read(wanted).items():
            self.observed.live[id] = self.target.metadata_of(live, id) if isinstance(live, dict) else live
            if isinstance(live, dict):
                self.observed.objects[id] = live

    def preview_writes(self, resources: list[Resource], check_creates: bool) -> None:
        desired, observed = self.desired, self.observed
        # A reinstall deletes first, so it must know that the server will accept its creates.
        reinstalled = {
            id for key in reinstalls_of(desired, self.inventories) for id, _, _ in desired.by_key[key].resources
        }
        writes = [
            resource
            for resource in resources
            if resource.id in observed.objects
            or ((check_creates or resource.id in reinstalled) and observed.is_absent(resource.id))
        ]
        writes += [desired.graph.resources[id] for id in desired.hooks if id in reinstalled and observed.is_absent(id)]
        # CRDs go first: a custom resource cannot be checked against a definition that is about to change.
        self._preview([resource for resource in writes if resource.id.group_kind == CRD])
        self._preview([resource for resource in writes if resource.id.group_kind != CRD])

    def read_releases(self) -> None:
        ids = {*self.desired.releases, *(release.id for _, release in self.inventories.unwanted_releases(self.desired))}
        if ids and self.target.releases:
            self.observed.releases = self.target.releases.histories(ids)

    def find_contested(self, resources: list[Resource]) -> None:
        """A successor is dry-run before its predecessor is deleted for it."""
        observed = self.observed
        deletes = self._deletes()
        writes = [
            each for each in resources if deletes and (each.id in observed.previews or observed.is_absent(each.id))
        ]
        created = {successor for id in deletes for successor in self.inventories.entry(id).successors}
        waiting = [each for each in resources if each.id in created] if created else []
        observed.contested = find_contested(self.target, deletes, [*waiting, *writes])
        unchecked = {each.successor for each in observed.contested} - observed.previews.keys()
        self._preview([resource for resource in writes if resource.id in unchecked])
        for id in {each.successor for each in observed.contested if each.successor.group_kind == SERVICE}:
            taken = [each.what for each in observed.contested if each.successor == id]
            resource = self.desired.graph.resources[id]
            resource = resource._replace(manifest=without_holdings(resource.manifest, taken))
            if refusal := self._compare(resource, self._write(resource)).refusal:
                observed.previews[id] = replace(observed.previews[id], refusal=refusal)
                observed.contested = [each for each in observed.contested if each.successor != id]

    def read_job_endings(self, resources: list[Resource]) -> None:
        running = {}
        for resource in resources:
            if (
                resource.id.kind != "Job"
                or not expires(resource.manifest)
                or resource.id not in self.inventories.entries
            ):
                continue
            id, entry, live = resource.id, self.inventories.entry(resource.id), self.observed.present(resource.id)
            if live and (live.uid != entry.uid or entry.ending in ("", UNKNOWN_ENDING)):
                running[id] = resource.manifest["apiVersion"]
            elif self.observed.is_absent(id) and not self.inventories.is_as_recorded(resource):
                continue  # It is created again.
            elif self.observed.is_absent(id):
                self.observed.endings[id] = ending_after_expiry(self.target, entry)
            else:
                self.observed.endings[id] = entry.ending
        if not running:
            return
        for id, job in self.target.read(running).items():
            self.observed.endings[id] = ending_of(self.target.health(job)) if isinstance(job, dict) else UNKNOWN_ENDING

    def find_volume_growth(self) -> None:
        for id, preview in self.observed.previews.items():
            if preview.immutable and (growth := volume_growth(self.target, preview)):
                self.observed.growths[id] = growth

    def find_active_controllers(self, resources: list[Resource]) -> None:
        tools = (live.tool for id, _, _ in resources if (live := self.observed.present(id)) and live.tool)
        deployers = LiveDeployers(self.target, self.desired.kinds)
        for controller in {tool.controller for tool in tools if tool.controller}:
            if not self.policy.as_adopted and (remedy := deployers.how_to_stop(controller)):
                self.observed.active_controllers[controller] = remedy
        if self.policy.as_adopted or not self.desired.kinds.complete:
            return
        observed = self.observed
        absent = {id for id, live in observed.live.items() if live is None}
        changing = (id for id, _, _ in resources if id in observed.previews or id in absent)
        keys = {self.desired.instance_of[id].key for id in changing}
        keys.update(self.inventories.entries[id][0].key for id in self.unwanted if not self.policy.orphans)
        for key in keys:
            is_new = owns_nothing(self.inventories.by_instance[key])
            if deployer := deployers.of(self.desired.by_key[key], is_new):
                observed.deployers[key] = deployer

    def _unowned(self) -> Iterator[Instance]:
        """The Apps in scope of which the project owns nothing yet."""
        scope = self.desired.scope
        for instance in self.desired.instances:
            is_in_scope = any(scope is None or id in scope for id, _, _ in instance.resources)
            if instance.key.app and is_in_scope and owns_nothing(self.inventories.by_instance[instance.key]):
                yield instance

    def inspect_deletes(self) -> None:
        """Reads an Asset's files, a hashed name's successor, and what each delete or replace could cascade to."""
        observed = self.observed
        deletes = self._deletes()
        assets = self.target.read(dict.fromkeys(filter(is_asset, deletes), ""))
        observed.objects |= {id: live for id, live in assets.items() if isinstance(live, dict)}
        observed.successions = find_successions(self.target, self.desired, self.inventories, deletes)
        in_use = {id for id, succession in observed.successions.items() if succession.in_use}
        namespaces = {id.namespace for id in deletes if id not in assets and id not in in_use}
        namespaces |= {id.namespace for id, preview in observed.previews.items() if preview.immutable}
        if namespaces:
            # Only a cluster-scoped object can own objects in other namespaces.
            scan = observed.cascade_scan = self.target.scan(None if "" in namespaces else namespaces)
            if PVC in scan.unread or any(live.id.group_kind == PVC for live in scan.objects):
                self._add_reclaimed_volumes(scan)
        # A Secret that Helm created has no mark for generated values, so it is assumed to have some.
        secrets = filter(None, (observed.present(id) for id in deletes if id.group_kind == SECRET))
        passwords = [live.id for live in secrets if live.is_generated or not live.project]
        passwords += (
            id for id in observed.previews if id in self.inventories.entries and observed.dropped_passwords(id)
        )
        observed.regenerated = set(self._regenerated())
        for id in (*passwords, *observed.regenerated, *self._passwords_that_outlive(deletes)):
            observed.claims[id] = claims_of(self.target, *self.inventories.entries[id], observed.cascade_scan.objects)

    def read_subjects(self) -> None:
        """Reads who would lose access by each delete, so that only those that affect a tenant wait for it."""
        has_tenants = any(each.policy.account for each in self.desired.instances)
        if not (has_tenants or any(self.inventories.entry(id).account for id in self.unwanted)):
            return
        ids = [id for id in self._deletes() if id.group_kind in (ACCOUNT, *BINDINGS)]
        if not ids or not (caller := self.target.caller()):
            return
        for id, live in self.target.read(dict.fromkeys(ids, "")).items():
            if isinstance(live, dict):
                names = {user_of(f"{id.namespace}/{id.name}")} if id.group_kind == ACCOUNT else subjects_of(live)
                # Our own binding may be what lets us impersonate the tenant.
                if names.isdisjoint((caller.user, *caller.groups)):
                    self.observed.subjects[id] = names

    def _deletes(self) -> list[ObjectId]:
        """The live objects that have left Git, and that the policy of their App lets go."""
        keys = {
            each.key
            for each in self.desired.instances
            if self.policy.prunes(each) and not self.policy.orphans_all(each)
        }
        return [id for id in self.unwanted if self.inventories.entries[id][0].key in keys and self.observed.present(id)]

    def _regenerated(self) -> Iterator[ObjectId]:
        """The generated Secrets that were deleted with their release, and so would get new values."""
        for _, release, revision in self.desired.releases.values():
            if revision.follows is not None:
                continue
            for id in release.objects:
                resource = self.desired.graph.resources.get(id)
                if resource is None or id not in self.inventories.entries:
                    continue
                is_generated = id.group_kind == SECRET and metadata.annotation(resource.manifest, metadata.GENERATED)
                was_deleted = self.inventories.entry(id).uid and self.observed.is_absent(id)
                if is_generated and was_deleted and not self.inventories.is_as_recorded(resource):
                    yield id

    def _passwords_that_outlive(self, deletes: list[ObjectId]) -> Iterator[ObjectId]:
        """A workload may be all that links a claim to its release, so the link is recorded before it goes."""
        keys = {self.inventories.entries[id][0].key for id in deletes if id.group_kind in POD_TEMPLATES}
        for id, manifest, _ in (resource for key in keys for resource in self.desired.by_key[key].resources):
            is_password = id.group_kind == SECRET and metadata.annotation(manifest, metadata.GENERATED)
            if is_password and id in self.inventories.entries:
                yield id

    def _add_reclaimed_volumes(self, scan: CascadeScan) -> None:
        """Adds the PersistentVolumes that are deleted with their claims."""
        if isinstance(volumes := self.target.find(PV, ""), Unreadable):
            scan.unread[PV] = volumes
            return
        for volume in volumes:
            namespace, name = (str(dig(volume, "spec", "claimRef", key)) for key in ("namespace", "name"))
            if dig(volume, "spec", "persistentVolumeReclaimPolicy") == "Delete":
                live = self.target.metadata_of(volume, ObjectId.of(volume))
                scan.objects.append(live._replace(follows=ObjectId(*PVC, namespace, name)))

    def _may_differ(self, resource: Resource) -> bool:
        live = self.observed.present(resource.id)
        if live is None or live.deleting or metadata.is_create_only(resource.manifest):
            return False
        if self.policy.refresh or live.project != self.policy.project or not self.inventories.is_as_recorded(resource):
            return True
        if self.inventories.entry(resource.id).fingerprint != live.fingerprint:
            return True
        has_owners = "ownerReferences" in resource.manifest["metadata"]
        return has_owners and any(uid not in live.owners for uid in self._owner_uids(resource.id))

    def _owner_uids(self, id: ObjectId) -> list[str | None]:
        uids: list[str | None] = []
        for owner in self.desired.graph.owners(id):
            live, preview = self.observed.present(owner), self.observed.previews.get(owner)
            needs_create = not live or live.deleting or (preview and preview.immutable)
            if needs_create and owner in self.desired.graph.resources:
                uids.append(_UNKNOWN_UID)
            else:
                uids.append(live.uid if live else None)
        return uids

    def _preview(self, resources: list[Resource]) -> None:
        pairs = [(resource, self._write(resource)) for resource in resources]
        for preview in threads.parallel_map(lambda pair: self._compare(*pair), pairs, _PREVIEWS_AT_ONCE):
            self.observed.previews[preview.write.id] = preview

    def _write(self, resource: Resource) -> Write:
        id = resource.id
        manifest = metadata.with_owner(resource.manifest, self.policy.project, id)
        if "ownerReferences" in manifest["metadata"]:
            manifest = with_owner_uids(manifest, self._owner_uids(id))
        api_version = manifest["apiVersion"]
        schema = self.desired.kinds.schema(api_version, id.kind) or self.target.schema(api_version, id.kind)
        live, meta = self.observed.objects.get(id), self.observed.present(id)
        if live is None or meta is None:
            return Write(id, manifest, schema)
        is_edited = id in self.inventories.entries and not self.inventories.is_as_recorded(resource)
        ignored = self.policy.ignored_paths(id, self.desired.instance_of[id], live, is_edited)
        carried = (*ignored, *controller_paths(id, manifest, live))
        if may_override_autoscaler(manifest, live) and self._is_autoscaled(id):
            carried += (REPLICAS,)
        record = self.inventories.entry(id).applied_fields if id in self.inventories.entries else ""
        is_adopting = meta.project != self.policy.project or bool(meta.tool)
        return Write(id, manifest, schema, carried, applied_fields=record, adopting=is_adopting)

    def _compare(self, resource: Resource, write: Write) -> Preview:
        live = self.observed.objects.get(resource.id)
        is_ours = live is not None and not write.adopting
        if is_ours and not self.policy.refresh and self.inventories.is_as_recorded(resource):
            # The server accepted this manifest before. If all its values are still live, no dry run is needed.
            guess = self.target.preview(write, live, ask_server=False)
            if guess.before and same(comparable(guess.before), comparable(guess.after)):
                return guess
        if self.policy.predict or self._needs_earlier_change(resource.id):
            return self.target.preview(write, live, ask_server=False)
        preview = self.target.preview(write, live, ask_server=True)
        needs = self.desired.graph.needs[resource.id]
        lacks_dependency = "not found" in preview.refusal and any(self.observed.is_absent(e.target) for e in needs)
        lacks_dependency |= LACKS_RIGHT in preview.refusal and self._grants_rights(resource.id.namespace)
        return replace(preview, refusal="", checked=False) if lacks_dependency else preview

    def _grants_rights(self, namespace: str) -> bool:
        """Whether the plan has a new or edited role or binding that applies there, and that is not a tenant's."""
        return any(
            each.id.group_kind in (*ROLES, *BINDINGS)
            and each.id.namespace in ("", namespace)
            and not (self.inventories.is_as_recorded(each) or self.desired.instance_of[each.id].policy.account)
            for each in self.desired.graph.resources.values()
        )

    def _needs_earlier_change(self, id: ObjectId) -> bool:
        """Whether a dry run would fail because the plan has yet to apply the object's namespace, CRD or owner."""
        if id.namespace and self.observed.is_absent(ObjectId(*NAMESPACE, "", id.namespace)):
            return True
        for edge in self.desired.graph.needs[id]:
            if edge.why in ("crd", "owner") and self.observed.is_absent(edge.target):
                return True
            preview = (
                self.observed.previews.get(edge.target) if edge.why == "crd" and not self.policy.is_rollback else None
            )
            if preview and preview.before and not same(preview.before.get("spec"), preview.after.get("spec")):
                return True
        return False

    def _is_autoscaled(self, id: ObjectId) -> bool:
        if id.namespace not in self.autoscaled:
            self.autoscaled[id.namespace] = self._scale_targets(id.namespace)
        scaled = self.autoscaled[id.namespace]
        return scaled is None or id in scaled

    def _scale_targets(self, namespace: str) -> set[ObjectId] | None:
        """The workloads that will have an autoscaler after this plan."""
        found = self.target.find(HPA, namespace)
        if isinstance(found, Unreadable):
            return None
        pruned = set(self._deletes())
        scalers = [scaler for scaler in found if ObjectId.of(scaler) not in pruned]
        for id, manifest, _ in self.desired.graph.resources.values():
            if id.group_kind in (HPA, SCALED_OBJECT) and id.namespace == namespace:
                scalers.append(manifest)
        return {reference.target for scaler in scalers for reference in references_of(ObjectId.of(scaler), scaler)}
