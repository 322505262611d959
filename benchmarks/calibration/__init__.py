"""The false positive rate and power of each kind of verdict."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

GAIN_IN_STANDARD_ERRORS = 2.8  # an ideal test has 80% power at this effect size


class Trial(NamedTuple):
    estimate: float
    unseat_verdict: bool
    naive_verdict: bool


class Case(NamedTuple):
    title: str
    naive_method: str
    trial: Callable[[np.random.Generator, float], Trial]  # given the true gain
    trials: int = 4_000


def run_trials(case, gain, trials):
    rng = np.random.default_rng(0)
    return np.array([case.trial(rng, gain) for _ in range(trials)], float).T


def measure_false_wins(case, trials):
    """Return the false positive rates of unseat and of the naive method."""
    return run_trials(case, 0.0, trials)[1:].mean(axis=1)


def measure_rates(case):
    """Return both methods' false wins, and then their power."""
    estimates, *null_verdicts = run_trials(case, 0.0, case.trials)
    gain = GAIN_IN_STANDARD_ERRORS * estimates.std()
    power = run_trials(case, gain, case.trials // 4)[1:].mean(axis=1)
    return np.mean(null_verdicts, axis=1), power
