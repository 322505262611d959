"""Tables on Spark: a DataFrame as a `Part`, and files distributed across the executors."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

import polars as pl
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException

from unseat.errors import InputError
from unseat.execution import Engine, Shards
from unseat.execution.spark import SparkEngine
from unseat.tables.files import translate_read_errors
from unseat.tables.frames import open_lazy_part
from unseat.tables.locations import PARQUET_SUFFIXES, Selector
from unseat.tables.part import CHUNK_ROWS, ROW, Part
from unseat.tables.table_formats import METADATA, build_format_error, iterate_parents

ROWS_PER_TASK = 4_000_000  # of a Parquet file, for one task
NESTED_TYPE_PREFIXES = ("array", "map", "struct", "variant")


def open_spark_part(source: Any, name: str, engine: Engine) -> Part:
    """Open a DataFrame, or the Parquet at a URL that only Spark can reach."""
    assert isinstance(engine, SparkEngine)
    frame = _read_parquet(engine, source) if isinstance(source, str) else source
    nested = frozenset(
        column for column, dtype in frame.dtypes if dtype.startswith(NESTED_TYPE_PREFIXES)
    )
    # Columns are named by index, since Spark parses dots and quotes in a name as syntax.
    positional_frame = frame.toDF(*(f"c{index}" for index in range(len(frame.columns))))
    part = Part(name, frame.columns, list, "", nested_columns=nested)  # type: ignore[arg-type]
    return bind_frame(engine, part, positional_frame)


def _read_parquet(engine: SparkEngine, url: str) -> Any:
    """Read plain Parquet. Spark ignores table metadata, and its globs match hidden directories."""
    frame = engine.session.read.parquet(url)
    paths = sorted(map(unquote, frame.inputFiles()))
    for directory in dict.fromkeys(d for p in paths[:1] + paths[-1:] for d in iterate_parents(p)):
        for table_format, (name, pattern) in METADATA.items():
            if any(map(pattern.fullmatch, _list_directory(engine, directory + name))):
                raise build_format_error(directory, table_format)
    selector = Selector.parse_glob(url)
    if "_temporary" not in selector.root and any("/_temporary/" in path for path in paths):
        raise InputError(
            "An input glob matches uncommitted files in a _temporary directory. Name the input's "
            "directory, or use a narrower glob."
        )
    return frame


def _list_directory(engine: SparkEngine, directory: str) -> list[str]:
    try:  # a glob, because Spark skips a directory whose own name is hidden
        paths = engine.session.read.format("binaryFile").load(f"{directory}/*").inputFiles()
    except PySparkException, Py4JJavaError:  # missing or forbidden
        return []
    return [path.rpartition("/")[2] for path in paths]


def limit_to_first_row(part: Part, engine: Engine) -> Part:
    """Limit a DataFrame to its first non-empty row, so that its first chunk is fast to read."""
    if part.frame is None or not isinstance(engine, SparkEngine):
        return part
    non_empty = part.frame.dropna("all", subset=part.frame.columns[: len(part.columns)])
    return bind_frame(engine, part, non_empty.limit(1))


def distribute_row_ranges(
    parts: list[Part], engine: Engine, columns: Iterable[str]
) -> Shards[tuple[int, Part]]:
    """Return the row ranges for the executors to read, each as (part index, part)."""
    assert isinstance(engine, SparkEngine)
    if (part := parts[0]).frame is None:
        splits = enumerate(map(_split_part, parts))
        return engine.parallelize([(index, rows) for index, ranges in splits for rows in ranges])
    names = list(dict.fromkeys([*columns, ROW] if ROW in part.columns else columns))
    template = replace(part, read=list, frame=None)  # type: ignore[arg-type]

    def build_part(batches: Iterator[pl.DataFrame]) -> tuple[int, Part]:
        return 0, replace(template, read=lambda _: (_rename_columns(b, names) for b in batches))

    return engine.read(_select_columns(part, part.frame, names)).map(build_part)


def bind_frame(engine: SparkEngine, part: Part, frame: Any) -> Part:
    """Return `part` with its rows read from `frame`, whose columns are named c0, c1, ..."""

    def read(columns: list[str]) -> Iterator[pl.DataFrame]:
        rows = pl.DataFrame(engine.collect_frame(_select_columns(part, frame, columns)))
        return _rename_columns(rows, columns).iter_slices(CHUNK_ROWS)

    return replace(part, read=read, frame=frame)


def _select_columns(part: Part, frame: Any, columns: list[str]) -> Any:
    return frame.select(*(f"c{part.columns.index(column)}" for column in columns))


def _rename_columns(rows: pl.DataFrame, columns: list[str]) -> pl.DataFrame:
    return rows.rename(dict(zip(rows.columns, columns, strict=True)))


def _split_part(part: Part) -> list[Part]:
    """Split a Parquet part into row ranges. A text file is not splittable, and is one task."""
    if part.plan is None or not part.name.lower().endswith(PARQUET_SUFFIXES):
        return [part]
    with translate_read_errors(part.name):
        row_count = part.plan.select(pl.len()).collect().item()
    return [
        replace(
            open_lazy_part(part.plan.slice(start, ROWS_PER_TASK), part.name),
            first_row_number=start + 1,
        )
        for start in range(0, row_count or 1, ROWS_PER_TASK)
    ]
