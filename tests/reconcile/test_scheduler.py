"""The scheduler alone. Tasks are functions, and the target is a dict."""

import signal
import threading
import time
from types import SimpleNamespace

import pytest

from gitops.core.reasons import HoldReason
from gitops.errors import ObjectError, TargetError
from gitops.model import ObjectId
from gitops.reconcile.apply.scheduler import ApplyOptions, Scheduler, Task, Wait
from gitops.reconcile.changes import Hold


def id_of(name):
    return ObjectId("", "ConfigMap", "default", name)


def task(name, after="", do=lambda: None, awaits=None):
    def steps():
        do()
        if awaits:
            yield Wait(id_of(name), "v1", lambda _: "" if awaits() else "it is not ready")

    return name, Task(id_of(name), list(after), steps, writes=True)


def schedule(*tasks, jobs=1, timeout=30, stop=None, **options):
    """By task, its outcome, in the order in which they ended."""
    outcomes = {}
    options = ApplyOptions(jobs, lambda _: timeout, (), stop or threading.Event(), **options)
    Scheduler(SimpleNamespace(read=dict.fromkeys), options, lambda _: None).run(dict(tasks), outcomes.__setitem__)
    return outcomes


def results(outcomes):
    return {name: (outcome.result, outcome.reason) for name, outcome in outcomes.items()}


def raising(error):
    def do():
        raise error

    return do


def test_a_task_runs_after_all_that_it_follows():
    ran = []
    graph = {"d": "bc", "c": "a", "b": "a", "a": ""}
    schedule(*(task(name, after, lambda name=name: ran.append(name)) for name, after in graph.items()), jobs=4)
    assert ran in (list("abcd"), list("acbd"))


def test_independent_tasks_run_side_by_side():
    meet = threading.Barrier(3, timeout=30).wait
    assert set(results(schedule(*(task(name, do=meet) for name in "abc"), jobs=3)).values()) == {("done", "")}


def test_a_wait_does_not_occupy_the_only_worker():
    ready = threading.Event()
    outcomes = schedule(task("a", awaits=ready.is_set), task("b"), task("c", "b", ready.set))
    assert results(outcomes) == dict.fromkeys("abc", ("done", ""))


def test_a_failure_skips_what_follows_it_and_nothing_else():
    outcomes = schedule(task("a", do=raising(ObjectError("no", "Refused"))), task("b", "a"), task("c", "bd"), task("d"))
    skipped = ("skipped", "Skipped")
    assert results(outcomes) == {"a": ("failed", "Refused"), "b": skipped, "c": skipped, "d": ("done", "")}
    assert outcomes["c"].message == f"it has to follow {id_of('a')}, which failed"


def test_a_wait_that_times_out_says_what_it_waited_for():
    outcomes = schedule(task("a", awaits=lambda: False), task("b", "a"), timeout=0)
    assert results(outcomes) == {"a": ("failed", "Timeout"), "b": ("skipped", "Skipped")}
    assert outcomes["a"].message.endswith("it is not ready")


def test_nothing_starts_after_the_target_is_lost():
    outcomes = schedule(task("a", do=raising(TargetError("the connection is lost"))), task("b"))
    assert results(outcomes) == {"a": ("failed", "Stopped"), "b": ("skipped", "Stopped")}


def test_an_interrupt_ends_the_waits_and_starts_nothing():
    stop = threading.Event()
    outcomes = schedule(task("a", do=stop.set, awaits=lambda: False), task("b"), stop=stop)
    assert results(outcomes) == {"a": ("failed", "Stopped"), "b": ("skipped", "Stopped")}


def test_a_pause_that_arrives_after_the_plan_holds_the_write():
    ran, pauses = [], {id_of("a"): Hold(HoldReason.PAUSED, "it is paused")}
    outcomes = schedule(task("a", do=lambda: ran.append("a")), task("b", do=lambda: ran.append("b")), held=pauses.get)
    assert (results(outcomes)["a"], ran) == (("held", "Paused"), ["b"])


def test_urgent_work_preempts_a_wait_which_keeps_its_start_time():
    urgent, since = threading.Event(), {}
    outcomes = schedule(task("a", do=urgent.set, awaits=lambda: False), urgent=urgent, waiting_since=since)
    assert (results(outcomes), list(since)) == ({"a": ("skipped", "Preempted")}, [id_of("a")])


def test_a_bug_in_a_task_reaches_the_caller():
    with pytest.raises(KeyError):
        schedule(task("a", do=raising(KeyError("a"))))


@pytest.mark.timeout(20)
def test_a_signal_whose_handler_outlasts_the_pause_still_ends_a_wait():
    def handle(*_):
        stop.set()
        time.sleep(0.1)

    stop, earlier = threading.Event(), signal.signal(signal.SIGUSR1, handle)
    threading.Timer(0.2, signal.pthread_kill, (threading.get_ident(), signal.SIGUSR1)).start()
    try:
        assert results(schedule(task("a", awaits=lambda: False), stop=stop)) == {"a": ("failed", "Stopped")}
    finally:
        signal.signal(signal.SIGUSR1, earlier)
