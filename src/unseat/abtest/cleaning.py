"""Row filters for an event log. Each takes a frame that holds all the rows of its users."""

from collections.abc import Collection

import polars as pl

from unseat.abtest.users import SIGNAL, TIME, USER
from unseat.tables import cells
from unseat.tables.queries import normalize_query_text
from unseat.tables.table import Field, Table

EVENT_ID = "event_id"
EVENT_ID_COLUMNS = ("$insert_id", "insert_id", "message_id", "event_id")  # in order of preference


def find_event_id_column(table: Table) -> str | None:
    """Return the column that identifies an event, if every part of `table` has one."""
    columns = (table.resolve_column(name) for name in EVENT_ID_COLUMNS)
    return next((column for column in columns if column in table.list_scalar_columns()), None)


def hash_event_ids(ids: pl.Series) -> pl.Series:
    """Return a 64-bit hash per id, and null for an empty one."""
    text = cells.cast_to_text(ids)
    return pl.select(pl.when(text != "").then(text.hash())).to_series()


def has_unique_event_ids(table: Table, column: str) -> bool:
    """Return whether users do not share ids, as they do a per-device counter or a type code."""
    fields = {USER: Field(USER, cells.cast_to_text), EVENT_ID: Field(column, hash_event_ids)}
    rows = table.read_chunks(fields).read_first_chunk().head(100_000).drop_nulls(EVENT_ID)
    shared_count = rows.filter(pl.col(USER).n_unique().over(EVENT_ID) > 1).height
    return shared_count <= 0.01 * rows.height


def drop_resent_events(events: pl.DataFrame, *, ids_are_unique: bool) -> pl.DataFrame:
    """Keep the earliest of the rows that agree in event id, user, signal, arm and values.

    Unless `ids_are_unique`, they must also agree in time.
    """
    if not ids_are_unique and TIME not in events:
        return events
    identity = pl.exclude(TIME) if ids_are_unique else pl.all()
    is_candidate = events.select(pl.struct(USER, EVENT_ID).hash()).to_series().is_duplicated()
    is_candidate &= events[EVENT_ID].is_not_null()
    if not is_candidate.any():
        return events
    candidates = events.filter(is_candidate)
    if TIME in events:
        candidates = candidates.sort(TIME)
    first_rows = candidates.filter(pl.struct(identity).is_first_distinct())
    return pl.concat([events.filter(~is_candidate), first_rows])


def drop_exact_repeats(
    events: pl.DataFrame, signals: Collection[str | None], read_signals: Collection[str]
) -> pl.DataFrame:
    """Keep one of each set of equal rows of `signals`. None stands for all but `read_signals`.

    The event id is ignored, since a warehouse may generate a new one at each load.
    """
    is_first = pl.struct(pl.exclude(EVENT_ID)).is_first_distinct()
    if SIGNAL not in events:
        return events.filter(is_first)
    spellings = [
        name
        for name in events[SIGNAL].fill_null("").unique()
        if (normalize_query_text(name) if normalize_query_text(name) in read_signals else None)
        in signals
    ]
    return events.filter(is_first | ~pl.col(SIGNAL).fill_null("").is_in(spellings))
