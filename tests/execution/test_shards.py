"""Spilling to disk, with the memory limit lowered to a few kilobytes."""

import os
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import unseat
from tests.support import scenarios
from tests.support.errors import raises_input_error
from tests.support.replays import cut_window, simulate_query_log
from tests.support.samples import simulate_scored_table
from unseat.execution import embedded, merge_results
from unseat.execution.embedded import EmbeddedEngine
from unseat.stats.order import OrderStatistics


@pytest.mark.slow
@pytest.mark.parametrize(
    "scenario", scenarios.ALL_SCENARIOS, ids=lambda scenario: scenario.__name__
)
def test_spilled_results_equal_in_memory_results(scenario, small_shards, monkeypatch):
    expected = scenarios.run_in_memory(scenario)
    create_temporary_file, files = embedded.TemporaryFile, []
    monkeypatch.setattr(
        embedded, "TemporaryFile", lambda: files.append(1) or create_temporary_file()
    )
    small_shards()
    scenarios.assert_records_equal(scenario(lambda rows: rows), expected)
    assert files


def test_long_log_with_few_users_does_not_spill(small_shards, monkeypatch):
    rng, user = np.random.default_rng(0), np.arange(6_000) % 24
    log = {
        "user_id": user,
        "arm": np.where(user % 2, "control", "treatment"),
        "timestamp": 10**9 + rng.permutation(len(user)),
        "signal": rng.choice(["view", "click"], len(user)),
        "device": rng.choice(["web", "app"], len(user)),
    }
    expected = unseat.split(log, slices="device").to_dict()
    small_shards(16)
    monkeypatch.setattr(embedded, "TemporaryFile", None)
    assert unseat.split(log, slices="device").to_dict() == expected


def test_mixed_prediction_units_survive_spill(small_shards):
    rng = np.random.default_rng(0)
    rows = pl.DataFrame(rng.integers(3, size=(900, 3)), ["label", "old", "new"]).with_columns(
        pl.Series(name, rng.integers(40, size=900)).set(pl.Series(rng.random(900) < 0.6), None)
        for name in ("user_id", "session_id")
    )
    expected = unseat.compare("old", "new", data=rows, task="regression").to_dict()
    small_shards()
    scenarios.assert_records_equal(
        unseat.compare("old", "new", data=rows, task="regression").to_dict(), expected
    )


def test_merge_nested_results():
    first, second = ({"a": 1}, [1], {1}, None), ({"a": 2, "b": np.ones(1)}, [2], {1, 2}, 7)
    assert merge_results(first, second) == ({"a": 3, "b": 1}, [1, 2], {1, 2}, 7)


@given(
    st.lists(st.lists(st.integers(0, 30) | st.floats(-9, 9), max_size=60), min_size=2, max_size=5),
    st.floats(0, 1),
)
def test_sharded_quantile_is_exact(monkeypatch, shards, probability):
    monkeypatch.setattr("unseat.stats.order.PROBE_COUNT", 3)
    shards[0].append(1)
    ordered = OrderStatistics(
        EmbeddedEngine().parallelize([{"x": np.sort(np.array(shard, float))} for shard in shards])
    )
    expected = np.quantile(np.concatenate(shards), probability)
    assert ordered.compute_quantiles({"x": [probability]})["x"] == pytest.approx(
        [expected], abs=1e-12
    )


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["parquet", "csv.gz", "jsonl"])
def test_spilled_copy_preserves_order_and_late_columns(suffix, small_shards):
    log = simulate_query_log().with_columns(pl.col("timestamp").dt.to_string("%+"))
    Path("log").mkdir()
    log[:200].write_ndjson("log/a.jsonl")
    log[200:].with_columns(late=1.5).write_parquet("log/b.parquet")
    cut_window("log")
    unseat.window.exclude(log="log", out=f"small.{suffix}")
    small_shards()
    unseat.window.exclude(log="log", out=f"large.{suffix}")
    read = {
        "parquet": pl.read_parquet,
        "csv.gz": pl.read_csv,
        "jsonl": partial(pl.read_ndjson, infer_schema_length=None),
    }[suffix]
    assert 0 < read(f"small.{suffix}").height < log.height
    assert read(f"large.{suffix}").equals(read(f"small.{suffix}"))


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")
@pytest.mark.parametrize("successful_spill_count", range(4))
def test_full_disk_reported_and_cut_rolled_back(successful_spill_count, small_shards, monkeypatch):
    files = iter([embedded.TemporaryFile] * successful_spill_count)
    open_full_device = partial(open, "/dev/full", "r+b", buffering=0)
    monkeypatch.setattr(embedded, "TemporaryFile", lambda: next(files, open_full_device)())
    small_shards()
    with raises_input_error(r"No space left.*TMPDIR"):
        cut_window(simulate_query_log())
    assert (unseat.window.list().windows, list(Path().rglob("*.parquet"))) == ((), [])


INTERRUPTIBLE_SCRIPT = """
import sys, time
from unseat.cli import main
from unseat.execution import embedded, partitions
from unseat.tables import batches, frames, part
batches.CHUNK_ROWS = frames.CHUNK_ROWS = part.CHUNK_ROWS = 64
embedded.MAX_IN_MEMORY_BYTES = partitions.SHARD_BYTES = 4_000
read, reads = embedded.SpillFile.read, iter(range(10**9))
def read_with_pause(self, byte_range):
    if next(reads) == {reads}:
        print("spilling", flush=True)
        time.sleep(1)
    return read(self, byte_range)
embedded.SpillFile.read = read_with_pause
main()
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "reads"),
    [
        ("compare old new --data lists.parquet --per-query out.csv --html out.html", 5),
        ("window cut x --log log.parquet --from 2026-03-05 --to 2026-03-09 --reason r", 600),
    ],
)
def test_sigint_during_spill_leaves_no_files(command, reads):
    scenarios.shuffle_rows(simulate_scored_table(300)).write_parquet(
        "lists.parquet", row_group_size=100
    )
    simulate_query_log().write_parquet("log.parquet")
    Path("tmp").mkdir()
    arguments = [sys.executable, "-c", INTERRUPTIBLE_SCRIPT.format(reads=reads), *command.split()]
    settings = {"env": {**os.environ, "TMPDIR": "tmp"}, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(arguments, **settings) as process:
        assert process.stdout.readline() == "spilling\n"
        frozen = list(Path().glob(".unseat/*/*.parquet"))
        process.send_signal(signal.SIGINT)
        assert (process.wait(), bool(frozen)) == (130, "window" in command)
    remaining = {path.name for path in Path().rglob("*") if path.is_file()}
    assert remaining - {"ledger.sqlite"} == {"lists.parquet", "log.parquet"}
