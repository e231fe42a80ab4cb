"""What a chart is rendered with."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

from msgspec import Struct

from gitops.render.edits import Edits
from gitops.render.sealed import Opened

if TYPE_CHECKING:
    from gitops.sources.remote.login import Login


class Parameter(NamedTuple):
    flag: Literal["set", "set-string", "set-file"]
    name: str
    value: Opened


class Release(Struct, frozen=True):
    name: str = ""  # Empty for the folder's name.
    namespace: str = "default"
    values: Sequence[Opened] = ()  # Later ones win.
    login: Login | None = None
    post_renderers: Sequence[Edits] = ()
    skips_crds: bool = False
    default_values: Opened | None = None  # Replaces the chart's values.yaml.
    parameters: Sequence[Parameter] = ()  # Set after all values.
    skips_hooks: bool = False
    skips_schema: bool = False
    post_renders_hooks: bool = False
