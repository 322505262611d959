"""What every analysis returns: estimates, checks and results, and their serialization."""

from unseat.results.catalogue import Effect
from unseat.results.checks import Check, Status, get_worst_status
from unseat.results.core import (
    SCHEMA_VERSION,
    ComparisonResult,
    Estimate,
    Record,
    Result,
    Slice,
    Verdict,
    check_gain_margin,
    format_slice,
    serialize,
)
from unseat.results.deserialization import deserialize
from unseat.results.metric_results import MetricLift, PairedComparison, PairedResult, QueryDelta

__all__ = [
    "SCHEMA_VERSION",
    "Check",
    "ComparisonResult",
    "Effect",
    "Estimate",
    "MetricLift",
    "PairedComparison",
    "PairedResult",
    "QueryDelta",
    "Record",
    "Result",
    "Slice",
    "Status",
    "Verdict",
    "check_gain_margin",
    "deserialize",
    "format_slice",
    "get_worst_status",
    "serialize",
]
