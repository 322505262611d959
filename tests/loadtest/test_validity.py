"""Simulated inputs on which `shadow` could give a wrong verdict, each with a valid control."""

import json
import math
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from calibration import measure_false_wins
from calibration.shadow import CASES, draw_autocorrelated

import unseat
from tests.support.errors import raises_input_error
from tests.support.samples import get_overall_result, get_statuses
from unseat.loadtest.config import SloConfig
from unseat.loadtest.evaluation import build_report
from unseat.loadtest.repeats import exclude_cached_repeats
from unseat.loadtest.traffic import FirstPass, Traffic
from unseat.stats.bursts import compute_quantile_bounds, compute_rate_bounds

START = 1_767_225_600  # 2026-01-01
IS_CHALLENGER = pl.col("model") == "challenger"
HOUR = (pl.col("timestamp") - START) // 3_600


def build_log(offsets=None, challenger_ms=20.0):
    """Return a log of requests at `offsets` seconds; by default 3,600 of them, at 100 a second."""
    rng = np.random.default_rng(1)
    offsets = np.arange(3_600) / 100 if offsets is None else offsets
    requests = pl.DataFrame(
        {"request_id": np.arange(len(offsets)), "timestamp": START + offsets, "status": 200}
    )
    return pl.concat(
        requests.with_columns(
            model=pl.lit(model), latency_ms=median * rng.lognormal(0, 0.25, len(offsets))
        )
        for model, median in (("champion", 20.0), ("challenger", challenger_ms))
    )


def build_day_log():
    """Return 24 hours of 600 requests, except for hour 12, which has 3,600."""
    counts = [3_600 if hour == 12 else 600 for hour in range(24)]
    hours = [3_600 * (hour + np.arange(count) / count) for hour, count in enumerate(counts)]
    return build_log(np.concatenate(hours))


def set_cells(log, condition, **values):
    return log.with_columns(
        pl.when(condition).then(value).otherwise(name).alias(name) for name, value in values.items()
    )


def run_shadow(log, **options):
    return unseat.shadow(log=log, **{"peak_rps": 100, "budget_ms": 150} | options)


def get_check(record, name):
    return next(check for check in record.checks if check.name == name)


@pytest.mark.parametrize(("challenger_ms", "expected"), [(900, "fail"), (20, "pass")])
def test_latency_unit_is_required(cli, challenger_ms, expected):
    log = build_log(challenger_ms=challenger_ms)
    log.with_columns(request_time=pl.col("latency_ms") / 1_000).drop("latency_ms").write_csv(
        "a.csv"
    )
    command = "shadow --log a.csv --column latency_ms=request_time --peak-rps 100 --budget-ms 150"
    assert cli(*command.split()).code == 2
    record = cli(*command.split(), "--latency-unit", "s", "--sequential", "--json").json
    assert (record["checks"][0]["status"], record["sequential"]) == (expected, True)


@pytest.mark.parametrize(
    ("column", "ms_per_unit"),
    [("took_ms", 1), ("durationSeconds", 1e3), ("time (µs)", 1e-3), ("durationMilliSeconds", 1)],
)
def test_latency_unit_from_column_name(column, ms_per_unit):
    log = build_log()
    renamed = log.with_columns(pl.col("latency_ms") / ms_per_unit).rename({"latency_ms": column})
    record = run_shadow(renamed, columns={"latency_ms": column})
    assert record.results[0].challenger == pytest.approx(run_shadow(log).results[0].challenger)


@pytest.mark.parametrize("column", ["latency", "response_times", "latency_items", "ms_bucket"])
def test_latency_unit_is_not_guessed(column):
    with raises_input_error("--latency-unit"):
        run_shadow(build_log().rename({"latency_ms": column}), columns={"latency_ms": column})


@pytest.mark.parametrize(("error", "expected"), [("refused", "fail"), (None, "pass")])
def test_jsonl_error_key_after_the_first_lines(error, expected):
    records = [
        row | {"error": error} if index >= 6_000 else row
        for index, row in enumerate(build_log().to_dicts())
    ]
    Path("log.jsonl").write_text("\n".join(map(json.dumps, records)))
    assert get_statuses(run_shadow("log.jsonl"))["errors"] == expected


def test_bursty_latency_within_budget_passes():
    rng, budget = np.random.default_rng(0), 10 * math.exp(2.326)  # ten times the true p99
    statuses = [
        run_shadow(
            build_log().with_columns(latency_ms=np.exp(draw_autocorrelated(rng, 7_200, 20))),
            budget_ms=budget,
        ).status
        for _ in range(50)
    ]
    assert statuses.count("pass") >= 40


@pytest.mark.slow
@pytest.mark.parametrize(
    ("title", "trial_count"),
    [("p99, 3,600 in bursts of 20", 1_000), ("p99, independent, read hourly", 100)],
)
def test_false_pass_rate_at_budget(title, trial_count):
    case = next(case for case in CASES if case.title.startswith(title))
    assert measure_false_wins(case, trial_count)[0] <= 0.03


