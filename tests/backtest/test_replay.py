"""Replay against a reference implementation, and its edge cases."""

from datetime import UTC, datetime
from itertools import count

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

import unseat
from tests.support.errors import raises_input_error
from tests.support.replays import (
    DAY,
    END,
    METRICS,
    START,
    T0,
    compute_reference_replay,
    cut_window,
    get_session_values,
    group_sessions,
    make_query_log,
    make_reference_baseline,
    normalize_query,
    simulate_query_log,
)
from tests.support.suggesters import make_look_ahead_suggester, run_replay, suggest_nothing


def assert_session_values(record, expected):
    actual = get_session_values(record)
    assert actual.keys() == expected.keys()
    for session, values in expected.items():
        assert actual[session] == approx(values), session


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("keystrokes", [False, True])
@pytest.mark.parametrize("lengths", [None, [2, 3]])
def test_matches_reference(seed, keystrokes, lengths):
    log = simulate_query_log(seed, keystrokes=keystrokes)
    cut_window(log)
    model = make_look_ahead_suggester(log)
    record = run_replay(suggest_nothing, model, metrics=METRICS, prefixes=lengths or "all")
    expected, filtered_share = compute_reference_replay(
        log, lambda prefix, _: model(prefix), lengths=lengths
    )
    assert_session_values(record, expected)
    assert 0 < filtered_share == approx(record.models[1].struck_share)


def test_matches_reference_with_time_and_context(monkeypatch):
    monkeypatch.setattr("unseat.backtest.model_requests.TIMED_SEARCH_BATCH_SIZE", 7)
    log, requests = simulate_query_log(keystrokes=True), []
    cut_window(log)
    model = make_look_ahead_suggester(log)

    def suggest(*, device, prefix, timestamp):
        requests.append((timestamp, prefix, device))
        return model(prefix, f"{device}{timestamp.hour}")

    record = run_replay(suggest_nothing, suggest, metrics=METRICS, context="device")
    expected, filtered_share = compute_reference_replay(
        log, lambda p, row: model(p, f"{row['device']}{row['timestamp'].hour}")
    )
    assert_session_values(record, expected)
    assert filtered_share == approx(record.models[1].struck_share)
    assert len(set(requests)) == len(requests) == record.models[1].requests
    assert [time for time, *_ in requests] == sorted(time for time, *_ in requests)


def test_no_filtering_after_all_cutoffs():
    log = simulate_query_log()
    cut_window(log)
    model, cutoffs = (
        make_look_ahead_suggester(log),
        {"suggest_nothing": START + DAY, "suggest": START + 2 * DAY},
    )
    expected, _ = compute_reference_replay(
        log, lambda prefix, _: model(prefix), filter_before=START + 2 * DAY
    )
    assert_session_values(
        run_replay(suggest_nothing, model, metrics=METRICS, trained_through=cutoffs), expected
    )
    expected, _ = compute_reference_replay(log, lambda prefix, _: model(prefix))
    assert_session_values(
        run_replay(suggest_nothing, model, metrics=METRICS, trained_through={"suggest": T0}),
        expected,
    )


def build_reference_history(log, name="w"):
    held_out_ids = set(unseat.window.ids(name)["session_id"])
    searches = {}
    for session, rows in group_sessions(log).items():
        for row in rows if session not in held_out_ids else ():
            searches.setdefault(
                (session, row["query"] and normalize_query(row["query"])), row["timestamp"]
            )
    return held_out_ids, sorted((time, query) for (_, query), time in searches.items() if query)


@pytest.mark.slow
@pytest.mark.parametrize(("model", "half_life"), [("popular", None), ("trending", DAY)])
@pytest.mark.parametrize("with_log", [False, True])
def test_baselines_match_reference(model, half_life, with_log):
    log = simulate_query_log(sessions=600)
    cut_window(log, sample=0.5)
    held_out_ids, history = build_reference_history(log)
    expected, _ = compute_reference_replay(
        log, make_reference_baseline(history, DAY / 2, half_life)
    )
    record = run_replay(
        suggest_nothing,
        model,
        metrics=METRICS,
        refresh="12h",
        half_life="1d",
        log=log if with_log else None,
    )
    assert_session_values(
        record, {session: values for session, values in expected.items() if session in held_out_ids}
    )
    assert [claim.status for claim in record.models[1].claims] == ["pass"] * 3


