"""A replay's leakage and look-ahead bias checks, its report, and invalid options."""

import polars as pl
import pytest

import unseat
from tests.support.errors import raises_input_error
from tests.support.replays import (
    END,
    START,
    cut_window,
    make_query_log,
    simulate_query_log,
)
from tests.support.samples import get_check
from tests.support.suggesters import make_look_ahead_suggester, run_replay, suggest_nothing


def test_future_queries_give_no_gain():
    log = simulate_query_log(sessions=600)
    cut_window(log)
    first_seen = log.group_by("query").agg(pl.col("timestamp").min()).sort("query")
    old, later = (
        first_seen.filter(when)["query"].to_list()
        for when in (pl.col("timestamp") < START, pl.col("timestamp") >= END)
    )

    def suggest_known(prefix):
        return [query for query in old if query.startswith(prefix)]

    record = run_replay(suggest_known, lambda prefix: later[:5] + suggest_known(prefix))
    assert (record.results[0].gap, record.results[0].ties) == (0, record.sessions)
    assert record.models[1].struck > 0


def test_training_leak_blocks_verdict():
    log = simulate_query_log()
    cut_window(log)
    unseat.window.exclude(log=log, out="train.parquet")
    model = make_look_ahead_suggester(log)
    options = {"training_data": {"suggest": "train.parquet"}, "hindsight_margin": 0}
    assert run_replay(suggest_nothing, model, **options).verdict == "better"
    for leaked_model in ("suggest", "suggest_nothing"):
        record = run_replay(suggest_nothing, model, training_data={leaked_model: log})
        assert (record.verdict, get_check(record, "held_out").status) == ("inconclusive", "fail")
        assert repr(record).startswith("No verdict on suggest: a model trained on this window.")
    with raises_input_error("runs to 2026-03-1"):
        run_replay(
            suggest_nothing,
            model,
            training_data={"suggest": "train.parquet"},
            trained_through={"suggest": START},
        )


@pytest.mark.parametrize(
    ("options", "status"),
    [
        ({}, "inconclusive"),
        ({"margin": 0.2}, "inconclusive"),
        ({"margin": -0.1}, "inconclusive"),
        ({"hindsight_margin": 0}, "pass"),
        ({"margin": 0.3, "hindsight_margin": 0.3}, "inconclusive"),
        ({"margin": 0.3, "hindsight_margin": 0.1}, "pass"),
        ({"hindsight_margin": 0.6}, "inconclusive"),
        ({"trained_through": {"new": START}}, "pass"),
        ({"trained_through": {"new": END, "old": END}}, "inconclusive"),
        ({"trained_through": {"new": END, "old": START}}, "inconclusive"),
    ],
)
def test_hindsight_check(options, status):
    cut_window(make_query_log(("first", 0, "a"), *((f"s{n}", 5, "a") for n in range(40))))
    options = {"trained_through": {"new": END}, **options}
    record = run_replay({"a": ["x", "a"]}, {"a": ["a"]}, names=["old", "new"], **options)
    result = record.results[0]
    expected = ("better", ()) if status == "pass" else ("inconclusive", ("hindsight",))
    assert (result.gap, result.verdict, result.blocked_by) == (1 - 1 / 2, *expected)
    assert get_check(record, "hindsight").status == status
    assert ("may be hindsight" in repr(record).splitlines()[0]) == (status != "pass")
    assert unseat.window.show("w").judgements[-1]["passed"] == (status == "pass")


@pytest.mark.parametrize("champion", [{"a": ["x", "y", "ab"]}, {"a": ["x"], "ab": ["x"]}])
def test_incomplete_champion_file_blocks_win(champion):
    cut_window(make_query_log(("first", 0, "ab"), *((f"s{n}", 5, "ab") for n in range(20))))
    models = champion, lambda prefix: ["x", "y", "ab"]
    assert run_replay(*models, hindsight_margin=0).verdict == "inconclusive"
    assert run_replay(*models, hindsight_margin=0, missing="zero").verdict == "better"


def test_report_lists_limitations(cli):
    cut_window(
        make_query_log(
            ("a", 0, "q", None),
            ("b", 5, "q", None),
            ("c", 5, None, "giv"),
            ("c", 5.1, None, "give"),
        )
    )
    page = " ".join(cli("replay", "popular", "trending", "--window", "w").out.split())
    for phrase in (
        "latency",
        "the log has 1 in this window",
        "champion shaped",
        "no future evidence",
    ):
        assert phrase in page


def test_cli_matches_function(cli):
    cut_window(simulate_query_log(), margin=0.01)
    expected = run_replay(
        "popular", "trending", prefixes=[1, 2], slices="device", half_life="1d"
    ).to_dict()
    options = "--window w --prefixes 1,2 --slice device --half-life 1d --per-session s.csv --json"
    output = cli("replay", "popular", "trending", *options.split()).json
    assert output["results"] == expected["results"]
    assert (output["results"][0]["margin"], output["window"]["challengers"]) == (0.01, 1)
    assert pl.read_csv("s.csv").height == output["sessions"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"context": "query"}, "never name the query"),
        ({"context": "country"}, "has only"),
        ({"prefixes": "0,1"}, "all, one, or lengths"),
        ({"prefixes": 99}, "Pass shorter"),
        ({"metrics": "ndcg@10"}, "not one of mrr, success, keystrokes_saved"),
        ({"trained_through": {"third": START}}, "the models are 'popular', 'suggest_nothing'"),
        ({"trained_through": {"suggest_nothing": "soon"}}, "not a time"),
        ({"trained_through": {"popular": START}}, "is trained by the replay"),
        ({"refresh": "daily"}, "as in 26w"),
        ({"log": simulate_query_log().drop("session_id")}, "cannot be kept out"),
        (
            {"log": simulate_query_log().with_columns(pl.col("session_id") + "!")},
            "cannot be kept out",
        ),
    ],
)
def test_invalid_options(options, message):
    cut_window(simulate_query_log())
    with raises_input_error(message):
        run_replay("popular", suggest_nothing, **options)


def test_key_collisions_clustered_only_if_sampled():
    duplicates = [(5 + n / 100, "q") for n in range(40) for _ in range(3)]
    log = make_query_log(*duplicates, columns=["timestamp", "query"])
    cut_window(log)
    assert run_replay("popular", "trending").results[0].units == 120
    cut_window(log, sample=0.5, workspace="sampled")
    record = run_replay("popular", "trending", workspace="sampled")
    assert record.sessions == 3 * record.results[0].units