def test_sequential_bound_inverts_the_likelihood_ratio():
    # With no request over it, the ratio for p99 is (0.99^-n - 0.99) / (0.01 (n + 1)).
    required_count = next(n for n in range(999) if (0.99**-n - 0.99) / (0.01 * (n + 1)) >= 40)
    highs = [
        compute_quantile_bounds(np.ones(count), 0.99, 0.95, math.inf, sequential=True).high
        for count in (required_count - 1, required_count)
    ]
    assert highs == [math.inf, 1]


@pytest.mark.parametrize("mark_count", [0, 1, 50, 2_000])
def test_sequential_bounds_contain_the_fixed_ones(mark_count):
    marks = np.random.default_rng(0).permutation(2_000) < mark_count
    fixed, sequential = (
        compute_rate_bounds(marks, 0.95, sequential=flag) for flag in (False, True)
    )
    assert sequential.low <= fixed.low <= fixed.value <= fixed.high <= sequential.high


@pytest.mark.parametrize(
    ("budget_ms", "expected"), [(60, "pass"), (36, "inconclusive"), (28, "fail")]
)
def test_sequential_decides_on_1500_requests(budget_ms, expected):
    log = build_log(np.arange(1_500) / 100)  # its true p99 is 35.8 ms
    assert run_shadow(log, budget_ms=budget_ms, sequential=True).status == expected


@pytest.mark.parametrize("sequential", [False, True])
@pytest.mark.parametrize(
    ("values", "name"), [({"status": 500}, "errors"), ({"latency_ms": 900}, "latency_budget")]
)
def test_failures_outside_the_busiest_hour_count(values, name, sequential):
    options = {"busiest": "1h", "peak_rps": 1, "sequential": sequential}
    assert run_shadow(build_day_log(), **options).status == "pass"
    log = set_cells(build_day_log(), IS_CHALLENGER & HOUR.is_between(2, 5), **values)
    check = get_check(run_shadow(log, **options), name)
    assert (check.is_violated, check.values["period"]) == (True, "whole_log")
    assert check.status == "fail" or (sequential and name == "latency_budget")  # on one burst


def test_busiest_period_not_diluted():
    is_slow = IS_CHALLENGER & (HOUR == 12) & (pl.col("request_id") % 40 == 0)  # 0.5% of the day
    record = run_shadow(
        set_cells(build_day_log(), is_slow, latency_ms=900), busiest="1h", peak_rps=1
    )
    check = get_check(record, "latency_budget")
    assert (check.status, check.values["period"]) == ("fail", "busiest")


@pytest.mark.parametrize("sampled", [False, True])
@pytest.mark.parametrize("lost_hour", [None, 3, 12, 23])
def test_challenger_outage_blocks_pass(lost_hour, sampled):
    log = build_day_log()
    if sampled:
        log = log.filter(~IS_CHALLENGER | pl.lit(np.random.default_rng(0).random(log.height) < 0.5))
    if lost_hour is not None:
        log = log.filter(~(IS_CHALLENGER & (lost_hour == HOUR)))
    record = run_shadow(log, busiest="1h", peak_rps=0.05, sampled=sampled)
    if lost_hour is None:
        assert record.status == "pass"
    else:
        assert (get_statuses(record)["mirrored"], record.status) == ("inconclusive",) * 2
        assert record.pools[1].held_rps is None


def test_champion_rows_from_before_mirroring_are_skipped():
    log = build_day_log().filter(~(IS_CHALLENGER & (HOUR < 2)))
    record = run_shadow(log, busiest="1h", peak_rps=1)
    assert record.status == "pass"
    assert get_check(record, "skipped_rows").values["before_mirroring"] == 1_200


@pytest.mark.parametrize("form", ["datetime", "text", "seconds"])
def test_as_of_skips_a_row_of_year_9999(form):
    log = build_log()
    stray_row = log[-1:].with_columns(timestamp=253_402_300_799.0, status=pl.lit(500, pl.Int32))
    log = pl.concat([log, stray_row], how="vertical_relaxed")
    if form != "seconds":
        time = (pl.col("timestamp") * 1e6).round().cast(pl.Int64).cast(pl.Datetime("us"))
        log = log.with_columns(time if form == "datetime" else time.dt.to_string())
    record, clean = (
        run_shadow(rows, as_of=datetime(2026, 1, 2, tzinfo=UTC)) for rows in (log, log[:-1])
    )
    assert (record.status, record.results) == ("pass", clean.results)
    skipped = get_check(record, "skipped_rows")
    assert (skipped.status, skipped.values["after_as_of"]) == ("warn", 1)
    assert "skipped_rows" not in get_statuses(clean)


