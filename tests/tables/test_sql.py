"""`.sql` inputs on SQLite and DuckDB. PostgreSQL is in tests/services."""

import gc
import json
import sqlite3
import sys
import tempfile
import threading
from contextlib import closing
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import duckdb
import polars as pl
import pytest

import unseat
from tests.support.interaction_logs import HOUR, START, simulate_interactions
from tests.support.shadow_logs import simulate_mirrored_log
from tests.support.sql import check_documented_query, open_query, read_query, write_query
from unseat.context import RunContext
from unseat.errors import InputError, NoDataError
from unseat.tables.live import open_live_log
from unseat.tables.sql import sqlite

NOW = datetime(2026, 3, 10, tzinfo=UTC)
SQLITE, DUCKDB = "sqlite:///data.db", "duckdb:///data.db"


@pytest.fixture(autouse=True)
def isolate_environment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("UNSEAT_DATABASE_URL", raising=False)
    monkeypatch.delenv("UNSEAT_QUERY_TIMEOUT", raising=False)


def execute_script(url, script):
    if url == SQLITE:
        with closing(sqlite3.connect("data.db")) as connection:
            connection.executescript(f"PRAGMA synchronous = OFF; {script}")
    else:
        with duckdb.connect("data.db") as connection:
            connection.execute(script)
    return url


@pytest.fixture(params=[SQLITE, pytest.param(DUCKDB, marks=pytest.mark.slow)])
def url(request):
    return execute_script(request.param, "CREATE TABLE t (x bigint); INSERT INTO t VALUES (1), (2)")


only_sqlite = pytest.mark.parametrize("url", [SQLITE], indirect=True)


def test_documented_per_user_query(url):
    check_documented_query(lambda script: execute_script(url, script), url)


def store_log(log):
    """Write `log` to SQLite, and return the path of a query that selects it."""
    rows = log.with_columns(pl.selectors.temporal().cast(pl.String)).rows()
    with closing(sqlite3.connect("data.db")) as connection, connection:
        connection.execute(f"CREATE TABLE log ({', '.join(log.columns)})")
        connection.executemany(f"INSERT INTO log VALUES ({', '.join('?' * log.width)})", rows)
    return write_query("SELECT * FROM log")


def test_shadow_query_equals_frame():
    log, options = simulate_mirrored_log(), {"peak_rps": 100, "budget_ms": 100}
    actual = unseat.shadow(log=store_log(log), database=SQLITE, **options)
    assert actual.status == "pass"
    assert actual.results == unseat.shadow(log=log, **options).results


@pytest.mark.slow
def test_replay_query_equals_frame():
    log = simulate_interactions(("click",))
    unseat.window.cut("w", log=log, start=START, end=START + 48 * HOUR, sample=0.5, reason="test")
    actual = unseat.replay("popular", "trending", window="w", log=store_log(log), database=SQLITE)
    assert actual.results[0].champion > 0
    assert actual.results == unseat.replay("popular", "trending", window="w", log=log).results


@pytest.mark.parametrize("suffix", ["", ";", " ; -- done; really\n/* a; b */\n", " -- a;"])
def test_terminator_and_comments(url, suffix):
    rows = read_query(f"\ufeff-- first;\nSELECT x, '%s ?;--' AS text FROM t{suffix}", url)
    assert rows.rows() == [(1, "%s ?;--"), (2, "%s ?;--")]


def test_statements_cannot_write(url):
    before = Path("data.db").read_bytes()
    for text in (
        "DELETE FROM t RETURNING x",
        "DROP TABLE t",
        "SELECT x FROM t; DELETE FROM t",
        "SELECT 1; SELECT 2",
        "ATTACH 'new.db' AS other",
        "VACUUM INTO 'new.db'",
        "COPY t TO 'new.db'",
        "-- nothing",
    ):
        with pytest.raises(InputError, match=r"query\.sql failed"):
            open_query(text, url)
    assert Path("data.db").read_bytes() == before
    assert not Path("new.db").exists()


@pytest.mark.parametrize("missing_url", [SQLITE, DUCKDB])
def test_missing_database_is_not_created(missing_url):
    with pytest.raises(InputError, match="not a file"):
        open_query("SELECT 1", missing_url)
    assert not Path("data.db").exists()


def test_zero_rows_are_no_data(url):
    with pytest.raises(NoDataError):
        open_query("SELECT x FROM t WHERE x > 2", url)


def test_duplicate_column_names_are_refused(url):
    with pytest.raises(InputError, match="2 columns are named 'x'"):
        open_query("SELECT * FROM t AS a, t AS b", url)


def test_every_pass_reads_one_snapshot(url):
    (part,) = open_query("SELECT x, random() AS draw FROM t", url).parts
    first_pass = pl.concat(part.read_all_columns())
    execute_script(url, "DELETE FROM t")
    assert first_pass.height == 2
    assert pl.concat(part.read_all_columns()).equals(first_pass)


