"""Finds the values that one version of a chart reads and the next ignores.

A chart reads a value if its output changes when that value is altered or left out. One render for each value would be
slow, so the two charts' text and output first narrow the values down to a few suspects, which are then tried together.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from copy import deepcopy
from functools import cached_property, lru_cache
from typing import Any

from gitops.apps.values import merge_values, parse_values, set_as_helm
from gitops.core import metadata, threads
from gitops.core.fieldpath import Steps, leaves, value_at
from gitops.core.structs import replace
from gitops.errors import SourceError
from gitops.model import Manifest, encode
from gitops.reconcile.releases import ReleaseId
from gitops.render.helm.chart import Chart
from gitops.render.helm.target import ChartTarget
from gitops.render.helm.unstored import render_unstored
from gitops.render.sops import RenderInput
from gitops.sources.build_context import BuildContext
from gitops.sources.parse import load_first

_REFERENCE = re.compile(rb"\.Values((?:\.\w+)+)")
_WORD = re.compile(rb"""[."](\w[\w-]*)""")
_SHORTEST_TRACE = 3


def dropped_values(old: Chart, new: Chart, build: BuildContext) -> dict[Steps, Any]:
    """The path and effective value of each. If a whole mapping is dropped, it is listed once, with None."""
    before, after = _Probe(old, build), _Probe(new, build)
    shared = [steps for steps in after.values if steps in before.values]
    suspects = [steps for steps in shared if _is_suspect(steps, before, after)]
    if not suspects or before.output is None or after.output is None:
        return {}
    groups = _outermost(after.ignored_among(suspects), after.values)
    verdicts = threads.parallel_map(lambda group: before.reads(groups[group]), list(groups))
    return {group: after.values.get(group) for group, was_read in zip(groups, verdicts, strict=True) if was_read}


