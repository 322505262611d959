"""Whether a verdict depends on the order of ties, or on results without labels."""

from itertools import permutations

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import unseat
from tests.support.cost_configs import make_costs
from tests.support.samples import (
    get_check,
    get_statuses,
    select_labels,
    select_run,
    simulate_scored_table,
)
from unseat.comparison.ranking.ranks import compute_sorted_positions, reorder_ties
from unseat.metrics.names import parse_metrics
from unseat.metrics.ranked import Ranked

QUERIES = [f"q{n}" for n in range(30)]


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 3)), min_size=1, max_size=5))
def test_reorder_ties_returns_reversed_best_and_worst(rows):
    score, label = np.array(rows, float).T
    query, (metric,) = np.zeros(len(rows), int), parse_metrics(["dcg@3"])

    def compute_value(order):
        return metric(Ranked(query, np.arange(len(rows)) + 1, label[list(order)], np.array([5])))[0]

    allowed = [o for o in permutations(range(len(rows))) if (np.diff(score[list(o)]) <= 0).all()]
    values = [compute_value(order) for order in allowed]
    selected_rows, positions, tied = compute_sorted_positions(
        query, score, pl.Series(list("abcde")[: len(rows)]), label > 0
    )
    if tied is None:
        assert len(set(values)) == 1
    else:
        ranked = Ranked(query[selected_rows], positions + 1, label[selected_rows], np.array([5]))
        reordered_values = [
            metric(order)[0] for order in reorder_ties(ranked, tied[0] + 1, tied[1] + 1)
        ]
        assert reordered_values == pytest.approx([values[0], max(values), min(values)])


def test_tie_order_blocks_win():
    old, new = (
        dict.fromkeys(QUERIES, scores)
        for scores in ({"a": 3, "z": 2, "b": 1}, dict.fromkeys("abz", 1))
    )
    record = unseat.compare(old, new, labels={q: ["z"] for q in QUERIES}, metrics="mrr")
    assert (record.verdict, record.blocked_by) == ("inconclusive", ("ties",))
    assert record.results[0].low < 0
    assert get_check(record, "ties").values["likely_gap"] == pytest.approx(1 / 3 - 1 / 2)
    assert "and worse" in get_check(record, "ties").reason
    assert "depends on the order of ties" in repr(record).partition("\n")[0]


@pytest.mark.slow
def test_immaterial_ties_pass_in_both_layouts(small_batches):
    rows = simulate_scored_table(400)
    from_table = unseat.compare("old", "new", data=rows)
    from_runs = unseat.compare(
        select_run(rows, "old"), select_run(rows, "new"), labels=select_labels(rows)
    )
    assert get_check(from_table, "ties").reason == get_check(from_runs, "ties").reason
    assert get_check(from_table, "ties").status == "pass"
    untied = rows.with_columns(pl.col("old", "new") + pl.int_range(pl.len()) / 1e6)
    assert "ties" not in get_statuses(unseat.compare("old", "new", data=untied))


def compare_on_pool(challenger, **options):
    """Only the champion's results were labelled."""
    labels = {q: {"a": 1, "b": 1, "c": 1, "d": n % 5 // 4} for n, q in enumerate(QUERIES)}
    runs = ({q: list(items) for q in QUERIES} for items in ("abdc", challenger))
    return unseat.compare(*runs, labels=labels, metrics="precision@3", **options)


def test_unjudged_blocks_loss_and_lists_items():
    record = compare_on_pool("axyb")
    assert (record.verdict, record.blocked_by) == ("inconclusive", ("unjudged",))
    assert "66.7% of the top 3 results of challenger" in get_check(record, "unjudged").reason
    assert [pair.item_id for pair in record.to_label] == ["x"] * 30 + ["y"] * 30
    assert vars(record.to_label[0]) == {
        "model": "challenger",
        "query_id": "q0",
        "item_id": "x",
        "champion_rank": None,
        "challenger_rank": 2,
    }
    assert "Most worth labelling next" in repr(record)


def compare_with_tied_queries(win_count, loss_count, tied_count, **options):
    """The challenger wins on the tied queries, and loses on them in the reverse order."""
    scores = [{"z": 3, "a": 2}] * win_count + [{"a": 3, "b": 2, "z": 1}] * loss_count
    scores += [dict.fromkeys("abz", 1)] * tied_count
    new = {f"q{index}": items for index, items in enumerate(scores)}
    old, labels = (dict.fromkeys(new, items) for items in (["a", "z", "b"], ["z"]))
    return unseat.compare(old, new, labels=labels, metrics="mrr", **options)


def test_borderline_reversal_warns_and_keeps_interval():
    expected = compare_with_tied_queries(41, 60, 0).results[0]
    record = compare_with_tied_queries(40, 60, 1, margin=expected.low - 0.001)
    assert (record.verdict, get_check(record, "ties").status) == ("better", "warn")
    assert record.results[0].low == pytest.approx(expected.low)


def test_cost_inconclusive_for_tie_dependent_gap():
    costs = make_costs("mrr", break_even_gap=0.3)
    record = compare_with_tied_queries(120, 0, 80)
    assert (record.verdict, unseat.cost(costs, record).verdict) == ("better", "inconclusive")
    assert unseat.cost(costs, compare_with_tied_queries(200, 0, 0)).verdict == "better"


def test_equal_unjudged_shares_do_not_block():
    labels = {query: {"a": 1, "b": 1, "c": 0} for query in QUERIES}
    runs = ({query: list(items) for query in QUERIES} for items in ("xyacb", "abcxy"))
    record = unseat.compare(*runs, labels=labels, metrics="ndcg@5")
    assert (record.verdict, get_check(record, "unjudged").status) == ("better", "warn")


def test_unjudged_omitted_if_unpooled_or_fully_judged():
    assert "unjudged" not in get_statuses(compare_on_pool("axyb", pooled=False))
    assert "unjudged" not in get_statuses(compare_on_pool("abcx"))


def test_unjudged_bounds_match_extreme_labels(small_batches):
    rows = simulate_scored_table(300).with_columns(
        pl.col("old", "new") + pl.int_range(pl.len()) / 1e6
    )
    runs = select_run(rows, "old"), select_run(rows, "new")
    is_unjudged = pl.int_range(pl.len()).over("query_id") % 3 == 1
    values = get_check(
        unseat.compare(*runs, labels=select_labels(rows.filter(~is_unjudged)), metrics="ndcg@20"),
        "unjudged",
    ).values
    old, new = (pl.col(model).rank(descending=True).over("query_id") for model in ("old", "new"))
    for bound, favoured in (("min_gap", old < new), ("max_gap", new < old)):
        filled = rows.with_columns(label=pl.when(is_unjudged).then(3 * favoured).otherwise("label"))
        gap = unseat.compare("old", "new", data=filled, metrics="ndcg@20").results[0].gap
        assert values[bound] == pytest.approx(gap)
