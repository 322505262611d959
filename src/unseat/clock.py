"""The current time, which a simulation can set."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime

_TIME_OVERRIDE: ContextVar[datetime | None] = ContextVar("time_override", default=None)


def now() -> datetime:
    """Return the time, to the second."""
    return _TIME_OVERRIDE.get() or datetime.now(UTC).replace(microsecond=0)


@contextmanager
def override_time(time: datetime) -> Iterator[None]:
    """Make `now` return `time` within the context, for simulations."""
    token = _TIME_OVERRIDE.set(time)
    try:
        yield
    finally:
        _TIME_OVERRIDE.reset(token)
