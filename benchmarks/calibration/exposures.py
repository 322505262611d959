"""A/A tests with staggered exposure and a trend over time. All data is simulated.

Usage, in benchmarks/: python -m calibration exposures
"""

import numpy as np
import polars as pl

import unseat

DAY, START = 86_400, 1_772_323_200
DAY_COUNT, PRE_PERIOD_DAYS = 21, 7
ARMS, SIGNALS = pl.Series(["control", "treatment"]), pl.Series(["view", "click"])


def simulate_experiment(rng, user_count, lift, fraction=0.5):
    """Return events and exposures. CTR doubles over the log, and so late users differ.

    From the second week, half of the visits reach the test, and each logs an exposure.
    """
    visitor = np.arange(user_count).repeat(rng.poisson(rng.lognormal(1.2, 0.7, user_count)))
    visit_time = rng.integers(DAY_COUNT * DAY, size=len(visitor))
    is_exposure = (visit_time >= PRE_PERIOD_DAYS * DAY) & (rng.random(len(visitor)) < 0.5)
    exposed_at = np.full(user_count, np.inf)
    np.minimum.at(exposed_at, visitor[is_exposure], visit_time[is_exposure])
    treated = (rng.random(user_count) < fraction).astype(int)

    visit = np.arange(len(visitor)).repeat(1 + rng.poisson(2, len(visitor)))
    user, time = visitor[visit], visit_time[visit] + rng.integers(180, size=len(visit))
    rate = rng.beta(2, 12, user_count)[user] * (1 + time / (DAY_COUNT * DAY))
    is_click = rng.random(len(user)) < rate * (
        1 + lift * treated[user] * (time >= exposed_at[user])
    )
    events = {
        "user_id": np.concatenate([user, user[is_click]]),
        "timestamp": START + np.concatenate([time, time[is_click]]),
        "signal": SIGNALS.gather(np.repeat([0, 1], [len(user), is_click.sum()])),
    }
    exposures = {
        "user_id": visitor[is_exposure],
        "timestamp": START + visit_time[is_exposure],
        "arm": ARMS.gather(treated[visitor[is_exposure]]),
    }
    return pl.DataFrame(events), pl.DataFrame(exposures)


def run_trial(rng, fraction, **options):
    """Return whether ctr wins, whether clicks per user win, and whether a check is violated."""
    events, exposures = simulate_experiment(rng, 1_000, 0, fraction)
    report = unseat.split(
        events,
        exposures=exposures,
        metrics=["ctr", "click"],
        fraction=fraction,
        progress=False,
        **options,
    )
    wins = [result.verdict == "better" for result in report.results]
    return *wins, any(check.is_violated for check in report.checks)


CASES = {
    "50% treated": {"fraction": 0.5},
    "50% treated, `--pre-period`": {"fraction": 0.5, "pre_period": True},
    "20% treated, `--pre-period`, `--from` in mid-test": {
        "fraction": 0.2,
        "pre_period": True,
        "start": START + 12 * DAY,
    },
}


def main(trials=400):
    print("| A/A with staggered exposure | Trials | False wins: ctr | Clicks | A check blocks |")
    print("|---|--:|--:|--:|--:|")
    rng, outcomes = np.random.default_rng(0), {}
    for title, options in CASES.items():
        outcomes[title] = [run_trial(rng, **options) for _ in range(trials)]
    outcomes["all"] = np.concatenate(list(outcomes.values()))
    for title, rows in outcomes.items():
        rates = " | ".join(f"{rate:.1%}" for rate in np.mean(rows, axis=0))
        print(f"| {title} | {len(rows):,} | {rates} |")
