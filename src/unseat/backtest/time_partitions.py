"""Replay of every model over a window, in time partitions if it does not fit in memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

import numpy as np
import polars as pl
from numpy.typing import NDArray

from unseat.backtest import sessions
from unseat.backtest.config import ReplayConfig, get_max_cutoff
from unseat.backtest.history import load_training_history, select_history_log
from unseat.backtest.keystrokes import (
    Keystrokes,
    build_interactions,
    build_keystrokes,
    select_target_signals,
)
from unseat.backtest.model_requests import ModelHits, ReplayContext, replay_model
from unseat.backtest.models import ReplayModel
from unseat.backtest.time_range import describe_period
from unseat.datasets.attributes import SAMPLE_ROWS
from unseat.datasets.log import (
    SEARCHES,
    SIGNAL,
    START,
    TIME,
    Log,
    LogSchema,
    ShardedLog,
    compute_first_seen_times,
    require_log_column,
)
from unseat.errors import InputError
from unseat.execution import Shards
from unseat.execution.embedded import EmbeddedEngine, LocalShards
from unseat.metrics.names import Metric
from unseat.models.model import History, Lexicon, TrainableModel
from unseat.parameters import Parameter
from unseat.stats.power import MIN_UNIT_COUNT
from unseat.tables.queries import normalize_query_text
from unseat.windows.contents import count_sessions
from unseat.windows.state import KNOWN, SESSIONS, HeldOutData, Window

LIMIT_TIMES_K = 3  # a list must still reach the cut-off after future items are filtered
TIME_PARTITION_KEY = "_when"


@dataclass(frozen=True)
class ReplayInputs:
    """The opened inputs of a replay."""

    window: Window
    held_out: HeldOutData  # which trainable models never receive
    models: Sequence[ReplayModel]  # champion first
    metrics: Sequence[Metric]
    log: ShardedLog | None  # newer than the window's
    engine: EmbeddedEngine


@dataclass(frozen=True)
class TimePartition:
    """The sessions of one time range, and every model's hits on them."""

    keystrokes: Keystrokes
    attributes: pl.DataFrame
    models: Sequence[ModelHits]


def replay_partitions(
    inputs: ReplayInputs, config: ReplayConfig
) -> tuple[Shards[TimePartition], pl.DataFrame, list[str]]:
    """Return the time partitions, each known query's first time, and the scored signals."""
    window, models, population = inputs.window, inputs.models, config.population
    schema = window.log_schema
    logs = _partition_by_time(window, inputs.engine)
    sample, signals = _inspect_sessions(logs, schema, config.signals)
    context = _resolve_context_columns(sample, schema, config.context)
    columns = sessions.resolve_attribute_columns(population, sample)
    session_columns = sorted({*context.values(), *columns.values()} - {schema.target, TIME})
    known = _load_known_targets(window, inputs.log)
    queries = known[schema.target]
    seen = known[TIME] < window.start if sessions.SEEN in population.slices else None
    lexicon = Lexicon(queries, queries.clear())
    history = _load_history(inputs, lexicon, signals, config.refresh_period)
    day_count = (window.end.date() - window.start.date()).days + 1
    has_day_unit = not population.unit and day_count >= MIN_UNIT_COUNT

    def replay_partition(keystrokes: Keystrokes, session_offset: int) -> TimePartition:
        partition_lexicon = replace(lexicon, prefixes=keystrokes.prefixes)
        replay_context = ReplayContext(
            schema,
            keystrokes,
            partition_lexicon,
            *_compute_time_indexes(keystrokes, known[TIME], models),
            context,
            limit=LIMIT_TIMES_K * get_max_cutoff(inputs.metrics),
            history=history and replace(history, lexicon=partition_lexicon),
            window_start=window.start,
            refresh=config.refresh_period,
            progress=inputs.engine.progress,
        )
        model_hits = [replay_model(model.name, model.model, replay_context) for model in models]
        attributes = sessions.build_session_attributes(
            schema, keystrokes, columns, seen, session_offset
        )
        if has_day_unit:
            attributes = sessions.add_day_attribute(attributes)
        return TimePartition(keystrokes, attributes, model_hits)

    def iter_partitions() -> Iterator[TimePartition]:
        session_offset = 0
        for log in logs:
            if schema is SEARCHES:
                prefixes = config.prefix_selection
                keystrokes = build_keystrokes(log, queries, prefixes, session_columns)
            else:
                keystrokes = build_interactions(log, queries, signals, session_columns)
            if keystrokes:
                yield replay_partition(keystrokes, session_offset)
            session_offset += count_sessions(log.rows) if len(logs) > 1 else 0

    if not len(partitions := inputs.engine.store_shards(iter_partitions())):
        raise InputError(
            t"No session has a prefix of the lengths in {Parameter('prefixes')}. Pass shorter ones."
        )
    return partitions, known, signals


