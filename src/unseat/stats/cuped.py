"""CUPED: regression adjustment of two arms by covariates from before the test."""

from dataclasses import replace

import numpy as np

from unseat.stats.outcomes import Floats
from unseat.stats.summaries import Summary
from unseat.stats.unpaired import ArmEstimate

RELATIVE_ROUNDING_ERROR = 1e-12  # a covariate that varies by less is constant
MIN_EIGENVALUE = 1e-9  # of the covariates' correlation matrix; a smaller one is collinearity
MIN_USERS_PER_COVARIATE = 10  # in both arms together, for a fit of several covariates


def adjust_arms(
    champion: Summary, challenger: Summary, pooled: Summary
) -> tuple[ArmEstimate, ArmEstimate]:
    """Return both arms' estimates at the covariate means of `pooled`, which has both arms' users.

    Constant covariates, and those that are unknown in a whole arm, are ignored. Collinear ones
    count once. The estimates are unadjusted if there are too few users for the fit, or if it is
    exact: covariates that reproduce the metric would subtract the treatment effect too.
    """
    is_known = np.isfinite(champion.values) & np.isfinite(challenger.values)
    varies = np.diag(pooled.delta_covariance) > (RELATIVE_ROUNDING_ERROR * pooled.values) ** 2
    indices = [index for index in range(1, len(is_known)) if is_known[index] and varies[index]]
    unadjusted = champion.estimate_arm(), challenger.estimate_arm()
    if not (is_known[0] and indices):
        return unadjusted
    covariance = pooled.delta_covariance[np.ix_(indices, indices)]
    slopes, rank = _fit_slopes(covariance, pooled.delta_covariance[0, indices])
    shared_variance = max(float(slopes @ covariance @ slopes), 0)
    if shared_variance >= (1 - MIN_EIGENVALUE) * pooled.delta_covariance[0, 0]:
        return unadjusted
    user_count = int(pooled.user_counts[0])
    remaining_share = variance_factor = 1.0
    if rank > 1:
        if user_count < MIN_USERS_PER_COVARIATE * rank:
            return unadjusted
        # As in ANCOVA, each further slope takes a degree of freedom and adds its own error.
        remaining_share = (user_count - 2 - rank) / (user_count - 3)
        variance_factor = (user_count - 4) / (user_count - 3 - rank) / remaining_share
    measures, coefficients = [0, *indices], np.append(1, -slopes)

    def adjust_arm(summary: Summary) -> ArmEstimate:
        residual = summary.estimate_combination(measures, coefficients)
        residual_covariances = coefficients @ summary.delta_covariance[np.ix_(measures, indices)]
        arm_share = summary.row_count / pooled.row_count
        return replace(
            residual,
            value=float(summary.values[0] - slopes @ (summary.values - pooled.values)[indices]),
            delta_variance=variance_factor * residual.delta_variance,
            jackknife_variance=variance_factor * residual.jackknife_variance,
            shared_variance=shared_variance,
            shared_covariance=arm_share * float(slopes @ residual_covariances),
            degrees_of_freedom_factor=remaining_share,
        )

    return adjust_arm(champion), adjust_arm(challenger)


def _fit_slopes(covariance: Floats, metric_covariances: Floats) -> tuple[Floats, int]:
    """Return the least-squares slopes and the rank. Standardizing makes the rank unit-free."""
    scales = np.sqrt(np.diag(covariance))
    correlation = covariance / scales / scales[:, None]
    solution, _, rank, _ = np.linalg.lstsq(correlation, metric_covariances / scales, MIN_EIGENVALUE)
    return solution / scales, int(rank)
