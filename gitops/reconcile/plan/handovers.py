"""A workload that another one replaces stays until its successor is healthy, unless it is in that successor's way."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from gitops.core.fieldpath import value_at
from gitops.core.reasons import WarningReason
from gitops.core.structs import replace
from gitops.model import PVC, SERVICE, Manifest, ObjectId, Resource, dig, mappings
from gitops.reconcile.changes import Change, Verb
from gitops.reconcile.graph.references import POD_TEMPLATES
from gitops.reconcile.guards.rules import may_delete
from gitops.reconcile.plan.draft import Contested, DraftPlan
from gitops.reconcile.target import TargetReader

_INGRESS = ("networking.k8s.io", "Ingress")
_SERVING = frozenset(POD_TEMPLATES.keys() - {("batch", "Job"), ("batch", "CronJob")})
_EXCLUSIVE = frozenset({*_SERVING, SERVICE, _INGRESS})
_SHARED_MODES = frozenset({"ReadWriteMany", "ReadOnlyMany"})


def find_contested(target: TargetReader, deletes: Collection[ObjectId], writes: Sequence[Resource]) -> list[Contested]:
    needed = {what: id for id, manifest, _ in writes if id.group_kind in _EXCLUSIVE for what in _holdings(id, manifest)}
    leaving = {id: "" for id in deletes if id.group_kind in _EXCLUSIVE}
    if not (needed and leaving):
        return []
    found = []
    for id, live in target.read(leaving).items():
        if not isinstance(live, dict):
            continue
        for what in sorted(needed.keys() & set(_holdings(id, live)), key=str):
            if isinstance(what, str):
                found.append(Contested(id, needed[what], what))
            elif not _is_shareable(target, what):
                found.append(Contested(id, needed[what], f"the claim {what.name}"))
    return found


def without_holdings(service: Manifest, taken: Collection[str]) -> Manifest:
    """For a dry run. The server's error for a port or an address that is taken would hide any other."""

    def without(fields: Manifest, names: Collection[str]) -> Manifest:
        is_taken = (name for name in names if any(what.endswith(f" {fields.get(name)}") for what in taken))
        dropped = {key for name in is_taken for key in (name, f"{name}s")}
        return {name: value for name, value in fields.items() if name not in dropped}

    spec = without(service["spec"], ("healthCheckNodePort", "clusterIP"))
    return {**service, "spec": {**spec, "ports": [without(port, ["nodePort"]) for port in mappings(spec.get("ports"))]}}


def add_handovers(draft: DraftPlan) -> None:
    """Gives each deleted workload its successors, and lets a write that needs it go after a delete."""
    arrivals = (change for change in draft.changes.values() if change.verb == Verb.CREATE or change.adopted)
    created = [change for change in arrivals if change.id.group_kind in _SERVING]
    for change in draft.with_verb(Verb.DELETE):
        if change.id.group_kind in _SERVING:
            # After an earlier run created them, only the inventory knows the successors.
            earlier = (id for id in draft.inventories.entry(change.id).successors if id in draft.desired.instance_of)
            new = (create.id for create in created if _may_succeed(create, change, draft))
            draft.put(replace(change, successors=tuple(sorted({*earlier, *new}))))
    for contested in draft.observed.contested:
        _settle(contested, draft)


def _may_succeed(create: Change, delete: Change, draft: DraftPlan) -> bool:
    if create.vanished:
        return False
    if create.instance == delete.instance or draft.instance(delete).is_removed:
        return True
    return create.id.name == delete.id.name or create.id.namespace == delete.id.namespace


def _settle(contested: Contested, draft: DraftPlan) -> None:
    holder, successor, what = contested
    delete, write = draft.changes.get(holder), draft.changes.get(successor)
    if delete is None or delete.verb != Verb.DELETE or delete.hold or (write and write.hold):
        return
    refusal = write.refusal if write else ""
    # Only some ingress controllers refuse a second Ingress for a route. An invalid successor is worth no delete.
    is_taken = "already" in refusal
    if not is_taken and (refusal or holder.group_kind == _INGRESS):
        return
    if may_delete(holder, draft.policy):
        draft.deleted_first.setdefault(successor, []).append(holder)
        draft.put(replace(write, refusal="") if write else replace(delete, makes_way=True))
        return
    advice = "To delete it first, pass --allow-delete, or add it to allowDelete in gitops.yaml."
    if write and is_taken:
        draft.put(replace(write, refusal=f"{refusal}\n{holder} has {what}. {advice}"))
    else:
        message = f"it has {what}, which {successor} needs. {advice}"
        draft.warn(WarningReason.STILL_IN_USE, message, holder, cause=successor)


def _holdings(id: ObjectId, manifest: Manifest) -> Iterator[str | ObjectId]:
    """A claim is given by its ID, since its access modes decide whether two pods can have it."""
    spec = manifest.get("spec")
    if id.group_kind == SERVICE:
        ports = [dig(spec, "healthCheckNodePort"), *(port.get("nodePort") for port in mappings(dig(spec, "ports")))]
        yield from (f"the node port {port}" for port in ports if port)
        addresses = (dig(spec, "clusterIP"), dig(spec, "loadBalancerIP"))
        yield from (f"the address {address}" for address in addresses if address not in (None, "", "None"))
    elif id.group_kind == _INGRESS:
        for rule in mappings(dig(spec, "rules")):
            for path in mappings(dig(rule, "http", "paths")):
                yield f"the route {rule.get('host', '')}{path.get('path', '')}"
    else:
        pod = value_at(manifest, (*POD_TEMPLATES[id.group_kind], "spec"))
        for volume in mappings(dig(pod, "volumes")):
            if claim := dig(volume, "persistentVolumeClaim", "claimName"):
                yield ObjectId(*PVC, id.namespace, str(claim))
        for container in mappings(dig(pod, "containers")):
            for port in mappings(container.get("ports")):
                if number := port.get("containerPort" if dig(pod, "hostNetwork") else "hostPort"):
                    yield f"the host port {number}/{port.get('protocol') or 'TCP'}"


def _is_shareable(target: TargetReader, claim: ObjectId) -> bool:
    return not _SHARED_MODES.isdisjoint(dig(target.read({claim: "v1"})[claim], "spec", "accessModes") or ())
