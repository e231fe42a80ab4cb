"""One cluster's side of a run: its target, the policy that applies there, and its desired objects."""

from __future__ import annotations

import shlex
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import cast

from msgspec import Struct

from gitops.apps.expansion import Expansion
from gitops.apps.placement import Layout
from gitops.apps.values import Lookup
from gitops.core.structs import replace
from gitops.engine.delete_hooks import with_delete_hooks
from gitops.engine.expansion import expand, origin_of
from gitops.errors import Problem, UsageError
from gitops.events import Listener, Remark
from gitops.inventory.overrides import now
from gitops.model import InstanceKey, is_tool_kind
from gitops.project.charts import Deployed
from gitops.project.cluster_ref import HOME, ClusterRef, FleetConstraints
from gitops.project.controls import controls_of, with_controls
from gitops.project.destination import Destination
from gitops.project.instances import desired_of
from gitops.project.inventory_store import InventoryStore
from gitops.project.policies import app_health_rules, with_earlier_settings, with_policies
from gitops.project.project import Project
from gitops.project.tenant_checks import tenants_at_fault
from gitops.reconcile.changes import Policy
from gitops.reconcile.desired import Desired, Inventories
from gitops.reconcile.graph.builder import Graph
from gitops.reconcile.instance import Instance, removed_instance, suspended_instance
from gitops.reconcile.inventory import Inventory
from gitops.reconcile.plan.draft import Observed
from gitops.reconcile.plan.planner import missing_dependencies
from gitops.reconcile.rollout.gates import Gate, digest_of, gate_of, is_tracked
from gitops.reconcile.rollout.progress import Failure, Version
from gitops.reconcile.schema.identity import misspelt_since
from gitops.reconcile.target import Target
from gitops.sources.build_context import is_pull_request_job
from gitops.sources.source import Source

_Faults = Mapping[InstanceKey, Sequence[Problem]]


