"""A ranking profile as a trainable model, for replay."""

import weakref

import numpy as np
import polars as pl

from unseat.datasets.log import ITEM, SIGNAL, TIME, USER
from unseat.errors import InputError, quote_values
from unseat.feed.cached_reader import CachedReader
from unseat.feed.loading import build_item_rows
from unseat.feed.profiles import RankingProfile
from unseat.feed.ranking import rank_items
from unseat.feed.scoring import Request
from unseat.feed.store import Store
from unseat.models.model import History, Model, RankedLists, RequestProgressCallback, TrainableModel
from unseat.tables.items import CREATED_AT

PROGRESS_INTERVAL = 200  # requests between reports of progress


def build_profile_model(
    profile: RankingProfile, length: int, logged: pl.DataFrame
) -> TrainableModel:
    """Serve `profile` from an in-memory feed, to which each fit appends the new history rows."""
    kinds = {"click", *(logged[SIGNAL].unique() if SIGNAL in logged else ())}
    if profile.kinds and not profile.kinds & kinds:
        raise InputError(
            f"The profile {profile.name} reads {quote_values(sorted(profile.kinds), 8)}, and the "
            "log has no such signal. Configure it with click, or with a signal that the log has."
        )
    store = Store(None)
    reader, loaded_row_count = CachedReader(store), 0

    def fit(history: History) -> Model:
        nonlocal loaded_row_count
        rows = history.rows[loaded_row_count:].with_columns(
            pl.col(TIME).dt.epoch("us"), is_interaction=history.query[loaded_row_count:] >= 0
        )
        # An interaction of a kind that the profile does not read is loaded as a click.
        kind = pl.col(SIGNAL) if SIGNAL in rows else pl.lit("click")
        kind = (
            pl.when(pl.col("is_interaction") & ~kind.is_in(profile.kinds))
            .then(pl.lit("click"))
            .otherwise(kind)
        )
        items = _extract_items(rows, history.catalogue, includes_catalogue=not loaded_row_count)
        with store.begin_write():
            store.add_items(build_item_rows(items))
            store.add_signals([rows.select(USER, ITEM, kind.alias(SIGNAL), TIME).rows()])
        loaded_row_count = history.rows.height
        return Model("fed", (USER, TIME), predict)

    def predict(requests: pl.DataFrame, on_progress: RequestProgressCallback) -> RankedLists:
        items: list[int | str] = []
        sizes = np.zeros(requests.height, np.int64)
        request_rows = requests.select(USER, pl.col(TIME).dt.epoch("us")).iter_rows()
        for index, (user, time) in enumerate(request_rows):
            items += (ranked_ids := rank_items(Request(reader, profile, user, time - 1), length))
            sizes[index] = len(ranked_ids)
            if index % PROGRESS_INTERVAL == 0:
                on_progress(index)
        return RankedLists.from_items(sizes, pl.Series(items, dtype=pl.String))

    weakref.finalize(fit, store.close)
    return TrainableModel(fit)


def _extract_items(
    rows: pl.DataFrame, catalogue: pl.DataFrame | None, *, includes_catalogue: bool
) -> pl.DataFrame:
    """Return the items of `rows`, dated by `catalogue` or else by their first interaction."""
    items = rows.group_by(ITEM).agg(pl.col(TIME).min().alias(CREATED_AT))
    if catalogue is not None:
        items = items.join(catalogue, ITEM, "full" if includes_catalogue else "left", coalesce=True)
        created = pl.coalesce(pl.col(TIME).dt.epoch("us"), CREATED_AT).alias(CREATED_AT)
        items = items.with_columns(created).drop_nulls(CREATED_AT)
    return items.with_columns(id=ITEM, is_integer=False)
