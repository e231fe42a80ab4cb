"""Argo CD's Secrets for clusters and repositories, and the cluster that an Application's destination names."""

from __future__ import annotations

import base64
import json
from collections.abc import Mapping
from typing import Any

from gitops.core.structs import replace
from gitops.core.text import decode
from gitops.errors import SourceError
from gitops.model import SECRET, Manifest, ObjectId, dig, encode
from gitops.project.config import ArgoCluster
from gitops.readers.nodes import NodeContext
from gitops.readers.objects import compact, section
from gitops.readers.own_repository import normalize_url
from gitops.render.sops import is_stand_in

IN_CLUSTER = ArgoCluster("in-cluster", "https://kubernetes.default.svc", {}, {})
_SECRET_TYPE = "argocd.argoproj.io/secret-type"


def known_clusters(context: NodeContext, namespace: str) -> list[ArgoCluster]:
    return [cluster for cluster, _ in _clusters(context, namespace)]


def is_cluster_secret(secret: Manifest) -> bool:
    return _type_of(secret) == "cluster"


def destination_of(destination: Manifest, namespace: str, context: NodeContext) -> tuple[str, dict[str, Any]]:
    """Its name, and the spec of a Cluster that reaches it. Both are empty for the cluster that Argo CD runs on."""
    address = str(destination.get("name") or destination.get("server") or "").rstrip("/")
    if context.is_deploy and bool(destination.get("name")) == bool(destination.get("server")):
        context.reject("spec.destination needs either a name or a server", "spec", "destination")
    if address in ("", IN_CLUSTER.name, IN_CLUSTER.server):
        return "", {}
    for cluster, access in _clusters(context, namespace):
        if address in (cluster.name, cluster.server.rstrip("/")):
            if context.reads_policy and access.get("namespaces"):
                remedy = "gitops would deploy to any namespace. Set the limit in an AppProject."
                context.refuse(f"the limit to some namespaces in the Secret of {cluster.name}", remedy)
            access = {key: value for key, value in access.items() if key != "namespaces"}
            return ("", {}) if cluster.server.rstrip("/") == IN_CLUSTER.server else (cluster.name, access)
    if context.is_deploy:
        remedy = "Add its cluster Secret, or list it with a context under argocd.clusters in gitops.yaml."
        context.refuse(f"the unknown destination {address}", remedy, "spec", "destination")
    return address, {}


def login_secret(url: object, namespace: str, context: NodeContext) -> str:
    """The Secret for this very repository, or else the template with the longest prefix. Empty if there is none."""
    wanted, found = normalize_url(url), []
    if context.reads_policy:
        for id, secret in context.find_everywhere(SECRET, namespace, _SECRET_TYPE).items():
            given = normalize_url(_field(secret, "url"))
            is_exact = _type_of(secret) == "repository" and given == wanted
            is_prefix = _type_of(secret) == "repo-creds" and given and wanted.startswith(given)
            has_login = not {"password", "sshPrivateKey", "bearerToken", "tlsClientCertKey"}.isdisjoint(
                section(secret, "data")
            )
            if (is_exact or is_prefix) and has_login and id.namespace == namespace:
                found.append((is_exact, len(given), f"{id.namespace}/{id.name}"))
    return max(found)[2] if found else ""


def kubeconfig_of(id: ObjectId, data: Mapping[str, bytes]) -> bytes:
    try:
        config = json.loads(data["config"])
    except ValueError:
        raise SourceError(f"the key config of {id} is not JSON") from None
    if dig(config, "execProviderConfig") or dig(config, "awsAuthConfig"):
        advice = "List the cluster with a context under argocd.clusters in gitops.yaml"
        raise SourceError(f"{id} logs in through a program, which a Secret may not run. {advice}")
    tls = section(config, "tlsClientConfig")
    cluster = {
        "server": decode(data["server"], f"the key server of {id}").strip(),
        "certificate-authority-data": tls.get("caData"),
        "insecure-skip-tls-verify": tls.get("insecure"),
        "tls-server-name": tls.get("serverName"),
        "proxy-url": dig(config, "proxyUrl"),
    }
    user = {
        "token": dig(config, "bearerToken"),
        "username": dig(config, "username"),
        "password": dig(config, "password"),
        "client-certificate-data": tls.get("certData"),
        "client-key-data": tls.get("keyData"),
    }
    entries = {"cluster": compact(cluster), "user": compact(user), "context": {"cluster": id.name, "user": id.name}}
    return encode({f"{key}s": [{"name": id.name, key: entry}] for key, entry in entries.items()})


def _clusters(context: NodeContext, namespace: str) -> list[tuple[ArgoCluster, dict[str, Any]]]:
    """Those of the cluster Secrets and of `gitops.yaml`, which wins, each with the spec of its Cluster."""
    found: dict[str, tuple[ArgoCluster, dict[str, Any]]] = {}
    for id, secret in context.find_everywhere(SECRET, namespace, _SECRET_TYPE).items():
        if is_cluster_secret(secret):
            # The Secret's own name replaces any field that is encrypted.
            name, server = (_field(secret, key) or id.name for key in ("name", "server"))
            labels, annotations = (section(secret, "metadata", key) for key in ("labels", "annotations"))
            found[name] = (
                ArgoCluster(name, server, labels, _without_copies(annotations)),
                {"secretRef": f"{id.namespace}/{id.name}", "namespaces": _field(secret, "namespaces")},
            )
    for cluster in context.index.project.config.argocd.clusters:
        labelled = replace(cluster, labels={_SECRET_TYPE: "cluster", **cluster.labels})
        _, access = found.get(cluster.name, (None, {"context": cluster.name}))
        found[cluster.name] = labelled, {"context": cluster.context} if cluster.context else access
    return list(found.values())


def _without_copies(tags: Manifest) -> dict[str, str]:
    """kubectl keeps a copy of the whole Secret in an annotation."""
    return {key: text for key, text in tags.items() if key != "kubectl.kubernetes.io/last-applied-configuration"}


def _type_of(secret: Manifest) -> object:
    return section(secret, "metadata", "labels").get(_SECRET_TYPE)


def _field(secret: Manifest, key: str) -> str:
    encoded = str(dig(secret, "data", key) or "")
    text = base64.b64decode(encoded).decode(errors="replace")
    return "" if is_stand_in(encoded) or is_stand_in(text) else text.strip()
