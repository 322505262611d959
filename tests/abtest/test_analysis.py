"""The analysis of split tests."""

from collections import Counter, defaultdict

import numpy as np
import polars as pl
import pytest
from pytest import approx

import unseat
from tests.support.ab_logs import (
    CONFIG,
    DAY,
    LOG,
    T0,
    list_result_values,
    make_user_table,
    simulate_event_log,
)
from tests.support.errors import raises_input_error
from tests.support.samples import get_check, write_file
from unseat import ExperimentConfig


def make_events(*rows):
    return pl.DataFrame(
        [(u, T0 + d * DAY, s, a) for u, d, s, a in rows],
        ["user_id", "timestamp", "signal", "arm"],
        orient="row",
    )


def test_standard_rates_match_direct_count(small_batches):
    counts, days, last = (
        defaultdict(Counter),
        defaultdict(lambda: defaultdict(set)),
        LOG["timestamp"].max(),
    )
    for user, time, signal, arm in LOG[:, :4].iter_rows():
        counts[arm][signal] += 1
        days[arm][user].add(time >= last - 7 * DAY)
    report = unseat.split(LOG)
    assert list(report.lifts) == ["ctr", "completion_rate", "return_rate"]
    for group in report.groups:
        count, periods_by_user = counts[group.arm], days[group.arm]
        assert (group.users, group.views, group.clicks) == (
            len(periods_by_user),
            count["view"],
            count["click"],
        )
        assert group.ctr == count["click"] / count["view"]
        assert group.completion_rate == count["complete"] / count["view"]
        assert group.return_rate == sum(
            len(periods) == 2 for periods in periods_by_user.values()
        ) / len(periods_by_user)
    for name, lift in report.lifts.items():
        control_value, treatment_value = (
            getattr(report.control, name),
            getattr(report.treatment, name),
        )
        assert (lift.gap, lift.lift) == approx(
            (treatment_value - control_value, treatment_value / control_value - 1)
        )


@pytest.mark.slow
def test_result_independent_of_file_format(small_batches):
    metrics = ["ctr", "return_rate", "revenue", "p90(latency_ms)", "retention_3"]
    expected = list_result_values(unseat.split(LOG, metrics=metrics, slices="device"))
    shuffled = LOG.sample(LOG.height, shuffle=True, seed=0).fill_nan(None)
    shuffled.with_columns(pl.col("signal").str.to_titlecase()).write_csv("log.csv")
    write_file("mixed/a.jsonl", shuffled[:999].write_ndjson())
    shuffled[999:].write_parquet("mixed/b.parquet")
    large = shuffled.with_columns(
        pl.col("user_id").cast(pl.UInt64) + pl.lit(2**63 - 200, pl.UInt64)
    )
    for log in (shuffled, "log.csv", "mixed", large):
        assert list_result_values(unseat.split(log, metrics=metrics, slices="device")) == approx(
            expected, nan_ok=True
        )


def test_event_log_matches_per_user_table():
    table = LOG.group_by("user_id", "arm", "device").agg(
        pl.col("revenue").fill_nan(0).sum(),
        *((pl.col("signal") == s).sum().alias(s) for s in ("view", "click", "share")),
    )
    options = {
        "metrics": ["ctr", "revenue", "any(share)", "acts=click+share/view"],
        "slices": "device",
    }
    assert list_result_values(unseat.split(LOG, **options)) == approx(
        list_result_values(unseat.split(table, **options))
    )


def test_unused_signals_ignored():
    noise = LOG.with_columns(signal=pl.format("other {}", pl.int_range(pl.len()) % 300))
    assert list_result_values(unseat.split(pl.concat([LOG, noise]))) == list_result_values(
        unseat.split(LOG)
    )


def test_gap_sign_follows_control(cli):
    table = make_user_table(range(20), range(20, 40)).with_columns(
        pl.col("arm").replace({"control": "champion", "treatment": "challenger"})
    )
    table.write_csv("t.csv")
    for control, gap, verdict in (("champion", 20, "better"), ("challenger", -20, "worse")):
        (result,) = cli(
            "split", "t.csv", "--control", control, "-m", "y", "--higher", "y", "--json"
        ).json["results"]
        assert (result["gap"], result["verdict"]) == (gap, verdict)
    assert "--control" in cli("split", "t.csv", "-m", "y", "--higher", "y").err


