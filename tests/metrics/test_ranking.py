"""Ranking metrics, against their formulas and pytrec_eval."""

from math import log2

import numpy as np
import pytest
import pytrec_eval
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

import unseat
from tests.support.errors import raises_input_error
from tests.support.samples import compare_ranks, compute_metric, write_file
from unseat import InputError, UserCodeError
from unseat.metrics.names import parse_metrics
from unseat.metrics.ranking import CATALOGUE

FIVE_RELEVANT = dict.fromkeys("abcde", 1)
GRADED_LABELS = {"a": 3, "b": 0, "c": 1, "d": 2, "n": 0}
RANKING = ["b", "a", "x", "c"]  # labels 0, 3, none, 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("metric", "results", "labels", "expected"),
    [
        ("ndcg@10", ["a", "b"], {"a": 0.9, "b": 0.4}, 1),
        ("ndcg@10", ["a"], FIVE_RELEVANT, 1 / sum(1 / log2(rank + 1) for rank in range(1, 6))),
        ("precision@10", ["a"], FIVE_RELEVANT, 1 / 10),
        ("map@2", ["a", "b", "x"], FIVE_RELEVANT, (1 / 1 + 2 / 2) / 5),
        ("ndcg@10", ["x", "a"], {"a": 1}, 1 / log2(3)),
        ("rbp", ["a", "b", "c"], dict.fromkeys("abc", 3), 0.1 * (1 + 0.9 + 0.81)),
        ("dcg", RANKING, GRADED_LABELS, 3 / log2(3) + 1 / log2(5)),
        ("dcg(gain=exp)@3", RANKING, GRADED_LABELS, 7 / log2(3)),
        ("ndcg@2", RANKING, GRADED_LABELS, (3 / log2(3)) / (3 + 2 / log2(3))),
        ("map", RANKING, GRADED_LABELS, (1 / 2 + 2 / 4) / 3),
        ("map(rel=2)", RANKING, GRADED_LABELS, (1 / 2) / 2),
        ("mrr", RANKING, GRADED_LABELS, 1 / 2),
        ("mrr@1", RANKING, GRADED_LABELS, 0),
        ("recall@2", RANKING, GRADED_LABELS, 1 / 3),
        ("success@1", RANKING, GRADED_LABELS, 0),
        ("success@2", RANKING, GRADED_LABELS, 1),
        ("rprec", RANKING, GRADED_LABELS, 1 / 3),
        ("bpref", RANKING, GRADED_LABELS, (1 - 1 / 2 + 1 - 1 / 2) / 3),
        ("judged@3", RANKING, GRADED_LABELS, 2 / 3),
        ("judged@10", RANKING, GRADED_LABELS, 3 / 4),
        ("err", RANKING, GRADED_LABELS, 7 / 16 / 2 + (9 / 16) * (1 / 16) / 4),
        ("err(max=1)", list("abcde"), FIVE_RELEVANT, sum(0.5**rank / rank for rank in range(1, 6))),
        ("rbp(p=0.5)", RANKING, GRADED_LABELS, 0.5 * (0.5 + 0.125 / 3)),
        ("rbp(p=0.5,rel=1)", RANKING, GRADED_LABELS, 0.5 * (0.5 + 0.125)),
        ("mrr", ["x", "a"], {"a": 0.2}, 1 / 2),
        ("judged", ["a"], {"a": -2}, 1),
        ("bpref", ["spam", "a"], {"a": 1, "spam": -2}, 0),
        ("dcg", ["spam", "a"], {"a": 1, "spam": -2}, 1 / log2(3)),
    ],
)
def test_metric_matches_formula(metric, results, labels, expected):
    assert compute_metric(metric, results, labels) == approx(expected)


def test_query_without_relevant_items_scores_zero():
    run = {"perfect": ["a"], "spam": ["a"]}
    record = unseat.compare(run, run, labels={"perfect": {"a": 1}, "spam": {"a": -2}})
    assert record.results[0].champion == (1 + 0) / 2


TREC_NAMES = {
    "ndcg": "ndcg",
    "ndcg@5": "ndcg_cut_5",
    "map(rel={})": "map",
    "map(rel={})@10": "map_cut_10",
    "mrr(rel={})": "recip_rank",
    "precision(rel={})@10": "P_10",
    "recall(rel={})@5": "recall_5",
    "success(rel={})@5": "success_5",
    "rprec(rel={})": "Rprec",
    "bpref(rel={})": "bpref",
}


