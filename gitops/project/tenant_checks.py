"""Fails a tenant's App that renders what it may not deploy, before that can affect any other App."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from gitops.apps.placement import Layout
from gitops.core.reasons import WarningReason
from gitops.errors import Problem
from gitops.model import InstanceKey, Location, ObjectId
from gitops.reconcile.desired import Desired
from gitops.reconcile.graph.builder import Graph
from gitops.reconcile.instance import Instance
from gitops.reconcile.inventory import Inventory
from gitops.reconcile.releases import ReleaseId


def violations(
    instances: Sequence[Instance], recorded: Mapping[InstanceKey, Inventory]
) -> dict[InstanceKey, list[Problem]]:
    tenants = [instance for instance in instances if instance.tenancy and instance.state == "rendered"]
    if not tenants:
        return {}
    claims: dict[ObjectId | ReleaseId, list[Instance]] = {}
    for instance in instances:
        for resource in instance.resources:
            claims.setdefault(resource.id, []).append(instance)
        for release in instance.releases:
            claims.setdefault(release.id, []).append(instance)
    for instance in instances:
        if instance.state == "rendered":
            continue
        inventory = recorded.get(instance.key)
        for id in {*instance.suspended_ids, *(entry.id for entry in (inventory.entries if inventory else ()))}:
            claims.setdefault(id, []).append(instance)
    found = {instance.key: list(_problems(instance, claims, recorded.get(instance.key))) for instance in tenants}
    return {key: problems for key, problems in found.items() if problems}


def _problems(
    instance: Instance, claims: Mapping[ObjectId | ReleaseId, Sequence[Instance]], inventory: Inventory | None
) -> Iterator[Problem]:
    tenancy, title = instance.tenancy, instance.key.title
    assert tenancy is not None
    has: set[object] = {entry.id for entry in inventory.entries} if inventory else set()
    has.update(release.id for release in (inventory.releases if inventory else ()))

    def rival(id: ObjectId | ReleaseId) -> str:
        """Of two teams that define one object, the one that has it already goes on. The platform always does."""
        if id not in has:
            for other in claims[id]:
                if other.tenancy is None or (other.tenancy.name != tenancy.name and _may_have(other, id)):
                    place = next((f", at {each.location}" for each in other.resources if each.id == id), "")
                    return f"{other.key.title} defines it too{place}"
        return ""

    for id, _, location in instance.resources:
        if refusal := tenancy.refusal_of(id) or rival(id):
            yield Problem(WarningReason.NOT_ALLOWED, f"{title} may not deploy it: {refusal}", location, id)
    for release in instance.releases:
        if release.id.is_private:
            continue
        if refusal := tenancy.refusal_in(release.id.namespace) or rival(release.id):
            message = f"{title} may not store {release.id.title}: {refusal}"
            yield Problem(WarningReason.NOT_ALLOWED, message, Location(release.unit, 1))


def _may_have(instance: Instance, id: ObjectId | ReleaseId) -> bool:
    """A claim outside a tenant's own namespaces does not count against the team whose namespace that is."""
    assert instance.tenancy is not None
    is_refused = isinstance(id, ObjectId) and instance.tenancy.refusal_of(id)
    return not is_refused and (not id.namespace or instance.tenancy.owns(id.namespace))


def outside_dependencies(instances: Sequence[Instance], graph: Graph) -> Iterator[Problem]:
    """A wait would report on another team's object."""
    for instance in instances:
        if not instance.tenancy:
            continue
        for id, _, location in instance.resources:
            for edge in graph.needs.get(id, ()):
                if edge.why != "depends-on":
                    continue
                if edge.target.namespace and not instance.tenancy.owns(edge.target.namespace):
                    message = f"{instance.key.title} may not depend on {edge.target}, which is outside its namespaces"
                    yield Problem(WarningReason.NOT_ALLOWED, message, location, id, edge.field)


def tenants_at_fault(problems: Sequence[Problem], desired: Desired, layout: Layout) -> dict[InstanceKey, list[Problem]]:
    """The errors that would stop the whole run, and that are in a tenant's files."""
    found: dict[InstanceKey, list[Problem]] = {}
    for problem in problems:
        holder = desired.instance_of.get(problem.id) if problem.id else None
        tenant = layout.declarations.tenants.of(problem.location.file) if problem.location else None
        if holder and holder.tenancy:
            found.setdefault(holder.key, []).append(problem)
        elif tenant:
            for instance in desired.instances:
                if instance.key.app == tenant.name:
                    found.setdefault(instance.key, []).append(problem)
    return found
