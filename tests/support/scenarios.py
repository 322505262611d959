"""Scenarios on simulated data that together cover every sharded code path.

Each takes `make_source`, which turns a frame into a source, and further options. It returns JSON.
"""

from datetime import timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import unseat
from tests.support.ab_logs import CONFIG, DAY, T0, simulate_event_log
from tests.support.click_logs import simulate_click_log
from tests.support.interaction_logs import simulate_interactions
from tests.support.predictions import simulate_churn, simulate_sales
from tests.support.replays import END, START, simulate_query_log
from tests.support.samples import select_labels, select_run, simulate_scored_table
from tests.support.visit_logs import simulate_visits
from unseat import window

QUERY_NUMBER = pl.col("query_id").str.slice(1).cast(int)
LISTS = simulate_scored_table(400).with_columns(
    user_id=pl.when(QUERY_NUMBER % 9 > 0).then(QUERY_NUMBER % 70),
    device=pl.when(QUERY_NUMBER % 3 == 0).then(pl.lit("app")).otherwise(pl.lit("web")),
    traffic=QUERY_NUMBER % 5,
    day=pl.date(2026, 1, 1) + pl.duration(days=QUERY_NUMBER % 150),
    third=pl.col("new") + pl.col("label"),
)
EVENTS = simulate_event_log(600, lift=0.1)


def assert_records_equal(actual, expected, path="the record"):
    """Assert that two records are equal, and their numbers to 1e-9."""
    if isinstance(expected, dict):
        assert list(actual) == list(expected), path
        for key in expected:
            assert_records_equal(actual[key], expected[key], f"{path}[{key!r}]")
    elif isinstance(expected, list | tuple):
        assert len(actual) == len(expected), path
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            assert_records_equal(*pair, f"{path}[{index}]")
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, rel=1e-9, abs=1e-12), path
    else:
        assert actual == expected, path


def shuffle_rows(rows):
    return rows.sample(fraction=1, shuffle=True, seed=0)


def compare_single_table(make_source, **options):
    record = unseat.compare(
        *("old", "new", "third"),
        data=make_source(shuffle_rows(LISTS)),
        metrics=["ndcg@5", "map", "bpref"],
        slices="device",
        protected={"device=app": 0.05},
        weight="traffic",
        mix={"device": {"app": 0.6, "web": 0.4}},
        **options,
    )
    return [record.to_dict(), record.per_query().rows()]


def compare_with_undeclared_columns(make_source, **options):
    """Alternative units, a scanned slice, id spelling variants and self-matches."""
    rows = LISTS.with_columns(
        new=pl.when(device="app").then(-pl.col("label")).otherwise("new"),
        item_id=pl.when(item_id="d0").then("query_id").otherwise("item_id"),
    )
    run_with_variant_ids = select_run(rows, "old").with_columns(
        pl.col("item_id").replace("d1", "D01")
    )
    return unseat.compare(
        *(
            make_source(run)
            for run in (run_with_variant_ids, select_run(rows, "third"), select_run(rows, "new"))
        ),
        names=["old", "third", "new"],
        labels=make_source(
            rows.select("query_id", "item_id", "label", "day", "device", shop_id="user_id")
        ),
        self_matches="drop",
        **options,
    ).to_dict()


def compare_many_units(make_source, **options):
    """Above 2,048 units, they are resampled in groups."""
    return unseat.compare(
        "old", "new", data=make_source(simulate_scored_table(2_500)), margin=-0.01, **options
    ).to_dict()


def compare_separate_files(make_source, **options):
    """The champion's lists are shallow and some are missing, and the labels are a pool."""
    shallow = LISTS.filter(
        pl.col("old").rank("ordinal", descending=True).over("query_id") < 4 + (QUERY_NUMBER == 7)
    )
    runs = select_run(shallow.filter(QUERY_NUMBER % 11 > 0), "old"), select_run(LISTS, "third")
    return unseat.compare(
        *(make_source(shuffle_rows(run)) for run in runs),
        names=["old", "new"],
        labels=make_source(select_labels(LISTS.filter(QUERY_NUMBER < 390).gather_every(2))),
        queries=make_source(LISTS.select("query_id", "day", "device").unique()),
        unit="day",
        slices="device",
        **options,
    ).to_dict()


