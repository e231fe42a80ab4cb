"""A plan, and what came of it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Literal

from msgspec import Struct

from gitops.core.hooks import Hook
from gitops.core.structs import replace
from gitops.errors import Problem
from gitops.model import InstanceKey, Location, Notice, ObjectId
from gitops.reconcile.diff.fields import FieldChange
from gitops.reconcile.diff.ignore_fields import IgnoreRule
from gitops.reconcile.object_meta import ObjectMeta
from gitops.reconcile.reasons import INCOMPLETE, HoldReason
from gitops.reconcile.target import Write

Verb = Literal["create", "update", "replace", "delete", "release", "run"]
Method = Literal["state", "server", "predicted", "base"]
ResultName = Literal["done", "failed", "skipped", "held"]

WHOLE_PROJECT = ""  # As the subject of a pause.


class Policy(Struct, frozen=True):
    """What the user has asked for and consented to."""

    project: str
    record_namespace: str = ""  # Empty on a state file.
    prune: bool = True
    destroying: bool = False
    allow_delete: bool = False
    allowed_deletes: tuple[str, ...] = ()  # Globs.
    adopt: bool = False
    refresh: bool = False
    predict: bool = False
    create_namespace: bool = False
    ignore: tuple[IgnoreRule, ...] = ()
    only: tuple[InstanceKey, ...] = ()  # An empty name stands for every App, or every cluster.
    paused: Mapping[ObjectId | str, Hold] = {}  # By object, App or group.
    # The rest is what other clusters have to say.
    waiting: Mapping[InstanceKey, str] = {}  # By App or group, why its rollout is not here yet.
    pinned: Mapping[ObjectId | str, str] = {}  # By Secret, group or App, why it cannot go yet.
    elsewhere: tuple[int, int] = (0, 0)  # The objects of the instances that are leaving there, and all objects.

    def pause_of(self, id: ObjectId, lineage: Sequence[str]) -> Hold | None:
        subjects: list[ObjectId | str] = [id, *lineage, WHOLE_PROJECT]
        return next(filter(None, map(self.paused.get, subjects)), None)

    def chooses(self, cluster: str, lineage: Collection[str]) -> bool:
        return not self.only or any(
            key.cluster in ("", cluster) and (not key.app or key.app in lineage or f"Asset/{key.app}" in lineage)
            for key in self.only
        )


class Hold(Struct, frozen=True):
    reason: HoldReason
    message: str
    remedy: str = ""

    def __str__(self) -> str:
        return f"{self.message}\n{self.remedy}" if self.remedy else self.message


class HookRun(Struct, frozen=True):
    round: str
    when: str  # pre, with or post.
    occasion: str  # install, upgrade, delete or failure.
    resumes: bool  # An earlier run started it, and it is only waited for.
    stays: bool  # It is never deleted.
    settings: Hook


class Change(Struct, frozen=True):
    verb: Verb
    id: ObjectId
    instance: InstanceKey
    location: Location | None = None
    fields: tuple[FieldChange, ...] = ()
    hold: Hold | None = None
    adopted: bool = False
    vanished: bool = False  # It was applied, and someone else has deleted it.
    checked: bool = False  # By the server.
    refusal: str = ""  # What the server said to the dry run.
    immutable: tuple[str, ...] = ()
    cascade: tuple[ObjectId, ...] = ()  # What its deletion takes with it.
    write: Write | None = None  # Holds the manifest, Secrets unmasked.
    live: ObjectMeta | None = None
    recorded: bool = True  # False for the Namespaces of --create-namespace, which are never ours to delete.
    hook: HookRun | None = None
    reinstalls: bool = False
    counterpart: ObjectId | None = None  # The same ConfigMap or Secret under another hash: the two are one edit.

    @property
    def action(self) -> str:
        """A replace that lacks only its annotation is still shown as the replace that it would be."""
        return "hold" if self.hold and self.hold.reason != HoldReason.REPLACE_NOT_ALLOWED else self.verb

    @property
    def entry(self) -> str:
        """The entry point of Flux or Argo CD that it is found from, which is no Cluster of ours."""
        return "" if self.id.cluster else self.instance.cluster

    def __repr__(self) -> str:
        return f"<Change {self.action} {self.id}>"


class ChangedFile(Struct, frozen=True):
    path: str
    status: Literal["rendered", "no-effect", "not-read"]
    message: str = ""


class Plan(Struct, frozen=True):
    changes: Sequence[Change]  # In the order in which they would run one by one.
    unchanged: Sequence[ObjectId]
    warnings: Sequence[Notice]
    forgotten: frozenset[ObjectId]  # Recorded, but gone or no longer ours.
    deletes_after: Mapping[ObjectId, Sequence[ObjectId]]
    method: Method
    skipped_files: Sequence[str] = ()
    base: str = ""  # The commit that it was compared with, where that stood in for a target.
    deferred: frozenset[ObjectId] = frozenset()  # They differ, and are not this plan's to mend.
    lingering: frozenset[ObjectId] = frozenset()  # They have left Git, and go once no pod uses them.
    early_deletes: Mapping[ObjectId, Sequence[ObjectId]] = {}  # By the write that follows.
    late_deletes: Mapping[ObjectId, Sequence[ObjectId]] = {}  # The writes that each follows.
    on_failure: Sequence[Change] = ()  # Hooks that run only if their App fails.
    failures: Sequence[Problem] = ()  # Of the Apps that could not be fetched or rendered.
    files: Sequence[ChangedFile] = ()  # Those that differ from `base`.

    def without(self, ids: Collection[ObjectId]) -> Plan:
        after = {id: [id for id in rest if id not in ids] for id, rest in self.deletes_after.items() if id not in ids}
        changes = [change for change in self.changes if change.id not in ids]
        return replace(self, changes=changes, deletes_after=after, deferred=self.deferred.union(ids))

    @property
    def is_complete(self) -> bool:
        return INCOMPLETE.isdisjoint(warning.reason for warning in self.warnings)

    @property
    def summary(self) -> dict[str, int]:
        counts = dict.fromkeys(("create", "update", "replace", "delete", "run", "hold"), 0)
        return counts | Counter(change.action for change in self.changes) | {"unchanged": len(self.unchanged)}

    @property
    def refusals(self) -> list[Problem]:
        refused = (change for change in self.changes if change.refusal)
        failures = [problem for problem in self.failures if problem.reason != "NotExpanded"]
        return [*failures, *(Problem("Refused", change.refusal, change.location, change.id) for change in refused)]


class Outcome(Struct, frozen=True):
    result: ResultName
    message: str = ""
    reason: str = ""
    live: ObjectMeta | None = None  # The object as a write left it.


class Result(Struct, frozen=True):
    plan: Plan
    outcomes: Mapping[ObjectId, Outcome]  # One for each change.
    errors: Sequence[Problem]
    unwatched: Sequence[ObjectId] = ()  # The wait for their health gave way to other work.

    @property
    def converged(self) -> bool:
        return not self.errors and all(outcome.result == "done" for outcome in self.outcomes.values())
