"""Time as the independent unit. Adjacent days are correlated, so a unit is a block of days."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from unseat.errors import InputError, quote_value
from unseat.parameters import Parameter
from unseat.tables.cells import InvalidCellError
from unseat.tables.columns import get_column_aliases, normalize_column_name
from unseat.tables.distinct import factorize_rows
from unseat.tables.times import parse_time_cells

TIME_NAMES = ("timestamp", "day", "ds", "week", "month")
MIN_EPOCH_TIMESTAMP = 1_000_000  # a smaller number is a day or week index
AMBIGUOUS_DATE_PREFIX = r"^(?:0?[1-9]|1[0-2])([/-])(?:0?[1-9]|1[0-2])([/-])"


def is_time_name(column: str) -> bool:
    """Return whether `column` is an alias of one of TIME_NAMES."""
    return any(normalize_column_name(column) in get_column_aliases(role) for role in TIME_NAMES)


def extract_days(name: str, values: pl.Series) -> pl.Series | None:
    """Return each row's day as text, or None if column `name` does not hold times."""
    if not len(values) or not (is_time_name(name) or is_date(pl.Series([values.min()]))):
        return None
    codes, first_rows = factorize_rows(values)
    unique_values = values.gather(first_rows)
    numbers = unique_values.cast(pl.Float64, strict=False)
    is_epoch = (numbers.abs() >= MIN_EPOCH_TIMESTAMP).fill_null(False)
    is_timestamp = unique_values.str.contains(":", literal=True) | is_epoch
    days = _parse_dates(unique_values) if is_timestamp.all() else None
    return values if days is None else days.cast(pl.String).gather(codes)


def assign_time_blocks(name: str, day_labels: Iterable[str]) -> tuple[dict[str, int], int]:
    """Return the key of each day's block, and a block's length in days."""
    labels = pl.Series(sorted(day_labels))
    numbers = labels.cast(pl.Float64, strict=False)
    is_day_index = not numbers.has_nulls() and (numbers.abs() < MIN_EPOCH_TIMESTAMP).all()
    days = numbers if is_day_index else _parse_dates(labels)
    if days is None and labels.str.contains(r"^\d{4}-?[WQ]?\d\d?$").all():  # such as 2026-W05
        days = labels.str.replace(r"\D+(\d)$", "0${1}").str.replace_all(r"\D", "").cast(pl.Int64)
    if days is None and len(labels) == 1 and is_date(labels):  # one day needs no ordering
        days = labels
    if days is None:
        raise InputError(
            t"The unit {quote_value(name)} is read as time, but its values, from "
            t"{quote_value(labels.min())} to {quote_value(labels.max())}, cannot be sorted. "
            t"Format them like 2026-01-31, or pass another {Parameter('unit')}."
        )
    day_indexes = days.rank("dense").to_numpy().astype(np.int64) - 1
    day_count = int(day_indexes.max()) + 1
    block_count = round(day_count**0.5)
    key_step = (2**64 - 1) // block_count
    keys = (int(block) * key_step for block in day_indexes * block_count // day_count)
    return dict(zip(labels, keys, strict=True)), round(day_count / block_count)


def is_date(cell: pl.Series) -> bool:
    """Return whether the single value in `cell` is a date. Plain numbers are not."""
    # 03/04 does not parse without another row that shows the order of day and month. 01/01 does.
    cell = cell.cast(pl.String).str.replace(AMBIGUOUS_DATE_PREFIX, "01${1}01${2}")
    return cell.cast(pl.Float64, strict=False).has_nulls() and _parse_dates(cell) is not None


def _parse_dates(timestamps: pl.Series) -> pl.Series | None:
    try:
        return parse_time_cells(timestamps.alias("")).dt.date()
    except InvalidCellError:
        return None
