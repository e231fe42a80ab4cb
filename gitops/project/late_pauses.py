"""A run may wait for minutes, and what is paused meanwhile must not be written."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

from gitops.core.structs import replace
from gitops.inventory.overrides import load_overrides
from gitops.inventory.updates import PlanContext
from gitops.model import ObjectId
from gitops.reconcile.changes import Hold
from gitops.reconcile.target import Target

_EVERY = 1.0


def paused_since(context: PlanContext, target: Target, cluster: str) -> Callable[[ObjectId], Hold | None]:
    """It reads the pauses about once a second, and no write begins meanwhile."""
    guard, policy, due = threading.Lock(), context.policy, time.monotonic() + _EVERY
    instances = {change.id: context.desired.by_key[change.instance] for change in context.plan.changes}

    def held(id: ObjectId) -> Hold | None:
        nonlocal policy, due
        if time.monotonic() >= due:
            with guard:
                if (began := time.monotonic()) >= due:
                    policy = replace(
                        policy, paused=load_overrides(target, policy.project).holds(policy.project, cluster)
                    )
                    due = max(began + _EVERY, time.monotonic() + _EVERY / 2)
        return policy.pause_of(id, instances[id].lineage) if policy.paused and id in instances else None

    return held
