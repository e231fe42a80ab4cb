"""What two Apps both claim: an object, a Helm release or a key in a bucket. Identical objects are no conflict."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import permutations
from typing import NamedTuple

from gitops.core.hooks import hook_of
from gitops.core.metadata import GROUP
from gitops.core.structs import replace
from gitops.errors import Problem
from gitops.model import InstanceKey, Location, Manifest, ObjectId, Resource, same
from gitops.reconcile.instance import Instance
from gitops.reconcile.inventory import Inventory
from gitops.reconcile.releases import MANAGED_BY, RELEASE_NAME, RELEASE_NAMESPACE, ReleaseId

# Of the instances that have the same object, the greatest holds it.
Precedence = Callable[[Instance], tuple[bool, ...]]
_MARKS = frozenset({GROUP, MANAGED_BY, RELEASE_NAME, RELEASE_NAMESPACE})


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


def with_one_holder(
    instances: Sequence[Instance], recorded: Mapping[InstanceKey, Inventory], precedence: Precedence
) -> list[Instance]:
    """Leaves each object with one rendered instance, if possible the one that the others depend on or that had it."""
    shared = {id: claims for id, claims in _claims(instances).items() if claims[1:]}
    if not shared:
        return list(instances)
    listed = {(key, entry.id) for key, inventory in recorded.items() for entry in inventory.entries}
    upstream = _upstream_apps(instances)

    def rank(id: ObjectId, each: Instance) -> tuple[object, ...]:
        return each.state == "rendered", precedence(each), -len(upstream[each.key.app]), (each.key, id) in listed

    holders = {id: max((each for each, _ in claims), key=partial(rank, id)) for id, claims in shared.items()}
    # The copies may name different groups and releases. Which is applied must not depend on `--only`.
    copies = {id: max(claims, key=lambda claim: claim[0].state == "rendered")[1] for id, claims in shared.items()}
    result = []
    for instance in instances:
        held = [each for each in instance.resources if holders.get(each.id, instance) is instance]
        resources = tuple(each._replace(manifest=copies.get(each.id, each).manifest) for each in held)
        shared_with = {
            id: tuple(other.key.app for other, _ in shared[id] if other is not instance)
            for id, _, _ in resources
            if id in shared
        }
        given = (id for id, _, _ in instance.resources if holders.get(id, instance) is not instance)
        held_by_others = {id: instance.key.app not in upstream[holders[id].key.app] for id in given}
        result.append(replace(instance, resources=resources, shared_with=shared_with, held_by_others=held_by_others))
    return result


def _upstream_apps(instances: Sequence[Instance]) -> dict[str, set[str]]:
    """For each App, all those that it depends on, directly or not."""
    direct = {instance.key.app: instance.depends_on for instance in instances}
    found = {app: set[str]() for app in direct}
    for app, names in found.items():
        pending = list(direct[app])
        while pending:
            if (name := pending.pop()) not in names:
                names.add(name)
                pending += direct.get(name, ())
    return found


def _is_copy(one: Manifest, other: Manifest) -> bool:
    """A hook is none, since it would run for only one of the Apps."""
    return hook_of(one) is None and same(_unmarked(one), _unmarked(other))


def _unmarked(manifest: Manifest) -> Manifest:
    """Without what says which group and which release the object belongs to."""
    meta = manifest["metadata"]
    tags = {
        section: {key: text for key, text in meta.get(section, {}).items() if key not in _MARKS}
        for section in ("labels", "annotations")
    }
    return {**manifest, "metadata": meta | tags}


def _claims(instances: Sequence[Instance]) -> dict[ObjectId, list[tuple[Instance, Resource]]]:
    claims: dict[ObjectId, list[tuple[Instance, Resource]]] = {}
    for instance in instances:
        for resource in instance.resources:
            claims.setdefault(resource.id, []).append((instance, resource))
    return claims


def _objects(instances: Sequence[Instance]) -> Iterator[_Conflict]:
    for id, claims in _claims(instances).items():
        if len(claims) < 2:
            continue
        for instance, resource in claims:
            rivals = (
                (other, copy)
                for other, copy in claims
                if other is not instance and not _is_copy(copy.manifest, resource.manifest)
            )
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
