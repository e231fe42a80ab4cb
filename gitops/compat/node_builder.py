"""Translates a deployer into Apps, finds what they read, and renders them."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress

from msgspec import Struct

from gitops.apps.placement import Placement
from gitops.apps.places import Place
from gitops.apps.reader import AppReader
from gitops.apps.rendered_app import RenderedApp
from gitops.apps.source_spec import Named
from gitops.apps.spec import App
from gitops.apps.spec_parser import read_declared
from gitops.compat.argocd.applications import translate_application
from gitops.compat.argocd.generators import application_set_pruning, expand_application_set
from gitops.compat.flux.deployers import translate_flux
from gitops.compat.flux.resource_sets import expand_resource_set
from gitops.compat.index import Index
from gitops.compat.nodes import Node
from gitops.compat.objects import APPLICATION, APPLICATION_SET, RESOURCE_SET, Unfollowable, label_of, section
from gitops.compat.paths import file_at, plain_path
from gitops.compat.pruning import Pruning, Tool
from gitops.compat.translation import Context, Provided, Query, Translation
from gitops.core import marks
from gitops.core.masking import masked, redact
from gitops.core.structs import replace
from gitops.errors import Cause, Problem, SourceError
from gitops.model import OUR_API_VERSION, Document, InstanceKey, Location, Manifest, ObjectId, dig, encode, mappings
from gitops.reconcile.schema.identity import resolve
from gitops.reconcile.schema.kinds import builtin_kinds
from gitops.render.build_root import inputs_of
from gitops.render.inputs import Inputs
from gitops.render.overlay_files import OverlayFiles
from gitops.render.runner import mark_secret
from gitops.render.sealed import stand_in
from gitops.sources.build_context import Omit
from gitops.sources.cache import key_of
from gitops.sources.composed import ComposedTree
from gitops.sources.manifests import FileContents, read_output
from gitops.sources.scan import BuildRoot
from gitops.sources.tree import Tree, follow

# A deployer that names a folder, or a HelmRelease that may name files outside its chart.
_LEADS_ON = re.compile(rb"kustomize\.toolkit\.fluxcd\.io/v|argoproj\.io/v|fluxcd\.controlplane\.io/v|valuesFiles")


class NodeBuilder(Struct, frozen=True):
    index: Index
    reader: AppReader
    look_up: Callable[[Query], Mapping[ObjectId, Provided]]

    def blank(self, key: InstanceKey, id: ObjectId | None, document: Document) -> Node:
        context = Context(
            self.index, replace(self.reader.build, files=set(), fetched={}, allows_stale_index=True), self.look_up
        )
        return Node(key, id, document, context, fingerprint=key_of(document.manifest))

    def translate(self, id: ObjectId, document: Document, cluster: str) -> list[Node]:
        """`cluster` is where the deployer itself is."""
        node = self.blank(InstanceKey(f"{id.kind}/{id.namespace}/{id.name}", cluster), id, document)
        try:
            if id.group_kind in (APPLICATION_SET, RESOURCE_SET):
                return [self._expanded(node, id)]
            translate = translate_application if id.group_kind == APPLICATION else translate_flux
            translations = translate(id, document.manifest, node.context)
            has_secrets = marks.annotation(document.manifest, marks.HIDDEN)
            doubles = translate(id, masked(document.manifest, stand_in), node.context) if has_secrets else translations
            if len(doubles) != len(translations):
                raise Unfollowable("its sources depend on a secret value")
            return [
                self.prepare(_numbered(node, number, translation), double)
                for number, (translation, double) in enumerate(zip(translations, doubles, strict=True))
            ]
        except SourceError as error:
            spec = section(document.manifest, "spec")
            refs = (*mappings(spec.get("valuesFrom")), *mappings(section(spec, "postBuild").get("substituteFrom")))
            read = [
                node.context.find(ObjectId("", str(ref.get("kind")), id.namespace, str(ref.get("name"))))
                for ref in refs
            ]
            return [replace(node, problem=error.at(None), fingerprint=key_of(node.fingerprint, read, str(error)))]

    def prepare(self, node: Node, double: Translation) -> Node:
        """Finds what the node reads, without fetching or rendering."""
        app, context = _app_of(node.translation, node), node.context
        app = app if double is node.translation else replace(app, double=_app_of(double, node))
        objects = {named: context.find(named.id("")) for named in app.objects_read}
        lacking = [named for named, manifest in objects.items() if manifest is None]
        if app.post_build and lacking:
            # An optional one may be in the cluster too.
            node.missing = [named.id("") for named in lacking if not named.is_optional]
            present = tuple(named for named in app.post_build.substitute_from if named not in lacking)
            app = replace(app, post_build=app.post_build._replace(substitute_from=present, keeps_unknown=True))
        artifact, node.app = node.translation.artifact, app
        values = {
            self.index.repository.from_top(named.name): named for named in app.values_from if named.kind == "file"
        }
        for path, named in values.items():
            context.note(context.tree, [(real := file_at(context.tree, path)) or path])
            if real is None and not named.is_optional:
                node.problem = Unfollowable(f"{named.name}: no such file", Cause("no such file", named.name)).at(None)
        if app.source.remote or (artifact and artifact.is_remote):
            node.is_deferred = not self._may_point_back(app, values)
        elif chart := self._local_chart(node, app):
            node.is_deferred = not chart.has_deployers
        elif app.kustomize is not None and self.index.defers_leaves:
            node.leaf_inputs = self._leaf_inputs(node, app)
        described = repr(replace(app, location=Location(""), double=None))
        node.fingerprint = key_of(
            described, [_data_read(*found) for found in objects.items()], artifact and artifact.key
        )
        return node

    def render(self, node: Node, omit: Omit) -> None:
        if node.app is None:
            return
        try:
            part = self._read(node, node.app, omit)
        except SourceError as error:
            node.part, node.problem, node.omit = None, error.at(None), omit
            return
        node.omit = omit
        self.accept(node, part)
        if node.problem and omit is Omit.CHARTS and any(omission.problem is None for omission in part.omitted):
            # A patch may need an object of the chart.
            self.render(node, Omit.UNAVAILABLE)

    def accept(self, node: Node, part: RenderedApp) -> None:
        """Helm and Argo CD take an object that is rendered twice alike."""
        firsts: dict[ObjectId, Document] = {}
        part.contents.documents = [
            document
            for document in part.contents.documents
            if (first := firsts.setdefault(ObjectId.of(document.manifest), document)) is document
            or first.manifest != document.manifest
        ]
        problems = part.contents.problems or self._identity_problems(part)
        unavailable = [omission.problem for omission in part.omitted if omission.problem]
        node.problem = _own_problem((unavailable or problems)[0], node) if problems else None
        node.part, node.draft = (
            None if problems else replace(part, installation=None),
            [*part.contents.documents, *part.invalid],
        )

    def _read(self, node: Node, app: App, omit: Omit) -> RenderedApp:
        answers = (found for answer in node.context.answers.values() for found in answer.items())
        lookup = replace(self.reader.lookup, in_git={id: found.document.manifest for id, found in answers}, asked=set())
        reader = replace(self.reader, lookup=lookup, build=replace(node.context.build, omit=omit))
        place = self._place(node, app) if node.translation.artifact else None
        if place and follow(place.tree, place.start)[1] is None:
            raise Unfollowable(f"its source has no {place.start}")
        part = reader.read(Placement(node.key, app), place)
        node.files.update(part.files)
        node.context.build.fetched.update(part.fetched)
        if place and isinstance(place.tree, ComposedTree):
            part.contents = self._at_origins(part.contents, place)
        return part

    def _place(self, node: Node, app: App) -> Place:
        artifact, source = node.translation.artifact, self.index.project.source
        if artifact is None:
            return Place(source.tree, source.root, self.index.repository.from_top(app.source.path))
        is_from_root = not app.source.remote and not artifact.is_generated
        path = self.index.repository.from_top(app.source.path) if is_from_root else app.source.path
        path = app.source.remote.version if app.source.remote and app.source.remote.kind == "s3" else path
        return Place(artifact.open(), "", plain_path(path), artifact.key if app.source.remote else "")

    def _at_origins(self, contents: FileContents, place: Place) -> FileContents:
        """Objects are shown at the repository's files, and not at their copies in an artifact."""

        def moved(location: Location) -> Location:
            paths = self.reader.build.own_paths(place.tree, [location.file])
            return location._replace(file=self.index.repository.from_root(min(paths))) if paths else location

        return FileContents(
            [Document(manifest, moved(location)) for manifest, location in contents.documents],
            [replace(problem, location=problem.location and moved(problem.location)) for problem in contents.problems],
            [replace(notice, location=notice.location and moved(notice.location)) for notice in contents.warnings],
        )

    def _local_chart(self, node: Node, app: App) -> Inputs | None:
        if app.kustomize is not None:
            return None
        tree, _, start, _ = self._place(node, app)
        folder = posixpath.dirname(start) if posixpath.basename(start) == "Chart.yaml" else start
        if (file := file_at(tree, posixpath.join(folder, "Chart.yaml"))) is None:
            return None
        inputs = self._chart_inputs(tree, file)
        defaults = (plain_path(posixpath.join(folder, named.name)) for named in app.helm.default_values)
        node.context.note(tree, [*inputs.paths, *(file_at(tree, path) or path for path in defaults)])
        return inputs

    def _leaf_inputs(self, node: Node, app: App) -> Collection[bytes] | None:
        tree, _, folder, _ = self._place(node, app)

        def gather() -> tuple[set[str], Collection[bytes] | None]:
            (overlay := OverlayFiles(None)).gather(tree, follow(tree, folder)[0], app.kustomize)
            leads_on = overlay.external or any(map(_LEADS_ON.search, (*overlay.files.values(), encode(app.kustomize))))
            return overlay.paths, None if leads_on else overlay.files.values()

        with suppress(SourceError):
            paths, inputs = self.reader.build.memo.once(("leaf", id(tree), folder, key_of(app.kustomize)), gather)
            node.context.note(tree, paths)
            return inputs if paths else None
        return None

    def _chart_inputs(self, tree: Tree, file: str) -> Inputs:
        return self.reader.build.memo.once(
            ("inputs", id(tree), file), lambda: inputs_of(tree, BuildRoot("chart", file, file))
        )

    def _may_point_back(self, app: App, values_files: Collection[str]) -> bool:
        """A remote chart such as argocd-apps makes Applications from its values."""
        values = [encode(app.values), *(self.index.read(path) for path in values_files if path in self.index.files)]
        return any(b"repoURL" in data and b"destination" in data for data in values)

    def _identity_problems(self, part: RenderedApp) -> list[Problem]:
        documents = part.contents.documents
        return resolve(documents, builtin_kinds().with_crds(manifest for manifest, _ in documents), part.namespace)[1]

    def _expanded(self, node: Node, id: ObjectId) -> Node:
        """An ApplicationSet or a ResourceSet. With secret values it is expanded twice, to find where they go."""
        manifest, location = node.document
        expand = expand_application_set if id.group_kind == APPLICATION_SET else expand_resource_set

        def run(given: Manifest) -> FileContents:
            contents = read_output([(location.file, encode(expand(id, given, node.context)))])
            if contents.problems:
                raise Unfollowable(contents.problems[0].message)
            return FileContents([Document(made, location) for made, _ in contents.documents])

        try:
            contents = run(manifest)
        except SourceError as error:
            raise type(error)(redact(str(error), manifest), error.cause) from None
        if marks.annotation(manifest, marks.HIDDEN):
            doubles = []
            with suppress(SourceError):
                doubles = run(masked(manifest, stand_in)).documents
            mark_secret(contents, doubles)
        node.part = RenderedApp(Placement(node.key, App(label_of(id.name), location)), id.namespace, contents)
        if problems := self._identity_problems(node.part):
            raise Unfollowable(str(replace(problems[0], location=None)))
        is_argo = id.group_kind == APPLICATION_SET
        node.translation = Translation(
            pruning=application_set_pruning(manifest) if is_argo else Pruning(Tool.FLUX_OPERATOR)
        )
        node.fingerprint = key_of([made for made, _ in contents.documents])
        return node


