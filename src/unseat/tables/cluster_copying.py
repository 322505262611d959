"""A filtered copy of a table, written by Spark as a directory of Parquet files."""

from collections.abc import Sequence
from functools import reduce
from pathlib import Path
from typing import Any

import polars as pl
from pyspark.sql import Observation
from pyspark.sql import functions as sql

from unseat.errors import InputError
from unseat.execution import Shards
from unseat.execution.spark import SparkEngine
from unseat.parameters import Parameter
from unseat.tables.copying import align_to_schema, concat_raw_chunks, read_raw_rows
from unseat.tables.part import ROW, Part
from unseat.tables.spark_frames import distribute_row_ranges
from unseat.tables.table import Table
from unseat.tables.write import replace_directory

# Spark has no unsigned integers, categories or nanoseconds.
SPARK_TYPE_CASTS = {
    pl.selectors.by_dtype(pl.UInt8, pl.UInt16, pl.UInt32): pl.Int64(),
    pl.selectors.by_dtype(pl.UInt64, pl.Int128): pl.Decimal(38, 0),
    pl.selectors.by_dtype(pl.Categorical, pl.Enum, pl.Time, pl.Null): pl.String(),
}


def write_filtered_spark_copy(
    table: Table, dropped: Sequence[Shards[pl.DataFrame]], out: str
) -> tuple[int, int]:
    """Write `table` without the ROW values in `dropped`. Return the kept and dropped counts.

    `table` must come from `add_row_ids`.
    """
    engine = table.engine
    assert isinstance(engine, SparkEngine)
    rows, names = _build_raw_frame(engine, table)
    row_column = rows.columns[-1]
    empty_frame = pl.DataFrame(schema={ROW: pl.Int64})
    dropped_frames = (
        engine.to_spark_frame(shards.map(lambda r: [r.cast(pl.Int64)]), empty_frame)
        for shards in dropped
    )
    dropped_rows = reduce(lambda a, b: a.union(b), dropped_frames).distinct().toDF("dropped")
    is_same_row = rows[row_column] == dropped_rows["dropped"]
    is_dataframe = table.parts[0].frame is not None
    if is_dataframe and not dropped_rows.join(rows, is_same_row, "anti").isEmpty():
        raise InputError(
            f"{table.name} is not deterministic, so its held-out rows cannot be matched on a "
            "second read. Pass its localCheckpoint()."
        )
    observation, is_kept = Observation(), sql.col("dropped").isNull()
    joined_rows = rows.join(dropped_rows, is_same_row, "left")
    observed_rows = joined_rows.observe(
        observation, sql.count_if(is_kept).alias("kept"), sql.count("dropped").alias("dropped")
    )
    kept_rows = observed_rows.where(is_kept).drop(row_column, "dropped").toDF(*names)
    engine.progress(f"Spark is writing {out}")
    if "://" in out:
        _write_parquet(engine, kept_rows, out)
        return observation.get["kept"], observation.get["dropped"]
    with replace_directory(Path(out)) as temporary_path:
        _write_parquet(engine, kept_rows, f"file:{temporary_path}")
        if (
            not temporary_path.is_dir()
            or engine.session.read.parquet(f"file:{temporary_path}").count()
            != observation.get["kept"]
        ):
            raise InputError(
                t"The executors do not share the directory of {out} with the driver. Set "
                t"{Parameter('out')} to a shared location, such as an hdfs:// or s3a:// URL."
            )
        for checksum in temporary_path.glob(".*.crc"):  # other readers would parse them as data
            checksum.unlink()
    return observation.get["kept"], observation.get["dropped"]


def _write_parquet(engine: SparkEngine, frame: Any, url: str) -> None:
    """Write Parquet. Spark's default timestamp type loses the zone, and is a session setting."""
    with engine.override_setting("spark.sql.parquet.outputTimestampType", "TIMESTAMP_MICROS"):
        frame.write.parquet(url)


def _build_raw_frame(engine: SparkEngine, table: Table) -> tuple[Any, list[str]]:
    """Return a DataFrame of all columns followed by the row ids, and the column names."""
    if (part := table.parts[0]).frame is not None:
        return part.frame, part.columns[:-1]

    def read_schemas(row_range: tuple[int, Part]) -> list[pl.DataFrame]:
        if row_range[1].plan is not None:
            return [row_range[1].plan.clear().collect()]
        return [chunk.clear().drop(ROW) for chunk in read_raw_rows(*row_range)]

    parts = distribute_row_ranges(table.parts, engine, ())
    schema_frame = concat_raw_chunks(table, parts.aggregate(read_schemas))
    empty_frame = schema_frame.with_columns(pl.Series(ROW, dtype=pl.Int64))
    chunks = parts.map(
        lambda row_range: (
            _cast_to_spark_types(align_to_schema(chunk, empty_frame))
            for chunk in read_raw_rows(*row_range)
        )
    )
    return engine.to_spark_frame(chunks, _cast_to_spark_types(empty_frame)), schema_frame.columns


def _cast_to_spark_types(rows: pl.DataFrame) -> pl.DataFrame:
    casts = (columns.cast(dtype) for columns, dtype in SPARK_TYPE_CASTS.items())
    return rows.with_columns(*casts, pl.selectors.datetime().dt.cast_time_unit("us"))
