"""Defective A/B data gives no false win, and clean data still wins. All data is simulated."""

import numpy as np
import polars as pl
import pytest
from calibration import split_guards
from calibration.split_guards import ARMS, DAY, START, draw_arms, make_log
from pytest import approx

import unseat
from tests.support.errors import raises_input_error
from tests.support.samples import get_check
from unseat.abtest import sampling

USER_COUNT = 2_000
TREATED = np.arange(USER_COUNT) % 2
IS_TREATED = pl.col("arm") == "treatment"


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def make_table(rng, click_factor=1.0, view_factor=1.0):
    """Return users with 20 views and 2 clicks, times the factors in the treatment."""
    columns = {
        "user_id": np.arange(USER_COUNT),
        "arm": ARMS.gather(TREATED),
        "view": 1 + rng.poisson(19 * view_factor**TREATED),
        "click": rng.poisson(2 * click_factor**TREATED),
    }
    return pl.DataFrame(columns)


def expand_table(rng, table, resolution=1):
    """Return the event log of a table of users."""
    treated = (table["arm"] == "treatment").cast(int).to_numpy()
    return make_log(rng, treated, table["view"].to_numpy(), table["click"].to_numpy(), resolution)


def get_interval(report):
    result = report.results[0]
    return result.champion, result.challenger, result.low, result.high


def assert_blocked(report, name):
    assert (report.verdict, report.blocked_by) == ("inconclusive", (name,))
    assert get_check(report, name).status == "inconclusive"


def assert_adjusted(report, name):
    """The check moved the bounds of both the gap and the lift past 0."""
    assert_blocked(report, name)
    assert report.results[0].low <= 0 < get_check(report, name).values["unadjusted_low"]
    assert report.results[0].lift_low <= 0


def assert_win(report):
    assert report.verdict == "better"
    assert all(each.passed for each in report.checks)


@pytest.mark.parametrize("sequential", [False, True])
@pytest.mark.parametrize("is_log", [False, True])
def test_ratio_does_not_win_while_numerator_falls(rng, is_log, sequential):
    def analyze(click_factor, **options):
        table = make_table(rng, click_factor, view_factor=0.6)
        data = expand_table(rng, table) if is_log else table
        return unseat.split(data, sequential=sequential, planned_users=USER_COUNT, **options)

    assert_blocked(analyze(0.8), "numerator")
    assert_win(analyze(1.0))
    assert analyze(0.8, margin=-0.05).verdict == "better"  # it tolerates half of a CTR of 0.1
    assert analyze(0.3, metrics="ctr", lower="ctr").verdict == "better"


