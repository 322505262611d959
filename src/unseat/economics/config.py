"""The options of `cost`, and the schema of `costs.toml`. docs/cost.md explains each key."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PlainValidator, WithJsonSchema, model_validator

from unseat.errors import InputError
from unseat.options import Config, Range
from unseat.parameters import Parameter
from unseat.results import Estimate
from unseat.settings import Settings

HOURS_PER_MONTH = 730
MAX_MAGNITUDE = 10**15
GAP_SOURCE_MESSAGE = (
    t"Pass {Parameter('result', 'RESULT.json', '--from')}, or else all of "
    t"{Parameter('gap')}, {Parameter('low')} and {Parameter('high')}."
)

type BoundedNumber = Annotated[float, Range(-MAX_MAGNITUDE, MAX_MAGNITUDE)]


@dataclass(frozen=True, kw_only=True)
class CostConfig(Config):
    """The options of `cost`, whose docstring describes them."""

    gap: BoundedNumber | None = None
    low: BoundedNumber | None = None
    high: BoundedNumber | None = None
    metric: str | None = None
    model: str | None = None
    lower: bool | None = None
    margin: BoundedNumber = 0.0

    @property
    def estimate(self) -> Estimate:
        """`gap`, `low` and `high`. It raises `InputError` if one is missing."""
        if self.gap is None or self.low is None or self.high is None:
            raise InputError(GAP_SOURCE_MESSAGE)
        return Estimate(float(self.gap), float(self.low), float(self.high))


def _parse_range(value: Any) -> Estimate:
    """Parse a number, [low, high] or [low, likeliest, high]."""
    numbers = list(value) if isinstance(value, list | tuple) else [value]
    is_numeric = all(isinstance(n, int | float) and not isinstance(n, bool) for n in numbers)
    is_bounded = is_numeric and all(abs(number) <= MAX_MAGNITUDE for number in numbers)
    if not (is_bounded and 1 <= len(numbers) <= 3 and numbers == sorted(numbers)):
        raise ValueError("It must be a number, [low, high] or [low, likeliest, high]")
    median = (numbers[(len(numbers) - 1) // 2] + numbers[len(numbers) // 2]) / 2
    return Estimate(median, float(numbers[0]), float(numbers[-1]))


def _parse_non_negative_range(value: Any) -> Estimate:
    if (rate := _parse_range(value)).low < 0:
        raise ValueError("It cannot be negative")
    return rate


def _parse_positive_range(value: Any) -> Estimate:
    if not (rate := _parse_non_negative_range(value)).value:
        raise ValueError("It must be greater than 0")
    return rate


_NUMBER = {"type": "number"}
_RANGE = WithJsonSchema(
    {"anyOf": [_NUMBER, {"type": "array", "items": _NUMBER, "minItems": 2, "maxItems": 3}]}
)
RateRange = Annotated[Estimate, PlainValidator(_parse_range), _RANGE]
NonNegativeRange = Annotated[Estimate, PlainValidator(_parse_non_negative_range), _RANGE]
PositiveRange = Annotated[Estimate, PlainValidator(_parse_positive_range), _RANGE]
NonNegativeNumber = Annotated[float, Field(ge=0, le=MAX_MAGNITUDE)]
PositiveNumber = Annotated[float, Field(gt=0, ge=1e-6, le=MAX_MAGNITUDE)]


class ModelCosts(Settings):
    """One model's latency, throughput and prices."""

    tail_latency_ms: NonNegativeNumber | None = None
    rps_per_instance: PositiveNumber | None = None
    price_per_instance_hour: NonNegativeNumber | None = None
    fixed_per_month: NonNegativeNumber = 0
    price_per_1k_requests: NonNegativeNumber = 0

    @model_validator(mode="after")
    def _validate_price(self) -> Self:
        is_priced_per_request = self.price_per_1k_requests and self.rps_per_instance is None
        if self.price_per_instance_hour is None and not is_priced_per_request:
            raise ValueError(
                "price_per_instance_hour is missing. Add it or, if it is priced per request, "
                "price_per_1k_requests"
            )
        return self


class SliceCosts(Settings):
    """A share of the traffic with its own exchange rate for latency."""

    share: Annotated[float, Field(gt=0, le=1)]
    conversions_per_1k_lost_per_ms: NonNegativeRange
    champion_tail_latency_ms: NonNegativeNumber | None = None
    challenger_tail_latency_ms: NonNegativeNumber | None = None

    @model_validator(mode="after")
    def _validate_latency_pair(self) -> Self:
        if (self.champion_tail_latency_ms is None) != (self.challenger_tail_latency_ms is None):
            raise ValueError(
                "set both champion_tail_latency_ms and challenger_tail_latency_ms, or neither"
            )
        return self


class Rates(Settings):
    """The traffic and the exchange rates."""

    requests_per_month: PositiveNumber
    peak_rps: PositiveNumber
    value_per_conversion: PositiveRange
    conversions_per_1k_per_unit_gap: dict[str, RateRange]
    conversions_per_1k_lost_per_ms: NonNegativeRange | None = None
    requests_per_session: Annotated[float, Field(ge=1, le=MAX_MAGNITUDE)] | None = None
    tail_percentile: Literal[50, 95, 99] = 99
    slices: dict[str, SliceCosts] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _validate_traffic(self) -> Self:
        if self.peak_rps < (mean_rps := self.requests_per_month / HOURS_PER_MONTH / 3_600) * 0.98:
            raise ValueError(
                f"peak_rps is {self.peak_rps:g}, below the mean of {mean_rps:,.4g} a second that "
                "requests_per_month gives. Correct one of them"
            )
        columns = {name.partition("=")[0] for name in self.slices}
        if len(columns) > 1 or not all("=" in name for name in self.slices):
            raise ValueError('slices must be values of one column, as in [slices."device=mobile"]')
        if sum(slice_costs.share for slice_costs in self.slices.values()) > 1 + 1e-9:
            raise ValueError(
                "the shares of slices sum to over 1. Set each to its fraction of all requests"
            )
        return self


class Costs(Rates):
    """The traffic, the exchange rates and both models' serving costs."""

    champion: ModelCosts
    challenger: ModelCosts
