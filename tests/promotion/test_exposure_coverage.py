"""An exposures table that stalls, lags or lacks days while the event log continues."""

import numpy as np
import polars as pl
import pytest

import unseat
from tests.support.gates import (
    DAY,
    START,
    create_project,
    get_unmet_checks,
    run_gate,
    write_good_ranker,
)

pytestmark = pytest.mark.slow

SPLIT = {"assignment": "logged", "exposures": "exposures.parquet", "horizon": "4d"}
ELAPSED_DAYS = (pl.col("timestamp") - START).dt.total_seconds() / DAY.total_seconds()


def write_tables(days, keep=True, population=10**7, step_day=0, lift=0.4, is_eligible=True):
    """Simulate 2,000 visits a day, at a fraction of 0.2 before `step_day` and then 0.5."""
    rng, visit_count = np.random.default_rng(3), int(2_000 * days)
    visit_days, users = (
        np.arange(1, visit_count + 1) / 2_000,
        rng.integers(0, population, visit_count),
    )
    unique_users, user_indices = np.unique(users, return_inverse=True)
    quantiles = rng.random(len(unique_users))[user_indices]
    is_treated = quantiles < np.where(visit_days < step_day, 0.2, 0.5)
    visits = pl.DataFrame({"user_id": users, "timestamp": [START + d * DAY for d in visit_days]})
    exposures = visits.with_columns(arm=np.where(is_treated, "treatment", "control"))
    exposures = exposures.filter(is_eligible).unique(["user_id", "arm"], keep="first")
    exposures.filter(keep).write_parquet("exposures.parquet")
    views = visits.with_columns(signal=pl.lit("view"), latency_ms=20 + rng.random(visit_count))
    clicks = views.filter(rng.random(visit_count) < 0.4 * (1 + lift * is_treated))
    events = pl.concat([views, clicks.with_columns(signal=pl.lit("click"))])
    events.write_parquet("split.parquet")


def start_test(**split):
    create_project(split=SPLIT | split)
    run_gate(write_good_ranker())


@pytest.mark.parametrize("keep", [ELAPSED_DAYS < 2, ~ELAPSED_DAYS.is_between(1, 2)])
def test_missing_exposures_hold_until_supplied(keep):
    start_test()
    write_tables(4.1, keep)
    decision = run_gate(day=4.1)
    assert (decision.outcome, get_unmet_checks(decision)["log_coverage"]) == (
        "held",
        "inconclusive",
    )
    write_tables(4.1)
    assert run_gate(day=4.1).outcome == "promoted"


def test_closed_population_promotes():
    start_test()
    write_tables(4.1, population=600)
    assert run_gate(day=4.1).outcome == "promoted"


def test_exhausted_eligible_population_among_other_visitors_promotes():
    start_test()
    uniform = pl.col("user_id") * 7919 % 10_007 / 10_007
    write_tables(4.1, is_eligible=uniform < (-3 * ELAPSED_DAYS).exp(), lift=1)
    assert run_gate(day=4.1).outcome == "promoted"


@pytest.mark.parametrize(("keep", "expected"), [(ELAPSED_DAYS < 0.5, "invalid"), (True, "held")])
def test_stalled_exposures_time_out(keep, expected):
    start_test(patience="1d")
    for day in (1.6, 2.7):
        write_tables(day, keep)
        decision = run_gate(day=day)
    assert decision.outcome == expected


def test_stalled_exposures_do_not_hide_harm_to_exposed_users():
    start_test()
    write_tables(2, ELAPSED_DAYS < 1, lift=-0.5)
    assert run_gate(day=2).outcome == "rejected"


def test_step_waits_for_exposures():
    start_test(ramp=[0.2])
    for keep, expected in [(ELAPSED_DAYS < 0.6, 0.2), (True, 0.5)]:
        write_tables(1.1, keep, step_day=9)
        run_gate(day=1.1)
        assert unseat.status().experiment.treatment_fraction == expected


@pytest.mark.parametrize("population", [2_000, 10**7])
def test_exposures_that_lag_after_step_do_not_invalidate(population):
    start_test(ramp=[0.2])
    write_tables(1.1, population=population, step_day=9)
    run_gate(day=1.1)
    for exposures_end in (1.1, 1.4, 3):
        write_tables(3, exposures_end > ELAPSED_DAYS, population, step_day=1.1)
        assert run_gate(day=3).outcome == "held"
    write_tables(5.2, population=population, step_day=1.1)
    assert run_gate(day=5.2).outcome == "promoted"
