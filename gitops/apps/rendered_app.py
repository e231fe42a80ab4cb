"""The manifests of one instance, or those of the source itself."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Literal

from msgspec import Struct, field

from gitops.apps.placement import Placement
from gitops.apps.spec import App
from gitops.model import Document, InstanceKey
from gitops.reconcile.inventory import Installation, Package
from gitops.sources.build_context import Omission
from gitops.sources.manifests import FileContents
from gitops.sources.scan import BuildRoot

if TYPE_CHECKING:
    from gitops.assets.payload import Payload


def is_extra(lineage: Sequence[str]) -> bool:
    return any(name.startswith("Extras/") for name in lineage)


class RenderedApp(Struct):
    placement: Placement | None
    namespace: str
    contents: FileContents = field(default_factory=FileContents)
    skipped: Sequence[str] = ()
    fetched: dict[str, str] = {}
    files: set[str] = set()
    omitted: list[Omission] = []
    units: dict[BuildRoot, FileContents] = {}  # Those that were rendered.
    absorbed: Collection[str] = ()
    bases: Collection[str] = ()  # The names of the units outside an App's folder that it builds on.
    is_unbounded: bool = False  # It is broken in a way that hides which other files are its own.
    installation: Installation | None = None
    package: Package | None = None
    dormant: Sequence[Document] = ()  # What it would render, if it is suspended and its files are here.
    invalid: Sequence[Document] = ()  # What it rendered besides its problems. None of it is applied.
    payload: Payload | None = None
    interval: float = 300  # After which what it fetched may have moved.
    is_extra: bool = False  # A cluster's owners asked for it, and Git did not.

    @property
    def key(self) -> InstanceKey:
        return self.placement.key if self.placement else InstanceKey()

    @property
    def app(self) -> App | None:
        return self.placement.thing if self.placement and isinstance(self.placement.thing, App) else None

    @property
    def state(self) -> Literal["rendered", "failed", "suspended"]:
        if self.placement and self.placement.is_suspended:
            return "suspended"
        return "failed" if self.contents.problems else "rendered"
