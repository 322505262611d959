"""Parsing of times."""

from datetime import UTC, datetime
from itertools import cycle

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from unseat.tables.times import parse_time_cells


@pytest.mark.parametrize("dtype", [pl.String, pl.Int64])
@pytest.mark.parametrize("digits", [8, 10, 12, 14, 17])
def test_compact_times_not_parsed_as_unix_timestamps(digits, dtype):
    timestamp = "20260302143059250"
    expected = datetime.strptime(timestamp[:digits].ljust(17, "0") + "Z", "%Y%m%d%H%M%S%f%z")
    assert parse_time_cells(pl.Series([timestamp[:digits]]).cast(dtype)).to_list() == [expected]


@given(
    st.lists(st.datetimes(datetime(1971, 1, 1), datetime(2200, 1, 1)), min_size=1, max_size=4),
    st.lists(st.sampled_from(["", "Z", "+00:00", "+05:30"]), min_size=1, max_size=2),
    st.sampled_from(["auto", "seconds", "milliseconds", "microseconds"]),
    st.sampled_from("T "),
)
def test_iso_times_match_fromisoformat(times, zones, precision, separator):
    formatted = [
        time.isoformat(separator, precision) + zone for time, zone in zip(times, cycle(zones))
    ]
    expected = map(datetime.fromisoformat, formatted)
    assert parse_time_cells(pl.Series(formatted)).to_list() == [
        t if t.tzinfo else t.replace(tzinfo=UTC) for t in expected
    ]
