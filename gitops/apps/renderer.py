"""Renders an App's files. Instances whose inputs are equal share one result, on however many clusters they are."""

from __future__ import annotations

import posixpath
from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from gitops.apps.build_options import finished
from gitops.apps.claims import Claims
from gitops.apps.places import Place
from gitops.apps.rendered_app import RenderedApp
from gitops.apps.spec import App, Declared, is_ours
from gitops.apps.values import substituted
from gitops.core import marks
from gitops.core.structs import replace
from gitops.errors import Problem, SourceError
from gitops.model import Document, Location, Notice, dig
from gitops.render.build_root import render_unit
from gitops.render.chart_files import settings_in
from gitops.render.envsubst import Variables
from gitops.render.inputs import BuildRoots, joined
from gitops.render.jsonnet import Jsonnet, render_jsonnet
from gitops.render.kustomize import render_overlay
from gitops.render.release import Release
from gitops.render.runner import rendered
from gitops.render.sealed import Opened
from gitops.sources.build_context import BuildContext, Capabilities
from gitops.sources.cache import key_of
from gitops.sources.manifests import FileContents, unchecked_documents
from gitops.sources.scan import Scan, pinpoint, scan
from gitops.sources.tree import Entry, Tree, follow, relative


class Recipe(NamedTuple):
    app: App
    place: Place
    release: Release
    variables: Variables | None
    group: str
    is_package: bool


class _Rendered(NamedTuple):
    part: RenderedApp
    chart: str
    tree: Tree
    capabilities: list[Capabilities]  # Empty unless a chart asked what the cluster serves.


class Renderer(Struct, frozen=True):
    exclude: Sequence[str]
    claims: Claims[Declared]
    whole: Scan  # Of the user's own source.
    units: BuildRoots

    def render(self, recipe: Recipe, into: RenderedApp, build: BuildContext) -> str:
        """Gives the name of its chart, if it has one."""
        app, place, release, variables, *rest = recipe
        secrets = [dict(release.login.secret), release.login.authority] if release.login else None
        # The memo keeps the tree alive, and so its `id` its own.
        layers = (*release.values, release.default_values, variables and variables.values)
        opened = [(layer.data, layer.double) for layer in layers if layer]
        inputs = key_of(opened, secrets, repr(replace(app, unfilled={}, double=None, channel="")), rest)
        key = ("App", id(place.tree), place.start, release.name, release.namespace, build.omit, inputs)
        done = build.memo.once(key, lambda: self._anew(recipe, build))
        if done.capabilities and done.capabilities[0] != build.capabilities():
            done = build.memo.once((key, build.capabilities()), lambda: self._anew(recipe, build))
        part = done.part
        into.contents, into.skipped, into.units = joined([part.contents]), part.skipped, part.units
        into.absorbed, into.bases, into.is_unbounded = part.absorbed, part.bases, part.is_unbounded
        into.fetched.update(part.fetched)
        into.files.update(part.files)
        into.omitted += part.omitted
        return done.chart

    def _anew(self, recipe: Recipe, shared: BuildContext) -> _Rendered:
        app, place, release, _, group, is_package = recipe
        part, asked, tree = RenderedApp(None, release.namespace), list[Capabilities](), place.tree

        def capabilities() -> Capabilities:
            asked.append(shared.capabilities())
            version, served, is_assumed = asked[-1]
            return Capabilities(app.kube_version or version, tuple(sorted({*served, *app.api_versions})), is_assumed)

        build = replace(shared, fetched=part.fetched, files=part.files, omitted=part.omitted, capabilities=capabilities)
        plain = (
            self._build(recipe, part, build)
            if app.kustomize is not None or app.post_build
            else self._find(recipe, part, build)
        )
        charts = [unit for unit in part.units if unit.kind == "chart"]
        may_declare = not place.digest and not is_package
        outputs = [
            (plain, may_declare),
            *((contents, may_declare and unit.kind == "kustomization") for unit, contents in part.units.items()),
        ]
        part.contents = joined(_objects_of(contents, counts) for contents, counts in outputs)
        labels = {**app.common_metadata.get("labels", {}), **({marks.GROUP: group} if group else {})}
        part.contents.documents = finished(
            part.contents.documents,
            {**app.common_metadata, "labels": labels},
            app.omit,
            app.namespace or release.namespace,
        )
        if (app.values or app.values_from) and not app.substitute and not charts:
            message = f"App {app.name} has values, but neither a chart nor substitute: true"
            part.contents.warnings.append(Notice("UnusedValues", message, None, app.location))
        inside = posixpath.join(place.start, "")
        part.bases = [
            unit.name for unit in self.units.found if unit.file in part.files and not unit.file.startswith(inside)
        ]
        is_rendered = not part.contents.problems
        names = (dig(settings_in(tree.read(follow(tree, unit.file)[0])), "name") for unit in charts if is_rendered)
        return _Rendered(part, ", ".join(map(str, names)), tree, asked)

    def _build(self, recipe: Recipe, part: RenderedApp, build: BuildContext) -> FileContents:
        """The whole folder goes through kustomize."""
        app, (tree, root, start, digest) = recipe.app, recipe.place
        folder, entry = follow(tree, start)
        shown = f"{app.name}:{start}" if digest else relative(start, root).removesuffix(".")
        try:
            if entry is not Entry.FOLDER:
                raise SourceError(
                    f"{start} is not checked out" if entry is Entry.ABSENT else "kustomize needs a folder"
                )
            return render_overlay(tree, folder, shown, build, app.kustomize or {}, recipe.variables)
        except SourceError as error:
            part.is_unbounded = not digest
            return FileContents(problems=[error.at(app.location)])

    def _find(self, recipe: Recipe, part: RenderedApp, build: BuildContext) -> FileContents:
        """Gives the plain manifests, and leaves each chart's and kustomization's in `part`."""
        app, place, release, tree = recipe.app, recipe.place, recipe.release, recipe.place.tree
        whole, units, found = build.memo.once(
            ("scan", app.name, id(tree), place.start, app.directory), lambda: self._scan(recipe)
        )
        part.absorbed, part.skipped = units.absorbed(whole.files, units.outermost), found.skipped
        part.is_unbounded = not place.digest and any(inputs.fault for inputs in units.inputs.values())
        build.note(tree, found.files.values())
        part.units = {unit: render_unit(tree, unit, release, build) for unit in units.outermost}
        if app.substitute:
            return _substitute(tree, found, release.values, build)
        plain = FileContents(found.documents, list(pinpoint(tree, found, found.problems)), found.warnings)
        if app.directory and (jsonnet := app.directory.jsonnet) is not None:
            plain.problems = [
                problem
                for problem in plain.problems
                if not problem.location or problem.location.file not in found.programs
            ]
            return joined(
                [plain, *(_evaluated(name, path, place, jsonnet, build) for name, path in found.programs.items())]
            )
        return plain

    def _scan(self, recipe: Recipe) -> tuple[Scan, BuildRoots, Scan]:
        """All that is there, its charts and kustomizations, and the plain files that those leave."""
        tree, root, start, digest = recipe.place
        if digest:
            whole = scan(tree, root, start, prefix=f"{recipe.app.name}:")
        else:
            whole = scan(
                tree, root, start, () if recipe.is_package or recipe.app.directory else self.exclude, self.whole
            )
        is_unit = _is_packaged_chart(whole, recipe.place) or any(
            unit.folder == follow(tree, start)[0] for unit in whole.units if unit.kind != "sealed"
        )
        if (directory := recipe.app.directory) and not is_unit:
            top = f"{recipe.app.name}:" * bool(digest) + relative(start, root).removesuffix(".")
            whole = whole.without(
                lambda name, _: not directory.admits(name.removeprefix(top).lstrip("/")), with_units=True
            )
        elif not digest and not recipe.is_package:
            own = recipe.app.source.path
            whole = whole.without(lambda name, _: len(self.claims.innermost(name) or "") > len(own), with_units=True)
        units = BuildRoots(tree, whole.units)
        return whole, units, whole.without(lambda _, path: path in units.paths)


