"""`.sql` inputs on a real PostgreSQL."""

import socket
import threading
import traceback
from contextlib import suppress
from datetime import UTC, date, datetime
from select import select
from urllib.parse import quote, urlsplit
from uuid import uuid4

import polars as pl
import psycopg
import pytest

from tests.support.sql import check_documented_query, open_query, read_query, write_query
from unseat.errors import InputError, NoDataError
from unseat.tables.live import open_live_log
from unseat.tables.sql import postgres as driver

NOW = datetime(2026, 3, 10, tzinfo=UTC)


def execute_script(url, script):
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(script)


@pytest.fixture
def url(postgres, tmp_path, monkeypatch):
    """Return the URL of a new schema, in a session whose time zone is not UTC."""
    monkeypatch.chdir(tmp_path)
    schema = f"s{uuid4().hex}"
    url = f"{postgres}?options={quote(f'-c search_path={schema} -c timezone=Asia/Tokyo')}"
    execute_script(url, f"CREATE SCHEMA {schema}; CREATE TABLE t AS SELECT 1 AS x")
    return url


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server


def replace_port(url, server):
    return url.replace(f":{urlsplit(url).port}/", f":{server.getsockname()[1]}/")


def test_documented_per_user_query(url):
    check_documented_query(lambda script: execute_script(url, script), url)


def test_types(url):
    execute_script(url, "CREATE TYPE arm AS ENUM ('a', 'b'); CREATE DOMAIN price AS numeric")
    uuid = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
    expected = {
        "1.500::numeric(9, 3)": 1.5,
        "-0.00001::numeric": -0.00001,
        "10000::numeric": 10_000,
        "2.25::price": 2.25,
        "12.34::money": 12.34,
        "9007199254740993::numeric": 9007199254740993,
        "123456789012345678901234567890": "123456789012345678901234567890",
        "9007199254740993::bigint": 9007199254740993,
        f"'{uuid}'::uuid": uuid,
        f"ARRAY['{uuid}'::uuid]": [uuid],
        "'2026-03-01 05:30+05:30'::timestamptz": datetime(2026, 3, 1, tzinfo=UTC),
        "'2026-03-01 05:30'::timestamp": datetime(2026, 3, 1, 5, 30),
        "'2026-03-01'::date": date(2026, 3, 1),
        "true": True,
        """'{"a": 1}'::json""": '{"a": 1}',
        """'{"a": 1}'::jsonb""": '{"a": 1}',
        "'b'::arm": "b",
        "'1 day'::interval": "1 day",
        "'[1,3)'::int4range": "[1,3)",
        "'a'::char(4)": "a",
        "ARRAY[1, 2]": [1, 2],
        "NULL": None,
        "NULL::numeric": None,
    }
    columns = ", ".join(f'{value} AS "C""{index}"' for index, value in enumerate(expected))
    (row,) = read_query(f"SELECT {columns}", url).rows()
    assert dict(zip(expected, row, strict=True)) == expected


@pytest.mark.parametrize("sql_type", ["timestamptz", "date"])
@pytest.mark.parametrize("value", ["infinity", "-infinity"])
def test_infinite_time_is_an_input_error(url, value, sql_type):
    with pytest.raises(InputError, match=r"infinite|overflow"):
        open_query(f"SELECT '{value}'::{sql_type} AS ts", url).get_max_time("timestamp")


def test_numeric_with_leading_nulls_and_a_late_fraction(url, monkeypatch):
    monkeypatch.setattr(driver, "BATCH_BYTES", 1_000)
    text = (
        "SELECT CASE WHEN n = 999 THEN 0.5 WHEN n > 500 THEN n END FROM generate_series(0, 999) n"
    )
    assert read_query(text, url).to_series().to_list() == [None] * 501 + [*range(501, 999), 0.5]


@pytest.mark.parametrize("suffix", ["", ";", "; -- done;\n", " -- a;", " -- a\n"])
def test_terminator_and_comments(url, suffix):
    assert read_query(f"SELECT x, '%s $1;--' AS y FROM t{suffix}", url).rows() == [(1, "%s $1;--")]


