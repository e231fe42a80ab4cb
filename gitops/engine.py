"""One cycle: load, expand, observe, plan, execute, record. `diff` stops after the plan, and `watch` runs many."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace

from gitops.errors import GitopsError, OlderCommitError, Problem, TargetError
from gitops.events import Began, Listener, Remark
from gitops.model import Instance, InstanceKey, Notice, Origin, Resource
from gitops.project import provenance
from gitops.project.books import Books
from gitops.project.destination import Destination, flags_name_a_cluster, open_cluster, open_destination
from gitops.project.project import Project
from gitops.reconcile.changes import Outcome, Policy, Result
from gitops.reconcile.desired import Desired
from gitops.reconcile.execute import execute
from gitops.reconcile.graph import Graph
from gitops.reconcile.impact.assess import assess
from gitops.reconcile.kinds import builtin_kinds
from gitops.reconcile.ledger import Ledger
from gitops.reconcile.observe import Observed, observe
from gitops.reconcile.plan import missing_dependencies, plan
from gitops.reconcile.resolve import misspelt_since
from gitops.reconcile.rollouts import with_stamps
from gitops.reconcile.scheduler import Pace
from gitops.reconcile.status import APPLYING, DELETING, conditions_of
from gitops.reconcile.target import Target

NO_CLUSTER = "No cluster was changed. To use one, pass --context NAME or --cluster, with --project NAME."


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
        listener(Began(project.source.description, destination.description))
        yield Cycle(project, destination, listener, stop, destroying)
    if destination.is_default:
        listener(Remark(NO_CLUSTER, closing=True))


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

    @property
    def policy(self) -> Policy:
        namespace = "" if self.destination.state_file else self.project.record_namespace
        return self.project.policy(self.destination.project_name, namespace, self.destroying)

    def diff(self) -> Ledger:
        _, ledger = self._from_scratch(is_applying=False)
        warnings = [*ledger.plan.warnings, *assess(self.targets, ledger.desired, ledger.observed, ledger.plan)]
        if refusal := self._older_commit(ledger):
            warnings.append(Notice(refusal.reason, str(refusal)))
        return replace(ledger, plan=replace(ledger.plan, warnings=self.project.located(warnings)))

    def apply(self, vet: Callable[[Ledger], Ledger] = lambda ledger: ledger) -> Result:
        """The lock is itself a write, so it is taken only when there is something to write, or to wait for.

        `vet` sees each plan before anything is written, and may narrow it or raise.
        """
        lock, options = self.destination.target.lock(self.destination.project_name), self.project.options
        try:
            if is_locked := not self._input_problems() and lock.is_held():
                self.listener(Remark("Another run has the lock. Waiting to see whether it is alive."))
                lock.acquire()
            books, ledger = self._from_scratch(is_applying=True)
            ledger = vet(ledger)
            if not is_locked and self.must_write(ledger) and (lock.acquire() or books.is_outdated()):
                books, ledger = self._from_scratch(is_applying=True, again=True)
                ledger = vet(ledger)
            result = self.execute(ledger, books, Pace(options.jobs, options.timeout, options.wait, self.stop))
            return self._conclude(result, ledger, books) if self.must_write(ledger) else result
        finally:
            lock.release()

    def expand(self, books: Books, is_applying: bool = True, earlier: Desired | None = None) -> Desired:
        """Raises InputError with all that is wrong in the source."""
        project, kinds = self.project, self.destination.target.kinds()
        known = books.root if books.root.entries or is_applying else None
        origin = provenance.origin_of(project, self.destination.state_file, known)
        if self.destroying:
            return Desired([Instance(InstanceKey(), origin, ())], Graph({}, {}), kinds)
        desired, problems = project.desired(kinds, origin, earlier)
        problems += misspelt_since(desired.graph.resources, books.records.entries, desired.kinds)
        # Other errors may hide the very objects that seem to be missing.
        if all(problem.reason in ("Duplicate", "Cycle", "InvalidDependency") for problem in problems):
            live = self.destination.target.summaries({edge.target: "" for _, edge in desired.graph.strays})
            problems += missing_dependencies(desired, Observed(live))
        project.refuse(problems)
        return desired

    def plan(self, desired: Desired, books: Books, policy: Policy, check_creates: bool = False) -> Ledger:
        books.open(instance.key for instance in desired.instances)
        desired = with_stamps(desired, self.targets, books.root.salt)
        observed = observe(self.targets, desired, books.records, policy, check_creates)
        return Ledger(desired, books.records, observed, plan(desired, books.records, observed, policy), policy)

    def must_write(self, ledger: Ledger) -> bool:
        if any(not change.hold for change in ledger.plan.changes) or not ledger.is_settled:
            return True
        root = ledger.records.by_instance[InstanceKey()]
        return ledger.policy.adopt and provenance.is_other_cluster(root, self.destination.target.identities())

    def execute(self, ledger: Ledger, books: Books, pace: Pace) -> Result:
        """Saves the records before it creates anything. What comes of the run is left in `books`, unsaved."""
        # Mending the record from an old checkout must not make that checkout the newest.
        if (must_write := self.must_write(ledger)) and ledger.plan.changes:
            books.revise(self.project.source)
        if must_write and (widened := ledger.widened()):
            books.put_entries(widened)
            for record in widened:
                books.note(record.key, APPLYING, self.project.source.commit)
            books.save()
        result = execute(self.targets, ledger.desired, ledger.observed, ledger.plan, ledger.policy, pace, self.listener)
        if must_write:
            books.put_entries(ledger.concluded(result))
        return result

    def _input_problems(self) -> list[Problem]:
        return [] if self.destroying else self.project.scan.problems

    def _from_scratch(self, is_applying: bool, again: bool = False) -> tuple[Books, Ledger]:
        project = self.project
        try:
            self.destination.target.kinds(afresh=again)
            books = Books(self.destination, project.options.adopt)
        except TargetError:
            project.refuse(self._input_problems())
            raise
        ledger = self.plan(self.expand(books, is_applying), books, self.policy, check_creates=not is_applying)
        if not self.destroying:
            project.refuse(missing_dependencies(ledger.desired, ledger.observed))
            warnings = [*project.scan.warnings, *ledger.plan.warnings]
            ledger = replace(ledger, plan=replace(ledger.plan, warnings=warnings, skipped_files=project.scan.skipped))
            if not again:
                count_skipped(project, self.listener)
        if is_applying and (refusal := self._older_commit(ledger)):
            raise refusal
        return books, ledger

    def _older_commit(self, ledger: Ledger) -> GitopsError | None:
        source = self.project.source
        if self.project.options.allow_older or not ledger.plan.changes:
            return None
        for recorded in {record.revision for record in ledger.records.by_instance.values()}:
            if provenance.is_older(source, recorded):
                return OlderCommitError(
                    f"Commit {source.commit[:7]} is older than {recorded.commit[:7] or 'the one'}, "
                    "which was applied last.\nPull first. To go back on purpose, pass --allow-older."
                )
        return None

    def _conclude(self, result: Result, ledger: Ledger, books: Books) -> Result:
        for instance in ledger.desired.instances:
            its = (change.id for change in result.plan.changes if change.instance == instance.key)
            undone = {id: result.outcomes[id] for id in its if result.outcomes[id].result != "done"}
            mine = {resource.id for resource in instance.resources} if result.errors else ()
            conditions = conditions_of(undone, [error for error in result.errors if error.id in mine])
            books.note(
                instance.key, (*conditions, DELETING) if self.destroying else conditions, self.project.source.commit
            )
        try:
            books.save()
        except TargetError as error:
            known = {problem.message for problem in result.errors}
            errors = [*result.errors, *(problem for problem in error.problems if problem.message not in known)]
            # A state file's objects reach the disk only with its record.
            done = (id for id, outcome in result.outcomes.items() if outcome.result == "done")
            lost = dict.fromkeys(
                done if self.destination.state_file else (), Outcome("failed", str(error), error.reason)
            )
            return Result(result.plan, {**result.outcomes, **lost}, errors)
        return result


def count_skipped(project: Project, listener: Listener) -> None:
    if skipped := project.scan.skipped:
        files = "1 file that is not a manifest" if len(skipped) == 1 else f"{len(skipped)} files that are not manifests"
        listener(Remark(f"Skipped {files}: {', '.join(skipped[:3])}{', ...' if len(skipped) > 3 else ''}"))
