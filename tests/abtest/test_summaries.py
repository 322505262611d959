"""`split` on a row per arm, against the same simulated users' rows and against oracles."""

import math

import numpy as np
import polars as pl
import pytest
import tea_tasting as tea
from polars.testing import assert_frame_equal
from pytest import approx
from tea_tasting.aggr import Aggregates

import unseat
from tests.support.cost_configs import make_cost_config
from tests.support.errors import raises_input_error
from tests.support.samples import get_check, get_statuses

ARMS = {"arm": ["control", "treatment"], "users": [10_000, 10_000]}
COUNTS = ARMS | {"converted": [1_000, 1_200]}
MEANS = {"y_mean": [0.1, 0.12]}


@pytest.mark.parametrize("options", [{}, {"sequential": True}, {"margin": "-2%"}, {"plan": "5%"}])
def test_summary_equals_rows(options):
    rng = np.random.default_rng(0)
    arm = rng.choice(["b", "control", "a"], 3_000)
    rows = pl.DataFrame(
        {
            "arm": arm,
            "revenue": rng.uniform(5, 15, len(arm)) + (arm == "a"),
            "errors": rng.random(len(arm)) < 0.02,
        }
    )
    summary = rows.group_by("arm", maintain_order=True).agg(
        users=pl.len(),
        revenue_mean=pl.mean("revenue"),
        revenue_std=pl.std("revenue"),
        errors=pl.sum("errors"),
    )
    options = options | {"metrics": "revenue", "guardrails": {"errors": 0.03}}
    expected = unseat.split(rows, **options)
    actual = unseat.split(summary, summary=True, **options)
    assert (actual.verdict, actual.groups) == ("better", expected.groups)
    assert_frame_equal(actual.to_frame(), expected.to_frame())
    assert (actual.plan and actual.plan.users) == (expected.plan and expected.plan.users)
    for name in ("sample_ratio", "guardrail"):
        assert get_check(actual, name).values == approx(get_check(expected, name).values)


def test_against_tea_tasting_aggregates():
    means, variances = [5.0, 5.2], [30.0, 34.0]
    aggregates = [
        Aggregates(10_000, {"revenue": mean}, {"revenue": variance})
        for mean, variance in zip(means, variances, strict=True)
    ]
    expected = tea.Mean("revenue").analyze(dict(enumerate(aggregates)), 0, 1)
    table = ARMS | {"revenue_mean": means, "revenue_var": variances}
    (actual,) = unseat.split(table, summary=True).results
    assert (actual.low, actual.high, actual.lift_low, actual.lift_high) == approx(
        (
            expected.effect_size_ci_lower,
            expected.effect_size_ci_upper,
            expected.rel_effect_size_ci_lower,
            expected.rel_effect_size_ci_upper,
        ),
        abs=1e-4,
    )


@pytest.mark.slow
def test_asos_significant_treatment_counts(public_data_directory):
    path = public_data_directory / "asos" / "experiments.csv.gz"
    rows = pl.read_csv(path, schema_overrides={"experiment_id": str}, infer_schema_length=None)
    keys = ["experiment_id", "variant_id", "metric_id"]
    last_rows = rows.sort("time_since_start").unique(keys, keep="last").drop_nulls()
    columns = {"users": "count", "y_mean": "mean", "y_var": "variance"}
    significant_counts = [0] * 4
    for row in last_rows.iter_rows(named=True):
        table = ARMS | {name: [row[f"{key}_c"], row[f"{key}_t"]] for name, key in columns.items()}
        (result,) = unseat.split(table, summary=True, higher="y").results
        significant_counts[row["metric_id"] - 1] += result.low > 0 or result.high < 0
    assert significant_counts == [26, 27, 25, 27]


def test_row_checks_are_not_run_and_cost_accepts_result(cli):
    pl.DataFrame(COUNTS).write_csv("arms.csv")
    output = cli("split", "arms.csv", "--summary", "--margin", "+2%", "--json").json
    report = unseat.split(COUNTS, summary=True, margin="+2%")
    assert output == report.to_dict()
    statuses = get_statuses(report)
    assert statuses.pop("sample_ratio") == "pass"
    assert set(statuses.values()) == {"not_run"}
    assert {"users_in_two_arms", "heavy_users", "unit_choice"} <= statuses.keys()
    assert "assumed independent" in " ".join(repr(report).split())
    cost = unseat.cost(make_cost_config({"converted": 1_000}), output)
    assert (cost.verdict, cost.gap.low) == ("better", report.results[0].low)


def test_sample_ratio_mismatch_blocks_verdict():
    table = COUNTS | {"users": [10_000, 9_000]}
    assert unseat.split(table, summary=True).blocked_by == ("sample_ratio",)
    assert unseat.split(table, summary=True, fraction=9 / 19).verdict == "better"


