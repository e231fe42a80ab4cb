"""References that this plan leaves pointing at nothing. Those that dangled before are not its doing."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache

from gitops.core.wording import nearest, suggestion
from gitops.model import CONFIG_MAP, PVC, SECRET, SERVICE, Manifest, Notice, ObjectId, dig
from gitops.reconcile.graph.references import ACCOUNT, Reference, references_of
from gitops.reconcile.impact.scene import Scene, keys_of
from gitops.reconcile.schema.kinds import builtin_kinds

REASON = "DanglingReference"
_ALWAYS_THERE = {(ACCOUNT, "default"), (CONFIG_MAP, "kube-root-ca.crt"), (SERVICE, "kubernetes")}
# These are usually put in place by other means than the repository that uses them.
_USUALLY_ELSEWHERE = frozenset({"imagePullSecrets", "tls", "roleRef"})


def dangling_references(scene: Scene) -> Iterator[Notice]:
    mentioned = cache(lambda: _names_that_controllers_read(scene))
    for id, references in scene.references.items():
        old = references_of(id, before) if id in scene.written and (before := scene.before(id)) else ()
        known = {(reference.target, reference.key) for reference in old}
        said = set()
        for reference in references:
            target = reference.target
            is_new = id in scene.written and (target, reference.key) not in known
            if reference.optional or not (is_new or target in scene.going or target in scene.written):
                continue
            message = _fault(scene, id, reference, is_new)
            is_provided = (
                message
                and target not in scene.desired.graph.resources
                and ((target.namespace, target.kind, target.name) in mentioned())
            )
            if message and not is_provided and message not in said:
                said.add(message)
                cause = scene.going.get(target) or (None if is_new else target)
                yield scene.notice(REASON, message, id, reference.field, cause)
    for id, edge in scene.desired.graph.strays:
        if edge.target in scene.going and edge.why == "depends-on":
            message = f"it depends on {edge.target}, which is removed"
            yield scene.notice(REASON, message, id, edge.field, scene.going[edge.target])
        elif id in scene.written and scene.observed.is_absent(edge.target):
            yield scene.notice(REASON, f"it needs {edge.target}, which is not in Git", id, edge.field)


def _fault(scene: Scene, id: ObjectId, reference: Reference, is_new: bool) -> str:
    target, key = reference.target, reference.key
    if (target.group_kind, target.name) in _ALWAYS_THERE:
        return ""
    if target in scene.going:
        return f"it still refers to {target}, which is removed"
    after = scene.after(target)
    if after is None:
        return _absence(scene, id, reference) if is_new else ""
    if not key or key in keys_of(after) or dig(after, "spec", "type") == "ExternalName":
        return ""
    part = f"the {'port' if target.group_kind == SERVICE else 'key'} {key} of {target}"
    if key in keys_of(scene.before(target) or after):
        return f"it still refers to {part}, which is removed"
    # An empty one is there for a controller to fill.
    if is_new and keys_of(after) and after.get("type") != "kubernetes.io/service-account-token":
        return f"it refers to {part}, which is missing.{suggestion(key, keys_of(after))}".removesuffix(".")
    return ""


def _absence(scene: Scene, id: ObjectId, reference: Reference) -> str:
    target = reference.target
    if scene.looked_up.get(target) is not None or target in scene.desired.graph.resources:
        return ""
    names = [other.name for other in scene.desired.graph.resources if other[:3] == target[:3]]
    near = suggestion(target.name, names)
    if scene.desired.kinds.complete:
        return f"it refers to {target}, which is in neither Git nor the cluster.{near}".removesuffix(".")
    is_expected_here = target.namespace == id.namespace != "" and _USUALLY_ELSEWHERE.isdisjoint(reference.field)
    if is_expected_here or nearest(target.name, names, 0.85):
        return f"it refers to {target}, which is not in Git, and so has to be in the cluster already.{near}".rstrip(".")
    return ""


def _names_that_controllers_read(scene: Scene) -> set[tuple[str, str, str]]:
    """What something in Git may bring into being: a Certificate's `secretName`, or a Secret named after its maker."""
    names: set[tuple[str, str, str]] = set()
    for id, manifest, _ in scene.desired.graph.resources.values():
        annotations = manifest["metadata"].get("annotations", {})
        made = [(SECRET, text) for key, text in annotations.items() if key.endswith("serving-cert-secret-name")]
        if any(key.startswith(("cert-manager.io/", "kubernetes.io/tls-acme")) for key in annotations):
            made += [
                (SECRET, reference.target.name) for reference in references_of(id, manifest) if "tls" in reference.field
            ]
        if id.group_kind not in builtin_kinds().known:
            kinds = [kind for kind in (SECRET, CONFIG_MAP, PVC) if kind[1] in id.kind]
            made += [(kind, id.name) for kind in kinds or ([SECRET] if id.kind == "OnePasswordItem" else [])]
            made += [(SECRET, name) for name in _secrets_written_by(id, manifest)]
        names.update((id.namespace, kind[1], name) for kind, name in made)
    return names


def _secrets_written_by(id: ObjectId, manifest: Manifest) -> Iterator[str]:
    places: list[tuple[str, ...]] = [
        ("target", "name"),
        ("destination", "name"),
        ("writeConnectionSecretToRef", "name"),
    ]
    places += [("secretName",)] if id.kind == "Certificate" else []
    return (name for steps in places if isinstance(name := dig(manifest, "spec", *steps), str))
