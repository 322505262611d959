"""Logged assignment, exposures and default metrics, on simulated data."""

import sqlite3
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import tea_tasting as tea
from calibration.exposures import DAY, START, simulate_experiment
from pytest import approx

import unseat
from tests.support.ab_logs import LOG, list_result_values
from tests.support.samples import get_check, get_statuses
from unseat.abtest.arm_resolution import ArmResolver
from unseat.abtest.exposure_index import ExposureRules, build_exposure_index
from unseat.errors import InputError, NoDataError

ARMS = "control", "treatment"
HOUR = 3_600
TIME, USER = pl.col("timestamp"), pl.col("user_id")
IS_TREATED = pl.col("arm") == "treatment"
EVENTS, EXPOSURES = simulate_experiment(np.random.default_rng(0), 1_500, lift=0.5)


def make_events(rows):
    events = pl.DataFrame(rows, ["user_id", "timestamp", "signal"], orient="row")
    return events.with_columns(TIME + START)


def make_exposures(rows):
    exposures = pl.DataFrame(rows, ["user_id", "timestamp", "arm"], orient="row")
    return exposures.with_columns(TIME + START)


def merge_into_log(events, exposures):
    return pl.concat([events, exposures.with_columns(signal=pl.lit("exposure"))], how="diagonal")


def split_in_layout(layout, events, exposures, **options):
    if layout == "table":
        return unseat.split(events, exposures=exposures, **options)
    return unseat.split(merge_into_log(events, exposures), **options)


def get_means(report):
    return report.results[0].champion, report.results[0].challenger


def to_naive_times(table, hours=0):
    return table.with_columns(pl.from_epoch(TIME + int(hours * HOUR)))


def aggregate_by_user(events, exposures):
    users = exposures.group_by("user_id").agg(pl.col("arm").first(), exposed_at=TIME.min())
    is_after = pl.col("exposed_at") <= TIME
    return (
        users.join(events, "user_id", "left")
        .group_by("user_id", "arm")
        .agg(
            ((pl.col("signal") == signal) & in_period).sum().alias(signal + suffix)
            for signal in ("view", "click")
            for suffix, in_period in (("", is_after), ("_before", ~is_after))
        )
    )


def test_logged_assignment_selects_rows():
    rows = [
        (user, experiment, ARMS[user % 2], user // 2 % 5 < converted[user % 2])
        for user in range(400)
        for experiment, converted in (("ranker", (1, 2)), ("banner", (4, 3)))
    ]
    table = pl.DataFrame(rows, ["user_id", "experiment_id", "arm", "converted"], orient="row")
    options = {"experiment": "ranker", "metrics": "converted"}
    assert get_statuses(unseat.split(table, **options))["assignment"] == "fail"
    report = unseat.split(table, assignment="logged", **options)
    assert get_means(report) == approx((0.2, 0.4))
    assert report.verdict == "better"
    assert get_statuses(report) == {"sample_ratio": "pass", "users_in_two_arms": "pass"}

    crossed = pl.concat([table, table.head(40).with_columns(arm=pl.lit("control"))])
    report = unseat.split(crossed, assignment="logged", **options)
    assert "users_in_two_arms" in report.results[0].blocked_by
    config = unseat.ExperimentConfig("ranker", treatment_fraction=0.2)
    report = unseat.split(table, assignment="logged", experiment=config, metrics="converted")
    assert report.results[0].blocked_by == ("sample_ratio",)


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (LOG, {"assignment": "hash"}, "experiment"),
        (LOG, {"assignment": "logged", "hash": "fnv1a"}, "hash"),
        (LOG.drop("arm"), {"assignment": "logged", "experiment": "exp"}, "'arm'"),
        (EVENTS.drop("signal"), {"exposures": EXPOSURES}, "events"),
        (EVENTS.drop("timestamp"), {"exposures": EXPOSURES}, "timestamp"),
        (EVENTS, {"exposures": EXPOSURES, "summary": True}, "summary"),
        (EVENTS, {"exposures": EXPOSURES, "as_of": "2020-01-01"}, "no exposures"),
        (EVENTS, {"exposures": EXPOSURES.filter(IS_TREATED)}, "has the arms"),
    ],
)
def test_invalid_input(table, options, message):
    with pytest.raises(InputError, match=message):
        unseat.split(table, **options)


