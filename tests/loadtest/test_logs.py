"""The statistics of `shadow`, on simulated logs of mirrored traffic."""

import math

import numpy as np
import polars as pl
import pytest
from calibration import measure_false_wins
from calibration.shadow import CASES
from scipy import stats

import unseat
from tests.support.errors import raises_input_error
from tests.support.samples import get_overall_result, get_statuses
from tests.support.shadow_logs import RNG, simulate_mirrored_log
from unseat.stats.bursts import compute_quantile_bounds, compute_rate_bounds, estimate_clustering


def set_challenger_cells(log, rows, **values):
    is_selected = (pl.col("model") == "challenger") & rows
    return log.with_columns(
        pl.when(is_selected).then(v).otherwise(k).alias(k) for k, v in values.items()
    )


def run_shadow(log, **options):
    return unseat.shadow(log=log, **{"peak_rps": 100, "budget_ms": 100} | options)


def test_unclustered_bounds_match_scipy():
    values = RNG(0).random((100, 20)).argsort(axis=0).T.ravel() + RNG(1).random(2_000)
    for share in (0.5, 0.95, 0.99):
        bounds = compute_quantile_bounds(values, share, 0.95, math.inf)
        oracle = stats.quantile_test(values, p=share).confidence_interval()
        assert bounds.value == np.quantile(values, share, method="inverted_cdf")
        assert (bounds.low, bounds.high, bounds.effective) == (*oracle, 2_000)
    bounds, oracle = (
        compute_rate_bounds(values < 5, 0.95),
        stats.binomtest(100, 2_000).proportion_ci(),
    )
    assert (bounds.low, bounds.high) == pytest.approx(oracle)


def test_p99_bounded_from_299_requests():
    highs = [compute_quantile_bounds(np.ones(n), 0.99, 0.95, math.inf).high for n in (298, 299)]
    assert highs == [math.inf, 1]


def test_single_burst_variance_inflation():
    marks = np.arange(2_000) < 200
    inflation = (2 * 90**2 + 18 * 10**2) / 100 / 19 / (0.1 * 0.9)
    assert estimate_clustering(marks).inflation == pytest.approx(inflation)


def test_upper_bound_coverage_on_queue():
    rng, truth, miss_count = RNG(3), math.log(100) / (1 - 0.8), 0
    for _ in range(200):
        service_times = rng.exponential(1, 20_000)
        walk = np.cumsum(np.append(0, service_times[:-1] - rng.exponential(1 / 0.8, 19_999)))
        times = walk - np.minimum.accumulate(walk) + service_times  # Lindley's recursion
        miss_count += compute_quantile_bounds(times, 0.99, 0.95, math.inf).high < truth
    assert miss_count / 200 <= 0.05


def test_row_order_invariance():
    log = simulate_mirrored_log(latency_factor=1.5).with_columns(pl.col("timestamp").floor())
    result = run_shadow(log, slices="device")
    challenger_latencies = log.filter(model="challenger")["latency_ms"]
    assert get_overall_result(result, "latency_p95_ms").challenger == np.quantile(
        challenger_latencies, 0.95, method="inverted_cdf"
    )
    assert (result.verdict, result.status) == ("worse", "pass")
    assert result.pools[1].loads[0].rate == 100
    shuffled = log.sample(fraction=1, shuffle=True, seed=1)
    assert run_shadow(shuffled, slices="device").to_dict() == result.to_dict()


@pytest.mark.parametrize(
    ("options", "name", "status"),
    [
        ({"budget_ms": 30}, "latency_budget", "fail"),
        ({"budget_ms": 30, "instances": 9}, "latency_budget", "fail"),
        ({"instances": 2}, "latency_budget", "inconclusive"),
        ({"peak_rps": None}, "load", "inconclusive"),
        ({"warm_up": 38}, "requests", "inconclusive"),
        ({"end": "2026-01-01T00:00:02"}, "requests", "inconclusive"),
    ],
)
def test_check_statuses(options, name, status):
    result = run_shadow(simulate_mirrored_log(), **options)
    assert (get_statuses(result)[name], result.status) == (status, status)


@pytest.mark.parametrize("failure", [{"status": 500}, {"status": 0}, {"latency_ms": None}])
def test_error_regression_fails_without_error_budget(failure):
    log = set_challenger_cells(simulate_mirrored_log(), pl.col("request_id") % 200 == 0, **failure)
    assert get_overall_result(run_shadow(log), "error_rate").challenger == 1 / 200
    assert get_statuses(run_shadow(log))["errors"] == "fail"
    assert get_statuses(run_shadow(log, error_budget=0.01))["errors"] == "pass"


def test_missing_error_column_inconclusive():
    assert run_shadow(simulate_mirrored_log().drop("status")).status == "inconclusive"
    assert (
        run_shadow(simulate_mirrored_log().drop("status").with_columns(error=False)).status
        == "pass"
    )


@pytest.mark.parametrize("dropped", [[], ["request_id"]])
def test_lost_requests_block_pass(dropped):
    log = simulate_mirrored_log(latency_factor=3).filter(pl.col("latency_ms") < 90).drop(dropped)
    assert get_statuses(run_shadow(log, peak_rps=50))["latency_budget"] == "inconclusive"
    assert run_shadow(log, peak_rps=50, sampled=True).status == "pass"


def test_empty_lists_counted_without_request_ids():
    items = pl.when(model="champion").then(pl.lit('["a"]')).otherwise(pl.lit("[]"))
    assert (
        run_shadow(simulate_mirrored_log().drop("request_id").with_columns(items=items)).status
        == "fail"
    )


def test_cli_overlap_and_headline(cli):
    items = pl.when(model="champion").then(pl.lit('["a","b"]')).otherwise(pl.lit('["b","c","d"]'))
    simulate_mirrored_log().with_columns(items=items).rename({"model": "arm"}).write_csv("log.csv")
    assert cli("shadow", "--log", "log.csv", "--json").json["overlap"] == pytest.approx(1 / 3)
    output = cli(
        "shadow", "--log", "log.csv", "--peak-rps", 100, "--budget-ms", 100, "--html", "a.html"
    )
    assert output.out.startswith("Holds: challenger")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda log: log.with_columns(model=pl.col("model") + "s"), "has the models 'challengers'"),
        (
            lambda log: set_challenger_cells(log, pl.col("request_id") == 1, latency_ms=-1),
            "row 4002: 'latency",
        ),
        (lambda log: pl.concat([log, log]).drop("request_id"), "twice or more"),
        (
            lambda log: set_challenger_cells(
                log, pl.col("request_id") < 9, model=pl.lit("Challenger")
            ),
            "Use one spelling",
        ),
        (
            lambda log: pl.concat([log, log[:1].with_columns(latency_ms=1.0)]),
            "row 8001: the request '0' has an earlier row",
        ),
        (
            lambda log: log.with_columns(timestamp=pl.lit("2026-01-01")),
            "fewer than two distinct timestamps",
        ),
    ],
)
def test_invalid_log(change, message):
    with raises_input_error(message):
        run_shadow(change(simulate_mirrored_log()))


@pytest.mark.parametrize("repeat_count", [1, 8_000])
def test_duplicate_rows_counted_once(repeat_count):
    log = simulate_mirrored_log()
    assert run_shadow(pl.concat([log, log[:repeat_count]])).to_dict() == run_shadow(log).to_dict()


def test_bursty_errors_false_pass_rate():
    assert (
        measure_false_wins(next(case for case in CASES if "errors, 5,000 in" in case.title), 2_000)[
            0
        ]
        <= 0.03
    )
