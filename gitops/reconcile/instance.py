"""One App on one cluster."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any, Literal

from msgspec import Struct

from gitops.core.structs import replace
from gitops.errors import Problem
from gitops.model import InstanceKey, ObjectId, Origin, Resource
from gitops.reconcile.inventory import Installation, Inventory, Package


class Instance(Struct, frozen=True):
    """Only a rendered instance says anything about what should be absent."""

    key: InstanceKey
    origin: Origin
    resources: tuple[Resource, ...]
    state: Literal["rendered", "failed", "suspended"] = "rendered"
    skipped_files: frozenset[str] = frozenset()
    problems: tuple[Problem, ...] = ()  # Why it failed.
    fetched: Mapping[str, str] = {}  # By place, the digest that it resolved to.
    path: str | None = None  # Its folder, if that is in the repository.
    bases: tuple[str, ...] = ()  # The kustomizations and charts outside that folder that it builds on.
    unit_of: Mapping[ObjectId, str] = {}  # The kustomization or chart that renders each.
    absorbed: Collection[str] = ()  # The files and units that now count only as a part of some other unit.
    groups: tuple[str, ...] = ()  # Those that own it, the outermost first.
    installation: Installation | None = None
    package: Package | None = None
    takes_moves: bool = True  # Whether an object that another instance has dropped could have come here.
    dormant: frozenset[ObjectId] = frozenset()  # What it would render, if it were not suspended.
    payload: Any = None  # An Asset's files, for the target.
    recheck: float | None = None  # No watch reports on a bucket. It is looked at this often, or with 0 every interval.
    has_fleet: bool = False  # It is the source itself, and some of its Apps are on other clusters.
    doubt: str = ""  # Why it may only seem to have been removed.
    depends_on: tuple[str, ...] = ()
    creates_namespace: bool = False
    is_empty: bool = False  # Its source renders nothing, which is more often a mistake than a wish.
    is_removed: bool = False  # It has left Git, or is being destroyed.
    delete_hooks: tuple[Resource, ...] = ()  # Its delete hooks, if it is removed.

    @property
    def lineage(self) -> tuple[str, ...]:
        return (*self.groups, self.key.app)


def left_behind(record: Inventory, origin: Origin) -> Instance:
    """What is recorded, and that the source does not have."""
    return Instance(record.key, origin, (), is_removed=True, path=record.path, groups=record.groups)


def left_alone(record: Inventory, origin: Origin) -> Instance:
    """What is recorded, and of which this run cannot tell whether it is still wanted."""
    return replace(left_behind(record, origin), state="suspended", is_removed=False)


def described(record: Inventory, instance: Instance) -> Inventory:
    """The record, saying what the instance was rendered from."""
    return replace(
        record,
        path=instance.path,
        bases=instance.bases,
        fetched=dict(instance.fetched),
        groups=instance.groups,
        installation=instance.installation,
        package=instance.package,
    )
