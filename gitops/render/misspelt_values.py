"""Helm takes any key among its values, so a misspelt `enabled` silently leaves the default in force."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from gitops.core.fieldpath import Steps, show
from gitops.core.wording import nearest
from gitops.render.chart_files import settings_in
from gitops.render.sealed import Opened


def misspelt_values(files: Mapping[str, bytes], values: Sequence[Opened]) -> Iterator[str]:
    """Only a key that no file of the chart mentions, and that is nearly one of the defaults beside it."""

    def within(given: Any, defaults: Any, steps: Steps) -> Iterator[str]:
        for key in given if isinstance(given, dict) and isinstance(defaults, dict) else ():
            if key in defaults:
                yield from within(given[key], defaults[key], (*steps, key))
            elif (meant := nearest(key, defaults, 0.8)) and not any(key.encode() in data for data in files.values()):
                yield f"the chart knows no value {show((*steps, key))}. Did you mean {meant}?"

    if layers := [layer for file in values if (layer := settings_in(file.double))]:
        defaults = settings_in(files.get("values.yaml", b""))
        for layer in layers:
            yield from within(layer, defaults, ())
