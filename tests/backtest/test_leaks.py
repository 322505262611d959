"""Checks that block a win caused by a leak, a truncated file, a format mismatch or clustering."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest

import unseat
from tests.support.errors import raises_input_error
from tests.support.leak_logs import simulate_log, train_suggester
from tests.support.replays import DAY, END, START, T0, cut_window, make_query_log
from tests.support.samples import get_check, get_statuses
from tests.support.visit_logs import simulate_visits
from tests.support.windows import exclude_held_out
from unseat import window

LOG = simulate_log()
ID, TIME = pl.col("session_id"), pl.col("timestamp")
EARLY_LOG = LOG.filter(TIME < START)
CHAMPION = train_suggester(EARLY_LOG.head(100))


def replay_pair(champion, challenger, **options):
    options.setdefault("missing", "zero")
    options.setdefault("hindsight_margin", 0)
    return unseat.replay(champion, challenger, window="w", names=["old", "new"], **options)


@pytest.mark.slow
@pytest.mark.parametrize("declared", ["file", "cut", "later file", "nothing"])
def test_training_on_window_blocks_win(declared):
    cut_window(LOG, sample=0.5)
    clean = exclude_held_out(LOG)
    options, clean_log = {
        "file": ({"training_data": {"old": EARLY_LOG, "new": EARLY_LOG}}, EARLY_LOG),
        "cut": ({"trained_through": {"old": START, "new": START}}, EARLY_LOG),
        "later file": ({"training_data": {"new": clean}}, clean),
        "nothing": ({}, clean),
    }[declared]
    record = replay_pair(CHAMPION, train_suggester(LOG), **options)
    assert (record.verdict, record.results[0].blocked_by) == ("inconclusive", ("training_cut",))
    assert record.models[1].claims[0].status == "inconclusive"
    assert replay_pair(CHAMPION, train_suggester(clean_log), **options).verdict == "better"


def test_unspecified_training_blocks_win():
    cut_window(LOG)
    # It learned the window's frequencies of older queries, which `training_cut` cannot detect.
    leaked_model = train_suggester(LOG.filter(TIME >= START).join(EARLY_LOG, "query", "semi"))
    assert replay_pair(CHAMPION, leaked_model, hindsight_margin=None).blocked_by == (
        "training_audit",
    )
    clean_model, options = train_suggester(EARLY_LOG), {"hindsight_margin": None}
    assert (
        replay_pair(CHAMPION, clean_model, trained_through={"new": START}, **options).verdict
        == "better"
    )
    assert replay_pair(clean_model, CHAMPION, **options).verdict == "worse"


def test_contradicted_cutoff_keeps_worse_verdict():
    cut_window(LOG)
    leaked_model = train_suggester(LOG.join(EARLY_LOG, "query", "anti"))
    record = replay_pair(train_suggester(EARLY_LOG), leaked_model, trained_through={"new": START})
    assert (record.verdict, get_check(record, "training_cut").status) == ("worse", "inconclusive")


@pytest.mark.slow
@pytest.mark.parametrize("source", ["a few", "a large catalogue", "a longer log", "a declared one"])
def test_later_queries_from_other_sources_allowed(source):
    later = LOG.join(EARLY_LOG, "query", "anti").unique("query").sort("query")
    extra = {
        "a few": later.gather_every(30),
        "a large catalogue": pl.concat(
            [later.gather_every(3), later.with_columns(pl.col("query") + "uality")]
        ),
        "a longer log": simulate_log(1, 20_000),
        "a declared one": later,
    }[source]
    dated = later.select("query", timestamp=T0)
    cut_window(LOG, catalogue=dated if source == "a declared one" else None)
    cutoffs = {"old": START, "new": START}
    assert (
        replay_pair(
            CHAMPION, train_suggester(EARLY_LOG.vstack(extra)), trained_through=cutoffs
        ).verdict
        == "better"
    )


def test_inconclusive_audit_blocks_win():
    cut_window(LOG)
    counts, model = EARLY_LOG.group_by("query").len("count"), train_suggester(EARLY_LOG)
    assert replay_pair(CHAMPION, model, training_data={"new": counts}).results[0].blocked_by == (
        "training_audit",
    )
    cutoff_options = {"trained_through": {"new": START}}
    assert (
        replay_pair(CHAMPION, model, training_data={"new": counts}, **cutoff_options).verdict
        == "better"
    )
    with raises_input_error("--trained-through"):
        replay_pair(
            CHAMPION,
            model,
            training_data={"new": LOG.drop("query", "session_id")},
            **cutoff_options,
        )


def fit(history):
    suggestions = train_suggester(history)
    return lambda prefix: suggestions.get(prefix, [])


@pytest.mark.parametrize("model", ["trending", fit])
def test_log_with_partial_sessions_rejected(model):
    log = simulate_log(session_count=500)
    cut_window(log)
    with raises_input_error("Pass the complete log"):
        replay_pair("popular", model, log=log.unique("session_id", keep="first"))
    assert replay_pair("popular", model, log=log.slice(1)).sessions


def test_deduplicated_log_without_ids_rejected():
    log = simulate_log(session_count=500, resolution_seconds=86_400).drop("session_id", "app")
    cut_window(log)
    with raises_input_error("Pass the complete log"):
        replay_pair("popular", "trending", log=log.unique())
    assert replay_pair("popular", "trending", log=log.reverse()).sessions


def test_log_with_renamed_window_sessions_rejected():
    cut_window(LOG, sample=0.08)
    is_held = ID.is_in(window.ids("w")["session_id"].implode())
    log = LOG.with_columns(session_id=pl.when(is_held).then("x" + ID).otherwise(ID))
    with raises_input_error("cannot be kept out"):
        replay_pair("popular", "trending", log=log)
    assert replay_pair(
        "popular", "trending", log=LOG.vstack(simulate_log(1, 100, 1, "late"))
    ).sessions


@pytest.mark.slow
@pytest.mark.parametrize(("depth", "long_list_step"), [(3, 10_000), (1, 20), (3, 2)])
def test_truncated_champion_file_blocks_win(depth, long_list_step):
    cut_window(LOG)
    complete = train_suggester(EARLY_LOG)
    complete = {prefix: items for prefix, items in sorted(complete.items()) if len(items) > 5}
    truncated = {
        prefix: items[:depth] if index % long_list_step else items
        for index, (prefix, items) in enumerate(complete.items())
    }
    assert replay_pair(truncated, complete).verdict == "better"
    result = replay_pair(truncated, complete, missing=None).results[0]
    assert (result.verdict, "depth" in result.blocked_by) == ("inconclusive", True)
    reversed_lists = {prefix: items[::-1] for prefix, items in complete.items()}
    assert replay_pair(reversed_lists, complete, missing=None).verdict == "better"


def test_reformatted_suggestions_block_verdict():
    cut_window(LOG)
    model = train_suggester(EARLY_LOG)
    highlighted = {p: [f"<b>{p}</b>{q[len(p) :]}" for q in items] for p, items in model.items()}
    assert replay_pair(highlighted, model).results[0].blocked_by == ("item_ids",)


def simulate_interactions(item_format):
    rng = np.random.default_rng(0)
    return pl.DataFrame(
        {
            "user_id": f"u{index % 200}",
            "item_id": item_format.format(rng.integers(20) * 37 + 100),
            "timestamp": T0 + timedelta(minutes=10 * index),
        }
        for index in range(1_500)
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("item_format", "reformat_id"),
    [
        ("00{}", lambda item: item.lstrip("0")),
        ("sku{}", str.upper),
        ("sku-{}", lambda item: item[4:]),
        ("{}", lambda item: f"item:{item}"),
        ("{}", lambda item: f"{item}.0"),
        ("{}aaaa", lambda item: item[:5]),
        ("{}98765", lambda item: item[:5]),
    ],
)
def test_partially_reformatted_ids_block_verdict(item_format, reformat_id):
    cut_window(log := simulate_interactions(item_format))
    items = log["item_id"].unique().sort().to_list()[:10]

    def recommend(user_id):
        return items

    def recommend_reformatted(user_id):
        return list(map(reformat_id, items)) if int(user_id[1:]) % 2 else items

    def recommend_stale(user_id):
        return [item_format.format(900 + index) for index in range(5)] + items

    assert replay_pair(recommend_reformatted, recommend).results[0].blocked_by == ("item_ids",)
    assert replay_pair(recommend_stale, recommend).verdict == "better"


def test_memorized_new_items_block_win():
    log = simulate_interactions("{}")
    log = log.with_columns(
        pl.when(TIME >= START).then(pl.col("item_id") + "1").otherwise("item_id")
    )
    cut_window(log)
    held_out = log.filter(TIME.is_between(START, END))
    memorized = dict(held_out.group_by("user_id").agg("item_id").iter_rows())
    catalogue = log["item_id"].unique().sort().to_list()
    cutoffs = {"trained_through": {"old": START, "new": START}}

    def recommend_one(user_id):
        return catalogue[:1]

    def recommend_any(user_id):
        return np.random.default_rng(int(user_id[1:])).permutation(catalogue).tolist()[:10]

    assert replay_pair(recommend_one, memorized, **cutoffs).results[0].blocked_by == (
        "training_cut",
    )
    assert replay_pair(recommend_one, recommend_any, **cutoffs).verdict == "better"


def count_hindsight_passes(trial_count, session_count=100, loss_rate=0.02):
    """Simulate a gain of 1/2 with rare losses of 1/2, whose mean is the hindsight threshold."""
    queries = [chr(0x4E00 + index) for index in range(session_count)]
    rows = [(f"s{day}{query}", day, query) for query in queries for day in (0, 5)]
    cut_window(make_query_log(*rows))
    champion = {query: ["x", query] for query in queries}
    rng, pass_count = np.random.default_rng(0), 0
    for _ in range(trial_count):
        is_lost = rng.random(session_count) < loss_rate
        challenger = {q: ["x"] if lost else [q] for q, lost in zip(queries, is_lost, strict=True)}
        options = {"hindsight_margin": 0.5 - loss_rate, "trained_through": {"new": END + DAY}}
        pass_count += get_check(replay_pair(champion, challenger, **options), "hindsight").passed
    return pass_count


@pytest.mark.slow
def test_hindsight_false_pass_rate():
    # 0.98 ** 100 = 13% of samples have no loss, and a t interval passes every one of those.
    assert count_hindsight_passes(100) <= 4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("column", "verdict"), [("visitor_id", "inconclusive"), ("note", "better")]
)
def test_win_must_hold_for_other_id_unit(column, verdict):
    # The challenger wins every session of 8 visitors, and loses every session of 4.
    rows = [(f"s{n}", 5, "a" if n % 12 < 8 else "b", f"v{n % 12}") for n in range(600)]
    history = [("x", 0, "a", "v0"), ("y", 0, "b", "v0")]
    cut_window(
        make_query_log(*history, *rows, columns=["session_id", "timestamp", "query", column])
    )
    models = {"a": ["x", "a"], "b": ["b"]}, {"a": ["a"], "b": ["x", "b"]}
    record = replay_pair(*models)
    assert record.verdict == verdict
    assert (
        record.per_session().columns
        == replay_pair(*models, unit="session_id").per_session().columns
    )
    assert replay_pair(*models, unit="session_id").verdict == "better"


# The challenger gains on the query "a" and loses on "b".
OPPOSED_MODELS = {"a": ["x", "a"], "b": ["b"]}, {"a": ["a"], "b": ["x", "b"]}


@pytest.mark.parametrize(("is_clustered", "blocked_by"), [(True, ("unit_choice",)), (False, ())])
def test_win_must_hold_for_day_unit(is_clustered, blocked_by):
    queries = ["a" if (n % 12 if is_clustered else n // 50) < 8 else "b" for n in range(600)]
    rows = [(f"s{n}", 4 + n % 12, query) for n, query in enumerate(queries)]
    cut_window(make_query_log(("x", 0, "a"), ("y", 0, "b"), *rows), end=START + 12 * DAY)
    assert replay_pair(*OPPOSED_MODELS).blocked_by == blocked_by
    assert replay_pair(*OPPOSED_MODELS, unit="session_id").verdict == "better"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("column", "period", "harmed"),
    [("device", 5, ["device=app"]), ("device", 7, []), ("from_suggestion", 5, [])],
)
def test_log_columns_scanned_for_harm(column, period, harmed):
    rows = [(f"s{n}", 5, "a" if n % 5 else "b", "web" if n % period else "app") for n in range(600)]
    history = [("x", 0, "a", "web"), ("y", 0, "b", "web")]
    cut_window(
        make_query_log(*history, *rows, columns=["session_id", "timestamp", "query", column])
    )
    assert [
        name
        for scan_check in replay_pair(*OPPOSED_MODELS).checks
        for name in scan_check.values.get("harmed", ())
    ] == harmed
    assert "slice_harm" not in get_statuses(replay_pair(*OPPOSED_MODELS, scan=False))


@pytest.mark.parametrize("has_newer_log", [False, True])
def test_sessionized_history_equals_excluded_log(has_newer_log):
    log, histories = simulate_visits(user_count=30), []
    window.reserve(0.5, start=T0, session_ids=False)
    cut_window(log)

    def fit(history):
        histories.append(history)
        return lambda prefix: []

    unseat.replay("popular", fit, window="w", prefixes=1, log=log if has_newer_log else None)
    expected = exclude_held_out(log).filter(TIME < END - DAY)  # the last refresh
    assert sorted(histories[-1]["timestamp"]) == sorted(expected["timestamp"])
