"""Units, slices, weights, and per-query gaps."""

import pandas as pd
import polars as pl
import pytest
from pytest import approx

import unseat
from tests.support.errors import raises_input_error
from tests.support.samples import (
    compare_ranks,
    get_check,
    list_estimates,
    make_labels,
    select_labels,
    select_run,
    simulate_scored_table,
)

# 40 desktop queries gain 1/2, and 10 mobile ones lose 1/4.
RANKS = [2] * 50, [1] * 40 + [4] * 10
QUERIES = pl.DataFrame(
    {
        "query_id": list(make_labels(50)),
        "device": ["desktop"] * 40 + ["mobile"] * 10,
        "searches": [1] * 49 + [11],
    }
)


def test_slices_are_scanned_for_harm():
    record = compare_ranks(*RANKS, queries=QUERIES, slices="Device")
    assert [(r.slice, r.units, r.gap, r.verdict) for r in record.results] == [
        ({}, 50, approx((40 / 2 - 10 / 4) / 50), "better"),
        ({"Device": "desktop"}, 40, approx(1 / 2), "better"),
        ({"Device": "mobile"}, 10, approx(-1 / 4), "worse"),
    ]
    assert [r.level for r in record.results] == approx([0.95, 0.975, 0.975])
    assert get_check(record, "slice_harm").status == "fail"
    assert repr(record).startswith("Better: challenger beats champion overall, but it harms")


def test_slice_equals_filtered_table_at_adjusted_level():
    rows = simulate_scored_table(90).with_columns(band=pl.col("query_id").str.tail(1) < "5")
    _, _, sliced = unseat.compare("old", "new", data=rows, slices="band").results
    (filtered,) = unseat.compare("old", "new", data=rows.filter("band"), level=0.975).results
    assert sliced.slice == {"band": "true"}
    assert (sliced.gap, sliced.low, sliced.high) == approx(
        (filtered.gap, filtered.low, filtered.high)
    )


def test_small_slices_make_slice_harm_inconclusive():
    assert (
        get_check(compare_ranks(*RANKS, slices="query_id"), "slice_harm").status == "inconclusive"
    )


def test_null_slice_value_retained():
    record = compare_ranks(*RANKS, queries=QUERIES.head(45), slices="device")
    assert (record.results[1].slice, record.results[1].units) == ({"device": "(none)"}, 5)


def test_pandas_interval_slices():
    queries = QUERIES.to_pandas().assign(band=lambda rows: pd.cut(rows.searches, [0, 5, 20]))
    record = compare_ranks(*RANKS, queries=queries, slices="band", scan=False)
    assert [r.slice["band"] for r in record.results[1:]] == ["(0, 5]", "(5, 20]"]


def test_traffic_weights():
    result = compare_ranks(*RANKS, queries=QUERIES, weight="searches").results[0]
    assert result.gap == approx((40 / 2 - (9 + 11) / 4) / 60)


def test_zero_weight_excluded_from_units():
    queries = QUERIES.with_columns(searches=pl.int_range(50) < 5)
    record = compare_ranks(*RANKS, queries=queries, weight="searches")
    assert (record.results[0].units, record.verdict) == (5, "inconclusive")


@pytest.mark.parametrize("weight", [None, "searches"])
def test_mix_reweighting(weight):
    mix = {"device": {"mobile": 80, "desktop": 20}}
    record = compare_ranks(*RANKS, queries=QUERIES, mix=mix, weight=weight)
    assert record.results[0].gap == approx(0.2 / 2 - 0.8 / 4)


@pytest.mark.parametrize(
    ("mobile", "desktop", "mobile_share"), [("80%", "20%", 0.8), ("100%", 0, 1), ("0%", 0.5, 0)]
)
def test_mix_accepts_percentages_and_zero_in_either_form(mobile, desktop, mobile_share):
    mix = {"device": {"mobile": mobile, "desktop": desktop}}
    record = compare_ranks(*RANKS, queries=QUERIES, mix=mix)
    assert record.results[0].gap == approx((1 - mobile_share) / 2 - mobile_share / 4)


