"""Reading a log of mirrored traffic: a row for each request and model."""

import math
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

import numpy as np
import polars as pl

from unseat import hashing
from unseat.errors import InputError, NoDataError, quote_value, quote_values
from unseat.loadtest import log_columns
from unseat.loadtest.checks import MIRRORED_CHECK, SKIPPED_ROWS_CHECK
from unseat.loadtest.config import ShadowConfig
from unseat.loadtest.log_columns import ERROR, ITEMS, LATENCY, MODEL, REQUEST, STATUS, TIME
from unseat.loadtest.traffic import TIMEOUT_ERROR, LoadTestData, Traffic
from unseat.parameters import Parameter
from unseat.results import Check, Status
from unseat.tables.part import ROW
from unseat.tables.queries import check_value_variants
from unseat.tables.table import Table

# The share of requests that may lack a row for one model, capped at a tenth of the error budget.
MAX_LOST_SHARE = 0.001
# A sampled log has an outage if it has no challenger row in a period with this many expected.
MIN_OUTAGE_ROWS = 30


type RowsByModel = Mapping[str, pl.DataFrame]  # the champion first


def read_mirror(table: Table, models: Sequence[str], config: ShadowConfig) -> LoadTestData:
    """Return the traffic of each of `models`, with checks for lost and skipped rows."""
    fields = log_columns.select_fields(
        table, config.slices, config.latency_unit, allow_far_future=config.as_of is not None
    )
    rows = pl.concat(table.read_chunks(fields))
    logged_models = rows[MODEL].unique().sort()
    check_value_variants(table.name, "models", logged_models)
    if not set(models) <= set(logged_models):
        raise NoDataError(
            f"{table.name} has the models {quote_values(logged_models, 8)}. Name the champion and "
            "then the challenger, as in: unseat shadow OLD NEW --log FILE."
        )
    rows = rows.filter(pl.col(MODEL).is_in(models))
    row_count = rows.height
    if config.as_of:
        rows = rows.filter(pl.col(TIME) <= config.as_of)
    future_count = row_count - rows.height
    reports_errors = STATUS in rows or ERROR in rows
    rows = _merge_errors(rows)
    rows = _deduplicate_rows(table, rows)

    all_parts = {model: rows.filter(pl.col(MODEL) == model) for model in models}
    parts, early_count = _select_period(all_parts, config)
    if not _has_duration(parts):
        raise NoDataError(
            t"{table.name} has fewer than two distinct timestamps for one of the models. Check "
            t"the timestamps, {Parameter('start')}, {Parameter('end')} and {Parameter('warm_up')}."
        )
    peak_parts = _select_busiest(parts, config.busiest) if config.busiest else None
    checks = [
        *_check_mirroring(parts, peak_parts, config),
        *_check_skipped_rows(future_count, early_count, models[1], config.as_of),
    ]

    def build_by_model(frames: RowsByModel) -> dict[str, Traffic]:
        return {
            model: _build_traffic(frame, config.timeout_ms, reports_errors=reports_errors)
            for model, frame in frames.items()
        }

    whole_log = build_by_model(parts)
    if not (peak_parts and _has_duration(peak_parts)):
        return LoadTestData({model: [traffic] for model, traffic in whole_log.items()}, checks)
    runs = {model: [traffic] for model, traffic in build_by_model(peak_parts).items()}
    return LoadTestData(runs, checks, whole_log)


def _merge_errors(rows: pl.DataFrame) -> pl.DataFrame:
    """Merge STATUS and ERROR into ERROR. A null latency counts as a timeout."""
    error_columns = [role for role in (STATUS, ERROR) if role in rows]
    kind = pl.coalesce(error_columns) if error_columns else pl.lit(None, pl.String)
    if rows[LATENCY].has_nulls():
        kind = pl.when(pl.col(LATENCY).is_null()).then(pl.lit(TIMEOUT_ERROR)).otherwise(kind)
    return rows.with_columns(kind.alias(ERROR))


