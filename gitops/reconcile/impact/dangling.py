"""References and Service selectors that a plan leaves pointing at nothing. Those already broken are ignored."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import cache

from gitops.core.fieldpath import value_at
from gitops.core.reasons import WarningReason
from gitops.core.wording import nearest, suggestion
from gitops.model import CONFIG_MAP, PVC, SECRET, SERVICE, Manifest, Notice, ObjectId, dig, mappings
from gitops.reconcile.graph.builder import selects
from gitops.reconcile.graph.references import ACCOUNT, POD_TEMPLATES, Reference, pod_labels, references_of
from gitops.reconcile.impact.view import ImpactView, keys_of
from gitops.reconcile.schema.kinds import builtin_kinds

_REASON = WarningReason.DANGLING_REFERENCE
_ALWAYS_THERE = {(ACCOUNT, "default"), (CONFIG_MAP, "kube-root-ca.crt"), (SERVICE, "kubernetes")}
# Objects referred to by these fields are usually not created by the repository that uses them.
_USUALLY_ELSEWHERE = frozenset({"imagePullSecrets", "tls", "roleRef"})
# Labels that a controller, or the pod itself, sets while it runs.
_SET_ON_PODS = re.compile(r"pod-name|pod-index|job-name|hash$|role$|leader|master|primary|active", re.IGNORECASE)


def dangling_references(view: ImpactView) -> Iterator[Notice]:
    generated = cache(lambda: _generated_by_controllers(view))
    for id, references in view.references.items():
        old = references_of(id, before) if id in view.written and (before := view.before(id)) else ()
        known = {(reference.target, reference.key) for reference in old}
        reported = set()
        for reference in references:
            target = reference.target
            is_new = id in view.written and (target, reference.key) not in known
            if reference.optional or not (is_new or target in view.deleted or target in view.written):
                continue
            message = _problem(view, id, reference, is_new)
            is_in_git, name = target in view.desired.graph.resources, (target.namespace, target.kind, target.name)
            if message and message not in reported and (is_in_git or name not in generated()):
                reported.add(message)
                cause = view.deleted.get(target) or (None if is_new else target)
                yield view.notice(_REASON, message, id, reference.field, cause)
    for id, edge in view.desired.graph.external_edges:
        if edge.target in view.deleted and edge.why == "depends-on":
            message = f"it depends on {edge.target}, which is removed"
            yield view.notice(_REASON, message, id, edge.field, view.deleted[edge.target])
        elif id in view.written and view.observed.is_absent(edge.target):
            yield view.notice(_REASON, f"it needs {edge.target}, which is not in Git", id, edge.field)


def _problem(view: ImpactView, id: ObjectId, reference: Reference, is_new: bool) -> str:
    target, key = reference.target, reference.key
    if (target.group_kind, target.name) in _ALWAYS_THERE:
        return ""
    if target in view.deleted:
        return f"it still refers to {target}, which is removed"
    after = view.after(target)
    if after is None:
        return _absence(view, id, reference) if is_new else ""
    if not key or key in keys_of(after) or dig(after, "spec", "type") == "ExternalName":
        return ""
    what = f"the {'port' if target.group_kind == SERVICE else 'key'} {key} of {target}"
    if key in keys_of(view.before(target) or after):
        return f"it still refers to {what}, which is removed"
    # An empty object is there for a controller to fill.
    if is_new and keys_of(after) and after.get("type") != "kubernetes.io/service-account-token":
        return f"it refers to {what}, which is missing.{suggestion(key, keys_of(after))}".removesuffix(".")
    return ""


def _absence(view: ImpactView, id: ObjectId, reference: Reference) -> str:
    target = reference.target
    if view.looked_up.get(target) is not None or target in view.desired.graph.resources:
        return ""
    names = [other.name for other in view.desired.graph.resources if other[:3] == target[:3]]
    near = suggestion(target.name, names)
    if view.desired.kinds.complete:
        return f"it refers to {target}, which is in neither Git nor the cluster.{near}".removesuffix(".")
    is_expected_here = target.namespace == id.namespace != "" and _USUALLY_ELSEWHERE.isdisjoint(reference.field)
    if is_expected_here or nearest(target.name, names, 0.85):
        return f"it refers to {target}, which is not in Git, and so has to be in the cluster already.{near}".rstrip(".")
    return ""


def _generated_by_controllers(view: ImpactView) -> set[tuple[str, str, str]]:
    """The objects that a controller may create from something in Git, such as a Certificate's Secret."""
    names: set[tuple[str, str, str]] = set()
    for id, manifest, _ in view.desired.graph.resources.values():
        annotations = manifest["metadata"].get("annotations", {})
        made = [(SECRET, text) for key, text in annotations.items() if key.endswith("serving-cert-secret-name")]
        if any(key.startswith(("cert-manager.io/", "kubernetes.io/tls-acme")) for key in annotations):
            made += [(SECRET, ref.target.name) for ref in references_of(id, manifest) if "tls" in ref.field]
        if id.group_kind not in builtin_kinds().known:
            kinds = [kind for kind in (SECRET, CONFIG_MAP, PVC) if kind[1] in id.kind]
            made += [(kind, id.name) for kind in kinds or ([SECRET] if id.kind == "OnePasswordItem" else [])]
            made += [(SECRET, name) for name in _secrets_written_by(id, manifest)]
        names.update((id.namespace, kind[1], name) for kind, name in made)
    return names


