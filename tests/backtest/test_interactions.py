"""Windows and replays on a log of users, items and times."""

import runpy
from collections import Counter
from datetime import timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import unseat
from tests.support.errors import raises_input_error
from tests.support.interaction_logs import HOUR, START, simulate_interactions
from tests.support.paths import ROOT
from unseat import Feed, RankingProfile, window


def cut_and_partition(log, **options):
    """Cut a window, and return the held-out rows and the training rows."""
    window.cut("w", log=log, start=START, end=START + 48 * HOUR, sample=0.5, reason="t", **options)
    window.exclude(log=log, out="train.parquet", columns=options.get("columns"))
    train = pl.read_parquet("train.parquet")
    return log.join(train, log.columns, "anti"), train


def compute_reference_mrr(held_out, recommend, log):
    """Request a list for each interaction, filter out future items, and rank the target."""
    first_seen_at = dict(log.group_by("item_id").agg(pl.col("timestamp").min()).iter_rows())
    total = 0
    for user, item, time in held_out.select("user_id", "item_id", "timestamp").iter_rows():
        items = [
            entry
            for entry in recommend(user, time)
            if entry not in first_seen_at or first_seen_at[entry] < time
        ]
        total += 1 / (items.index(item) + 1) if item in items[:10] else 0
    return total / held_out.height


