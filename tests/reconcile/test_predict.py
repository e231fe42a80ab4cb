from tests.support import effort
from tests.support import objects as o
from tests.support.edits import compare_predictions
from tests.support.programs import IS_OLDEST_KUBERNETES

RBAC = "rbac.authorization.k8s.io"
CONTAINER = {
    "args": ["--a", "--b"],
    "ports": [{"name": "http", "containerPort": 80}, {"name": "dns", "containerPort": 53, "protocol": "UDP"}],
    "env": [{"name": "A", "value": "1"}, {"name": "B", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}],
    "resources": {"requests": {"cpu": "100m", "memory": "1024Mi"}},
    "readinessProbe": {"httpGet": {"port": "http"}, "initialDelaySeconds": 5},
    "securityContext": {"runAsUser": 1000, "readOnlyRootFilesystem": True},
    "volumeMounts": [{"name": "v", "mountPath": "/v", "readOnly": True}],
}
POD = {
    "serviceAccountName": "web",
    "volumes": [{"name": "v", "secret": {"secretName": "db"}}],
    "nodeSelector": {"a": "b"},
}


def test_the_prediction_equals_the_dry_run(cluster, tmp_path):
    cron = {"schedule": "@yearly", "jobTemplate": {"spec": o.job("x")["spec"]}}
    cluster.set(
        o.deployment("web", container=CONTAINER, pod=POD),
        o.stateful_set("db", container=CONTAINER, pod=POD),
        o.deployment("agent", {"replicas": None}, CONTAINER, POD, kind="DaemonSet"),
        o.manifest("batch/v1", "CronJob", "cron", spec=cron),
        o.service("web"),
        o.service(
            "open",
            {"type": "NodePort", "ports": [{"name": "a", "port": 80}, {"name": "b", "port": 90, "targetPort": "b"}]},
        ),
        o.config_map("a", {"x": "1", "z": "2"}, notes={"a": "b"}),
        o.secret("db", {"x": "1", "z": "2"}),
        o.autoscaler("absent"),
        o.manifest(
            f"{RBAC}/v1", "Role", "r", rules=[{"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list"]}]
        ),
    )
    seeds = [seed for seed in range(effort.times(25)) if seed % 5]
    accepted, misses = compare_predictions(
        cluster.kube, cluster.path, tmp_path / "edited", seeds, project=cluster.name, namespace=cluster.name
    )
    # Kubernetes 1.29 does not validate a StatefulSet's pod template, and so accepts one without required fields.
    misses = [miss for miss in misses if not (IS_OLDEST_KUBERNETES and "StatefulSet" in miss)]
    assert not misses, "\n".join(misses)
    assert accepted > 2.5 * len(seeds)
