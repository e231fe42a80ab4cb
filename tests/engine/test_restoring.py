"""An automatic rollback brings back what was healthy, whatever else the bad commit did."""

import random
import time

import pytest

from tests.support import effort
from tests.support import objects as o
from tests.support import releases as r
from tests.support.kubelet import Kubelet
from tests.support.watching import Watching

WAIT = ("--wait", "--timeout", "3s")
PATIENT = ("--wait", "--timeout", "60s")
KINDS = ("ConfigMap", "Secret", "Service", "Deployment.apps", "Job.batch")


@pytest.fixture
def space(cluster):
    cluster.configure(onFailure="rollback")
    with Kubelet(cluster.kube, cluster.name), r.jobs_ending(cluster.kube, cluster.name):
        yield cluster


def web(image, name="web", **rest):
    return o.deployment(name, {"replicas": 1}, {"image": image}, **rest)


def image(space, kind="Deployment.apps", name="web"):
    return space.live(kind, name)["spec"]["template"]["spec"]["containers"][0]["image"]


def fails(space, *flags):
    """Returns the message of the rollback."""
    errors = {error["reason"]: error["message"] for error in space.apply(*WAIT, *flags, code=1).json["errors"]}
    assert "RolledBack" in errors, errors
    return errors["RolledBack"]


def test_deletes_wait_until_the_commit_is_healthy(space):
    space.committed(web("app:1"), o.numbered(1, "old"), r.plain_job("seed"))
    space.apply(*PATIENT)
    uids = space.uid("ConfigMap", "old"), space.uid("Job.batch", "seed")
    space.committed(web("broken:2"))
    message = fails(space)
    assert "Back-off pulling image" in message and "Left as it is" not in message
    assert (space.uid("ConfigMap", "old"), space.uid("Job.batch", "seed")) == uids
    assert all("Back-off pulling image" in space.run(command).out for command in ("status", "history"))
    space.committed(web("app:3"))
    assert set(space.apply(*PATIENT).results.values()) == {"done"} and not space.names("ConfigMap")


def test_the_history_shows_the_revert_of_a_commit_that_was_rolled_back(space):
    space.committed(web("app:1"))
    space.apply(*PATIENT)
    space.committed(web("broken:2"))
    fails(space)
    revert = space.committed(web("app:1"))
    space.apply(*PATIENT)
    newest = space.run("history").json["runs"][0]
    assert (newest["commit"], newest["result"]) == (revert, "converged")


def test_a_job_that_was_replaced_does_not_run_again(space):
    def seed(tag):
        return r.plain_job("seed", f"seed:{tag}") | {
            "metadata": {"name": "seed", "annotations": {"gitops/replace": "allow"}}
        }

    after = {"gitops/depends-on": "Job.batch/seed"}
    space.committed(web("app:1", notes=after), seed(1))
    space.apply(*PATIENT)
    space.committed(web("broken:2", notes=after), seed(2))
    assert "seed (it has run already)" in fails(space)
    assert (image(space), image(space, "Job.batch", "seed")) == ("app:1", "seed:2")


def test_an_object_that_the_newer_crd_refuses_does_not_block_the_rest(space):
    def version(field, tag):
        schema = {"type": "object", "required": [field], "properties": {field: {"type": "integer"}}}
        widget = o.widget(space.group, "w", {field: 1})
        app = web(tag, notes={"gitops/depends-on": f"Widget.{space.group}/w"})
        return space.committed(o.crd(space.group, spec=schema), widget, app)

    rule = {"apiVersion": f"{space.group}/v1", "kind": "Widget", "current": "true"}
    space.configure(onFailure="rollback", health={"rules": [rule]})
    version("size", "app:1")
    space.apply(*PATIENT)
    version("width", "broken:2")
    assert "/w (the server refuses it" in fails(space) and image(space) == "app:1"


def test_a_stateful_set_gets_its_pod_back_and_keeps_its_larger_claim_template(space):
    def version(tag, size):
        claim = o.claim("data", {"resources": {"requests": {"storage": size}}})
        spec = {"replicas": 1, "volumeClaimTemplates": [{"metadata": claim["metadata"], "spec": claim["spec"]}]}
        space.committed(o.stateful_set("db", spec, container={"image": tag}, notes={"gitops/replace": "allow"}))

    version("db:1", "1Gi")
    space.apply(*PATIENT)
    version("broken:2", "2Gi")
    assert "a claim cannot shrink" in fails(space, "--timeout", "5s")
    assert space.live("Pod", "db-0")["spec"]["containers"][0]["image"] == "db:1"


def test_it_is_not_rolled_back_until_it_is_healthy(cluster):
    cluster.configure(onFailure="rollback")
    cluster.committed(web("app:1"))
    with Kubelet(cluster.kube, cluster.name):
        cluster.apply(*PATIENT)
    for pod in cluster.names("Pod"):
        cluster.kube.delete(cluster.id("Pod", pod))
    cluster.committed(web("broken:2"))
    ran = cluster.apply("--wait", "--timeout", "1s", code=1)
    assert {"RollingBack", "RollbackFailed"} <= {error["reason"] for error in ran.json["errors"]}
    assert "is rolled back" not in ran.err and image(cluster) == "app:1"
    assert cluster.run("status", code=1).json["apps"][0]["reason"] == "RollingBack"
    with Kubelet(cluster.kube, cluster.name):
        assert "is rolled back" in fails(cluster, "--timeout", "60s")


