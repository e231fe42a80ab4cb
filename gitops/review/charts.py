"""What a change does to each chart: its version, and the values that it stops reading."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from gitops.apps.expansion import Expansion, RenderedApp
from gitops.core.fieldpath import Steps, show
from gitops.core.reasons import WarningReason
from gitops.core.versions import SMALL_BUMPS, bump_between
from gitops.model import Notice, dig
from gitops.project.project import Project
from gitops.reconcile.changes import ChartBump
from gitops.review.comparisons import Comparison
from gitops.sources.parse import load_first

if TYPE_CHECKING:
    from gitops.render.helm.chart import Chart

_TOP = "chart/Chart.yaml"
_DESCRIPTION = re.compile(r"chart/(charts/[^/]+/)?Chart\.yaml")


def compare_charts(comparisons: Sequence[Comparison], head: Project) -> tuple[list[ChartBump], list[Notice]]:
    bumps, notices, dropped = list[ChartBump](), list[Notice](), dict[tuple[str, str], dict[Steps, object]]()
    for comparison in comparisons:
        for app, old, new in _pairs(*comparison.expansions):
            if _own_files(old) == _own_files(new):
                continue
            from gitops.review.dropped_values import dropped_values
            from gitops.review.value_lines import place_of_value

            bumps += _bumps(app.key.app or comparison.name or new.release.name, old, new)
            # Clusters often share both the chart and its values.
            if (key := (old.release_digest, new.release_digest)) not in dropped:
                dropped[key] = dropped_values(old, new, head.build)
            was, now = _described(old), _described(new)
            # A wrapper often keeps its own version.
            name, version = next((now[path] for path in sorted(now) if now[path] != was.get(path)), now[_TOP])
            for steps, value in dropped[key].items():
                message = f"{show(steps)} is set for {new.release.name}, and {name} {version} no longer reads it"
                place = place_of_value(steps, value, app, comparison.expansions[1], head)
                notices.append(Notice(WarningReason.VALUE_DROPPED, message, None, place))
    return list(dict.fromkeys(bumps)), list(dict.fromkeys(notices))


def _pairs(base: Expansion, head: Expansion) -> Iterator[tuple[RenderedApp, Chart, Chart]]:
    before = {app.key: app for app in base.apps if app.charts and app.state == "rendered"}
    for app in head.apps:
        if app.key not in before or app.state != "rendered":
            continue
        earlier = {chart.release.name: chart for chart in before[app.key].charts}
        for chart in app.charts:
            if old := earlier.get(chart.release.name):
                yield app, old, chart


def _own_files(chart: Chart) -> dict[str, bytes]:
    return {path: data for path, data in chart.files.items() if path.startswith("chart/")}


def _described(chart: Chart) -> dict[str, tuple[str, str]]:
    """The name and version of the chart and of each dependency, by file. Flux adds a commit after a plus sign."""
    found = ((path, load_first(data)) for path, data in chart.files.items() if _DESCRIPTION.fullmatch(path))
    return {path: (str(dig(each, "name")), str(dig(each, "version")).partition("+")[0]) for path, each in found}


def _bumps(app: str, old: Chart, new: Chart) -> Iterator[ChartBump]:
    """A dependency counts if the chart is only a wrapper around it, or if its bump is a major one."""
    before, after = _described(old), _described(new)
    (_, was), (name, now) = before.pop(_TOP), after.pop(_TOP)
    if was != now:
        yield ChartBump(app, name, was, now, bump_between(was, now))
    versions = dict(before.values())
    for dependency, version in after.values():
        if versions.get(dependency, version) != version:
            bump = bump_between(versions[dependency], version)
            if was == now or bump not in SMALL_BUMPS or len(after) == 1:
                yield ChartBump(app, dependency, versions[dependency], version, bump)
