"""How many inputs the seeded tests and the sweeps try. `scripts/test --effort N` multiplies the default."""

import os

VARIABLE = "TEST_EFFORT"


def times(count):
    return count * int(os.environ.get(VARIABLE, 1))


def is_thorough():
    return times(1) > 1
