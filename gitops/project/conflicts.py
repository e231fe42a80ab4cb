"""What two Apps both claim: an object, a Helm release or a key in a bucket. Identical objects are no conflict."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import permutations
from typing import NamedTuple

from gitops.core.structs import replace
from gitops.errors import Problem
from gitops.model import InstanceKey, Location, ObjectId, Resource, same
from gitops.reconcile.instance import Instance
from gitops.reconcile.inventory import Inventory
from gitops.reconcile.releases import ReleaseId


class _Conflict(NamedTuple):
    key: InstanceKey
    problem: Problem


def conflicts_among(instances: Sequence[Instance]) -> dict[InstanceKey, list[Problem]]:
    """Each side of a conflict gets a problem, since neither is known to be right."""
    rendered = [instance for instance in instances if instance.state == "rendered"]
    found: dict[InstanceKey, dict[Problem, None]] = {}
    for key, problem in (*_objects(rendered), *_releases(rendered), *_bucket_keys(rendered)):
        found.setdefault(key, {})[problem] = None
    return {key: list(problems) for key, problems in found.items()}


def with_one_holder(instances: Sequence[Instance], recorded: Mapping[InstanceKey, Inventory]) -> list[Instance]:
    """Leaves each object with one instance: a rendered one, and of those the one whose inventory has it."""
    shared = {id: [instance for instance, _ in claims] for id, claims in _claims(instances).items() if claims[1:]}
    if not shared:
        return list(instances)
    listed = {(key, entry.id) for key, inventory in recorded.items() for entry in inventory.entries}
    holders = {
        id: min(claimants, key=lambda each: (each.state != "rendered", (each.key, id) not in listed))
        for id, claimants in shared.items()
    }
    result = []
    for instance in instances:
        resources = tuple(each for each in instance.resources if holders.get(each.id, instance) is instance)
        shared_with = {
            id: tuple(other.key.app for other in shared[id] if other is not instance)
            for id, _, _ in resources
            if id in shared
        }
        result.append(replace(instance, resources=resources, shared_with=shared_with))
    return result


def _claims(instances: Sequence[Instance]) -> dict[ObjectId, list[tuple[Instance, Resource]]]:
    claims: dict[ObjectId, list[tuple[Instance, Resource]]] = {}
    for instance in instances:
        for resource in instance.resources:
            claims.setdefault(resource.id, []).append((instance, resource))
    return claims


def _objects(instances: Sequence[Instance]) -> Iterator[_Conflict]:
    for id, claims in _claims(instances).items():
        for instance, resource in claims if claims[1:] else ():
            rivals = ((other, copy) for other, copy in claims if not same(copy.manifest, resource.manifest))
            if rival := next(rivals, None):
                message = f"{instance.key.title} claims it, and so does {rival[0].key.title}, at {rival[1].location}"
                yield _Conflict(instance.key, Problem("Duplicate", message, resource.location, id))


def _releases(instances: Sequence[Instance]) -> Iterator[_Conflict]:
    claims: dict[ReleaseId, dict[InstanceKey, str]] = {}
    for instance in instances:
        for release in instance.releases:
            if release.revision:
                claims.setdefault(release.id, {})[instance.key] = release.unit
    for id, units in claims.items():
        for key, other in permutations(units, 2):
            message = f"{key.title} claims {id.title}, and so does {other.title}. Give one another releaseName."
            yield _Conflict(key, Problem("Duplicate", message, Location(units[key], 1)))


def _bucket_keys(instances: Sequence[Instance]) -> Iterator[_Conflict]:
    assets = [instance for instance in instances if instance.payload]
    keys = {asset.key: asset.payload.keys for asset in assets} if assets[1:] else {}
    for asset, other in permutations(assets, 2):
        if shared := keys[asset.key] & keys[other.key]:
            _, bucket, name = min(shared)
            message = f"{asset.key.title} claims the key {name} of the bucket {bucket}, and so does {other.key.title}"
            location = next((resource.location for resource in asset.resources), None)
            yield _Conflict(asset.key, Problem("Duplicate", message, location))
