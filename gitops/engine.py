"""One cycle: load, expand, observe, plan, execute, record. `diff` stops after the plan."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace

import msgspec

from gitops.errors import GitopsError, OlderCommitError, Problem, TargetError
from gitops.events import Began, Listener, Remark
from gitops.model import Instance, InstanceKey, Notice, Origin, Resource
from gitops.project import provenance
from gitops.project.destination import Destination, flags_name_a_cluster, open_cluster, open_destination
from gitops.project.project import Project
from gitops.reconcile.changes import Outcome, Policy, Result
from gitops.reconcile.desired import Desired, Records
from gitops.reconcile.execute import Pace, execute
from gitops.reconcile.graph import Graph
from gitops.reconcile.impact.assess import assess
from gitops.reconcile.kinds import builtin_kinds
from gitops.reconcile.ledger import Ledger
from gitops.reconcile.observe import Observed, observe
from gitops.reconcile.plan import missing_dependencies, plan
from gitops.reconcile.record import Condition, Record
from gitops.reconcile.resolve import misspelt_since
from gitops.reconcile.target import Target

_NO_CLUSTER = "No cluster was changed. To use one, pass --context NAME or --cluster, with --project NAME."


def render(project: Project, listener: Listener) -> tuple[list[Resource], list[Notice]]:
    """Asks a cluster for its kinds only if a flag names one, so that it works with no credentials."""
    if flags_name_a_cluster(project):
        with closing(open_cluster(project, threading.Event())) as target:
            listener(Began(project.source.description, f"the kinds of {target.description}"))
            kinds = target.kinds()
    else:
        listener(Began(project.source.description, "none"))
        kinds = builtin_kinds()
    desired, problems = project.desired(kinds, Origin("", project.namespace))
    project.refuse(problems)
    count_skipped(project, listener)
    return list(desired.graph.resources.values()), project.scan.warnings


@contextmanager
def open_cycle(
    project: Project, listener: Listener, stop: threading.Event, destroying: bool = False
) -> Iterator[Cycle]:
    destination = open_destination(project, stop)
    with closing(destination.target):
        listener(
            Began(project.source.description, f"{destination.target.description}, project {destination.project_name}")
        )
        yield Cycle(project, destination, listener, stop, destroying)
    if destination.is_default:
        listener(Remark(_NO_CLUSTER, closing=True))


@dataclass(frozen=True)
class Cycle:
    project: Project
    destination: Destination
    listener: Listener
    stop: threading.Event
    destroying: bool = False

    @property
    def targets(self) -> Mapping[str, Target]:
        return {"": self.destination.target}

    def diff(self) -> Ledger:
        ledger = self._plan(is_applying=False)
        warnings = [*ledger.plan.warnings, *assess(self.targets, ledger.desired, ledger.observed, ledger.plan)]
        if refusal := self._older_commit(ledger):
            warnings.append(Notice(refusal.reason, str(refusal)))
        return replace(ledger, plan=replace(ledger.plan, warnings=self.project.located(warnings)))

    def apply(self, vet: Callable[[Ledger], Ledger] = lambda ledger: ledger) -> Result:
        """The lock is itself a write, so it is taken only when there is something to write, or to wait for.

        `vet` sees each plan before anything is written, and may narrow it or raise.
        """
        target, name = self.destination.target, self.destination.project_name
        lock = target.lock(name)
        try:
            if is_locked := not self._input_problems() and lock.is_held():
                self.listener(Remark("Another run has the lock. Waiting to see whether it is alive."))
                lock.acquire()
            ledger = vet(self._plan(is_applying=True))
            if not is_locked and self._must_write(ledger):
                is_outdated = lock.acquire()
                stored = [record for record in ledger.records.by_instance.values() if record.entries]
                if target.load_records(name) != stored or is_outdated:
                    ledger = vet(self._plan(is_applying=True, again=True))
            return self._execute(ledger)
        finally:
            lock.release()

    def _input_problems(self) -> list[Problem]:
        return [] if self.destroying else self.project.scan.problems

    def _plan(self, is_applying: bool, again: bool = False) -> Ledger:
        project, target, policy = self.project, self.destination.target, self._policy()
        try:
            kinds = target.kinds(afresh=again)
            records = self._records()
        except TargetError:
            project.refuse(self._input_problems())
            raise
        root = records.by_instance[InstanceKey()]
        origin = provenance.origin_of(
            project, self.destination.state_file, root if root.entries or is_applying else None
        )
        if self.destroying:
            desired = Desired([Instance(InstanceKey(), origin, ())], Graph({}, {}), kinds)
        else:
            desired, problems = project.desired(kinds, origin)
            resources = list(desired.graph.resources.values())
            if problems := problems + misspelt_since(resources, records.entries, desired.kinds):
                project.refuse([*problems, *self._unknown_dependencies(desired, problems)])
        observed = observe(self.targets, desired, records, policy, check_creates=not is_applying)
        if not self.destroying:
            project.refuse(missing_dependencies(desired, observed))
        planned = plan(desired, records, observed, policy)
        if not self.destroying:
            planned = replace(
                planned, warnings=[*project.scan.warnings, *planned.warnings], skipped_files=project.scan.skipped
            )
            if not again:
                count_skipped(project, self.listener)
        ledger = Ledger(desired, records, observed, planned, policy)
        if is_applying and (refusal := self._older_commit(ledger)):
            raise refusal
        return ledger

    def _unknown_dependencies(self, desired: Desired, problems: list[Problem]) -> list[Problem]:
        """Reported with the other errors, unless those may hide the very objects that are missing."""
        if any(problem.reason not in ("Duplicate", "Cycle", "InvalidDependency") for problem in problems):
            return []
        live = self.destination.target.summaries({edge.target: "" for _, edge in desired.graph.outside()})
        return list(missing_dependencies(desired, Observed(live)))

    def _records(self) -> Records:
        target, name = self.destination.target, self.destination.project_name
        stored = {record.key: record for record in target.load_records(name)}
        root = stored.setdefault(InstanceKey(), Record(project=name, salt=os.urandom(16).hex()))
        if root.identities or self.destination.cluster_id:
            pinned, adopt = self.destination.cluster_id, self.project.options.adopt
            provenance.check_cluster(root, target.identities(), pinned, target.description, adopt)
        return Records(stored)

    def _policy(self) -> Policy:
        namespace = "" if self.destination.state_file else self.project.record_namespace
        return self.project.policy(self.destination.project_name, namespace, self.destroying)

    def _older_commit(self, ledger: Ledger) -> GitopsError | None:
        source, recorded = self.project.source, ledger.records.by_instance[InstanceKey()].revision
        if self.project.options.allow_older or not ledger.plan.changes or not provenance.is_older(source, recorded):
            return None
        return OlderCommitError(
            f"Commit {source.commit[:7]} is older than {recorded.commit[:7] or 'the one'}, which was applied last.\n"
            "Pull first. To go back on purpose, pass --allow-older."
        )

    def _must_write(self, ledger: Ledger) -> bool:
        if any(not change.hold for change in ledger.plan.changes) or not ledger.is_settled():
            return True
        root = ledger.records.by_instance[InstanceKey()]
        return ledger.policy.adopt and provenance.is_other_cluster(root, self.destination.target.identities())

    def _execute(self, ledger: Ledger) -> Result:
        options, must_write = self.project.options, self._must_write(ledger)
        if must_write:
            for record in ledger.widened():
                if _promises(record) - _promises(ledger.records.by_instance[record.key]):
                    self._save(record, ledger, Condition("Ready", False, "Applying"))
        pace = Pace(options.jobs, options.timeout, options.wait, self.stop)
        result = execute(self.targets, ledger.desired, ledger.observed, ledger.plan, ledger.policy, pace, self.listener)
        if must_write:
            reasons = [error.reason for error in result.errors] + [
                o.reason for o in result.outcomes.values() if o.reason
            ]
            try:
                for record in ledger.concluded(result):
                    self._save(record, ledger, Condition("Ready", result.converged, next(iter(reasons), "Applied")))
            except TargetError as error:
                known = {problem.message for problem in result.errors}
                errors = [*result.errors, *(problem for problem in error.problems if problem.message not in known)]
                lost = {
                    id: Outcome("failed", str(error), error.reason)
                    for id, o in result.outcomes.items()
                    if o.result == "done"
                }
                return Result(result.plan, {**result.outcomes, **(lost if self.destination.state_file else {})}, errors)
        return result

    def _save(self, record: Record, ledger: Ledger, condition: Condition) -> None:
        target, source = self.targets[record.cluster], self.project.source
        identities = target.identities() if record.entries else {}
        if not provenance.is_other_cluster(record, identities):
            identities = {**record.identities, **identities}
        # Mending the record from an old checkout must not make that checkout the newest.
        revision = provenance.revision_of(source, record.revision) if ledger.plan.changes else record.revision
        record = msgspec.structs.replace(
            record, identities=dict(identities), revision=revision, conditions=(condition,)
        )
        target.save_record(record)


def _promises(record: Record) -> set[tuple[object, str]]:
    return {(entry.id, entry.uid) for entry in record.entries}


def count_skipped(project: Project, listener: Listener) -> None:
    if skipped := project.scan.skipped:
        files = "1 file that is not a manifest" if len(skipped) == 1 else f"{len(skipped)} files that are not manifests"
        listener(Remark(f"Skipped {files}: {', '.join(skipped[:3])}{', ...' if len(skipped) > 3 else ''}"))
