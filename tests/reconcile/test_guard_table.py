"""Each guard alone, without a target, and the table against its description in docs/safety.md."""

import re
from pathlib import Path

import pytest
from msgspec.structs import replace

from gitops.model import InstanceKey, Location, ObjectId, Origin, Resource
from gitops.reconcile.changes import Change, Hold, Policy
from gitops.reconcile.desired import Desired, Inventories
from gitops.reconcile.graph.builder import Graph
from gitops.reconcile.guards import rules
from gitops.reconcile.guards.other_tools import OtherTool
from gitops.reconcile.guards.rules import Proposal
from gitops.reconcile.guards.table import GUARDS, Consent, Stage, hold_for
from gitops.reconcile.instance import Instance
from gitops.reconcile.inventory import Installation, Inventory, InventoryEntry
from gitops.reconcile.object_meta import summarise
from gitops.reconcile.plan.observed import Observed
from gitops.reconcile.reasons import HoldReason
from gitops.reconcile.schema.kinds import Kinds
from gitops.reconcile.target import CascadeScan, Unreadable

APP, OTHER_APP = InstanceKey("shop"), InstanceKey("store")
HERE = Origin("/repo", "default")
CONFIG = ObjectId("", "ConfigMap", "default", "settings")
CHILD = ObjectId("", "ConfigMap", "default", "child")
CLAIM = ObjectId("", "PersistentVolumeClaim", "default", "data")
NAMESPACE = ObjectId("", "Namespace", "", "team")
CRON_JOB = ObjectId("batch", "CronJob", "default", "nightly")
FLUX = ObjectId("kustomize.toolkit.fluxcd.io", "Kustomization", "flux-system", "apps")
RELEASE = Installation("web", "https://charts.example.com", "shop", "default")


def meta(id, **fields):
    return summarise({"uid": "1"}, id)._replace(**{"project": "mine", **fields})


def proposal(verb="delete", id=CONFIG, *, live=(), app=(), policy=(), wanted=(), api="v1", immutable=(), **rest):
    """A change to a recorded object. Without arguments, no guard objects to it."""
    ids = [*wanted, *([] if verb == "delete" else [id])]
    resources = {id: Resource(id, {"apiVersion": api, "kind": id.kind, "metadata": {}}, Location("")) for id in ids}
    instances = [
        replace(Instance(APP, HERE, tuple(resources.values())), **dict(app)),
        Instance(OTHER_APP, HERE, (), installation=replace(RELEASE, name="store")),
    ]
    entry = InventoryEntry(id, api, "shop/all.yaml", (0,), uid="1")
    record = Inventory(project="mine", app="shop", salt="00", origins=(HERE,), entries=(entry,), installation=RELEASE)
    return Proposal(
        Change(verb, id, APP, live=meta(id, **dict(live)), immutable=immutable),
        Desired(instances, Graph(resources, {}), Kinds({}, complete=True)),
        Inventories({APP: record}),
        rest.pop("observed", Observed()),
        Policy("mine", **dict(policy)),
        **rest,
    )


