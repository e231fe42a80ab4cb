"""Keeps the specs in a tenant's folder from reaching outside it. See docs/tenants.md."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gitops.apps.claims import Claims
from gitops.apps.source_spec import DataRef
from gitops.apps.spec import PLACEHOLDER, App, Cluster, Declared
from gitops.core.reasons import WarningReason
from gitops.core.structs import replace
from gitops.errors import Problem
from gitops.model import InstanceKey
from gitops.reconcile.tenancy import Limit, Tenancy
from gitops.render.scanned_roots import BuildRoots
from gitops.sources.scan import BuildRoot
from gitops.sources.tree import is_within, relative


class DeclaredIn(NamedTuple):
    spec: Declared
    file: str  # For a spec that a kustomization renders, that kustomization.

    @property
    def folders(self) -> list[str]:
        return [] if isinstance(self.spec, Cluster) else self.spec.folders


class Tenants:
    """Sorts the specs of a repository into those that may stand, and those that a tenant may not declare."""

    def __init__(self, found: Sequence[DeclaredIn]) -> None:
        self.accepted, self.rejected = list(found), list[tuple[DeclaredIn, Problem]]()
        self._outermost: Claims[App] = Claims(())
        # A rejected App may have hidden another tenant, by claiming the folder in which that one is declared.
        while any(_is_limited(entry.spec) for entry in self.accepted) and self._reject():
            pass
        for entry in list(self.accepted):
            if _is_limited(entry.spec) and not self.of(entry.file) and not self._is_outermost(entry):
                self._drop(entry, "it is declared in a folder that it limits, so its tenant could lift the limits")

    def of(self, file: str) -> App | None:
        """The outermost App with limits whose folder has this file."""
        return next((app for _, app in self._outermost.enclosing(file)), None)

    def tenancy_of(self, file: str) -> Tenancy | None:
        app, folder = self.of(file), self._outermost.innermost(file)
        if app is None or folder is None or (tenancy := tenancy_of(app, None)) is None:
            return None
        return replace(tenancy, folders=(*(name for name in app.folders if PLACEHOLDER not in name), folder))

    def trespassers(self, roots: BuildRoots, top: str) -> set[BuildRoot]:
        """The tenants' overlays that read other files. Those files would otherwise count as theirs."""
        if not self.accepted:
            return set()
        found = set()
        declared_in = Claims((folder, entry.file) for entry in self.accepted for folder in entry.folders)
        for root, inputs in roots.inputs.items():
            names = {relative(path, top) for path in inputs.paths}
            tenancy = self.tenancy_of(root.name)
            # An overlay that includes its own App could patch away limits that another overlay gives it.
            owners = (file for folder, file in declared_in.enclosing(root.name) if not is_within(file, folder))
            if (tenancy and not all(map(tenancy.may_read, names))) or not names.isdisjoint(owners):
                found.add(root)
        return found

    def _is_outermost(self, entry: DeclaredIn) -> bool:
        return any(app is entry.spec for folder in entry.folders for _, app in self._outermost.enclosing(folder)) or (
            not entry.folders
        )

    def _reject(self) -> bool:
        limited = [entry for entry in self.accepted if _is_limited(entry.spec)]
        limited = [entry for entry in limited if not any(is_within(entry.file, folder) for folder in entry.folders)]
        inside = Claims((folder, entry) for entry in limited for folder in entry.folders)
        outermost = (entry for entry in limited if inside.innermost(entry.file) is None)
        self._outermost = Claims(
            (folder, entry.spec) for entry in outermost for folder in entry.folders if isinstance(entry.spec, App)
        )
        users: dict[str, list[DeclaredIn]] = {}
        for entry in self.accepted:
            if isinstance(entry.spec, App):
                users.setdefault(entry.spec.name, []).append(entry)
        count = len(self.accepted)
        for entry in list(self.accepted):
            tenancy = self.tenancy_of(entry.file)
            # Between two tenants, a shared name fails only the children that have it.
            rivals = [
                other for other in users.get(entry.spec.name, ()) if self.of(other.file) in (None, self.of(entry.file))
            ]
            if tenancy and (message := next(_overreach(entry, tenancy, rivals), "")):
                self._drop(entry, message)
        return len(self.accepted) < count

    def _drop(self, entry: DeclaredIn, message: str) -> None:
        self.accepted = [other for other in self.accepted if other is not entry]
        message = f"the {type(entry.spec).__name__} {entry.spec.name} is not allowed: {message}"
        self.rejected.append((entry, Problem(WarningReason.NOT_ALLOWED, message, entry.spec.location)))


