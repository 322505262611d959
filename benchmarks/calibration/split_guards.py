"""The guards of `split`: false wins on defective data, and withheld wins on clean data."""

from functools import partial

import numpy as np
import polars as pl

import unseat
from calibration import GAIN_IN_STANDARD_ERRORS

USER_COUNT, DAY, START = 4_000, 86_400, 1_772_323_200
ARMS = pl.Series(["control", "treatment"])


def draw_arms(rng, fraction=0.5, count=USER_COUNT):
    return (rng.random(count) < fraction).astype(int)


def draw_clicks(rng, treated, lift, sigma=1.3):
    """Return each user's views and clicks."""
    views = np.ceil(rng.lognormal(1, sigma, len(treated))).astype(int)
    rates = rng.beta(1, 9, len(treated)) * (1 + lift * treated)
    return views, rng.binomial(views, rates.clip(0, 1))


def make_click_table(rng, lift, fraction=0.5, sigma=1.3):
    treated = draw_arms(rng, fraction)
    views, clicks = draw_clicks(rng, treated, lift, sigma)
    return pl.DataFrame({"arm": ARMS.gather(treated), "view": views, "click": clicks})


def make_revenue_table(rng, lift, buyer_share=0.05, sigma=1.0, raises_price=False):
    treated = draw_arms(rng, count=3 * USER_COUNT)
    factor = 1 + lift * treated
    buys = rng.random(len(treated)) < buyer_share * (1 if raises_price else factor)
    prices = rng.lognormal(3, sigma, len(treated)) * (factor if raises_price else 1)
    return pl.DataFrame({"arm": ARMS.gather(treated), "revenue": buys * prices})


