"""Each guard alone, without a target, and the table against its description in docs/safety.md."""

import re
from pathlib import Path

import pytest
from msgspec.structs import replace

from gitops.core.reasons import HoldReason
from gitops.model import InstanceKey, Location, ObjectId, Origin, Resource
from gitops.reconcile.changes import Change, Hold, Policy
from gitops.reconcile.desired import Desired, Inventories
from gitops.reconcile.graph.builder import Graph
from gitops.reconcile.guards import rollouts, rules, tenants
from gitops.reconcile.guards.table import GUARDS, Consent, Stage, hold_for
from gitops.reconcile.instance import Instance
from gitops.reconcile.inventory import Installation, Inventory, InventoryEntry
from gitops.reconcile.object_meta import OtherTool, summarise
from gitops.reconcile.plan.draft import DraftPlan, Observed
from gitops.reconcile.releases import HELM, ChartRelease, ReleaseId, Revision, StoredRevision
from gitops.reconcile.schema.kinds import Kinds
from gitops.reconcile.sync_policy import SyncPolicy
from gitops.reconcile.target import CascadeScan, Unreadable
from gitops.reconcile.tenancy import Allow, Limit, Tenancy
from gitops.rollout.gates import Gate

APP, OTHER_APP = InstanceKey("shop"), InstanceKey("store")
HERE = Origin("/repo", "default")
CONFIG = ObjectId("", "ConfigMap", "default", "settings")
CHILD = ObjectId("", "ConfigMap", "default", "child")
CLAIM = ObjectId("", "PersistentVolumeClaim", "default", "data")
NAMESPACE = ObjectId("", "Namespace", "", "team")
CRON_JOB = ObjectId("batch", "CronJob", "default", "nightly")
JOB = ObjectId("batch", "Job", "default", "seed")
WIDGET = ObjectId("example.com", "Widget", "default", "settings")
FLUX = ObjectId("kustomize.toolkit.fluxcd.io", "Kustomization", "flux-system", "apps")
SHOP = ReleaseId("default", "shop")
RELEASE = Installation("web", "https://charts.example.com", "shop", "default")


def meta(id, **fields):
    return summarise({"uid": "1"}, id)._replace(**{"project": "mine", **fields})


def case(verb="delete", id=CONFIG, *, live=(), app=(), other_app=(), policy=(), api="v1", immutable=(), **given):
    """A change to an object in the inventory, and its draft plan. Without arguments, no guard objects to it."""
    ids = [*given.get("wanted", ()), *([] if verb == "delete" else [id])]
    resources = {id: Resource(id, {"apiVersion": api, "kind": id.kind, "metadata": {}}, Location("")) for id in ids}
    instances = [
        replace(Instance(APP, HERE, tuple(resources.values())), **dict(app)),
        replace(Instance(OTHER_APP, HERE, (), installation=replace(RELEASE, name="store")), **dict(other_app)),
    ]
    change = Change(verb, id, APP, live=meta(id, **dict(live)), immutable=immutable)
    changes = {other.id: other for other in (change, *given.get("others", ()))}
    entries = tuple(
        InventoryEntry(id, api, "shop/all.yaml", (0,), uid="1") for id in (*changes, *given.get("kept", ()))
    )
    if hook := given.get("delete_hook"):
        entries += (InventoryEntry(hook, api, "shop/all.yaml", (0,), is_delete_hook=True),)
    inventory = Inventory(project="mine", app="shop", salt="00", origins=(HERE,), entries=entries, installation=RELEASE)
    other = Inventory(project="mine", app="store", salt="00")
    desired = Desired(instances, Graph(resources, {}), Kinds({}, complete=True))
    observed, cascades = given.get("observed", Observed()), {id: given.get("cascade", [])}
    return change, DraftPlan(
        desired,
        Inventories({APP: inventory, OTHER_APP: other}),
        observed,
        Policy("mine", **dict(policy)),
        changes,
        cascades,
        trying={APP},
    )


def held_delete(id):
    return Change("delete", id, APP, hold=Hold(HoldReason.RECREATED, ""))


def mass(deletes, total):
    ids = [CONFIG._replace(name=str(number)) for number in range(total - 1)]
    others = [Change("delete", id, APP, live=meta(id)) for id in ids[: deletes - 1]]
    return case(others=others, kept=ids[deletes - 1 :])


def release(history=(), id=None, **revision):
    """A change that stands for a new first revision of a release, or for one of its objects."""
    wanted = ChartRelease(
        SHOP, "Chart.yaml", frozenset(), revision=Revision(number=1, token="a", body=b".", **revision)
    )
    return case(
        "update", id or SHOP.secret(1), app={"releases": (wanted,)}, observed=Observed(releases={SHOP: history})
    )


