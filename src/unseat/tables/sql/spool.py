"""A query's result as temporary Arrow files, so that every pass reads the same snapshot."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import polars as pl

from unseat.tables.sql.query import Query

MAX_INT64_DIGITS = 18


class BatchFile(NamedTuple):
    """A stored batch. Its dtypes may differ from those of other batches."""

    path: Path
    schema: pl.Schema


def write_batch(batch: pl.DataFrame, index: int, query: Query) -> BatchFile:
    """Store a batch in `query.directory`."""
    batch = batch.with_columns(_parse_numeric(batch[name]) for name in query.numeric_columns)
    path = query.directory / f"{index}.arrow"
    batch.write_ipc(path, compression="lz4")
    return BatchFile(path, batch.schema)


def scan_batches(files: Sequence[BatchFile]) -> pl.LazyFrame:
    """Return the rows of `files` in order, with one dtype for each column."""
    dtypes = {name: _unify_dtypes(file.schema[name] for file in files) for name in files[0].schema}
    return pl.concat(
        pl.scan_ipc([file.path for file in group], glob=False, hive_partitioning=False).select(
            _cast_column(index, schema[name], dtype)
            for index, (name, dtype) in enumerate(dtypes.items())
        )
        for schema, group in groupby(files, lambda file: file.schema)
    )


def _parse_numeric(texts: pl.Series) -> pl.Series:
    """Parse NUMERIC, which has no fixed scale. An integer keeps every digit, as an id must."""
    if texts.str.contains(r"[^-\d]").any():
        return texts.cast(pl.Float64)
    is_int64 = (texts.str.len_bytes() <= MAX_INT64_DIGITS).all()
    return texts.cast(pl.Int64) if is_int64 else texts


def _unify_dtypes(dtypes: Iterable[pl.DataType]) -> pl.DataType:
    distinct = {dtype for dtype in dtypes if dtype != pl.Null}
    if len(distinct) == 1:
        return distinct.pop()
    return pl.Float64() if distinct == {pl.Int64(), pl.Float64()} else pl.String()


def _cast_column(index: int, source: pl.DataType, target: pl.DataType) -> pl.Expr:
    column = pl.nth(index).cast(target)
    return column.str.strip_suffix(".0") if source.is_float() and target == pl.String else column
