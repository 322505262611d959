"""From one slice's statistics to its results: the bounds on each gain, and the verdict."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from unseat.formatting import format_number
from unseat.inference.checks import ZERO_METRIC_CHECK
from unseat.inference.clustering import check_unit_choice, estimate_cluster_intervals
from unseat.inference.slice_statistics import RowTotals, SliceStatistics
from unseat.inference.verdicts import decide_verdict, exceeds_margin
from unseat.results import Check, Estimate, PairedResult, Status
from unseat.stats import power
from unseat.stats.inference_config import REPORTED, InferenceConfig, slice_to_dict
from unseat.stats.moments import Moments
from unseat.stats.outcomes import ROUNDING_TOLERANCE
from unseat.stats.paired import Intervals, compute_dirichlet_low, estimate_paired_intervals
from unseat.stats.student import compute_p_value, compute_t_quantile


class _Series(NamedTuple):
    """One challenger on one metric."""

    position: int  # its index in arrays by series
    model: str
    metric: str
    margin: float
    gain: Estimate  # before the robustness checks

    def is_win_lost_at(self, low: float) -> bool:
        """Return whether `gain` exceeds the margin, but would not with the lower bound `low`."""
        return exceeds_margin(self.gain.low, self.margin) and not exceeds_margin(low, self.margin)


class _PowerAnalysis(NamedTuple):
    p_value: float | None
    minimum_detectable_effect: float | None
    required_units: int | None
    reason: str | None  # if only the pseudo-unit prevents a win


class SliceEvaluator:
    """The intervals of one slice at `config.level`, from which it builds the slice's results."""

    def __init__(self, config: InferenceConfig, statistics: SliceStatistics) -> None:
        self.config, self.statistics = config, statistics
        totals = statistics.row_totals
        self.clustered = estimate_cluster_intervals(
            statistics.groupings, totals.row_count, config.level
        )
        self.intervals = {
            name: _estimate_intervals(config, moments, totals)
            for name, moments in statistics.moments.items()
            if name == REPORTED or moments.totals.unit_count >= power.MIN_UNIT_COUNT
        }
        self.means = totals.values / statistics.moments[REPORTED].totals.weight

    def build_results(
        self, input_checks: Sequence[Check]
    ) -> Iterator[tuple[PairedResult, Check | None]]:
        """Yield each result, with its `unit_choice` check if the slice has an alternative unit."""
        for metric_index in range(len(self.config.metrics)):
            for challenger_index in range(len(self.config.challengers)):
                yield self._build_result(metric_index, challenger_index, input_checks)

    def _build_result(
        self, metric_index: int, challenger_index: int, input_checks: Sequence[Check]
    ) -> tuple[PairedResult, Check | None]:
        config, totals = self.config, self.statistics.row_totals
        model, metric = config.challengers[challenger_index], config.metrics[metric_index]
        index = challenger_index * len(config.metrics) + metric_index
        margin = config.margin if metric_index == 0 else 0.0
        gain = self.intervals[REPORTED].get_estimate(index)
        series = _Series(index, model, metric, margin, gain)

        checks = [check for check in input_checks if check.applies_to(model, metric)]
        checks.append(self.statistics.check_units(metric_index))
        if not self.means[:, metric_index].any():
            message = "Every model scores 0 throughout, so this says nothing about them."
            checks.append(Check(ZERO_METRIC_CHECK, Status.INCONCLUSIVE, message))
        robust_low, robustness_checks = self._check_robustness(series)
        clustered_low, unit_check = self._check_alternative_units(series)
        checks += filter(None, [*robustness_checks, unit_check])
        low = min(robust_low, clustered_low)

        verdict, blocked_by, reason = decide_verdict(low, gain.high, margin, checks)
        analysis = self._analyze_power(series, has_reason=bool(reason))
        lower_is_better = metric in config.lower_is_better
        wins, losses = int(totals.wins[index]), int(totals.losses[index])
        result = PairedResult(
            model=model,
            metric=metric,
            slice=slice_to_dict(self.statistics.slice),
            units=self.statistics.unit_count,
            champion=float(self.means[0, metric_index]),
            challenger=float(self.means[challenger_index + 1, metric_index]),
            gap=0 - gain.value if lower_is_better else gain.value,
            low=0 - gain.high if lower_is_better else low,
            high=0 - low if lower_is_better else gain.high,
            verdict=verdict,
            blocked_by=blocked_by,
            reason=analysis.reason or reason,
            level=config.level,
            margin=margin,
            lower_is_better=lower_is_better,
            wins=wins,
            ties=totals.row_count - wins - losses,
            losses=losses,
            smallest_gap=analysis.minimum_detectable_effect,
            units_needed=analysis.required_units,
            p_value=analysis.p_value,
        )
        return result, unit_check

    def _check_robustness(self, series: _Series) -> tuple[float, list[Check]]:
        """Return the lowest bound under any robustness check, and those that block a win."""
        low, checks = series.gain.low, []
        for name, explanations in self.statistics.robustness_reasons.items():
            if not (explanation := explanations.get((series.model, series.metric))):
                continue
            if name not in self.intervals:
                message = f"{explanation} That leaves too few units."
                checks.append(Check(name, Status.INCONCLUSIVE, message))
                continue
            robust = self.intervals[name].get_estimate(series.position)
            low = min(low, robust.low)
            if series.is_win_lost_at(robust.low):
                message = (
                    f"{explanation} There the gap is {format_number(robust.value)} "
                    f"({format_number(robust.low)} to {format_number(robust.high)})."
                )
                checks.append(Check(name, Status.INCONCLUSIVE, message))
        return low, checks

    def _check_alternative_units(self, series: _Series) -> tuple[float, Check | None]:
        """Return the lowest bound under any alternative unit, and its `unit_choice` check."""
        if not self.clustered:
            return series.gain.low, None
        lows = [float(interval.gains.low[series.position]) for interval in self.clustered]
        widest = int(np.argmin(lows))
        interval, low = self.clustered[widest], lows[widest]
        return low, check_unit_choice(
            interval, low, series.model, series.metric, blocks_win=series.is_win_lost_at(low)
        )

    def _analyze_power(self, series: _Series, *, has_reason: bool) -> _PowerAnalysis:
        config, unit_count = self.config, self.statistics.unit_count
        reported = self.intervals[REPORTED]
        gain, margin, level = series.gain, series.margin, config.level
        error = float(reported.standard_error[series.position])
        t_low, p_value, reason = gain.value, None, None
        if degrees_of_freedom := reported.degrees_of_freedom:
            t_low -= compute_t_quantile((1 + level) / 2, degrees_of_freedom) * error
            p_value = compute_p_value(gain.value, error, degrees_of_freedom)
        uses_pseudo_unit = config.method == "dirichlet" or (config.bounds_rare_loss and margin < 0)
        penalty = max(t_low - gain.low, 0) if uses_pseudo_unit else 0
        required_units = power.compute_required_units(
            gain.value - margin, error, unit_count, level, penalty if gain.value > margin else 0
        )
        only_t_test_accepts = exceeds_margin(t_low, margin) and not exceeds_margin(gain.low, margin)
        if penalty and only_t_test_accepts and not has_reason:
            required_units = max(required_units or 0, unit_count + 1)
            reason = (
                f"A paired t-test would accept this (p = {p_value:.2g} against no gap), but "
                f"{unit_count:,} units cannot rule out rare failures that outweigh it. "
                f"About {required_units:,} units like these would."
            )
        effect = power.compute_minimum_detectable_effect(
            error, unit_count, degrees_of_freedom, level, margin + penalty
        )
        return _PowerAnalysis(p_value, effect, required_units, reason)


def _estimate_intervals(
    config: InferenceConfig, moments: Moments, row_totals: RowTotals
) -> Intervals:
    intervals = estimate_paired_intervals(moments, config.level, config.method)
    if not (config.bounds_rare_loss and config.margin < 0 and moments.rows):
        return intervals
    loss = moments.rows.failure_loss
    if row_totals.max_losses:
        loss = np.tile(np.max(row_totals.max_losses, axis=0), len(config.challengers))
    # A gain that is shown to exceed 0 is also non-inferior. Only the first metric has the margin.
    has_margin = np.arange(len(loss)) % len(config.metrics) == 0
    bounded = np.minimum(intervals.low, compute_dirichlet_low(moments, config.level, loss))
    low = np.where(has_margin & (intervals.low <= ROUNDING_TOLERANCE), bounded, intervals.low)
    return replace(intervals, low=low)