def _inspect_sessions(
    logs: Shards[Log], schema: LogSchema, requested_signals: Sequence[str]
) -> tuple[Log, list[str]]:
    """Return a sample of the window's rows, and the signals to predict."""

    def inspect_shard(log: Log) -> tuple[list[Log], set[str]]:
        has_signals = schema is not SEARCHES and SIGNAL in log.rows
        signals = set(log.rows[SIGNAL].unique()) if has_signals else set()
        return [Log(log.name, log.rows.head(SAMPLE_ROWS))], signals

    (sample, *_), logged_signals = logs.aggregate(inspect_shard)
    if schema is SEARCHES:
        return sample, []
    requested_signals = [normalize_query_text(str(signal)) for signal in requested_signals]
    return sample, select_target_signals(sample.name, sorted(logged_signals), requested_signals)


def _resolve_context_columns(
    sample: Log, schema: LogSchema, names: Sequence[str]
) -> dict[str, str]:
    """Return the log's column for each of the extra request fields `names`."""
    columns = {name: require_log_column(sample, name, Parameter("context")) for name in names}
    reserved_columns = {schema.target, schema.request_key, TIME} | ({SIGNAL} & schema.fields.keys())
    if reserved_columns.intersection(columns.values()):
        raise InputError(
            t"{Parameter('context')} takes additional columns. Requests already have the "
            t"{schema.request_key} and the timestamp, and may never name the {schema.target} or "
            t"its outcome."
        )
    return columns


def _load_history(
    inputs: ReplayInputs, lexicon: Lexicon, signals: Sequence[str], refresh: timedelta
) -> History | None:
    """Return the history of the trainable models, or None if there are none."""
    models = [model.model for model in inputs.models if isinstance(model.model, TrainableModel)]
    if not models:
        return None
    window, held_out = inputs.window, inputs.held_out
    log = select_history_log(window, held_out.reserve, inputs.log, models, inputs.engine)
    return load_training_history(window, held_out, log, lexicon, signals, models, refresh)


def _partition_by_time(window: Window, engine: EmbeddedEngine) -> LocalShards[Log]:
    """Return the sessions in order. Those that began in the same second share a partition."""
    name, files = describe_period(window), window.stream_table(engine, SESSIONS)
    if len(files) == 1:
        return engine.parallelize(list(files.collect(lambda rows: Log(name, rows))))
    start_seconds = int(window.start.timestamp())
    step = pl.lit((2**64 - 1) // (int(window.end.timestamp()) - start_seconds + 1), pl.UInt64)
    partition_key = (pl.col(START).dt.epoch("s") - start_seconds).cast(pl.UInt64) * step
    keyed = files.map(lambda rows: rows.with_columns(partition_key.alias(TIME_PARTITION_KEY)))
    shards = engine.shuffle(TIME_PARTITION_KEY, {SESSIONS: keyed}, is_uniform=True)
    logs = shards.map(lambda shard: Log(name, shard[SESSIONS].drop(TIME_PARTITION_KEY)))
    return logs.map(lambda log: Log(name, log.sort_by_session()))


def _load_known_targets(window: Window, log: ShardedLog | None) -> pl.DataFrame:
    """Return every query or item in order, with when it was first logged."""
    target, known = window.log_schema.target, window.read_table(KNOWN)
    if log is None:
        return known.sort(target) if len(window.get_digests(KNOWN)) > 1 else known
    first_times = log.shards.map(
        lambda shard_log: compute_first_seen_times(target, shard_log.select_searches())
    )
    shards = log.shards.engine.shuffle(target, {KNOWN: first_times})
    return compute_first_seen_times(
        target, known, *shards.collect(lambda shard: compute_first_seen_times(target, shard[KNOWN]))
    )


def _compute_time_indexes(
    keystrokes: Keystrokes, first_logged: pl.Series, replay_models: Sequence[ReplayModel]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return each search's time index and each known query's `first_seen_at` index."""
    starts = keystrokes.sessions[START]
    distinct_starts = starts.unique(maintain_order=True)
    first_seen_at = distinct_starts.search_sorted(first_logged, "right").to_numpy().astype(np.int64)
    cutoffs = [model.trained_through for model in replay_models if not model.is_trainable]
    if None not in cutoffs:  # sessions at or after every model's cutoff need no filtering
        last_cutoff = max(filter(None, cutoffs), default=distinct_starts[0])
        first_seen_at = np.minimum(first_seen_at, int((distinct_starts < last_cutoff).sum()))
    return starts.rle_id().to_numpy().astype(np.int64)[keystrokes.session], first_seen_at
