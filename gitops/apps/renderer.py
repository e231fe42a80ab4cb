"""Renders an App's files. Placements with equal inputs share one result, however many clusters they are on."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import NamedTuple

from msgspec import Struct

from gitops.apps.claims import Claims
from gitops.apps.expansion import RenderedApp
from gitops.apps.source_trees import SourceTree
from gitops.apps.spec import App, Declared, Directory, JsonnetOptions, is_ours
from gitops.apps.values import substitute_values
from gitops.core.reasons import WarningReason
from gitops.core.structs import replace
from gitops.errors import Problem, SourceError
from gitops.model import Document, Location, Notice, dig
from gitops.render.build_root import render_root, with_stored_names
from gitops.render.envsubst import Variables
from gitops.render.helm.target import ChartTarget, NotShared
from gitops.render.inputs import Release
from gitops.render.jsonnet import Jsonnet, JsonnetVariable, render_jsonnet
from gitops.render.kustomize import render_overlay
from gitops.render.post_processing import post_process
from gitops.render.root_inputs import overlay_inputs
from gitops.render.runner import run_renderer
from gitops.render.scanned_roots import BuildRoots
from gitops.render.sops import RenderInput
from gitops.sources.build_context import BuildContext, Capabilities
from gitops.sources.cache import key_of
from gitops.sources.manifests import FileContents, merge_contents, unchecked_documents
from gitops.sources.parse import load_first
from gitops.sources.scan import KUSTOMIZATIONS, BuildRoot, Scan, locate_fields, scan
from gitops.sources.tree import Entry, Tree, follow, relative

_SKIP_MARK = b"+argocd:skip-file-rendering"


class RenderInputs(NamedTuple):
    app: App
    files: SourceTree
    release: Release
    variables: Variables | None
    is_package: bool


class _CachedRender(NamedTuple):
    result: RenderedApp
    chart: str
    tree: Tree | None  # Keeps the tree alive, so that no other tree gets the `id` that is in the cache key.
    capabilities: list[Capabilities]  # Empty unless a chart asked what the cluster serves.


class Renderer(Struct, frozen=True):
    exclude: Sequence[str]
    claims: Claims[Declared]
    own_scan: Scan  # Of the user's own repository.
    own_roots: BuildRoots

    def render(self, inputs: RenderInputs, into: RenderedApp, build: BuildContext, target: ChartTarget) -> str:
        """Returns the name of the App's chart, if it has one."""
        app, files, release, variables, is_package = inputs
        rest = release.common_metadata, is_package
        credentials = [dict(release.login.secret), release.login.authority] if release.login else None
        layers = (*release.values, release.default_values, variables and variables.values)
        values = [layer[:2] for layer in layers if layer]
        rest_of_build = dict(build.sops_keys), release.version_metadata, repr(target.finder.tenancy)
        digest = key_of(
            values, credentials, rest_of_build, repr(replace(app, unfilled={}, double=None, channel="")), rest
        )
        stores = target.deployment is not None, target.answers_lookups
        content = _content_of(inputs, build)
        key = (
            "App",
            content or id(files.tree),
            files.start,
            release.name,
            release.namespace,
            build.omit,
            stores,
            digest,
        )

        def render_shared() -> _CachedRender | None:
            with suppress(NotShared):
                rendered = self._render(inputs, build, replace(target, is_shared=True))
                return rendered._replace(tree=None) if content else rendered
            return None

        def is_fresh(old: _CachedRender | None) -> bool:
            """Under `watch`, an App whose files and settings are the same keeps the last revision's result."""
            return bool(content and old and not old.result.contents.problems)

        cached = build.memo.get(key, render_shared, is_fresh)
        if cached and cached.capabilities and cached.capabilities[0] != build.capabilities():
            cached = build.memo.once((key, build.capabilities()), render_shared)
        cached = cached or self._render(inputs, build, target)
        shared = cached.result
        into.contents, into.outputs = merge_contents([shared.contents]), shared.outputs
        into.skipped_files, into.absorbed = shared.skipped_files, shared.absorbed
        read, inside = self.own_roots.among(shared.files), posixpath.join(files.start, "")
        into.bases = tuple(root.name for root in read if not root.file.startswith(inside))
        into.is_unbounded = shared.is_unbounded
        into.fetched.update(shared.fetched)
        into.files.update(shared.files)
        into.omitted += shared.omitted
        into.charts += shared.charts
        return cached.chart

    def _render(self, inputs: RenderInputs, build: BuildContext, target: ChartTarget) -> _CachedRender:
        app, (tree, _, _, digest), release, _, is_package = inputs
        result, asked = RenderedApp(None, release.namespace), list[Capabilities]()
        ask_cluster = build.capabilities

        def capabilities() -> Capabilities:
            asked.append(ask_cluster())
            version, served, is_assumed = asked[-1]
            return Capabilities(app.kube_version or version, tuple(sorted({*served, *app.api_versions})), is_assumed)

        build = replace(build, fetched=result.fetched, files=result.files, omitted=result.omitted, charts=result.charts)
        build.capabilities = capabilities
        render_plain = self._kustomize if app.kustomize is not None or app.post_build else self._render_folder
        may_declare = not digest and not is_package
        outputs = [_without_specs(render_plain(inputs, result, build, target), may_declare)]
        for root, output in result.outputs.items():
            outputs.append(_without_specs(output, may_declare and root.kind == "kustomization"))
        contents = result.contents = merge_contents(outputs)
        contents.documents = post_process(contents.documents, release.common_metadata, app.omit, target.namespace)
        charts = [root for root in result.outputs if root.kind == "chart"]
        if (app.values or app.values_from) and not app.substitute and not charts:
            message = f"App {app.name} has values, but neither a chart nor substitute: true"
            contents.warnings.append(Notice(WarningReason.UNUSED_VALUES, message, None, app.location))
        chart_files = (tree.read(follow(tree, root.file)[0]) for root in charts if not contents.problems)
        chart_names = ", ".join(str(dig(load_first(data), "name")) for data in chart_files)
        return _CachedRender(result, chart_names, tree, asked)

    def _kustomize(
        self, inputs: RenderInputs, result: RenderedApp, build: BuildContext, target: ChartTarget
    ) -> FileContents:
        """Builds the whole folder with kustomize."""
        app, (tree, root, start, digest) = inputs.app, inputs.files
        folder, entry = follow(tree, start)
        shown = f"{app.name}:{start}" if digest else relative(start, root).removesuffix(".")
        try:
            if entry is Entry.ABSENT:
                raise SourceError(f"{start} is not checked out")
            if entry is not Entry.FOLDER:
                raise SourceError("kustomize needs a folder")
            return render_overlay(tree, folder, shown, build, target, "", app.kustomize or {}, inputs.variables)
        except SourceError as error:
            result.is_unbounded = not digest
            return FileContents(problems=[error.at(app.location)])

    def _render_folder(
        self, inputs: RenderInputs, result: RenderedApp, build: BuildContext, target: ChartTarget
    ) -> FileContents:
        """Returns the plain manifests, and puts those of each chart and kustomization in `result.outputs`."""
        app, files, tree = inputs.app, inputs.files, inputs.files.tree
        key = ("scan", app.name, id(tree), files.start, app.directory)
        # A fetched tree does not change, so its scan serves the next revision too.
        whole, roots, plain = build.memo.get(key, lambda: self._scan(inputs), lambda _: bool(files.digest))
        result.absorbed, result.skipped_files = roots.absorbed(whole.files, roots.outermost), frozenset(plain.skipped)
        result.is_unbounded = not files.digest and any(read.error for read in roots.inputs.values())
        build.record_reads(tree, plain.files.values())
        releases = with_stored_names(dict.fromkeys(roots.outermost, inputs.release))
        result.outputs = {root: render_root(tree, root, release, build, target) for root, release in releases.items()}
        if app.substitute:
            return _substitute(tree, plain, inputs.release.values, build)
        problems = list(locate_fields(tree, plain, plain.problems))
        if not (app.directory and (jsonnet := app.directory.jsonnet)):
            return FileContents(plain.documents, problems, plain.warnings)
        # The scan reports each Jsonnet file as a problem.
        problems = [found for found in problems if not found.location or found.location.file not in plain.jsonnet_files]
        programs = (_evaluate(name, path, files, jsonnet, build) for name, path in plain.jsonnet_files.items())
        return merge_contents([FileContents(plain.documents, problems, plain.warnings), *programs])

    def _scan(self, inputs: RenderInputs) -> tuple[Scan, BuildRoots, Scan]:
        """Returns all the App's files, its charts and kustomizations, and the plain files that those do not read."""
        app, (tree, root, start, digest) = inputs.app, inputs.files
        prefix = f"{app.name}:" if digest else ""
        exclude = () if digest or inputs.is_package or app.directory else self.exclude
        whole = scan(tree, root, start, exclude, None if digest else self.own_scan, prefix)
        if (directory := app.directory) and not _is_build_root(whole, inputs.files):
            top = prefix + relative(start, root).removesuffix(".")

            def is_left_out(name: str, path: str) -> bool:
                if not _includes(directory, name.removeprefix(top).lstrip("/")):
                    return True
                with suppress(SourceError):
                    return _SKIP_MARK in tree.read(path)
                return False

            whole = whole.without(is_left_out, True)
            if nested := [found for found in whole.roots if found.kind != "sealed"]:
                # Argo CD builds nothing below a directory.
                whole = scan(tree, root, start, KUSTOMIZATIONS, None, prefix).without(is_left_out, True)
                whole.problems += _misplaced([*nested, *whole.roots], tree)
                whole.roots = [found for found in whole.roots if found.kind == "sealed"]
        elif not digest and not inputs.is_package:
            # Leave out the folders inside it that other Apps claim.
            whole = whole.without(lambda name, _: len(self.claims.innermost(name) or "") > len(app.source.path), True)
        roots = BuildRoots(tree, whole.roots)
        return whole, roots, whole.without(lambda _, path: path in roots.paths)


