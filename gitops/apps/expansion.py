"""All that a repository wants of one cluster: its own manifests, and those of each instance."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Collection, Iterable

from msgspec import Struct

from gitops.apps.claims import Claims
from gitops.apps.placement import Layout
from gitops.apps.rendered_app import RenderedApp
from gitops.apps.spec import App, is_ours
from gitops.apps.values import Lookup
from gitops.core.structs import replace
from gitops.model import ObjectId
from gitops.render.inputs import BuildRoots, joined
from gitops.render.release import Release
from gitops.sources.build_context import BuildContext
from gitops.sources.manifests import FileContents
from gitops.sources.scan import BuildRoot, Scan

# Picks what to render. With None, it is asked about the plain files and the Apps.
Chooser = Callable[[BuildRoot | None], bool]


class Expansion(Struct, frozen=True):
    parts: list[RenderedApp]  # The source's own comes first. Its problems are the whole run's.
    layout: Layout
    lookup: Lookup
    is_empty: bool = False
    own_files: Collection[str] = ()  # The source's own that hold manifests, and its charts and kustomizations.
    all_files: Collection[str] = ()  # The same, with those in claimed folders.
    unbounded: str = ""  # An App that is broken in a way that hides which other files are its own.

    @property
    def units(self) -> dict[BuildRoot, FileContents]:
        return self.parts[0].units

    @property
    def inputs(self) -> Collection[ObjectId]:
        """The Secrets and ConfigMaps that were read, or looked for."""
        return frozenset(self.lookup.asked.copy())


class OwnFiles(Struct, frozen=True):
    """What no App, Catalog or Asset has claimed."""

    plain: Scan
    units: list[BuildRoot]
    may_declare: bool = True


def own_files(
    units: BuildRoots, found: Scan, layout: Layout, taken: Collection[str], left_out: Collection[str]
) -> OwnFiles:
    if not layout.declarations.owned and not found.units and not taken and not left_out:
        return OwnFiles(found, [], may_declare=bool(layout.declarations.hiding))
    apps = (app for app in layout.declarations.everything if isinstance(app, App))
    values = Claims((named.name, None) for app in apps for named in app.values_from if named.kind == "file")

    def is_taken(name: str) -> bool:
        return layout.declarations.claims.innermost(name) is not None or values.innermost(name) is not None

    plain = found.without(lambda name, path: path in units.paths or path in taken or name in left_out or is_taken(name))
    return OwnFiles(plain, [unit for unit in units.outermost if not (is_taken(unit.name) or unit.file in taken)])


def own_part(
    own: OwnFiles,
    units: BuildRoots,
    found: Scan,
    release: Release,
    top_name: str,
    shared: BuildContext,
    chooses: Chooser,
) -> RenderedApp:
    part, plain = RenderedApp(None, release.namespace), own.plain if chooses(None) else Scan()
    build = replace(shared, fetched=part.fetched, files=part.files)
    for unit in filter(chooses, own.units):
        from gitops.render.build_root import render_unit

        name = re.sub(r"[^a-z0-9]+", "-", (posixpath.basename(unit.folder) or top_name).lower())[:53].strip("-")
        part.units[unit] = render_unit(
            units.tree, unit, replace(release, name=release.name or name or "release"), build
        )
    declaring = (output for unit, output in part.units.items() if unit.kind == "kustomization")
    part.contents = joined([FileContents(plain.documents, plain.problems, plain.warnings), *declaring])
    if own.may_declare:
        part.contents.documents = [document for document in part.contents.documents if not is_ours(document)]
    part.contents = joined(
        [part.contents, *(contents for unit, contents in part.units.items() if unit.kind != "kustomization")]
    )
    part.skipped = plain.skipped
    part.absorbed = units.absorbed(found.files, part.units) if found.units else ()
    part.files.update(plain.files.values(), *(units.inputs[unit].paths for unit in part.units))
    return part


def unbounded_app(units: BuildRoots, layout: Layout, parts: Iterable[RenderedApp]) -> str:
    """It may run on no cluster that this run looks at, so the files are asked too."""
    declarations = layout.declarations
    broken = [*filter(None, declarations.hiding), *(unit.name for unit, inputs in units.inputs.items() if inputs.fault)]
    claimers = (app.name for name in broken for _, app in declarations.claims.holding(name) if isinstance(app, App))
    return next(claimers, "") or next((part.key.app for part in parts if part.is_unbounded), "")
