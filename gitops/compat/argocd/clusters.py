"""The clusters that Argo CD knows: its cluster Secrets that are in Git, and those in `gitops.yaml`."""

from __future__ import annotations

import base64

from gitops.compat.objects import section
from gitops.compat.translation import Context
from gitops.model import SECRET, Manifest
from gitops.project.config import ArgoCluster
from gitops.render.sealed import is_stand_in

IN_CLUSTER = ArgoCluster("in-cluster", "https://kubernetes.default.svc", {}, {})
SECRET_TYPE = "argocd.argoproj.io/secret-type"


def known_clusters(context: Context) -> list[ArgoCluster]:
    secrets = context.find_all(SECRET, labelled=SECRET_TYPE).values()
    in_git = (_cluster(secret) for secret in secrets if is_cluster_secret(secret))
    configured = (
        cluster._replace(labels={SECRET_TYPE: "cluster", **cluster.labels})
        for cluster in context.index.project.config.argocd.clusters
    )
    return list({cluster.name: cluster for cluster in (*in_git, *configured)}.values())


def is_cluster_secret(secret: Manifest) -> bool:
    return section(secret, "metadata", "labels").get(SECRET_TYPE) == "cluster"


def destination_name(destination: Manifest, context: Context) -> str:
    """Empty for the cluster that Argo CD runs on. A known cluster has one name, whichever way it is addressed."""
    address = str(destination.get("name") or destination.get("server") or "").rstrip("/")
    if address in ("", *IN_CLUSTER[:2]):
        return ""
    known = (cluster for cluster in known_clusters(context) if address in (cluster.name, cluster.server.rstrip("/")))
    cluster = next(known, None)
    return address if cluster is None else "" if cluster.server == IN_CLUSTER.server else cluster.name


def _cluster(secret: Manifest) -> ArgoCluster:
    """Where its fields are encrypted, the Secret's own name stands for them."""
    meta = secret["metadata"]

    def field(key: str) -> str:
        encoded = str(section(secret, "data").get(key) or "")
        text = base64.b64decode(encoded).decode(errors="replace")
        return str(meta["name"]) if not text or is_stand_in(encoded) or is_stand_in(text) else text

    return ArgoCluster(field("name"), field("server"), meta["labels"], meta.get("annotations", {}))
