"""From a metric's name, such as `ndcg(gain=exp)@10`, to the function that computes it."""

import inspect
import math
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from string.templatelib import Template

import numpy as np

from unseat.errors import (
    InputError,
    UnseatError,
    UserCodeError,
    join_messages,
    quote_value,
    suggest_close_match,
)
from unseat.metrics.prediction import CLASSIFICATION, REGRESSION
from unseat.metrics.ranked import Floats, Ranked
from unseat.metrics.ranking import CATALOGUE, METRICS_USING_ALL_LABELS
from unseat.parameters import Parameter

type MetricFunction = Callable[[Ranked], Floats]

MAX_NAME_LENGTH = 200
NAME_PATTERN = re.compile(r"([a-z][a-z0-9_-]*)(?:\(([^()]*)\))?(?:@([0-9]{1,9}))?")
ALIASES = {
    "ap": "map",
    "map": "average_precision",
    "pr_auc": "average_precision",
    "roc_auc": "auc",
    "logloss": "log_loss",
    "cost": "expected_cost",
    "pinball_loss": "pinball",
    "rr": "mrr",
    "recip_rank": "mrr",
    "p": "precision",
    "r": "recall",
    "hit_rate": "success",
    "r-precision": "rprec",
}
OPTION_ALIASES = {"dcg=log2": "gain=linear", "dcg=exp-log2": "gain=exp"}
OPTION_LIMITS = {"p": 1.0, "q": 1.0, "max": 1000.0}  # exclusive upper bounds; the lower one is 0


@dataclass(frozen=True)
class Metric:
    """A metric with its options and cut-off fixed."""

    name: str
    function: MetricFunction
    k: int | None = None
    reads_every_label: bool = True
    lower_is_better: bool = False
    definition: Callable[..., object] | None = None  # its function in a catalogue

    def __call__(self, ranked: Ranked) -> Floats:
        """Return a value per list."""
        try:
            with np.errstate(all="ignore"):
                values = np.asarray(self.function(ranked.top(self.k)), np.float64)
        except UnseatError:
            raise
        except Exception as error:
            raise UserCodeError.from_exception(f"The metric {self.name}", error) from error
        if values.shape != ranked.depth.shape:
            raise InputError(
                f"The metric {self.name} gave {values.size} values for {len(ranked.depth)} lists. "
                "Return one per list, as ranked.sum(...) does."
            )
        if not (is_valid := (values >= 0) & (values < 1e100)).all():
            raise InputError(
                f"The metric {self.name} gave {values[~is_valid][0]}, and its values must be "
                "finite and at least 0. Check the scale of the labels, or the function if it is "
                "your own."
            )
        return values


def parse_metrics(
    specifications: Iterable[str | MetricFunction],
    catalogue: Mapping[str, Callable[..., Floats]] = CATALOGUE,
    default_k: int | None = None,
) -> list[Metric]:
    """Return the metrics in order, without duplicates. One error reports all invalid names."""
    metrics: dict[str, Metric] = {}
    errors: list[str | Template] = []
    for specification in specifications:
        try:
            metric = (
                _parse_metric(specification, catalogue, default_k)
                if isinstance(specification, str)
                else _wrap_custom_metric(specification, default_k)
            )
        except InputError as error:
            errors.append(t"Metric {quote_value(specification)}: {error}")
            continue
        existing = metrics.setdefault(metric.name, metric)
        if not isinstance(specification, str) and existing.function is not specification:
            errors.append(f"Two metrics are named {quote_value(metric.name)}. Rename one function.")
    if errors:
        raise InputError(join_messages("\n", errors))
    if not metrics:
        raise InputError("No metric was given. Name one, such as ndcg@10.")
    return list(metrics.values())


def normalize_metric_name(name: str) -> str:
    """Return the canonical form of the metric name `name`, for lookups."""
    for catalogue in (CATALOGUE, CLASSIFICATION, REGRESSION):
        with suppress(InputError):
            return _parse_metric(name, catalogue, None).name  # type: ignore[arg-type]
    return name.casefold()


def _wrap_custom_metric(function: MetricFunction, k: int | None) -> Metric:
    if not callable(function):
        raise InputError("give a name such as 'ndcg@10', or a function.")
    return Metric(getattr(function, "__name__", type(function).__name__), function, k)


def _parse_metric(
    text: str, catalogue: Mapping[str, Callable[..., Floats]], default_k: int | None
) -> Metric:
    normalized = re.sub(r"[\s'\"]", "", text.lower())
    # Accept trec_eval's ndcg_cut_10 and P.10.
    normalized = re.sub(r"(_cut)?[_.](?=[0-9]{1,9}$)", "@", normalized)
    match = len(text) <= MAX_NAME_LENGTH and NAME_PATTERN.fullmatch(normalized)
    if not match:
        raise InputError("write a name, any options, then any cut-off, as in map(rel=2)@100.")
    name, k = match[1], int(match[3]) if match[3] else default_k
    while name not in catalogue and name in ALIASES:
        name = ALIASES[name]
    if name not in catalogue:
        hint: str | Template = suggest_close_match(match[1], catalogue)
        if not hint and catalogue is CATALOGUE:
            hint = t" For a metric of another task, give {Parameter('task')}."
        raise InputError(t"not one of {', '.join(catalogue)}.{hint}")
    if k == 0 or (k is None and catalogue[name] is CATALOGUE["precision"]):
        raise InputError(f"it needs a cut-off of at least 1, as in {name}@10.")
    function = catalogue[name]
    options = _parse_options(function, match[2])
    option_text = ",".join(f"{key}={value}".removesuffix(".0") for key, value in options.items())
    name += (f"({option_text})" if option_text else "") + (f"@{k}" if k else "")
    reads_every_label = function in METRICS_USING_ALL_LABELS
    return Metric(name, partial(function, **options), k, reads_every_label, definition=function)


def get_option_defaults(function: Callable[..., Floats]) -> dict[str, object]:
    """Return the options that a built-in metric takes."""
    _, *options = inspect.signature(function).parameters.values()
    return {option.name: option.default for option in options}


def _parse_options(function: Callable[..., Floats], text: str | None) -> dict[str, float | str]:
    """Return the options that differ from their defaults, in the function's own order."""
    defaults = get_option_defaults(function)
    given: dict[str, float | str] = {}
    for pair in text.split(",") if text else ():
        key, _, value = OPTION_ALIASES.get(pair, pair).partition("=")
        if key not in defaults:
            known = " and ".join(defaults) or "none"
            raise InputError(f"it has no option {quote_value(key)}; it takes {known}.")
        if key in given:
            raise InputError(f"{key} is given twice. Keep one.")
        given[key] = _parse_option_value(key, value)
    return {key: given[key] for key in defaults if given.get(key, defaults[key]) != defaults[key]}


def _parse_option_value(key: str, text: str) -> float | str:
    if key == "gain":
        if text not in ("linear", "exp"):
            raise InputError("gain must be linear or exp.")
        return text
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not (0 < value < OPTION_LIMITS.get(key, 1e15) or (value == 0 and key in ("fp", "fn"))):
        limit_text = f" and under {OPTION_LIMITS[key]:g}" if key in OPTION_LIMITS else ""
        raise InputError(f"{key} must be a number above 0{limit_text}.")
    return value
