"""Held-out rows that are identified by their user stay out of trainable models' history."""

from datetime import timedelta

import polars as pl
import pytest

import unseat
from tests.support.errors import raises_input_error
from tests.support.replays import DAY, END, START, T0, cut_window
from tests.support.visit_logs import simulate_visits
from tests.support.windows import exclude_held_out
from unseat import window

TIME, VISIT = pl.col("timestamp"), pl.col("visit")
VISITS = simulate_visits(user_count=30).drop_nulls("user_id")
PARTIAL_ID_LOG = VISITS.with_columns(session_id=pl.when(VISIT % 2 == 0).then(VISIT)).unique(
    ["visit", "query"], keep="first", maintain_order=True
)


def assert_history_equals_exclusion(full_log, end=END, **options):
    histories = []

    def fit_model(history):
        histories.append(history)
        return lambda prefix: []

    unseat.replay("popular", fit_model, window="w", prefixes=1, **options)
    expected = exclude_held_out(full_log).filter(end - DAY > TIME)  # the last refresh
    assert sorted(histories[-1]["timestamp"]) == sorted(expected["timestamp"])
    return histories[-1]


@pytest.mark.parametrize("is_recut", [False, True])
def test_late_rows_withheld(is_recut):
    cut_window(VISITS)
    late_row = VISITS.filter(TIME >= START).head(1)
    late_row = late_row.with_columns(TIME + timedelta(minutes=1), query=pl.lit("late"))
    clean_row = late_row.with_columns(user_id=pl.lit("other"), query=pl.lit("clean"))
    log = pl.concat([VISITS, late_row, clean_row])
    if is_recut:
        options = {"reason": "test", "margin": 0, "override": True}
        window.recut("w", log=log, start=END, end=END + DAY, **options)
        history = assert_history_equals_exclusion(log, END + DAY)
    else:
        history = assert_history_equals_exclusion(log, log=log)
    assert {"late", "clean"} & set(history["query"]) == {"clean"}


def test_reserved_users_withheld_with_partial_session_ids():
    window.reserve(0.5, start=T0)
    cut_window(PARTIAL_ID_LOG)
    assert_history_equals_exclusion(PARTIAL_ID_LOG)


def test_history_without_users_requires_log():
    cut_window(PARTIAL_ID_LOG)
    window.reserve(0.5, start=T0)
    with raises_input_error("hash of user_id"):
        assert_history_equals_exclusion(PARTIAL_ID_LOG)
    assert_history_equals_exclusion(PARTIAL_ID_LOG, log=PARTIAL_ID_LOG)


def test_later_reserve_does_not_require_log():
    cut_window(PARTIAL_ID_LOG)
    window.reserve(0.5, start=END)
    assert_history_equals_exclusion(PARTIAL_ID_LOG)