@pytest.mark.parametrize(("timeout_interval", "expected"), [(3_600, "not_run"), (10, "fail")])
def test_timeouts_do_not_replace_an_error_column(timeout_interval, expected):
    log = build_log().drop("status")
    assert get_statuses(run_shadow(log))["errors"] == "not_run"
    is_lost = IS_CHALLENGER & (pl.col("request_id") % timeout_interval == 0)
    assert get_statuses(run_shadow(set_cells(log, is_lost, latency_ms=None)))["errors"] == expected


def test_single_early_timeout_keeps_upper_bound():
    log = build_log().with_columns(error=pl.lit(None, pl.String))
    is_stray = IS_CHALLENGER & (pl.col("request_id") == 7)
    assert (
        run_shadow(set_cells(log, is_stray, error=pl.lit("timeout"), latency_ms=1)).status == "pass"
    )


def test_lost_rows_count_against_a_small_error_budget():
    log = build_log().filter(~(IS_CHALLENGER & pl.col("request_id").is_in([5, 50, 500])))
    assert get_statuses(run_shadow(log))["mirrored"] == "pass"
    assert get_statuses(run_shadow(log, error_budget=0.002))["mirrored"] == "inconclusive"


@pytest.mark.parametrize(("minor_count", "expected"), [(20, "pass"), (200, "inconclusive")])
def test_major_slice_requires_upper_bound(minor_count, expected):
    log = build_log(np.arange(1_500) / 100).with_columns(tier=pl.col("request_id") < minor_count)
    assert get_statuses(run_shadow(log, slices="tier"))["slice_budget"] == expected


def test_declared_effects_apply_to_the_results():
    log = build_log(challenger_ms=5)
    assert run_shadow(log).verdict == "better"
    assert run_shadow(log, peak_rps=None).results[0].blocked_by == ("load",)
    is_failed = IS_CHALLENGER & (pl.col("request_id") % 200 == 0)
    record = run_shadow(set_cells(log, is_failed, status=500))
    assert (record.results[0].blocked_by, get_overall_result(record, "error_rate").verdict) == (
        ("errors",),
        "worse",
    )
    assert all(check.values for check in record.checks)


def build_run(first_ms, repeat_ms, row_count, warm_up_count=0):
    """Return a run of 4,000 measured requests from a file of `row_count` rows."""
    sent_count = warm_up_count + 4_000
    is_first = np.arange(sent_count) < row_count
    noise = np.random.default_rng(0).lognormal(0, 0.1, sent_count)
    times = np.where(is_first, np.resize(first_ms, sent_count), repeat_ms) * noise
    measured, is_measured_first = times[warm_up_count:], is_first[warm_up_count:]
    first_pass = FirstPass(
        sent_count, int(is_measured_first.sum()), times[is_first], measured[~is_measured_first]
    )
    errors = pl.Series([None] * 4_000, dtype=pl.String)
    return Traffic(100, measured, errors, pl.DataFrame(), None, first_pass=first_pass)


def report_runs(champion_run, challenger_runs, row_count):
    slo = SloConfig(budget_ms=50, percentile=99, error_budget=None, level=0.95)
    runs = {"champion": [champion_run], "challenger": challenger_runs}
    return build_report(exclude_cached_repeats(runs, row_count, slo), [1, 1], 100, slo)


@pytest.mark.parametrize(
    ("first_ms", "row_count", "warm_up_count", "expected_status", "expected_requests"),
    [
        (300, 20, 200, "inconclusive", 4_000),  # the warm-up sent every row
        (300, 1, 0, "inconclusive", 4_000),
        (300, 20, 0, "fail", 20),
        ([2] * 19 + [300], 400, 400, "inconclusive", 4_000),  # only the tail is cached
        (30, 100, 0, "inconclusive", 100),  # too few first requests to bound p99
        (30, 1_000, 0, "pass", 1_000),  # first requests pass alone
        (3, 20, 200, "pass", 4_000),  # no cache, but a millisecond to connect
    ],
)
def test_cached_repeats(first_ms, row_count, warm_up_count, expected_status, expected_requests):
    challenger_run = build_run(first_ms, 2, row_count, warm_up_count)
    record = report_runs(build_run(9, 9, row_count, warm_up_count), [challenger_run], row_count)
    assert (record.status, record.results[0].units) == (expected_status, expected_requests)
    assert get_statuses(record)["repeats"] == (
        "warn" if expected_status == "pass" else "inconclusive"
    )


def test_cached_champion_blocks_verdict():
    record = report_runs(build_run(300, 2, 20, 200), [build_run(20, 20, 20, 200)], 20)
    assert record.results[0].blocked_by == ("champion_repeats",)
    assert get_statuses(record)["latency_budget"] == "pass"


def test_steps_of_cached_repeats_are_dropped():
    steps = [build_run(30, 2, 4_000), build_run(30, 2, 0)]
    record = report_runs(build_run(9, 9, 4_000), steps, 4_000)
    assert (record.status, len(record.pools[1].loads)) == ("pass", 1)
