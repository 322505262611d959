"""Parsing of times and durations. A time without a zone is UTC."""

import re
from datetime import UTC, date, datetime, timedelta
from itertools import product

import polars as pl

from unseat.errors import InputError, quote_value
from unseat.parameters import Parameter
from unseat.tables.cells import InvalidCellError, cast_to_text, reject_cells, require_non_null

TIME_TYPE = pl.Datetime("us", "UTC")
MICROSECONDS_PER_DAY = 86_400_000_000
DATE_FORMATS = ["%Y-%m-%d", "%Y/%m/%d", "%d %B %Y", "%d-%b-%Y", "%B %d, %Y", "%B %d %Y", "%d.%m.%Y"]
DAY_FIRST_FORMATS, MONTH_FIRST_FORMATS = ["%d/%m/%Y", "%d-%m-%Y"], ["%m/%d/%Y", "%m-%d-%Y"]
CLOCK_FORMATS = [
    " %H:%M:%S%.f",
    " %H:%M:%S%.f%#z",
    "",
    " %H:%M",
    " %H:%M%#z",
    " %I:%M:%S %p",
    " %I:%M %p",
]
ISO_UTC_PATTERN = re.compile(
    r"\d{4}-\d\d-\d\d([T ])\d\d:\d\d:\d\d(?:\.(\d{1,9}))?(Z|\+00(?::?00)?)?"
)
SPREADSHEET_DAYS = 36_526, 73_051  # the years 2000 to 2099; as seconds, one day in 1970
MIN_MIXED_EPOCH = 10**8  # among text times, a smaller number is a placeholder or a shifted cell
BASIC_ISO_PATTERN = r"^(\d{4})(\d\d)(\d\d)[Tt](\d\d):?(\d\d):?(\d\d)"
VALID_TIME_RANGE = datetime(1900, 1, 1, tzinfo=UTC), datetime(2201, 1, 1, tzinfo=UTC)
PYTHON_EPOCH_DAYS = -719_162, 2_932_897  # 0001-01-01 and 10000-01-01
SECONDS_PER_UNIT = {"s": 1, "m": 60, "h": 3_600, "d": 86_400, "w": 604_800}
FIX = "Write it like 2026-01-31 or 2026-01-31T14:30:00Z."
NOT_A_TIME = f"is {{}}, which is not a time. {FIX}"


