"""The open-loop load generator. It sends on a schedule, without waiting for responses."""

import asyncio
import gc
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from unseat.loadtest.requests import Requests
from unseat.loadtest.traffic import LIST_DEPTH, TIMEOUT_ERROR, FirstPass, Traffic
from unseat.models.http import run_coroutine
from unseat.models.model import Caller, CallFailure, ResourceLimitFailure, SendRequest
from unseat.stats.outcomes import Floats
from unseat.tables.part import LINE

MAX_STORED_LISTS = 50_000
MAX_SLEEP_SECONDS = 0.5  # seconds between progress callbacks


@dataclass(frozen=True)
class Schedule:
    """The load parameters of one run. Times are in seconds."""

    rate: float
    seconds: float
    warm_up: float
    timeout: float
    max_open: int

    def sample_arrival_times(self) -> Floats:
        """Return Poisson arrival times with a fixed count, the same for every model."""
        rng = np.random.default_rng(6)
        warm_up_times = rng.uniform(0, self.warm_up, round(self.rate * self.warm_up))
        measured_times = rng.uniform(0, self.seconds, round(self.rate * self.seconds))
        return np.sort(np.append(warm_up_times, self.warm_up + measured_times))


def generate_load(
    caller: Caller,
    requests: Requests,
    schedule: Schedule,
    sent_before: int,
    on_progress: Callable[[float], None],
) -> Traffic:
    """Send `requests` from row `sent_before` on, wrapping around at the last row."""
    rows, slices = requests
    send_times = schedule.sample_arrival_times()
    request_indices = sent_before + np.arange(len(send_times))
    row_indices = request_indices % rows.height
    calls = [
        caller.prepare_request(json.loads(row[LINE]) if LINE in row else row)
        for row in rows[row_indices[: rows.height]].iter_rows(named=True)
    ]
    load_run = _LoadRun(caller, calls, send_times.tolist(), schedule)
    gc.freeze()  # a full collection would scan every existing object and delay the schedule
    try:
        run_coroutine(load_run.send_requests(on_progress))
    finally:
        gc.unfreeze()

    latency, lag = np.array(load_run.latency) * 1_000, np.array(load_run.lag) * 1_000
    is_measured = send_times >= schedule.warm_up
    sent_indices = np.flatnonzero(is_measured & ~np.isnan(latency))
    lists = [(index, [str(item) for item in items]) for index, items in load_run.lists.items()]
    errors = pl.Series(load_run.errors, dtype=pl.String)
    service_times = np.where(errors.is_null().to_numpy(), latency - lag, np.inf)
    is_first = request_indices < rows.height
    first_pass = FirstPass(
        sent_count=len(send_times),
        measured_count=int(is_first[sent_indices].sum()),
        first_times=service_times[is_first & ~np.isnan(latency)],
        repeat_times=service_times[sent_indices][~is_first[sent_indices]],
    )
    return Traffic(
        rate=schedule.rate,
        latency=latency[sent_indices],
        error=errors.gather(sent_indices),
        slices=slices[row_indices[sent_indices]] if slices.width else slices,
        lists=pl.DataFrame(lists, {"request": pl.Int64, "items": pl.List(pl.String)}, orient="row"),
        lag=lag[is_measured],
        unsent_count=int(is_measured.sum()) - len(sent_indices),
        resource_limit=load_run.resource_limit,
        unfinished_count=caller.running_count,
        first_pass=first_pass,
    )


class _LoadRun:
    """One run's state, in plain lists to minimize the overhead that delays sending."""

    def __init__(
        self, caller: Caller, calls: Sequence[Any], send_times: list[float], schedule: Schedule
    ) -> None:
        self.caller = caller
        self.calls = calls
        self.send_times = send_times
        self.schedule = schedule
        self.latency = [np.nan] * len(send_times)
        self.lag = [0.0] * len(send_times)
        self.errors: list[str | None] = [None] * len(send_times)
        self.lists: dict[int, list[Any]] = {}
        self.pending_tasks: set[asyncio.Task[None]] = set()
        self.resource_limit: str | None = None

    async def send_requests(self, on_progress: Callable[[float], None]) -> None:
        loop, schedule = asyncio.get_running_loop(), self.schedule
        async with self.caller.open_sender() as send:
            start_time = loop.time()
            try:
                for index, offset in enumerate(self.send_times):
                    send_time = start_time + offset
                    while (delay := send_time - loop.time()) > 0:
                        on_progress(offset)
                        await asyncio.sleep(min(delay, MAX_SLEEP_SECONDS))
                    self.lag[index] = -delay
                    if max(len(self.pending_tasks), self.caller.running_count) < schedule.max_open:
                        task = loop.create_task(self._send_request(send, index, send_time))
                        self.pending_tasks.add(task)
                        task.add_done_callback(self.pending_tasks.discard)
                    elif -delay < schedule.timeout:  # yield, so that lag does not starve responses
                        await asyncio.sleep(0)
                await asyncio.gather(*self.pending_tasks)
                deadline = loop.time() + schedule.timeout
                while self.caller.running_count and loop.time() < deadline:
                    await asyncio.sleep(0.01)
            finally:
                for task in self.pending_tasks:
                    task.cancel()
                await asyncio.gather(*self.pending_tasks, return_exceptions=True)

    async def _send_request(self, send: SendRequest, index: int, send_time: float) -> None:
        now, timeout = asyncio.get_running_loop().time, self.schedule.timeout
        self.lag[index] = now() - send_time
        try:
            async with asyncio.timeout_at(send_time + timeout):
                items = await send(self.calls[index % len(self.calls)])
            is_measured = self.send_times[index] >= self.schedule.warm_up
            if is_measured and len(self.lists) < MAX_STORED_LISTS:
                self.lists[index] = items[:LIST_DEPTH]
        except ResourceLimitFailure as failure:
            self.resource_limit = failure.kind
            return  # its latency stays NaN, which counts it as unsent
        except CallFailure as failure:
            self.errors[index] = failure.kind
        except TimeoutError:
            self.errors[index] = TIMEOUT_ERROR
        elapsed = now() - send_time
        if elapsed >= timeout or self.errors[index] == TIMEOUT_ERROR:
            self.errors[index], elapsed = TIMEOUT_ERROR, max(elapsed, timeout)
        self.latency[index] = elapsed
