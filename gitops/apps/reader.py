"""Fetches and renders each placement. A failure becomes a problem of that App, and does not stop the others."""

from __future__ import annotations

import base64
import posixpath
from collections import ChainMap

from msgspec import Struct

from gitops.apps.catalogs import OpenCatalog, not_found, open_catalog
from gitops.apps.confinement import confined_build, confined_target, trespasses
from gitops.apps.expansion import RenderedApp
from gitops.apps.finishing import with_create_only_crds, with_last_copies, with_namespace
from gitops.apps.placement import Layout, Placement
from gitops.apps.renderer import Renderer, RenderInputs
from gitops.apps.source_spec import DataRef, PackageRef
from gitops.apps.source_trees import SourceTree, login_for, open_own_source
from gitops.apps.spec import App, Asset, Catalog
from gitops.apps.values import Lookup, helm_parameter, live_reader, merge_layers, values_file, with_stand_ins
from gitops.assets.payload import Payload, collect_files
from gitops.core import metadata
from gitops.core.hooks import HookRules
from gitops.core.structs import replace
from gitops.errors import Cause, Problem, SourceError, UnavailableError
from gitops.model import ASSET, Document, InstanceKey, Location, ObjectId, Resource
from gitops.reconcile.diff.ignore_fields import on_cluster
from gitops.reconcile.instance import Offered
from gitops.reconcile.inventory import Installation
from gitops.reconcile.tenancy import Tenancy
from gitops.render.envsubst import Variables
from gitops.render.helm.target import ChartTarget
from gitops.render.inputs import Release
from gitops.render.sops import RenderInput
from gitops.sources.build_context import BuildContext, Omission, Omit
from gitops.sources.cache import key_of
from gitops.sources.manifests import FileContents, merge_contents
from gitops.sources.remote.login import Login
from gitops.sources.tree import Entry, follow

_PULL_SECRET = "secretgen.carvel.dev/image-pull-secret"