@pytest.mark.parametrize("user_count", [0, 1, 5_000])
def test_index_matches_a_dictionary(user_count):
    rng = np.random.default_rng(1)
    ids = rng.integers(-(2**62), 2**62, 2 * user_count + 1)
    times = rng.integers(-(10**15), 10**15, user_count)
    rows = pl.DataFrame({"user_id": ids[:user_count], "timestamp": times})
    rules = ExposureRules(
        arms=ArmResolver("rows", "control", True, None, None), start=None, is_in_log=False
    )
    index = build_exposure_index(rows.with_columns(arm=pl.lit("control")), rules)
    matches = index.match_events(ids, np.zeros(len(ids), np.int64))
    assert matches.is_included.tolist() == [i < user_count for i in range(len(ids))]
    assert matches.is_before[:user_count].tolist() == (times > 0).tolist()


@pytest.mark.parametrize("pre_period", [False, True])
@pytest.mark.parametrize("layout", ["table", "log"])
def test_against_tea_tasting(layout, pre_period):
    events = EVENTS if layout == "table" else EVENTS.join(EXPOSURES, "user_id", "semi")
    report = split_in_layout(
        layout, events, EXPOSURES, metrics=["ctr", "click"], pre_period=pre_period
    )
    covariates = ["click_before", "view_before"] if pre_period else []
    experiment = tea.Experiment(
        ctr=tea.RatioOfMeans("click", "view", *covariates),
        click=tea.Mean("click", *covariates[:1]),
        variant="arm",
    )
    for name, expected in experiment.analyze(aggregate_by_user(EVENTS, EXPOSURES)).items():
        actual = report.lifts[name]
        assert actual.units == EXPOSURES["user_id"].n_unique()
        assert (actual.champion, actual.challenger) == approx(
            (expected.control, expected.treatment)
        )
        assert (actual.low, actual.high) == approx(
            (expected.effect_size_ci_lower, expected.effect_size_ci_upper),
            abs=0.03 * (actual.high - actual.low),
        )
    assert report.verdict == "better"
    assert set(get_statuses(report).values()) == {"pass"}


def test_users_are_the_exposed():
    exposures = make_exposures([(user, 100, ARMS[user % 2]) for user in range(40)])
    events = make_events(
        [(user, 99, "purchase") for user in range(40)]
        + [(user, 100, "purchase") for user in (0, 1, 3, 5, 1_000, 1_001)]
    )
    events = events.with_columns(revenue=10.0, arm=pl.lit("ignored"))
    report = unseat.split(events, exposures=exposures, metrics=["purchase", "revenue"])
    assert [group.users for group in report.groups] == [20, 20]
    assert get_means(report) == approx((1 / 20, 3 / 20))
    assert report.lifts["revenue"].challenger == approx(30 / 20)
    assert get_check(report, "exposure_ids").values == {"users": 40, "users_with_events": 4}


@pytest.mark.parametrize("layout", ["table", "log"])
def test_retention_counts_from_exposure(layout):
    exposures = make_exposures([(user, 2 * DAY, ARMS[user % 2]) for user in range(40)])
    events = make_events(
        [(user, offset, "view") for user in range(40) for offset in (0, DAY, 5 * DAY)]
        + [(user, 3 * DAY + 1, "view") for user in (0, 1, 3)]
    )
    report = split_in_layout(layout, events, exposures, metrics="retention_1")
    assert get_means(report) == approx((1 / 20, 2 / 20))


