"""Formatting numbers and times for messages."""

import math
from datetime import datetime, time
from typing import Any


def format_number(value: float) -> str:
    """Format `value` with three decimals, or with two significant digits if it is below 0.01."""
    if not math.isfinite(value):
        return "unknown" if math.isnan(value) else str(value)
    is_small = 0 < abs(value) < 0.01
    return f"{value:,.{min(1 - math.floor(math.log10(abs(value))), 9) if is_small else 3}f}"


def format_amount(value: float) -> str:
    """Format a duration, rate or price to three significant digits, keeping all integer digits."""
    if not math.isfinite(value) or not value:
        return "0" if value == 0 else format_number(value)
    decimals = min(max(2 - math.floor(math.log10(abs(value))), 0), 9)
    text = f"{value:,.{decimals}f}"
    return text.rstrip("0").rstrip(".") if decimals else text


def format_timestamp(value: Any) -> str:
    """Format a date or a UTC datetime. A time of midnight is omitted."""
    if isinstance(value, datetime) and value.time() != time():
        return f"{value:%Y-%m-%d %H:%M:%S}"
    return f"{value:%Y-%m-%d}"
