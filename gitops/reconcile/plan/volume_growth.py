"""Finds out whether a StatefulSet's only immutable change is larger volumes, and which claims have to grow."""

from __future__ import annotations

import re
from copy import deepcopy
from decimal import Decimal

from gitops.model import PVC, STATEFUL_SET, STORAGE_CLASS, Manifest, ObjectId, dig, mappings, same
from gitops.reconcile.changes import VolumeGrowth
from gitops.reconcile.schema.canonical import canonical, parse_quantity
from gitops.reconcile.target import Preview, TargetReader, Unreadable


def volume_growth(target: TargetReader, preview: Preview) -> VolumeGrowth | None:
    id = preview.write.id
    if id.group_kind != STATEFUL_SET or preview.immutable != ("spec.volumeClaimTemplates",) or preview.refusal:
        return None
    if not (sizes := _grown_sizes(preview)):
        return None
    if isinstance(claims := target.find(PVC, id.namespace), Unreadable):
        return VolumeGrowth(obstacle=f"its claims cannot be read: {claims.why}")
    smaller = [
        (claim, size)
        for claim in claims
        for name, size in sizes.items()
        if re.fullmatch(rf"{re.escape(name)}-{re.escape(id.name)}-\d+", claim["metadata"]["name"])
        and _bytes(_size(claim)) < _bytes(size)
    ]
    # The server refuses to resize a claim that is not bound. It has no volume yet, so there is nothing to grow.
    bound = [(claim, size) for claim, size in smaller if dig(claim, "status", "phase") == "Bound"]
    unbound = tuple(ObjectId.of(claim) for claim, _ in smaller if dig(claim, "status", "phase") != "Bound")
    for name in sorted({str(dig(claim, "spec", "storageClassName") or "") for claim, _ in bound}):
        storage_class = ObjectId(*STORAGE_CLASS, "", name)
        found = target.read({storage_class: ""})[storage_class] if name else None
        # If the class cannot be read, the server decides. It refuses the resize before anything is deleted.
        if not isinstance(found, Unreadable) and not dig(found, "allowVolumeExpansion"):
            return VolumeGrowth(
                obstacle=f"{storage_class if name else 'a claim with no class'} does not allow expansion"
            )
    return VolumeGrowth({ObjectId.of(claim): size for claim, size in bound}, unbound)


def with_live_sizes(manifest: Manifest, live: Manifest) -> Manifest | None:
    """The StatefulSet with each claim template as large as the live one. None if none is smaller."""
    sizes = {dig(each, "metadata", "name"): _size(each) for each in mappings(dig(live, "spec", "volumeClaimTemplates"))}
    grown = deepcopy(manifest)
    for template in mappings(dig(grown, "spec", "volumeClaimTemplates")):
        size = sizes.get(dig(template, "metadata", "name"), "0")
        if 0 < _bytes(_size(template)) < _bytes(size):
            template["spec"]["resources"]["requests"]["storage"] = size
    return None if grown == manifest else grown


def _grown_sizes(preview: Preview) -> dict[str, str]:
    """The new size of each template that grows. Empty if a template shrinks, or changes in any other way."""
    old, new = (
        mappings(dig(canonical(side, preview.write.schema, defaults=True), "spec", "volumeClaimTemplates"))
        for side in (preview.before, preview.after)
    )
    if not same(list(map(_without_size, old)), list(map(_without_size, new))):
        return {}
    pairs = [(_bytes(_size(before)), after) for before, after in zip(old, new, strict=True)]
    if any(_bytes(_size(after)) < size for size, after in pairs):
        return {}
    return {str(dig(after, "metadata", "name")): _size(after) for size, after in pairs if _bytes(_size(after)) > size}


def _size(claim: Manifest) -> str:
    return str(dig(claim, "spec", "resources", "requests", "storage"))


def _bytes(size: str) -> Decimal:
    return parse_quantity(size) or Decimal(0)


def _without_size(template: Manifest) -> Manifest:
    copy = deepcopy(template)
    if isinstance(resources := dig(copy, "spec", "resources"), dict):
        resources["requests"] = None
    return copy
