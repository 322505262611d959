"""Reading a log while it is written."""

import gzip
from datetime import UTC, datetime
from pathlib import Path

import polars as pl
import pytest

from tests.support.gates import (
    COMMANDS,
    DAY,
    LIVE,
    SHADOW,
    START,
    create_project,
    read_hook_calls,
    run_gate,
    write_event_log,
    write_good_ranker,
    write_shadow_log,
)
from unseat.errors import NoDataError
from unseat.tables import cells, text
from unseat.tables.live import open_live_log
from unseat.tables.table import Field
from unseat.tables.times import parse_time_cells

FIELDS = {
    "user_id": Field("user_id", cells.parse_ids),
    "timestamp": Field("timestamp", parse_time_cells),
    "arm": Field("arm", cells.cast_to_text),
    "signal": Field("signal", cells.cast_to_text),
    "latency_ms": Field("latency_ms", cells.parse_sparse_numbers),
}
INDEX = pl.int_range(pl.len())
TEXT_SUFFIXES = ["csv", "tsv", "jsonl", "csv.gz", "jsonl.gz"]


def build_rows(count=1_000):
    return pl.select(index=pl.int_range(count)).select(
        timestamp=START + pl.duration(seconds="index"),
        user_id=pl.format("é{}", "index"),
        arm=pl.when(INDEX % 2 == 0).then(pl.lit("control")).otherwise(pl.lit("treatment")),
        signal=pl.when(INDEX % 100 < 2).then(pl.lit("purchase")).otherwise(pl.lit("view")),
        latency_ms=pl.lit("123"),
    )


def serialize_rows(rows, suffix):
    if suffix.startswith("jsonl"):
        return rows.write_ndjson().encode()
    return rows.write_csv(separator="\t" if suffix == "tsv" else ",").encode()


def write_log(path, content):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_bytes(gzip.compress(content, 1) if path.endswith(".gz") else content)
    return path


def replace_cells(rows, condition, column, value):
    cell = pl.when(condition).then(pl.lit(value, pl.String)).otherwise(pl.col(column).cast(str))
    return rows.with_columns(cell.alias(column))


def read_log(source, since=None):
    """Return the row count, the status of `log_rows` and its non-zero counts."""
    with open_live_log(source, {}, START + DAY) as log:
        assert log.table.get_max_time("timestamp") <= START + 2 * DAY
        row_count = pl.concat(log.table.read_chunks(FIELDS)).height
        for check in log.check_skipped_rows(since):
            return (
                row_count,
                check.status,
                {k: n for k, n in check.values.items() if n and k != "rows"},
            )
    return row_count, None, {}


@pytest.mark.parametrize("suffix", TEXT_SUFFIXES)
def test_clean_log_has_no_check(suffix):
    path = write_log(f"log.{suffix}", serialize_rows(build_rows(), suffix))
    assert read_log(path) == (1_000, None, {})


def test_workbook_bytes_are_not_malformed_lines():
    write_log("logs/log.csv", serialize_rows(build_rows(), "csv"))
    write_log("logs/book.xlsx", b"PK\x03\x04\xff\n" + b"\xff\x00\n" * 50)
    assert read_log("logs/*") == (1_000, "inconclusive", {"unreadable_files": 1})


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_last_line_cut_at_any_byte_is_skipped(suffix):
    content = serialize_rows(build_rows(3), suffix)
    for end in range(content.rindex(b"\n", 0, -1) + 2, len(content) - 1):
        path = write_log(f"log.{suffix}", content[:end])
        assert read_log(path) == (2, "warn", {"partial_tails": 1})


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
@pytest.mark.parametrize("separator", [b"", b"\n", b"\0\0\0"])
def test_line_of_resumed_writer_is_skipped(suffix, separator):
    lines = serialize_rows(build_rows(), suffix).splitlines(keepends=True)
    for index, end in [(2, lines[2].index(b"\xc3") + 1), (500, lines[500].index(b"\xc3") + 4)]:
        lines[index] = lines[index][:end] + separator
    expected_count = 998 if separator == b"\n" else 996
    path = write_log(f"log.{suffix}", b"".join(lines))
    assert read_log(path) == (expected_count, "warn", {"malformed_lines": 2})


