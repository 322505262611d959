"""Non-blocking calls to a Python function, for a load test."""

import asyncio
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, redirect_stdout, suppress
from itertools import islice
from queue import SimpleQueue
from threading import Thread
from typing import Any

from unseat.models.functions import ModelFunction
from unseat.models.model import (
    LIMIT,
    MAX_LIST_LENGTH,
    CallFailure,
    ResourceLimitFailure,
    SendRequest,
    find_resource_limit,
    is_ordered_iterable,
)


class FunctionCaller:
    """Calls a function, with one thread per in-flight request.

    The threads are daemons, unlike an executor's, so a hung call cannot block process exit.
    """

    def __init__(self, function: ModelFunction, depth: int) -> None:
        self._function = function
        self._defaults = {LIMIT: depth}
        self.running_count = 0

    def prepare_request(self, request: dict[str, Any]) -> list[Any]:
        """Build the arguments for `request`."""
        request = self._defaults | request
        values = [request.get(field) for field in self._function.fields]
        return [[value] for value in values] if self._function.is_batched else values

    @asynccontextmanager
    async def open_sender(self) -> AsyncIterator[SendRequest]:
        """Yield a function that makes one call in a worker thread."""
        loop = asyncio.get_running_loop()
        thread_count = 0
        request_queue: SimpleQueue[tuple[Any, asyncio.Future[Any]] | None] = SimpleQueue()
        self.running_count = 0

        def run_worker() -> None:
            for request, future in iter(request_queue.get, None):
                reply = self._call_function(request)
                with suppress(RuntimeError):  # the run has ended, and its loop is closed
                    loop.call_soon_threadsafe(resolve_future, future, reply)

        def resolve_future(future: asyncio.Future[Any], reply: Any) -> None:
            self.running_count -= 1
            if not future.done():
                future.set_result(reply)

        async def send_request(request: Any) -> list[Any]:
            nonlocal thread_count
            if self.running_count >= thread_count:
                try:
                    Thread(target=run_worker, daemon=True).start()
                except RuntimeError as error:
                    raise ResourceLimitFailure(str(error)) from None
                thread_count += 1
            self.running_count += 1
            request_queue.put((request, future := loop.create_future()))
            if isinstance(reply := await future, CallFailure):
                raise reply
            return reply  # type: ignore[no-any-return]

        try:
            with redirect_stdout(sys.stderr):
                yield send_request
        finally:
            for _ in range(thread_count):
                request_queue.put(None)

    def _call_function(self, arguments: list[Any]) -> list[Any] | CallFailure:
        try:
            reply = self._function.call(*arguments)
            if self._function.is_batched:
                (reply,) = reply
            if not is_ordered_iterable(reply):
                return CallFailure("no list")
            return list(islice(reply, MAX_LIST_LENGTH))
        except BaseException as error:
            return find_resource_limit(error) or CallFailure(type(error).__name__)
