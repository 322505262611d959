"""The threshold policy that all compared classifiers share."""

from dataclasses import dataclass, replace

import numpy as np

from unseat.errors import InputError
from unseat.metrics.cases import Cases
from unseat.parameters import Parameter
from unseat.stats.outcomes import Floats


@dataclass(frozen=True)
class ThresholdPolicy:
    """Flag scores of at least `threshold`, or else the top `number` or `share` of scores."""

    threshold: float | None = None
    number: int | None = None
    share: float | None = None

    def __str__(self) -> str:
        if self.threshold is not None:
            return f"scores of {self.threshold:g} or more"
        return (
            f"the top {self.number:,}" if self.number else f"the top {100 * (self.share or 0):g}%"
        )

    def compute_flags(self, score: Floats) -> Floats:
        """Return each row's flag in [0, 1]. Rows tied at the cutoff share the remaining flags."""
        if self.threshold is not None:
            return (score >= self.threshold).astype(np.float64)
        count = self.number or round((self.share or 0) * len(score))
        if not 0 < count < len(score):
            raise InputError(
                t"{Parameter('flag')} selects {count:,} of the {len(score):,} rows. "
                t"It must select at least one, and not all."
            )
        cutoff = np.partition(score, -count)[-count]
        is_above, is_tied = score > cutoff, score == cutoff
        tie_share = (count - np.count_nonzero(is_above)) / np.count_nonzero(is_tied)
        flags: Floats = np.where(is_tied, tie_share, is_above)
        return flags

    def adjust_for_estimated_cutoff(self, cases: Cases) -> Cases:
        """Adjust each row's influence for a fixed flag count, leaving the totals unchanged.

        An additional flagged case displaces one at the cutoff, which is positive at the local rate.
        Without this adjustment, intervals for `number` or `share` have the wrong width.
        """
        if self.threshold is not None or cases.flagged is None:
            return cases
        row_count, flag_count = len(cases.score), round(float(cases.flagged.sum()))
        bandwidth = int(min(flag_count, row_count - flag_count) ** 0.8 / 2)
        bound_indexes = [row_count - flag_count - 1 - bandwidth, row_count - flag_count + bandwidth]
        low, high = np.partition(cases.score, bound_indexes)[bound_indexes]
        positive_rate_at_cutoff = cases.label[(cases.score >= low) & (cases.score <= high)].mean()
        share = cases.mean(cases.flagged)
        displaced_positives = positive_rate_at_cutoff * (cases.flagged - share)
        true_positives = cases.label * cases.flagged - displaced_positives
        return replace(cases, flag_overrides=(np.full(row_count, share), true_positives))
