"""From hits to outcomes: the mean over a session's keystrokes, for each model and metric."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from unseat.backtest.keystrokes import Keystrokes
from unseat.backtest.model_requests import ModelHits
from unseat.metrics.names import Metric
from unseat.metrics.ranked import Floats, Ranked
from unseat.metrics.suggestion import KEYSTROKES_SAVED
from unseat.stats.outcomes import Outcomes, sum_by_group
from unseat.tables.distinct import Int64Array


@dataclass(frozen=True)
class HitScorer:
    """Every model's hits, from which outcomes are computed for any subset of keystrokes."""

    keystrokes: Keystrokes
    models: Sequence[ModelHits]
    metrics: Sequence[Metric]
    unit: NDArray[np.uint64]
    order: NDArray[np.intp]  # of the sessions, by unit

    def compute_outcomes(
        self, keystroke_mask: NDArray[np.bool_] | None = None, depths: Int64Array | None = None
    ) -> Outcomes:
        """Score `keystroke_mask`, with lists truncated at `depths`. Empty sessions get weight 0."""
        keystrokes = self.keystrokes
        selected_counts = keystrokes.sizes
        if keystroke_mask is not None:
            boundaries = np.append(keystrokes.starts, len(keystroke_mask))
            selected_counts = np.diff(np.append(0, np.cumsum(keystroke_mask))[boundaries])
        keystroke_counts = self._sum_by_session(selected_counts[keystrokes.case])
        search_counts = self._sum_by_session(selected_counts[keystrokes.case] > 0)
        values = np.zeros((len(self.models), len(self.metrics), len(self.order)))
        for model, model_values in zip(self.models, values, strict=True):
            depth = np.inf if depths is None else depths[model.keystroke]
            hits = np.flatnonzero(
                (model.original_rank <= depth)
                & (keystroke_mask is None or keystroke_mask[model.keystroke])
            )
            variant, variant_count = model.variant[hits], model.search_variant.max() + 1
            for metric, row in zip(self.metrics, model_values, strict=True):
                hit_scores = _compute_scores_by_rank(metric).take(model.rank[hits], mode="clip")
                if metric.name.startswith(KEYSTROKES_SAVED):
                    total, count = np.zeros(variant_count), search_counts
                    remaining_length = keystrokes.remaining_length[model.keystroke[hits]]
                    np.maximum.at(total, variant, hit_scores * remaining_length)
                else:
                    total, count = np.bincount(variant, hit_scores, variant_count), keystroke_counts
                row[:] = self._sum_by_session(total[model.search_variant]) / np.maximum(count, 1)
        return Outcomes(self.unit, (keystroke_counts > 0).astype(np.float64), values)

    def _sum_by_session(self, values: NDArray[np.number | np.bool_]) -> Floats:
        return sum_by_group(self.keystrokes.session, values, len(self.order)).take(self.order)


def _compute_scores_by_rank(metric: Metric) -> Floats:
    """Return the score of a hit at each rank, from 0 (unused) to `metric.k + 1`."""
    ranks = np.arange(1, (metric.k or 0) + 2)
    return np.append(0, metric(Ranked(ranks - 1, ranks, np.ones(len(ranks)), ranks.copy())))
