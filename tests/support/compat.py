"""Objects of Flux and Argo CD, and a Helm repository for them to point at."""

import hashlib
import json

from tests.support import objects as o
from tests.support.archives import tar
from tests.support.workspace import run

HERE = "https://git.example.com/shop/fleet.git"
SOURCES = "source.toolkit.fluxcd.io/v1"
SHOWN = """apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }}}
data:
  version: {{ quote .Chart.Version }}
  values: {{ toJson .Values | quote }}
"""


def kustomization(name, path, source="flux-system", **spec):
    spec = {
        "interval": "1m",
        "path": path,
        "prune": True,
        "sourceRef": {"kind": "GitRepository", "name": source},
    } | spec
    return o.manifest("kustomize.toolkit.fluxcd.io/v1", "Kustomization", name, namespace="flux-system", spec=spec)


def source(kind, name, url, namespace="flux-system", **spec):
    return o.manifest(SOURCES, kind, name, namespace=namespace, spec={"url": url, **spec})


def bootstrap(folder, cluster="prod"):
    sync = source("GitRepository", "flux-system", HERE), kustomization("flux-system", f"./clusters/{cluster}")
    folder.write(f"clusters/{cluster}/flux-system/gotk-sync.yaml", *sync)


def release(name, chart="web", version="1.0.0", **spec):
    ref = {"kind": "HelmRepository", "name": "charts", "namespace": "flux-system"}
    own = {} if "chartRef" in spec else {"chart": {"spec": {"chart": chart, "version": version, "sourceRef": ref}}}
    return o.manifest("helm.toolkit.fluxcd.io/v2", "HelmRelease", name, namespace="shop", spec=own | spec)


def application(name, *sources, namespace="shop", **spec):
    sources = [{"repoURL": HERE, **source} for source in sources]
    spec = {"destination": {"server": "https://kubernetes.default.svc", "namespace": namespace}, **spec}
    spec |= {"sources": sources} if sources[1:] else {"source": sources[0]}
    return o.manifest("argoproj.io/v1alpha1", "Application", name, namespace="argocd", spec=spec)


def application_set(generators, template, **spec):
    template = {"metadata": {"name": template["metadata"]["name"]}, "spec": template["spec"]}
    spec = {"generators": generators, "template": template, **spec}
    return o.manifest("argoproj.io/v1alpha1", "ApplicationSet", "set", namespace="argocd", spec=spec)


def packaged(name, version, template=SHOWN, **files):
    chart = json.dumps({"apiVersion": "v2", "name": name, "version": version})
    files = {"Chart.yaml": chart, "templates/all.yaml": template, **files}
    return tar({f"{name}/{path}": text.encode() for path, text in files.items()})


def serve(web, *charts):
    """Each is a name and a version, and perhaps a template."""
    entries = {}
    for name, version, *template in charts:
        web.files[f"/{name}-{version}.tgz"] = data = packaged(name, version, *template)
        row = {"version": version, "urls": [f"{name}-{version}.tgz"], "digest": hashlib.sha256(data).hexdigest()}
        entries.setdefault(name, []).append(row)
    web.files["/index.yaml"] = json.dumps({"apiVersion": "v1", "entries": entries}).encode()
    return source("HelmRepository", "charts", web.url)


def rendered(folder, *arguments):
    """By cluster, kind, namespace and name. Only what Kubernetes itself knows."""
    found = {}
    for manifest in run("render", folder.path, "-o", "json", *arguments, code=0).json:
        meta = manifest["metadata"]
        cluster = meta.get("annotations", {}).pop("gitops/cluster", "")
        manifest["metadata"] = {key: value for key, value in meta.items() if value}
        if not manifest["apiVersion"].partition("/")[0].endswith(("fluxcd.io", "controlplane.io", "argoproj.io")):
            found["/".join(filter(None, (cluster, manifest["kind"], meta.get("namespace"), meta["name"])))] = manifest
    return found


def stored(state):
    """A state file's objects, as `rendered` has them."""
    found = {}
    for manifest in json.loads(state.read_text())["objects"]:
        meta = manifest["metadata"]
        meta["annotations"].pop("gitops/owner")
        manifest["metadata"] = {key: value for key, value in meta.items() if value and key != "uid"}
        found["/".join(filter(None, (manifest["kind"], meta.get("namespace"), meta["name"])))] = manifest
    return found


def values_of(config_map):
    return json.loads(config_map["data"]["values"])


def propose(folder):
    folder.commit()
    folder.git("checkout", "-qb", "change")


def review(folder, *arguments, code=1, output="json"):
    return run("diff", folder.path, "--base", "main", "-o", output, *arguments, code=code)


def not_expanded(ran):
    return {
        warning["id"].rpartition("/")[2]: warning["message"]
        for warning in ran.warnings("NotExpanded")
        if warning.get("id")
    }


def statuses(ran):
    return {file["path"]: file["status"] for file in ran.json["files"]}


def by_cluster(ran):
    return {(change["cluster"], change["id"]): change["action"] for change in ran.json["changes"]}
