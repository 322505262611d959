"""Each fast kernel against a reference implementation."""

from collections import Counter

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from tests.support.samples import compute_metric
from unseat import hashing
from unseat.comparison.ranking.ranks import compute_sorted_positions
from unseat.stats.student import compute_t_quantile
from unseat.tables.batches import map_batches
from unseat.tables.pairs import Pairs

NEARLY_EQUAL_SCORES = [
    0.0,
    -0.0,
    1.0,
    1 + 2**-52,
    -1.0,
    -1 - 2**-52,
    5e-324,
    1700000000.0,
    1700000030.0,
]
SCORES = st.sampled_from(NEARLY_EQUAL_SCORES) | st.floats(allow_nan=False)
ITEMS = st.text("ab9é€", min_size=1, max_size=3)
PAIRS = st.lists(st.tuples(st.integers(0, 3), st.sampled_from("abcdef")), max_size=20)


@given(
    st.lists(st.dictionaries(ITEMS, st.tuples(SCORES, st.booleans()), min_size=1), min_size=1),
    st.booleans(),
)
def test_sorted_positions(small_batches, lists, is_sorted):
    rows = [
        (q, s, item, flag) for q, entries in enumerate(lists) for item, (s, flag) in entries.items()
    ]
    if is_sorted:
        rows.sort(key=lambda row: (row[0], -row[1]))
    expected_order = sorted(
        range(len(rows)), key=lambda i: (-rows[i][0], *rows[i][1:3]), reverse=True
    )
    query, scores, items, is_selected = zip(*rows, strict=True)
    actual = compute_sorted_positions(
        np.array(query), np.array(scores), pl.Series(items), np.array(is_selected)
    )[:2]
    assert list(zip(*actual, strict=True)) == [
        (i, rank) for rank, i in enumerate(expected_order) if is_selected[i]
    ]


@pytest.mark.parametrize("order", ["abc", "bca", "cab", "cba"])
@pytest.mark.parametrize("metric", ["mrr", "mrr@10"])
def test_ties_broken_by_descending_id(order, metric):
    assert compute_metric(metric, dict.fromkeys(order, 1.0), {"a": 1}) == 1 / 3


def test_scores_keep_64_bits():
    assert compute_metric("mrr", {"b": 1700000000, "a": 1700000030}, {"a": 1}) == 1


def test_integer_ids_tie_as_text():
    assert compute_metric("mrr", {10: 1.0, 9: 1.0}, {"9": 1}) == 1


def build_pairs(rows, force_collisions):
    query, item = np.array([q for q, _ in rows], int), pl.Series([i for _, i in rows], dtype=str)
    pairs = Pairs(query, item)
    if force_collisions:
        vars(pairs)["hashes"] = np.zeros(len(rows), np.uint32)
        vars(pairs)["_item_hashes"] = -query.view(np.uint64)
    return pairs


@given(PAIRS, PAIRS, st.booleans())
def test_pairs(left, right, force_collisions):
    pairs = build_pairs(left, force_collisions)
    duplicates = [
        (row, left.index(pair)) for row, pair in enumerate(left) if left.index(pair) < row
    ]
    assert list(zip(*pairs.find_duplicates(), strict=True)) == duplicates
    matches = [(i, j) for i, a in enumerate(left) for j, b in enumerate(right) if a == b]
    assert (
        sorted(zip(*pairs.find_matches(build_pairs(right, force_collisions)), strict=True))
        == matches
    )


@pytest.mark.slow
@given(st.lists(st.tuples(st.integers(0, 12), st.integers(1, 90)), min_size=1), st.integers(5, 99))
def test_query_not_split_across_batches(small_batches, runs, chunk):
    ids = [str(query) for query, size in runs for _ in range(size)]

    def list_query_sizes(batch):
        assert batch.rows["query_id"].equals(batch.ids.gather(batch.list_indices))
        return list(zip(batch.ids, batch.sizes, strict=True))

    actual = map_batches(
        list_query_sizes, list(pl.DataFrame({"query_id": ids}).iter_slices(chunk)), list
    )
    assert sorted(pair for batch in actual for pair in batch) == sorted(Counter(ids).items())


@given(st.lists(st.text(max_size=300)))
def test_fnv1a(monkeypatch, texts):
    monkeypatch.setattr(hashing, "HASH_BLOCK_SIZE", 4)
    assert hashing.fnv1a(pl.Series(texts, dtype=str)).tolist() == [
        hashing.fnv1a_bytes(text.encode()) for text in texts
    ]


def test_hashes_match_known_values():
    assert hashing.fnv1a(pl.Series(["foobar"]))[0] == 0x85944171F73967E8
    assert hashing.hash_ids(pl.Series(["exp-1" + "\0" * 8]))[0] % 10_000 == 3583


@pytest.mark.parametrize("degrees_of_freedom", [1, 42, 1_999, 2_000, 10**6])
@pytest.mark.parametrize("probability", [0.8, 0.975, 1 - 1e-7])
def test_t_quantile(degrees_of_freedom, probability):
    assert compute_t_quantile(probability, degrees_of_freedom) == pytest.approx(
        stats.t.ppf(probability, degrees_of_freedom), rel=1e-9
    )


@given(st.lists(st.sampled_from([0, 1, 2, 2**40, 2**40 + 1, 2**63, 2**64 - 1])))
def test_sort_hashes_is_stable(numbers):
    keys = np.array(numbers, np.uint64)
    order, ordered = hashing.sort_hashes(keys)
    assert (order.tolist(), ordered.tolist()) == (
        np.argsort(keys, kind="stable").tolist(),
        sorted(numbers),
    )