@pytest.mark.parametrize(("user_count", "status"), [(20, "inconclusive"), (2_000, "pass")])
@pytest.mark.parametrize("columns", [["errors"], ["errors_mean", "errors_std"]])
def test_zero_error_guardrail_requires_large_sample(user_count, status, columns):
    table = ARMS | {"users": [user_count] * 2, "click": [5, 9]} | dict.fromkeys(columns, (0, 0))
    report = unseat.split(table, summary=True, metrics="click", guardrails={"errors": 0.01})
    assert get_check(report, "guardrail").status == status


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"arm": ["control", "control"], "y": [1, 2]}, "one row per arm"),
        ({"users": [10, 0], "y": [0, 0]}, "'users' is '0'"),
        ({"users": [0.5, 0.5], "y": [0, 0]}, "'users' is '0.5'"),
        ({"y": [10, 10_001]}, "arm 'treatment': 'y' is 10001"),
        ({"y": [-1, 1]}, "must count users"),
        ({"y": [0.1, 0.12]}, "must count users"),
        ({"conversion_rate": [10, 12]}, "must count users"),
        ({"revenue": [1_000, 1_200]}, "revenue_mean"),
        ({"y": [1, 2], "z": [1, 2]}, "Name the one that decides"),
        (MEANS, "without y_std or y_var"),
        (MEANS | {"y_var": [0.09, None]}, "'y_var' is empty"),
        (MEANS | {"y_var": [0.09, math.inf]}, "finite"),
        (MEANS | {"y_std": [0.3, -0.3]}, "negative"),
        (MEANS | {"y_var": [0.09, 0]}, "the same value"),
        (MEANS | {"y_var": [0.3, 0.32], "y_std": [0.3, 0.32]}, "not the square"),
        (MEANS | {"y_std": [0.003, 0.0032]}, "standard error"),
        ({"clicks_mean": [2.5, 2.6], "clicks_std": [0.04, 0.04]}, "standard error"),
        ({"revenue_mean": [5.0, 5.1], "revenue_std": [0.16, 0.17]}, "standard error"),
        ({"revenue_mean": [50_000, 50_200], "revenue_std": [16, 17]}, "too small"),
        (MEANS | {"y_std": [0.3, 0.3], "y_count": [300, 250]}, "'y_count' is 300"),
        ({"clicks": [3_000, 3_300], "views": [90_000, 120_000]}, "counts events"),
        (
            {"arm": ["control", "b", "Total"], "users": [50, 60, 110], "y": [1, 2, 3]},
            "'Total' is the sum",
        ),
    ],
)
def test_invalid_summary_is_rejected(columns, message):
    name = next(name for name in columns if name not in ARMS).removesuffix("_mean")
    options = {} if "z" in columns else {"metrics": name, "higher": name}
    with raises_input_error(message):
        unseat.split(ARMS | columns, summary=True, **options)


@pytest.mark.parametrize(
    "columns",
    [
        {"y": [0, 10_000]},
        {"conversion_rate": [1_000, 1_200]},
        MEANS | {"y_std": [0.01, 0.01]},
        MEANS | {"y_std": [0.3, 0.32], "y_var": [0.09, 0.106]},
        {"converted_mean": [0.1, 0.12], "converted_std": [0.3, 0.32]},
        {"clicks_mean": [2.5, 2.7], "clicks_std": [4.0, 4.0]},
        {"revenue_mean": [5.0, 6.0], "revenue_std": [16, 17]},
        MEANS | {"y_std": [0.3, 0.3], "y_count": [10_000, 10_000]},
        MEANS | {"y_std": [0.3, 0.3], "y_count": [1_000, 1_200]},
        {"clicks": [3_000, 3_300], "views": [9_000, 9_000]},
    ],
)
def test_valid_summary_is_accepted(columns):
    name = next(iter(columns)).removesuffix("_mean")
    assert unseat.split(ARMS | columns, summary=True, metrics=name, higher=name).verdict == "better"


def test_arm_with_half_of_users_is_accepted():
    table = {"arm": ["control", "a", "b"], "users": [2_000, 1_000, 1_000], "click": [200, 200, 200]}
    report = unseat.split(table, summary=True, shares={"control": 0.5, "a": 0.25, "b": 0.25})
    assert report.verdict == "better"


def test_margin_outside_proportion_range_is_rejected():
    table = ARMS | {"converted": [1_000, 800]}
    with raises_input_error("Write 2% for a share of the control, or 0.02"):
        unseat.split(table, summary=True, margin=-2)
    assert unseat.split(table, summary=True, margin="-2%").verdict == "worse"
    assert unseat.split(table, summary=True, margin=-0.05).verdict == "better"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"slices": "arm"}, "--slice needs a row"),
        ({"unit": "arm"}, "--unit needs a row"),
        ({"cuped": {"converted": "before"}}, "--cuped needs a row"),
        ({"cap": 0.99}, "--cap needs a row"),
        ({"exposures": pl.DataFrame(ARMS)}, "--exposures needs a row"),
        ({"assignment": "hash"}, "needs user ids"),
        ({"metrics": "p95(converted)"}, "needs a row"),
        ({"metrics": "converted/view"}, "needs a row"),
        ({"metrics": "click"}, "no metric 'click'; it has 'converted'"),
        ({"control": "a"}, "--control"),
        ({"summary": False, "metrics": "converted"}, "Pass --summary"),
    ],
)
def test_unsupported_option_is_rejected(options, message):
    with raises_input_error(message):
        unseat.split(COUNTS, **{"summary": True} | options)
