"""Inputs and frozen windows on S3-compatible storage."""

import gc
import gzip
import io
import tempfile
from functools import partial
from pathlib import Path

import polars as pl
import pytest
from botocore.client import BaseClient
from botocore.exceptions import ClientError
from deltalake import DeltaTable, write_deltalake

import unseat
from tests.support.delta_tables import DELETION_VECTORS, delete_leading_rows
from tests.support.errors import raises_input_error
from tests.support.gates import (
    DAY,
    LIVE,
    OFFLINE,
    QUERIES,
    create_project,
    run_gate,
    write_good_ranker,
    write_policy,
    write_ranker,
)
from tests.support.replays import END, START, simulate_query_log
from tests.support.samples import list_estimates, make_labels, simulate_scored_table
from unseat import UserCodeError
from unseat.demo import live
from unseat.execution.embedded import EmbeddedEngine
from unseat.promotion import model_versions
from unseat.promotion.digests import compute_path_digest
from unseat.promotion.project import open_project
from unseat.tables import remote
from unseat.tables.opening import open_table


def serialize_parquet(rows):
    rows.write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


@pytest.mark.parametrize(
    "path", ["t/whole.parquet", "t/whole.csv.gz", "t/parts", "t/parts/*/*.parquet"]
)
def test_s3_input_equals_in_memory_input(bucket, monkeypatch, path):
    monkeypatch.setattr(tempfile, "tempdir", str(Path.cwd()))
    rows = simulate_scored_table().with_columns(device=pl.col("query_id").str.len_chars())
    objects = {
        "whole.parquet": serialize_parquet(rows),
        "whole.csv.gz": gzip.compress(rows.write_csv().encode()),
    }
    for (device,), part in rows.partition_by("device", as_dict=True, include_key=False).items():
        objects[f"parts/device={device}/0.parquet"] = serialize_parquet(part)
    for key, content in {**objects, "parts/_SUCCESS": b"", "parts-old/0.parquet": b"other"}.items():
        bucket.put_object(Key=f"t/{key}", Body=content)
    expected, actual = (
        unseat.compare("old", "new", data=data, slices="device")
        for data in (rows, f"s3://{bucket.name}/{path}")
    )
    assert list_estimates(actual) == list_estimates(expected)
    gc.collect()
    assert list(Path.cwd().iterdir()) == []  # no copy is left


def test_input_error_names_url(bucket):
    bucket.put_object(Key="a.csv", Body=b"query_id,item_id,label,old,new\nq,a,,1,2\n")
    for url, message in [
        (f"s3://{bucket.name}/a.csv", f"^s3://{bucket.name}/a.csv, row 2: 'label' is empty"),
        (f"s3://{bucket.name}/a", "names no object"),
        ("s3://no-such-bucket/a.csv", "cannot be reached.*NoSuchBucket"),
    ]:
        with raises_input_error(message):
            unseat.compare("old", "new", data=url)


def test_frozen_window_detects_changed_objects(bucket):
    options = {"log": simulate_query_log(), "start": START, "end": END, "reason": "t"}
    unseat.window.cut("w", **options, workspace="local")
    unseat.window.cut("w", **options, store=f"s3://{bucket.name}/frozen")
    retired = set(bucket.objects.all())
    unseat.window.recut("w", **options, margin=0, override=True)
    assert list(Path(".unseat").rglob("*.parquet")) == []
    expected, actual = (
        unseat.replay("popular", "trending", window="w", workspace=w) for w in ("local", ".unseat")
    )
    assert list_estimates(actual) == list_estimates(expected)
    live_files = set(bucket.objects.all()) - retired
    assert len(live_files) == 3
    for file in live_files:
        content = file.get()["Body"].read()
        for change, message in (
            (partial(file.put, Body=b"other"), "has changed"),
            (file.delete, "is gone"),
        ):
            change()
            with raises_input_error(message):
                unseat.replay("popular", "trending", window="w")
        file.put(Body=content)


