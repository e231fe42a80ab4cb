"""One cluster's side of a run: its target, the policy that applies there, and its desired objects."""

from __future__ import annotations

import shlex
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

from msgspec import Struct

from gitops.apps.expansion import Expansion
from gitops.apps.placement import Layout
from gitops.apps.values import Lookup
from gitops.core.clock import SYSTEM, Clock
from gitops.core.structs import replace
from gitops.engine.delete_hooks import with_delete_hooks
from gitops.engine.earlier import Earlier
from gitops.engine.expansion import expand, origin_of
from gitops.engine.rollout.settings import controls_of, with_controls
from gitops.errors import Problem, UsageError
from gitops.events import Listener, Remark
from gitops.inventory.history import RunId, with_note
from gitops.inventory.overrides import Overrides, edit_overrides
from gitops.model import InstanceKey, is_tool_kind
from gitops.project.charts import Deployed
from gitops.project.cluster_ref import HOME, ClusterRef, FleetConstraints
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
from gitops.reconcile.schema.identity import misspelt_since
from gitops.reconcile.target import Target, TargetWriter
from gitops.rollout.pins import VersionPin
from gitops.rollout.steps import Steps
from gitops.sources.build_context import is_pull_request_job
from gitops.sources.source import Source
from gitops.targets.holder import user_name

_Faults = Mapping[InstanceKey, Sequence[Problem]]


class RunOptions(Struct, frozen=True, kw_only=True):
    """How a run behaves. One that ends by itself needs none of these."""

    will_retry: bool = False  # What fails is tried again, so a failed write does not fail a rollout yet.
    holds_lock: bool = False  # Progress may be recorded even if no object is written.
    follows_health: bool = False  # It sees each App become healthy, even without --wait.
    paces_commits: bool = False  # Commits keep coming, so each step takes the newest that it may have.
    records_load_errors: bool = False  # A source that does not load shows in the root inventory's status.
    names_repairs: bool = False  # The history tells a pass that only undid drift from a deploy.


