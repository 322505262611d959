"""The minimum detectable effect, and the sample size that a gap needs."""

import math
from statistics import NormalDist

from unseat.stats.outcomes import ROUNDING_TOLERANCE
from unseat.stats.student import compute_t_quantile

MIN_UNIT_COUNT = 10
POWER = 0.8


def compute_minimum_detectable_effect(
    error: float, unit_count: int, degrees_of_freedom: float, level: float, margin: float
) -> float | None:
    """Return the smallest true gap that is shown to exceed `margin` with 80% power."""
    if unit_count < MIN_UNIT_COUNT or error == 0:
        return None
    critical_value = compute_t_quantile((1 + level) / 2, degrees_of_freedom)
    return margin + (critical_value + compute_t_quantile(POWER, degrees_of_freedom)) * error


def compute_required_units(
    distance: float, error: float, unit_count: int, level: float, penalty: float = 0
) -> int | None:
    """Return the unit count that detects a gap `distance` from the margin with 80% power.

    `penalty` is the part of the interval's width that is proportional to 1 / `unit_count`, and not
    to its square root.
    """
    if unit_count < 2 or abs(distance) < 1e-6 * error + ROUNDING_TOLERANCE:
        return None
    width = error * (NormalDist().inv_cdf((1 + level) / 2) + NormalDist().inv_cdf(POWER))
    root = (width + math.sqrt(width**2 + 4 * abs(distance) * penalty)) / (2 * abs(distance))
    return max(math.ceil(unit_count * root**2), MIN_UNIT_COUNT)
