"""The page for `replay`."""

from typing import TYPE_CHECKING

from unseat.backtest.checks import NO_FUTURE_EVIDENCE_CHECK, NO_FUTURE_ITEMS_CHECK, TIME_RANGE_CHECK
from unseat.inference.paired_report import build_paired_page
from unseat.inference.report import STYLE_BY_OUTCOME
from unseat.render.page import Page, Table, Text
from unseat.results import Status
from unseat.windows.checks import HELD_OUT_CHECK
from unseat.windows.report import describe_window_reuse

if TYPE_CHECKING:
    from unseat.backtest.result import Replay

CLAIM_LABELS = {
    HELD_OUT_CHECK: "held out",
    NO_FUTURE_ITEMS_CHECK: "no future items",
    NO_FUTURE_EVIDENCE_CHECK: "no future evidence",
}
CLAIM_STATUS_LABELS = {
    Status.PASS: "yes",
    Status.WARN: "yes",
    Status.FAIL: "no",
    Status.INCONCLUSIVE: "unproven",
}


def build_replay_page(record: Replay) -> Page:
    """Build the page: the results, each model's claims, and the limitations of a replay."""
    rows = [
        [
            Text("" if index else model.model),
            Text(CLAIM_LABELS[c.name]),
            Text(CLAIM_STATUS_LABELS[c.status], STYLE_BY_OUTCOME[c.status]),
            Text(c.reason),
        ]
        for model in record.models
        for index, c in enumerate(model.claims)
    ]
    coverage_text = ", ".join(f"{model.model} for {model.answered:.0%}" for model in record.models)
    period = record.window or record.time_range
    is_interaction_log = period is not None and period.log == "interactions"
    row_noun = "interactions" if is_interaction_log else "prefixes"
    if record.signals:
        row_noun += f" ({', '.join(record.signals)})"
    method_text = (
        f"Replayed {record.prefixes:,} {row_noun}, with a suggestion from {coverage_text}. "
        f"Intervals: paired {record.method} bootstrap, by {record.unit}."
    )
    if window := record.window:
        reuse = describe_window_reuse(window)
        method_text += f" Before this, the window {window.name} had judged {reuse}."
    elif record.time_range:
        method_text += "".join(f" {c.reason}" for c in record.checks if c.name == TIME_RANGE_CHECK)
    return [
        *build_paired_page(
            record, record.sessions, "session_id", "item" if is_interaction_log else "query"
        ),
        Table("Claims", ["model", "claim", "holds", "why"], "<<<<", rows),
        Text(method_text),
        Text(" ".join(record.blind_spots)),
    ]