def test_quoted_newlines_are_valid_and_an_unmatched_quote_is_not(monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 1)
    content = serialize_rows(build_rows(5_000).with_columns(note=pl.lit('a,\n"b"\nc')), "csv")
    assert read_log(write_log("log.csv", content)) == (5_000, None, {})
    content = content.replace(b'c"\n', b'c"\nx,"y\n', 1)
    assert read_log(write_log("log.csv", content)) == (5_000, "warn", {"malformed_lines": 1})


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_truncated_gzip_warns_and_corrupt_gzip_is_inconclusive(suffix):
    content = gzip.compress(serialize_rows(build_rows(), suffix))
    (path := Path(f"log.{suffix}.gz")).write_bytes(content[:-200])
    row_count, *check = read_log(path.name)
    assert (800 < row_count < 1_000, check) == (True, ["warn", {"partial_tails": 1}])
    path.write_bytes(content + b"corrupt" + content)
    assert read_log(path.name) == (1_000, "inconclusive", {"unreadable_files": 1})


@pytest.mark.parametrize("source", ["log", "log/*"])
def test_open_parts_are_skipped(source):
    write_log("log/1.csv", b"timestamp,us")
    for name, content in [("2.parquet", b""), ("3.parquet", b"PAR1" * 2), ("4.csv.tmp", b"x")]:
        write_log(f"log/{name}", content)
    write_log("log/5.parquet", b"PAR1" + bytes(500))
    with pytest.raises(NoDataError):
        read_log(source)
    build_rows().write_parquet("log/0.parquet")
    assert read_log(source) == (1_000, "warn", {"open_files": 4, "partial_tails": 1})


def test_file_that_vanishes_after_listing_is_skipped(monkeypatch):
    for name in "ab":
        write_log(f"log/{name}.csv", serialize_rows(build_rows(), "csv"))
    open_bytes = text.open_bytes

    def remove_and_open(path):
        Path("log/b.csv").unlink(missing_ok=True)
        return open_bytes(path)

    monkeypatch.setattr(text, "open_bytes", remove_and_open)
    assert read_log("log") == (1_000, "warn", {"open_files": 1})


def test_new_json_file_may_lack_an_optional_key():
    write_log("log/a.jsonl", serialize_rows(build_rows(), "jsonl"))
    write_log("log/b.jsonl", serialize_rows(build_rows(1).drop("latency_ms"), "jsonl"))
    assert read_log("log") == (1_001, None, {})


@pytest.mark.parametrize("method", ["csv", "ndjson", "parquet"])
def test_every_pass_reads_the_same_rows(method):
    getattr(build_rows(), f"write_{method}")(path := f"log.{method}")
    with open_live_log(path, {}, START) as log:
        first_pass = pl.concat(log.table.read_chunks(FIELDS))
        getattr(build_rows(2_000), f"write_{method}")(path)
        assert pl.concat(log.table.read_chunks(FIELDS)).equals(first_pass)


@pytest.mark.parametrize("method", ["csv", "ndjson", "parquet"])
@pytest.mark.parametrize("is_epoch", [False, True])
def test_invalid_cells_and_future_rows_are_skipped(method, is_epoch):
    rows = build_rows().with_columns(pl.col("timestamp") + pl.duration(days=(INDEX >= 500) * 3))
    if is_epoch:
        rows = rows.with_columns(pl.col("timestamp").dt.epoch("ms"))
    rows = replace_cells(rows, INDEX == 0, "timestamp", "9999-12-31T00:00:00Z")
    rows = replace_cells(rows, INDEX == 1, "user_id", None)
    rows = replace_cells(rows, INDEX == 2, "latency_ms", "abc")
    getattr(rows, f"write_{method}")(path := f"log.{method}")
    assert read_log(path) == (497, "warn", {"invalid_rows": 3, "future_rows": 500})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("condition", "expected_status"),
    [
        (INDEX % 201 == 0, "warn"),  # 0.5%, in both arms
        (INDEX % 51 == 0, "inconclusive"),  # 2%
        (INDEX % 200 == 3, "inconclusive"),  # 0.5%, all in one arm
        (INDEX % 5_000 == 3, "warn"),  # 8 rows in one arm
        (INDEX % 2_500 == 0, "inconclusive"),  # 16 rows, which are 4% of one arm's purchases
    ],
)
@pytest.mark.parametrize("value", ["abc", "1,2,3"], ids=["cell", "line"])
def test_share_and_concentration_of_bad_rows(condition, expected_status, value):
    rows = replace_cells(build_rows(40_000), condition, "latency_ms", value)
    rows.write_csv("log.csv", quote_style="never")
    assert read_log("log.csv")[:2] == (rows.filter(~condition).height, expected_status)


