"""The policy's cross-field validation."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any, get_args

from pydantic import ValidationError

from unseat.errors import InputError, quote_value
from unseat.metrics.names import normalize_metric_name
from unseat.promotion.policy import Split, Task, get_directions
from unseat.tables.sql import is_query_file

CONTENT_KEYS = (
    ("offline", "data"),
    ("offline", "position_bias"),
    ("monitor", "labels"),
    ("monitor", "queries"),
)


def find_cross_field_errors(content: Mapping[str, Any]) -> Iterator[str]:
    """Yield the cross-field errors of the policy. `content` is the raw TOML, and may be invalid."""

    def get_table(*path: str) -> Mapping[str, Any]:
        value: Any = content
        for name in path:
            value = value.get(name) if isinstance(value, Mapping) else None
        return value if isinstance(value, Mapping) else {}

    offline, split, shadow, monitor = map(get_table, ("offline", "split", "shadow", "monitor"))
    if offline.get("labels") == "clicks" and "position_bias" not in offline:
        yield "offline.position_bias is missing, and the labels are clicks. Add it; 0 means none."
    if "position_bias" in offline and offline.get("labels") != "clicks":
        yield 'offline.position_bias is for clicks. Add labels = "clicks".'
    if offline.get("position_bias") and not str(offline.get("metric")).lower().startswith("clicks"):
        yield "offline.metric is not corrected for position bias. Use clicks@10."
    for name, tasks in TASKS_BY_KEY.items():
        if (
            name in offline
            and (task := offline.get("task")) in get_args(Task.__value__)
            and task not in tasks
        ):
            yield f"offline.{name} is for the task {' or '.join(tasks)}. Remove it."
    if is_query_file(get_table("forward").get("catalogue")):
        yield "forward.catalogue cannot be a query. Export it."
    if "forward" in content and offline.get("task", "replay") != "replay":
        yield "forward is for the task replay. Remove it."
    for name in get_table("offline", "protected"):
        column, is_slice, _ = name.partition("=")
        list_key = "slices" if is_slice else "segments"
        if not (isinstance(offline.get(list_key), list) and column in offline[list_key]):
            yield (
                f"offline.protected has {quote_value(name)}. Add "
                f"{quote_value(column)} to its {list_key}."
            )
    if (split or monitor) and not get_table("costs"):
        yield f"costs is missing, and {'split' if split else 'monitor'} decides on money. Add it."
    if shadow and "peak_rps" not in shadow and not get_table("costs"):
        yield "shadow.peak_rps is missing, and there are no costs to tell it from. Add it."
    percentiles = shadow.get("percentile"), get_table("costs").get("tail_percentile")
    if None not in percentiles and percentiles[0] != percentiles[1]:
        yield "shadow.percentile and costs.tail_percentile differ. State one, or make them equal."
    yield from _find_split_errors(split)
    for table, name in CONTENT_KEYS:
        if is_query_file(get_table(table).get(name)):
            yield f"{table}.{name} cannot be a query, since its content is hashed. Export it."
    if shadow and split and "latency_tolerance_ms" not in split:
        yield "split.latency_tolerance_ms is missing, though latency has a budget. Add it."
    if monitor and not monitor.keys() & {"holdback", "labels", "log"}:
        yield "monitor has nothing to read. Add holdback, labels or log."
    if "holdback" in monitor and not split:
        yield "monitor.holdback is read on the metric of split, which is missing. Add it."
    if (
        monitor
        and len(servings := get_table("serving")) > 1
        and str(monitor.get("serving")) not in servings
    ):
        yield f"monitor.serving must be one of {', '.join(servings)}."
    if costs := get_table("costs"):
        yield from _find_missing_cost_keys(costs, get_table("serving"), offline, split)


def _find_split_errors(table: Mapping[str, Any]) -> Iterator[str]:
    try:
        split = Split.model_validate(table)
        directions = get_directions(split)
    except ValidationError:  # its own errors are reported
        return
    except InputError as error:
        yield f"split: {error}"
        return
    if any(round(b - a, 6) < 0.0001 for a, b in pairwise([*split.ramp, split.fraction])):
        yield (
            f"split.ramp is {split.ramp}. Its steps must increase by 0.0001 or more, and stay "
            f"below split.fraction, which is {split.fraction:g}."
        )
    if "ramp_interval" in table and not split.ramp:
        yield "split.ramp_interval is for a ramp. Add split.ramp, or remove it."
    for name in ("logged_experiment", "control_arm", "challenger_arm"):
        if name in table and split.assignment != "logged":
            yield f'split.{name} is for another system\'s arms. Add assignment = "logged".'
    if split.control_arm == split.challenger_arm:
        yield "split.control_arm and split.challenger_arm are equal. Name two arms."
    for name in split.lower + split.higher:
        if name not in directions and name != f"p{split.percentile}(latency_ms)":
            yield (
                f"split.lower or split.higher has {quote_value(name)}, an unused metric. Remove it."
            )
    for name in sorted(set(split.lower) & set(split.higher)):
        yield f"split.lower and split.higher both have {quote_value(name)}. Keep one."
    for name, direction in directions.items():
        if direction is None:
            yield f"split.lower or split.higher must state the direction of {quote_value(name)}."


TASKS_BY_KEY = {
    **dict.fromkeys(["hindsight_margin", "context", "signals", "refresh"], ("replay",)),
    **dict.fromkeys(["labels", "clip", "data", "pooled", "self_matches"], ("ranking",)),
    **dict.fromkeys(["threshold", "flag"], ("classification",)),
    "scan": ("ranking", "replay"),
    "weight": ("ranking", "classification", "regression"),
}


def _find_missing_cost_keys(
    costs: Mapping[str, Any],
    servings: Mapping[str, Any],
    offline: Mapping[str, Any],
    split: Mapping[str, Any],
) -> Iterator[str]:
    rates = costs.get("conversions_per_1k_per_unit_gap")
    for stage in (offline, split) if isinstance(rates, Mapping) else ():
        name = str(stage.get("metric", ""))
        name = name.partition("=")[0].strip() if stage is split else name
        if stage.get("task") == "replay" and "@" not in name:
            name += "@10"
        if name and normalize_metric_name(name) not in map(normalize_metric_name, rates or ()):
            yield (
                "costs.conversions_per_1k_per_unit_gap has no rate "
                f"for {quote_value(name)}. Add one."
            )
    if "conversions_per_1k_lost_per_ms" not in costs:
        yield "costs.conversions_per_1k_lost_per_ms is missing. Add it."
    if offline.get("task") == "replay" and "requests_per_session" not in costs:
        yield "costs.requests_per_session is missing, and a replay's gap is per session. Add it."
    if not servings:
        yield "serving is missing. Add a table such as [serving.cpu] for each way of serving."
    for name, serving in servings.items():
        instance_price = isinstance(serving, Mapping) and serving.get("price_per_instance_hour")
        for required_key in ["tail_latency_ms", *(["rps_per_instance"] if instance_price else [])]:
            if isinstance(serving, Mapping) and required_key not in serving:
                yield f"serving.{name}.{required_key} is missing. Add it."
