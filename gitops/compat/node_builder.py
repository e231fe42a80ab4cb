"""Translates a deployer into Apps, finds their inputs, and renders them."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import partial

from msgspec import Struct

from gitops.apps.expansion import RenderedApp
from gitops.apps.placement import Placement
from gitops.apps.reader import AppReader
from gitops.apps.source_spec import DataRef
from gitops.apps.source_trees import SourceTree
from gitops.apps.spec import App
from gitops.apps.spec_parser import read_declared
from gitops.compat.argocd.application_sets import application_set_pruning, expand_application_set
from gitops.compat.argocd.applications import translate_application
from gitops.compat.flux.deployers import translate_flux
from gitops.compat.flux.resource_sets import expand_resource_set
from gitops.compat.index import Index
from gitops.compat.nodes import Node, NodeContext, Provided, Query, Translation
from gitops.compat.pruning import Pruning, Tool
from gitops.core import metadata
from gitops.core.masking import masked, redact, secret_values
from gitops.core.structs import replace
from gitops.deployers.objects import (
    APPLICATION,
    APPLICATION_SET,
    RESOURCE_SET,
    NotExpandedError,
    dns_label,
    identity_problems,
    section,
)
from gitops.deployers.paths import clean_path, file_at
from gitops.errors import Cause, Problem, SourceError
from gitops.model import (
    CONFIG_MAP,
    OUR_API_VERSION,
    SECRET,
    Document,
    InstanceKey,
    Location,
    Manifest,
    ObjectId,
    dig,
    encode,
    mappings,
)
from gitops.reconcile.releases import ReleaseId
from gitops.render.build_root import find_inputs
from gitops.render.helm.api_server import Query as HelmQuery
from gitops.render.helm.lookups import ObjectFinder, id_of
from gitops.render.inputs import RootInputs
from gitops.render.kustomize_files import KustomizeFiles
from gitops.render.secret_fields import annotate_secret_fields
from gitops.render.sops import stand_in
from gitops.sources.build_context import Omit
from gitops.sources.cache import key_of
from gitops.sources.manifests import FileContents, read_output
from gitops.sources.scan import BuildRoot
from gitops.sources.tree import ComposedTree, follow

# Matches a deployer that names a folder, or a HelmRelease that may name files outside its chart.
_NOT_A_LEAF = re.compile(rb"kustomize\.toolkit\.fluxcd\.io/v|argoproj\.io/v|fluxcd\.controlplane\.io/v|valuesFiles")


class NodeBuilder(Struct, frozen=True):
    index: Index
    reader: AppReader
    look_up: Callable[[Query], Mapping[ObjectId, Provided]]

    def new_node(self, key: InstanceKey, id: ObjectId | None, document: Document) -> Node:
        build = replace(self.reader.build, files=set(), fetched={}, allows_stale_index=True)
        context = NodeContext(self.index, build, self.look_up)
        return Node(key, id, document, context, fingerprint=key_of(document.manifest))

    def translate(self, id: ObjectId, document: Document, cluster: str) -> list[Node]:
        """`cluster` is the one that the deployer itself is on."""
        node = self.new_node(InstanceKey(f"{id.kind}/{id.namespace}/{id.name}", cluster), id, document)
        try:
            if node.kind in (APPLICATION_SET, RESOURCE_SET):
                return [_expand_set(node, id)]
            translate = translate_application if node.kind == APPLICATION else translate_flux
            translations = translate(id, document.manifest, node.context)
            has_secrets = metadata.annotation(document.manifest, metadata.HIDDEN)
            doubles = (
                translate(id, masked(document.manifest, stand_in, with_embedded=False), node.context)
                if has_secrets
                else translations
            )
            if len(doubles) != len(translations):
                raise NotExpandedError("its sources depend on a secret value")
            return [
                self.prepare(_node_for_source(node, number, translation), double)
                for number, (translation, double) in enumerate(zip(translations, doubles, strict=True))
            ]
        except SourceError as error:
            spec = section(document.manifest, "spec")
            refs = (*mappings(spec.get("valuesFrom")), *mappings(dig(spec, "postBuild", "substituteFrom")))
            ids = (ObjectId("", str(ref.get("kind")), id.namespace, str(ref.get("name"))) for ref in refs)
            fingerprint = key_of(node.fingerprint, list(map(node.context.find, ids)), str(error))
            return [replace(node, problem=error.at(None), fingerprint=fingerprint)]

    def prepare(self, node: Node, double: Translation) -> Node:
        """Finds the node's inputs, without fetching or rendering. `double` is its translation with secrets masked."""
        app, context = _app_of(node.translation, node), node.context
        app = app if double is node.translation else replace(app, double=_app_of(double, node))
        objects = {named: context.find(named.id("")) for named in app.objects_read}
        absent = [named for named, manifest in objects.items() if manifest is None]
        if app.post_build and absent:
            node.missing = [named.id("") for named in absent if not named.is_optional]
            # Even an optional object may exist in the cluster, so unknown variables are kept.
            present = tuple(named for named in app.post_build.substitute_from if named not in absent)
            app = replace(app, post_build=replace(app.post_build, substitute_from=present, keeps_unknown=True))
        artifact, node.app = node.translation.artifact, app
        values = {context.repository.path_of(named.name): named for named in app.values_from if named.kind == "file"}
        for path, named in values.items():
            context.build.record_reads(context.tree, [(real := file_at(context.tree, path)) or path])
            if real is None and not named.is_optional:
                cause = Cause("no such file", named.name)
                node.problem = Problem("NotExpanded", f"{named.name}: no such file", cause=cause)
        if app.source.remote or (artifact and artifact.is_remote):
            node.is_deferred = not self._may_make_applications(app, values)
        elif app.kustomize is None and (chart := self._chart_inputs(node, app)):
            node.is_deferred = not chart.has_deployers
        elif app.kustomize is not None and self.index.defers_leaves:
            node.leaf_inputs = self._leaf_inputs(node, app)
        described = repr(replace(app, location=Location(""), double=None))
        data = [_data_read(named, manifest) for named, manifest in objects.items()]
        storage = dig(node.document.manifest, "spec", "storageNamespace")
        node.fingerprint = key_of(described, data, artifact and artifact.key, storage)
        return node

    def render(self, node: Node, omit: Omit) -> None:
        if node.app is None:
            return
        node.omit = omit
        try:
            rendered = self._read(node, node.app, omit)
        except SourceError as error:
            node.rendered, node.problem = None, error.at(None)
            return
        set_output(node, rendered)
        if node.problem and omit is Omit.CHARTS and any(omission.problem is None for omission in rendered.omitted):
            # A patch may target an object of an omitted chart.
            self.render(node, Omit.UNAVAILABLE)

    def _read(self, node: Node, app: App, omit: Omit) -> RenderedApp:
        in_git = {provided.id: provided.document.manifest for provided in node.context.objects_read}
        lookup = replace(self.reader.lookup, in_git=in_git, asked=set())
        finder = ObjectFinder(in_git=partial(_provided, node))
        target = replace(self.reader.target, finder=finder, answers_lookups=node.kind != APPLICATION)
        reader = replace(self.reader, lookup=lookup, build=replace(node.context.build, omit=omit), target=target)
        place = self._place(node, app) if node.translation.artifact else None
        if place and follow(place.tree, place.start)[1] is None:
            raise NotExpandedError(f"its source has no {place.start}")
        rendered = reader.read(Placement(node.key, app), place)
        node.files.update(rendered.files)
        node.context.build.fetched.update(rendered.fetched)
        if place and isinstance(place.tree, ComposedTree):
            rendered.contents = self._at_origins(rendered.contents, place)
        return rendered

    def _place(self, node: Node, app: App) -> SourceTree:
        artifact, remote, path = node.translation.artifact, app.source.remote, app.source.path
        if artifact is None:
            return SourceTree(self.index.tree, self.index.project.source.root, self.index.repository.path_of(path))
        if remote and remote.kind == "s3":
            path = remote.version
        elif not remote and not artifact.is_generated:
            path = self.index.repository.path_of(path)
        return SourceTree(artifact.open(), "", clean_path(path), artifact.key if remote else "")

    def _at_origins(self, contents: FileContents, place: SourceTree) -> FileContents:
        """Changes locations in an artifact to the repository's files that they were copied from."""

        def origin(location: Location) -> Location:
            paths = self.reader.build.own_paths(place.tree, [location.file])
            return location._replace(file=self.index.repository.name_of(min(paths))) if paths else location

        return FileContents(
            [Document(manifest, origin(location)) for manifest, location in contents.documents],
            [replace(problem, location=problem.location and origin(problem.location)) for problem in contents.problems],
            [replace(notice, location=notice.location and origin(notice.location)) for notice in contents.warnings],
        )

    def _chart_inputs(self, node: Node, app: App) -> RootInputs | None:
        tree, _, start, _ = self._place(node, app)
        folder = posixpath.dirname(start) if posixpath.basename(start) == "Chart.yaml" else start
        if (file := file_at(tree, posixpath.join(folder, "Chart.yaml"))) is None:
            return None
        chart = BuildRoot("chart", file, file)
        inputs = find_inputs(tree, chart)
        defaults = (clean_path(posixpath.join(folder, named.name)) for named in app.helm.default_values)
        node.context.build.record_reads(tree, [*inputs.paths, *(file_at(tree, path) or path for path in defaults)])
        return inputs

    def _leaf_inputs(self, node: Node, app: App) -> Collection[bytes] | None:
        tree, _, folder, _ = self._place(node, app)

        def gather() -> tuple[set[str], Collection[bytes] | None]:
            overlay = KustomizeFiles(None)
            overlay.gather(tree, follow(tree, folder)[0], app.kustomize)
            texts = overlay.files.values()
            is_leaf = not overlay.external and not any(map(_NOT_A_LEAF.search, (*texts, encode(app.kustomize))))
            return overlay.paths, texts if is_leaf else None

        with suppress(SourceError):
            paths, inputs = self.reader.build.memo.once(("leaf", id(tree), folder, key_of(app.kustomize)), gather)
            node.context.build.record_reads(tree, paths)
            return inputs if paths else None
        return None

    def _may_make_applications(self, app: App, values_files: Collection[str]) -> bool:
        """A remote chart such as argocd-apps makes Applications from its values, which may point back here."""
        values = [encode(app.values), *(self.index.read(path) for path in values_files if path in self.index.files)]
        return any(b"repoURL" in data and b"destination" in data for data in values)


