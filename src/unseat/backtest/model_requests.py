"""Replay of one model over a window in time order, sending each distinct request once."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from unseat.backtest.future_filter import Lookups, Responses, find_hits
from unseat.backtest.keystrokes import Keystrokes
from unseat.datasets.log import SEARCHES, START, TIME, LogSchema
from unseat.execution import Progress
from unseat.models.model import PREFIX_ID, History, Lexicon, Model, RankedLists, TrainableModel
from unseat.tables.distinct import Int64Array, expand_ranges, factorize_rows, lookup_codes
from unseat.tables.queries import MAX_QUERY_CHARACTERS, parse_query_cells

LIMIT = "limit"
TIMED_SEARCH_BATCH_SIZE = 20_000  # for models that read the time, whose requests never repeat


@dataclass(frozen=True)
class ReplayContext:
    """The inputs that all models share in one time partition."""

    schema: LogSchema
    keystrokes: Keystrokes
    lexicon: Lexicon
    time: Int64Array  # of each search, as a time index (see `future_filter`)
    first_seen_at: Int64Array  # the time index of each query in the lexicon
    context: Mapping[str, str]  # the log column for each extra request field
    limit: int
    history: History | None  # complete; truncated at each refresh
    window_start: datetime
    refresh: timedelta
    progress: Progress


class ResponseCounts(NamedTuple):
    """Statistics of a model's responses, which are summed over time partitions."""

    request_count: int
    suggestion_count: int
    filtered_count: int
    answered_count: int  # keystrokes
    depths: dict[int, int]  # how many prefixes have a longest list of each length, from 1
    known_indexes: list[Int64Array]  # of the logged queries or items that it suggested
    unknown: list[pl.Series]  # its other suggestions
    hit_targets: list[Int64Array]  # for each interaction whose item it listed, that item's index


@dataclass(frozen=True)
class ModelHits:
    """One model's hits in a time partition. `future_filter` defines variants."""

    search_variant: Int64Array
    variant: Int64Array
    keystroke: Int64Array
    rank: Int64Array
    original_rank: Int64Array
    list_sizes: Int64Array  # for each prefix, the length of its longest list
    counts: ResponseCounts


def replay_model(name: str, model: Model | TrainableModel, context: ReplayContext) -> ModelHits:
    """Query `model` for every keystroke, and find the submitted queries in its lists."""
    keystrokes = context.keystrokes
    parts: list[tuple[Int64Array, ...]] = []
    request_count = suggestion_count = filtered_count = variant_count = 0
    list_sizes = np.zeros(len(keystrokes.prefixes), np.int64)
    is_suggested = np.zeros(len(context.lexicon.queries), bool)
    unknown = pl.Series(dtype=pl.String)
    for fitted_model, searches in _iter_search_batches(model, context):
        lookups, keystroke, rows = _build_requests(fitted_model, searches, context)

        def on_progress(
            completed: int, offset: int = request_count, total: int = request_count + rows.height
        ) -> None:
            context.progress(
                f"{name} has answered {offset + completed:,} of {total:,} requests so far"
            )

        lists = fitted_model.predict(rows, on_progress)
        on_progress(rows.height)
        responses, new_texts = _encode_responses(lists, context)
        if lists.texts is not context.lexicon.queries:
            is_suggested[responses.item[responses.item < len(is_suggested)]] = True
            unknown = unknown.append(new_texts).unique()
        hits = find_hits(lookups, responses)
        variants = hits.search_variant + variant_count, hits.variant + variant_count
        parts.append((*variants, keystroke[hits.lookup], hits.rank, hits.original_rank))
        variant_count += int(hits.search_variant.max()) + 1
        request_count += rows.height
        suggestion_count += hits.suggestion_count
        filtered_count += hits.filtered_count
        np.maximum.at(list_sizes, rows[PREFIX_ID].to_numpy(), lists.sizes)
    search_variant, variant, keystroke, rank, original_rank = map(
        np.concatenate, zip(*parts, strict=True)
    )
    counts = ResponseCounts(
        request_count,
        suggestion_count,
        filtered_count,
        answered_count=int(keystrokes.search_counts[list_sizes[keystrokes.prefix] > 0].sum()),
        depths={size: int(n) for size, n in enumerate(np.bincount(list_sizes)) if size and n},
        known_indexes=[np.flatnonzero(is_suggested)],
        unknown=[unknown],
        hit_targets=[],
    )
    if context.schema is not SEARCHES and not isinstance(model, TrainableModel):
        counts.hit_targets.append(keystrokes.target[np.isin(search_variant, variant)])
    return ModelHits(search_variant, variant, keystroke, rank, original_rank, list_sizes, counts)


