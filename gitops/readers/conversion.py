"""`gitops init --from`: converts a repository's Flux or Argo CD objects into Apps and Clusters."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from gitops.core import metadata
from gitops.core.fieldpath import with_leaves
from gitops.model import OUR_API_VERSION, Document, InstanceKey, Manifest, ObjectId, encode, is_tool_kind
from gitops.readers.deploy_tree import TOP, DeployTree
from gitops.readers.installation import split_tool_objects
from gitops.readers.nodes import Node
from gitops.readers.objects import RESOURCE_SET, compact, dns_label, is_source
from gitops.readers.order import Order
from gitops.readers.paths import with_parents
from gitops.readers.root_finder import cluster_names
from gitops.readers.roots import RootKind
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
    clusters: dict[str, dict[str, Any]] = {}
    for tree in trees:
        order = Order(tree)
        for node in tree.nodes.values():
            subject = "".join(f"{text}: " for text in (node.document.location, node.id) if text)
            losses = _losses(node, order)
            if missing := _unfilled_by(node, tree):
                losses = iter([f"not converted, because it may use variables from {missing}, which is not in Git"])
            lost += (tree.redact(subject + line) for line in losses)
        for name, spec, node in _apps(tree, order):
            spec, cluster = with_leaves(spec, (), _escape_variables), names[tree.root.name, node.key.cluster]
            apps.setdefault((name, encode(spec)), (spec, []))[1].append(cluster)
            clusters[cluster] = node.translation.cluster or clusters.get(cluster) or {"context": cluster}
    declared = [
        _manifest("Cluster", {"name": name, "labels": {_LABEL: name}}, clusters[name])
        for name in sorted(clusters)
        if name
    ]
    for (name, _), (spec, targets) in apps.items():
        if "" in targets:
            declared.append(_manifest("App", {"name": name}, spec))
        if named := sorted(filter(None, targets)):
            selector = {"matchExpressions": [{"key": _LABEL, "operator": "In", "values": named}]}
            declared.append(_manifest("App", {"name": name}, {**spec, "clusters": selector}))
    return Conversion(declared, _unclaimed(scan, [spec for spec, _ in apps.values()]), list(dict.fromkeys(lost)))


def _apps(tree: DeployTree, order: Order) -> Iterator[tuple[str, dict[str, Any], Node]]:
    """Each App's name and spec. A node that deploys only deployers and sources needs no App."""
    converted = {
        key: (node.id, spec)
        for key, node in tree.nodes.items()
        if key != TOP and node.id and not node.is_installation and not _unfilled_by(node, tree)
        if (spec := _spec(node)) and (not node.rendered or _payload(node))
    }
    names: dict[InstanceKey, str] = {}
    for key, (id, _) in converted.items():
        numbered = (f"{id.name[:50]}-{number}" for number in range(2, len(converted) + 3))
        choices = map(dns_label, (id.name, f"{id.namespace}-{id.name}", *numbered))
        names[key] = next(name for name in choices if name not in names.values())
    if _payload(top := tree.nodes[TOP]):
        name = next(name for name in ("base", "cluster-base", f"base-{len(names)}") if name not in names.values())
        yield name, _top_spec(tree) | top.translation.policy | _omit(top), top

    def needs_of(key: InstanceKey) -> Iterator[str]:
        """A deployer that gets no App passes its own needs on."""
        for other in order.needs[key]:
            yield from [names[other]] if other in names else needs_of(other)

    for key, (_, spec) in converted.items():
        node, needs = tree.nodes[key], compact({"dependsOn": list(dict.fromkeys(needs_of(key)))})
        yield names[key], spec | node.translation.policy | needs | _omit(node), node


def _unfilled_by(node: Node, tree: DeployTree) -> ObjectId | None:
    """An object that exists only in the cluster, and whose variables its parent would put into this node's spec."""
    path_of = tree.index.repository.path_of
    inputs = [(node.document, tree.parents.get(node.key))]
    inputs += (
        (found.document, found.provider) for found in node.context.objects_read if is_source(found.id.group_kind)
    )
    for document, key in inputs:
        missing = tree.nodes[key].missing if key in tree.nodes else []
        if missing and b"${" in encode(document.manifest) + tree.index.read(path_of(document.location.file)):
            return missing[0]
    return None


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


def _payload(node: Node) -> list[Document]:
    return split_tool_objects(node.documents)[0]


def _omit(node: Node) -> dict[str, Any]:
    ids = (ObjectId.of(manifest) for manifest, _ in split_tool_objects(node.documents)[1])
    globs = {f"{id.kind}.{id.group}/*" if is_tool_kind(id.group_kind) else id.local for id in ids}
    return compact({"omit": sorted({*globs, *node.translation.spec.get("omit", ())})})


def _losses(node: Node, order: Order) -> Iterator[str]:
    translation = node.translation
    if node.is_installation:
        yield "not converted, because it installs Flux or Argo CD"
    elif node.problem and not _spec(node):
        yield f"not converted, because {node.problem}"
    elif node.kind == RESOURCE_SET and _payload(node):
        yield "only the Kustomizations and HelmReleases that it generates are converted"
    elif translation.spec and not _spec(node):
        yield "not converted, because it contains secret values or its artifact is not a copy of one folder"
    else:
        if node.problem:
            yield f"converted, but could not be rendered here: {node.problem}"
        if lost := [refusal.what.rstrip(",") for refusal in node.context.refusals] + list(_lost_structure(node, order)):
            yield f"converted without {', '.join(lost)}"
        if node.missing:
            yield f"what it deploys was rendered without {', '.join(map(str, node.missing))}"


def _lost_structure(node: Node, order: Order) -> Iterator[str]:
    """The Apps are written as a flat list, and name plain sources."""
    if node.translation.artifact:
        yield "the rules that build its artifact"
    if node.key in order.faults:
        yield f"its order, because {order.faults[node.key]}"
    if order.waves.get(node.key) and _payload(node):
        yield "the waves between its own objects and its Applications"
    policy = node.translation.policy
    controls: list[str] = [key for key in ("suspend", "approval", "windows") if key in policy]
    controls += ["prune"] if policy.get("prune") is False else []
    if controls and node.key in order.children:
        yield f"the effect of its {', '.join(controls)} on the Apps below it"


def _escape_variables(value: object) -> object:
    return value.replace("${cluster.", "$${cluster.") if isinstance(value, str) else value


def _manifest(kind: str, metadata: dict[str, Any], spec: dict[str, Any]) -> Manifest:
    return {"apiVersion": OUR_API_VERSION, "kind": kind, "metadata": metadata, "spec": spec}


def _unclaimed(scan: Scan, specs: Sequence[dict[str, Any]]) -> list[str]:
    """`exclude` patterns for the files that no App claims. Each names the highest folder without an App's source."""
    sources = (part["source"] for spec in specs for part in spec.get("sources", [spec]))
    folders = {source["path"] for source in sources if "path" in source}
    locations = [document.location for document in scan.documents] + [problem.location for problem in scan.problems]
    names = {location.file for location in locations if location} | {build.name for build in scan.roots}
    patterns = set()
    for name in names:
        if not any(is_within(name, folder) for folder in folders - {"."}):
            free = (path for path in with_parents(name) if not any(is_within(folder, path) for folder in folders))
            patterns.add(f"/{next(free)}")
    return sorted(patterns)
