"""Read the input tables of a ranking comparison and score their queries, in shards."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import polars as pl

from unseat.comparison.config import Missing, SelfMatches
from unseat.comparison.ranking import scoring
from unseat.comparison.ranking.scoring import ModelScores, ScoredColumns
from unseat.comparison.ranking.unjudged import DEFAULT_POOL_DEPTH
from unseat.datasets import lists, query_attributes
from unseat.datasets.attributes import select_attribute_fields
from unseat.datasets.holdout import Holdout, read_holdout
from unseat.datasets.lists import ITEM, LABEL, PAIR_FIELDS, POSITION, RANK, SCORE, ResultSource
from unseat.datasets.population import DEFAULT_UNITS, Population
from unseat.datasets.query_attributes import QUERY_FIELD, TEXT, Fields, QueryOverlap
from unseat.errors import InputError, quote_value, quote_values, suggest_close_match
from unseat.execution import Shards
from unseat.execution.embedded import EmbeddedEngine, collect_if_fits
from unseat.metrics.clicks import PositionBias
from unseat.metrics.names import Metric
from unseat.metrics.ranking import METRICS_USING_ALL_LABELS, clicks
from unseat.parameters import Parameter
from unseat.tables import cells
from unseat.tables.batches import QUERY, Batch, build_query_batch, map_batches
from unseat.tables.table import Chunks, Field, Table

SHARD_VALUES = 12_000_000  # per shard of a streamed table of labels and scores
QUERY_OVERHEAD_VALUES = 8  # size of a query's attributes and index, in values
LABELS, QUERIES, DATA = "labels", "queries", "data"
MEMORY_SHARES = {QUERIES: 1, LABELS: 2}  # in-memory labels avoid spilling the results

type ChunkStreams = Mapping[str, Iterable[pl.DataFrame]]


class HoldoutTables(NamedTuple):
    """The tables that all models share. `labels` may be the same table as `data`."""

    labels: Table
    queries: Table | None
    data: Table | None

    def find_text_table(self) -> Table | None:
        """Return the first table that has the query text."""
        tables = (self.queries, self.labels, self.data)
        return next((table for table in tables if table and table.has_column(TEXT)), None)


@dataclass(frozen=True)
class RankingInputs:
    """The tables of one comparison."""

    models: Sequence[ResultSource]  # the champion first
    labels: Table
    queries: Table | None
    bias: PositionBias | None = None  # of the labels, if they are clicks
    pooled: bool | None = None  # by default, whether any label says "not relevant"
    self_matches: SelfMatches | None = None

    @property
    def names(self) -> list[str]:
        """The model names, the champion's first."""
        return [model.model for model in self.models]

    @property
    def tables(self) -> list[Table]:
        """The distinct tables, in order of precedence for query attributes."""
        tables = [self.queries, self.labels, *(model.table for model in self.models)]
        return list(dict.fromkeys(filter(None, tables)))


@dataclass(frozen=True)
class ScoredShard:
    """One shard of the holdout, with every model's scores."""

    query_attributes: pl.DataFrame
    models: Sequence[ModelScores]
    holdout: Holdout | None = None  # if the labels are in a separate table
    pooled: bool = False  # as this shard was scored
    overlap: QueryOverlap | None = None  # with the table of queries
    click_counts: tuple[int, int] = (0, 0)  # total and clicked rows of a log with score columns


