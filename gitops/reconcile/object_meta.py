"""A summary of a live object's metadata: enough to plan with, and small enough to keep for every object."""

from __future__ import annotations

from hashlib import blake2b
from typing import NamedTuple

import msgspec

from gitops.core import hooks, metadata
from gitops.core.fieldpath import show
from gitops.model import GroupKind, Manifest, ObjectId, dig, encode, mappings
from gitops.reconcile.diff.managed_fields import FieldSet, fields_of, is_ours, is_restored, owned_by
from gitops.reconcile.graph.references import POD_TEMPLATES
from gitops.reconcile.releases import MANAGED_BY, RELEASE_NAME, RELEASE_NAMESPACE

_FLUX: dict[str, GroupKind] = {
    "kustomize.toolkit.fluxcd.io": ("kustomize.toolkit.fluxcd.io", "Kustomization"),
    "helm.toolkit.fluxcd.io": ("helm.toolkit.fluxcd.io", "HelmRelease"),
}
APPLICATION: GroupKind = ("argoproj.io", "Application")
_TRACKING_ID = "argocd.argoproj.io/tracking-id"
KAPP_APP = "kapp.k14s.io/app"

TOOL_LABELS = (*(f"{group}/{key}" for group in _FLUX for key in ("name", "namespace")), KAPP_APP)
TOOL_ANNOTATIONS = (_TRACKING_ID, RELEASE_NAME, RELEASE_NAMESPACE)
_TOOL_KEYS = frozenset({*TOOL_LABELS, *TOOL_ANNOTATIONS, "app.kubernetes.io/instance"})
_OUR_ANNOTATIONS = (metadata.OWNER, metadata.HIDDEN, metadata.GENERATED, metadata.PRE_WAVE)
_MARK_PATHS = frozenset(
    {
        *(show(("metadata", "labels", key)) for key in (*TOOL_LABELS, MANAGED_BY, metadata.GROUP)),
        *(
            show(("metadata", "annotations", key))
            for key in (*TOOL_ANNOTATIONS, *_OUR_ANNOTATIONS, metadata.LAST_APPLIED)
        ),
    }
)
_INSTANCE_PATH = show(("metadata", "labels", "app.kubernetes.io/instance"))


class OtherTool(NamedTuple):
    description: str
    # The Flux or Argo CD object that would revert our changes. Argo CD does not always give its namespace.
    controller: ObjectId | None = None


class ObjectMeta(NamedTuple):
    id: ObjectId
    uid: str
    version: str
    fingerprint: str  # Changes whenever anything but the status does.
    project: str  # From the owner annotation.
    tool: OtherTool | None  # Another tool that manages it.
    kept: bool  # An annotation or a label forbids pruning it.
    owners: tuple[str, ...]  # UIDs.
    controller: str  # `Kind/name` of the owner that controls it.
    finalizers: tuple[str, ...]
    deleting: bool
    is_generated: bool  # It is a Secret with a chart's random values, so Git cannot restore it.
    follows: ObjectId | None = None  # A built-in controller deletes it with this object, which is not its owner.
    is_helm_hook: bool = False
    is_argo_hook: bool = False
    delete_option: str = ""  # Argo CD's sync option that asks for consent to a delete.
    hands_off: str = ""  # The key of Flux's label or annotation that forbids every write.
    our_fields: bytes = b""  # The set of fields that we manage, as JSON.
    template_edits: tuple[tuple[str, FieldSet], ...] = ()  # Each other manager's fields in its pod template.


def summarise(meta: Manifest, id: ObjectId, fingerprint: str = "") -> ObjectMeta:
    owners = meta.get("ownerReferences") or ()
    entries = meta.get("managedFields") or ()
    is_kept = metadata.is_kept(meta)
    our_fields, template_edits = b"", []
    for entry in entries:
        if is_ours(entry):
            our_fields = msgspec.json.encode(owned_by(entry))
        elif not entry.get("subresource") and (fields := _in_pod_template(entry, id)):
            template_edits.append((str(entry.get("manager")), fields))
    return ObjectMeta(
        id,
        meta.get("uid", ""),
        meta.get("resourceVersion", ""),
        fingerprint or _fingerprint(meta),
        metadata.owner_project(meta, id) or metadata.inventory_project(meta),
        _managing_tool(meta, id),
        is_kept,
        tuple(owner.get("uid", "") for owner in owners),
        next((f"{owner['kind']}/{owner['name']}" for owner in owners if owner.get("controller")), ""),
        tuple(meta.get("finalizers") or ()),
        "deletionTimestamp" in meta,
        id.kind == "Secret" and metadata.GENERATED in (meta.get("annotations") or ()),
        _deleted_with(meta, id) if id.kind in ("Endpoints", "Secret") and not id.group else None,
        hooks.HELM in (meta.get("annotations") or ()),
        hooks.ARGO in (meta.get("annotations") or ()),
        metadata.delete_option(meta),
        metadata.hands_off_key(meta) if is_kept else "",
        our_fields,
        tuple(template_edits),
    )


