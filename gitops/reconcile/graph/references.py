"""Finds the objects that a manifest refers to: its ConfigMaps, Secrets, Services and so on."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from gitops.core.fieldpath import Steps, value_at
from gitops.model import (
    ASSET,
    CONFIG_MAP,
    CRD,
    PVC,
    SECRET,
    SERVICE,
    GroupKind,
    Manifest,
    ObjectId,
    dig,
    group_of,
    mappings,
)
from gitops.reconcile.schema.defaults import RBAC

_ADMISSION = "admissionregistration.k8s.io"
ACCOUNT: GroupKind = ("", "ServiceAccount")
HPA: GroupKind = ("autoscaling", "HorizontalPodAutoscaler")
SCALED_OBJECT: GroupKind = ("keda.sh", "ScaledObject")
API_SERVICE: GroupKind = ("apiregistration.k8s.io", "APIService")
WEBHOOKS = frozenset((_ADMISSION, f"{verb}WebhookConfiguration") for verb in ("Mutating", "Validating"))
BINDINGS = frozenset({(RBAC, "RoleBinding"), (RBAC, "ClusterRoleBinding")})
ROLES = frozenset({(RBAC, "Role"), (RBAC, "ClusterRole")})
# The workloads that replace their pods when the template changes.
ROLLING = frozenset(
    {("apps", "DaemonSet"), ("apps", "Deployment"), ("apps", "StatefulSet"), ("argoproj.io", "Rollout")}
)
_STORAGE_CLASS: GroupKind = ("storage.k8s.io", "StorageClass")

POD_TEMPLATES: dict[GroupKind, Steps] = {
    ("", "Pod"): (),
    ("", "ReplicationController"): ("spec", "template"),
    ("apps", "DaemonSet"): ("spec", "template"),
    ("apps", "Deployment"): ("spec", "template"),
    ("apps", "ReplicaSet"): ("spec", "template"),
    ("apps", "StatefulSet"): ("spec", "template"),
    ("argoproj.io", "Rollout"): ("spec", "template"),
    ("batch", "CronJob"): ("spec", "jobTemplate", "spec", "template"),
    ("batch", "Job"): ("spec", "template"),
}


class Reference(NamedTuple):
    target: ObjectId
    field: Steps
    key: str = ""  # One key of a ConfigMap or Secret, or one port of a Service.
    optional: bool = False


# A reference as the manifest gives it: kind, name, field, key, whether it is optional, and namespace.
_Named = tuple[GroupKind, Any, Steps, Any, Any, Any]
_CLUSTER_SCOPED = ""


def references_of(id: ObjectId, manifest: Manifest) -> list[Reference]:
    kind = id.group_kind
    if kind in POD_TEMPLATES:
        found = _workload(manifest, POD_TEMPLATES[kind])
    elif reader := _READERS.get(kind):
        found = reader(manifest)
    else:
        return []
    references = []
    for target, name, field, key, optional, namespace in found:
        if name and isinstance(name, str):
            named = ObjectId(*target, namespace if isinstance(namespace, str) else id.namespace, name)
            references.append(Reference(named, field, str(key) if key else "", bool(optional)))
    return references


def pod_labels(id: ObjectId, manifest: Manifest) -> Manifest:
    labels = value_at(manifest, (*POD_TEMPLATES[id.group_kind], "metadata", "labels"))
    return labels if isinstance(labels, dict) else {}


def _each(parent: Any, steps: Steps, key: str) -> Iterator[tuple[Manifest, Steps]]:
    items = parent.get(key) if isinstance(parent, dict) else None
    if isinstance(items, list):
        for index, item in enumerate(items):
            if isinstance(item, dict):
                yield item, (*steps, key, index)


def _plain(kind: GroupKind, parent: Any, steps: Steps, key: str, namespace: Any = None) -> _Named:
    return kind, dig(parent, key), (*steps, key), None, False, namespace


def _selection(kind: GroupKind, parent: Any, steps: Steps, key: str, name_key: str = "name") -> Iterator[_Named]:
    """A pod's reference to a ConfigMap or Secret: to all of it, to one key, or to a list of items."""
    if isinstance(source := dig(parent, key), dict):
        for chosen in [item.get("key") for item in mappings(source.get("items"))] or [source.get("key")]:
            yield kind, source.get(name_key), (*steps, key), chosen, source.get("optional"), None


def _workload(manifest: Manifest, template: Steps) -> Iterator[_Named]:
    steps = (*template, "spec")
    pod = value_at(manifest, steps)
    yield _plain(ACCOUNT, pod, steps, "serviceAccountName" if dig(pod, "serviceAccountName") else "serviceAccount")
    yield _plain(("scheduling.k8s.io", "PriorityClass"), pod, steps, "priorityClassName", _CLUSTER_SCOPED)
    yield _plain(("node.k8s.io", "RuntimeClass"), pod, steps, "runtimeClassName", _CLUSTER_SCOPED)
    for secret, at in _each(pod, steps, "imagePullSecrets"):
        yield _plain(SECRET, secret, at, "name")
    for container, within in (*_each(pod, steps, "initContainers"), *_each(pod, steps, "containers")):
        for variable, at in _each(container, within, "env"):
            if source := variable.get("valueFrom"):
                yield from _selection(CONFIG_MAP, source, (*at, "valueFrom"), "configMapKeyRef")
                yield from _selection(SECRET, source, (*at, "valueFrom"), "secretKeyRef")
        for source, at in _each(container, within, "envFrom"):
            yield from _selection(CONFIG_MAP, source, at, "configMapRef")
            yield from _selection(SECRET, source, at, "secretRef")
    for volume, within in _each(pod, steps, "volumes"):
        yield from _selection(CONFIG_MAP, volume, within, "configMap")
        yield from _selection(SECRET, volume, within, "secret", "secretName")
        yield from _selection(PVC, volume, within, "persistentVolumeClaim", "claimName")
        yield from _selection(SECRET, volume.get("csi"), (*within, "csi"), "nodePublishSecretRef")
        for source, at in _each(volume.get("projected"), (*within, "projected"), "sources"):
            yield from _selection(CONFIG_MAP, source, at, "configMap")
            yield from _selection(SECRET, source, at, "secret")
    if manifest["kind"] == "StatefulSet":
        # The Service is optional: without it the pods run, and only their DNS names are missing.
        yield SERVICE, dig(manifest, "spec", "serviceName"), ("spec", "serviceName"), None, True, None
        for claim, at in _each(manifest.get("spec"), ("spec",), "volumeClaimTemplates"):
            yield _plain(_STORAGE_CLASS, claim.get("spec"), (*at, "spec"), "storageClassName", _CLUSTER_SCOPED)


