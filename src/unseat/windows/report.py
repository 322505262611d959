"""The pages for `window`."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

from unseat.formatting import format_number, format_timestamp
from unseat.inference.report import STYLE_BY_OUTCOME, build_check_table
from unseat.render.page import Page, Style, Table, Text
from unseat.results import Status, Verdict, format_slice

if TYPE_CHECKING:
    from unseat.windows.result import Audit, Exclusion, LabelAddition, Windows, WindowSummary

STATE_STYLES: dict[str, Style] = {
    "live": "good",
    "expiring": "unsure",
    "expired": "bad",
    "retired": "plain",
}


def build_windows_page(record: Windows) -> Page:
    """Show one window in full, or several in a table."""
    page: list[Text | Table] = []
    if record.shown:
        page += _build_window_details(record)
    elif record.windows:
        page.append(_build_windows_table(record.windows))
    elif not record.reserve:
        page.append(Text("There is no window yet. Make one with unseat window cut."))
    if record.reserve:
        periods = (
            f"{100 * period['share']:g}% of the sessions from {format_timestamp(period['from'])}"
            for period in record.reserve
        )
        page.append(Text(f"Reserved: {', then '.join(periods)}."))
    return [*page, *format_warnings(record)]


def format_warnings(record: Windows | Exclusion | LabelAddition) -> list[Text]:
    """Return the reason of each check whose status is not `pass`."""
    unpassed_checks = (c for c in record.checks if c.status != Status.PASS)
    return [Text(c.reason, "unsure" if c.passed else "bad") for c in unpassed_checks]


def describe_window_reuse(window: WindowSummary) -> str:
    """Describe the number of challengers evaluated on `window`, and the false positive rate."""
    if window.challengers < 2:
        return f"{window.challengers} challenger{'' if window.challengers == 1 else 's'}"
    return (
        f"{window.challengers:,} challengers; were none better, at least one would still pass "
        f"{window.false_pass_chance:.0%} of the time"
    )


def _build_window_details(record: Windows) -> list[Text | Table]:
    window = record.windows[-1]
    size_text = f"{window.size:,} {'sessions' if window.kind == 'sessions' else 'judged queries'}"
    if window.log == "interactions":
        size_text += " of interactions, counting every signal"
    cut_text = f"{_format_day(window.cut_at)}, {window.age_days} days ago"
    if window.override:
        cut_text += "; early, by override"
    if window.follows_rejection:
        cut_text += "; after a rejection, which biases the next test"
    details = {
        "range": window.start
        and window.end
        and f"{format_timestamp(window.start)} to before {format_timestamp(window.end)}",
        "segment": format_slice(window.where),
        "sample": window.sample
        and f"{100 * window.sample:g}%{' of users' if window.sample_by == 'user' else ''}",
        "session gap": window.session_gap_seconds
        and f"{window.session_gap_seconds / 60:g} minutes",
        "drawn from": window.reserve and f"the reserve of {100 * window.reserve:g}%",
        "abandoned": window.abandoned and f"{window.abandoned:,} more sessions submitted no query",
        "margin": f"{window.margin:g}",
        "reason": window.reason,
        "cut": cut_text,
        "expires": _format_day(window.expires),
        "judged": describe_window_reuse(window),
        "drift": window.kind == "sessions" and _format_drift(window),
        "replaces": "; ".join(
            f"the window cut on {_format_day(w.cut_at)}" for w in record.windows[:-1]
        ),
        "fingerprint": window.fingerprint,
    }
    rows = [[Text(name), Text(str(value))] for name, value in details.items() if value]
    headline = Text(f"The window {window.name} holds {size_text}.", headline=True)
    page: list[Text | Table] = [headline, Table("", ["", ""], "<<", rows)]
    if record.label_additions:
        rows = [
            [Text(_format_day(entry["at"])), Text(f"{entry['added']:,}"), Text(entry["reason"])]
            for entry in record.label_additions
        ]
        page.append(Table("Labels added", ["on", "labels", "reason"], "<><", rows))
    if record.judgements:
        page.append(_build_evaluations_table(record.judgements))
    return page


def _build_evaluations_table(evaluations: Sequence[Mapping[str, Any]]) -> Table:
    rows = [
        [
            Text(_format_day(evaluation["at"])),
            *(Text(evaluation[key]) for key in ("model", "against", "metric")),
            Text(format_number(evaluation["gap"])),
            Text(evaluation["verdict"], STYLE_BY_OUTCOME[Verdict(evaluation["verdict"])]),
        ]
        for evaluation in evaluations
    ]
    header = ["on", "challenger", "champion", "metric", "gap", "verdict"]
    return Table("Judged on this cut", header, "<<<<><", rows)


def _build_windows_table(windows: Sequence[WindowSummary]) -> Table:
    rows = [
        [
            Text(window.name),
            Text(window.state, STATE_STYLES[window.state]),
            Text(format_slice(window.where) or "all"),
            Text(f"{window.size:,}"),
            Text(f"{window.age_days} d"),
            Text(_format_day(window.expires)),
            Text(f"{window.challengers:,}"),
            Text(_format_drift(window) if window.drift else ""),
        ]
        for window in windows
    ]
    header = ["name", "state", "segment", "size", "age", "expires", "judged", "drift"]
    return Table("Windows", header, "<<<>><><", rows)


def _format_drift(window: WindowSummary) -> str:
    if not window.drift:
        return "not measured; pass --log with later traffic"
    shifts = sorted(window.drift["slice_mix"].items(), key=lambda pair: -pair[1])[:3]
    phrases = [
        f"{window.drift['unseen_queries']:.0%} unseen "
        f"{'items' if window.log == 'interactions' else 'queries'}",
        *(f"{c} mix moved {s:.0%}" for c, s in shifts),
    ]
    return f"{', '.join(phrases)} (week to {window.drift['through'][:10]})"


def _format_day(time: datetime) -> str:
    return format_timestamp(time.date())


def build_audit_page(record: Audit) -> Page:
    """Build the page, whose headline states whether the file has a leak."""
    headlines = {
        Status.PASS: f"Clean: {record.file} holds nothing that is held out.",
        Status.FAIL: (
            f"Leak: {record.file} holds held-out data. Train on the output of unseat "
            "window exclude."
        ),
        Status.INCONCLUSIVE: f"Cannot tell whether {record.file} holds held-out data.",
    }
    return [
        Text(headlines[record.status], STYLE_BY_OUTCOME[record.status], headline=True),
        build_check_table(record.checks),
    ]


def build_exclusion_page(record: Exclusion) -> Page:
    """Build the page of kept and dropped row counts."""
    headline = (
        f"Wrote {record.rows_kept:,} rows to {record.out}, and left out {record.rows_dropped:,}."
    )
    rows = [[Text(subject), Text(f"{count:,}")] for subject, count in record.removed.items()]
    return [
        Text(headline, headline=True),
        Table("", ["held out by", "sessions or queries"], "<>", rows),
        *format_warnings(record),
    ]


def build_label_addition_page(record: LabelAddition) -> Page:
    """Build the page of added and skipped row counts."""
    count_by_cause = {
        "the label is empty, so the pair stays unjudged": record.empty,
        "the pair already has that label": record.identical,
        "the query is not in the window": record.other_queries,
    }
    rows = [[Text(cause), Text(f"{count:,}")] for cause, count in count_by_cause.items() if count]
    labels = f"{record.added:,} label{'' if record.added == 1 else 's'}"
    effect = "Earlier offline evidence is stale, and the gate's next run measures it again."
    return [
        Text(f"Added {labels} to the window {record.window}.", headline=True),
        Text(effect if record.added else "The window is unchanged."),
        *([Table("", ["skipped because", "rows"], "<>", rows)] if rows else []),
        *format_warnings(record),
    ]
