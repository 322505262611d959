"""The run lock is exclusive, and its failure or loss stops the run."""

import errno
import fcntl
import os
from pathlib import Path

import pytest

from tests.support.errors import raises_input_error
from tests.support.gates import (
    COMMANDS,
    create_project,
    read_hook_calls,
    run_gate,
    write_good_ranker,
)
from unseat.promotion.state import GateState
from unseat.workspace import ledger
from unseat.workspace.ledger import Ledger

LOCK_PATH = Path(".unseat/lock.sqlite")


@pytest.fixture(autouse=True)
def _shorten_lock_timeout(monkeypatch):
    monkeypatch.setattr(ledger, "LOCK_TIMEOUT_SECONDS", 0)


def append_event(target):
    with target.begin_append() as (_, append):
        append("test", {})


def test_lock_held_after_file_read():
    with (holder := Ledger(".unseat")).hold_run_lock():
        LOCK_PATH.read_bytes()  # closing this descriptor would release a record lock
        with raises_input_error("Another run"), Ledger(".unseat").hold_run_lock():
            pass
        append_event(holder)
    with Ledger(".unseat").hold_run_lock():
        assert len(holder.read_events()) == 1


@pytest.mark.parametrize(
    ("module", "function", "error_number"),
    [(os, "open", errno.EACCES), (os, "open", errno.ENOSPC), (fcntl, "flock", errno.ENOLCK)],
)
def test_lock_error_reports_cause(monkeypatch, module, function, error_number):
    def raise_error(*_):  # file modes do not restrict root, which CI may run as
        raise OSError(error_number, os.strerror(error_number))

    LOCK_PATH.parent.mkdir()
    with monkeypatch.context() as patch:
        patch.setattr(module, function, raise_error)
        with (
            raises_input_error(os.strerror(error_number)),
            Ledger(".unseat").hold_run_lock(),
        ):
            pass


@pytest.mark.parametrize("is_replaced", [False, True])
def test_lost_lock_stops_append(is_replaced):
    with (holder := Ledger(".unseat")).hold_run_lock():
        LOCK_PATH.unlink()
        if is_replaced:
            LOCK_PATH.touch()
        with raises_input_error("lost its lock"):
            append_event(holder)
    assert holder.read_events() == []


def test_lost_lock_stops_next_hook(monkeypatch):
    create_project(commands=COMMANDS)
    add_event = GateState.add

    def add_and_delete_lock(state, event):
        event = add_event(state, event)
        if event.kind == "command_started":
            LOCK_PATH.unlink()
        return event

    with monkeypatch.context() as patch, raises_input_error("lost its lock"):
        patch.setattr(GateState, "add", add_and_delete_lock)
        run_gate(write_good_ranker())
    assert read_hook_calls() == ["promote old"]
    run_gate()
    assert read_hook_calls() == ["promote old", "expose new"]