@dataclass(frozen=True)
class Scorer:
    """Computes every model's metric values per query."""

    inputs: RankingInputs
    metrics: Sequence[Metric]
    fields: Mapping[Table, Fields]
    missing: Missing | None

    @property
    def uses_positions(self) -> bool:
        """Whether the labels are read with their positions."""
        return self.inputs.bias is not None and any(m.definition is clicks for m in self.metrics)

    def score_shards(self) -> Shards[ScoredShard]:
        """Stream the results if the labels and queries fit in memory, or else shuffle by query."""
        streams, engine = self._open_streams(), self.inputs.labels.engine
        if self.inputs.self_matches == "drop":
            streams |= {n: s.map(_drop_self_matches) for n, s in streams.items() if n != QUERIES}
        if isinstance(engine, EmbeddedEngine):
            buffered = {
                n: collect_if_fits(streams[n], memory_share)
                for n, memory_share in MEMORY_SHARES.items()
                if n in streams
            }
            in_memory = {name: rows for name, rows in buffered.items() if rows}
            if len(in_memory) == len(buffered):
                return self._score_streams(engine, {**streams, **in_memory})
        frames = engine.shuffle(
            QUERY, {name: stream.to_shards() for name, stream in streams.items()}
        )
        if DATA in streams:
            return frames.map(self._score_data_shard).persist()
        shards = frames.map(lambda shard: {name: [rows] for name, rows in shard.items()})
        scored_shards = shards.map(partial(self._score_tables, None)).persist()
        if scored_shards.aggregate(lambda scored_shard: {scored_shard.pooled}) == {True, False}:
            return shards.map(partial(self._score_tables, True)).persist()
        return scored_shards

    def _score_streams(self, engine: EmbeddedEngine, streams: ChunkStreams) -> Shards[ScoredShard]:
        if DATA not in streams:
            return engine.parallelize([self._score_tables(None, streams)])
        build_shard = partial(self._build_scored_shard, self._read_queries(streams))
        return map_batches(
            self._score_batch,
            streams[DATA],
            lambda batches: engine.store_shards(map(build_shard, _coalesce_batches(batches))),
        )

    def _open_streams(self) -> dict[str, Chunks]:
        inputs, fields, labels = self.inputs, self.fields, self.inputs.labels
        streams = {}
        if inputs.queries:
            streams[QUERIES] = inputs.queries.read_chunks({**QUERY_FIELD, **fields[inputs.queries]})
        # An unrated row is a result and not a label, so ratings are read apart from the scores.
        has_ratings = lists.has_ratings(labels) and not self.uses_positions
        if all(model.table is labels for model in inputs.models) and not has_ratings:
            scores = {key: model.score_field for key, model in self._get_models_by_key().items()}
            label = Field(LABEL, cells.parse_finite_numbers)
            data_fields = {**PAIR_FIELDS, LABEL: label, **scores, **fields[labels]}
            read_data = lists.read_click_chunks if self.uses_positions else Table.read_chunks
            return streams | {DATA: read_data(labels, data_fields)}
        read_labels = lists.read_click_chunks if self.uses_positions else lists.read_label_chunks
        streams[LABELS] = read_labels(labels, fields[labels])
        return streams | {
            key: m.read_chunks(fields[m.table]) for key, m in self._get_models_by_key().items()
        }

    def _get_models_by_key(self) -> dict[str, ResultSource]:
        return {f"{SCORE} {index}": model for index, model in enumerate(self.inputs.models)}

    def _score_batch(self, batch: Batch) -> ScoredColumns:
        table = self.inputs.labels
        return scoring.score_columns(
            batch, table, list(self._get_models_by_key()), self.metrics, self.fields[table]
        )

    def _score_data_shard(self, shard: Mapping[str, pl.DataFrame]) -> ScoredShard:
        queries = self._read_queries({name: [rows] for name, rows in shard.items()})
        return self._build_scored_shard(queries, self._score_batch(build_query_batch(shard[DATA])))

    def _build_scored_shard(
        self, queries: pl.DataFrame | None, scored: ScoredColumns
    ) -> ScoredShard:
        counts = (scored.row_count, scored.click_count) if self.uses_positions else (0, 0)
        shard = ScoredShard(scored.query_attributes, scored.models, click_counts=counts)
        return _join_queries(shard, queries)

    def _read_queries(self, streams: ChunkStreams) -> pl.DataFrame | None:
        if (table := self.inputs.queries) is None:
            return None
        return query_attributes.read_query_attributes(streams[QUERIES], table, self.fields[table])

    def _score_tables(self, pooled: bool | None, streams: ChunkStreams) -> ScoredShard:
        labels, decision_metric = self.inputs.labels, self.metrics[0]
        queries = self._read_queries(streams)
        holdout = read_holdout(streams[LABELS], labels, self.fields[labels], self.uses_positions)
        pooled = pooled or self.inputs.pooled
        if pooled is None:
            pooled = bool((holdout.label <= 0).any())
        pooled &= (
            not self.uses_positions and decision_metric.definition not in METRICS_USING_ALL_LABELS
        )
        pool_depth = (decision_metric.k or DEFAULT_POOL_DEPTH) if pooled else None
        scored: list[ModelScores] = []
        attributes, champion_depths = holdout.query_attributes, None
        for key, results in self._get_models_by_key().items():
            table, fields = results.table, self.fields[results.table]
            model, model_attributes = scoring.score_results(
                streams[key], table, holdout, self.metrics, fields, champion_depths, pool_depth
            )
            if not (scored or self.missing):
                champion_depths = model.depth
            scored.append(model)
            if model_attributes.width > 1:
                attributes = query_attributes.merge_query_attributes(attributes, model_attributes)
        return _join_queries(ScoredShard(attributes, scored, holdout, pooled), queries)


