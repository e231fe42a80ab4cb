"""The objects that point at something to deploy, and what each is turned into."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Any

from msgspec import Struct

from gitops.errors import SourceError
from gitops.model import GroupKind, Manifest, ObjectId, group_of

KUSTOMIZATION: GroupKind = ("kustomize.toolkit.fluxcd.io", "Kustomization")
HELM_RELEASE: GroupKind = ("helm.toolkit.fluxcd.io", "HelmRelease")
APPLICATION: GroupKind = ("argoproj.io", "Application")
APPLICATION_SET: GroupKind = ("argoproj.io", "ApplicationSet")
POINTERS = frozenset({KUSTOMIZATION, HELM_RELEASE, APPLICATION, APPLICATION_SET})
FINALIZER = "resources-finalizer.argocd.argoproj.io"
SOURCES = "source.toolkit.fluxcd.io"


class Unfollowable(SourceError):
    reason = "NotExpanded"


class Step(Struct):
    """One App's worth of a pointer."""

    spec: dict[str, Any]  # Of the App.
    destination: str = ""  # Empty for the cluster that the pointer is on.
    prunes: bool = True
    cascades: bool = True  # Whether its objects go when the pointer does.
    after: list[ObjectId] = []  # The pointers that it depends on.
    lost: list[str] = []  # What it says, that an App cannot.
    uses: list[ObjectId] = []  # The source objects that it stands for too.


def kind_of(manifest: Manifest) -> GroupKind:
    return group_of(manifest["apiVersion"]), manifest["kind"]


def label_of(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")[:63].rstrip("-") or "unnamed"


def given(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if value not in (None, "", [], {}, False)}


def picked(source: Any, keys: Collection[str]) -> dict[str, Any]:
    return given({key: source.get(key) for key in keys}) if isinstance(source, dict) else {}


def section(holder: Any, *keys: str) -> dict[str, Any]:
    """These objects are checked by their own controllers, and here may have any shape."""
    for key in keys:
        holder = holder.get(key) if isinstance(holder, dict) else None
    return holder if isinstance(holder, dict) else {}


def texts(value: Any) -> list[str]:
    return [str(one) for one in value] if isinstance(value, list) else []
