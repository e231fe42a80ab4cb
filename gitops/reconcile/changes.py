"""The input and output types of planning and applying: the policy, the plan and the result."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Literal, Protocol

from msgspec import Struct

from gitops.core.enums import PlainStrEnum
from gitops.core.fieldpath import Pattern
from gitops.core.hooks import Hook, Occasion, When
from gitops.core.reasons import INCOMPLETE, HoldReason, OutcomeReason, Verdict, WarningReason
from gitops.core.structs import replace
from gitops.core.wording import listed
from gitops.errors import Problem
from gitops.model import InstanceKey, Location, Manifest, Notice, ObjectId, is_named
from gitops.reconcile.diff.fields import FieldChange
from gitops.reconcile.diff.ignore_fields import IgnoreRule, ignored_paths
from gitops.reconcile.instance import Instance
from gitops.reconcile.object_meta import ObjectMeta, is_ownership_mark
from gitops.reconcile.releases import History, ReleaseId, Revision
from gitops.reconcile.target import Write
from gitops.rollout.gates import Gate

Method = Literal["state", "server", "predicted", "base", "rehearsal"]

WHOLE_PROJECT = ""  # The key in `Policy.paused` that pauses everything.


class Verb(PlainStrEnum):
    CREATE = "create"
    UPDATE = "update"
    REPLACE = "replace"
    DELETE = "delete"
    ORPHAN = "release"  # Remove the owner annotation, and leave the object running.
    RUN = "run"  # Run a hook.


class ResultName(PlainStrEnum):
    DONE = "done"
    FAILED = "failed"
    SKIPPED = "skipped"
    HELD = "held"


class ToolRules(Protocol):
    """What Flux or Argo CD would do. Where a review plans for one of them, this takes the place of the guards."""

    @property
    def reinstalled(self) -> Iterable[ObjectId]:
        """The objects that it deletes by uninstalling a release that is still in Git."""

    def deletes(self, id: ObjectId) -> bool:
        """Whether it deletes this object, which has left Git."""

    def hold_for(self, change: Change) -> Hold | None:
        """Why it would not make this write."""


class Policy(Struct, frozen=True):
    """What the user has asked for and consented to."""

    project: str
    record_namespace: str = ""  # Empty on a state file.
    tool: ToolRules | None = None
    spares_deployers: bool = False  # Their finalizers would delete every workload, so they are orphaned.
    prune: bool = True
    destroying: bool = False
    orphans: bool = False  # Objects are orphaned instead of deleted, and releases are handed to Helm.
    allow_delete: bool = False
    allowed_deletes: tuple[str, ...] = ()  # Globs.
    consented: Mapping[ObjectId, str] = {}  # The deletes that someone has allowed a watcher, each with that person.
    newer_commit: str = ""  # Set if a watcher started on a clone that is behind this applied commit.
    adopt: bool = False
    as_adopted: bool = False  # Ownership marks are no change. Such a plan is never applied.
    read_only: bool = False
    refresh: bool = False
    predict: bool = False
    create_namespace: bool = False
    ignore: tuple[IgnoreRule, ...] = ()
    only: tuple[InstanceKey, ...] = ()  # An empty name matches every App, or every cluster.
    paused: Mapping[ObjectId | str, Hold] = {}  # By object, App or group.
    gates: Mapping[InstanceKey, Gate] = {}
    on_trial: Collection[InstanceKey] = ()  # They may yet be rolled back, or have given objects to one that may.
    # Set in an automatic rollback: the objects that it may delete, or else why it may not.
    rollback_deletes: Mapping[ObjectId, str] | None = None
    # The rest are constraints from the other clusters of a fleet.
    waiting: Mapping[InstanceKey, str] = {}  # By App or group: why its rollout has not reached this cluster.
    still_needed: Mapping[ObjectId | str, str] = {}  # By Secret, group or App: why it cannot be deleted yet.
    moving: Collection[ObjectId | str] = ()  # Those of them that only wait for the App to run on another cluster.
    elsewhere: tuple[int, int] = (0, 0)  # On other clusters: the objects of removed Apps, and all objects.

    @property
    def is_rollback(self) -> bool:
        return self.rollback_deletes is not None

    def pause_of(self, id: ObjectId, lineage: Sequence[str]) -> Hold | None:
        subjects: list[ObjectId | str] = [id, *lineage, WHOLE_PROJECT]
        return next(filter(None, map(self.paused.get, subjects)), None)

    def prunes(self, instance: Instance) -> bool:
        """`prune: false` is about the objects that leave an App, and `onRemove` about an App that leaves Git."""
        return self.prune and (instance.is_removed or instance.policy.prune is not False)

    def orphans_all(self, instance: Instance) -> bool:
        return self.orphans or (instance.is_removed and instance.policy.on_remove == "orphan")

    def ignored_paths(
        self, id: ObjectId, instance: Instance, live: Manifest | None = None, is_edited: bool = False
    ) -> tuple[Pattern, ...]:
        """`is_edited` says that Git has changed the object since it was applied."""
        rules = (rule for rule in (*self.ignore, *instance.policy.ignore) if not (is_edited and rule.drift_only))
        return ignored_paths(id, rules, live)

    def chooses(self, cluster: str, lineage: Collection[str]) -> bool:
        return not self.only or any(
            key.cluster in ("", cluster) and (not key.app or any(is_named(app, key.app) for app in lineage))
            for key in self.only
        )


class Hold(Struct, frozen=True):
    reason: HoldReason
    message: str
    remedy: str = ""
    is_failure: bool = False  # Another tool would try the change, and fail.

    def __str__(self) -> str:
        return f"{self.message}\n{self.remedy}" if self.remedy else self.message


class HookRun(Struct, frozen=True):
    round: str  # Identifies a release's revision, or else the App's manifests. A hook runs once for each.
    phases: tuple[When, ...]  # Those in which it has yet to run.
    occasion: Occasion
    resumes: bool  # An earlier run started it, so this run only waits for it.
    stays: bool  # It is updated in place, and never deleted.
    settings: Hook

    @property
    def when(self) -> When:
        return self.phases[0]

    def owed(self, phase: str = "") -> str:
        """What the inventory stores until the hook has run in this phase and in those after it."""
        return f"{self.round} {self.occasion} {phase or self.when}"


class ReleaseSave(Struct, frozen=True):
    """Stores a revision as pending before its objects are written, and as deployed or failed afterwards."""

    id: ReleaseId
    instance: InstanceKey
    revision: Revision
    history: History
    occasion: str
    objects: frozenset[ObjectId]
    awaits: frozenset[ObjectId]  # The changes that the revision brings. Repairs of drift are not among them.
    change: ObjectId | None = None  # The change that shows it in the plan, if there is one.


class ReleaseRemoval(Struct, frozen=True):
    """Deletes the Secrets of a release that has left Git, or hands them to Helm."""

    id: ReleaseId
    instance: InstanceKey
    history: History
    awaits: frozenset[ObjectId]  # The changes that must be done first.
    objects: frozenset[ObjectId]
    hands_over: bool = False


class VolumeGrowth(Struct, frozen=True):
    """A StatefulSet's only immutable change is that its volume claim templates ask for more space."""

    sizes: Mapping[ObjectId, str] = {}  # The claims to resize.
    unbound: tuple[ObjectId, ...] = ()  # These keep their size.
    obstacle: str = ""  # Why the claims cannot be resized. The change is then an ordinary replace.

    def __str__(self) -> str:
        if self.obstacle:
            return f"its claims keep their size, since {self.obstacle}"
        resized = listed([f"{id.name} to {size}" for id, size in self.sizes.items()], 5)
        text = f"its pods keep running, and {f'its claims grow: {resized}' if resized else 'no claim has to grow'}"
        return text + (f". Not bound, so not resized: {listed(self.unbound, 5)}" if self.unbound else "")