def test_user_without_clicks_counts_as_zero():
    log = make_events(
        (1, 0, "view", "control"),
        (2, 0, "view", "control"),
        (2, 0, "click", "control"),
        (3, 0, "view", "treatment"),
    )
    report = unseat.split(log, metrics=["ctr", "click", "completion_rate"])
    assert [(r.champion, r.lift) for r in report.results] == [(1 / 2, -1), (1 / 2, -1), (0, 0)]
    assert unseat.split(log, control="treatment").to_dict()["results"][0]["lift"] == "inf"


def test_empty_cell_requires_missing_option():
    table = make_user_table([2, None], [4, 6])
    with raises_input_error(r"row 2: 'y' is empty.*--missing zero or --missing drop"):
        unseat.split(table, metrics="y", higher="y")
    assert [
        unseat.split(table, metrics="y", higher="y", missing=m).results[0].champion
        for m in ("zero", "drop")
    ] == [1, 2]


def test_duplicate_rows_counted_once():
    table = make_user_table(range(20), range(1, 21))
    report = unseat.split(pl.concat([table] * 5), metrics="y", higher="y")
    assert list_result_values(report) == list_result_values(
        unseat.split(table, metrics="y", higher="y")
    )
    assert get_check(report, "repeated_rows").values == {"rows": 160}
    with raises_input_error("row 41: user '0' has an earlier row"):
        unseat.split(
            pl.concat([table, table.with_columns(pl.col("y") + 1)]), metrics="y", higher="y"
        )


@pytest.mark.parametrize(("two_arm_count", "verdict"), [(2, "better"), (40, "inconclusive")])
def test_users_in_two_arms_excluded(two_arm_count, verdict):
    other = pl.col("arm").replace({"control": "treatment", "treatment": "control"})
    log = simulate_event_log(lift=0.3)
    table = log.group_by("user_id", "arm").agg(click=(pl.col("signal") == "click").sum())
    for rows in (log, table):
        report = unseat.split(
            pl.concat([rows, rows.filter(pl.col("user_id") < two_arm_count).with_columns(other)]),
            metrics="click",
        )
        clean = unseat.split(rows.filter(pl.col("user_id") >= two_arm_count), metrics="click")
        assert (list_result_values(report), report.by_day, report.verdict) == (
            approx(list_result_values(clean)),
            clean.by_day,
            verdict,
        )
        assert get_check(report, "users_in_two_arms").status == (
            "warn" if two_arm_count <= 4 else "fail"
        )
        assert get_check(report, "users_in_two_arms").values == {"users": two_arm_count}
        assert report.control.users + report.treatment.users == 400 - two_arm_count


@pytest.mark.parametrize("bots", [1, 5])
def test_view_bots_block_win(bots):
    rng = np.random.default_rng(0)
    views = rng.integers(5, 30, 2_000)
    clicks = rng.binomial(views, 0.1)
    views[:bots], clicks[:bots] = 50_000, 0
    report = unseat.split(
        make_user_table(clicks[:1_000], clicks[1_000:], views=views), metrics="ctr=y/views"
    )
    assert report.verdict == "inconclusive"
    if bots > 1:
        assert report.results[0].low < 0 < get_check(report, "heavy_users").values["unadjusted_low"]
        assert all(f"'{bot}'" in get_check(report, "heavy_users").reason for bot in range(bots))


def test_click_bots_block_win():
    rng = np.random.default_rng(0)
    views = rng.integers(5, 30, 2_000)
    clicks = rng.binomial(views, 0.1)
    views[-8:], clicks[-8:] = 10, 500
    report = unseat.split(
        make_user_table(clicks[:1_000], clicks[1_000:], views=views), metrics="ctr=y/views"
    )
    assert (report.results[0].low < 0, report.blocked_by) == (True, ("heavy_users",))
    assert "'1992'" in get_check(report, "heavy_users").reason


def test_heavy_user_ids_reported():
    bots = make_events(*[(f"bot {n % 5}", 1, "view", "control") for n in range(50_000)])
    log = pl.concat([simulate_event_log(2_000)[:, :4].cast({"user_id": str}), bots])
    assert "'bot 3'" in get_check(unseat.split(log), "heavy_users").reason


def test_sample_ratio_mismatch():
    table = make_user_table([0, 1] * 300, [1, 2] * 200)
    report = unseat.split(table, metrics="y", higher="y")
    assert (get_check(report, "sample_ratio").status, report.verdict) == ("fail", "inconclusive")
    assert repr(report).startswith("No verdict")
    assert unseat.split(table, metrics="y", higher="y", fraction=0.4).verdict == "better"