def _evaluated(name: str, path: str, place: Place, jsonnet: Jsonnet, build: BuildContext) -> FileContents:
    libs = tuple(posixpath.join(place.root, folder) for folder in jsonnet.libs)
    try:
        return render_jsonnet(place.tree, path, name, place.start, jsonnet._replace(libs=libs), build)
    except SourceError as error:
        return FileContents(problems=[error.at(Location(name, 1))])


def _is_packaged_chart(whole: Scan, place: Place) -> bool:
    """The archive of a chart has one folder, with the chart's name."""
    top = list(place.tree.entries(""))
    return (
        bool(place.digest)
        and not place.start
        and [[unit.folder] for unit in whole.units if unit.kind == "chart"] == [top]
    )


def _objects_of(contents: FileContents, may_declare: bool) -> FileContents:
    message = "gitops/v1 objects count only in your own repository, and not in a chart, a package or a remote source"
    strays = (
        []
        if may_declare
        else [Problem("InvalidApp", message, document.location) for document in contents.documents if is_ours(document)]
    )
    documents = [document for document in contents.documents if not is_ours(document)]
    return FileContents(documents, [*contents.problems, *strays], contents.warnings)


def _substitute(tree: Tree, found: Scan, values: Sequence[Opened], build: BuildContext) -> FileContents:
    """A name or a Secret's data is valid only once it is filled in, so the checks come afterwards."""

    def read() -> tuple[list[Document], str]:
        every = (
            document for name, path in found.files.items() for document in unchecked_documents(name, tree.read(path))
        )
        return (documents := [document for document in every if not is_ours(document)]), key_of(documents)

    documents, digest = build.memo.once(("unchecked", id(found)), read)
    inputs = {str(number): file for number, file in enumerate(values)}
    filled = rendered(lambda files: substituted(documents, files), inputs, digest, build, is_dear=False)
    problems = [problem for problem in found.problems if problem.reason != "InvalidManifest"]
    return joined([filled, FileContents([], problems, found.warnings)])
