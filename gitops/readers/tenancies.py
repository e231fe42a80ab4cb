"""Gives each deployer its tenancy, from its own account or AppProject and from its parent's."""

from __future__ import annotations

from gitops.core.structs import replace
from gitops.readers.flux import tenants as flux
from gitops.readers.nodes import Node
from gitops.readers.objects import APPLICATION, APPLICATION_SET, as_text, section
from gitops.reconcile.tenancy import OWN_FILES, Limit, Tenancy


def assign_tenancy(node: Node, parent: Node, lockdown: flux.Lockdown) -> None:
    """Also refuses what would take the deployer out of its parent's."""
    assert node.id is not None
    inherited = parent.tenancy if flux.is_tenant(parent.tenancy) else None
    if node.kind in (APPLICATION, APPLICATION_SET):
        # Whoever may put an Application into Argo CD's own namespace may choose its project.
        is_beside = parent.kind == APPLICATION and parent.id and parent.id.namespace == node.id.namespace
        inherited = None if is_beside and not parent.is_confined else inherited
        node.tenancy = _of_application(node, inherited)
    else:
        _assign_to_flux(node, inherited, lockdown)
    node.is_confined = inherited is not None
    if inherited and inherited.account and node.context.is_deploy:
        if not inherited.owns(node.id.namespace):
            message = f"its parent acts as {inherited.account}, and may not deploy from another namespace"
            node.context.forbid(message, "metadata", "namespace")
        if node.translation.destination:
            node.context.forbid("a tenant may not choose another cluster", "spec")


def _assign_to_flux(node: Node, inherited: Tenancy | None, lockdown: flux.Lockdown) -> None:
    assert node.id is not None
    spec = section(node.document.manifest, "spec")
    account = flux.account_of(node.id, spec, lockdown)
    node.tenancy = flux.tenancy_of(node.key.app, account, inherited, lockdown)
    if lockdown.isolates:
        for steps, namespace in flux.crossings(node.id, spec):
            node.context.forbid(
                f"Flux runs with --no-cross-namespace-refs, and it names the namespace {namespace}", *steps
            )
    if node.tenancy and not node.context.is_deploy:
        # For a conversion. An App of its own is confined to its folder, and Flux reads the whole repository.
        allow = {"clusterKinds": ["*"], "sources": ["*", f"{OWN_FILES}*"]}
        node.translation.policy |= {"serviceAccount": node.tenancy.account, "allow": allow}


def _of_application(node: Node, inherited: Tenancy | None) -> Tenancy | None:
    app = node.app
    if app is None or not (app.service_account or app.allow):
        return inherited
    project = as_text(section(node.document.manifest, "spec").get("project")) or "default"
    limits = (Limit(app.allow, f"the AppProject {project}", False),) if app.allow else ()
    if inherited:
        return replace(inherited, account=inherited.account or app.service_account, limits=(*inherited.limits, *limits))
    homes = (app.service_account.partition("/")[0], app.namespace or "")
    return Tenancy(f"AppProject/{project}", app.service_account, limits, homes, has_own_keys=True)
