"""What `diff` and `apply` do around a plan: they refuse one that cannot work, and say what waits."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from gitops.core.reasons import WARNINGS, HoldReason, WarningReason
from gitops.core.structs import replace
from gitops.engine.cycle import Cycle, count_skipped
from gitops.errors import TargetError
from gitops.events import Remark
from gitops.inventory.updates import PlanContext
from gitops.model import InstanceKey, Notice
from gitops.project.inventory_store import InventoryStore
from gitops.reconcile.plan.planner import missing_dependencies

NO_MANIFESTS = "The source has no manifests."


def load_store(cycle: Cycle, load: Callable[[], InventoryStore], refresh_kinds: bool = False) -> InventoryStore:
    """If the target is unreachable and the source has errors too, the source's errors are reported."""
    try:
        cycle.target.kinds(refresh=refresh_kinds)
        return load()
    except TargetError:
        cycle.project.refuse(cycle.input_problems())
        raise


def checked(cycle: Cycle, store: InventoryStore, context: PlanContext, is_quiet: bool = False) -> PlanContext:
    """Raises for a missing dependency."""
    if not cycle.destroying:
        cycle.project.refuse(missing_dependencies(context.desired, context.observed))
        if not is_quiet and cycle.cluster_ref.is_home:
            count_skipped(context.plan.skipped_files, cycle.listener)
            if context.desired.by_key[InstanceKey()].is_empty:
                cycle.listener(Remark(NO_MANIFESTS))
    warnings = [*_waiting(cycle, store, context), *context.plan.warnings]
    return replace(context, plan=replace(context.plan, warnings=warnings))


def _waiting(cycle: Cycle, store: InventoryStore, context: PlanContext) -> Iterator[Notice]:
    now = cycle.clock.now()
    for pause in store.overrides.active(now):
        yield Notice(HoldReason.PAUSED, f"{'it' if pause.id else pause.title} is {pause}", pause.id)
    for instance in context.chosen:
        if instance.is_rolled_back_by_hand:
            yield Notice(WarningReason.PINNED, f"{instance.key.title}: {instance.pin}")
        if instance.pin or instance.key in context.policy.gates:
            for note in context.rollout_notes(instance, now):
                if note.state in WARNINGS:
                    yield Notice(note.state, f"{instance.key.title}: {note.message}")
    for change in filter(context.stays_drifted, context.plan.changes):
        message = f"{change.drift or 'it has drifted'}. Self-healing is off, so it is repaired only with --self-heal"
        yield Notice(WarningReason.DRIFT, message, change.id, change.location)