def parse_time_cells(cells: pl.Series) -> pl.Series:
    """Return UTC times from dates, datetimes, text or Unix timestamps."""
    cells = require_non_null(cells.fill_nan(None) if cells.dtype.is_float() else cells)
    if cells.dtype == pl.Date or cells.dtype == pl.Datetime:
        return _cast_stored_times(cells)
    # The majority decides the format, so that an error names the cells that deviate from it.
    sample = cells.gather_every(len(cells) // 15 + 1)
    if 2 * _cast_to_numbers(sample).null_count() > len(sample):
        timestamps = _parse_text_times(cast_to_text(cells))
        if timestamps.has_nulls():
            is_epoch = _cast_to_numbers(cells) >= MIN_MIXED_EPOCH
            timestamps = timestamps.fill_null(_parse_selected_numbers(cells, is_epoch))
    elif (numbers := _cast_to_numbers(cells)).has_nulls():
        timestamps = _parse_any_format(cast_to_text(cells).set(numbers.is_not_null(), None))
        reject_cells(cells, timestamps.is_null() & numbers.is_null(), NOT_A_TIME)
        timestamps = timestamps.fill_null(
            _parse_selected_numbers(cells, numbers >= MIN_MIXED_EPOCH)
        )
    else:
        if cells.name and numbers.is_between(*SPREADSHEET_DAYS).all():
            message = f"is {{}}, which looks like a spreadsheet's day number. {FIX}"
            reject_cells(cells, numbers > 0, message)
        timestamps = _parse_number_cells(cells, numbers)
    # A year of two digits would otherwise be read as one in the first century.
    is_valid = timestamps.is_between(*VALID_TIME_RANGE, closed="left").fill_null(False)
    if not is_valid.all():
        is_time_only = ~is_valid & cast_to_text(cells).str.contains(r"^\d\d?:\d\d")
        message = "is {}, a time of day with no date. Join the two into one column."
        reject_cells(cells, is_time_only, message)
        reject_cells(cells, ~is_valid, NOT_A_TIME)
    return timestamps


def _cast_stored_times(cells: pl.Series) -> pl.Series:
    """Cast to TIME_TYPE. Reject what Python cannot represent, such as a database's `infinity`."""
    is_date = cells.dtype == pl.Date
    values = (cells if is_date else cells.cast(TIME_TYPE)).to_physical()
    scale = 1 if is_date else MICROSECONDS_PER_DAY
    start, end = (day * scale for day in PYTHON_EPOCH_DAYS)
    is_valid = values.is_between(start, end, closed="left")
    message = "is infinite, or outside the years 1 to 9999. Correct it, or remove the row."
    reject_cells(values, ~is_valid, message)
    return cells.cast(TIME_TYPE)


def _cast_to_numbers(cells: pl.Series) -> pl.Series:
    return cells if cells.dtype.is_numeric() else cast_to_text(cells).cast(pl.Float64, strict=False)


def _parse_number_cells(cells: pl.Series, numbers: pl.Series) -> pl.Series:
    integers = cells.cast(pl.Int64, strict=False)  # a float cannot hold nanoseconds since 1970
    needs_floats = cells.dtype.is_float() or integers.has_nulls()
    return _parse_numeric_times(numbers if needs_floats else integers)


def _parse_selected_numbers(cells: pl.Series, is_selected: pl.Series) -> pl.Series:
    """Parse the selected cells as numeric times, with null for the others."""
    timestamps = pl.repeat(None, len(cells), dtype=TIME_TYPE, eager=True)
    if len(indices := is_selected.arg_true()):
        selected = cast_to_text(cells.gather(indices))
        timestamps.scatter(indices, _parse_number_cells(selected, _cast_to_numbers(selected)))
    return timestamps


def _parse_compact_times(numbers: pl.Series) -> pl.Series | None:
    """Parse numbers like 202601311430, which are implausible as Unix timestamps, or return None."""
    digit_count = len(str(numbers[0]).removesuffix(".0"))
    if digit_count not in (8, 10, 12, 14, 17):
        return None
    if not numbers.is_between(1970 * 10 ** (digit_count - 4), 2101 * 10 ** (digit_count - 4)).all():
        return None
    timestamps = _parse_with_format(cast_to_text(numbers).str.pad_end(17, "0"), "%Y%m%d%H%M%S%3f")
    # Unix seconds rarely parse as YYYYMMDDHH, so if most cells do, the others are errors.
    is_compact = digit_count != 10 or 2 * timestamps.null_count() < len(timestamps)
    return timestamps if is_compact else None


def _parse_numeric_times(numbers: pl.Series) -> pl.Series:
    """Parse Unix timestamps, with the unit inferred from magnitude, or times like 202601311430."""
    if (timestamps := _parse_compact_times(numbers)) is not None:
        return timestamps
    number = pl.first() if numbers.dtype.is_integer() else pl.first().cast(pl.Float64)
    micros = (
        pl.when(number.abs() < 10**11)
        .then(number * 10**6)
        .when(number.abs() < 10**14)
        .then(number * 10**3)
        .when(number.abs() < 10**17)
        .then(number)
        .otherwise(number // 10**3)
    )
    expression = micros.round().cast(pl.Int64, strict=False).cast(TIME_TYPE)
    return numbers.to_frame().select(expression).to_series()


def _parse_uniform_iso_times(cells: pl.Series) -> pl.Series | None:
    """Parse ISO UTC times in the first cell's format. Polars is much faster without fractions."""
    if not (match := ISO_UTC_PATTERN.fullmatch(cells[0])):
        return None
    time_format = f"%Y-%m-%d{match[1]}%H:%M:%S"
    digit_count = len(match[2] or "")
    zone = match[3] or ""
    if not digit_count:
        return _parse_with_format(cells, time_format + zone)
    pattern = rf"\A(?-u:[ -~]){{19}}\.[0-9]{{{digit_count}}}{re.escape(zone)}\z"
    if not cells.str.contains(pattern).all():
        return None
    micros = cells.str.slice(20, min(digit_count, 6)).cast(pl.Int64) * 10 ** max(6 - digit_count, 0)
    seconds = _parse_with_format(cells.str.head(19), time_format)
    timestamps: pl.Series = seconds + micros.cast(pl.Duration("us"))
    return timestamps


def _parse_text_times(cells: pl.Series) -> pl.Series:
    if (timestamps := _parse_uniform_iso_times(cells)) is not None and not timestamps.has_nulls():
        return timestamps
    for time_format in ("%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%dT%H:%M:%S%.f%#z"):
        if not _parse_with_format(cells[:1], time_format).has_nulls():
            timestamps = _parse_with_format(cells, time_format)
            if timestamps.has_nulls():  # only the other cells take the slow path
                unparsed = cells.set(timestamps.is_not_null(), None)
                timestamps = timestamps.fill_null(_parse_any_format(unparsed))
            return timestamps
    return _parse_any_format(cells)


def _parse_any_format(cells: pl.Series) -> pl.Series:
    normalized = cells.str.replace(BASIC_ISO_PATTERN, "${1}-${2}-${3} ${4}:${5}:${6}")
    normalized = normalized.str.replace(r"(\d)(?:[Tt]|,? +)(\d\d?:)", "${1} ${2}")
    normalized = normalized.str.replace(r" ?(UTC|GMT|z)$", "")
    without_zone_space = normalized.str.replace(r"(:[\d.]+) ([-+])", "${1}${2}")
    timestamps = _parse_first_matching_format(without_zone_space, DATE_FORMATS)
    if timestamps.has_nulls():
        unparsed = normalized.zip_with(timestamps.is_null(), pl.Series([None], dtype=pl.String))
        by_day = _parse_first_matching_format(unparsed, DAY_FIRST_FORMATS)
        by_month = _parse_first_matching_format(unparsed, MONTH_FIRST_FORMATS)
        if by_day.null_count() == by_month.null_count():
            message = "is {}, and no row shows whether the day or the month comes first."
            reject_cells(cells, by_day.ne_missing(by_month), f"{message} {FIX}")
        timestamps = timestamps.fill_null(min(by_day, by_month, key=pl.Series.null_count))
    return timestamps


def _parse_first_matching_format(cells: pl.Series, date_formats: list[str]) -> pl.Series:
    distinct = cells.drop_nulls().unique()
    timestamps = distinct.clear(len(distinct)).cast(TIME_TYPE)
    for time_format in map("".join, product(date_formats, CLOCK_FORMATS)):
        if timestamps.has_nulls():
            indices = timestamps.is_null().arg_true()
            timestamps.scatter(indices, _parse_with_format(distinct.gather(indices), time_format))
    return cells.replace_strict(distinct, timestamps, default=None, return_dtype=TIME_TYPE)


def _parse_with_format(cells: pl.Series, time_format: str) -> pl.Series:
    timestamps = cells.str.to_datetime(time_format, time_unit="us", strict=False, cache=False)
    return timestamps.cast(TIME_TYPE)


def parse_time_option(option: str | Parameter, value: str | date | float) -> datetime:
    """Parse `value` as a UTC time. An error names `option`."""
    try:
        timestamp: datetime = parse_time_cells(pl.Series([value]))[0]
    except InvalidCellError as error:
        raise InputError(t"{option} {error.reason}") from None
    return timestamp.astimezone(UTC)


def parse_duration_option(option: str | Parameter, value: str | timedelta) -> timedelta:
    """Parse `value` as a positive duration, such as `26w`. An error names `option`."""
    if isinstance(value, timedelta) and value > timedelta():
        return value
    match = re.fullmatch(r"(\d{1,5}(?:\.\d{1,3})?) ?([smhdw])", str(value))
    if not match or not float(match[1]):
        raise InputError(
            t"{option} is {quote_value(value)}. Write a number above 0 and then s, m (minutes), "
            t"h, d or w, as in 26w."
        )
    return timedelta(seconds=float(match[1]) * SECONDS_PER_UNIT[match[2]])
