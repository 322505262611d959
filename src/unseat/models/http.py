"""The HTTP transport: one call, with a JSON reply."""

import asyncio
import json
from collections.abc import Coroutine, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple

import aiohttp
import jmespath
from yarl import URL

from unseat.errors import MAX_SECRET_LENGTH, quote_value
from unseat.models.endpoint import Call
from unseat.models.model import CallFailure, find_resource_limit
from unseat.models.proxies import find_proxy
from unseat.redaction import redact

MAX_REPLY_BYTES = 16 << 20
RETRYABLE_STATUSES = (408, 429, 500, 502, 503, 504)
MAX_ERROR_BYTES = 256 << 10
ERROR_BODY_TIMEOUT = 1.0  # seconds
MAX_REASON_LENGTH = 300
# The formats of OpenSearch and Elasticsearch, of Solr, and of common web frameworks.
REASON_PATH = jmespath.compile(
    "error.root_cause[0].reason || error.reason || error.msg || error.message"
    " || message || detail || error"
)


class PreparedCall(NamedTuple):
    """A call, with everything that is resolved before it is timed."""

    url: URL
    call: Call
    # Not set on the session, whose headers aiohttp also sends to a proxy, outside the TLS tunnel.
    headers: Mapping[str, str]
    proxy: URL | None


def prepare_call(
    call: Call, headers: Mapping[str, str], proxies: Mapping[str, str]
) -> PreparedCall:
    """Parse the URL of `call`, without normalizing it: ".." is preserved."""
    url = URL(call.url, encoded=True)
    return PreparedCall(url, call, headers, find_proxy(url, proxies))


async def fetch_json(
    session: aiohttp.ClientSession, prepared_call: PreparedCall, *, read_reason: bool = True
) -> Any:
    """Send a call without retries, and return the parsed reply. Raise `CallFailure` on error.

    With `read_reason`, its `cause` includes the message of an error reply.
    """
    url, call, headers, proxy = prepared_call
    try:
        async with session.request(
            "POST" if call.body else "GET",
            url,
            data=call.body and aiohttp.BytesPayload(call.body, content_type=call.content_type),
            headers=headers,
            proxy=proxy,
            allow_redirects=False,
        ) as response:
            if 200 <= response.status < 300:
                return await _read_json_reply(response)
            kind = f"HTTP {response.status}"
            cause = f"returned {kind}{_describe_proxy(prepared_call)}"
            if read_reason and (reason := await _read_error_reason(response)):
                cause += f" ({reason!r})"
            raise CallFailure(kind, cause, _get_retry_delay(response))
    except aiohttp.ClientError as error:  # its text can contain the URL, and so a key
        if failure := find_resource_limit(error):
            raise failure from None
        cause = getattr(error, "strerror", None) or type(error).__name__
        if isinstance(error, aiohttp.ClientHttpProxyError):
            cause = f"HTTP {error.status}"
        cause = f"could not be reached{_describe_proxy(prepared_call)} ({cause})"
        raise CallFailure("no connection", cause, 0) from None


def open_session() -> aiohttp.ClientSession:
    """Return a session with no timeout, retries or connection limit. The caller applies them."""
    session = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(),
        cookie_jar=aiohttp.DummyCookieJar(),  # requests must be independent
    )
    session._retry_connection = False  # aiohttp would resend a GET after a disconnect
    return session


def run_coroutine[T](coroutine: Coroutine[Any, Any, T]) -> T:
    """Run `coroutine` until it ends or Ctrl-C, even if this thread has a loop, as in a notebook."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        with closing(asyncio.new_event_loop()) as loop, ThreadPoolExecutor(1) as executor:
            task = loop.create_task(coroutine)
            try:
                return executor.submit(loop.run_until_complete, task).result()
            finally:
                loop.call_soon_threadsafe(task.cancel)
    return asyncio.run(coroutine)


def _describe_proxy(call: PreparedCall) -> str:
    if call.proxy is None:
        return ""
    return f" through the proxy {call.proxy.origin()} of {call.url.scheme.upper()}_PROXY"


def _get_retry_delay(response: aiohttp.ClientResponse) -> float | None:
    """Return `Retry-After` in seconds, 0 if it is absent or invalid, or None if not retryable."""
    if response.status not in RETRYABLE_STATUSES:
        return None
    if (retry_after := response.headers.get("Retry-After", "")).isdecimal():
        return float(retry_after)
    try:
        retry_time = parsedate_to_datetime(retry_after)
    except ValueError, OverflowError:
        return 0.0
    retry_time = retry_time.replace(tzinfo=retry_time.tzinfo or UTC)
    return max((retry_time - datetime.now(UTC)).total_seconds(), 0.0)


async def _read_body(response: aiohttp.ClientResponse, max_bytes: int) -> bytearray:
    """Read the body to its end, or until it is longer than `max_bytes`."""
    body = bytearray()
    while len(body) <= max_bytes and (chunk := await response.content.readany()):
        body += chunk
    return body


async def _read_error_reason(response: aiohttp.ClientResponse) -> str:
    """Return the message in an error reply, redacted and truncated, or "" if it is unreadable."""
    try:
        async with asyncio.timeout(ERROR_BODY_TIMEOUT):
            text = (await _read_body(response, MAX_ERROR_BYTES)).decode(errors="replace")
    except aiohttp.ClientError, TimeoutError:
        return ""
    with suppress(ValueError, RecursionError):
        if isinstance(message := REASON_PATH.search(json.loads(text)), str):
            text = message
    text = redact(text.strip()[: 2 * MAX_SECRET_LENGTH])
    ellipsis = "..." if len(text) > MAX_REASON_LENGTH else ""
    return " ".join(text[:MAX_REASON_LENGTH].split()) + ellipsis


async def _read_json_reply(response: aiohttp.ClientResponse) -> Any:
    if len(body := await _read_body(response, MAX_REPLY_BYTES)) > MAX_REPLY_BYTES:
        cause = f"returned over {MAX_REPLY_BYTES >> 20} MB, which is the limit"
        raise CallFailure("reply too long", cause)
    try:
        return json.loads(body)
    except ValueError, RecursionError:
        cause = f"returned {quote_value(body.decode(errors='replace'))}, which is not JSON"
        raise CallFailure("reply not JSON", cause) from None
