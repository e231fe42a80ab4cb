"""A workspace that holds a Flux or Argo CD repository, and deploys it from `clusters/prod`."""

from tests.support import compat as f
from tests.support import objects as o

CM = "ConfigMap"
AUTOMATED = {"automated": {"prune": True, "selfHeal": True}}


class Deploying:
    """Everything that it deploys goes into the workspace's own namespace."""

    def __init__(self, space):
        self.space = space
        space.configure(entryPoint="clusters/prod")
        space.git("init", "-qb", "main")
        space.git("remote", "add", "origin", f.HERE)

    def __getattr__(self, name):
        return getattr(self.space, name)

    def declare(self, *documents):
        self.space.write("clusters/prod/all.yaml", *documents)

    def maps(self, folder, *names):
        self.space.write(f"{folder}/all.yaml", *map(o.config_map, names))

    def kustomization(self, name, **spec):
        return f.kustomization(name, spec.pop("path", f"./{name}"), **{"targetNamespace": self.name, **spec})

    def release(self, name, path="charts/web", **spec):
        ref = {"kind": "GitRepository", "name": "flux-system", "namespace": "flux-system"}
        chart = {"spec": {"chart": path, "sourceRef": ref}}
        release = f.release(name, **({"chart": chart} if path else {}), **spec)
        release["spec"] |= {"chart": chart} if path else {}
        return release | {"metadata": {"name": name, "namespace": self.name}}

    def application(self, name, *sources, notes=None, cascades=True, **spec):
        spec = {"namespace": self.name, "syncPolicy": AUTOMATED, **spec}
        application = f.application(name, *(sources or [{"path": name}]), **spec)
        application["metadata"] |= {"annotations": notes} if notes else {}
        application["metadata"] |= {"finalizers": ["resources-finalizer.argocd.argoproj.io"]} if cascades else {}
        return application

    def errors(self, ran):
        return "\n".join(f"{error.get('source')}: {error['message']}" for error in ran.json["errors"])

    def edit(self, name, **data):
        self.kube.patch(self.id(CM, name), {"data": data or {"key": "hotfix"}}, "kubectl-edit")

    def data(self, name):
        return self.live(CM, name)["data"]
