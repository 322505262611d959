"""Per-query outcomes: the full frame, and the queries with the largest gaps."""

from collections.abc import Callable, Sequence
from itertools import chain

import numpy as np
import polars as pl

from unseat.datasets.query_attributes import TEXT
from unseat.execution import Shards
from unseat.results import QueryDelta
from unseat.stats.inference_config import InferenceConfig
from unseat.stats.outcomes import Floats, Outcomes
from unseat.tables.batches import QUERY

MAX_QUERY_DELTAS = 5


# For each challenger: losses, then gains.
type DeltaCandidates = tuple[list[tuple[float, str, QueryDelta]], ...]


def find_delta_candidates(
    challengers: Sequence[str],
    attributes: pl.DataFrame,
    outcomes: Outcomes,
    scale: Floats | float = 1.0,
) -> DeltaCandidates:
    """Return one shard's largest losses and gains on the first metric, each times `scale`."""
    values = outcomes.values[:, 0]
    gaps = Outcomes(outcomes.unit, outcomes.weight, outcomes.values[:, :1]).compute_gaps()
    delta_lists = []
    for index, (model, gap) in enumerate(zip(challengers, gaps, strict=True), 1):
        for magnitude in (-gap, gap):
            magnitude = magnitude * (outcomes.weight > 0) * scale
            threshold = np.sort(magnitude)[-MAX_QUERY_DELTAS:].min(initial=np.inf)
            rows = np.flatnonzero((magnitude >= threshold) & (magnitude > 0))
            ranked = pl.DataFrame(
                {"size": -magnitude[rows], "id": attributes[QUERY].gather(rows), "row": rows}
            )
            deltas = []
            for sort_key, query, row in ranked.sort("size", "id").head(MAX_QUERY_DELTAS).rows():
                text = attributes[TEXT][row] if TEXT in attributes else None
                numbers = map(float, (values[0, row], values[index, row], gap[row]))
                deltas.append((sort_key, query, QueryDelta(model, query, text, *numbers)))
            delta_lists.append(deltas)
    return tuple(delta_lists)


def select_largest_deltas(
    delta_lists: DeltaCandidates,
) -> tuple[tuple[QueryDelta, ...], tuple[QueryDelta, ...]]:
    """Return each challenger's largest losses and largest gains among all shards' candidates."""
    largest = [[delta for *_, delta in sorted(deltas)[:MAX_QUERY_DELTAS]] for deltas in delta_lists]
    return tuple(chain(*largest[::2])), tuple(chain(*largest[1::2]))


def build_per_query_frame(
    config: InferenceConfig, attributes: pl.DataFrame, outcomes: Outcomes
) -> pl.DataFrame:
    """Return a row per challenger, metric and query, in order of query id."""
    order = attributes[QUERY].arg_sort().to_numpy()
    attributes, gaps = attributes[order], iter(outcomes.compute_gaps())
    frames = [
        attributes.select(
            QUERY,
            model=pl.lit(model),
            metric=pl.lit(metric),
            champion=outcomes.values[0, metric_index, order],
            challenger=outcomes.values[model_index, metric_index, order],
            gap=next(gaps)[order],
            weight=outcomes.weight[order],
        )
        for model_index, model in enumerate(config.challengers, 1)
        for metric_index, metric in enumerate(config.metrics)
    ]
    extra_columns = [column for column in attributes if column.name not in frames[0].columns]
    return pl.concat(frame.with_columns(extra_columns) for frame in frames)


def collect_per_query_frames[U](
    shards: Shards[U], build_frame: Callable[[U], pl.DataFrame]
) -> pl.DataFrame:
    """Concatenate `build_frame` of every shard, in the order that a single shard would give."""
    first, *others = shards.collect(build_frame)
    if not others:
        return first
    rows = pl.concat([first, *others]).with_row_index("row_index")
    group_order = pl.col("row_index").min().over("model", "metric")
    return rows.sort(group_order, QUERY).drop("row_index")
