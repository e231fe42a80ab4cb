"""What a ResourceQuota in Git is sure to refuse. The rehearsal's server has no controller to enforce one."""

from __future__ import annotations

from collections.abc import Iterator
from decimal import Decimal

from gitops.core.fieldpath import value_at
from gitops.model import PVC, SERVICE, Manifest, ObjectId, dig, mappings
from gitops.reconcile.graph.references import POD_TEMPLATES
from gitops.reconcile.schema.canonical import parse_quantity
from gitops.reconcile.schema.kinds import builtin_kinds
from gitops.review.rehearsal.scenario import LIMIT_RANGE, Objects

QUOTA = ("", "ResourceQuota")
# With a quota on one of these, every container has to state it.
_COMPUTE = ("requests.cpu", "requests.memory", "limits.cpu", "limits.memory")
_ALIASES = {"cpu": "requests.cpu", "memory": "requests.memory", "ephemeral-storage": "requests.ephemeral-storage"}
_REPLICATED = ("Deployment", "StatefulSet", "ReplicaSet")

_Usage = dict[str, Decimal]


def quota_refusals(objects: Objects) -> dict[ObjectId, dict[str, str]]:
    """Why each object is refused, by quota and resource. A total that is too high refuses all that add to it."""
    found: dict[ObjectId, dict[str, str]] = {}
    for quota in objects:
        if quota.group_kind != QUOTA or is_scoped(objects[quota]):
            continue
        here = {id: manifest for id, manifest in objects.items() if id.namespace == quota.namespace}
        defaults = _defaults(here)
        usage = {id: _usage(id, manifest, defaults) for id, manifest in here.items()}
        hard = dig(objects[quota], "spec", "hard")
        if not isinstance(hard, dict):
            continue
        for given, text in hard.items():
            name, limit, key = _ALIASES.get(given, str(given)), parse_quantity(str(text)), f"{quota.name} {given}"
            total = sum(each.get(name, 0) for each in usage.values())
            for id, manifest in here.items():
                if name in _COMPUTE and any(name not in each for each in _containers(id, manifest, defaults)):
                    found.setdefault(id, {})[key] = (
                        f"its pods would be rejected: the quota {quota.name} needs {name} in every container"
                    )
                elif limit is not None and total > limit and usage[id].get(name):
                    found.setdefault(id, {})[key] = (
                        f"the quota {quota.name} allows {given} {text}, and Git asks for more"
                    )
    return found


def is_scoped(quota: Manifest) -> bool:
    """Which pods such a quota counts is known only on the cluster."""
    return bool(dig(quota, "spec", "scopes") or dig(quota, "spec", "scopeSelector"))


def _defaults(objects: Objects) -> _Usage:
    """What a LimitRange gives to a container that states nothing."""
    defaults: _Usage = {}
    for id, manifest in objects.items():
        if id.group_kind != LIMIT_RANGE:
            continue
        for limit in mappings(dig(manifest, "spec", "limits")):
            if limit.get("type") == "Container":
                limits = _amounts("limits", limit.get("max")) | _amounts("limits", limit.get("default"))
                requests = _amounts("requests", limit.get("min")) | _as_requests(limits)
                defaults |= limits | requests | _amounts("requests", limit.get("defaultRequest"))
    return defaults


def _amounts(prefix: str, given: object) -> _Usage:
    """One that is no quantity, such as a variable, counts as stated and as nothing."""
    items = given.items() if isinstance(given, dict) else ()
    return {f"{prefix}.{name}": parse_quantity(str(text)) or Decimal(0) for name, text in items}


def _as_requests(limits: _Usage) -> _Usage:
    return {name.replace("limits.", "requests.", 1): amount for name, amount in limits.items()}


def _containers(id: ObjectId, manifest: Manifest, defaults: _Usage, *keys: str) -> Iterator[_Usage]:
    pod = value_at(manifest, (*POD_TEMPLATES[id.group_kind], "spec")) if id.group_kind in POD_TEMPLATES else None
    if dig(pod, "resources"):
        return  # Resources of the whole pod take the place of those of its containers.
    for container in (each for key in keys or ("containers", "initContainers") for each in mappings(dig(pod, key))):
        limits = _amounts("limits", dig(container, "resources", "limits"))
        yield defaults | _as_requests(limits) | limits | _amounts("requests", dig(container, "resources", "requests"))


def _usage(id: ObjectId, manifest: Manifest, defaults: _Usage) -> _Usage:
    """The least that it takes while it runs."""
    usage: _Usage = {}
    if kind := builtin_kinds().known.get(id.group_kind):
        name = f"{kind.plural}.{id.group}".rstrip(".")
        usage = dict.fromkeys((name, f"count/{name}"), Decimal(1))
    if id.group_kind == PVC:
        usage |= _amounts("requests", dig(manifest, "spec", "resources", "requests"))
    if id.group_kind == SERVICE and dig(manifest, "spec", "type") == "LoadBalancer":
        usage["services.loadbalancers"] = Decimal(1)
    replicas = dig(manifest, "spec", "replicas")
    if id.kind in _REPLICATED and isinstance(count := 1 if replicas is None else replicas, int):
        usage |= dict.fromkeys(("pods", "count/pods"), Decimal(count))
        for container in _containers(id, manifest, defaults, "containers"):
            usage |= {name: usage.get(name, 0) + amount * count for name, amount in container.items()}
    return usage
