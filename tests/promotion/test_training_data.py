"""The training-data audit, and which files reopen a rejection for leakage."""

from dataclasses import replace

import polars as pl
import pytest

import unseat
from tests.support.gates import (
    OFFLINE,
    QUERIES,
    START,
    get_unmet_checks,
    run_gate,
    write_good_ranker,
    write_policy,
    write_ranker,
)
from tests.support.leak_logs import simulate_log, train_suggester
from tests.support.replays import START as WINDOW_START
from tests.support.replays import cut_window
from tests.support.samples import make_labels, write_file
from unseat.clock import override_time
from unseat.promotion.events import Audited
from unseat.promotion.state import GateState
from unseat.results import serialize

IDS_ONLY = "query_id\nq1\nq2\n"
OTHER_TEXT = "query_id,query\nq1,red sofa\nq2,oak desk\n"


def create_text_project():
    write_policy({"offline": OFFLINE})
    ids = list(make_labels(QUERIES))
    queries = {"query_id": ids, "query": [f"text of {query_id}" for query_id in ids]}
    with override_time(START):
        unseat.window.cut(
            "main", labels=make_labels(QUERIES), queries=queries, life="520w", reason="t"
        )
        unseat.promote(write_ranker("old", range(100)), untrained=True, reason="first")


def submit_challenger(training_text, name="train.csv"):
    return run_gate(write_good_ranker(), training_data=write_file(name, training_text)).outcome


def test_shared_ids_with_different_text_cleared():
    create_text_project()
    assert submit_challenger(OTHER_TEXT) == "cleared"


def test_refuting_all_shared_ids_reopens_rejection():
    create_text_project()
    assert submit_challenger(IDS_ONLY) == "rejected"
    assert submit_challenger(OTHER_TEXT) == "cleared"
    assert submit_challenger(IDS_ONLY) == "cleared"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "second"),
    [
        (IDS_ONLY, IDS_ONLY + "\n"),
        (IDS_ONLY, "query_id\nx1\nx2\n"),
        (IDS_ONLY, "query_id,query\nx1,red sofa\nx2,oak desk\n"),
        (IDS_ONLY, "query_id,query\nq1,red sofa\n"),
        (IDS_ONLY, "query_id,query\nq1,red sofa\nq2,Text of q2?\n"),
        ("query_id,query\nq1,text of q1\nq2,text of q2\n", OTHER_TEXT),
    ],
    ids=["renamed", "renumbered", "swapped", "one id omitted", "one confirmed", "text matched"],
)
def test_other_training_file_keeps_rejection(first, second):
    create_text_project()
    assert submit_challenger(first) == "rejected"
    assert submit_challenger(second, "other.csv") == "rejected"


@pytest.mark.parametrize(("text", "expected"), [(OTHER_TEXT, "cleared"), (IDS_ONLY, "rejected")])
def test_legacy_leak_event_audited_again(monkeypatch, text, expected):
    create_text_project()
    add = GateState.add

    def add_legacy_event(state, event):
        if isinstance(event, Audited):
            check = serialize(unseat.Check("held_out", unseat.Status.FAIL, "A leak."))
            event = replace(event, check=check, leaked=True, unconfirmed_ids=None, refuted_ids=None)
        return add(state, event)

    with monkeypatch.context() as patch:
        patch.setattr(GateState, "add", add_legacy_event)
        assert submit_challenger(text) == "rejected"
    assert submit_challenger(text) == expected


def test_misdeclared_training_cut_detected():
    log = simulate_log().rename({"query": "q"})
    training_log = log.filter(pl.col("timestamp") < WINDOW_START)
    training_log.write_parquet("training.parquet")
    write_policy(
        {"offline": {"task": "replay", "window": "w", "metric": "mrr@10", "missing": "zero"}}
    )
    for name, rows in {"old": training_log.head(100), "leaky": log, "valid": training_log}.items():
        suggestions = train_suggester(rows.rename({"q": "query"}))
        table = pl.DataFrame({"prefix": list(suggestions), "items": list(suggestions.values())})
        table.write_ndjson(f"{name}.jsonl")
    with override_time(START):
        cut_window(log, columns={"query": "q"})
        unseat.promote("old.jsonl", training_data="training.parquet", reason="first")
    decision = run_gate("leaky.jsonl", training_data="training.parquet")
    assert decision.outcome in ("held", "rejected")
    assert get_unmet_checks(decision)["training_cut"] == "inconclusive"
    assert run_gate("valid.jsonl", training_data="training.parquet").outcome == "cleared"