def test_a_service_gets_back_the_node_port_that_its_successor_took(space):
    def service(name):
        return o.service(name, {"type": "NodePort", "ports": [{"port": 80, "nodePort": 30017}]})

    space.committed(web("app:1"), service("old"))
    space.apply(*PATIENT)
    space.committed(web("broken:2"), service("new"))
    assert "Left as it is" not in fails(space, "--allow-delete") and space.names("Service") == {"old"}


def test_a_second_commit_deletes_nothing_while_the_first_is_on_trial(space):
    first = space.committed(web("app:1"), o.service("front"))
    with Watching(space, "--timeout", "4s") as watcher:
        watcher.applies(first)
        uid = space.uid("Service", "front")
        watcher.hears("rollout", state="Progressing", attempted=space.committed(web("broken:2"), o.service("front")))
        space.committed(web("broken:2"))
        watcher.hears("rollout", state="RolledBack")
    assert space.uid("Service", "front") == uid


def test_a_release_that_got_another_name_comes_back_with_its_key(space):
    def commit(release, tag):
        space.chart("chart", {"key.yaml": r.secret('"{{ .Release.Name }}-key"', key="randAlphaNum 20")})
        space.write("chart/templates/web.yaml", web(tag, "{{ .Release.Name }}", app="web"))
        return space.committed(o.app("shop", {"path": "chart"}, releaseName=release))

    first = commit("one", "app:1")
    with Watching(space, "--timeout", "3s") as watcher:
        watcher.applies(first)
        key = r.secret_data(space, "one-key")
        commit("two", "broken:2")
        watcher.hears("rollout", state="RolledBack")
        assert r.secret_data(space, "one-key") == key and "two-key" not in space.names("Secret")
        watcher.applies(commit("two", "app:3"))
        watcher.until(lambda: all(".two." in name or name == "two-key" for name in space.names("Secret")))


class Model:
    """Two Apps. The first is a chart with generated keys."""

    def __init__(self):
        self.app, self.image, self.workload, self.selector = "shop", "app:1", "web", "web"
        self.keys, self.jobs, self.services = ["signing"], ["seed"], ["front"]
        self.maps, self.theirs = {"a": 1, "b": 1}, {"c": 1, "d": 1}

    def commit(self, space):
        space.git("rm", "-rq", "--ignore-unmatch", "chart") if (space.path / ".git").exists() else None
        workload = web(self.image, self.workload, app=self.selector, notes={"gitops/replace": "allow"})
        maps = [o.numbered(value, name) for name, value in self.maps.items()]
        space.chart("chart", {f"{name}.yaml": r.secret(name, key="randAlphaNum 20") for name in self.keys})
        plain = [workload, *maps, *map(r.plain_job, self.jobs), *map(o.service, self.services)]
        space.write("chart/templates/plain.yaml", *plain)
        space.write("apps/other/all.yaml", *(o.numbered(value, name) for name, value in self.theirs.items()))
        return space.committed(o.app(self.app, {"path": "chart"}, releaseName="shop"), o.app("other"))

    def break_it(self, chance):
        edits = {
            "edit": lambda: self.maps.update(a=2),
            "add": lambda: (self.maps.update(new=1), self.keys.append("extra")),
            "remove": lambda: (self.maps.pop("b"), self.jobs.clear()),
            "rename a key": lambda: self.keys.__setitem__(0, "web-signing"),
            "rename a Service": lambda: setattr(self, "services", ["edge"]),
            "rename the workload": lambda: setattr(self, "workload", "site"),
            "rename the App": lambda: setattr(self, "app", "store"),
            "move": lambda: self.maps.update(c=self.theirs.pop("c") + 1),
            "replace": lambda: setattr(self, "selector", "other"),
        }
        chosen = [name for name in edits if chance.random() < 0.6]
        for name in chosen:
            edits[name]()
        self.image = "broken:2"
        return chosen


def snapshot(space):
    found = {}
    for kind in KINDS:
        for live in space.kube.list(kind, space.name):
            meta = live["metadata"]
            if not meta["name"].startswith(("sh.helm.", "kube-root")):
                # A replaced workload is a new object. Any other has to be the very same.
                uid = None if kind == "Deployment.apps" else meta["uid"]
                found[kind, meta["name"]] = uid, live.get("data"), live.get("spec")
    return found


@pytest.mark.parametrize("seed", range(effort.times(2)))
def test_any_bad_commit_is_undone_wherever_the_watcher_is_killed(space, seed):
    chance, model = random.Random(seed), Model()
    model.commit(space)
    space.apply(*PATIENT)
    before = snapshot(space)
    edits = model.break_it(chance)
    with Watching(space, "--timeout", "2s") as watcher:
        watcher.hears("status", phase="Ready")
        model.commit(space)
        # It dies after some of its log lines, and so as often in a burst of writes as in a wait.
        lines, deadline = len(watcher.events) + chance.randrange(20), time.monotonic() + chance.uniform(0, 5)
        while len(watcher.events) < lines and time.monotonic() < deadline:
            time.sleep(0.001)
        watcher.process.kill()
        watcher.process.wait()
    space.kube.delete(f"Lease.coordination.k8s.io/gitops-system/gitops.{space.name}")
    with Watching(space, "--timeout", "2s") as watcher:
        assert "Left as it is" not in watcher.hears("rollout", state="RolledBack")["message"], edits
        assert snapshot(space) == before, edits
