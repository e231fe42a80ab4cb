"""The plan over just what is due equals the plan over everything."""

import random
import threading
from contextlib import closing

import gitops
from gitops.engine.cycle import Cycle
from gitops.engine.enforcement.enforcer import Enforcer
from gitops.engine.enforcement.event_recorder import EventRecorder
from gitops.engine.enforcement.inbox import Inbox
from gitops.engine.enforcement.watches import Watches
from gitops.engine.fleet import open_fleet
from gitops.engine.pipeline import Mode, reconcile
from gitops.events import silent
from gitops.model import ObjectId
from gitops.project.loader import open_project
from tests.support import effort
from tests.support import objects as o

NAMES = "abcdef"


def random_object(rng, kind, name, present):
    earlier = [manifest for (_, other), manifest in present.items() if other < name]
    notes = {}
    if (
        kind == "ConfigMap"
        and (ones := [manifest for manifest in earlier if manifest["kind"] == kind])
        and rng.random() < 0.3
    ):
        notes["gitops/depends-on"] = f"ConfigMap/{rng.choice(ones)['metadata']['name']}"
    if kind == "ConfigMap":
        return o.config_map(name, {"v": str(rng.randrange(3))}, notes=notes)
    if kind == "PersistentVolumeClaim":
        return o.claim(name)
    notes = rng.choice([{}, {"gitops/restart-on-change": "true"}, {"gitops/replace": "allow"}])
    return o.deployment(name, container=o.reads(rng.choice(NAMES)), app=rng.choice(["x"] * 5 + ["z"]), notes=notes)


def essence(plan):
    return {change.id: (change.action, change.fields, change.hold, change.cascade) for change in plan.changes}


def test_the_incremental_plan_equals_a_cold_one_and_looks_at_less(both):
    rng, present, files, inbox = random.Random(5), {}, {}, Inbox()
    target = {"context": "test", "kubeconfig": both.kubeconfig} if both.kube else {"state": both.state}
    options = gitops.Options(project=both.name, namespace=both.name, ref="main", **target)
    both.write("bulk.yaml", *(o.secret(f"s{n}", {}) for n in range(30)))
    both.commit()
    both.apply()
    with open_fleet(open_project(both.path, options), silent, threading.Event()) as fleet:
        cycle, destination, store = fleet.home, fleet.home.destination, fleet.home.load_store(for_update=True)
        with closing(destination.target.follow(Inbox())) as live:
            enforcer = Enforcer(cycle, cycle.render(store), store, inbox, Watches(live, inbox), EventRecorder(silent))
            enforcer.step(None)
            store.save()
            compared, commits = 0, effort.times(12 if both.kube else 60)
            for _ in range(commits):
                key = (
                    rng.choice(["ConfigMap"] * 3 + ["Deployment"] * 3 + ["PersistentVolumeClaim"]),
                    rng.choice(NAMES),
                )
                if key in present and rng.random() < 0.3 and f"ConfigMap/{key[1]}" not in str(present):
                    del present[key]
                else:
                    present[key], files[key] = random_object(rng, *key, present), rng.choice(["one.yaml", "two.yaml"])
                for file in ("one.yaml", "two.yaml"):
                    both.write(file, *(manifest for at, manifest in present.items() if files[at] == file))
                both.commit()
                cycle = Cycle(open_project(both.path, options), destination, silent, inbox.stop)
                desired = cycle.render(store, earlier=enforcer.controller.desired)
                assert desired.graph.needs == cycle.render(store).graph.needs
                cold = gitops.plan(both.path, options)

                enforcer.accept(cycle, desired)
                due = enforcer.queue.take(float("inf"))
                warm = reconcile(
                    cycle, store, enforcer.scoped(due | enforcer.controller.unfinished.keys()), Mode.PLAN
                ).context
                assert essence(warm.plan) == essence(cold)
                assert ObjectId("", "Secret", both.name, "s0") not in warm.observed.live
                enforcer.step(due)
                enforcer.step(enforcer.queue.take(float("inf")))
                store.save()
                assert all(change.hold for change in gitops.plan(both.path, options).changes)
                compared += bool(cold.changes)
    assert compared > commits / 3
