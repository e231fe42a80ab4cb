"""`gitops init --from`: the Apps and Clusters that deploy what a repository's Flux or Argo CD objects do."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct

from gitops.compat.deploy_tree import TOP, DeployTree
from gitops.compat.everything import cluster_names
from gitops.compat.nodes import Node
from gitops.compat.objects import DEPLOYERS, RESOURCE_SET, is_source, kind_of, label_of
from gitops.compat.roots import RootKind
from gitops.core import marks
from gitops.model import OUR_API_VERSION, Document, InstanceKey, Manifest, ObjectId, encode
from gitops.sources.composed import ComposedTree
from gitops.sources.scan import Scan
from gitops.sources.tree import is_within, relative

_LABEL = "cluster"


class Conversion(Struct):
    declared: list[Manifest] = []
    exclude: list[str] = []
    lost: list[str] = []


def convert(trees: list[DeployTree], scan: Scan) -> Conversion:
    names, result = cluster_names(trees), Conversion()
    apps: dict[tuple[str, bytes], tuple[dict[str, Any], list[str]]] = {}
    for tree in trees:
        result.lost += (tree.redact(line) for node in tree.nodes.values() for line in _losses(node))
        for name, spec, destination in _apps(tree):
            apps.setdefault((name, encode(spec)), (spec, []))[1].append(names[tree.root.name, destination])
    clusters = sorted({name for _, where in apps.values() for name in where if name})
    result.declared += [_declared("Cluster", name, {"context": name}, {"labels": {_LABEL: name}}) for name in clusters]
    for (name, _), (spec, where) in apps.items():
        result.declared += [_declared("App", name, spec)] if "" in where else []
        if named := sorted(filter(None, where)):
            selector = {"matchExpressions": [{"key": _LABEL, "operator": "In", "values": named}]}
            result.declared.append(_declared("App", name, {**spec, "clusters": selector}))
    result.exclude = _unclaimed(scan, [spec for spec, _ in apps.values()])
    result.lost = list(dict.fromkeys(result.lost))
    return result


def _apps(tree: DeployTree) -> Iterator[tuple[str, dict[str, Any], str]]:
    """Each with its destination. One that deployed nothing but deployers is of no further use."""
    carried = {
        key: (node.id, spec)
        for key, node in tree.nodes.items()
        if key != TOP
        and node.id
        and (spec := _spec(node))
        and (not node.part or not all(map(_is_machinery, node.documents)))
    }
    names: dict[InstanceKey, str] = {}
    for key, (id, _) in carried.items():
        choices = (id.name, f"{id.namespace}-{id.name}", *(f"{id.name[:50]}-{n}" for n in range(2, len(carried) + 3)))
        names[key] = next(name for name in map(label_of, choices) if name not in names.values())
    if not all(map(_is_machinery, tree.top.documents)):
        name = next(name for name in ("base", "cluster-base", f"base-{len(names)}") if name not in names.values())
        yield name, _escaped(_top(tree) | _omitting(tree.top.documents)), ""
    above = {key: {node.id for node in tree.lineage(key)} for key in carried}
    for key, (id, spec) in carried.items():
        # What waited for a Kustomization waited for the HelmReleases in it too, as far as that was asked to wait.
        after = {other for node in tree.lineage(key) for other in node.translation.after}
        needs = [
            names[other]
            for other in carried
            if other.cluster == key.cluster and id not in above[other] and above[other] & after
        ]
        order = {"dependsOn": needs} if needs else {}
        yield names[key], _escaped({**spec, **order, **_omitting(tree.nodes[key].documents)}), key.cluster


def _spec(node: Node) -> dict[str, Any]:
    """Empty if no App can stand for it. A generated artifact is replaced by the folder that it is copied from."""
    spec, artifact = node.translation.spec, node.translation.artifact
    if marks.annotation(node.document.manifest, marks.HIDDEN):
        return {}
    if not (artifact and artifact.is_generated):
        return spec
    if artifact.is_remote or node.problem or not isinstance(tree := artifact.open(), ComposedTree):
        return {}
    folder = "" if spec["source"]["path"] == "." else spec["source"]["path"]
    origins = {
        path.removesuffix(below) if path.endswith(below := relative(name, folder)) else None
        for name in tree.files
        if is_within(name, folder)
        for path in node.context.build.own_paths(tree, [name])
    }
    is_one_folder = len(origins) == 1 and None not in origins
    return {**spec, "source": {"path": node.context.repository.from_root(origins.pop())}} if is_one_folder else {}


def _top(tree: DeployTree) -> dict[str, Any]:
    if tree.root.kind is not RootKind.FILES:
        return tree.top.translation.spec
    files = sorted({document.location.file for document in tree.top.documents if not _is_machinery(document)})
    if not files[1:]:
        return {"source": {"path": files[0]}}
    folder = posixpath.commonpath(list(map(posixpath.dirname, files)))
    names = ",".join(relative(file, folder) for file in files)
    return {"source": {"path": folder or "."}, "directory": {"recurse": True, "include": f"{{{names}}}"}}


def _is_machinery(document: Document) -> bool:
    return kind_of(document.manifest) in DEPLOYERS or is_source(kind_of(document.manifest))


def _omitting(documents: Sequence[Document]) -> dict[str, Any]:
    ids = (ObjectId.of(document.manifest) for document in documents if _is_machinery(document))
    return {"omit": kinds} if (kinds := sorted({f"{id.kind}.{id.group}/*" for id in ids})) else {}


def _losses(node: Node) -> Iterator[str]:
    lead = "".join(f"{part}: " for part in (node.document.location, node.id) if part)
    translation = node.translation
    if node.problem and not _spec(node):
        yield f"{lead}not carried, as {node.problem}"
    elif node.id and node.id.group_kind == RESOURCE_SET and not all(map(_is_machinery, node.documents)):
        yield f"{lead}only the Kustomizations and HelmReleases that it makes are carried"
    elif translation.spec and not _spec(node):
        yield f"{lead}not carried, as it holds secret values or its artifact is no single folder"
    elif translation.spec:
        lost = [
            *translation.lost,
            *translation.unsupported,
            *(["the rules that make its artifact"] if translation.artifact else []),
        ]
        yield from [f"{lead}carried, but could not be rendered here: {node.problem}"] if node.problem else []
        yield from [f"{lead}carried without {', '.join(lost)}"] if lost else []
        yield from (
            [f"{lead}what it deploys was rendered without {', '.join(map(str, node.missing))}"] if node.missing else []
        )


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


def _unclaimed(scan: Scan, specs: Sequence[dict[str, Any]]) -> list[str]:
    """All that a scan would find and no App has, by the highest folder that holds no App's source."""
    folders = {spec["source"]["path"] for spec in specs if "path" in spec["source"]}
    names = {
        *(document.location.file for document in scan.documents),
        *(problem.location.file for problem in scan.problems if problem.location),
        *(unit.name for unit in scan.units),
    }
    patterns = set()
    for name in (name for name in names if not any(is_within(name, folder) for folder in folders - {"."})):
        above = ("/".join(name.split("/")[:depth]) for depth in range(1, name.count("/") + 2))
        patterns.add("/" + next(path for path in above if not any(is_within(folder, path) for folder in folders)))
    return sorted(patterns)
