"""Guardrails, slices, CUPED, sample size plans and input errors of `split`."""

import polars as pl
import pytest
from pytest import approx

import unseat
from tests.support.ab_logs import DAY, LOG, T0, list_result_values, make_user_table
from tests.support.errors import raises_input_error
from tests.support.samples import get_check


@pytest.mark.parametrize(
    ("loss", "tolerance", "status"),
    [(0, 1, "pass"), (0, "20%", "pass"), (0, 0.01, "inconclusive"), (2, "5%", "fail")],
)
def test_guardrail_status(loss, tolerance, status):
    table = make_user_table(
        [0, 1] * 100, [2, 3] * 100, kept=[9, 11] * 100 + [9 - loss, 11 - loss] * 100
    )
    report = unseat.split(table, metrics="y", higher=["y", "kept"], guardrails={"kept": tolerance})
    assert (report.verdict, get_check(report, "guardrail").status) == ("better", status)
    assert ("guardrail" in repr(report).splitlines()[0]) == (status != "pass")


def test_zero_error_guardrail_requires_large_sample():
    for count, status in ((20, "inconclusive"), (2_000, "pass")):
        table = make_user_table([0] * count, [1] * count, errors=0)
        assert (
            get_check(
                unseat.split(table, metrics="y", higher="y", guardrails={"errors": 0.01}),
                "guardrail",
            ).status
            == status
        )


def test_slice_harm():
    table = make_user_table(
        [5, 6] * 100, [9, 10] * 80 + [1, 2] * 20, device=(["web"] * 160 + ["app"] * 40) * 2
    )
    report = unseat.split(table, metrics="y", higher="y", slices="device")
    assert [(r.slice, r.verdict) for r in report.results[1:]] == [
        ({"device": "app"}, "worse"),
        ({"device": "web"}, "better"),
    ]
    assert (get_check(report, "slice_harm").status, report.results[1].level) == ("fail", 0.975)


def test_pre_period_matches_cuped():
    start, metrics = T0 + 7 * DAY, ["ctr", "revenue"]
    totals = [
        ((pl.col("signal") == s) & when).sum().alias(name + s)
        for s in ("view", "click")
        for name, when in (
            ("", pl.col("timestamp") >= start),
            ("old_", pl.col("timestamp") < start),
        )
    ]
    revenue = pl.col("revenue").fill_nan(0)
    table = (
        LOG.filter((pl.col("timestamp") >= start).any().over("user_id"))
        .group_by("user_id", "arm")
        .agg(
            *totals,
            revenue.filter(pl.col("timestamp") >= start).sum(),
            spent=revenue.filter(pl.col("timestamp") < start).sum(),
        )
    )
    expected = unseat.split(
        table, metrics=metrics, cuped={"ctr": "old_click/old_view", "revenue": "spent"}
    )
    assert list_result_values(
        unseat.split(LOG, metrics=metrics, start=start, pre_period=True)
    ) == approx(list_result_values(expected))
    assert list_result_values(expected) != approx(
        list_result_values(unseat.split(table, metrics=metrics))
    )


def test_covariate_imbalance_blocks_verdict():
    table = make_user_table([0, 1] * 100, [0, 1] * 100, later=[0, 1] * 100 + [5, 6] * 100)
    report = unseat.split(table, metrics="y", higher="y", cuped={"y": "later"})
    assert (report.verdict, get_check(report, "covariate_balance").status) == (
        "inconclusive",
        "fail",
    )


def test_derived_arms_and_signals_checks():
    assert (
        "'exp', fraction 0.5"
        in get_check(unseat.split(LOG.drop("arm"), experiment="exp"), "derived_arms").reason
    )
    misnamed = unseat.split(LOG.with_columns(pl.col("signal").replace("click", "clicked")))
    assert get_check(misnamed, "signals").status == "inconclusive"
    assert set(misnamed.blocked_by) == {"zero_metric", "signals"}


def test_daily_gaps():
    day = unseat.split(LOG).by_day[2]
    rows = LOG.filter(pl.col("timestamp").dt.day() == 3, arm="treatment")["signal"]
    assert (day["day"], day["challenger"]) == (
        "2026-03-03",
        approx((rows == "click").sum() / (rows == "view").sum()),
    )
    report = unseat.split(LOG, metrics="revenue")
    assert sum(row["gap"] for row in report.by_day) == approx(report.results[0].gap)


def test_sequential_interval_width():
    fixed, anytime = (
        unseat.split(LOG, sequential=s, planned_users=400).results[0] for s in (False, True)
    )
    assert (anytime.high - anytime.low) / (fixed.high - fixed.low) == approx(
        3.035 / 1.96, abs=0.001
    )


