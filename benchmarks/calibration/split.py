"""The verdicts of `split` and `monitor`, on heavy-tailed users."""

from functools import partial

import numpy as np

from calibration import Case, Trial
from unseat.abtest import arms
from unseat.execution.embedded import EmbeddedEngine
from unseat.stats.measures import RequestValues, UserSample, UserSums

USERS, LOOKS, Z = 10_000, 28, 1.96


def compare_arms(metric_spec, measure, arm, planned=None):
    users = EmbeddedEngine().parallelize([UserSample(arm, {metric_spec.name: [measure]})])
    return arms.ArmComparison(["a", "b"], users, [metric_spec], 0.95, planned).compute_results([])[
        0
    ]


def compute_binomial_z(total, weight, arm):
    """Return the z of a test that treats views as independent Bernoulli trials."""
    views = np.bincount(arm, weight, 2)
    rates = np.bincount(arm, total, 2) / views
    return (rates[1] - rates[0]) / np.sqrt((rates * (1 - rates) / views).sum())


def compute_welch_z(values, arm):
    old, new = values[~arm], values[arm]
    return (new.mean() - old.mean()) / np.sqrt(sum(x.var(ddof=1) / len(x) for x in (old, new)))


def simulate_ctr(fraction, rng, gain):
    arm, views = rng.random(USERS) < fraction, np.ceil(rng.lognormal(1, 1.3, USERS))
    total = rng.binomial(views.astype(int), (rng.beta(1, 9, USERS) + gain * arm).clip(0, 1)) * 1.0
    result = compare_arms(
        arms.MetricSpec("ctr", True, checks_numerator=True), UserSums(total, views), arm
    )
    return Trial(result.gap, result.verdict == "better", compute_binomial_z(total, views, arm) > Z)


def simulate_revenue(fraction, rng, gain):
    arm, order = rng.random(USERS) < fraction, rng.lognormal(3, 1, USERS)
    total = (rng.random(USERS) < 0.03 + arm * gain / np.exp(3.5)) * order
    result = compare_arms(arms.MetricSpec("revenue", False), UserSums(total, np.ones(USERS)), arm)
    return Trial(result.gap, result.verdict == "better", compute_welch_z(total, arm) > Z)


def simulate_latency(rng, gain, users=2_500):
    arm = rng.random(users) < 0.5
    user = np.repeat(np.arange(users), np.ceil(rng.lognormal(1, 1, users)).astype(int))
    values = (
        rng.lognormal(4, 0.5, users)[user] * rng.lognormal(0, 0.5, len(user)) - gain * arm[user]
    )
    result = compare_arms(
        arms.MetricSpec("p95", True, 0.95, "lower"),
        RequestValues.from_values(values, user, users),
        arm,
    )
    slow = values > np.quantile(values, 0.95)
    return Trial(
        result.gap,
        result.verdict == "better",
        compute_binomial_z(slow, np.ones(len(user)), arm[user]) < -Z,
    )


def simulate_daily_looks(metric, fraction, rng, gain, users=3_000):
    """Simulate users who arrive and return. The verdict is `worse` at any daily look."""
    arm, arrival_day = rng.random(users) < fraction, rng.integers(LOOKS, size=users)
    activity, rate = rng.lognormal(-1, 1.3, users), rng.beta(1, 9, users)
    rate = rate * (1 - arm * min(gain / (0.1 if metric == "ctr" else 2.2), 1))
    (total, views), unseat_alarm, naive = np.zeros((2, users)), False, False
    for day in range(LOOKS):
        today = (rng.poisson(activity) + (arrival_day == day)) * (arrival_day <= day)
        gained = rng.binomial(today, rate if metric == "ctr" else rate / 20)
        views = views + today
        total = total + gained * (1 if metric == "ctr" else rng.lognormal(3, 1, users))
        weight = views if metric == "ctr" else (views > 0) * 1.0
        metric_spec, measure = arms.MetricSpec(metric, metric == "ctr"), UserSums(total, weight)
        result = compare_arms(metric_spec, measure, arm, users)
        unseat_alarm |= result.verdict == "worse"
        naive = naive or compare_arms(metric_spec, measure, arm).high < 0
    return Trial(result.gap, unseat_alarm, naive)


SHARES = {"50/50": 0.5, "90/10": 0.1, "10/90": 0.9}
CASES = [
    *(
        Case(f"clustered: CTR, {n}", "binomial test", partial(simulate_ctr, f))
        for n, f in SHARES.items()
    ),
    *(
        Case(f"sparse: revenue, {n}", "Welch's test", partial(simulate_revenue, f))
        for n, f in SHARES.items()
    ),
    Case("skewed: p95 latency", "test on requests", simulate_latency),
    *(
        Case(
            f"harm to {m} at any of 28 looks",
            "a fixed interval each",
            partial(simulate_daily_looks, m, 0.5),
            600,
        )
        for m in ("ctr", "revenue")
    ),
]
