"""The report page of `compare`."""

from typing import TYPE_CHECKING

from unseat.comparison.checks import UNJUDGED_CHECK
from unseat.inference.paired_report import build_paired_page
from unseat.render.page import Page, Table, Text
from unseat.results import Status
from unseat.windows.report import describe_window_reuse

if TYPE_CHECKING:
    from unseat.comparison.result import Comparison

MAX_DISPLAYED_PAIRS = 10


def build_comparison_page(record: Comparison) -> Page:
    """Build the results, the unjudged pairs and a description of the method."""
    row_name = "query_id" if record.task == "ranking" else "row"
    return [
        *build_paired_page(record, record.queries, row_name),
        *_build_unjudged_tables(record),
        Text(_describe_method(record)),
    ]


def _build_unjudged_tables(record: Comparison) -> list[Table]:
    """List the pairs to label next, for each challenger whose verdict they could change."""
    tables = []
    checks = [c for c in record.checks if c.name == UNJUDGED_CHECK and c.status != Status.PASS]
    for model in (check.model for check in checks):
        rows = [
            [Text(str(cell or "")) for cell in list(vars(pair).values())[1:]]
            for pair in record.to_label
            if pair.model == model
        ]
        header = ["query", "item", "champion's rank", "challenger's rank"]
        title = f"Most worth labelling next, for {model}"
        tables.append(Table(title, header, "<<>>", rows[:MAX_DISPLAYED_PAIRS]))
    return tables


def _describe_method(record: Comparison) -> str:
    sentences = [f"Intervals: paired {record.method} bootstrap, by {record.unit}."]
    if "in blocks of" in record.unit:
        sentences.append("Neighbouring days are alike, so n of them make √n units: 10 take 91.")
    if record.flagged:
        sentences.append(f"Every model flags {record.flagged}.")
    if record.weight:
        subject = "Queries" if record.task == "ranking" else "Rows"
        sentences.append(f"{subject} are weighted by {record.weight}.")
    for column, shares in record.mix.items():
        mix = ", ".join(f"{value} {100 * share:.3g}%" for value, share in shares.items())
        sentences.append(f"Reweighted to a {column} mix of {mix}.")
    sentences += [
        f"{model.model} also answered {model.outside:,} outside the holdout, which are not scored."
        for model in record.coverage
        if model.outside
    ]
    if record.window:
        reuse = describe_window_reuse(record.window)
        sentences.append(f"Before this, the window {record.window.name} had judged {reuse}.")
    return " ".join(sentences)
