"""Answers the planner's questions about one comparison, from the settings of the deployer that has each object."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from msgspec import Struct

from gitops.core.reasons import HoldReason
from gitops.model import Document, InstanceKey, ObjectId
from gitops.readers.pruning import Pruning
from gitops.reconcile.changes import Change, Hold
from gitops.reconcile.desired import Desired


class DeployerRules(Struct, frozen=True):
    pruning: Mapping[InstanceKey, Pruning]
    base: Desired

    def deletes(self, id: ObjectId) -> bool:
        _, manifest, location = self.base.graph.resources[id]
        return self._of(self.base.instance_of[id].key).deletes(Document(manifest, location))

    @property
    def reinstalled(self) -> Iterator[ObjectId]:
        for instance in self.base.instances:
            if self._of(instance.key).reinstall:
                yield from (resource.id for resource in instance.resources if self.deletes(resource.id))

    def hold_for(self, change: Change) -> Hold | None:
        assert change.write is not None
        pruning, manifest = self._of(change.instance), change.write.manifest
        if change.location and pruning.skips_upgrade(Document(manifest, change.location)):
            return Hold(HoldReason.HANDS_OFF, "upgrade.crds is Skip, so Flux leaves it as it is.")
        if change.immutable and not (pruning.replaces(manifest) or pruning.skips(manifest)):
            fields, tool = ", ".join(change.immutable), pruning.tool.value
            message = f"{fields} cannot change on a live object, so {tool} will fail to apply it."
            return Hold(HoldReason.REPLACE_NOT_ALLOWED, message, pruning.how_to_replace, is_failure=True)
        return None

    def _of(self, key: InstanceKey) -> Pruning:
        return self.pruning.get(key, Pruning())