def compare_click_log(make_source, **options):
    log, _ = simulate_click_log(300, candidates=8, shown=5)
    return unseat.compare("old", "new", data=make_source(log), position_bias=1, **options).to_dict()


def compare_predictors(make_source, **options):
    classified = unseat.compare(
        *("old", "new"),
        data=make_source(simulate_churn(decimals=1)),
        task="classification",
        metrics=["log_loss", "precision", "f1", "expected_cost(fp=1,fn=4)"],
        threshold=0.4,
        slices="plan",
        weight="visits",
        margin=-0.01,
        **options,
    )
    metrics = ["rmse", "wape", "mae"]
    forecast = unseat.compare(
        "old",
        "new",
        data=make_source(simulate_sales()),
        task="regression",
        metrics=metrics,
        **options,
    )
    return [classified.to_dict(), forecast.to_dict()]


def split_event_log(make_source, **options):
    contaminated_rows = EVENTS.head(2).with_columns(arm=pl.Series(["control", "treatment"]))
    return unseat.split(
        make_source(shuffle_rows(pl.concat([EVENTS, contaminated_rows]))),
        metrics=["ctr", "return_rate", "retention_3", "revenue", "mean(latency_ms)"],
        guardrails={"p90(latency_ms)": 30, "completion_rate": 0.05},
        slices="device",
        experiment=CONFIG,
        **options,
    ).to_dict()


def split_with_bots(make_source, **options):
    """A verdict that depends on the highest-volume users lists their ids."""
    log = simulate_event_log(600).select("user_id", "signal", "arm")
    idle = log.filter(arm="control").unique("user_id").sort("user_id")[:5]
    views = [idle[n:].with_columns(signal=pl.lit("view")) for n in range(5) for _ in range(300)]
    rows = pl.concat([log, *views]).with_columns(pl.format("user-{}", "user_id"))
    return unseat.split(make_source(rows), metrics="ctr", **options).to_dict()


def split_with_covariates(make_source, **options):
    early = unseat.split(
        make_source(EVENTS), start=T0 + 5 * DAY, pre_period=True, cap=0.9, **options
    )
    before, noise = np.random.default_rng(0).lognormal(size=(2, 900))
    users = pl.DataFrame({"user_id": range(900), "before": before, "y": before + noise})
    users = pl.concat([users, users[:3]])
    by_user = unseat.split(
        make_source(users),
        metrics=["y", "p50(y)"],
        higher=["y", "p50(y)"],
        cuped={"y": "before"},
        experiment="e",
        **options,
    )
    return [early.to_dict(), by_user.to_dict()]


def _run_window_commands(make_source, log, cut_options, options):
    window.reserve(0.2, start=END + timedelta(days=1))
    (cut,) = window.cut("w", log=make_source(log), reason="test", **cut_options, **options).windows
    leaky_audit = window.audit(make_source(log), **options)
    excluded = window.exclude(log=make_source(log), out="train.parquet", **options)
    kept = pl.read_parquet("train.parquet").sort(pl.all())
    assert (leaky_audit.status, kept.height) == ("fail", excluded.rows_kept)
    assert window.audit("train.parquet", **options).status == "pass"
    shifted_log = log.with_columns(
        pl.col("timestamp") + timedelta(minutes=7), pl.col("^session_id$") + "x"
    )
    return [
        [cut.size, cut.abandoned, cut.drift, window.list().windows[0].drift],
        [
            cut.fingerprint,
            leaky_audit.leaked,
            window.audit(make_source(shifted_log), windows="w", **options).checks[0].reason,
        ],
        [excluded.rows_dropped, excluded.removed, kept.columns, kept.cast(pl.String).rows()],
    ]


