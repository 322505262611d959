"""The influence of units on a ratio of sums, from which paired and unpaired variances follow."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from unseat.stats.outcomes import ROUNDING_TOLERANCE, Floats, dot


@dataclass(frozen=True)
class Ratio:
    """One metric's numerator and denominator for some of the independent units."""

    total: Floats
    weight: Floats
    numerator_sum: float  # over all shards
    denominator_sum: float  # over all shards

    @property
    def value(self) -> float:
        """The estimate, or NaN if the denominator is 0."""
        return self.numerator_sum / (self.denominator_sum or np.nan)

    @cached_property
    def influence(self) -> Floats:
        """Each unit's first-order influence on the estimate. Its squares sum to the variance."""
        influence = self.weight * -self.value
        influence += self.total
        influence /= self.denominator_sum
        return influence

    def compute_jackknife_differences(self) -> Floats:
        """Return the estimate minus its exact leave-one-out value, for each unit."""
        remaining_share = self.weight / -self.denominator_sum
        remaining_share += 1
        return np.divide(
            self.influence,
            np.maximum(remaining_share, ROUNDING_TOLERANCE, out=remaining_share),
            out=remaining_share,
        )


class InfluenceProducts(NamedTuple):
    """Sums over units, which merge across shards. Any leading axis indexes separate series."""

    delta_covariance: Floats  # ratios x ratios: the Gram matrix of the influences
    jackknife_products: Floats  # ratios x ratios: that of the leave-one-out differences
    jackknife_sums: Floats  # by ratio

    @classmethod
    def from_ratios(cls, ratios: Sequence[Ratio]) -> InfluenceProducts:
        """Sum over the units of one shard, which are the same in each of `ratios`."""
        differences = [ratio.compute_jackknife_differences() for ratio in ratios]
        return cls(
            _compute_gram_matrix([ratio.influence for ratio in ratios]),
            _compute_gram_matrix(differences),
            np.array([values.sum() for values in differences]),
        )

    def compute_jackknife_covariance(self, unit_count: int) -> Floats:
        """Return the jackknife covariance of the ratios, from the sums over all shards."""
        mean = self.jackknife_sums / max(unit_count, 1)
        mean_products = mean[..., :, None] * mean[..., None, :]
        return (unit_count - 1) * (self.jackknife_products / max(unit_count, 1) - mean_products)


def _compute_gram_matrix(vectors: Sequence[Floats]) -> Floats:
    return np.array([[dot(first, second) for second in vectors] for first in vectors])
