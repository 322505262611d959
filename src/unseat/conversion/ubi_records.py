"""Flatten User Behavior Insights (UBI) queries and events to typed columns."""

from collections.abc import Mapping

import polars as pl

from unseat.tables.cells import ID_NULLS
from unseat.tables.times import TIME_TYPE, VALID_TIME_RANGE

HIT_FIELDS = ("query_response_hit_ids", "query_response_object_ids")
ID_FIELDS = ("query_id", "user_id", "client_id", "session_id")
TEXT_FIELDS = (*ID_FIELDS, "application", "action_name", "user_query", "query")
TIME_FIELDS = ("timestamp", "@timestamp")
TIME_FORMATS = ("%Y-%m-%dT%H:%M:%S%.f%#z", "%Y-%m-%dT%H:%M:%S%.f")
MAX_EPOCH_SECONDS = 10**11  # a greater number is in milliseconds


def build_schema(attributes: Mapping[str, str]) -> pl.Struct:
    """Return the fields to decode, including the values of `attributes`. Scalars are text."""
    custom_fields = dict.fromkeys([*attributes.values(), "session_id"], pl.String)
    event_fields = {
        "object": pl.Struct({"object_id": pl.String}),
        "position": pl.Struct({"ordinal": pl.String}),
    }
    return pl.Struct(
        {
            **dict.fromkeys((*TEXT_FIELDS, *TIME_FIELDS), pl.String),
            **dict.fromkeys(HIT_FIELDS, pl.List(pl.String)),
            "query_attributes": pl.Struct(custom_fields),
            "event_attributes": pl.Struct({**custom_fields, **event_fields}),
        }
    )


def flatten_records(documents: pl.DataFrame, attributes: Mapping[str, str]) -> pl.DataFrame:
    """Return a row per document. `attributes` maps output columns to custom fields."""
    event = pl.col("event_attributes").struct
    # The search request's `from` is the number of hits on earlier pages.
    paged_body = pl.when(pl.col("query").str.contains('"from"', literal=True)).then("query")
    ordinal = event["position"].struct["ordinal"].cast(pl.Float64, strict=False)
    is_valid_ordinal = ordinal.is_between(0, 1e6) & (ordinal == ordinal.floor())
    return documents.select(
        request_id=_parse_id(pl.col("query_id")),
        user_id=_parse_id(pl.col("user_id")),
        client_id=_parse_id(pl.col("client_id")),
        session_id=_parse_id(pl.coalesce("session_id", _get_attribute("session_id"))),
        timestamp=_parse_timestamp(pl.coalesce(TIME_FIELDS)),
        query=_strip_text(pl.col("user_query")),
        signal=_strip_text(pl.col("action_name")).str.to_lowercase(),
        item_id=_strip_text(event["object"].struct["object_id"]),
        ordinal=pl.when(is_valid_ordinal).then(ordinal).cast(pl.Int64),
        hits=pl.coalesce(pl.when(pl.col(name).list.len() > 0).then(name) for name in HIT_FIELDS),
        offset=paged_body.str.json_path_match("$.from")
        .cast(pl.Int64, strict=False)
        .fill_null(0)
        .clip(0),
        application=_strip_text(pl.col("application")),
        **{column: _get_attribute(field) for column, field in attributes.items()},
    )


def resolve_users(records: pl.DataFrame) -> pl.DataFrame:
    """Fill each missing `user_id`, so that one user's queries and events have the same id."""
    user = pl.col("user_id")
    records = _fill_users(_fill_users(records, "client_id"), "request_id")
    # A client id stays unchanged, for hash assignment, unless it equals another person's user id.
    client = pl.col("client_id")
    is_collision = client.is_in(user.drop_nulls().unique().implode())
    client = pl.when(is_collision).then("client:" + client).otherwise(client)
    records = _fill_users(records.with_columns(user.fill_null(client)), "request_id")
    return records.with_columns(user.fill_null("session:" + pl.col("session_id")))


def _fill_users(records: pl.DataFrame, key: str) -> pl.DataFrame:
    """Fill a null `user_id` if the records with the same `key` have exactly one."""
    if not records["user_id"].has_nulls():
        return records
    known_users = records.select(key, sole_user="user_id").drop_nulls().unique()
    records = records.join(known_users.unique(key, keep="none"), key, "left", maintain_order="left")
    return records.with_columns(pl.coalesce("user_id", "sole_user")).drop("sole_user")


def _get_attribute(field: str) -> pl.Expr:
    parents = ("event_attributes", "query_attributes")
    return pl.coalesce(_strip_text(pl.col(parent).struct[field]) for parent in parents)


def _strip_text(text: pl.Expr) -> pl.Expr:
    stripped = text.str.strip_chars()
    return pl.when(stripped != "").then(stripped)


def _parse_id(text: pl.Expr) -> pl.Expr:
    return pl.when(~text.is_in(ID_NULLS)).then(_strip_text(text))


def _parse_timestamp(text: pl.Expr) -> pl.Expr:
    """Parse ISO 8601 or epoch times, which one export may mix. Any other value is null."""
    number = text.cast(pl.Float64, strict=False)
    microseconds = number * pl.when(number < MAX_EPOCH_SECONDS).then(1e6).otherwise(1e3)
    iso_text = text.str.replace(" ", "T", literal=True)
    timestamp = pl.coalesce(
        microseconds.round().cast(pl.Int64, strict=False).cast(TIME_TYPE),
        *(iso_text.str.strptime(TIME_TYPE, pattern, strict=False) for pattern in TIME_FORMATS),
    )
    return pl.when(timestamp.is_between(*VALID_TIME_RANGE, closed="left")).then(timestamp)
