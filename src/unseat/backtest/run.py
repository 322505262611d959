"""A replay, from a window and its models to the record."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from unseat.backtest import claims, common_support, sessions
from unseat.backtest.config import ReplayConfig
from unseat.backtest.keystrokes import UNIQUE_SESSION_KEY
from unseat.backtest.model_requests import ResponseCounts
from unseat.backtest.outcomes import HitScorer
from unseat.backtest.result import Replay, Suggester
from unseat.backtest.spelling import check_suggestion_format
from unseat.backtest.time_partitions import ReplayInputs, TimePartition, replay_partitions
from unseat.backtest.time_range import (
    TimeRange,
    check_log_history,
    check_time_range,
    get_period_noun,
    is_time_range,
)
from unseat.backtest.training_cutoff import check_training_cutoff
from unseat.datasets.log import KEY, SEARCHES, SESSION, START, TIME
from unseat.datasets.per_query import collect_per_query_frames
from unseat.datasets.sampling_design import SamplingDesign, build_sampling_design
from unseat.inference.paired import evaluate_hypothesis
from unseat.results import Check, Slice
from unseat.stats.inference_config import OVERALL_SLICE, RobustnessReasons, SliceOutcomes
from unseat.tables.batches import QUERY
from unseat.windows.state import HISTORY, Window
from unseat.windows.summary import check_window_life, summarize_window


class _ReplayTotals(NamedTuple):
    """Statistics of a replay, which are summed over time partitions."""

    response_counts: tuple[ResponseCounts, ...]  # of each model
    keystroke_count: int
    search_counts: NDArray[np.int64]  # of each known query
    length_bands: set[int]  # empty unless results are sliced by prefix length
    has_key_collisions: bool
    start_bounds: list[datetime]  # the first and last session start of each day, per partition


def replay_window(inputs: ReplayInputs, config: ReplayConfig) -> Replay:
    """Replay every model, including the champion, and evaluate each challenger."""
    window, models = inputs.window, inputs.models
    names = [model.name for model in models]
    inference_config = config.hypothesis.resolve_for_models(
        names, inputs.metrics, window.definition.margin
    )
    partitions, known, signals = replay_partitions(inputs, config)
    known_queries = known[window.log_schema.target]
    column_slices = [name for name in config.population.slices if name != sessions.PREFIX_LENGTH]
    population = replace(config.population, slices=column_slices)
    design = build_sampling_design(population, partitions.map(lambda p: p.attributes))
    if design.blocks:
        inference_config = inference_config.use_studentized()
    totals = partitions.aggregate(partial(_summarize_partition, window, config, design, known))
    summaries, validity_checks = _check_models(inputs, config, known, totals)
    robustness_checks: RobustnessReasons = {}
    if models[0].model.kind == "file" and config.missing is None:
        robustness_checks = common_support.select_file_robustness_checks(
            names, totals.response_counts, totals.keystroke_count, inputs.metrics
        )

    score_partition = partial(_score_partition, inputs, design, totals, robustness_checks)
    shards = partitions.map(score_partition).persist()
    evaluation = evaluate_hypothesis(
        inference_config,
        shards.map(lambda shard: shard.outcomes),
        [*design.slices, *map(sessions.get_band_slice, sorted(totals.length_bands))],
        validity_checks,
        robustness_checks,
        scanned=design.attributes.scanned,
    )
    look_ahead_checks = [
        claims.check_look_ahead_bias(models[0], challenger, result, window, config.hindsight_margin)
        for challenger, result in zip(models[1:], evaluation.results, strict=False)
    ]

    window_summary, time_range = None, None
    if is_time_range(window):
        time_range = _summarize_time_range(window, totals.start_bounds)
        period_check = check_time_range(time_range, totals.start_bounds)
    else:
        window_summary = summarize_window(window)
        period_check = check_window_life(window_summary)
    overall = shards.map(lambda shard: (shard.attributes, shard.outcomes[OVERALL_SLICE].outcomes))
    sums = overall.aggregate(lambda pair: sessions.sum_by_query(*pair, len(known_queries)))
    losses, gains = sessions.find_largest_query_deltas(inference_config, known_queries, sums)
    collect_sessions = partial(
        collect_per_query_frames,
        overall,
        lambda pair: sessions.build_per_session_table(inference_config, population, *pair),
    )
    session_unit = window.log_schema.identity_description if totals.has_key_collisions else SESSION
    return Replay(
        results=tuple(evaluation.results),
        checks=(*evaluation.checks, *look_ahead_checks, period_check),
        champion=names[0],
        unit=design.unit_name.replace(QUERY, session_unit),
        method=inference_config.method,
        largest_losses=losses,
        largest_gains=gains,
        window=window_summary,
        time_range=time_range,
        sessions=evaluation.row_count,
        prefixes=totals.keystroke_count,
        models=summaries,
        signals=tuple(signals),
        blind_spots=_list_limitations(window),
        _per_session=lambda: collect_sessions().rename({QUERY: SESSION}),
    )


def _summarize_time_range(window: Window, session_starts: list[datetime]) -> TimeRange:
    return TimeRange(
        log=window.log_schema.name,
        start=window.start,
        end=window.end,
        first_session=min(session_starts),
        last_session=max(session_starts),
        abandoned=window.sessions.abandoned_count,
        fingerprint=window.fingerprint,
    )


def _is_sampled(window: Window) -> bool:
    """Hash sampling selects id-less sessions with equal keys together, so they are dependent."""
    return bool(window.sessions.sample or window.sessions.reserved_share)


def _summarize_partition(
    window: Window,
    config: ReplayConfig,
    design: SamplingDesign,
    known: pl.DataFrame,
    partition: TimePartition,
) -> _ReplayTotals:
    keystrokes, length_bands = partition.keystrokes, set()
    if sessions.PREFIX_LENGTH in config.population.slices and window.log_schema is SEARCHES:
        length_bands = set(np.unique(sessions.compute_length_bands(keystrokes)).tolist())
    is_key_unit = _is_sampled(window) and QUERY in design.unit_columns
    starts = keystrokes.sessions[START]
    days = starts.dt.date()
    return _ReplayTotals(
        tuple(model.counts for model in partition.models),
        int(keystrokes.search_counts.sum()),
        np.bincount(keystrokes.target, minlength=known.height),
        length_bands,
        is_key_unit and keystrokes.sessions[KEY].n_unique() < len(partition.attributes),
        starts.filter(days.is_first_distinct() | days.is_last_distinct()).to_list(),
    )


def _check_models(
    inputs: ReplayInputs, config: ReplayConfig, known: pl.DataFrame, totals: _ReplayTotals
) -> tuple[tuple[Suggester, ...], list[Check]]:
    """Return each model's summary, and the validity checks of the comparison."""
    window, models, schema = inputs.window, inputs.models, inputs.window.log_schema
    check_cutoff = partial(check_training_cutoff, window, known, totals.search_counts)
    summaries, contradictions = [], []
    for model, counts in zip(models, totals.response_counts, strict=True):
        is_exempt = model.is_trainable or model.name in config.verified_cutoffs
        contradiction = (
            None if is_exempt else check_cutoff(counts, model.name, model.trained_through)
        )
        contradictions.append(contradiction)
        summaries.append(
            claims.summarize_model(model, counts, totals.keystroke_count, window, contradiction)
        )
    names = [model.name for model in models]
    return tuple(summaries), [
        *claims.check_training_leaks(summaries, window),
        *_check_unsampled_range(inputs),
        *filter(None, contradictions[1:]),
        *claims.check_audits(models, summaries, config.hindsight_margin),
        *check_suggestion_format(schema, names, totals.response_counts, known[schema.target]),
    ]


