"""Validation of ids, times, kinds and tags, and conversion to their stored form."""

import json
import re
import time
from datetime import UTC, date, datetime, timedelta
from numbers import Integral
from typing import Any
from uuid import UUID

from unseat.errors import InputError, is_valid_name, quote_value
from unseat.options import ensure_list
from unseat.tables.cells import MAX_ID_BYTES
from unseat.tables.items import TAG_PATTERN
from unseat.tables.queries import normalize_query_text
from unseat.tables.times import parse_time_option

type Id = int | str | UUID
type Time = datetime | date | str | float | None

EPOCH, MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)
MAX_TAGS = 1_000


def normalize_id(parameter: str, value: Any) -> str:
    """Return an id as text, in which the integer 7 is `7`."""
    if type(value) in (str, int) or (
        isinstance(value, str | Integral | UUID) and not isinstance(value, bool)
    ):
        text = str(value)
        if text and len(text) <= MAX_ID_BYTES and (text.isascii() or _is_unicode(text)):
            return text
    raise InputError(
        f"{parameter} is {value!r:.60}. "
        f"It must be an integer, or a string of 1 to {MAX_ID_BYTES:,} characters."
    )


def _is_unicode(text: str) -> bool:
    return text.encode(errors="ignore").decode() == text


def normalize_kind(value: Any) -> str:
    """Validate a signal kind, and normalize it as an A/B test does."""
    if not is_valid_name(value):
        raise InputError(f"kind is {value!r:.60}. It must be a name, such as 'view' or 'click'.")
    return normalize_query_text(normalize_id("kind", value))


def serialize_tags(value: Any) -> str:
    """Return tags as a sorted JSON list. A string is split like a table's `tags` cell."""
    value = re.findall(TAG_PATTERN, value) if isinstance(value, str) else value
    values = [value] if isinstance(value, bytes) else ensure_list(value)
    tags = {normalize_id("A tag", tag) for tag in values}
    if len(tags) > MAX_TAGS:
        raise InputError(f"tags is {quote_value(value)}. The limit is {MAX_TAGS:,} tags per item.")
    return json.dumps(sorted(tags), ensure_ascii=False, separators=(",", ":"))


def to_epoch_micros(parameter: str, value: Time) -> int:
    """Return a time as microseconds since 1970. None is now, and one without a zone is UTC."""
    if value is None:
        return time.time_ns() // 1_000
    if type(value) is not datetime:
        if isinstance(value, int | float) and 1e8 < value < 1e11:  # avoids a call into Polars
            return round(value * 1_000_000)
        value = parse_time_option(parameter, value if value == value else "NaT")
    return ((value if value.tzinfo else value.replace(tzinfo=UTC)) - EPOCH) // MICROSECOND


def from_epoch_micros(microseconds: int) -> datetime:
    """Convert microseconds since 1970 to a UTC datetime."""
    return EPOCH + microseconds * MICROSECOND
