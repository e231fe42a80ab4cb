"""The API versions that Kubernetes no longer serves, from its deprecation guide."""

from __future__ import annotations

_RBAC = "ClusterRole ClusterRoleBinding Role RoleBinding"
_FLOW = "FlowSchema PriorityLevelConfiguration"
_WEBHOOKS = "MutatingWebhookConfiguration ValidatingWebhookConfiguration"

# The release that removed it, the API version, its kinds, and the replacement unless that is `v1` of the same group.
_ROWS = (
    ("1.16", "extensions/v1beta1", "DaemonSet Deployment ReplicaSet", "apps/v1"),
    ("1.16", "extensions/v1beta1", "NetworkPolicy", "networking.k8s.io/v1"),
    ("1.16", "extensions/v1beta1", "PodSecurityPolicy", "Pod Security Admission"),
    ("1.16", "apps/v1beta1", "Deployment ReplicaSet StatefulSet", ""),
    ("1.16", "apps/v1beta2", "DaemonSet Deployment ReplicaSet StatefulSet", ""),
    ("1.22", "admissionregistration.k8s.io/v1beta1", _WEBHOOKS, ""),
    ("1.22", "apiextensions.k8s.io/v1beta1", "CustomResourceDefinition", ""),
    ("1.22", "apiregistration.k8s.io/v1beta1", "APIService", ""),
    ("1.22", "certificates.k8s.io/v1beta1", "CertificateSigningRequest", ""),
    ("1.22", "coordination.k8s.io/v1beta1", "Lease", ""),
    ("1.22", "extensions/v1beta1", "Ingress", "networking.k8s.io/v1"),
    ("1.22", "networking.k8s.io/v1beta1", "Ingress IngressClass", ""),
    ("1.22", "rbac.authorization.k8s.io/v1beta1", _RBAC, ""),
    ("1.22", "scheduling.k8s.io/v1beta1", "PriorityClass", ""),
    ("1.22", "storage.k8s.io/v1beta1", "CSIDriver CSINode StorageClass VolumeAttachment", ""),
    ("1.25", "autoscaling/v2beta1", "HorizontalPodAutoscaler", "autoscaling/v2"),
    ("1.25", "batch/v1beta1", "CronJob", ""),
    ("1.25", "discovery.k8s.io/v1beta1", "EndpointSlice", ""),
    ("1.25", "node.k8s.io/v1beta1", "RuntimeClass", ""),
    ("1.25", "policy/v1beta1", "PodDisruptionBudget", ""),
    ("1.25", "policy/v1beta1", "PodSecurityPolicy", "Pod Security Admission"),
    ("1.26", "autoscaling/v2beta2", "HorizontalPodAutoscaler", "autoscaling/v2"),
    ("1.26", "flowcontrol.apiserver.k8s.io/v1beta1", _FLOW, ""),
    ("1.27", "storage.k8s.io/v1beta1", "CSIStorageCapacity", ""),
    ("1.29", "flowcontrol.apiserver.k8s.io/v1beta2", _FLOW, ""),
    ("1.32", "flowcontrol.apiserver.k8s.io/v1beta3", _FLOW, ""),
)
REMOVED = {
    (api_version, kind): f"Kubernetes has not served {kind} at {api_version} since {release}. Use {successor}."
    for release, api_version, kinds, instead in _ROWS
    for successor in (instead or f"{api_version.partition('/')[0]}/v1",)
    for kind in kinds.split()
}
