"""Click logs as labels: propensities, and the sensitivity of the corrected estimate."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from unseat.comparison.checks import EFFECTIVE_SAMPLE_CHECK, NEVER_SHOWN_CHECK, POSITION_BIAS_CHECK
from unseat.comparison.ranking.inputs import RankingInputs
from unseat.comparison.ranking.sensitivity import PairedValues, Scenario, SensitivityAnalysis
from unseat.comparison.result import ClickEvidence
from unseat.datasets.lists import has_click_labels
from unseat.errors import InputError
from unseat.metrics.clicks import PositionBias
from unseat.metrics.names import Metric
from unseat.metrics.ranked import Floats, Ranked
from unseat.metrics.ranking import clicks
from unseat.results import Check, Status
from unseat.stats.outcomes import dot
from unseat.tables import cells
from unseat.tables.columns import normalize_column_name
from unseat.tables.table import Field, Table

SWEEP_MULTIPLIERS = np.arange(21) / 10  # multiples of the configured exponent
# The index of the configured exponent, and the steps on each side at which the verdict must hold.
CONFIGURED_STEP, NEARBY_STEP_COUNT = 10, 2
MIN_EFFECTIVE_CLICKS = 30
# The click rates of the champion's and the challenger's never-shown results, as multiples of the
# rate of the same model's shown ones. The log has no evidence on them, so each is tried doubled.
NEVER_SHOWN_RATES = (1, 1), (1, 2), (2, 1)
NEVER_SHOWN_INDEX, SWEEP_START_INDEX = 5, 6  # indexes into the auxiliary metrics
# A bare `rank` is not among these: beside judgments, it is usually a first-stage ranker's.
POSITION_COLUMN = re.compile(
    r"(?!pagerank)(display|shown|served|logged|impression|result|serp|list|page|item|click)[a-z]*"
    r"(position|pos|slot|rank)|slot|position(shown|inlist|onpage)"
)


def apply_bias_correction(
    metrics: Sequence[Metric], bias: PositionBias | None
) -> tuple[list[Metric], ClickBiasAnalysis | None]:
    """Apply `bias` to each `clicks` metric. Also return its analysis if it is the first metric."""
    if bias is None:
        return list(metrics), None
    corrected = [
        replace(metric, function=bias.estimate_clicks) if metric.definition is clicks else metric
        for metric in metrics
    ]
    analysis = ClickBiasAnalysis(bias, metrics[0].k) if metrics[0].definition is clicks else None
    return corrected, analysis


def check_position_bias(inputs: RankingInputs, metric: Metric) -> list[Check]:
    """Block a metric that takes clicks as labels without a correction for position."""
    labels = inputs.labels
    score_columns = [labels.resolve_column(model.column) for model in inputs.models if model.column]
    is_click_log = (
        has_click_labels(labels)
        or _has_position_column(labels, score_columns)
        or metric.definition is clicks
    )
    if inputs.bias is None and is_click_log:
        reason = (
            f"{labels.name} is a click log, and clicks favour whatever was on top. State how much "
            "with --position-bias; 0 means not at all."
        )
    elif inputs.bias and inputs.bias.power and metric.definition is not clicks:
        reason = f"{metric.name} is not corrected for position bias. Use clicks@{metric.k or 10}."
    else:
        return []
    return [Check(POSITION_BIAS_CHECK, Status.INCONCLUSIVE, reason, metric=metric.name)]


def _has_position_column(labels: Table, score_columns: Collection[str | None]) -> bool:
    """Return whether a column outside `score_columns` is named like an impression position."""
    return labels.has_column("position") or any(
        POSITION_COLUMN.fullmatch(normalize_column_name(column))
        for column in labels.list_scalar_columns()
        if column not in score_columns
    )


def read_propensities(table: Table) -> Floats:
    """Read one propensity per position, scaled so that the maximum is 1."""

    def parse_positive(column: pl.Series) -> pl.Series:
        values = cells.parse_finite_numbers(column)
        cells.reject_cells(column, values <= 0, "is {}. It must be above 0.")
        return values

    name = "examination" if table.has_column("examination") else "propensity"
    fields = {
        "position": Field("position", cells.parse_finite_numbers),
        name: Field(name, parse_positive),
    }
    rows = pl.concat(table.read_chunks(fields)).sort("position")
    if (rows["position"] != np.arange(1, rows.height + 1)).any():
        raise InputError(f"{table.name} must have one row for each position from 1, with no gaps.")
    if rows[name][-1] > 2 * rows[name][0]:
        raise InputError(
            f"{table.name} increases with position. Pass propensities, not their inverses."
        )
    return (rows[name] / rows[name].max()).to_numpy()


@dataclass(frozen=True)
class ClickBiasAnalysis:
    """The configured position bias, and the cutoff `k` of the metric that it corrects."""

    bias: PositionBias
    k: int | None

    @property
    def powers(self) -> Floats:
        return (SWEEP_MULTIPLIERS * (self.bias.power or 1)).round(9)

    def build_auxiliary_metrics(self) -> list[Metric]:
        """Return per-list metrics: five for `ClickSums`, never-shown examination, and the sweep."""
        bias = self.bias

        def select_shown(ranked: Ranked) -> Ranked:
            assert ranked.position is not None
            return ranked.where(ranked.position > 0)

        def sum_shown_examination(ranked: Ranked) -> Any:
            shown = select_shown(ranked)
            return shown.sum(bias.compute_examination(shown.rank))

        def sum_never_shown_examination(ranked: Ranked) -> Any:
            examination = bias.compute_examination(np.arange(ranked.depth.max()) + 1)
            total = np.append(0, examination.cumsum())[ranked.depth]
            return np.maximum(total - sum_shown_examination(ranked), 0)

        functions: list[Callable[[Ranked], Any]] = [
            lambda ranked: ranked.relevant().count,
            lambda ranked: (weighted := bias.weight_clicks(ranked)).sum(weighted.label**2),
            lambda ranked: ranked.depth,
            lambda ranked: select_shown(ranked).count,
            sum_shown_examination,
            sum_never_shown_examination,
            *(replace(bias, power=power).estimate_clicks for power in self.powers),
        ]
        return [Metric("clicks", function, self.k) for function in functions]

    @property
    def configured_step(self) -> int:
        return CONFIGURED_STEP if self.bias.power else 0

    def select_likely(self, scenarios: Sequence[Scenario]) -> list[Scenario]:
        """Return the scenarios in which a verdict must hold: nearby bias, never-shown results."""
        return [*self._select_nearby(scenarios), *scenarios[len(SWEEP_MULTIPLIERS) :]]

    def _select_nearby(self, scenarios: Sequence[Scenario]) -> Sequence[Scenario]:
        step = self.configured_step
        return scenarios[step - NEARBY_STEP_COUNT : step + NEARBY_STEP_COUNT + 1] if step else []

    def build_checks(
        self, analysis: SensitivityAnalysis, champion_sums: ClickSums, challenger_sums: ClickSums
    ) -> tuple[list[Check], ClickEvidence]:
        """Return the checks and evidence for the totals and scenarios of `ClickScenarios`."""
        model, sweep = analysis.result.model, analysis.scenarios[: len(SWEEP_MULTIPLIERS)]
        evidence = ClickEvidence(
            model,
            challenger_sums.effective_sample_size,
            challenger_sums.never_shown_share,
            *self._find_stable_powers(sweep),
            sweep=tuple(
                {"power": power, "gap": scenario.gap, "verdict": scenario.verdict}
                for power, scenario in zip(self.powers.tolist(), sweep, strict=True)
            ),
        )
        checks = [
            self._check_sweep(analysis, evidence),
            _check_effective_sample(model, champion_sums, challenger_sums),
            _check_never_shown(analysis, champion_sums, challenger_sums),
        ]
        return checks, evidence

    def _find_stable_powers(self, sweep: Sequence[Scenario]) -> tuple[float, float]:
        """Return the range of powers around the configured one that give the same verdict."""
        first = last = self.configured_step
        verdict = sweep[first].verdict
        while first and sweep[first - 1].verdict == verdict:
            first -= 1
        while last + 1 < len(sweep) and sweep[last + 1].verdict == verdict:
            last += 1
        return float(self.powers[first]), float(self.powers[last])

    def _check_sweep(self, analysis: SensitivityAnalysis, evidence: ClickEvidence) -> Check:
        nearby, status = self._select_nearby(analysis.scenarios), Status.PASS
        if analysis.find_reversal(nearby):
            status = Status.INCONCLUSIVE
        elif len({scenario.verdict for scenario in nearby}) > 1:
            status = Status.WARN
        subject = "exponents" if self.bias.propensities is None else "the propensities to powers"
        reason = (
            f"The verdict holds for {subject} from {evidence.holds_from:g} to "
            f"{evidence.holds_to:g}, of 0 to {self.powers[-1]:g} that were tried; "
            f"{self.bias.power:g} was stated."
        )
        return Check(POSITION_BIAS_CHECK, status, reason, evidence.model, analysis.result.metric)


def _check_effective_sample(model: str, champion: ClickSums, challenger: ClickSums) -> Check:
    size = min(champion.effective_sample_size, challenger.effective_sample_size)
    status = Status.PASS if size >= MIN_EFFECTIVE_CLICKS else Status.INCONCLUSIVE
    reason = (
        f"The {challenger.clicks:,.0f} clicks in the top results of {model} have an effective "
        f"sample size of {challenger.effective_sample_size:,.0f}, "
        f"and the champion's of {champion.effective_sample_size:,.0f}."
    )
    values = {"effective_sample_size": size}
    return Check(EFFECTIVE_SAMPLE_CHECK, status, reason, model, values=values)


def _check_never_shown(
    analysis: SensitivityAnalysis, champion: ClickSums, challenger: ClickSums
) -> Check:
    observation = (
        f"Of the top results of {analysis.result.model}, {challenger.never_shown_share:.1%} were "
        f"never shown, and of the champion's {champion.never_shown_share:.1%}"
    )
    assumption = "if they are clicked once or twice as often as those that were"
    imputed = replace(analysis, scenarios=analysis.scenarios[len(SWEEP_MULTIPLIERS) :])
    return imputed.build_check(NEVER_SHOWN_CHECK, observation, assumption, len(NEVER_SHOWN_RATES))


class ClickSums(NamedTuple):
    """One model's auxiliary metrics, summed over lists."""

    clicks: float
    squared_weights: float  # summed over the clicks
    result_count: float
    shown_count: float
    shown_examination: float  # total examination probability of its results that the log shows
    corrected_clicks: float  # clicks weighted by the configured bias

    @property
    def effective_sample_size(self) -> float:
        """Kish's effective number of clicks."""
        return self.corrected_clicks**2 / self.squared_weights if self.squared_weights else 0.0

    @property
    def never_shown_share(self) -> float:
        return 1 - self.shown_count / (self.result_count or 1)


@dataclass(frozen=True)
class ClickScenarios:
    """One shard's auxiliary metric values for the champion and a challenger."""

    models: PairedValues
    weight: Floats
    configured_step: int

    def compute_totals(self) -> tuple[ClickSums, ...]:
        weighted_rows = (2, 3, 4, SWEEP_START_INDEX + self.configured_step)
        return tuple(
            ClickSums(
                float(values[0].sum()),
                dot(values[1], self.weight**2),
                *(dot(values[row], self.weight) for row in weighted_rows),
            )
            for values in self.models
        )

    def build_scenarios(self, totals: tuple[ClickSums, ...]) -> list[PairedValues]:
        """Return the sweep, and then the clicks under each of NEVER_SHOWN_RATES."""
        series = []
        rates_by_model = np.transpose(NEVER_SHOWN_RATES)
        for rows, sums, rates in zip(self.models, totals, rates_by_model, strict=True):
            examination, sweep = rows[NEVER_SHOWN_INDEX], rows[SWEEP_START_INDEX:]
            imputed = examination * sums.corrected_clicks / (sums.shown_examination or 1)
            series.append([*sweep, *(sweep[self.configured_step] + r * imputed for r in rates)])
        return list(zip(*series, strict=True))
