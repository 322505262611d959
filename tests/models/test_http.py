"""Request encoding, proxies, retries and error replies, against mock servers on loopback."""

import asyncio
import os
from base64 import b64encode
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from math import inf, nan
from pathlib import Path

import polars as pl
import pytest
from yarl import URL

import unseat
from tests.support.errors import raises_input_error
from unseat import UserCodeError
from unseat.models.config import HttpClientConfig
from unseat.models.http import fetch_json, open_session
from unseat.models.model import CallFailure
from unseat.models.proxies import find_proxy
from unseat.models.service import ServiceClient
from unseat.models.url_endpoint import UrlEndpoint

PROXY_PASSWORD = "proxy-pass-8841"
PROXY_CREDENTIALS = b64encode(f"ann:{PROXY_PASSWORD}".encode()).decode()
API_KEY = "service-key-5512"


@pytest.fixture(autouse=True)
def _clear_proxy_variables(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def start_proxy(start_service, monkeypatch):
    """Return a function that starts a mock proxy, which replies itself and never forwards."""

    def start_server(status, body):
        received = []
        url = start_service(lambda _: (status, body), received)
        for name in ("HTTP_PROXY", "HTTPS_PROXY"):
            monkeypatch.setenv(name, url.replace("//", f"//ann:{PROXY_PASSWORD}@"))
        Path("netrc").write_text("default login bob password netrc-pass\n")
        monkeypatch.setenv("NETRC", "netrc")
        return received

    return start_server


def build_client(url, retries=0):
    endpoint = UrlEndpoint("model", f"{url}/?q={{prefix}}", ["prefix"])
    config = HttpClientConfig(retries=retries, headers={"X-Key": API_KEY})
    return ServiceClient("model", endpoint, config, ["prefix"], depth=10)


def fetch_items(url, retries=0):
    lists = build_client(url, retries).predict(pl.DataFrame({"prefix": ["a"]}), lambda _: None)
    return lists.texts.to_list()


def capture_failure(url):
    async def send_request(client):
        async with open_session() as session:
            await fetch_json(session, client.prepare_request({"prefix": "a"}))

    with pytest.raises(CallFailure) as raised:
        asyncio.run(send_request(build_client(url)))
    return raised.value


def test_non_finite_features_sent_as_null(start_service):
    prices = {}

    def record_prices(fields):
        prices.update({row["item_id"]: row["price"] for row in fields["candidates"]})
        return 200, list(prices)

    items = ["a", "b", "c", "NaN"]
    rows = {"query_id": ["q"] * 4, "item_id": items, "label": [0, 1, 0, 0]}
    rows["price"] = [nan, inf, -inf, 0.1]
    unseat.compare(lambda query_id: items, start_service(record_prices), data=rows, metrics="mrr")
    assert prices == {"a": None, "b": None, "c": None, "NaN": 0.1}


def test_non_finite_query_parameter_is_empty():
    endpoint = UrlEndpoint("model", "http://127.0.0.1/?x={x}&y={y}", ["x", "y"])
    assert endpoint.build_call({"x": nan, "y": 0.5}).url == "http://127.0.0.1/?x=&y=0.5"


def test_http_proxy_used_without_netrc_credentials(start_proxy):
    received = start_proxy(200, ["proxied"])
    assert fetch_items("http://model.invalid") == ["proxied"]
    [(request_line, headers)] = received
    assert request_line == "GET http://model.invalid/?q=a HTTP/1.1"
    assert headers["Proxy-Authorization"] == f"Basic {PROXY_CREDENTIALS}"
    assert headers["X-Key"] == API_KEY
    assert "Authorization" not in headers


def test_https_proxy_receives_no_service_header(start_proxy):
    received = start_proxy(407, b"")
    with pytest.raises(UserCodeError, match=r"HTTPS_PROXY \(HTTP 407\)") as raised:
        fetch_items("https://model.invalid")
    [(request_line, headers)] = received
    assert request_line == "CONNECT model.invalid:443 HTTP/1.1"
    assert headers["Proxy-Authorization"] == f"Basic {PROXY_CREDENTIALS}"
    assert "X-Key" not in headers
    assert PROXY_PASSWORD not in str(raised.value)


def test_echoed_proxy_credentials_redacted(start_proxy):
    start_proxy(407, f"denied {PROXY_PASSWORD} {PROXY_CREDENTIALS}".encode())
    assert capture_failure("http://model.invalid").cause.endswith("HTTP_PROXY ('denied *** ***')")


def test_loopback_service_bypasses_proxy(start_service, start_proxy):
    proxied, received = start_proxy(502, b""), []
    assert fetch_items(start_service(lambda _: (200, ["direct"]), received)) == ["direct"]
    assert proxied == []
    assert not {"Authorization", "Proxy-Authorization"} & received[0][1].keys()


@pytest.mark.parametrize(
    ("url", "no_proxy", "is_proxied"),
    [
        ("http://model.invalid", "", True),
        ("https://model.invalid", "", False),
        ("http://model.invalid", "*", False),
        ("http://a.model.invalid", "other.invalid, .model.invalid", False),
        ("http://amodel.invalid", "model.invalid", True),
        ("http://model.invalid:81", "model.invalid:81", False),
        ("http://model.invalid:82", "model.invalid:81", True),
        ("http://192.0.2.7", "other.invalid,192.0.2.0/28", False),
        ("http://192.0.2.77", "192.0.2.0/28", True),
        ("http://localhost:81", "", False),
        ("http://[::1]:81", "", False),
    ],
)
def test_proxy_selection(url, no_proxy, is_proxied):
    proxy = find_proxy(URL(url), {"http": "proxy.invalid:3128", "no": no_proxy})
    assert proxy == (URL("http://proxy.invalid:3128") if is_proxied else None)


@pytest.mark.parametrize("address", ["socks5://proxy.invalid", "http://ann:se/cret@proxy.invalid"])
def test_invalid_proxy_url(address):
    with raises_input_error("HTTP_PROXY is not an HTTP URL"):
        find_proxy(URL("http://model.invalid"), {"http": address})


@pytest.mark.parametrize(
    ("retry_after", "expected_delay"),
    [
        ("7", 7),
        (timedelta(seconds=20), pytest.approx(20, abs=3)),
        (timedelta(days=1), 30),  # the cap
        ("Sun Nov  6 08:49:37 2994", 30),  # the asctime format, which has no time zone
        (timedelta(seconds=-20), 0.2),  # the initial delay
        ("soon", 0.2),
    ],
)
def test_retry_after(start_service, monkeypatch, retry_after, expected_delay):
    if isinstance(retry_after, timedelta):
        retry_after = format_datetime(datetime.now(UTC) + retry_after, usegmt=True)
    replies, delays = iter([(429, b"", {"Retry-After": retry_after}), (200, ["a"])]), []

    async def record_delay(seconds):
        delays.append(seconds)

    monkeypatch.setattr("asyncio.sleep", record_delay)
    assert fetch_items(start_service(lambda _: next(replies)), retries=1) == ["a"]
    assert delays == [expected_delay]


OPENSEARCH_ERROR = {
    "error": {
        "root_cause": [{"type": "query_shard_exception", "reason": "No mapping for [price]"}],
        "reason": "all shards failed",
    },
    "status": 400,
}
SOLR_ERROR = {"responseHeader": {"status": 400}, "error": {"msg": "undefined field x", "code": 400}}


@pytest.mark.parametrize(
    ("body", "expected_reason"),
    [
        (OPENSEARCH_ERROR, "No mapping for [price]"),
        (SOLR_ERROR, "undefined field x"),
        ({"error": "no handler found"}, "no handler found"),
        ({"detail": [1]}, '{"detail": [1]}'),
        (b"q is\n  required\x1b[2J\n", "q is required\x1b[2J"),
        (b"x " * 50_000, "x " * 149 + "x..."),
        (f"{'x' * 290} {API_KEY}".encode(), f"{'x' * 290} ***"),  # it spans the truncation point
    ],
    ids=["opensearch", "solr", "string", "other-json", "text", "long", "secret"],
)
def test_error_reason_in_cause_and_not_in_kind(start_service, body, expected_reason):
    failure = capture_failure(start_service(lambda _: (400, body)))
    assert (failure.kind, failure.retry_delay) == ("HTTP 400", None)
    assert failure.cause == f"returned HTTP 400 ({expected_reason!r})"


def test_error_reason_in_user_code_error(start_service):
    with pytest.raises(UserCodeError, match=r"HTTP 400 \('undefined field x'\)"):
        fetch_items(start_service(lambda _: (400, SOLR_ERROR)))


def test_incomplete_error_body_keeps_status(start_service):
    failure = capture_failure(start_service(lambda _: (400, b"x", {"Content-Length": "9"})))
    assert (failure.kind, failure.cause) == ("HTTP 400", "returned HTTP 400")
