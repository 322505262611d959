"""`window cut`: session selection, fingerprints and invalid input."""

from datetime import UTC, datetime
from pathlib import Path

import polars as pl
import pytest

import unseat
from tests.support.errors import raises_input_error
from tests.support.replays import (
    cut_window,
    make_query_log,
)
from tests.support.samples import (
    get_check,
    list_estimates,
    select_labels,
    select_run,
    simulate_scored_table,
    write_file,
)
from tests.support.windows import IN_WINDOW, LOG, LOG_WITHOUT_IDS, exclude_held_out
from unseat import window


def test_sessions_selected_by_start_time():
    log = make_query_log(
        ("before", 3.9, "a"),
        ("before", 4.1, "b"),
        ("first", 4, "c"),
        ("last", 7.9, "d"),
        ("last", 8.1, "e"),
        ("after", 8, "f"),
    )
    assert cut_window(log).windows[0].size == 2
    assert exclude_held_out(log)["query"].to_list() == ["a", "b", "f"]
    assert window.audit(log.filter(query="e")).status == "fail"


@pytest.mark.parametrize("log", [LOG, LOG_WITHOUT_IDS], ids=["ids", "no ids"])
def test_fingerprint_ignores_order_and_format(log):
    (first,) = cut_window(log, sample=0.5).windows
    shuffled = log.sample(log.height, shuffle=True, seed=1).select(reversed(log.columns))
    tokyo_time = pl.col("timestamp").dt.convert_time_zone("Asia/Tokyo")
    shuffled.with_columns(tokyo_time, pl.col("query").str.to_uppercase()).write_csv("log.csv")
    shuffled.with_columns(pl.col("timestamp").dt.epoch("ms")).write_ndjson("log.jsonl")
    for name in ("log.csv", "log.jsonl"):
        assert (
            cut_window(name, sample=0.5, workspace=f"of-{name}").windows[0].fingerprint
            == first.fingerprint
        )
        assert window.audit(name).leaked == first.size
    assert (
        cut_window(log[1:], sample=0.5, workspace="less").windows[0].fingerprint
        != first.fingerprint
    )


def test_range_past_log_end_warns():
    check = get_check(cut_window(LOG, end="2026-06-01"), "window_range")
    assert check.status == "warn"
    assert "ended on 2026-03-1" in check.reason  # the check has no value for the log's end


@pytest.mark.parametrize("index", range(3))
def test_modified_file_rejected(index):
    cut_window(LOG)
    path = sorted(Path(".unseat").rglob("*.parquet"))[index]
    pl.read_parquet(path).head(5).write_parquet(path)
    for command in (
        lambda: unseat.replay("popular", "trending", window="w"),
        lambda: window.audit(LOG),
        lambda: exclude_held_out(LOG),
        lambda: window.show("w"),
        lambda: window.ids("w"),
    ):
        with raises_input_error("has changed"):
            command()


def test_one_live_window_per_segment():
    cut_window(LOG, "app", where={"device": "app"})
    cut_window(LOG, "web", where={"device": "web"})
    for name, where in (("app", {}), ("again", {"Device": "app"})):
        with raises_input_error("'app' is live"):
            cut_window(LOG, name, where=where)
    assert exclude_held_out(LOG).equals(LOG.filter(~IN_WINDOW))
    assert exclude_held_out(LOG, windows="app").equals(
        LOG.filter(~IN_WINDOW | (pl.col("device") == "web"))
    )


def test_judged_holdout():
    rows = simulate_scored_table().with_columns(user_id=pl.col("query_id").str.tail(1))
    queries = rows.select(
        "query_id", query=pl.col("query_id") + " text", band=pl.col("user_id") < "5"
    ).unique()
    runs, labels = (select_run(rows, "old"), select_run(rows, "new")), rows.drop("old", "new")
    window.cut("judged", labels=labels, queries=queries, reason="test", margin=0.01)
    frozen = unseat.compare(*runs, window="judged", slices="band")
    assert (
        frozen.results
        == unseat.compare(*runs, labels=labels, queries=queries, slices="band", margin=0.01).results
    )
    assert (
        list_estimates(unseat.compare("old", "new", data=rows, window="judged"))
        == list_estimates(frozen)[:1]
    )
    assert window.show("judged").judgements[0]["gap"] == frozen.results[0].gap

    training = select_labels(simulate_scored_table(50))
    assert window.audit(write_file("qrels", "q3 0 a 1\nother 0 a 1\n")).leaked == 1
    assert window.audit(pl.DataFrame({"query": ["Q3  Text"]})).status == "fail"
    assert window.audit({"query_id": ["x"], "question": ["q3 text"]}).status == "inconclusive"
    assert exclude_held_out(training)["query_id"].n_unique() == 50 - 40
    with raises_input_error("another kind"):
        unseat.replay("popular", "trending", window="judged")
    window.cut("low", labels=labels, queries=queries, where={"band": True}, reason="test")
    assert unseat.compare(*runs, window="low").queries == 20


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"start": "2030-01-01", "end": "2030-02-01"}, "It runs from 2026-03-01"),
        ({"start": None}, "Pass --log, --from and --to"),
        ({"end": "01/02/2026"}, "day or the month"),
        ({"where": {"device": "tv"}}, "it has 'app', 'web'"),
        ({"where": {"country": "fr"}}, "has only"),
        ({"sample": 10}, "sample"),
        ({"reason": " "}, "--reason is empty"),
        ({"life": "6 months"}, "as in 26w"),
    ],
)
def test_invalid_cut_writes_nothing(options, message):
    with raises_input_error(message):
        cut_window(LOG, **options)
    assert not Path(".unseat").exists()


@pytest.mark.parametrize(
    "value",
    [
        "2026-03-15T14:30:00",
        "2026-03-15 14:30",
        "2026-03-15T14:30:00.000Z",
        "2026-03-15T16:30:00+02:00",
        "2026-03-15 09:30:00 -0500",
        "2026-03-15 14:30:00 UTC",
        "2026/03/15 14:30:00",
        "15.03.2026 14:30",
        "15/03/2026 14:30",
        "3/15/2026 2:30 PM",
        "15 Mar 2026 14:30",
        "March 15, 2026 14:30:00",
        1773585000,
        "1773585000.0",
        1773585000_000,
        "1773585000000000000",
        datetime(2026, 3, 15, 14, 30),
    ],
)
def test_time_formats(value):
    (summary,) = cut_window(LOG, end=value).windows
    assert summary.end == datetime(2026, 3, 15, 14, 30, tzinfo=UTC)


def test_invalid_time_reports_row():
    write_file("log.csv", "timestamp,query\n2026-03-06,a\n06.03.26,b\n")
    with raises_input_error(r"log.csv, row 3: 'timestamp' is '06.03.26'"):
        cut_window("log.csv")
    with raises_input_error("spreadsheet's day number"):
        cut_window(write_file("log.csv", "timestamp,query\n46087.5,a\n"))


def test_segment_without_query_overlap_rejected():
    labels = {"query_id": ["1", "2"], "item_id": "a", "label": 1, "market": ["us", "de"]}
    queries = {"query_id": ["1"], "query": ["sofa"]}
    tables = {"labels": pl.DataFrame(labels), "queries": pl.DataFrame(queries)}
    with raises_input_error("none of the holdout's queries"):
        window.cut("w", **tables, where={"market": "de"}, reason="t")
