"""Robustness on common support: the requests that the champion answered, at its list depth.

A champion's missing or truncated lists may be a defect of its export. A win must therefore also
hold without the requests that it did not answer (`coverage`), and with every list truncated to its
depth (`depth`).
"""

from collections.abc import Mapping
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from unseat.inference.checks import COVERAGE_CHECK, DEPTH_CHECK
from unseat.stats.inference_config import RobustnessReasons
from unseat.stats.outcomes import Outcomes


class SupportScorer(Protocol):
    """Scores the requests in `mask`, with lists truncated to the champion's depth if `truncate`."""

    def __call__(self, mask: NDArray[np.bool_], *, truncate: bool) -> Outcomes: ...


def select_robustness_checks(
    coverage_reason: str | None, depth_reasons: Mapping[tuple[str, str], str | None]
) -> RobustnessReasons:
    """Return the reasons of the checks that apply.

    Args:
        coverage_reason: None if the champion answered every request.
        depth_reasons: For every (challenger, metric), None if no list is deeper than the
            champion's within the metric's cutoff.
    """
    reasons = {
        COVERAGE_CHECK: dict.fromkeys(depth_reasons, coverage_reason) if coverage_reason else {},
        DEPTH_CHECK: {pair: reason for pair, reason in depth_reasons.items() if reason},
    }
    return {name: by_pair for name, by_pair in reasons.items() if by_pair}


def compute_support_outcomes(
    reasons: RobustnessReasons, champion_depths: NDArray[np.integer], score: SupportScorer
) -> dict[str, Outcomes]:
    """Return the outcomes under each check in `reasons`. An unanswered request has depth 0."""
    return {name: score(champion_depths > 0, truncate=name == DEPTH_CHECK) for name in reasons}
