"""Chooses the least that one cluster's rehearsal has to load: what is checked, and what could bear on the answer."""

from __future__ import annotations

import base64
import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

from msgspec import Struct

from gitops.core import metadata
from gitops.core.fieldpath import Pattern, leaves
from gitops.core.masking import is_secret
from gitops.model import (
    CRD,
    NAMESPACE,
    PVC,
    SERVICE,
    GroupKind,
    Manifest,
    ObjectId,
    dig,
    encode,
    group_of,
    mappings,
    same,
)
from gitops.reconcile.graph.references import POD_TEMPLATES
from gitops.reconcile.schema.kinds import Kinds, builtin_kinds

ADMISSION = "admissionregistration.k8s.io"
POLICY, BINDING = (ADMISSION, "ValidatingAdmissionPolicy"), (ADMISSION, "ValidatingAdmissionPolicyBinding")
LIMIT_RANGE = ("", "LimitRange")
ENFORCE = "pod-security.kubernetes.io/enforce"
VARIABLE = re.compile(r"\$\{\w[^}]*\}|<path:[^>]+>")
_STAND_IN = re.compile(rb"seal[0-9a-f]{20}")
STAND_IN = "it has a stand-in for a secret value"

Objects = Mapping[ObjectId, Manifest]


class Subject(NamedTuple):
    """How one object is checked."""

    is_update: bool = False  # Its version at the base is stored first, so that the rules for a change apply.
    may_replace: bool = False
    ignored: tuple[Pattern, ...] = ()


class Side(Struct, frozen=True):
    """What is stored on the server for one commit."""

    context: Objects  # Namespaces, CRDs, parameters of policies, and Services that hold a port or an address.
    policies: Objects  # With their bindings, and LimitRanges.
    objects: Objects  # The subjects' manifests.


class Scenario(Struct, frozen=True):
    base: Side
    head: Side
    subjects: Mapping[ObjectId, Subject]  # In apply order.

    @property
    def key(self) -> bytes:
        """Equal for clusters that need only one rehearsal."""
        tables = (table for side in (self.base, self.head) for table in (side.context, side.policies, side.objects))
        return encode([[list(table.items()) for table in tables], list(self.subjects.items())])


def scenario_of(
    base: Objects,
    head: Objects,
    changed: Mapping[ObjectId, Subject],
    gone_first: Collection[ObjectId],
    has_unknown: bool,
) -> tuple[Scenario, dict[ObjectId, str]]:
    """Also returns what cannot be checked, and why. With `has_unknown`, some variables exist only in the cluster."""
    kinds = builtin_kinds().with_crds(head.values())
    wanted = {**dict.fromkeys(_affected(base, head, kinds), Subject()), **changed}
    subjects, unchecked = {}, {}
    for id in head:
        if id not in wanted:
            continue
        why = _unknown_content(head[id], has_unknown)
        if not why and not is_builtin_group(id.group) and id.group_kind not in kinds.known:
            why = "its CRD is not known. To check it, add the CRD to rehearsal.setup"
        if why:
            unchecked[id] = why
        else:
            is_update = wanted[id].is_update and id in base and not _unknown_content(base[id], has_unknown)
            subjects[id] = wanted[id]._replace(is_update=is_update)
    before = {id: manifest for id, manifest in base.items() if id not in gone_first}
    # Deletes follow all writes, so a removed Service still holds its ports.
    after = {**{id: manifest for id, manifest in before.items() if id.group_kind == SERVICE}, **head}
    return Scenario(_side(before, subjects, has_unknown), _side(after, subjects, has_unknown), subjects), unchecked


def is_builtin_group(group: str) -> bool:
    return group == "extensions" or any(group == known for known, _ in builtin_kinds().known)


def governs(policy: Manifest, id: ObjectId, kinds: Kinds) -> bool:
    """Whether the policy's rules name the object's kind, or the pods that it would create."""
    plural = kind.plural if (kind := kinds.known.get(id.group_kind)) else ""
    targets = [(id.group, plural), *([("", "pods")] if id.group_kind in POD_TEMPLATES else [])]
    rules = mappings(dig(policy, "spec", "matchConstraints", "resourceRules"))
    return any(
        {"*", group} & set(map(str, leaves(rule.get("apiGroups"))))
        and {"*", "*/*", resource} & set(map(str, leaves(rule.get("resources"))))
        for rule in rules
        for group, resource in targets
    )


