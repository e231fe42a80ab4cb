"""Narrows what a tenant's App can read while it is rendered, and checks afterwards what it did read."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from gitops.apps.expansion import RenderedApp
from gitops.apps.tenants import files_named
from gitops.core.reasons import WarningReason
from gitops.core.structs import replace
from gitops.errors import NotAllowedError, Problem
from gitops.model import InstanceKey
from gitops.reconcile.tenancy import Tenancy
from gitops.render.helm.target import ChartTarget
from gitops.sources.build_context import BuildContext
from gitops.sources.remote.address import Remote
from gitops.sources.remote.git import is_local
from gitops.sources.tree import relative


def confined_build(build: BuildContext, tenancy: Tenancy) -> BuildContext:
    build = replace(build, check_remote=partial(_check_remote, tenancy), no_remote_bases=tenancy.no_remote_bases)
    return replace(build, has_own_keys=tenancy.has_own_keys)


def _check_remote(tenancy: Tenancy, remote: Remote) -> None:
    place = f"oci://{remote.place.removeprefix('oci://')}" if remote.kind == "oci" else remote.place
    if refusal := tenancy.refusal_to_fetch(place, remote.kind == "git" and is_local(remote.url)):
        raise NotAllowedError(refusal)


def confined_target(target: ChartTarget, tenancy: Tenancy, key: InstanceKey) -> ChartTarget:
    """Its lookups and its releases are read as the account."""
    cluster, deployment = target.finder.cluster, target.deployment
    if cluster and tenancy.account:
        cluster = cluster.as_account(tenancy.account)
        if deployment and cluster.releases:
            own = {key: deployment.inventories[key]} if key in deployment.inventories else {}
            deployment = replace(deployment, store=cluster.releases, inventories=own, histories={})
    return replace(
        target, finder=replace(target.finder, cluster=cluster, tenancy=tenancy, live={}), deployment=deployment
    )


def trespasses(result: RenderedApp, tenancy: Tenancy, top: str) -> Iterator[Problem]:
    """The files that it read, and may not. `top` is the folder of `gitops.yaml`."""
    app = result.app
    if app is None or tenancy.folders is None:
        return
    granted = () if tenancy.is_self_declared else files_named(app)
    for name in sorted(relative(path, top) for path in result.files):
        if name not in granted and not tenancy.may_read(name):
            message = f"it reads {name}, which is outside the tenant's folder and not in allow.sources"
            yield Problem(WarningReason.NOT_ALLOWED, message, app.location)
