"""Sensitivity analysis: whether a verdict changes under assumptions that the data cannot test."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from unseat.comparison.checks import TIES_CHECK
from unseat.formatting import format_number
from unseat.inference.verdicts import decide_verdict
from unseat.results import Check, PairedResult, Status, Verdict
from unseat.stats.outcomes import ROUNDING_TOLERANCE, Floats

# The champion's and the challenger's value for each query.
type PairedValues = tuple[Floats, Floats]


class Scenario(NamedTuple):
    """The decision metric under one alternative assumption."""

    verdict: Verdict
    gap: float
    low: float
    high: float
    standard_error: float


@dataclass(frozen=True)
class SensitivityAnalysis:
    """One challenger's result on the decision metric, and its alternative scenarios."""

    result: PairedResult
    scenarios: Sequence[Scenario]
    is_asymmetric: bool = True  # False if both models are affected equally, so there is no bias

    def select_material(self, scenarios: Sequence[Scenario]) -> list[Scenario]:
        """Return the `scenarios` that shift the gap by more than one standard error.

        A smaller shift is within the sampling error that the interval already covers.
        """
        if not self.is_asymmetric:
            return []
        gap = self.result.gap
        return [s for s in scenarios if abs(s.gap - gap) > s.standard_error + ROUNDING_TOLERANCE]

    def find_reversal(self, scenarios: Sequence[Scenario]) -> Scenario | None:
        """Return the first material scenario in which the result's verdict does not hold."""
        verdict = self.result.verdict
        if verdict == Verdict.INCONCLUSIVE:  # there is no verdict to reverse
            return None
        agreeing = {verdict} if verdict == Verdict.BETTER else {Verdict.WORSE, Verdict.BELOW_MARGIN}
        return next((s for s in self.select_material(scenarios) if s.verdict not in agreeing), None)

    def build_check(
        self, name: str, observation: str, assumption: str, likely_count: int = 1
    ) -> Check:
        """Block a verdict that one of the first `likely_count` scenarios reverses materially.

        Any other change of verdict, whether borderline or at an extreme, is a warning.
        """
        verdict, model = self.result.verdict, self.result.model
        likely, gaps = self.scenarios[:likely_count], [scenario.gap for scenario in self.scenarios]
        values = {"likely_gap": gaps[0], "min_gap": min(gaps), "max_gap": max(gaps)}
        status, reason = Status.WARN, f"{observation}."
        if self.result.blocked_by:
            status = Status.PASS
        elif scenario := self.find_reversal(likely):
            status = Status.INCONCLUSIVE
            reason = (
                f"{observation}, and the verdict depends on them: {assumption}, the gap is "
                f"{format_number(scenario.gap)} and {scenario.verdict}."
            )
        elif scenario := next((s for s in likely if s.verdict != verdict), None):
            reason = (
                f"{observation}: {assumption}, "
                f"the gap is {format_number(scenario.gap)} and {scenario.verdict}."
            )
        elif any(scenario.verdict != verdict for scenario in self.scenarios):
            reason = (
                f"{observation}. The verdict holds {assumption}, but not at the extremes, "
                f"where the gap runs from {format_number(min(gaps))} to {format_number(max(gaps))}."
            )
        else:
            status, reason = Status.PASS, f"{observation}, and the verdict does not depend on them."
        return Check(name, status, reason, model, values=values)


def widen_interval(result: PairedResult, scenarios: Sequence[Scenario]) -> PairedResult:
    """Extend the interval to cover `scenarios`, so that `cost` accounts for them."""
    low = min([result.low, *(scenario.low for scenario in scenarios)])
    high = max([result.high, *(scenario.high for scenario in scenarios)])
    verdict = (
        result.verdict if result.blocked_by else decide_verdict(low, high, result.margin).verdict
    )
    return replace(result, low=low, high=high, verdict=verdict)


@dataclass(frozen=True)
class TieScenarios:
    """A shard's values under the orders of `reorder_ties`, for each model that has ties."""

    baseline_values: PairedValues
    reordered_values: Sequence[Floats | None]

    def compute_totals(self) -> int | None:
        """Count the queries whose values depend on the tie order, or return None if none do."""
        is_order_dependent = [
            values[1] != values[2] for values in self.reordered_values if values is not None
        ]
        return int(np.count_nonzero(np.any(is_order_dependent, axis=0))) or None

    def build_scenarios(self, _: int) -> list[PairedValues]:
        champion, challenger = (
            [values] * 3 if reordered is None else reordered
            for values, reordered in zip(self.baseline_values, self.reordered_values, strict=True)
        )
        return [
            (champion[0], challenger[0]),
            (champion[1], challenger[2]),
            (champion[2], challenger[1]),
        ]


def check_ties(analysis: SensitivityAnalysis, tied_query_count: int) -> Check:
    """Return the `ties` check for the scenarios of `TieScenarios`."""
    observation = f"Tied scores affect {tied_query_count:,} of the queries"
    return analysis.build_check(TIES_CHECK, observation, "with ties in the reverse order")