class AppReader(Struct, frozen=True):
    layout: Layout
    lookup: Lookup
    renderer: Renderer
    build: BuildContext
    namespace: str
    record_namespace: str
    target: ChartTarget

    def read(self, placement: Placement, files: SourceTree | None = None) -> RenderedApp:
        """`files` replaces the source of an App that has only one."""
        reader = self._confined(placement.tenancy, placement.key) if placement.tenancy else self
        return reader._read(placement, files)

    def _confined(self, tenancy: Tenancy, key: InstanceKey) -> AppReader:
        target, lookup = confined_target(self.target, tenancy, key), self.lookup
        if tenancy.is_self_declared:
            lookup = replace(lookup, home=None, read_live=live_reader(target.finder.cluster) or lookup.read_live)
        return replace(self, build=confined_build(self.build, tenancy), target=target, lookup=lookup)

    def _read(self, placement: Placement, files: SourceTree | None) -> RenderedApp:
        spec, placeholders = placement.spec, list[Document]()
        result = RenderedApp(placement, spec.namespace or self.namespace, interval=spec.interval)
        if placement.is_suspended:
            if isinstance(spec, App) and all(part.source.folder is not None for part in spec.parts):
                # What it renders will not be applied, so no other App may read its Secrets.
                lookup = replace(self.lookup, in_git=ChainMap({}, self.lookup.in_git))
                reader = replace(self, lookup=lookup, target=ChartTarget(self.target.kinds, answers_lookups=False))
                resumed = reader.read(replace(placement, is_suspended=False))
                result.suspended_documents = resumed.contents.documents
                result.suspended_files = frozenset(resumed.files)
            return result
        build = replace(self.build, fetched=result.fetched, files=result.files, omitted=result.omitted)
        build.interval, build.is_for_app = spec.interval, True
        try:
            if placement.problems:
                result.contents.problems += placement.problems
            elif isinstance(spec, Catalog):
                self._read_catalog(spec, result, build)
            elif isinstance(spec, Asset):
                self._read_asset(spec, result, build)
            elif isinstance(spec, App):
                placeholders = [_placeholder_secret(spec)] if spec.source.placeholder_secret else []
                self.lookup.learn(placeholders, result.namespace)
                self._read_app(spec, placement, result, build, files)
        except SourceError as error:
            result.contents.problems.append(error.at(spec.location))
        if placement.tenancy:
            result.is_unbounded = False
            if trespass := next(trespasses(result, placement.tenancy, self.lookup.root), None):
                # Its other errors may quote what it read.
                result.contents, result.outputs, result.releases = FileContents(problems=[trespass]), {}, ()
                result.absorbed, result.bases = (), ()
        contents, title = result.contents, placement.key.title
        problems = [replace(problem, message=f"{title}: {problem.message}") for problem in contents.problems]
        # The placeholder Secret is kept after a failure, because it is what lets a later fetch succeed.
        documents = placeholders if problems else [*placeholders, *contents.documents]
        result.invalid = contents.documents if problems else ()
        result.contents = FileContents(documents, problems, contents.warnings)
        self.lookup.learn(result.offered, result.namespace)
        return result

    def catalog(self, name: str, user: RenderedApp, build: BuildContext) -> OpenCatalog:
        """Opens a Catalog for `user`, which then expires no later than the Catalog does."""
        if name not in (catalogs := self.layout.catalogs_on(user.key.cluster)):
            raise not_found("the repository", "Catalog", name, catalogs)
        user.interval = min(user.interval, catalogs[name].interval)
        try:
            return open_catalog(catalogs[name], self.namespace, self.lookup, build)
        except SourceError as error:
            raise type(error)(f"the Catalog {name}: {error}") from None

    def _read_catalog(self, spec: Catalog, result: RenderedApp, build: BuildContext) -> None:
        catalog = open_catalog(spec, self.namespace, self.lookup, build)
        result.offers = {name: Offered(tuple(each.versions), each.channels) for name, each in catalog.offers.items()}
        cluster = self.layout.clusters.get(result.key.cluster)
        if cluster and spec.publish_to and spec.publish_to.matches(cluster.labels):
            result.contents.documents.append(Document(catalog.config_map(self.record_namespace), spec.location))

    def _read_asset(self, asset: Asset, result: RenderedApp, build: BuildContext) -> None:
        bucket, login = asset.bucket, login_for(asset.source, self.namespace, self.lookup, build)
        tree, _, start, digest = open_own_source(asset.source, login, self.lookup, build)
        # A fetched tree cannot change, so its files are hashed only once.
        files = build.memo.get(
            ("files", digest or id(tree), start, asset.include, bucket.prefix),
            lambda: collect_files(tree, start, asset.include, bucket.prefix),
            lambda old: next(iter(old.values())).tree is tree,
        )
        build.record_reads(tree, [file.path for file in files.values()])
        if bucket.secret_ref and "/" not in bucket.secret_ref:
            bucket = replace(bucket, secret_ref=f"{self.namespace}/{bucket.secret_ref}")
        result.payload = Payload(asset.name, bucket, asset.webhooks, files)
        result.resources = (Resource(ObjectId(*ASSET, "", asset.name), result.payload.manifest, asset.location),)

    def _read_app(
        self, app: App, placement: Placement, result: RenderedApp, build: BuildContext, files: SourceTree | None
    ) -> None:
        keys, parts = app.decryption.secret, app.parts
        # Without a cluster, only a file that is really encrypted needs the keys.
        if keys and ((self.lookup.read_live and not keys.is_optional) or self.lookup.has(keys, result.namespace)):
            build = replace(build, sops_keys=self.lookup.data(keys, result.namespace)[0])
        if app.sources:
            self._read_parts(parts, placement, result, build)
        else:
            self._read_source(app, placement, result, build, files)
        result.hook_rules = HookRules(
            any(not part.helm.release for part in parts),
            frozenset(occasion for part in parts for occasion in part.helm.skip_hooks_on),
        )
        if app.sources or app.directory or not app.helm.release:
            result.contents = with_last_copies(result.contents, result.namespace)
        if any(app.namespace_metadata.values()):
            result.contents = with_namespace(result.contents, result.namespace, app.namespace_metadata, app.location)

    def _read_parts(self, parts: list[App], placement: Placement, result: RenderedApp, build: BuildContext) -> None:
        """Several sources are no one installation, so a new chart among them is never a reinstall."""
        outputs = []
        for part in parts:
            # Its name is that of the folder in which a remote source's files are shown.
            part = replace(part, name=part.release_name or part.name)
            one = RenderedApp(placement, result.namespace, fetched=result.fetched, files=result.files)
            one.omitted, one.charts = result.omitted, result.charts
            if part.source.remote and build.omit in (Omit.CHARTS, Omit.REMOTES):
                result.omitted.append(self._omission(part, None, build))
                continue
            try:
                self._read_source(part, placement, one, build, None, is_installation=False)
            except UnavailableError as error:
                if build.omit is Omit.NOTHING:
                    raise
                result.omitted.append(self._omission(part, error.at(None), build))
            outputs.append(one.contents)
            result.outputs, result.releases = result.outputs | one.outputs, (*result.releases, *one.releases)
            result.skipped_files |= one.skipped_files
            result.absorbed, result.bases = {*result.absorbed, *one.absorbed}, (*result.bases, *one.bases)
            result.is_unbounded |= one.is_unbounded
            result.interval = min(result.interval, one.interval if part.source.package else result.interval)
        result.contents = merge_contents(outputs)
        if len({release.id for release in result.releases}) < len(result.releases):
            raise SourceError("two of its charts have the same release name. Give one another releaseName")

    def _omission(self, part: App, problem: Problem | None, build: BuildContext) -> Omission:
        names = (ref.name for ref in part.values_from if ref.kind == "file")
        paths = [follow(self.lookup.tree, posixpath.join(self.lookup.root, name)) for name in names]
        build.record_reads(self.lookup.tree, [path for path, _ in paths])
        values = [self.lookup.tree.read(path) for path, entry in paths if entry is Entry.FILE]
        digest = key_of(repr(replace(part, location=Location(""), double=None)), values)
        return Omission(problem, frozenset(path for path, _ in paths), digest)

    def _read_source(
        self,
        app: App,
        placement: Placement,
        result: RenderedApp,
        build: BuildContext,
        files: SourceTree | None,
        is_installation: bool = True,
    ) -> None:
        source, namespace = app.source, result.namespace
        if source.placeholder_secret:
            source = replace(source, secret=DataRef("Secret", "", _placeholder_name(app)))
        login = login_for(source, namespace, self.lookup, build)
        if files is None:
            files, login = self._open(app, result, login, build)
        release = self._release(app, files, login, namespace, build)
        group = next((name for name in reversed(placement.groups) if "/" not in name), "")
        labels = app.common_metadata.get("labels", {}) | ({metadata.GROUP: group} if group else {})
        # The URL of an archive contains its version, and an upgrade must not look like a reinstall.
        remote = source.remote.place if source.remote and source.remote.kind != "http" else ""
        repository = f"Catalog {result.package.catalog}" if result.package else remote
        repository = "" if app.helm.ignores_repository else repository
        common = app.common_metadata | {"labels": labels}
        release = replace(release, common_metadata=common, omit=app.omit)
        release = replace(release, repository=repository if is_installation else None)
        inputs = RenderInputs(app, files, release, self._variables(app, namespace), result.package is not None)
        target = replace(self.target, app=placement.key, namespace=namespace, releases=[])
        levels = self.layout.apps_of(placement.lineage, placement.key.cluster) or [app]
        if rules := [rule for level in levels for rule in level.ignore]:
            here = (replace(rule, id=on_cluster(rule.id, [placement.key.cluster])) for rule in rules)
            target = replace(target, finder=replace(target.finder, ignore=(*target.finder.ignore, *here)))
        chart = result.chart = self.renderer.render(inputs, result, build, target)
        if chart and app.helm.release:
            storage = "" if release.storage_namespace == release.namespace else release.storage_namespace
            repository = repository.removesuffix(f"/{chart}")
            result.installation = Installation(chart, repository, release.name, namespace, storage)
        if app.helm.crds == "create":
            result.contents = with_create_only_crds(result.contents)
        result.releases = tuple(target.releases)

    def _open(self, app: App, result: RenderedApp, login: Login, build: BuildContext) -> tuple[SourceTree, Login]:
        ref, remote = app.source.package, app.source.remote
        if remote and remote.kind == "helm" and (catalog_name := remote.url.removeprefix("@")) in self.layout.catalogs:
            ref = PackageRef(remote.name, catalog_name, remote.version)
        if ref is None:
            return open_own_source(app.source, login, self.lookup, build), login
        if app.source.verify:
            raise SourceError("verify belongs on the Catalog that it takes its chart from")
        catalog = self.catalog(ref.catalog, result, build)
        files, result.package, login = catalog.open_package(ref, app.channel, login, build)
        return files, login

    def _variables(self, app: App, namespace: str) -> Variables | None:
        post_build, masked_post_build = app.post_build, (app.double or app).post_build
        if not (post_build and masked_post_build):
            return None
        real, masked = self.lookup.variables(post_build.substitute_from, namespace)
        sides = (real | post_build.substitute, masked | masked_post_build.substitute)
        # Flux removes newlines, because they would break the YAML.
        real, masked = ({name: text.replace("\n", "") for name, text in side.items()} for side in sides)
        always = post_build.substitute_strategy == "Always"
        return Variables(with_stand_ins(real, masked), post_build.keeps_unknown, always)

    def _release(self, app: App, files: SourceTree, login: Login, namespace: str, build: BuildContext) -> Release:
        helm, masked = app.helm, app.double or app
        inline = with_stand_ins(app.values, masked.values)
        if helm.flux_values and any(ref.target_path for ref in app.values_from):
            values = [self.lookup.flux_values(app.values_from, inline, namespace, build)]
        else:
            values = [*(self._values(ref, files, namespace, build) for ref in app.values_from), inline]
        defaults = [self._values(ref, files, namespace, build) for ref in helm.default_values]
        revision = files.digest or self.lookup.commit
        return Release(
            app.release_name or app.name,
            helm.namespace or namespace,
            values,
            login,
            post_renderers=app.post_renderers,
            skips_crds=app.skip_crds,
            default_values=merge_layers(defaults) if defaults else None,
            parameters=list(map(helm_parameter, helm.parameters, masked.helm.parameters)),
            skips_hooks=helm.skip_hooks,
            skips_schema=helm.skip_schema_validation,
            post_renders_hooks=helm.post_render_hooks,
            objects_namespace=namespace,
            is_stored=helm.release,
            storage_namespace=helm.storage_namespace,
            version_metadata=revision.rpartition(":")[2][:12] if helm.revision_in_version else "",
            needs_new_version=helm.upgrade_on == "version",
        )

    def _values(self, ref: DataRef, files: SourceTree, namespace: str, build: BuildContext) -> RenderInput:
        if ref.kind != "sourceFile":
            return self.lookup.values(ref, namespace, build)
        tree, top = files.tree, follow(files.tree, files.start)[0]
        # A chart archive has the chart in a folder of its name.
        chart = top if top or "Chart.yaml" in tree.entries("") else next(iter(tree.entries("")), "")
        path, entry = follow(tree, posixpath.join(chart, ref.name))
        if entry is not Entry.FILE and not ref.is_optional:
            raise SourceError(f"its source has no {ref.name}", Cause("no such file", ref.name))
        build.record_reads(tree, [path])
        return values_file(ref.name, tree.read(path) if entry is Entry.FILE else b"{}", build)


def _placeholder_name(app: App) -> str:
    return f"{app.name}-fetch-0"


def _placeholder_secret(app: App) -> Document:
    manifest = {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": _placeholder_name(app), "annotations": {_PULL_SECRET: "", metadata.CREATE_ONLY: "true"}},
        "type": "kubernetes.io/dockerconfigjson",
        "data": {".dockerconfigjson": base64.b64encode(b'{"auths":{}}').decode()},
    }
    return Document(manifest, app.location)
