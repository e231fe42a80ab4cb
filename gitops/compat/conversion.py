"""`gitops init --from`: converts a repository's Flux or Argo CD objects into Apps and Clusters."""

from __future__ import annotations

import posixpath
from collections.abc import Container, Iterator, Sequence
from typing import Any, NamedTuple

from gitops.compat.deploy_tree import TOP, DeployTree
from gitops.compat.nodes import Node
from gitops.compat.rendering import cluster_names
from gitops.compat.roots import RootKind
from gitops.core import metadata
from gitops.core.fieldpath import with_leaves
from gitops.core.hooks import weight_of
from gitops.deployers.objects import DEPLOYERS, RESOURCE_SET, compact, dns_label, is_source, kind_of
from gitops.deployers.paths import with_parents
from gitops.model import OUR_API_VERSION, Document, InstanceKey, Manifest, ObjectId, encode
from gitops.sources.scan import Scan
from gitops.sources.tree import ComposedTree, is_within, relative

_LABEL = "cluster"


class Conversion(NamedTuple):
    declared: list[Manifest]
    exclude: list[str]
    lost: list[str]


def convert(trees: list[DeployTree], scan: Scan) -> Conversion:
    names, lost = cluster_names(trees), list[str]()
    apps: dict[tuple[str, bytes], tuple[dict[str, Any], list[str]]] = {}
    for tree in trees:
        for node in tree.nodes.values():
            subject = "".join(f"{text}: " for text in (node.document.location, node.id) if text)
            lost += (tree.redact(subject + line) for line in _losses(node))
        for name, spec, destination in _apps(tree):
            spec = with_leaves(spec, (), _escape_variables)
            apps.setdefault((name, encode(spec)), (spec, []))[1].append(names[tree.root.name, destination])
    clusters = sorted({name for _, targets in apps.values() for name in targets if name})
    declared = [_manifest("Cluster", {"name": name, "labels": {_LABEL: name}}, {"context": name}) for name in clusters]
    for (name, _), (spec, targets) in apps.items():
        if "" in targets:
            declared.append(_manifest("App", {"name": name}, spec))
        if named := sorted(filter(None, targets)):
            selector = {"matchExpressions": [{"key": _LABEL, "operator": "In", "values": named}]}
            declared.append(_manifest("App", {"name": name}, {**spec, "clusters": selector}))
    return Conversion(declared, _unclaimed(scan, [spec for spec, _ in apps.values()]), list(dict.fromkeys(lost)))


def _apps(tree: DeployTree) -> Iterator[tuple[str, dict[str, Any], str]]:
    """Each App's name, spec and destination. A node that deploys only deployers and sources needs no App."""
    converted = {
        key: (node.id, spec)
        for key, node in tree.nodes.items()
        if key != TOP and node.id and (spec := _spec(node)) and (not node.rendered or _payload(node))
    }
    names: dict[InstanceKey, str] = {}
    for key, (id, _) in converted.items():
        numbered = (f"{id.name[:50]}-{number}" for number in range(2, len(converted) + 3))
        choices = map(dns_label, (id.name, f"{id.namespace}-{id.name}", *numbered))
        names[key] = next(name for name in choices if name not in names.values())
    if _payload(tree.nodes[TOP]):
        name = next(name for name in ("base", "cluster-base", f"base-{len(names)}") if name not in names.values())
        yield name, _top_spec(tree) | tree.nodes[TOP].translation.policy | _omit(tree.nodes[TOP]), ""
    above = {key: {node.id for node in tree.lineage(key)} for key in converted}
    deployers_on = {key.cluster: set[ObjectId | None]() for key in converted}
    for key, ids in above.items():
        deployers_on[key.cluster] |= ids
    for key, (id, spec) in converted.items():
        deployed = deployers_on[key.cluster]
        # A dependency on a Kustomization becomes a dependency on every App below it, such as its HelmReleases.
        dependencies = {other for node in tree.lineage(key) for other in node.translation.depends_on}
        dependencies |= {other for node in tree.lineage(key)[1:] for other in _previous_wave(node, tree, deployed)}
        others = (other for other in converted if other.cluster == key.cluster and id not in above[other])
        order = compact({"dependsOn": [names[other] for other in others if above[other] & dependencies]})
        yield names[key], spec | tree.nodes[key].translation.policy | order | _omit(tree.nodes[key]), key.cluster


