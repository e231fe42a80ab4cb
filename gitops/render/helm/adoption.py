"""Tells whether a chart and its values are the ones that made a revision which Helm or Flux stored."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from gitops.core.fieldpath import Pattern
from gitops.core.structs import replace
from gitops.model import Document, dig, encode
from gitops.render.helm.chart import Chart
from gitops.render.helm.comparison import Render
from gitops.render.helm.draws import DrawRecorder
from gitops.render.helm.dry_run import Output
from gitops.render.helm.fields import ObjectKey, fields_of, is_marker
from gitops.render.helm.lookups import Lookups
from gitops.render.sops import RenderInput
from gitops.sources.parse import load_first


def at_version(chart: Chart, version: str) -> Chart:
    """Flux adds the digest of its source to a chart's version, as build metadata."""
    settings = load_first(chart.files["chart/Chart.yaml"])
    if not version.startswith(f"{str(dig(settings, 'version')).partition('+')[0]}+"):
        return chart
    file = RenderInput.plain(encode({**settings, "version": version}))
    return replace(chart, inputs={**chart.inputs, "chart/Chart.yaml": file})


def has_same_inputs(rendered: Mapping[str, Any], stored: Mapping[str, Any]) -> bool:
    def inputs(release: Mapping[str, Any]) -> object:
        chart = release["chart"]
        templates = {file["name"]: file["data"] for file in chart.get("templates") or ()}
        return dig(chart, "metadata", "name"), dig(chart, "metadata", "version"), templates, release.get("config") or {}

    return inputs(rendered) == inputs(stored)


def explains(chart: Chart, output: Output, render: Render, lookups: Lookups, stored: Sequence[Document]) -> bool:
    """Whether the output is the stored one, apart from what differs in every render.

    A release does not hold its subcharts, nor what it looked up. If it has any, an edit could hide beside a random
    value, and so only annotations and labels may differ.
    """
    namespace = chart.release.default_namespace
    ours, theirs = _fields(output.contents.documents, namespace), _fields(stored, namespace)
    differing = {field for field in ours.keys() | theirs.keys() if ours.get(field) != theirs.get(field)}
    if not differing or not output.draws:
        return not differing
    fresh = _fields(render(DrawRecorder()).contents.documents, namespace)
    own = {ObjectKey.of(manifest, namespace) for manifest, _ in stored}
    has_subcharts = any(path.startswith("chart/charts/") for path in chart.files)
    is_closed = not has_subcharts and all(lookups.key_of(query) in own for query in lookups.answers)
    varying = (field for field in ours.keys() & theirs.keys() if fresh.get(field) != ours[field])
    return differing <= {field for field in varying if is_closed or is_marker(field[1])}


def _fields(documents: Sequence[Document], namespace: str) -> dict[tuple[ObjectKey, Pattern], str]:
    """A post-renderer may have filled in the default namespace, which the key leaves out."""
    return {
        (ObjectKey.of(manifest, namespace), path): text
        for manifest, _ in documents
        for path, text in fields_of(manifest)
        if path != ("metadata", "namespace")
    }
