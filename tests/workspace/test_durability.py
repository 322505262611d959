"""Acknowledged writes are synced, and concurrent writers lose none."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from threading import Timer

import polars as pl
import pytest

from tests.support.gates import (
    COMMANDS,
    create_project,
    read_hook_calls,
    write_good_ranker,
)
from unseat import Feed
from unseat.workspace.database import resolve_database
from unseat.workspace.frozen import SnapshotStore

SYNCHRONOUS_EXTRA = 3


@pytest.mark.slow
def test_full_disk_stops_run_before_hooks():
    create_project(commands=COMMANDS)
    script = (
        "import resource; from unseat.cli import main; "
        "resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0)); main()"
    )
    arguments = ["promote", write_good_ranker(), "--untrained", "--reason", "test"]
    result = subprocess.run([sys.executable, "-B", "-c", script, *arguments], capture_output=True)
    assert (result.returncode, b"disk" in result.stderr, read_hook_calls()) == (
        2,
        True,
        ["promote old"],
    )


def test_frozen_file_and_directories_synced(monkeypatch):
    synced_inodes = []
    monkeypatch.setattr(os, "fsync", lambda fd: synced_inodes.append(os.fstat(fd).st_ino))
    SnapshotStore("store/windows", "a-").write("labels", pl.DataFrame({"query_id": ["1"]}))
    (path,) = Path("store/windows").iterdir()
    assert set(synced_inodes) == {entry.stat().st_ino for entry in (path, *path.parents)}
    assert synced_inodes[-1] == path.parent.stat().st_ino  # after the rename


def test_ledger_and_feed_sync_commits():
    with resolve_database(".unseat").connect() as connection:
        assert connection.exec_driver_sql("PRAGMA synchronous").scalar() == SYNCHRONOUS_EXTRA
    for _ in ("new", "reopened"):
        with Feed("feed.sqlite") as feed:
            assert feed._store._db.execute("PRAGMA synchronous").fetchone() == (SYNCHRONOUS_EXTRA,)


def test_new_feed_waits_for_writer_before_wal(monkeypatch):
    connect = sqlite3.connect
    with closing(connect("feed.sqlite", isolation_level=None, check_same_thread=False)) as writer:
        commit_timer = Timer(0.2, writer.commit)

        def begin_competing_write(statement):
            if "journal_mode" in statement and commit_timer.ident is None:
                writer.execute("BEGIN IMMEDIATE")
                commit_timer.start()

        class RacedConnection(sqlite3.Connection):
            def execute(self, statement, *parameters):
                begin_competing_write(statement)
                return super().execute(statement, *parameters)

        monkeypatch.setattr(
            sqlite3,
            "connect",
            lambda *a, **options: connect(*a, **options, factory=RacedConnection),
        )
        with Feed("feed.sqlite") as feed:
            feed.signal(1, 2, "view")
        commit_timer.join()


@pytest.mark.slow
def test_concurrent_feed_creation():
    script = (
        "import sys; from unseat import Feed\n"
        "for line in sys.stdin:\n"
        "    with Feed(line.strip()) as feed: feed.signal(1, 2, 'view')\n"
        "    print('done', flush=True)"
    )
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen([sys.executable, "-c", script], **options) for _ in range(6)]
    try:
        for index in range(15):
            for process in processes:
                print(f"feed-{index}", file=process.stdin, flush=True)
            assert [process.stdout.readline() for process in processes] == ["done\n"] * 6
            with closing(sqlite3.connect(f"feed-{index}")) as database:
                assert database.execute("SELECT count(*) FROM signals").fetchone() == (6,)
    finally:
        for process in processes:
            process.communicate()