# For each rule: a change that it objects to, and part of its message.
OBJECTIONS = {
    rules.api_version_removed: (case("update", CRON_JOB, api="batch/v1beta1"), "1.25"),
    rules.unknown_kind: (case("create", WIDGET), "does not serve Widget yet"),
    rules.may_be_misspelt: (case(wanted=[WIDGET]), f"may mean it by {WIDGET}"),
    rules.unreadable: (case("update", observed=Observed({CONFIG: Unreadable("forbidden")})), "forbidden"),
    rules.managed_by_active_controller: (
        case(
            "update",
            live={"tool": OtherTool("Flux", FLUX)},
            observed=Observed(active_controllers={FLUX: "Suspend it."}),
        ),
        "Flux, which would revert the change",
    ),
    rules.owned_by_other_project: (case("update", live={"project": "theirs"}), "project theirs"),
    rules.managed_by_other_tool: (case("update", live={"project": "", "controller": "Job/a"}), "by Job/a"),
    rules.hook_exists: (case("run", live={"project": ""}), "exists already"),
    rules.replace_not_allowed: (case("replace", immutable=("data",)), "data cannot change"),
    rules.guarded_kind: (case("replace", CLAIM), "deleting a PersistentVolumeClaim"),
    rules.needs_confirmation: (case(live={"delete_option": "Prune=confirm"}), "sync option Prune=confirm"),
    rules.hands_off: (case("update", live={"hands_off": "example.com/ssa"}), "marked with example.com/ssa"),
    rules.stale_clone: (case("replace", policy={"newer_commit": "1a2b3c4d5e"}), "behind 1a2b3c4,"),
    tenants.outside_allow: (
        case(app={"tenancy": Tenancy("shop", limits=(Limit(Allow(namespaces=("team",)), "App shop"),))}),
        "does not allow the namespace default",
    ),
    tenants.cascade_to_other_team: (
        case(app={"policy": SyncPolicy(tenant="shop")}, cascade=[meta(CHILD._replace(namespace="other"))]),
        "outside the tenant's namespaces",
    ),
    rules.read_only: (case(policy={"read_only": True}), "only reads"),
    rules.no_cluster: (case(app={"unmatched": "shop"}), "matches no Cluster"),
    rules.other_namespace: (case(app={"origin": Origin("/repo", "team")}), "this run has team"),
    rules.other_source: (case(app={"origin": Origin("/other", "default")}), "applied from /repo"),
    rules.empty_source: (case(app={"is_empty": True}), "renders nothing"),
    rules.file_skipped: (case(app={"skipped_files": {"shop/all.yaml"}}), "no longer reads as manifests"),
    rules.absorbed: (case(app={"absorbed": {"shop/all.yaml"}}), "part of another kustomization"),
    rules.recreated: (case(live={"uid": "2"}), "since it was applied"),
    rules.may_have_moved: (case(other_app={"state": "failed"}), "store, which is failed"),
    rules.mass_delete: (mass(11, 21), "11 of the project's 21"),
    rules.generated_password: (
        case(observed=Observed(claims={CONFIG: [CLAIM]}), others=[held_delete(CLAIM)]),
        f"{CLAIM} stays",
    ),
    rules.not_chosen: (case(policy={"only": (OTHER_APP,)}), "--only"),
    rules.paused: (case(policy={"paused": {"shop": Hold(HoldReason.PAUSED, "it is paused")}}), "it is paused"),
    rollouts.waits_for_rollout: (case(policy={"waiting": {APP: "canary comes first"}}), "canary comes first"),
    rollouts.not_added_by_failure: (case(policy={"rollback_deletes": {}}), "did not create it"),
    rollouts.rolled_back: (case(policy={"gates": {APP: Gate("1", rolled_back="1a2b3c4")}}), "was rolled back"),
    rollouts.needs_approval: (case(policy={"gates": {APP: Gate("1", needs_approval=True)}}), "waits for approval"),
    rollouts.outside_window: (case(policy={"gates": {APP: Gate("1", is_outside_window=True)}}), "no opening"),
    rollouts.cannot_go_back: (case("replace", JOB, policy={"rollback_deletes": {}}), "has run already"),
    rollouts.kept_for_rollback: (case(policy={"on_trial": [APP]}), "until the commit is healthy"),
    rules.still_needed: (case(policy={"still_needed": {CONFIG: "edge reads it"}}), "edge reads it"),
    rules.used_by_other_project: (case(cascade=[meta(CHILD, project="theirs")]), f"theirs still has {CHILD}"),
    rules.cascade_unknown: (
        case(
            id=NAMESPACE,
            observed=Observed(cascade_scan=CascadeScan([], {("example.com", "Widget"): Unreadable("timed out")})),
        ),
        "timed out",
    ),
    rules.holds_inventory: (case(id=NAMESPACE, policy={"record_namespace": "team"}), "inventory is stored in it"),
    rules.cascade_to_wanted: (case(cascade=[meta(CHILD)], wanted=[CHILD]), "Git still wants"),
    rules.cascade_to_kept: (case(cascade=[meta(CHILD, kept=True)]), "marked to be kept"),
    rules.cascade_to_held: (
        case(cascade=[meta(CHILD)], others=[held_delete(CHILD)]),
        f"{CHILD} with it, which is held",
    ),
    rules.cascade_to_guarded: (case(cascade=[meta(CLAIM)]), f"take {CLAIM}"),
    rules.generated_value_lost: (release(id=CONFIG, lost={CONFIG: ["password"]}), "a new value for password"),
    rules.delete_hook_missing: (case(app={"is_removed": True}, delete_hook=CHILD), f"the delete hook {CHILD}"),
    rules.release_unreadable: (release(Unreadable("timed out")), "cannot be read: timed out"),
    rules.release_changed: (release([StoredRevision(1, "deployed")]), "has changed since"),
    rules.release_of_other_project: (release(holder="theirs"), "belongs to project theirs"),
    rules.release_of_other_tool: (release(holder=HELM), "made by Helm or Flux"),
    rules.release_in_progress: (
        release([StoredRevision(1, "pending-upgrade")], reverts=1, follows=(1, "")),
        "may still be running",
    ),
    rules.release_renamed: (case(app={"is_removed": True}), "renaming shop to store"),
}
each_guard = pytest.mark.parametrize("guard", GUARDS, ids=lambda guard: f"{guard.stage.name}-{guard.rule.__name__}")


