from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gitops.rollout.windows import Window, next_opening

HOUR = 3600
WEEKEND = Window("deny", "0 17 * * 5", 63 * HOUR, "Europe/Oslo")
OFFICE = Window("allow", "0 9 * * 1-5", 8 * HOUR, "Europe/Oslo")
NIGHT = Window("allow", "30 2 * * *", HOUR / 4, "Europe/Oslo")


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


@pytest.mark.parametrize(
    ("windows", "now", "opens"),
    [
        ([WEEKEND], "2026-01-09 15:59:59", "now"),
        ([WEEKEND], "2026-01-09 16:00:00", "2026-01-12 07:00"),
        ([WEEKEND], "2026-01-12 06:59:59", "2026-01-12 07:00"),
        ([WEEKEND], "2026-01-12 07:00:00", "now"),
        # In summer, 17:00 in Oslo is an hour earlier in UTC.
        ([WEEKEND], "2026-07-10 15:00:00", "2026-07-13 06:00"),
        # A duration is elapsed time, so over a change of the clock it ends at 09:00 or 07:00 local time.
        ([WEEKEND], "2026-03-28 12:00:00", "2026-03-30 07:00"),
        ([WEEKEND], "2026-10-24 12:00:00", "2026-10-26 06:00"),
        # 02:30 does not exist on 29 March, so the window starts when the clock has jumped.
        ([NIGHT], "2026-03-28 12:00:00", "2026-03-29 01:00"),
        ([NIGHT], "2026-03-29 01:10:00", "now"),
        # 02:30 comes twice on 25 October, and the window opens only the first time.
        ([NIGHT], "2026-10-25 00:35:00", "now"),
        ([NIGHT], "2026-10-25 01:35:00", "2026-10-26 01:30"),
        ([OFFICE], "2026-01-07 16:00:00", "2026-01-08 08:00"),
        ([OFFICE, Window("deny", "0 0 8 1 *", 36 * HOUR)], "2026-01-08 10:00:00", "2026-01-09 12:00"),
        ([OFFICE, NIGHT], "2026-01-07 16:00:00", "2026-01-08 01:30"),
        ([Window("allow", "* * * * *", 20)], "2026-01-07 16:00:19", "now"),
        ([Window("allow", "* * * * *", 20)], "2026-01-07 16:00:20", "2026-01-07 16:01"),
        ([Window("deny", "* * * * *", HOUR)], "2026-01-07 16:00:00", None),
        ([OFFICE, Window("deny", "0 8 * * *", 10 * HOUR, "Europe/Oslo")], "2026-01-07 10:00:00", None),
    ],
)
def test_when_a_window_opens(windows, now, opens):
    found = next_opening(tuple(windows), at(now))
    assert found <= at(now) if opens == "now" else found == (opens and at(opens))


@given(st.datetimes(datetime(2026, 1, 1), datetime(2027, 1, 1), timezones=st.just(UTC)))
def test_the_opening_is_open_and_the_second_before_it_is_not(now):
    windows = (WEEKEND, OFFICE, NIGHT)
    if (opens := next_opening(windows, now)) > now:
        assert next_opening(windows, opens) == next_opening(windows, opens - timedelta(seconds=1)) == opens
