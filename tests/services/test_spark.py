"""Spark, on a cluster of two executors on loopback, directly and through Spark Connect."""

import json
import os
import subprocess
import sys
from itertools import count
from pathlib import Path

import polars as pl
import pytest

import unseat
from tests.support import scenarios
from tests.support.errors import raises_input_error
from tests.support.paths import ROOT
from tests.support.predictions import simulate_churn
from tests.support.replays import cut_window, simulate_query_log
from tests.support.samples import select_labels, select_run, simulate_scored_table, write_file
from tests.support.scenarios import EVENTS, LISTS, assert_records_equal
from tests.support.spark_cluster import IGNORE_SPARK_WARNINGS
from unseat.execution.spark import SparkEngine

# PySpark leaves its sockets to the garbage collector, and warns about newer pandas.
pytestmark = IGNORE_SPARK_WARNINGS


@pytest.fixture(autouse=True)
def _several_shards(monkeypatch):
    """Shuffle into three partitions, whatever the input size."""
    monkeypatch.setattr("unseat.execution.spark.compute_shard_count", lambda _: 3)


def make_frame_converter(session):
    return lambda rows: session.createDataFrame(rows.to_arrow()).repartition(3)


@pytest.mark.parametrize(
    "scenario", scenarios.SPARK_SCENARIOS, ids=lambda scenario: scenario.__name__
)
def test_dataframes_match_embedded_engine(scenario, spark):
    assert_records_equal(scenario(make_frame_converter(spark)), scenarios.run_in_memory(scenario))
    assert spark._jsparkSession.sharedState().cacheManager().isEmpty()


@pytest.mark.parametrize("scenario", [scenarios.compare_single_table, scenarios.cut_session_window])
def test_files_match_embedded_engine(scenario, spark, monkeypatch):
    monkeypatch.setattr("unseat.tables.spark_frames.ROWS_PER_TASK", 700)
    names = count()

    def write_input(rows):
        (directory := Path(f"input-{next(names)}")).mkdir()
        rows[:1_000].write_parquet(directory / "a.parquet")
        rows[1_000:].write_parquet(directory / "b.parquet")
        return directory

    assert_records_equal(scenario(write_input, engine="spark"), scenarios.run_in_memory(scenario))


def test_text_results_and_errors_match_embedded_engine(spark, cli):
    rows = simulate_scored_table()
    for model in ("old", "new"):
        write_file(
            f"{model}.run",
            "".join(f"{q} Q0 {i} 0 {s} t\n" for q, i, s in select_run(rows, model).rows()),
        )
    write_file("labels.csv", "Labels\n" + select_labels(rows).write_csv(separator=";"))
    command = ["compare", "old.run", "new.run", "--labels", "labels.csv", "--json"]
    assert_records_equal(cli(*command, "--engine", "spark").json, cli(*command).json)
    write_file(
        "new.run", Path("new.run").read_text() + Path("new.run").read_text().partition("\n")[0]
    )
    spark_result = cli(*command, "--engine", "spark")
    assert (spark_result.code, spark_result.err.splitlines()[-1]) == (2, cli(*command).err.strip())


def test_hadoop_url_input_and_output(spark):
    cut_window(log := simulate_query_log())
    log.write_parquet("log.parquet")
    source, out = (Path(name).resolve().as_uri() for name in ("log.parquet", "train"))
    record = unseat.window.exclude(log=source, out=out, engine="spark")
    assert record.rows_kept == unseat.window.exclude(log=log, out="plain.parquet").rows_kept
    assert unseat.window.audit("train").status == "pass"


def test_exclude_replaces_only_spark_output_directory(spark):
    cut_window(log := simulate_query_log())
    write_file("notes/mine.txt", "keep")
    for out, message in (("notes", "exclude did not write"), ("train.csv", "directory of Parquet")):
        with raises_input_error(message):
            unseat.window.exclude(log=log, out=out, engine="spark")
    counts = [
        unseat.window.exclude(log=rows, out="train", engine="spark").rows_kept
        for rows in (log, log[:50])
    ]
    assert counts[0] > counts[1] == pl.read_parquet("train").height
    assert {path.name for path in Path().iterdir()} == {".unseat", "notes", "train"}


def test_exclude_with_nondeterministic_dataframe(spark):
    cut_window(log := simulate_query_log())
    rows = make_frame_converter(spark)(log)
    expected = unseat.window.exclude(log=log, out="plain.parquet")
    stamped = rows.selectExpr("*", "current_timestamp() as loaded", "null as nothing")
    assert unseat.window.exclude(log=stamped, out="train").rows_kept == expected.rows_kept
    with raises_input_error("is not deterministic"):
        unseat.window.exclude(log=stamped.selectExpr("*", "string(loaded) as user_id"), out="other")


def test_exclude_preserves_int96_times_and_input_files(spark):
    cut_window(log := simulate_query_log())
    make_frame_converter(spark)(log).selectExpr("*", "struct(timestamp) as nested").write.parquet(
        f"{Path.cwd()}/log"
    )
    unseat.window.exclude(log="log", out="train.parquet")
    read = (spark.read.parquet(f"{Path.cwd()}/{name}") for name in ("log", "train.parquet"))
    assert len({tuple(frame.dtypes) for frame in read}) == 1
    with raises_input_error("would become part of the input"):
        unseat.window.exclude(
            log=spark.read.parquet(f"{Path.cwd()}/train.parquet"), out="train.parquet"
        )


