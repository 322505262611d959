"""The error rates of a ramp, with the gate's intervals and its rules for harm, steps and wins.

Traffic is simulated. Users first arrive throughout the test, and CTR drifts. No ledger or log is
written, so the checks on the log's coverage and on assignment are not part of this.
"""

from collections import Counter
from datetime import UTC, datetime
from itertools import count

import numpy as np

from unseat.abtest.arms import ArmComparison
from unseat.abtest.estimation import MetricSpec
from unseat.execution.embedded import EmbeddedEngine
from unseat.promotion.events import Exposed
from unseat.promotion.exposure import Exposure
from unseat.promotion.live_monitoring import is_harmful
from unseat.promotion.policy import Split
from unseat.promotion.ramp import excludes_large_loss, get_look_options
from unseat.stats.measures import UserSample, UserSums

USER_COUNT, CTR, VIEWS_PER_LOOK = 10_000, 0.2, 2  # views of an active user
LOOKS_PER_DAY, HORIZON_DAYS, ARRIVAL_DAYS = 3, 3, 2  # the last is the mean time to a first visit
DAILY_TREND = 0.15  # the relative rise in CTR
SPEC = MetricSpec("ctr", is_ratio=True, checks_numerator=True)
FLAT = Split(
    log="", metric="ctr", horizon=f"{HORIZON_DAYS}d", money_margin=0, planned_users=USER_COUNT
)
RAMP = FLAT.model_copy(update={"ramp": [0.05, 0.25]})


def build_step(config, step_index):
    fraction = [*config.ramp, config.fraction][step_index]
    fields = {"context_hash": "", "registered_config": {}, "log_config": {}, "champion": "old"}
    event = Exposed(model="new", experiment="1", fraction=fraction, step_index=step_index, **fields)
    return Exposure(event, config, datetime(2026, 1, 5, tzinfo=UTC), is_confirmed=True)


def analyze_step(step, is_treated, clicks, views, is_final):
    options, is_seen = get_look_options(step, is_final), views > 0
    measures = {"ctr": [UserSums(clicks[is_seen], views[is_seen])]}
    samples = EmbeddedEngine().parallelize([UserSample(is_treated[is_seen].astype(int), measures)])
    planned_users = options.planned_users if options.sequential else None
    arms = ["control", "treatment"]
    return ArmComparison(arms, samples, [SPEC], options.level, planned_users).compute_results([])[0]


def run_trial(seed, config, lift):
    """Return the outcome, the index of the last step, and how many users saw the challenger."""
    rng, looks = np.random.default_rng(seed), count(1)
    buckets, propensity = rng.random(USER_COUNT), rng.gamma(8, 1 / 8, USER_COUNT)
    arrival_day = rng.exponential(ARRIVAL_DAYS, USER_COUNT)
    was_served = np.zeros(USER_COUNT, bool)
    for step_index in range(len(config.ramp) + 1):
        step = build_step(config, step_index)
        is_treated = buckets < step.event.fraction
        clicks, views = np.zeros((2, USER_COUNT))
        for look in range(1, HORIZON_DAYS * LOOKS_PER_DAY + 1):
            day = next(looks) / LOOKS_PER_DAY
            active = np.flatnonzero((arrival_day < day) & (rng.random(USER_COUNT) < 0.5))
            new_views = 1 + rng.poisson(VIEWS_PER_LOOK - 1, len(active))
            ctr = (
                CTR * (1 + DAILY_TREND * day) * propensity[active] * (1 + lift * is_treated[active])
            )
            views[active] += new_views
            clicks[active] += rng.binomial(new_views, np.minimum(ctr, 1))
            was_served[active] |= is_treated[active]
            is_final = step.is_last_step and look == HORIZON_DAYS * LOOKS_PER_DAY
            result = analyze_step(step, is_treated, clicks, views, is_final)
            if is_harmful(result):
                return "harm", step_index, was_served.sum()
            if is_final:
                return (
                    "win" if result.verdict == "better" else "no win",
                    step_index,
                    was_served.sum(),
                )
            if not step.is_last_step and look >= LOOKS_PER_DAY and excludes_large_loss(result):
                break
        else:
            return "timeout", step_index, was_served.sum()
    raise AssertionError("The last step always returns")


def main(null_trials=2_000, harm_trials=1_000):
    outcomes = Counter(run_trial(seed, RAMP, 0)[0] for seed in range(null_trials))
    ramped, flat = (
        [run_trial(seed, config, -0.5) for seed in range(harm_trials)] for config in (RAMP, FLAT)
    )
    stopped_count = sum(trial[:2] == ("harm", 0) for trial in ramped)
    ramped_users, flat_users = (np.mean([t[2] for t in trials]) for trials in (ramped, flat))
    rows = {
        "A/A: false wins": (outcomes["win"], null_trials),
        "A/A: false harm alarms": (outcomes["harm"], null_trials),
        "A/A: a step timed out": (outcomes["timeout"], null_trials),
        "CTR halved: stopped in the first step": (stopped_count, harm_trials),
    }
    print("| Outcome | Rate | Trials |\n|---|--:|--:|")
    for title, (outcome_count, trial_count) in rows.items():
        print(f"| {title} | {outcome_count / trial_count:.1%} | {trial_count:,} |")
    print(
        f"\nWith CTR halved, a mean of {ramped_users:,.0f} users saw the challenger, against "
        f"{flat_users:,.0f} at a flat 50%: {1 - ramped_users / flat_users:.0%} fewer."
    )
