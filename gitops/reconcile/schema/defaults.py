"""The defaults that the API server gives built-in kinds but omits from OpenAPI. Tests check them against a server."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gitops.model import Manifest, dig

RBAC = "rbac.authorization.k8s.io"
_FILE_MODE = {"defaultMode": 0o644}
_MATCH = {"matchPolicy": "Equivalent", "namespaceSelector": {}, "objectSelector": {}}
_WEBHOOK = {"failurePolicy": "Fail", **_MATCH, "timeoutSeconds": 10}
_CPU_METRIC = {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 80}}

_CONSTANT: dict[str, Manifest] = {
    "admissionregistration.v1.MatchResources": _MATCH,
    "admissionregistration.v1.MutatingWebhook": {**_WEBHOOK, "reinvocationPolicy": "Never"},
    "admissionregistration.v1.NamedRuleWithOperations": {"scope": "*"},
    "admissionregistration.v1.RuleWithOperations": {"scope": "*"},
    "admissionregistration.v1.ServiceReference": {"port": 443},
    "admissionregistration.v1.ValidatingAdmissionPolicySpec": {"failurePolicy": "Fail"},
    "admissionregistration.v1.ValidatingWebhook": _WEBHOOK,
    "apiextensions.v1.CustomResourceDefinitionSpec": {"conversion": {"strategy": "None"}},
    "apiextensions.v1.ServiceReference": {"port": 443},
    "apiregistration.v1.ServiceReference": {"port": 443},
    "apps.v1.DaemonSetSpec": {"revisionHistoryLimit": 10},
    "apps.v1.DeploymentSpec": {"replicas": 1, "revisionHistoryLimit": 10, "progressDeadlineSeconds": 600},
    "apps.v1.ReplicaSetSpec": {"replicas": 1},
    "apps.v1.RollingUpdateDaemonSet": {"maxSurge": 0, "maxUnavailable": 1},
    "apps.v1.RollingUpdateDeployment": {"maxSurge": "25%", "maxUnavailable": "25%"},
    "apps.v1.RollingUpdateStatefulSetStrategy": {"partition": 0},
    "apps.v1.StatefulSetPersistentVolumeClaimRetentionPolicy": {"whenDeleted": "Retain", "whenScaled": "Retain"},
    "apps.v1.StatefulSetSpec": {
        "replicas": 1,
        "revisionHistoryLimit": 10,
        "podManagementPolicy": "OrderedReady",
        "persistentVolumeClaimRetentionPolicy": {},
    },
    "autoscaling.v1.HorizontalPodAutoscalerSpec": {"minReplicas": 1, "targetCPUUtilizationPercentage": 80},
    "autoscaling.v2.HorizontalPodAutoscalerSpec": {
        "minReplicas": 1,
        "metrics": [{"type": "Resource", "resource": _CPU_METRIC}],
    },
    "batch.v1.CronJobSpec": {
        "concurrencyPolicy": "Allow",
        "suspend": False,
        "successfulJobsHistoryLimit": 3,
        "failedJobsHistoryLimit": 1,
    },
    "core.v1.ConfigMapVolumeSource": _FILE_MODE,
    "core.v1.DownwardAPIVolumeSource": _FILE_MODE,
    "core.v1.EndpointPort": {"protocol": "TCP"},
    "core.v1.GRPCAction": {"service": ""},
    "core.v1.HTTPGetAction": {"path": "/", "scheme": "HTTP"},
    "core.v1.HostPathVolumeSource": {"type": ""},
    "core.v1.NamespaceSpec": {"finalizers": ["kubernetes"]},
    "core.v1.ObjectFieldSelector": {"apiVersion": "v1"},
    "core.v1.PersistentVolumeClaimSpec": {"volumeMode": "Filesystem"},
    "core.v1.PersistentVolumeSpec": {"volumeMode": "Filesystem", "persistentVolumeReclaimPolicy": "Retain"},
    "core.v1.Probe": {"timeoutSeconds": 1, "periodSeconds": 10, "successThreshold": 1, "failureThreshold": 3},
    "core.v1.ProjectedVolumeSource": _FILE_MODE,
    "core.v1.ResourceFieldSelector": {"divisor": "0"},
    "core.v1.Secret": {"type": "Opaque"},
    "core.v1.SecretVolumeSource": _FILE_MODE,
    "core.v1.ServiceAccountTokenProjection": {"expirationSeconds": 3600},
    "networking.v1.NetworkPolicyPort": {"protocol": "TCP"},
    "rbac.v1.RoleRef": {"apiGroup": RBAC},
    "scheduling.v1.PriorityClass": {"preemptionPolicy": "PreemptLowerPriority"},
    "storage.v1.StorageClass": {"reclaimPolicy": "Delete", "volumeBindingMode": "Immediate"},
}


def _container(container: Manifest) -> Manifest:
    name, _, digest = str(container.get("image", "")).partition("@")
    tag = name.rpartition("/")[2].partition(":")[2]
    return {
        "imagePullPolicy": "Always" if tag == "latest" or (name and not tag and not digest) else "IfNotPresent",
        "terminationMessagePath": "/dev/termination-log",
        "terminationMessagePolicy": "File",
    }


def _pod(spec: Manifest) -> Manifest:
    account = spec.get("serviceAccountName") or spec.get("serviceAccount")
    spec.pop("serviceAccount", None)
    return {
        "dnsPolicy": "ClusterFirst",
        "restartPolicy": "Always",
        "schedulerName": "default-scheduler",
        "securityContext": {},
        "terminationGracePeriodSeconds": 30,
        "serviceAccountName": account,
        "serviceAccount": account,
    }


def _service(spec: Manifest) -> Manifest:
    kind = spec.get("type") or "ClusterIP"
    has_affinity = spec.get("sessionAffinity") == "ClientIP"
    if not has_affinity:
        spec.pop("sessionAffinityConfig", None)
    is_external = kind in ("NodePort", "LoadBalancer") or (kind == "ClusterIP" and spec.get("externalIPs"))
    return {
        "type": kind,
        "sessionAffinity": "None",
        "sessionAffinityConfig": {"clientIP": {"timeoutSeconds": 10800}} if has_affinity else None,
        "internalTrafficPolicy": None if kind == "ExternalName" else "Cluster",
        "externalTrafficPolicy": "Cluster" if is_external else None,
        "allocateLoadBalancerNodePorts": True if kind == "LoadBalancer" else None,
    }


def _service_port(port: Manifest) -> Manifest:
    if port.get("targetPort") == 0:
        del port["targetPort"]
    return {"targetPort": port.get("port")}


def _rolling(strategy: Manifest) -> Manifest:
    is_rolling = strategy.get("type") in (None, "", "RollingUpdate")
    return {"type": "RollingUpdate", "rollingUpdate": {} if is_rolling else None}


def _job(job: Manifest) -> Manifest:
    """Only a Job gets these defaults. A CronJob's template does not."""
    if isinstance(spec := job.get("spec"), dict):
        job["spec"] = {
            "parallelism": 1,
            "backoffLimit": 2**31 - 1 if "backoffLimitPerIndex" in spec else 6,
            "completionMode": "NonIndexed",
            "suspend": False,
            "manualSelector": False,
            "podReplacementPolicy": "Failed" if "podFailurePolicy" in spec else "TerminatingOrFailed",
            **({} if "parallelism" in spec else {"completions": 1}),
            **spec,
        }
    return {}