def _deduplicate_rows(table: Table, rows: pl.DataFrame) -> pl.DataFrame:
    """Keep one of the equal rows of a request id. Raise InputError for ambiguous duplicates."""
    if REQUEST in rows:
        is_repeat = ~pl.struct(MODEL, REQUEST).is_first_distinct()
        if rows.filter(is_repeat).is_empty():
            return rows
        rows = rows.unique(rows.drop(ROW).columns, keep="first", maintain_order=True)
        if (conflicts := rows.filter(is_repeat)).height:
            raise InputError(
                f"{table.format_location(conflicts[ROW][0])}: the request "
                f"{quote_value(conflicts[REQUEST][0])} has an earlier row for this model, with "
                "other values. Keep one."
            )
    elif _is_all_duplicated(rows.drop(ROW)) and rows[LATENCY].n_unique() > 50:
        raise InputError(
            f"Every row of {table.name} occurs twice or more, which would multiply its load. "
            "Export it once, or add a request_id."
        )
    return rows


def _is_all_duplicated(rows: pl.DataFrame) -> bool:
    earliest = rows.filter(pl.col(TIME) == pl.col(TIME).min())  # a cheap test for early exit
    return earliest.is_duplicated().all() and rows.is_duplicated().all()


def _select_period(parts: RowsByModel, config: ShadowConfig) -> tuple[RowsByModel, int]:
    """Return each model's rows in the period, and the count of those before mirroring began."""
    champion_times, challenger_times = (part[TIME] for part in parts.values())
    if champion_times.is_empty() or challenger_times.is_empty():
        return parts, 0
    first_times: list[Any] = [champion_times.min(), challenger_times.min()]
    start = config.start or min(first_times)
    early_count = 0
    # A long log has the champion's rows from before the challenger was deployed. Within one
    # timeout of the challenger's first row, they may be the same requests.
    has_early_rows = first_times[0] < first_times[1] - timedelta(milliseconds=config.timeout_ms)
    if config.busiest and not config.start and has_early_rows:
        start = first_times[1]
        early_count = int((champion_times < start).sum())
    in_period = pl.col(TIME) >= start + timedelta(seconds=config.warm_up_seconds)
    if config.end:
        in_period &= pl.col(TIME) < config.end
    return {model: part.filter(in_period) for model, part in parts.items()}, early_count


def _has_duration(parts: RowsByModel) -> bool:
    return all(part[TIME].min() != part[TIME].max() for part in parts.values())


def _select_busiest(parts: RowsByModel, duration: timedelta) -> RowsByModel | None:
    """Return the rows of the champion's busiest `duration`, or None if that covers all its rows.

    Selecting by the challenger's rows would favour a period in which it lost none.
    """
    champion_rows, _ = parts.values()
    timestamps = champion_rows[TIME].sort()
    counts = timestamps.search_sorted(timestamps + duration).to_numpy() - np.arange(len(timestamps))
    if counts.max() == len(timestamps):
        return None
    start = timestamps[int(counts.argmax())]
    is_in_period = pl.col(TIME).is_between(start, start + duration, "left")
    return {model: part.filter(is_in_period) for model, part in parts.items()}


def _build_traffic(rows: pl.DataFrame, timeout_ms: float, *, reports_errors: bool) -> Traffic:
    # Rows with equal timestamps are ordered by a hash, so that file order has no effect.
    rows = rows.with_columns(pl.col(LATENCY).fill_null(timeout_ms))
    tie_breaker = hashing.mix_hashes(rows[LATENCY].to_numpy().view(np.uint64))
    rows = rows.sort(TIME, pl.Series(tie_breaker), ERROR)
    timestamps_us = rows[TIME].dt.epoch("us").unique(maintain_order=True).to_numpy()
    seconds = float(timestamps_us[-1] - timestamps_us[0] + np.diff(timestamps_us).min()) / 1e6
    lists = None
    if ITEMS in rows:
        answered = rows.filter(pl.col(ERROR).is_null())
        lists = answered.select(ITEMS, pl.col(f"^{REQUEST}$").alias("request"))
    return Traffic(
        rate=rows.height / seconds,
        latency=rows[LATENCY].to_numpy(),
        error=rows[ERROR],
        slices=rows.select(pl.col("^slice .*$").name.map(lambda name: name.removeprefix("slice "))),
        lists=lists,
        rate_uncertainty=2 * math.sqrt(rows.height) / seconds,
        reports_errors=reports_errors,
    )


