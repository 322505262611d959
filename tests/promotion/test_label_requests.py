"""The gate's loop of requesting labels, and the effect of added labels on its evidence."""

import csv
import json
import shlex
from pathlib import Path

import pytest

import unseat
from tests.support.gates import (
    OFFLINE,
    QUERIES,
    create_project,
    get_unmet_checks,
    list_event_kinds,
    run_gate,
    write_event_log,
    write_good_ranker,
    write_policy,
)
from tests.support.samples import write_file

pytestmark = pytest.mark.ledger

QUERY_IDS = [f"q{index}" for index in range(QUERIES)]


def get_request(decision):
    (check,) = (check for check in decision.checks if check.name == "labels_needed")
    assert decision.outcome == "held"
    assert check.values["command"] in decision.reason
    return check.values


def fill_labels(path, label, row_count=None):
    with Path(path).open(newline="") as file:
        rows = list(csv.reader(file))
    for row in rows[1:][:row_count]:
        row[3] = label
    with Path(path).open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return rows


@pytest.mark.parametrize(
    ("label", "outcome"), [(1, "cleared"), pytest.param(0, "rejected", marks=pytest.mark.slow)]
)
def test_hold_label_and_resume(cli, label, outcome):
    write_policy({"offline": OFFLINE | {"metric": "precision@2"}})
    query_ids = [f"=q{index}" for index in range(150)]
    labels = {query: {"hit": 1, "miss": 0} for query in query_ids}
    queries = {"query_id": query_ids, "query": [f"+text {query}" for query in query_ids]}
    unseat.window.cut("main", labels=labels, queries=queries, reason="t")
    old_run = {query: ["hit", "miss"] for query in query_ids}
    unseat.promote(write_file("old.json", json.dumps(old_run)), untrained=True, reason="t")
    items = ["@new", "'=new", "-5", "'-5", 'a,"b"', "-x"]
    new_run = {query: ["hit", items[index % 6]] for index, query in enumerate(query_ids)}

    request = get_request(run_gate(write_file("new.json", json.dumps(new_run))))
    rows = fill_labels(request["file"], label, row_count=1)
    assert (request["pair_count"], len(rows)) == (150, 151)
    assert rows[:2] == [
        ["query_id", "query", "item_id", "label"],
        ["'=q0", "'+text =q0", "'@new", label],
    ]
    assert get_request(run_gate()) == request  # and the partly filled file is not overwritten
    result = cli(*shlex.split(request["command"])[1:], "--json").json
    assert (result["added"], result["empty"]) == (1, 149)

    request = get_request(run_gate())
    assert request["pair_count"] == 149
    fill_labels(request["file"], label)
    assert cli(*shlex.split(request["command"])[1:]).code == 0
    decision = run_gate()
    assert (decision.outcome, decision.results[0].gap) == (outcome, label / 2)
    assert "unjudged" not in [check.name for check in decision.checks]


@pytest.mark.slow
def test_live_test_survives_added_labels_and_is_rescored(exposed_decision):
    write_event_log(0.3)
    unseat.window.add_labels("main", labels={"q0": {"other": 1}}, reason="t")
    decision = run_gate(day=8)
    assert (decision.outcome, decision.experiment) == ("promoted", exposed_decision.experiment)
    assert list_event_kinds("judged", "exposed", "ended") == ["judged", "exposed", "judged"]


@pytest.mark.slow
def test_stale_offline_evidence_does_not_promote(exposed_decision):
    write_event_log(0.3)
    champion_run = json.loads(Path("old.json").read_text())
    labels = {query: {items[0]: 1} for query, items in champion_run.items()}
    unseat.window.add_labels("main", labels=labels, reason="t")
    decision = run_gate(day=8)
    assert (decision.outcome, decision.stage, decision.results[0].gap) == ("rejected", "offline", 0)


@pytest.mark.slow
def test_added_labels_reopen_rejection_only_under_same_policy():
    create_project({"offline": OFFLINE})
    run_path = write_file("new.json", json.dumps({query: ["z", "hit"] for query in QUERY_IDS}))
    assert run_gate(run_path).outcome == "rejected"
    unseat.window.add_labels("main", labels={query: {"z": 1} for query in QUERY_IDS}, reason="t")
    write_policy({"offline": OFFLINE | {"margin": -0.5}})
    assert run_gate(run_path).outcome == "rejected"
    write_policy({"offline": OFFLINE})
    assert run_gate(run_path).outcome == "cleared"


@pytest.mark.slow
def test_copy_of_live_loser_recognized_after_added_labels(exposed_decision):
    write_event_log(-0.5, days=1)
    assert run_gate(day=2).outcome == "rejected"
    run = json.loads(Path("new.json").read_text())
    unseat.window.add_labels("main", labels={"q399": {run["q399"][0]: 1}}, reason="t")
    assert run_gate("new.json", day=2).stage == "split"
    copy = run_gate(write_file("copy.json", json.dumps(run, indent=1)), day=2)
    assert (copy.outcome, get_unmet_checks(copy)) == ("rejected", {"same_outputs": "fail"})
    assert run_gate(write_good_ranker("other", 350), day=2).stage == "split"
