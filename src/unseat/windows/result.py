"""The records of `window`."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, override

lazy import polars as pl

from unseat.results.checks import Status
from unseat.results.core import Record, format_slice
lazy from unseat.render.page import Page
lazy from unseat.windows.report import (
    build_audit_page,
    build_exclusion_page,
    build_label_addition_page,
    build_windows_page,
)


@dataclass(frozen=True)
class WindowSummary:
    """A frozen window's configuration, age, usage and drift."""

    name: str
    kind: str
    log: str | None  # queries or interactions
    state: str  # live, expiring, expired or retired
    fingerprint: str
    size: int  # sessions that submitted a query, or judged queries
    abandoned: int
    start: datetime | None
    end: datetime | None
    where: dict[str, str]
    sample: float | None
    reserve: float | None
    reason: str
    margin: float
    cut_at: datetime
    age_days: int
    expires: datetime
    override: bool
    follows_rejection: bool
    challengers: int
    false_pass_chance: float
    drift: dict[str, Any] | None
    session_gap_seconds: float | None = None  # None if its log was not sessionized
    sample_by: str | None = None  # as it was passed


@dataclass(frozen=True, repr=False)
class Windows(Record):
    """A workspace's windows, oldest first; or those of one name, with the last's evaluations."""

    shown: str | None
    windows: tuple[WindowSummary, ...]
    reserve: tuple[dict[str, Any], ...]
    judgements: tuple[dict[str, Any], ...]
    label_additions: tuple[dict[str, Any], ...] = ()

    def to_frame(self) -> pl.DataFrame:
        """Return a row per window."""
        rows = [{**vars(w), "where": format_slice(w.where)} for w in self.windows]
        return pl.DataFrame(rows).drop("drift", strict=False)

    @override
    def build_page(self) -> Page:
        return build_windows_page(self)


@dataclass(frozen=True, repr=False)
class Audit(Record):
    """The result of `window audit`."""

    file: str
    status: Status
    leaked: int

    @override
    def build_page(self) -> Page:
        return build_audit_page(self)


@dataclass(frozen=True, repr=False)
class Exclusion(Record):
    """The result of `window exclude`."""

    out: str
    rows_kept: int
    rows_dropped: int
    removed: dict[str, int]

    @override
    def build_page(self) -> Page:
        return build_exclusion_page(self)


@dataclass(frozen=True, repr=False)
class LabelAddition(Record):
    """The result of `window add-labels`. Each count is of rows of the input."""

    window: str
    fingerprint: str
    added: int
    identical: int  # to a label of the window, or to an earlier row
    empty: int
    other_queries: int

    @override
    def build_page(self) -> Page:
        return build_label_addition_page(self)