def _drop_self_matches(chunk: pl.DataFrame) -> pl.DataFrame:
    return chunk.filter(pl.col(ITEM).ne_missing(pl.col(QUERY)))


def _join_queries(shard: ScoredShard, queries: pl.DataFrame | None) -> ScoredShard:
    if queries is None:
        return shard
    overlap = QueryOverlap.from_ids(shard.query_attributes[QUERY], queries[QUERY])
    attributes = query_attributes.merge_query_attributes(shard.query_attributes, queries)
    return replace(shard, query_attributes=attributes, overlap=overlap)


def _coalesce_batches(batches: Iterable[ScoredColumns]) -> Iterator[ScoredColumns]:
    pending, value_count = [], 0
    for batch in batches:
        pending.append(batch)
        value_count += QUERY_OVERHEAD_VALUES * batch.query_attributes.height
        value_count += sum(model.values.size for model in batch.models)
        if value_count >= SHARD_VALUES:
            yield ScoredColumns.from_parts(pending)
            pending, value_count = [], 0
    if pending:
        yield ScoredColumns.from_parts(pending)


def assign_fields_to_tables(inputs: RankingInputs, population: Population) -> dict[Table, Fields]:
    """Assign each query attribute to the first table that has its column."""
    tables, required = inputs.tables, population.get_required_fields()
    for field in required.values():
        if not any(table.has_column(field.name) for table in tables):
            columns = dict.fromkeys(c for t in tables for part in t.parts for c in part.columns)
            suggestion = suggest_close_match(field.name, columns)
            fix = suggestion or t" Add it with {Parameter('queries', 'FILE')}."
            raise InputError(
                t"No input has a column {quote_value(field.name)}; "
                t"they have {quote_values(columns, 12)}.{fix}"
            )
    fields: dict[Table, dict[str, Field]] = {table: {} for table in tables}
    text_field = {TEXT: Field(TEXT, cells.parse_short_text)}
    for key, field in (required | population.get_optional_fields() | text_field).items():
        source_tables = [table for table in tables if table.has_column(field.name)]
        # A model's file covers only the queries that it answered, so all such files are read.
        covers_all_queries = source_tables and source_tables[0] in (inputs.queries, inputs.labels)
        for table in source_tables[:1] if covers_all_queries else source_tables:
            fields[table][key] = field
    excluded = [QUERY, ITEM, "items", LABEL, SCORE, RANK, POSITION, TEXT, *DEFAULT_UNITS]
    excluded += filter(None, [population.unit, population.weight, *population.slices])
    excluded += filter(None, (model.column for model in inputs.models))
    for table in tables:
        # Columns of a model's own table are its outputs, and must not define slices.
        is_shared = table in (inputs.queries, inputs.labels) or any(
            model.column for model in inputs.models if model.table is table
        )
        scan = population.scan and is_shared
        attributes = select_attribute_fields(
            table, excluded, units=not population.unit, scan=scan, per_query=True
        )
        fields[table] |= attributes
        excluded += (field.name for field in attributes.values())
    return dict(fields)