@pytest.mark.parametrize("layout", ["table", "log"])
def test_ramp_before_start(layout):
    """Users 0 to 59 are first in control. Odd ones up to 39 move; 40 to 59 never return."""
    exposures = make_exposures(
        [(user, DAY, "control") for user in range(60)]
        + [(user, (2 if user < 20 else 5) * DAY, "treatment") for user in range(1, 40, 2)]
    )
    events = make_events(
        [(user, 0, "click") for user in range(40) for _ in range(user // 2 % 3)]
        + [(user, 2 * DAY, "click") for user in range(60) for _ in range(user % 2 * 9)]
        + [(user, day * DAY, "click") for user in range(40) for day in (4, 6)]
    )
    for pre_period in (False, True):
        report = split_in_layout(
            layout, events, exposures, metrics="click", start=START + 3 * DAY, pre_period=pre_period
        )
        assert [group.users for group in report.groups] == [20, 20]
        assert get_means(report) == approx((2, 2))
        assert set(get_statuses(report).values()) == {"pass"}
    report = split_in_layout(layout, events, exposures, metrics="click")
    assert get_check(report, "users_in_two_arms").values == {"users": 20}


def test_earlier_exposure_without_ramp_counts_with_zeros():
    exposures = make_exposures([(user, 0, ARMS[user % 2]) for user in range(40)])
    events = make_events([(user, day * DAY, "click") for user in range(10) for day in (1, 3)])
    report = unseat.split(events, exposures=exposures, metrics="click", start=START + 2 * DAY)
    assert get_means(report) == approx((5 / 20, 5 / 20))


@pytest.mark.slow
def test_experiments_nested_fields_and_slices(cli):
    other = EXPOSURES.with_columns(pl.col("arm").reverse(), flag=pl.lit("banner"))
    pl.concat([other, EXPOSURES.with_columns(flag=pl.lit("ranker"))]).select(
        USER.cast(pl.String), TIME, pl.struct("flag", "arm").alias("test"), tier=USER % 2
    ).write_ndjson("exposures.jsonl")
    EVENTS.with_columns(device=USER % 3).write_parquet("events.parquet")
    report = cli(
        *("split", "events.parquet", "--exposures", "exposures.jsonl", "--json"),
        *("--experiment", "ranker", "--assignment", "logged", "--slice", "tier"),
        *("--slice", "device", "--column", "arm=test.arm", "--column", "experiment_id=test.flag"),
    ).json
    results = [result for result in report["results"] if result["metric"] == "ctr"]
    assert results[0]["gap"] == approx(unseat.split(EVENTS, exposures=EXPOSURES).results[0].gap)
    units = {str(result["slice"]): result["units"] for result in results}
    assert units["{'tier': '0'}"] == EXPOSURES.filter(USER % 2 == 0)["user_id"].n_unique()
    assert "{'device': '2'}" in units


def test_exposures_from_sql(cli):
    with closing(sqlite3.connect("flags.db")) as connection, connection:
        connection.execute("CREATE TABLE exposures (user_id TEXT, timestamp INTEGER, arm TEXT)")
        connection.executemany("INSERT INTO exposures VALUES (?, ?, ?)", EXPOSURES.rows())
    Path("exposures.sql").write_text("SELECT * FROM exposures")
    EVENTS.write_parquet("events.parquet")
    options = "--exposures", "exposures.sql", "--database", "sqlite:///flags.db", "--json"
    result = cli("split", "events.parquet", *options).json["results"][0]
    assert result["low"] == approx(unseat.split(EVENTS, exposures=EXPOSURES).results[0].low)


def test_hash_derives_or_verifies_exposed_arms():
    config = unseat.ExperimentConfig("exp")
    arms = pl.Series("arm", unseat.assign_groups(EXPOSURES["user_id"], config).astype(str))
    verified = unseat.split(EVENTS, exposures=EXPOSURES.with_columns(arms), experiment=config)
    derived = unseat.split(EVENTS, exposures=EXPOSURES.drop("arm"), experiment=config)
    assert list_result_values(verified) == approx(list_result_values(derived))
    assert get_statuses(verified)["assignment"] == "pass"
    foreign = unseat.split(EVENTS, exposures=EXPOSURES, experiment=config)
    assert get_statuses(foreign)["assignment"] == "fail"


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["table", "log"])
def test_spilled_shards_give_the_same_report(layout, small_shards):
    events = EVENTS.filter(USER < 300).with_columns(revenue=TIME % 7, device=USER % 2)
    exposures = EXPOSURES.filter(USER < 300)
    options = {"metrics": ["ctr", "revenue", "retention_1", "return_rate"], "slices": "device"}
    options |= {"pre_period": True, "start": START + 9 * DAY}
    expected = split_in_layout(layout, events, exposures, **options)
    small_shards()
    actual = split_in_layout(layout, events, exposures, **options)
    assert list_result_values(actual) == approx(list_result_values(expected), nan_ok=True)
    assert [check.reason for check in actual.checks] == [check.reason for check in expected.checks]


@pytest.mark.slow
def test_spilled_exposures_are_compacted(monkeypatch):
    expected = unseat.split(EVENTS, exposures=EXPOSURES, start=START + 9 * DAY)
    monkeypatch.setattr("unseat.execution.embedded.MAX_IN_MEMORY_BYTES", 1 << 20)
    monkeypatch.setattr("unseat.execution.partitions.SHARD_BYTES", 1 << 20)
    actual = unseat.split(EVENTS, exposures=pl.concat([EXPOSURES] * 40), start=START + 9 * DAY)
    assert list_result_values(actual) == approx(list_result_values(expected))


def test_unmatched_ids():
    with pytest.raises(NoDataError, match="'user-"):
        unseat.split(EVENTS, exposures=EXPOSURES.with_columns(user_id=pl.format("user-{}", USER)))
    padded = EXPOSURES.with_columns(USER.cast(pl.String).str.zfill(3))
    with pytest.raises(InputError, match="one format"):
        unseat.split(EVENTS, exposures=padded)
    shifted = EXPOSURES.with_columns(USER + 10**6 * IS_TREATED)
    report = unseat.split(EVENTS, exposures=shifted, metrics="click", lower="click")
    assert "exposure_ids" in report.results[0].blocked_by


@pytest.mark.parametrize("layout", ["table", "log"])
def test_one_arm_logs_exposures_later(layout):
    events, exposures = simulate_experiment(np.random.default_rng(2), 1_500, lift=0)
    delayed = exposures.with_columns(TIME + 90 * IS_TREATED)
    report = split_in_layout(layout, events, delayed, guardrails={"view": "1%"})
    assert get_statuses(report)["guardrail"] == "inconclusive"
    assert get_statuses(report)["sample_ratio"] == "pass"
    assert "exposure_balance" in report.results[0].blocked_by


@pytest.mark.parametrize(
    ("hours", "margin", "status"),
    [(0, 0, None), (5.5, 0, "inconclusive"), (-8, 0, "warn"), (-8, "-1%", "inconclusive")],
)
def test_exposures_in_another_time_zone(hours, margin, status):
    report = unseat.split(EVENTS, exposures=to_naive_times(EXPOSURES, hours), margin=margin)
    assert get_statuses(report).get("exposure_times") == status
    assert (report.verdict == "better") == (status != "inconclusive")
    if status:
        assert get_check(report, "exposure_times").values == {"offset_hours": -hours}


def test_dates_without_times():
    events, exposures = (
        to_naive_times(t).with_columns(TIME.dt.date()) for t in (EVENTS, EXPOSURES)
    )
    assert get_statuses(unseat.split(EVENTS, exposures=exposures))["exposure_times"] == "warn"
    report = unseat.split(events, exposures=exposures, margin="-1%")
    assert report.results[0].blocked_by == ("exposure_times",)
    with pytest.raises(InputError, match="has dates"):
        unseat.split(events, exposures=EXPOSURES)


def test_exposures_after_the_log_are_left_out():
    late = make_exposures([(10**6, 30 * DAY, "control")])
    report = unseat.split(EVENTS, exposures=pl.concat([EXPOSURES, late], how="diagonal"))
    assert get_check(report, "exposure_times").values == {"rows": 1}
    assert report.results[0].units == EXPOSURES["user_id"].n_unique()


def test_default_metrics_follow_the_log():
    log = LOG.filter(pl.col("signal") != "complete")
    search_log = log.with_columns(pl.col("signal").replace("view", "impression"))
    report = unseat.split(search_log)
    assert list(report.lifts) == ["ctr", "return_rate"]
    assert list_result_values(report) == approx(list_result_values(unseat.split(log)))
    assert report.control.completions is report.control.completion_rate is None
    assert report.by_day == unseat.split(log).by_day
    assert list(unseat.split(log, return_window=timedelta(days=30)).lifts) == ["ctr"]
    assert "completion_rate" in unseat.split(log, guardrails={"completion_rate": 0.1}).lifts
    with pytest.raises(NoDataError, match="'view'"):
        unseat.split(search_log, metrics="click/view")
