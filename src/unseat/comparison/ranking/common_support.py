"""Robustness checks for models that differ in answered queries or list depth."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from unseat.comparison.config import Missing
from unseat.comparison.ranking.scoring import ModelScores
from unseat.comparison.result import Coverage
from unseat.datasets.lists import ResultSource
from unseat.errors import IdSummary, InputError
from unseat.inference.checks import COVERAGE_CHECK, DEPTH_CHECK
from unseat.inference.common_support import compute_support_outcomes, select_robustness_checks
from unseat.inference.paired import InferenceResult
from unseat.metrics.names import Metric
from unseat.parameters import Parameter
from unseat.results import Check, Status
from unseat.stats.inference_config import RobustnessReasons
from unseat.stats.outcomes import Outcomes


class AnswerCounts(NamedTuple):
    """One model's list depths and unanswered queries in a shard."""

    depths: dict[int, int]  # list count by depth
    missing: IdSummary

    @classmethod
    def from_scores(cls, scored: ModelScores, ids: pl.Series) -> AnswerCounts:
        counts = np.bincount(scored.depth)
        depths = {int(depth): int(counts[depth]) for depth in np.flatnonzero(counts) if depth}
        return cls(depths, IdSummary.from_ids(ids.filter(scored.depth == 0)))


def compute_coverage(
    results: ResultSource,
    answers: AnswerCounts,
    outside: IdSummary,
    holdout_name: str,
    missing_policy: Missing | None,
) -> Coverage:
    """Summarize `answers`. Raise if none, or under half without a `missing_policy`."""
    depths = sorted(answers.depths)
    answered, missing = sum(answers.depths.values()), answers.missing
    if not answered or (answered < missing.count and missing_policy is None):
        outside_clause = f"; it has {outside}" if outside else ""
        zero_fix = t"If those queries had no results, pass {Parameter('missing', 'zero')}."
        fix = zero_fix if answered else "Ids must match as text."
        raise InputError(
            t"{results.description} answers {answered:,} of the {answered + missing.count:,} "
            t"queries in {holdout_name} (missing: {missing!s}{outside_clause}). "
            t"It may have been scored on another holdout. {fix}"
        )
    cumulative_counts = np.cumsum([answers.depths[depth] for depth in depths])
    median_indexes = cumulative_counts.searchsorted([(answered - 1) // 2, answered // 2], "right")
    return Coverage(
        model=results.model,
        answered=answered,
        unanswered=missing.count,
        outside=outside.count,
        min_depth=depths[0],
        median_depth=float(np.take(depths, median_indexes).mean()),
        max_depth=depths[-1],
    )


def count_shorter_lists(
    models: Sequence[ModelScores], metrics: Sequence[Metric]
) -> NDArray[np.int64]:
    """Return challengers x metrics: the queries where the champion's list ends first, within k."""
    champion, *challengers = (model.depth for model in models)
    shorter = (champion[(champion > 0) & (champion < depth)] for depth in challengers)
    return np.array([[np.count_nonzero(s < (m.k or np.inf)) for m in metrics] for s in shorter])


def describe_robustness_checks(
    models: Sequence[Coverage], metrics: Sequence[Metric], shorter_counts: NDArray[np.int64]
) -> RobustnessReasons:
    """Return the reason for each robustness check that applies, by challenger and metric."""
    champion, *challengers = models
    coverage_reason = (
        f"{champion.model} left {champion.unanswered:,} of the queries unanswered, and a win "
        "must hold without them too (--missing zero says that they had no results)."
    )
    depth_reasons = {
        (model.model, metric.name): _describe_depth_gap(champion, model, count) if count else None
        for model, counts in zip(challengers, shorter_counts.tolist(), strict=True)
        for metric, count in zip(metrics, counts, strict=True)
    }
    return select_robustness_checks(coverage_reason if champion.unanswered else None, depth_reasons)


def _describe_depth_gap(champion: Coverage, challenger: Coverage, query_count: int) -> str:
    return (
        f"For {query_count:,} of the queries the list of {champion.model} is shorter than that of "
        f"{challenger.model} (median depth {champion.median_depth:,.0f} against "
        f"{challenger.median_depth:,.0f}), so a win must hold with each list cut to the champion's "
        "length too (--missing zero says that it had no more results)."
    )


def restrict_to_common_support(
    robustness_reasons: RobustnessReasons,
    outcomes: Outcomes,
    rows: NDArray[np.intp],
    scored: Sequence[ModelScores],
) -> dict[str, Outcomes]:
    """Return a shard's outcomes under each check in `robustness_reasons`."""

    def score_support(mask: NDArray[np.bool_], *, truncate: bool) -> Outcomes:
        restricted = replace(outcomes, weight=outcomes.weight * mask[rows])
        if not truncate:
            return restricted
        truncated = [
            values
            if model.truncated_values is None
            else model.truncated_values[: len(values)].take(rows, axis=1)
            for model, values in zip(scored, outcomes.values, strict=True)
        ]
        return replace(restricted, values=np.array(truncated))

    return compute_support_outcomes(robustness_reasons, scored[0].depth, score_support)


def check_common_support(
    models: Sequence[Coverage],
    query_count: int,
    robustness_reasons: RobustnessReasons,
    evaluation: InferenceResult,
) -> list[Check]:
    """Return each challenger's `coverage` and `depth` checks on the decision metric."""
    champion, *challengers = models
    checks = []
    for model, result in zip(challengers, evaluation.results, strict=False):
        holdout_size = model.answered + model.unanswered
        dropped_count = holdout_size - query_count
        missing_clause = f"{dropped_count:,} were dropped" if dropped_count else "the rest score 0"
        reasons = {
            COVERAGE_CHECK: (
                f"Of {holdout_size:,} queries {champion.model} answered {champion.answered:,} and "
                f"{model.model} {model.answered:,}"
                + (f"; {missing_clause}." if champion.unanswered or model.unanswered else ".")
            ),
            DEPTH_CHECK: (
                f"Lists hold {_format_depths(champion)} items for {champion.model} and "
                f"{_format_depths(model)} for {model.model}."
            ),
        }
        for name, reason in reasons.items():
            if name in result.blocked_by:
                cause = robustness_reasons[name][model.model, result.metric]
                checks.append(Check(name, Status.INCONCLUSIVE, cause, model.model, result.metric))
            else:
                checks.append(Check(name, Status.PASS, reason, model.model))
    return checks


def _format_depths(model: Coverage) -> str:
    if model.min_depth == model.max_depth:
        return f"{model.max_depth:,}"
    return f"{model.min_depth:,} to {model.max_depth:,} (median {model.median_depth:,.0f})"
