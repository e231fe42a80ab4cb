"""What the target had when it was read. The planner and the guards know nothing else of it."""

from __future__ import annotations

from msgspec import Struct, field

from gitops.model import Manifest, ObjectId
from gitops.reconcile.object_meta import ObjectMeta
from gitops.reconcile.plan.hashed_names import Succession
from gitops.reconcile.target import CascadeScan, Preview, Unreadable


class Observed(Struct):
    live: dict[ObjectId, ObjectMeta | Unreadable | None] = {}
    # A present object that has no preview is as the last apply left it, or is create-only.
    previews: dict[ObjectId, Preview] = {}
    objects: dict[ObjectId, Manifest] = {}  # The live side of each preview.
    resisted: dict[ObjectId, str] = {}  # By Flux or Argo CD object: how to stop it.
    survey: CascadeScan = field(default_factory=lambda: CascadeScan([], {}))  # What deletes could reach.
    successions: dict[ObjectId, Succession] = {}  # By the object that has left Git.

    def present(self, id: ObjectId) -> ObjectMeta | None:
        return seen if isinstance(seen := self.live.get(id), ObjectMeta) else None

    def is_absent(self, id: ObjectId) -> bool:
        return id in self.live and self.live[id] is None
