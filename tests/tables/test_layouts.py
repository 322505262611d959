"""Which files of a directory, glob or table format are read."""

import json
import sys
from datetime import UTC, datetime
from pathlib import Path

import polars as pl
import pytest
from deltalake import DeltaTable, write_deltalake
from polars.testing import assert_frame_equal

import unseat
from tests.support.delta_tables import DELETION_VECTORS, delete_leading_rows
from tests.support.errors import raises_input_error
from tests.support.replays import cut_window, simulate_query_log
from tests.support.samples import simulate_scored_table, write_file
from unseat import InputError
from unseat.execution.embedded import EmbeddedEngine
from unseat.promotion.digests import compute_path_digest
from unseat.tables.opening import open_table

ROWS = pl.DataFrame({"user_id": range(20), "device": ["a b/%", "web"] * 10})


def read_rows(source):
    parts = open_table(source, "rows", "table", {}, EmbeddedEngine()).parts
    return pl.concat(chunk for part in parts for chunk in part.read_all_columns()).sort("user_id")


def write_parquet(path, rows=ROWS):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    rows.write_parquet(path)


@pytest.mark.parametrize("source", ["lake a/t", "lake a", "lake a/t/**/*.parquet", "lake a/*/*"])
def test_delta_excludes_deleted_rows(source):
    write_deltalake("lake a/t", ROWS, partition_by="device")
    DeltaTable("lake a/t").delete("user_id < 5")
    assert_frame_equal(read_rows(source), ROWS[5:])


@pytest.mark.parametrize("root", ["t", "lake a/t"])
def test_delta_applies_deletion_vectors(root):
    write_deltalake(root, ROWS, partition_by="device", configuration=DELETION_VECTORS)
    digest_before = compute_path_digest(root)
    delete_leading_rows(root, 3)  # in each of 2 partitions
    assert_frame_equal(read_rows(root), ROWS[6:])
    assert compute_path_digest(root) != digest_before


def test_delta_partition_directory():
    write_deltalake("t", ROWS, partition_by="device")
    DeltaTable("t").delete("user_id < 5")
    assert_frame_equal(read_rows("t/device=web"), ROWS[5::2])


def test_delta_added_column_is_null_in_older_files():
    write_deltalake("t", ROWS[:10])
    timestamp = datetime(2026, 3, 1, tzinfo=UTC)
    write_deltalake("t", ROWS[10:].with_columns(at=timestamp), mode="append", schema_mode="merge")
    assert read_rows("t")["at"].to_list() == [None] * 10 + [timestamp] * 10


def test_delta_missing_data_file_is_an_error():
    write_deltalake("t", ROWS, partition_by="device")
    next(Path("t/device=web").iterdir()).unlink()
    with pytest.raises(InputError):
        read_rows("t")


def test_delta_column_mapping_is_rejected_and_its_scan_is_accepted():
    write_deltalake("t", ROWS, configuration={"delta.columnMapping.mode": "name"})
    with raises_input_error("columnMapping"):
        read_rows("t")
    assert_frame_equal(read_rows(DeltaTable("t").scan()), ROWS)


def test_delta_without_the_extra(monkeypatch):
    write_deltalake("t", ROWS)
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with raises_input_error(r"unseat\[delta\]"):
        read_rows("t")


def test_delta_fingerprint_follows_the_current_files():
    write_deltalake("t", ROWS, partition_by="device")
    digest_before = compute_path_digest("t")
    DeltaTable("t").delete("device = 'web'")  # writes no data file
    digest_after = compute_path_digest("t")
    DeltaTable("t").vacuum(0, dry_run=False, enforce_retention_duration=False)
    assert digest_before != digest_after == compute_path_digest("t")


def test_exclude_copies_only_current_delta_rows():
    cut_window(log := simulate_query_log())
    write_deltalake("t", log)
    write_deltalake("t", log, mode="overwrite")
    for source, output_path in ((log, "expected.parquet"), ("t", "actual.parquet")):
        unseat.window.exclude(log=source, out=output_path)
    assert_frame_equal(pl.read_parquet("actual.parquet"), pl.read_parquet("expected.parquet"))


