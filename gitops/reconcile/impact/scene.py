"""A plan in its surroundings: each object before it and after it, and the neighbours that Git does not have."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

from msgspec import Struct

from gitops.core.fieldpath import Steps
from gitops.model import CONFIG_MAP, PVC, SECRET, SERVICE, Manifest, Notice, ObjectId
from gitops.reconcile.changes import Change, Plan
from gitops.reconcile.desired import Desired
from gitops.reconcile.graph.references import ACCOUNT, BINDINGS, POD_TEMPLATES, ROLES, Reference, references_of
from gitops.reconcile.plan.observed import Observed
from gitops.reconcile.target import Target, Unreadable

_USERS = (
    ("apps", "Deployment"),
    ("apps", "StatefulSet"),
    ("apps", "DaemonSet"),
    ("batch", "CronJob"),
    ("networking.k8s.io", "Ingress"),
)
_USED = frozenset({CONFIG_MAP, SECRET, PVC, SERVICE, ACCOUNT})
_WORTH_READING = frozenset({*POD_TEMPLATES, *BINDINGS, *ROLES})


class Scene(Struct, frozen=True, dict=True):
    desired: Desired
    observed: Observed
    plan: Plan
    looked_up: dict[ObjectId, Manifest | Unreadable | None] = {}
    neighbours: dict[ObjectId, Manifest] = {}  # Live, and neither in Git nor going.

    @cached_property
    def changes(self) -> dict[ObjectId, Change]:
        return {change.id: change for change in self.plan.changes}

    @cached_property
    def written(self) -> dict[ObjectId, Change]:
        """Held changes count here and in `going`: a reviewer has to know what consent would bring."""
        wanted = self.desired.graph.resources
        return {id: change for id, change in self.changes.items() if change.write and id in wanted}

    @cached_property
    def going(self) -> dict[ObjectId, ObjectId]:
        """Each object that goes for good, with the delete that takes it."""
        deletes = [change for change in self.plan.changes if change.verb == "delete"]
        taken = {id: change.id for change in deletes for id in change.cascade if id not in self.desired.graph.resources}
        return taken | {change.id: change.id for change in deletes}

    @cached_property
    def references(self) -> dict[ObjectId, list[Reference]]:
        """Of everything that is there afterwards."""
        return {
            **self.desired.graph.references,
            **{id: references_of(id, live) for id, live in self.neighbours.items()},
        }

    def before(self, id: ObjectId) -> Manifest | None:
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
        return None if id in self.going else self.before(id)

    def notice(self, reason: str, message: str, id: ObjectId, at: Steps = (), cause: ObjectId | None = None) -> Notice:
        subject = self.desired.graph.resources.get(id) or self.changes.get(id)
        return Notice(reason, message, id, subject.location if subject else None, at, cause)


def set_scene(target: Target, desired: Desired, observed: Observed, plan: Plan) -> Scene:
    scene, resources = Scene(desired, observed, plan), desired.graph.resources
    wanted = {id: "" for id in scene.going if id.group_kind in _WORTH_READING and id in scene.changes}
    wanted |= dict.fromkeys(_in_doubt(scene), "")
    # What is not in Git can use what Git drops, and can stand behind a Service.
    namespaces = {id.namespace for id in scene.going if id.group_kind in _USED | _WORTH_READING}
    namespaces |= {id.namespace for id in scene.written if id.group_kind == SERVICE}
    scene.looked_up.update(target.read(wanted))
    for namespace in sorted(filter(None, namespaces)):
        if desired.kinds.complete and not observed.is_absent(ObjectId("", "Namespace", "", namespace)):
            for kind in _USERS:
                found = target.find(kind, namespace)
                for live in () if isinstance(found, Unreadable) else found:
                    if (id := ObjectId.of(live)) not in resources and id not in scene.going:
                        scene.neighbours[id] = live
    return scene


def keys_of(manifest: Manifest) -> set[str]:
    """What a reference can pick out of it: the keys of a ConfigMap or Secret, or the ports of a Service."""
    if manifest["kind"] == SERVICE[1]:
        ports = manifest["spec"].get("ports") if isinstance(manifest.get("spec"), dict) else None
        listed = (port for port in ports if isinstance(port, dict)) if isinstance(ports, list) else ()
        return {str(port.get(name)) for port in listed for name in ("name", "port")}
    return {key for part in ("data", "binaryData") if isinstance(manifest.get(part), dict) for key in manifest[part]}


def _in_doubt(scene: Scene) -> Iterator[ObjectId]:
    """What the changed objects name, and Git does not have. Someone else may have made it, or added that key."""
    resources = scene.desired.graph.resources
    for id in scene.written:
        for reference in scene.desired.graph.references[id]:
            named = resources.get(reference.target)
            if named is None or (reference.key and reference.key not in keys_of(named.manifest)):
                yield reference.target
