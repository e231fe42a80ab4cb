"""Tells the API server's replies from those of a login page or a gateway, which may also have the status 200.

Such a reply must not pass for an empty list, an object or a write that succeeded.
"""

from __future__ import annotations

import re
from typing import Any

from gitops.model import Manifest, dig

_DISCOVERY = re.compile(r"/api(/[^/]+)?|/apis(/[^/]+/[^/]+)?")
_DISCOVERY_KINDS = ("APIGroupDiscoveryList", "APIVersions", "APIGroupList", "APIResourceList")
_COLLECTION = re.compile(r"(/api|/apis/[^/]+)/[^/]+(/namespaces/[^/]+)?/[^/]+")


def is_answer_to(method: str, path: str, reply: Manifest) -> bool:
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
    if path.endswith("/selfsubjectreviews"):
        return kind == "SelfSubjectReview"
    if method == "GET" and _COLLECTION.fullmatch(path):
        return _is_list(kind, reply)
    return _has_name(reply)


def _is_list(kind: str, reply: Manifest) -> bool:
    """An extension may leave out the items of an empty list, and a CRD may give its lists any kind."""
    items = reply.get("items") or []
    is_named_so = "items" in reply or kind.endswith("List")
    return is_named_so and isinstance(items, list) and all(map(_has_name, items[:1]))


def _has_name(item: Any) -> bool:
    return bool(dig(item, "metadata", "name"))
