"""Validation of queries and slice values."""

import polars as pl
import pytest

import unseat
from tests.support.errors import raises_input_error
from tests.support.samples import select_labels, select_run, simulate_scored_table, write_file


def test_slice_value_variants_rejected():
    rows = simulate_scored_table().with_columns(
        os=pl.when(pl.col("query_id") == "q1").then(pl.lit("IOS")).otherwise(pl.lit("iOS"))
    )
    with raises_input_error("'os' has the values 'IOS', 'iOS'"):
        unseat.compare("old", "new", data=rows, slices="os")


OVERSIZED_QUERY = "a " * 500_000


@pytest.mark.parametrize(
    "command",
    [
        "compare old.csv new.csv --labels labels.csv --queries huge.csv",
        "compare old.csv new.csv --labels labels.csv --queries huge.csv --slice query",
        "window cut w --log huge.csv --from 2026-01-01 --to 2026-02-01 --reason r",
        "split huge.csv --column signal=query",
    ],
)
def test_oversized_query_rejected(cli, command):
    rows = simulate_scored_table()
    for name, frame in {
        "old": select_run(rows, "old"),
        "new": select_run(rows, "new"),
        "labels": select_labels(rows),
    }.items():
        frame.write_csv(f"{name}.csv")
    write_file(
        "huge.csv",
        f"query_id,timestamp,user_id,arm,query\nq0,2026-01-02,u,control,{OVERSIZED_QUERY}\n",
    )
    result = cli(*command.split())
    assert (result.code, "is over 10,000 bytes" in result.err) == (2, True), result.err[:300]