def test_gate_with_remote_state_writes_no_local_files(bucket, postgres):
    root, shared = f"s3://{bucket.name}", {"workspace": f"{postgres}?schema=team"}
    write_policy(LIVE, split={"log": f"{root}/logs"})
    for name in (write_ranker("old", range(100)), write_good_ranker()):
        bucket.upload_file(name, f"models/{name}")
        Path(name).unlink()
    unseat.window.cut(
        "main", labels=make_labels(QUERIES), reason="t", store=f"{root}/frozen", **shared
    )
    unseat.promote(f"{root}/models/old.json", untrained=True, reason="t", **shared)
    assert run_gate(f"{root}/models/new.json", **shared).stage == "split"
    rows = live.simulate_ab_test_log(
        unseat.status(**shared).experiment, 7 * DAY, 3_000, 0.2, (0.3, 0.3)
    )
    bucket.put_object(Key="logs/0.parquet", Body=serialize_parquet(rows))
    assert run_gate(day=8, **shared).outcome == "promoted"
    assert [path.name for path in Path.cwd().iterdir()] == ["unseat.toml"]


def upload_directory(bucket, directory):
    for path in Path(directory).rglob("*"):
        if path.is_file():
            bucket.upload_file(str(path), path.as_posix())


def assert_same_results(url, rows):
    actual, expected = (unseat.compare("old", "new", data=data) for data in (url, rows))
    assert list_estimates(actual) == list_estimates(expected)


@pytest.mark.parametrize("pattern", ["", "/**/*.parquet", "/**", "/*"])
def test_recursive_glob_skips_hidden_entries(bucket, pattern):
    rows = simulate_scored_table()
    parts = {"0": rows[:50], "a/0": rows[50:99], "a/b/0": rows[99:], "_temporary/0/0": rows}
    for key, part in parts.items():
        bucket.put_object(Key=f"weight=0/t/{key}.parquet", Body=serialize_parquet(part))
    url = f"s3://{bucket.name}/weight=0/t{pattern}"
    assert_same_results(url, rows)
    assert not open_table(url, "data", "table", {}, EmbeddedEngine()).has_column("weight")


@pytest.mark.parametrize("deletion_vectors", [True, False])
@pytest.mark.parametrize("pattern", ["", "/*/*.parquet", "/device=a%20b"])
def test_delta_is_read_by_its_log(bucket, deletion_vectors, pattern):
    rows = simulate_scored_table().with_columns(device=pl.lit("a b"))
    write_deltalake("t", rows, partition_by="device", configuration=DELETION_VECTORS)
    upload_directory(bucket, "t")
    digest_before = compute_path_digest(url := f"s3://{bucket.name}/t{pattern}")
    if deletion_vectors:
        delete_leading_rows("t", (rows["query_id"] == "q0").sum())
    else:
        DeltaTable("t").delete("query_id = 'q0'")
    upload_directory(bucket, "t")
    assert_same_results(url, rows.filter(pl.col("query_id") != "q0"))
    assert compute_path_digest(url) != digest_before


@pytest.mark.parametrize("metadata_key", ["metadata/v1.metadata.json", ".hoodie/hoodie.properties"])
def test_iceberg_and_hudi_are_rejected(bucket, metadata_key):
    bucket.put_object(Key="t/data/0.parquet", Body=serialize_parquet(simulate_scored_table()))
    bucket.put_object(Key=f"t/{metadata_key}", Body=b"{}")
    for key in ("t", "t/data", "t/*/*.parquet", "t/data/0.parquet"):
        with raises_input_error(r"Iceberg|Hudi"):
            unseat.compare("old", "new", data=f"s3://{bucket.name}/{key}")


