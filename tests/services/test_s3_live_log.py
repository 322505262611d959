"""A live log on S3-compatible storage."""

import gzip
import io
from datetime import UTC, datetime

import polars as pl
import pytest

from unseat import InputError
from unseat.tables import parquet
from unseat.tables.live import open_live_log
from unseat.tables.table import Field
from unseat.tables.times import parse_time_cells

NOW = datetime(2026, 1, 5, tzinfo=UTC)


def read_log(bucket):
    with open_live_log(f"s3://{bucket.name}/log", {}, NOW) as log:
        rows = pl.concat(log.table.read_chunks({"timestamp": Field("timestamp", parse_time_cells)}))
        (check,) = log.check_skipped_rows()
    return rows.height, check.status, check.values["open_files"], check.values["partial_tails"]


@pytest.fixture
def log_bucket(bucket):
    rows = pl.DataFrame({"timestamp": [NOW] * 10, "user_id": range(10)})
    rows.write_parquet(buffer := io.BytesIO())
    contents = {
        "a.parquet": buffer.getvalue(),
        "b.parquet": buffer.getvalue()[:-20],
        "c.parquet": b"",
        "d.csv.gz": gzip.compress(rows.write_csv().encode()[:-1]),
    }
    for name, content in contents.items():
        bucket.put_object(Key=f"log/{name}", Body=content)
    return bucket


def test_open_parts_and_partial_tail_are_skipped(log_bucket):
    assert read_log(log_bucket) == (19, "warn", 2, 1)


@pytest.mark.parametrize("is_deleted", [True, False])
def test_failed_request_is_skipped_only_if_the_object_is_deleted(
    log_bucket, monkeypatch, is_deleted
):
    scan_parquet = parquet.scan_parquet

    def scan_missing_object(path, options):
        if not path.endswith("a.parquet"):
            return scan_parquet(path, options)
        if is_deleted:
            log_bucket.Object("log/a.parquet").delete()
        return scan_parquet(f"{path}.missing", options)

    monkeypatch.setattr(parquet, "scan_parquet", scan_missing_object)
    if is_deleted:
        assert read_log(log_bucket) == (9, "warn", 3, 1)
    else:
        with pytest.raises(InputError):
            read_log(log_bucket)
