"""Index arithmetic for computing once per distinct value and broadcasting the result."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from unseat.hashing import sort_hashes

type Int64Array = NDArray[np.int64]


def factorize_rows(*columns: pl.Series | NDArray[np.integer]) -> tuple[Int64Array, Int64Array]:
    """Return each row's code, in order of first appearance, and the first row of each code."""
    values, rows = columns[0], np.arange(len(columns[0]))
    limit = 32 * len(rows)  # smaller integers index a table, and need no hashing
    if len(columns) == 1 and isinstance(values, np.ndarray) and values.max(initial=0) < limit:
        first_row_by_value = np.full(values.max() + 1, len(rows))
        np.minimum.at(first_row_by_value, values, rows)
        first_rows = first_row_by_value.take(values)
    else:
        keys = pl.DataFrame({f"key {index}": column for index, column in enumerate(columns)})
        first_index = pl.col("index").min().over(keys.columns)
        first_rows = keys.with_row_index().select(first_index)["index"].to_numpy()
    is_first = first_rows == rows
    return (np.cumsum(is_first) - 1).take(first_rows), np.flatnonzero(is_first)


def expand_ranges(starts: Int64Array, sizes: Int64Array) -> tuple[Int64Array, Int64Array]:
    """Concatenate ranges. Return the range index and the value of each element."""
    range_indices = np.repeat(np.arange(len(sizes)), sizes)
    shifts = starts - compute_start_offsets(sizes)
    return range_indices, np.arange(len(range_indices)) + shifts.take(range_indices)


def compute_start_offsets(sizes: Int64Array) -> Int64Array:
    """Return the start offsets of consecutive runs of length `sizes`."""
    return np.cumsum(sizes) - sizes


def lookup_codes(values: pl.Series, known: pl.Series) -> Int64Array:
    """Return the index of each of `values` in the distinct values `known`, or -1."""
    indexed = known.alias("value").to_frame().with_row_index()
    matches = values.alias("value").to_frame().join(indexed, "value", "left", maintain_order="left")
    return matches["index"].cast(pl.Int64).fill_null(-1).to_numpy()


def count_prior_occurrences(keys: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Return how many earlier rows have each row's key, which is a hash."""
    order, sorted_keys = sort_hashes(keys)
    rows, counts = np.arange(len(keys)), np.empty(len(keys), np.uint64)
    counts[order] = rows - np.maximum.accumulate(rows * (sorted_keys != np.roll(sorted_keys, 1)))
    return counts


def is_in_sorted(
    values: NDArray[np.integer], sorted_values: NDArray[np.integer]
) -> NDArray[np.bool_]:
    """Return a mask of the `values` that are in the ascending array `sorted_values`."""
    if not len(sorted_values):
        return np.zeros(len(values), bool)
    is_member: NDArray[np.bool_] = (
        sorted_values.take(np.searchsorted(sorted_values, values), mode="clip") == values
    )
    return is_member
