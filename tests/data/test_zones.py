"""Time zones, by name and by offset."""

from datetime import UTC, date, datetime
from zoneinfo import ZoneInfo

import polars as pl
import pytest

from purerec.data.parse.times import names_zone, parse_times
from purerec.runtime.errors import InputError

PLACES = (
    "America/Los_Angeles America/Denver America/Chicago America/New_York America/Anchorage Pacific/Honolulu "
    "Europe/London Europe/Lisbon Europe/Berlin Europe/Athens Europe/Moscow Africa/Johannesburg Asia/Tokyo Asia/Seoul "
    "Asia/Hong_Kong Australia/Perth Australia/Adelaide Australia/Sydney Pacific/Auckland UTC"
)


@pytest.mark.parametrize(
    ("written", "given"),
    [
        ("%Y-%m-%d %H:%M:%S %Z", True),
        ("%a %b %d %H:%M:%S %Z %Y", True),
        ("%Y-%m-%d %H:%M:%S %z %Z", True),
        ("%Y-%m-%d %H:%M:%S %z %Z", False),
        ("%b %d, %Y %I:%M:%S %p %Z", False),
    ],
)
def test_a_named_zone_gives_the_moment_that_the_zone_database_does(written, given):
    moments = [datetime(2024, month, 15, 3, 4, 5, tzinfo=UTC) for month in (1, 7)]
    text = pl.Series([one.astimezone(ZoneInfo(place)).strftime(written) for place in PLACES.split() for one in moments])
    assert parse_times(text, written if given else None).to_list() == moments * len(PLACES.split())


@pytest.mark.parametrize("zone", ["IST", "CST", "XYZT", "Asia/Tokyo"])
@pytest.mark.parametrize("time_format", ["%Y-%m-%d %H:%M %Z", None])
def test_an_unclear_zone_is_never_taken_for_utc(zone, time_format):
    with pytest.raises(InputError):
        parse_times(pl.Series([f"2024-01-15 10:00 {zone}"]), time_format)


def test_whether_times_say_their_zone():
    zoned = ["2024-01-15T10:00:00Z", "2024-01-15 10:00:00.5-08", "15/01/2024 2:05 PM PST", "20240115T100000+0100"]
    zoned += ["1705154700", 1705154700000, datetime(2024, 1, 15, tzinfo=UTC)]
    local = ["2024-01-15", "2024-01-15 10:00", "20240115", 20240115103000, 45304.5, date.today(), datetime.now()]
    assert [names_zone(pl.Series([value])) for value in zoned + local] == [True] * len(zoned) + [False] * len(local)
