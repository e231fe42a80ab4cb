"""What else goes when an object is deleted: a Namespace's contents, a CRD's objects, and whatever loses its owners."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Mapping

from gitops.model import CRD, NAMESPACE, ObjectId
from gitops.reconcile.object_meta import ObjectMeta
from gitops.reconcile.schema.kinds import Kinds


class Cascades:
    """For the objects of one cluster."""

    def __init__(
        self, objects: Iterable[ObjectMeta], kinds: Kinds, owners_after: Mapping[ObjectId, tuple[str, ...]]
    ) -> None:
        """Deletes run after applies, so `owners_after` gives the owners of the objects that the plan updates."""
        self._owners: dict[str, tuple[str, ...]] = {}
        self._children: dict[str, list[ObjectMeta]] = {}
        self._contents: dict[tuple[str, str], list[ObjectMeta]] = {}
        self._informers: dict[ObjectId, list[ObjectMeta]] = {}
        for seen in objects:
            if seen.follows:
                self._informers.setdefault(seen.follows, []).append(seen)
            if seen.uid in self._owners:
                continue
            self._owners[seen.uid] = owners_after.get(seen.id, seen.owners)
            for owner in self._owners[seen.uid]:
                self._children.setdefault(owner, []).append(seen)
            self._contents.setdefault((NAMESPACE[1], seen.id.namespace), []).append(seen)
            if kind := kinds.known.get(seen.id.group_kind):
                self._contents.setdefault((CRD[1], kind.crd_id().name), []).append(seen)

    def reach(self, root: ObjectMeta, also_going: frozenset[str]) -> list[ObjectMeta]:
        """An object with several owners goes with the last, so `also_going` has the UIDs of the other deletes."""
        going, reached, pending = {root.uid}, [], deque([root])
        while pending:
            parent = pending.popleft()
            is_container = parent.id.group_kind in (NAMESPACE, CRD)
            contents = self._contents.get((parent.id.kind, parent.id.name), []) if is_container else []
            orphans = [
                child
                for child in self._children.get(parent.uid, ())
                if all(uid in going or uid in also_going for uid in self._owners[child.uid])
            ]
            for seen in (*contents, *orphans, *self._informers.get(parent.id, ())):
                if seen.uid not in going:
                    going.add(seen.uid)
                    reached.append(seen)
                    pending.append(seen)
        return reached
