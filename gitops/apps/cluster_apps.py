"""Renders all the Apps of one cluster: those in Git, and the packages that `extraPackagesFrom` lists on the cluster."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Sequence
from typing import Any

import yaml
from msgspec import Struct

from gitops.apps.expander import Answer, Expander, Inputs, Query
from gitops.apps.expansion import RenderedApp
from gitops.apps.placement import Placement
from gitops.apps.reader import AppReader
from gitops.apps.schema import DnsLabel, Internal, convert
from gitops.apps.source_spec import AppSource, PackageRef
from gitops.apps.spec import App, Catalog, ExtraPackages
from gitops.core.fieldpath import Steps
from gitops.core.reasons import WarningReason
from gitops.core.structs import replace
from gitops.errors import Problem, SourceError
from gitops.model import Document, InstanceKey, Notice, dig
from gitops.sources import settings
from gitops.sources.manifests import FileContents
from gitops.sources.settings import FieldError

_EXTRAS_KEY = "packages.yaml"
_MAX_EXTRAS = 200


class _ExtraPackage(PackageRef, frozen=True):
    name: DnsLabel
    catalog: Internal[str] = ""


class _Node(Struct):
    key: InstanceKey
    placement: Placement
    inputs: Inputs
    rendered: RenderedApp | None = None

    @property
    def provided(self) -> tuple[Sequence[Document], str]:
        return (self.rendered.offered, self.rendered.namespace) if self.rendered else ((), "")


class _DeclaredApps(Expander[_Node]):
    """The placements are known before anything is rendered, so no node has children."""

    def __init__(self, placements: Sequence[Placement], reader: AppReader) -> None:
        super().__init__()
        self._placements, self._reader, self._known = placements, reader, dict[InstanceKey, _Node]()

    def first_level(self) -> list[_Node]:
        """The Apps that read nothing come first, which usually saves a second pass."""
        independent = [placement for placement in self._placements if not _reads_secrets(placement)]
        return list(map(self._node, independent or self._placements))

    def next_level(self, level: Sequence[_Node]) -> list[tuple[None, _Node]]:
        return [(None, self._node(placement)) for placement in self._placements if placement.key not in self.nodes]

    def render_level(self, level: Sequence[_Node]) -> None:
        self._reader.target.map(self._render, [node for node in level if node.rendered is None])

    def fail(self, node: _Node, problem: Problem) -> None:
        assert node.rendered is not None
        problem = replace(
            problem, message=f"{node.key.title}: {problem.message}", location=node.placement.spec.location
        )
        node.rendered.contents = FileContents(problems=[problem])

    def _node(self, placement: Placement) -> _Node:
        key, look_up = placement.key, self.view_from("")

        def of_others(query: Query) -> Answer:
            return {id: found for id, found in look_up(query).items() if found.provider != key}

        if key not in self._known or not self._known[key].inputs.is_current:
            self._known[key] = _Node(key, placement, Inputs(of_others, {}))
        return self._known[key]

    def _render(self, node: _Node) -> None:
        shared = self._reader.lookup
        lookup = replace(shared, in_git=ChainMap({}, shared.in_git), rendered=node.inputs.find)
        node.rendered = replace(self._reader, lookup=lookup).read(node.placement)


def _reads_secrets(placement: Placement) -> bool:
    spec = placement.spec
    return bool(spec.source.secret or spec.source.package or spec.objects_read)


def render_apps_on(clusters: Iterable[str], reader: AppReader) -> list[RenderedApp]:
    expander = _DeclaredApps([each for name in clusters for each in reader.layout.on_cluster.get(name, ())], reader)
    expander.walk()
    apps = sorted((node.rendered for node in expander.nodes.values() if node.rendered), key=lambda app: app.key)
    for app in apps:
        reader.lookup.learn(app.offered, app.namespace)
    for group in list(apps):
        if group.app and group.app.extra_packages_from:
            apps += _render_extras(group, group.app.extra_packages_from, apps, reader)
    return apps


def _render_extras(
    group: RenderedApp, extras: ExtraPackages, others: Sequence[RenderedApp], reader: AppReader
) -> list[RenderedApp]:
    """The first result stands for the list itself. If that fails, the packages that it listed before are kept."""
    parent, spec = group.placement, group.app
    assert parent is not None and spec is not None
    key = InstanceKey(f"Extras/{spec.name}", parent.key.cluster)
    without_folder = replace(spec, source=AppSource(package=PackageRef("", "")))
    placement = replace(parent, key=key, spec=without_folder, groups=parent.lineage)
    results = [listing := RenderedApp(placement, group.namespace)]
    if parent.is_suspended:
        return results
    id = extras.config_map_ref.id(group.namespace)
    try:
        packages = _read_extras(dig(reader.lookup.find(id), "data") or {})
    except (SourceError, FieldError) as error:
        listing.contents.problems.append(Problem("InvalidExtras", f"{key.title}: {id}: {error}", spec.location))
        return results
    neighbours = [other for other in others if other.key.cluster == key.cluster]
    installed = (other.package or (other.app and other.app.source.package) for other in neighbours)
    taken = {other.key.app for other in neighbours} | {package.name for package in installed if package}
    for package in packages:
        if package.name in taken:
            message = f"it asks for {package.name}, which is there already"
            listing.contents.warnings.append(Notice(WarningReason.EXTRA_IGNORED, message, id))
            continue
        taken.add(package.name)
        catalog = extras.catalog or _catalog_offering(package.name, spec, listing, reader)
        source = AppSource(package=replace(package, catalog=catalog))
        app = App(package.name, spec.location, source, spec.interval, channel=spec.channel)
        app = replace(app, namespace=spec.namespace, create_namespace=spec.create_namespace)
        child = Placement(
            app.key_on(key.cluster), app, placement.lineage, depends_on=parent.depends_on, tenancy=parent.tenancy
        )
        results.append(reader.read(child))
    return results


def _read_extras(data: dict[str, str]) -> tuple[PackageRef, ...]:
    text = data.get(_EXTRAS_KEY)
    if data and text is None:
        raise SourceError(f"it has no key {_EXTRAS_KEY}")
    try:
        found = yaml.load(text, yaml.BaseLoader) if text else None
    except (yaml.YAMLError, RecursionError):
        raise SourceError(f"{_EXTRAS_KEY} is not valid YAML") from None
    rows = settings.list_of(lambda row, _: row)(found or [], (_EXTRAS_KEY,))
    if len(rows) > _MAX_EXTRAS:
        raise SourceError(f"it lists more than {_MAX_EXTRAS} packages")
    return settings.list_of(_read_extra)(list(rows), (_EXTRAS_KEY,))


def _read_extra(value: Any, steps: Steps) -> Any:
    return convert(_ExtraPackage, {"name": value} if isinstance(value, str) else value, steps)


def _catalog_offering(package: str, group: App, listing: RenderedApp, reader: AppReader) -> str:
    """The first of the group's own Catalogs that has the package. If the group has none, all Catalogs are searched."""
    owned = reader.layout.declarations.owned.get(group.source.folder, ()) if group.source.folder is not None else ()
    names = [spec.name for spec in owned if isinstance(spec, Catalog)] or list(reader.layout.catalogs)
    build = replace(reader.build, fetched=listing.fetched, files=listing.files)
    for name in names[:-1]:
        try:
            if package in reader.catalog(name, listing, build).offers:
                return name
        except SourceError:
            return name  # It may have the package, which must not come from another Catalog in the meantime.
    return names[-1] if names else "at all"