class Change(Struct, frozen=True):
    verb: Verb
    id: ObjectId
    instance: InstanceKey
    location: Location | None = None
    fields: tuple[FieldChange, ...] = ()
    hold: Hold | None = None
    adopted: bool = False
    vanished: bool = False  # It was applied, and someone else has deleted it.
    checked: bool = False  # The server checked it in a dry run.
    refusal: str = ""  # The server's error from the dry run.
    immutable: tuple[str, ...] = ()  # The immutable fields that differ.
    cascade: tuple[ObjectId, ...] = ()  # The objects that would be deleted with it.
    write: Write | None = None  # Holds the manifest, with Secrets unmasked.
    live: ObjectMeta | None = None
    recorded: bool = True  # False for a Namespace from --create-namespace, which never enters the inventory.
    hook: HookRun | None = None
    is_rerun: bool = False  # A hook whose earlier version is known. `fields` has what differs from that.
    reinstalls: bool = False
    counterpart: ObjectId | None = None  # The same ConfigMap or Secret with another name hash. The pair is one edit.
    growth: VolumeGrowth | None = None
    has_left_git: bool = True  # For an orphan. False after `destroy --orphan`, or if Git marks it for Flux to skip.
    successors: tuple[ObjectId, ...] = ()  # For a deleted workload, those that take its place.
    makes_way: bool = False  # It is deleted at once, since a successor that exists needs what it holds.

    @property
    def app(self) -> str:
        """Empty outside any App."""
        return self.instance.app

    @property
    def is_under_way(self) -> bool:
        """Whether it is a delete that the cluster has accepted already."""
        return self.verb == Verb.DELETE and self.live is not None and self.live.deleting

    @property
    def keeps_pods(self) -> bool:
        """Whether it is a replace that resizes a StatefulSet's claims, and deletes nothing but the StatefulSet."""
        return self.growth is not None and not self.growth.obstacle

    @property
    def content_fields(self) -> tuple[FieldChange, ...]:
        """Without those that only say which tool manages the object."""
        tool = self.live.tool if self.live else None
        # A Job that loses its last label gets those of its pod template.
        is_bare_job = self.id.kind == "Job" and self.write and not self.write.manifest["metadata"].get("labels")
        fields = (field for field in self.fields if not (is_bare_job and field.path.startswith("metadata.labels")))
        return tuple(field for field in fields if not is_ownership_mark(field.path, tool))

    @property
    def is_delete_hook(self) -> bool:
        return self.hook is not None and self.hook.occasion == "delete"

    @property
    def is_only_adopted(self) -> bool:
        return self.adopted and self.verb == Verb.UPDATE and not (self.refusal or self.content_fields)

    @property
    def alters_content(self) -> bool:
        """Whether more would happen than a take-over, with its hooks and its release."""
        return self.recorded and not (self.is_only_adopted or self.hook)

    @property
    def action(self) -> str:
        """The verb, or "hold". A replace that only lacks its annotation is still shown as a replace."""
        return "hold" if self.hold and self.hold.reason != HoldReason.REPLACE_NOT_ALLOWED else self.verb

    @property
    def drift(self) -> str:
        """Which changes outside Git it undoes, or ""."""
        if self.vanished:
            return "it was deleted outside Git"
        by_writer: dict[str, list[str]] = {}
        for field in self.fields:
            if field.drift:
                manager, time = field.drift
                by_writer.setdefault(f"by {manager} at {time}" if manager else "outside Git", []).append(field.path)
        return "; ".join(f"{listed(paths, 5)} changed {writer}" for writer, paths in by_writer.items())

    @property
    def entry(self) -> str:
        """The Flux or Argo CD entry point that leads to the object. Empty if it is on one of our Clusters."""
        return "" if self.id.cluster else self.instance.cluster

    def __repr__(self) -> str:
        return f"<Change {self.action} {self.id}>"


