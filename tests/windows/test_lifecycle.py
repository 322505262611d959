"""A window's expiry, reuse, drift and recut."""

import polars as pl
import pytest
from pytest import approx

import unseat
from tests.support.errors import raises_input_error
from tests.support.leak_logs import simulate_log
from tests.support.replays import (
    DAY,
    END,
    START,
    cut_window,
    make_query_log,
)
from tests.support.samples import (
    get_check,
)
from tests.support.windows import CUT_ARGUMENTS, LOG, SESSION_START, exclude_held_out
from unseat import window
from unseat.clock import now
from unseat.stats.reuse import compute_false_pass_probability


def advance_clock(monkeypatch, days):
    later = now() + days * DAY
    for module in ("summary", "recut"):
        monkeypatch.setattr(f"unseat.windows.{module}.now", lambda: later)


@pytest.mark.parametrize(
    ("days", "state", "status"),
    [(153, "live", "pass"), (155, "expiring", "warn"), (183, "expired", "fail")],
)
def test_expiry_states(monkeypatch, days, state, status):
    cut_window(LOG)
    advance_clock(monkeypatch, days)
    (summary,) = window.list().windows
    assert (summary.state, summary.age_days) == (state, days)
    record = unseat.replay("popular", "trending", window="w")
    assert get_check(record, "window_life").status == status
    assert ("Plan its recut" in repr(window.show("w"))) == (state == "expiring")


@pytest.mark.ledger
def test_challenger_count():
    cut_window(LOG)
    for half_life in ("1h", "1h", "2d"):
        unseat.replay("popular", "trending", window="w", half_life=half_life)
    assert window.show("w").windows[0].challengers == 2
    assert [compute_false_pass_probability(n) for n in (0, 1)] == approx([0, 0.025])
    assert compute_false_pass_probability(52) == approx(0.32, abs=0.005)


def test_drift():
    columns = ["timestamp", "query", "device"]
    window_rows = [(5, "old", "web")] * 8 + [(5, "old", "app")] * 2
    later = [(20, "old", "app")] * 3 + [(20, "new", "web")]
    assert cut_window(make_query_log(*window_rows, columns=columns)).windows[0].drift is None
    log = make_query_log(*window_rows, *later, columns=columns)
    drift = window.show("w", log=log).windows[0].drift
    assert (drift["unseen_queries"], drift["slice_mix"]) == (
        1 / 4,
        {"device": approx(3 / 4 - 2 / 10)},
    )
    exclude_held_out(log)
    assert window.list().windows[0].drift == drift


@pytest.mark.ledger
def test_recut(monkeypatch):
    cut_window(LOG, margin=0.5)
    unseat.replay("popular", "trending", window="w")
    options = {"log": LOG, "start": END, "end": END + DAY, "reason": "drift", "margin": 0.01}
    with raises_input_error("--override"):
        window.recut("w", **options)
    record = window.recut("w", **options, override=True)
    old, new = record.windows
    assert (old.state, new.override, new.follows_rejection, new.margin) == (
        "retired",
        True,
        True,
        0.01,
    )
    assert (old.challengers, new.challengers, record.judgements) == (1, 0, ())
    assert exclude_held_out(LOG).equals(
        LOG.filter(~SESSION_START.is_between(START, END + DAY, closed="left"))
    )
    advance_clock(monkeypatch, 200)
    last = window.recut("w", **options).windows[-1]
    assert (last.override, last.follows_rejection) == (False, False)


def test_recut_requires_margin(cli):
    result = cli("window", "recut", "w", "--log", "log.csv", *CUT_ARGUMENTS, "--override")
    assert result.code == 2
    assert "--margin" in result.err


RECUT_OPTIONS = {
    "start": END,
    "end": END + 2 * DAY,
    "reason": "test",
    "margin": 0,
    "override": True,
}


def test_recut_inherits_column_mapping():
    log = (
        simulate_log().rename({"query": "q"}).with_columns(visitor=pl.col("session_id").str.tail(2))
    )
    cut_window(log, columns={"user_id": "visitor", "query": "q"})
    for _ in range(2):
        window.recut("w", log=log, **RECUT_OPTIONS)
        assert unseat.replay("popular", "trending", window="w", log=log).unit == "user_id"


@pytest.mark.parametrize("name", ["user_id", "session_id", "catalogue"])
def test_recut_requires_drop_for_missing_input(name):
    log = simulate_log().with_columns(user_id=pl.col("session_id").str.tail(2))
    inputs = {"log": log, "catalogue": {"query": ["a"], "date": ["2025-01-01"]}}
    cut_window(**inputs)
    inputs = {"log": log} if name == "catalogue" else inputs | {"log": log.drop(name)}
    with raises_input_error(f"--drop {name}"):
        window.recut("w", **inputs, **RECUT_OPTIONS)
    assert len(window.recut("w", **inputs, **RECUT_OPTIONS, drop=name).windows) == 2
