"""Row indices for each value of a slice column."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from unseat.errors import InputError, quote_value
from unseat.results import Slice
from unseat.tables.queries import check_value_variants

MAX_SLICE_VALUES = 10_000
NO_VALUE = "(none)"


def _group_row_indices(column: pl.Series) -> list[tuple[str, NDArray[np.intp]]]:
    """Return the sorted values, each with its row indices in ascending order."""
    indexed_values = _normalize_values(column).to_frame().with_row_index()
    groups = indexed_values.group_by("value").agg("index").sort("value")
    rows = (indices.to_numpy().astype(np.intp) for indices in groups["index"])
    return list(zip(groups["value"], rows, strict=True))


def group_rows_by_slice(
    attributes: pl.DataFrame, names: Sequence[str]
) -> dict[Slice, NDArray[np.intp]]:
    """Return the row indices of each slice. `attributes` has a column `slice NAME` per name."""
    return {
        (name, value): rows
        for name in names
        for value, rows in _group_row_indices(attributes[f"slice {name}"])
    }


def collect_slice_values(attributes: pl.DataFrame, names: Sequence[str]) -> dict[str, set[str]]:
    """Return the distinct values of each slice column in one shard's `attributes`."""
    values_by_name = {
        name: _normalize_values(attributes[f"slice {name}"].unique()) for name in names
    }
    for name, values in values_by_name.items():
        _check_value_count(name, values.n_unique())
    return {name: set(values) for name, values in values_by_name.items()}


def list_ordered_slices(values: Mapping[str, set[str]]) -> list[Slice]:
    """Validate the slice `values` of all shards, and return the slices in report order."""
    for name, column_values in values.items():
        _check_value_count(name, len(column_values))
        check_value_variants(quote_value(name), "values", column_values)
    return [(name, value) for name in values for value in sorted(values[name])]


def _normalize_values(column: pl.Series) -> pl.Series:
    if (column.str.len_bytes() != column.str.len_chars()).any():  # macOS decomposes accents
        column = column.str.normalize("NFC")
    return column.replace("", None).fill_null(NO_VALUE).alias("value")


def _check_value_count(name: str, value_count: int) -> None:
    if value_count > MAX_SLICE_VALUES:
        raise InputError(
            f"{quote_value(name)} has {value_count:,} values or more, and the limit "
            f"for a slice column is {MAX_SLICE_VALUES:,}. Group them into bins first."
        )
