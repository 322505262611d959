"""The base classes of records and results, and their serialization."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from datetime import datetime, timedelta
from enum import StrEnum
from itertools import product
from typing import Any

lazy import polars as pl

from unseat.formatting import format_number
from unseat.results.catalogue import CATALOGUE, Effect
from unseat.results.checks import Check, Status
lazy from unseat.render.html import render_html
lazy from unseat.render.markdown import render_markdown
lazy from unseat.render.page import Page
lazy from unseat.render.terminal import render_text

SCHEMA_VERSION = 1

type Slice = tuple[str, str]  # a column and a value


class Verdict(StrEnum):
    """The conclusion from an interval on a gap. The first member that matches applies."""

    BETTER = "better"
    WORSE = "worse"
    BELOW_MARGIN = "below_margin"
    INCONCLUSIVE = "inconclusive"

    @property
    def status(self) -> Status:
        """The check status: `pass` for `better`, `inconclusive` for itself, otherwise `fail`."""
        if self == Verdict.INCONCLUSIVE:
            return Status.INCONCLUSIVE
        return Status.PASS if self == Verdict.BETTER else Status.FAIL


@dataclass(frozen=True)
class Estimate:
    """A value with an interval. Sums and products use interval arithmetic."""

    value: float
    low: float
    high: float

    @classmethod
    def from_constant(cls, value: float) -> Estimate:
        return cls(value, value, value)

    @classmethod
    def from_bounds(cls, value: float, low: float, high: float) -> Estimate:
        """Build an estimate in which a NaN bound is infinite."""
        low = -math.inf if math.isnan(low) else low
        high = math.inf if math.isnan(high) else high
        return cls(float(value), float(low), float(high))

    def __add__(self, other: Estimate) -> Estimate:
        return Estimate(self.value + other.value, self.low + other.low, self.high + other.high)

    def __sub__(self, other: Estimate) -> Estimate:
        return self + other * -1

    def __mul__(self, other: Estimate | float) -> Estimate:
        other = other if isinstance(other, Estimate) else Estimate.from_constant(other)
        # 0 times an infinite bound is 0, not NaN.
        bound_pairs = product((self.low, self.high), (other.low, other.high))
        products = [a * b if a and b else 0.0 for a, b in bound_pairs]
        return Estimate(self.value * other.value + 0.0, min(products), max(products))


@dataclass(frozen=True)
class Result:
    """One challenger against the champion, on one metric, overall or for one slice.

    Attributes:
        model: The challenger's name.
        metric: The metric's name.
        slice: The slice as {column: value}, or empty for the overall result.
        units: The number of independent units.
        champion: The champion's value.
        challenger: The challenger's value.
        gap: The challenger's value minus the champion's.
        low: The lower confidence bound of `gap`.
        high: The upper confidence bound of `gap`.
        verdict: The conclusion from the interval and the checks.
        blocked_by: The names of the checks that withheld the verdict.
        reason: Why the verdict is weaker than `gap` suggests, or None.
        level: The confidence level, after adjustment for multiple comparisons.
        margin: The gain that must be shown. A negative value tests non-inferiority.
        lower_is_better: Whether a negative `gap` is a gain.
        smallest_gap: The minimum detectable effect, or None.
        units_needed: The estimated unit count for a conclusive verdict, or None.

    Example:
        result = unseat.compare("bm25.run", "reranker.run", labels="qrels.txt").results[0]
        print(result.gap, result.low, result.high, result.verdict)
    """

    model: str
    metric: str
    slice: dict[str, str]
    units: int
    champion: float
    challenger: float
    gap: float
    low: float
    high: float
    verdict: Verdict
    blocked_by: tuple[str, ...]
    reason: str | None
    level: float
    margin: float
    lower_is_better: bool
    smallest_gap: float | None
    units_needed: int | None

    @property
    def has_negative_gain_interval(self) -> bool:
        """Whether the upper bound of the gain is below 0, even if the verdict was withheld."""
        return self.gain_interval[1] < 0

    @property
    def gain_interval(self) -> tuple[float, float]:
        """The interval in the direction in which higher is better."""
        return (0 - self.high, 0 - self.low) if self.lower_is_better else (self.low, self.high)

    @property
    def is_invalid(self) -> bool:
        """Whether a violated check blocks every verdict, which invalidates the interval."""
        return any(CATALOGUE[name].effect == Effect.BLOCKS_VERDICT for name in self.blocked_by)


@dataclass(frozen=True, repr=False)
class Record:
    """The base class of an analysis' output: results, checks and their renderings."""

    results: tuple[Result, ...]
    checks: tuple[Check, ...]

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `--json` prints."""
        return {"schema": SCHEMA_VERSION, **serialize(self)}

    def to_frame(self) -> pl.DataFrame:
        """Return a row per result, or else per check. `slice` is text such as `device=mobile`."""
        if not self.results:
            checks = [serialize(check) for check in self.checks]
            return pl.DataFrame([{k: v for k, v in c.items() if k != "values"} for c in checks])
        rows = [dict(vars(result)) for result in self.results]
        for row in rows:
            row["slice"] = format_slice(row["slice"]) or None
            row["blocked_by"] = ", ".join(row["blocked_by"]) or None
        text_dtypes = dict.fromkeys(("slice", "verdict", "blocked_by", "reason"), pl.String)
        numeric_dtypes = {"smallest_gap": pl.Float64, "units_needed": pl.Int64}
        return pl.DataFrame(rows, schema_overrides={**text_dtypes, **numeric_dtypes})

    def build_page(self) -> Page:
        """Return the record as text and tables, for any renderer."""
        raise NotImplementedError

    def build_full_page(self) -> Sequence[Any]:
        """Return the page for HTML, which may also hold sections and charts."""
        return self.build_page()

    def to_markdown(self) -> str:
        """Return the report as Markdown, for a pull request."""
        return render_markdown(self.build_page())

    def to_html(self) -> str:
        """Return the report as one self-contained HTML page."""
        return render_html(self.build_full_page(), is_document=True)

    def _repr_html_(self) -> str:
        return render_html(self.build_full_page(), is_document=False)

    def __repr__(self) -> str:
        return render_text(self.build_page())


@dataclass(frozen=True, repr=False)
class ComparisonResult(Record):
    """Challengers against a champion. `results[0]` is the first challenger on the first metric."""

    champion: str

    @property
    def verdict(self) -> Verdict:
        """The verdict of the first result."""
        return self.results[0].verdict

    @property
    def blocked_by(self) -> tuple[str, ...]:
        """The checks that withheld the verdict of the first result."""
        return self.results[0].blocked_by

    @property
    def decisions(self) -> tuple[Any, ...]:
        """Each challenger's overall result on the first metric."""
        return tuple(r for r in self.results if r.metric == self.results[0].metric and not r.slice)


