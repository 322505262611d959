"""Parsing of localized numbers."""

import math

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import unseat
from tests.support.errors import raises_input_error
from tests.support.samples import write_file
from unseat.tables import cells


@given(
    st.lists(st.integers(-(10**9), 10**9), min_size=1, max_size=6),
    st.sampled_from([",.", ".,", " ,", "\xa0,", "'.", "_,", "_."]),
    st.integers(0, 3),
)
def test_localized_numbers_parsed_or_rejected(integers, separators, decimal_count):
    numbers = [number / 10**decimal_count for number in integers]
    table = str.maketrans(",.", separators)
    formatted = [f"{n:,.{decimal_count}f}".translate(table).replace("_", "") for n in numbers]
    try:
        actual = cells.parse_required_numbers(pl.Series(formatted)).to_list()
    except cells.InvalidCellError:
        assert decimal_count in (0, 3)
    else:  # if every cell is like 1.500, the point is parsed as a decimal separator
        assert actual == numbers or (
            separators[0] == "." and actual == [float(cell) for cell in formatted]
        )
        assert all(map(math.isfinite, actual))


def test_ambiguous_thousands_separator_rejected():
    with pytest.raises(cells.InvalidCellError, match="1"):
        cells.parse_required_numbers(pl.Series(["800", "1.500", "2.200"]))


def test_point_grouped_column_in_semicolon_csv_rejected():
    rows = "".join(f"{('control', 'b')[n % 2]};{n + 1}.500\n" for n in range(30))
    with raises_input_error(r"row 2: 'y' is '1\.500', and among semicolons"):
        unseat.split(write_file("users.csv", "arm;y\n" + rows), metrics="y", higher="y")