@pytest.mark.slow
def test_matches_reference_on_bing(public_data_directory):
    path = public_data_directory / "bing-queries" / "queries-2020-01.tsv.gz"
    time_range = datetime(2020, 1, 28, tzinfo=UTC), datetime(2020, 2, 1, tzinfo=UTC)
    (window,) = cut_window(path, start=time_range[0], end=time_range[1]).windows
    assert window.size == 18_957
    log = pl.read_csv(path, separator="\t", quote_char=None)
    log = log.select(timestamp=pl.col("Date").str.to_datetime(time_zone="UTC"), query="Query")
    all_searches = sorted((time, normalize_query(query)) for time, query in log.iter_rows())
    past = make_reference_baseline(
        [pair for pair in all_searches if pair[0] < time_range[0]], window_start=time_range[0], k=10
    )
    future = make_reference_baseline(all_searches, window_start=time_range[1], k=30)

    def suggest_from_future(prefix):
        return future(prefix, {"timestamp": time_range[1]})

    record = run_replay(
        "popular", suggest_from_future, metrics=["mrr@10", "success@5", "keystrokes_saved@10"]
    )
    for model_role, model in (
        ("champion", past),
        ("challenger", lambda prefix, _: suggest_from_future(prefix)),
    ):
        expected, filtered_share = compute_reference_replay(log, model, time_range, k=(10, 5, 10))
        actual_rows, expected_rows = (
            sorted([round(v, 9) for v in row] for row in scores.values())
            for scores in (get_session_values(record, model_role), expected)
        )
        assert [value for row in actual_rows for value in row] == approx(
            [value for row in expected_rows for value in row]
        )
    assert record.models[1].struck_share == approx(filtered_share)


def fit(history):
    latest = history["query"].to_list()[::-1]
    return lambda prefix: ["abab", *(query for query in latest if query.startswith(prefix))]


WORKSPACE_NUMBERS = count()


@pytest.mark.slow
@settings(max_examples=8)
@given(
    st.integers(0, 99),
    st.integers(4 * 24 + 12, 8 * 24),
    st.sampled_from(["popular", "trending", fit]),
)
def test_trainable_score_independent_of_later_events(seed, hour, model):
    split_time = T0 + hour * DAY / 24
    log = simulate_query_log(seed)
    other = simulate_query_log(seed + 1).with_columns(pl.col("session_id") + "x")
    earlier = log.filter(pl.col("timestamp").min().over("session_id") <= split_time)
    changed = pl.concat([earlier, other.filter(pl.col("timestamp") > split_time)])
    scores = []
    for variant in (log, changed):
        cut_window(
            variant, sample=0.6, workspace=(directory := f"workspace-{next(WORKSPACE_NUMBERS)}")
        )
        record = run_replay("popular", model, refresh="6h", workspace=directory)
        scores.append(
            {s: v for s, v in get_session_values(record).items() if s in earlier["session_id"]}
        )
    assert scores[0] == scores[1]
    assert scores[0]


def test_fit_history_excludes_future_and_held_out():
    log, histories = simulate_query_log(), []
    cut_window(log, "old", start=T0, end=T0 + DAY, where={"device": "app"})
    cut_window(log, sample=0.5)
    run_replay("popular", lambda history: histories.append(history) or suggest_nothing, log=log)
    held_out_ids = {
        session for name in ("w", "old") for session in unseat.window.ids(name)["session_id"]
    }
    assert len(histories) == 4
    for day, history in enumerate(histories):
        assert START + (day - 1) * DAY <= history["timestamp"].max() < START + day * DAY
        assert not held_out_ids & set(history["session_id"])


def replay_constant_list(log, suggestions, /, **options):
    cut_window(log)
    record = run_replay(suggest_nothing, lambda prefix: suggestions, **options)
    return record.results[0].challenger, record.models[1].struck


def test_future_query_filtered():
    log = make_query_log(("a", 0, "old"), ("b", 5, "old"), ("c", 12, "other"))
    assert replay_constant_list(log, ["other", "old"]) == (1, 3)