def _is_limited(spec: Declared) -> bool:
    return isinstance(spec, App) and bool(spec.service_account or spec.allow is not None)


def _overreach(entry: DeclaredIn, tenancy: Tenancy, namesakes: Sequence[DeclaredIn]) -> Iterator[str]:
    spec = entry.spec
    if not isinstance(spec, App):
        yield "a tenant may declare only Apps"
        return
    for folder in spec.folders:
        if not any(is_within(folder, own) and folder != own for own in tenancy.folders or ()):
            yield f"its path {folder or '.'} is not below the tenant's folder"
    for name in files_named(spec):
        if not tenancy.may_read(name):
            yield f"{name} is outside the tenant's folder"
    if spec.extra_packages_from:
        yield "a tenant may not use extraPackagesFrom"
    for other in namesakes:
        if other is not entry:
            yield f"the name is also used at {other.spec.location}"


def files_named(app: App) -> list[str]:
    names = [
        ref.name for part in app.parts for ref in (*part.values_from, *part.helm.default_values) if ref.kind == "file"
    ]
    sources = [part.source for part in app.parts]
    return [*names, *(name for source in sources for name in (source.ca_file, *source.verify.values()) if name)]


def tenancy_of(app: App, parent: Tenancy | None) -> Tenancy | None:
    """`parent` is that of the App's group."""
    limits: tuple[Limit, ...] = () if app.allow is None else (Limit(app.allow, InstanceKey(app.name).title),)
    homes = (app.service_account.partition("/")[0], app.namespace or "") if app.service_account else ()
    if parent is None:
        return Tenancy(app.name, app.service_account, limits, homes, tuple(app.folders)) if _is_limited(app) else None
    account, limits = parent.account or app.service_account, (*parent.limits, *limits)
    return replace(parent, account=account, limits=limits, homes=parent.homes or homes, is_self_declared=True)


def widenings(app: App, parent: Tenancy, keys: DataRef | None, is_on_cluster: bool) -> Iterator[tuple[str, str]]:
    """Each key by which a child would get more than its group has, and why. `keys` is the group's SOPS Secret."""
    if app.service_account and parent.account not in ("", app.service_account):
        yield "serviceAccount", f"its group acts as {parent.account}, and a child cannot change that"
    elif app.service_account and not parent.account and not parent.owns(app.service_account.partition("/")[0]):
        yield "serviceAccount", f"the account {app.service_account} is outside the tenant's namespaces"
    if app.clusters and not is_on_cluster:
        yield "clusters", "its group is on the home cluster, and a tenant may not choose others"
    if app.approval not in (None, "manual"):
        yield "approval", "a tenant may not lift an approval"
    if any(window.kind == "allow" for window in app.windows):
        yield "windows", "a tenant may add only deny windows"
    for name in (name for part in app.parts for name in (part.helm.namespace, part.helm.storage_namespace) if name):
        if not parent.owns(name):
            yield "helm", f"the namespace {name} is not the tenant's"
    refs = [("valuesFrom", ref) for ref in app.objects_read]
    for part in app.parts:
        refs += (("valuesFrom", ref) for ref in part.helm.default_values if ref.is_object)
        refs += (("source", ref) for ref in (part.source.secret, part.source.cert_secret) if ref)
    refs += [("decryption", app.decryption.secret)] if app.decryption.secret not in (None, keys) else []
    ids = [(key, ref.id(app.namespace or "")) for key, ref in refs if ref]
    for key, id in (*ids, *(("healthChecks", id) for id in app.health_checks or ())):
        if not parent.owns(id.namespace):
            yield key, f"{id} is outside the tenant's namespaces"