@pytest.mark.parametrize("source", ["t", "t/data", "t/data/*.parquet", "t/data/0.parquet", "."])
@pytest.mark.parametrize(
    "metadata_path",
    ["metadata/v1.metadata.json", "metadata/00001-9c.metadata.json", ".hoodie/hoodie.properties"],
)
def test_iceberg_and_hudi_are_rejected(source, metadata_path):
    write_parquet("t/data/0.parquet")
    write_file(f"t/{metadata_path}", "{}")
    with raises_input_error(r"Iceberg|Hudi"):
        read_rows(source)


def test_unrelated_metadata_directory_is_accepted():
    write_parquet("t/data/0.parquet")
    write_file("t/metadata/model.metadata.json", "{}")
    assert_frame_equal(read_rows("t/data"), ROWS)


def test_spark_streaming_sink_excludes_uncommitted_files():
    for name, rows in (("a", ROWS[:10]), ("b", ROWS[10:]), ("retried", ROWS[10:])):
        write_parquet(f"t/part-{name}.parquet", rows)
    for batch, name in (("9.compact", "a"), ("10", "b")):
        entry = json.dumps({"path": f"file:///moved/part-{name}.parquet", "action": "add"})
        write_file(f"t/_spark_metadata/{batch}", f"v1\n{entry}")
    assert_frame_equal(read_rows("t"), ROWS)


@pytest.mark.parametrize("source", ["_t", "_t/**/*.parquet", "_t/**", "_t/*", "_t/*/*.parquet"])
def test_glob_skips_hidden_entries(source):
    for directory in ("a", "_temporary", "_temporary/0", "a/_temporary/0", ".staging"):
        write_parquet(f"_t/{directory}/0.parquet")
    write_parquet("_t/a/1.parquet._COPYING_")
    assert_frame_equal(read_rows(source), ROWS)


@pytest.mark.parametrize("source", ["t/a/_raw", "t/*/_raw/*", "t/a/_raw/_0.parquet"])
def test_explicit_hidden_entry_is_read(source):
    write_parquet(f"t/a/_raw/{'_' if source.endswith('_0.parquet') else ''}0.parquet")
    assert_frame_equal(read_rows(source), ROWS)


@pytest.mark.parametrize("source", ["version=2/t", "version=2/t/*/*", "version=2/t/_day=*"])
def test_only_subdirectories_add_columns(source):
    write_parquet("version=2/t/_day=1/0.parquet")
    assert_frame_equal(read_rows(source), ROWS.with_columns(_day=pl.lit("1")))


@pytest.mark.parametrize("scheme", ["gs", "s3a", "abfss", "hdfs", "file"])
def test_unsupported_url_is_rejected(cli, scheme):
    url = f"{scheme}://user:secret@bucket/t.parquet"
    simulate_scored_table().write_csv("t.csv")
    cut_window(simulate_query_log())
    simulate_query_log().write_parquet("log.parquet")
    for arguments in (
        ("compare", "old", "new", "--data", url),
        ("compare", "old", "new", "--data", "t.csv", "--per-query", url),
        ("window", "exclude", "--log", "log.parquet", "--out", url),
        ("window", "cut", "j", "--labels", "t.csv", "--reason", "test", "--store", url),
    ):
        result = cli(*arguments)
        assert result.code == 2
        assert f"{scheme}://" in result.err
        assert "secret" not in result.err
    assert not Path(f"{scheme}:").exists()


@pytest.mark.parametrize("value", ["timeout", 1, ["a"]])
@pytest.mark.parametrize("extra", [{}, {"context": {"error": 'x":{'}}, {"tags": ["error", "}"]}])
def test_json_lines_key_after_the_first_block(small_batches, monkeypatch, value, extra):
    monkeypatch.setattr("unseat.tables.text.HEAD_BYTES", 200)
    records = [{"user_id": "error", **extra} for _ in range(100)]
    write_file("clean.jsonl", "\n".join(map(json.dumps, records)))
    records[90]["error"] = value
    write_file("late.jsonl", "\n".join(map(json.dumps, records)))
    clean, late = (
        open_table(f"{n}.jsonl", n, "table", {}, EmbeddedEngine()) for n in ("clean", "late")
    )
    assert not clean.has_column("error")
    assert pl.concat(late.parts[0].read(["error"]))["error"].count() == 1
