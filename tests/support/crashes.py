"""Makes the n-th call to a target fail, on either target."""

import threading
from contextlib import contextmanager

import pytest

from gitops.errors import ObjectError, TargetError
from gitops.targets.cluster.target import ClusterTarget
from gitops.targets.state.target import StateTarget

OBJECT_CALLS = ("apply", "delete", "orphan")
CALLS = ("kinds", "load_inventories", "read_metadata", "read", "scan", "preview", "save_inventory", *OBJECT_CALLS)


@contextmanager
def failing(at, takes_effect, is_fatal):
    """A fatal failure fails every later call too, as a dead process makes none. Gives the calls that were made."""
    calls, guard = [], threading.Lock()

    def spoilt(name, real):
        def call(*arguments, **named):
            with guard:
                calls.append(name)
                number = len(calls)
            if number < at or (number > at and not is_fatal):
                return real(*arguments, **named)
            if number == at and takes_effect:
                real(*arguments, **named)
            raise (ObjectError if name in OBJECT_CALLS and not is_fatal else TargetError)("an injected failure")

        return call

    with pytest.MonkeyPatch.context() as patch:
        for target in (StateTarget, ClusterTarget):
            for name in CALLS:
                patch.setattr(target, name, spoilt(name, getattr(target, name)))
        yield calls
