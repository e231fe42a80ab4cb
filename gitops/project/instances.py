"""From the manifests of each App, and the records of those that have left, to one desired set and one graph."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations

from gitops.apps.expansion import Expansion
from gitops.apps.part import Part
from gitops.errors import Problem
from gitops.model import InstanceKey, Location, Notice, ObjectId, Origin, Resource
from gitops.reconcile.desired import Desired
from gitops.reconcile.graph import build_graph
from gitops.reconcile.instance import Instance
from gitops.reconcile.kinds import Kinds
from gitops.reconcile.record import Record
from gitops.reconcile.resolve import resolve


def desired_of(
    expansion: Expansion,
    kinds: Kinds,
    origin: Origin,
    recorded: Mapping[InstanceKey, Record] | None = None,
    earlier: Desired | None = None,
) -> tuple[Desired, list[Problem]]:
    """The problems are those that stop the whole run. An App's own are in its instance."""
    parts, recorded = expansion.parts, recorded or {}
    kinds = kinds.with_crds(document.manifest for part in parts for document in part.contents.documents)
    instances = [_instance(part, kinds, origin, earlier) for part in parts]
    problems = _explained(instances[0].problems, expansion)
    instances[0] = replace(
        instances[0], state="rendered", problems=(), is_empty=len(parts) == 1 and not instances[0].resources
    )
    warnings = [warning for part in parts for warning in part.contents.warnings]
    if any(instance.state == "failed" for instance in instances):
        instances = _sparing_failed_apps(instances, parts, recorded, warnings)
    if len(parts) > 1:
        instances, claimed_twice = _without_overlap(instances)
        problems += claimed_twice
    problems += _abandoned_folders(expansion, recorded, origin)
    keys = {instance.key for instance in instances}
    instances += [
        Instance(key, origin, (), is_removed=True, is_empty=instances[0].is_empty, path=record.path)
        for key, record in recorded.items()
        if key not in keys and record.entries
    ]
    graph, graph_problems = build_graph(instances, kinds, earlier.graph if earlier else None)
    return Desired(instances, graph, kinds, warnings, frozenset(expansion.inputs)), [*problems, *graph_problems]


def _instance(part: Part, kinds: Kinds, origin: Origin, earlier: Desired | None) -> Instance:
    resources, problems = resolve(part.contents.documents, kinds, part.namespace)
    app, problems = part.app, [*part.contents.problems, *problems]
    instance = Instance(
        InstanceKey(app.name if app else ""),
        origin,
        tuple(resources),
        "failed" if problems else part.state,
        frozenset(part.skipped),
        tuple(problems),
        fetched=part.fetched,
        unit_of=_units_of(part, resources),
        absorbed=part.absorbed,
        is_empty=not resources,
    )
    if app is None:
        return instance
    if problems:
        # A watcher goes on enforcing what the App last rendered.
        before = next((one.resources for one in earlier.instances if one.key == instance.key), ()) if earlier else ()
        instance = replace(instance, resources=before or (instance.resources if part.contents.problems else ()))
    return replace(
        instance,
        path=app.folder,
        bases=tuple(part.bases),
        depends_on=app.depends_on,
        creates_namespace=app.create_namespace,
    )


def _units_of(part: Part, resources: Sequence[Resource]) -> dict[ObjectId, str]:
    names = {
        (place, manifest["kind"], manifest["metadata"]["name"]): unit.name
        for unit, output in part.units.items()
        for manifest, place in output.documents
    }
    return {id: name for id, _, place in (resources if names else ()) if (name := names.get((place, id.kind, id.name)))}


def _sparing_failed_apps(
    instances: Sequence[Instance], parts: Sequence[Part], recorded: Mapping[InstanceKey, Record], warnings: list[Notice]
) -> list[Instance]:
    """A broken overlay no longer names its bases, which would then pass for the source's own, and go out unpatched."""
    entries = {entry.id: key for key, record in recorded.items() for entry in record.entries}
    failed = {instance.key for instance in instances if instance.state == "failed"}
    broken = next((part.app.name for part in parts if part.app and part.is_unbounded), None)

    def owner(instance: Instance, id: ObjectId) -> str | None:
        if entries.get(id) in failed - {instance.key}:
            return entries[id].app
        return broken if not instance.key.app and entries.get(id) != instance.key else None

    result = []
    for instance in instances:
        doubtful = {one.id: (app, one.location) for one in instance.resources if (app := owner(instance, one.id))}
        for id, (app, place) in doubtful.items():
            warnings.append(
                Notice("Unchecked", f"it is left alone, as it may belong to App {app}, which failed", id, place)
            )
        result.append(replace(instance, resources=tuple(one for one in instance.resources if one.id not in doubtful)))
    return result


def _without_overlap(instances: Sequence[Instance]) -> tuple[list[Instance], list[Problem]]:
    first: dict[ObjectId, tuple[Instance, Resource]] = {}
    problems = []
    for instance in sorted(instances, key=lambda one: one.state != "rendered"):
        for resource in instance.resources:
            other, theirs = first.setdefault(resource.id, (instance, resource))
            if other is not instance and instance.state == "rendered":
                names = [f"App {one.key.app}" if one.key.app else "the source itself" for one in (instance, other)]
                message = f"{names[0]} claims it, and so does {names[1]}, at {theirs.location}"
                problems.append(Problem("Duplicate", message, resource.location, resource.id))
    return [
        replace(one, resources=tuple(r for r in one.resources if first[r.id][0] is one)) for one in instances
    ], problems


def rivals(expansion: Expansion) -> list[str]:
    """The folders of the charts and overlays that define the same objects as another."""
    default = expansion.parts[0].namespace
    defined = {
        posixpath.dirname(unit.name): {
            (m["kind"], m["metadata"].get("namespace") or default, m["metadata"]["name"]) for m, _ in output.documents
        }
        for unit, output in expansion.units.items()
        if unit.kind != "sealed"
    }
    return sorted({name for pair in combinations(defined, 2) if defined[pair[0]] & defined[pair[1]] for name in pair})


def _explained(problems: Sequence[Problem], expansion: Expansion) -> list[Problem]:
    if all(problem.reason != "Duplicate" for problem in problems) or not (folders := rivals(expansion)):
        return list(problems)
    message = (
        f"{', '.join(folders)} define the same objects. Which is meant?\n"
        "Name one with --path, exclude the others in gitops.yaml, or run gitops init for an App for each."
    )
    return [*(problem for problem in problems if problem.reason != "Duplicate"), Problem("AmbiguousSource", message)]


def _abandoned_folders(
    expansion: Expansion, recorded: Mapping[InstanceKey, Record], origin: Origin
) -> Iterator[Problem]:
    """With another namespace and no values, what an App's folder holds is not what was meant to run."""
    own = (*expansion.plain_files, *(unit.name for unit in expansion.units))
    failed = {part.app.name for part in expansion.parts if part.app and part.state == "failed"}
    for record in recorded.values():
        if record.path and record.app not in failed and any(one.reads_same_files(origin) for one in record.origins):
            for folder in (record.path, *map(posixpath.dirname, record.bases)) if record.entries else ():
                if name := next((name for name in own if name.startswith(f"{folder}/")), None):
                    message = (
                        f"{folder} was a source of App {record.app}, and still holds manifests. "
                        "Delete it, exclude it, or give it to an App."
                    )
                    yield Problem("AbandonedFolder", message, Location(name, 1))
