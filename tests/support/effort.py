"""How many inputs the seeded tests and the sweeps try. `TEST_EFFORT=N` multiplies the default."""

import os


def times(count):
    return count * int(os.environ.get("TEST_EFFORT", 1))


def is_thorough():
    return times(1) > 1
