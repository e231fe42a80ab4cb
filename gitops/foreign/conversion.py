"""`gitops init --from`: the Apps and Clusters that deploy what a repository's Flux or Argo CD objects do."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct

from gitops import marks
from gitops.foreign.inventory import Rank
from gitops.foreign.steps import POINTERS, SOURCES, kind_of, label_of
from gitops.foreign.survey import Start, Survey, app_for
from gitops.foreign.walk import Hop
from gitops.foreign.whole import cluster_names
from gitops.model import OUR_API_VERSION, Document, InstanceKey, Manifest, ObjectId, encode
from gitops.sources.tree import is_within

_LABEL = "cluster"


class Conversion(Struct):
    declared: list[Manifest] = []
    exclude: list[str] = []
    lost: list[str] = []


def convert(found: Survey) -> Conversion:
    names, result = cluster_names(found), Conversion()
    apps: dict[tuple[str, bytes], tuple[dict[str, Any], list[str]]] = {}
    for entry, start in found.starts.items():
        result.lost += [
            *map(str, start.problems),
            *(line for hop in start.walk.hops.values() for line in _losses(hop)),
        ]
        for name, spec, destination in _apps(start):
            apps.setdefault((name, encode(spec)), (spec, []))[1].append(names[entry, destination])
    clusters = sorted({name for _, where in apps.values() for name in where if name})
    result.declared += [_declared("Cluster", name, {"context": name}, {"labels": {_LABEL: name}}) for name in clusters]
    for (name, _), (spec, where) in apps.items():
        result.declared += [_declared("App", name, spec)] if "" in where else []
        if named := sorted(filter(None, where)):
            selector = {"matchExpressions": [{"key": _LABEL, "operator": "In", "values": named}]}
            result.declared.append(_declared("App", name, {**spec, "clusters": selector}))
    result.exclude = _unclaimed(found, [spec for spec, _ in apps.values()])
    result.lost = list(dict.fromkeys(result.lost))
    return result


def _apps(start: Start) -> Iterator[tuple[str, dict[str, Any], str]]:
    """Each with its destination. One that deployed nothing but pointers is of no further use."""
    hops, taken = list(start.walk.hops.values()), set[str]()
    carried = [
        hop
        for hop in hops
        if hop.step
        and not _has_secrets(hop)
        and (not hop.part or not all(map(_is_machinery, hop.part.contents.documents)))
    ]
    names: dict[InstanceKey, str] = {}
    for hop in carried:
        choices = (
            hop.id.name,
            f"{hop.id.namespace}-{hop.id.name}",
            *(f"{hop.id.name[:50]}-{n}" for n in range(2, len(hops) + 3)),
        )
        taken.add(names.setdefault(hop.key, next(name for one in choices if (name := label_of(one)) not in taken)))
    if not all(map(_is_machinery, start.walk.top)):
        name = next(one for one in ("base", "cluster-base", f"base-{len(hops)}") if one not in taken)
        yield name, _top(start) | _omitting(start.walk.top), ""
    for hop in carried:
        assert hop.step is not None
        # What waited for a Kustomization waited for the HelmReleases in it too, as far as that was asked to wait.
        after = {id for one in hop.lineage if one.step for id in one.step.after}
        needs = [
            names[one.key]
            for one in carried
            if one.key.cluster == hop.key.cluster
            and hop.id not in (above := {each.id for each in one.lineage})
            and above & after
        ]
        spec = {
            **hop.step.spec,
            **({"dependsOn": needs} if needs else {}),
            **_omitting(hop.part.contents.documents if hop.part else ()),
        }
        yield names[hop.key], _escaped(spec), hop.key.cluster


def _top(start: Start) -> dict[str, Any]:
    inventory = start.walk.inventory
    if start.entry.rank is not Rank.PLAIN_FILES:
        app = app_for(start.entry, inventory)
        return {"source": {"path": app.source.path or "."}, **({} if app.kustomize is None else {"kustomize": {}})}
    files = sorted({one.location.file for one in start.walk.top if not _is_machinery(one)})
    folder = posixpath.commonpath([posixpath.dirname(one) for one in files]) if files[1:] else files[0]
    only = {
        "directory": {
            "recurse": True,
            "include": "{" + ",".join(posixpath.relpath(one, folder or ".") for one in files) + "}",
        }
    }
    return {"source": {"path": folder or "."}, **(only if files[1:] else {})}


def _is_machinery(document: Document) -> bool:
    return kind_of(document.manifest) in POINTERS or kind_of(document.manifest)[0] == SOURCES


def _has_secrets(hop: Hop) -> bool:
    return bool(marks.annotation(hop.document.manifest, marks.HIDDEN))


def _omitting(documents: Sequence[Document]) -> dict[str, Any]:
    ids = (ObjectId.of(one.manifest) for one in documents if _is_machinery(one))
    return {"omit": kinds} if (kinds := sorted({f"{id.kind}.{id.group}/*" for id in ids})) else {}


def _losses(hop: Hop) -> Iterator[str]:
    lead = f"{hop.document.location}: {hop.id}: "
    if hop.step is None and hop.trouble:
        yield f"{lead}not carried, as {hop.trouble}"
    elif hop.step and _has_secrets(hop):
        yield f"{lead}not carried, as it holds secret values"
    elif hop.step:
        yield from [f"{lead}carried, but could not be rendered here: {hop.trouble}"] if hop.trouble else []
        yield from [f"{lead}carried without {', '.join(hop.step.lost)}"] if hop.step.lost else []
        yield from [f"{lead}what it deploys was rendered without {', '.join(hop.unknown)}"] if hop.unknown else []


def _escaped(value: Any) -> Any:
    if isinstance(value, dict | list):
        return (
            {key: _escaped(part) for key, part in value.items()}
            if isinstance(value, dict)
            else list(map(_escaped, value))
        )
    return value.replace("${cluster.", "$${cluster.") if isinstance(value, str) else value


def _declared(kind: str, name: str, spec: dict[str, Any], meta: dict[str, Any] | None = None) -> Manifest:
    return {"apiVersion": OUR_API_VERSION, "kind": kind, "metadata": {"name": name, **(meta or {})}, "spec": spec}


def _unclaimed(found: Survey, specs: Sequence[dict[str, Any]]) -> list[str]:
    """All that a scan would find and no App has, by the highest folder that holds no App's source."""
    scan = found.inventory.project.scan
    folders = {one["source"]["path"] for one in specs if "path" in one["source"]}
    names = {
        *(one.location.file for one in scan.documents),
        *(one.location.file for one in scan.problems if one.location),
        *(unit.name for unit in scan.units),
    }
    patterns = set()
    for name in (one for one in names if not any(is_within(one, folder) for folder in folders - {"."})):
        above = ("/".join(name.split("/")[:depth]) for depth in range(1, name.count("/") + 2))
        patterns.add("/" + next(one for one in above if not any(is_within(folder, one) for folder in folders)))
    return sorted(patterns)
