"""Parsing the model and metric arguments of an analysis."""

from collections.abc import Sequence
from dataclasses import is_dataclass
from os import PathLike
from typing import Any

from unseat.errors import InputError
from unseat.metrics.names import Metric, MetricFunction, parse_metrics
from unseat.models.kinds.base import ModelSource
from unseat.models.names import derive_model_names
from unseat.models.references import REFERENCE, load_function
from unseat.models.registry import resolve_model_source
from unseat.options import ensure_list
from unseat.parameters import Parameter

type Metrics = str | MetricFunction | Sequence[str | MetricFunction]


def resolve_named_sources(
    champion: Any, challengers: Sequence[Any], names: Sequence[str] | None, columns: bool = False
) -> dict[str, ModelSource]:
    """Return the model sources by name, the champion first."""
    sole_argument = challengers[0] if len(challengers) == 1 else None
    if isinstance(sole_argument, list | tuple) and all(
        isinstance(c, str | PathLike) or callable(c) or is_dataclass(c) for c in sole_argument
    ):
        challengers = sole_argument
    sources = [champion, *challengers]
    if len(sources) < 2:
        raise InputError("There is nothing to compare. Name the champion, then a challenger.")
    names = ensure_list(names) or derive_model_names(sources, columns)
    if not len(sources) == len(names) == len(set(names)):
        raise InputError(
            t"{Parameter('names')} needs {len(sources)} different names, the champion's first."
        )
    return dict(zip(names, map(resolve_model_source, sources), strict=True))


def resolve_metrics(metrics: Metrics) -> list[Metric]:
    """Parse `metrics`, loading those that are references to user functions."""
    return parse_metrics(
        load_function(metric, {})
        if isinstance(metric, str) and REFERENCE.fullmatch(metric)
        else metric
        for metric in ensure_list(metrics)
    )
