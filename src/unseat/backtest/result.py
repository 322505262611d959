"""The record of `replay`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING, override

from unseat.backtest.time_range import TimeRange
from unseat.results.checks import Check
from unseat.results.metric_results import PairedComparison
from unseat.windows.result import WindowSummary
lazy from unseat.backtest.report import build_replay_page
lazy from unseat.render.page import Page

if TYPE_CHECKING:
    import polars as pl


@dataclass(frozen=True)
class Suggester:
    """A model's response counts in a replay, and its leakage checks."""

    model: str
    kind: str
    trained_through: datetime | None
    requests: int
    answered: float  # the share of prefixes for which it had a suggestion
    suggestions: int
    struck: int
    struck_share: float
    claims: tuple[Check, Check, Check]  # held out, no future items, no future evidence


@dataclass(frozen=True, repr=False)
class Replay(PairedComparison):
    """The result of `replay`.

    Attributes:
        window: The window's summary before this replay, or None for a time range.
        time_range: The range that was replayed, or None for a window.
        sessions: The number of sessions replayed.
        prefixes: The number of prefixes or interactions replayed.
        signals: The signals that counted as interactions.
        models: Each model's response counts and leakage checks, champion first.
        blind_spots: The limitations of a replay.

    Example:
        unseat.replay("popular", "trending", window="main").per_session()
    """

    window: WindowSummary | None
    sessions: int
    prefixes: int
    signals: tuple[str, ...]
    models: tuple[Suggester, ...]
    blind_spots: tuple[str, ...]
    _per_session: Callable[[], pl.DataFrame] = field(compare=False)
    time_range: TimeRange | None = None

    def per_session(self) -> pl.DataFrame:
        """Return a row per challenger, metric and session, with both values and the gap."""
        return self._per_session()

    @override
    def build_page(self) -> Page:
        return build_replay_page(self)