def set_output(node: Node, rendered: RenderedApp) -> None:
    """Identical duplicates of an object are dropped, because Helm and Argo CD accept them."""
    firsts: dict[ObjectId, Document] = {}
    rendered.contents.documents = documents = [
        document
        for document in rendered.contents.documents
        if (first := firsts.setdefault(ObjectId.of(document.manifest), document)) is document
        or first.manifest != document.manifest
    ]
    problems = rendered.contents.problems or identity_problems(documents, rendered.namespace)
    unavailable = [omission.problem for omission in rendered.omitted if omission.problem]
    node.problem = _without_subject((unavailable or problems)[0], node) if problems else None
    node.chart = rendered.installation.chart if rendered.installation else ""
    node.rendered = None if problems else replace(rendered, installation=None)
    node.draft = [*documents, *rendered.invalid]


def _provided(node: Node, query: HelmQuery, asker: ReleaseId) -> list[Manifest]:
    """Answers a chart's `lookup` with the Secret or ConfigMap that another deployer renders."""
    id = id_of(query)
    provided = node.context.look_up(id).get(id) if id.name and id.group_kind in (CONFIG_MAP, SECRET) else None
    if not id.name or (provided and provided.provider == node.key) or (found := node.context.find(id)) is None:
        return []
    return [{**found, "metadata": {**found["metadata"], "namespace": id.namespace}}]


