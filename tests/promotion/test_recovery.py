"""Recovery from SIGKILL, and concurrent runs."""

import shutil
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import pytest

import unseat
from tests.support.gate_kills import KILLED_GATE_SCRIPT, advance_to_horizon
from tests.support.gates import (
    list_event_kinds,
    read_hook_calls,
)
from unseat.workspace.ledger import Ledger

GATE_COMMAND = [sys.executable, "-m", "unseat", "gate"]


@pytest.mark.slow
def test_sigkill_at_any_commit_promotes_once():
    Path("base").mkdir()
    with chdir("base"):
        advance_to_horizon()
        initial_events = Ledger(Path(".unseat")).read_events()
    for kill_index in range(99):
        with chdir(shutil.copytree("base", f"killed-{kill_index}")):
            command = [sys.executable, "-c", KILLED_GATE_SCRIPT, str(kill_index)]
            exit_code = subprocess.run(command, capture_output=True).returncode
            assert unseat.gate("new.json").outcome == "promoted"
            assert Ledger(Path(".unseat")).read_events()[: len(initial_events)] == initial_events
            assert list_event_kinds("promoted") == ["promoted"] * 2  # "old" and "new"
            # The hook runs twice if the kill precedes the commit of its result.
            assert read_hook_calls()[2:] in (["promote new"], ["promote new"] * 2)
        if exit_code == 0:
            break
    assert 8 <= kill_index < 98


@pytest.mark.slow
@pytest.mark.ledger
def test_concurrent_runs_promote_once():
    advance_to_horizon()
    processes = [subprocess.Popen(GATE_COMMAND, stdout=subprocess.DEVNULL) for _ in range(3)]
    assert sorted(process.wait() for process in processes) == [0, 3, 3]
    assert list_event_kinds("promoted") == ["promoted"] * 2
    assert read_hook_calls()[2:] == ["promote new"]
