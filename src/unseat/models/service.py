"""Calling an HTTP service: a table of requests with retries, or single calls for a load test."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from itertools import batched, count
from typing import Any
from urllib.request import getproxies_environment

import aiohttp
import polars as pl

from unseat.errors import UserCodeError
from unseat.models.config import HttpClientConfig
from unseat.models.endpoint import Endpoint, Request
from unseat.models.http import PreparedCall, fetch_json, open_session, prepare_call, run_coroutine
from unseat.models.model import (
    LIMIT,
    CallFailure,
    RankedLists,
    ReplyCollector,
    RequestProgressCallback,
    SendRequest,
)

TIMEOUT_KIND = "time-out"
INITIAL_RETRY_DELAY = 0.2  # seconds; it doubles with each retry
MAX_RETRY_DELAY = 30.0  # seconds; it also caps `Retry-After`


class ServiceClient:
    """Sends requests to an endpoint. It is a `Caller`, and `predict` is that of a `Model`."""

    running_count = 0  # always 0, since a timed-out HTTP call is closed

    def __init__(
        self,
        name: str,
        endpoint: Endpoint,
        config: HttpClientConfig,
        fields: Sequence[str],
        depth: int,
    ) -> None:
        self.fields = [field for field in endpoint.template_fields if field in fields] or [*fields]
        self._name = name
        self._endpoint = endpoint
        self._config = config
        self._has_batch_timed_out = False
        self._headers = {**config.request_headers, **endpoint.headers}
        self._proxies = getproxies_environment()
        self._defaults = {LIMIT: depth} if LIMIT in endpoint.template_fields else {}

    def prepare_request(self, request: dict[str, Any]) -> PreparedCall:
        """Build the HTTP call for `request`."""
        call = self._endpoint.build_call(self._defaults | request)
        return prepare_call(call, self._headers, self._proxies)

    @asynccontextmanager
    async def open_sender(self) -> AsyncIterator[SendRequest]:
        """Yield a function that makes one call, with no timeout or retry."""
        async with open_session() as session:

            async def send_request(call: PreparedCall) -> list[Any]:
                # A load test reports only `kind`, and redacting a reason would delay other calls.
                reply = await fetch_json(session, call, read_reason=False)
                return self._endpoint.extract_items(reply)

            yield send_request

    def predict(self, requests: pl.DataFrame, on_progress: RequestProgressCallback) -> RankedLists:
        """Return a list for each of `requests`. Raise `UserCodeError` if any call fails."""
        replies = ReplyCollector(self._name, requests)
        for items in run_coroutine(self._fetch_all_lists(replies, on_progress)):
            replies.items += items
            replies.sizes.append(len(items))
        return replies.build_lists()

    async def _fetch_all_lists(
        self, replies: ReplyCollector, on_progress: RequestProgressCallback
    ) -> list[Any]:
        requests, batch_size = replies.requests, self._endpoint.batch_size
        item_lists: list[Any] = [None] * requests.height
        rows = (self._defaults | row for row in requests[self.fields].iter_rows(named=True))
        pending = zip(count(0, batch_size), batched(rows, batch_size, strict=False))

        async def run_worker(session: aiohttp.ClientSession) -> None:
            for start, batch in pending:
                lists = await self._try_fetch_batch(session, batch) if len(batch) > 1 else []
                try:
                    for request in batch[len(lists) :]:
                        lists += await self._fetch_with_retries(session, request)
                except CallFailure as failure:
                    raise UserCodeError(
                        f"{replies.describe_request(start + len(lists))} {failure.cause}."
                    ) from None
                item_lists[start : start + len(batch)] = lists
                on_progress(start)

        async with open_session() as session:
            try:
                async with asyncio.TaskGroup() as workers:
                    for _ in range(int(self._config.concurrency)):
                        workers.create_task(run_worker(session))
            except ExceptionGroup as failures:
                raise failures.exceptions[0] from None
        return item_lists

    async def _try_fetch_batch(
        self, session: aiohttp.ClientSession, batch: Sequence[Request]
    ) -> list[list[Any]]:
        """Return a list per request, or no lists if the call fails and they must be sent singly.

        A batch is not retried whole: any one request can fail it, and it can exceed the timeout
        or the reply size limit when no single request does.
        """
        if self._has_batch_timed_out:  # the service is too slow for batches
            return []
        try:
            return await self._fetch_batch(session, batch)
        except CallFailure as failure:
            self._has_batch_timed_out |= failure.kind == TIMEOUT_KIND
            await asyncio.sleep(min(failure.retry_delay or 0, MAX_RETRY_DELAY))
            return []

    async def _fetch_with_retries(
        self, session: aiohttp.ClientSession, request: Request
    ) -> list[list[Any]]:
        retry_count = 0
        while True:
            try:
                return await self._fetch_batch(session, [request])
            except CallFailure as failure:
                if failure.retry_delay is None or retry_count >= int(self._config.retries):
                    if retry_count:
                        failure.cause += f", after {retry_count + 1} attempts"
                    raise
                delay = max(failure.retry_delay, INITIAL_RETRY_DELAY * 2 ** min(retry_count, 10))
            await asyncio.sleep(min(delay, MAX_RETRY_DELAY))
            retry_count += 1

    async def _fetch_batch(
        self, session: aiohttp.ClientSession, batch: Sequence[Request]
    ) -> list[list[Any]]:
        call = prepare_call(self._endpoint.build_batch_call(batch), self._headers, self._proxies)
        timeout_ms = self._config.timeout_ms
        try:
            async with asyncio.timeout(timeout_ms / 1_000):
                lists = self._endpoint.extract_batch_items(await fetch_json(session, call))
        except TimeoutError:
            cause = f"returned no reply in {timeout_ms:g} ms (--timeout-ms)"
            raise CallFailure(TIMEOUT_KIND, cause, retry_delay=0) from None
        if len(lists) != len(batch):
            cause = f"returned {len(lists):,} lists for {len(batch):,} requests"
            raise CallFailure("wrong number of lists", cause)
        return lists
