"""Small valid manifests. Each takes annotations as `notes`, and leaves the namespace to the run."""


def manifest(api_version, kind, name, notes=None, namespace=None, owner=None, **body):
    meta = {"name": name}
    meta |= {"annotations": notes} if notes else {}
    meta |= {"namespace": namespace} if namespace else {}
    if owner:
        reference = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": owner["metadata"]["name"]}
        meta["ownerReferences"] = [reference]
    return {"apiVersion": api_version, "kind": kind, "metadata": meta, **body}


def config_map(name, data=None, **rest):
    return manifest("v1", "ConfigMap", name, data=data or {"key": "value"}, **rest)


def secret(name, values, **rest):
    return manifest("v1", "Secret", name, stringData=values, **rest)


def namespace(name, **rest):
    return manifest("v1", "Namespace", name, **rest)


def service(name, spec=None, **rest):
    spec = {"selector": {"app": name}, "ports": [{"name": "http", "port": 80}], **(spec or {})}
    return manifest("v1", "Service", name, spec=spec, **rest)


def claim(name, spec=None, **rest):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}, **(spec or {})}
    return manifest("v1", "PersistentVolumeClaim", name, spec=spec, **rest)


def template(app, container=None, pod=None):
    containers = [{"name": "app", "image": "app:1", **(container or {})}]
    return {"metadata": {"labels": {"app": app}}, "spec": {"containers": containers, **(pod or {})}}


def deployment(name, spec=None, container=None, pod=None, app=None, kind="Deployment", **rest):
    app = app or name
    base = {"replicas": 0, "selector": {"matchLabels": {"app": app}}, "template": template(app, container, pod)}
    spec = {key: value for key, value in (base | (spec or {})).items() if value is not None}
    return manifest("apps/v1", kind, name, spec=spec, **rest)


def stateful_set(name, spec=None, **rest):
    return deployment(name, {"serviceName": name, **(spec or {})}, kind="StatefulSet", **rest)


def job(name, spec=None, container=None, **rest):
    spec = {"template": template(name, container, {"restartPolicy": "Never"}), **(spec or {})}
    return manifest("batch/v1", "Job", name, spec=spec, **rest)


def autoscaler(name, version="v2", **rest):
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": name}
    spec = {"scaleTargetRef": target, "minReplicas": 1, "maxReplicas": 10}
    return manifest(f"autoscaling/{version}", "HorizontalPodAutoscaler", name, spec=spec, **rest)


def crd(group, kind="Widget", spec=None, versions=("v1",), scope="Namespaced", **rest):
    free = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    schema = {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec or free, "status": free}}}
    served = [
        {"name": name, "served": True, "storage": name == versions[0], "schema": schema, "subresources": {"status": {}}}
        for name in versions
    ]
    plural = f"{kind.lower()}s"
    body = {"group": group, "scope": scope, "names": {"kind": kind, "plural": plural}, "versions": served}
    return manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", f"{plural}.{group}", spec=body, **rest)


def widget(group, name, spec=None, version="v1", **rest):
    return manifest(f"{group}/{version}", "Widget", name, spec=spec or {"size": 1}, **rest)


def reads(config_map_name):
    """A container that reads this ConfigMap."""
    return {"envFrom": [{"configMapRef": {"name": config_map_name}}]}


def numbered(n, name="a"):
    return config_map(name, {"v": str(n)})


def app(name, source=None, **spec):
    return manifest("gitops/v1", "App", name, spec={"source": source or {"path": f"apps/{name}"}, **spec})


def templated(name, **data):
    """A ConfigMap for a chart. Each value is a template's action."""
    lines = "".join(f"  {key}: {{{{ {action} | quote }}}}\n" for key, action in data.items())
    return f"apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\ndata:\n{lines}"


def cluster(name, labels=None, **spec):
    made = manifest(
        "gitops/v1", "Cluster", name, spec=spec if spec.keys() & {"secretRef", "home"} else {"context": name, **spec}
    )
    return made | {"metadata": {"name": name, "labels": labels or {"tier": "prod"}}}


def catalog(name="main", source=None, **spec):
    return manifest("gitops/v1", "Catalog", name, spec={"source": source or {"path": "catalog"}, **spec})


def asset(name, bucket, source=None, **spec):
    return manifest("gitops/v1", "Asset", name, spec={"source": source or {"path": name}, "bucket": bucket, **spec})