def test_plan_sample_size(cli):
    planned = cli(
        "plan", "--lift", "10%", "--baseline", 0.2, "--users-per-day", 1_000, "--json"
    ).json
    assert planned["users"] == approx(2 * 2.8016**2 * (0.2 * 0.8 + 0.22 * 0.78) / 0.02**2, abs=1)
    assert planned["days"] == 14
    report = unseat.split(LOG, plan=0.05)
    expected = (
        400
        * (
            2.8016
            * (report.results[0].high - report.results[0].gap)
            / 1.966
            / (0.05 * report.control.ctr)
        )
        ** 2
    )
    assert report.plan.users == approx(expected, rel=0.2)
    assert "To show a lift of +5.0%" in repr(report)


def test_cli_output_formats(cli):
    LOG.fill_nan(None).write_csv("log.csv")
    options = ["--guardrail", "slow=over(latency_ms,100)=0.05", "--slice", "device"]
    assert (
        cli("split", "log.csv", *options, "--json").json
        == unseat.split(
            "log.csv", guardrails={"slow=over(latency_ms,100)": 0.05}, slices="device"
        ).to_dict()
    )
    assert (
        "ctr of treatment, by day"
        in cli("split", "log.csv", *options, "--markdown", "--html", "p.html").out
    )


@pytest.mark.parametrize(
    ("log", "options", "message"),
    [
        (LOG, {"metrics": "clik", "higher": "clik"}, "Did you mean 'click'"),
        (LOG, {"metrics": ["a/b/c", "p95(x,1)"]}, "(?s)'a/b/c'.*'p95"),
        (LOG, {"start": "2030-01-01"}, "no events"),
        (LOG, {"pre_period": True}, "--from"),
        (LOG, {"pre_period": True, "start": T0}, "no events before"),
        (LOG, {"metrics": "p95(cpu)"}, "--lower .* or --higher"),
        (LOG, {"guardrails": ["ctr=1%"]}, "takes a dict"),
        (LOG.with_columns(count=3), {}, "Pivot it"),
        (LOG.with_columns(pl.format("{}.0", "user_id")), {"experiment": "exp"}, "without .0"),
        (LOG, {"guardrails": {"ctr": 0.1}}, "negative --margin"),
        (LOG, {"fraction": 50}, "--fraction is '50'.* at most 0.9999"),
        (LOG, {"experiment": unseat.ExperimentConfig("exp", 1)}, "--fraction is '1'"),
        (LOG, {"shares": {"control": 0}}, "--share control=0 is out of range"),
        (LOG, {"cuped": {"ctr": "revenue"}}, "pass --pre-period and --from"),
        (
            LOG.drop("timestamp").with_columns(screen=pl.int_range(pl.len()) % 2),
            {"metrics": "ctr", "slices": "screen"},
            "Add a timestamp",
        ),
        (LOG.drop("arm"), {}, "--experiment"),
        (LOG.drop("signal"), {}, "--column signal=NAME"),
        (LOG.filter(arm="control"), {}, "two or more"),
        (LOG.filter(pl.col("signal") != "view"), {}, "ctr=tap/impression"),
        (LOG.with_columns(experiment_id="device"), {}, "Choose one"),
        (LOG.with_columns(arm="user_id"), {}, "the limit is 50"),
        (pl.concat([LOG, LOG[:1].with_columns(signal=pl.lit("click."))]), {}, "one spelling"),
        (
            make_user_table([1], [2]).with_columns(arm=pl.Series(["control", "Control"])),
            {"metrics": "y", "higher": "y"},
            "one spelling",
        ),
    ],
)
def test_invalid_input(log, options, message):
    with raises_input_error(message):
        unseat.split(log, **options)


def test_slice_harm_inconclusive_without_verdicts():
    unbalanced = make_user_table([5, 6] * 300, [1, 2] * 200, device="app")
    report = unseat.split(unbalanced, metrics="y", higher="y", slices="device")
    assert get_check(report, "slice_harm").status == "inconclusive"


def test_error_uses_python_parameter_names():
    with pytest.raises(unseat.InputError, match='Pass lower="y" or higher="y"'):
        unseat.split(make_user_table([1], [2]), metrics="y")


@pytest.mark.parametrize("metrics", [["rate=click/view", "ctr"], ["ctr", "rate=click/view"]])
def test_missing_signal_is_refused_in_any_metric_order(metrics):
    log = LOG.filter(pl.col("signal") != "view")
    with raises_input_error("no signal or column 'view'"):
        unseat.split(log, metrics=metrics)