def _expand_set(node: Node, id: ObjectId) -> Node:
    """Expands an ApplicationSet or a ResourceSet. If it has secret values, a masked second run shows where they go."""
    manifest, location = node.document
    is_argo = node.kind == APPLICATION_SET
    expand = expand_application_set if is_argo else expand_resource_set

    def run(template: Manifest) -> FileContents:
        contents = read_output([(location.file, encode(expand(id, template, node.context)))])
        if contents.problems:
            raise NotExpandedError(contents.problems[0].message)
        return FileContents([Document(generated, location) for generated, _ in contents.documents])

    try:
        contents = run(manifest)
    except SourceError as error:
        raise type(error)(redact(str(error), manifest), error.cause) from None
    if metadata.annotation(manifest, metadata.HIDDEN):
        double = masked(manifest, stand_in, with_embedded=False)
        annotate_secret_fields(contents, partial(run, double), secret_values(manifest))
    node.rendered = RenderedApp(Placement(node.key, App(dns_label(id.name), location)), id.namespace, contents)
    if problems := identity_problems(contents.documents, id.namespace):
        raise NotExpandedError(str(replace(problems[0], location=None)))
    node.translation.pruning = application_set_pruning(manifest) if is_argo else Pruning(Tool.FLUX_OPERATOR)
    node.fingerprint = key_of([generated for generated, _ in contents.documents])
    return node


def _data_read(named: DataRef, manifest: Manifest | None) -> object:
    """Only the named key counts, because one ConfigMap often holds the values of many releases."""
    return manifest and (dig(manifest, "data", named.key) if named.key else manifest.get("data"),)


def _node_for_source(node: Node, number: int, translation: Translation) -> Node:
    """Each source of an Application gets its own key, and tracks its own files."""
    name = f"{node.key.app}#{number + 1}" if number else node.key.app
    key = InstanceKey(name, translation.destination or node.key.cluster)
    context = replace(node.context, build=replace(node.context.build, files=set(node.files)))
    return replace(node, key=key, translation=translation, context=context)


def _app_of(translation: Translation, node: Node) -> App:
    """Drops `secretRef`, whose Secret is in the cluster, and `suspend`, so that the App is still rendered."""
    spec = {key: value for key, value in translation.spec.items() if key != "suspend"}
    spec["source"] = {key: value for key, value in spec["source"].items() if key != "secretRef"}
    name = dns_label(node.document.manifest["metadata"]["name"])
    manifest = {"apiVersion": OUR_API_VERSION, "kind": "App", "metadata": {"name": name}, "spec": spec}
    app = read_declared(Document(manifest, node.document.location), may_be_unfilled=False)
    if isinstance(app, list):
        raise NotExpandedError(redact(app[0].message, node.document.manifest))
    assert isinstance(app, App)
    return app


def _without_subject(problem: Problem, node: Node) -> Problem:
    """The report already names the deployer and its location."""
    location = None if problem.location == node.document.location else problem.location
    return replace(problem, message=problem.message.removeprefix(f"{node.key.title}: "), location=location)
