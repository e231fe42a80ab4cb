import pytest

from gitops.engine.enforcement.work_queue import LONGEST_BACKOFF, WorkQueue
from gitops.model import ObjectId

A, B = (ObjectId("", "ConfigMap", "default", name) for name in "ab")


def fight(queue, drifts):
    """Repairs A once a second, and gives the pause after each repair."""
    return [queue.repaired(A, drift, now) for now, drift in enumerate(drifts)]


def test_an_object_is_taken_once_at_the_earliest_time_that_was_asked_for():
    queue = WorkQueue()
    queue.add([A, B], 5)
    queue.add([A], 2)
    queue.add([B], 9)
    assert queue.next_due == 2
    assert [queue.take(now) for now in (1, 2, 4, 5, 9)] == [set(), {A}, set(), {B}, set()]
    assert queue.next_due == float("inf")


def test_the_pause_doubles_with_each_failure_up_to_a_limit():
    queue = WorkQueue()
    for longest in (1, 2, 4, 8, 16, 32, 64, 128, 256, *[LONGEST_BACKOFF] * 1100):
        queue.failed(A, 0)
        assert 0.7 * longest <= queue.next_due <= longest


@pytest.mark.parametrize("cure", [lambda queue: queue.succeeded(A), lambda queue: queue.reset_backoff([])])
def test_a_success_or_a_new_commit_resets_the_pause(cure):
    queue = WorkQueue()
    for _ in range(5):
        queue.failed(A, 0)
    cure(queue)
    queue.failed(A, 0)
    assert queue.next_due <= 1


@pytest.mark.parametrize(("drifts", "prompt"), [(["same"] * 6, 5), (range(21), 20)], ids=["same", "different"])
def test_repairs_back_off_once_something_fights_back(drifts, prompt):
    assert [bool(pause) for pause in fight(WorkQueue(), drifts)] == [False] * prompt + [True]


def test_drift_that_is_far_apart_is_always_repaired_at_once():
    queue = WorkQueue()
    assert [queue.repaired(A, "same", 11 * round) for round in range(30)] == [0] * 30


def test_an_event_waits_for_the_back_off_of_its_own_object_only():
    queue = WorkQueue()
    pause = fight(queue, ["same"] * 6)[-1]
    queue.changed(A, 5)
    queue.changed(B, 5)
    assert queue.take(5) == {B}
    assert queue.next_due == 5 + pause


@pytest.mark.parametrize(("changed", "is_backing_off"), [(A, False), (B, True)])
def test_a_commit_ends_the_back_off_of_what_it_changes(changed, is_backing_off):
    queue = WorkQueue()
    fight(queue, ["same"] * 6)
    queue.reset_backoff([changed])
    assert queue.is_backing_off(A, 5) == is_backing_off
