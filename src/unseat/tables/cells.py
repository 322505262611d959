"""Conversion of raw columns to ids, numbers or text, with validation."""

import json
from string.templatelib import Template

import polars as pl

from unseat.errors import quote_value
from unseat.tables import numerals

MAX_ID_BYTES = 10_000
EXACT_INTEGER_LIMITS: dict[object, float] = {pl.Float64: 2.0**53, pl.Float32: 2.0**24}
CSV_NULL = r"\N"  # in exports from MySQL, PostgreSQL, Hive, ClickHouse and Snowflake
SQL_NULLS = (CSV_NULL, r"\\N", "NULL")
# Also what Python, pandas and JavaScript write for a missing id.
ID_NULLS = (*SQL_NULLS, "null", "None", "nan", "NaN", "<NA>", "undefined")
NUMBER_NULLS = ("n/a", "N/A", "#N/A", "NA", "NULL", "null", "None")
UUID_BYTES = 16


class InvalidCellError(Exception):
    """An invalid cell. `Table` adds its location to the message.

    `indices` has every cell with the same error, or is None if the error applies to the column.
    """

    def __init__(
        self, index: int, reason: str | Template, indices: pl.Series | None = None
    ) -> None:
        self.index, self.reason, self.indices = index, reason, indices


def reject_cells(cells: pl.Series, is_invalid: pl.Series, message: str) -> None:
    """Raise for the first cell marked in `is_invalid`. `{}` in `message` becomes its value."""
    if is_invalid.any():
        indices = is_invalid.arg_true()
        reason = message.replace("{}", quote_value(cells[indices[0]]))
        raise InvalidCellError(indices[0], reason, indices)


def require_non_null(
    cells: pl.Series, fix: str | Template = "Fill it in, or remove the row."
) -> pl.Series:
    """Return `cells`, or raise `InvalidCellError` with the advice `fix` if any is null."""
    if cells.has_nulls():
        indices = cells.is_null().arg_true()
        raise InvalidCellError(indices[0], t"is empty. {fix}", indices)
    return cells


def strip_whitespace(cells: pl.Series) -> pl.Series:
    """Strip surrounding whitespace. Testing for it is much faster than stripping every cell."""
    if (cells < "!").any() or cells.str.ends_with(" ").any():
        return cells.str.strip_chars().replace("", None)
    return cells


def replace_null_markers(cells: pl.Series, markers: tuple[str, ...]) -> pl.Series:
    """Replace text cells that equal one of `markers` with null."""
    if not markers or cells.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return cells
    cells = cells.cast(pl.String)
    # Each of these tests is several times faster than `is_in`, and one excludes most columns.
    if not (
        (cells.str.len_bytes() <= max(map(len, markers))).any()
        and (cells <= max(markers)).any()
        and (cells >= min(markers)).any()
    ):
        return cells
    is_marker = cells.is_in(markers)
    return cells.set(is_marker, None) if is_marker.any() else cells


def cast_to_text(cells: pl.Series) -> pl.Series:
    """Cast `cells` to text. An integer value has the same format in every dtype."""
    if cells.dtype.is_float():
        return cells.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    if cells.dtype == pl.Binary and _is_uuid_column(cells):
        groups = r"(.{8})(.{4})(.{4})(.{4})"
        return cells.bin.encode("hex").str.replace(groups, "${1}-${2}-${3}-${4}-")
    try:
        return cells.cast(pl.String)
    except pl.exceptions.PolarsError:
        raise InvalidCellError(
            0, f"is of type {cells.dtype}. Store it as text or as a number."
        ) from None


def _is_uuid_column(cells: pl.Series) -> bool:
    """Polars reads both Parquet's UUID type and text without a type annotation as binary."""
    if not (cells.bin.size() == UUID_BYTES).all():
        return False
    try:
        return cells.cast(pl.String).str.contains(r"[\x00-\x1f]").any()
    except pl.exceptions.PolarsError:
        return True


def cast_scalars_to_text(cells: pl.Series) -> pl.Series:
    """Cast `cells` to text, or return nulls for a column of lists or objects."""
    try:
        return cast_to_text(cells)
    except InvalidCellError:
        return pl.repeat(None, len(cells), dtype=pl.String, eager=True)


def parse_optional_ids(cells: pl.Series) -> pl.Series:
    """Return ids as text, with null if empty. The integer 7 becomes `7`; `007` is unchanged."""
    if cells.dtype.is_float():  # pandas stores an integer column with nulls as floats
        cells = cells.fill_nan(None)
        limit = EXACT_INTEGER_LIMITS.get(type(cells.dtype), 0)
        is_exact = (cells == cells.floor()) & (cells.abs() < limit)
        reject_cells(
            cells, ~is_exact, "is the float {}, which may have lost digits. Store ids as text."
        )
        cells = cells.cast(pl.Int64)
    if cells.dtype.is_integer():
        return cells.cast(pl.String)
    return parse_short_text(cells)


