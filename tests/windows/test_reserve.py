"""`window reserve`."""

import polars as pl
import pytest
from pytest import approx

import unseat
from tests.support.errors import raises_input_error
from tests.support.replays import (
    DAY,
    END,
    START,
    T0,
    cut_window,
    simulate_query_log,
)
from tests.support.windows import LOG, LOG_WITHOUT_IDS, exclude_held_out
from unseat import window
from unseat.clock import now


@pytest.mark.parametrize("log", [LOG, LOG_WITHOUT_IDS], ids=["ids", "no ids"])
def test_reserved_sessions_excluded(log):
    window.reserve(0.3, start=START, session_ids=log is LOG)
    train = exclude_held_out(log)
    early = pl.col("timestamp") < START
    assert train.filter(early).equals(log.filter(early))
    assert train.filter(~early).height / log.filter(~early).height == approx(0.7, abs=0.07)
    assert window.audit(log).status == "fail"
    assert cut_window(log, start=T0).windows[0].reserve == 0.3
    assert window.audit(train).status == "pass"  # data excluded before the cut stays clean


def test_reserve_default_start_and_no_backdating():
    window.reserve(0.5)
    assert exclude_held_out(LOG).height == LOG.height
    future = LOG.with_columns(pl.col("timestamp") + (now() - T0 + DAY))
    assert exclude_held_out(future).height / LOG.height == approx(0.5, abs=0.07)
    with raises_input_error("cannot change"):
        window.reserve(0, start=T0)


def test_reserve_key_mismatch_rejected():
    log = simulate_query_log()
    cut_window(log.drop("session_id"))
    window.reserve(0.2, start=END)
    with raises_input_error("would reserve different sessions"):
        window.exclude(log=log, out="train.parquet")
    with raises_input_error("would reserve different sessions"):
        unseat.replay("popular", "trending", window="w", log=log)


def test_reserve_key_mismatch_with_unselected_window():
    log = simulate_query_log().with_columns(market=pl.int_range(pl.len()) % 2)
    cut_window(log, where={"market": 0})
    cut_window(log.drop("session_id"), "other", where={"market": 1})
    window.reserve(0.2, start=END)
    with raises_input_error("would reserve different sessions"):
        window.exclude(log=log, out="train.parquet", windows="w")
