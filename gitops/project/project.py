"""A source with its settings, which come from flags and `gitops.yaml`."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Sequence
from functools import cache, cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct, field

from gitops.apps.declarations import Declarations, declarations_in
from gitops.apps.expansion import Chooser, Expansion, OwnFiles, RenderedApp, own_files, render_own_files, unbounded_app
from gitops.apps.placement import Layout, lay_out
from gitops.apps.values import Lookup, live_reader, values_file
from gitops.core import gc_tuning
from gitops.core.structs import replace
from gitops.errors import InputError, Problem, UsageError
from gitops.model import CRD, InstanceKey, Manifest
from gitops.options import Options, StrPath
from gitops.project.charts import Charts, Deployed
from gitops.project.cluster_ref import HOME, ClusterRef
from gitops.project.config import Config, read_health_rules
from gitops.reconcile.changes import Policy
from gitops.reconcile.diff.ignore_fields import on_cluster
from gitops.reconcile.health.verdict import UserRule
from gitops.reconcile.schema.kinds import Kinds, builtin_table
from gitops.reconcile.sync_policy import DEFAULT_TIMEOUT
from gitops.reconcile.target import Target
from gitops.render.inputs import Release
from gitops.render.scanned_roots import BuildRoots
from gitops.render.sops import RenderInput
from gitops.sources.build_context import BuildContext, Capabilities
from gitops.sources.parse_cache import ParseCache
from gitops.sources.remote.address import Mirrors
from gitops.sources.scan import BuildRoot, Located, Scan, locate_fields, scan
from gitops.sources.source import Source
from gitops.sources.tree import Entry, follow

if TYPE_CHECKING:
    from gitops.apps.reader import AppReader


class Project(Struct, frozen=True, dict=True):
    source: Source
    config: Config
    options: Options
    build: BuildContext = field(default_factory=BuildContext)
    earlier: Scan | None = None  # Of another revision, whose unchanged files need no parsing.
    alone: Collection[str] = ()  # See `BuildRoots`.
    foreign_files: Collection[str] = ()  # The paths of the files that are followed as Flux's or Argo CD's.
    left_out: Collection[str] = ()  # The names of plain files and folders that a review skips.
    token: str = field(default_factory=lambda: os.urandom(6).hex())  # Identifies this run in the history.

    @property
    def namespace(self) -> str:
        return self.options.namespace or self.config.namespace or "default"

    @property
    def record_namespace(self) -> str:
        return self.options.record_namespace or self.config.record_namespace or "gitops-system"

    @property
    def entry_point(self) -> str | None:
        """As the user gave it. With one, the source is deployed as Flux or Argo CD would deploy it."""
        return self.config.entry_point if self.options.entry_point is None else self.options.entry_point

    @property
    def kube_version(self) -> str:
        """The version that a review assumes. Empty if none was chosen."""
        return self.options.kube_version or (self.config.rehearsal.kube_version if self.options.base else "")

    @property
    def timeout(self) -> float:
        """For a wait that belongs to no App."""
        given = self.options.timeout
        return self.config.timeout or DEFAULT_TIMEOUT if given is None else given

    def timeout_of(self, key: InstanceKey) -> float:
        """For an App on another cluster. An instance of this one has its timeout in its policy."""
        placement = self.layout.placements.get(key) if self.options.timeout is None else None
        apps = self.layout.apps_of(placement.lineage, key.cluster) if placement else []
        return next((app.timeout for app in reversed(apps) if app.timeout), self.timeout)

    @property
    def mirrors(self) -> Mirrors:
        return {**self.config.mirrors, **self.build.mirrors}

    @cached_property
    def scan(self) -> Scan:
        source = self.source
        with gc_tuning.paused():
            parse_cache = None if self.earlier else ParseCache(f"{source.top.name}/{source.start}")
            found = scan(source.tree, source.root, source.start, self.config.exclude, self.earlier, "", parse_cache)
            if parse_cache:
                parse_cache.save()
        return found

    @cached_property
    def roots(self) -> BuildRoots:
        return BuildRoots(self.source.tree, self.scan.roots, self.alone)

    @cached_property
    def layout(self) -> Layout:
        """Of the native Apps. The Apps below an entry point are known only once they have been rendered."""
        if self.entry_point is not None:
            return Layout(Declarations())
        source, build = self.source, replace(self.build, mirrors=self.mirrors, fetched={}, files=set())
        return lay_out(declarations_in(self.roots, self.scan, source.root, source.start, self.config.exclude, build))

    @cached_property
    def own(self) -> OwnFiles:
        return own_files(self.roots, self.scan, self.layout, self.foreign_files, self.left_out)

    @cached_property
    def health_rules(self) -> list[UserRule]:
        return read_health_rules(self.source, self.config)

    @cached_property
    def only(self) -> tuple[InstanceKey, ...]:
        return tuple(InstanceKey(*text.partition("@")[::2]) for text in self.options.only)

    @cached_property
    def release(self) -> Release:
        """What a bare chart is rendered with."""
        values = [self._values(path) for path in self.options.values]
        return Release(self.options.release_name or "", self.namespace, values)

    def expansion(
        self,
        kinds: Kinds,
        cluster: Target | None = None,
        chooses: Chooser = lambda _: True,
        cluster_ref: ClusterRef = HOME,
        home: Lookup | None = None,
        deployed: Deployed | None = None,
    ) -> Expansion:
        """For any cluster but the home cluster, `home` reads the home cluster's Secrets and ConfigMaps."""
        build, lookup = self._build_for(kinds, cluster), self._lookup(cluster, home)
        charts = self.charts(kinds, cluster, cluster_ref, deployed)

        def render_home() -> list[RenderedApp]:
            arguments = self.own, self.roots, self.scan, self.release, lookup.top_name, build, chooses, charts.target
            own = render_own_files(*arguments)
            lookup.learn(own.contents.documents if self.layout.declarations.owned else (), own.namespace)
            own.contents.problems += self.layout.problems if chooses(None) else ()
            return [own, *self._apps_on(("", *cluster_ref.names) if chooses(None) else (), build, lookup, charts)]

        if not cluster_ref.is_home:
            # Read now, so that a slow cluster does not delay a render that it shares with others.
            build.capabilities()
            apps = charts.settled(lambda: self._apps_on(cluster_ref.names, build, lookup, charts))
            parts, is_empty = [RenderedApp(None, self.namespace), *apps], not (self.scan.documents or self.scan.roots)
            return Expansion(parts, self.layout, lookup, is_empty, looked_up=charts.looked_up)
        parts = charts.settled(render_home)
        return Expansion(
            parts,
            self.layout,
            lookup,
            not (parts[0].contents.documents or self.layout.declarations.owned),
            _holding_manifests(self.own.plain, parts[0].outputs),
            _holding_manifests(self.scan, self.scan.roots),
            unbounded_app(self.roots, self.layout, parts),
            charts.looked_up,
        )

    def charts(
        self,
        kinds: Kinds,
        cluster: Target | None = None,
        cluster_ref: ClusterRef = HOME,
        deployed: Deployed | None = None,
    ) -> Charts:
        ignore = self.policy("", cluster_ref=cluster_ref).ignore
        return Charts(lambda: kinds.with_crds(self._crds), cluster, deployed, ignore)

    def reader(
        self, kinds: Kinds, cluster: Target | None, home: Lookup | None = None, charts: Charts | None = None
    ) -> AppReader:
        return self._reader(self._build_for(kinds, cluster), self._lookup(cluster, home), charts or self.charts(kinds))

    def _apps_on(
        self, clusters: Sequence[str], build: BuildContext, lookup: Lookup, charts: Charts
    ) -> list[RenderedApp]:
        if self.layout.on_cluster.keys().isdisjoint(clusters):
            return []
        from gitops.apps.cluster_apps import render_apps_on

        return render_apps_on(clusters, self._reader(build, lookup, charts))

    def _reader(self, build: BuildContext, lookup: Lookup, charts: Charts) -> AppReader:
        from gitops.apps.reader import AppReader
        from gitops.apps.renderer import Renderer

        renderer = Renderer(self.config.exclude, self.layout.declarations.claims, self.scan, self.roots)
        return AppReader(self.layout, lookup, renderer, build, self.namespace, self.record_namespace, charts.target())

    def _lookup(self, cluster: Target | None, home: Lookup | None) -> Lookup:
        source = self.source
        name, commit = Path(source.url or source.top).stem, "" if self.options.base else source.commit
        return Lookup(source.tree, source.root, name, live_reader(cluster), home, commit=commit)

    def _build_for(self, kinds: Kinds, cluster: Target | None) -> BuildContext:
        @cache
        def capabilities() -> Capabilities:
            # The CRDs in Git count, so that a first apply renders what a second will.
            known = kinds.with_crds(self._crds).known.values()
            served = {
                name
                for kind in known
                for at in map(kind.api_version, kind.versions)
                for name in (at, f"{at}/{kind.name}")
            }
            version = cluster.version() if cluster else f"v{self.kube_version or builtin_table()['kubernetes']}.0"
            return Capabilities(version, tuple(sorted(served)), cluster is None)

        return replace(self.build, capabilities=capabilities, mirrors=self.mirrors, own_tree=self.source.tree)

    @cached_property
    def _crds(self) -> list[Manifest]:
        if self.entry_point is not None:
            return []  # The repository may hold other clusters' CRDs too.
        return [document.manifest for document in self.scan.documents if document.manifest["kind"] == CRD[1]]

    def located(self, problems: Iterable[Located]) -> list[Located]:
        return list(locate_fields(self.source.tree, self.scan, problems))

    def policy(
        self, name: str, record_namespace: str = "", destroying: bool = False, cluster_ref: ClusterRef = HOME
    ) -> Policy:
        options, config = self.options, self.config
        here = partial(on_cluster, names=(*cluster_ref.names, *cluster_ref.former))
        return Policy(
            project=name,
            record_namespace=record_namespace,
            prune=options.prune,
            spares_deployers=self.entry_point is not None,
            destroying=destroying,
            orphans=destroying and options.orphan,
            allow_delete=options.allow_delete,
            allowed_deletes=tuple(map(here, config.allow_delete)),
            adopt=options.adopt or options.as_adopted or options.read_only,
            as_adopted=options.as_adopted or options.read_only,
            read_only=options.read_only,
            refresh=options.refresh,
            predict=options.predict or options.read_only,
            create_namespace=options.create_namespace,
            ignore=tuple(replace(rule, id=here(rule.id)) for rule in config.ignore),
            only=self.only,
        )

    def refuse(self, problems: Iterable[Problem]) -> None:
        if not (located := self.located(problems)):
            return
        if None in self.layout.declarations.incomplete:
            # The Apps in a broken file are unknown, so their folders only seem to have no owner.
            located = [
                each for each in located if each.reason not in ("AbandonedFolder", "AmbiguousSource", "Duplicate")
            ] or located
        raise InputError(located)

    def _values(self, path: StrPath) -> RenderInput:
        """A file in the repository is read at the same commit as the chart."""
        place, source = Path(os.path.realpath(path)), self.source
        within = place.relative_to(source.top).as_posix() if place.is_relative_to(source.top) else None
        try:
            if within and (found := follow(source.tree, within))[1] is Entry.FILE:
                data = source.tree.read(found[0])
            else:
                data = place.read_bytes()
        except OSError as error:
            raise UsageError(f"--values {path}: {error.strerror}.") from None
        return values_file(os.fspath(path), data, self.build)


def _holding_manifests(found: Scan, units: Iterable[BuildRoot]) -> Collection[str]:
    return dict.fromkeys([*(document.location.file for document in found.documents), *(unit.name for unit in units)])
