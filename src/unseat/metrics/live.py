"""The metrics of an A/B test, and the parsing of their formulas."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Literal

from unseat.errors import InputError, quote_value

type Term = tuple[str, ...]  # signals or columns, to be added up for each user
type Direction = Literal["higher", "lower"]  # which values of a metric are better

MAX_NAME_LENGTH = 200
WORD_PATTERN = r"[^=/+(),]+"
TERM_PATTERN = rf"{WORD_PATTERN}(?:\+{WORD_PATTERN})*"
CALL_PATTERN = re.compile(
    rf"(any|mean|over|p\d\d?(?:\.\d+)?)\(({WORD_PATTERN})(?:, *(-?\d+(?:\.\d+)?) *)?\)",
    re.IGNORECASE,
)
RATIO_PATTERN = re.compile(rf"({TERM_PATTERN})(?:/({TERM_PATTERN}))?")
RETENTION_PATTERN = re.compile(r"retention_?(\d{1,4})", re.IGNORECASE)
# Whole names, in any letter case. docs/split.md lists them.
HIGHER_IS_BETTER = frozenset({
    "ctr", "completion_rate", "return_rate", "view", "views", "click", "clicks", "complete",
    "purchase", "purchases", "conversion", "conversions", "converted", "revenue",
})  # fmt: skip
LOWER_IS_BETTER = frozenset(
    {"latency", "latency_ms", "error", "errors", "timeout", "timeouts", "crash", "crashes"}
)
# A ratio has its numerator's direction only over one of these: `view/click` has none.
EXPOSURE_COUNTS = frozenset(
    {"view", "views", "impression", "impressions", "request", "requests", "session", "sessions"}
)


@dataclass(frozen=True)
class LiveMetric:
    """The definition of a per-user metric."""

    name: str
    kind: Literal["total", "ratio", "any", "mean", "over", "quantile", "returned"]
    numerator: Term = ()
    denominator: Term = ()
    parameter: float = 0  # the threshold of `over`, or the probability of a quantile
    direction: Direction | None = None  # None if it is neither known nor configured
    built_in: bool = False  # its signals may be absent from the log

    @property
    def retention_day(self) -> int | None:
        """The N of `retention_N`."""
        is_single_total = self.kind == "total" and len(self.numerator) == 1
        match = is_single_total and RETENTION_PATTERN.fullmatch(self.numerator[0])
        return int(match[1]) if match else None


def build_standard_metrics(clicks: Term, completions: Term) -> dict[str, LiveMetric]:
    """Return `ctr`, `completion_rate` and `return_rate`."""
    return {
        "ctr": LiveMetric("ctr", "ratio", clicks, ("view",), direction="higher", built_in=True),
        "completion_rate": LiveMetric(
            "completion_rate", "ratio", completions, ("view",), direction="higher", built_in=True
        ),
        "return_rate": LiveMetric("return_rate", "returned", direction="higher"),
    }


def get_direction(name: str) -> Direction | None:
    """Return the direction of a built-in metric, a listed name or a formula of listed names.

    Names match whole: `latency_ms` and `p95(latency_ms)` are "lower", and `read_latency_ms` is
    None.
    """
    metric = _parse_metric(name, {}) if len(name) <= MAX_NAME_LENGTH else None
    return metric.direction if metric else None


def parse_live_metrics(
    specifications: Iterable[str], known: Mapping[str, LiveMetric]
) -> dict[str, LiveMetric]:
    """Return the metrics by name, in order. One error reports all invalid specifications."""
    metrics: dict[str, LiveMetric] = {}
    errors = []
    for text in specifications:
        is_parsable = isinstance(text, str) and len(text) <= MAX_NAME_LENGTH
        metric = _parse_metric(text, {**known, **metrics}) if is_parsable else None
        if metric is None:
            errors.append(
                f"Metric {quote_value(text)}: write a column or signal, a ratio such as "
                "ctr=click/view, any(signal), mean(column), p95(column) or over(column,200). "
                "Rename a column whose name contains any of = / + ( ) ,"
            )
        elif metrics.setdefault(metric.name, metric) != metric:
            errors.append(f"Two metrics are named {quote_value(metric.name)}. Rename one.")
    if errors:
        raise InputError("\n".join(errors))
    return metrics


def _parse_metric(text: str, known: Mapping[str, LiveMetric]) -> LiveMetric | None:
    name, _, formula = (piece.strip() for piece in text.rpartition("="))
    metric = known.get(formula) or known.get(formula.lower()) or _parse_formula(formula)
    if metric is None or name in ("", formula):
        return metric
    direction = _merge_directions(_get_listed_direction(name), metric.direction)
    return replace(metric, name=name, direction=direction)


def _parse_formula(formula: str) -> LiveMetric | None:
    if call := CALL_PATTERN.fullmatch(formula):
        function, term = call[1].lower(), (call[2].strip(),)
        if (function == "over") != (call[3] is not None) or function.strip("p0.") == "":
            return None
        direction = _get_listed_direction(term[0])
        if function == "over":
            direction = _merge_directions("lower", direction)
            return LiveMetric(formula, "over", term, parameter=float(call[3]), direction=direction)
        if function in ("any", "mean"):
            return LiveMetric(
                formula, "any" if function == "any" else "mean", term, direction=direction
            )
        probability = float(function[1:]) / 100
        return LiveMetric(formula, "quantile", term, parameter=probability, direction=direction)
    if not (ratio := RATIO_PATTERN.fullmatch(formula)):
        return None
    numerator, denominator = (
        tuple(word.strip() for word in side.split("+")) if side else () for side in ratio.groups()
    )
    directions = set(map(_get_listed_direction, numerator))
    is_known = len(directions) == 1 and {word.lower() for word in denominator} <= EXPOSURE_COUNTS
    direction = directions.pop() if is_known else None
    if denominator:
        return LiveMetric(formula, "ratio", numerator, denominator, direction=direction)
    return LiveMetric(formula, "total", numerator, direction=direction)


def _get_listed_direction(name: str) -> Direction | None:
    if name.lower() in HIGHER_IS_BETTER or RETENTION_PATTERN.fullmatch(name):
        return "higher"
    return "lower" if name.lower() in LOWER_IS_BETTER else None


def _merge_directions(first: Direction | None, second: Direction | None) -> Direction | None:
    """Return the direction that either gives, or None if they conflict."""
    return None if first and second and first != second else first or second
