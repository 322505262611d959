"""Reading a table's raw rows, and writing a filtered copy of it."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl
from polars.io.plugins import register_io_source

from unseat.errors import InputError
from unseat.execution import Shards
from unseat.execution.embedded import EmbeddedEngine, collect_if_fits
from unseat.tables.distinct import is_in_sorted
from unseat.tables.files import translate_read_errors
from unseat.tables.part import ROW, Part
from unseat.tables.table import PART_SHIFT, Table
from unseat.tables.write import write_table


def read_raw_rows(index: int, part: Part, as_lines: bool = False) -> Iterator[pl.DataFrame]:
    """Yield the non-empty rows with ROW. With `as_lines`, JSON Lines are yielded verbatim."""
    if len(set(part.columns)) < len(part.columns):
        raise InputError(f"{part.name} has duplicate column names. Rename one.")
    first_row_id = (index << PART_SHIFT) + part.first_row_number
    with translate_read_errors(part.name):
        for chunk in part.read_lines() if as_lines and part.read_lines else part.read_all_columns():
            row_ids = pl.int_range(first_row_id, first_row_id + chunk.height, dtype=pl.Int64)
            has_value = pl.any_horizontal(pl.exclude(ROW).is_not_null())
            yield chunk.with_columns(row_ids.alias(ROW)).filter(has_value)
            first_row_id += chunk.height


def concat_raw_chunks(table: Table, chunks: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """Concatenate raw chunks, whose columns and types may differ between files."""
    with translate_read_errors(table.name):
        return pl.concat(chunks, how="diagonal_relaxed")


def align_to_schema(chunk: pl.DataFrame, empty_frame: pl.DataFrame) -> pl.DataFrame:
    """Conform `chunk` to the columns and types of `empty_frame`."""
    return pl.concat([empty_frame, chunk], how="diagonal_relaxed")


def write_filtered_copy(
    table: Table, dropped: Sequence[Shards[pl.DataFrame]], out: Path
) -> tuple[int, int]:
    """Write `table`, in order, without the ROW values in `dropped`. Return (kept, dropped)."""
    engine = table.engine
    assert isinstance(engine, EmbeddedEngine)
    id_arrays = (
        row_ids for rows in dropped for row_ids in rows.collect(lambda r: r[ROW].to_numpy())
    )
    dropped_ids = np.unique(np.concatenate([np.zeros(0, np.int64), *id_arrays]))
    as_lines = out.name.lower().removesuffix(".gz").endswith(".jsonl")
    as_lines &= all(part.read_lines for part in table.parts)

    def read_kept_rows() -> Iterator[pl.DataFrame]:
        for index, part in enumerate(table.parts):
            for chunk in read_raw_rows(index, part, as_lines):
                engine.progress(f"copying {part.name}")
                yield chunk.filter(~is_in_sorted(chunk[ROW].to_numpy(), dropped_ids)).drop(ROW)

    if chunks := collect_if_fits(read_kept_rows()):
        write_table(rows := concat_raw_chunks(table, chunks), out, escape_formulas=False)
        return rows.height, len(dropped_ids)
    # A later chunk may have more columns, or wider types, so the schema needs a full pass.
    shards = engine.store_shards(read_kept_rows())
    empty_frames, row_count = shards.aggregate(lambda chunk: ([chunk.clear()], chunk.height))
    empty_frame = concat_raw_chunks(table, empty_frames)
    plan = register_io_source(
        lambda *_: (align_to_schema(c, empty_frame) for c in shards), schema=empty_frame.schema
    )
    write_table(plan, out, escape_formulas=False)
    return row_count, len(dropped_ids)
