"""Translates a deployer into an App, finds its inputs, and renders it."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from typing import Any

from msgspec import Struct

from gitops.apps.expander import Answer, Query
from gitops.apps.expansion import RenderedApp
from gitops.apps.placement import Placement
from gitops.apps.reader import AppReader
from gitops.apps.schema import convert_keys
from gitops.apps.source_spec import DataRef
from gitops.apps.source_trees import SourceTree
from gitops.apps.spec import App
from gitops.apps.spec_parser import read_declared
from gitops.core import metadata
from gitops.core.masking import is_secret, masked, redact, secret_values
from gitops.core.structs import replace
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
    is_tool_kind,
    mappings,
)
from gitops.readers.argocd import policy as argo_policy
from gitops.readers.argocd.application_sets import application_set_pruning, expand_application_set
from gitops.readers.argocd.applications import translate_application
from gitops.readers.flux import policy as flux_policy
from gitops.readers.flux.deployers import translate_flux
from gitops.readers.flux.resource_sets import expand_resource_set
from gitops.readers.index import Index
from gitops.readers.installation import installs_a_tool
from gitops.readers.leaves import Leaf
from gitops.readers.nodes import ListLive, Node, NodeContext, Translation
from gitops.readers.objects import (
    APPLICATION,
    APPLICATION_SET,
    HELM_RELEASE,
    RESOURCE_SET,
    NotExpandedError,
    app_name_of,
    dns_label,
    identity_problems,
    kind_of,
    section,
)
from gitops.readers.paths import clean_path, entry_at, file_at
from gitops.readers.pruning import Pruning, Tool
from gitops.readers.refusals import refuse_unread_fields
from gitops.reconcile.releases import ChartRelease, ReleaseId
from gitops.render.helm.lookups import ObjectFinder, id_of
from gitops.render.helm.queries import Query as HelmQuery
from gitops.render.helm.target import ChartTarget
from gitops.render.inputs import RootInputs
from gitops.render.root_inputs import find_inputs, overlay_inputs
from gitops.render.secret_fields import annotate_secret_fields
from gitops.render.sops import stand_in
from gitops.sources.build_context import Omit
from gitops.sources.cache import key_of
from gitops.sources.manifests import FileContents, read_output
from gitops.sources.scan import BuildRoot
from gitops.sources.tree import ComposedTree, Entry, Tree, files_below, follow


class NodeBuilder(Struct):
    index: Index
    reader: AppReader  # For the cluster that the entry point is on.
    view_from: Callable[[str], Callable[[Query], Answer]]
    list_live: ListLive | None = None

    def new_node(self, key: InstanceKey, id: ObjectId | None, document: Document) -> Node:
        """`key` has the cluster that the deployer itself is on."""
        build, lookup = replace(self.reader.build, files=set(), fetched={}, allows_stale_index=True), self.reader.lookup
        list_live = None if key.cluster else self.list_live
        context = NodeContext(self.view_from(key.cluster), {}, self.index, build, lookup, list_live)
        context.lookup = replace(lookup, rendered=context.find, read_live=None if key.cluster else lookup.read_live)
        return Node(key, id, document, context, fingerprint=key_of(document.manifest))

    def translate(self, id: ObjectId, document: Document, cluster: str) -> Node:
        """`cluster` is the one that the deployer itself is on."""
        node = self.new_node(InstanceKey(app_name_of(id), cluster), id, document)
        try:
            if node.kind in (APPLICATION_SET, RESOURCE_SET):
                return _expand_set(node, id)
            translate = translate_application if node.kind == APPLICATION else translate_flux
            double = node.translation = translate(id, document.manifest, node.context)
            if metadata.annotation(document.manifest, metadata.HIDDEN):
                scratch = replace(node.context, refusals=[])
                double = translate(id, masked(document.manifest, stand_in, with_embedded=False), scratch)
            if len(double.spec.get("sources", ())) != len(node.translation.spec.get("sources", ())):
                raise NotExpandedError("its sources depend on a secret value")
            if destination := node.translation.destination:
                name = dns_label(destination.rpartition("://")[2]) if node.context.is_deploy else destination
                node.key = node.key._replace(cluster=name)
            return self.prepare(node, double)
        except SourceError as error:
            spec = section(document.manifest, "spec")
            refs = (*mappings(spec.get("valuesFrom")), *mappings(dig(spec, "postBuild", "substituteFrom")))
            ids = (ObjectId("", str(ref.get("kind")), id.namespace, str(ref.get("name"))) for ref in refs)
            fingerprint = key_of(node.fingerprint, list(map(node.context.find, ids)), str(error))
            translation = Translation(policy=node.translation.policy)
            return replace(node, translation=translation, problem=error.at(None), fingerprint=fingerprint)
        finally:
            refuse_unread_fields(node)

    def prepare(self, node: Node, double: Translation) -> Node:
        """Finds the node's inputs, without fetching or rendering. `double` is its translation with secrets masked."""
        app, context = _app_of(node.translation, node), node.context
        app = app if double is node.translation else replace(app, double=_app_of(double, node))
        objects = {named: context.lookup.find(named.id("")) for named in app.objects_read}
        node.secrets = [manifest for manifest in objects.values() if manifest and is_secret(manifest)]
        absent = [named for named, manifest in objects.items() if manifest is None]
        node.missing = [named.id("") for named in absent if app.post_build and not named.is_optional]
        # A review cannot tell whether an optional object exists in the cluster, and so keeps unknown variables too.
        may_exist = absent and (not context.is_deploy or self.index.project.options.base)
        if app.post_build and (node.missing or may_exist):
            present = tuple(named for named in app.post_build.substitute_from if named not in absent)
            app = replace(app, post_build=replace(app.post_build, substitute_from=present, keeps_unknown=True))
        artifact, node.app = node.translation.artifact, app
        node.is_installation = all(map(installs_a_tool, app.parts))
        deferred = [self._is_deferred(node, part) for part in app.parts]
        node.is_deferred = all(deferred)
        if app.sources and not all(
            is_deferred for is_deferred, part in zip(deferred, app.parts, strict=True) if part.source.remote
        ):
            node.omit = Omit.UNAVAILABLE
        if app.kustomize is not None and not (node.context.reads_policy or node.is_deferred or app.source.remote):
            node.leaf = self._leaf(node, app)
        described = repr(replace(app, location=Location(""), double=None))
        data = [_data_read(named, manifest) for named, manifest in objects.items()]
        node.fingerprint = key_of(described, data, artifact and artifact.key)
        return node

    def _is_deferred(self, node: Node, part: App) -> bool:
        """Also records the files that this source is known to read."""
        context, artifact = node.context, node.translation.artifact
        values = {context.repository.path_of(named.name): named for named in part.values_from if named.kind == "file"}
        for path, named in values.items():
            context.build.record_reads(context.tree, [(real := file_at(context.tree, path)) or path])
            if real is None and not named.is_optional:
                cause = Cause("no such file", named.name)
                node.problem = Problem("NotExpanded", f"{named.name}: no such file", cause=cause)
        if part.source.remote or (artifact and artifact.is_remote):
            return not self._may_make_applications(part, values)
        chart = self._chart_inputs(node, part) if part.kustomize is None else None
        return chart is not None and not chart.has_deployers

    def render(self, node: Node, omit: Omit) -> None:
        if node.app is None:
            return
        node.omit, reader = omit, self.reader
        if node.context.is_deploy and node.key.cluster:
            # This render only finds its children. Its own cluster renders it again, as a release.
            reader = replace(reader, target=ChartTarget(reader.target.kinds, answers_lookups=False))
        try:
            rendered = self.read(node, reader, omit)
        except SourceError as error:
            node.rendered, node.output, node.draft, node.problem = None, None, (), error.at(None)
            return
        node.files.update(rendered.files)
        node.context.build.fetched.update(rendered.fetched)
        set_output(node, rendered)
        if node.problem and omit is Omit.CHARTS and any(omission.problem is None for omission in rendered.omitted):
            # A patch may target an object of an omitted chart.
            self.render(node, Omit.UNAVAILABLE)

    def read(self, node: Node, reader: AppReader, omit: Omit) -> RenderedApp:
        assert node.app is not None
        app, target = node.app, reader.target
        if node.id:
            # Neither Flux nor Argo CD knows what gitops.yaml excludes.
            reader = replace(reader, renderer=replace(reader.renderer, exclude=()))
        if not node.context.is_deploy:
            target = replace(target, finder=ObjectFinder(in_git=partial(_provided, node)))
        build = replace(reader.build, omit=omit, allows_stale_index=True)
        reader = replace(reader, lookup=replace(node.context.lookup, in_git={}), build=build, target=target)
        place = self._place(node, app) if node.translation.artifact else None
        if place and follow(place.tree, place.start)[1] is None:
            raise NotExpandedError(f"its source has no {place.start}", Cause("no such file", place.start))
        rendered = reader.read(
            Placement(node.key, app, tenancy=node.tenancy if node.context.is_deploy else None), place
        )
        if place and isinstance(place.tree, ComposedTree):
            rendered.contents = self._at_origins(rendered.contents, place)
            rendered.outputs = {root: self._at_origins(output, place) for root, output in rendered.outputs.items()}
            rendered.releases = tuple(self._with_origins(release, place) for release in rendered.releases)
        return rendered

    def _place(self, node: Node, app: App) -> SourceTree:
        artifact, remote, path = node.translation.artifact, app.source.remote, app.source.path
        if artifact is None:
            return SourceTree(self.index.tree, self.index.project.source.root, self.index.repository.path_of(path))
        if remote and remote.kind == "s3":
            path = remote.version
        elif not remote and not artifact.is_generated:
            path = self.index.repository.path_of(path)
        tree = artifact.open()
        digest = node.context.build.fetched.get(remote.place) or artifact.key if remote else ""
        return SourceTree(tree, "", clean_path(path), digest)

    def _origin(self, place: SourceTree, location: Location) -> Location:
        """Changes a location in an artifact to the repository's file that it was copied from."""
        paths = self.reader.build.own_paths(place.tree, [location.file])
        return location._replace(file=self.index.repository.name_of(min(paths))) if paths else location

    def _with_origins(self, release: ChartRelease, place: SourceTree) -> ChartRelease:
        members = ((self._origin(place, location), kind, name) for location, kind, name in release.members)
        return replace(release, members=frozenset(members))

    def _at_origins(self, contents: FileContents, place: SourceTree) -> FileContents:
        origin = partial(self._origin, place)
        return FileContents(
            [Document(manifest, origin(location)) for manifest, location in contents.documents],
            [replace(problem, location=problem.location and origin(problem.location)) for problem in contents.problems],
            [replace(notice, location=notice.location and origin(notice.location)) for notice in contents.warnings],
        )

    def _chart_inputs(self, node: Node, app: App) -> RootInputs | None:
        tree, _, start, _ = self._place(node, app)
        folder = posixpath.dirname(start) if posixpath.basename(start) == "Chart.yaml" else start
        if (file := file_at(tree, posixpath.join(folder, "Chart.yaml"))) is None:
            if node.kind == HELM_RELEASE and entry_at(tree, folder) is Entry.FOLDER:
                _fail_for_missing_chart(node, tree, folder)
            return None
        chart = BuildRoot("chart", file, file)
        inputs = find_inputs(tree, chart)
        defaults = (clean_path(posixpath.join(folder, named.name)) for named in app.helm.default_values)
        node.context.build.record_reads(tree, [*inputs.paths, *(file_at(tree, path) or path for path in defaults)])
        return inputs

    def _leaf(self, node: Node, app: App) -> Leaf | None:
        tree, _, start, _ = self._place(node, app)
        try:
            folder, entry = follow(tree, start)
            inputs = overlay_inputs(tree, folder, app.kustomize) if entry is Entry.FOLDER else RootInputs()
        except SourceError:
            return None
        if inputs.error:
            return None
        node.context.build.record_reads(tree, inputs.paths)
        if inputs.outline.leads_further or not inputs.paths:
            return None
        namespace, post_build, lookup = app.namespace or self.reader.namespace, app.post_build, node.context.lookup

        def variables() -> dict[str, str]:
            if post_build is None:
                return {}
            return lookup.variables(post_build.substitute_from, namespace)[0] | post_build.substitute

        def read() -> list[bytes]:
            return [*map(tree.read_once, inputs.paths), encode(app.kustomize).replace(b"\\n", b"\n")]

        return Leaf(inputs.outline, read, variables, namespace)

    def check_remotes(self, node: Node) -> None:
        """A node is not a leaf after all if one of its remote resources leads to more files."""
        if node.leaf and node.leaf.outline.remotes:
            try:
                node.leaf.add_remotes(replace(node.context.build, omit=Omit.CHARTS, is_for_app=True))
                node.leaf = None if node.leaf.outline.leads_further else node.leaf
            except SourceError:
                node.leaf = None

    def _may_make_applications(self, app: App, values_files: Collection[str]) -> bool:
        """A remote chart such as argocd-apps makes Applications from its values, which may point back here."""
        values = [encode(app.values), *(self.index.read(path) for path in values_files if path in self.index.files)]
        return any(b"repoURL" in data and b"destination" in data for data in values)


