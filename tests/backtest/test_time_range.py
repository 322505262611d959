"""Replay of a time range without a ledger, against a cut followed by a replay."""

from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest

import unseat
from tests.support.errors import raises_input_error
from tests.support.replays import DAY, END, METRICS, START, T0, simulate_query_log
from tests.support.samples import get_check
from tests.support.suggesters import make_look_ahead_suggester, suggest_nothing
from unseat.backtest.analysis import replay_time_range
from unseat.backtest.config import ReplayConfig
from unseat.context import RunContext
from unseat.windows.config import CutConfig

LOG = simulate_query_log()
TIME_RANGE = {"log": LOG, "start": START, "end": END}


@pytest.mark.parametrize("has_session_ids", [True, False])
@pytest.mark.parametrize("is_trainable", [True, False])
def test_time_range_equals_cut_and_replay(has_session_ids, is_trainable):
    log = simulate_query_log(sessions=600)
    log = log if has_session_ids else log.drop("session_id")
    cut_options = {"reason": "test", "log": log, "start": START, "end": END, "sample": 0.5}
    models = ["popular", "trending" if is_trainable else make_look_ahead_suggester(log)]
    options = {"names": ["old", "new"], "metrics": METRICS, "slices": "device"}
    if not is_trainable:
        options["trained_through"] = {"new": START}

    actual = replay_time_range(
        models,
        CutConfig(name="w", **cut_options),
        ReplayConfig.from_arguments(options),
        RunContext(),
    )
    assert list(Path().iterdir()) == []

    unseat.window.cut("w", **cut_options)
    expected = unseat.replay(*models, window="w", **options)
    for result, expected_result in zip(actual.results, expected.results, strict=True):
        assert replace(result, reason=None) == replace(expected_result, reason=None)
    assert actual.window is None
    assert actual.time_range.fingerprint == expected.window.fingerprint
    assert actual.per_session().equals(expected.per_session())


def test_cli_uses_no_workspace_and_names_no_window(cli):
    LOG.rename({"query": "submitted"}).write_csv("log.csv")
    pl.DataFrame({"prefix": ["a"], "item": ["ab"], "order": [1]}).write_csv("lists.csv")
    options = "--from 2026-03-05 --to 2026-03-09 --column query=submitted --column rank=order"
    arguments = ["replay", "popular", "lists.csv", "--log", "log.csv", *options.split()]
    assert "window" not in cli(*arguments).out
    output = cli(*arguments, "--json").json
    assert output.pop("window") is None
    assert "window" not in str(output)
    assert output["time_range"]["start"].startswith("2026-03-05")
    assert {path.name for path in Path().iterdir()} == {"log.csv", "lists.csv"}


@pytest.mark.parametrize(
    ("start", "end", "status"),
    [(START, END, "pass"), (START, T0 + 14 * DAY, "warn"), (T0 - 2 * DAY, END, "warn")],
)
def test_range_beyond_log_warns(start, end, status):
    record = unseat.replay("popular", "trending", log=LOG, start=start, end=end)
    assert get_check(record, "time_range").status == status
    assert (record.time_range.start, record.time_range.end) == (start, end)


def test_gap_within_range_warns():
    log = LOG.filter(~pl.col("timestamp").is_between(START + DAY, START + 2.5 * DAY))
    record = unseat.replay("popular", "trending", **TIME_RANGE | {"log": log})
    assert get_check(record, "time_range").status == "warn"
    assert "It has none from" in record.to_markdown()


@pytest.mark.parametrize(("history_days", "is_blocked"), [(0, True), (0.1, True), (3, False)])
def test_trainable_model_needs_history(history_days, is_blocked):
    log = LOG.filter(pl.col("timestamp") >= START - history_days * DAY)
    record = unseat.replay("popular", "trending", **TIME_RANGE | {"log": log})
    assert ("log_history" in record.blocked_by) == is_blocked


@pytest.mark.parametrize(("cutoff", "verdict"), [(END, "inconclusive"), (START, "worse")])
def test_champion_cutoff_after_start_withholds_loss(cutoff, verdict):
    champion = make_look_ahead_suggester(LOG.filter(pl.col("timestamp") < cutoff))
    cutoffs = {"suggest": cutoff, "suggest_nothing": START}
    record = unseat.replay(champion, suggest_nothing, trained_through=cutoffs, **TIME_RANGE)
    assert record.verdict == verdict
    assert ("champion_cut" in record.blocked_by) == (cutoff == END)


def test_training_data_is_audited_against_range():
    leaked, clean = (
        unseat.replay(
            suggest_nothing,
            make_look_ahead_suggester(rows),
            training_data={"suggest": rows},
            **TIME_RANGE,
        )
        for rows in (LOG, LOG.filter(pl.col("timestamp") < START))
    )
    assert "held_out" in leaked.blocked_by
    assert "window" not in get_check(leaked, "held_out").reason
    assert clean.models[1].claims[0].passed
    assert clean.verdict == "better"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "for a time range"),
        ({"log": LOG, "start": START}, "for a time range"),
        ({"window": "w", **TIME_RANGE}, "applies to a time range"),
        ({"window": "w", "session_gap": "5m"}, "applies to a time range"),
        ({"log": LOG, "start": T0 + 20 * DAY, "end": T0 + 27 * DAY}, "No session of"),
    ],
)
def test_invalid_time_range(options, message):
    with raises_input_error(message):
        unseat.replay("popular", "trending", **options)
