"""Everything that a repository renders for one cluster: its own manifests, and those of each App."""

# ruff: noqa: RUF012 (msgspec copies mutable defaults)
from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TYPE_CHECKING

from msgspec import Struct, field

from gitops.apps.claims import Claims
from gitops.apps.placement import Layout, Placement
from gitops.apps.spec import App, is_ours
from gitops.apps.values import Lookup
from gitops.core.structs import replace
from gitops.model import Document, InstanceKey, ObjectId, Resource
from gitops.reconcile.health.verdict import UserRule
from gitops.reconcile.instance import InstanceState, RenderMetadata
from gitops.reconcile.tenancy import Tenancy
from gitops.render.inputs import Release
from gitops.render.scanned_roots import BuildRoots
from gitops.sources.build_context import BuildContext, Omission
from gitops.sources.manifests import FileContents, merge_contents
from gitops.sources.scan import BuildRoot, Scan

if TYPE_CHECKING:
    from gitops.render.helm.chart import Chart
    from gitops.render.helm.target import ChartTarget

# Decides whether to render a build root. With None, it decides for the plain files and the Apps.
Chooser = Callable[[BuildRoot | None], bool]


class RenderedApp(RenderMetadata):
    """The manifests of one placement. They become an `Instance` once the scopes of their kinds are known."""

    placement: Placement | None  # None for the manifests that belong to no App.
    namespace: str
    contents: FileContents = field(default_factory=FileContents)
    resources: tuple[Resource, ...] = ()  # Those whose target is not the cluster, and whose IDs are known already.
    files: set[str] = set()  # The paths that were read in the user's repository.
    omitted: list[Omission] = []
    outputs: dict[BuildRoot, FileContents] = {}  # Of each build root that was rendered.
    is_unbounded: bool = False  # It is so broken that the files outside its folder that it reads are unknown.
    suspended_documents: Sequence[Document] = ()  # What it would render, if it is suspended and its source is local.
    invalid: Sequence[Document] = ()  # What it rendered despite its problems. None of it is applied.
    chart: str = ""  # The name of the chart that it rendered.
    charts: list[Chart] = []  # Only in a review.
    has_children: bool = False  # It renders objects of Flux or Argo CD, which are not among its contents.
    is_polled: bool = False  # It has read something whose change gives no event.
    interval: float = 300  # For how long what it fetched counts as current.

    @property
    def key(self) -> InstanceKey:
        return self.placement.key if self.placement else InstanceKey()

    @property
    def app(self) -> App | None:
        return self.placement.spec if self.placement and isinstance(self.placement.spec, App) else None

    @property
    def offered(self) -> list[Document]:
        """What other Apps may read of it. A tenant cannot plant an object where it could not apply it."""
        return offered_by(self.placement.tenancy if self.placement else None, self.contents.documents, self.namespace)

    @property
    def state(self) -> InstanceState:
        if self.placement and self.placement.is_suspended:
            return "suspended"
        return "failed" if self.contents.problems else "rendered"


def offered_by(tenancy: Tenancy | None, documents: Sequence[Document], namespace: str) -> list[Document]:
    if tenancy is None:
        return list(documents)
    return [each for each in documents if tenancy.owns(each.manifest["metadata"].get("namespace") or namespace)]


def is_extra(lineage: Sequence[str]) -> bool:
    """Whether an instance comes from `extraPackagesFrom`, and so not from Git."""
    return any(name.startswith("Extras/") for name in lineage)


class Expansion(Struct, frozen=True):
    apps: list[RenderedApp]  # The first has the manifests that belong to no App. Its problems stop the whole run.
    layout: Layout
    lookup: Lookup
    is_empty: bool = False
    own_files: Collection[str] = ()  # The manifest files, charts and kustomizations that belong to no App.
    all_files: Collection[str] = ()  # The same, including those in claimed folders.
    unbounded: str = ""  # The name of an App that `is_unbounded`.
    looked_up: Collection[ObjectId] = ()  # By charts. A list has no name.
    health_rules: Sequence[UserRule] = ()  # Those in Argo CD's settings.

    @property
    def inputs(self) -> frozenset[ObjectId]:
        """The objects that were read, or looked for. The Secrets of each release are among them."""
        secrets = (id for app in self.apps for release in app.releases for id in release.secrets)
        return frozenset([*self.lookup.asked.copy(), *secrets, *(id for id in self.looked_up if id.name)])


