"""The results that several analyses share: paired results, and lifts between two arms."""

from dataclasses import dataclass

from unseat.results.core import ComparisonResult, Result


@dataclass(frozen=True)
class MetricLift(Result):
    """A result between two arms of an A/B test, with the relative lift.

    Attributes:
        lift: `gap` divided by the champion's absolute value.
        lift_low: The lower confidence bound of `lift`.
        lift_high: The upper confidence bound of `lift`.
        spread: The champion's standard deviation per user, for `plan`.
    """

    lift: float
    lift_low: float
    lift_high: float
    spread: float


@dataclass(frozen=True)
class PairedResult(Result):
    """A result, with the queries or sessions on which the challenger won, tied and lost."""

    wins: int | None  # None for a metric that is not a mean
    ties: int | None
    losses: int | None
    p_value: float | None  # of the two-sided paired t-test against a gap of 0


@dataclass(frozen=True)
class QueryDelta:
    """A query with one of a challenger's largest losses or gains on the decision metric."""

    model: str
    query_id: str
    query: str | None
    champion: float
    challenger: float
    gap: float


@dataclass(frozen=True, repr=False)
class PairedComparison(ComparisonResult):
    """A comparison in which every model was evaluated on the same queries or sessions."""

    results: tuple[PairedResult, ...]
    unit: str
    method: str
    largest_losses: tuple[QueryDelta, ...]
    largest_gains: tuple[QueryDelta, ...]
