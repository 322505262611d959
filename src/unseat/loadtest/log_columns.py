"""The columns of a log of mirrored traffic, and their types."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any

import polars as pl

from unseat.errors import InputError, quote_value
from unseat.loadtest.traffic import LIST_DEPTH, TIMEOUT_ERROR
from unseat.parameters import Parameter
from unseat.tables import cells
from unseat.tables.queries import parse_query_cells
from unseat.tables.table import Field, Table
from unseat.tables.times import TIME_TYPE, VALID_TIME_RANGE, parse_time_cells

MODEL, TIME, LATENCY, ERROR, STATUS = "model", "timestamp", "latency_ms", "error", "status"
REQUEST, ITEMS = "request_id", "items"
NO_ERROR_VALUES = ["0", "0.0", "false", "f", "no", "n", "none", "null", "nan", "ok", "success", "-"]
SUCCESS_STATUSES = ["ok", "success"]
MS_PER_UNIT = {"s": 1_000.0, "ms": 1.0, "us": 0.001}
MS_PER_SUFFIX = {
    **dict.fromkeys(["s", "sec", "secs", "seconds"], 1_000.0),
    **dict.fromkeys(["ms", "msec", "msecs", "millis", "milliseconds", "latencyms"], 1.0),
    **dict.fromkeys(["us", "μs", "usec", "usecs", "micros", "microseconds"], 0.001),
    **dict.fromkeys(["ns", "nsec", "nsecs", "nanos", "nanoseconds"], 1e-6),
}
UNIT_PREFIXES = ("milli", "micro", "nano")
LATENCY_COLUMNS = (LATENCY, "latency_s", "latency_us", "latency")
FAR_FUTURE_DATE = r"^\s*(?:220[1-9]|22[1-9]\d|2[3-9]\d\d|[3-9]\d{3})[-/]\d"  # after 2200
YEAR_9999_SECONDS = 253_370_678_400, 253_402_387_200  # since 1970, with a day for time zones


def select_fields(
    table: Table, slices: Sequence[str], latency_unit: str | None, *, allow_far_future: bool
) -> dict[str, Field]:
    """Return the fields to read. With `allow_far_future`, a year such as 9999 is no error."""
    optional = {
        ERROR: Field(ERROR, _parse_errors),
        STATUS: Field(STATUS, partial(_parse_errors, is_status=True)),
        REQUEST: Field(REQUEST, cells.parse_ids),
        ITEMS: Field(ITEMS, _parse_lists),
    }
    latency_column = next(filter(table.has_column, LATENCY_COLUMNS), LATENCY)
    model_column = next(filter(table.has_column, (MODEL, "arm")), MODEL)
    return {
        MODEL: Field(model_column, cells.parse_ids),
        TIME: Field(TIME, _parse_clamped_times if allow_far_future else parse_time_cells),
        LATENCY: Field(latency_column, partial(_parse_latencies, table.name, latency_unit)),
        **{role: field for role, field in optional.items() if table.has_column(role)},
        **{f"slice {name}": Field(name, cells.parse_short_text) for name in slices},
    }


def _get_ms_per_unit(table_name: str, column_name: str, latency_unit: str | None) -> float:
    if latency_unit:
        return MS_PER_UNIT[latency_unit]
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", " ", column_name)
    previous, suffix = ["", "", *re.findall(r"[^\W_]+", spaced.casefold())][-2:]
    if previous in UNIT_PREFIXES:  # as in durationMilliSeconds
        suffix = previous + suffix
    if suffix not in MS_PER_SUFFIX:
        raise InputError(
            t"{table_name}: the unit of the latency column {quote_value(column_name)} is unknown. "
            t"Set {Parameter('latency_unit')} to s, ms or us."
        )
    return MS_PER_SUFFIX[suffix]


def _parse_latencies(table_name: str, latency_unit: str | None, column: pl.Series) -> pl.Series:
    """Return milliseconds. The unit is inferred per file, since column names may differ."""
    ms_per_unit = _get_ms_per_unit(table_name, column.name, latency_unit)
    values = cells.parse_sparse_numbers(column)
    if ms_per_unit != 1:
        values = (values * ms_per_unit).round(6)  # so that 0.07 s is within a budget of 70 ms
    error_template = "is {}. A latency must be 0 or more, or empty for a request with no response."
    cells.reject_cells(column, ~values.is_between(0, 1e12), error_template)
    return values


def _parse_clamped_times(column: pl.Series) -> pl.Series:
    """Parse times, and return the end of the supported range for a date beyond it."""
    if column.dtype.is_temporal():
        return parse_time_cells(column)
    counts = column.cast(pl.Float64, strict=False) if column.dtype == pl.String else column
    is_far = pl.repeat(False, len(column), eager=True)
    if counts.dtype.is_numeric():
        for scale in (1e0, 1e3, 1e6):
            low, high = (seconds * scale for seconds in YEAR_9999_SECONDS)
            is_far |= counts.cast(pl.Float64).is_between(low, high).fill_null(False)
    if column.dtype == pl.String:
        is_far |= column.str.contains(FAR_FUTURE_DATE).fill_null(False)
    if not is_far.any():
        return parse_time_cells(column)
    limit = pl.Series([VALID_TIME_RANGE[1]], dtype=TIME_TYPE).new_from_index(0, len(column))
    if is_far.all():
        return limit
    # A substitute keeps the row numbers in any error about another cell.
    substituted = column.zip_with(~is_far, column.filter(~is_far).head(1))
    return parse_time_cells(substituted).zip_with(~is_far, limit)


def _parse_errors(column: pl.Series, is_status: bool = False) -> pl.Series:
    """Return each row's error kind, from a flag, HTTP status or message. Messages are dropped."""
    value = pl.first()
    is_success = (
        value.is_null() | value.is_in(NO_ERROR_VALUES) | value.str.contains(r"^2\d\d(\.0| ok)?$")
    )
    if is_status:  # a proxy logs 0 or null for a request without a response
        is_success &= value.is_not_null() & (
            value.is_in(SUCCESS_STATUSES) | ~value.is_in(NO_ERROR_VALUES)
        )
    kind = (
        pl.when(is_success)
        .then(None)
        .when(value.str.contains(r"^[1-5]\d\d\b"))
        .then("HTTP " + value.str.head(3))
        .when(value.is_null())
        .then(pl.lit("with no status"))
        .when(value.str.contains("timed?.?out|deadline"))
        .then(pl.lit(TIMEOUT_ERROR))
        .otherwise(pl.lit("logged as failed"))
    )
    texts = parse_query_cells(cells.cast_to_text(column).str.head(200))
    return texts.to_frame().select(kind).to_series()


def _parse_lists(column: pl.Series) -> pl.Series:
    empty_list: Any = [] if column.dtype == pl.List else "[]"
    return cells.parse_id_lists(column.fill_null(empty_list)).list.head(LIST_DEPTH)
