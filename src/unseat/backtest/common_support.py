"""Common support for a champion given as a file, whose lists may be missing or truncated."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from unseat.backtest.model_requests import ResponseCounts
from unseat.backtest.outcomes import HitScorer
from unseat.inference.common_support import compute_support_outcomes, select_robustness_checks
from unseat.metrics.names import Metric
from unseat.stats.inference_config import RobustnessReasons
from unseat.stats.outcomes import Outcomes

TRUNCATION_COUNT_RATIO = 10


def find_truncation_depths(champion: ResponseCounts) -> list[int]:
    """Return the lengths at which the champion's lists were truncated, in ascending order.

    Untruncated lists get gradually rarer with length. At a truncation depth they outnumber the
    lists that are one shorter, or are TRUNCATION_COUNT_RATIO times those that are one longer. The
    maximum length always qualifies.
    """
    counts = champion.depths
    return [
        depth
        for depth in sorted(counts)
        if counts[depth] > TRUNCATION_COUNT_RATIO * counts.get(depth + 1, 0)
        or (depth > 1 and counts[depth] > counts.get(depth - 1, 0))
    ]


def select_file_robustness_checks(
    names: Sequence[str],
    counts: Sequence[ResponseCounts],
    keystroke_count: int,
    metrics: Sequence[Metric],
) -> RobustnessReasons:
    """Return the comparisons that must also hold at the champion's coverage or list depth."""
    depth = min(find_truncation_depths(counts[0]), default=0)
    hint = "(--missing zero says that it had no more to suggest)."
    coverage_reason = (
        f"{names[0]} has nothing for some requests, and a win must hold without them too {hint}"
    )
    depth_reason = (
        f"Lists of {names[0]} stop at depth {depth}, and a win must hold there too {hint}"
    )
    depth_reasons = {
        (name, metric.name): depth_reason
        if min(max(model_counts.depths, default=0), metric.k or 0) > depth
        else None
        for name, model_counts in zip(names[1:], counts[1:], strict=True)
        for metric in metrics
    }
    has_unanswered = counts[0].answered_count < keystroke_count
    return select_robustness_checks(coverage_reason if has_unanswered else None, depth_reasons)


def compute_file_support_outcomes(
    robustness_checks: RobustnessReasons,
    scorer: HitScorer,
    truncation_depths: Sequence[int],
    keystroke_mask: NDArray[np.bool_] | None,
) -> dict[str, Outcomes]:
    """Return the outcomes of `keystroke_mask` on the common support of each robustness check."""
    if not robustness_checks:
        return {}
    sizes = scorer.models[0].list_sizes[scorer.keystrokes.prefix]
    depths = np.where(np.isin(sizes, truncation_depths), sizes, max(truncation_depths, default=0))

    def score_support(mask: NDArray[np.bool_], *, truncate: bool) -> Outcomes:
        mask = mask if keystroke_mask is None else mask & keystroke_mask
        return scorer.compute_outcomes(mask, depths if truncate else None)

    return compute_support_outcomes(robustness_checks, sizes, score_support)