class Cycle(Struct, frozen=True):
    project: Project
    destination: Destination
    listener: Listener
    stop: threading.Event
    destroying: bool = False
    goes_back: bool = False  # Someone has asked for this earlier commit.
    trigger: str = "apply"  # What the history gives as the cause of this run.
    run: RunOptions = RunOptions()
    clock: Clock = SYSTEM
    cache: TargetWriter | None = None  # Answers the reads of objects in place of the target.
    newer_commit: str = ""  # See `Policy`.
    restoring: Source | None = None  # The earlier commit that some instances are returned to, or repaired to.
    # The rest is for a fleet.
    cluster_ref: ClusterRef = HOME
    home: Lookup | None = None  # Reads the home cluster's Secrets and ConfigMaps. None on the home cluster itself.
    layout: Layout | None = None  # The home cluster's. None on the home cluster itself.
    constraints: Callable[[], FleetConstraints] = FleetConstraints
    steps: Steps | None = None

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
        constraints = self.constraints()
        policy = replace(policy, newer_commit=self.newer_commit, moving=constraints.moving)
        return replace(
            policy, waiting=constraints.waiting, still_needed=constraints.still_needed, elsewhere=constraints.elsewhere
        )

    @property
    def is_gated(self) -> bool:
        """Windows and approvals apply to new commits, and never to a way back."""
        return not self.goes_back and self.restoring is None

    def gates(self, instance: Instance) -> bool:
        return self.is_gated and not instance.is_rolled_back_by_hand

    def watches(self, instance: Instance) -> bool:
        """Whether this run stays to see the instance become healthy."""
        return self.run.follows_health or instance.policy.wait or instance.controls.soak > 0

    def user(self) -> str:
        """Who runs this, for the record."""
        caller = self.target.caller()
        return caller.user if caller else user_name()

    @property
    def objects(self) -> TargetWriter:
        """The target's objects, with the run's own rights."""
        return self.cache or self.target

    def as_accounts(self, desired: Desired, inventories: Inventories) -> TargetWriter:
        """The target's objects, each with the rights of the App that has it."""
        return self._with_accounts(self.objects, desired, inventories)

    def target_for(self, desired: Desired, inventories: Inventories) -> TargetWriter:
        """Like `as_accounts`, and with buckets if the project has or had Assets."""
        target = self.objects
        if any(instance.key.is_asset for instance in desired.instances) and not self.destination.is_snapshot:
            from gitops.project.buckets import target_with_buckets

            target = target_with_buckets(target, self.project, self.destination, desired, self.home, self.stop)
        return self._with_accounts(target, desired, inventories)

    def _with_accounts(self, target: TargetWriter, desired: Desired, inventories: Inventories) -> TargetWriter:
        has_accounts = inventories.has_accounts or any(instance.policy.account for instance in desired.instances)
        if self.destination.is_snapshot or not has_accounts:
            return target
        from gitops.targets.tenants import TargetWithAccounts

        return TargetWithAccounts(target, desired, inventories)

    def without_steps(self) -> Cycle:
        """For a run that does not check other clusters, and so assumes that each earlier step succeeds."""
        return replace(self, constraints=lambda: replace(self.constraints(), waiting={}))

    def earlier(self, store: InventoryStore, is_applying: bool = False) -> Earlier:
        deployed = self.deployed(store, is_applying)
        return Earlier(self.project, self.target.kinds(), self.cluster, self.home, deployed)

    def run_id(self, trigger: str = "") -> RunId:
        trigger = trigger or self.trigger
        token = f"{self.project.token}.{trigger}" + (f".{self.restoring.commit[:12]}" if self.restoring else "")
        return RunId(token, trigger, self.restoring or self.project.source, self.clock.now())

    def add_note(
        self, store: InventoryStore, note: str, result: str = "converged", pin: VersionPin | None = None
    ) -> None:
        store.set_history(with_note(store.root.history, note, result, self.run_id().for_pin(pin)))

    def note_consent(self, store: InventoryStore, note: str, pin: VersionPin | None = None) -> None:
        """What was held goes on now, in an entry of its own."""
        store.set_history(with_note(store.root.history, note, "converged", self.run_id().for_pin(pin), True))

    def edit_overrides(self, edit: Callable[[Overrides], Overrides]) -> None:
        edit_overrides(self.target, self.project_name, edit, self.clock.now())

    def load_store(self, for_update: bool = False) -> InventoryStore:
        return InventoryStore(self.destination, self.project.options.adopt, for_update)

    def deployed(self, store: InventoryStore, is_applying: bool = False) -> Deployed:
        namespace, inventories = self.project.record_namespace, store.inventories.by_instance
        return Deployed(self.project_name, namespace, inventories, is_applying, self.goes_back)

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
        self._order_removals(desired, inventories, layout)
        return with_delete_hooks(desired, self.earlier(store), self.destroying)

    def expand(self, store: InventoryStore, is_applying: bool = False) -> Expansion:
        project, deployed = self.project, self.deployed(store, is_applying)
        if project.entry_point is None and not project.layout.declarations.owned:
            _refuse_without_entry_point(store.inventories.by_instance.values())
        return expand(project, self.target.kinds(), self.cluster, self.cluster_ref, self.home, deployed, self.layout)

    def _order_removals(
        self, desired: Desired, inventories: Mapping[InstanceKey, Inventory], layout: Layout | None
    ) -> None:
        placed = layout.placements if layout else {}
        for instance in desired.instances:
            if self.steps and instance.is_removed and not (self.project.only or self.project.options.orphan):
                own = inventories[instance.key].controls.get(instance.key.app)
                if own and own.dependents:
                    gone = (InstanceKey(*pair) for pair in own.dependents)
                    self.steps.delete_after(instance.key, [key for key in gone if key not in placed])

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
        is_loaded = all(problem.reason in ("Duplicate", "Cycle", "InvalidDependency") for problem in problems)
        if is_loaded and (outside := {edge.target: "" for _, edge in desired.graph.external_edges}):
            live = self.as_accounts(desired, store.inventories).read_metadata(outside)
            problems += missing_dependencies(desired, Observed(live))
        return problems


def _refuse_without_entry_point(inventories: Iterable[Inventory]) -> None:
    """Otherwise every App would seem to have left Git."""
    for inventory in inventories:
        if not inventory.entries:
            continue
        for origin in inventory.origins:
            if origin.entry_point:
                raise UsageError(
                    f"Project {inventory.project} was deployed from the entry point {origin.entry_point}.\n"
                    f"Pass --entry-point {shlex.quote(origin.entry_point)}, or set entryPoint in gitops.yaml."
                )


def count_skipped(skipped: Sequence[str], listener: Listener) -> None:
    if skipped:
        files = "1 file that is not a manifest" if len(skipped) == 1 else f"{len(skipped)} files that are not manifests"
        listener(Remark(f"Skipped {files}: {', '.join(skipped[:3])}{', ...' if len(skipped) > 3 else ''}"))
