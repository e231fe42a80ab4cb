"""Flux's multi-tenancy: `serviceAccountName`, and the controller flags that lock a cluster down."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gitops.core.fieldpath import Steps, leaves
from gitops.core.structs import replace
from gitops.model import Document, Manifest, ObjectId, dig, mappings
from gitops.readers.installation import is_controller
from gitops.readers.objects import FLUX_INSTANCE, HELM_RELEASE, as_text, kind_of, section
from gitops.reconcile.tenancy import Tenancy

SYSTEM = "flux-system"
# These are part of Flux's installation, which is not deployed. They have every right, so ours stand in for them.
_CONTROLLERS = frozenset(f"{SYSTEM}/{name}" for name in ("kustomize-controller", "helm-controller", "flux-operator"))
_DEFAULT_ACCOUNT = re.compile(r"--default-service-account=([a-z0-9.-]+)")
_ISOLATION = re.compile(r"--no-cross-namespace-refs(?!=false)")
_LOCAL_BASES = re.compile(r"--no-remote-bases(?!=false)")
_REFERENCES = (("sourceRef",), ("chartRef",), ("chart", "spec", "sourceRef"))


class Lockdown(NamedTuple):
    default_account: str = ""
    isolates: bool = False  # A reference may not name another namespace.
    no_remote_bases: bool = False


def lockdown_in(documents: Iterable[Document]) -> Lockdown:
    """From the controllers' flags, a FluxInstance, or the values of a chart that installs Flux."""
    account, isolates, no_remote_bases = "", False, False
    for manifest, _ in documents:
        kind = kind_of(manifest)
        if kind in (FLUX_INSTANCE, HELM_RELEASE):
            cluster = section(manifest, "spec", "values", "instance", "cluster") or section(manifest, "spec", "cluster")
            chart = section(manifest, "spec", "values", "multitenancy")
            if cluster.get("multitenant") or (chart.get("enabled") and "flux" in manifest["metadata"]["name"]):
                named = cluster.get("tenantDefaultServiceAccount") or chart.get("defaultServiceAccount")
                account, isolates = as_text(named) or "default", True
                no_remote_bases |= bool(cluster.get("multitenant"))
        if kind == FLUX_INSTANCE or is_controller(manifest):
            flags = " ".join(map(str, leaves(manifest.get("spec"))))
            account = found[1] if (found := _DEFAULT_ACCOUNT.search(flags)) else account
            isolates |= bool(_ISOLATION.search(flags))
            no_remote_bases |= bool(_LOCAL_BASES.search(flags))
    return Lockdown(account, isolates, no_remote_bases)


def account_of(id: ObjectId, spec: Manifest, lockdown: Lockdown) -> str:
    name = as_text(spec.get("serviceAccountName")) or lockdown.default_account
    account = f"{id.namespace}/{name}" if name else ""
    return "" if account in _CONTROLLERS else account


def is_tenant(tenancy: Tenancy | None) -> bool:
    """An account in Flux's own namespace is the platform's, and limits only the App that names it."""
    return tenancy is not None and not (tenancy.account.startswith(f"{SYSTEM}/") and not tenancy.limits)


def tenancy_of(name: str, account: str, parent: Tenancy | None, lockdown: Lockdown) -> Tenancy | None:
    if parent and is_tenant(parent):
        return replace(parent, account=account or parent.account)
    if not account:
        return None
    namespace = account.partition("/")[0]
    tenancy = Tenancy(name, account, homes=(namespace,), has_own_keys=namespace == SYSTEM)
    return replace(tenancy, no_remote_bases=lockdown.no_remote_bases)


def crossings(id: ObjectId, spec: Manifest) -> Iterator[tuple[Steps, str]]:
    """Each reference to another namespace, with that namespace."""
    refs: list[tuple[Steps, Manifest]] = [(steps, section(spec, *steps)) for steps in _REFERENCES]
    refs += ((("dependsOn", number), item) for number, item in enumerate(mappings(spec.get("dependsOn"))))
    for steps, ref in refs:
        if (namespace := as_text(dig(ref, "namespace"))) not in ("", id.namespace):
            yield ("spec", *steps, "namespace"), namespace