class Cycle(Struct, frozen=True):
    project: Project
    destination: Destination
    listener: Listener
    stop: threading.Event
    destroying: bool = False
    trigger: str = "apply"  # What the history gives as the cause of this run.
    is_watching: bool = False
    cluster_ref: ClusterRef = HOME
    home: Lookup | None = None  # Reads the home cluster's Secrets and ConfigMaps. None on the home cluster itself.
    constraints: Callable[[], FleetConstraints] = FleetConstraints
    newer_commit: str = ""  # See `Policy`.
    layout: Layout | None = None  # The home cluster's. None on the home cluster itself.
    restoring: Source | None = None  # The earlier commit that some instances are returned to, or repaired to.

    @property
    def target(self) -> Target:
        return self.destination.target

    @property
    def project_name(self) -> str:
        return self.destination.project_name

    @property
    def cluster(self) -> Target | None:
        return None if self.destination.state_file else self.target

    @property
    def policy(self) -> Policy:
        namespace = "" if self.destination.state_file else self.project.record_namespace
        policy = self.project.policy(self.project_name, namespace, self.destroying, self.cluster_ref)
        policy, constraints = replace(policy, newer_commit=self.newer_commit), self.constraints()
        return replace(
            policy, waiting=constraints.waiting, still_needed=constraints.still_needed, elsewhere=constraints.elsewhere
        )

    @property
    def is_gated(self) -> bool:
        """Windows and approvals apply to new commits, and never to a way back."""
        return self.trigger != "rollback" and self.restoring is None

    def gates(self, store: InventoryStore, desired: Desired) -> dict[InstanceKey, Gate]:
        if not (tracked := list(filter(is_tracked, desired.instances)) if self.is_gated else []):
            return {}
        time, failures = None if self.project.options.ignore_windows else now(), self.constraints().failures
        gates = {}
        for instance in tracked:
            inventory, shared = store.inventories.by_instance[instance.key], failures_for(instance, failures)
            newest = self.version_of(instance, inventory)
            if gate := gate_of(instance, inventory, newest, store.overrides.approvals, shared, time):
                gates[instance.key] = gate
        return gates

    def version_of(self, instance: Instance, inventory: Inventory) -> Version:
        source = self.project.source
        run = self.project.token if source.is_on_disk else ""
        return Version(source.commit, digest_of(instance, inventory), dict(instance.fetched), source.is_on_disk, run)

    def target_for(self, desired: Desired, inventories: Inventories) -> Target:
        """The target, extended with the tenants' accounts, and with buckets if the project has or had Assets."""
        target = self.target
        if self.destination.is_snapshot:
            return target
        if any(instance.key.is_asset for instance in desired.instances):
            from gitops.project.buckets import target_with_buckets

            target = target_with_buckets(self.project, self.destination, desired, self.home, self.stop)
        if inventories.has_accounts or any(instance.policy.account for instance in desired.instances):
            from gitops.targets.tenants import TargetWithAccounts

            target = cast(Target, TargetWithAccounts(target, desired, inventories))
        return target

    def load_store(self, for_update: bool = False) -> InventoryStore:
        return InventoryStore(self.destination, self.project.options.adopt, for_update)

    def deployed(self, store: InventoryStore, is_applying: bool = False) -> Deployed:
        namespace, inventories = self.project.record_namespace, store.inventories.by_instance
        return Deployed(self.project_name, namespace, inventories, is_applying, self.trigger == "rollback")

    def input_problems(self) -> list[Problem]:
        """The errors in the source that can be found without the target."""
        if self.destroying or self.project.entry_point is not None:
            return []
        return [*self.project.own.plain.problems, *self.project.layout.problems]

    def render(
        self,
        store: InventoryStore,
        is_applying: bool = True,
        earlier: Desired | None = None,
        on_expanded: Callable[[Expansion], None] = lambda _: None,
    ) -> Desired:
        """Raises InputError with every error in the source. `on_expanded` is called before that."""
        project, kinds, inventories = self.project, self.target.kinds(), store.inventories.by_instance
        is_applying = is_applying and not project.options.read_only
        rules = [] if self.destroying else project.health_rules
        in_use = (inventory for inventory in inventories.values() if inventory.entries)
        known = next(in_use, store.root if is_applying else None)
        origin = origin_of(project, self.destination.state_file, known)
        if not is_applying and is_pull_request_job():
            fetched_before = {place for inventory in inventories.values() for place in inventory.fetched}
            project.build.trusted = fetched_before.union(project.build.trusted or ())
        if self.destroying:
            instances = [
                (suspended_instance if old.entries and self.cluster_ref.leaves_alone(key) else removed_instance)(
                    old, origin
                )
                for key, old in inventories.items()
            ]
            desired, layout = Desired(instances, Graph({}, {}), kinds), None
        else:
            expansion = self.expand(store, is_applying)
            on_expanded(expansion)
            layout, precedence = expansion.layout, partial(self._precedence, expansion.layout, inventories)
            build = partial(desired_of, expansion, kinds, origin, inventories, earlier, self.cluster_ref, precedence)
            desired = self._checked(build, expansion, store, on_expanded)
            if not (project.options.read_only or project.options.as_adopted):
                desired = with_controls(desired, project, layout, inventories)
            rules = [*app_health_rules(desired, layout), *rules, *expansion.health_rules]
        self.target.use_health_rules(rules)
        desired = with_policies(desired, project, layout, inventories)
        desired = with_earlier_settings(desired, earlier, layout) if earlier and layout else desired
        return with_delete_hooks(desired, project, self.deployed(store), self.cluster, self.destroying, self.home)

    def expand(self, store: InventoryStore, is_applying: bool = False) -> Expansion:
        project, deployed = self.project, self.deployed(store, is_applying)
        if project.entry_point is None and not project.layout.declarations.owned:
            _refuse_without_entry_point(store.inventories.by_instance.values())
        return expand(project, self.target.kinds(), self.cluster, self.cluster_ref, self.home, deployed, self.layout)

    def _precedence(
        self, layout: Layout, inventories: Mapping[InstanceKey, Inventory], instance: Instance
    ) -> tuple[bool, ...]:
        """A shared object changes under the strictest App's settings, and also if --only names just one of its Apps."""
        controls = controls_of(instance, self.project, layout, inventories.get(instance.key))
        policy = Policy("", only=self.project.only)
        return controls.needs_approval, bool(controls.windows), policy.chooses(instance.key.cluster, instance.lineage)

    def _checked(
        self,
        build: Callable[[_Faults], tuple[Desired, list[Problem]]],
        expansion: Expansion,
        store: InventoryStore,
        on_expanded: Callable[[Expansion], None],
    ) -> Desired:
        """An error in a tenant's files fails only that tenant. Any other stops the run."""
        faults: dict[InstanceKey, list[Problem]] = {}
        while True:
            desired, problems = build(faults)
            known = {problem for each in faults.values() for problem in each}
            problems = self._with_other_problems(desired, [each for each in problems if each not in known], store)
            found = tenants_at_fault(problems, desired, expansion.layout)
            if not found.keys() - faults.keys():
                break
            faults = found | faults
            # A watcher renders again once a missing dependency exists.
            expansion.lookup.asked.update(edge.target for _, edge in desired.graph.external_edges)
            on_expanded(expansion)
        self.project.refuse(problem for problem in problems if not any(problem in each for each in found.values()))
        located = self.project.located
        instances = [replace(instance, problems=tuple(located(instance.problems))) for instance in desired.instances]
        return replace(desired, instances=instances)

    def _with_other_problems(self, desired: Desired, problems: list[Problem], store: InventoryStore) -> list[Problem]:
        problems += misspelt_since(desired.graph.resources, store.inventories.entries, desired.kinds)
        own = desired.instances[0]
        if any(map(is_tool_kind, {(id.group, id.kind) for id, _, _ in own.resources})):
            from gitops.readers.deployed_folders import deployed_folders

            problems += deployed_folders(own, self.project.source)
        # After any other error, a dependency may only seem to be missing because its file did not load.
        if all(problem.reason in ("Duplicate", "Cycle", "InvalidDependency") for problem in problems):
            live = self.target.read_metadata({edge.target: "" for _, edge in desired.graph.external_edges})
            problems += missing_dependencies(desired, Observed(live))
        return problems


def _refuse_without_entry_point(inventories: Iterable[Inventory]) -> None:
    """Otherwise every App would seem to have left Git."""
    for inventory in inventories:
        for origin in inventory.origins if inventory.entries else ():
            if origin.entry_point:
                raise UsageError(
                    f"Project {inventory.project} was deployed from the entry point {origin.entry_point}.\n"
                    f"Pass --entry-point {shlex.quote(origin.entry_point)}, or set entryPoint in gitops.yaml."
                )


def failures_for(instance: Instance, failures: Mapping[str, Sequence[Failure]]) -> list[Failure]:
    """The failures on other clusters that this instance shares. Without a rollout, each cluster is on its own."""
    shared = failures.get(instance.key.app, ()) if instance.controls.has_steps and instance.controls.rolls_back else ()
    return [failure for failure in shared if failure.cluster != instance.key.cluster]


def count_skipped(skipped: Sequence[str], listener: Listener) -> None:
    if skipped:
        files = "1 file that is not a manifest" if len(skipped) == 1 else f"{len(skipped)} files that are not manifests"
        listener(Remark(f"Skipped {files}: {', '.join(skipped[:3])}{', ...' if len(skipped) > 3 else ''}"))
