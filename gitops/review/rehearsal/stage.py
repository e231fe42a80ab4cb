"""Stores one commit's objects on the rehearsal server, and waits until the server acts on them.

The server's admission and CRD handlers read from informers, which lag behind a write. An informer delivers events in
order, so once a marker object that was written last has taken effect, so has everything before it.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Sequence
from itertools import count
from typing import TypeVar

from gitops.core import metadata
from gitops.core.structs import replace
from gitops.errors import ObjectError, TargetError
from gitops.events import silent
from gitops.model import (
    CRD,
    NAMESPACE,
    PVC,
    InstanceKey,
    Location,
    Manifest,
    ObjectId,
    Origin,
    Resource,
    dig,
    encode,
    same,
)
from gitops.reconcile.apply.executor import execute
from gitops.reconcile.apply.scheduler import ApplyOptions
from gitops.reconcile.changes import Change, Plan, Policy, Result, Verb
from gitops.reconcile.desired import Desired
from gitops.reconcile.graph.builder import Graph
from gitops.reconcile.graph.references import API_SERVICE, WEBHOOKS
from gitops.reconcile.instance import Instance
from gitops.reconcile.object_meta import ObjectMeta
from gitops.reconcile.plan.draft import Observed
from gitops.reconcile.plan.observation import with_owner_uids
from gitops.reconcile.schema.kinds import unknown_schema
from gitops.reconcile.target import Write
from gitops.review.rehearsal.scenario import BINDING, ENFORCE, LIMIT_RANGE, POLICY, Objects
from gitops.targets.cluster.local_server import LocalServer
from gitops.targets.cluster.target import ClusterTarget

R = TypeVar("R")

_JOBS, _POLL_INTERVAL = 8, 0.02
_MARKER = "gitops-rehearsal"
_NOWHERE = Location("")
_NEVER_STORED = frozenset({API_SERVICE, *WEBHOOKS})


class Stage:
    def __init__(self, server: LocalServer, timeout: float, stop: threading.Event) -> None:
        self.target = ClusterTarget(server.access, _MARKER, _JOBS, timeout, stop)
        self._pool, self._stop, self._numbers = server.pool(1), stop, count()
        self.stored: dict[ObjectId, Manifest | None] = {}  # None for a CRD that has been updated.
        self._namespaces: dict[str, Manifest] = {}  # They are never deleted, since no controller would empty them.
        self._live: dict[ObjectId, ObjectMeta] = {}
        self._timeout = timeout
        self._policies: Objects = {}
        self._has_new_labels = False

    def close(self) -> None:
        self.target.close()
        self._pool.close()

    def reset_to(self, objects: Objects, users: Iterable[ObjectId]) -> None:
        """Leaves exactly these objects, less those that the server rejects. `users` will need their namespaces."""
        self.activate({})
        stale = [id for id, manifest in self.stored.items() if manifest is None or not same(manifest, objects.get(id))]
        self._delete(id for id in stale if id.group_kind != CRD)
        self._delete(id for id in stale if id.group_kind == CRD)
        for name in {id.namespace for id in (*objects, *users)} | self._namespaces.keys():
            if name and ObjectId(*NAMESPACE, "", name) not in objects:
                self._put_bare_namespace(name)
        self.store({id: manifest for id, manifest in objects.items() if id not in self.stored})

    def store(self, objects: Objects) -> dict[ObjectId, str]:
        """Creates or updates them, and returns the refusals."""
        first = {id: manifest for id, manifest in objects.items() if id.group_kind in (NAMESPACE, CRD)}
        has_updated_crds = any(id in self.stored for id in first)
        refusals = self._put(first, waits=True)
        if has_updated_crds:
            self._await_crds()
        rest = (id for id in objects if id not in first and id.group_kind not in _NEVER_STORED)
        return refusals | self._put({id: objects[id] for id in rest})

    def activate(self, policies: Objects) -> None:
        """Returns once the server enforces these policies and no others."""
        if policies != self._policies:
            kinds = {id.group_kind for id in (*self._policies, *policies)}
            self._delete(self._policies)
            self.store(policies)
            self._policies = policies
            if kinds != {LIMIT_RANGE}:
                self._await_policies()
            if LIMIT_RANGE in kinds:
                self._await_limit_ranges()

    def await_labels(self) -> None:
        """Returns once admission sees the labels of every Namespace."""
        if self._has_new_labels:
            version = f"v1.{next(self._numbers)}"
            self._put_bare_namespace(_MARKER, {ENFORCE: "restricted", f"{ENFORCE}-version": version})
            container = {"name": "marker", "image": "marker", "securityContext": {"privileged": True}}
            self._await(lambda: f'"restricted:{version}"' in self._probe("pods", {"spec": {"containers": [container]}}))
            self._has_new_labels = False

    def write_of(self, id: ObjectId, manifest: Manifest, is_dry_run: bool = False) -> Write:
        """What is stored has no finalizers, since nothing would remove them."""
        meta = {key: value for key, value in manifest["metadata"].items() if is_dry_run or key != "finalizers"}
        manifest = metadata.with_owner({**manifest, "metadata": meta}, _MARKER, id)
        if owners := meta.get("ownerReferences"):
            manifest = with_owner_uids(manifest, [f"owner-{number}" for number in range(len(owners))])
        is_served = id.group_kind in self.target.kinds().known
        schema = self.target.schema(manifest["apiVersion"], id.kind) if is_served else unknown_schema()
        return Write(id, manifest, schema)

    def _put(self, objects: Objects, waits: bool = False) -> dict[ObjectId, str]:
        """Returns the refusals. With `waits`, each CRD is served by then, or counts as refused."""
        changes, refusals = [], {}
        for id, manifest in objects.items():
            if id.group_kind != NAMESPACE or not same(manifest, self._namespaces.get(id.name)):
                try:
                    changes.append(Change(Verb.CREATE, id, InstanceKey(), write=self._write_to_store(id, manifest)))
                except ObjectError as error:
                    refusals[id] = str(error)
        result = self._execute(changes, waits)
        for id, outcome in result.outcomes.items():
            if outcome.live:
                self._note_stored(id, objects[id], outcome.live)
            elif id.group_kind == NAMESPACE and id.name not in self._namespaces and objects[id] != _namespace(id.name):
                self._put_bare_namespace(id.name)
        return refusals | {error.id: error.message for error in result.errors if error.id}

    def _write_to_store(self, id: ObjectId, manifest: Manifest) -> Write:
        """A conversion webhook is checked, and then left out, since nothing would answer it."""
        write = self.write_of(id, manifest)
        if id.group_kind != CRD or dig(manifest, "spec", "conversion", "strategy") != "Webhook":
            return write
        self.target.create(self.target.prepared(write), dry_run=True)
        spec = {**manifest["spec"], "conversion": {"strategy": "None"}}
        return replace(write, manifest={**write.manifest, "spec": spec})

    def _note_stored(self, id: ObjectId, manifest: Manifest, live: ObjectMeta) -> None:
        if id.group_kind == NAMESPACE:
            versions = manifest, self._namespaces.get(id.name)
            self._has_new_labels |= any(dig(each, "metadata", "labels") for each in versions)
            self._namespaces[id.name] = manifest
            return
        self.stored[id] = None if id.group_kind == CRD and id in self.stored else manifest
        self._live[id] = live
        if id.group_kind == PVC:
            self._bind(id, manifest)

    def _put_bare_namespace(self, name: str, labels: Manifest | None = None) -> None:
        self._put({ObjectId(*NAMESPACE, "", name): _namespace(name, labels)})

    def _bind(self, id: ObjectId, claim: Manifest) -> None:
        """Only a bound claim may grow."""
        status = {"phase": "Bound", "capacity": dig(claim, "spec", "resources", "requests")}
        path = f"/api/v1/namespaces/{id.namespace}/persistentvolumeclaims/{id.name}/status"
        self._request("PATCH", path, {"status": status}, "application/merge-patch+json")

    def _delete(self, ids: Iterable[ObjectId]) -> None:
        """A failure is ignored, since the server's own objects cannot be deleted."""
        stored = [id for id in ids if id in self.stored]
        for id in stored:
            del self.stored[id]
        self._execute([Change(Verb.DELETE, id, InstanceKey(), live=self._live.pop(id)) for id in stored])

    def _execute(self, changes: Sequence[Change], waits: bool = False) -> Result:
        """With no controllers, the objects' dependencies would never be healthy. So the graph has no edges.

        Nor does it have their annotations, which could make an object a hook.
        """
        resources = {
            change.id: Resource(change.id, {**change.write.manifest, "metadata": {}}, _NOWHERE)
            for change in changes
            if change.write
        }
        instance = Instance(InstanceKey(), Origin("", ""), tuple(resources.values()))
        desired = Desired([instance], Graph(resources, dict.fromkeys(resources, ())), self.target.kinds())
        deletes = {change.id: () for change in changes if not change.write}
        plan = Plan(changes, (), (), frozenset(), deletes, "rehearsal")
        options = ApplyOptions(_JOBS, lambda _: self._timeout, [instance.key] if waits else [], self._stop)
        result = execute(self.target, desired, Observed(), plan, Policy(_MARKER), options, silent)
        if fatal := [error for error in result.errors if error.id is None]:
            raise TargetError(fatal[0].message)
        return result

    def _await_crds(self) -> None:
        plural, group = f"markers{next(self._numbers)}", f"{_MARKER}.invalid"
        version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": {"type": "object"}}}
        spec = {
            "group": group,
            "scope": "Cluster",
            "names": {"plural": plural, "kind": plural.title()},
            "versions": [version],
        }
        id = ObjectId(*CRD, "", f"{plural}.{group}")
        self._put({id: _manifest(id, spec)}, waits=True)
        del self.stored[id]
        self._await(lambda: '"items"' in self._request("GET", f"/apis/{group}/v1/{plural}"))

    def _await_policies(self) -> None:
        """The marker only warns, because the answer to a denied request names just one of the policies."""
        name = f"{_MARKER}-{next(self._numbers)}"
        rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"]}
        constraints = {"resourceRules": [{**rule, "resourceNames": [_MARKER]}]}
        specs: dict[ObjectId, Manifest] = {
            ObjectId(*POLICY, "", name): {"matchConstraints": constraints, "validations": [{"expression": "false"}]},
            ObjectId(*BINDING, "", name): {"policyName": name, "validationActions": ["Warn"]},
        }
        # Before Kubernetes 1.30, policies are not served.
        if not self.store({id: _manifest(id, spec) for id, spec in specs.items()}):
            self._await(lambda: f"'{name}'" in self._probe("configmaps", {}, "default"))
            self._delete(specs)

    def _await_limit_ranges(self) -> None:
        """The marker is a maximum, because a policy that refuses the probe would hide a default."""
        namespace, limit = f"{_MARKER}-limits", 10 * next(self._numbers) + 1
        self._put_bare_namespace(namespace)
        pod = {"spec": {"containers": [{"name": "marker", "image": "marker", "resources": {"limits": {"cpu": "1G"}}}]}}
        # Where its informer has none, admission reads them directly and keeps the answer. This makes it keep "none".
        self._probe("pods", pod, namespace)
        id = ObjectId(*LIMIT_RANGE, namespace, _MARKER)
        spec = {"limits": [{"type": "Container", "max": {"cpu": limit}}]}
        meta = {"name": id.name, "namespace": namespace}
        self._put({id: {"apiVersion": "v1", "kind": id.kind, "metadata": meta, "spec": spec}})
        del self.stored[id]
        self._await(lambda: f"per Container is {limit}," in self._probe("pods", pod, namespace))

    def _probe(self, resource: str, body: Manifest, namespace: str = _MARKER) -> str:
        path = f"/api/v1/namespaces/{namespace}/{resource}?dryRun=All"
        return self._request("POST", path, {"metadata": {"name": _MARKER}, **body}).replace('\\"', '"')

    def _request(self, method: str, path: str, body: object = None, content_type: str = "application/json") -> str:
        """The warnings and the body of the answer, whatever its status."""
        from urllib3.exceptions import HTTPError

        headers = {**self._pool.headers, "Content-Type": content_type}
        try:
            reply = self._pool.request(method, path, body=None if body is None else encode(body), headers=headers)
        except HTTPError:
            raise TargetError("The rehearsal's API server has stopped.") from None
        return f"{reply.headers.get('Warning', '')} {reply.data.decode(errors='replace')}"

    def _await(self, check: Callable[[], R | None]) -> R:
        while not (found := check()):
            if self._stop.wait(_POLL_INTERVAL):
                raise TargetError("The rehearsal was stopped.")
        return found


def _namespace(name: str, labels: Manifest | None = None) -> Manifest:
    return {
        "apiVersion": "v1",
        "kind": "Namespace",
        "metadata": {"name": name, **({"labels": labels} if labels else {})},
    }


def _manifest(id: ObjectId, spec: Manifest) -> Manifest:
    return {"apiVersion": f"{id.group}/v1", "kind": id.kind, "metadata": {"name": id.name}, "spec": spec}
