"""Run a load test: each model at each rate."""

import time
from collections.abc import Mapping
from functools import partial

from unseat.errors import InputError
from unseat.execution import Engine, Progress
from unseat.loadtest.config import ShadowConfig
from unseat.loadtest.generator import Schedule, generate_load
from unseat.loadtest.measuring import measure_load
from unseat.loadtest.repeats import exclude_cached_repeats
from unseat.loadtest.requests import Requests, read_requests
from unseat.loadtest.traffic import LIST_DEPTH, LoadTestData, Traffic
from unseat.models.config import HttpClientConfig
from unseat.models.kinds.base import ModelContext, ModelSource
from unseat.models.model import Caller
from unseat.models.sources import resolve_named_sources
from unseat.results import Status
from unseat.tables.opening import check_renamed_columns, open_table
from unseat.tables.part import LINE


def run_load_test(
    champion: object, challenger: object, config: ShadowConfig, engine: Engine
) -> LoadTestData:
    """Send `config.requests` to both models, and return their traffic."""
    sources = resolve_named_sources(champion, [challenger], config.names)
    columns = config.columns or {}
    fields = [field for source in sources.values() for field in source.list_template_fields()]
    table = open_table(config.requests, "the requests", "queries", columns, engine, fields)
    check_renamed_columns(columns, [table])
    requests = read_requests(table, config.slices)
    context = ModelContext(
        request_fields=[column for column in requests.rows.columns if column != LINE],
        depth=LIST_DEPTH,
        http=HttpClientConfig(header_env=config.header_env),
    )
    runs = _run_load_steps(_open_callers(sources, context), requests, config, engine.progress)
    return exclude_cached_repeats(runs, requests.rows.height, config.slo)


def _open_callers(sources: Mapping[str, ModelSource], context: ModelContext) -> dict[str, Caller]:
    for role, source in zip(("champion", "challenger"), sources.values(), strict=True):
        if not source.is_live:
            raise InputError(  # omits the source, since a malformed URL may contain a secret
                f"The {role} cannot be sent requests. Pass a URL that begins with http:// or "
                "https://, a .toml model file, or path.py:name."
            )
    return {name: source.open_caller(name, context) for name, source in sources.items()}


def _run_load_steps(
    callers: Mapping[str, Caller], requests: Requests, config: ShadowConfig, progress: Progress
) -> dict[str, list[Traffic]]:
    """Run one model at a time at each rate. A model stops at its first failed rate."""
    runs: dict[str, list[Traffic]] = {name: [] for name in callers}
    active_callers = dict(callers)
    sent_count = 0
    has_backlog = False
    for rate in config.step_rates:
        schedule = Schedule(
            rate=rate,
            seconds=config.seconds or 0,
            warm_up=config.warm_up_seconds,
            timeout=config.timeout_ms / 1_000,
            max_open=int(config.max_open),
        )
        for name, caller in list(active_callers.items()):
            if has_backlog:  # timed-out requests may still be running, on a host both models share
                time.sleep(min(schedule.timeout, schedule.seconds))
            on_progress = partial(_report_progress, progress, name, schedule)
            traffic = generate_load(caller, requests, schedule, sent_count, on_progress)
            runs[name].append(traffic)
            has_backlog = bool(traffic.is_timeout.any())
            load = measure_load(traffic, 1, config.slo)
            if load.within_budget == Status.FAIL or not load.punctual or load.unsent:
                del active_callers[name]
        sent_count += len(schedule.sample_arrival_times())
    return runs


def _report_progress(progress: Progress, name: str, schedule: Schedule, elapsed: float) -> None:
    duration = schedule.warm_up + schedule.seconds
    progress(f"{name} at {schedule.rate:,.4g} a second: {elapsed:.0f} of {duration:g} s")
