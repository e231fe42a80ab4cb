"""Finds the volume claims whose data may need a generated password, however each claim was created."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

from gitops.model import PVC, Manifest, ObjectId, dig, mappings
from gitops.reconcile.graph.references import POD_TEMPLATES, references_of
from gitops.reconcile.inventory import Inventory, InventoryEntry
from gitops.reconcile.object_meta import ObjectMeta
from gitops.reconcile.target import TargetReader, Unreadable

_RELEASE_KEYS = ("app.kubernetes.io/instance", "release", "meta.helm.sh/release-name")


def claims_of(
    target: TargetReader, inventory: Inventory, secret: InventoryEntry, namespace_objects: Iterable[ObjectMeta]
) -> list[ObjectId] | Unreadable:
    """The live claims of the Secret's release, in the Secret's namespace."""
    namespace, entries = secret.id.namespace, inventory.entries
    claims = target.find(PVC, namespace)
    if isinstance(claims, Unreadable) or not claims:
        return claims if isinstance(claims, Unreadable) else []
    workloads = target.read({entry.id: entry.api_version for entry in entries if entry.id.group_kind in POD_TEMPLATES})
    if failure := next((live for live in workloads.values() if isinstance(live, Unreadable)), None):
        return failure
    known = {entry.id for entry in entries} | {ObjectId(*PVC, namespace, name) for name in secret.claims}
    templates = []
    for id, live in ((id, live) for id, live in workloads.items() if isinstance(live, dict)):
        known |= {reference.target for reference in references_of(id, live)}
        for template in mappings(dig(live, "spec", "volumeClaimTemplates")):
            templates.append(re.compile(re.escape(f"{dig(template, 'metadata', 'name')}-{id.name}") + r"-\d+"))
    owned = _descendants({entry.uid for entry in entries}, {meta.uid: meta.owners for meta in namespace_objects})
    release = inventory.installation.name if inventory.installation else None

    def is_of_release(claim: Manifest) -> bool:
        meta = claim["metadata"]
        tags = {**(meta.get("annotations") or {}), **(meta.get("labels") or {})}
        is_labelled = release is not None and release in map(tags.get, _RELEASE_KEYS)
        is_from_template = any(template.fullmatch(meta["name"]) for template in templates)
        return ObjectId.of(claim) in known or is_from_template or is_labelled or meta["uid"] in owned

    return sorted(ObjectId.of(claim) for claim in claims if is_of_release(claim))


def _descendants(uids: set[str], owners: Mapping[str, tuple[str, ...]]) -> set[str]:
    while children := {uid for uid, its_owners in owners.items() if uid not in uids and uids.intersection(its_owners)}:
        uids |= children
    return uids
