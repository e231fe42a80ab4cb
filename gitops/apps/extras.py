"""`extraPackagesFrom`: the packages that a cluster's owners add to a group, in a ConfigMap on their cluster."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import yaml

from gitops.apps.placement import Placement
from gitops.apps.reader import AppReader
from gitops.apps.rendered_app import RenderedApp
from gitops.apps.source_spec import AppSource, WantedPackage
from gitops.apps.spec import App, Catalog, Extras
from gitops.core.structs import replace
from gitops.errors import Problem, SourceError
from gitops.model import InstanceKey, Notice, dig
from gitops.sources import settings
from gitops.sources.settings import Fault

KEY = "packages.yaml"
_MOST = 200


def extra_parts(group: RenderedApp, others: Sequence[RenderedApp], reader: AppReader) -> list[RenderedApp]:
    """The first stands for the list itself. If that cannot be read, what it asked for before stays as it is."""
    placement, app = group.placement, group.app
    assert placement is not None and app is not None and app.extras is not None
    key = InstanceKey(f"Extras/{app.name}", placement.key.cluster)
    own = RenderedApp(
        replace(placement, key=key, thing=replace(app, source=_NOWHERE), groups=placement.lineage),
        group.namespace,
        is_extra=True,
    )
    if placement.is_suspended:
        return [own]
    id, parts = app.extras.config_map.id(group.namespace), [own]
    try:
        wanted = list(_wanted(dig(reader.lookup.find(id), "data") or {}))
    except (SourceError, Fault) as error:
        own.contents.problems.append(Problem("InvalidExtras", f"{key.title}: {id}: {error}", app.location))
        return parts
    here = [part for part in others if part.key.cluster == key.cluster]
    packages = (part.package or (part.app and part.app.source.package) for part in here)
    taken = {*(part.key.app for part in here), *(wanted_package.name for wanted_package in packages if wanted_package)}
    for package in wanted:
        if package.name in taken:
            own.contents.warnings.append(
                Notice("ExtraIgnored", f"it asks for {package.name}, which is there already", id)
            )
            continue
        taken.add(package.name)
        source = AppSource(package=package._replace(catalog=_catalog_for(package.name, app, app.extras, own, reader)))
        extra = App(
            package.name,
            app.location,
            source,
            app.namespace,
            app.create_namespace,
            channel=app.channel,
            interval=app.interval,
        )
        its = Placement(
            InstanceKey(package.name, key.cluster),
            extra,
            (*placement.lineage, key.app),
            depends_on=placement.depends_on,
        )
        parts.append(replace(reader.read(its), is_extra=True))
    return parts


_NOWHERE = AppSource(package=WantedPackage("", ""))


def _wanted(data: dict[str, str]) -> Iterator[WantedPackage]:
    if data and (text := data.get(KEY, data.get("packages"))) is None:
        raise SourceError(f"it has no key {KEY}")
    try:
        found = yaml.load(text, yaml.BaseLoader) if data and text else None
    except (yaml.YAMLError, RecursionError):
        raise SourceError(f"{KEY} is not valid YAML") from None
    found = found["packages"] if isinstance(found, dict) and found.keys() == {"packages"} else found
    rows: Any = found.replace(",", " ").split() if isinstance(found, str) else found or []
    if len(rows) > _MOST:
        raise SourceError(f"it lists more than {_MOST} packages")
    yield from settings.list_of(_package)(rows, (KEY,))


def _package(value: Any, steps: tuple[Any, ...]) -> WantedPackage:
    given = settings.mapping(
        {"name": value} if isinstance(value, str) else value, steps, ("name", "version", "channel")
    )
    rest = {key: settings.text(text, (*steps, key)) for key, text in given.items() if key != "name"}
    return WantedPackage("", settings.label(given.get("name"), (*steps, "name")), **rest)


def _catalog_for(package: str, group: App, extras: Extras, own: RenderedApp, reader: AppReader) -> str:
    """The one that the group names, else the first that offers it among the group's own, or else among all."""
    owned = reader.layout.declarations.owned.get(group.source.folder, ()) if group.source.folder is not None else ()
    names = [extras.catalog] if extras.catalog else [catalog.name for catalog in owned if isinstance(catalog, Catalog)]
    names = names or list(reader.layout.catalogs)
    for name in names[:-1]:
        try:
            if package in reader.catalog(name, own, replace(reader.build, fetched=own.fetched, files=own.files)).offers:
                return name
        except SourceError:
            return name  # It may be the one, and the package must not come from another meanwhile.
    return names[-1] if names else "at all"
