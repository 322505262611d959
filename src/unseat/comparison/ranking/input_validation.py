"""Validation of a ranking comparison's tables, from totals over the scored shards."""

from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from unseat import hashing
from unseat.comparison.checks import QUERY_IDS_CHECK
from unseat.comparison.ranking import id_sample, result_validation
from unseat.comparison.ranking.common_support import AnswerCounts, compute_coverage
from unseat.comparison.ranking.id_sample import MIN_RESPELT_QUERIES, IdSample, Respelling
from unseat.comparison.ranking.inputs import RankingInputs, ScoredShard, Scorer
from unseat.comparison.ranking.scoring import MAX_UNMATCHED_ITEMS, ResultDiagnostics
from unseat.comparison.result import Coverage
from unseat.datasets.holdout import SAMPLED_QUERIES
from unseat.datasets.lists import ITEM, ResultSource
from unseat.datasets.population import DEFAULT_UNITS
from unseat.datasets.query_attributes import QueryOverlap
from unseat.errors import IdSummary, InputError, quote_values
from unseat.execution import Shards
from unseat.inference.checks import ITEM_IDS_CHECK
from unseat.results import Check, Status
from unseat.tables.altered_ids import normalize_ids
from unseat.tables.batches import QUERY

MIN_CLICK_ONLY_ROWS = 10  # from which a log with no unclicked row is invalid


class InputValidation(NamedTuple):
    """The findings on inputs that raised no error."""

    coverage: list[Coverage]  # by model
    format_checks: list[Check]  # violations of `order` and `item_ids`
    direction_checks: list[Check]
    respellings: list[list[Respelling | None]]  # of item ids and of query ids, each by model


class _ModelTotals(NamedTuple):
    answers: AnswerCounts
    diagnostics: ResultDiagnostics | None
    order_validities: set[bool | None]


class _InputTotals(NamedTuple):
    models: tuple[_ModelTotals, ...]
    overlap: QueryOverlap | None
    click_counts: tuple[int, int]
    sample_keys: list[int]
    champion_auc_sums: result_validation.AucSums


def validate_scored_inputs(scorer: Scorer, shards: Shards[ScoredShard]) -> InputValidation:
    """Raise on inconsistent tables, and check that each model's results were read correctly."""
    inputs = scorer.inputs
    totals = shards.aggregate(_compute_totals)
    _validate_labels_and_queries(scorer, totals)
    models = list(zip(inputs.models, totals.models, strict=True))
    matching_models = [
        model for model, (_, diagnostics, _) in models if diagnostics and diagnostics.labelled_count
    ]
    coverage, format_errors = [], []
    for model, (answers, diagnostics, order_validities) in models:
        if diagnostics and not diagnostics.list_count:
            raise InputError(f"{model.table.name} has only empty lists. Check that the model ran.")
        outside = diagnostics.outside if diagnostics else IdSummary(0, [])
        coverage.append(
            compute_coverage(model, answers, outside, inputs.labels.name, scorer.missing)
        )
        format_errors.append(
            result_validation.check_score_order(model.model, order_validities)
            | _check_unmatched_items(model.model, diagnostics, matching_models, shards)
        )
    champion, *challengers = inputs.names
    champion_errors, *challenger_errors = format_errors
    format_checks = [
        Check(name, Status.INCONCLUSIVE, reason, challenger)
        for challenger, errors in zip(challengers, challenger_errors, strict=True)
        for name, reason in (*champion_errors.items(), *errors.items())
    ]
    direction_checks = result_validation.check_ranker_direction(champion, totals.champion_auc_sums)
    respellings = [_inspect_item_ids(inputs, shards, totals.sample_keys)]
    if scorer.missing != "drop":
        respellings.append([_find_respelt_query_ids(shards, i, c) for i, c in enumerate(coverage)])
    return InputValidation(
        coverage, format_checks, [] if champion_errors else direction_checks, respellings
    )


def _compute_totals(shard: ScoredShard) -> _InputTotals:
    ids, holdout = shard.query_attributes[QUERY], shard.holdout
    models = tuple(
        _ModelTotals(
            AnswerCounts.from_scores(model, ids), model.diagnostics, set(model.order_validities)
        )
        for model in shard.models
    )
    sample_keys = holdout.keys[holdout.is_sampled[:-1]].tolist() if holdout else []
    return _InputTotals(
        models, shard.overlap, shard.click_counts, sample_keys, shard.models[0].auc_sums
    )