def check_gain_margin(name: str, result: Result) -> Check:
    """Return the check `name`, whose status says whether `result` exceeds its margin."""
    status = result.verdict.status
    if result.margin < 0:
        verb = "rules out" if status == Status.PASS else "does not rule out"
        conclusion = f"{verb} a loss of more than {-result.margin:g}"
    else:
        verb = "shows" if status == Status.PASS else "does not show"
        conclusion = f"{verb} a gain of over {result.margin:g}"
    slice_text = f" for {format_slice(result.slice)}" if result.slice else ""
    reason = (
        f"{result.metric} moved by {format_number(result.gap)}{slice_text} "
        f"({format_number(result.low)} to {format_number(result.high)}), which {conclusion}."
    )
    values = {key: getattr(result, key) for key in ("gap", "low", "high", "margin")}
    return Check(
        name, status, f"{reason} {result.reason or ''}".strip(), result.model, values=values
    )


def format_slice(values: Mapping[str, str]) -> str:
    """Format a slice as `device=mobile`."""
    return ", ".join(f"{column}={value}" for column, value in values.items())


def serialize(value: Any) -> Any:
    """Convert `value` recursively to the types of strict JSON."""
    if is_dataclass(value):
        names = [f.name for f in fields(value) if f.name[0] != "_" and not f.metadata.get("secret")]
        return {name: serialize(getattr(value, name)) for name in names}
    if isinstance(value, Mapping):
        return {key: serialize(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [serialize(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, timedelta):
        return value.total_seconds()
    return str(value) if isinstance(value, StrEnum) else value
