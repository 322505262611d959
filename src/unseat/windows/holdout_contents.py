"""The tables and ledger metadata of a window of labels."""

from collections.abc import Mapping
from functools import partial

import polars as pl

from unseat.datasets.holdout import read_holdout
from unseat.datasets.lists import ITEM, LABEL, has_click_labels, read_label_chunks
from unseat.datasets.log import Log, require_log_column
from unseat.datasets.query_attributes import QUERY_FIELD, TEXT, QueryOverlap, require_unique_ids
from unseat.errors import InputError, quote_values
from unseat.execution import Frames
from unseat.parameters import Parameter
from unseat.tables import cells
from unseat.tables.batches import QUERY
from unseat.tables.table import Field, Table
from unseat.windows.contents import MAX_EXAMPLE_VALUES, WindowContents
from unseat.windows.events import HoldoutMetadata
from unseat.windows.state import LABELS, QUERIES
from unseat.workspace.frozen import SnapshotStore, TableManifest

NO_ITEM = "(none)"  # the item of a query with an empty list, or of a predictor's example

# For each --where column: the remaining query count, and example values.
type SegmentMatches = dict[str, tuple[int, set[str]]]


def freeze_holdout(
    labels: Table, queries: Table | None, where: Mapping[str, str], snapshots: SnapshotStore
) -> WindowContents:
    """Freeze a judged holdout, with every plain column of its tables."""
    extra_fields = _build_extra_fields(
        labels, (QUERY, ITEM, "items", LABEL if labels.has_column(LABEL) else "score")
    )
    if labels.has_column(ITEM) or labels.has_column("items") or not labels.has_column(LABEL):
        streams = {LABELS: read_label_chunks(labels, extra_fields)}
    else:  # one label per example, for a predictor
        label_fields = {**QUERY_FIELD, LABEL: Field(LABEL, cells.parse_finite_numbers)}
        streams = {LABELS: labels.read_chunks(label_fields | extra_fields)}
    if queries:
        streams[QUERIES] = queries.read_chunks(
            {**QUERY_FIELD, **_build_extra_fields(queries, (QUERY,))}
        )
    shards = labels.engine.shuffle(
        QUERY, {name: chunks.to_shards() for name, chunks in streams.items()}
    )
    tables, size, overlap, segment_matches = shards.aggregate(
        partial(_freeze_shard, labels, where, snapshots)
    )
    for name, (query_count, values) in segment_matches.items():
        if not query_count:
            raise InputError(
                t"{Parameter('where', {name: where[name]})} matches no query; the column has "
                t"{quote_values(sorted(values), 8)}."
            )
    if overlap and queries:
        overlap.require_overlap(queries)
    has_clicks = has_click_labels(labels) or None
    metadata = HoldoutMetadata(where=dict(where), size=size, has_clicks=has_clicks)
    return WindowContents(tables, metadata)


def _freeze_shard(
    labels: Table, where: Mapping[str, str], snapshots: SnapshotStore, shard: Frames
) -> tuple[dict[str, TableManifest], int, QueryOverlap | None, SegmentMatches]:
    rows = shard[LABELS]
    if ITEM in rows:
        ids = read_holdout([rows], labels, {}).query_attributes  # validates as `compare` does
    else:
        rows = require_unique_ids(rows, labels).with_columns(pl.lit(None, pl.String).alias(ITEM))
        ids = rows.select(QUERY)
    rows = rows.with_columns(pl.col(ITEM).fill_null(NO_ITEM))
    tables = {
        n: t.select(c for c in t if "\0" not in c.name) for n, t in {**shard, LABELS: rows}.items()
    }
    segment_matches = {}
    for name, value in where.items():
        logs = [Log("the holdout", tables[key]) for key in (QUERIES, LABELS) if key in tables]
        source_log = next((log for log in logs if log.resolve_column(name)), logs[0])
        column_name = require_log_column(source_log, name, Parameter("where"))
        column = source_log.rows[column_name].cast(pl.String)
        ids = ids.join(source_log.rows.filter(column == value), on=QUERY, how="semi")
        examples = set(column.drop_nulls().unique().bottom_k(MAX_EXAMPLE_VALUES))
        segment_matches[name] = ids.height, examples
    overlap = (
        QueryOverlap.from_ids(ids[QUERY], tables[QUERIES][QUERY]) if QUERIES in tables else None
    )
    written = {}
    for name, table in tables.items():
        rows = table.join(ids, QUERY, "semi").unique()
        written[name] = snapshots.write(name, rows.sort(QUERY, *sorted({*rows.columns} - {QUERY})))
    return written, ids.height, overlap, segment_matches


def _build_extra_fields(table: Table, used_roles: tuple[str, ...]) -> dict[str, Field]:
    """Return text fields for the remaining columns, keyed by role where they have one."""
    roles = {table.resolve_column(role): role for role in (TEXT, "user_id", "session_id", "rater")}
    used_columns = {*map(table.resolve_column, used_roles), QUERY, ITEM, LABEL}
    used_columns -= {table.resolve_column(TEXT)} - {QUERY}  # the id may also be the text
    extra_columns = (column for column in table.list_scalar_columns() if column not in used_columns)
    return {roles.get(c, c): Field(c, cells.cast_scalars_to_text) for c in extra_columns}
