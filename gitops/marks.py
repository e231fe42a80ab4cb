"""The labels and annotations that say whose an object is, and what may be done to it."""

from __future__ import annotations

from gitops.model import Manifest, ObjectId

FIELD_MANAGER = "gitops"
OWNER = "gitops/owner"
DEPENDS_ON = "gitops/depends-on"
PRUNE = "gitops/prune"
REPLACE = "gitops/replace"
CREATE_ONLY = "gitops/create-only"
RESTART_ON_CHANGE = "gitops/restart-on-change"
RECORD_PROJECT, RECORD_ROLE = "gitops/project", "gitops/record"
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
TEMPLATE_GENERATION = "deprecated.daemonset.template.generation"
DEPLOYMENT_REVISION = "deployment.kubernetes.io/revision"

# None admits any value.
ANNOTATION_VALUES: dict[str, tuple[str, ...] | None] = {
    DEPENDS_ON: None,
    PRUNE: ("keep",),
    REPLACE: ("allow",),
    CREATE_ONLY: ("true", "false"),
    RESTART_ON_CHANGE: ("true", "false"),
}

_KEEP = {
    PRUNE: "keep",
    "argocd.argoproj.io/sync-options": "prune=false",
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
    meta = manifest["metadata"]
    return {**manifest, "metadata": {**meta, "annotations": {**meta.get("annotations", {}), OWNER: mark(project, id)}}}


def is_kept(meta: Manifest) -> bool:
    """Whether this tool or another was told never to prune the object."""
    for tags in (meta.get("annotations"), meta.get("labels")):
        if tags and not _KEEP.keys().isdisjoint(tags):
            for key, word in _KEEP.items():
                if word in tags.get(key, "").lower().replace(" ", "").split(","):
                    return True
    return False


def keep_marks(tags: Manifest) -> list[str]:
    return [key for key in _KEEP if key in tags and is_kept({"labels": {key: tags[key]}})]


def is_create_only(manifest: Manifest) -> bool:
    return annotation(manifest, CREATE_ONLY) == "true"


def allows_replace(manifest: Manifest) -> bool:
    return annotation(manifest, REPLACE) == "allow"


def annotation(manifest: Manifest, key: str) -> str:
    annotations = manifest["metadata"].get("annotations")
    return str(annotations.get(key, "")) if annotations else ""
