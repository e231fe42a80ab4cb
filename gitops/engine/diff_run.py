"""`diff` on one cluster."""

from __future__ import annotations

from functools import partial

from gitops.core.reasons import WarningReason
from gitops.core.structs import replace
from gitops.core.threads import Job
from gitops.engine.cycle import Cycle
from gitops.engine.pipeline import Mode, Prefetched, reconcile
from gitops.engine.plan_checks import checked, load_store
from gitops.engine.rollout.pins import render_pinned
from gitops.inventory.updates import PlanContext
from gitops.model import ASSET, Notice
from gitops.project import provenance
from gitops.project.inventory_store import InventoryStore

_PREFETCH_FROM = 200  # Objects.


class Prefetch:
    """Lists the inventory's objects while the source is still being parsed.

    Only a diff does this. An apply should read the cluster as late as it can.
    """

    def __init__(self, cycle: Cycle) -> None:
        self._cycle = cycle
        self.store = Job("inventory", self._load_store)
        self.live = Job("prefetch", self._read_objects)

    def _load_store(self) -> InventoryStore:
        self._cycle.target.kinds()
        store = self._cycle.load_store()
        self._entries = store.inventories.entries
        return store

    def _read_objects(self) -> Prefetched:
        self.store.result()
        wanted = {
            id: entry.api_version
            for id, (inventory, entry) in self._entries.items()
            if not (entry.account or inventory.policy.account) and id.group_kind != ASSET
        }
        return self._cycle.target.read_metadata(wanted) if len(wanted) >= _PREFETCH_FROM else {}


def diff(cycle: Cycle, prefetch: Prefetch | None = None) -> PlanContext:
    store = load_store(cycle, prefetch.store.result if prefetch else partial(cycle.load_store, for_update=True))
    desired = render_pinned(cycle, store, is_applying=False)
    check, live = partial(checked, cycle, store), prefetch.live.result() if prefetch else None
    context = reconcile(cycle, store, desired, Mode.DIFF, plan_filter=check, prefetched=live).context
    warnings = list(context.plan.warnings)
    if store.overrides.pin:
        warnings.insert(0, Notice(WarningReason.PINNED, str(store.overrides.pin)))
    if refusal := provenance.older_commit(cycle.project, context):
        warnings.append(Notice(refusal.reason, str(refusal)))
    return replace(context, plan=replace(context.plan, warnings=cycle.project.located(warnings)))
