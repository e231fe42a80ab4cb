"""Builds the graph of desired objects: what each needs before it can be applied, and what owns it."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping, Sequence

from msgspec import Struct, field

from gitops.core import metadata
from gitops.errors import Problem
from gitops.model import CRD, NAMESPACE, SERVICE, Manifest, ObjectId, Resource, dig, group_of, same
from gitops.reconcile.graph.ordering import Edge, Ordering, gate, is_gate, order_nodes
from gitops.reconcile.graph.references import API_SERVICE, POD_TEMPLATES, WEBHOOKS, Reference, pod_labels, references_of
from gitops.reconcile.graph.waves import Stages, gate_name, is_staged, stages_of
from gitops.reconcile.instance import Instance
from gitops.reconcile.schema.identity import is_namespaced
from gitops.reconcile.schema.kinds import Kinds

_SERVED_KINDS = frozenset(kind for _, kind in (*WEBHOOKS, API_SERVICE))


class Graph(Struct, frozen=True):
    resources: Mapping[ObjectId, Resource]  # In apply order.
    # In order, with the gates, and without cycles. An owner or `depends-on` outside `resources` must be live.
    needs: Mapping[ObjectId, Sequence[Edge]]
    references: Mapping[ObjectId, list[Reference]] = {}
    changed: frozenset[ObjectId] = frozenset()  # Their manifest, file or edges differ from the earlier graph.
    external_edges: Sequence[tuple[ObjectId, Edge]] = ()  # The edges that lead outside `resources`.
    stages: Stages = field(default_factory=Stages)

    def recorded_needs(self, id: ObjectId) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*(str(edge.target) for edge in self.needs[id]), *self.stages.notes.get(id, ())]))

    def owners(self, id: ObjectId) -> list[ObjectId]:
        """In the order of the object's `ownerReferences`."""
        return [edge.target for edge in self.needs[id] if edge.why == "owner"]


def build_graph(
    instances: Sequence[Instance], kinds: Kinds, earlier: Graph | None = None, installing: Container[ObjectId] = ()
) -> tuple[Graph, list[Problem]]:
    """`earlier` is the valid graph of another revision. It saves work, and never changes the result.

    Hooks are ordered as for an upgrade, except for those in `installing`.
    """
    by_id = {resource.id: resource for instance in instances for resource in instance.resources}
    changed = _changed_since(earlier, by_id)
    references = dict(earlier.references if earlier else {})
    references |= {id: references_of(id, by_id[id].manifest) for id in changed}
    problems: list[Problem] = []

    def edges_of(resource: Resource) -> list[Edge]:
        edges = list(_inferred(resource.id, references[resource.id], by_id, kinds))
        meta = resource.manifest["metadata"]
        if "ownerReferences" in meta:
            edges += _owners(resource, kinds)
        if "annotations" in meta:
            edges += _declared(resource, kinds, problems)
        return edges

    if earlier and _may_keep_order(earlier, instances, by_id, changed):
        # A webhook's edges depend on the labels of other objects.
        affected = [*changed, *(id for id in by_id if id.kind in _SERVED_KINDS)] if changed else []
        if all(edges_of(by_id[id]) == earlier.needs[id] for id in affected) and not problems:
            resources = {**earlier.resources, **by_id}
            return Graph(resources, earlier.needs, references, frozenset(changed), earlier.external_edges), []
        problems.clear()

    needs = {id: edges_of(resource) for id, resource in by_id.items()}
    stages = stages_of(instances, needs, installing, problems)
    for id, edges in stages.edges.items():
        needs[id] = [*needs.get(id, ()), *edges]
    ordering = _order(needs)
    problems += [_cycle_problem(cycle, by_id, instances) for cycle in ordering.cycles]
    if earlier:
        changed.update(id for id in by_id if needs[id] != earlier.needs.get(id))
    graph = Graph(
        resources={id: by_id[id] for id in ordering.order if id in by_id},
        needs={id: needs[id] for id in ordering.order},
        references={id: references[id] for id in by_id},
        changed=frozenset(changed),
        external_edges=[(id, edge) for id, edges in needs.items() for edge in edges if edge.target not in needs],
        stages=stages,
    )
    return graph, problems


def _changed_since(earlier: Graph | None, by_id: Mapping[ObjectId, Resource]) -> set[ObjectId]:
    if earlier is None:
        return set(by_id)
    changed = set()
    for id, resource in by_id.items():
        old = earlier.resources.get(id)
        if old is not resource and not (old and _is_same(old, resource)):
            changed.add(id)
    return changed


def _may_keep_order(
    earlier: Graph, instances: Sequence[Instance], by_id: Mapping[ObjectId, Resource], changed: set[ObjectId]
) -> bool:
    """Whether only the edges of the changed objects can differ from the earlier graph's."""
    if len(by_id) != len(earlier.resources) or earlier.stages != Stages():
        return False
    if any(instance.depends_on or instance.child_waves for instance in instances):
        return False
    return all(id in earlier.resources and id.group_kind != CRD and not is_staged(by_id[id].manifest) for id in changed)