def test_collected_bytes_independent_of_row_count(spark, monkeypatch):
    collect_frame, sizes = SparkEngine.collect_frame, []
    monkeypatch.setattr(
        SparkEngine,
        "collect_frame",
        lambda *args: (rows := collect_frame(*args), sizes.append(rows.nbytes))[0],
    )

    def measure_collected_bytes(queries):
        sizes.clear()
        rows = spark.range(queries * 4).selectExpr(
            "id div 4 as query_id", "id % 4 as item_id", "hash(id) & 1 as label",
            "hash(id, 1) as old", "hash(id, 2) as new",
        )  # fmt: skip
        unseat.compare("old", "new", data=rows)
        users = rows.selectExpr("query_id as user_id", "query_id % 2 as arm", "abs(old) as ms")
        unseat.split(users, control=0, metrics="p90(ms)", lower="p90(ms)", events=True)
        return sum(sizes)

    assert measure_collected_bytes(60_000) < 1.5 * measure_collected_bytes(20_000) < 1_500_000


EXECUTOR_KILLING_METRIC = """
import os, signal
from pathlib import Path

def hits(ranked):
    try:
        Path({marker!r}).touch(exist_ok=False)
    except OSError:
        return ranked.relevant().count
    process = os.getpid()
    while b"ExecutorBackend" not in Path(f"/proc/{{process}}/cmdline").read_bytes():
        process = int(Path(f"/proc/{{process}}/stat").read_text().rpartition(")")[2].split()[1])
    os.kill(process, signal.SIGKILL)
    os._exit(1)
"""


def test_result_survives_executor_loss(spark):
    """The user's own metric kills the executor that runs it, with all that it has stored."""
    write_file("killer.py", EXECUTOR_KILLING_METRIC.format(marker=str(Path("killed").resolve())))
    options = {"metrics": ["ndcg@5", "killer.py:hits"], "slices": "device"}
    actual = unseat.compare("old", "new", data=make_frame_converter(spark)(LISTS), **options)
    assert Path("killed").exists()
    assert_records_equal(
        actual.to_dict(), unseat.compare("old", "new", data=LISTS, **options).to_dict()
    )
    executors = spark._jsc.sc().statusStore().executorList(False)
    assert executors.size() > 3  # the driver, the first two and a replacement


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({}, "auc"),
        ({"metrics": ["brier", "pr_auc"]}, "average_precision"),
        ({"metrics": "f1", "flag": 9}, "--flag"),
    ],
)
def test_unsupported_option_rejected_by_name(options, name, spark):
    with raises_input_error(f"^{name} .* cannot run on Spark"):
        unseat.compare(
            "old",
            "new",
            data=make_frame_converter(spark)(simulate_churn()),
            task="classification",
            **options,
        )


def test_invalid_dataframes_rejected(spark):
    to_spark_frame = make_frame_converter(spark)
    with raises_input_error("the data has no rows"):
        unseat.compare("old", "new", data=to_spark_frame(LISTS).limit(0))
    with raises_input_error(r"a row of the data, with 'query_id' 'q300', .* 'new' is NaN"):
        nan = (
            pl.when(scenarios.QUERY_NUMBER == 300).then(float("nan")).otherwise("new").alias("new")
        )
        unseat.compare("old", "new", data=to_spark_frame(LISTS.with_columns(nan)))
    cut_window(log := simulate_query_log())
    with raises_input_error("is a Spark DataFrame, which only compare"):
        unseat.replay("popular", "trending", window="w", log=to_spark_frame(log))


def run_python(*arguments, **variables):
    paths = os.pathsep.join([str(ROOT), str(ROOT / "benchmarks")])
    env = {**os.environ, "PYTHONPATH": paths, **variables}
    result = subprocess.run([sys.executable, *arguments], env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3_000:]
    return result.stdout


SPARK_CONNECT_SCRIPT = """
from tests.support import scenarios
from pyspark.sql import SparkSession
session = SparkSession.builder.getOrCreate()
assert "connect" in type(session).__module__
actual = scenarios.cut_session_window(lambda rows: session.createDataFrame(rows.to_arrow()))
scenarios.assert_records_equal(actual, scenarios.run_in_memory(scenarios.cut_session_window))
"""


def test_spark_connect(spark):
    remote = f"sc://127.0.0.1:{spark.conf.get('spark.connect.grpc.binding.port')}"
    LISTS.write_parquet("lists.parquet")
    command = ["-m", "unseat", "compare", "old", "new", "--data", "lists.parquet", "--json"]
    actual = json.loads(run_python(*command, "--engine", "spark", SPARK_REMOTE=remote))
    assert_records_equal(actual, unseat.compare("old", "new", data=LISTS).to_dict())
    run_python("-c", SPARK_CONNECT_SCRIPT, SPARK_REMOTE=remote)


def test_local_mode_without_cluster():
    EVENTS.write_parquet("events.parquet")
    actual = json.loads(
        run_python("-m", "unseat", "split", "events.parquet", "--engine", "spark", "--json")
    )
    assert_records_equal(actual, unseat.split(EVENTS).to_dict())


def test_session_time_zone_may_be_an_offset(spark):
    frame = spark.sql(
        "SELECT id AS user_id, timestamp_seconds(1772359200 + id) AS timestamp, "
        "'purchase' AS signal, "
        "IF(id % 2 = 0, 'control', 'treatment') AS arm FROM range(40)"
    )
    expected = unseat.split(frame, metrics=["purchase"])
    previous_zone = spark.conf.get("spark.sql.session.timeZone")
    spark.conf.set("spark.sql.session.timeZone", "+05:30")
    try:
        assert_records_equal(unseat.split(frame, metrics=["purchase"]), expected)
    finally:
        spark.conf.set("spark.sql.session.timeZone", previous_zone)
