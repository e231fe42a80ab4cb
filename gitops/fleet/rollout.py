"""Lets a rollout reach a cluster once those of the earlier steps run this revision, and are healthy.

That is read from the clusters themselves, so it holds across restarts and between shards.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

from msgspec import Struct, field

from gitops.apps.rendered_app import is_extra
from gitops.core.structs import replace
from gitops.core.wording import listed
from gitops.engine import Cycle
from gitops.errors import GitopsError
from gitops.fleet.registry import Reassignment
from gitops.model import InstanceKey
from gitops.project.inventory_store import InventoryStore
from gitops.reconcile.desired import Desired
from gitops.reconcile.reasons import HoldReason
from gitops.reconcile.target import Unreadable

_SOONEST, _LATEST = 0.2, 10.0


class Verdict(NamedTuple):
    trouble: str  # Empty once it is through.
    is_final: bool = False  # Waiting alone will not mend it.


class _Look(Struct):
    since: float = field(default_factory=time.monotonic)
    verdict: Verdict | None = None
    next_at: float = 0


class Rollouts:
    def __init__(self, steps: Mapping[str, Mapping[str, int]], cycle_on: Callable[[str], Cycle]) -> None:
        self._steps, self._cycle_on = steps, cycle_on
        self._looks: dict[InstanceKey, _Look] = {}
        self._guard = threading.Lock()

    def waiting(self, clusters: Collection[str]) -> dict[InstanceKey, str]:
        """By App and cluster, why it is not their turn, as far as is known."""
        keys = (InstanceKey(app, name) for app, steps in self._steps.items() for name in clusters if name in steps)
        return {key: self._why(key, open_) for key in keys if (open_ := self.open_before(key))}

    def open_before(self, key: InstanceKey) -> list[InstanceKey]:
        """The instances of the first earlier step that is not known to be through."""
        steps = self._steps[key.app]
        earlier = [InstanceKey(key.app, name) for name, step in steps.items() if step < steps[key.cluster]]
        earlier = [instance_key for instance_key in earlier if self.verdict(instance_key) != Verdict("")]
        first = min((steps[instance_key.cluster] for instance_key in earlier), default=0)
        return [instance_key for instance_key in earlier if steps[instance_key.cluster] == first]

    def verdict(self, key: InstanceKey) -> Verdict | None:
        return look.verdict if (look := self._looks.get(key)) else None

    def age(self, key: InstanceKey) -> float:
        return time.monotonic() - look.since if (look := self._looks.get(key)) else 0

    def look_at(self, keys: Iterable[InstanceKey]) -> None:
        """On other threads, so that a dead canary holds up nothing but its rollout."""
        with self._guard:
            for key in keys:
                if (look := self._looks.setdefault(key, _Look())).next_at <= time.monotonic():
                    look.next_at = float("inf")
                    threading.Thread(target=self._look, args=(key, look), name="rollout", daemon=True).start()

    def _why(self, key: InstanceKey, open_: list[InstanceKey]) -> str:
        troubled = ((instance_key, verdict) for instance_key in open_ if (verdict := self.verdict(instance_key)))
        if worst := max(troubled, key=lambda pair: pair[1].is_final, default=None):
            return f"the rollout of {key.app} has stopped at {worst[0].cluster}: {worst[1].trouble}"
        return f"the rollout of {key.app} reaches {listed([instance_key.cluster for instance_key in open_], 3)} first."

    def _look(self, key: InstanceKey, look: _Look) -> None:
        verdict = Verdict("it could not be looked at", True)
        try:
            verdict = _judge(self._cycle_on(key.cluster), key)
        except GitopsError as error:
            verdict = Verdict(str(error), True)
        except Reassignment:
            verdict = Verdict("it has only just been reached")
        finally:
            look.verdict = verdict
            look.next_at = time.monotonic() + min(max(self.age(key) / 5, _SOONEST), _LATEST)


def awaited(desired: Desired, held: Mapping[InstanceKey, str], waiting: Collection[InstanceKey]) -> set[InstanceKey]:
    """The rollouts that have something to bring here. `held` has a reason for each instance with a held change."""
    lineages = (
        desired.by_key[key] for key, reason in held.items() if reason == HoldReason.ROLLOUT and key in desired.by_key
    )
    return {
        key
        for instance in lineages
        for name in instance.lineage
        if (key := InstanceKey(name, instance.key.cluster)) in waiting
    }


def _judge(cycle: Cycle, key: InstanceKey) -> Verdict:
    store = InventoryStore(cycle.destination, cycle.project.options.adopt, to_save=False)
    policy = replace(cycle.policy, only=(key,), waiting={}, refresh=False)
    context = cycle.plan(cycle.expand(store), store, policy)
    # What a cluster's owners add must not be able to stop the fleet.
    instances = [
        instance
        for instance in context.desired.instances
        if context.is_chosen(instance) and not is_extra(instance.lineage)
    ]
    if unrendered := next((instance for instance in instances if instance.state != "rendered"), None):
        return Verdict(f"{unrendered.key.title} is {unrendered.state}", True)
    changes = (change for instance in instances for change in context.changes_of.get(instance.key, ()))
    if change := next((change for change in changes if change.write or not change.hold), None):
        return Verdict(f"{change.id} is not at this revision", True)
    resources = (
        resource
        for instance in instances
        for resource in instance.resources
        if resource.id not in context.desired.hooks and not instance.key.is_asset
    )
    verdicts = []
    for id, live in cycle.target.read({id: manifest["apiVersion"] for id, manifest, _ in resources}).items():
        if isinstance(live, Unreadable):
            verdicts.append(Verdict(f"{id} cannot be read: {live.why}"))
        elif live and (health := cycle.target.health(live)).status not in ("Healthy", "Suspended"):
            verdicts.append(Verdict(f"{id} is {health.status}: {health.message}", health.final))
    return max(verdicts, key=lambda verdict: verdict.is_final, default=Verdict(""))
