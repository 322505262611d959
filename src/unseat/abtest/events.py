"""The source for a log with one row per event."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import NamedTuple, Self, override

import polars as pl

from unseat.abtest import cleaning, daily, units
from unseat.abtest.checks import SIGNALS_CHECK
from unseat.abtest.config import SplitConfig
from unseat.abtest.counting import ShardingRequiredError, compute_user_keys
from unseat.abtest.event_totals import EventReducer, EventShard, EventSummary
from unseat.abtest.exposure_checks import (
    check_exposure_balance,
    check_exposure_ids,
    check_exposure_times,
)
from unseat.abtest.exposure_index import build_exposure_index
from unseat.abtest.exposure_table import ExposureTable, read_exposure_table
from unseat.abtest.sampling import Signal, find_repeated_signals
from unseat.abtest.scan import Period, Scanner
from unseat.abtest.source import ExperimentSource, ReadOptions, get_arm_table
from unseat.abtest.users import (
    ARM,
    ENROLLED,
    EXPERIMENT,
    SIGNAL,
    TIME,
    USER,
    Cohort,
    Users,
    find_user_ids,
)
from unseat.errors import (
    InputError,
    NoDataError,
    parse_fraction_option,
    quote_value,
    quote_values,
    suggest_close_match,
)
from unseat.execution import Shards
from unseat.execution.embedded import EmbeddedEngine
from unseat.parameters import Parameter
from unseat.results import Check, Status
from unseat.tables.part import ROW
from unseat.tables.queries import check_value_variants, normalize_query_text
from unseat.tables.table import Chunks, Table

EXPOSURES = "exposures"
VIEW, IMPRESSION = "view", "impression"
FALLBACK_VIEW = "\0view"  # the input that counts impressions, in case the log has no views


class _Group(NamedTuple):
    """All the events of some users, and the reducer that has their exposures."""

    chunks: Iterable[pl.DataFrame]
    reducer: EventReducer

    def clean_and_reduce(self, repeated_signals: Collection[Signal] = ()) -> EventShard:
        (events,) = self.chunks
        return self.reducer.clean_and_reduce(events, repeated_signals)


class EventLogSource(ExperimentSource):
    """An event log. A user with views and no clicks has zero clicks."""

    @classmethod
    @override
    def open_table(cls, table: Table, config: SplitConfig) -> Self | None:
        if not (config.events or table.has_column(SIGNAL)):
            if config.exposures is None:
                return None
            raise InputError(
                t"{table.name} has no 'signal' column, and {Parameter('exposures')} needs an event "
                t"log. Pass {Parameter('events', True)} if each row is an event, such as an order."
            )
        if table.has_column(SIGNAL) and table.has_column("count"):
            raise InputError(
                f"{table.name} has both 'signal' and 'count', but a log is read as one event per "
                "row. Pivot it to a row per user and a column per signal, or drop 'count'."
            )
        if config.cuped:
            raise InputError(
                t"{Parameter('cuped')} is for a table of users. For an event log, "
                t"pass {Parameter('pre_period', True)} and {Parameter('start')}."
            )
        if config.unit is not None and not table.has_column(USER):
            table = replace(table, renamed={**(config.columns or {}), USER: config.unit})
            if isinstance(config.exposures, Table):
                config = replace(config, exposures=replace(config.exposures, renamed=table.renamed))
        return cls(table, config)

    @override
    def list_default_metrics(self) -> list[str]:
        metrics = ["ctr", "completion_rate"]
        return [*metrics, "return_rate"] if self.table.has_column(TIME) else metrics

    @override
    def find_unit_candidates(self, input_names: Collection[str]) -> list[str]:
        return units.find_unit_candidates(
            get_arm_table(self.table, self.config), input_names, is_log=True
        )

    @override
    def read_cohort(self, options: ReadOptions) -> Cohort:
        ratios = [metric for metric in options.standard_metrics if metric.kind == "ratio"]
        reducer = _build_reducer(self.table, replace(options, metrics=[*ratios, *options.metrics]))
        exposures = None
        if isinstance(exposure_table := self.config.exposures, Table):
            log_end = reducer.scanner.as_of or self.table.get_max_time(TIME)
            exposures = read_exposure_table(exposure_table, self.table, options, log_end)
            # An attribute that the exposures have is read from them.
            log_options = replace(
                reducer.scanner.options,
                slices=[name for name in options.attributes if not exposure_table.has_column(name)],
                unit_columns=(),
            )
            scanner = replace(
                reducer.scanner, options=log_options, parse_joined_ids=exposures.parse_log_ids
            )
            reducer = replace(reducer, scanner=scanner)
        return self._read_log(reducer, exposures)

    def _read_log(self, reducer: EventReducer, exposures: ExposureTable | None) -> Cohort:
        scanner = reducer.scanner
        chunks = scanner.read_chunks()
        shards: Shards[EventShard] | None = None
        groups = index = None
        if isinstance(self.table.engine, EmbeddedEngine) and not scanner.event_id_column:
            with suppress(ShardingRequiredError):
                if exposures:
                    index = build_exposure_index(exposures.collect_rows(), exposures.rules)
                group = _Group(chunks, reducer.with_exposures(index))
                shards = self.table.engine.parallelize(
                    [group.reducer.reduce_chunks(chunks, is_bounded=True)]
                )
                sources: Shards[_Group] = self.table.engine.parallelize([group])
        if shards is None:
            sources = groups = _group_by_user(chunks, reducer, exposures)
            shards = groups.map(_Group.clean_and_reduce).persist()
        summary = shards.aggregate(lambda shard: shard.summary)
        has_exposure_rows = exposures is None and summary.has_exposure_rows
        if has_exposure_rows and scanner.options.start and not scanner.reads_earlier_arms:
            scanner = replace(scanner, reads_earlier_arms=True)
            return self._read_log(replace(reducer, scanner=scanner), None)
        checks = list(self._check_exposures(summary, reducer, exposures))
        _validate_summary(summary, reducer)
        signals, select_users = reducer.signals, _select_users
        if (
            FALLBACK_VIEW in signals
            and IMPRESSION in summary.signals
            and VIEW not in summary.signals
        ):
            signals, select_users = {**signals, VIEW: IMPRESSION}, _count_impressions_as_views
            reason = f"The log has no {VIEW!r} signal, so each {IMPRESSION!r} counts as a view."
            checks.append(Check(SIGNALS_CHECK, Status.PASS, reason))
        cohort = replace(
            _build_cohort(
                shards.map(select_users), summary, replace(reducer, signals=signals), sources
            ),
            read_signals=partial(_read_exposed_signals, sources)
            if exposures
            else partial(_read_signals, chunks),
            checks=checks,
            unsupported_metrics=self._list_unsupported_metrics(summary, scanner.options),
        )
        if summary.exposures and (exposures or has_exposure_rows):
            cohort = replace(cohort, entries=summary.exposures.entries)

        repeated_signals = find_repeated_signals(summary.repeats)
        if not scanner.columns:
            repeated_signals.discard(None)
        if summary.is_feed or not repeated_signals:
            return cohort
        groups = _group_by_user(chunks, reducer, exposures) if groups is None else groups
        distinct = groups.map(lambda group: select_users(group.clean_and_reduce(repeated_signals)))
        return replace(cohort, alternative=replace(cohort, shards=distinct.persist()))

    def _check_exposures(
        self, summary: EventSummary, reducer: EventReducer, exposures: ExposureTable | None
    ) -> Iterator[Check]:
        if summary.exposures and (exposures or summary.has_exposure_rows):
            yield check_exposure_balance(summary.exposures, reducer.scanner.options.arms.control)
        if summary.exposures and exposures:
            yield check_exposure_ids(summary.exposures, exposures)
            margin, _ = parse_fraction_option(Parameter("margin"), self.config.margin)
            tests_non_inferiority = margin < 0 or bool(self.config.guardrails)
            yield from check_exposure_times(
                summary.exposures, exposures, tests_non_inferiority=tests_non_inferiority
            )

    def _list_unsupported_metrics(self, summary: EventSummary, options: ReadOptions) -> list[str]:
        """Return the secondary default metrics that would be 0 for every user of this log."""
        if self.config.metrics or summary.is_feed or summary.is_idle:
            return []
        (completion,) = (m for m in options.standard_metrics if m.name == "completion_rate")
        is_supported = {
            "completion_rate": bool(
                summary.signals & set(map(normalize_query_text, completion.numerator))
            ),
            "return_rate": Period.EARLIER in summary.periods,
        }
        guardrails = {name.lower() for name in self.config.guardrails or ()}
        return [name for name in is_supported if not is_supported[name] and name not in guardrails]


def _build_reducer(table: Table, options: ReadOptions) -> EventReducer:
    """Classify each metric input as a retention day, a numeric column or a signal."""
    inputs = options.metrics_by_input
    retention_days = {
        name: day for name, metric in inputs.items() if (day := metric.retention_day) is not None
    }
    columns = [
        name
        for name, metric in inputs.items()
        if name in options.request_columns
        or (table.has_column(name) and name not in retention_days and not metric.built_in)
    ]
    signals = {
        name: normalize_query_text(name)
        for name in inputs
        if name not in columns and name not in retention_days
    }
    if all(m.built_in for m in options.metrics if VIEW in m.numerator + m.denominator):
        signals[FALLBACK_VIEW] = IMPRESSION
    needs_times = (
        table.has_column(TIME)
        or retention_days
        or options.start
        or any(metric.kind == "returned" for metric in options.metrics)
    )
    as_of = options.as_of or (table.get_max_time(TIME) if needs_times else None)
    id_column = cleaning.find_event_id_column(table)
    ids_are_unique = bool(id_column and cleaning.has_unique_event_ids(table, id_column))
    scanner = Scanner(table, options, sorted(set(signals.values())), columns, as_of, id_column)
    return EventReducer(scanner, signals, retention_days, ids_are_unique)


def _validate_summary(summary: EventSummary, reducer: EventReducer) -> None:
    """Raise if the log lacks a period or a signal that the analysis needs."""
    table, options = reducer.scanner.table, reducer.scanner.options
    if not any(summary.periods):
        raise NoDataError(
            t"{table.name} has no events of this experiment and period. "
            t"Check {Parameter('experiment')}, {Parameter('start')} and {Parameter('as_of')}."
        )
    if options.pre_period and Period.BEFORE not in summary.periods:
        fix = t"Export the earlier events" if options.start else t"Pass {Parameter('start')}"
        raise InputError(
            t"{table.name} has no events before {Parameter('start')} or before an exposure. "
            t"{fix}, or omit {Parameter('pre_period')}."
        )
    logged_signals = sorted(summary.signals - {ENROLLED})
    check_value_variants(table.name, "signals", logged_signals)
    for name, signal in reducer.signals.items():
        is_optional = (
            name == FALLBACK_VIEW or options.metrics_by_input[name].built_in or summary.is_idle
        )
        if signal not in logged_signals and not is_optional:
            known_names = sorted({*logged_signals, *table.list_scalar_columns()})
            raise NoDataError(
                f"{table.name} has no signal or column {quote_value(name)}; its signals are "
                f"{quote_values(logged_signals, 8) or 'none'}."
                f"{suggest_close_match(name, known_names)}"
            )


def _build_cohort(
    users: Shards[Users],
    summary: EventSummary,
    reducer: EventReducer,
    sources: Shards[_Group],
) -> Cohort:
    scanner, signals = reducer.scanner, reducer.signals
    arms = scanner.options.arms.validate_names(summary.arms)
    days = daily.find_day_range(summary.events, scanner.table.name)
    event_counts = {
        name: daily.count_events(summary.events, arms, days, signal)
        for name, signal in [*signals.items(), (None, None)]
    }
    unassigned_signals = {kind.signal for kind, _ in summary.events if kind.period and not kind.arm}
    daily_totals = {
        name: event_counts[name] for name in signals if signals[name] not in unassigned_signals
    }
    daily_totals |= daily.tabulate_amounts(summary.amounts, scanner.columns, arms, days)
    has_entries = not summary.is_feed and daily.has_shifted_traffic(summary.events)
    return Cohort(
        users,
        arms,
        partial(find_user_ids, sources.map(lambda group: group.chunks)),
        misassigned_count=summary.misassigned_count,
        daily=daily_totals if scanner.as_of else {},
        event_counts=event_counts,
        days=list(map(daily.format_day, days)) if scanner.as_of and not summary.is_idle else [],
        span=timedelta(days=len(days)) if scanner.as_of else None,
        is_idle=summary.is_idle,
        repeat_count=summary.resent_count,
        entries=summary.entries if has_entries else {},
    )


def _select_users(shard: EventShard) -> Users:
    return shard.users


def _count_impressions_as_views(shard: EventShard) -> Users:
    totals, before = (
        {**inputs, VIEW: inputs[FALLBACK_VIEW]} if FALLBACK_VIEW in inputs else inputs
        for inputs in (shard.users.totals, shard.users.before)
    )
    return replace(shard.users, totals=totals, before=before)


def _group_by_user(
    chunks: Chunks, reducer: EventReducer, exposures: ExposureTable | None
) -> Shards[_Group]:
    projected = chunks.map(lambda chunk: chunk.drop(ROW, EXPERIMENT, strict=False)).to_shards()
    engine = chunks.table.engine
    if exposures is None:
        return engine.shuffle(USER, {USER: projected}).map(lambda s: _Group([s[USER]], reducer))
    rules = exposures.rules
    return engine.shuffle(USER, {USER: projected, EXPOSURES: exposures.shards}).map(
        lambda shard: _Group(
            [shard[USER]], reducer.with_exposures(build_exposure_index(shard[EXPOSURES], rules))
        )
    )


def _read_exposed_signals(groups: Shards[_Group]) -> set[tuple[str, str]]:
    def read_group(group: _Group) -> set[tuple[str, str]]:
        index, pairs = group.reducer.scanner.exposures, set()
        assert index
        arms = pl.Series(ARM, [label.arm for label in index.labels], pl.String)
        for chunk in (chunk for chunk in group.chunks if SIGNAL in chunk):
            times = chunk[TIME].to_physical().to_numpy()
            matches = index.match_events(compute_user_keys(chunk[USER]), times)
            rows = chunk.select(arms.gather(matches.label_codes), SIGNAL).filter(~matches.is_before)
            pairs.update(rows.drop_nulls().unique().rows())
        return pairs

    return groups.aggregate(read_group)


def _read_signals(chunks: Chunks) -> set[tuple[str, str]]:
    if not {ARM, SIGNAL} <= chunks.fields.keys():
        return set()
    return chunks.aggregate(
        lambda chunk: set(chunk.select(ARM, SIGNAL).drop_nulls().unique().rows())
    )
