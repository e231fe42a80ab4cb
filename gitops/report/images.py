"""The container images that a plan changes."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from gitops.core.fieldpath import Steps, value_at
from gitops.core.masking import MASK, masked
from gitops.model import ObjectId
from gitops.reconcile.changes import Change, Plan

_WHOLE = re.compile(r"(^|\.)(image|imageName|image\.reference)$")
# Charts and operators often spell an image as a mapping.
_PART = re.compile(r"[iI]mage\.(registry|repository|tag|digest)$")
_DEPLOYERS = ("HelmRelease", "Application")


class ImageChange(NamedTuple):
    old: str
    new: str
    ids: list[ObjectId]


def image_changes(plan: Plan) -> list[ImageChange]:
    """The values of a release count only if its own objects could not be compared."""
    rendered = {(change.entry, change.instance.app.partition("#")[0]) for change in plan.changes}
    found: dict[tuple[str, str], dict[ObjectId, None]] = {}
    for change in plan.changes:
        id = change.id
        if id.kind not in _DEPLOYERS or (change.entry, f"{id.kind}/{id.namespace}/{id.name}") not in rendered:
            for old, new in _images(change):
                found.setdefault((old, new), {})[id] = None
    return [ImageChange(old, new, list(ids)) for (old, new), ids in found.items() if MASK not in old + new]


def _images(change: Change) -> Iterator[tuple[str, str]]:
    parts: dict[Steps, dict[str, Any]] = {}
    for field in (field for field in change.fields if not field.sensitive and change.id.kind != "ConfigMap"):
        if field.old is None or field.new is None:
            continue
        if _WHOLE.search(field.path) and isinstance(field.old, str) and isinstance(field.new, str):
            yield field.old, field.new
        elif part := _PART.search(field.path):
            parts.setdefault(field.steps[:-1], {})[part[1]] = field.old
    for steps, old in parts.items():
        new = value_at(masked(change.write.manifest), steps) if change.write else None
        if isinstance(new, dict) and new.get("repository"):
            yield _reference(new | old), _reference(new)


def _reference(image: dict[str, Any]) -> str:
    name = "/".join(str(image[key]) for key in ("registry", "repository") if image.get(key))
    return name + "".join(f"{sign}{image[key]}" for sign, key in ((":", "tag"), ("@", "digest")) if image.get(key))