def _content_of(inputs: RenderInputs, build: BuildContext) -> object:
    """Identifies the files of a kustomization in any commit. None if its output depends on more than those."""
    tree, root, start, _ = inputs.files
    if inputs.app.kustomize is None or tree is not build.own_tree or not tree.object_id(start):
        return None
    if follow(tree, start)[1] is not Entry.FOLDER:
        return None
    found = overlay_inputs(tree, start, inputs.app.kustomize)
    if found.error or found.outline.remotes or found.outline.has_charts or found.outline.has_ciphertext:
        return None
    return root, found.digest, found.paths


def _misplaced(roots: Sequence[BuildRoot], tree: Tree) -> Iterator[Problem]:
    """Argo CD would take a chart's templates, and a kustomization that has a kind, for manifests."""
    for root in dict.fromkeys(root for root in roots if root.kind != "sealed"):
        if root.kind == "chart" or dig(load_first(tree.read(follow(tree, root.file)[0])), "kind"):
            message = f"a {root.kind} below a directory source is not rendered. Exclude it, or give it its own App"
            yield Problem("InvalidApp", message, Location(root.name, 1))


def _includes(directory: Directory, name: str) -> bool:
    """`name` is relative to the source's folder."""
    is_included = (directory.recurse or "/" not in name) and matches_with_braces(name, directory.include or "*")
    return is_included and not (directory.exclude and matches_with_braces(name, directory.exclude))


