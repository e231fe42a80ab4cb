"""A source's own manifests, and those of each App in it."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from gitops.apps.part import AppReader, Part
from gitops.apps.spec import App, is_ours, read_app
from gitops.apps.values import Lookup
from gitops.errors import Problem, suggestion
from gitops.model import Document, ObjectId
from gitops.sources.manifests import FileContents
from gitops.sources.render.helm import Release
from gitops.sources.render.reading import Units, joined, render_unit
from gitops.sources.scan import Scan, Unit
from gitops.sources.workshop import Workshop


@dataclass(slots=True)
class Expansion:
    parts: list[Part]  # The source's own comes first. Its problems are the whole run's.
    inputs: Collection[ObjectId] = ()  # The Secrets and ConfigMaps that Apps read.
    plain_files: Collection[str] = ()  # The source's own that hold manifests.

    @property
    def units(self) -> dict[Unit, FileContents]:
        return self.parts[0].units


@dataclass(frozen=True, slots=True)
class Layout:
    """What is whose in a source, as far as can be told without rendering."""

    plain: Scan
    own_units: Sequence[Unit]
    apps: Sequence[App]
    problems: Sequence[Problem]


def lay_out(units: Units, found: Scan, more: Sequence[Document] = ()) -> Layout:
    declared, problems = _apps([*filter(is_ours, found.documents), *more])
    apps = [
        app for app in declared if not any(other is not app and _holds(other, app.location.file) for other in declared)
    ]
    problems = [one for one in problems if not any(one.location and _holds(app, one.location.file) for app in apps)]
    if not apps and not found.units and not problems:
        return Layout(found, (), (), ())
    values = {one.name for app in apps for one in app.values_from if one.kind == "file"}

    def is_taken(name: str) -> bool:
        return name in values or any(_holds(app, name) for app in apps)

    plain = found.without(lambda name, path: path in units.paths or is_taken(name))
    return Layout(
        plain,
        [unit for unit in units.outermost if not is_taken(unit.name)],
        apps,
        [*problems, *_conflicts(apps)],
    )


def expand(
    units: Units,
    found: Scan,
    lookup: Lookup,
    release: Release,
    exclude: Sequence[str],
    workshop: Workshop,
    chooses: Callable[[Unit | None], bool] = lambda _: True,
) -> Expansion:
    """`chooses` picks what to render. With None, it is asked about the plain files and the Apps."""
    layout, own = lay_out(units, found), Part(None, release.namespace)
    its_workshop = replace(workshop, fetched=own.fetched, files=own.files)
    outputs = {
        unit: render_unit(
            units.tree, unit, replace(release, name=release.name or _release_name(unit, lookup)), its_workshop
        )
        for unit in layout.own_units
        if chooses(unit)
    }
    # A kustomization of the user's own may list Apps.
    if more := [
        one for unit, output in outputs.items() if unit.kind != "chart" for one in output.documents if is_ours(one)
    ]:
        layout = lay_out(units, found, more)
        outputs = {
            unit: output
            for unit, output in outputs.items()
            if unit in layout.own_units or any(map(is_ours, output.documents))
        }
    if not chooses(None):
        layout = replace(
            layout, plain=Scan(), apps=[app for app in layout.apps if any(one.location == app.location for one in more)]
        )
    plain = FileContents(layout.plain.documents, [*layout.plain.problems, *layout.problems], layout.plain.warnings)
    own.contents, own.skipped = joined([plain, *outputs.values()]), layout.plain.skipped
    own.units, own.absorbed = outputs, units.absorbed(found.files, outputs) if found.units else ()
    own.files.update(layout.plain.files.values(), *(units.inputs[unit].paths for unit in outputs))
    plain_files = dict.fromkeys(document.location.file for document in layout.plain.documents)
    if not layout.apps and not layout.problems:
        return Expansion([own], (), plain_files)
    charted = {id(one) for unit, output in outputs.items() if unit.kind == "chart" for one in output.documents}
    own.contents.documents = [one for one in own.contents.documents if not is_ours(one) or id(one) in charted]

    lookup.learn(own.contents.documents, own.namespace)
    reader = AppReader(lookup, exclude, [app.folder for app in layout.apps if app.folder is not None], found)
    parts = {}
    # An App may read a Secret that another renders.
    for app in sorted(
        layout.apps, key=lambda app: bool(app.source.secret or any(one.kind != "file" for one in app.values_from))
    ):
        parts[app.name] = part = reader.read(app, own.namespace, workshop)
        part.bases = [unit.name for unit in units.found if unit.file in part.files and not _holds(app, unit.name)]
        lookup.learn(part.contents.documents, part.namespace)
    return Expansion([own, *(parts[name] for name in sorted(parts))], lookup.asked, plain_files)


def _apps(documents: Iterable[Document]) -> tuple[list[App], list[Problem]]:
    results = [read_app(document) for document in documents]
    apps = [one for one in results if isinstance(one, App)]
    return apps, [problem for one in results if isinstance(one, list) for problem in one]


def _holds(app: App, name: str) -> bool:
    return app.folder is not None and (not app.folder or f"{name}/".startswith(f"{app.folder}/"))


def _conflicts(apps: Sequence[App]) -> Iterable[Problem]:
    first: dict[str, App] = {}
    for app in apps:
        if (other := first.setdefault(app.name, app)) is not app and other.location != app.location:
            yield Problem("Duplicate", f"the App {app.name} is also defined at {other.location}", app.location)
    for app in apps:
        for name in (name for name in app.depends_on if name not in first or name == app.name):
            message = f"there is no other App {name}.{suggestion(name, first.keys() - {app.name})}"
            yield Problem("InvalidApp", message, app.location, None, ("spec", "dependsOn"))


def _release_name(unit: Unit, lookup: Lookup) -> str:
    return (
        re.sub(r"[^a-z0-9]+", "-", (posixpath.basename(unit.folder) or lookup.top_name).lower())[:53].strip("-")
        or "release"
    )
