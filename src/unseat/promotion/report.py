"""The pages for `gate`, `status`, `history` and `monitor`."""

import math
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

from unseat.formatting import format_amount, format_number, format_timestamp
from unseat.inference.report import (
    STYLE_BY_OUTCOME,
    build_check_table,
    build_result_bar,
    format_signed_percent,
)
from unseat.promotion.checks import COMMAND_CHECK, MARGIN_CHECK, SERVING_CHECK
from unseat.render.page import Bar, Block, Cell, Page, Style, Table, Text, compute_axis_limit
from unseat.results import Result

if TYPE_CHECKING:
    from unseat.promotion.result import (
        Decision,
        GateStatus,
        History,
        MonitorReport,
        RampStep,
        Trial,
    )

OUTCOME_STYLES: dict[str, Style] = {
    "promoted": "good",
    "cleared": "good",
    "held": "unsure",
    "rejected": "bad",
    "invalid": "unsure",
    "demoted": "bad",
}
THRESHOLD_LABELS = {
    "gain_to_show": "the interval of the gain must be above",
    "break_even_gap": "it breaks even at a gap of",
    "budget_ms": "the tail in ms must be within",
    "highest_latency_ms": "or, at this gap, with a tail in ms of",
    "highest_price_per_instance_hour": "or a price per instance-hour of",
    "highest_price_per_1k_requests": "or a price per 1,000 calls of",
}
METRIC_THRESHOLDS = ("gain_to_show", "break_even_gap")  # in the units of the metric
HIDDEN_EVENT_KINDS = (
    "model",
    "audit",
    "digest",
    "evidence",
    "judged",
    "drift",
    "blind",
    "sighted",
    "published",
    "command_started",
    "command_cleanup",
)  # the JSON has these too
MAX_LISTED_EVENTS, MAX_REASON_LENGTH = 60, 200


def build_decision_page(record: Decision) -> Page:
    """Build the page of a decision: its outcome, reason and checklist."""
    headlines = {
        "promoted": f"Promoted: {record.model} replaces {record.champion}."
        if record.champion
        else f"Promoted: {record.model} is the first champion.",
        "cleared": f"Cleared: {record.model} is not promoted yet.",
        "held": f"Held: {record.model} waits at the {record.stage} stage."
        if record.model
        else "Held: there is nothing to decide.",
        "demoted": f"Demoted: {record.model} replaces {record.champion}.",
        "rejected": f"Rejected: {record.champion} stays, and {record.model} goes no further.",
        "invalid": f"Invalid: the test of {record.model} measured nothing.",
    }
    failures = [
        Text(check.reason, "bad")
        for check in record.checks
        if check.name in (COMMAND_CHECK, SERVING_CHECK)
    ]
    page: list[Block] = [
        Text(headlines[record.outcome], OUTCOME_STYLES[record.outcome], headline=True),
        Text(f"By hand: {record.reason}" if record.override else record.reason),
        *failures,
        *map(Text, record.story),
        *_build_threshold_table(record.bar),
        *_build_ramp_table(record.steps),
    ]
    rows = [
        [
            Text("" if index else stage.name),
            Text(check.name),
            Text(check.status, STYLE_BY_OUTCOME[check.status]),
            Text(check.reason),
        ]
        for stage in record.stages
        for index, check in enumerate(stage.checks)
    ]
    if rows:
        page.append(Table("Checklist", ["stage", "check", "status", "reason"], "<<<<", rows))
    if record.report:
        page.append(Text(f"The report is {record.report}"))
    return page


def _build_ramp_table(steps: Sequence[RampStep]) -> list[Table]:
    rows = [
        [
            Text(str(number)),
            Text(f"{100 * step.fraction:g}%"),
            Text(format_timestamp(step.started_at) if step.started_at else ""),
            Text(step.state),
        ]
        for number, step in enumerate(steps, 1)
    ]
    return [Table("Ramp", ["step", "users", "started", "state"], ">><<", rows)] if rows else []


def _build_threshold_table(thresholds: Mapping[str, Any]) -> list[Table]:
    rows = []
    for name, label in THRESHOLD_LABELS.items():
        if thresholds.get(name) is not None:
            format_value = format_number if name in METRIC_THRESHOLDS else format_amount
            rows.append([Text(label), Text(format_value(float(thresholds[name])))])
    title_suffix = f", on {thresholds['metric']}" if "metric" in thresholds else ""
    title = f"The bar for the next candidate{title_suffix}"
    return [Table(title, ["", ""], "<>", rows)] if rows else []


def build_status_page(record: GateStatus) -> Page:
    """Build the page of `status`: the champion, and the waiting challengers."""
    if not (record.champion and record.since):
        return [Text("There is no champion yet. Set one with unseat promote MODEL --reason TEXT.")]
    summary = f"It has been since {format_timestamp(record.since)}."
    if experiment := record.experiment:
        share = f"{100 * experiment.treatment_fraction:g}% of users"
        summary += (
            f" The experiment {experiment.experiment_id} gives "
            f"{experiment.treatment_profile} {share}."
        )
    if not record.waiting:
        summary += " No challenger is waiting."
    rows = [
        [
            Text(challenger.model),
            Text((challenger.stage or "") + (" (live)" if challenger.live else "")),
            Text(challenger.reason),
        ]
        for challenger in record.waiting
    ]
    return [
        Text(f"The champion is {record.champion.tag}.", headline=True),
        Text(summary),
        *_build_ramp_table(record.steps),
        *([Table("Waiting", ["challenger", "stage", "for what"], "<<<", rows)] if rows else []),
        *(
            Text(f"The test of {challenger.model} was invalid. {challenger.reason}", "unsure")
            for challenger in record.invalid
        ),
        *(Text(check.reason, "bad") for check in record.checks),
    ]


