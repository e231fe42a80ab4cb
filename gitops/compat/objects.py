"""The kinds of Flux and Argo CD, and tolerant readers for them: no schema has checked these objects."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Any

from gitops.errors import SourceError
from gitops.model import GroupKind, Manifest, group_of

KUSTOMIZATION: GroupKind = ("kustomize.toolkit.fluxcd.io", "Kustomization")
HELM_RELEASE: GroupKind = ("helm.toolkit.fluxcd.io", "HelmRelease")
RESOURCE_SET: GroupKind = ("fluxcd.controlplane.io", "ResourceSet")
INPUT_PROVIDER: GroupKind = ("fluxcd.controlplane.io", "ResourceSetInputProvider")
FLUX_INSTANCE: GroupKind = ("fluxcd.controlplane.io", "FluxInstance")
ARTIFACT_GENERATOR: GroupKind = ("source.extensions.fluxcd.io", "ArtifactGenerator")
APPLICATION: GroupKind = ("argoproj.io", "Application")
APPLICATION_SET: GroupKind = ("argoproj.io", "ApplicationSet")
DEPLOYERS = frozenset({KUSTOMIZATION, HELM_RELEASE, RESOURCE_SET, APPLICATION, APPLICATION_SET})
SOURCES = "source.toolkit.fluxcd.io"
FINALIZER = "resources-finalizer.argocd.argoproj.io"


class Unfollowable(SourceError):
    reason = "NotExpanded"


def kind_of(manifest: Manifest) -> GroupKind:
    return group_of(manifest["apiVersion"]), manifest["kind"]


def is_source(kind: GroupKind) -> bool:
    """Whether it only supplies deployers with files or inputs."""
    return kind[0] == SOURCES or kind in (ARTIFACT_GENERATOR, INPUT_PROVIDER)


def label_of(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")[:63].rstrip("-") or "unnamed"


def given(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if value not in (None, "", [], {}, False)}


def picked(source: Any, keys: Collection[str]) -> dict[str, Any]:
    return given({key: source.get(key) for key in keys}) if isinstance(source, dict) else {}


def section(holder: Any, *keys: str) -> dict[str, Any]:
    for key in keys:
        holder = holder.get(key) if isinstance(holder, dict) else None
    return holder if isinstance(holder, dict) else {}


def texts(value: Any) -> list[str]:
    return [str(item) for item in value] if isinstance(value, list) else []


def as_text(value: Any) -> str:
    """A scalar as it was written, where YAML has made a number or a boolean of it."""
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