def _validate_labels_and_queries(scorer: Scorer, totals: _InputTotals) -> None:
    row_count, click_count = totals.click_counts
    if row_count == click_count >= MIN_CLICK_ONLY_ROWS:
        raise InputError(
            f"Every row of {scorer.inputs.labels.name} is a click, so no item is irrelevant. "
            "Export the items that were not clicked too."
        )
    queries, overlap = scorer.inputs.queries, totals.overlap
    if not (overlap and queries):
        return
    overlap.require_overlap(queries)
    column = next((name for name in DEFAULT_UNITS if name in scorer.fields[queries]), None)
    if column and (missing_ids := overlap.missing_ids):  # each would be counted as a separate unit
        raise InputError(
            f"{queries.name} has no row, and so no {column}, for {missing_ids.count:,} labelled "
            f"queries ({missing_ids}). Add them, with an empty cell where {column} is unknown."
        )


def _check_unmatched_items(
    model: str,
    diagnostics: ResultDiagnostics | None,
    matching_models: Sequence[ResultSource],
    shards: Shards[ScoredShard],
) -> dict[str, str]:
    """Return the `item_ids` reason if `model` shares no item with the labels or other models."""
    if not diagnostics or diagnostics.labelled_count:
        return {}
    items = sorted(set(diagnostics.unmatched_items))[:MAX_UNMATCHED_ITEMS]
    if not items or any(
        other.read_chunks({}).aggregate(lambda chunk: chunk[ITEM].is_in(items).any())
        for other in matching_models
    ):
        return {}
    labelled_items = shards.aggregate(
        lambda shard: shard.holdout and IdSummary.from_ids(shard.holdout.item.unique())
    )
    reason = (
        f"No item that {model} returned has a label, so the ids may be spelt differently: "
        f"it has {quote_values(items)}, and the labels {labelled_items or IdSummary(0, [])}."
    )
    return {ITEM_IDS_CHECK: reason}


def _inspect_item_ids(
    inputs: RankingInputs, shards: Shards[ScoredShard], sample_keys: Sequence[int]
) -> list[Respelling | None]:
    """Validate self-matches unless configured, and return each model's respelling of item ids."""
    if not sample_keys:  # one table has the same items for the labels and every model
        return [None] * len(inputs.models)
    max_key = sorted(sample_keys)[:SAMPLED_QUERIES][-1]  # the greatest key of the overall sample

    def sample_shard(shard: ScoredShard) -> IdSample:
        assert shard.holdout  # narrows the type: `sample_keys` come from holdouts
        results = [model.top_items for model in shard.models if model.top_items is not None]
        return IdSample.from_holdout(shard.holdout, results).truncate(max_key)

    sample = shards.aggregate(sample_shard)
    if inputs.self_matches is None:
        id_sample.validate_self_matches(inputs.names, sample)
    return id_sample.find_respellings(inputs.names, sample)


def _find_respelt_query_ids(
    shards: Shards[ScoredShard], model_index: int, coverage: Coverage
) -> Respelling | None:
    """Match a sample of a model's unanswered queries to its ids that the holdout lacks."""
    if min(coverage.unanswered, coverage.outside) < MIN_RESPELT_QUERIES:
        return None

    def sample_unanswered(shard: ScoredShard) -> list[pl.DataFrame]:
        ids = shard.query_attributes[QUERY].filter(shard.models[model_index].depth == 0)
        rows = pl.DataFrame({"labelled": ids, "key": hashing.hash_ids(ids)})
        return [rows.bottom_k(SAMPLED_QUERIES, by="key")]

    sample = pl.concat(shards.aggregate(sample_unanswered)).bottom_k(SAMPLED_QUERIES, by="key")
    sample = sample.with_columns(form=normalize_ids(pl.col("labelled")))

    # Two spellings of one id hash to different shards, so every shard sees the whole sample.
    def match_outside(shard: ScoredShard) -> list[pl.DataFrame]:
        rows = pl.DataFrame({"returned": shard.models[model_index].outside_ids})
        return [rows.with_columns(form=normalize_ids(pl.col("returned"))).join(sample, "form")]

    pairs = pl.concat(shards.aggregate(match_outside)).sort("labelled", "returned")
    count = pairs["labelled"].n_unique()
    if count < MIN_RESPELT_QUERIES:
        return None
    share = count / sample.height * coverage.unanswered / (coverage.answered + coverage.unanswered)
    returned_id, labelled_id = pairs.select("returned", "labelled").row(0)
    return Respelling(coverage.model, count, share, returned_id, labelled_id, QUERY_IDS_CHECK)