@each_guard
def test_a_guard_holds_what_it_is_for(guard):
    (change, draft), words = OBJECTIONS[guard.rule]
    hold = hold_for(change, draft, guard.stage)
    assert hold.reason == guard.reason
    assert words in hold.message


@each_guard
def test_a_guard_lets_an_ordinary_change_pass(guard):
    ordinary = case("update" if guard.stage in (Stage.WRITE, Stage.HOOK) else "delete")
    assert guard.rule(*(release() if guard.stage is Stage.RELEASE else ordinary)) is None


@each_guard
@pytest.mark.parametrize(
    ("flag", "lifts"),
    [("allow_delete", (Consent.DELETE, Consent.LOSS, Consent.REINSTALL)), ("adopt", (Consent.ADOPT,))],
    ids=["allow-delete", "adopt"],
)
def test_a_flag_lifts_only_the_holds_whose_consent_it_is(guard, flag, lifts):
    (change, draft), _ = OBJECTIONS[guard.rule]
    hold = hold_for(change, replace(draft, policy=replace(draft.policy, **{flag: True})), guard.stage)
    assert (hold and hold.reason) == (None if guard.consent in lifts else guard.reason)


@pytest.mark.parametrize("rule", [rules.cascade_to_wanted, rules.cascade_to_kept])
@pytest.mark.parametrize(("named", "is_held"), [(CONFIG, True), (CHILD, False)])
def test_a_cascade_needs_consent_that_names_the_dependent(rule, named, is_held):
    (change, draft), _ = OBJECTIONS[rule]
    assert bool(rule(change, replace(draft, policy=Policy("mine", allowed_deletes=(str(named),))))) == is_held


@pytest.mark.parametrize(("deletes", "is_held"), [((10, 10), False), ((11, 22), False), ((11, 21), True)])
def test_a_mass_delete_is_more_than_ten_and_more_than_half(deletes, is_held):
    assert bool(rules.mass_delete(*mass(*deletes))) == is_held


@pytest.mark.parametrize(("heading", "of_writes"), [("Held deletes", False), ("Held writes", True)])
def test_the_docs_list_the_guards_in_order_with_their_consent(heading, of_writes):
    section = (Path(__file__).parents[2] / "docs/safety.md").read_text().split(f"## {heading}\n")[1].split("\n## ")[0]
    guards = (
        guard
        for guard in GUARDS
        if (guard.stage in (Stage.WRITE, Stage.RESTORE, Stage.HOOK, Stage.RELEASE)) == of_writes
    )
    rows = list(dict.fromkeys((guard.reason.value, guard.consent.value) for guard in guards))
    assert re.findall(r"^\| `(\w+)` \| .+ \| (.+) \|$", section, re.MULTILINE) == rows


def test_every_reason_but_blocked_has_a_guard():
    assert set(HoldReason) - {guard.reason for guard in GUARDS} == {HoldReason.BLOCKED}
