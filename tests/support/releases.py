"""Charts and their releases, as Helm itself sees them."""

import base64
import hashlib
import json
import os
import threading
from contextlib import contextmanager, suppress

from gitops.render.helm.program import QUICK_START
from tests.support.programs import IS_OLDEST_KUBERNETES
from tests.support.workspace import call

_TIME = "2026-01-01T00:00:00Z"


def helm(space, *arguments, namespace=None):
    return call(
        "helm",
        *arguments,
        "-n",
        namespace or space.name,
        "--kubeconfig",
        space.kubeconfig,
        env=os.environ | QUICK_START,
    )


def history(space, name):
    return [(row["revision"], row["status"]) for row in json.loads(helm(space, "history", name, "-o", "json"))]


def release_secrets(space):
    return {name for name in space.names("Secret") if name.startswith("sh.helm.release.")}


def secret_data(space, name):
    return {key: base64.b64decode(text).decode() for key, text in space.live("Secret", name)["data"].items()}


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


def secret(name, **data):
    """A Secret for a chart. Each value is a template's pipeline."""
    lines = "".join(f"  {key}: {{{{ {pipeline} | b64enc | quote }}}}\n" for key, pipeline in data.items())
    return f"apiVersion: v1\nkind: Secret\nmetadata:\n  name: {name}\ndata:\n{lines}"


def kept_by_lookup(name, key="password"):
    """Sets `$password` as most public charts do."""
    return (
        f'{{{{- $old := lookup "v1" "Secret" .Release.Namespace "{name}" }}}}\n'
        "{{- $password := randAlphaNum 20 }}\n"
        f'{{{{- if $old }}}}{{{{ $password = index $old.data "{key}" | b64dec }}}}{{{{ end }}}}\n'
    )


def end_job(kube, job, succeeds=True):
    conditions = ("SuccessCriteriaMet", "Complete") if succeeds else ("FailureTarget", "Failed")
    status = {"startTime": _TIME, "conditions": [{"type": name, "status": "True"} for name in conditions]}
    status |= {"succeeded": 1, "completionTime": _TIME} if succeeds else {"failed": 1}
    meta = job["metadata"]
    kube.patch(f"Job.batch/{meta['namespace']}/{meta['name']}", {"status": status}, subresource="status")


@contextmanager
def jobs_ending(kube, *namespaces, succeeds=lambda job: True):
    """Ends each Job that has an outside manager, and gives the namespace and name of each in that order."""
    ended, uids, stop = [], set(), threading.Event()

    def run():
        while not stop.wait(0.25):
            for job in (job for namespace in namespaces for job in kube.list("Job.batch", namespace)):
                if job["metadata"]["uid"] not in uids:
                    with suppress(AssertionError):
                        uids.add(job["metadata"]["uid"])
                        ended.append((job["metadata"]["namespace"], job["metadata"]["name"]))
                        end_job(kube, job, succeeds(job))

    (thread := threading.Thread(target=run)).start()
    try:
        yield ended
    finally:
        stop.set()
        thread.join()


def hook_job(name, events, weight=None):
    """The Job controller leaves it alone, so that `jobs_ending` can end it."""
    notes = {"helm.sh/hook": events, **({} if weight is None else {"helm.sh/hook-weight": str(weight)})}
    return plain_job(name) | {"metadata": {"name": name, "annotations": notes}}


def plain_job(name, image="app:1"):
    pod = {"restartPolicy": "Never", "containers": [{"name": "app", "image": image}]}
    # Kubernetes 1.29 has no `managedBy`. There, the Job controller is given nothing to start.
    spec = {"parallelism": 0} if IS_OLDEST_KUBERNETES else {"managedBy": "example.com/tests"}
    spec["template"] = {"spec": pod}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec}


def limit_rights(cluster, secret_verbs):
    """From now on it runs as an account that may manage ConfigMaps, and do this much with Secrets."""
    verbs = ["get", "list", "watch", "create", "update", "patch", "delete"]
    rules = [{"apiGroups": ["", "coordination.k8s.io"], "resources": ["configmaps", "leases"], "verbs": verbs}]
    rules += [{"apiGroups": [""], "resources": ["secrets"], "verbs": secret_verbs}] if secret_verbs else []
    rules += [{"apiGroups": [""], "resources": ["namespaces"], "verbs": ["get"]}]
    token = cluster.kube.account(cluster.name, "narrow", rules, cluster_wide=True)
    cluster.kubeconfig = cluster.kube.plane.write_kubeconfig(cluster.name, {"token": token})
