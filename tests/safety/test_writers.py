"""Two writers, and a writer that is told to stop."""

import signal
import threading

import pytest
from filelock import FileLock

from gitops.targets.cluster import lease
from tests.support import objects as o
from tests.support.kube import eventually

CM = "ConfigMap"
# The Job never finishes where there are no nodes, so a run on these waits until it is stopped.
STUCK = [o.job("never"), o.config_map("after", notes={"gitops/depends-on": "Job.batch/never"})]


def lease_of(cluster):
    return cluster.get(f"Lease.coordination.k8s.io/gitops-system/gitops.{cluster.name}")


def test_a_live_writer_is_named_and_a_dead_one_is_waited_out(cluster, monkeypatch):
    cluster.set(*STUCK)
    with cluster.spawn("apply") as first:
        try:
            eventually(lambda: cluster.live("Job.batch", "never"))
            cluster.set(o.config_map("second"))
            assert f"pid {first.pid}" in cluster.apply(code=2).err and cluster.names(CM) == set()
            cluster.diff()
        finally:
            first.kill()
    monkeypatch.setattr(lease, "DURATION", 2.0)
    assert cluster.apply().actions[cluster.id("Job.batch", "never")] == "delete"
    assert lease_of(cluster) is None


def test_a_writer_that_loses_the_lock_stops(cluster, proxy, monkeypatch):
    monkeypatch.setattr(lease, "_WRITE_FOR", 0)

    def usurp(request):
        if request.is_write and "/c1" in request.path:
            id = f"Lease.coordination.k8s.io/gitops-system/gitops.{cluster.name}"
            cluster.kube.patch(id, {"spec": {"holderIdentity": "the next"}})

    proxy.rule = usurp
    cluster.set(*(o.config_map(f"c{n}") for n in range(5)))
    assert "lost to the next" in cluster.apply("--jobs", "1", code=1).err
    assert cluster.names(CM) == {"c0", "c1"} and lease_of(cluster)["spec"]["holderIdentity"] == "the next"


def test_a_locked_state_file_is_left_alone(state):
    state.set(o.config_map("a"))
    with FileLock(f"{state.state}.lock"):
        assert "is locked by" in state.apply(code=2).err and not state.state.exists()
    state.apply()


def test_racing_writers_never_interleave(both, tmp_path):
    for n in range(4):
        both.set(*(o.config_map(f"w{n}-{m}") for m in range(5)))
        both.commit()
    writers = [both.spawn("apply", "--ref", f"HEAD~{n}", "--allow-older") for n in range(4)]
    errors = [writer.communicate()[1] for writer in writers]
    codes = [writer.returncode for writer in writers]
    assert 0 in codes and set(codes) <= {0, 2}, errors
    names = both.names(CM)
    assert len(names) == 5 and len({name[:2] for name in names}) == 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_lets_the_call_in_flight_finish_saves_the_inventory_and_frees_the_lock(cluster, proxy, number):
    arrived, resume = threading.Event(), threading.Event()

    def hold(request):
        if request.is_write and "/c2" in request.path:
            arrived.set()
            resume.wait(60)

    proxy.rule = hold
    cluster.set(*(o.config_map(f"c{n}") for n in range(50)))
    with cluster.spawn("apply", "--jobs", "1") as process:
        assert arrived.wait(60)
        process.send_signal(number)
        resume.set()
        out, err = process.communicate()
    made = cluster.names(CM)
    assert process.returncode == 1 and "interrupted" in err and "Traceback" not in err
    assert "c2" in made and len(made) < 50 and f"{len(made)} created" in out and lease_of(cluster) is None
    assert len(cluster.run("destroy", code=0).actions) == len(made)


def test_history_has_a_run_that_was_interrupted_in_its_first_hook(cluster):
    cluster.set(o.job("migrate", notes={"argocd.argoproj.io/hook": "PreSync"}), o.config_map("a"))
    with cluster.spawn("apply") as process:
        eventually(lambda: cluster.names("Job.batch"))
        process.send_signal(signal.SIGINT)
        process.communicate()
    assert not cluster.names("ConfigMap")
    assert [entry["result"] for entry in cluster.run("history", code=0).json["runs"]] == ["interrupted"]


def test_history_says_that_a_wait_was_interrupted(cluster):
    cluster.set(o.deployment("web", {"replicas": 1}))
    with cluster.spawn("apply", "--wait") as process:
        eventually(lambda: cluster.names("Deployment.apps"))
        process.send_signal(signal.SIGINT)
        process.communicate()
    assert [entry["result"] for entry in cluster.run("history", code=0).json["runs"]] == ["interrupted"]