def _namespace(namespace: Manifest) -> Manifest:
    meta = namespace.get("metadata") or {}
    labels = {**(meta.get("labels") or {}), "kubernetes.io/metadata.name": meta.get("name")}
    namespace["metadata"] = {**meta, "labels": labels}
    return {}


def _stateful_set(spec: Manifest) -> Manifest:
    if isinstance(claims := spec.get("volumeClaimTemplates"), list):
        typed = {"apiVersion": "v1", "kind": "PersistentVolumeClaim"}
        spec["volumeClaimTemplates"] = [{**claim, **typed} if isinstance(claim, dict) else claim for claim in claims]
    return {}


# Each function takes a copy of the value, which it may modify, and returns its defaults. None means no default.
_COMPUTED: dict[str, Callable[[Manifest], dict[str, Any]]] = {
    "apiextensions.v1.CustomResourceDefinitionNames": lambda names: {
        "singular": str(names.get("kind")).lower(),
        "listKind": f"{names.get('kind')}List",
    },
    "apps.v1.DaemonSetUpdateStrategy": _rolling,
    "apps.v1.DeploymentStrategy": _rolling,
    "apps.v1.StatefulSetSpec": _stateful_set,
    "apps.v1.StatefulSetUpdateStrategy": lambda strategy: {
        "type": "RollingUpdate",
        "rollingUpdate": None if strategy.get("type") else {},
    },
    "batch.v1.Job": _job,
    "core.v1.Container": _container,
    "core.v1.Namespace": _namespace,
    "core.v1.PodSpec": _pod,
    "core.v1.ServicePort": _service_port,
    "core.v1.ServiceSpec": _service,
    "core.v1.Volume": lambda volume: {"emptyDir": None if volume.keys() - {"name"} else {}},
    "networking.v1.NetworkPolicySpec": lambda spec: {
        "policyTypes": ["Ingress", "Egress"] if dig(spec, "egress") else ["Ingress"]
    },
    "rbac.v1.Subject": lambda subject: {"apiGroup": RBAC if subject.get("kind") in ("User", "Group") else None},
}


def with_defaults(type_name: str, value: Manifest) -> Manifest:
    """Fills in one level. The caller recurses, also into the fields that were just filled in."""
    if type_name not in _CONSTANT and type_name not in _COMPUTED:
        return value
    value = dict(value)
    computed = _COMPUTED[type_name](value) if type_name in _COMPUTED else {}
    for key, default in (_CONSTANT.get(type_name, {}) | computed).items():
        if default is not None and value.get(key) in (None, "", []):
            value[key] = default
    return value
