"""A workspace whose kubeconfig has the contexts `a` and `b` beside the home's, and `dead`."""

import base64
import json

from gitops.model import ObjectId
from tests.support import objects as o
from tests.support.control_plane import free_ports

PROD = {"matchLabels": {"tier": "prod"}}


class Fleet:
    def __init__(self, space, kubes):
        self.space, self.kubes = space, kubes
        if space.kube:
            for kube in kubes.values():
                kube.create(o.namespace(space.name))
            space.kubeconfig = space.path.with_suffix(".kubeconfig")
            self.point()

    def __getattr__(self, name):
        return getattr(self.space, name)

    def point(self, **servers):
        """Each context may be given another control plane, or the URL of a server."""
        planes = {"test": self.space.kube.plane, **{name: kube.plane for name, kube in self.kubes.items()}}
        given = planes | {"dead": f"https://127.0.0.1:{free_ports(1)[0]}"} | servers
        self.space.kubeconfig.write_text(json.dumps(kubeconfig(given)))

    def on(self, cluster, kind="ConfigMap"):
        """The objects of a kind in the workspace's namespace there, by name."""
        if self.space.kube:
            found = self.kubes[cluster].list(kind, self.name)
        else:
            stored = json.loads(self.state.read_text()) if self.state.exists() else {}
            objects = stored.get("clusters", {}).get(cluster, {}).get("objects", ())
            found = [manifest for manifest in objects if ObjectId.of(manifest).local.startswith(f"{kind}/{self.name}/")]
        return {manifest["metadata"]["name"]: manifest for manifest in found}

    def record(self, cluster, name):
        kube = self.kubes.get(cluster, self.space.kube)
        return (kube.get(f"ConfigMap/gitops-system/gitops.{self.name}.{name}") or {}).get("data")


def kubeconfig(servers):
    config = {"current-context": next(iter(servers)), "clusters": [], "users": [], "contexts": []}
    for name, plane in servers.items():
        cluster = {"server": getattr(plane, "server", plane)}
        if not isinstance(plane, str):
            cluster["certificate-authority-data"] = base64.b64encode(plane.ca_file.read_bytes()).decode()
        config["clusters"].append({"name": name, "cluster": cluster})
        config["users"].append({"name": name, "user": {"token": getattr(plane, "token", "none")}})
        config["contexts"].append({"name": name, "context": {"cluster": name, "user": name}})
    return config
