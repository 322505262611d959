"""Manual demotion and withdrawal."""

from pathlib import Path

import pytest

import unseat
from tests.support.errors import raises_input_error
from tests.support.gates import (
    COMMANDS,
    create_project,
    read_hook_calls,
    run_gate,
    write_event_log,
    write_good_ranker,
    write_ranker,
)
from tests.support.samples import write_file


@pytest.mark.slow
@pytest.mark.ledger
def test_manual_demotion_and_withdrawal():
    create_project(commands=COMMANDS)
    with raises_input_error("no earlier champion"):
        unseat.demote(reason="t")
    run_gate(write_good_ranker())
    write_event_log(0.3)
    run_gate(day=8)
    assert unseat.demote(reason="complaints").champion.name == "old"
    assert run_gate("new.json", day=9).outcome == "rejected"
    unseat.promote(write_ranker("other", range(90)), untrained=True, reason="t")
    unseat.demote(reason="t")
    assert run_gate("new.json", day=9).outcome == "held"  # its earlier win is not reused
    write_file("unseat.toml", Path("unseat.toml").read_text() + "\ntypo = 1")
    assert unseat.demote("new", reason="withdrawn").waiting == ()
    assert read_hook_calls()[-3:] == ["demote old", "expose new", "reject new"]


def test_demote_requires_previous_champion_file(cli):
    create_project(commands=COMMANDS)
    unseat.promote(write_good_ranker(), untrained=True, reason="test")
    content = Path("old.json").read_text()
    Path("old.json").unlink()
    assert (cli("demote", "--reason", "test").code, unseat.status().champion.name) == (2, "new")
    write_file("old.json", content)
    assert (cli("demote", "--reason", "test").code, read_hook_calls()[-1]) == (0, "demote old")