def _fail_for_missing_chart(node: Node, tree: Tree, folder: str) -> None:
    """The folder's files still count as read, so that a review says why an edit to one was not compared."""
    with suppress(SourceError):
        node.context.build.record_reads(tree, [path for _, path in files_below(tree, follow(tree, folder)[0])])
    missing = posixpath.join(folder, "Chart.yaml")
    node.problem = Problem("NotExpanded", f"{missing}: no such file", cause=Cause("no such file", missing))


def set_output(node: Node, rendered: RenderedApp) -> None:
    """Identical duplicates of an object are dropped, because Helm and Argo CD accept them."""
    firsts: dict[ObjectId, Document] = {}
    rendered.contents.documents = documents = [
        document
        for document in rendered.contents.documents
        if (first := firsts.setdefault(ObjectId.of(document.manifest), document)) is document
        or first.manifest != document.manifest
    ]
    # A deploy checks the kinds later, against its cluster.
    checked = [each for each in documents if not node.context.is_deploy or is_tool_kind(kind_of(each.manifest))]
    problems = rendered.contents.problems or identity_problems(checked, rendered.namespace)
    unavailable = [omission.problem for omission in rendered.omitted if omission.problem]
    node.problem = _without_subject((unavailable or problems)[0], node) if problems else None
    node.output = rendered if node.context.is_deploy else replace(rendered, installation=None)
    node.rendered = None if problems else node.output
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
    if problems := identity_problems(contents.documents, id.namespace):
        raise NotExpandedError(str(replace(problems[0], location=None)))
    node.translation.pruning = application_set_pruning(manifest) if is_argo else Pruning(Tool.FLUX_OPERATOR)
    if node.context.reads_policy and is_argo:
        argo_policy.read_set_policy(manifest, node.translation, node.context)
    elif node.context.reads_policy:
        flux_policy.read_set_policy(id, manifest, node.translation, node.context)
    app = _with_policy(App(dns_label(id.name), location), node)
    node.rendered = node.output = RenderedApp(Placement(node.key, app), id.namespace, contents)
    node.fingerprint = key_of([generated for generated, _ in contents.documents])
    return node


