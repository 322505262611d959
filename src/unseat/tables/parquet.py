"""Parquet files, local or on S3."""

import os
from pathlib import Path
from typing import Any

import polars as pl

from unseat.tables import remote
from unseat.tables.delta import DeltaFile
from unseat.tables.frames import open_lazy_part
from unseat.tables.input_file import InputFile
from unseat.tables.part import Part
from unseat.tables.times import TIME_TYPE

MAGIC = b"PAR1"


def has_parquet_magic(path: Path) -> bool:
    """Return whether the content of `path` is Parquet. Hive and Athena write no suffix."""
    with path.open("rb") as file:
        if file.read(len(MAGIC)) != MAGIC:
            return False
        file.seek(-len(MAGIC), os.SEEK_END)
        return file.read() == MAGIC


def open_parquet_file(file: InputFile) -> list[Part]:
    """Open a local Parquet file."""
    return [open_parquet_part(str(file.path))]


def open_parquet_part(
    path: str, storage_options: dict[str, str] | None = None, delta: DeltaFile | None = None
) -> Part:
    """Open a path or URL. `delta` is the file's entry in the log of its Delta table."""
    rows = scan_parquet(path, storage_options)
    return open_lazy_part(delta.apply_log(rows) if delta else rows, path)


def scan_parquet(path: str, storage_options: dict[str, str] | None) -> pl.LazyFrame:
    """Scan a Parquet file. Spark's INT96 timestamps, which Polars reads as naive, become UTC."""
    options: dict[str, Any] = {}
    if storage_options:
        options.update(storage_options=storage_options, credential_provider=remote.get_credentials)
    rows = pl.scan_parquet(path, glob=False, hive_partitioning=False, **options)
    schema = rows.collect_schema()
    dtypes = {name: _convert_int96_dtype(dtype) for name, dtype in schema.items()}
    casts = {name: dtype for name, dtype in dtypes.items() if dtype != schema[name]}
    if casts and "org.apache.spark.version" in pl.read_parquet_metadata(path, **options):
        return rows.cast(casts)  # type: ignore[arg-type]
    return rows


def _convert_int96_dtype(dtype: Any) -> Any:
    if isinstance(dtype, pl.Struct):
        return pl.Struct({field.name: _convert_int96_dtype(field.dtype) for field in dtype.fields})
    if isinstance(dtype, pl.List):
        return pl.List(_convert_int96_dtype(dtype.inner))
    return TIME_TYPE if dtype == pl.Datetime("ns") and dtype.time_zone is None else dtype