def _data_read(named: Named, manifest: Manifest | None) -> object:
    """One ConfigMap often holds the values of many releases."""
    return manifest and (dig(manifest, "data", named.key) if named.key else manifest.get("data"),)


def _numbered(node: Node, number: int, translation: Translation) -> Node:
    """Each source of an Application reads files of its own."""
    key = InstanceKey(
        f"{node.key.app}#{number + 1}" if number else node.key.app, translation.destination or node.key.cluster
    )
    context = replace(node.context, build=replace(node.context.build, files=set(node.files)))
    return replace(node, key=key, translation=translation, context=context)


def _app_of(translation: Translation, node: Node) -> App:
    """A source's credentials are in the cluster, and what is suspended is still worth seeing."""
    spec = {key: value for key, value in translation.spec.items() if key != "suspend"}
    spec["source"] = {key: value for key, value in spec["source"].items() if key != "secretRef"}
    name = label_of(node.id.name if node.id else node.document.manifest["metadata"]["name"])
    manifest = {"apiVersion": OUR_API_VERSION, "kind": "App", "metadata": {"name": name}, "spec": spec}
    app = read_declared(Document(manifest, node.document.location), may_be_unfilled=False)
    if isinstance(app, list):
        raise Unfollowable(redact(app[0].message, node.document.manifest))
    assert isinstance(app, App)
    return app


def _own_problem(problem: Problem, node: Node) -> Problem:
    """The report names the deployer and its place already."""
    location = None if problem.location == node.document.location else problem.location
    return replace(problem, message=problem.message.removeprefix(f"{node.key.title}: "), location=location)
