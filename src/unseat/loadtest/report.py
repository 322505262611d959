"""The page for `shadow`."""

import math
from typing import TYPE_CHECKING

from unseat.formatting import format_amount
from unseat.inference.report import (
    MAX_SLICE_ROWS,
    STYLE_BY_OUTCOME,
    build_check_table,
    format_confidence_level,
)
from unseat.render.page import Page, Table, Text
from unseat.results import Status, format_slice

if TYPE_CHECKING:
    from unseat.loadtest.result import InstancePool, LoadMetric, Shadow


def build_shadow_page(record: Shadow) -> Page:
    """Build the page: the overall status, then both models' metrics and the checks."""
    champion, challenger = record.pools
    tail, load = record.results[0], challenger.loads[0]
    unblocked_checks = [check for check in record.checks if "blocked_by" not in check.values]
    sentences = [
        f"At {format_amount(load.rate)} requests a second, its {_abbreviate_metric(tail.metric)} "
        f"is {format_amount(tail.challenger)} ms, against {format_amount(tail.champion)} ms for "
        f"{champion.model}.",
        *(check.reason for check in unblocked_checks if check.status != Status.PASS),
    ]
    page: list[Text | Table] = [
        _build_headline(record),
        Text(" ".join(sentences)),
        *_build_metric_tables(record),
    ]
    if any(len(pool.loads) > 1 for pool in record.pools):
        page += [_build_steps_table(record), Text(" ".join(map(_describe_capacity, record.pools)))]
    footnote = "Bounds allow for bursts. Errors and time-outs are in the latencies."
    if record.sequential:
        footnote += " The bounds hold however often the log is read."
    if record.overlap is not None:
        footnote += f" The two top tens have {record.overlap:.0%} of their items in common."
    return [*page, build_check_table(record.checks), Text(footnote)]


def _build_headline(record: Shadow) -> Text:
    model, status = record.pools[1].model, record.status
    if status == Status.FAIL:
        first_failure = next(check for check in record.checks if check.status == Status.FAIL)
        return Text(f"Fails: {model} {first_failure.summary}.", "bad", headline=True)
    if status == Status.INCONCLUSIVE:
        text = f"Not shown: {model} may not hold up at production's load."
        return Text(text, "unsure", headline=True)
    if record.budget_ms is None:
        text = f"Measured: {model} answers reliably. No --budget-ms was stated."
        return Text(text, headline=True)
    return Text(f"Holds: {model} is within budget at production's load.", "good", headline=True)


def _build_metric_tables(record: Shadow) -> list[Table]:
    """Tabulate every overall metric, and the tail latency of the slowest slices."""
    figures_by_pool = [pool.loads[0].index_figures() for pool in record.pools]
    tail_metric = record.results[0].metric
    overall = sorted(
        (result for result in record.results if not result.slice),
        key=lambda result: (result.metric == "error_rate", result.metric),
    )
    slices = [result for result in record.results if result.slice and result.metric == tail_metric]
    slices = sorted(slices, key=lambda result: -result.challenger)[:MAX_SLICE_ROWS]
    tables = []
    for title, results in (
        ("Latency in ms, and errors", overall),
        (f"{_abbreviate_metric(tail_metric)} by slice", slices),
    ):
        rows = []
        for result in results:
            slice_name = format_slice(result.slice)
            label = Text(slice_name or _abbreviate_metric(result.metric))
            estimates = (figures[result.metric, slice_name] for figures in figures_by_pool)
            cells = [Text(_format_estimate(estimate)) for estimate in estimates]
            rows.append([label, *cells, Text(result.verdict, STYLE_BY_OUTCOME[result.verdict])])
        if rows:
            header = ["", *(pool.model for pool in record.pools), "verdict"]
            level = format_confidence_level(results[0].level)
            tables.append(Table(f"{title}, with {level} bounds", header, "<>><", rows))
    return tables


def _build_steps_table(record: Shadow) -> Table:
    rows = [
        [
            Text(pool.model),
            Text(format_amount(load.rps_per_instance)),
            Text(_format_estimate(load.figures[0])),
            Text(f"{sum(load.errors.values()):,}"),
            Text(status, STYLE_BY_OUTCOME[status]) if (status := load.within_budget) else Text(""),
            Text("" if load.punctual and not load.unsent else "the generator fell behind"),
        ]
        for pool in record.pools
        for load in pool.loads
    ]
    tail_name = _abbreviate_metric(record.results[0].metric)
    header = ["model", "per instance", tail_name, "errors", "budget", ""]
    return Table("Steps", header, "<>>><<", rows)


def _describe_capacity(pool: InstancePool) -> str:
    capacity = "is not shown to hold any"
    if pool.held_rps:
        capacity = f"holds {format_amount(pool.held_rps)} a second"
    limit = "; its limit was not found"
    if pool.failed_rps:
        limit = f", and fails at {format_amount(pool.failed_rps)}"
    return f"An instance of {pool.model} {capacity}{limit}."


def _abbreviate_metric(metric: str) -> str:
    return metric.removeprefix("latency_").removesuffix("_ms").replace("error_rate", "errors")


def _format_estimate(figure: LoadMetric) -> str:
    if math.isnan(figure.value):
        return "unknown"
    format_value = "{:.2%}".format if figure.metric == "error_rate" else format_amount
    upper = f"to {format_value(figure.high)}" if math.isfinite(figure.high) else "or more"
    return f"{format_value(figure.value)} ({format_value(figure.low)} {upper})"