def test_blocked_win_applies_to_slices(rng):
    table = make_table(rng, 0.8, 0.6).with_columns(device=pl.col("user_id") // 2 % 2)
    results = unseat.split(table, slices="device").results
    assert [result.blocked_by for result in results] == [("numerator",)] * 3


@pytest.mark.parametrize("column", ["$insert_id", "event_id", "messageId"])
def test_resent_events_count_once(rng, column):
    log = expand_table(rng, make_table(rng)).with_row_index(column)
    resent = log.filter(IS_TREATED, signal="click").with_columns(pl.col("timestamp") + 5)
    report = unseat.split(pl.concat([resent, log]), metrics="ctr")
    assert get_interval(report) == approx(get_interval(unseat.split(log.drop(column))))
    assert get_check(report, "repeated_rows").values == {"rows": resent.height}


@pytest.mark.parametrize("event_id", [pl.col("signal"), pl.lit(None, pl.String)])
def test_type_codes_and_nulls_are_not_event_ids(rng, event_id):
    log = expand_table(rng, make_table(rng)).unique()
    with_ids = unseat.split(log.with_columns(event_id=event_id))
    assert get_interval(with_ids) == approx(get_interval(unseat.split(log)))


@pytest.mark.parametrize("max_rows", [500, sampling.MAX_ROWS])
def test_clicks_loaded_twice_in_one_arm(rng, monkeypatch, max_rows):
    monkeypatch.setattr(sampling, "MAX_ROWS", max_rows)

    def reload_clicks(log):
        early = pl.col("timestamp") < START + 3 * DAY
        return pl.concat([log, log.filter(early, IS_TREATED, signal="click")])

    assert_adjusted(
        unseat.split(reload_clicks(expand_table(rng, make_table(rng)))), "repeated_rows"
    )
    assert_win(unseat.split(reload_clicks(expand_table(rng, make_table(rng, 1.3)))))
    assert_win(unseat.split(expand_table(rng, make_table(rng, 1.3), resolution=DAY)))


def test_events_count_from_first_exposure(small_batches):
    rows = []
    for user in range(200):
        arm, rank = ARMS[user % 2], user // 2 % 10
        rows += [(user, START + 100, "exposure", arm, None), (user, START, "signup", None, "app")]
        if rank < 5:  # 1 of 10 control users and 3 of 10 treated ones buy after their exposure
            offset = 100 if rank < (1, 3)[user % 2] else 50
            rows.append((user, START + offset, "purchase", None, None))
    log = pl.DataFrame(rows, ["user_id", "timestamp", "signal", "arm", "device"], orient="row")
    report = unseat.split(log, metrics="purchase", slices="device")
    assert get_interval(report)[:2] == approx((0.1, 0.3))
    assert report.results[1].slice == {"device": "app"}
    assert_win(report)


@pytest.mark.parametrize("metric", ["ctr", "click", "any(click)"])
def test_signal_renamed_in_control(rng, metric):
    log = expand_table(rng, make_table(rng, 1.3))
    renamed = pl.when(IS_TREATED).then("signal").otherwise(pl.col("signal").replace("click", "tap"))
    report = unseat.split(log.with_columns(renamed), metrics=metric)
    assert_blocked(report, "signals")
    assert report.results[0].lift == float("inf")
    assert_win(unseat.split(log.with_columns(renamed), metrics="ctr=tap+click/view"))


def test_error_signal_renamed_in_treatment(rng):
    log = expand_table(rng, make_table(rng)).with_columns(
        pl.col("signal").replace("click", "error")
    )
    is_new_error = IS_TREATED & (pl.col("signal") == "error")
    renamed = log.with_columns(signal=pl.when(is_new_error).then(pl.lit("err")).otherwise("signal"))
    assert_blocked(unseat.split(renamed, metrics="error"), "signals")
    assert_win(unseat.split(log.filter(~is_new_error), metrics="error"))


def test_users_without_arm():
    rng = np.random.default_rng(1)
    report = unseat.split(split_guards.make_crash_log(rng), metrics="click")
    assert_adjusted(report, "users_without_arm")
    for share in (0.01, 0.3):
        assert_win(
            unseat.split(split_guards.make_unexposed_log(rng, 0.5, share, 0), metrics="click")
        )


def test_users_who_fell_back_to_the_control(rng):
    treated = np.arange(20_000) % 2
    clicks = np.arange(20_000) // 2 % 10 > 0
    log = make_log(rng, treated, np.ones(20_000, int), clicks)
    failed = log.filter(pl.col("user_id") % 20 == 1, pl.col("user_id") < 3_900)
    log = pl.concat([log, failed.with_columns(arm=pl.lit("control"))])
    assert_adjusted(unseat.split(log, metrics="click"), "users_without_arm")
    assert_win(
        unseat.split(
            log.filter(IS_TREATED | (pl.col("signal") == "view") | (pl.col("user_id") % 7 > 0)),
            metrics="click",
        )
    )


def test_row_per_order_at_one_price():
    # The control's 40% of buyers order twice, and the treatment's 60% once: 8 against 6.
    rank = np.arange(USER_COUNT) // 2 % 10
    revenue = 10 * (rank < 4 + 2 * TREATED)
    table = pl.DataFrame({"user_id": range(USER_COUNT), "arm": ARMS.gather(TREATED)})
    table = table.with_columns(revenue=revenue)
    orders = pl.concat([table, table.filter(~IS_TREATED, revenue=10)])
    assert_adjusted(unseat.split(orders, metrics="revenue"), "repeated_rows")
    assert unseat.split(orders, metrics="revenue", events=True).results[0].lift == approx(-0.25)
    assert_win(unseat.split(pl.concat([table, table[:3]]), metrics="revenue"))


@pytest.mark.parametrize("bot_count", [15, 40])
def test_bots_block_win_on_total(rng, bot_count):
    is_robot = IS_TREATED & (pl.col("user_id") < 2 * bot_count)
    add_robots = pl.when(is_robot).then(200).otherwise("click").alias("click")
    table = make_table(rng, 0.9).with_columns(add_robots)
    for data in (table, expand_table(rng, table)):
        assert_adjusted(unseat.split(data, metrics="click"), "heavy_users")
    assert_win(unseat.split(make_table(rng, 1.3).with_columns(add_robots), metrics="click"))


def test_harm_to_heaviest_users_is_worse(rng):
    views = np.where(np.arange(USER_COUNT) < 20, 5_000, 20)
    clicks = rng.binomial(views, np.where((views > 20) & (TREATED == 1), 0.02, 0.1))
    report = unseat.split({"arm": ARMS.gather(TREATED), "view": views, "click": clicks})
    assert (report.verdict, report.blocked_by) == ("worse", ())


def test_worst_user_moves_non_inferiority_bound():
    table = pl.DataFrame({"arm": ARMS.gather(TREATED[:40]), "converted": 1})
    report = unseat.split(table, metrics="converted", margin=-0.01)
    assert_blocked(report, "rare_loss")
    assert report.results[0].low < -1 / 21


def test_derived_arms_cannot_show_non_inferiority(rng):
    config = unseat.ExperimentConfig("ranker-v1")
    arms = unseat.assign_groups(np.arange(USER_COUNT), config).astype(str)
    table = make_table(rng).with_columns(arm=arms)
    options = {"experiment": config, "margin": -0.02}
    assert_blocked(unseat.split(table.drop("arm"), **options), "derived_arms")
    assert_win(unseat.split(table, **options))
    improved = table.with_columns(pl.col("click") + IS_TREATED).drop("arm")
    assert_win(unseat.split(improved, guardrails={"view": "10%"}, **options))


def test_feed_arms_count_as_logged(rng):
    config, users = unseat.ExperimentConfig("feed-v1"), range(400)
    signals = expand_table(rng, make_table(rng)[:400]).drop("arm").with_columns(item_id=1)
    for is_served in (False, True):
        with unseat.Feed() as feed:
            if is_served:
                feed.experiment_group(0, config)
            feed.add_signals(signals)
            report = feed.experiment_report(config, users, margin=-0.05)
        assert report.blocked_by == (() if is_served else ("derived_arms",))


def make_clustered_table(rng, lift):
    """Return 40 stores of 50 users. The treatment's stores sell a little more by chance."""
    store = np.arange(USER_COUNT) // 50
    store_means = 10 + np.repeat(rng.normal(0, 2, 20), 2) + (0.5 + lift) * (np.arange(40) % 2)
    columns = {
        "user_id": np.arange(USER_COUNT),
        "store_id": store,
        "arm": ARMS.gather(store % 2),
        "revenue": store_means[store] + rng.normal(0, 1, USER_COUNT),
    }
    return pl.DataFrame(columns)


@pytest.mark.parametrize("shape", ["users", "rows", "log"])
def test_win_must_hold_by_unstated_unit(rng, shape):
    def analyze(lift, **options):
        table = make_clustered_table(rng, lift)
        data = table.drop("user_id") if shape == "rows" else table
        return unseat.split(data, metrics="revenue", events=shape == "log", **options)

    assert_adjusted(analyze(0), "unit_choice")
    assert_win(analyze(5))
    stated = analyze(0, unit="store_id")
    assert (stated.verdict, stated.blocked_by, stated.results[0].units) == ("inconclusive", (), 40)
    if shape != "rows":
        assert_win(analyze(0, unit="user_id"))


def test_stated_unit_equals_table_of_units(rng, small_shards):
    small_shards()
    table = make_clustered_table(rng, 0)
    stores = table.group_by("store_id", "arm").agg(pl.col("revenue").mean())
    expected = get_interval(unseat.split(stores, metrics="revenue"))
    for metric in ("revenue", "mean(revenue)"):
        assert get_interval(unseat.split(table, metrics=metric, unit="store_id")) == approx(
            expected
        )
    with raises_input_error("store_id"):
        unseat.split(table, metrics="revenue", unit="stor_id")


def test_column_that_crosses_arms_is_not_the_unit(rng):
    table = make_table(rng, 1.2)
    expected = get_interval(unseat.split(table))
    assert (
        get_interval(unseat.split(table.with_columns(city_id=pl.col("user_id") // 100))) == expected
    )


def test_unit_names_the_user_of_a_log(rng):
    log = expand_table(rng, make_table(rng))
    report = unseat.split(log.rename({"user_id": "visitor"}), unit="visitor")
    assert report.to_dict() == unseat.split(log).to_dict()


@pytest.mark.parametrize("is_log", [False, True])
@pytest.mark.parametrize("is_ramped", [False, True])
def test_sample_ratio_by_entry_day(rng, is_log, is_ramped):
    day = rng.integers(14, size=USER_COUNT)
    treated = draw_arms(rng, np.where(day < 7, 0.05, 0.5) if is_ramped else 0.275, USER_COUNT)
    columns = {"user_id": range(USER_COUNT), "arm": ARMS.gather(treated), "revenue": day}
    table = pl.DataFrame({**columns, "timestamp": START + day * DAY})
    report = unseat.split(table, metrics="revenue", fraction=0.275, events=is_log)
    assert get_check(report, "sample_ratio").values["p_value"] > 0.001
    assert report.blocked_by == (("sample_ratio",) if is_ramped else ())


def test_time_column_without_times_is_ignored(rng):
    assert_win(unseat.split(make_table(rng, 1.3).with_columns(time=pl.lit("morning"))))


@pytest.mark.parametrize("countries", [["all"], ["de", "fr"]])
def test_aggregates_are_rejected(rng, countries):
    rows = [
        (f"2026-03-{day:02}", country, arm, int(rng.poisson(1_000)))
        for day in range(1, 21)
        for country in countries
        for arm in ARMS
    ]
    table = pl.DataFrame(rows, ["date", "country", "arm", "clicks"], orient="row")
    with raises_input_error("over the whole test, pass --summary"):
        unseat.split(table, metrics="clicks")
    assert unseat.split(pl.concat([table] * 2), metrics="clicks").results[0].units == 2 * len(rows)


@pytest.mark.slow
def test_cuped_lift_coverage():
    assert split_guards.measure_lift_coverage(300) == approx(0.95, abs=0.03)
