"""Rehearses each comparison of a review, and adds the server's verdicts to its plan."""

from __future__ import annotations

import posixpath
import threading
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager

from gitops.core import metadata, threads
from gitops.core.fieldpath import leaves, value_at
from gitops.core.reasons import WarningReason
from gitops.core.structs import replace
from gitops.core.wording import duration
from gitops.engine.merged_results import tagged_plan
from gitops.errors import GitopsError, InputError, Problem, SourceError, TargetError
from gitops.model import ASSET, CRD, SERVICE, Document, Location, Notice, ObjectId, Resource, same
from gitops.project.project import Project
from gitops.readers.pruning import Pruning, Tool
from gitops.reconcile.changes import Change, Plan, Rehearsed, Verb
from gitops.reconcile.desired import Desired
from gitops.reconcile.graph.references import POD_TEMPLATES
from gitops.reconcile.schema.identity import resolve
from gitops.reconcile.schema.kinds import builtin_kinds
from gitops.review.comparisons import Comparison
from gitops.review.rehearsal.quotas import QUOTA, is_scoped, quota_refusals
from gitops.review.rehearsal.refusals import field_of
from gitops.review.rehearsal.scenario import LIMIT_RANGE, VARIABLE, Objects, Scenario, Subject, scenario_of
from gitops.review.rehearsal.server import RehearsalServer
from gitops.review.rehearsal.stage import Stage
from gitops.review.rehearsal.trial import Trial, Verdicts
from gitops.sources.tree import Entry, follow

_Resources = dict[ObjectId, Resource]


def rehearse(
    server: RehearsalServer, base: Project | None, head: Project, reviewed: Sequence[tuple[Comparison, Plan]]
) -> tuple[Rehearsed, list[Notice]]:
    setup = _setup(base, head, False) if base else {}, _setup(head, head, True)
    cases = [_Case(comparison, plan, *setup) for comparison, plan in reviewed]
    verdicts: dict[bytes, Verdicts] = {}
    version = head.kube_version
    if scenarios := {case.key: case.scenario for case in cases if case.scenario.subjects}:
        with _staged(server, head.timeout) as stage:
            version = stage.target.version().removeprefix("v").partition("-")[0].partition("+")[0]
            verdicts = {
                key: Trial(stage, each, version, bool(head.kube_version)).run() for key, each in scenarios.items()
            }
    notices: list[Notice] = []
    checked = unchecked = 0
    for case in cases:
        found, accepted = case.conclude(verdicts.get(case.key, Verdicts()))
        notices += found
        checked += accepted + sum(notice.reason == WarningReason.REFUSED for notice in found)
        unchecked += sum(notice.reason == WarningReason.UNCHECKED for notice in found)
    return Rehearsed(version, checked, unchecked, len(scenarios)), notices


@contextmanager
def _staged(server: RehearsalServer, timeout: float) -> Iterator[Stage]:
    stop = threading.Event()

    def time_out() -> None:
        if stop.wait(timeout):
            return
        stop.set()
        for process in list(server.processes.values()):
            process.kill()

    threads.start("rehearsal timeout", time_out)
    try:
        server.wait_until_ready(timeout)
        with closing(Stage(server, timeout, stop)) as stage:
            yield stage
    except GitopsError:
        if stop.is_set():
            raise TargetError(
                f"The rehearsal did not finish in {duration(timeout)}. To allow more, pass --timeout."
            ) from None
        raise
    finally:
        stop.set()


