"""CUPED with several covariates, on simulated users."""

import numpy as np
import polars as pl
import pytest
import tea_tasting as tea
from pytest import approx

import unseat
from tests.support.errors import raises_input_error
from tests.support.samples import get_check, get_statuses
from unseat.execution import embedded

COVARIATES = ["x0", "x1", "x2"]


def make_table(user_count=2_000, covariate_count=3, seed=0):
    """Return users whose revenue rises by 0.3 under treatment, and depends on three covariates."""
    rng = np.random.default_rng(seed)
    covariates = rng.normal(size=(covariate_count, user_count))
    arm, views = np.arange(user_count) % 2, rng.integers(5, 15, user_count)
    revenue = 10 + 0.3 * arm + covariates[:3].sum(axis=0) + rng.normal(size=user_count)
    columns = {f"x{index}": values for index, values in enumerate(covariates)}
    totals = {"revenue": revenue, "view": views, "click": revenue * views}
    return pl.DataFrame({"arm": arm, **totals, **columns})


def run_split(table, covariates, metric="revenue"):
    return unseat.split(table, control=0, metrics=metric, cuped={metric: covariates})


def get_interval(report):
    result = report.results[0]
    return result.gap, result.low, result.high


def fit_least_squares(columns, outcome):
    """Return the coefficients of `columns` and their standard errors, with an intercept."""
    design = np.column_stack([columns, np.ones(len(outcome))])
    coefficients, (squared_error,), rank, _ = np.linalg.lstsq(design, outcome)
    variances = np.diag(np.linalg.inv(design.T @ design)) * squared_error / (len(outcome) - rank)
    return coefficients[:-1], np.sqrt(variances[:-1])


def test_mean_matches_ordinary_least_squares():
    table = make_table()
    coefficients, errors = fit_least_squares(table["arm", *COVARIATES], table["revenue"].to_numpy())
    gap, low, high = get_interval(run_split(table, COVARIATES))
    assert gap == approx(coefficients[0], abs=0.05 * errors[0])
    assert (high - low) / 2 == approx(1.961 * errors[0], rel=0.005)


@pytest.mark.parametrize("metric", ["revenue", "ctr"])
def test_matches_tea_tasting_on_fitted_covariate(metric):
    # tea-tasting takes one covariate, so it gets the least-squares combination of the three.
    table = make_table()
    outcome, oracle = table["revenue"], tea.Mean("revenue", "fitted")
    if metric == "ctr":
        outcome = table["click"] - table["view"] * table["click"].sum() / table["view"].sum()
        oracle = tea.RatioOfMeans("click", "view", "fitted")
    slopes, _ = fit_least_squares(table[COVARIATES], outcome.to_numpy())
    fitted = table.with_columns(fitted=table[COVARIATES].to_numpy() @ slopes)
    expected = oracle.analyze(fitted, 0, 1, "arm")
    (actual,) = run_split(table, COVARIATES, metric).results
    assert (actual.champion, actual.challenger) == approx((expected.control, expected.treatment))
    expected_width = expected.effect_size_ci_upper - expected.effect_size_ci_lower
    assert expected_width <= actual.high - actual.low <= 1.005 * expected_width


def test_collinear_constant_and_rescaled_covariates_change_nothing():
    table = make_table(2_001).with_columns(
        total=pl.col("x0") + pl.col("x1"), scaled=1e9 * pl.col("x2"), constant=0.1, zero=0
    )
    report = run_split(table, ["constant", "total", "x0", "x0", "x1", "scaled", "zero"])
    assert get_interval(report) == approx(get_interval(run_split(table, COVARIATES)))
    assert report.verdict == "better"


def test_too_few_users_for_covariates_gives_unadjusted_interval():
    table = make_table(28)
    unadjusted = get_interval(unseat.split(table, control=0, metrics="revenue"))
    assert get_interval(run_split(table, COVARIATES)) == approx(unadjusted)
    assert get_interval(run_split(table, COVARIATES[:2])) != approx(unadjusted)


def test_balance_is_checked_for_each_covariate():
    table = make_table()
    assert "covariate_balance" not in get_statuses(run_split(table, COVARIATES))
    report = run_split(table.with_columns(pl.col("x2") + pl.col("arm")), COVARIATES)
    assert "covariate_balance" in report.blocked_by
    assert get_check(report, "covariate_balance").values["covariate"] == "x2"


@pytest.mark.parametrize(
    "covariates", [[], ["x0", "revenue"], ["x0", "p95(x1)"], [f"x{i}" for i in range(51)]]
)
def test_invalid_covariates_are_rejected(covariates):
    with raises_input_error("--cuped"):
        run_split(make_table(20), covariates)


@pytest.mark.slow
def test_spilled_shards_give_equal_interval(small_shards, monkeypatch):
    table = make_table(600)
    expected = get_interval(run_split(table, COVARIATES, "ctr"))
    create_temporary_file, files = embedded.TemporaryFile, []
    monkeypatch.setattr(
        embedded, "TemporaryFile", lambda: files.append(1) or create_temporary_file()
    )
    small_shards()
    assert get_interval(run_split(table, COVARIATES, "ctr")) == approx(expected)
    assert files


@pytest.mark.slow
def test_coverage_with_ten_users_per_covariate():
    covariates = [f"x{index}" for index in range(8)]
    intervals = [
        get_interval(run_split(make_table(80, 8, seed), covariates)) for seed in range(400)
    ]
    # 95%, less two standard errors of 400 runs
    assert np.mean([low < 0.3 < high for _, low, high in intervals]) >= 0.928


@pytest.mark.parametrize(
    ("covariates", "user_count", "expected"),
    [
        (["before"], 200, ("revenue",)),
        (["before", "noise"], 200, ("revenue",)),
        (["before", "noise"], 18, ()),
        (["constant"], 200, ()),
        (["copy"], 200, ()),
        (["before", "remainder"], 200, ()),
    ],
)
def test_adjusted_lists_only_adjusted_metrics(covariates, user_count, expected):
    before, remainder, noise = np.random.default_rng(0).normal(10, 1, (3, user_count))
    table = {
        "arm": ["control", "treatment"] * (user_count // 2),
        "revenue": before + remainder,
        "copy": 100 * (before + remainder),
        "before": before,
        "remainder": remainder,
        "noise": noise,
        "constant": np.ones(user_count),
    }
    report = unseat.split(table, metrics="revenue", cuped={"revenue": covariates})
    unadjusted_low = unseat.split(table, metrics="revenue").results[0].low
    assert report.adjusted == expected
    assert (report.results[0].low == pytest.approx(unadjusted_low)) == (not expected)
