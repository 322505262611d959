"""The metrics of classifiers and regressors. Each docstring is its entry in docs/predictors.md."""

from collections.abc import Callable

import numpy as np

from unseat.errors import InputError
from unseat.metrics.cases import (
    Cases,
    FunctionOfMeans,
    RowValues,
    build_mean_metric,
    build_ratio_metric,
)

EPSILON = float(np.finfo(np.float64).eps)


def auc(cases: Cases) -> RowValues:
    """The chance that a positive case outscores a negative one, with a tie as half."""
    rank, positive, negative = cases.score_levels
    is_positive, class_weights = cases.label > 0, np.array([negative.sum(), positive.sum()])
    if not class_weights.all():
        return RowValues(np.zeros(len(rank)), 0, (is_positive, ~is_positive))
    positive_placements = (np.cumsum(negative) - negative / 2) / class_weights[0]
    negative_placements = 1 - (np.cumsum(positive) - positive / 2) / class_weights[1]
    value = float(np.einsum("i,i", positive, positive_placements) / class_weights[1])
    # DeLong's placements, scaled as the jackknife scales them.
    positive_count = np.count_nonzero(is_positive)
    counts = np.array([len(rank) - positive_count, positive_count])
    scale = cases.total_weight / class_weights * counts / np.maximum(counts - 1, 1)
    by_level = np.column_stack([negative_placements, positive_placements])
    by_level -= value
    by_level *= scale
    by_level += value
    values = by_level.ravel().take(2 * rank + is_positive)
    return RowValues(values, float(scale.max()), (is_positive, ~is_positive))


def average_precision(cases: Cases) -> RowValues:
    """The mean, over positive cases, of the precision at each one's score."""
    rank, positive, negative = cases.score_levels
    is_positive = cases.label > 0
    if not (positive_weight := positive.sum()):
        return RowValues(np.zeros(len(rank)), 0, (is_positive, ~is_positive))
    true_positives, flagged = (
        np.cumsum(weights[::-1])[::-1] for weights in (positive, positive + negative)
    )
    precision = true_positives / flagged
    value = float(np.einsum("i,i", positive, precision) / positive_weight)
    # A row affects the precision of each positive that scores no higher. A positive adds its own.
    as_negative = -np.cumsum(positive * precision / flagged)
    as_positive = as_negative + np.cumsum(positive / flagged) + precision - value
    influence = np.where(is_positive, as_positive.take(rank), as_negative.take(rank))
    scale = cases.total_weight / positive_weight
    return RowValues(value + influence * scale, float(scale), (is_positive, ~is_positive))


def log_loss(cases: Cases) -> RowValues:
    """Minus the logarithm of the probability given to what happened, which is at least 2e-16."""
    probability = np.where(cases.label > 0, cases.score, 1 - cases.score)
    return build_mean_metric(-np.log(np.clip(probability, EPSILON, 1 - EPSILON)))


def brier(cases: Cases) -> RowValues:
    """The squared error of the probability."""
    return build_mean_metric((cases.score - cases.label) ** 2, 1)


def accuracy(cases: Cases) -> RowValues:
    """The share of cases that are flagged if and only if they are positive."""
    flagged, true_positives = cases.flags
    return RowValues(1 - cases.label - flagged + 2 * true_positives, 1)


def precision(cases: Cases) -> FunctionOfMeans:
    """The share of flagged cases that are positive, or 0 if none is flagged."""
    flagged, true_positives = cases.flags
    return build_ratio_metric(true_positives, flagged, np.asarray(cases.flagged) > 0)


def recall(cases: Cases) -> FunctionOfMeans:
    """The share of positive cases that are flagged."""
    return build_ratio_metric(cases.flags[1], cases.label, cases.label > 0)


def f1(cases: Cases) -> FunctionOfMeans:
    """The harmonic mean of `precision` and `recall`."""
    flagged, true_positives = cases.flags
    return build_ratio_metric(
        2 * true_positives, flagged + cases.label, cases.label > 0, max_loss=2
    )


def expected_cost(cases: Cases, fp: float | None = None, fn: float | None = None) -> RowValues:
    """The mean cost of a case, where a false positive costs `fp` and a false negative `fn`."""
    if fp is None or fn is None:
        raise InputError("expected_cost needs both costs, as in expected_cost(fp=1,fn=5).")
    flagged, true_positives = cases.flags
    return RowValues(
        fp * (flagged - true_positives) + fn * (cases.label - true_positives), max(fp, fn)
    )


def mae(cases: Cases) -> RowValues:
    """The mean absolute error."""
    return build_mean_metric(np.abs(cases.score - cases.label))


def rmse(cases: Cases) -> FunctionOfMeans:
    """The root of the mean squared error."""
    squares = (cases.score - cases.label) ** 2

    def compute_rows(mean: float) -> RowValues:
        if not (root := mean**0.5):
            return RowValues(squares, 0)
        return RowValues((root + squares / root) / 2, float(squares.max(initial=0)) / (2 * root))

    return FunctionOfMeans((squares,), compute_rows)


def wape(cases: Cases) -> FunctionOfMeans:
    """The sum of absolute errors over the sum of absolute labels."""
    errors = np.abs(cases.score - cases.label)
    return build_ratio_metric(
        errors, np.abs(cases.label), cases.label != 0, float(errors.max(initial=0))
    )


def pinball(cases: Cases, q: float = 0.5) -> RowValues:
    """For a forecast of the quantile `q`: q for each unit too low, and 1 - q for each too high."""
    residual = cases.label - cases.score
    return build_mean_metric(np.maximum(q * residual, (q - 1) * residual))


type Catalogue = dict[str, Callable[..., RowValues | FunctionOfMeans]]

THRESHOLD_METRICS = (accuracy, precision, recall, f1, expected_cost)
RANK_METRICS = (auc, average_precision)  # in one shard, to sort them
PROBABILITY_METRICS = (log_loss, brier)
CLASSIFICATION: Catalogue = {
    metric.__name__: metric for metric in (*RANK_METRICS, *PROBABILITY_METRICS, *THRESHOLD_METRICS)
}
REGRESSION: Catalogue = {metric.__name__: metric for metric in (mae, rmse, wape, pinball)}
LOSSES = (*PROBABILITY_METRICS, expected_cost, *REGRESSION.values())
