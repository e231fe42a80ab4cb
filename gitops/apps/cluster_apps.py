"""The instances of one cluster, read in an order in which each finds the Secrets that it needs."""

from __future__ import annotations

from collections.abc import Iterable

from gitops.apps.extras import extra_parts
from gitops.apps.placement import Placement
from gitops.apps.reader import AppReader
from gitops.apps.rendered_app import RenderedApp
from gitops.apps.spec import App


def parts_on(clusters: Iterable[str], reader: AppReader) -> list[RenderedApp]:

    placements = [placement for name in clusters for placement in reader.layout.on_cluster.get(name, ())]
    parts = sorted(map(reader.read, sorted(placements, key=_reads_secrets)), key=lambda part: part.key)
    for group in [part for part in parts if part.app and part.app.extras]:
        parts += extra_parts(group, parts, reader)
    return parts


def _reads_secrets(placement: Placement) -> bool:
    """Then it comes late, as it may read one that another App renders."""
    thing = placement.thing
    return bool(thing.source.secret or thing.source.package) or (isinstance(thing, App) and bool(thing.objects_read))
