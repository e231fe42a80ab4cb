"""The planner alone: what Git wants, what is recorded and what is live are all given as values."""

import pytest

from gitops.model import InstanceKey, Location, ObjectId, Origin, Resource
from gitops.reconcile.changes import Policy
from gitops.reconcile.desired import Desired, Inventories
from gitops.reconcile.graph.builder import build_graph
from gitops.reconcile.instance import Instance
from gitops.reconcile.inventory import Inventory, InventoryEntry
from gitops.reconcile.object_meta import summarise
from gitops.reconcile.plan.draft import Observed
from gitops.reconcile.plan.planner import plan
from gitops.reconcile.schema.kinds import builtin_kinds, unknown_schema
from gitops.reconcile.target import Preview, Unreadable, Write

HERE = Origin("/repo", "default")
A, B, C = (ObjectId("", "ConfigMap", "default", name) for name in "abc")


def manifest(id, value="1", needs=None):
    notes = {"annotations": {"gitops/depends-on": str(needs)}} if needs else {}
    metadata = {"name": id.name, "namespace": id.namespace, **notes}
    return {"apiVersion": "v1", "kind": id.kind, "metadata": metadata, "data": {"key": value}}


def live(id, **fields):
    return summarise({"uid": id.name}, id)._replace(**{"project": "mine", **fields})


def entry(id, *needs):
    return InventoryEntry(id, "v1", "app.yaml", (0,), tuple(map(str, needs)), uid=id.name)


def edit(id, **preview):
    after = manifest(id, "2")
    return {id: Preview(Write(id, after, unknown_schema()), manifest(id), after, checked=True, **preview)}


def planned(wanted=(), recorded=(), found=(), previews=(), state="rendered", **policy):
    """An object that `found` leaves out is live and ours if it is recorded, and absent otherwise."""
    resources = tuple(Resource(id, body, Location("app.yaml")) for id, body in dict(wanted).items())
    instances = [Instance(InstanceKey(), HERE, resources, state)]
    graph, problems = build_graph(instances, builtin_kinds())
    assert not problems
    record = Inventory(project="mine", salt="00", origins=(HERE,), entries=tuple(recorded))
    metas = {**dict.fromkeys(dict(wanted)), **{entry.id: live(entry.id) for entry in recorded}, **dict(found)}
    observed = Observed(metas, dict(previews), {id: preview.before for id, preview in dict(previews).items()})
    desired = Desired(instances, graph, builtin_kinds())
    return plan(desired, Inventories({InstanceKey(): record}), observed, Policy("mine", **policy))


def actions(plan):
    return [(change.id, change.hold.reason if change.hold else change.verb) for change in plan.changes]


def test_writes_run_in_dependency_order_and_deletes_follow_in_reverse():
    assert actions(planned({A: manifest(A, needs=B), B: manifest(B)})) == [(B, "create"), (A, "create")]
    result = planned({C: manifest(C)}, [entry(A), entry(B, A)])
    assert actions(result) == [(C, "create"), (B, "delete"), (A, "delete")]


def test_an_object_without_a_preview_is_unchanged():
    result = planned({A: manifest(A)}, [entry(A)])
    assert (result.changes, result.unchanged) == ([], [A])


def test_an_update_has_the_fields_that_differ():
    [change] = planned({A: manifest(A, "2")}, [entry(A)], previews=edit(A)).changes
    assert (change.verb, [(field.old, field.new) for field in change.fields]) == ("update", [("1", "2")])


def test_a_recorded_object_that_is_gone_is_created_again():
    [change] = planned({A: manifest(A)}, [entry(A)], {A: None}).changes
    assert (change.verb, change.vanished) == ("create", True)


@pytest.mark.parametrize(
    ("found", "expected", "forgotten"),
    [
        (live(A), [(A, "delete")], set()),
        (live(A, kept=True), [(A, "release")], set()),
        (live(A, uid="another"), [(A, "Recreated")], set()),
        (Unreadable("forbidden"), [(A, "Unreadable")], set()),
        (live(A, project="theirs"), [], {A}),
        (live(A, project=""), [], {A}),
        (None, [], {A}),
    ],
    ids=["ours", "kept", "recreated", "unreadable", "adopted", "unmarked", "gone"],
)
def test_what_becomes_of_an_object_that_has_left_git(found, expected, forgotten):
    result = planned(recorded=[entry(A)], found={A: found})
    assert (actions(result), result.forgotten) == (expected, forgotten)


@pytest.mark.parametrize("cause", [{"state": "failed"}, {"state": "suspended"}, {"prune": False}], ids=str)
def test_nothing_is_deleted_or_forgotten_while_pruning_is_off_or_the_source_is_unknown(cause):
    result = planned(recorded=[entry(A)], **cause)
    assert (result.changes, result.forgotten) == ([], set())


def test_a_held_write_blocks_its_dependents_and_the_deletes():
    wanted = {A: manifest(A, "2"), B: manifest(B, needs=A)}
    result = planned(wanted, [entry(A), entry(C)], previews=edit(A, immutable=("data",)))
    assert actions(result) == [(A, "ReplaceNotAllowed"), (B, "Blocked"), (C, "Blocked")]


def test_a_delete_that_would_cascade_to_a_wanted_object_is_held_despite_consent():
    result = planned({B: manifest(B)}, [entry(A), entry(B)], {B: live(B, owners=("a",))}, allow_delete=True)
    assert (actions(result), result.changes[0].cascade) == ([(A, "CascadeToWanted")], (B,))