def _iter_search_batches(
    model: Model | TrainableModel, context: ReplayContext
) -> Iterator[tuple[Model, slice]]:
    """Yield each batch of searches, with the model as fitted at that time."""
    for fitted_model, first, end in (
        _iter_refitted_models(model, context)
        if isinstance(model, TrainableModel)
        else [(model, 0, len(context.time))]
    ):
        boundaries = [first]
        if TIME in fitted_model.fields:
            batch_starts = np.searchsorted(
                context.time, context.time[first:end:TIMED_SEARCH_BATCH_SIZE]
            )
            boundaries = sorted({first, *batch_starts[batch_starts > first].tolist()})
        for start, stop in pairwise([*boundaries, end]):
            yield fitted_model, slice(start, stop)


def _iter_refitted_models(
    model: TrainableModel, context: ReplayContext
) -> Iterator[tuple[Model, int, int]]:
    """Fit `model` at each refresh on the earlier history, unless no row was added."""
    history, keystrokes = context.history, context.keystrokes
    if history is None:
        raise TypeError("A trainable model requires `context.history`.")
    starts = keystrokes.sessions[START].dt.epoch("us").to_numpy()[keystrokes.session]
    step = context.refresh // timedelta(microseconds=1)
    refresh_times = starts - (starts - pl.Series([context.window_start]).dt.epoch("us")[0]) % step
    history_sizes = np.searchsorted(history.rows[TIME].dt.epoch("us").to_numpy(), refresh_times)
    refit_indexes = np.flatnonzero(np.diff(history_sizes, prepend=-1)).tolist()
    for first, end in pairwise([*refit_indexes, len(history_sizes)]):
        yield model.fit(history.head(int(history_sizes[first]))), first, end


def _build_requests(
    model: Model, searches: slice, context: ReplayContext
) -> tuple[Lookups, Int64Array, pl.DataFrame]:
    """Return the lookups of `searches`, each lookup's keystroke, and the distinct requests."""
    keystrokes = context.keystrokes
    case, session = keystrokes.case[searches], keystrokes.session[searches]
    columns = {
        field: keystrokes.sessions[column]
        for field, column in {TIME: START, **context.context}.items()
        if field in model.fields
    }
    if columns:
        context_code, _ = factorize_rows(*(column.gather(session) for column in columns.values()))
        group, group_first_rows = factorize_rows(context_code, case)
    else:
        # Cases are in order of query, which keeps every look-up below close to the one before.
        present = np.bincount(case, minlength=len(keystrokes.sizes)) > 0
        group = (np.cumsum(present) - 1)[case]
        group_first_rows = np.empty(int(present.sum()), np.int64)
        group_first_rows[group] = np.arange(len(group))
    group_case = case[group_first_rows]
    lookup_group, keystroke = expand_ranges(
        keystrokes.starts[group_case], keystrokes.sizes[group_case]
    )
    prefix = keystrokes.prefix.take(keystroke)
    request, request_first_rows = (
        factorize_rows(context_code[group_first_rows][lookup_group], prefix)
        if columns
        else factorize_rows(prefix)
    )

    rows = {
        field: column.gather(session[group_first_rows][lookup_group[request_first_rows]])
        for field, column in columns.items()
    }
    rows[PREFIX_ID] = pl.Series(prefix[request_first_rows])
    if context.schema.request_key in model.fields:
        rows[context.schema.request_key] = keystrokes.prefixes.gather(rows[PREFIX_ID])
    target = keystrokes.target[searches][group_first_rows][lookup_group]
    lookups = Lookups(group, context.time[searches], lookup_group, request, target)
    return lookups, keystroke, pl.DataFrame(rows).with_columns(pl.lit(context.limit).alias(LIMIT))


def _encode_responses(lists: RankedLists, context: ReplayContext) -> tuple[Responses, pl.Series]:
    """Encode suggestions by their normalized text, and look up each one's `first_seen_at`.

    Also return the suggestions that the log does not have.
    """
    known = context.lexicon.queries
    if lists.texts is known:
        responses = Responses(lists.sizes, lists.items, context.first_seen_at.take(lists.items))
        return responses, known.clear()
    texts = lists.texts
    if context.schema is SEARCHES:
        texts = parse_query_cells(texts.str.head(MAX_QUERY_CHARACTERS)).fill_null("")
    known_index = lookup_codes(texts, known)
    item_code = np.where(known_index >= 0, known_index, len(known) + factorize_rows(texts)[0])
    first_seen_at = np.where(known_index >= 0, context.first_seen_at[known_index], 0)
    is_listed = np.bincount(lists.items, minlength=len(texts)) > 0
    responses = Responses(lists.sizes, item_code.take(lists.items), first_seen_at.take(lists.items))
    return responses, texts.filter(is_listed & (known_index < 0))
