"""Matching of (list, item) pairs. Hashes select candidates, which are compared as text."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from unseat.tables.distinct import Int64Array

type Hashes = NDArray[np.uint32]

HASH_MULTIPLIER = np.uint32(0x9E3779B1)  # multiplying by it mixes list indices into all 32 bits


@dataclass(frozen=True)
class Pairs:
    """A list index and an item id per row."""

    query: Int64Array
    item: pl.Series

    @cached_property
    def hashes(self) -> Hashes:
        """32 bits per row, which sort twice as fast as 64."""
        hashes = self.query.astype(np.uint32)
        hashes *= HASH_MULTIPLIER
        hashes ^= self._item_hashes.astype(np.uint32)
        return hashes

    def find_duplicates(self) -> tuple[Int64Array, Int64Array]:
        """Return the rows that repeat an earlier pair, and for each the first row of that pair."""
        sorted_hashes = np.sort(self.hashes)
        repeated_hashes = sorted_hashes[1:][sorted_hashes[1:] == sorted_hashes[:-1]]
        candidates = _find_candidate_indices(self.hashes, repeated_hashes)
        if np.diff(np.sort(self._compute_hashes64(candidates))).all():
            return candidates[:0], candidates[:0]
        pairs = {"row": candidates, "query": self.query[candidates], "item": self.item[candidates]}
        rows = pl.DataFrame(pairs).with_columns(first=pl.col("row").min().over("query", "item"))
        duplicates = rows.filter(pl.col("row") != pl.col("first"))
        return duplicates["row"].to_numpy(), duplicates["first"].to_numpy()

    def find_matches(self, other: Pairs) -> tuple[Int64Array, Int64Array]:
        """Return the indices of equal pairs in `self` and in `other`, in arbitrary order."""
        candidates = _find_candidate_indices(self.hashes, other.hashes)
        other_rows = np.arange(len(other.query))
        left = pl.DataFrame({"hash": self._compute_hashes64(candidates), "row": candidates})
        right = pl.DataFrame({"hash": other._compute_hashes64(other_rows), "other": other_rows})
        rows, other_rows = (column.to_numpy() for column in left.join(right, "hash").drop("hash"))
        is_equal = (self.item[rows] == other.item[other_rows]).to_numpy()
        is_equal = is_equal & (self.query[rows] == other.query[other_rows])
        return rows[is_equal], other_rows[is_equal]

    @cached_property
    def _item_hashes(self) -> NDArray[np.uint64]:
        return self.item.hash().to_numpy()

    def _compute_hashes64(self, rows: Int64Array) -> NDArray[np.uint64]:
        return self._item_hashes[rows] + self.query[rows].view(np.uint64)


def _find_candidate_indices(hashes: Hashes, targets: Hashes) -> Int64Array:
    """Return the indices of `hashes` in `targets`, with false positives (1-probe Bloom filter)."""
    if len(targets) < 24:  # direct comparison is faster for few targets
        return np.flatnonzero(np.isin(hashes, targets, kind="sort"))
    bits = min(max(len(targets).bit_length() + 6, 16), 24)
    present = np.zeros(1 << bits, bool)
    present[targets >> (32 - bits)] = True
    return np.flatnonzero(present.take(np.right_shift(hashes, 32 - bits, dtype=np.intp)))
