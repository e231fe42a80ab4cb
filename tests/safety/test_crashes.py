"""Whichever call fails, and whether or not it took effect, the next run converges and loses nothing."""

import itertools

import pytest

from gitops.model import ObjectId
from tests.support import effort
from tests.support import objects as o
from tests.support.crashes import failing

ALLOW, KEEP = {"gitops/replace": "allow"}, {"gitops/prune": "keep"}
STEADY = o.config_map("steady")
FIRST = [
    STEADY,
    o.config_map("edited"),
    o.config_map("dropped"),
    o.config_map("kept", notes=KEEP),
    o.config_map("replaced", immutable=True, notes=ALLOW),
]
SECOND = [
    STEADY,
    o.config_map("edited", {"new": "1"}),
    o.config_map("replaced", {"new": "1"}, immutable=True, notes=ALLOW),
    o.config_map("added"),
    o.config_map("child", owner=o.config_map("added")),
]
NEXT = [SECOND, FIRST, [STEADY, o.config_map("third")]]


def next_repositories(target, at):
    """What follows a failure is planned alike for both targets, so by default the cluster takes them in turn."""
    return NEXT if target == "state" or effort.is_thorough() else [NEXT[at % len(NEXT)]]


WAYS = list(itertools.product([False, True], repeat=2))
CLUSTER_WAYS = WAYS if effort.is_thorough() else [(False, False), (True, True)]


@pytest.mark.parametrize(
    ("target", "takes_effect", "is_fatal"),
    [*(("state", *way) for way in WAYS), *(("cluster", *way) for way in CLUSTER_WAYS)],
)
def test_a_failure_at_every_call(workspaces, target, takes_effect, is_fatal):
    failed_calls = set()
    for at in itertools.count(1):
        for following in next_repositories(target, at + is_fatal):
            space = workspaces(target)
            space.set(*FIRST)
            space.apply()
            uids = {name: space.uid("ConfigMap", name) for name in ("steady", "kept")}
            space.set(*SECOND)
            with failing(at, takes_effect, is_fatal) as calls:
                ran = space.apply("--jobs", "1", code=None)
            if len(calls) < at:
                assert ran.code == 0 and failed_calls >= {"apply", "delete", "orphan", "save_inventory", "scan"}
                return
            failed_calls.add(calls[at - 1])
            assert ran.code != 0 and "an injected failure" in ran.err

            space.set(*following)
            space.apply()
            wanted = {ObjectId.of(manifest).name: manifest["data"] for manifest in following}
            assert space.names("ConfigMap") == {*wanted, "kept"}, (at, calls)
            assert {name: space.live("ConfigMap", name)["data"] for name in wanted} == wanted
            assert {name: space.uid("ConfigMap", name) for name in uids} == uids
            space.diff(code=0)
            # Before the first write, the next repository makes no difference.
            if "save_inventory" not in failed_calls:
                break
