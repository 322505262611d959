"""The result types of `compare`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, override

from unseat.results.metric_results import PairedComparison
from unseat.windows.result import WindowSummary
lazy from unseat.comparison.report import build_comparison_page
lazy from unseat.render.page import Page

if TYPE_CHECKING:
    import polars as pl


@dataclass(frozen=True)
class Coverage:
    """A model's counts of answered holdout queries, and its list depths."""

    model: str
    answered: int
    unanswered: int
    outside: int  # answered queries that are not in the holdout
    min_depth: int
    median_depth: float
    max_depth: int


@dataclass(frozen=True)
class UnjudgedItem:
    """A result without a label, whose ranks differ between the models."""

    model: str
    query_id: str
    item_id: str
    champion_rank: int | None  # None if it is not among that model's top results
    challenger_rank: int | None


@dataclass(frozen=True)
class ClickEvidence:
    """The reliability of a challenger's estimate from a click log."""

    model: str
    effective_sample_size: float
    never_shown: float  # the share of its top results
    holds_from: float  # the exponents between which the verdict is the same
    holds_to: float
    sweep: tuple[dict[str, Any], ...]


@dataclass(frozen=True, repr=False)
class Comparison(PairedComparison):
    """The result of `compare`.

    `results` has an estimate and verdict per challenger, metric and slice, and `checks` the
    validity checks. docs/compare.md describes every field.
    """

    task: str
    queries: int  # or rows
    weight: str | None
    mix: dict[str, dict[str, float]]
    coverage: tuple[Coverage, ...]
    _per_query: Callable[[], pl.DataFrame] = field(compare=False)
    window: WindowSummary | None = None
    flagged: str | None = None  # the threshold policy
    clicks: tuple[ClickEvidence, ...] = ()
    to_label: tuple[UnjudgedItem, ...] = ()

    def per_query(self) -> pl.DataFrame:
        """Return a row per challenger, metric and query, with both values and the gap."""
        return self._per_query()

    @override
    def build_page(self) -> Page:
        return build_comparison_page(self)
