"""Tells the API server's replies from those of a login page or a gateway, which may also have the status 200.

Such a reply must not pass for an empty list, an object or a write that succeeded.
"""

from __future__ import annotations

import re
from typing import Any
from urllib.parse import unquote

from gitops.model import Manifest, dig, group_of

_DISCOVERY = re.compile(r"/api(/[^/]+)?|/apis(/[^/]+/[^/]+)?")
_DISCOVERY_KINDS = ("APIGroupDiscoveryList", "APIVersions", "APIGroupList", "APIResourceList")
_RESOURCE = re.compile(r"/(?:api|apis/(?P<group>[^/]+))/[^/]+(/namespaces/[^/]+)?/[^/]+(/(?P<name>[^/]+))?")
_METADATA_GROUP = "meta.k8s.io"  # Of a reply that has only metadata.


def is_answer_to(method: str, path: str, sent: Any, reply: Manifest) -> bool:
    if path == "/version":
        return "gitVersion" in reply
    if path.startswith("/openapi/"):
        return "openapi" in reply
    if not isinstance(kind := reply.get("kind"), str):
        return False
    if kind == "Status" and reply.get("apiVersion") == "v1":
        return method == "DELETE" and reply.get("status") != "Failure"
    if _DISCOVERY.fullmatch(path):
        return kind in _DISCOVERY_KINDS
    resource = _RESOURCE.fullmatch(path)
    if resource is None or not isinstance(version := reply.get("apiVersion"), str):
        return False
    if group_of(version) not in (resource["group"] or "", _METADATA_GROUP):
        return False
    if resource["name"]:
        return _name_of(reply) == unquote(resource["name"])
    if method == "POST":
        return _name_of(reply) == _name_of(sent)
    return _is_list(kind, reply)


def _is_list(kind: str, reply: Manifest) -> bool:
    """An extension may leave out the items of an empty list, and a CRD may give its lists any kind."""
    items = reply.get("items") or []
    if not isinstance(items, list) or not ("items" in reply or kind.endswith("List")):
        return False
    return not items or bool(_name_of(items[0]))


def _name_of(manifest: Any) -> object:
    return dig(manifest, "metadata", "name")