# By rule: a change to which it objects, and a part of its message.
OBJECTIONS = {
    rules.api_version_removed: (proposal("update", CRON_JOB, api="batch/v1beta1"), "1.25"),
    rules.unreadable: (proposal("update", observed=Observed({CONFIG: Unreadable("forbidden")})), "forbidden"),
    rules.managed_by_active_controller: (
        proposal("update", live={"tool": OtherTool("Flux", FLUX)}, observed=Observed(resisted={FLUX: "Suspend it."})),
        "Flux, which would fight back",
    ),
    rules.owned_by_other_project: (proposal("update", live={"project": "theirs"}), "project theirs"),
    rules.managed_by_other_tool: (proposal("update", live={"project": "", "controller": "Job/a"}), "by Job/a"),
    rules.hook_exists: (proposal("run", live={"project": ""}), "exists already"),
    rules.replace_not_allowed: (proposal("replace", immutable=("data",)), "data cannot change"),
    rules.guarded_kind: (proposal("replace", CLAIM), "deleting a PersistentVolumeClaim"),
    rules.other_namespace: (proposal(app={"origin": Origin("/repo", "team")}), "this run has team"),
    rules.other_source: (proposal(app={"origin": Origin("/other", "default")}), "applied from /repo"),
    rules.empty_source: (proposal(app={"is_empty": True}), "renders nothing"),
    rules.file_skipped: (proposal(app={"skipped_files": {"shop/all.yaml"}}), "no longer reads as manifests"),
    rules.absorbed: (proposal(app={"absorbed": {"shop/all.yaml"}}), "part of another kustomization"),
    rules.recreated: (proposal(live={"uid": "2"}), "since it was applied"),
    rules.may_have_moved: (proposal(unrendered=[Instance(OTHER_APP, HERE, (), "failed")]), "store, which is failed"),
    rules.mass_delete: (proposal(deletes=(11, 21)), "11 of the project's 21"),
    rules.generated_password: (proposal(live={"is_generated": True}, held_volume=CLAIM), f"{CLAIM} stays"),
    rules.not_chosen: (proposal(policy={"only": (OTHER_APP,)}), "--only"),
    rules.paused: (proposal(policy={"paused": {"shop": Hold(HoldReason.PAUSED, "it is paused")}}), "it is paused"),
    rules.waits_for_rollout: (proposal(policy={"waiting": {APP: "canary comes first"}}), "canary comes first"),
    rules.still_needed: (proposal(policy={"pinned": {CONFIG: "edge reads it"}}), "edge reads it"),
    rules.used_by_other_project: (proposal(reached=[meta(CHILD, project="theirs")]), f"theirs still has {CHILD}"),
    rules.cascade_unknown: (
        proposal(id=NAMESPACE, observed=Observed(survey=CascadeScan([], {("example.com", "Widget"): "timed out"}))),
        "timed out",
    ),
    rules.holds_record: (proposal(id=NAMESPACE, policy={"record_namespace": "team"}), "record is kept in it"),
    rules.cascade_to_wanted: (proposal(reached=[meta(CHILD)], wanted=[CHILD]), "Git still wants"),
    rules.cascade_to_kept: (proposal(reached=[meta(CHILD, kept=True)]), "marked to be kept"),
    rules.cascade_to_held: (
        proposal(reached=[meta(CHILD)], held={CHILD: Hold(HoldReason.RECREATED, "")}),
        f"{CHILD} with it, which is held",
    ),
    rules.cascade_to_guarded: (proposal(reached=[meta(CLAIM)]), f"take {CLAIM}"),
    rules.release_renamed: (proposal(renamed=(APP, OTHER_APP)), "renaming shop to store"),
}
each_guard = pytest.mark.parametrize("guard", GUARDS, ids=lambda guard: f"{guard.stage.name}-{guard.rule.__name__}")


@each_guard
def test_a_guard_holds_what_it_is_for(guard):
    case, words = OBJECTIONS[guard.rule]
    hold = hold_for(case, guard.stage)
    assert hold.reason == guard.reason
    assert words in hold.message


@each_guard
def test_a_guard_lets_an_ordinary_change_pass(guard):
    assert guard.rule(proposal("update" if guard.stage in (Stage.WRITE, Stage.HOOK) else "delete")) is None


@each_guard
@pytest.mark.parametrize(
    ("flag", "lifts"),
    [("allow_delete", (Consent.DELETE, Consent.REINSTALL)), ("adopt", (Consent.ADOPT,))],
    ids=["allow-delete", "adopt"],
)
def test_a_flag_lifts_only_the_holds_whose_consent_it_is(guard, flag, lifts):
    case, _ = OBJECTIONS[guard.rule]
    hold = hold_for(replace(case, policy=replace(case.policy, **{flag: True})), guard.stage)
    assert (hold and hold.reason) == (None if guard.consent in lifts else guard.reason)


@pytest.mark.parametrize("rule", [rules.cascade_to_wanted, rules.cascade_to_kept])
@pytest.mark.parametrize(("named", "is_held"), [(CONFIG, True), (CHILD, False)])
def test_a_cascade_needs_consent_that_names_the_dependent(rule, named, is_held):
    case, _ = OBJECTIONS[rule]
    assert bool(rule(replace(case, policy=Policy("mine", allowed_deletes=(str(named),))))) == is_held


@pytest.mark.parametrize(("deletes", "is_held"), [((10, 10), False), ((11, 22), False), ((11, 21), True)])
def test_a_mass_delete_is_more_than_ten_and_more_than_half(deletes, is_held):
    assert bool(rules.mass_delete(proposal(deletes=deletes))) == is_held


@pytest.mark.parametrize(("heading", "of_writes"), [("Held deletes", False), ("Held writes", True)])
def test_the_docs_list_the_guards_in_order_with_their_consent(heading, of_writes):
    section = (Path(__file__).parents[2] / "docs/safety.md").read_text().split(f"## {heading}\n")[1].split("\n## ")[0]
    guards = (guard for guard in GUARDS if (guard.stage in (Stage.WRITE, Stage.HOOK)) == of_writes)
    rows = list(dict.fromkeys((guard.reason.value, guard.consent.value) for guard in guards))
    assert re.findall(r"^\| `(\w+)` \| .+ \| (.+) \|$", section, re.MULTILINE) == rows


def test_every_reason_but_blocked_has_a_guard():
    assert set(HoldReason) - {guard.reason for guard in GUARDS} == {HoldReason.BLOCKED}