class _Probe:
    """One version of the chart. Secret values are seen only as their stand-ins."""

    def __init__(self, chart: Chart, build: BuildContext) -> None:
        self._chart, self._build = _with_parameters_as_values(chart), build
        self._layers = {path: load_first(self._chart.inputs[path].double) for path in _layer_paths(self._chart)}
        self.values = {steps: value for layer in self._layers.values() for steps, value in _leaves(layer, ())}

    @cached_property
    def output(self) -> list[Manifest] | None:
        return self._render(self._chart)

    @cached_property
    def output_text(self) -> bytes:
        return encode([each for each in self.output or () if each["kind"] != "CustomResourceDefinition"])

    @cached_property
    def defaults(self) -> Any:
        return load_first(self._chart.files.get("chart/values.yaml", b""))

    @cached_property
    def templates(self) -> bytes:
        return b"\n".join(data for path, data in self._chart.files.items() if "/templates/" in path)

    @cached_property
    def references(self) -> set[Steps]:
        return _references_in(self.templates)

    @cached_property
    def words(self) -> set[str]:
        return _words_in(self.templates)

    def ignored_among(self, paths: Sequence[Steps]) -> list[Steps]:
        if not self.reads(paths):
            return list(paths)
        if len(paths) == 1:
            return []
        halves = paths[: len(paths) // 2], paths[len(paths) // 2 :]
        return [steps for half in halves for steps in self.ignored_among(half)]

    def reads(self, paths: Collection[Steps]) -> bool:
        """Altering a value is not enough: a template may only compare it with some other word."""
        return any(self._render(self._with(paths, removes)) != self.output for removes in (False, True))

    def _with(self, paths: Collection[Steps], removes: bool) -> Chart:
        layers = deepcopy(self._layers)
        for layer in layers.values():
            for *parents, key in paths:
                parent = value_at(layer, tuple(parents))
                if isinstance(parent, dict) and key in parent:
                    value = parent.pop(key)
                    parent |= {} if removes else {key: _altered(value)}
        edited = {path: RenderInput.plain(encode(layer or {})) for path, layer in layers.items()}
        return replace(self._chart, inputs=self._chart.inputs | edited, schemas={})

    def _render(self, chart: Chart) -> list[Manifest] | None:
        id = ReleaseId(chart.release.namespace, chart.release.name)
        try:
            contents = render_unstored(chart, id, chart.shown, ChartTarget(), self._build)
        except SourceError:
            return None
        return None if contents.problems else [_comparable(manifest) for manifest, _ in contents.documents]


@lru_cache(16)  # Many releases share a chart.
def _references_in(templates: bytes) -> set[Steps]:
    return {tuple(chain.decode().split(".")[1:]) for chain in set(_REFERENCE.findall(templates))}


@lru_cache(16)
def _words_in(templates: bytes) -> set[str]:
    return {word.decode() for word in set(_WORD.findall(templates))}


def _layer_paths(chart: Chart) -> Iterator[str]:
    """The values.yaml of a chart in the repository is the user's own, if that chart wraps others."""
    is_wrapper = ":" not in chart.shown and any(path.startswith("chart/charts/") for path in chart.inputs)
    if is_wrapper and "chart/values.yaml" in chart.inputs:
        yield "chart/values.yaml"
    yield from (path for path in chart.inputs if path.startswith("values/"))


def _with_parameters_as_values(chart: Chart) -> Chart:
    """Merges the values into one layer, and sets the parameters in it, as Helm does."""
    if not chart.release.parameters:
        return chart
    layers = (parse_values(file.double, path) for path, file in chart.inputs.items() if path.startswith("values/"))
    values, kept = merge_values(layers), []
    for parameter in chart.release.parameters:
        text = parameter.value.double.decode(errors="replace")
        if parameter.flag == "set-file":
            text = re.sub(r"([\\,{])", r"\\\1", text)
        try:
            set_as_helm(values, f"{parameter.name}={text}", parameter.flag != "set")
        except SourceError:
            kept.append(parameter)
    inputs = {path: file for path, file in chart.inputs.items() if path.startswith("chart/")}
    inputs |= {f"parameters/{number}": parameter.value for number, parameter in enumerate(kept)}
    inputs["values/0.yaml"] = RenderInput.plain(encode(values))
    return replace(chart, inputs=inputs, release=replace(chart.release, parameters=kept))


def _comparable(manifest: Manifest) -> Manifest:
    """A render with stand-ins marks the fields that hold them, and an edited layer is no longer known to have any."""
    annotations = manifest["metadata"].get("annotations") or {}
    kept = {key: text for key, text in annotations.items() if key != metadata.HIDDEN}
    return {**manifest, "metadata": {**manifest["metadata"], "annotations": kept}}


def _leaves(value: Any, steps: Steps) -> Iterator[tuple[Steps, Any]]:
    """A list counts as one value, as it does for Helm."""
    if isinstance(value, dict):
        for key, child in value.items():
            yield from _leaves(child, (*steps, key))
    elif steps and value not in (None, []):
        yield steps, value


def _altered(value: Any) -> Any:
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float):
        return value + 1
    return [*value, value[0]] if isinstance(value, list) else f"{value}x"


def _is_suspect(steps: Steps, old: _Probe, new: _Probe) -> bool:
    """Whether anything that tells of the value is gone from the new chart. A subchart sees only the end of its path."""
    parts = [steps[start:end] for start in (0, 1) for end in range(start + 1, len(steps) + 1)]
    if any(part in old.references and part not in new.references for part in parts):
        return True
    if any(key in old.words and key not in new.words for key in steps):
        return True
    if any(_has(old.defaults, steps[:end]) and not _has(new.defaults, steps[:end]) for end in range(1, len(steps) + 1)):
        return True
    traces = (encode(leaf).strip(b'"') for leaf in leaves(new.values[steps]) if not isinstance(leaf, bool))
    return any(
        len(text) >= _SHORTEST_TRACE and text in old.output_text and text not in new.output_text for text in traces
    )


def _has(defaults: Any, steps: Steps) -> bool:
    parent = value_at(defaults, steps[:-1])
    return isinstance(parent, dict) and steps[-1] in parent


def _outermost(ignored: Sequence[Steps], values: Collection[Steps]) -> dict[Steps, list[Steps]]:
    """Groups the ignored values by the deepest mapping that has several of them, and no other."""
    groups: dict[Steps, list[Steps]] = {}
    for steps in ignored:
        group, members = steps, [steps]
        for end in range(len(steps) - 1, 0, -1):
            below = [other for other in values if other[:end] == steps[:end]]
            if not set(below) <= set(ignored):
                break
            if len(below) > len(members):
                group, members = steps[:end], below
        groups[group] = members
    return groups
