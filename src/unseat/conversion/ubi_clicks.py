"""Build a click log from UBI searches and events, with positions from 1."""

from collections.abc import Sequence

import polars as pl

from unseat.conversion.result import RecordCounts, drop_rows

REQUEST = "request_id"
PAIR = (REQUEST, "item_id")


def build_click_log(
    searches: pl.DataFrame,
    events: pl.DataFrame,
    click_actions: Sequence[str],
    first_position: int | None,
) -> tuple[pl.DataFrame, dict[str, RecordCounts]]:
    """Return a row per shown item, and the counts of the stages `requests` and `clicks`."""
    has_hits = pl.col("hits").is_not_null()
    # Of the searches that share an id, only those with hits can have been clicked.
    is_candidate = has_hits | ~has_hits.any().over(REQUEST)
    requests = searches.with_columns(
        is_ambiguous=~is_candidate | (is_candidate.sum().over(REQUEST) > 1)
    )
    shown = _list_shown_items(requests.filter(~pl.col("is_ambiguous")), events, first_position)
    is_conflict = pl.struct(PAIR).is_duplicated() | pl.struct(REQUEST, "position").is_duplicated()
    has_null = pl.col("position").is_null() | pl.col("item_id").is_null()
    requests, request_counts = drop_rows(
        requests,
        {
            "no_query_id": pl.col(REQUEST).is_null(),
            "reused_query_id": pl.col("is_ambiguous"),
            "no_results": ~_has_request_in(shown),
            "unknown_positions": _has_request_in(shown.filter(has_null)),
            "conflicting_positions": _has_request_in(shown.filter(is_conflict)),
        },
    )
    shown = shown.filter(_has_request_in(requests))
    clicks, click_counts = drop_rows(
        events.filter(pl.col("signal").is_in(click_actions))
        .select(PAIR)
        .join(shown, PAIR, how="left"),
        {
            "unknown_request": ~_has_request_in(searches),
            "dropped_request": ~_has_request_in(requests),
            "item_not_shown": pl.col("position").is_null(),
            "repeated_click": ~pl.struct(PAIR).is_first_distinct(),
        },
    )
    shown = shown.join(clicks.select(*PAIR, click=1), PAIR, how="left", maintain_order="left")
    log = requests.drop("item_id", "hits").join(shown, REQUEST, maintain_order="left_right")
    log = log.with_columns(pl.col("click").fill_null(0))
    return log, {"requests": request_counts, "clicks": click_counts}


def _has_request_in(rows: pl.DataFrame) -> pl.Expr:
    return pl.col(REQUEST).is_in(rows[REQUEST].unique().implode()).fill_null(False)


def _list_shown_items(
    requests: pl.DataFrame, events: pl.DataFrame, first_position: int | None
) -> pl.DataFrame:
    """Return each request's hits, or else its impressions. An unknown position is null."""
    positions = pl.int_ranges(
        pl.col("offset") + 1, pl.col("offset") + 1 + pl.col("hits").list.len()
    )
    hits = (
        requests.drop_nulls("hits")
        .select(REQUEST, item_id="hits", position=positions)
        .explode("item_id", "position", empty_as_null=False)
    )
    impressions = events.filter(pl.col("signal") == "impression").select(
        *PAIR, "ordinal", pl.col("application").fill_null("")
    )
    unlisted = impressions.filter(_has_request_in(requests.filter(pl.col("hits").is_null())))
    if not unlisted.height:
        return hits
    ordinal = pl.col("ordinal")
    base = pl.coalesce(pl.when(ordinal.min().over(REQUEST) == 0).then(0), first_position, "base")
    unlisted = unlisted.join(_infer_ordinal_bases(impressions, hits), "application", how="left")
    unlisted = unlisted.select(*PAIR, position=ordinal - base + 1).unique()
    return pl.concat([hits, unlisted.sort(REQUEST, "position")])


def _infer_ordinal_bases(impressions: pl.DataFrame, hits: pl.DataFrame) -> pl.DataFrame:
    """Return the first ordinal, `base`, of each application whose evidence is unanimous.

    A minimum of 1 is not evidence: the impressions of the first result may be missing.
    """
    ordinal = pl.col("ordinal")
    base = pl.coalesce(ordinal - pl.col("position") + 1, pl.when(ordinal == 0).then(0))
    bases = impressions.join(hits, PAIR, how="left").select("application", base=base)
    unanimous = bases.drop_nulls().unique().unique("application", keep="none")
    return unanimous.filter(pl.col("base").is_between(0, 1))
