from datetime import UTC, datetime, timedelta

import pytest

from gitops.core.structs import replace
from gitops.model import ObjectId
from gitops.rollout.progress import Progress, State, Version
from gitops.rollout.verdicts import Case, FailedWrite, Unhealthy, Writes

START = datetime(2030, 1, 1, tzinfo=UTC)
WEB = ObjectId("apps", "Deployment", "shop", "web")
GOOD, NEW = Version("a" * 40, "good"), Version("b" * 40, "new")
CRASHING = Unhealthy("it crashes")


def judged(state, health=None, after=0, **facts):
    progress, now = Progress(state, START, NEW, previous=GOOD), START + timedelta(seconds=after)
    settings = {"timeout": 60, "soak": 0, "rolls_back": True, "is_watched": True, "will_retry": True}
    case = Case(progress=progress, cluster="", writes=Writes(True), now=now, failing_for=0, **settings)
    case = replace(case, **facts)
    verdict = case.by_writes() or case.by_health(health)
    return verdict.progress.state, verdict.is_failing


def failed(reason):
    return Writes(False, [FailedWrite(WEB, reason, "no")])


@pytest.mark.parametrize(
    ("state", "facts", "expected"),
    [
        (State.APPLYING, {}, (State.HEALTHY, False)),
        (State.APPLYING, {"health": CRASHING}, (State.PROGRESSING, True)),
        (State.APPLYING, {"health": CRASHING, "is_watched": False}, (State.UNVERIFIED, False)),
        (State.APPLYING, {"writes": failed("Invalid")}, (State.ROLLING_BACK, False)),
        (State.APPLYING, {"writes": failed("InternalError")}, (State.APPLYING, True)),
        (State.APPLYING, {"writes": failed("InternalError"), "failing_for": 60}, (State.ROLLING_BACK, False)),
        (State.APPLYING, {"writes": failed("InternalError"), "will_retry": False}, (State.ROLLING_BACK, False)),
        (State.APPLYING, {"writes": Writes(False, (), True), "health": CRASHING}, (State.APPLYING, False)),
        (State.PROGRESSING, {"health": CRASHING, "failing_for": 59}, (State.PROGRESSING, True)),
        (State.PROGRESSING, {"health": CRASHING, "failing_for": 60}, (State.ROLLING_BACK, False)),
        (State.PROGRESSING, {"health": Unhealthy("failed", is_final=True), "rolls_back": False}, (State.FAILED, False)),
        (
            State.PROGRESSING,
            {"health": Unhealthy("403", is_known=False), "failing_for": 99},
            (State.PROGRESSING, False),
        ),
        (State.PROGRESSING, {"soak": 30}, (State.SOAKING, False)),
        (State.SOAKING, {"soak": 30, "after": 10, "health": CRASHING}, (State.PROGRESSING, True)),
        (State.HEALTHY, {"health": Unhealthy("failed", is_final=True)}, (State.HEALTHY, False)),
        (State.UNVERIFIED, {"health": Unhealthy("failed", is_final=True), "after": 61}, (State.UNVERIFIED, False)),
        (State.FAILED, {}, (State.HEALTHY, False)),
    ],
)
def test_the_next_state(state, facts, expected):
    assert judged(state, **facts) == expected


def at(seconds):
    return START + timedelta(seconds=seconds)


@pytest.mark.parametrize(
    ("stored", "last_seen", "now", "ends"),
    [(None, 29, 30, None), (None, 9, 10, 30), (None, None, 100, 130), (12, None, 100, 118), (3, 5, 100, 125)],
    ids=["watched", "running", "never seen", "restarted", "out of reach"],
)
def test_a_soak_counts_only_the_time_that_was_seen(stored, last_seen, now, ends):
    soaking = Progress(State.SOAKING, START, NEW, seen=stored and at(stored))
    after = soaking.seen_healthy(30, at(now), last_seen and at(last_seen))
    assert (after.soak_ends(30) if after.state == State.SOAKING else None) == (ends and at(ends))


def test_deletes_that_waited_for_a_soak_get_a_soak_too():
    again = Progress(State.SOAKING, START, NEW, keeps=True).seen_healthy(30, at(30), at(29))
    assert (again.state, again.has_soaked, again.soak_ends(30)) == (State.SOAKING, True, at(60))
    assert again.seen_healthy(30, at(60), at(59)).state == State.HEALTHY
