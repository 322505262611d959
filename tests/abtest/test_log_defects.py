"""Duplicated, missing and stray rows in one arm of a simulated log, and clean controls."""

import numpy as np
import polars as pl
import pytest
from calibration.split_guards import ARMS, DAY, START, make_log

import unseat
from tests.support.samples import get_check

USER_COUNT = 2_000
TREATED = np.arange(USER_COUNT) % 2
DAY_INDEX = (pl.col("timestamp") - START) / DAY
IS_CONTROL, IS_CLICK = pl.col("arm") == "control", pl.col("signal") == "click"


def make_click_log(click_factor=1.0):
    rng = np.random.default_rng(0)
    views, clicks = 1 + rng.poisson(19, USER_COUNT), rng.poisson(2 * click_factor**TREATED)
    return make_log(rng, TREATED, views, clicks)


def duplicate_rows(log, predicate):
    return pl.concat([log, log.filter(predicate, DAY_INDEX < 4)])


def get_outcome(report):
    return report.verdict, report.blocked_by


@pytest.mark.parametrize("predicate", [IS_CONTROL & IS_CLICK, ~IS_CONTROL & ~IS_CLICK])
def test_duplicates_do_not_cause_worse(predicate):
    def analyze(click_factor):
        log = duplicate_rows(make_click_log(click_factor), predicate)
        return unseat.split(log.with_columns(device=pl.col("user_id") // 2 % 2), slices="device")

    report = analyze(1.0)
    assert get_outcome(report) == ("inconclusive", ("repeated_rows",))
    assert get_check(report, "repeated_rows").values["unadjusted_high"] < 0 < report.results[0].high
    assert all(result.verdict != "worse" for result in report.results)
    assert get_outcome(analyze(0.7)) == ("worse", ())


def test_repeated_errors_stay_worse():
    log = duplicate_rows(make_click_log(), ~IS_CONTROL & IS_CLICK)
    log = log.with_columns(pl.col("signal").replace("click", "error"))
    assert unseat.split(log, metrics="error").verdict == "worse"


def test_duplicates_with_generated_event_ids():
    def analyze(click_factor):
        log = duplicate_rows(make_click_log(click_factor), ~IS_CONTROL & IS_CLICK)
        return get_outcome(unseat.split(log.with_row_index("event_id")))

    assert analyze(1.0) == ("inconclusive", ("repeated_rows",))
    assert analyze(1.3) == ("better", ())


@pytest.mark.parametrize(
    ("metric", "is_lost"),
    [
        ("ctr", IS_CONTROL & IS_CLICK & DAY_INDEX.is_between(4.5, 7.5)),
        ("ctr", ~IS_CONTROL & ~IS_CLICK & (DAY_INDEX > 11)),
        ("click", IS_CONTROL & (DAY_INDEX > 11)),
        ("click", IS_CONTROL & IS_CLICK & (DAY_INDEX > 3)),
    ],
)
def test_outage_in_one_arm(metric, is_lost):
    report = unseat.split(make_click_log().filter(~is_lost), metrics=metric)
    assert get_outcome(report) == ("inconclusive", ("missing_events",))
    assert report.results[0].low < 0 < get_check(report, "missing_events").values["unadjusted_low"]
    assert unseat.split(make_click_log(2).filter(~is_lost), metrics=metric).verdict == "better"


def test_outage_in_both_arms_passes():
    report = unseat.split(make_click_log(1.3).filter(~DAY_INDEX.is_between(4, 7)))
    assert report.verdict == "better"
    assert {check.status for check in report.checks} == {"pass"}


def test_challenger_outage_stays_worse():
    log = make_click_log().filter(IS_CONTROL | ~IS_CLICK | (DAY_INDEX < 10))
    assert get_outcome(unseat.split(log)) == ("worse", ())


def test_signal_renamed_during_test():
    is_renamed = IS_CONTROL & IS_CLICK & (DAY_INDEX > 10)
    signal = pl.when(is_renamed).then(pl.lit("tap")).otherwise("signal")
    log = make_click_log().with_columns(signal=signal)
    assert get_outcome(unseat.split(log)) == ("inconclusive", ("missing_events",))
    report = unseat.split(log, metrics="ctr=tap+click/view")
    assert {check.status for check in report.checks} == {"pass"}


@pytest.mark.parametrize(("lost_count", "expected"), [(220, "inconclusive"), (0, "better")])
def test_lost_users_among_many_visitors(lost_count, expected):
    # 80% click in every group. The challenger loses only non-clickers, or gains 3 points.
    user_ids = np.arange(24_000)
    treated, rank = user_ids % 2, user_ids // 2 % 100
    clicks = rank >= 20 - 3 * treated * (lost_count == 0)
    has_arm = user_ids < 12_000
    has_arm[np.flatnonzero((treated == 1) & ~clicks)[:lost_count]] = False
    log = make_log(np.random.default_rng(0), treated, np.ones(len(user_ids), int), clicks)
    log = log.with_columns(pl.when(pl.Series(has_arm[log["user_id"]])).then("arm"))
    report = unseat.split(log, metrics="click")
    assert report.verdict == expected
    assert report.blocked_by == (("users_without_arm",) if lost_count else ())


@pytest.mark.parametrize("is_stray", [pl.col("user_id") == 5, pl.int_range(pl.len()) == 5])
def test_stray_arm_excluded(is_stray):
    arm = pl.when(is_stray).then(pl.lit("off")).otherwise("arm")
    log = make_click_log(1.3).with_columns(arm=arm)
    report = unseat.split(log, fraction=0.5)
    assert get_outcome(report) == ("better", ())
    assert get_check(report, "stray_arms").values == {"arms": ["off"]}
    planned = unseat.split(log, shares={"control": 0.4, "treatment": 0.4, "off": 0.2})
    assert get_check(planned, "sample_ratio").status == "fail"


def test_small_third_arm_is_sample_ratio_mismatch():
    arm = pl.when(pl.col("user_id") < 50).then(pl.lit("third")).otherwise("arm")
    assert "sample_ratio" in unseat.split(make_click_log(1.3).with_columns(arm=arm)).blocked_by


@pytest.mark.parametrize("column", ["user_email", "company"])
def test_unit_column_without_id_suffix(column):
    unit = np.arange(USER_COUNT) // 50

    def analyze(gap):
        revenue = unit // 2 % 10 + gap * (unit % 2)
        table = {column: unit, "arm": ARMS.gather(unit % 2), "revenue": revenue}
        return get_outcome(unseat.split(table, metrics="revenue"))

    assert analyze(0.5) == ("inconclusive", ("unit_choice",))
    assert analyze(5.0) == ("better", ())
