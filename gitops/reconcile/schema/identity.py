"""Gives each document its identity, and finds the types that cannot be right.

A misspelt type makes a new identity, and the old one would be pruned. So it has to be caught here, even when
there is no cluster to say what exists.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache

from gitops.core.wording import suggestion
from gitops.errors import Problem
from gitops.model import Document, GroupKind, ObjectId, Resource, group_of
from gitops.reconcile.schema.cluster_wide import is_known_cluster_wide
from gitops.reconcile.schema.kinds import Kinds, builtin_kinds
from gitops.reconcile.schema.removed import REMOVED

_PRERELEASE = re.compile(r"v\d+(alpha|beta)\d+")
_VERSION = re.compile(r"v\d+((alpha|beta)\d+)?")


def resolve(documents: Sequence[Document], kinds: Kinds, namespace: str) -> tuple[list[Resource], list[Problem]]:
    """`kinds` includes those that the documents define."""
    resources: dict[ObjectId, Resource] = {}
    problems = []

    @cache
    def type_of(api_version: str, name: str, names_a_namespace: bool) -> tuple[str, bool, str, str]:
        group = group_of(api_version)
        return group, is_namespaced((group, name), kinds, names_a_namespace), *_type_fault(api_version, name, kinds)

    for manifest, location in documents:
        name, meta = manifest["kind"], manifest["metadata"]
        group, has_namespace, field, fault = type_of(manifest["apiVersion"], name, "namespace" in meta)
        if fault:
            problems.append(Problem("UnknownKind", fault, location, None, (field,)))
            continue
        if has_namespace and not meta.get("namespace"):
            manifest = {**manifest, "metadata": {**meta, "namespace": namespace}}
        elif not has_namespace and "namespace" in meta:
            manifest = {**manifest, "metadata": {key: value for key, value in meta.items() if key != "namespace"}}
        id = ObjectId(group, name, manifest["metadata"].get("namespace", ""), meta["name"])
        if first := resources.get(id):
            problems.append(Problem("Duplicate", f"it is also defined at {first.location}", location, id))
        else:
            resources[id] = Resource(id, manifest, location)
    return list(resources.values()), problems


def is_namespaced(group_kind: GroupKind, kinds: Kinds, names_a_namespace: bool) -> bool:
    """Without a CRD, well-known kinds and then convention decide: ClusterIssuer is cluster-wide, Issuer is not."""
    kind = kinds.known.get(group_kind)
    if kind:
        return kind.namespaced
    return not is_known_cluster_wide(group_kind) and (names_a_namespace or not re.match("Cluster[A-Z]", group_kind[1]))


def misspelt_since(wanted: Mapping[ObjectId, Resource], recorded: Iterable[ObjectId], kinds: Kinds) -> list[Problem]:
    """Objects of a type that nothing defines, which take the place of a recorded one of nearly that type."""
    strangers = [resource for id, resource in wanted.items() if id[:2] not in kinds.known]
    if not strangers:
        return []
    recorded = set(recorded)
    seen_types = {id.group_kind for id in recorded}
    gone: dict[tuple[str, str], list[ObjectId]] = {}
    for id in recorded - wanted.keys():
        gone.setdefault((id.namespace, id.name), []).append(id)
    problems = []
    for id, _, location in strangers:
        for old in gone.get((id.namespace, id.name), ()) if id.group_kind not in seen_types else ():
            is_builtin_lookalike = old.group_kind in builtin_kinds().known and (
                id.group == "extensions" or id.group.endswith(".k8s.io") or id.group.startswith(f"{old.group}.")
            )
            if old.kind == id.kind and (is_builtin_lookalike or suggestion(id.group, [old.group], 0.85)):
                field = "apiVersion"
            elif old.group == id.group and suggestion(id.kind, [old.kind], 0.88):
                field = "kind"
            else:
                continue
            message = f"it would take the place of {old}. Mend its {field}, or add the CRD that defines the new type."
            problems.append(Problem("UnknownKind", message, location, id, (field,)))
    return problems


def _type_fault(api_version: str, name: str, kinds: Kinds) -> tuple[str, str]:
    group, _, version = api_version.rpartition("/")
    if group == "gitops":
        return "kind", f"this version of gitops does not expand {api_version} {name}"
    kind = kinds.known.get((group, name))
    if (kind and version in kind.versions) or group in kinds.failed_groups or (api_version, name) in REMOVED:
        return "", ""
    # With no cluster, a prerelease of a built-in kind may be one that some other release of Kubernetes serves.
    is_builtin_group = group == "extensions" or any(group == known for known, _ in builtin_kinds().known)
    if not kinds.complete and is_builtin_group and group and _PRERELEASE.fullmatch(version):
        return "", ""
    if kind:
        served = ", ".join(map(kind.api_version, kind.versions)) or "none"
        return "apiVersion", f"{name} is not served at {api_version}. Its versions are: {served}"
    near_kind = suggestion(name, (other for known, other in kinds.known if known == group), 0.9)
    homes = [
        other.api_version(other.versions[0]) for other in kinds.known.values() if other.name == name and other.versions
    ]
    is_near_home = any(suggestion(group, [group_of(home)], 0.85) for home in homes)
    is_open_group = not is_builtin_group or is_known_cluster_wide((group, name))
    could_be_custom = "." in group and is_open_group and _VERSION.match(version)
    if not kinds.complete and could_be_custom and not near_kind and not is_near_home:
        return "", ""
    subject = "the cluster does not serve" if kinds.complete else "Kubernetes has no"
    fault = f"{subject} {name} in {api_version}, and no CRD here defines it."
    if homes and not near_kind:
        return "apiVersion", fault + (suggestion(api_version, homes, 0) or "")
    return "kind", fault + (near_kind or suggestion(name, (other for known, other in kinds.known if known == group)))
