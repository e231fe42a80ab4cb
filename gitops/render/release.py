"""What a chart is rendered with."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec import Struct

from gitops.render.edits import Edits
from gitops.render.sealed import Opened

if TYPE_CHECKING:
    from gitops.sources.remote.login import Login


class Release(Struct, frozen=True):
    name: str = ""  # Empty for the folder's name.
    namespace: str = "default"
    values: Sequence[Opened] = ()  # Later ones win.
    login: Login | None = None
    post_renderers: Sequence[Edits] = ()
    skips_crds: bool = False
