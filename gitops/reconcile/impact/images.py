"""The container images that a plan changes."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from gitops.core.fieldpath import Steps, value_at
from gitops.core.masking import masked
from gitops.core.secret_text import MASK
from gitops.core.versions import SMALL_BUMPS, bump_between, describe_step
from gitops.model import ObjectId
from gitops.reconcile.changes import Change, Plan
from gitops.reconcile.diff.fields import FieldChange

_REFERENCE = re.compile(r"(^|\.)(image|imageName|image\.reference)$")
# Charts and operators often split an image into several fields.
_COMPONENT = re.compile(r"[iI]mage\.(registry|repository|tag|digest)$")
_BUMPED = re.compile(r"(?i)(^|\.)(image(Name|\.reference)?|\w*image\.?(tag|digest))$")
_PARTS = re.compile(r"([\w.:/-]+?)(?::(\w[\w.-]*))?(?:@(\w+:[a-f\d]{32,}))?")
_DEPLOYERS = ("HelmRelease", "Application")


class ImageChange(NamedTuple):
    old: str
    new: str
    ids: list[ObjectId]


def image_changes(plan: Plan) -> list[ImageChange]:
    """The values of a HelmRelease or Application count only if none of its rendered objects changes."""
    rendered = {(change.entry, change.instance.app.partition("#")[0]) for change in plan.changes}
    found: dict[tuple[str, str], dict[ObjectId, None]] = {}
    for change in plan.changes:
        id = change.id
        if id.kind not in _DEPLOYERS or (change.entry, f"{id.kind}/{id.namespace}/{id.name}") not in rendered:
            for old, new in _images(change):
                found.setdefault((old, new), {})[id] = None
    return [ImageChange(old, new, list(ids)) for (old, new), ids in found.items() if MASK not in old + new]


def image_concern(old: str, new: str) -> str:
    """Why a person should look at this change of an image. Empty for a small step forward."""
    before, after = _PARTS.fullmatch(old), _PARTS.fullmatch(new)
    if not (before and after):
        return f"the image {old} becomes {new}"
    if before[1] != after[1]:
        return f"the image {before[1]} becomes {after[1]}"
    name, old_tag, new_tag = after[1].rpartition("/")[2], before[2] or "latest", after[2] or "latest"
    if before[3] and not after[3]:
        return f"the image {name} loses its digest"
    bump = bump_between(old_tag, new_tag)
    if old_tag != new_tag:
        return "" if bump in SMALL_BUMPS else f"the image {name} {describe_step(bump, old_tag, new_tag)}"
    is_unversioned = before[3] and not re.search(r"\d", new_tag)
    return f"the image {name} gets a new digest, and its tag names no version" if is_unversioned else ""


def is_image_field(field: FieldChange) -> bool:
    return bool(_REFERENCE.search(field.path) or _COMPONENT.search(field.path))


def is_small_image_bump(field: FieldChange) -> bool:
    """For a whole reference, or for the tag or the digest of one that is split into fields."""
    if field.sensitive or field.old is None or field.new is None or not _BUMPED.search(field.path):
        return False
    key = str(field.steps[-1]).lower()
    start = "image:1@" if key.endswith("digest") else "image:" if key.endswith("tag") else ""
    return not image_concern(f"{start}{field.old}", f"{start}{field.new}")


def _images(change: Change) -> Iterator[tuple[str, str]]:
    old_components: dict[Steps, dict[str, Any]] = {}  # By the path of the mapping that holds them.
    for field in change.fields:
        if field.sensitive or field.old is None or field.new is None or change.id.kind == "ConfigMap":
            continue
        if _REFERENCE.search(field.path) and isinstance(field.old, str) and isinstance(field.new, str):
            yield field.old, field.new
        elif component := _COMPONENT.search(field.path):
            old_components.setdefault(field.steps[:-1], {})[component[1]] = field.old
    manifest = masked(change.write.manifest) if change.write and old_components else {}
    for steps, old in old_components.items():
        new = value_at(manifest, steps)
        if isinstance(new, dict) and new.get("repository"):
            yield _reference(new | old), _reference(new)


def _reference(image: dict[str, Any]) -> str:
    name = "/".join(str(image[key]) for key in ("registry", "repository") if image.get(key))
    return name + "".join(f"{sign}{image[key]}" for sign, key in ((":", "tag"), ("@", "digest")) if image.get(key))