class _Case:
    """One comparison, as a scenario."""

    def __init__(self, comparison: Comparison, plan: Plan, old_setup: _Resources, new_setup: _Resources) -> None:
        self._comparison, self._plan = comparison, plan
        self._desired = desired = comparison.desired_head()[0]
        old = {**old_setup, **comparison.base.graph.resources}
        applied = {id: resource for id, resource in desired.graph.resources.items() if not self._is_skipped(resource)}
        self._resources = new = {**new_setup, **applied}
        changes = {change.id._replace(cluster=""): change for change in plan.changes if change.id.group_kind != ASSET}
        changed = {id: self._subject(id, change) for id, change in changes.items() if change.write and id in new}
        for id in new_setup.keys() - desired.graph.resources.keys():
            if id not in old or not same(old[id].manifest, new[id].manifest):
                changed[id] = Subject(is_update=True, may_replace=id.group_kind != CRD)
        claimants = {change.instance for id, change in changes.items() if change.write and id.group_kind == SERVICE}
        deletes = {id: change for id, change in changes.items() if change.verb == Verb.DELETE}
        gone_first = {
            id for id, change in deletes.items() if self._goes_first(id, change, change.instance in claimants)
        }
        apps = (rendered.app for rendered in comparison.expansions[1].apps)
        has_unknown = any(app and app.post_build and app.post_build.keeps_unknown for app in apps)
        before, after = (
            {id: each.manifest for id, each in side.items() if id.group_kind != ASSET} for side in (old, new)
        )
        self.scenario: Scenario
        self.scenario, self._unchecked = scenario_of(before, after, changed, gone_first, has_unknown)
        self.key = self.scenario.key
        self._over_quota = _over_quota(before, after, changed.keys())
        scoped = {id.namespace for id, manifest in after.items() if id.group_kind == QUOTA and is_scoped(manifest)}
        for id in self.scenario.subjects:
            if id.group_kind in POD_TEMPLATES and id.namespace in scoped:
                self._unchecked[id] = "a ResourceQuota with a scope may refuse its pods"

    def conclude(self, verdicts: Verdicts) -> tuple[list[Notice], int]:
        """The warnings, and how many objects passed."""
        comparison, unchecked, notices = self._comparison, {**self._unchecked, **verdicts.unchecked}, []
        refused = self._over_quota | verdicts.refused
        unchecked = {id: why for id, why in unchecked.items() if id not in refused}
        for id, refusal in refused.items():
            # Another tool may fill in a placeholder in a way that the repository does not show.
            if comparison.pruning is not None and _may_be_placeholder(refusal, self._resources[id]):
                unchecked[id] = "it has a variable that is not resolved here"
            else:
                notices.append(
                    Notice(WarningReason.REFUSED, refusal, id, self._resources[id].location, field_of(refusal))
                )
        accepted = len(self.scenario.subjects.keys() - unchecked.keys() - refused.keys())
        for id, why in unchecked.items():
            notices.append(
                Notice(WarningReason.UNCHECKED, f"it is not rehearsed: {why}", id, self._resources[id].location)
            )
        plan = replace(self._plan, changes=[], warnings=[replace(notice, app=comparison.name) for notice in notices])
        is_fleet = comparison.cluster_ref.names or comparison.cluster_ref.former
        return list((tagged_plan(plan, comparison.cluster_ref, self._desired) if is_fleet else plan).warnings), accepted

    def _pruning(self, desired: Desired, id: ObjectId) -> Pruning | None:
        rules = self._comparison.pruning
        return None if rules is None or id not in desired.instance_of else rules.get(desired.instance_of[id].key)

    def _is_skipped(self, resource: Resource) -> bool:
        pruning = self._pruning(self._desired, resource.id)
        return bool(pruning and pruning.skips(resource.manifest))

    def _subject(self, id: ObjectId, change: Change) -> Subject:
        assert change.write is not None
        manifest, pruning = change.write.manifest, self._pruning(self._desired, id)
        is_allowed = self._desired.instance_of[id].policy.replace == "allow" or metadata.allows_replace(manifest)
        may_replace = pruning.replaces(manifest) if pruning else is_allowed
        # A hook is deleted and created again for each run.
        is_update = change.verb in (Verb.UPDATE, Verb.REPLACE) and not change.hook
        return Subject(is_update, may_replace or change.reinstalls, change.write.ignored)

    def _goes_first(self, id: ObjectId, change: Change, writes_a_service: bool) -> bool:
        """Argo CD retries until a pruned object has freed its port. So, in effect, do two separate deployers."""
        pruning = self._pruning(self._comparison.base, id)
        return change.reinstalls or bool(pruning and (pruning.tool is Tool.ARGO_CD or not writes_a_service))


def _over_quota(before: Objects, after: Objects, changed: Collection[ObjectId]) -> dict[ObjectId, str]:
    """The refusals that the change causes. Of those that share a total, the changed objects get the blame."""
    earlier, found = quota_refusals(before), {}
    limited = {id.namespace for id in changed if id.group_kind in (QUOTA, LIMIT_RANGE)}
    for id, refusals in quota_refusals(after).items():
        new = [text for key, text in refusals.items() if key not in earlier.get(id, ())]
        if new and (id in changed or id.namespace in limited):
            found[id] = new[0]
    return found


def _may_be_placeholder(refusal: str, resource: Resource) -> bool:
    at_fault = leaves(value_at(resource.manifest, field_of(refusal)))
    return any(VARIABLE.search(str(text)) for text in (refusal, *at_fault))


def _setup(project: Project, head: Project, is_required: bool) -> _Resources:
    """The head's `rehearsal.setup`, as one of the two commits has it."""
    source, documents = project.source, list[Document]()
    for path in head.config.rehearsal.setup:
        start = posixpath.join(source.root, path).rstrip("/")
        try:
            entry, fault = follow(source.tree, start)[1], "no such file or folder"
        except SourceError as error:
            entry, fault = None, str(error)
        if entry is None:
            problems = [Problem("InvalidConfig", f"rehearsal.setup: {path}: {fault}", Location("gitops.yaml"))]
        else:
            part = replace(source, start=start, is_file=entry is Entry.FILE)
            alone = Project(part, replace(project.config, exclude=()), project.options, project.build)
            contents = alone.expansion(builtin_kinds()).apps[0].contents
            documents, problems = [*documents, *contents.documents], contents.problems
        if problems and is_required:
            raise InputError(problems)
    kinds = builtin_kinds().with_crds(document.manifest for document in documents)
    resources, problems = resolve(documents, kinds, project.namespace)
    if problems and is_required:
        raise InputError(problems)
    return {resource.id: resource for resource in resources}
