"""Days on which one arm's events are missing from a log, and a result with them imputed."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from unseat.abtest.adjustments import Adjustment
from unseat.abtest.checks import MISSING_EVENTS_CHECK
from unseat.abtest.measurement import is_sum
from unseat.abtest.users import Cohort
from unseat.errors import quote_values
from unseat.metrics.live import LiveMetric
from unseat.results import MetricLift
from unseat.stats.outcomes import Floats

MIN_DAILY_EVENTS = 30
MAX_OUTAGE_SHARE = 0.1  # of the expected event count


def impute_outages(
    result: MetricLift, metric: LiveMetric, cohort: Cohort, control: str
) -> list[Adjustment]:
    """Return the interval of a total or ratio with each arm's missing days imputed, if any."""
    if not cohort.days or not is_sum(metric) or result.is_invalid:
        return []
    if not min(result.champion, result.challenger) > 0:
        return []
    arms = control, result.model
    rows = [cohort.arms.index(arm) for arm in arms]
    factors, width_factor = np.ones(2), 1.0
    outages = np.zeros((2, len(cohort.days)), bool)
    for term, exponent in ((metric.numerator, 1), (metric.denominator, -1)):
        if not term:
            continue
        # Errors come in bursts, so a day without any is an outage only if all events are missing.
        is_bursty = result.lower_is_better and exponent == 1
        counts = _count_events(cohort, () if is_bursty else term)[rows]
        for index in range(2):
            is_outage, factor = _find_outage(counts[index], counts[1 - index])
            outages[index] |= is_outage
            factors[index] *= factor**exponent
            width_factor = max(width_factor, factor)
    if not outages.any():
        return []
    champion, challenger = map(float, factors * (result.champion, result.challenger))
    low, high = (
        challenger - champion + width_factor * (bound - result.gap)
        for bound in (result.low, result.high)
    )
    interval = replace(
        result, low=low, high=high, lift_low=low / champion, lift_high=high / champion
    )
    affected_arms = [arm for arm, days in zip(arms, outages, strict=True) if days.any()]
    days = [cohort.days[index] for index in np.flatnonzero(outages.any(axis=0)).tolist()]
    condition = (
        f"Events of {quote_values(affected_arms)} are missing on {quote_values(days)}. "
        "With them imputed from the other days"
    )
    return [
        Adjustment(MISSING_EVENTS_CHECK, condition, interval, {"arms": affected_arms, "days": days})
    ]


def _count_events(cohort: Cohort, signals: Sequence[str]) -> Floats:
    """Count `signals` by arm and day. If they are empty or name a column, count all events."""
    counts = cohort.event_counts
    if signals and counts.keys() >= set(signals):
        return np.sum([counts[signal] for signal in signals], axis=0)
    return counts[None]


def _find_outage(counts: Floats, other_counts: Floats) -> tuple[NDArray[np.bool_], float]:
    """Return an arm's outage days, and the factor by which imputing them raises its total.

    On such a day `counts` is far below both the arm's typical day and what `other_counts` predicts.
    """
    no_outage = np.zeros(len(counts), bool), 1.0
    typical_count = np.quantile(counts[counts > 0], 0.75) if counts.any() else 0
    is_low = counts < MAX_OUTAGE_SHARE * typical_count
    if typical_count < MIN_DAILY_EVENTS or not other_counts[~is_low].any():
        return no_outage
    expected = other_counts * counts[~is_low].sum() / other_counts[~is_low].sum()
    is_outage = is_low & (expected >= MIN_DAILY_EVENTS) & (counts < MAX_OUTAGE_SHARE * expected)
    if not is_outage.any():
        return no_outage
    # An outage usually covers part of each adjacent day too.
    is_complete = np.convolve(is_outage, np.ones(3))[1:-1] == 0
    if not (counts[is_complete].any() and other_counts[is_complete].any()):
        is_complete = ~is_low
    ratio = counts[is_complete].sum() / other_counts[is_complete].sum()
    return is_outage, max(float(ratio * other_counts.sum() / counts.sum()), 1.0)
