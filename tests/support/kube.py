"""Looks at and meddles with a cluster, without the product's own client."""

import json
import os
import subprocess
import time
from contextlib import contextmanager
from urllib.parse import quote

import pytest

from gitops.model import ObjectId
from tests.support import connections
from tests.support.control_plane import ControlPlane
from tests.support.programs import IS_OLDEST_KUBERNETES, program

PATIENCE = float(os.environ.get("TEST_PATIENCE", 40))
MERGE = "application/merge-patch+json"
APPLY = "application/apply-patch+yaml"


def eventually(check, seconds=PATIENCE):
    """Gives the first true result. The limit is there to end a hang, not to measure.

    A check takes time from what it waits for, so a long wait checks less often.
    """
    start = time.monotonic()
    while not (result := check()):
        waited = time.monotonic() - start
        assert waited < seconds, "the condition never came true"
        time.sleep(min(0.05 + waited / 8, 0.3))
    return result


class Kube:
    def __init__(self, plane):
        self.plane = plane
        self._pool = plane.pool()
        self._kinds = {}

    def call(self, method, path, body=None, content_type="application/json", absent_ok=False):
        headers = {**self._pool.headers, "Content-Type": content_type}
        response = self._pool.urlopen(method, path, None if body is None else json.dumps(body), headers)
        if response.status == 404 and absent_ok:
            return None
        assert response.status < 300, response.data.decode()
        return json.loads(response.data)

    def path(self, id):
        id = ObjectId.parse(id)
        if id.group_kind not in self._kinds:
            eventually(lambda: self._discover(id.group) or id.group_kind in self._kinds)
        root, plural = self._kinds[id.group_kind]
        return f"{root}{f'/namespaces/{id.namespace}' if id.namespace else ''}/{plural}/{quote(id.name)}"

    def get(self, id):
        return self.call("GET", self.path(id), absent_ok=True)

    def list(self, kind, namespace=""):
        return self.call("GET", self.path(f"{kind}/{namespace}/x".replace("//", "/")).removesuffix("/x"))["items"]

    def create(self, manifest, manager="a-script"):
        path = self.path(str(ObjectId.of(manifest))).rpartition("/")[0]
        return self.call("POST", f"{path}?fieldManager={manager}", manifest)

    def apply(self, manifest, manager):
        path = f"{self.path(str(ObjectId.of(manifest)))}?fieldManager={manager}&force=true"
        return self.call("PATCH", path, manifest, APPLY)

    def patch(self, id, patch, manager="a-controller", subresource=""):
        return self.call(
            "PATCH", f"{self.path(id)}/{subresource}".rstrip("/") + f"?fieldManager={manager}", patch, MERGE
        )

    def delete(self, id):
        self.call("DELETE", self.path(id), {"propagationPolicy": "Background"}, absent_ok=True)

    def tidy(self, project):
        """Removes a test's inventories and CRDs, which every later run would have to list."""
        path = f"/api/v1/namespaces/gitops-system/configmaps?labelSelector=gitops/project={project}"
        self.call("DELETE", path, absent_ok=True)
        crds = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
        accept = {**self._pool.headers, "Accept": "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"}
        for crd in self._pool.request("GET", crds, headers=accept).json()["items"] or ():
            if crd["metadata"]["name"].endswith(f".{project}.example.com"):
                self.call("DELETE", f"{crds}/{crd['metadata']['name']}", absent_ok=True)

    def kubectl(self, *arguments, stdin=None):
        command = [
            program("kubectl"),
            f"--kubeconfig={self.plane.kubeconfig}",
            f"--cache-dir={self.plane.folder}/cache",
        ]
        done = subprocess.run([*command, *arguments], input=stdin, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def account(self, namespace, name, rules, cluster_wide=False):
        """The token of a new service account that has just these rights."""
        rbac, kind = "rbac.authorization.k8s.io", "ClusterRole" if cluster_wide else "Role"
        meta = {"name": f"{namespace}-{name}"} | ({} if cluster_wide else {"namespace": namespace})
        self.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name, "namespace": namespace}})
        self.create({"apiVersion": f"{rbac}/v1", "kind": kind, "metadata": meta, "rules": rules})
        binding = {
            "roleRef": {"apiGroup": rbac, "kind": kind, "name": meta["name"]},
            "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": namespace}],
        }
        self.create({"apiVersion": f"{rbac}/v1", "kind": f"{kind}Binding", "metadata": meta, **binding})
        rule = rules[0]
        asked = {"verb": rule["verbs"][0], "group": rule["apiGroups"][0], "resource": rule["resources"][0]}
        review = {
            "user": f"system:serviceaccount:{namespace}:{name}",
            "resourceAttributes": asked | {"namespace": namespace},
        }
        reviews = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        eventually(lambda: self.call("POST", reviews, {"spec": review})["status"]["allowed"])
        return self.call("POST", f"/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token", {})["status"]["token"]

    @contextmanager
    def audit(self):
        """Gives a list that, after the block, holds the product's requests as the server logged them."""
        assert self.plane.is_audited, "the test lacks the mark `audited`"
        log, requests = self.plane.folder / "audit.log", []
        start = self._audit_mark(log)
        yield requests
        end = self._audit_mark(log)
        with log.open("rb") as stream:
            stream.seek(start)
            events = map(json.loads, stream.read(end - start).splitlines())
        requests += [(e["verb"], e["requestURI"]) for e in events if e.get("userAgent", "").startswith("gitops/")]

    def _audit_mark(self, log):
        mark, start = f"/version?mark={time.time_ns()}", log.stat().st_size
        self._pool.request("GET", mark, headers={"Authorization": f"Bearer {self.plane.token}"})

        def line_end():
            with log.open("rb") as stream:
                stream.seek(start)
                text = stream.read()
            return mark.encode() in text and text.find(b"\n", text.index(mark.encode())) + 1

        return start + eventually(line_end)

    def _discover(self, group):
        served = self.call("GET", f"/apis/{group}", absent_ok=True) if group else {"versions": [{"groupVersion": "v1"}]}
        for version in reversed(served["versions"] if served else []):
            root = f"/apis/{version['groupVersion']}" if group else "/api/v1"
            for row in (self.call("GET", root, absent_ok=True) or {}).get("resources", ()):
                if "/" not in row["name"]:
                    self._kinds[group, row["kind"]] = (root, row["name"])


@contextmanager
def shared_kube(folder, **options):
    """A cluster that many tests use."""
    with ControlPlane(folder, **options) as plane, connections.kept_open(plane.server):
        yield Kube(plane)


def writes(requests):
    return [(verb, uri) for verb, uri in requests if verb not in ("get", "list", "watch") and "dryRun=All" not in uri]


needs_policies = pytest.mark.skipif(IS_OLDEST_KUBERNETES, reason="Kubernetes 1.29 has no ValidatingAdmissionPolicy")
