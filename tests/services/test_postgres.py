"""The ledger on PostgreSQL. The tests marked `ledger` also run on it."""

import subprocess
import sys
import time
from pathlib import Path

import psycopg
import pytest

import unseat
from tests.support.errors import raises_input_error
from tests.support.gate_kills import KILLED_GATE_SCRIPT, advance_to_horizon
from tests.support.gates import (
    COMMANDS,
    create_project,
    list_event_kinds,
    read_hook_calls,
    run_gate,
    write_good_ranker,
)
from tests.support.servers import PASSWORD
from unseat.promotion.state import GateState
from unseat.workspace import ledger
from unseat.workspace.database import resolve_database

pytestmark = pytest.mark.ledger


def test_kill_at_any_write_preserves_events_and_promotes_once(use_new_schema):
    for kill_point in range(99):
        use_new_schema()
        Path("hooks.txt").unlink(missing_ok=True)
        Path("split.parquet").unlink(missing_ok=True)
        advance_to_horizon()
        previous_events = unseat.history().events
        exit_code = subprocess.run(
            [sys.executable, "-c", KILLED_GATE_SCRIPT, str(kill_point)], capture_output=True
        ).returncode
        assert unseat.gate("new.json").outcome == "promoted"
        assert unseat.history().events[: len(previous_events)] == previous_events
        assert list_event_kinds("promoted") == ["promoted"] * 2
        if exit_code == 0:
            break
    assert 8 <= kill_point < 98


def test_ledger_is_append_only_and_schema_scoped(postgres, use_new_schema):
    schema = use_new_schema().rpartition("=")[2]
    with psycopg.connect(postgres, autocommit=True) as database:
        database.execute("CREATE TABLE IF NOT EXISTS events (unrelated text)")
        create_project()
        for change in ("UPDATE {} SET kind = ''", "DELETE FROM {}", "TRUNCATE {}"):
            with pytest.raises(psycopg.Error, match="append-only"):
                database.execute(change.format(f"{schema}.events"))
        assert database.execute("SELECT count(*) FROM events").fetchone() == (0,)


def create_ledger(url):
    with (created := ledger.Ledger(url)).begin_append() as (_, append):
        append("first", {})
    return created


def test_idle_session_timeout_does_not_release_the_lock(use_new_schema, monkeypatch):
    url = use_new_schema()
    holder = create_ledger(f"{url}&options=-c%20idle_session_timeout%3D300")
    monkeypatch.setattr(ledger, "LOCK_TIMEOUT_SECONDS", 0)
    with holder.hold_run_lock():
        time.sleep(0.8)
        with (
            raises_input_error("Another run"),
            ledger.Ledger(url).hold_run_lock(),
        ):
            pass
        with holder.begin_append() as (_, append):
            append("second", {})
    with ledger.Ledger(url).hold_run_lock():
        assert len(holder.read_events()) == 2


TERMINATE_LOCK_HOLDER = (
    "SELECT pg_terminate_backend(pid, 5000) FROM pg_locks WHERE locktype = 'advisory'"
)


def test_terminated_session_blocks_appends(postgres, use_new_schema):
    holder = create_ledger(use_new_schema())
    with holder.hold_run_lock(), psycopg.connect(postgres, autocommit=True) as database:
        database.execute(TERMINATE_LOCK_HOLDER)
        for cause in ("administrator command", "lost its lock"):  # the second has reconnected
            with (
                raises_input_error(cause),
                holder.begin_append() as (_, append),
            ):
                append("second", {})
    assert len(holder.read_events()) == 1


def test_terminated_session_blocks_next_hook(postgres, monkeypatch):
    create_project(commands=COMMANDS)
    add_event = GateState.add

    def add_and_terminate(state, event):
        event = add_event(state, event)
        if event.kind == "command_started":
            with psycopg.connect(postgres, autocommit=True) as database:
                database.execute(TERMINATE_LOCK_HOLDER)
        return event

    with monkeypatch.context() as patch, raises_input_error("lost its lock"):
        patch.setattr(GateState, "add", add_and_terminate)
        run_gate(write_good_ranker())
    assert read_hook_calls() == ["promote old"]
    run_gate()
    assert read_hook_calls() == ["promote old", "expose new"]


def test_append_forces_synchronous_commit(use_new_schema):
    database = resolve_database(f"{use_new_schema()}&options=-c%20synchronous_commit%3Doff")
    with database.connect() as connection:
        database.begin(connection, writing=True)
        assert connection.exec_driver_sql("SHOW synchronous_commit").scalar() == "on"


def test_no_password_reaches_output(cli, postgres, monkeypatch):
    create_project()
    monkeypatch.setattr("unseat.windows.commands._resolve_store", lambda store: None)
    urls = [
        postgres.replace(PASSWORD, f"{PASSWORD}-wrong"),
        postgres.replace(PASSWORD, f"x@{PASSWORD}"),
        postgres.replace("postgresql", "mysql"),
        postgres.replace("/postgres", "x/postgres"),
        postgres.replace(f":{PASSWORD}", "") + f"?schema=empty&password={PASSWORD}",
    ]
    runs = [cli(command, "--workspace", url) for url in urls for command in ("gate", "report")]
    runs.append(
        cli("window", "cut", "w", "--labels", "old.json", "--reason", "t", "--workspace", postgres)
    )
    assert {run.code for run in runs} == {2}
    assert "--store" in runs[-1].err
    runs += [cli(command, "--json") for command in ("status", "history", "gate")]
    assert not any(PASSWORD in run.out + run.err for run in runs)
