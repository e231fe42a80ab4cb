"""A run may wait for minutes, and what is paused meanwhile must not be written."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from functools import lru_cache

from gitops.model import ObjectId
from gitops.project.steering import load_steering
from gitops.reconcile.changes import Hold, Policy
from gitops.reconcile.ledger import Ledger
from gitops.reconcile.target import Target
from gitops.structs import replace


def paused_since(ledger: Ledger, target: Target, cluster: str) -> Callable[[ObjectId], Hold | None]:
    """It reads the pauses at most once a second."""
    began, guard = time.monotonic(), threading.Lock()
    instances = {change.id: ledger.desired.by_key[change.instance] for change in ledger.plan.changes}

    @lru_cache(1)
    def policy_in(second: int) -> Policy:
        if not second:
            return ledger.policy
        project = ledger.policy.project
        return replace(ledger.policy, paused=load_steering(target, project).holds(project, cluster))

    def held(id: ObjectId) -> Hold | None:
        with guard:
            policy = policy_in(int(time.monotonic() - began))
        return policy.pause_of(id, instances[id].lineage) if policy.paused and id in instances else None

    return held
