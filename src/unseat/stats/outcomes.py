"""The table of outcomes to which all evidence reduces, and its sums by independent unit."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from unseat.hashing import sort_hashes

type Floats = NDArray[np.float64]
ROUNDING_TOLERANCE = 1e-12  # a smaller difference is treated as floating-point error


class RowSums(NamedTuple):
    """Row-level sums, before aggregation by unit."""

    row_count: int
    weight: float
    weight_squares: float
    total: Floats  # by series
    squares: Floats
    champion_total: Floats  # weighted, of the champion's absolute values
    champion_squares: Floats

    @property
    def failure_loss(self) -> Floats:
        """The loss from a total failure: the champion's size-biased mean score."""
        return self.champion_squares / np.where(self.champion_total > 0, self.champion_total, 1)

    @property
    def standard_error(self) -> Floats:
        """The standard error if rows were i.i.d., or 0 if all weights are equal."""
        share_squares = self.weight_squares / self.weight**2
        if share_squares * self.row_count < 1 + 1e-9:
            return np.zeros(len(self.total))
        variance = (self.squares - self.total**2 / self.row_count) / (self.row_count - 1)
        return np.sqrt(np.maximum(variance, 0) * share_squares)


@dataclass(frozen=True)
class UnitSums:
    """Weighted sums per unit. The estimate of a series is sum(total) / sum(weight)."""

    key: NDArray[np.uint64]  # ascending
    weight: Floats
    total: Floats  # series x units
    rows: RowSums | None = None

    def __len__(self) -> int:
        return len(self.key)

    @classmethod
    def from_parts(cls, parts: Sequence[Self]) -> Self:
        """Concatenate `parts`, sort by key, and sum the entries that share a key."""
        order, key = sort_hashes(np.concatenate([part.key for part in parts]))
        weight = np.concatenate([part.weight for part in parts]).take(order)
        total = np.hstack([part.total for part in parts]).take(order, 1)
        starts = find_run_starts(key)
        return cls(key[starts], np.add.reduceat(weight, starts), np.add.reduceat(total, starts, 1))


@dataclass(frozen=True)
class Outcomes:
    """A row per query or session, in ascending order of its unit's key."""

    unit: NDArray[np.uint64]
    weight: Floats  # rows of weight 0 are excluded from estimates
    values: Floats  # models x metrics x rows; the champion is first

    def take(self, rows: NDArray[np.intp]) -> Self:
        """Return the given rows, which must be in ascending order."""
        return type(self)(self.unit[rows], self.weight[rows], self.values.take(rows, axis=-1))

    def drop_zero_weights(self) -> Self:
        """Return the rows whose weight is not 0."""
        return self if self.weight.all() else self.take(np.flatnonzero(self.weight))

    def compute_gaps(self) -> Floats:
        """Return challenger minus champion: a series per challenger and metric, by rows."""
        challenger_count, metric_count, row_count = self.values[1:].shape
        gaps: Floats = (self.values[1:] - self.values[0]).reshape(
            challenger_count * metric_count, row_count
        )
        for series in gaps:
            series *= np.abs(series) >= ROUNDING_TOLERANCE
            series += 0.0  # turns -0.0 into 0.0
        return gaps

    def sum_by_unit(self, series: Floats) -> UnitSums:
        """Sum series of row values by unit, with the rows' weights."""
        starts = find_run_starts(self.unit)
        total = series if (self.weight == 1).all() else series * self.weight
        weights = float(self.weight.sum()), dot(self.weight, self.weight)
        champion, challenger_count = np.abs(self.values[0]), len(self.values) - 1
        rows = RowSums(
            len(self.unit),
            *weights,
            series.sum(1),
            np.einsum("ij,ij->i", series, series),
            np.tile(np.einsum("ij,j->i", champion, self.weight), challenger_count),
            np.tile(np.einsum("ij,ij,j->i", champion, champion, self.weight), challenger_count),
        )
        if len(starts) == len(self.unit):
            return UnitSums(self.unit, self.weight, total, rows)
        return UnitSums(
            self.unit[starts],
            np.add.reduceat(self.weight, starts),
            np.add.reduceat(total, starts, axis=1),
            rows,
        )


def find_run_starts(values: NDArray[np.integer]) -> NDArray[np.intp]:
    """Return the start index of each run of equal values."""
    changed = np.ones(len(values), bool)
    changed[1:] = values[1:] != values[:-1]
    return np.flatnonzero(changed)


def sum_by_group(
    group: NDArray[np.integer], values: NDArray[Any] | None, group_count: int
) -> Floats:
    """Sum `values` by `group`, or count the rows if `values` is None."""
    return np.bincount(group, values, group_count).astype(np.float64, copy=False)


def dot(first: Floats, second: Floats) -> float:
    """Return the dot product, summed in an order independent of the thread count."""
    return float(np.einsum("i,i", first, second))