def _secrets_written_by(id: ObjectId, manifest: Manifest) -> Iterator[str]:
    names = [dig(manifest, "spec", key, "name") for key in ("target", "destination", "writeConnectionSecretToRef")]
    names += [dig(manifest, "spec", "secretName")] if id.kind == "Certificate" else []
    return (name for name in names if isinstance(name, str))


def idle_services(view: ImpactView) -> Iterator[Notice]:
    """The Services that the plan leaves without a workload, or without a target port."""
    by_namespace: dict[str, list[ObjectId]] = {
        id.namespace: [] for id in view.changes if id.group_kind in POD_TEMPLATES or id.group_kind == SERVICE
    }
    for id in {**view.desired.graph.resources, **view.changes, **view.neighbours}:
        if id.namespace in by_namespace:
            by_namespace[id.namespace].append(id)
    for ids in by_namespace.values():
        yield from _in_one_namespace(view, ids)


def _in_one_namespace(view: ImpactView, ids: list[ObjectId]) -> Iterator[Notice]:
    workloads = [id for id in ids if id.group_kind in POD_TEMPLATES]
    before, after = (
        {id: pod_labels(id, manifest) for id in workloads if (manifest := side(id))}
        for side in (view.before, view.after)
    )
    by_label: dict[tuple[str, str], list[ObjectId]] = {}
    for id, labels in after.items():
        for key, value in labels.items():
            by_label.setdefault((key, str(value)), []).append(id)
    # An operator creates pods and sets labels that no manifest shows.
    may_have_operator = any(id.group_kind not in builtin_kinds().known for id in ids)
    label_keys = {key for labels in (*before.values(), *after.values()) for key in labels}

    def selector_of(service: Manifest | None) -> Manifest:
        selector = dig(service, "spec", "selector")
        if not isinstance(selector, dict) or dig(service, "spec", "type") == "ExternalName":
            return {}
        given = {key: text for key, text in selector.items() if key in label_keys or not _SET_ON_PODS.search(key)}
        return ({key: text for key, text in given.items() if key in label_keys} if may_have_operator else {}) or given

    for id in ids:
        if id.group_kind != SERVICE or not (selector := selector_of(view.after(id))):
            continue
        key, value = next(iter(selector.items()))
        old = selector_of(view.before(id))
        if selected := [id for id in by_label.get((key, str(value)), ()) if selects(selector, after[id])]:
            if id in view.written or not view.written.keys().isdisjoint(selected):
                yield from _lost_ports(view, id, selected)
        elif lost := next((workload for workload, labels in before.items() if selects(old, labels)), None):
            if old == selector or not may_have_operator:
                message = f"it is left selecting no workload, and selected {lost}"
                yield view.notice(_REASON, message, id, ("spec", "selector"), None if old != selector else lost)
        elif id in view.written and old != selector and not may_have_operator and id.namespace != "kube-system":
            where = "Git or the cluster" if view.desired.kinds.complete else "Git"
            yield view.notice(_REASON, f"it selects no workload in {where}", id, ("spec", "selector"))


def _lost_ports(view: ImpactView, service: ObjectId, selected: list[ObjectId]) -> Iterator[Notice]:
    def unmet(side: Callable[[ObjectId], Manifest | None]) -> set[str]:
        pods = (value_at(side(id), (*POD_TEMPLATES[id.group_kind], "spec")) for id in selected)
        lists = (dig(pod, key) for pod in pods for key in ("containers", "initContainers"))
        containers = (container for items in lists for container in mappings(items))
        names = [port.get("name") for container in containers for port in mappings(container.get("ports"))]
        wanted = (port.get("targetPort") for port in mappings(dig(side(service), "spec", "ports")))
        return {name for name in wanted if isinstance(name, str) and not name.isdecimal() and name not in names}

    for name in sorted(unmet(view.after) - unmet(view.before)):
        cause = None if service in view.written else next(id for id in selected if id in view.written)
        message = f"it targets the port {name}, which {selected[0]} lacks"
        yield view.notice(_REASON, message, service, ("spec", "ports"), cause)
