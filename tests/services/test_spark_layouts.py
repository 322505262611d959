"""Table formats, id formats and exposures on the Spark engine."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from calibration.exposures import simulate_experiment
from deltalake import write_deltalake

import unseat
from tests.support.delta_tables import DELETION_VECTORS, delete_leading_rows
from tests.support.errors import raises_input_error
from tests.support.samples import list_estimates, simulate_scored_table, write_file
from tests.support.scenarios import assert_records_equal
from tests.support.spark_cluster import IGNORE_SPARK_WARNINGS

pytestmark = IGNORE_SPARK_WARNINGS


def compare_on_spark(source):
    return unseat.compare("old", "new", data=source, engine="spark")


@pytest.mark.usefixtures("spark")
def test_delta_path_is_read_by_its_log():
    write_deltalake("t", simulate_scored_table(), configuration=DELETION_VECTORS)
    delete_leading_rows("t", 30)
    expected = unseat.compare("old", "new", data=simulate_scored_table()[30:])
    assert list_estimates(compare_on_spark("t"))[0] == pytest.approx(list_estimates(expected)[0])


@pytest.mark.usefixtures("spark")
@pytest.mark.parametrize(
    "metadata_path", ["_delta_log/0.json", ".hoodie/hoodie.properties", "metadata/v1.metadata.json"]
)
def test_table_format_at_a_hadoop_url_is_rejected(metadata_path):
    write_file(f"t/{metadata_path}", "{}")
    Path("t/data").mkdir()
    simulate_scored_table().write_parquet("t/data/0.parquet")
    with raises_input_error(r"Delta|Hudi|Iceberg"):
        compare_on_spark(f"file://{Path.cwd()}/t/data")


@pytest.mark.usefixtures("spark")
def test_executors_reject_a_second_id_format():
    rows = simulate_scored_table().with_columns(user_id=pl.col("query_id").str.slice(1))
    rows[:100].write_parquet("0.parquet")
    rows[100:].with_columns(pl.col("user_id") + ".0").write_parquet("1.parquet")
    with raises_input_error("counted as two"):
        compare_on_spark("*.parquet")


def test_exposures_frame_matches_the_embedded_engine(spark):
    events, exposures = simulate_experiment(np.random.default_rng(0), 200, lift=0.5)
    exposures = exposures.with_columns(pl.col("user_id").cast(pl.String))
    events.write_parquet("events.parquet")
    frame = spark.createDataFrame(exposures.to_arrow())
    actual = unseat.split("events.parquet", exposures=frame, pre_period=True)
    expected = unseat.split(events, exposures=exposures, pre_period=True)
    assert_records_equal(actual.to_dict(), expected.to_dict())