def parse_short_text(cells: pl.Series) -> pl.Series:
    """Return text of at most MAX_ID_BYTES per cell, with null for an empty cell."""
    cells = cast_to_text(cells)
    byte_lengths = cells.str.len_bytes()
    message = f"is over {MAX_ID_BYTES:,} bytes long. Shorten it, or remove the row."
    reject_cells(cells, byte_lengths > MAX_ID_BYTES, message)
    return cells.replace("", None) if byte_lengths.min() == 0 else cells


def parse_ids(cells: pl.Series) -> pl.Series:
    """Return ids as text. Raise `InvalidCellError` if any is empty."""
    return require_non_null(parse_optional_ids(cells))


def reject_float_ids(ids: pl.Series) -> pl.Series:
    """Return `ids`, or raise if any is formatted as a float, since `7.0` would not match `7`."""
    if ids.dtype == pl.String and ids.str.contains(".0", literal=True).any():
        message = "is {}. Write ids as they were assigned, without .0."
        reject_cells(ids, ids.str.contains(r"^-?[0-9]+\.0+$"), message)
    return ids


def normalize_numeric_ids(ids: pl.Series) -> pl.Series:
    """Normalize `007` and `7.0` to `7`, to detect ids that an export has reformatted."""
    return ids.str.replace(r"^0*([0-9]+)(\.0+)?$", "${1}")


def parse_id_lists(cells: pl.Series) -> pl.Series:
    """Return a list of ids per cell. In a text file, a list is written as JSON."""
    if cells.dtype == pl.String:
        try:
            cells = cells.str.json_decode(pl.List(pl.String))
        except pl.exceptions.PolarsError:
            is_invalid = pl.Series([not _is_json_list(cell) for cell in cells.fill_null("[]")])
            reject_cells(cells, is_invalid, 'is {}. Write a list as JSON, such as ["a", "b"].')
            raise
    cells = require_non_null(cells, "Write [] for no items.")
    if not isinstance(cells.dtype, pl.List | pl.Array):
        raise InvalidCellError(0, f"is of type {cells.dtype}. Give a list of item ids.")
    lists = cells.arr.to_list() if isinstance(cells.dtype, pl.Array) else cells
    try:
        parse_ids(lists.explode(empty_as_null=False))
    except InvalidCellError as error:
        end_offsets = lists.list.len().cum_sum()
        row = (end_offsets > error.index).arg_max() or 0
        rows = None if error.indices is None else end_offsets.search_sorted(error.indices, "right")
        raise InvalidCellError(row, t"has an item that {error.reason}", rows) from None
    has_floats = isinstance(lists.dtype, pl.List) and lists.dtype.inner.is_float()
    return (lists.cast(pl.List(pl.Int64)) if has_floats else lists).cast(pl.List(pl.String))


def _is_json_list(cell: str) -> bool:
    try:
        return isinstance(json.loads(cell), list)
    except ValueError, RecursionError:
        return False


def parse_optional_numbers(cells: pl.Series) -> pl.Series:
    """Return 64-bit floats, with null for an empty cell. Raise `InvalidCellError` for NaN."""
    is_numeric = cells.dtype.is_numeric() or cells.dtype == pl.Boolean
    numbers = cells.cast(pl.Float64) if is_numeric else _parse_numeric_text(cast_to_text(cells))
    if not cells.dtype.is_integer():
        reject_cells(cells, numbers.is_nan(), "is NaN. Give it a number, or remove the row.")
    return numbers


def parse_sparse_numbers(cells: pl.Series) -> pl.Series:
    """Return 64-bit floats, with null for an empty cell, NumPy's NaN or one of NUMBER_NULLS."""
    try:
        return parse_optional_numbers(cells.fill_nan(None) if cells.dtype.is_float() else cells)
    except InvalidCellError:
        return parse_optional_numbers(replace_null_markers(cells, NUMBER_NULLS))


def parse_required_numbers(cells: pl.Series) -> pl.Series:
    """Return 64-bit floats. Raise for an empty cell. Infinity is a valid score."""
    return require_non_null(parse_optional_numbers(cells), "Give it a number, or remove the row.")


def parse_finite_numbers(cells: pl.Series) -> pl.Series:
    """Return finite 64-bit floats."""
    values = parse_required_numbers(cells)
    if not cells.dtype.is_integer():
        reject_cells(cells, values.is_infinite(), "is {}. Give it a finite number.")
    return values


def convert_ranks_to_scores(cells: pl.Series) -> pl.Series:
    """Return scores that put the lowest rank first."""
    return -parse_finite_numbers(cells)


def parse_weight_cells(cells: pl.Series) -> pl.Series:
    """Return finite numbers of at least 0."""
    values = parse_finite_numbers(cells)
    reject_cells(cells, values < 0, "is {}, and a weight cannot be negative. Use 0 to exclude it.")
    return values


def _parse_numeric_text(cells: pl.Series) -> pl.Series:
    values, is_invalid = numerals.parse_localized_numbers(cells)
    if is_invalid is not None:
        message = (
            "is {}, which is not plainly a number. Write it like 1234.5, with no thousands mark."
        )
        reject_cells(cells, is_invalid, message)
    return values
