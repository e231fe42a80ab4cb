"""Works backwards from a change to the leaves that may bear on it. A review builds no others that are unchanged.

A check that reads an unchanged object needs a clue here that finds it.
"""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator, Sequence

from gitops.core import metadata
from gitops.core.hooks import hook_of
from gitops.model import CRD, Manifest, ObjectId, dig, mappings, same
from gitops.readers.flux.outcomes import reinstall_cause
from gitops.readers.index import Index
from gitops.readers.leaves import EVERY_LEAF, Clue, defining, kind_words
from gitops.readers.nodes import Node
from gitops.readers.objects import DEPLOYERS, HELM_RELEASE, SOURCE_GROUP, kind_of, section
from gitops.readers.paths import clean_path
from gitops.reconcile.graph.references import BINDINGS, POD_TEMPLATES, ROLES, references_of
from gitops.reconcile.impact.view import REFERRED_KINDS
from gitops.reconcile.schema.identity import is_namespaced
from gitops.reconcile.schema.kinds import builtin_kinds
from gitops.render.root_inputs import find_inputs
from gitops.review.changed_files import ChangedFiles
from gitops.sources.tree import is_within

_Objects = dict[ObjectId, Manifest]


def readers_of_files(indexes: Sequence[Index], changed: ChangedFiles) -> Iterator[Clue]:
    """The HelmReleases that may use a changed source or chart of this repository, or a chart that has deployers."""
    charts = {
        chart.folder
        for index in indexes
        for chart in index.charts
        if (inputs := find_inputs(index.tree, chart)).has_deployers
        or any(path in changed for path in inputs.paths)
        or (inputs.error and any(path.startswith(chart.folder) for path in changed.paths))
    }
    # A HelmRelease may also name an archive, or a folder that is no chart.
    named = {path for index in indexes for path in _local_chart_paths(index)}
    charts.update(folder for folder in named if any(is_within(path, folder) for path in changed.paths))
    if indexes[0].links != indexes[-1].links:
        yield EVERY_LEAF
    for folder in charts:
        # A link, or a source's `include`, gives a chart another path.
        has_one_path = folder and not any(
            index.links.keys() - index.files or index.including_sources for index in indexes
        )
        yield Clue((*HELM_RELEASE, posixpath.basename(folder))) if has_one_path else Clue(HELM_RELEASE)
    for index in indexes:
        for (kind, name), written in index.sources.items():
            if any(path in changed for path, _ in written):
                yield Clue((kind,), name)
                yield from (Clue(name=other) for other in index.including_sources)


def relinked(indexes: Sequence[Index]) -> set[str]:
    """The old and the new targets of the links that have changed. Whatever reads one may do so through the link."""
    return {target for _, target in indexes[0].links.items() ^ indexes[-1].links.items() if target is not None}


def _local_chart_paths(index: Index) -> Iterator[str]:
    for manifest in index.deployers_in(index.written):
        chart = section(manifest, "spec", "chart", "spec")
        if dig(chart, "sourceRef", "kind") == "GitRepository" and (path := clean_path(chart.get("chart"))):
            yield path


def related_to(old: Node | None, new: Node | None) -> Iterator[Clue]:
    """What may bear on the objects of an affected deployer, which it renders at the base and at the head."""
    before, after = _objects(old), _objects(new)
    is_whole = bool(old and new and reinstall_cause(old, new))
    if (node := new or old) and node.id and node.kind == HELM_RELEASE:
        yield defining(node.id)  # Of two definitions, only the first counts.
    for id in before | after:
        versions = [side[id] for side in (before, after) if id in side]
        if id.group_kind not in DEPLOYERS or id.group_kind == HELM_RELEASE:
            yield defining(id)
        if is_whole or not same(before.get(id), after.get(id)) or hook_of(versions[-1]):
            yield from _around(id, is_removed=id not in after)
            yield from (clue for manifest in versions for clue in _named_by(id, manifest))


def dependencies(nodes: Sequence[Node]) -> Iterator[Clue]:
    return (defining(id) for node in nodes for id in node.translation.depends_on if id.group_kind == HELM_RELEASE)


def _objects(node: Node | None) -> _Objects:
    """An object of an unknown kind that names no namespace may have none."""
    objects = _Objects()
    if node is None:
        return objects
    _, default = node.provided
    for manifest, _ in node.documents:
        id = ObjectId.of(manifest)
        is_scoped = is_namespaced(id.group_kind, builtin_kinds(), True)
        objects[id._replace(namespace=(id.namespace or default) if is_scoped else "")] = manifest
    return objects


def _around(id: ObjectId, is_removed: bool) -> Iterator[Clue]:
    """What may refer to a changed object, select it, or share its namespace with it."""
    kind, is_builtin = id.group_kind, id.group_kind in builtin_kinds().known
    # Any chart whose values name one of these is rendered.
    is_anywhere = kind in REFERRED_KINDS or not (is_builtin or kind in DEPLOYERS or kind[0] == SOURCE_GROUP)
    yield Clue(name=id.name, namespace="" if is_anywhere else id.namespace)
    if id.namespace:
        # The Secrets of its namespace decide what is masked.
        has_neighbours = is_builtin or is_removed or kind in POD_TEMPLATES
        yield Clue(() if has_neighbours else ("Secret",), namespace=id.namespace, is_located=True)
    if not is_builtin:
        yield Clue((CRD[1], *kind))
    if kind in ROLES | BINDINGS:
        yield from (Clue(("Role",)), Clue(("RoleBinding",)))


def _named_by(id: ObjectId, manifest: Manifest) -> Iterator[Clue]:
    """What a changed object refers to, and the objects that a warning may suggest instead."""
    for target in (reference.target for reference in references_of(id, manifest)):
        yield Clue(namespace=target.namespace, is_located=True) if target.namespace else Clue(kind_words(target))
    for owner in mappings(manifest["metadata"].get("ownerReferences")):
        yield Clue((str(owner.get("kind")),), str(owner.get("name")))
    for key in (metadata.DEPENDS_ON, metadata.KPT_DEPENDS_ON):
        yield from (
            Clue(name=name) for name in re.findall(r"/([^/\s,]+)(?=[\s,]|$)", metadata.annotation(manifest, key))
        )
    if kind_of(manifest) == CRD:
        yield Clue((str(dig(manifest, "spec", "group")), str(dig(manifest, "spec", "names", "kind"))))
