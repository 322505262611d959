"""The ledger is append-only and versioned, and serializes concurrent writers."""

import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.errors import raises_input_error
from tests.support.replays import (
    cut_window,
)
from tests.support.windows import (
    CUT_ARGUMENTS,
    LOG,
)
from unseat import window
from unseat.workspace.ledger import Ledger


def test_ledger_append_only_and_versioned():
    cut_window(LOG)
    with closing(sqlite3.connect(".unseat/ledger.sqlite", isolation_level=None)) as database:
        for change in ("DELETE FROM events", "UPDATE events SET kind = 'x'"):
            with pytest.raises(sqlite3.IntegrityError, match="append-only"):
                database.execute(change)
        database.execute("UPDATE alembic_version SET version_num = '99'")
    with raises_input_error("later unseat"):
        window.list()


@pytest.mark.slow
@pytest.mark.ledger
def test_concurrent_cuts_record_one():
    LOG.write_parquet("log.parquet")
    command = [
        sys.executable,
        "-m",
        "unseat",
        "window",
        "cut",
        "w",
        "--log",
        "log.parquet",
        *CUT_ARGUMENTS,
    ]
    processes = [
        subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
        for _ in range(3)
    ]
    errors = sorted(process.communicate()[1] for process in processes)
    assert [b"is live" in error for error in errors] == [False, True, True]
    assert [event.kind for event in Ledger(Path(".unseat")).read_events()].count("cut") == 1
