"""Keeps one instance's objects and files from passing to another by accident."""

from __future__ import annotations

import posixpath
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from gitops.apps.expansion import Expansion
from gitops.core.structs import replace
from gitops.errors import Problem
from gitops.inventory.cluster_records import AppRef
from gitops.model import InstanceKey, Location, Notice, ObjectId, Resource
from gitops.reconcile.instance import Instance
from gitops.reconcile.inventory import Inventory


def sparing_failed_apps(
    instances: Sequence[Instance], unbounded: str, recorded: Mapping[InstanceKey, Inventory], warnings: list[Notice]
) -> list[Instance]:
    """A broken overlay no longer names its bases, which would then pass for the source's own, and go out unpatched."""
    entries = {entry.id: key for key, record in recorded.items() for entry in record.entries}
    failed = {instance.key for instance in instances if instance.state == "failed" and instance.takes_moves}

    def owner(instance: Instance, id: ObjectId) -> str:
        if (holder := entries.get(id)) in failed and holder and holder != instance.key:
            return holder.app
        return unbounded if not instance.key.app and holder != instance.key else ""

    result = []
    for instance in instances:
        doubtful = {
            resource.id: (app, resource.location)
            for resource in instance.resources
            if (app := owner(instance, resource.id))
        }
        for id, (app, place) in doubtful.items():
            warnings.append(
                Notice("Unchecked", f"it is left alone, as it may belong to App {app}, which failed", id, place)
            )
        result.append(
            replace(
                instance, resources=tuple(resource for resource in instance.resources if resource.id not in doubtful)
            )
        )
    return result


def with_git_winning(
    instances: Sequence[Instance], extras: Collection[InstanceKey], recorded: Mapping[InstanceKey, Inventory]
) -> list[Instance]:
    """A package that a cluster's owners asked for fails if it would take another instance's object."""
    own = [instance for instance in instances if instance.key not in extras]
    taken = {resource.id: instance.key for instance in own for resource in instance.resources}
    unrendered = (
        recorded[instance.key] for instance in own if instance.state != "rendered" and instance.key in recorded
    )
    taken |= {entry.id: record.key for record in unrendered for entry in record.entries}
    for extra in (instance for instance in instances if instance.key in extras):
        if clash := next((resource for resource in extra.resources if resource.id in taken), None):
            message = f"{extra.key.title} is an extra package, and {taken[clash.id].title} has this already"
            extra = replace(
                extra, resources=(), state="failed", problems=(Problem("Duplicate", message, clash.location, clash.id),)
            )
        taken |= dict.fromkeys((resource.id for resource in extra.resources), extra.key)
        own.append(extra)
    return own


def without_overlap(instances: Sequence[Instance]) -> tuple[list[Instance], list[Problem]]:
    first: dict[ObjectId, tuple[Instance, Resource]] = {}
    problems = []
    for instance in sorted(instances, key=lambda instance: instance.state != "rendered"):
        for resource in instance.resources:
            other, theirs = first.setdefault(resource.id, (instance, resource))
            if other is not instance and instance.state == "rendered":
                message = f"{instance.key.title} claims it, and so does {other.key.title}, at {theirs.location}"
                problems.append(Problem("Duplicate", message, resource.location, resource.id))
    return [
        replace(instance, resources=tuple(r for r in instance.resources if first[r.id][0] is instance))
        for instance in instances
    ], problems


def shared_keys(instances: Sequence[Instance]) -> Iterator[Problem]:
    first: dict[tuple[str, str, str], Instance] = {}
    assets = [instance for instance in instances if instance.payload and instance.state == "rendered"]
    for asset in assets if assets[1:] else ():
        keys = asset.payload.keys
        if key := min(keys & first.keys(), default=None):
            message = (
                f"{asset.key.title} claims the key {key[2]} of the bucket {key[1]}, and so does {first[key].key.title}"
            )
            yield Problem("Duplicate", message, next((resource.location for resource in asset.resources), None))
        first |= dict.fromkeys(keys, asset)


def abandoned_folders(expansion: Expansion, recorded: Iterable[AppRef]) -> Iterator[Problem]:
    """With another namespace and no values, what an App's folder holds is not what was meant to run."""
    claims = expansion.layout.declarations.claims
    failed = {part.key.app for part in expansion.parts[1:] if part.state == "failed"} | {expansion.unbounded}
    owners = {
        (app_ref.app, app_ref.groups, app_ref.path, app_ref.bases)
        for app_ref in recorded
        if failed.isdisjoint((app_ref.app, *app_ref.groups))
    }

    def fallen(folder: str, groups: Collection[str]) -> Iterator[str]:
        for name in (name for name in expansion.all_files if name.startswith(f"{folder}/")):
            above, successor = next(claims.holding(name), (folder, None))
            if name in expansion.own_files or (successor and successor.name in groups and len(above) < len(folder)):
                yield name

    for app, groups, path, bases in sorted(owners, key=str):
        folders = {**dict.fromkeys(map(posixpath.dirname, bases), ()), path: groups} if path else {}
        for folder in (folder for folder in folders if claims.innermost(folder) != folder):
            if name := next(fallen(folder, folders[folder]), None):
                message = (
                    f"{folder} was a source of {InstanceKey(app).title}, and still holds manifests. "
                    "Delete it, exclude it, or give it to an App."
                )
                yield Problem("AbandonedFolder", message, Location(name, 1))