class OwnFiles(Struct, frozen=True):
    """The files that no App, Catalog or Asset claims."""

    plain: Scan
    roots: list[BuildRoot]
    may_declare: bool = True  # They may hold `gitops/v1` objects.


def own_files(
    roots: BuildRoots, found: Scan, layout: Layout, taken: Collection[str], left_out: Collection[str]
) -> OwnFiles:
    declarations = layout.declarations
    if not declarations.owned and not found.roots and not taken and not left_out:
        return OwnFiles(found, [], may_declare=bool(declarations.incomplete))
    roots = roots.without(declarations.trespassers)
    refs = (ref for app in declarations.of_kind(App) for part in app.parts for ref in part.values_from)
    values_files = Claims((ref.name, None) for ref in refs if ref.kind == "file")

    def is_claimed(name: str, path: str) -> bool:
        is_in_claimed_folder = declarations.claims.innermost(name) is not None
        return path in taken or is_in_claimed_folder or values_files.innermost(name) is not None

    plain = found.without(lambda name, path: path in roots.paths or name in left_out or is_claimed(name, path))
    return OwnFiles(plain, [root for root in roots.outermost if not is_claimed(root.name, root.file)])


def render_own_files(
    own: OwnFiles,
    roots: BuildRoots,
    found: Scan,
    release: Release,
    top: str,
    shared: BuildContext,
    chooses: Chooser,
    charts: Callable[[], ChartTarget],
) -> RenderedApp:
    """`top` is the name of the repository's folder, which is the default release name of a chart at its top."""
    plain = own.plain if chooses(None) else Scan()
    result = RenderedApp(None, release.namespace, skipped_files=frozenset(plain.skipped))
    build, outputs = replace(shared, fetched=result.fetched, files=result.files, charts=result.charts), result.outputs
    if chosen := list(filter(chooses, own.roots)):
        from gitops.render.build_root import render_root, with_stored_names

        target = replace(charts(), namespace=release.namespace, releases=[])
        releases = {root: replace(release, name=release.name or _release_name(root, top)) for root in own.roots}
        releases = with_stored_names(releases)
        rendered = target.map(lambda root: render_root(roots.tree, root, releases[root], build, target), chosen)
        outputs |= zip(chosen, rendered, strict=True)
        result.releases = tuple(sorted(target.releases, key=lambda release: release.id))
    overlays = (output for root, output in outputs.items() if root.kind == "kustomization")
    contents = merge_contents([FileContents(plain.documents, plain.problems, plain.warnings), *overlays])
    if own.may_declare:
        contents.documents = [document for document in contents.documents if not is_ours(document)]
    result.contents = merge_contents(
        [contents, *(output for root, output in outputs.items() if root.kind != "kustomization")]
    )
    result.absorbed = roots.absorbed(found.files, outputs) if found.roots else ()
    result.files.update(plain.files.values(), *(roots.inputs[root].paths for root in outputs))
    return result


def _release_name(root: BuildRoot, top: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", (posixpath.basename(root.folder) or top).lower())[:53].strip("-") or "release"


def unbounded_app(roots: BuildRoots, layout: Layout, apps: Iterable[RenderedApp]) -> str:
    """Also checks the broken files, because the App may be on none of the clusters of this run."""
    declarations = layout.declarations
    broken = [*filter(None, declarations.incomplete), *(root.name for root, read in roots.inputs.items() if read.error)]
    broken = [name for name in broken if not declarations.tenants.of(name)]  # A tenant reads only its own folder.
    claimants = (app.name for name in broken for _, app in declarations.claims.enclosing(name) if isinstance(app, App))
    return next(claimants, "") or next((app.key.app for app in apps if app.is_unbounded), "")
