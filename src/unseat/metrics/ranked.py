"""The input of a ranking metric: a batch of result lists, reduced to their labelled items."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Ints = NDArray[np.int64]


@dataclass(frozen=True)
class Ranked:
    """The labelled items of many result lists, ordered by list and then by rank.

    An unlabelled item has no entry, so ranks may be skipped. A metric returns one value per list.

    Attributes:
        query: The index of each item's list, from 0.
        rank: Each item's rank, from 1.
        label: Each item's label.
        depth: The length of each list, including unlabelled items.
        k: The cut-off, which has already been applied, or None.
        position: Each item's position in a click log (0 if it was not shown), or None.

    Example:
        def first_screen(ranked):
            shown = ranked.top(4).relevant()
            return shown.sum(shown.label)
    """

    query: Ints
    rank: Ints
    label: Floats
    depth: Ints
    k: int | None = None
    position: Floats | None = None
    _ideal: Ranked | None = None

    def __post_init__(self) -> None:
        for array in (self.query, self.rank, self.label, self.depth):
            _make_read_only(array)

    @classmethod
    def from_labels(cls, query: Ints, label: Floats, list_count: int) -> Ranked:
        """Return the ideal lists: each query's labels, highest first."""
        levels = np.sort(label)
        levels = levels[np.diff(levels, prepend=-np.inf) > 0]
        bits = len(levels).bit_length()
        key = np.sort((query << bits) | (len(levels) - 1 - np.searchsorted(levels, label)))
        query = key >> bits
        depth = np.bincount(query, minlength=list_count)
        rank = np.arange(1, len(key) + 1) - (np.cumsum(depth) - depth)[query]
        return cls(query, rank, levels[::-1][key & ((1 << bits) - 1)], depth)

    @property
    def ideal(self) -> Ranked:
        """All of each query's labels, returned or not, highest first and never cut off."""
        return self._ideal or self

    def top(self, k: int | None) -> Ranked:
        """Return the lists truncated after rank `k`, or unchanged if `k` is None."""
        if k is None:
            return self
        if k not in self._top_cache:
            truncated = self.where(self.rank <= k)
            ideal = self._ideal or replace(self)  # a copy, as a cycle would outlive its batch
            self._top_cache[k] = replace(
                truncated, depth=np.minimum(self.depth, k), k=k, _ideal=ideal
            )
        return self._top_cache[k]

    def where(self, keep: NDArray[np.bool_]) -> Ranked:
        """Return the items for which the mask `keep` is true, with their ranks unchanged."""
        return self if keep.all() else self.take_items(np.flatnonzero(keep))

    def take_items(self, rows: Ints) -> Ranked:
        """Return the items at the indices `rows`."""
        position = None if self.position is None else self.position[rows]
        query, rank, label = self.query[rows], self.rank[rows], self.label[rows]
        return replace(self, query=query, rank=rank, label=label, position=position)

    def relevant(self, rel: float | None = None) -> Ranked:
        """Return the items whose label is at least `rel`, or is positive when `rel` is None."""
        return self.where(self.label > 0 if rel is None else self.label >= rel)

    def sum(self, values: NDArray[np.integer | np.floating | np.bool_]) -> Floats:
        """Sum `values`, which has an element per item, into a value per list."""
        return np.bincount(self.query, values, len(self.depth)).astype(np.float64, copy=False)

    @cached_property
    def count(self) -> Ints:
        """The number of these items in each list."""
        return _make_read_only(np.bincount(self.query, minlength=len(self.depth)))

    @cached_property
    def place(self) -> Ints:
        """Each item's ordinal among these items of its list, from 1."""
        offsets = np.cumsum(self.count) - self.count
        return _make_read_only(np.arange(1, len(self.query) + 1) - offsets[self.query])

    @cached_property
    def _top_cache(self) -> dict[int, Ranked]:
        return {}


def _make_read_only(values: NDArray[Any]) -> NDArray[Any]:
    """Make `values` read-only, so that a metric cannot modify the next metric's input."""
    values.setflags(write=False)
    return values