def _previous_wave(node: Node, tree: DeployTree, deployed: Container[ObjectId | None]) -> list[ObjectId]:
    """Of the deployers beside this one that lead to an App, those of the nearest lower sync wave."""
    siblings = (tree.nodes[key] for key, parent in tree.parents.items() if parent == tree.parents[node.key])
    waves = {other.id: weight_of(other.document.manifest) for other in siblings if other.id and other.id in deployed}
    previous = max((wave for wave in waves.values() if wave < weight_of(node.document.manifest)), default=None)
    return [id for id, wave in waves.items() if wave == previous]


def _spec(node: Node) -> dict[str, Any]:
    """Empty if no App can replace the node. A generated artifact is replaced by the folder that it is copied from."""
    spec, artifact = node.translation.spec, node.translation.artifact
    if metadata.annotation(node.document.manifest, metadata.HIDDEN):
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
    return {**spec, "source": {"path": node.context.repository.name_of(origins.pop())}} if is_one_folder else {}


def _top_spec(tree: DeployTree) -> dict[str, Any]:
    if tree.root.kind is not RootKind.FILES:
        return tree.nodes[TOP].translation.spec
    files = sorted({document.location.file for document in _payload(tree.nodes[TOP])})
    if len(files) == 1:
        return {"source": {"path": files[0]}}
    folder = posixpath.commonpath(list(map(posixpath.dirname, files)))
    names = ",".join(relative(file, folder) for file in files)
    return {"source": {"path": folder or "."}, "directory": {"recurse": True, "include": f"{{{names}}}"}}


def _is_tool_object(manifest: Manifest) -> bool:
    return kind_of(manifest) in DEPLOYERS or is_source(kind_of(manifest))


def _payload(node: Node) -> list[Document]:
    """The node's objects, except those of Flux and Argo CD."""
    return [document for document in node.documents if not _is_tool_object(document.manifest)]


def _omit(node: Node) -> dict[str, Any]:
    ids = (ObjectId.of(manifest) for manifest, _ in node.documents if _is_tool_object(manifest))
    return compact({"omit": sorted({f"{id.kind}.{id.group}/*" for id in ids})})


def _losses(node: Node) -> Iterator[str]:
    translation = node.translation
    if node.problem and not _spec(node):
        yield f"not converted, because {node.problem}"
    elif node.kind == RESOURCE_SET and _payload(node):
        yield "only the Kustomizations and HelmReleases that it generates are converted"
    elif translation.spec and not _spec(node):
        yield "not converted, because it contains secret values or its artifact is not a copy of one folder"
    elif translation.spec:
        if node.problem:
            yield f"converted, but could not be rendered here: {node.problem}"
        artifact_rules = ["the rules that build its artifact"] if translation.artifact else []
        if lost := translation.lost + translation.unsupported + artifact_rules:
            yield f"converted without {', '.join(lost)}"
        if node.missing:
            yield f"what it deploys was rendered without {', '.join(map(str, node.missing))}"


def _escape_variables(value: object) -> object:
    return value.replace("${cluster.", "$${cluster.") if isinstance(value, str) else value


def _manifest(kind: str, metadata: dict[str, Any], spec: dict[str, Any]) -> Manifest:
    return {"apiVersion": OUR_API_VERSION, "kind": kind, "metadata": metadata, "spec": spec}


def _unclaimed(scan: Scan, specs: Sequence[dict[str, Any]]) -> list[str]:
    """`exclude` patterns for the files that no App claims. Each names the highest folder without an App's source."""
    folders = {spec["source"]["path"] for spec in specs if "path" in spec["source"]}
    locations = [document.location for document in scan.documents] + [problem.location for problem in scan.problems]
    names = {location.file for location in locations if location} | {build.name for build in scan.roots}
    patterns = set()
    for name in names:
        if not any(is_within(name, folder) for folder in folders - {"."}):
            free = (path for path in with_parents(name) if not any(is_within(folder, path) for folder in folders))
            patterns.add(f"/{next(free)}")
    return sorted(patterns)