def _affected(base: Objects, head: Objects, kinds: Kinds) -> Iterable[ObjectId]:
    """The unchanged objects that a changed CRD, policy, LimitRange or Namespace may make invalid."""

    def differs(id: ObjectId, *keys: str) -> bool:
        return not same(dig(base.get(id), *keys), dig(head[id], *keys))

    policies = _policies(head)
    edited = [
        head[policy]
        for policy, others in policies.items()
        if any(differs(id, "spec") if id.group == ADMISSION else differs(id) for id in (policy, *others))
    ]
    crds = {id for id in head if id.group_kind == CRD and differs(id, "spec")}
    relabelled = {id.name for id in head if id.group_kind == NAMESPACE and differs(id, "metadata", "labels")}
    limited = {id.namespace for id in head if id.group_kind == LIMIT_RANGE and differs(id, "spec")}
    if not (edited or crds or relabelled or limited):
        return
    for id in head:
        candidates = [head[policy] for policy in policies] if id.namespace in relabelled else edited
        has_new_schema = (kind := kinds.known.get(id.group_kind)) and kind.crd_id() in crds
        has_new_level = id.group_kind in POD_TEMPLATES and (id.namespace in relabelled or id.namespace in limited)
        if has_new_schema or has_new_level or any(governs(policy, id, kinds) for policy in candidates):
            yield id


def _policies(objects: Objects) -> dict[ObjectId, list[ObjectId]]:
    """Each bound policy, with its bindings and their parameters. A binding whose parameters are unknown is left out."""
    found: dict[ObjectId, list[ObjectId]] = {}
    for id in objects:
        if id.group_kind != BINDING:
            continue
        policy = ObjectId(*POLICY, "", str(dig(objects[id], "spec", "policyName")))
        if policy not in objects:
            continue
        wanted, name = dig(objects[policy], "spec", "paramKind"), dig(objects[id], "spec", "paramRef", "name")
        kind: GroupKind = (group_of(str(dig(wanted, "apiVersion"))), str(dig(wanted, "kind")))
        takes_parameters = wanted and dig(objects[id], "spec", "paramRef")
        parameters = [
            other for other in objects if takes_parameters and other.group_kind == kind and name in (None, other.name)
        ]
        if parameters or not takes_parameters:
            found.setdefault(policy, []).extend([id, *parameters])
    return found


def _side(objects: Objects, subjects: Mapping[ObjectId, Subject], has_unknown: bool) -> Side:
    kinds, own = builtin_kinds().with_crds(objects.values()), {id: objects[id] for id in subjects if id in objects}
    needed = {
        id
        for policy, others in _policies(objects).items()
        if any(governs(objects[policy], id, kinds) for id in own)
        and not any(_unknown_content(objects[id], has_unknown) for id in (policy, *others))
        for id in (policy, *others)
    }
    if any(map(_holds_address, own.values())):
        needed |= {id for id in objects if id.group_kind == SERVICE and _holds_address(objects[id])}
    limited = {id.namespace for id in own if id.group_kind in (*POD_TEMPLATES, PVC)}
    needed |= {id for id in objects if id.group_kind == LIMIT_RANGE and id.namespace in limited}
    users = [*own, *needed]
    needed |= {kind.crd_id() for id in users if (kind := kinds.known.get(id.group_kind))}
    needed |= {ObjectId(*NAMESPACE, "", id.namespace) for id in users}
    needed |= {id for id in own if id.group_kind in (NAMESPACE, CRD)}
    stored = {id: objects[id] for id in objects if id in needed and not _unknown_content(objects[id], has_unknown)}
    policies = {id: stored.pop(id) for id in list(stored) if id.group_kind in (POLICY, BINDING, LIMIT_RANGE)}
    return Side(stored, policies, own)


def _holds_address(manifest: Manifest) -> bool:
    spec = manifest.get("spec") if ObjectId.of(manifest).group_kind == SERVICE else None
    has_port = dig(spec, "healthCheckNodePort") or any(port.get("nodePort") for port in mappings(dig(spec, "ports")))
    return bool(has_port) or dig(spec, "clusterIP") not in (None, "", "None")


def has_stand_in(manifest: Manifest, text: bytes = b"") -> bool:
    return bool(metadata.annotation(manifest, metadata.HIDDEN) or _STAND_IN.search(text or encode(manifest)))


def _unknown_content(manifest: Manifest, has_unknown: bool) -> str:
    if manifest["kind"] == CRD[1]:
        return ""
    text = encode(manifest)
    if is_secret(manifest):
        for value in leaves(manifest.get("data")):
            with suppress(ValueError, TypeError):
                text += base64.b64decode(value)
    # Most of a workload does not depend on a secret value. `refusals` tells whether the answer does.
    if ObjectId.of(manifest).group_kind not in POD_TEMPLATES and has_stand_in(manifest, text):
        return STAND_IN
    is_unresolved = has_unknown and VARIABLE.search(text.decode(errors="replace"))
    return "it has a variable that is not resolved here" if is_unresolved else ""
