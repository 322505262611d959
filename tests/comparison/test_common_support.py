"""Models that differ in coverage or list depth. Data is simulated."""

import polars as pl
import pytest
from pytest import approx

import unseat
from tests.support.cost_configs import make_costs
from tests.support.errors import raises_input_error
from tests.support.samples import (
    compare_ranks,
    get_check,
    make_labels,
    make_run,
    simulate_scored_table,
)


@pytest.mark.parametrize("missing", [None, "zero", "drop"])
def test_omitting_hard_queries_is_never_better(missing):
    (result,) = compare_ranks([1] * 20 + [9] * 15, [1] * 20 + [None] * 15, missing=missing).results
    assert result.verdict != "better"
    assert result.gap == approx(0 if missing == "drop" else -15 / 9 / 35)


def test_coverage_blocks_win():
    incomplete, complete = [1] * 20 + [None] * 15, [1] * 35
    record = compare_ranks(incomplete, complete)
    assert record.results[0].low < 0 < record.results[0].gap
    assert record.blocked_by == ("coverage",)
    assert record.verdict == get_check(record, "coverage").status == "inconclusive"
    assert [(c.answered, c.unanswered) for c in record.coverage] == [(20, 15), (35, 0)]
    assert compare_ranks(incomplete, complete, missing="zero").verdict == "better"
    assert compare_ranks([3] * 20 + [None] * 15, complete).verdict == "better"


def test_coverage_blocks_slice_win():
    queries = {"query_id": list(make_labels(60)), "device": ["web"] * 30 + ["app"] * 30}
    champion = [3] * 30 + [1] * 15 + [None] * 15
    record = compare_ranks(champion, [1] * 60, queries=queries, slices="device")
    assert [r.verdict for r in record.results] == ["better", "inconclusive", "better"]


@pytest.mark.parametrize("metric", ["ndcg@10", "map"])
def test_depth_blocks_win(metric):
    ranks = [1, 7] * 60
    runs = make_run(ranks, 5), make_run(ranks, 100)
    record = unseat.compare(*runs, labels=make_labels(120), metrics=[metric, "ndcg@5"])
    assert record.results[0].low < 0 < record.results[0].gap
    assert record.verdict == get_check(record, "depth").status == "inconclusive"
    assert record.blocked_by == ("depth",)
    assert [model.median_depth for model in record.coverage] == [5, 100]
    assert record.results[1].reason is None
    assert unseat.compare(*runs, labels=make_labels(120), missing="zero").verdict == "better"


@pytest.mark.parametrize("full_list_count", [1, 70])
def test_depth_is_compared_per_query(full_list_count):
    full = make_run([1, 7] * 60)
    truncated = make_run([1, 7] * 60, 5) | dict(list(full.items())[:full_list_count])
    assert unseat.compare(truncated, full, labels=make_labels(120)).blocked_by == ("depth",)


def test_few_short_lists_do_not_block_win():
    champion = make_run([3] * 60) | make_run([3] * 3, 1)
    assert unseat.compare(champion, make_run([2] * 60), labels=make_labels(60)).verdict == "better"


@pytest.mark.parametrize("loss_count", [0, 1, 2, 5])
def test_more_losses_never_raise_the_lower_bound(loss_count):
    lows = [
        compare_ranks([9] * 200, [8] * 30 + [10] * count + [9] * (170 - count)).results[0].low
        for count in (loss_count, loss_count + 2)
    ]
    assert lows[1] < lows[0]


@pytest.mark.parametrize("defect", ["unanswered", "truncated"])
def test_cost_prices_only_common_support(defect):
    """On complete lists the gap is under the break-even gap."""
    champion, challenger = make_run([4] * 300), make_run([2] * 300)
    partial = make_run([4] * 160)
    if defect == "truncated":  # only the gain within depth 3 is real
        champion, challenger = make_run([3, 4] * 150), make_run([1, 4] * 150)
        partial = make_run([3, 4] * 150, 3)
    costs = make_costs("mrr", break_even_gap=0.35)
    record = unseat.compare(partial, challenger, labels=make_labels(300), metrics="mrr")
    assert (record.verdict, record.results[0].gap > 0.34) == ("better", True)
    assert unseat.cost(costs, record).verdict == "inconclusive"
    complete = unseat.compare(champion, challenger, labels=make_labels(300), metrics="mrr")
    assert unseat.cost(make_costs("mrr", break_even_gap=0.1), complete).verdict == "better"


def test_deeper_model_wins_at_champion_depth():
    record = unseat.compare(make_run([4] * 30, 5), make_run([1] * 30, 100), labels=make_labels(30))
    assert (record.verdict, get_check(record, "depth").status) == ("better", "pass")


def test_coverage_under_half_raises():
    few = [1] * 9 + [None] * 11
    with raises_input_error(r"challenger answers 9 of the 20 .*--missing zero"):
        compare_ranks([1] * 20, few)
    assert compare_ranks([1] * 20, few, missing="zero").results[0].challenger == 9 / 20
    assert compare_ranks([1] * 20, few, missing="drop").results[0].units == 9


def test_queries_outside_the_holdout_are_counted_and_not_scored():
    record = unseat.compare(make_run([1, 2, 5]), make_run([1, 2]), labels=make_labels(2))
    assert (record.results[0].gap, record.coverage[0].outside) == (0, 1)


def test_null_score_requires_missing_option():
    rows = simulate_scored_table().with_columns(new=pl.when(pl.col("item_id") < "d4").then("old"))
    with raises_input_error(r"row \d+: 'new' is empty.*--missing zero"):
        unseat.compare("old", "new", data=rows)
    runs = (rows.select("query_id", "item_id", score=m).drop_nulls() for m in ("old", "new"))
    (expected,) = unseat.compare(*runs, labels=rows, missing="zero", names=["old", "new"]).results
    for labels in (None, rows):
        record = unseat.compare("old", "new", data=rows, labels=labels, missing="zero")
        assert record.results == (expected,)
