"""Detection of dates, and their assignment to blocks."""

import polars as pl
import pytest

from tests.support.errors import raises_input_error
from unseat.datasets.time_blocks import assign_time_blocks, is_date


@pytest.mark.parametrize(
    "value",
    ["2026-03-04", "03/04/2026", "3-4-2026 10:30", "12/11/2026", "31/01/2026", "01/31/2026"],
)
def test_is_date_accepts_any_order_of_day_and_month(value):
    assert is_date(pl.Series([value]))


@pytest.mark.parametrize("value", [None, "20260304", "13/13/2026", "03/04/shoes", "1-2-3"])
def test_is_date_rejects_other_values(value):
    assert not is_date(pl.Series([value]))


def test_single_ambiguous_date_is_one_block():
    assert assign_time_blocks("day", ["03/04/2026"]) == ({"03/04/2026": 0}, 1)


def test_several_ambiguous_dates_raise():
    with raises_input_error("cannot be sorted"):
        assign_time_blocks("day", ["03/04/2026", "04/03/2026"])