def make_log(rng, treated, views, clicks, resolution=1):
    """Return 14 days of events, with times in whole multiples of `resolution` seconds."""
    users = np.arange(len(treated))
    user = np.concatenate([users.repeat(views), users.repeat(clicks)])
    columns = {
        "user_id": user,
        "timestamp": START + rng.integers(14 * DAY // resolution, size=len(user)) * resolution,
        "signal": pl.Series(["view", "click"]).gather(np.repeat([0, 1], [sum(views), sum(clicks)])),
        "arm": ARMS.gather(treated[user]),
    }
    return pl.DataFrame(columns)


def make_click_log(rng, lift, resolution=1):
    treated = draw_arms(rng)
    return make_log(rng, treated, *draw_clicks(rng, treated, lift, 1.0), resolution)


def make_latency_log(rng, lift):
    log = make_click_log(rng, 0)
    user_speed = rng.lognormal(4, 0.5, USER_COUNT)[log["user_id"]]
    factor = 1 - lift * (log["arm"] == "treatment").to_numpy()
    return log.with_columns(latency_ms=user_speed * rng.lognormal(0, 0.5, log.height) * factor)


def make_unexposed_log(rng, lift, share, click_factor):
    """A `share` of the visitors never reach the test, and click `click_factor` times as much."""
    treated, is_exposed = draw_arms(rng), rng.random(USER_COUNT) >= share
    views, clicks = draw_clicks(rng, treated * is_exposed, lift, 1.0)
    log = make_log(rng, treated, views, np.where(is_exposed, clicks, clicks * click_factor))
    return log.with_columns(pl.when(pl.Series(is_exposed[log["user_id"]])).then("arm"))


def make_crash_log(rng, unexposed_share=0.0):
    """The challenger crashes for 3% of its users, who get no arm and would not have clicked."""
    treated = draw_arms(rng, count=2 * USER_COUNT)
    draws = rng.random(len(treated))
    is_unexposed = rng.random(len(treated)) < unexposed_share
    has_arm = ~(is_unexposed | (treated & (draws < 0.03)).astype(bool))
    log = make_log(rng, treated, np.ones(len(treated), int), (draws > 0.1) & ~is_unexposed)
    return log.with_columns(pl.when(pl.Series(has_arm[log["user_id"]])).then("arm"))


def make_visitor_table(rng):
    visitor = np.arange(1_000).repeat(5)
    revenue = rng.normal(10, 1, 1_000)[visitor] + rng.normal(0, 1.2, len(visitor))
    arm = ARMS.gather(draw_arms(rng, count=1_000)[visitor])
    return pl.DataFrame({"visitor_id": visitor, "arm": arm, "revenue": revenue})


def make_bot_table(rng):
    bots = pl.DataFrame({"arm": ["treatment"] * 15, "view": 500, "click": 200})
    return pl.concat([make_click_table(rng, 0), bots], how="vertical_relaxed")


def make_reloaded_log(rng):
    log = make_click_log(rng, 0)
    early = pl.col("timestamp") < START + 2 * DAY
    return pl.concat([log, log.filter(early, arm="treatment", signal="click")])


def make_cuped_table(rng):
    """The covariate's correlation is 0.99, and the true lift is 30%."""
    treated = draw_arms(rng, count=2_000)
    before = rng.normal(10, 5, len(treated))
    revenue = before + rng.normal(0, 0.71, len(treated)) + 3 * treated
    return pl.DataFrame({"arm": ARMS.gather(treated), "before": before, "revenue": revenue})


CLEAN_CASES = {
    "CTR, table": (make_click_table, "ctr"),
    "CTR, table, 90/10": (partial(make_click_table, fraction=0.1), "ctr", {"fraction": 0.1}),
    "CTR, table, very uneven users": (partial(make_click_table, sigma=2), "ctr"),
    "clicks per user, table": (make_click_table, "click"),
    "conversion, table": (make_revenue_table, "any(revenue)"),
    "revenue, more buyers": (make_revenue_table, "revenue"),
    "revenue, larger orders, heavy tail": (
        partial(make_revenue_table, buyer_share=0.3, sigma=2, raises_price=True),
        "revenue",
    ),
    "CTR, log": (make_click_log, "ctr"),
    "clicks per user, log with dates only": (partial(make_click_log, resolution=DAY), "click"),
    "p95 latency, log": (make_latency_log, "p95(latency_ms)"),
    "CTR, log, 30% have no arm": (partial(make_unexposed_log, share=0.3, click_factor=1), "ctr"),
    "clicks per user, log, 30% have no arm and no clicks": (
        partial(make_unexposed_log, share=0.3, click_factor=0),
        "click",
    ),
}
DEFECTIVE_CASES = {
    "the challenger crashes for 3% of its users": (make_crash_log, "click"),
    "the same, and 30% never reach the test": (
        partial(make_crash_log, unexposed_share=0.3),
        "click",
    ),
    "five rows per `visitor_id`": (make_visitor_table, "revenue"),
    "15 robots in the treatment": (make_bot_table, "click"),
    "two days of the treatment's clicks loaded twice": (make_reloaded_log, "ctr"),
}


def analyze_table(table, metric, options=None):
    """Return the gap, whether `split` gives a win, and whether the plain interval does."""
    report = unseat.split(table, metrics=metric, progress=False, **options or {})
    result = report.results[0]
    sign, key = (-1, "unadjusted_high") if result.lower_is_better else (1, "unadjusted_low")
    bounds = [sign * check.values[key] for check in report.checks if key in check.values]
    return result.lift, result.verdict == "better", max([result.gain_interval[0], *bounds]) > 0


def measure_withheld_wins(make_table, *arguments, trial_count):
    """Return the plain interval's power at 2.8 standard errors, and the share of wins withheld."""
    rng = np.random.default_rng(0)
    null_lifts = [analyze_table(make_table(rng, 0), *arguments)[0] for _ in range(trial_count // 5)]
    lift = np.expm1(GAIN_IN_STANDARD_ERRORS * np.log1p(null_lifts).std())
    trials = [analyze_table(make_table(rng, lift), *arguments) for _ in range(trial_count)]
    _, wins, plain_wins = np.array(trials, float).T
    return plain_wins.mean(), 1 - wins.sum() / plain_wins.sum()


def measure_guard_false_wins(make_table, metric, *, trial_count):
    """Return the false-win rates of `split` and of the plain interval."""
    rng = np.random.default_rng(0)
    return np.mean([analyze_table(make_table(rng), metric)[1:] for _ in range(trial_count)], axis=0)


def measure_lift_coverage(trial_count):
    rng = np.random.default_rng(0)
    options = {"metrics": "revenue", "cuped": {"revenue": "before"}, "progress": False}
    results = (
        unseat.split(make_cuped_table(rng), **options).results[0] for _ in range(trial_count)
    )
    return np.mean([result.lift_low < 0.3 < result.lift_high for result in results])


def main(trial_count=1_000):
    print("| Defect, with no true gain | False wins | With the plain interval |\n|---|--:|--:|")
    for title, case in DEFECTIVE_CASES.items():
        guarded, plain = measure_guard_false_wins(*case, trial_count=trial_count)
        print(f"| {title} | {guarded:.1%} | {plain:.1%} |", flush=True)
    coverage = measure_lift_coverage(trial_count)
    print(f"\nCUPED, correlation 0.99, lift 30%: the lift's 95% interval covers {coverage:.1%}.\n")
    print("| Clean data, with an even lift | Plain wins | Of those, withheld |\n|---|--:|--:|")
    for title, case in CLEAN_CASES.items():
        power, withheld = measure_withheld_wins(*case, trial_count=trial_count)
        print(f"| {title} | {power:.0%} | {withheld:.1%} |", flush=True)
    print()