@pytest.mark.parametrize("desktop", [0.2, 20, "20"])
def test_mix_rejects_percentages_with_plain_numbers(desktop):
    with raises_input_error("both percentages and plain numbers"):
        compare_ranks(
            *RANKS, queries=QUERIES, mix={"device": {"mobile": "80%", "desktop": desktop}}
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mix": {"device": {"mobile": 1}}}, "no share for device 'desktop'"),
        ({"mix": {"device": {"mobile": 1, "desktop": 1, "tv": 1}}}, "'tv', and the holdout has no"),
        ({"mix": {"device": {"mobile": -1, "desktop": 2}}}, "at least 0"),
        ({"mix": {"mobile": 0.7, "desktop": 0.3}}, "keyed by column"),
        ({"weight": QUERIES["searches"]}, "name of a column"),
        ({"queries": QUERIES.head(48).with_columns(user_id=1)}, "no user_id, for 2"),
        ({"slices": "devise"}, "Did you mean 'device'"),
        ({"weight": "device"}, "row 1: 'device' is 'desktop', which is not plainly a number"),
        ({"weight": "searches", "queries": QUERIES.head(48)}, "not given for 2 .*'q48'"),
        ({"weight": "searches", "queries": QUERIES.with_columns(searches=-1)}, "negative"),
        ({"weight": "searches", "queries": QUERIES.with_columns(searches=0)}, "Every 'searches'"),
        ({"queries": QUERIES.with_columns(pl.col("query_id") + "!")}, "none of the holdout's"),
        (
            {"slices": "device", "queries": QUERIES.with_columns(query_id=pl.lit("q0"))},
            "row 41: query 'q0' has 'mobile' for 'device', but 'desktop' at the queries, row 40",
        ),
    ],
)
def test_invalid_population_options_raise(options, message):
    with raises_input_error(message):
        compare_ranks(*RANKS, **{"queries": QUERIES, **options})


@pytest.mark.parametrize("table_name", ["labels", "queries", "champion", "challenger"])
def test_user_id_is_default_unit_from_any_table(table_name):
    rows, user = simulate_scored_table(), pl.col("query_id").str.tail(1).alias("user_id")
    tables = {
        "champion": select_run(rows, "old"),
        "challenger": select_run(rows, "new"),
        "labels": select_labels(rows),
        "queries": rows.select("query_id").unique(),
    }
    tables[table_name] = tables[table_name].with_columns(user)
    record = unseat.compare(tables.pop("champion"), tables.pop("challenger"), **tables)
    assert (record.unit, record.results[0].units) == ("user_id", 10)
    assert list_estimates(record) == list_estimates(
        unseat.compare("old", "new", data=rows.with_columns(user))
    )


def test_unit_falls_back_to_session_then_query():
    queries = QUERIES.with_columns(
        user_id=pl.Series(["7"] * 20 + [None] * 30), session_id=pl.Series(["7"] * 45 + [None] * 5)
    )
    record = compare_ranks(*RANKS, queries=queries)
    assert record.unit == "user_id, else session_id, else query_id"
    assert record.results[0].units == 1 + 1 + 5


def test_largest_losses_and_gains():
    queries = {"q1": "oak desk"}
    record = compare_ranks([1, 1, 2, 4, 3], [2, 4, 1, 1, 3], queries=queries)
    losses = [(delta.query_id, delta.query, delta.gap) for delta in record.largest_losses]
    assert losses == [("q1", "oak desk", 1 / 4 - 1), ("q0", None, 1 / 2 - 1)]
    assert [delta.query_id for delta in record.largest_gains] == ["q3", "q2"]


def test_per_query_values():
    rows = compare_ranks(*RANKS, queries=QUERIES, slices="device", weight="searches").per_query()
    assert rows.height == 50
    assert rows.row(by_predicate=pl.col("query_id") == "q49", named=True) == {
        "query_id": "q49",
        "model": "challenger",
        "metric": "mrr",
        "champion": 1 / 2,
        "challenger": 1 / 4,
        "gap": -1 / 4,
        "weight": 11,
        "device": "mobile",
    }


def test_slice_values_unicode_normalized():
    forms = pl.Series(["caf\u00e9", "cafe\u0301"])
    rows = simulate_scored_table().with_columns(
        shop=pl.lit(forms).gather(pl.col("query_id").str.len_chars() % 2)
    )
    assert rows["shop"].n_unique() == 2
    _, sliced = unseat.compare("old", "new", data=rows, slices="shop").results
    assert sliced.slice == {"shop": "caf\u00e9"}
