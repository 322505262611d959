"""`window exclude` and `window audit`, and the keys that a warehouse excludes."""

import json
from pathlib import Path

import polars as pl
import pytest

from tests.support.errors import raises_input_error
from tests.support.replays import (
    DAY,
    END,
    START,
    T0,
    cut_window,
    make_query_log,
    simulate_query_log,
)
from tests.support.samples import (
    write_file,
)
from tests.support.windows import (
    CUT_ARGUMENTS,
    IN_WINDOW,
    LOG,
    LOG_WITHOUT_IDS,
    exclude_held_out,
)
from unseat import window


@pytest.mark.parametrize("log", [LOG, LOG_WITHOUT_IDS], ids=["ids", "no ids"])
@pytest.mark.parametrize("options", [{}, {"sample": 0.4}, {"where": {"device": "app"}}])
def test_excluded_count_equals_window_size(log, options):
    log = pl.concat([log, log.head(300)]) if log is LOG_WITHOUT_IDS else log  # key collisions
    size = cut_window(log, **options).windows[0].size
    train = exclude_held_out(log)
    count_sessions = (lambda rows: rows["session_id"].n_unique()) if log is LOG else len
    assert count_sessions(log) - count_sessions(train) == size == window.audit(log.reverse()).leaked
    assert window.audit(train).status == "pass"


def test_exclude_preserves_cells():
    cut_window(make_query_log(("held", 5, "q"), ("007", 0, "q")))
    header, kept = "session_id,timestamp,query,note\n", "007,2026-03-01 00:00,  Q ,=1+1\n"
    window.exclude(
        log=write_file("log.csv", header + "held,2026-03-06,q,x\n" + kept), out="out.csv"
    )
    assert Path("out.csv").read_text() == header + kept
    record = {"session_id": "007", "timestamp": 1772323200, "query": "Q", "shown": [{"id": 1}]}
    write_file(
        "log.jsonl", json.dumps(record) + "\n\n" + json.dumps({**record, "session_id": "held"})
    )
    window.exclude(log="log.jsonl", out="out.jsonl")
    assert Path("out.jsonl").read_text() == json.dumps(record) + "\n"
    with raises_input_error("Write elsewhere"):
        window.exclude(log="log.csv", out="log.csv")


def test_empty_workspace_rejected(cli):
    LOG.write_csv("log.csv")
    for command in (["audit", "log.csv"], ["exclude", "--log", "log.csv", "--out", "out.csv"]):
        result = cli("window", *command)
        assert result.code == 2
        assert "has no window" in result.err
    assert [path.name for path in Path().iterdir()] == ["log.csv"]


def test_audit_exit_codes(cli):
    LOG.write_csv("log.csv")
    LOG.group_by("query").len("count").write_csv("summed.csv")
    assert cli("window", "cut", "w", "--log", "log.csv", *CUT_ARGUMENTS).code == 0
    assert cli("window", "exclude", "--log", "log.csv", "--out", "train.csv.gz").code == 0
    result = [cli("window", "audit", name) for name in ("train.csv.gz", "log.csv", "summed.csv")]
    assert [(r.code, r.out.split()[0]) for r in result] == [
        (0, "Clean:"),
        (1, "Leak:"),
        (3, "Cannot"),
    ]


SUBSECOND_LOG = LOG_WITHOUT_IDS.with_columns(
    pl.col("timestamp") + pl.duration(milliseconds=pl.int_range(pl.len()) * 7)
)
INCONCLUSIVE_CASES = {
    "summed": (LOG_WITHOUT_IDS, LOG_WITHOUT_IDS.group_by("query").len("count")),
    "summed by month": (
        LOG_WITHOUT_IDS,
        LOG_WITHOUT_IDS.group_by("query", timestamp=pl.lit(T0 - DAY)).len("count"),
    ),
    "dates only": (
        LOG_WITHOUT_IDS.with_columns(pl.col("timestamp") + DAY / 99),
        LOG_WITHOUT_IDS.with_columns(pl.col("timestamp").dt.date()),
    ),
    "another zone": (LOG_WITHOUT_IDS, LOG_WITHOUT_IDS.with_columns(pl.col("timestamp") + DAY / 48)),
    "ids reformatted and times shifted": (
        LOG,
        LOG.with_columns(pl.col("session_id").str.to_uppercase(), pl.col("timestamp") + DAY / 48),
    ),
    "only reformatted ids": (LOG, LOG.select(pl.col("session_id").str.to_uppercase())),
    "ids dropped": (LOG, LOG.filter(~IN_WINDOW).drop("session_id")),
}


@pytest.mark.parametrize("case", INCONCLUSIVE_CASES)
def test_unidentifiable_rows_inconclusive(case):
    log, training = INCONCLUSIVE_CASES[case]
    cut_window(log)
    assert window.audit(training).status == "inconclusive"
    with raises_input_error("cannot be cleared"):
        exclude_held_out(training)


@pytest.mark.parametrize(
    ("log", "expression"),
    [
        (SUBSECOND_LOG, pl.col("timestamp").dt.round("1s")),
        (LOG_WITHOUT_IDS, pl.col("device").str.to_uppercase()),
    ],
    ids=["rounded", "segment reformatted"],
)
def test_partially_matching_export_rejected(log, expression):
    cut_window(log, where={"device": "app"})
    assert window.audit(log.with_columns(expression)).status != "pass"
    with raises_input_error("cannot be cleared"):
        exclude_held_out(log.with_columns(expression))


def test_keystrokes_excluded_with_session():
    log = simulate_query_log(keystrokes=True)
    cut_window(log)
    train = exclude_held_out(log)
    assert train.equals(log.filter(~IN_WINDOW))
    for columns in (train, train.drop_nulls("query"), train.select("session_id", "query")):
        assert window.audit(columns).status == "pass"


def test_leak_found_with_column_subset():
    cut_window(LOG)
    assert (
        window.audit(LOG_WITHOUT_IDS).status
        == window.audit(LOG.select("session_id")).status
        == "fail"
    )


def test_exclusion_keys(cli):
    cut_window(LOG)
    lines = cli("window", "show", "w", "--ids").out.split()
    assert lines == ["session_id", *sorted(set(LOG.filter(IN_WINDOW)["session_id"]))]
    cut_window(make_query_log((5, "Oak Desk"), columns=["timestamp", "query"]), workspace="other")
    assert window.ids("w", workspace="other").rows() == [("2026-03-06T00:00:00Z", "oak desk")]


@pytest.mark.parametrize("missing_in", ["the cut", "the export"])
def test_row_with_id_on_one_side_excluded(missing_in):
    complete = simulate_query_log(sessions=600).unique("session_id", keep="first").sort("timestamp")
    partial = complete.with_columns(pl.when(pl.int_range(pl.len()) % 25 > 0).then("session_id"))
    frozen, exported = (partial, complete) if missing_in == "the cut" else (complete, partial)
    cut_window(frozen)
    window.exclude(log=exported, out="train.parquet")
    times = pl.read_parquet("train.parquet")["timestamp"]
    assert times.equals(
        complete["timestamp"].filter(~complete["timestamp"].is_between(START, END, "left"))
    )
    assert window.audit("train.parquet").status == "pass"
