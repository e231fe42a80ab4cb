"""The labels and annotations that say who owns an object, and what may be done to it."""

from __future__ import annotations

import json
import re
from contextlib import suppress

from gitops.core.fieldpath import Pattern, parse, with_leaves
from gitops.model import Manifest, ObjectId

FIELD_MANAGER = "gitops"
OWNER = "gitops/owner"
DEPENDS_ON = "gitops/depends-on"
KPT_DEPENDS_ON = "config.kubernetes.io/depends-on"
PRUNE = "gitops/prune"
REPLACE = "gitops/replace"
CREATE_ONLY = "gitops/create-only"
RESTART_ON_CHANGE = "gitops/restart-on-change"
GROUP = "gitops/group"
CLUSTER = "gitops/cluster"  # Only in what `render` prints.
INVENTORY_PROJECT, INVENTORY_ROLE = "gitops/project", "gitops/record"
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
TEMPLATE_GENERATION = "deprecated.daemonset.template.generation"
DEPLOYMENT_REVISION = "deployment.kubernetes.io/revision"
# Each holds a JSON list of paths: the fields with secret values, and those that a chart fills with random values.
HIDDEN, GENERATED = "gitops/hidden", "gitops/generated"
PRE_WAVE = "gitops/pre-wave"  # On an object that stands in for a hook of the same name: that hook's weight.
BOOKKEEPING = frozenset({OWNER, HIDDEN, GENERATED, PRE_WAVE, LAST_APPLIED, TEMPLATE_GENERATION, DEPLOYMENT_REVISION})

# The valid values of each annotation. None allows any value.
ANNOTATION_VALUES: dict[str, tuple[str, ...] | None] = {
    DEPENDS_ON: None,
    PRUNE: ("keep",),
    REPLACE: ("allow",),
    CREATE_ONLY: ("true", "false"),
    RESTART_ON_CHANGE: ("true", "false"),
}

_ARGO_OPTIONS, _KAPP_UPDATES = "argocd.argoproj.io/sync-options", "kapp.k14s.io/update-strategy"
_CREATE_ONLY = {CREATE_ONLY: "true", "kustomize.toolkit.fluxcd.io/ssa": "ifnotpresent", _KAPP_UPDATES: "skip"}
_REPLACE = {REPLACE: "allow", "kustomize.toolkit.fluxcd.io/force": "enabled", _KAPP_UPDATES: "fallback-on-replace"}
# Flux neither applies nor prunes an object that has one of these, whether in Git or on the cluster.
_HANDS_OFF = {"kustomize.toolkit.fluxcd.io/reconcile": "disabled", "kustomize.toolkit.fluxcd.io/ssa": "ignore"}
_KEEP = {
    PRUNE: "keep",
    _ARGO_OPTIONS: "prune=false",
    "kustomize.toolkit.fluxcd.io/prune": "disabled",
    "fluxcd.controlplane.io/prune": "disabled",
    "helm.sh/resource-policy": "keep",
    "kapp.k14s.io/delete-strategy": "orphan",
    "cli-utils.sigs.k8s.io/on-remove": "keep",
    **_HANDS_OFF,
}
OUTLIVES_APP = "Delete=false"
_DELETE_OPTIONS = (OUTLIVES_APP, "Prune=confirm", "Delete=confirm")


def owner_project(meta: Manifest, id: ObjectId) -> str:
    """The project in the owner annotation, or "" if there is none or it was copied from another object."""
    project, _, named = (meta.get("annotations") or {}).get(OWNER, "").partition(":")
    return str(project) if project and named == id.local else ""


def inventory_project(meta: Manifest) -> str:
    """The project whose inventory this ConfigMap stores, or ""."""
    labels = meta.get("labels")
    return str(labels.get(INVENTORY_PROJECT, "")) if labels and INVENTORY_ROLE in labels else ""


def with_owner(manifest: Manifest, project: str, id: ObjectId) -> Manifest:
    """The owner annotation also names the object, because controllers copy annotations to their children."""
    return with_annotation(manifest, OWNER, f"{project}:{id.local}")


def with_annotation(manifest: Manifest, key: str, text: str) -> Manifest:
    meta = manifest["metadata"]
    return {**manifest, "metadata": {**meta, "annotations": {**meta.get("annotations", {}), key: text}}}


def paths_in(manifest: Manifest | None, key: str) -> list[Pattern]:
    if manifest is None or not (text := annotation(manifest, key)):
        return []
    with suppress(ValueError, TypeError):
        return [parse(path) for path in json.loads(text)]
    return []


def dependency_words(manifest: Manifest) -> list[str]:
    """The kinds, namespaces and names in the annotations that declare dependencies."""
    return re.findall(r"[^\s,/]+", f"{annotation(manifest, DEPENDS_ON)} {annotation(manifest, KPT_DEPENDS_ON)}")


def without_generated(manifest: Manifest) -> Manifest:
    """Blanks the random values, which leaves what is the same in every render."""
    for path in paths_in(manifest, GENERATED):
        manifest = with_leaves(manifest, path, lambda _: "")
    return manifest


def is_kept(meta: Manifest) -> bool:
    """Whether an annotation or a label, ours or another tool's, forbids pruning the object."""
    return bool(_first_match(meta, _KEEP))


def keep_keys(tags: Manifest | None) -> list[str]:
    """The keys of the labels or annotations that protect the object from a delete."""
    options = [_ARGO_OPTIONS] if delete_option({"annotations": tags}) else []
    return [*_matching_keys(tags, _KEEP), *options]


def delete_option(meta: Manifest) -> str:
    """The sync option of Argo CD that makes a delete of the object need consent, or ""."""
    if _ARGO_OPTIONS not in (meta.get("annotations") or ()):
        return ""
    return next((option for option in _DELETE_OPTIONS if _first_match(meta, {_ARGO_OPTIONS: option.lower()})), "")


def hands_off_key(meta: Manifest) -> str:
    """The key of the label or annotation that forbids every write to the object, or ""."""
    return _first_match(meta, _HANDS_OFF)


def is_create_only(manifest: Manifest) -> bool:
    return bool(_first_match(manifest["metadata"], _CREATE_ONLY))


def allows_replace(manifest: Manifest) -> bool:
    meta = manifest["metadata"]
    is_forced_by_argo = all(_first_match(meta, {_ARGO_OPTIONS: option}) for option in ("force=true", "replace=true"))
    return is_forced_by_argo or bool(_first_match(meta, _REPLACE))


def _first_match(meta: Manifest, values: dict[str, str]) -> str:
    """It runs several times for every object, and few have any of the keys."""
    for tags in (meta.get("annotations"), meta.get("labels")):
        if tags and not values.keys().isdisjoint(tags) and (keys := _matching_keys(tags, values)):
            return keys[0]
    return ""


def _matching_keys(tags: Manifest | None, values: dict[str, str]) -> list[str]:
    if not tags or values.keys().isdisjoint(tags):
        return []
    return [key for key, value in values.items() if value in tags.get(key, "").lower().replace(" ", "").split(",")]


def annotation(manifest: Manifest, key: str) -> str:
    annotations = manifest["metadata"].get("annotations")
    return str(annotations.get(key, "")) if annotations else ""
