"""Every command goes through `reconcile`, so what is tested here holds for `apply` and `watch` alike."""

import threading

import pytest

import gitops
from gitops.core.structs import replace
from gitops.engine import pipeline
from gitops.engine.fleet import open_fleet
from gitops.engine.pipeline import Mode, Preemption, reconcile
from gitops.events import Finished, silent
from gitops.model import ObjectId
from gitops.project.loader import open_project
from tests.support import objects as o


@pytest.fixture
def cycle(state):
    second = o.config_map("b", {"v": "1"}, notes={"gitops/depends-on": "ConfigMap/a"})
    state.set(o.config_map("a", {"v": "1"}), second, o.deployment("web", container=o.reads("missing")))
    options = gitops.Options(project=state.name, namespace=state.name, state=state.state)
    with open_fleet(open_project(state.path, options), silent, threading.Event()) as fleet:
        yield fleet.home


def run(cycle, mode, **how):
    store = cycle.load_store(for_update=True)
    return reconcile(cycle, store, cycle.render(store), mode, **how)


def test_each_mode_stops_at_its_own_stage(state, cycle):
    planned, compared = run(cycle, Mode.PLAN), run(cycle, Mode.DIFF)
    assert [change.id for change in planned.result.plan.changes] == [c.id for c in compared.result.plan.changes] != []
    assert [notice.reason for notice in planned.result.plan.warnings] == []
    assert [notice.reason for notice in compared.result.plan.warnings] == ["DanglingReference"]
    assert not compared.result.outcomes and not state.state.exists()
    assert {outcome.result for outcome in run(cycle, Mode.APPLY).result.outcomes.values()} == {"done"}


def test_a_scope_limits_the_plan(state, cycle):
    store, id = cycle.load_store(), ObjectId("", "ConfigMap", state.name, "a")
    desired = replace(cycle.render(store), scope=frozenset([id]))
    assert [change.id for change in reconcile(cycle, store, desired, Mode.PLAN).result.plan.changes] == [id]


def test_a_filter_that_raises_leaves_the_target_untouched(state, cycle):
    def refuse(context):
        raise gitops.InputError([gitops.Problem("StalePlan", "no")])

    with pytest.raises(gitops.InputError):
        run(cycle, Mode.APPLY, plan_filter=refuse)
    assert not state.state.exists()


@pytest.mark.parametrize("preemption", [None, Preemption(threading.Event(), {})], ids=["apply", "watch"])
def test_a_pause_that_begins_during_a_run_holds_the_writes_still_to_come(state, cycle, preemption, monkeypatch):
    def pause_after_the_first_write(event):
        if isinstance(event, Finished) and event.id.name == "a":
            state.about("pause", "cm/b")

    monkeypatch.setattr(pipeline, "_PAUSE_CHECK_INTERVAL", 0)
    outcomes = run(replace(cycle, listener=pause_after_the_first_write), Mode.APPLY, preemption=preemption)[1].outcomes
    assert outcomes[ObjectId("", "ConfigMap", state.name, "a")].result == "done"
    assert outcomes[ObjectId("", "ConfigMap", state.name, "b")].reason == "Paused"