@only_sqlite
def test_temporary_files_are_deleted(url, tmp_path, monkeypatch):
    (directory := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    table = open_query("SELECT x FROM t", url)
    assert list(directory.rglob("*.arrow"))
    del table
    gc.collect(1)
    assert not list(directory.iterdir())


@only_sqlite
@pytest.mark.parametrize("batch_rows", [1, 2, 100])
@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ("(NULL), (NULL), (9007199254740993)", [None, None, 9007199254740993]),
        ("(1), (2), (NULL), (2.5)", [1.0, 2.0, None, 2.5]),
        ("(7), (7.0), (2.5), ('007')", ["7", "7", "2.5", "007"]),
        ("(9007199254740993), (0.5), ('a')", ["9007199254740993", "0.5", "a"]),
        ("(NULL), (NULL), (NULL)", [None, None, None]),
    ],
)
def test_sqlite_late_type_changes(url, monkeypatch, batch_rows, values, expected):
    monkeypatch.setattr(sqlite, "BATCH_ROWS", batch_rows)
    assert read_query(f"VALUES {values}", url).to_series().to_list() == expected


@pytest.mark.slow
@pytest.mark.parametrize("url", [DUCKDB], indirect=True)
def test_duckdb_types(url):
    uuid = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
    expected = {
        "1.125::DECIMAL(9, 3)": Decimal("1.125"),
        "9007199254740993": 9007199254740993,
        "(SELECT sum(x) FROM t)": 3,
        f"'{uuid}'::UUID": uuid,
        "'2026-03-01 05:30+05:30'::TIMESTAMPTZ": datetime(2026, 3, 1, tzinfo=UTC),
        "'2026-03-01 05:30'::TIMESTAMP": datetime(2026, 3, 1, 5, 30),
        "'2026-03-01'::DATE": date(2026, 3, 1),
        "true": True,
        """'{"a":1}'::JSON""": '{"a":1}',
        "'b'::ENUM('a', 'b')": "b",
        "INTERVAL 1 DAY": "1 day",
        "['a', 'b']": ["a", "b"],
        "NULL": None,
    }
    columns = ", ".join(f"{value} AS c{index}" for index, value in enumerate(expected))
    assert read_query(f"SELECT {columns}; -- end", url).rows() == [tuple(expected.values())]


def test_error_after_some_rows_is_not_a_shorter_table(url):
    text = """
        WITH RECURSIVE s(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < 150000)
        SELECT CASE WHEN n < 150000 THEN n ELSE abs(n - 150001 - 9223372036854775807) END FROM s
    """
    if url == DUCKDB:
        text = "SELECT if(n < 2000000, n, error('overflow')) FROM range(2000001) AS s(n)"
    with pytest.raises(InputError, match="overflow"):
        open_query(text, url)


def test_timeout_cancels_the_query(url, monkeypatch):
    monkeypatch.setenv("UNSEAT_QUERY_TIMEOUT", "0.3s")
    text = "WITH RECURSIVE s(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s) SELECT max(n) FROM s"
    threads = set(threading.enumerate())
    with (
        pytest.raises(InputError, match="timed out") as raised,
        open_live_log(write_query(text), {}, NOW, url),
    ):
        pass
    assert not isinstance(raised.value, NoDataError)
    for thread in set(threading.enumerate()) - threads:
        thread.join(5)
        assert not thread.is_alive()


@only_sqlite
def test_live_log_skips_future_rows(url):
    text = "SELECT '2026-03-01' AS timestamp UNION ALL SELECT '2099-01-01'"
    with open_live_log(write_query(text), {}, NOW, url) as log:
        assert log.table.get_max_time("timestamp") == datetime(2026, 3, 1, tzinfo=UTC)


@pytest.mark.parametrize(
    "database", [None, "mysql://me:hunter22@/x", "me:hunter22", "sqlite://me:hunter22@/x"]
)
def test_missing_or_unsupported_url_names_the_parameter(database):
    with pytest.raises(InputError) as raised:
        open_query("SELECT 1", database)
    assert [parameter.name for parameter in raised.value.parameters] == ["database"]
    assert "hunter22" not in f"{raised.value} {RunContext(database=database)}"


def test_missing_driver_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "adbc_driver_postgresql.dbapi", None)
    with pytest.raises(InputError, match=r"unseat\[postgres\]"):
        open_query("SELECT 1", f"postgresql:///x?host={Path.cwd()}")


@pytest.mark.slow
@only_sqlite
def test_compare_and_window_read_queries(url, cli, monkeypatch):
    queries = "WITH RECURSIVE q(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM q WHERE n < 40)"
    for name, column in {
        "old": "-x AS score",
        "new": "x AS score",
        "labels": "x-1 AS label",
    }.items():
        text = f"{queries} SELECT n AS query_id, x + 100 * n AS item_id, {column} FROM q, t"
        write_query(text, f"{name}.sql")
    cut = cli("window", "cut", "main", "--labels", "labels.sql", "--reason", "x", "--database", url)
    assert cut.code == 0, cut.err
    models = ("old.sql", "new.sql")
    run = cli("compare", *models, "--window", "main", "-m", "mrr", "--database", url, "--json")
    assert json.loads(run.out)["results"][0]["gap"] == 1 - 1 / 2
    monkeypatch.setenv("UNSEAT_DATABASE_URL", url)
    assert unseat.compare(*models, labels="labels.sql", metrics="mrr").results[0].gap == 1 - 1 / 2
