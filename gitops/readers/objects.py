"""The kinds of Flux and Argo CD, and readers for their fields. No schema has checked them, so any type may occur."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from typing import Any

from gitops.apps.spec import Selector, read_selector
from gitops.errors import Problem, SourceError
from gitops.model import Document, GroupKind, Manifest, ObjectId, dig, group_of
from gitops.reconcile.schema.identity import resolve
from gitops.reconcile.schema.kinds import builtin_kinds
from gitops.sources.settings import FieldError

KUSTOMIZATION: GroupKind = ("kustomize.toolkit.fluxcd.io", "Kustomization")
HELM_RELEASE: GroupKind = ("helm.toolkit.fluxcd.io", "HelmRelease")
RESOURCE_SET: GroupKind = ("fluxcd.controlplane.io", "ResourceSet")
INPUT_PROVIDER: GroupKind = ("fluxcd.controlplane.io", "ResourceSetInputProvider")
FLUX_INSTANCE: GroupKind = ("fluxcd.controlplane.io", "FluxInstance")
ARTIFACT_GENERATOR: GroupKind = ("source.extensions.fluxcd.io", "ArtifactGenerator")
APPLICATION: GroupKind = ("argoproj.io", "Application")
APPLICATION_SET: GroupKind = ("argoproj.io", "ApplicationSet")
APP_PROJECT: GroupKind = ("argoproj.io", "AppProject")
DEPLOYERS = frozenset({KUSTOMIZATION, HELM_RELEASE, RESOURCE_SET, APPLICATION, APPLICATION_SET})
SOURCE_GROUP = "source.toolkit.fluxcd.io"
FINALIZER = "resources-finalizer.argocd.argoproj.io"


class NotExpandedError(SourceError):
    reason = "NotExpanded"


def kind_of(manifest: Manifest) -> GroupKind:
    return group_of(manifest["apiVersion"]), manifest["kind"]


def is_source(kind: GroupKind) -> bool:
    """Whether the kind only supplies deployers with files or inputs."""
    return kind[0] == SOURCE_GROUP or kind in (ARTIFACT_GENERATOR, INPUT_PROVIDER)


def identity_problems(documents: Sequence[Document], namespace: str) -> list[Problem]:
    """Duplicate objects and unknown kinds."""
    return resolve(documents, builtin_kinds().with_crds(manifest for manifest, _ in documents), namespace)[1]


def dns_label(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")[:63].rstrip("-") or "unnamed"


def compact(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if value not in (None, "", [], {}, False)}


def pick(settings: Manifest, keys: Collection[str]) -> dict[str, Any]:
    return compact({key: settings.get(key) for key in keys})


def section(value: Any, *keys: str) -> dict[str, Any]:
    found = dig(value, *keys)
    return found if isinstance(found, dict) else {}


def strings(value: Any) -> list[str]:
    return [str(item) for item in value] if isinstance(value, list) else []


def as_text(value: Any) -> str:
    """A scalar as it was written, even if YAML parsed it as a number or a boolean."""
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def label_selector(settings: Manifest) -> Selector:
    try:
        return read_selector(settings, ("selector",))
    except FieldError as fault:
        raise NotExpandedError(str(fault)) from None


def app_name_of(id: ObjectId) -> str:
    return f"{id.kind}/{id.namespace}/{id.name}"
