"""Split tests against tea-tasting, published answers, and simulated A/A tests."""

import polars as pl
import pytest
import tea_tasting as tea
from calibration import measure_false_wins
from calibration.split import CASES
from pytest import approx

import unseat
from tests.support.samples import get_check
from unseat.stats.unpaired import ArmEstimate, estimate_difference

TEA = {
    "orders": (tea.Mean("orders"), None),
    "orders/sessions": (tea.RatioOfMeans("orders", "sessions"), None),
    "revenue": (tea.Mean("revenue", "revenue_covariate"), "revenue_covariate"),
    "rate=orders/sessions": (
        tea.RatioOfMeans("orders", "sessions", "orders_covariate", "sessions_covariate"),
        "orders_covariate/sessions_covariate",
    ),
}


@pytest.mark.parametrize("metric", TEA)
@pytest.mark.parametrize(("users", "ratio"), [(4_000, 1), (300, 1), (2_000, 9), (2_000, 1 / 9)])
def test_against_tea_tasting(metric, users, ratio):
    data = tea.make_users_data(
        covariates=True, n_users=users, ratio=ratio, rng=1, return_type="polars"
    )
    oracle, covariate = TEA[metric]
    expected = tea.Experiment(m=oracle).analyze(data)["m"]
    cuped = {metric.partition("=")[0]: covariate} if covariate else None
    name = metric.partition("=")[0]
    (actual,) = unseat.split(data, control=0, metrics=metric, higher=name, cuped=cuped).results
    assert (actual.champion, actual.challenger, actual.lift) == approx(
        (expected.control, expected.treatment, expected.rel_effect_size)
    )
    for (low, high), (expected_low, expected_high) in (
        ((actual.low, actual.high), (expected.effect_size_ci_lower, expected.effect_size_ci_upper)),
        (
            (actual.lift_low, actual.lift_high),
            (expected.rel_effect_size_ci_lower, expected.rel_effect_size_ci_upper),
        ),
    ):
        assert low <= expected_low + 1e-9 and high >= expected_high - 1e-9
        if users == 4_000:
            assert high - low <= 1.02 * (expected_high - expected_low)


def test_cookie_cats(public_data_directory):
    report = unseat.split(
        public_data_directory / "cookie-cats" / "cookie_cats.csv.gz",
        control="gate_30",
        metrics=["retention_7", "retention_1", "sum_gamerounds"],
        higher="sum_gamerounds",
    )
    week, day, rounds = report.results
    assert (week.champion, week.challenger) == approx((0.190201, 0.182000), abs=5e-7)
    assert (week.low, week.high) == approx((-0.01328, -0.00312), abs=5e-6)
    assert (week.verdict, day.verdict, rounds.verdict) == ("worse", "inconclusive", "inconclusive")
    assert (get_check(report, "sample_ratio").status, week.units) == ("pass", 90_189)
    assert get_check(report, "sample_ratio").values["p_value"] == approx(0.0086, abs=5e-5)


def test_asos(public_data_directory):
    rows = pl.read_csv(
        public_data_directory / "asos" / "experiments.csv.gz",
        schema_overrides={"experiment_id": str},
        infer_schema_length=None,
    )
    last = rows.sort("time_since_start").unique(
        ["experiment_id", "variant_id", "metric_id"], keep="last"
    )
    significant = [0] * 4
    for row in last.drop_nulls().iter_rows(named=True):
        arms = (
            ArmEstimate(
                row[f"count_{a}"], row[f"mean_{a}"], *[row[f"variance_{a}"] / row[f"count_{a}"]] * 2
            )
            for a in "ct"
        )
        difference = estimate_difference(*arms, 0.95)
        significant[row["metric_id"] - 1] += difference.low > 0 or difference.high < 0
    assert significant == [26, 27, 25, 27]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.title)
@pytest.mark.slow
def test_false_positive_rate(case):
    assert measure_false_wins(case, 100 if "looks" in case.title else 3_000)[0] <= 0.03