def _check_mirroring(
    parts: RowsByModel, peak_parts: RowsByModel | None, config: ShadowConfig
) -> list[Check]:
    max_lost_share = min(MAX_LOST_SHARE, config.slo.max_error_rate / 10)
    if config.sampled:
        return _check_outage(parts, max_lost_share)
    check = _check_lost_rows(parts, max_lost_share, "the log")
    if peak_parts and check.passed:
        peak_check = _check_lost_rows(peak_parts, max_lost_share, "the busiest period")
        return [check if peak_check.passed else peak_check]
    return [check]


def _check_lost_rows(parts: RowsByModel, max_lost_share: float, period: str) -> Check:
    """Check for missing rows, which bias latency because lost requests tend to be slow."""
    request_count = max(part.height for part in parts.values())
    if all(REQUEST in part for part in parts.values()):
        request_count = pl.concat(part[REQUEST] for part in parts.values()).n_unique()
    row_count, model = min((part.height, model) for model, part in parts.items())
    lost_count = request_count - row_count
    values = {"requests": request_count, "lost": lost_count}
    # --from and --to may separate the two rows of a request.
    if lost_count <= max(max_lost_share * request_count, 2):
        reason = f"Both models have rows for the {request_count:,} requests."
        return Check(MIRRORED_CHECK, Status.PASS, reason, values=values)
    reason = (
        f"{model} has rows for {row_count:,} of {request_count:,} requests in {period}, and those "
        "that are lost tend to be the slow ones. Log them, or pass --sampled if only a share was "
        "mirrored."
    )
    return Check(MIRRORED_CHECK, Status.INCONCLUSIVE, reason, values=values)


def _check_outage(parts: RowsByModel, max_lost_share: float) -> list[Check]:
    """Find a period without challenger rows that is too long to be due to sampling."""
    champion_times, challenger_times = (
        part[TIME].dt.epoch("us").sort().to_numpy() for part in parts.values()
    )
    # The champion's rows strictly after each challenger row, and before the next.
    starts = np.searchsorted(champion_times, challenger_times, "right")
    ends = np.append(np.searchsorted(champion_times, challenger_times[1:]), len(champion_times))
    index = int((ends - starts).argmax())
    gap_count = int(ends[index] - starts[index])
    sampled_share = min(len(challenger_times) / max(len(champion_times) - gap_count, 1), 1)
    lost_count = round(gap_count * sampled_share)
    if lost_count <= max(MIN_OUTAGE_ROWS, max_lost_share * len(challenger_times)):
        return []
    champion, challenger = parts
    reason = (
        f"{challenger} has no row while {champion} has {gap_count:,} in succession, from "
        f"{parts[challenger][TIME].sort()[index]:%Y-%m-%d %H:%M:%S} UTC. Sampling does not "
        "explain that: log the lost requests, or read the log --from a later time."
    )
    values = {"requests": len(challenger_times) + lost_count, "lost": lost_count}
    return [Check(MIRRORED_CHECK, Status.INCONCLUSIVE, reason, values=values)]


def _check_skipped_rows(
    future_count: int, early_count: int, challenger: str, as_of: datetime | None
) -> list[Check]:
    causes = []
    if future_count:
        causes.append(f"{future_count:,} later than {as_of:%Y-%m-%d %H:%M:%S} UTC")
    if early_count:
        causes.append(f"{early_count:,} from before the first row of {challenger}")
    if not causes:
        return []
    values = {"after_as_of": future_count, "before_mirroring": early_count}
    reason = f"Rows were skipped: {', and '.join(causes)}."
    return [Check(SKIPPED_ROWS_CHECK, Status.WARN, reason, values=values)]
