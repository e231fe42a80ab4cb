"""Keeps the objects and files of one instance from passing to another by accident."""

from __future__ import annotations

import posixpath
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from gitops.apps.expansion import Expansion, is_extra
from gitops.core.structs import replace
from gitops.errors import Problem
from gitops.inventory.cluster_records import AppRef
from gitops.model import InstanceKey, Location, Notice, ObjectId, Resource
from gitops.reconcile.instance import Instance
from gitops.reconcile.inventory import Inventory


def protect_failed_apps(
    instances: Sequence[Instance], unbounded: str, recorded: Mapping[InstanceKey, Inventory], warnings: list[Notice]
) -> list[Instance]:
    """Drops the objects that may belong to a failed App, and adds a warning for each.

    A broken overlay no longer claims its bases, which would otherwise be applied unpatched as the source's own.
    """
    owners = {entry.id: key for key, inventory in recorded.items() for entry in inventory.entries}
    failed = {instance.key for instance in instances if instance.state == "failed" and instance.takes_moves}

    def is_safe(resource: Resource, key: InstanceKey) -> bool:
        if (owner := owners.get(resource.id)) == key:
            return True
        app = unbounded if not key.app else ""
        if owner and owner in failed:
            app = owner.app
        if app:
            message = f"it is left alone, as it may belong to App {app}, which failed"
            warnings.append(Notice("Unchecked", message, resource.id, resource.location))
        return not app

    return [replace(old, resources=tuple(r for r in old.resources if is_safe(r, old.key))) for old in instances]


def fail_conflicting_extras(instances: Sequence[Instance], recorded: Mapping[InstanceKey, Inventory]) -> list[Instance]:
    """Git wins over `extraPackagesFrom`: an extra package fails if it would take another instance's object."""
    result = [instance for instance in instances if not is_extra(instance.lineage)]
    taken = {resource.id: instance.key for instance in result for resource in instance.resources}
    for instance in result:
        if instance.state != "rendered" and instance.key in recorded:
            taken |= {entry.id: instance.key for entry in recorded[instance.key].entries}
    for extra in (instance for instance in instances if is_extra(instance.lineage)):
        if clash := next((resource for resource in extra.resources if resource.id in taken), None):
            message = f"{extra.key.title} is an extra package, and {taken[clash.id].title} has this already"
            problem = Problem("Duplicate", message, clash.location, clash.id)
            extra = replace(extra, resources=(), state="failed", problems=(problem,))
        taken |= {resource.id: extra.key for resource in extra.resources}
        result.append(extra)
    return result


def without_duplicates(instances: Sequence[Instance], problems: list[Problem]) -> list[Instance]:
    """Leaves each object with one instance. Adds a problem where two rendered instances claim the same object."""
    first: dict[ObjectId, tuple[Instance, Location]] = {}
    for instance in sorted(instances, key=lambda instance: instance.state != "rendered"):
        for id, _, location in instance.resources:
            other, other_location = first.setdefault(id, (instance, location))
            if other is not instance and instance.state == "rendered":
                message = f"{instance.key.title} claims it, and so does {other.key.title}, at {other_location}"
                problems.append(Problem("Duplicate", message, location, id))
    return [replace(old, resources=tuple(r for r in old.resources if first[r.id][0] is old)) for old in instances]


def duplicate_bucket_keys(instances: Sequence[Instance]) -> Iterator[Problem]:
    first: dict[tuple[str, str, str], InstanceKey] = {}
    assets = [instance for instance in instances if instance.payload and instance.state == "rendered"]
    for asset in assets if assets[1:] else ():
        keys = asset.payload.keys
        if key := min(keys & first.keys(), default=None):
            _, bucket, name = key
            message = f"{asset.key.title} claims the key {name} of the bucket {bucket}, and so does {first[key].title}"
            yield Problem("Duplicate", message, next((resource.location for resource in asset.resources), None))
        first |= dict.fromkeys(keys, asset.key)


def abandoned_folders(expansion: Expansion, recorded: Iterable[AppRef]) -> Iterator[Problem]:
    """A folder that has lost its App must not be applied by the parent, which has another namespace and no values."""
    claims = expansion.layout.declarations.claims
    failed = {app.key.app for app in expansion.apps[1:] if app.state == "failed"} | {expansion.unbounded}
    intact = (ref for ref in recorded if failed.isdisjoint((ref.app, *ref.groups)))
    owners = {(ref.app, ref.groups, ref.path, ref.bases) for ref in intact}

    def left_to_parent(folder: str, groups: Collection[str]) -> Iterator[str]:
        for name in (name for name in expansion.all_files if name.startswith(f"{folder}/")):
            claimed, claimant = next(claims.enclosing(name), (folder, None))
            if name in expansion.own_files or (claimant and claimant.name in groups and len(claimed) < len(folder)):
                yield name

    for app, groups, path, bases in sorted(owners, key=str):
        folders = {**dict.fromkeys(map(posixpath.dirname, bases), ()), path: groups} if path else {}
        for folder in (folder for folder in folders if claims.innermost(folder) != folder):
            if name := next(left_to_parent(folder, folders[folder]), None):
                cause = f"{folder} was a source of {InstanceKey(app).title}, and still holds manifests."
                message = f"{cause} Delete it, exclude it, or give it to an App."
                yield Problem("AbandonedFolder", message, Location(name, 1))