class ChangedFile(Struct, frozen=True):
    path: str
    status: Literal["rendered", "no-effect", "not-read"]
    message: str = ""
    tool: str = ""  # The other tool that a file which was not read seems to belong to.


class ChartBump(Struct, frozen=True):
    app: str
    chart: str
    old: str
    new: str
    bump: str  # major, minor, patch, downgrade or other.


class Rehearsed(Struct, frozen=True):
    kube_version: str  # Empty if no version was chosen, and there was nothing to ask a server.
    checked: int
    unchecked: int
    runs: int  # Identical clusters share one.


class Plan(Struct, frozen=True):
    changes: Sequence[Change]  # In the order in which a single worker would run them.
    unchanged: Sequence[ObjectId]
    warnings: Sequence[Notice]
    forgotten: frozenset[ObjectId]  # In the inventory, but gone or no longer ours.
    deletes_after: Mapping[ObjectId, Sequence[ObjectId]]  # For each delete, the deletes that must finish first.
    method: Method
    skipped_files: Sequence[str] = ()
    base: str = ""  # The commit that --base compared with, in place of a target.
    deferred: frozenset[ObjectId] = frozenset()  # Out of sync, but left to a later plan.
    lingering: frozenset[ObjectId] = frozenset()  # Removed from Git, and deleted once no pod uses them.
    early_deletes: Mapping[ObjectId, Sequence[ObjectId]] = {}  # For each write, the deletes that must finish first.
    late_deletes: Mapping[ObjectId, Sequence[ObjectId]] = {}  # For each delete, the Asset writes that come first.
    on_failure: Sequence[Change] = ()  # Hooks that run only if their App fails.
    failures: Sequence[Problem] = ()  # From the Apps that could not be fetched or rendered.
    files: Sequence[ChangedFile] = ()  # The files that differ from `base`.
    charts: Sequence[ChartBump] = ()  # Those whose version differs from that at `base`.
    verdict: Verdict | None = None  # Only with `base`.
    verdict_reason: str = ""
    rehearsed: Rehearsed | None = None
    elsewhere: Mapping[InstanceKey, str] = {}  # The Apps that another tool still manages, each with that tool.
    release_saves: Sequence[ReleaseSave] = ()
    release_removals: Sequence[ReleaseRemoval] = ()

    def without(self, ids: Collection[ObjectId]) -> Plan:
        after = {id: [id for id in rest if id not in ids] for id, rest in self.deletes_after.items() if id not in ids}
        changes = [change for change in self.changes if change.id not in ids]
        return replace(
            self,
            changes=changes,
            deletes_after=after,
            deferred=self.deferred.union(ids),
            release_saves=[
                save
                for save in self.release_saves
                if save.change not in ids and not (save.awaits and save.awaits.issubset(ids))
            ],
            release_removals=[removal for removal in self.release_removals if removal.awaits.isdisjoint(ids)],
        )

    @property
    def has_writes(self) -> bool:
        return bool(self.release_saves or self.release_removals) or any(not change.hold for change in self.changes)

    @property
    def is_complete(self) -> bool:
        return INCOMPLETE.isdisjoint(warning.reason for warning in self.warnings)

    @property
    def summary(self) -> dict[str, int]:
        counts = dict.fromkeys(("create", "update", "replace", "delete", "run", "hold"), 0)
        return counts | Counter(str(change.action) for change in self.changes) | {"unchanged": len(self.unchanged)}

    @property
    def refusals(self) -> list[Problem]:
        refused = (change for change in self.changes if change.refusal)
        failures = [problem for problem in self.failures if problem.reason != WarningReason.NOT_EXPANDED]
        return [*failures, *(Problem("Refused", change.refusal, change.location, change.id) for change in refused)]


class Outcome(Struct, frozen=True):
    result: ResultName
    message: str = ""
    reason: str = ""
    live: ObjectMeta | None = None  # The object after the write.
    phase: str = ""  # For a hook that did not finish, the phase in which it stopped.
    elsewhere: str = ""  # For a held change, the tool that manages its App.
    is_written: bool = False  # The object is as in Git, and only the wait for its health has not succeeded.

    @property
    def is_failed_wait(self) -> bool:
        return self.result == ResultName.FAILED and self.reason in (OutcomeReason.UNHEALTHY, OutcomeReason.TIMEOUT)


class Result(Struct, frozen=True):
    plan: Plan
    outcomes: Mapping[ObjectId, Outcome]  # One for each change.
    errors: Sequence[Problem]
    unwatched: Sequence[ObjectId] = ()  # Their health waits were cut short for more urgent work.
    removed_releases: Collection[ReleaseId] = ()
    endings: Mapping[ObjectId, str] = {}  # Of the Jobs with a TTL that this run has waited for.
    terminating: Collection[ObjectId] = ()  # Their deletes were accepted, and they have not been seen to be gone.

    @property
    def converged(self) -> bool:
        return not self.errors and all(outcome.result == ResultName.DONE for outcome in self.outcomes.values())
