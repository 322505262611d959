"""Quantiles and tail probabilities of Student's t."""

import math
from functools import lru_cache
from statistics import NormalDist

lazy from scipy import special

MIN_ASYMPTOTIC_DEGREES = 2_000  # from here on, the series below is accurate to nine digits


@lru_cache(maxsize=4096)
def compute_t_quantile(probability: float, degrees_of_freedom: float) -> float:
    """Return the quantile of Student's t at `probability`."""
    if degrees_of_freedom < MIN_ASYMPTOTIC_DEGREES:
        return float(special.stdtrit(degrees_of_freedom, probability))
    # Fisher's expansion about the normal avoids importing SciPy, which takes 0.17 seconds.
    z = NormalDist().inv_cdf(probability)
    first = (z**3 + z) / 4
    second = (5 * z**5 + 16 * z**3 + 3 * z) / 96
    third = (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384
    correction = first + (second + third / degrees_of_freedom) / degrees_of_freedom
    return z + correction / degrees_of_freedom


def compute_p_value(estimate: float, standard_error: float, degrees_of_freedom: float) -> float:
    """Return the two-sided p-value of a t-test against 0."""
    if not standard_error:
        return float(estimate == 0)
    statistic = abs(estimate) / standard_error
    if degrees_of_freedom < MIN_ASYMPTOTIC_DEGREES:
        return 2 * float(special.stdtr(degrees_of_freedom, -statistic))
    # The leading term of Hill's normalizing transformation, which also avoids importing SciPy.
    squared = (degrees_of_freedom - 0.5) * math.log1p(statistic**2 / degrees_of_freedom)
    return math.erfc(math.sqrt(squared / 2))
