"""The labels and annotations that say whose an object is, and what may be done to it."""

from __future__ import annotations

import json
from contextlib import suppress

from gitops.core.fieldpath import Pattern, parse, with_leaves
from gitops.model import Manifest, ObjectId

FIELD_MANAGER = "gitops"
OWNER = "gitops/owner"
DEPENDS_ON = "gitops/depends-on"
PRUNE = "gitops/prune"
REPLACE = "gitops/replace"
CREATE_ONLY = "gitops/create-only"
RESTART_ON_CHANGE = "gitops/restart-on-change"
GROUP = "gitops/group"
CLUSTER = "gitops/cluster"  # Only in what `render` prints.
RECORD_PROJECT, RECORD_ROLE = "gitops/project", "gitops/record"
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
TEMPLATE_GENERATION = "deprecated.daemonset.template.generation"
DEPLOYMENT_REVISION = "deployment.kubernetes.io/revision"
# Lists of paths, in JSON: of fields that hold a secret value, and of those that a chart fills at random.
HIDDEN, GENERATED = "gitops/hidden", "gitops/generated"
BOOKKEEPING = frozenset({OWNER, HIDDEN, GENERATED, LAST_APPLIED, TEMPLATE_GENERATION, DEPLOYMENT_REVISION})

# None admits any value.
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
_KEEP = {
    PRUNE: "keep",
    _ARGO_OPTIONS: "prune=false",
    "kustomize.toolkit.fluxcd.io/prune": "disabled",
    "helm.sh/resource-policy": "keep",
    "kapp.k14s.io/delete-strategy": "orphan",
    "cli-utils.sigs.k8s.io/on-remove": "keep",
}


def mark(project: str, id: ObjectId) -> str:
    """The mark names the object too, because controllers copy annotations to their children."""
    return f"{project}:{id.local}"


def marked_project(meta: Manifest, id: ObjectId) -> str:
    project, _, named = (meta.get("annotations") or {}).get(OWNER, "").partition(":")
    return str(project) if project and named == id.local else ""


def project_recorded_in(meta: Manifest) -> str:
    labels = meta.get("labels")
    return str(labels.get(RECORD_PROJECT, "")) if labels and RECORD_ROLE in labels else ""


def with_mark(manifest: Manifest, project: str, id: ObjectId) -> Manifest:
    return with_annotation(manifest, OWNER, mark(project, id))


def with_annotation(manifest: Manifest, key: str, text: str) -> Manifest:
    meta = manifest["metadata"]
    return {**manifest, "metadata": {**meta, "annotations": {**meta.get("annotations", {}), key: text}}}


def paths_in(manifest: Manifest | None, key: str) -> list[Pattern]:
    if manifest is None or not (text := annotation(manifest, key)):
        return []
    with suppress(ValueError, TypeError):
        return [parse(path) for path in json.loads(text)]
    return []


def without_generated(manifest: Manifest) -> Manifest:
    """What is the same each time that it is rendered."""
    for path in paths_in(manifest, GENERATED):
        manifest = with_leaves(manifest, path, lambda _: "")
    return manifest


def is_kept(meta: Manifest) -> bool:
    """Whether this tool or another was told never to prune the object."""
    return bool(keep_marks(meta.get("annotations")) or keep_marks(meta.get("labels")))


def keep_marks(tags: Manifest | None) -> list[str]:
    return _marks_among(tags, _KEEP)


def is_create_only(manifest: Manifest) -> bool:
    return _says(manifest, _CREATE_ONLY)


def allows_replace(manifest: Manifest) -> bool:
    return _says(manifest, _REPLACE) or all(
        _says(manifest, {_ARGO_OPTIONS: word}) for word in ("force=true", "replace=true")
    )


def _says(manifest: Manifest, words: dict[str, str]) -> bool:
    return bool(
        _marks_among(manifest["metadata"].get("annotations"), words)
        or _marks_among(manifest["metadata"].get("labels"), words)
    )


def _marks_among(tags: Manifest | None, words: dict[str, str]) -> list[str]:
    if not tags or words.keys().isdisjoint(tags):
        return []
    return [key for key, word in words.items() if word in tags.get(key, "").lower().replace(" ", "").split(",")]


def annotation(manifest: Manifest, key: str) -> str:
    annotations = manifest["metadata"].get("annotations")
    return str(annotations.get(key, "")) if annotations else ""