def matches_with_braces(name: str, glob: str) -> bool:
    """As in Argo CD, `*` also matches slashes, and `{a,b}` matches either."""
    if braces := re.search(r"\{([^{}]*)\}", glob):
        before, after = glob[: braces.start()], glob[braces.end() :]
        return any(matches_with_braces(name, before + word + after) for word in braces[1].split(","))
    return fnmatchcase(name, glob)


def _evaluate(name: str, path: str, files: SourceTree, options: JsonnetOptions, build: BuildContext) -> FileContents:
    ext_vars = tuple(JsonnetVariable(item.name, item.value, item.code) for item in options.ext_vars)
    tlas = tuple(JsonnetVariable(item.name, item.value, item.code) for item in options.tlas)
    libs = tuple(posixpath.join(files.root, folder) for folder in options.libs)
    try:
        return render_jsonnet(files.tree, path, name, files.start, Jsonnet(ext_vars, tlas, libs), build)
    except SourceError as error:
        return FileContents(problems=[error.at(Location(name, 1))])


def _is_build_root(whole: Scan, files: SourceTree) -> bool:
    """Whether the source is a chart or a kustomization. A chart archive has one folder, named after the chart."""
    charts = [[root.folder] for root in whole.roots if root.kind == "chart"]
    if files.digest and not files.start and charts == [list(files.tree.entries(""))]:
        return True
    return any(root.folder == follow(files.tree, files.start)[0] for root in whole.roots if root.kind != "sealed")


def _without_specs(contents: FileContents, may_declare: bool) -> FileContents:
    message = "gitops/v1 objects count only in your own repository, and not in a chart, a package or a remote source"
    misplaced = () if may_declare else filter(is_ours, contents.documents)
    problems = [*contents.problems, *(Problem("InvalidApp", message, document.location) for document in misplaced)]
    documents = [document for document in contents.documents if not is_ours(document)]
    return FileContents(documents, problems, contents.warnings)


def _substitute(tree: Tree, plain: Scan, values: Sequence[RenderInput], build: BuildContext) -> FileContents:
    """Manifests are validated after substitution, because a name or a Secret's data may be invalid before it."""

    def read() -> tuple[list[Document], str]:
        files = (unchecked_documents(name, tree.read(path)) for name, path in plain.files.items())
        documents = [document for file in files for document in file if not is_ours(document)]
        return documents, key_of(documents)

    documents, digest = build.memo.once(("unchecked", id(plain)), read)
    inputs = {str(number): file for number, file in enumerate(values)}
    filled = run_renderer(
        lambda files: substitute_values(documents, files), inputs, digest, build, uses_disk_cache=False
    )
    problems = [problem for problem in plain.problems if problem.reason != "InvalidManifest"]
    return merge_contents([filled, FileContents([], problems, plain.warnings)])
