"""Lets a rollout reach a cluster once the clusters of the earlier steps run this revision and are healthy.

That state is read from the clusters themselves, so it survives a restart and is the same for every shard.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec import Struct, field

from gitops.apps.expansion import is_extra
from gitops.core.structs import replace
from gitops.core.wording import listed
from gitops.engine.cycle import Cycle
from gitops.engine.pipeline import Mode, reconcile
from gitops.engine.registry import Reassignment
from gitops.errors import GitopsError
from gitops.model import InstanceKey
from gitops.reconcile.desired import Desired
from gitops.reconcile.health.app_status import WAITING
from gitops.reconcile.rollout.gates import RolloutState, digest_of
from gitops.reconcile.rollout.progress import State
from gitops.reconcile.target import Unreadable

_SHORTEST_INTERVAL, _LONGEST_INTERVAL = 0.2, 10.0


class _Verdict(NamedTuple):
    problem: str  # Empty if the instance runs this revision and is healthy.
    is_permanent: bool = False  # A single `apply` does not wait for it to change.
    is_expected: bool = False  # Nothing is wrong.
    until: datetime | None = None  # When it is known to end.


class _Check(Struct):
    since: float = field(default_factory=time.monotonic)
    verdict: _Verdict | None = None
    next_at: float = 0


class Rollouts:
    def __init__(self, steps: Mapping[str, Mapping[str, int]], connect: Callable[[str], Cycle]) -> None:
        """`steps` has the step number of each cluster, by App."""
        self.steps, self._connect = steps, connect
        self._checks: dict[InstanceKey, _Check] = {}
        self._mutex = threading.Lock()

    def waiting(self, clusters: Collection[str]) -> dict[InstanceKey, str]:
        """The instances on these clusters whose step has not been reached, each with the reason."""
        keys = (InstanceKey(app, name) for app, steps in self.steps.items() for name in clusters if name in steps)
        return {key: self._reason(key, blockers) for key in keys if (blockers := self.blockers(key))}

    def blockers(self, key: InstanceKey) -> list[InstanceKey]:
        """The instances not yet known to be healthy, in the first earlier step that has any."""
        steps = self.steps[key.app]
        earlier = (InstanceKey(key.app, name) for name, step in steps.items() if step < steps[key.cluster])
        unproven = [other for other in earlier if self._verdict(other) != _Verdict("")]
        first = min((steps[other.cluster] for other in unproven), default=0)
        return [other for other in unproven if steps[other.cluster] == first]

    def has_stopped(self, key: InstanceKey, timeout: float) -> bool:
        if (verdict := self._verdict(key)) is None or not verdict.problem:
            return False
        return verdict.is_permanent or (not verdict.until and time.monotonic() - self._checks[key].since > timeout)

    def check(self, keys: Iterable[InstanceKey]) -> None:
        """Starts the checks that are due on other threads, so that a dead canary delays only its own rollout."""
        with self._mutex:
            for key in keys:
                if (check := self._checks.setdefault(key, _Check())).next_at <= time.monotonic():
                    check.next_at = float("inf")
                    threading.Thread(target=self._run_check, args=(key, check), name="rollout", daemon=True).start()

    def _verdict(self, key: InstanceKey) -> _Verdict | None:
        return check.verdict if (check := self._checks.get(key)) else None

    def _reason(self, key: InstanceKey, blockers: list[InstanceKey]) -> str:
        verdicts = ((blocker, verdict) for blocker in blockers if (verdict := self._verdict(blocker)))
        if worst := max(verdicts, key=lambda pair: pair[1].is_permanent, default=None):
            verb = "waits" if worst[1].is_expected else "has stopped"
            return f"the rollout of {key.app} {verb} at {worst[0].cluster}: {worst[1].problem}"
        return f"the rollout of {key.app} reaches {listed([blocker.cluster for blocker in blockers], 3)} first."

    def _run_check(self, key: InstanceKey, check: _Check) -> None:
        verdict = _Verdict("it could not be checked", True)
        try:
            verdict = _verdict_of(self._connect(key.cluster), key)
        except GitopsError as error:
            verdict = _Verdict(str(error), True)
        except Reassignment:
            verdict = _Verdict("its cluster has only just been identified")
        finally:
            check.verdict, now = verdict, time.monotonic()
            check.next_at = now + min(max((now - check.since) / 5, _SHORTEST_INTERVAL), _LONGEST_INTERVAL)
            if verdict.until:
                check.next_at = min(check.next_at, now + (verdict.until - datetime.now(UTC)).total_seconds())


def rollouts_of(desired: Desired, key: InstanceKey) -> list[InstanceKey]:
    """An instance follows its own rollout and those of its groups."""
    return [InstanceKey(name, key.cluster) for name in desired.by_key[key].lineage] if key in desired.by_key else []


def _verdict_of(cycle: Cycle, key: InstanceKey) -> _Verdict:
    store, policy = cycle.load_store(), replace(cycle.policy, only=(key,), waiting={}, refresh=False)
    context = reconcile(cycle, store, cycle.render(store), Mode.PLAN, policy=policy).context
    # Extras are added by a cluster's owners, who must not be able to stop the whole fleet.
    instances = [instance for instance in context.chosen if not is_extra(instance.lineage)]
    if unrendered := next((instance for instance in instances if instance.state != "rendered"), None):
        return _Verdict(f"{unrendered.key.title} is {unrendered.state}", True)
    for instance in instances:
        if notes := context.rollout_notes(instance):
            is_soaking = notes[0].state == RolloutState.SOAKING
            is_permanent = not is_soaking and notes[0].state != RolloutState.PROGRESSING
            return _Verdict(
                f"{instance.key.app}: {notes[0].message}", is_permanent, notes[0].state in WAITING, notes[0].until
            )
    changes = (change for instance in instances for change in context.changes_of.get(instance.key, ()))
    if change := next((change for change in changes if change.write or not change.hold), None):
        return _Verdict(f"{change.id} is not at this revision", True)
    for instance in (instance for instance in instances if instance.controls.soak):
        progress = context.inventories.by_instance[instance.key].progress
        is_current = progress and progress.current.digest == digest_of(
            instance, context.inventories.by_instance[instance.key]
        )
        if not (progress and is_current and progress.state in (State.SOAKING, State.HEALTHY)):
            return _Verdict(f"{instance.key.app} has not begun its soak time", is_expected=True)
    resources = (resource for instance in instances if not instance.key.is_asset for resource in instance.resources)
    wanted = {id: manifest["apiVersion"] for id, manifest, _ in resources if id not in context.desired.hooks}
    verdicts = []
    for id, live in cycle.target.read(wanted).items():
        if isinstance(live, Unreadable):
            verdicts.append(_Verdict(f"{id} cannot be read: {live.why}"))
        elif live and (health := cycle.target.health(live)).status not in ("Healthy", "Suspended"):
            verdicts.append(_Verdict(f"{id} is {health.status}: {health.message}", health.final))
    return max(verdicts, key=lambda verdict: verdict.is_permanent, default=_Verdict(""))