def cut_session_window(make_source, **options):
    cut_options = {"start": START, "end": END, "where": {"device": "web"}}
    return _run_window_commands(
        make_source,
        shuffle_rows(simulate_query_log(sessions=500, keystrokes=True)),
        cut_options,
        options,
    )


def cut_window_without_session_ids(make_source, **options):
    cut_options = {"start": START, "end": END, "where": {"device": "web"}, "sample": 0.7}
    return _run_window_commands(
        make_source, simulate_query_log(sessions=700).drop("session_id"), cut_options, options
    )


def cut_sessionized_window(make_source, **options):
    """The frozen log lacks some rows, which arrive late."""
    log = shuffle_rows(simulate_visits(user_count=30))
    cut_options = {"start": START, "end": END, "sample": 0.6, "reason": "test"}
    window.reserve(0.2, start=END + timedelta(days=1))
    (cut,) = window.cut("w", log=make_source(log[40:]), **cut_options, **options).windows
    excluded = window.exclude(log=make_source(log), out="train.parquet", **options)
    kept = pl.read_parquet("train.parquet").sort(pl.all())
    checks = window.audit("train.parquet", **options).checks
    assert [check.status for check in checks] == ["pass"] * 3
    return [
        [cut.fingerprint, cut.size, cut.drift, excluded.rows_dropped, excluded.removed],
        kept.cast(pl.String).rows(),
    ]


def cut_judged_holdout(make_source, **options):
    rows = LISTS.filter(QUERY_NUMBER < 150)
    query_attributes = rows.select("query_id", "device").unique()
    cut_options = {
        "labels": make_source(select_labels(rows)),
        "queries": make_source(query_attributes),
        "where": {"device": "web"},
    }
    (cut,) = window.cut("w", reason="test", **cut_options, **options).windows
    runs = (make_source(select_run(LISTS, model)) for model in ("old", "new"))
    record = unseat.compare(*runs, names=["old", "new"], window="w", **options)
    excluded = window.exclude(log=make_source(LISTS), out="train.parquet", **options)
    kept = pl.read_parquet("train.parquet")["query_id"].n_unique()
    return [cut.fingerprint, cut.size, record.to_dict()["results"], excluded.removed, kept]


def _run_replay(*models, **options):
    record = unseat.replay(*models, window="w", **options)
    serialized = record.to_dict()
    for model in serialized["models"]:
        del model["requests"], model["answered"]  # each time partition repeats its requests
    return [{k: v for k, v in serialized.items() if k != "window"}, record.per_session().rows()]


def replay_queries(make_source):
    log = simulate_query_log(sessions=900, keystrokes=True)
    window.cut("w", log=make_source(log), start=START, end=END, sample=0.8, reason="test")
    Path("old.jsonl").write_text('{"prefix": "a", "items": ["a", "aa"]}\n')
    slices = ["device", "seen", "prefix_length"]
    return [
        _run_replay("popular", "trending", half_life="1d", slices=slices),
        _run_replay("old.jsonl", "trending", log=make_source(log), refresh="6h"),
    ]


def replay_interactions(make_source):
    log = simulate_interactions(("click", "view"), rows=1_500)
    start = log["timestamp"][900]
    window.cut(
        "w", log=make_source(log), start=start, end=start + 2 * DAY, sample=0.5, reason="test"
    )
    return [_run_replay("popular", "trending"), _run_replay("chronological", "personalized")]


SPARK_SCENARIOS = [
    *(
        compare_single_table,
        compare_with_undeclared_columns,
        compare_many_units,
        compare_separate_files,
        compare_click_log,
        compare_predictors,
    ),
    *(split_event_log, split_with_bots, split_with_covariates),
    *(cut_session_window, cut_window_without_session_ids, cut_judged_holdout),
    cut_sessionized_window,
]
ALL_SCENARIOS = [*SPARK_SCENARIOS, replay_queries, replay_interactions]


def run_in_memory(scenario):
    """Run a scenario in memory, in its own directory."""
    Path("plain").mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir("plain")
        return scenario(lambda rows: rows)