def _ingress(manifest: Manifest) -> Iterator[_Named]:
    spec = manifest.get("spec")
    yield _plain(("networking.k8s.io", "IngressClass"), spec, ("spec",), "ingressClassName", _CLUSTER_SCOPED)
    for tls, at in _each(spec, ("spec",), "tls"):
        yield _plain(SECRET, tls, at, "secretName")
    backends: list[tuple[Any, Steps]] = [(dig(spec, "defaultBackend"), ("spec", "defaultBackend"))]
    for rule, within in _each(spec, ("spec",), "rules"):
        paths = _each(rule.get("http"), (*within, "http"), "paths")
        backends += [(path.get("backend"), (*at, "backend")) for path, at in paths]
    for backend, at in backends:
        port = dig(backend, "service", "port", "name") or dig(backend, "service", "port", "number")
        yield SERVICE, dig(backend, "service", "name"), (*at, "service"), port, False, None


def _route(manifest: Manifest) -> Iterator[_Named]:
    for rule, within in _each(manifest.get("spec"), ("spec",), "rules"):
        for backend, at in _each(rule, within, "backendRefs"):
            if backend.get("kind", "Service") == "Service" and not backend.get("group"):
                yield SERVICE, backend.get("name"), at, backend.get("port"), False, backend.get("namespace")


def _binding(manifest: Manifest) -> Iterator[_Named]:
    is_role = dig(manifest, "roleRef", "kind") == "Role"
    role = (RBAC, "Role" if is_role else "ClusterRole")
    yield _plain(role, manifest.get("roleRef"), ("roleRef",), "name", None if is_role else _CLUSTER_SCOPED)
    for subject, at in _each(manifest, (), "subjects"):
        if subject.get("kind") == "ServiceAccount":
            yield ACCOUNT, subject.get("name"), at, None, True, subject.get("namespace") or None


def _autoscaler(manifest: Manifest) -> Iterator[_Named]:
    target = dig(manifest, "spec", "scaleTargetRef")
    kind = (group_of(str(dig(target, "apiVersion") or "apps/v1")), str(dig(target, "kind") or "Deployment"))
    yield _plain(kind, target, ("spec", "scaleTargetRef"), "name")


def _claim(manifest: Manifest) -> Iterator[_Named]:
    yield _plain(_STORAGE_CLASS, manifest.get("spec"), ("spec",), "storageClassName", _CLUSTER_SCOPED)
    yield _plain(("", "PersistentVolume"), manifest.get("spec"), ("spec",), "volumeName", _CLUSTER_SCOPED)


def _served_by(manifest: Manifest, steps: Steps) -> Iterator[_Named]:
    service = value_at(manifest, steps)
    yield _plain(SERVICE, service, steps, "name", dig(service, "namespace"))


def _webhooks(manifest: Manifest) -> Iterator[_Named]:
    for _, at in _each(manifest, (), "webhooks"):
        yield from _served_by(manifest, (*at, "clientConfig", "service"))


def _token(manifest: Manifest) -> Iterator[_Named]:
    """The token controller deletes a token Secret whose ServiceAccount does not exist yet."""
    if annotations := dig(manifest, "metadata", "annotations"):
        yield _plain(ACCOUNT, annotations, ("metadata", "annotations"), "kubernetes.io/service-account.name")


def _policy_binding(manifest: Manifest) -> Iterator[_Named]:
    policy = (_ADMISSION, "ValidatingAdmissionPolicy")
    yield _plain(policy, manifest.get("spec"), ("spec",), "policyName", _CLUSTER_SCOPED)


def _asset(manifest: Manifest) -> Iterator[_Named]:
    namespace, _, name = str(dig(manifest, "spec", "bucket", "secretRef") or "").rpartition("/")
    yield SECRET, name, ("spec", "bucket", "secretRef"), None, False, namespace


_READERS: dict[GroupKind, Callable[[Manifest], Iterator[_Named]]] = {
    ASSET: _asset,
    ("networking.k8s.io", "Ingress"): _ingress,
    ("gateway.networking.k8s.io", "HTTPRoute"): _route,
    ("gateway.networking.k8s.io", "GRPCRoute"): _route,
    (_ADMISSION, "ValidatingAdmissionPolicyBinding"): _policy_binding,
    API_SERVICE: lambda manifest: _served_by(manifest, ("spec", "service")),
    CRD: lambda manifest: _served_by(manifest, ("spec", "conversion", "webhook", "clientConfig", "service")),
    HPA: _autoscaler,
    SCALED_OBJECT: _autoscaler,
    PVC: _claim,
    SECRET: _token,
    **dict.fromkeys(BINDINGS, _binding),
    **dict.fromkeys(WEBHOOKS, _webhooks),
}
