"""The input and the per-row output of a predictor metric."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unseat import hashing
from unseat.metrics.ranked import Floats, Ints

type Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Cases:
    """One model's predictions for some rows."""

    label: Floats
    score: Floats
    weight: Floats
    flagged: Floats | None = None  # under the threshold policy
    flag_overrides: tuple[Floats, Floats] | None = None  # overrides `flags`, with the same means

    def mean(self, values: Floats) -> float:
        """Return a weighted mean over the rows."""
        return float(np.einsum("i,i", values, self.weight) / self.total_weight)

    @property
    def flags(self) -> tuple[Floats, Floats]:
        """Each row's fractional count as a predicted positive, and as a true positive."""
        assert self.flagged is not None
        return self.flag_overrides or (self.flagged, self.flagged * self.label)

    @cached_property
    def total_weight(self) -> float:
        return float(self.weight.sum())

    @cached_property
    def score_levels(self) -> tuple[Ints, NDArray[Any], NDArray[Any]]:
        """Each row's dense score rank, and the positive and negative weight at each rank."""
        bits = (self.score + 0.0).view(np.int64)
        # Map the bits so that their unsigned order is the order of the scores.
        bits ^= bits >> 63 | np.int64(-(2**63))
        order, ordered = hashing.sort_hashes(bits.view(np.uint64))
        rank = np.empty_like(order)
        rank[order] = np.cumsum(np.append(False, ordered[1:] != ordered[:-1]))
        positive = self.weight * self.label
        return rank, np.bincount(rank, positive), np.bincount(rank, self.weight - positive)


@dataclass(frozen=True)
class RowValues:
    """Per-row values whose weighted mean is the metric.

    If the metric is not a mean, they are its estimate plus each row's influence, so that they also
    have its variance.
    """

    values: Floats
    max_loss: float  # of one row, on the scale of `values`
    support_masks: tuple[Mask, ...] = ()  # classes of row that each need enough units
    is_mean: bool = False


@dataclass(frozen=True)
class FunctionOfMeans:
    """A metric that is a function of the means of `terms`, from which it computes row values."""

    terms: tuple[Floats, ...]
    compute_rows: Callable[..., RowValues]


def build_mean_metric(values: Floats, max_loss: float | None = None) -> RowValues:
    """Return a mean metric. `max_loss` defaults to the highest observed value."""
    return RowValues(
        values, float(values.max(initial=0)) if max_loss is None else max_loss, is_mean=True
    )


def build_ratio_metric(
    numerator: Floats, denominator: Floats, support_mask: Mask, max_loss: float = 1
) -> FunctionOfMeans:
    """Return a ratio of two means, which is 0 if the denominator is 0."""

    def compute_rows(numerator_mean: float, denominator_mean: float) -> RowValues:
        if not denominator_mean:
            return RowValues(np.zeros(len(numerator)), 0, (support_mask,))
        value = numerator_mean / denominator_mean
        return RowValues(
            value + (numerator - value * denominator) / denominator_mean,
            max_loss / denominator_mean,
            (support_mask,),
        )

    return FunctionOfMeans((numerator, denominator), compute_rows)