def _data_read(named: DataRef, manifest: Manifest | None) -> object:
    """Only the named key counts, because one ConfigMap often holds the values of many releases."""
    return manifest and (dig(manifest, "data", named.key) if named.key else manifest.get("data"),)


def _app_of(translation: Translation, node: Node) -> App:
    """Only a deploy has the Secrets with logins and keys."""
    spec = translation.spec if node.context.is_deploy else _without_logins(translation.spec)
    name = dns_label(node.document.manifest["metadata"]["name"])
    manifest = {"apiVersion": OUR_API_VERSION, "kind": "App", "metadata": {"name": name}, "spec": spec}
    app = read_declared(Document(manifest, node.document.location), may_be_unfilled=False)
    if isinstance(app, list):
        raise NotExpandedError(redact(app[0].message, node.document.manifest))
    assert isinstance(app, App)
    return _with_policy(replace(app, helm=replace(app.helm, ignores_repository=True)), node)


def _without_logins(spec: dict[str, Any]) -> dict[str, Any]:
    if "sources" in spec:
        return spec | {"sources": list(map(_without_logins, spec["sources"]))}
    dropped = ("secretRef", "certSecretRef", "verify")
    return spec | {"source": {key: value for key, value in spec["source"].items() if key not in dropped}}


def _with_policy(app: App, node: Node) -> App:
    """Leaves out `suspend`, so that a suspended deployer's children are still found."""
    if not node.context.reads_policy:
        return app
    policy = node.translation.policy
    values, errors = convert_keys(App, policy, ())
    for error in errors:
        key = str(error.steps[0])
        node.context.refuse(f"this value for {key}", f"As an App's setting: {error}")
        policy.pop(key, None)
    skipped = ("suspend",) if node.context.is_deploy else ("suspend", "decryption")
    return replace(app, **{name: value for name, value in values.items() if name not in skipped})


def _without_subject(problem: Problem, node: Node) -> Problem:
    """The report already names the deployer and its location."""
    location = None if problem.location == node.document.location else problem.location
    return replace(problem, message=problem.message.removeprefix(f"{node.key.title}: "), location=location)
