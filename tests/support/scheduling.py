"""How Linux schedules a worker, and all that it starts.

A test and its servers wake each other for each request, and the servers' timers wake them in between. With the default
scheduling, each of those wake-ups costs a context switch.
"""

import os
from contextlib import suppress
from pathlib import Path

TIMER_SLACK_NS = 2_000_000


def favour_throughput(worker, workers):
    """Pins the worker to its share of the cores, lets no wake-up preempt it, and lets its timers fire together."""
    cores = sorted(os.sched_getaffinity(0))
    with suppress(OSError):  # A sandbox may refuse these, which only costs time.
        os.sched_setaffinity(0, cores[worker % len(cores) :: workers])
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        Path("/proc/self/timerslack_ns").write_text(str(TIMER_SLACK_NS))
