"""Keeps the target at one good revision, by cycles over just the objects that are due."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterable, Sequence

from gitops.core.structs import replace
from gitops.engine import Cycle
from gitops.errors import Problem, TargetError
from gitops.inventory.overrides import steering_id
from gitops.inventory.updates import Ledger
from gitops.model import InstanceKey, ObjectId
from gitops.project.inventory_store import Books
from gitops.reconcile.apply.scheduler import Pace
from gitops.reconcile.changes import Change, Outcome, Policy, Result
from gitops.reconcile.desired import Desired
from gitops.reconcile.health.app_status import APPLYING, DELETING, LATER, UNFINISHED, conditions_of
from gitops.reconcile.object_meta import Summary
from gitops.reconcile.plan.planner import missing_dependencies
from gitops.reconcile.plan.reinstall import reinstalls_of
from gitops.reconcile.reasons import PAUSED
from gitops.reconcile.target import Follower
from gitops.watch.event_recorder import Journal
from gitops.watch.inbox import Inbox
from gitops.watch.scope import Relations, scope_of
from gitops.watch.source_watchers import Feed
from gitops.watch.work_queue import Agenda

_STILLNESS, _LINGER = 2.0, 10.0
_SETTLING = Outcome("skipped", "deletes wait until the files have been still", "Settling")


class Enforcer:
    def __init__(
        self, cycle: Cycle, desired: Desired, books: Books, feed: Feed, inbox: Inbox, journal: Journal, live: Follower
    ) -> None:
        self.cycle, self.desired, self.books = cycle, desired, books
        self._feed, self._inbox, self._journal, self._live = feed, inbox, journal, live
        self.agenda = Agenda()
        self._relations = Relations(desired)
        self.undone: dict[ObjectId, Outcome] = {}
        self._instance_of: dict[ObjectId, InstanceKey] = {}  # For what is undone.
        self._waiting_since: dict[ObjectId, float] = {}
        self._known: dict[ObjectId, str] = {}
        self._followed: frozenset[ObjectId] = frozenset()
        self._basis: object = None  # What `_followed` was worked out from.
        self._retry_after_next, self._is_new = False, True
        self._planned_with: object = None  # What the other clusters had to say to the last cycle.
        self._changed_at = self._read_at = self._asked_at = time.monotonic()
        self.steering_id = steering_id(cycle.destination.project_name, cycle.project.record_namespace)
        inbox.known = self._known

    def accept(self, cycle: Cycle, desired: Desired) -> bool:
        """Moves on to a revision that was expanded from the present one. True if it needs a cycle over everything."""
        is_rearranged = cycle.project.config != self.cycle.project.config or _apps(desired) != _apps(self.desired)
        if len(desired.instances) > 1:
            homes = self.desired.instance_of
            moved = (id for id, home in desired.instance_of.items() if id in homes and homes[id].key != home.key)
            self.agenda.add(moved, time.monotonic())
        old, graph, now = self.desired.graph, desired.graph, time.monotonic()
        is_new_commit = cycle.project.source.commit != self.cycle.project.source.commit
        self.cycle, self.desired = cycle, desired
        removed = old.resources.keys() - graph.resources.keys() if graph.needs is not old.needs else set()
        if (
            graph.needs is not old.needs
            or not desired.inputs <= self._relations.followed
            or any(graph.references[id] != old.references[id] for id in graph.changed)
        ):
            self._relations = Relations(desired)
        self._read_at = now
        self.agenda.add((id for id, outcome in self.undone.items() if outcome is _SETTLING), now)
        if graph.changed or removed or is_new_commit:
            self.agenda.start_afresh([*graph.changed, *removed])
            self._waiting_since.clear()
            self.agenda.add([*graph.changed, *removed], now)
            # Retries come in a cycle of their own, so that no old trouble slows the commit.
            self._retry_after_next, self._is_new, self._changed_at = True, True, now
        return is_rearranged

    @property
    def held(self) -> dict[InstanceKey, str]:
        """The instances that wait for another cluster or are paused, and why."""
        return {self._instance_of[id]: one.reason for id, one in self.undone.items() if one.reason in (*LATER, PAUSED)}

    @property
    def has_news_from_outside(self) -> bool:
        is_waiting = self.held or any(
            one.is_removed and self.books.records.by_instance[one.key].stays for one in self.desired.instances
        )
        return bool(is_waiting) and self._planned_with != self._restraints(self.cycle.policy)

    @property
    def reread_at(self) -> float:
        """Files on disk have to be read once more, and still load, after they have been still."""
        is_needed = self._asked_at < self._still_at and any(one is _SETTLING for one in self.undone.values())
        return self._still_at if is_needed else float("inf")

    def rereading(self) -> None:
        self._asked_at = time.monotonic()

    @property
    def _still_at(self) -> float:
        is_on_disk = self.cycle.project.source.is_on_disk
        return max(self._feed.last_event, self._changed_at) + _STILLNESS if is_on_disk else 0

    def run(self, due: Iterable[ObjectId] | None, refresh: bool = False) -> None:
        """None is everything. A TargetError leaves all that was due on the agenda."""
        if due is not None and not (due := set(due)):
            return self._schedule_retries()
        try:
            ledger = self.plan(due, refresh)
            # Whoever has just paused something may edit it at once, before any watch has told of the pause.
            if any(not change.hold for change in ledger.plan.changes) and self.books.reread_steering():
                ledger = self.plan(due, refresh)
            ledger, aside = self._set_aside(ledger)
            working = {one.instance for one in ledger.plan.changes if not (one.hold or ledger.is_drift(one))}
            if working and (self._is_new or not working.isdisjoint(self.held)):
                self.tell_status((), self.cycle.project.source.commit, working)
            self._is_new = False
            options, inbox = self.cycle.project.options, self._inbox
            pace = Pace(options.jobs, options.timeout, options.wait, inbox.stop, inbox.urgent, self._waiting_since)
            inbox.busy = {change.id for change in ledger.plan.changes}
            result = self.cycle.execute(ledger, self.books, pace)
            self._take_stock(ledger, result, aside)
            if stopped := [error for error in result.errors if error.id is None and error.reason != "Interrupted"]:
                raise TargetError(stopped[0].message)
        except TargetError:
            self.agenda.add(due or (), time.monotonic())
            raise
        finally:
            self._inbox.busy = ()
        self._follow()
        return self._schedule_retries()

    def plan(self, due: Iterable[ObjectId] | None, refresh: bool = False) -> Ledger:
        scope, policy = None, replace(self.cycle.policy, refresh=refresh)
        # A reinstall is planned whole, and what another cluster has let go is looked at again.
        is_whole = reinstalls_of(self.desired, self.books.records) or self.has_news_from_outside
        self._planned_with = self._restraints(policy)
        if due is not None and not is_whole:
            due, graph = set(due), self.desired.graph
            has_strays = not all(map(graph.resources.__contains__, due))
            unwanted = {entry.id for _, _, entry in self.books.records.unwanted(self.desired)} if has_strays else set()
            scope = scope_of(due, graph, self._relations, self.undone, unwanted)
        self._follow()
        return self.cycle.plan(replace(self.desired, scope=scope), self.books, policy)

    def tell_status(self, problems: Sequence[Problem], commit: str, working: Collection[InstanceKey] = ()) -> None:
        """`problems` are those of a newer revision, or of fetching one."""
        undone: dict[InstanceKey, dict[ObjectId, Outcome]] = {}
        for id, outcome in self.undone.items():
            undone.setdefault(self._instance_of[id], {})[id] = outcome
        conditions, policy = {}, self.cycle.policy
        roots = [InstanceKey()] if self.cycle.site.is_home else []
        for instance in self.desired.instances:
            key, record = instance.key, self.books.records.by_instance[instance.key]
            is_idle = instance.state == "suspended" or not policy.chooses(key.cluster, instance.lineage)
            if (key.app and is_idle) or (instance.is_removed and not record.is_stored) or not (key.app or roots):
                continue
            is_working = key in working or (bool(working) and not key.app)
            found = APPLYING if is_working else conditions_of(undone.get(key, {}), [*instance.problems, *problems])
            is_leaving = instance.is_removed or (instance.is_empty and record.entries and found == APPLYING)
            conditions[key] = (*found, DELETING) if is_leaving else found
        self.books.note(conditions, commit, {*roots, *working}, self.cycle.outside().standings)
        for key in conditions:
            self._journal.status(self.books.records.by_instance[key])

    def _restraints(self, policy: Policy) -> object:
        return policy.waiting, policy.pinned, self.books.steering.active

    def _set_aside(self, ledger: Ledger) -> tuple[Ledger, dict[ObjectId, Outcome | None]]:
        """Takes out of the plan what is not to be done now. With None, that is no trouble."""
        now, aside = time.monotonic(), dict[ObjectId, Outcome | None]()
        lacking = {problem.id: problem for problem in missing_dependencies(ledger.desired, ledger.observed)}
        for change in ledger.plan.changes:
            id = change.id
            if id in lacking:
                aside[id] = Outcome("failed", lacking[id].message, lacking[id].reason)
            elif (_is_removal(change) or change.verb in ("release", "replace")) and self._read_at < self._still_at:
                aside[id] = _SETTLING
            elif ledger.is_drift(change) and not self.cycle.project.options.self_heal:
                aside[id] = None
                self._journal.drift(change, is_repaired=False)
            elif ledger.is_drift(change) and self.agenda.is_backing_off(id, now):
                aside[id] = None
                self.agenda.sighted(id, now)
        if any(aside.values()):
            deletes = (change.id for change in ledger.plan.changes if _is_removal(change) and not change.hold)
            aside = dict.fromkeys(deletes, next(filter(None, aside.values()))) | aside
        return replace(ledger, plan=ledger.plan.without(aside)) if aside else ledger, aside

    def _take_stock(self, ledger: Ledger, result: Result, aside: dict[ObjectId, Outcome | None]) -> None:
        now, scope, journal = time.monotonic(), ledger.desired.scope, self._journal
        was_undone = set(self.undone)
        self.undone = {id: one for id, one in self.undone.items() if scope is not None and id not in scope}
        outcomes = {**result.outcomes, **{id: one for id, one in aside.items() if one}}
        outcomes |= {id: Outcome("skipped", "it is not healthy yet", "Preempted") for id in result.unwatched}
        for error in result.errors:
            if error.id and (error.id not in outcomes or outcomes[error.id].result == "done"):
                outcomes[error.id] = Outcome("failed", error.message, error.reason)
                journal.problems(str(error.id), [error])
        self._note_fingerprints(ledger, result)
        self._report(ledger, result, now)
        for id, outcome in outcomes.items():
            if outcome.result == "done":
                continue
            self.undone[id] = outcome
            holder = ledger.desired.instance_of.get(id) or ledger.records.entries.get(id, (self.books.root,))[0]
            self._instance_of[id] = holder.key
            if outcome.reason in UNFINISHED:
                self.agenda.add([] if outcome is _SETTLING else [id], now)
            elif outcome.result == "failed" or outcome.reason in ("Unreadable", "CascadeUnknown"):
                self.agenda.failed(id, now)
        self.agenda.add(ledger.plan.lingering, now + min(self.cycle.project.options.interval, _LINGER))
        for asset in (one for one in ledger.desired.instances if one.recheck is not None):
            looked_at = (id for id, _, _ in asset.resources if id not in self.undone and (scope is None or id in scope))
            self.agenda.add(looked_at, now + (asset.recheck or self.cycle.project.options.interval))
        settled = was_undone - self.undone.keys()
        for id in settled:
            self.agenda.succeeded(id)
            journal.is_news(id, None)
            del self._instance_of[id]
        if settled:
            waiting = (id for id, one in self.undone.items() if one.reason in ("Skipped", "Blocked"))
            self.agenda.add((id for id in waiting if scope is not None and id not in scope), now)

    def _report(self, ledger: Ledger, result: Result, now: float) -> None:
        for notice in result.plan.warnings:
            self._journal.warning(notice)
        for change in ledger.plan.changes:
            if (outcome := result.outcomes[change.id]).result == "done":
                self._journal.remember(change)
            if outcome.result == "done" and ledger.is_drift(change):
                pause = self.agenda.repaired(change.id, [(field.path, field.old) for field in change.fields], now)
                self._journal.drift(change, is_repaired=True, pause=pause)
            else:
                self._journal.outcome(change, outcome)

    def _note_fingerprints(self, ledger: Ledger, result: Result) -> None:
        followed = self._followed
        for id, seen in ledger.observed.live.items():
            if id in ledger.desired.graph.resources and (ledger.desired.scope is None or id in ledger.desired.scope):
                self._known[id] = seen.fingerprint if isinstance(seen, Summary) else ""
                if id not in ledger.plan.deferred and id not in result.outcomes:
                    self._journal.is_news(("drift", id), None)
        self._known |= {id: outcome.live.fingerprint for id, outcome in result.outcomes.items() if outcome.live}
        if len(self._known) > len(followed):
            for id in self._known.keys() - followed:
                del self._known[id]

    def sighted(self, id: ObjectId, fingerprint: str) -> None:
        if id in self._followed:
            self._known[id] = fingerprint
            if id != self.steering_id:
                self.agenda.sighted(id, time.monotonic())

    def _follow(self) -> None:
        """What is held may be deleted by hand, and is then held no more."""
        wanted = self._relations.followed
        if (basis := (wanted, {id for id in self.undone if id not in wanted})) != self._basis:
            self._basis, self._followed = basis, wanted.union(basis[1], [self.steering_id])
        self._live.follow(self._followed)

    def _schedule_retries(self) -> None:
        if self._retry_after_next:
            self._retry_after_next = False
            self.agenda.add(self.undone, time.monotonic())


def _is_removal(change: Change) -> bool:
    return change.verb == "delete" or (change.hook is not None and change.hook.occasion == "delete")


def _apps(desired: Desired) -> object:
    return [
        (
            one.key,
            one.state,
            one.is_removed,
            one.doubt,
            one.path,
            one.creates_namespace,
            one.groups,
            one.installation,
            one.package,
        )
        for one in desired.instances
    ]