def select_history(train, time):
    return train.filter(pl.col("timestamp") < START + (time - START) // (6 * HOUR) * 6 * HOUR)


@pytest.mark.slow
@pytest.mark.parametrize("signals", [("click",), ("view", "click", "hide")])
def test_model_kinds_match_reference(signals):
    log = simulate_interactions(signals)
    items = log["item_id"].unique().sort().to_list()
    catalogue = pl.DataFrame({"item_id": items, "tags": [f"t{i[-1]}|{i[0]}" for i in items]})
    held_out, train = cut_and_partition(log, catalogue=catalogue)

    def recommend_popular(_, time):
        counts = Counter(select_history(train, time).filter(signal="click")["item_id"])
        return sorted(counts, key=lambda item: (counts[item], item), reverse=True)

    def recommend_custom(user_id, timestamp):
        return ["never logged", *sorted(items, key=lambda i: (i[1:], i[0] == user_id[-1]))[::-1]]

    def make_feed_recommender(profile):
        def recommend(user, time):
            if (key := (history := select_history(train, time)).height) not in feeds:
                feeds[key] = Feed()
                first_seen = history.group_by("item_id").agg(created_at=pl.col("timestamp").min())
                feeds[key].add_items(first_seen.join(catalogue, "item_id"))
                feeds[key].add_signals(history)
            return feeds[key].retrieve(user, profile=profile, as_of=time - HOUR / 3.6e9)

        return recommend

    feeds = {}
    reference_models = [
        recommend_popular,
        recommend_custom,
        make_feed_recommender("chronological"),
        make_feed_recommender("personalized"),
    ]
    expected = [
        compute_reference_mrr(held_out.filter(signal="click"), model, log)
        for model in reference_models
    ]
    for feed in feeds.values():
        feed.close()
    record = unseat.replay(
        "popular", recommend_custom, "chronological", "personalized", window="w", refresh="6h"
    )
    actual = [record.results[0].champion, *(result.challenger for result in record.results)]
    assert actual == pytest.approx(expected)
    assert min(actual) > 0
    assert (record.unit, record.signals) == ("user_id", ("click",))
    assert record.models[1].struck > 0
    assert {claim.status for claim in record.models[3].claims} == {"pass"}


def test_fit_history_excludes_future_and_held_out():
    held_out, train = cut_and_partition(simulate_interactions().drop("signal"))
    seen = []

    def fit(history):
        def recommend(timestamp):
            seen.append((history, timestamp))
            return []

        return recommend

    unseat.replay("trending", fit, window="w")
    assert all(history["timestamp"].max() < time for history, time in seen)
    assert seen[-1][0].join(train, train.columns, "anti").is_empty()
    assert seen[-1][0].join(held_out, held_out.columns).is_empty()


def test_file_model_metrics():
    rows = [(f"u{n}", item, START - HOUR) for n in range(12) for item in "ab"]
    rows += [(f"u{n}", "b", START + HOUR) for n in range(12)]
    log = pl.DataFrame(rows, ["user", "item", "time"], orient="row")
    window.cut("w", log=log, start=START, end=START + 2 * HOUR, reason="t")
    lists = {f"u{n}": ["a", "b"] for n in range(12)}
    record = unseat.replay(lists, "popular", window="w", metrics=["ndcg@2", "recall@1", "mrr"])
    assert [r.champion for r in record.results] == pytest.approx([1 / np.log2(3), 0, 1 / 2])
    assert record.per_session()["item_id"].unique().to_list() == ["b"]


@pytest.mark.parametrize(
    "reformat_id", [lambda item: item.lstrip("0"), lambda item: f"film-{item}"]
)
def test_champion_id_format_mismatch_blocks_verdict(reformat_id):
    log = simulate_interactions().with_columns(
        pl.col("item_id").str.replace("A", "0").str.replace("a", "1")
    )
    cut_and_partition(log)
    items = [reformat_id(item) for item in log["item_id"].unique()]
    for champion in (lambda user_id: items, lambda history: lambda user_id: items):
        record = unseat.replay(champion, "trending", window="w")
        assert record.verdict == "inconclusive"
        assert "item_ids" in record.results[0].blocked_by


def test_sample_keeps_user_item_rows_together():
    clicks = simulate_interactions().unique(["user_id", "item_id"])
    later = pl.col("timestamp") + timedelta(seconds=5)
    held_out, train = cut_and_partition(
        pl.concat([clicks, clicks.with_columns(later, signal=pl.lit("complete"))])
    )
    assert held_out.height > 100
    assert held_out.join(train, ["user_id", "item_id"]).is_empty()


@pytest.mark.parametrize("reformat_id", [int, "tt{}".format])
def test_catalogue_id_format_mismatch_rejected(reformat_id):
    log = simulate_interactions().with_columns(
        pl.col("item_id").str.replace("A", "0").str.replace("a", "1")
    )
    items = [reformat_id(item) for item in log["item_id"].unique()]
    with raises_input_error("Spell the ids alike"):
        cut_and_partition(log, catalogue={"item_id": items, "tags": ["x"] * len(items)})


def test_profile_without_logged_signal_rejected():
    cut_and_partition(simulate_interactions())
    with raises_input_error("reads 'like', and the log has no such signal"):
        unseat.replay("popular", RankingProfile("liked", boosts={"like": 1}), window="w")


def test_custom_profile_by_object_or_reference(cli):
    cut_and_partition(simulate_interactions(["rate"]))
    Path("mine.py").write_text(
        "import unseat\nhot = unseat.RankingProfile('hot', boosts={'click': 1})"
    )
    cli_result = cli("replay", "popular", "mine.py:hot", "--window", "w", "--json")
    result = unseat.replay(
        "popular", RankingProfile("hot", boosts={"click": 1}), window="w"
    ).results[0]
    assert cli_result.json["results"][0]["challenger"] == result.challenger > 0
    assert result.model == "hot"
    assert result.gap == pytest.approx(0, abs=0.02)  # each counts the ratings, as clicks


def test_audit_matches_by_user_item_and_time():
    log = simulate_interactions()
    held_out, train = cut_and_partition(log)
    assert window.audit(train).status == "pass"
    assert window.audit(pl.concat([train, held_out[:1]])).leaked == 1
    assert (
        window.audit(pl.concat([train, held_out[:1].with_columns(user_id=pl.lit("x"))])).leaked == 0
    )
    for column in ("user_id", "item_id", "timestamp"):
        assert window.audit(log.drop(column)).status == "inconclusive"
    assert window.audit(log.with_columns(pl.col("user_id").hash())).status == "inconclusive"
    assert window.ids("w").columns == ["timestamp", "user_id", "item_id"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Pass the ones to predict as --signal"),
        ({"signals": "Buy", "prefixes": 1}, "Omit --prefixes"),
        ({"signals": "bought"}, "has the signals 'buy', 'view'"),
        ({"signals": "buy", "context": "item_id"}, "may never name the item_id"),
        ({"signals": "buy", "metrics": "keystrokes_saved"}, "not one of"),
    ],
)
def test_invalid_options(options, message):
    cut_and_partition(simulate_interactions(["view", "buy"]))
    with raises_input_error(message):
        unseat.replay("popular", "trending", window="w", **options)


def test_one_window_per_log_kind():
    cut_and_partition(log := simulate_interactions())
    searches = log.rename({"item_id": "query"})
    window.cut("q", log=searches, start=START, end=START + 48 * HOUR, reason="t")
    assert [entry.log for entry in window.list().windows] == ["interactions", "queries"]
    with raises_input_error("is of queries"):
        unseat.replay("popular", "personalized", window="q")


@pytest.mark.slow
def test_movietweetings_matches_docs(public_data_directory):
    example = runpy.run_path(ROOT / "examples/movietweetings.py")
    record = example["run_replay"](
        public_data_directory / "movietweetings", ".", "popular", "trending"
    )
    result = record.results[0]
    assert (record.sessions, round(result.champion, 3), round(result.challenger, 3)) == (
        4592,
        0.036,
        0.083,
    )
