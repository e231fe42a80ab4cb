"""Turns waves, hooks, kapp's change rules and an App's `dependsOn` into edges to and from gates."""

from __future__ import annotations

import re
from collections.abc import Container, Iterator, Mapping, Sequence
from itertools import pairwise, product
from typing import NamedTuple

from msgspec import Struct

from gitops.core import hooks, metadata
from gitops.errors import Problem
from gitops.model import InstanceKey, Manifest, ObjectId, Resource
from gitops.reconcile.graph.ordering import Edge, Why, gate, is_gate
from gitops.reconcile.instance import Instance

# Prefixes of the notes in an inventory entry that order its delete once the manifest is gone. A gate's name follows.
MEMBER_OF, DELETED_AFTER, DELETED_BEFORE, DELETED_BEFORE_WRITING = "+", "-", ">", "<"

_GROUP, _RULE = "kapp.k14s.io/change-group", "kapp.k14s.io/change-rule"
_RULE_TEXT = re.compile(r"\s*(upsert|delete) (before|after) (upserting|deleting) (\S+)\s*")
_ORDERING = (hooks.ARGO, hooks.HELM, hooks.WAVE, metadata.PRE_WAVE, "kapp.k14s.io/change-")
_PHASES = {"pre": 0, "with": 1, "post": 2}
_ANNOTATIONS = ("metadata", "annotations")

_Needs = Mapping[ObjectId, Sequence[Edge]]


class _Rank(NamedTuple):
    """Objects of one rank are applied together, once those of the rank before are healthy."""

    phase: int
    wave: int
    turn: tuple[str, int, str] = ("", 0, "")  # Only a Helm hook has one.

    def __str__(self) -> str:
        name, _, kind = self.turn
        wave = f"{list(_PHASES)[self.phase]} wave {self.wave}"
        return f"{wave}, {kind} {name}" if name else wave


class Stages(Struct):
    edges: dict[ObjectId, list[Edge]] = {}
    notes: dict[ObjectId, list[str]] = {}
    after_deleting: dict[ObjectId, list[str]] = {}  # For each object, the groups that are deleted before its write.
    # A hook's own node is its first phase. For each later phase, a gate stands in for it.
    reruns: dict[ObjectId, tuple[ObjectId, hooks.When]] = {}

    def join(self, id: ObjectId, name: str, why: Why = "member") -> None:
        self.edges.setdefault(gate(name), []).append(Edge(id, why, ()))
        self.notes.setdefault(id, []).append(MEMBER_OF + name)

    def follow(self, id: ObjectId, name: str) -> None:
        self.edges.setdefault(gate(name), [])
        self.edges.setdefault(id, []).append(Edge(gate(name), "stage", _ANNOTATIONS))


def gate_name(app: str) -> str:
    return InstanceKey(app).title


def is_staged(manifest: Manifest) -> bool:
    annotations = manifest["metadata"].get("annotations")
    return annotations is not None and any(key.startswith(_ORDERING) for key in annotations)


def stages_of(
    instances: Sequence[Instance], needs: _Needs, installing: Container[ObjectId], problems: list[Problem]
) -> Stages:
    stages, awaited = Stages(), {name for instance in instances for name in instance.depends_on}
    with_waves = {name for instance in instances if instance.resources for name in instance.child_waves}
    awaited |= {instance.key.app for instance in instances if not with_waves.isdisjoint(instance.lineage)}
    staged = []
    for instance in instances:
        annotated = [resource for resource in instance.resources if is_staged(resource.manifest)]
        staged += annotated
        if annotated or instance.depends_on or instance.key.app in awaited:
            ranks = _ranks(instance, needs, installing, stages)
            _order_waves(instance, ranks, instance.key.app in awaited, stages)
    by_app = {instance.key.app: instance for instance in instances}
    for instance in instances:
        _order_children(instance, by_app, needs, stages)
    _order_groups(staged, stages, problems)
    return stages


def _order_children(parent: Instance, by_app: Mapping[str, Instance], needs: _Needs, stages: Stages) -> None:
    """Orders an Application's own objects around the Applications that it deploys, by their waves."""
    ranks = _ranks(parent, needs, (), Stages()) if parent.child_waves else {}
    own = {id: rank[:2] for id, rank in ranks.items() if not is_gate(id)}
    for name, wave in parent.child_waves.items():
        members = [instance for instance in by_app.values() if name in instance.lineage]
        before = [id for id, rank in own.items() if rank < (_PHASES["with"], wave)]
        after = [id for id, rank in own.items() if rank > (_PHASES["with"], wave)]
        for id in before:
            stages.join(id, f"before {gate_name(name)}")
        if before:
            for id, _, _ in (resource for member in members for resource in member.resources):
                stages.follow(id, f"before {gate_name(name)}")
        for id, member in product(after, members):
            stages.follow(id, gate_name(member.key.app))


