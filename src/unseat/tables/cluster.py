"""Row ids and input files of a table that is a Spark DataFrame."""

from collections.abc import Iterable
from dataclasses import replace
from urllib.parse import unquote, urlsplit

from pyspark.sql import functions as sql

from unseat.execution.spark import SparkEngine
from unseat.tables.part import ROW
from unseat.tables.spark_frames import bind_frame
from unseat.tables.table import Table


def add_row_ids(table: Table, key_columns: Iterable[str]) -> Table:
    """Add ROW to a DataFrame as a hash of `key_columns`, which is stable across task retries."""
    part, engine = table.parts[0], table.engine
    if part.frame is None or not isinstance(engine, SparkEngine):
        return table
    names = set(map(table.resolve_column, key_columns)) - part.nested_columns
    key_expressions = [
        sql.col(f"c{index}") for index, name in enumerate(part.columns) if name in names
    ]
    null_flags = [column.isNull() for column in key_expressions]
    row_hash = sql.xxhash64(sql.lit(0), *key_expressions, *null_flags)
    frame = part.frame.withColumn(f"c{len(part.columns)}", row_hash)
    part = replace(part, columns=[*part.columns, ROW])
    return replace(table, parts=[bind_frame(engine, part, frame)])


def list_frame_files(table: Table) -> list[str]:
    """Return the local files that a DataFrame reads."""
    frame = table.parts[0].frame
    urls = map(urlsplit, [] if frame is None else frame.inputFiles())
    return [unquote(url.path) for url in urls if url.scheme == "file"]
