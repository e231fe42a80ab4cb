"""Splits what gitops deploys into comparisons: one for each cluster, and for each overlay or chart that has changed."""

from __future__ import annotations

import posixpath
from collections.abc import Mapping
from itertools import product

from gitops.apps.expansion import Chooser, Expansion, RenderedApp
from gitops.apps.placement import Layout
from gitops.apps.values import Lookup
from gitops.core.reasons import WarningReason
from gitops.core.structs import replace
from gitops.engine.cluster_identities import HOME_IDENTITY, address_of, offline_identities
from gitops.engine.expansion import expand
from gitops.errors import UNAVAILABLE, Problem
from gitops.inventory.cluster_records import Address
from gitops.model import Origin
from gitops.project.cluster_ref import ClusterRef
from gitops.project.instances import desired_of
from gitops.project.policies import with_policies
from gitops.project.project import Project
from gitops.readers.paths import read_file
from gitops.reconcile.instance import Instance
from gitops.reconcile.schema.kinds import builtin_kinds
from gitops.review.comparisons import Comparison, Unrendered, trust
from gitops.review.rendering import expansion_of
from gitops.sources.scan import BuildRoot

# The names of the charts and kustomizations in one comparison. "" stands for the plain files and the Apps.
_Group = frozenset[str]


def comparisons_of(base: Project | None, head: Project, is_tolerant: bool) -> list[Comparison]:
    """The home cluster's comparisons, of which the first has its Apps, and then one for each other cluster.

    If `is_tolerant`, an App that fails alike at both commits, and that the change leaves alone, is only unchecked.
    """
    splitter = _Splitter(base, head, is_tolerant)
    home = splitter.home_cluster()
    others = {identity for side in splitter.identities for identity in side.values()} - {HOME_IDENTITY}
    return home + [splitter.other_cluster(identity, home[0]) for identity in sorted(others)]


class _Splitter:
    def __init__(self, base: Project | None, head: Project, is_tolerant: bool) -> None:
        self.base, self.head, self.is_tolerant = base, head, is_tolerant
        self.old_layout = self._layout_of(base) if base else None
        self.new_layout = self._layout_of(head)
        old = _addresses(self.old_layout, base) if base and self.old_layout else {}
        new = _addresses(self.new_layout, head)
        before = offline_identities(old, {}, head.config.context)
        # Each Cluster's identity by name, at the base and at the head. A renamed Cluster keeps its identity.
        self.identities = (
            before,
            offline_identities(new, {before[name]: {name: old[name]} for name in old}, head.config.context),
        )
        self.old_digests, self.new_digests = _digests(base) if base else {}, _digests(head)
        self.affected = {name for name, _ in self.old_digests.items() ^ self.new_digests.items()}
        if head.options.values or (base and base.config != head.config):
            self.affected = {*self.old_digests, *self.new_digests}

    def _layout_of(self, project: Project) -> Layout:
        if project.entry_point is None:
            return project.layout
        expansion = expand(project, builtin_kinds())
        if project is self.base:
            trust(self.head, [remote for app in expansion.apps for remote in app.fetched])
        return expansion.layout

    def home_cluster(self) -> list[Comparison]:
        if len(self.old_digests) <= 1 and len(self.new_digests) <= 1:
            return [self._for_group(frozenset({"", *self.old_digests, *self.new_digests}), "")]
        groups = [frozenset({name}) for name in ("", *sorted(self.affected))]
        by_group = {group: self._for_group(group, _name(group)) for group in groups}
        while move := _find_move(by_group):
            source, target = move
            del by_group[source], by_group[target]
            by_group[source | target] = self._for_group(source | target, _name(target))
        return [by_group[group] for group in sorted(by_group, key=sorted)]

    def other_cluster(self, identity: str, home: Comparison) -> Comparison:
        lookups = home.expansions[0].lookup, home.expansions[1].lookup
        return self._compare("", identity, *self._expand(identity, lambda _: True, *lookups))

    def _for_group(self, group: _Group, name: str) -> Comparison:
        failed: dict[str, Problem] = {}

        def chooses(build: BuildRoot | None) -> bool:
            if build is None:
                return "" in group
            return build.name not in failed and ("" if build.kind == "sealed" else build.name) in group

        old, new = self._expand(HOME_IDENTITY, chooses)
        for build, output in (*old.apps[0].outputs.items(), *new.apps[0].outputs.items()):
            is_untouched = build.name not in self.affected and build.kind != "sealed"
            for problem in output.problems:
                if is_untouched or problem.reason in UNAVAILABLE:
                    failed[build.name] = problem
        # What fails at one commit is left out at both. Otherwise its objects would show as created or deleted.
        if failed:
            old, new = self._expand(HOME_IDENTITY, chooses)
        comparison = self._compare(name, HOME_IDENTITY, old, new)
        builds = [item for side in (self.base, self.head) if side for item in side.roots.inputs.items()]
        for failure, problem in failed.items():
            paths = {path for build, inputs in builds if build.name == failure for path in inputs.paths}
            files = frozenset(filter(self._differs, paths))
            is_affected = failure in self.affected or bool(files)
            comparison.unrendered.append(Unrendered(problem, is_affected, problem.location, files, name))
        return comparison

    def _cluster_refs(self, identity: str) -> tuple[ClusterRef, ClusterRef]:
        old, new = (tuple(sorted(name for name in side if side[name] == identity)) for side in self.identities)
        is_home, former = identity == HOME_IDENTITY, tuple(name for name in old if name not in new)
        return ClusterRef(is_home, identity, old), ClusterRef(is_home, identity, new, former)

    def _expand(
        self, identity: str, chooses: Chooser, old_home: Lookup | None = None, new_home: Lookup | None = None
    ) -> tuple[Expansion, Expansion]:
        old_ref, new_ref = self._cluster_refs(identity)
        if self.base:
            old = _expansion(self.base, chooses, old_ref, old_home, self.old_layout)
        else:
            old = replace(expansion_of([], self.head), is_empty=True)
        trust(self.head, [remote for app in old.apps for remote in app.fetched])
        return old, _expansion(self.head, chooses, new_ref, new_home, self.new_layout)

    def _compare(self, name: str, identity: str, old: Expansion, new: Expansion) -> Comparison:
        old_ref, new_ref = self._cluster_refs(identity)
        origin = Origin("", (self.base or self.head).namespace)
        desired, problems = desired_of(old, builtin_kinds(), origin, cluster_ref=old_ref)
        problems = [problem for problem in problems if problem.reason != WarningReason.NOT_EXPANDED]
        desired = with_policies(desired, self.base, old.layout, {}) if self.base else desired
        comparison = Comparison(
            name, (old, new), self.head.namespace, desired, problems, cluster_ref=new_ref, project=self.head
        )
        new_apps = {app.key: app for app in new.apps[1:]}
        has_failures = self.is_tolerant and any(instance.problems for instance in desired.instances)
        failing = comparison.desired_head()[0].by_key if has_failures else {}
        for before in old.apps[1:]:
            after = new_apps.get(before.key)
            problems = after.contents.problems if after else []
            is_unavailable = bool(problems) and all(problem.reason in UNAVAILABLE for problem in problems)
            if before.key in failing and _fail_alike(desired.by_key[before.key], failing[before.key]):
                problems = list(failing[before.key].problems)
            elif not is_unavailable:
                problems = []
            is_left_alone = after and problems and _is_same_app(before, after, old, new)
            if after and is_left_alone and not any(map(self._differs, before.files | after.files)):
                comparison.unchecked.add(before.key)
                comparison.unrendered += [Unrendered(problem, False, problem.location) for problem in problems]
            elif not is_unavailable:
                comparison.base_problems += before.contents.problems
        return comparison

    def _differs(self, path: str) -> bool:
        return (read_file(self.base.source.tree, path) if self.base else None) != read_file(self.head.source.tree, path)


