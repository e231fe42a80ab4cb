"""The controller on a fake clock, so that hours pass in milliseconds."""

import threading
from contextlib import closing, contextmanager

import gitops
from gitops.core.structs import replace
from gitops.engine.enforcement.enforcer import ENFORCING, Enforcer
from gitops.engine.enforcement.event_recorder import EventRecorder
from gitops.engine.enforcement.inbox import Inbox
from gitops.engine.enforcement.watches import Watches
from gitops.engine.fleet import open_fleet
from gitops.events import silent
from gitops.project.loader import open_project
from tests.support import objects as o
from tests.support.clock import FakeClock

HOUR = 3600


def fleet_of(space, clock):
    options = gitops.Options(project=space.name, namespace=space.name, state=space.state)
    return open_fleet(open_project(space.path, options), silent, threading.Event(), clock=clock)


@contextmanager
def enforcing(space, clock):
    with fleet_of(space, clock) as fleet, closing(fleet.home.target.follow(inbox := Inbox())) as informer:
        cycle, store = replace(fleet.home, run=ENFORCING), fleet.home.load_store(for_update=True)
        enforcer = Enforcer(cycle, cycle.render(store), store, inbox, Watches(informer, inbox), EventRecorder(silent))

        def step():
            enforcer.step(None if enforcer.has_new_constraints else enforcer.queue.take(clock.monotonic()))
            store.save()

        enforcer.step(None)
        yield step


def test_a_change_waits_until_its_window_opens(state):
    state.configure(windows=[{"kind": "allow", "schedule": "0 18 * * *", "duration": "1h"}])
    state.committed(o.config_map("a"))
    with enforcing(state, clock := FakeClock()) as step:
        clock.elapsed = 6 * HOUR - 1
        step()
        assert state.names("ConfigMap") == set()
        clock.elapsed += 1
        step()
        assert state.names("ConfigMap") == {"a"}


def test_apply_stays_for_the_soak_time(state):
    state.write("apps/web/a.yaml", o.config_map("a"))
    rollout = {"steps": [{"matchLabels": {"ring": "canary"}}], "soak": "10m"}
    clusters = o.cluster("canary", {"ring": "canary"}), o.cluster("prod")
    state.committed(o.app("web", clusters={}, rollout=rollout), *clusters)
    options = gitops.Options(project=state.name, namespace=state.name, state=state.state, only=("@canary",))
    with open_fleet(
        open_project(state.path, options), silent, threading.Event(), clock=(clock := FakeClock())
    ) as fleet:
        assert fleet.apply().converged
    assert 600 <= clock.elapsed < 602
    state.apply()
    state.assert_in_sync()
