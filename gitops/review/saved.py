"""A plan in a file. It holds no manifests: applying it plans again, and goes on only if the two agree."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from gitops.core.structs import replace
from gitops.engine.cycle import Cycle
from gitops.engine.fleet import ClusterPlans, Fleet
from gitops.errors import InputError, Problem, StorageError, UsageError
from gitops.inventory.updates import PlanContext
from gitops.model import SECRET, ObjectId, encode
from gitops.options import Options, StrPath
from gitops.reconcile.changes import Change, Result, Verb
from gitops.reconcile.diff.fields import comparable
from gitops.reconcile.inventory import check_format
from gitops.reconcile.plan.config_hash import with_config_hash

FORMAT = 1
_PLANNING_FLAGS = ("prune", "allow_delete", "allow_older", "adopt", "create_namespace", "refresh", "ignore_windows")
_SOURCE_FLAGS = ("entry_point", "ref", "path", "namespace", "project", "record_namespace", "release_name")
_TARGET_FLAGS = ("state", "context", "cluster")
_DEFAULTS = Options()
_PLAN_AGAIN = "Run diff --out, and review again."


class _SavedChange(Struct, frozen=True):
    id: ObjectId
    action: str
    live: str  # A digest of the live object without its status. Empty if there was none.
    cascade: tuple[ObjectId, ...] = ()


class _ClusterPlan(Struct, frozen=True):
    identities: dict[str, str]
    rendered: str
    steps: tuple[_SavedChange, ...]


class SavedPlan(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    source: str
    options: dict[str, str | bool]
    project: str
    identities: dict[str, str]
    salt: str
    rendered: str
    steps: tuple[_SavedChange, ...]
    only: tuple[str, ...] = ()
    clusters: dict[str, _ClusterPlan] = {}  # By identity. The home cluster's plan is in the fields above.
    review: Any = None  # What `diff -o json` printed. It is for people, and is never read back.

    def completed(self, given: Options) -> Options:
        """Merges the saved and given flags. A flag may relocate the source or target, but not change the plan."""
        for name in _PLANNING_FLAGS:
            if getattr(given, name) not in (getattr(_DEFAULTS, name), self.options.get(name)):
                flag = "no-prune" if name == "prune" else name.replace("_", "-")
                raise UsageError(f"The plan was made without --{flag}. Give that flag to diff --out, and review again.")
        names_target = any(getattr(given, name) for name in _TARGET_FLAGS)
        saved: dict[str, Any] = {
            name: self.options[name]
            for name in (*_PLANNING_FLAGS, *_SOURCE_FLAGS, *(() if names_target else _TARGET_FLAGS))
            if name in self.options and getattr(given, name) == getattr(_DEFAULTS, name)
        }
        if given.only not in ((), self.only):
            raise UsageError("The plan was made with another --only. Give that flag to diff --out, and review again.")
        return replace(given, **saved, only=self.only)

    def for_cluster(self, cycle: Cycle) -> _ClusterPlan | None:
        if cycle.cluster_ref.is_home:
            return _ClusterPlan(self.identities, self.rendered, self.steps)
        return self.clusters.get(cycle.cluster_ref.identity)


def save_plan(path: StrPath, cycle: Cycle, planned: ClusterPlans, source: StrPath, review: Any) -> None:
    options, salt = cycle.project.options, os.urandom(16).hex()
    chosen = {name: getattr(options, name) for name in (*_PLANNING_FLAGS, *_SOURCE_FLAGS, *_TARGET_FLAGS)}
    chosen["state"] = options.state and os.path.abspath(options.state)
    chosen["cluster"] = options.cluster or bool(options.kubeconfig and not (options.context or options.state))
    plans = {other.cluster_ref.key: _cluster_plan(other, context, salt) for other, context in planned}
    home = plans.pop("", None) or _ClusterPlan(_identities(cycle), "", ())
    saved = SavedPlan(
        source=cycle.project.source.url or os.path.abspath(source),
        options={name: value for name, value in chosen.items() if value != getattr(_DEFAULTS, name)},
        project=cycle.project_name,
        identities=home.identities,
        salt=salt,
        rendered=home.rendered,
        steps=home.steps,
        only=options.only,
        clusters=plans,
        review=review,
    )
    try:
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as stream:
            stream.write(msgspec.json.format(msgspec.json.encode(saved), indent=1) + b"\n")
    except OSError as error:
        raise StorageError(f"The plan {path} cannot be saved: {error.strerror}.") from None


def _cluster_plan(cycle: Cycle, context: PlanContext, salt: str) -> _ClusterPlan:
    live = _live_digests(cycle, context, [change.id for change in context.plan.changes], salt)
    steps = tuple(
        _SavedChange(change.id, _action(change), live[change.id], change.cascade) for change in context.plan.changes
    )
    return _ClusterPlan(_identities(cycle), _rendered_digest(context, salt), steps)


def apply_plan(saved: SavedPlan, fleet: Fleet) -> Result:
    """Checks every cluster before writing to any, and then limits each pass to the reviewed changes."""
    if fleet.is_alone and not saved.clusters:
        return fleet.apply(lambda cycle: _PlanCheck(saved, cycle))
    plan, planned = fleet.diff()
    fleet.home.project.refuse(plan.failures)
    if saved.clusters.keys() - {cycle.cluster_ref.key for cycle, _ in planned}:
        raise InputError([Problem("StalePlan", f"The plan was made for other clusters. {_PLAN_AGAIN}")])
    for cycle, context in planned:
        _PlanCheck(saved, cycle)(context)
    return fleet.apply(lambda cycle: _PlanCheck(saved, cycle).narrowed)


def load_plan(path: StrPath) -> SavedPlan:
    try:
        data = Path(path).read_bytes()
        check_format(data, FORMAT, f"The plan {path}")
        saved = msgspec.json.decode(data, type=SavedPlan)
    except OSError as error:
        raise StorageError(f"The plan {path} cannot be read: {error.strerror}.") from None
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise StorageError(f"{path} is not a plan that diff --out wrote: {error}") from None
    for name, value in saved.options.items():
        if isinstance(value, bool) != isinstance(getattr(_DEFAULTS, name, None), bool):
            raise StorageError(f"{path} is not a plan that diff --out wrote: its option {name} has the wrong type.")
    return saved


class _PlanCheck(Struct, frozen=True):
    saved: SavedPlan
    cycle: Cycle

    def __call__(self, context: PlanContext) -> PlanContext:
        """New drift in objects that the plan does not touch is left for another run."""
        # In a later pass, the differences from the plan are this run's own writes.
        if not context.is_later_pass and (problems := self._problems(context)):
            raise InputError([*problems, Problem("StalePlan", f"Nothing was written. {_PLAN_AGAIN}")])
        return self.narrowed(context)

    def narrowed(self, context: PlanContext) -> PlanContext:
        cluster_plan = self.saved.for_cluster(self.cycle)
        steps = _renamed(cluster_plan.steps, context) if cluster_plan else ()
        reviewed = {(step.id, step.action.removeprefix("held ")) for step in steps}
        unreviewed = {change.id for change in context.plan.changes if (change.id, change.verb) not in reviewed}
        return replace(context, plan=context.plan.without(unreviewed))

    def _problems(self, context: PlanContext) -> list[Problem]:
        saved, cluster_plan, identities = self.saved, self.saved.for_cluster(self.cycle), _identities(self.cycle)
        if (
            cluster_plan is None
            or any(identities.get(name) != uid for name, uid in cluster_plan.identities.items())
            or saved.project != self.cycle.project_name
        ):
            return [Problem("StalePlan", "The plan was made for another target or project.")]
        if cluster_plan.rendered != _rendered_digest(context, saved.salt):
            return [Problem("StalePlan", "The source has changed since the plan was made.")]
        changes = {change.id: change for change in context.plan.changes}
        steps = {step.id: step for step in _renamed(cluster_plan.steps, context)}
        live = _live_digests(self.cycle, context, list(steps), saved.salt)
        # Pods and the like come and go, and were always going to follow their controller.
        controlled = {meta.id for meta in context.observed.cascade_scan.objects if meta.controller}
        faults = {}
        for id, step in steps.items():
            if live[id] != step.live:
                faults[id] = "it has changed since the plan was made"
            elif id not in changes or _action(changes[id]) != step.action:
                faults[id] = f"the plan says {step.action}, and that is no longer what it needs"
            elif more := set(changes[id].cascade) - set(step.cascade) - controlled:
                faults[id] = f"it would now take {min(more)} with it"
        needed = {edge.target for id in steps for edge in context.desired.graph.needs.get(id, ())}
        for id in changes.keys() - steps.keys():
            if changes[id].verb in (Verb.DELETE, Verb.ORPHAN) or (id in needed and changes[id].verb != Verb.UPDATE):
                faults[id] = f"it now needs a {changes[id].verb} that the plan does not have"
        return [Problem("StalePlan", fault, None, id) for id, fault in faults.items()]


def _renamed(steps: Sequence[_SavedChange], context: PlanContext) -> list[_SavedChange]:
    """A new object whose name a chart draws at random has another name in each render of the same source."""
    releases = (release for instance in context.desired.instances for release in instance.releases if release.content)
    unreviewed = {id for release in releases for id in release.objects} - {step.id for step in steps}
    new = [change for change in context.plan.changes if change.id in unreviewed and change.live is None]
    result = []
    for step in steps:
        if not step.live and step.id not in context.desired.graph.resources:
            alike = (change for change in new if (change.id[:3], _action(change)) == (step.id[:3], step.action))
            if twin := next(alike, None):
                new.remove(twin)
                step = replace(step, id=twin.id)
        result.append(step)
    return result


def _action(change: Change) -> str:
    return f"held {change.verb}" if change.hold else change.verb


def _identities(cycle: Cycle) -> dict[str, str]:
    if cycle.destination.state_file:
        return {"target": "a state file"}
    identities = cycle.destination.target.identities()
    return dict(list(identities.items())[:1])


def _rendered_digest(context: PlanContext, salt: str) -> str:
    """Uses scrypt, so that someone who gets the plan file cannot quickly guess a weak Secret from it."""
    instances = context.desired.instances
    contents = sorted((pair for instance in instances for pair in instance.stable_content()), key=lambda pair: pair[0])
    manifests = [(id, with_config_hash(each, None) if isinstance(each, dict) else each) for id, each in contents]
    manifests += [(id, manifest) for instance in instances for id, manifest, _ in instance.delete_hooks]
    rules = [[(rule.id, rule.paths) for rule in context.policy.ignore], context.policy.allowed_deletes]
    rules += [[(rule.id, rule.paths) for rule in each.policy.ignore] for each in instances if each.policy.ignore]
    content = hashlib.sha256(encode([manifests, rules])).digest()
    return hashlib.scrypt(content, salt=salt.encode(), n=2**14, r=8, p=1, dklen=20).hex()


def _live_digests(cycle: Cycle, context: PlanContext, ids: list[ObjectId], salt: str) -> dict[ObjectId, str]:
    """Uses the objects that the planner read, and reads only the others."""
    observed = context.observed
    found: dict[ObjectId, Any] = {id: observed.objects.get(id) for id in ids}
    found |= cycle.target_for(context.desired, context.inventories).read(
        {id: "" for id in ids if not found[id] and observed.present(id)}
    )
    digests = {}
    for id, live in found.items():
        meta = observed.present(id)
        if meta is None or not isinstance(live, dict):
            digests[id] = ""
        else:
            content = encode([meta.uid, meta.project, meta.version if id.group_kind == SECRET else comparable(live)])
            digests[id] = hashlib.blake2b(content, digest_size=16, key=salt.encode()[:64]).hexdigest()
    return digests