def _in_pod_template(entry: Manifest, id: ObjectId) -> FieldSet:
    keys = [f"f:{name}" for name in POD_TEMPLATES.get(id.group_kind, ())]
    if not keys or is_restored(entry) or not (fields := dig(owned_by(entry), *keys)):
        return {}
    for key in reversed(keys):
        fields = {key: fields}
    return dict(fields)


def _deleted_with(meta: Manifest, id: ObjectId) -> ObjectId | None:
    if id.kind == "Endpoints":
        return id._replace(kind="Service")
    account = (meta.get("annotations") or {}).get("kubernetes.io/service-account.name")
    return id._replace(kind="ServiceAccount", name=account) if account else None


def _fingerprint(meta: Manifest) -> str:
    # Labels and annotations do not change `generation`, and the times in `managedFields` are only to the second.
    # The UID salts the hash, because an annotation may hold a copy of a Secret.
    annotations = meta.get("annotations") or {}
    if metadata.DEPLOYMENT_REVISION in annotations:
        annotations = {key: text for key, text in annotations.items() if key != metadata.DEPLOYMENT_REVISION}
    content = (
        meta.get("uid", ""),
        meta.get("generation") or meta.get("resourceVersion"),
        meta.get("labels"),
        annotations,
        meta.get("ownerReferences"),
        [entry for entry in meta.get("managedFields") or () if entry.get("subresource") != "status"],
    )
    return blake2b(encode(content), digest_size=8).hexdigest()


def _managing_tool(meta: Manifest, id: ObjectId) -> OtherTool | None:
    labels, annotations = meta.get("labels") or {}, meta.get("annotations") or {}
    if _TOOL_KEYS.isdisjoint(labels) and _TOOL_KEYS.isdisjoint(annotations):
        return None
    instance = labels.get("app.kubernetes.io/instance", "")
    # Ignore the labels and annotations that we applied ourselves, as happens with an exported manifest.
    entries = mappings(meta.get("managedFields"))
    ours = fields_of(filter(is_ours, entries)).get("f:metadata", {})
    labels = {key: text for key, text in labels.items() if f"f:{key}" not in ours.get("f:labels", ())}
    annotations = {key: text for key, text in annotations.items() if f"f:{key}" not in ours.get("f:annotations", ())}

    for group, kind in _FLUX.items():
        if name := labels.get(f"{group}/name"):
            controller = ObjectId(*kind, labels.get(f"{group}/namespace", ""), name)
            return OtherTool(f"Flux, through {controller}", controller)
    application = ""
    if _TRACKING_ID in annotations:
        name, _, tracked = annotations[_TRACKING_ID].partition(":")
        # The tracking ID names its object, which tells it apart from a copy on a child.
        if not tracked or (tracked.startswith(f"{id.group}/{id.kind}:") and tracked.endswith(f"/{id.name}")):
            application = name
    elif synced := [entry for entry in entries if str(entry.get("manager")).startswith("argocd")]:
        # A chart sets this label too. It is Argo CD's as well if that has written since we did.
        applied_at = max((str(entry.get("time")) for entry in entries if is_ours(entry)), default="")
        is_newer = any(str(entry.get("time")) > applied_at and not entry.get("subresource") for entry in synced)
        application = instance if is_newer else labels.get("app.kubernetes.io/instance", "")
    if application:
        namespace, _, name = application.rpartition("_")
        return OtherTool(f"Argo CD, through the Application {name}", ObjectId(*APPLICATION, namespace, name))
    # We set Helm's annotations too. After a restore from a backup, `managedFields` no longer says so.
    was_set_by_helm = any(str(entry.get("manager")).startswith("helm") for entry in entries)
    if RELEASE_NAME in annotations and (was_set_by_helm or not metadata.owner_project(meta, id)):
        return OtherTool(f"Helm, as the release {annotations[RELEASE_NAME]}")
    return OtherTool(f"kapp, as the app {labels[KAPP_APP]}") if KAPP_APP in labels else None


def is_ownership_mark(path: str, tool: OtherTool | None) -> bool:
    """Whether a field only says which tool manages its object. Argo CD may use the usual instance label for that."""
    is_argo = tool and tool.controller and tool.controller.group_kind == APPLICATION
    return path in _MARK_PATHS or bool(is_argo and path == _INSTANCE_PATH)