def _check_unsampled_range(inputs: ReplayInputs) -> Iterator[Check]:
    """Check the training of models on a time range of which every session is scored."""
    window, models = inputs.window, inputs.models
    if not is_time_range(window) or _is_sampled(window):
        return
    yield from claims.check_champion_cutoff(models, window)
    if any(model.is_trainable for model in models):
        history = window.stream_table(inputs.engine, HISTORY, [TIME])
        first_times = history.aggregate(lambda rows: rows[TIME].bottom_k(1).to_list())
        yield from check_log_history(
            min(first_times, default=window.start), window.start, window.end
        )


class _ScoredPartition(NamedTuple):
    attributes: pl.DataFrame  # a row per session, in order of unit
    outcomes: dict[Slice, SliceOutcomes]


def _score_partition(
    inputs: ReplayInputs,
    design: SamplingDesign,
    totals: _ReplayTotals,
    robustness_checks: RobustnessReasons,
    partition: TimePartition,
) -> _ScoredPartition:
    keystrokes = partition.keystrokes
    session_keys = keystrokes.sessions[KEY if _is_sampled(inputs.window) else UNIQUE_SESSION_KEY]
    unit, order = design.sort_by_unit(partition.attributes, session_keys.to_numpy())
    attributes = partition.attributes[order]
    scorer = HitScorer(keystrokes, partition.models, inputs.metrics, unit, order)
    groupings = design.attributes.compute_groupings(attributes, unit)
    truncation_depths = common_support.find_truncation_depths(totals.response_counts[0])

    def score_keystrokes(keystroke_mask: NDArray[np.bool_] | None) -> SliceOutcomes:
        support_outcomes = common_support.compute_file_support_outcomes(
            robustness_checks, scorer, truncation_depths, keystroke_mask
        )
        outcomes = scorer.compute_outcomes(keystroke_mask)
        return SliceOutcomes(outcomes, support_outcomes, groupings=groupings)

    scanned_rows = design.attributes.find_scanned_rows(attributes)
    outcomes = score_keystrokes(None).with_slices(design.find_slice_rows(attributes) | scanned_rows)
    if totals.length_bands:
        bands = sessions.compute_length_bands(keystrokes)
        for band in totals.length_bands:
            outcomes[sessions.get_band_slice(band)] = score_keystrokes(bands == band)
    return _ScoredPartition(attributes, outcomes)


def _list_limitations(window: Window) -> tuple[str, ...]:
    if window.log_schema is not SEARCHES:
        return (
            "A replay cannot see latency, nor what people would have chosen from another list.",
            "The model that was serving shaped what was chosen, which favours it.",
        )
    return (
        "A replay cannot see latency.",
        f"It cannot score abandoned sessions; the log has {window.sessions.abandoned_count:,} "
        f"in this {get_period_noun(window)}.",
        "The champion shaped what was typed and submitted, which favours it.",
    )