def test_service_endpoint_of_a_profile_applies_to_parquet(bucket, s3_server, monkeypatch):
    bucket.put_object(Key="t.parquet", Body=serialize_parquet(simulate_scored_table()))
    # A client that ignores [services] gets 404 from the same server.
    Path("config").write_text(
        f"[default]\nendpoint_url = {s3_server}/missing-bucket\nservices = local\n"
        f"[services local]\ns3 =\n  endpoint_url = {s3_server}\n"
    )
    monkeypatch.setenv("AWS_CONFIG_FILE", str(Path("config").resolve()))
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    assert_same_results(f"s3://{bucket.name}/t.parquet", simulate_scored_table())


def upload_in_parts(bucket, key, content):
    upload = bucket.Object(key).initiate_multipart_upload()
    etag = upload.Part(1).upload(Body=content)["ETag"]
    upload.complete(MultipartUpload={"Parts": [{"ETag": etag, "PartNumber": 1}]})


@pytest.mark.parametrize("is_stored_by_etag", [False, True])
def test_same_bytes_in_parts_are_the_same_model(bucket, monkeypatch, is_stored_by_etag):
    create_project({"offline": OFFLINE})
    content = Path(write_ranker("remote", range(150))).read_bytes()
    url = f"s3://{bucket.name}/m.json"
    bucket.put_object(Key="m.json", Body=content)
    etag_digest = compute_path_digest(url)
    with monkeypatch.context() as patch:
        if is_stored_by_etag:  # as release 0.1.0 did
            patch.setattr(
                model_versions, "resolve_model_digest", lambda _, path: compute_path_digest(path)
            )
        tag = unseat.promote(url, untrained=True, reason="test").champion.tag
    upload_in_parts(bucket, "m.json", content)
    assert compute_path_digest(url) != etag_digest
    assert run_gate(write_good_ranker()).outcome == "cleared"
    with monkeypatch.context() as patch:
        patch.setattr(remote, "hash_object", pytest.fail)  # known ETags need no download
        assert unseat.promote(url, reason="test").champion.tag == tag
    upload_in_parts(bucket, "m.json", content + b" ")
    with pytest.raises(UserCodeError):
        run_gate(write_good_ranker("newer", 350))


def test_multipart_etag_of_a_release_still_verifies(bucket, monkeypatch):
    create_project({"offline": OFFLINE})
    content = Path(write_ranker("remote", range(150))).read_bytes()
    url = f"s3://{bucket.name}/m.json"
    upload_in_parts(bucket, "m.json", content)
    with monkeypatch.context() as patch:
        patch.setattr(
            model_versions, "resolve_model_digest", lambda _, path: compute_path_digest(path)
        )
        unseat.promote(url, untrained=True, reason="test")
    assert run_gate(write_good_ranker()).outcome == "cleared"
    bucket.put_object(Key="m.json", Body=content)
    assert run_gate(write_good_ranker("newer", 350)).outcome == "cleared"


@pytest.mark.parametrize("action", ["ListObjectsV2", "GetObject"])
def test_denied_access_is_not_a_changed_champion(bucket, monkeypatch, action):
    create_project({"offline": OFFLINE})
    bucket.upload_file(write_ranker("remote", range(150)), "m.json")
    unseat.promote(url := f"s3://{bucket.name}/m.json", untrained=True, reason="test")
    make_call = BaseClient._make_api_call

    def deny(client, operation, parameters):
        if operation == action:
            raise ClientError({"Error": {"Code": "AccessDenied"}}, operation)
        return make_call(client, operation, parameters)

    with monkeypatch.context() as patch:
        patch.setattr(BaseClient, "_make_api_call", deny)
        with raises_input_error("AccessDenied"):
            run_gate(write_good_ranker())
        with open_project("unseat.toml", ".unseat", False) as workspace:  # a log is only listed
            assert bool(model_versions.try_compute_digest(workspace, url)) == (
                action == "GetObject"
            )
    assert run_gate(write_good_ranker()).outcome == "cleared"
    bucket.Object("m.json").delete()
    with pytest.raises(UserCodeError):
        run_gate(write_good_ranker("newer", 350))