def _ranks(instance: Instance, needs: _Needs, installing: Container[ObjectId], stages: Stages) -> dict[ObjectId, _Rank]:
    """A hook that runs on neither an install nor an upgrade has none."""
    ranks = {}
    for id, manifest, _ in instance.resources:
        hook = instance.hook_rules.hook_of(manifest)
        if wave := metadata.annotation(manifest, metadata.PRE_WAVE):
            ranks[id] = _Rank(_PHASES["pre"], int(wave), hooks.turn_of(manifest))
        elif hook is None:
            ranks[id] = _Rank(_PHASES["with"], hooks.weight_of(manifest))
        else:
            phases = hook.phases("install" if id in installing or not hook.runs_on("upgrade") else "upgrade")
            for when in phases:
                node = id if when == phases[0] else gate(f"{id}, {when} hook")
                ranks[node] = _Rank(_PHASES[when], hooks.weight_of(manifest))
                if hook.is_helm:
                    ranks[node] = ranks[node]._replace(turn=hooks.turn_of(manifest))
                if node != id:
                    stages.reruns[node] = id, when
    # A Namespace or CRD moves up to the earliest object that needs it. So does a hook that another of the same weight
    # refers to, since a Job would wait for ever for a Secret whose name only happens to sort later.
    for id, rank in list(ranks.items()):
        for edge in needs.get(id, ()):
            if (other := ranks.get(edge.target)) and (edge.why in ("namespace", "crd") or other[:2] == rank[:2]):
                ranks[edge.target] = min(other, rank)
    return ranks


def _order_waves(instance: Instance, ranks: Mapping[ObjectId, _Rank], is_awaited: bool, stages: Stages) -> None:
    app, order = instance.key.app, sorted(set(ranks.values()))
    names = {rank: f"{app or 'the source'}, {rank}" for rank in order[:-1]}
    names |= {rank: gate_name(app) for rank in order[-1:] if is_awaited}
    # Each wave follows the gate of the previous one. The first follows the Apps in `dependsOn`.
    earlier = {rank: [names[previous]] for previous, rank in pairwise(order)}
    earlier |= {rank: [gate_name(name) for name in instance.depends_on] for rank in order[:1]}
    # Helm runs its post hooks as soon as the chart's objects exist. Their pods may well wait for such a hook.
    post = [rank for rank in order if rank.phase == _PHASES["post"]]
    unawaited = None
    if post and all(rank.turn[0] for rank in post):
        unawaited = max((rank for rank in order if rank.phase == _PHASES["with"]), default=None)
    # With health checks, the Apps that depend on this one need its other objects only to be applied.
    needed: Why = "member" if instance.health_checks is None else "applied"
    ready = stages.edges.setdefault(gate(gate_name(app)), []) if is_awaited else []
    for id, rank in ranks.items():
        for name in earlier[rank]:
            stages.follow(id, name)
        if rank == unawaited:
            stages.join(id, names[rank], "installed")
            ready.append(Edge(id, needed, ()))
        elif rank in names:
            stages.join(id, names[rank], needed if rank == order[-1] else "member")
    ready += (Edge(id, needed, ()) for id, can_wait in instance.held_by_others.items() if can_wait)
    ready += (Edge(id, "check", ()) for id in instance.health_checks or ())
    if is_awaited and not ranks:
        for before in instance.depends_on:
            stages.follow(gate(gate_name(app)), gate_name(before))
    # A wave whose objects are all unchanged must still wait for the waves before it.
    for rank, name in names.items():
        for before in earlier[rank]:
            stages.follow(gate(name), before)


def _order_groups(resources: Sequence[Resource], stages: Stages, problems: list[Problem]) -> None:
    members: dict[str, list[ObjectId]] = {}
    for id, manifest, _ in resources:
        for _, name in _values(manifest, _GROUP):
            members.setdefault(f"group {name.strip()}", []).append(id)
    for name, ids in members.items():
        for id in ids:
            stages.join(id, name)
    leaders: dict[str, list[ObjectId]] = {}
    for id, manifest, location in resources:
        for key, text in _values(manifest, _RULE):
            if match := _RULE_TEXT.fullmatch(text):
                _apply_rule(id, match, stages, leaders)
            else:
                message = f"{key} must read like: upsert after upserting GROUP"
                problems.append(Problem("InvalidDependency", message, location, id, (*_ANNOTATIONS, key)))
    for name, ids in leaders.items():
        for id in ids:
            stages.join(id, f"before {name}")
        for id in members.get(name, ()):
            stages.follow(id, f"before {name}")


def _apply_rule(id: ObjectId, match: re.Match[str], stages: Stages, leaders: dict[str, list[ObjectId]]) -> None:
    name = f"group {match[4]}"
    # The two rules that are missing here always hold, because deletes follow writes.
    match match.groups()[:3]:
        case ("upsert", "after", "upserting"):
            stages.follow(id, name)
        case ("upsert", "before", "upserting"):
            leaders.setdefault(name, []).append(id)
        case ("upsert", "after", "deleting"):
            stages.after_deleting.setdefault(id, []).append(name)
        case ("delete", "before", "upserting"):
            stages.notes.setdefault(id, []).append(DELETED_BEFORE_WRITING + name)
        case ("delete", order, "deleting"):
            stages.notes.setdefault(id, []).append((DELETED_AFTER if order == "after" else DELETED_BEFORE) + name)


def _values(manifest: Manifest, key: str) -> Iterator[tuple[str, str]]:
    annotations = manifest["metadata"].get("annotations", {})
    return ((name, text) for name, text in annotations.items() if name == key or name.startswith(f"{key}."))
