"""The sections that the reports of `compare` and `replay` share."""

from collections.abc import Sequence

from unseat.inference.report import build_check_table, build_result_summary, build_result_tables
from unseat.render.page import Page, Table, Text
from unseat.results import PairedComparison, PairedResult, QueryDelta, Result

NOUNS = {
    "query_id": ("query", "queries"),
    "user_id": ("user", "users"),
    "session_id": ("session", "sessions"),
    "row": ("row", "rows"),
}
MAX_QUERY_LENGTH = 60


def build_paired_page(
    record: PairedComparison, row_count: int, row: str, delta_noun: str = "query"
) -> Page:
    """Return each challenger's summary, then the tables. `row` is the key of the row's noun."""
    page: list[Text | Table] = []
    for result in record.decisions:
        page += _build_paired_summary(record, result, row_count, row)
    page += build_result_tables(record.results, record.champion)
    for result in record.decisions:
        deltas = (*record.largest_losses, *record.largest_gains)
        if model_deltas := [delta for delta in deltas if delta.model == result.model]:
            page.append(_build_delta_table(result, model_deltas, delta_noun))
    return [*page, build_check_table(record.checks)]


def _build_paired_summary(
    record: PairedComparison, result: PairedResult, row_count: int, row: str
) -> list[Text]:
    unit_nouns = NOUNS.get(
        record.unit, ("block", "blocks") if "in blocks of" in record.unit else ("unit", "units")
    )
    sample_text = f"{row_count:,} {NOUNS[row][row_count != 1]}"
    if record.unit != row:
        sample_text += f" from {result.units:,} {unit_nouns[result.units != 1]}"
    detail = "Lower is better. " if result.lower_is_better else ""
    if result.wins is not None:
        detail += (
            f"It won on {result.wins:,}, tied on {result.ties:,} and lost on {result.losses:,}."
        )
    return build_result_summary(record, result, sample_text, detail.strip(), unit_nouns[1])


def _build_delta_table(result: Result, deltas: Sequence[QueryDelta], noun: str) -> Table:
    rows = []
    for delta in sorted(deltas, key=lambda delta: delta.gap):
        name = delta.query_id
        if delta.query not in (None, name):
            name = f"{name}: {delta.query}"
        if len(name) > MAX_QUERY_LENGTH:
            name = name[: MAX_QUERY_LENGTH - 1] + "…"
        gap = Text(f"{delta.gap:+.3f}", "good" if delta.gap > 0 else "bad")
        scores = (Text(f"{score:.3f}") for score in (delta.champion, delta.challenger))
        rows.append([Text(name), *scores, gap])
    title = f"Largest losses and gains of {result.model} on {result.metric}"
    return Table(title, [noun, "champion", "challenger", "gap"], "<>>>", rows)
