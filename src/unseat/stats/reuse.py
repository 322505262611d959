"""The family-wise error rate of evaluating many challengers on one holdout."""

from statistics import NormalDist

STEPS_PER_SIGMA, INTEGRATION_SIGMAS = 20, 8


def compute_false_pass_probability(challenger_count: int, level: float = 0.95) -> float:
    """Return the probability that any challenger passes, if none beats the champion.

    All models are assumed to have equal variance. The champion's sampling error is common to all
    comparisons, and is integrated out.
    """
    normal = NormalDist()
    threshold = normal.inv_cdf((1 + level) / 2) * 2**0.5
    step_count = INTEGRATION_SIGMAS * STEPS_PER_SIGMA
    errors = [step / STEPS_PER_SIGMA for step in range(-step_count, step_count + 1)]
    density_sum = sum(
        normal.pdf(error) * (1 - normal.cdf(threshold + error) ** challenger_count)
        for error in errors
    )
    return density_sum / STEPS_PER_SIGMA