def _addresses(layout: Layout, project: Project) -> dict[str, Address]:
    return {name: address_of(spec, project.namespace) for name, spec in layout.clusters.items()}


def _expansion(
    project: Project, chooses: Chooser, ref: ClusterRef, home: Lookup | None, layout: Layout | None
) -> Expansion:
    if project.entry_point is None:
        return project.expansion(builtin_kinds(), None, chooses, ref, home)
    return expand(project, builtin_kinds(), None, ref, home, layout=layout)


def _find_move(by_group: Mapping[_Group, Comparison]) -> tuple[_Group, _Group] | None:
    """Two groups between which objects move, as when a folder is renamed. A move is not a delete and a create."""
    old = {group: set(comparison.base.graph.resources) for group, comparison in by_group.items()}
    new = {group: set(comparison.desired_head()[0].graph.resources) for group, comparison in by_group.items()}
    for source, target in product(by_group, repeat=2):
        moved = (old[source] - new[source]) & (new[target] - old[target])
        if moved and old[source].isdisjoint(old[target]) and new[source].isdisjoint(new[target]):
            return source, target
    return None


def _fail_alike(before: Instance, after: Instance) -> bool:
    old, new = ([(problem.reason, problem.message) for problem in each.problems] for each in (before, after))
    return bool(old) and old == new


def _is_same_app(before: RenderedApp, after: RenderedApp, old: Expansion, new: Expansion) -> bool:
    assert before.placement is not None and after.placement is not None
    has_same_catalog = not after.placement.spec.source.package or old.layout.catalogs == new.layout.catalogs
    return before.placement.spec == after.placement.spec and has_same_catalog


def _digests(project: Project) -> dict[str, str]:
    if project.entry_point is not None:
        return {}
    return {build.name: project.roots.inputs[build].digest for build in project.own.roots if build.kind != "sealed"}


def _name(group: _Group) -> str:
    return "" if "" in group else posixpath.dirname(min(group)) or "."