def _order(needs: dict[ObjectId, list[Edge]]) -> Ordering[ObjectId]:
    """Also removes from `needs` the inferred edges that would close a cycle."""
    firmness: dict[ObjectId, dict[ObjectId, bool]] = {}
    for id, edges in needs.items():
        # Declared edges come last, so they win over an inferred edge to the same object.
        firmness[id] = {edge.target: edge.why != "reference" for edge in edges if edge.target in needs}
    ordering = order_nodes(firmness)
    for id, target in ordering.dropped:
        needs[id] = [edge for edge in needs[id] if edge.target != target]
    return ordering


def _is_same(old: Resource, new: Resource) -> bool:
    """Tries identity first, because two revisions share the parsed values of an unchanged file."""
    a, b = old.manifest, new.manifest
    is_shared = a is b or (a == b and all(value is b[key] for key, value in a.items() if key != "metadata"))
    return old.location.file == new.location.file and (is_shared or same(a, b))


def selects(selector: object, labels: Manifest) -> bool:
    return isinstance(selector, dict) and bool(selector) and all(labels.get(k) == v for k, v in selector.items())


def _inferred(id: ObjectId, named: list[Reference], by_id: Mapping[ObjectId, Resource], kinds: Kinds) -> Iterator[Edge]:
    for reference in named:
        if reference.target in by_id and reference.target != id:
            yield Edge(reference.target, "reference", reference.field)
            if reference.target.group_kind == SERVICE and id.kind in _SERVED_KINDS:
                # A webhook that is registered before its server exists would reject the objects that start it.
                for workload in _selected_by(by_id[reference.target], by_id):
                    yield Edge(workload, "reference", reference.field)
    if id.namespace and (namespace := ObjectId(*NAMESPACE, "", id.namespace)) in by_id:
        yield Edge(namespace, "namespace", ("metadata", "namespace"))
    if "." in id.group and (kind := kinds.known.get(id.group_kind)) and (crd := kind.crd_id()) in by_id:
        yield Edge(crd, "crd", ("kind",))


def _selected_by(service: Resource, by_id: Mapping[ObjectId, Resource]) -> Iterator[ObjectId]:
    selector = dig(service.manifest, "spec", "selector")
    for id, resource in by_id.items():
        is_neighbour = id.namespace == service.id.namespace
        if is_neighbour and id.group_kind in POD_TEMPLATES and selects(selector, pod_labels(id, resource.manifest)):
            yield id


def _owners(resource: Resource, kinds: Kinds) -> Iterator[Edge]:
    for index, owner in enumerate(resource.manifest["metadata"].get("ownerReferences", ())):
        kind = (group_of(owner["apiVersion"]), owner["kind"])
        namespace = resource.id.namespace if is_namespaced(kind, kinds, False) else ""
        target = ObjectId(*kind, namespace, owner["name"])
        yield Edge(target, "owner", ("metadata", "ownerReferences", index))


def _declared(resource: Resource, kinds: Kinds, problems: list[Problem]) -> Iterator[Edge]:
    id, at = resource.id, ("metadata", "annotations", metadata.DEPENDS_ON)
    for text in metadata.annotation(resource.manifest, metadata.DEPENDS_ON).replace(",", " ").split():
        try:
            target = ObjectId.parse(text)
        except ValueError as error:
            problems.append(Problem("InvalidDependency", f"{metadata.DEPENDS_ON}: {error}", resource.location, id, at))
            continue
        if not target.group and target.group_kind not in kinds.known:
            groups = [group for group, name in kinds.known if name == target.kind]
            target = target._replace(group=groups[0]) if len(groups) == 1 else target
        if not target.namespace and is_namespaced(target.group_kind, kinds, False):
            target = target._replace(namespace=id.namespace)
        yield Edge(target, "depends-on", at)
    at = ("metadata", "annotations", metadata.KPT_DEPENDS_ON)
    for text in metadata.annotation(resource.manifest, metadata.KPT_DEPENDS_ON).replace(",", " ").split():
        match text.split("/"):
            case [group, "namespaces", namespace, kind, name]:
                yield Edge(ObjectId(group, kind, namespace, name), "depends-on", at)
            case [group, kind, name]:
                yield Edge(ObjectId(group, kind, "", name), "depends-on", at)
            case _:
                message = (
                    f"{metadata.KPT_DEPENDS_ON}: {text!r} is neither GROUP/namespaces/NS/KIND/NAME nor GROUP/KIND/NAME"
                )
                problems.append(Problem("InvalidDependency", message, resource.location, id, at))


def _cycle_problem(cycle: list[ObjectId], by_id: Mapping[ObjectId, Resource], instances: Sequence[Instance]) -> Problem:
    places = {gate(gate_name(instance.key.app)): instance.location for instance in instances}
    places |= {id: by_id[id].location for id in cycle if id in by_id}
    names = [f"[{id.name}]" if is_gate(id) else str(id) for id in cycle]
    steps = [f"{name} ({places[id]})" if places.get(id) else name for id, name in zip(cycle, names, strict=True)]
    place = next((places[id] for id in cycle if id in by_id), None)
    return Problem("Cycle", f"these depend on each other in a cycle: {' -> '.join(steps)} -> {names[0]}", place)
