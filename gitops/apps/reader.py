"""One instance, fetched and rendered. Whatever goes wrong stays with that instance."""

from __future__ import annotations

import base64
import posixpath
from collections import ChainMap

from msgspec import Struct

from gitops.apps.catalogs import OpenCatalog, open_catalog
from gitops.apps.helm_options import HelmParameter
from gitops.apps.offers import unknown
from gitops.apps.placement import Layout, Placement
from gitops.apps.places import Place, login_for, open_own
from gitops.apps.rendered_app import RenderedApp
from gitops.apps.renderer import Recipe, Renderer
from gitops.apps.source_spec import Named, WantedPackage
from gitops.apps.spec import App, Asset, Catalog
from gitops.apps.values import Lookup, merged_layers, opened, values_file
from gitops.assets.payload import Payload, gather
from gitops.core import marks
from gitops.core.structs import replace
from gitops.errors import Cause, SourceError
from gitops.model import Document, Manifest
from gitops.reconcile.inventory import Installation
from gitops.render.envsubst import Variables
from gitops.render.release import Release
from gitops.render.sealed import Opened
from gitops.sources.build_context import BuildContext
from gitops.sources.manifests import FileContents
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

    def read(self, placement: Placement, place: Place | None = None) -> RenderedApp:
        """`place` has an App's files, if they are not where its source says."""
        thing, own = placement.thing, list[Document]()
        part = RenderedApp(
            placement, (isinstance(thing, App) and thing.namespace) or self.namespace, interval=thing.interval
        )
        if placement.is_suspended:
            if isinstance(thing, App) and thing.source.folder is not None:
                part.dormant = self._quietly().read(replace(placement, is_suspended=False)).contents.documents
            return part
        build = replace(
            self.build, fetched=part.fetched, files=part.files, omitted=part.omitted, interval=thing.interval
        )
        try:
            if placement.problems:
                part.contents.problems += placement.problems
            elif isinstance(thing, Catalog):
                self._publish(thing, part, build)
            elif isinstance(thing, Asset):
                part.payload = self._gather(thing, build)
            else:
                own += [Document(_placeholder(thing), thing.location)] if thing.source.placeholder else []
                self.lookup.learn(own, part.namespace)
                self._render(thing, placement, part, build, place)
        except SourceError as error:
            part.contents.problems.append(error.at(thing.location))
        problems = [
            replace(problem, message=f"{placement.key.title}: {problem.message}") for problem in part.contents.problems
        ]
        # The placeholder is what lets a fetch that fails now succeed later.
        documents = own if problems else [*own, *part.contents.documents]
        part.invalid = part.contents.documents if problems else ()
        part.contents = FileContents(documents, problems, part.contents.warnings)
        self.lookup.learn(documents, part.namespace)
        return part

    def catalog(self, name: str, part: RenderedApp, build: BuildContext) -> OpenCatalog:
        if name not in (catalogs := self.layout.catalogs_on(part.key.cluster)):
            raise unknown("the repository", "Catalog", name, catalogs)
        part.interval = min(part.interval, catalogs[name].interval)
        try:
            return open_catalog(catalogs[name], self.namespace, self.lookup, build)
        except SourceError as error:
            raise type(error)(f"the Catalog {name}: {error}") from None

    def _quietly(self) -> AppReader:
        """What it renders is not going to be applied, so no other App may take its Secrets."""
        return replace(self, lookup=replace(self.lookup, in_git=ChainMap({}, self.lookup.in_git)))

    def _publish(self, catalog: Catalog, part: RenderedApp, build: BuildContext) -> None:
        opened = open_catalog(catalog, self.namespace, self.lookup, build)
        cluster = self.layout.clusters.get(part.key.cluster)
        if cluster and catalog.publish_to and catalog.publish_to.matches(cluster.labels):
            part.contents.documents.append(Document(opened.published(self.record_namespace), catalog.location))

    def _gather(self, asset: Asset, build: BuildContext) -> Payload:
        source, bucket = asset.source, asset.bucket
        place = open_own(
            source, login_for(source, source.secret, self.namespace, self.lookup, build), self.lookup, build
        )
        key = ("files", place.digest or id(place.tree), place.start, asset.include, bucket.prefix)
        # What was fetched cannot change, and so is hashed once.
        files = build.memo.get(
            key,
            lambda: gather(place.tree, place.start, asset.include, bucket.prefix),
            lambda old: next(iter(old.values())).tree is place.tree,
        )
        build.note(place.tree, [content.path for content in files.values()])
        if bucket.secret_ref and "/" not in bucket.secret_ref:
            bucket = replace(bucket, secret_ref=f"{self.namespace}/{bucket.secret_ref}")
        return Payload(asset.name, bucket, asset.webhooks, files)

    def _render(
        self, app: App, placement: Placement, part: RenderedApp, build: BuildContext, place: Place | None
    ) -> None:
        source = app.source
        secret = Named("Secret", "", _placeholder(app)["metadata"]["name"]) if source.placeholder else source.secret
        login = login_for(source, secret, part.namespace, self.lookup, build)
        if place is None:
            place, login = self._open(app, part, login, build)
        twin = app.double or app
        release = replace(self._release(app, place, part.namespace, build), login=login)
        variables = None
        if app.post_build and twin.post_build:
            found = self.lookup.variables(app.post_build.substitute_from, part.namespace)
            sides = (found[0] | app.post_build.substitute, found[1] | twin.post_build.substitute)
            # Flux takes the line ends out, as they would break the YAML.
            real, double = ({name: text.replace("\n", "") for name, text in side.items()} for side in sides)
            variables = Variables(opened(real, double), app.post_build.keeps_unknown, app.post_build.always)
        group = next((name for name in reversed(placement.groups) if "/" not in name), "")
        chart = self.renderer.render(
            Recipe(app, place, release, variables, group, part.package is not None), part, build
        )
        if chart:
            # A file's URL holds its version, and an upgrade is no reinstall.
            remote = source.remote.place if source.remote and source.remote.kind != "http" else ""
            repository = f"Catalog {part.package.catalog}" if part.package else remote.removesuffix(f"/{chart}")
            part.installation = Installation(chart, repository, release.name, part.namespace)

    def _release(self, app: App, place: Place, namespace: str, build: BuildContext) -> Release:
        helm, twin = app.helm, app.double or app
        inline = opened(app.values, twin.values)
        if helm.flux_values and any(named.target_path for named in app.values_from):
            values = [self.lookup.flux_values(app.values_from, inline, namespace, build)]
        else:
            values = [*(self._values(named, place, namespace, build) for named in app.values_from), inline]
        defaults = [self._values(named, place, namespace, build) for named in helm.default_values]
        return Release(
            app.release_name or app.name,
            helm.namespace or namespace,
            values,
            post_renderers=app.post_renderers,
            skips_crds=app.skip_crds,
            default_values=merged_layers(defaults) if defaults else None,
            parameters=list(map(HelmParameter.with_double, helm.parameters, twin.helm.parameters)),
            skips_hooks=helm.skip_hooks,
            skips_schema=helm.skip_schema_validation,
            post_renders_hooks=helm.post_render_hooks,
        )

    def _values(self, named: Named, place: Place, namespace: str, build: BuildContext) -> Opened:
        if named.kind != "sourceFile":
            return self.lookup.values(named, namespace, build)
        tree, top = place.tree, follow(place.tree, place.start)[0]
        # A packaged chart is in a folder of its name.
        chart = top if top or "Chart.yaml" in tree.entries("") else next(iter(tree.entries("")), "")
        path, entry = follow(tree, posixpath.join(chart, named.name))
        if entry is not Entry.FILE and not named.is_optional:
            raise SourceError(f"its source has no {named.name}", Cause("no such file", named.name))
        build.note(tree, [path])
        return values_file(named.name, tree.read(path) if entry is Entry.FILE else b"{}", build)

    def _open(self, app: App, part: RenderedApp, login: Login, build: BuildContext) -> tuple[Place, Login]:
        wanted, remote = app.source.package, app.source.remote
        if remote and remote.kind == "helm" and (name := remote.url.removeprefix("@")) in self.layout.catalogs:
            wanted = WantedPackage(name, remote.name, remote.version)
        if wanted is None:
            return open_own(app.source, login, self.lookup, build), login
        if app.source.verify:
            raise SourceError("verify belongs on the Catalog that it takes its chart from")
        place, part.package, login = self.catalog(wanted.catalog, part, build).open_package(
            wanted, app.channel, login, build
        )
        return place, login


def _placeholder(app: App) -> Manifest:
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": f"{app.name}-fetch-0", "annotations": {_PULL_SECRET: "", marks.CREATE_ONLY: "true"}},
        "type": "kubernetes.io/dockerconfigjson",
        "data": {".dockerconfigjson": base64.b64encode(b'{"auths":{}}').decode()},
    }
