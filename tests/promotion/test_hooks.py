"""Hook execution: ordering, retries, fallbacks and placeholders."""

from pathlib import Path

import pytest

import unseat
from tests.support.gate_kills import advance_to_horizon
from tests.support.gates import (
    COMMANDS,
    LIVE,
    create_project,
    get_unmet_checks,
    read_hook_calls,
    run_gate,
    write_event_log,
    write_good_ranker,
    write_policy,
)
from tests.support.samples import write_file


@pytest.mark.ledger
def test_failed_hook_retried_until_success(cli):
    advance_to_horizon()
    write_file("fail-promote", "")
    result = cli("gate", "--json")
    assert result.code == 4
    assert result.json["outcome"] == "promoted"
    assert result.json["checks"][-1]["name"] == "command"
    assert get_unmet_checks(unseat.status()) == {"command": "inconclusive"}
    assert unseat.status().checks[0].reason in " ".join(cli("status").out.split())
    Path("fail-promote").unlink()
    assert [cli("gate", "new.json").code for _ in range(2)] == [0, 0]
    assert read_hook_calls() == ["promote old", "expose new", "promote new"]
    errors = [event["fault"] for event in unseat.history().events if event["kind"] == "command"]
    assert errors[-2:] == ["exited with 3", None]


@pytest.mark.slow
def test_experiment_starts_after_reject_and_expose_hooks():
    create_project(commands=COMMANDS)
    write_file("fail-expose", "")
    assert get_unmet_checks(run_gate(write_good_ranker())) == {
        "exposed": "inconclusive",
        "command": "fail",
    }
    assert unseat.status().experiment is None
    Path("fail-expose").rename("fail-reject")
    run_gate(day=2)
    assert unseat.status().experiment.started_at.day == 5 + 2
    write_event_log(-0.5, days=1)
    run_gate(write_good_ranker("newer", 350), day=3)
    assert read_hook_calls() == ["promote old", "expose new"]
    Path("fail-reject").unlink()
    run_gate(day=3)
    assert read_hook_calls()[2:] == ["reject new", "expose newer"]


def test_placeholder_value_not_expanded():
    create_project(commands={"expose": [*COMMANDS["expose"][:-2], "{config.note}"]})
    write_file("served.py", "def rank(query_id): return ['hit']")
    text = "$(touch injected);{event}"
    run_gate("served.py:rank", version="1", config={"note": text})
    assert Path("hooks.txt").read_text().endswith(f"{text}\n")
    assert not Path("injected").exists()


def test_demote_falls_back_to_promote_hook():
    create_project(commands={"promote": COMMANDS["promote"]})
    unseat.promote(write_good_ranker(), untrained=True, reason="test")
    unseat.demote(reason="test")
    assert read_hook_calls()[-1] == "promote old"


def test_removed_pending_hook_exits_4(cli):
    create_project(commands=COMMANDS)
    write_file("fail-promote", "")
    unseat.promote(write_good_ranker(), untrained=True, reason="test")
    write_policy(LIVE)
    assert cli("gate").code == 4


def test_demotion_with_pending_promote_hook_ends_exposure(exposed_decision):
    write_event_log(0.3)
    write_file("fail-promote", "")
    assert run_gate(day=8).outcome == "promoted"
    unseat.demote(reason="test")
    assert read_hook_calls()[-2:] == ["demote old", "reject new"]