@pytest.mark.parametrize("seed", range(6))
def test_agrees_with_pytrec_eval_on_ties(seed, small_batches):
    rng, rel = np.random.default_rng(seed), 1 + seed % 2

    def make_lists(values):
        return {
            f"q{q}": {f"d{d}": int(rng.choice(values)) for d in rng.permutation(40)[:size]}
            for q, size in enumerate(rng.integers(1, 30, 60))
        }

    labels, run = make_lists([0, 0, 1, 2, 3]), make_lists(range(-3, 4))
    names = {name.format(rel): trec_name for name, trec_name in TREC_NAMES.items()}
    expected = pytrec_eval.RelevanceEvaluator(labels, set(names.values()), rel).evaluate(run)
    rows = unseat.compare(run, run, labels=labels, metrics=list(names)).per_query()
    assert rows.height == 60 * len(names)
    for query, metric, value in rows.select("query_id", "metric", "champion").iter_rows():
        assert value == approx(expected[query][names[metric]]), (query, metric)


@pytest.mark.slow
@given(
    st.permutations("abcdefgh"),
    st.dictionaries(st.sampled_from("abcdxyz"), st.floats(-2, 4), min_size=1),
)
def test_bounded_metrics_stay_within_one(results, labels):
    run = {"q": results}
    names = [f"{name}@5" for name in CATALOGUE if name not in ("dcg", "clicks")]
    for result in unseat.compare(run, run, labels={"q": labels}, metrics=names).results:
        assert 0 <= result.champion <= 1 + 1e-12


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("nDCG@10", "ndcg@10"),
        ("AP", "map"),
        ("ndcg_cut_10", "ndcg@10"),
        ("RR@10", "mrr@10"),
        ("P@10", "precision@10"),
        ("R(rel=2)@100", "recall(rel=2)@100"),
        ("nDCG(dcg='exp-log2')@10", "ndcg(gain=exp)@10"),
        ("ndcg(gain=linear)@010", "ndcg@10"),
        ("RBP(rel=2.0, p=0.8)", "rbp(p=0.8,rel=2)"),
    ],
)
def test_metric_name_is_normalized(text, name):
    assert parse_metrics([text])[0].name == name


def test_invalid_names_reported_together():
    invalid_names = [
        "ndgc@10",
        "map(gain=exp)",
        "mrr@0",
        "precision",
        "rbp(p=1)",
        "map(rel=nan)",
        "a b(",
    ]
    with raises_input_error("Did you mean 'ndcg'") as raised:
        parse_metrics(["mrr", *invalid_names])
    assert [line.split("'")[1] for line in str(raised.value).splitlines()] == invalid_names


def test_out_of_range_labels_raise():
    with raises_input_error(r"err\(max="):
        compute_metric("err@10", ["a"], {"a": 5})
    with raises_input_error("scale of the labels"):
        compute_metric("ndcg(gain=exp)", ["a"], {"a": 5000})


def test_custom_metric_function():
    def top_two_gain(ranked):
        return ranked.sum(ranked.label * (ranked.rank <= 2))

    assert compute_metric(top_two_gain, RANKING, GRADED_LABELS) == 0 + 3
    write_file("mine.py", "def seen(ranked):\n    return ranked.count / ranked.depth\n")
    (result,) = compare_ranks([1, 1], [1, None], metrics="mine.py:seen").results
    assert (result.metric, result.champion, result.challenger) == ("seen", 0.1, 0.05)


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda ranked: ranked.label, InputError, "one per list"),
        (lambda ranked: -ranked.count, InputError, "at least 0"),
        (lambda ranked: 1 / 0, UserCodeError, r"test_ranking.py, line \d+: ZeroDivisionError"),
        (lambda ranked: ranked.label.fill(0), UserCodeError, "read-only"),
        ("absent.py:f", InputError, "names no file"),
        ("absent.module:f", InputError, "no module"),
        ("math:tangent", InputError, "no function"),
    ],
)
def test_invalid_custom_metric_raises(function, error, message):
    with pytest.raises(error, match=message):
        compute_metric(function, RANKING, GRADED_LABELS)
