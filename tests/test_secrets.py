"""Secrets reach no ledger, message or report. Every secret here is fake."""

import json
import sys
import threading
from contextlib import suppress
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import unseat
from tests.support.gates import (
    COMMANDS,
    LIVE,
    OFFLINE,
    create_project,
    run_gate,
    write_good_ranker,
    write_policy,
)
from unseat import InputError
from unseat.promotion.events import ModelRegistered
from unseat.promotion.state import GateState
from unseat.redaction import omit_secret_arguments, redact
from unseat.workspace.ledger import Ledger

SECRET = "s3cret"


@pytest.fixture(autouse=True)
def _clear_registered_secrets(monkeypatch):
    monkeypatch.setattr("unseat.redaction._registered_secrets", set())


@pytest.fixture
def echo_url():
    """Start a server that replies with the request's Authorization header and path."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            credential = self.headers.get("Authorization", "").rpartition(" ")[2]
            with suppress(ConnectionError):  # the client stops at the first invalid reply
                self.send_response(200)
                self.end_headers()
                self.wfile.write(json.dumps({"denied": credential or self.path[-12:]}).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}/rank?q={{query_id}}"
        server.shutdown()


def collect_output(cli, *runs):
    """Return what `runs` and the ledger's views print, with the HTML report and ledger's bytes."""
    views = [cli(name, "--json") for name in ("status", "history", "report")]
    files = [*Path(".unseat").glob("ledger.sqlite*"), *Path().glob("report.html")]
    printed = [run.out + run.err for run in (*runs, *views)]
    return "".join([*printed, *(file.read_text("latin-1") for file in files)])


@pytest.mark.slow
@pytest.mark.parametrize("command", [["gate"], ["promote", "--reason", "test"]])
@pytest.mark.parametrize(
    "url",
    [
        *(f"http://127.0.0.1:1/?{name}={SECRET}" for name in ("pwd", "jwt", "api_key", "tenant")),
        f"http://127.0.0.1:1/?q={{query}};pwd={SECRET}",
        f"http://127.0.0.1:1/?tenant={SECRET}{{query}}",
        f"http://127.0.0.1:1/?{SECRET}",
        f"http://me:{SECRET}@127.0.0.1:1/",
        f"http://me:a/#{SECRET}@127.0.0.1:1/",
        f"http://{SECRET}@127.0.0.1:1/",
        f"http://127.0.0.1:1/{SECRET}-from-environment/rank",
    ],
)
def test_url_with_possible_secret_is_rejected(cli, monkeypatch, command, url):
    monkeypatch.setenv("RANKER_TOKEN", f"{SECRET}-from-environment")
    create_project({"offline": OFFLINE})
    run = cli(*command, url, "--version", 1)
    assert run.code == 2
    assert SECRET not in collect_output(cli, run)


@pytest.mark.parametrize("query", ["q={query}&limit=10", "key={user_id}&pretty", "a=&v={version}"])
def test_url_with_harmless_parameters_is_stored(query):
    create_project({"offline": OFFLINE})
    url = f"http://127.0.0.1:1/rank?{query}#hits[?kind=='a'].id"
    assert unseat.promote(url, version="1", reason="test").champion.source == url


def test_kept_query_value_is_stored_and_never_printed(cli):
    create_project({"offline": OFFLINE})
    url = f"http://127.0.0.1:1/rank?tenant={SECRET}"
    runs = [
        cli("gate", f"{url}&shard=2", "--version", 1, "--keep-query", "tenant"),
        cli("gate", url, "--version", 1, "--keep-query", "tenant"),
        cli("gate", url, "--version", 2, "--header-env", f"Authorization=Bearer {SECRET}"),
        cli("promote", url, "--version", 1, "--reason", "t", "--json"),  # a stored URL is accepted
        *(cli(name, "--json") for name in ("status", "history", "report")),
    ]
    assert [run.code for run in runs] == [2, 3, 2, 0, 0, 0, 0]
    assert not any(SECRET in run.out + run.err for run in runs)
    assert unseat.status().champion.source == url


def test_echoed_header_is_redacted(cli, echo_url, monkeypatch):
    monkeypatch.setenv("RANKER_HEADER", f"Bearer {SECRET}")
    create_project({"offline": OFFLINE})
    header = ("--header-env", "Authorization=RANKER_HEADER")
    run = cli("gate", echo_url, "--version", 1, "--untrained", *header)
    assert run.code == 4
    assert "denied" in unseat.status().waiting[0].reason
    assert SECRET not in collect_output(cli, run)


@pytest.mark.parametrize("login", ["", f"me:{SECRET}@"])
def test_echoed_url_secret_is_redacted(cli, echo_url, login):
    create_project({"offline": OFFLINE})
    url = echo_url.replace("//", f"//{login}") + f"&tenant={SECRET}"
    run = cli("compare", "old.json", url, "--window", "main")
    assert (run.code, "denied" in run.err) == (4, True)
    assert SECRET not in run.err
    assert "bWU6czNjcmV0" not in run.err  # Base64 of the login


@pytest.mark.parametrize(
    "option",
    [
        ("--config", f"api_key={SECRET}"),
        ("--config", f"db=postgresql://me:{SECRET}@127.0.0.1:1/db"),
        ("--config", "anything=made-up-value-1"),
        ("--version", "made-up-value-1"),
        ("--artifact", f"https://me:{SECRET}@127.0.0.1:1/w.bin"),
        ("--training-data", f"s3://me:a/{SECRET}@bucket/train.csv"),
        ("--workspace", f"mysql://me:{SECRET}@127.0.0.1:1/db"),
        ("--policy", f"https://me:{SECRET}@127.0.0.1:1/unseat.toml"),
    ],
)
def test_secret_in_option_is_rejected(cli, monkeypatch, option):
    monkeypatch.setenv("RANKER_API_TOKEN", "made-up-value-1")
    create_project({"offline": OFFLINE})
    run = cli("gate", write_good_ranker(), *option)
    output = collect_output(cli, run)
    assert (run.code, SECRET in output, "made-up-value-1" in output) == (2, False, False)


def test_ordinary_config_is_stored():
    create_project({"offline": OFFLINE})
    config = {"sort_key": "price", "pad_token": "[PAD]", "max_tokens": "512", "use_auth": "false"}
    config |= {"commit": "0123456789abcdef" * 2, "index": "s3://bucket/key=1/", "key": "title"}
    assert (
        unseat.promote(write_good_ranker(), config=config, reason="test").champion.config == config
    )


def test_previously_stored_secret_is_not_printed(cli):
    create_project({"offline": OFFLINE})
    state = GateState(Ledger(".unseat"))
    state.add(ModelRegistered(version=replace(state.champion, config={"password": SECRET})))
    runs = [cli(name, "--json") for name in ("status", "history")]
    runs.append(cli("promote", "old.json", "--config", f"password={SECRET}", "--reason", "test"))
    assert [(run.code, SECRET in run.out) for run in runs] == [(0, False)] * 3


def test_reason_and_model_exception_are_redacted(cli, monkeypatch):
    monkeypatch.setenv("RANKER_API_KEY", SECRET)
    create_project({"offline": OFFLINE})
    Path("m.py").write_text(
        "import os\ndef rank(query_id):\n"
        "    raise OSError(os.environ['RANKER_API_KEY'] + ' denied')"
    )
    runs = [cli("gate", "m.py:rank", "--version", 1, "--untrained")]
    runs.append(cli("promote", write_good_ranker(), "--reason", f"{SECRET} was rotated"))
    assert [run.code for run in runs] == [4, 0]
    assert SECRET not in collect_output(cli, *runs)
    assert unseat.report().reason == "*** was rotated"


@pytest.mark.parametrize(
    "change",
    [
        {"split": {"log": f"https://me:{SECRET}@127.0.0.1:1/log"}},
        {"split": {"log": f"https://127.0.0.1:1/log?sig={SECRET}"}},
        {"commands": {"reject": ["stop", SECRET, "{modle}"]}},
        {"commands": {"reject": f"stop {SECRET}"}},
    ],
)
def test_policy_error_omits_the_secret(change):
    create_project()
    write_policy(LIVE, **change)
    with pytest.raises(InputError) as error:
        run_gate(write_good_ranker())
    assert SECRET not in str(error.value)
    assert SECRET.encode() not in Path(".unseat/ledger.sqlite").read_bytes()


def test_failed_hook_omits_its_arguments(cli):
    create_project({"offline": OFFLINE})
    write_policy({"offline": OFFLINE, "commands": {"promote": [f"./missing-{SECRET}", SECRET]}})
    run = cli("promote", write_good_ranker(), "--reason", "test")
    assert run.code == 4
    assert SECRET not in collect_output(cli, run)


@pytest.mark.parametrize(
    "arguments",
    [
        COMMANDS["reject"],
        [sys.executable, "-u", "stop.py", "--key", "flags/{model}", "--signal", "TERM"],
        ["/nix/store/0c5xq7wzb1lk4n2m8r9s3v6y0a1d2f3g-python3/bin/python", "-m", "assign", "off"],
        ["sh", "-c", "mkdir -p out && echo {model} >>/tmp/0123456789abcdef0123456789/token.txt"],
        ["sh", "-c", 'curl -H "Authorization: Bearer $TOKEN" -u "me:$PASSWORD" "$URL?m={model}"'],
        ["stop", "--token-file", "/run/secrets/token", "--dir=/tmp/test_secret_in_0", "-p", "80"],
        ["kubectl", "delete", "secret", "ranker", "--user", "admin"],
        ["docker", "run", "-u", "1000:1000", "-p", "80:80", f"ranker@sha256:{'0a' * 32}"],
        ["python", "-c", "stop(token=os.environ['TOKEN'])"],
    ],
)
def test_ordinary_hook_arguments_are_kept(arguments):
    assert omit_secret_arguments(arguments) == arguments


@pytest.mark.parametrize(
    "arguments",
    [
        ["stop", f"--token={SECRET}"],
        ["stop", "--password", "letters"],
        ["stop", "--key", SECRET],
        ["env", f"GITLAB_TOKEN={SECRET}"],
        ["curl", "-u", f"me:{SECRET}"],
        ["curl", "-H", f"Authorization: Bearer {SECRET}"],
        ["curl", "-H", "X-Deploy-Key: letters"],
        ["curl", "-d", f'{{"password": "{SECRET}"}}'],
        ["curl", f"https://127.0.0.1:1/stop?code={SECRET}"],
        ["curl", "https://127.0.0.1:1/services/T0/B0/aB3dE6gH9jK2mN5pQ8sT1vW4"],
        ["psql", f"postgresql://me:{SECRET}@127.0.0.1:1/db"],
        ["mysql", f"-p{SECRET}"],
        ["redis-cli", "-a", SECRET],
        ["sh", "-c", f"cd /srv && stop --api-key '{SECRET}'"],
    ],
)
def test_secret_hook_argument_is_omitted(arguments):
    assert omit_secret_arguments(arguments) == [*arguments[:-1], None]


@pytest.mark.parametrize(
    "text",
    [
        "logs/day=2026-03-0?/key=1/*.parquet names no file. Did you mean 'a'?",
        "http://127.0.0.1:8000/suggest?q=shoes&user={user_id} failed for me@example.com",
        "abfss://container@account/path, C:/data/a:b",
        "unseat.toml: offline.key is not a known key. KeyError: 'bm25'",
    ],
)
def test_ordinary_message_is_unchanged(text):
    assert redact(text) == text
