"""Adding labels to a judged holdout, without changing any that it has."""

from dataclasses import replace

import polars as pl

from unseat.datasets.lists import ITEM, LABEL, POSITION, RATER, has_click_labels
from unseat.errors import InputError, quote_value, quote_values
from unseat.tables.batches import QUERY
from unseat.tables.columns import find_column
from unseat.tables.part import ROW
from unseat.tables.table import Table
from unseat.windows.events import HoldoutMetadata, LabelsEvent
from unseat.windows.holdout_contents import NO_ITEM
from unseat.windows.label_files import PAIR, read_new_labels
from unseat.windows.result import LabelAddition
from unseat.windows.state import LABELS, Window, WindowState
from unseat.windows.summary import check_window_life, summarize_window
from unseat.workspace import frozen
from unseat.workspace.ledger import Ledger

PREVIOUS_LABEL = "previous_label"


def run_label_addition(ledger: Ledger, name: str, table: Table, reason: str) -> LabelAddition:
    """Add the new labels of `table` to the window `name`. If there are none, record nothing."""
    WindowState.from_ledger(ledger).get_live_window(name)  # the lock would create a workspace
    with ledger.hold_run_lock():  # a run of the gate sees one version of the labels
        window = WindowState.from_ledger(ledger).get_live_window(name)
        new_rows, result = _select_new_labels(window, table)
        if not new_rows.height:
            return result
        event = _write_labels(window, new_rows, reason)
        with ledger.begin_append() as (events, append):
            if WindowState.from_ledger(ledger, events).get_live_window(name).cut != window.cut:
                raise InputError(f"The window {quote_value(name)} was just recut. Run this again.")
            append("labels", event.to_body())
    return replace(result, fingerprint=event.fingerprint)


def _read_frozen_labels(window: Window, table: Table) -> pl.DataFrame:
    """Return the window's labels, or raise unless both it and `table` hold relevance judgments."""
    contents = window.definition.contents
    if not isinstance(contents, HoldoutMetadata):
        description = "logged sessions"
    elif contents.has_clicks:
        description = "clicks"
    elif ((rows := window.read_table(LABELS))[ITEM] == NO_ITEM).all():
        description = "one label per example"
    elif has_click_labels(table):
        raise InputError(f"{table.name} holds clicks. Pass a table of relevance judgments.")
    else:
        rater = find_column("rater", rows.columns, {}, window.name)
        return _average_raters(rows.select(*PAIR, LABEL, pl.col(rater or ITEM).alias(RATER)))
    raise InputError(
        f"The window {quote_value(window.name)} holds {description}, and labels can be added only "
        "to relevance judgments. Use unseat window recut."
    )


def _average_raters(rows: pl.DataFrame) -> pl.DataFrame:
    """Give every row its pair's mean label, in which each RATER counts once."""
    labels = pl.col(LABEL).filter(pl.col(RATER).is_first_distinct())
    return rows.with_columns(labels.sort().mean().over(PAIR)).drop(RATER)


def _select_new_labels(window: Window, table: Table) -> tuple[pl.DataFrame, LabelAddition]:
    """Return the rows of `table` to add, and the count of rows in each category."""
    frozen_rows = _read_frozen_labels(window, table)
    rows = read_new_labels(table, frozen_rows)
    labelled = rows.drop_nulls(LABEL)
    matched = labelled.join(frozen_rows, QUERY, "semi", maintain_order="left")
    if labelled.height and not matched.height:
        raise InputError(
            f"{table.name} has no query of the window {quote_value(window.name)}: it has "
            f"{quote_values(labelled[QUERY].unique(maintain_order=True), 3)}, and the window "
            f"{quote_values(frozen_rows[QUERY].unique(maintain_order=True), 3)}. Use the same ids."
        )
    previous = frozen_rows.unique(PAIR).rename({LABEL: PREVIOUS_LABEL})
    _reject_conflicts(table, matched, pl.col(LABEL).first().over(*PAIR, RATER), "an earlier row")
    matched = _average_raters(matched).join(previous, PAIR, "left", maintain_order="left")
    _reject_conflicts(table, matched, pl.col(PREVIOUS_LABEL), "the window")
    new_rows = matched.filter(pl.col(PREVIOUS_LABEL).is_null()).select(*PAIR, LABEL).unique(PAIR)
    return new_rows, LabelAddition(
        results=(),
        checks=(check_window_life(summarize_window(window)),),
        window=window.name,
        fingerprint=window.fingerprint,
        added=new_rows.height,
        identical=matched.height - new_rows.height,
        empty=rows.height - labelled.height,
        other_queries=labelled.height - matched.height,
    )


def _reject_conflicts(table: Table, rows: pl.DataFrame, expected: pl.Expr, source: str) -> None:
    conflicts = rows.with_columns(expected=expected).filter(pl.col(LABEL) != pl.col("expected"))
    for row in conflicts.head(1).iter_rows(named=True):
        raise InputError(
            f"{table.format_location(row[ROW])}: item {quote_value(row[ITEM])} is labelled "
            f"{row[LABEL]:g} for query {quote_value(row[QUERY])}, and {row['expected']:g} in "
            f"{source} (conflicting rows: {conflicts.height:,}). Nothing was added. Remove those "
            "rows: only unseat window recut changes a label."
        )


def _write_labels(window: Window, new_rows: pl.DataFrame, reason: str) -> LabelsEvent:
    """Write a new version of each file that has a query of `new_rows`. Old versions are kept."""
    snapshots, digests = window.snapshot_store, []
    for digest in window.get_digests(LABELS):
        rows = pl.read_parquet(snapshots.read_verified(LABELS, digest))
        additions = new_rows.join(_extract_query_attributes(rows), QUERY)
        if additions.height:
            rows = pl.concat([rows, additions], how="diagonal").sort(PAIR, maintain_order=True)
            digests += snapshots.write(LABELS, rows).digests
        else:
            digests.append(digest)
    return LabelsEvent(
        format=frozen.FORMAT,
        cut_id=window.cut.id,
        name=window.name,
        reason=reason,
        added=new_rows.height,
        fingerprint=frozen.extend_fingerprint(window.fingerprint, new_rows),
        digests=digests,
    )


def _extract_query_attributes(rows: pl.DataFrame) -> pl.DataFrame:
    """Return a row per query, with the columns that never vary within one, such as its user."""
    columns = [column for column in rows if column.name not in (*PAIR, LABEL, POSITION)]
    query_count = rows[QUERY].n_unique()
    constant = [c.name for c in columns if rows[QUERY, c.name].n_unique() == query_count]
    return rows[QUERY, *constant].unique()
