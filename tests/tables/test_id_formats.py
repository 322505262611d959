"""Null markers, and ids that an export has written in two formats."""

import polars as pl
import pytest

import unseat
from tests.support.errors import raises_input_error
from tests.support.replays import cut_window, simulate_query_log
from tests.support.samples import list_estimates, simulate_scored_table, write_file
from unseat.execution.embedded import EmbeddedEngine
from unseat.tables import cells
from unseat.tables.opening import open_table
from unseat.tables.table import Field

USER_IDS = pl.Series("user_id", range(200))
FORMATS = {
    "float text": USER_IDS.cast(pl.Float64).cast(pl.String),
    "decimal": USER_IDS.cast(pl.Decimal(38, 9)),
}


def read_column(source, name, convert=cells.parse_optional_ids):
    source_table = open_table(source, "rows", "table", {}, EmbeddedEngine())
    # Reading the first column keeps the rows in which `name` is null.
    first_column = Field(source_table.parts[0].columns[0], cells.cast_to_text)
    chunks = source_table.read_chunks({"first": first_column, name: Field(name, convert)})
    return pl.concat(chunks)[name].to_list()


def build_events(user_ids):
    return pl.DataFrame(
        {"user_id": user_ids, "arm": ["control", "treatment"] * 100, "event": "click"}
    ).with_columns(timestamp=pl.lit("2026-03-01"))


@pytest.mark.parametrize("id_format", FORMATS)
@pytest.mark.parametrize("reverse", [False, True])
def test_split_rejects_two_formats_across_files(id_format, reverse):
    for index, ids in enumerate([USER_IDS, FORMATS[id_format]][:: -1 if reverse else 1]):
        build_events(ids).write_parquet(f"{index}.parquet")
    with raises_input_error("user_id"):
        unseat.split("*.parquet", metrics="click")


@pytest.mark.parametrize("dtype", [pl.String, pl.Float64, pl.Decimal(38, 0), pl.UInt16])
def test_equivalent_types_are_one_format(dtype):
    for index, ids in enumerate([USER_IDS, USER_IDS.cast(dtype)]):
        build_events(ids).write_parquet(f"{index}.parquet")
    assert len(set(read_column("*.parquet", "user_id"))) == 200


@pytest.mark.parametrize("id_format", FORMATS)
def test_one_format_is_kept_verbatim(id_format):
    ids = FORMATS[id_format]
    assert read_column(ids.to_frame(), "user_id") == ids.cast(pl.String).to_list()


@pytest.mark.parametrize("name", ["user_id", "session_id", "visitor_id"])
@pytest.mark.parametrize("ids", [["12", "7", "12.0"], ["1.23457E+11", "7"]])
def test_ambiguous_entity_ids_are_rejected(name, ids):
    with raises_input_error(name):
        read_column(pl.DataFrame({name: ids}), name)


@pytest.mark.parametrize(
    ("name", "ids"),
    [
        ("item_id", ["1", "1.0", "1.1", "007", "7", "null"]),
        ("user_id", ["007", "7", "NA", "1093.1700000000", "a@b.com", "12e45"]),
        ("user_id", [*map(str, range(100)), "200.0"]),
    ],
)
def test_distinct_ids_stay_distinct(name, ids):
    assert read_column(pl.DataFrame({name: ids}), name) == ids


@pytest.mark.slow
@pytest.mark.parametrize("marker", [r"\N", r"\\N", "NULL", "null", "None", "nan", "undefined"])
def test_null_marker_in_user_id_equals_an_empty_cell(marker):
    rows = simulate_scored_table().with_columns(user_id=pl.col("query_id").str.extract(r"^q(\d)"))
    rows = rows.with_columns(pl.col("user_id").replace("1", None))
    rows.write_csv("marked.csv", null_value=marker)
    sources = (rows, "marked.csv", rows.fill_null(marker))
    expected, *actual = (
        list_estimates(unseat.compare("old", "new", data=data)) for data in sources
    )
    assert actual == [expected, expected]


def test_null_marker_in_arm_and_number_columns():
    write_file("t.tsv", "user_id\tarm\trevenue\n1\t\\N\t2\n2\tNULL\t\\N\n3\tNone\t4\n")
    assert read_column("t.tsv", "arm", cells.cast_to_text) == [None, None, "None"]
    assert read_column("t.tsv", "revenue", cells.parse_sparse_numbers) == [2, None, 4]


def test_exclude_keeps_null_markers():
    cut_window(log := simulate_query_log())
    log.with_columns(device=pl.lit(None, pl.String)).write_csv("log.csv", null_value=r"\N")
    unseat.window.exclude(log="log.csv", out="train.csv")
    assert set(pl.read_csv("train.csv")["device"]) == {r"\N"}