def test_three_arms_bonferroni_level():
    table = pl.DataFrame({"variant": ["a", "b", "b", "c"] * 100, "y": np.arange(400) % 7})
    assert (
        get_check(unseat.split(table, control="b", metrics="y", higher="y"), "sample_ratio").status
        == "fail"
    )
    report = unseat.split(
        table, control="b", metrics="y", higher="y", shares={"a": 1, "b": 2, "c": 1}
    )
    assert [(r.model, r.level, r.units) for r in report.results] == [
        ("a", 0.975, 300),
        ("c", 0.975, 300),
    ]
    assert get_check(report, "sample_ratio").status == "pass"


def test_lift_of_negative_mean():
    (result,) = unseat.split(
        make_user_table([-11, -9] * 50, [-10, -8] * 50), metrics="y", higher="y"
    ).results
    assert 0 < result.lift_low < result.lift == approx(1 / 10)
    assert result.lift < result.lift_high


def test_cap_quantile():
    rare = [0.0] * 995 + [1, 2, 3, 4, 1000]
    (result,) = unseat.split(
        make_user_table(rare, [0.0] * 1000), metrics="y", higher="y", cap=0.75
    ).results
    assert result.champion == approx((1 + 2 + 3 + 4 + 4) / 1000)
    views = [10] * 199 + [10_000]
    (result,) = unseat.split(
        make_user_table([1] * 100, [1] * 99 + [1_000], views=views),
        metrics="y/views",
        higher="y/views",
        cap=0.99,
    ).results
    assert result.challenger == approx(1 / 10)


def test_retention_excludes_recent_users():
    rows = [
        (f"{arm}{u}", day, "view", arm)
        for arm in ("control", "treatment")
        for u, days in enumerate([(0, 7.5), (0, 6.9, 8), (6, 9)])
        for day in days
    ]
    (result,) = unseat.split(make_events(*rows), metrics="retention_7").results
    assert (result.champion, result.units) == (1 / 2, 4)
    early = unseat.split(make_events(*rows), metrics="retention_7", as_of=T0 + 3 * DAY)
    assert (early.to_dict()["results"][0]["gap"], early.verdict) == (None, "inconclusive")
    assert "cannot be measured yet" in repr(early)
    table = make_user_table([1, 0], [1, 0], timestamp=[T0, T0 + 9 * DAY] * 2).rename(
        {"y": "retention_7"}
    )
    assert unseat.split(table, metrics="retention_7").results[0].champion == 1


def test_arms_derived_from_experiment():
    expected = list_result_values(unseat.split(LOG))
    assert list_result_values(unseat.split(LOG.drop("arm"), experiment="exp")) == expected
    assert (
        list_result_values(unseat.split(LOG.drop("arm").with_columns(experiment_id=pl.lit("exp"))))
        == expected
    )
    assert get_check(unseat.split(LOG, experiment=CONFIG), "assignment").status == "pass"
    table = LOG.unique("user_id").select("user_id", "arm", y=1)
    for rows, metric in ((LOG, "ctr"), (table, "y")):
        wrong = unseat.split(rows, experiment="exp", hash="fnv1a", metrics=metric, higher=metric)
        assert (get_check(wrong, "assignment").status, wrong.verdict) == ("fail", "inconclusive")


def test_experiment_config_signals_and_period():
    config = ExperimentConfig(
        "exp", click_signals=["click", "share"], started_at=T0 + 4 * DAY, return_window=2 * DAY
    )
    log = LOG.filter(pl.col("timestamp") >= config.started_at).with_columns(
        pl.col("signal").replace("share", "click")
    )
    assert list_result_values(unseat.split(LOG, experiment=config)) == list_result_values(
        unseat.split(log, return_window="2d")
    )


def test_latency_metrics():
    slow = LOG.with_columns(pl.col("latency_ms") * pl.when(arm="treatment").then(1.5).otherwise(1))
    report = unseat.split(
        slow, metrics=["p95(latency_ms)", "over(latency_ms,100)", "mean(latency_ms)"]
    )
    latencies = slow.filter(arm="treatment")["latency_ms"].to_numpy()
    assert [r.challenger for r in report.results] == approx(
        [np.quantile(latencies, 0.95), np.mean(latencies > 100), latencies.mean()]
    )
    assert [r.verdict for r in report.results] == ["worse"] * 3
    assert (
        unseat.split(slow, metrics="mean(latency_ms)", higher="mean(latency_ms)").verdict
        == "better"
    )
    assert unseat.split(slow.head(500), metrics="p99(latency_ms)").verdict == "inconclusive"


def test_quantile_interval_ignores_copied_requests():
    once, copied = (
        unseat.split(pl.concat([LOG] * n), metrics="p90(latency_ms)").results[0] for n in (1, 20)
    )
    assert copied.high - copied.low == approx(once.high - once.low, rel=0.1)
