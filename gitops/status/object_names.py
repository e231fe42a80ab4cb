"""Finds the object that someone means by `deploy/web`."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from gitops.core.hidden_names import shown
from gitops.core.wording import listed, nearest
from gitops.errors import UsageError
from gitops.model import ObjectId
from gitops.reconcile.schema.kinds import builtin_kinds

# kubectl's short names.
_SHORT = {
    "ConfigMap": "cm",
    "CronJob": "cj",
    "CustomResourceDefinition": "crd",
    "DaemonSet": "ds",
    "Deployment": "deploy",
    "HorizontalPodAutoscaler": "hpa",
    "Ingress": "ing",
    "Namespace": "ns",
    "NetworkPolicy": "netpol",
    "PersistentVolume": "pv",
    "PersistentVolumeClaim": "pvc",
    "Pod": "po",
    "PodDisruptionBudget": "pdb",
    "ReplicaSet": "rs",
    "ResourceQuota": "quota",
    "Service": "svc",
    "ServiceAccount": "sa",
    "StatefulSet": "sts",
    "StorageClass": "sc",
}


def matching(text: str, ids: Iterable[ObjectId]) -> list[ObjectId]:
    """`KIND/NAMESPACE/NAME`, `KIND/NAME` or `NAME`, each with `@CLUSTER` or without."""
    ids, (local, _, cluster) = list(ids), text.rpartition("@")
    if exact := [id for id in ids if str(id) == text]:
        return exact
    # A name may hold an `@` too.
    return _matching(text, ids) or _matching(local, [id for id in ids if id.cluster == cluster])


def spellings(id: ObjectId) -> set[str]:
    """The ways in which kubectl's users write it, in lower case, for a search."""
    kinds = {id.kind, f"{id.kind}s", _SHORT.get(id.kind, id.kind)}
    at = f"@{id.cluster}" if id.cluster else ""
    return {f"{kind}/{name}{at}".lower() for kind in kinds for name in (id.name, f"{id.namespace}/{id.name}")}


def the_object(
    text: str, ids: Collection[ObjectId], apps: Iterable[str] = (), on_any_clusters: bool = False
) -> list[ObjectId]:
    """Returns one ID, or with `on_any_clusters` that ID on each cluster. `apps` are only used for suggestions."""
    found = sorted(matching(text, ids))
    if not found:
        forms: dict[str, str] = {}
        for id in ids:
            forms |= dict.fromkeys(
                (id.local, id.name, f"{id.kind}/{id.name}", f"{_SHORT.get(id.kind, id.kind)}/{id.name}"), id.local
            )
        forms |= {name: name for name in apps}
        depth, name = text.count("/"), text.rpartition("/")[2]
        alike = [
            form for form in forms if form.count("/") == depth and abs(len(form.rpartition("/")[2]) - len(name)) < 4
        ]
        near = nearest(text, alike)
        raise UsageError(f"The project has nothing named {text}." + (f" Did you mean {forms[near]}?" if near else ""))
    if len({id.local if on_any_clusters else id for id in found}) > 1:
        raise UsageError(f"{text} could mean {listed(found, 8)}. Name one in full.")
    return found


def _matching(text: str, ids: Iterable[ObjectId]) -> list[ObjectId]:
    *rest, name = text.split("/")
    named = (
        id
        for id in ids
        if name in (id.name, shown(id.name)) and rest[1:] in ([], [id.namespace], [shown(id.namespace)])
    )
    return [id for id in named if not rest or _is_kind(rest[0], id)]


def _is_kind(text: str, id: ObjectId) -> bool:
    word, _, group = text.lower().partition(".")
    known, kind = builtin_kinds().known.get(id.group_kind), id.kind.lower()
    names = (kind, known.plural if known else f"{kind}s", f"{kind}es", f"{kind[:-1]}ies", _SHORT.get(id.kind))
    return word in names and f"{id.group}.".startswith(f"{group}." if group else "")
