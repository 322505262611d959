"""The lower bound of a Bayesian bootstrap with one pseudo-unit on which the challenger fails.

See Gaffke (2005), and Learned-Miller and Thomas (2019, arXiv:1905.06208). docs/methods.md gives
the formula. The quantile comes from a saddlepoint approximation, so nothing is resampled.
"""

from statistics import NormalDist

import numpy as np

from unseat.stats.outcomes import ROUNDING_TOLERANCE, Floats

MAX_ITERATIONS = 100
TOLERANCE = 1e-10


def compute_dirichlet_distance(
    influence: Floats, share: Floats, unit_count: int, pseudo_deviation: Floats, tail: float
) -> Floats:
    """Return, for each series, how far the `tail` quantile of the posterior lies below the gap.

    Args:
        influence: Series x units. Each unit's share of the weight times its gap's deviation from
            the overall gap.
        share: Each unit's share of the weight.
        unit_count: The number of units, which exceeds `len(share)` if units are grouped.
        pseudo_deviation: For each series, the pseudo-unit's gap minus the overall gap.
        tail: The one-sided error rate, at most 0.25.
    """
    share = np.append(share, 1 / unit_count)
    influence = np.column_stack([influence, pseudo_deviation / unit_count])
    # The quantile lies between the posterior mean and the worst unit's gap.
    min_distance = -influence.sum(axis=1) / share.sum()
    max_distance = -(influence / share).min(axis=1)
    distance: Floats = np.maximum(max_distance, 0)
    if (varies := max_distance - min_distance > ROUNDING_TOLERANCE).any():
        bracket = min_distance[varies], max_distance[varies]
        critical_value = -NormalDist().inv_cdf(tail)
        distance[varies] = _solve_distance(influence[varies], share, bracket, critical_value)
    return distance.clip(0)


def _solve_distance(
    influence: Floats, share: Floats, bracket: tuple[Floats, Floats], critical_value: float
) -> Floats:
    """Find d at which P(sum of Exp(1) * (influence + d * share) <= 0) is the normal tail.

    The probability is Barndorff-Nielsen's r*. Newton's method runs inside a shrinking bracket.
    """
    lower, upper = bracket
    scale = np.sqrt((influence**2).sum(axis=1))
    distance: Floats = np.minimum(lower + critical_value * scale, (lower + upper) / 2)
    tilt = np.zeros(len(distance))
    for _ in range(MAX_ITERATIONS):
        terms = influence + distance[:, None] * share
        tilt = _solve_saddlepoint(terms, tilt)
        denominator = 1 + tilt[:, None] * terms
        root = np.sqrt(2 * np.log(denominator).sum(axis=1))
        score = tilt * np.sqrt(((terms / denominator) ** 2).sum(axis=1))
        excess = root + np.log(score / root) / root - critical_value
        step = excess * root / (tilt * (share / denominator).sum(axis=1))
        if (done := np.abs(step) <= TOLERANCE * scale).all():
            break
        lower, upper = np.where(excess < 0, distance, lower), np.where(excess < 0, upper, distance)
        proposed = distance - step
        proposed = np.where((lower < proposed) & (proposed < upper), proposed, (lower + upper) / 2)
        distance[~done] = proposed[~done]
    return distance


def _solve_saddlepoint(terms: Floats, tilt: Floats) -> Floats:
    """Maximize sum(log(1 + tilt * terms)) for each row, by damped Newton steps from `tilt`."""
    # At the maximum no 1 + tilt * term is under 1 / n, so a start within that limit is feasible.
    tilt = np.minimum(tilt, (1 - 1 / terms.shape[1]) / -terms.min(axis=1))
    for _ in range(MAX_ITERATIONS):
        ratios = terms / (1 + tilt[:, None] * terms)
        gradient, curvature = ratios.sum(axis=1), np.einsum("ij,ij->i", ratios, ratios)
        decrement = np.abs(gradient) / np.sqrt(curvature)
        tilt = tilt + gradient / curvature / (1 + decrement)
        if decrement.max() < 1e-6:  # convergence is quadratic, so the last step reached 1e-12
            break
    return np.asarray(tilt)