@pytest.mark.parametrize(
    ("is_recent", "expected_status"), [(True, "inconclusive"), (False, "warn")]
)
def test_share_is_measured_from_since(is_recent, expected_status):
    condition = INDEX >= 19_900 if is_recent else INDEX < 1_000
    replace_cells(build_rows(20_000), condition, "user_id", None).write_parquet("log.parquet")
    assert read_log("log.parquet", START + DAY * 5 / 24)[1] == expected_status


def write_damaged_log(rows, suffix):
    """Write a directory with every kind of damage that the format can have."""
    future_row = rows.head(1).with_columns(timestamp=datetime(2036, 1, 1, tzinfo=UTC))
    rows = pl.concat([rows, future_row])
    rows = replace_cells(rows, INDEX == 10, "timestamp", "9999-12-31T00:00:00Z")
    rows = replace_cells(rows, INDEX == 11, rows.columns[0], None)
    rows = replace_cells(rows, INDEX == 12, "latency_ms", "abc")
    write_log("log/open.parquet", b"PAR1")
    if suffix == "parquet":
        rows.write_parquet("log/a.parquet")
        return
    lines = serialize_rows(rows, suffix).splitlines(keepends=True)
    path = Path(
        write_log(
            f"log/a.{suffix}",
            b"".join([*lines[:20], lines[20][:9], b"\n", *lines[20:], lines[5][:-3]]),
        )
    )
    if suffix.endswith(".gz"):
        path.write_bytes(path.read_bytes()[:-12])


@pytest.mark.slow
@pytest.mark.parametrize(
    "suffix",
    [
        "parquet",
        *(pytest.param(s, marks=pytest.mark.slow) for s in ("csv", "jsonl", "csv.gz", "jsonl.gz")),
    ],
)
@pytest.mark.parametrize(("lift", "day", "expected"), [(-0.5, 1, "rejected"), (0.3, 8, "promoted")])
def test_gate_decides_on_a_damaged_log(suffix, lift, day, expected):
    create_project(commands=COMMANDS, split={"log": "log"})
    run_gate(write_good_ranker())
    write_event_log(lift, users=1_500)
    write_damaged_log(pl.read_parquet("split.parquet"), suffix)
    decision = run_gate(day=day)
    assert decision.outcome == expected
    assert {check.name: check.status for check in decision.checks}["log_rows"] == "warn"


@pytest.mark.slow
@pytest.mark.parametrize(("lift", "day"), [(-0.5, 1), (0.3, 8)])
def test_many_bad_rows_block_a_win_and_do_not_hide_harm(lift, day):
    create_project(commands=COMMANDS)
    run_gate(write_good_ranker())
    write_event_log(lift, change=lambda rows: replace_cells(rows, INDEX % 20 == 0, "user_id", None))
    outcome = run_gate(day=day).outcome
    assert (outcome == "rejected", outcome == "promoted") == (lift < 0, False)


@pytest.mark.slow
@pytest.mark.parametrize("failure_count", [0, 300])
def test_shadow_stage_reads_a_damaged_log_and_counts_empty_latencies(failure_count):
    create_project(LIVE | {"shadow": SHADOW | {"log": "log"}}, commands=COMMANDS)
    run_gate(write_good_ranker())
    rows = write_shadow_log(seconds=60)
    is_failed = pl.len() - failure_count <= INDEX
    write_damaged_log(replace_cells(rows, is_failed, "latency_ms", None), "csv")
    decision = run_gate(day=0.1)
    assert (decision.outcome == "rejected", "expose new" in read_hook_calls()) == (
        failure_count > 0,
        failure_count == 0,
    )