@pytest.mark.parametrize(
    "text",
    [
        "DELETE FROM t",
        "DELETE FROM t RETURNING x",
        "WITH d AS (DELETE FROM t RETURNING x) SELECT * FROM d",
        "SELECT clear_table()",
        "COMMIT; DELETE FROM t",
        "SELECT 1; SELECT 2",
        "-- nothing",
    ],
)
def test_statements_cannot_write(url, text):
    function = "clear_table() RETURNS int LANGUAGE sql AS 'DELETE FROM t RETURNING x'"
    execute_script(url, f"CREATE FUNCTION {function}")
    with pytest.raises(InputError, match=r"query\.sql failed"):
        open_query(text, url)
    assert read_query("SELECT x FROM t", url).rows() == [(1,)]


def test_query_runs_once(url):
    counter = "set_config('test.runs', concat(current_setting('test.runs', true), 'x'), false)"
    text = f"WITH c AS MATERIALIZED (SELECT {counter} AS runs) SELECT runs, random() FROM c"
    (part,) = open_query(text, url).parts
    assert pl.concat(part.read_all_columns())["runs"].item() == "x"
    assert pl.concat(part.read_all_columns()).equals(pl.concat(part.read_all_columns()))


def test_zero_rows_are_no_data(url):
    with pytest.raises(NoDataError):
        open_query("SELECT x FROM t WHERE false", url)


def test_server_error_after_some_rows(url, monkeypatch):
    monkeypatch.setattr(driver, "BATCH_BYTES", 10_000)
    with pytest.raises(InputError, match="division by zero"):
        open_query("SELECT 1 / (50000 - n) FROM generate_series(1, 50000) n", url)


@pytest.mark.parametrize("byte_limit", [1_000_000, 1_000_007, None])
def test_dropped_connection_is_not_a_shorter_table(url, listener, byte_limit, monkeypatch):
    def forward_traffic():
        for _ in range(2):  # the driver loads the types on a first connection
            forward_connection()

    def forward_connection():
        client, _ = listener.accept()
        server = socket.create_connection(("127.0.0.1", urlsplit(url).port))
        remaining = byte_limit or 10**9
        with client, server, suppress(OSError):
            while remaining > 0:
                source = select([client, server], [], [])[0][0]
                if not (data := source.recv(min(remaining, 65_536))):
                    return
                (server if source is client else client).sendall(data)
                remaining -= len(data)

    monkeypatch.setattr(driver, "BATCH_BYTES", 10_000)
    (proxy := threading.Thread(target=forward_traffic, daemon=True)).start()
    text = "SELECT generate_series(1, 100000)"
    if byte_limit:
        with pytest.raises(InputError, match="closed the connection"):
            open_query(text, replace_port(url, listener))
    else:
        assert read_query(text, replace_port(url, listener)).height == 100_000
    proxy.join()


@pytest.mark.parametrize("failure", ["refused", "silent", "slow"])
def test_unavailable_database_is_an_unreadable_log(url, listener, failure, monkeypatch):
    monkeypatch.setenv("UNSEAT_QUERY_TIMEOUT", "1s")
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        servers = {"refused": closed_port, "silent": listener}
        database = replace_port(url, servers[failure]) if failure in servers else url
        with (
            pytest.raises(InputError, match=r"refused|timed out|timeout") as raised,
            open_live_log(write_query("SELECT pg_sleep(60)::text"), {}, NOW, database),
        ):
            pass
    assert not isinstance(raised.value, NoDataError)


@pytest.mark.parametrize(
    "password",
    ["Zebra%40Quartz%2F", "Zebra@Quartz", "Zebra/Quartz", "Zebra%Quartz", "Zebra Quartz"],
)
def test_password_is_not_in_any_output(url, password, cli):
    database = url.replace(urlsplit(url).password, password)
    with pytest.raises(InputError) as raised:
        open_query("SELECT x FROM t", database)
    run = cli("window", "cut", "a", "--labels=query.sql", "--reason=b", "--database", database)
    assert run.code == 2
    output = "".join(traceback.format_exception(raised.value)) + run.out + run.err
    assert "Zebra" not in output
    assert "Quartz" not in output


def test_encoded_password_connects_and_is_masked_in_driver_errors(url):
    role, password = f"r{uuid4().hex}", "Otter@/? %Lantern"
    execute_script(url, f"CREATE ROLE {role} LOGIN PASSWORD '{password}'")
    database = url.replace(f"gate:{urlsplit(url).password}", f"{role}:{quote(password, safe='')}")
    assert read_query("SELECT current_user::text", database).item() == role
    with pytest.raises(InputError, match=r'integer: "\*\*\*"'):
        open_query(f"SELECT '{password}'::int", database)
