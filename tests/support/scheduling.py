"""Which worker runs which tests, and how Linux schedules a worker and all that it starts.

A test and its servers wake each other for each request, and the servers' timers wake them in between. With the default
scheduling, each of those wake-ups costs a context switch.
"""

import os
from contextlib import suppress
from pathlib import Path

from xdist.scheduler import LoadGroupScheduling

TIMER_SLACK_NS = 2_000_000
CLUSTER_WORKERS = 5
SPARE_NICENESS = 3


class FromBothEnds(LoadGroupScheduling):
    """The tests that need the shared cluster come first, and the first few workers run those.

    The spare workers begin at the other end. They need no cluster, and use the time in which the others wait.
    """

    def _assign_work_unit(self, node):
        if _number(node.gateway.id) >= CLUSTER_WORKERS:
            self.workqueue.move_to_end(next(reversed(self.workqueue)), last=False)
        super()._assign_work_unit(node)


def favour_throughput(worker_id, workers):
    """Pins the worker to its share of the cores, lets no wake-up preempt it, and lets its timers fire together."""
    cores, worker = sorted(os.sched_getaffinity(0)), _number(worker_id)
    with suppress(OSError):  # A sandbox may refuse these, which only costs time.
        os.sched_setaffinity(0, cores[worker % len(cores) :: workers])
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        os.nice(SPARE_NICENESS if worker >= CLUSTER_WORKERS else 0)
        Path("/proc/self/timerslack_ns").write_text(str(TIMER_SLACK_NS))


def _number(worker_id):
    return int(worker_id.removeprefix("gw"))
