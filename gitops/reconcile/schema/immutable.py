"""Which fields of built-in kinds cannot change, for when there is no server to ask."""

from __future__ import annotations

from gitops.core.fieldpath import value_at
from gitops.model import CONFIG_MAP, CRD, PVC, SECRET, SERVICE, GroupKind, Manifest, group_of, same
from gitops.reconcile.schema.defaults import RBAC

_FIELDS: dict[GroupKind, str] = {
    ("apps", "DaemonSet"): "spec.selector",
    ("apps", "Deployment"): "spec.selector",
    ("apps", "ReplicaSet"): "spec.selector",
    ("apps", "StatefulSet"): "spec.selector spec.serviceName spec.volumeClaimTemplates spec.podManagementPolicy",
    ("batch", "Job"): "spec.template spec.completions spec.completionMode spec.podFailurePolicy spec.successPolicy",
    ("networking.k8s.io", "IngressClass"): "spec.controller",
    ("node.k8s.io", "RuntimeClass"): "handler",
    ("scheduling.k8s.io", "PriorityClass"): "value preemptionPolicy",
    ("storage.k8s.io", "StorageClass"): "provisioner parameters reclaimPolicy volumeBindingMode",
    (RBAC, "ClusterRoleBinding"): "roleRef",
    (RBAC, "RoleBinding"): "roleRef",
    CRD: "spec.scope spec.names.kind",
    PVC: "spec.accessModes spec.volumeMode spec.selector spec.dataSource",
    SECRET: "type",
}
# These may be set later, and are then fixed.
_ONCE_SET: dict[GroupKind, str] = {
    PVC: "spec.storageClassName spec.volumeName",
    SERVICE: "spec.clusterIP spec.loadBalancerClass",
}


def immutable_changes(before: Manifest, after: Manifest) -> tuple[str, ...]:
    """Takes both with their defaults filled in."""
    kind = (group_of(after["apiVersion"]), after["kind"])
    fixed = _FIELDS.get(kind, "").split()
    if kind in (CONFIG_MAP, SECRET) and before.get("immutable"):
        fixed += ["data", "binaryData", "immutable"]
    for path in _ONCE_SET.get(kind, "").split():
        old, new = _at(before, path), _at(after, path)
        is_external = "ExternalName" in (_at(before, "spec.type"), _at(after, "spec.type"))
        if (old is not None and new is not None) or ("None" in (old, new) and not is_external):
            fixed.append(path)
    return tuple(path for path in fixed if not same(_at(before, path), _at(after, path)))


def _at(manifest: Manifest, path: str) -> object:
    return value_at(manifest, tuple(path.split(".")))