def build_history_page(record: History) -> Page:
    """Plot the challengers of each window, and list the latest events."""
    events = [event for event in record.events if event["kind"] not in HIDDEN_EVENT_KINDS]
    if not events:
        return [Text("Nothing has happened in this workspace yet.")]
    rows = [
        [
            Text(format_timestamp(event["at"].date())),
            Text(
                f"{event['kind']} by hand" if event.get("override") else event["kind"],
                OUTCOME_STYLES.get(event["kind"], "plain"),
            ),
            Text(_get_event_subject(event)),
            Text(_describe_event(event)),
        ]
        for event in events[-MAX_LISTED_EVENTS:]
    ]
    page: list[Block] = [
        *build_trial_tables(record.trials),
        Table("Events", ["on", "event", "of", ""], "<<<<", rows),
    ]
    if len(events) > len(rows):
        page.append(Text(f"{len(events) - len(rows):,} earlier events are in the JSON."))
    return page


def _get_event_subject(event: Mapping[str, Any]) -> str:
    if event["kind"] == "demoted":
        return str(event["champion"])
    return str(event.get("model") or event.get("name", ""))


def _describe_event(event: Mapping[str, Any]) -> str:
    if event["kind"] == "command":
        return f"{event['name']}: {event['fault'] or 'done'}"
    if event["kind"] == "exposed" and event["terms"].get("ramp"):
        return f"{event['experiment']}, at {100 * event['fraction']:g}% of users"
    if event["kind"] == "forward":
        start, end = (
            format_timestamp(datetime.fromisoformat(event[k])) for k in ("start", "through")
        )
        return f"sessions from {start} to {end}, with a margin of {event['margin']:g}"
    if event["kind"] == "labels":
        return f"{event['added']:,} added: {event['reason'][:MAX_REASON_LENGTH]}"
    if event["kind"] == "cycle":
        return f"net {format_amount(float(event['net_per_1k']['value']))} per 1,000 requests"
    note = str(event.get("reason") or event.get("experiment") or "")
    return note if len(note) <= MAX_REASON_LENGTH else note[: MAX_REASON_LENGTH - 1] + "…"


def build_trial_tables(trials: Sequence[Trial]) -> list[Table]:
    """Build a table of offline gaps and live lifts per window version, never mixing recuts."""
    tables = []
    for fingerprint in dict.fromkeys(trial.fingerprint for trial in trials):
        window_trials = [trial for trial in trials if trial.fingerprint == fingerprint]
        results = [trial.offline for trial in window_trials if trial.offline]
        axis_limit = compute_axis_limit(
            bound for r in results for bound in (r.low, r.high, r.margin)
        )
        forward_header = ["forward gap"] if any(trial.forward for trial in window_trials) else []
        rows = [
            [
                Text(trial.model),
                *_build_gap_cells(trial.offline, axis_limit),
                *_build_gap_cells(trial.forward, axis_limit)[: len(forward_header)],
                Text(format_signed_percent(trial.live.lift) if trial.live else ""),
                Text(trial.outcome, OUTCOME_STYLES.get(trial.outcome, "plain")),
            ]
            for trial in window_trials
        ]
        title_suffix = f", on {results[0].metric}" if results else ""
        window = f"{window_trials[0].window} ({fingerprint[:8]})"
        title = f"Challengers on the window {window}{title_suffix}"
        header = ["challenger", "offline gap", "", *forward_header, "live lift", "outcome"]
        tables.append(Table(title, header, f"<><{'>' * len(forward_header)}><", rows))
    return tables


def _build_gap_cells(result: Result | None, axis_limit: float) -> list[Cell]:
    if not (result and math.isfinite(result.low)):
        return [Text(""), Text("")]
    return [Text(format_number(result.gap)), build_result_bar(result, axis_limit)]


def build_monitor_page(record: MonitorReport) -> Page:
    """Build the page of `monitor`: the outcome, and the net value of each cycle."""
    if record.demoted:
        headline = Text(f"Demoted: {record.baseline} replaces {record.champion}.", "bad", True)
    elif record.overdue:
        message = f"Overdue: there is no current reading of {record.champion}."
        headline = Text(message, "unsure", True)
    else:
        style: Style = "good" if record.results and record.checks[0].status == "pass" else "unsure"
        headline = Text(f"Kept: {record.champion} stays the champion.", style, True)
    reasons = [c.reason for c in record.checks if c.status != "pass" or c.name == MARGIN_CHECK]
    sentences = [*record.story, record.reason, *reasons]
    nets = [cycle.net_per_1k for cycle in record.cycles[-MAX_LISTED_EVENTS:]]
    axis_limit = compute_axis_limit(value for net in nets for value in vars(net).values())
    rows: list[list[Cell]] = [
        [
            Text(format_timestamp(cycle.through.date())),
            Text(format_amount(net.value)),
            Text(f"{format_amount(net.low)} to {format_amount(net.high)}"),
            Bar(net.low, net.value, net.high, 0, STYLE_BY_OUTCOME[cycle.verdict]).scale_to_axis(
                axis_limit
            ),
            Text("not counted" if cycle.doubt else ""),
        ]
        for cycle, net in zip(record.cycles[-MAX_LISTED_EVENTS:], nets, strict=True)
    ]
    title = f"Margin over {record.baseline}, per 1,000 requests"
    tables = [Table(title, ["through", "net", "range", "", ""], "<>><<", rows)] if rows else []
    return [
        headline,
        Text(" ".join(filter(None, sentences))),
        *tables,
        *_build_threshold_table(record.bar),
        build_check_table(record.checks),
    ]