def test_newer_log_supplies_first_seen_times():
    log = make_query_log(("a", 0, "old"), ("b", 5, "old"), ("c", 12, "other"))
    assert replay_constant_list(log.head(2), ["other", "old"], log=log) == (1, 3)


def test_unlogged_suggestions_keep_rank():
    assert replay_constant_list(
        make_query_log(("a", 0, "old"), ("b", 5, "old")), ["x", "y", "z", "old"]
    ) == (
        1 / 4,
        0,
    )


def test_query_first_seen_in_own_session_filtered():
    assert replay_constant_list(make_query_log(("a", 5, "new"), ("b", 6, "new")), ["new"]) == (
        (0 + 1) / 2,
        3,
    )


def test_catalogue_supplies_first_seen_times():
    cut_window(
        make_query_log(("a", 5, "new")), catalogue={"query": ["New"], "date": ["2025-12-01"]}
    )
    assert run_replay(suggest_nothing, lambda prefix: ["new"]).results[0].challenger == 1


@pytest.mark.parametrize("query_on_every_row", [False, True])
def test_logged_prefixes_scored_verbatim(query_on_every_row):
    early = "receive" if query_on_every_row else None
    cut_window(
        make_query_log(
            ("a", 0, "receive", None), ("b", 5, early, "rec"), ("b", 5.1, "receive", "recieve")
        )
    )
    record = run_replay(
        suggest_nothing, {"rec": ["x", "receive"], "recieve": ["receive"]}, metrics=METRICS
    )
    assert [r.challenger for r in record.results] == [
        (1 / 2 + 1) / 2,
        1,
        len("receive") - len("rec"),
    ]


def test_query_normalization():
    log = make_query_log(("a", 0, "Caf\u00e9  STRASSE"), ("b", 5, "cafe\u0301 stra\u00dfe"))
    assert replay_constant_list(log, ["x", "X", "\uff23af\u00e9 strasse "]) == (1 / 2, 0)


def test_sessions_weighted_equally():
    log = make_query_log(("a", 0, "ab"), ("b", 5, "ab"), ("c", 5, "a much longer one"))
    assert replay_constant_list(log, ["ab"])[0] == (1 + 0) / 2


@pytest.mark.parametrize("keystrokes", [False, True])
def test_one_hashed_prefix_per_search(keystrokes):
    log = simulate_query_log(keystrokes=keystrokes).filter(
        pl.col("query").count().over("session_id") == 1
    )
    cut_window(log)
    record = run_replay("popular", "trending", prefixes="one", slices="prefix_length")
    assert record.prefixes == record.sessions == sum(r.units for r in record.results[1:])
    assert len(record.results) > 3


def test_slices():
    log = simulate_query_log()
    cut_window(log)
    model = make_look_ahead_suggester(log)
    results = run_replay(suggest_nothing, model, slices=["prefix_length", "seen", "device"]).results
    by_slice = {next(iter(r.slice.items())): r for r in results[1:]}
    assert by_slice["prefix_length", "2"].gap == approx(
        run_replay(suggest_nothing, model, prefixes=2).results[0].gap
    )
    for column, values in (("seen", ("seen", "unseen")), ("device", ("app", "web"))):
        assert sum(by_slice[column, value].units for value in values) == results[0].units


def test_default_unit_is_user():
    cut_window(simulate_query_log().with_columns(user_id=pl.col("session_id").str.tail(1)))
    by_user, by_session = (
        run_replay("popular", "trending", unit=unit) for unit in (None, "session_id")
    )
    assert (by_user.unit, by_user.results[0].units) == ("user_id", 10)
    assert by_user.results[0].gap == approx(by_session.results[0].gap)


def test_incomplete_log_falls_back_to_frozen_history():
    log = simulate_query_log()
    cut_window(log)
    newer = log.filter(pl.col("timestamp") >= END + DAY)
    without_log, with_log = (
        unseat.replay("popular", "trending", window="w", log=e) for e in (None, newer)
    )
    assert with_log.results == without_log.results
    with raises_input_error("Pass the complete log"):
        unseat.replay("popular", lambda history: lambda prefix: [], window="w", log=newer)
