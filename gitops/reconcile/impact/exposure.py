"""What a plan makes reachable from outside the cluster, and the pods that gain host access or privilege."""

from __future__ import annotations

from collections.abc import Iterator

from gitops.core.fieldpath import value_at
from gitops.core.reasons import WarningReason
from gitops.core.wording import listed
from gitops.model import SERVICE, Manifest, Notice, ObjectId, dig, mappings
from gitops.reconcile.graph.references import POD_TEMPLATES
from gitops.reconcile.impact.view import ENTRANCES, ImpactView

_POD = ("", "Pod")
_HOST_NAMESPACES = {"hostNetwork": "network", "hostPID": "processes", "hostIPC": "IPC namespace"}


def exposures(view: ImpactView) -> Iterator[Notice]:
    for id in view.written:
        if not (id.group_kind in ENTRANCES or _has_pods(id)) or (after := view.after(id)) is None:
            continue
        had = {fact for other, manifest in _predecessors(view, id) for fact in _facts(other, manifest, True)}
        if gained := list(dict.fromkeys(fact for fact in _facts(id, after, False) if fact not in had)):
            lead = "its pods gain" if _has_pods(id) else "it becomes reachable from outside the cluster"
            yield view.notice(WarningReason.EXPOSED, f"{lead}: {listed(gained, 5)}", id)


def _has_pods(id: ObjectId) -> bool:
    return id.group_kind in POD_TEMPLATES or id.group_kind == _POD


def _predecessors(view: ImpactView, id: ObjectId) -> Iterator[tuple[ObjectId, Manifest]]:
    """A new object may only be another name for one that goes."""
    deleted = (other for other in view.deleted if other.namespace == id.namespace and _has_pods(other) == _has_pods(id))
    for other in [id] if view.before(id) else deleted:
        if (other.group_kind in ENTRANCES or _has_pods(other)) and (manifest := view.before(other)):
            yield other, manifest


def _facts(id: ObjectId, manifest: Manifest, with_implied: bool) -> Iterator[str]:
    """`with_implied` adds the lesser exposures that a greater one includes."""
    spec = manifest.get("spec")
    if _has_pods(id):
        yield from _of_pod(value_at(manifest, (*POD_TEMPLATES.get(id.group_kind, ()), "spec")))
    elif id.group_kind == SERVICE:
        yield from _of_service(manifest, with_implied)
    else:
        hosts = [rule.get("host") for rule in mappings(dig(spec, "rules")) if id.kind == "Ingress"]
        hosts += names if isinstance(names := dig(spec, "hostnames"), list) else [dig(spec, "host")] * (not hosts)
        # Which gateway or class serves it decides who can reach it.
        classes = [parent.get("name") for parent in mappings(dig(spec, "parentRefs"))] or [
            dig(spec, "ingressClassName")
        ]
        for host in hosts:
            at = f"at {host}" if host else "at any host"
            yield from (f"{at} through {name}" if name else at for name in classes)
            yield from [at] if with_implied else []


def _of_service(service: Manifest, with_implied: bool) -> Iterator[str]:
    spec = service.get("spec")
    ports = [f"port {port.get('port')}" for port in mappings(dig(spec, "ports"))]
    if isinstance(addresses := dig(spec, "externalIPs"), list):
        yield from (f"at {address}" for address in addresses)
    if dig(spec, "type") == "NodePort" or (with_implied and dig(spec, "type") == "LoadBalancer"):
        yield from (f"{port} on every node" for port in ports)
    if dig(spec, "type") == "LoadBalancer":
        notes = (f"{key}={text}".lower() for key, text in (service["metadata"].get("annotations") or {}).items())
        is_internal = any("internal" in note and not note.endswith("=false") for note in notes)
        is_limited = is_internal or bool(dig(spec, "loadBalancerSourceRanges"))
        if is_limited or with_implied:
            yield from (f"{port} through a restricted load balancer" for port in ports)
        if not is_limited:
            yield from (f"{port} through a load balancer" for port in ports)


def _of_pod(pod: object) -> Iterator[str]:
    containers = [each for key in ("containers", "initContainers") for each in mappings(dig(pod, key))]
    if any(dig(container, "securityContext", "privileged") is True for container in containers):
        yield "a privileged container"
    yield from (f"the host's {name}" for key, name in _HOST_NAMESPACES.items() if dig(pod, key) is True)
    for volume in mappings(dig(pod, "volumes")):
        if path := dig(volume, "hostPath", "path"):
            yield f"the host path {path}"
    for container in containers:
        context = container.get("securityContext")
        yield from (
            f"the host port {port['hostPort']}" for port in mappings(container.get("ports")) if port.get("hostPort")
        )
        added = dig(context, "capabilities", "add")
        # Even the restricted Pod Security Standard allows that one.
        yield from (
            f"the capability {name}"
            for name in (added if isinstance(added, list) else ())
            if name != "NET_BIND_SERVICE"
        )
        if dig(context, "allowPrivilegeEscalation") is True:
            yield "privilege escalation"
        user = dig(context, "runAsUser")
        if (dig(pod, "securityContext", "runAsUser") if user is None else user) == 0:
            yield "the user root"
