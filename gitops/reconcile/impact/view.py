"""Each object before and after a plan, together with the related live objects that are not in Git."""

from __future__ import annotations

from functools import cached_property

from msgspec import Struct

from gitops.core.fieldpath import Steps
from gitops.model import (
    CONFIG_MAP,
    NAMESPACE,
    PVC,
    SECRET,
    SERVICE,
    GroupKind,
    Manifest,
    Notice,
    ObjectId,
    dig,
    mappings,
)
from gitops.reconcile.changes import Change, Plan, Verb
from gitops.reconcile.desired import Desired
from gitops.reconcile.graph.references import ACCOUNT, BINDINGS, POD_TEMPLATES, ROLES, Reference, references_of
from gitops.reconcile.plan.draft import Observed
from gitops.reconcile.target import TargetReader, Unreadable

_REFERRING_KINDS = (
    ("apps", "Deployment"),
    ("apps", "StatefulSet"),
    ("apps", "DaemonSet"),
    ("batch", "CronJob"),
    ("networking.k8s.io", "Ingress"),
)
REFERRED_KINDS = frozenset({CONFIG_MAP, SECRET, PVC, SERVICE, ACCOUNT})
_READ_IF_DELETED = frozenset({*POD_TEMPLATES, *BINDINGS, *ROLES})
ENTRANCES = frozenset(
    {
        SERVICE,
        ("networking.k8s.io", "Ingress"),
        ("route.openshift.io", "Route"),
        *(("gateway.networking.k8s.io", f"{protocol}Route") for protocol in ("HTTP", "GRPC", "TLS", "TCP", "UDP")),
    }
)


class ImpactView(Struct, frozen=True, dict=True):
    desired: Desired
    observed: Observed
    plan: Plan
    looked_up: dict[ObjectId, Manifest | Unreadable | None] = {}
    neighbours: dict[ObjectId, Manifest] = {}  # Live objects that are neither in Git nor deleted.

    @cached_property
    def changes(self) -> dict[ObjectId, Change]:
        return {change.id: change for change in self.plan.changes}

    @cached_property
    def written(self) -> dict[ObjectId, Change]:
        """Held changes count here and in `deleted`, because a reviewer must know what consent would cause."""
        wanted = self.desired.graph.resources
        return {id: change for id, change in self.changes.items() if change.write and id in wanted}

    @cached_property
    def deleted(self) -> dict[ObjectId, ObjectId]:
        """Each object that is deleted for good, with the delete that causes it."""
        deletes = [change for change in self.plan.changes if change.verb == Verb.DELETE]
        taken = {id: change.id for change in deletes for id in change.cascade if id not in self.desired.graph.resources}
        return taken | {change.id: change.id for change in deletes}

    @cached_property
    def references(self) -> dict[ObjectId, list[Reference]]:
        """The references of every object that exists after the plan."""
        live = {id: references_of(id, manifest) for id, manifest in self.neighbours.items()}
        return {**self.desired.graph.references, **live}

    def before(self, id: ObjectId) -> Manifest | None:
        if id in self.observed.earlier_hooks and id in self.desired.hooks:
            return self.observed.earlier_hooks[id]
        if preview := self.observed.previews.get(id):
            return preview.before
        if id in self.desired.hooks and not self.observed.is_absent(id):
            return self.desired.graph.resources[id].manifest
        if isinstance(live := self.looked_up.get(id) or self.neighbours.get(id), dict):
            return live
        resource = self.desired.graph.resources.get(id)
        return resource.manifest if resource and id not in self.changes else None

    def after(self, id: ObjectId) -> Manifest | None:
        if id in self.written:
            preview = self.observed.previews.get(id)
            return preview.after if preview and preview.before else self.desired.graph.resources[id].manifest
        return None if id in self.deleted else self.before(id)

    def notice(self, reason: str, message: str, id: ObjectId, at: Steps = (), cause: ObjectId | None = None) -> Notice:
        subject = self.desired.graph.resources.get(id) or self.changes.get(id)
        return Notice(reason, message, id, subject.location if subject else None, at, cause)


def read_view(target: TargetReader, desired: Desired, observed: Observed, plan: Plan) -> ImpactView:
    view, resources = ImpactView(desired, observed, plan), desired.graph.resources
    deleted = (id for id in view.deleted if id in view.changes)
    wanted = {id: "" for id in deleted if id.group_kind in _READ_IF_DELETED or id.group_kind in ENTRANCES}
    # Read what the changed objects refer to and Git lacks. Someone else may have created it, or added the key.
    for reference in (reference for id in view.written for reference in desired.graph.references[id]):
        named = resources.get(reference.target)
        if named is None or (reference.key and reference.key not in keys_of(named.manifest)):
            wanted[reference.target] = ""
    view.looked_up.update(target.read(wanted))
    # An object outside Git may use a deleted object, or be selected by a Service.
    namespaces = {id.namespace for id in view.deleted if id.group_kind in REFERRED_KINDS | _READ_IF_DELETED}
    namespaces |= {id.namespace for id in view.written if id.group_kind == SERVICE}
    for namespace in sorted(filter(None, namespaces)):
        if desired.kinds.complete and not observed.is_absent(ObjectId(*NAMESPACE, "", namespace)):
            for kind in _REFERRING_KINDS:
                for live in listable(target, kind, namespace):
                    if (id := ObjectId.of(live)) not in resources and id not in view.deleted:
                        view.neighbours[id] = live
    return view


def keys_of(manifest: Manifest) -> set[str]:
    """What a reference can select: the keys of a ConfigMap or Secret, or the ports of a Service."""
    if manifest["kind"] == SERVICE[1]:
        return {str(port.get(name)) for port in mappings(dig(manifest, "spec", "ports")) for name in ("name", "port")}
    return {key for section in mappings([manifest.get("data"), manifest.get("binaryData")]) for key in section}


def listable(target: TargetReader, kind: GroupKind, namespace: str) -> list[Manifest]:
    """The objects of a kind, or none if they cannot be listed. That will do for a warning, but not for a guard."""
    found = target.find(kind, namespace)
    return [] if isinstance(found, Unreadable) else found
