"""Click logs with position bias. Data is simulated."""

import numpy as np
import polars as pl
import pytest

import unseat
from tests.support.click_logs import simulate_click_log
from tests.support.errors import raises_input_error
from tests.support.samples import get_check, list_estimates, select_run, write_file


def compare_log(log, **options):
    return unseat.compare("old", "new", data=log, **options)


SINGLE_LIST = {
    "query_id": ["q"] * 4,
    "item_id": list("abcd"),
    "position": [1, 2, 4, None],
    "click": [1, 0, 1, None],
    "old": [4, 3, 2, 1],
    "new": [2, 1, 4, 3],
}


def test_corrected_clicks_hand_computed():
    """The challenger ranks c, d, a, b."""

    def compute_value(**options):
        return compare_log(SINGLE_LIST, **options).results[0].challenger

    assert compute_value(position_bias=1) == pytest.approx(4 / 1 + 1 / 3)
    assert compute_value(position_bias=0.5, metrics="clicks@2") == pytest.approx(4**0.5)
    assert compute_value(position_bias=1, clip=3) == pytest.approx(3 + 1 / 3)
    write_file("propensities.csv", "position,propensity\n2,0.6\n1,0.8\n3,0.4\n4,0.1\n")
    assert compute_value(position_bias="propensities.csv") == pytest.approx(0.8 / 0.1 + 0.4 / 0.8)
    (evidence,) = compare_log(SINGLE_LIST, position_bias=1).clicks
    assert evidence.effective_sample_size == pytest.approx((4 + 1 / 3) ** 2 / (4**2 + 1 / 3**2))
    assert evidence.never_shown == 1 / 4


def test_bias_correction_recovers_true_gap():
    log, true_gap = simulate_click_log()
    assert compare_log(log, position_bias=0).verdict == "worse"
    record = compare_log(log, position_bias=1)
    result = record.results[0]
    assert (result.metric, result.verdict) == ("clicks@10", "better")
    assert result.low < true_gap < result.high
    assert result.champion == pytest.approx(log["click"].sum() / 6_000)
    assert {check.status for check in record.checks} == {"pass"}


def test_sweep_reports_stable_exponent_range():
    log, _ = simulate_click_log()
    (evidence,) = compare_log(log, position_bias=1).clicks
    first = evidence.holds_from
    assert (0.2 < first <= 0.8, evidence.holds_to) == (True, 2)
    at_boundary, past_boundary = (
        compare_log(log, position_bias=power) for power in (first, first - 0.1)
    )
    assert (at_boundary.clicks[0].sweep[10]["verdict"], past_boundary.verdict) == (
        "better",
        "inconclusive",
    )
    assert at_boundary.results[0].low < 0
    assert evidence.sweep[round(10 * first)]["gap"] == pytest.approx(at_boundary.results[0].gap)
    assert (at_boundary.verdict, at_boundary.blocked_by) == ("inconclusive", ("position_bias",))


@pytest.mark.parametrize("metric", ["ndcg@10", "clicks@10"])
def test_position_column_requires_position_bias(metric):
    record = compare_log(simulate_click_log()[0], metrics=metric)
    assert record.verdict == get_check(record, "position_bias").status == "inconclusive"
    assert record.blocked_by == ("position_bias",)
    assert "--position-bias" in record.results[0].reason


def test_clicks_with_rank_column_detected_as_click_log():
    assert (
        compare_log(simulate_click_log()[0].rename({"position": "rank"})).verdict == "inconclusive"
    )


@pytest.mark.parametrize(
    "names",
    [
        {"position": "slot"},
        {"position": "x"},
        *({"position": name, "click": "label"} for name in ("slot", "resultPosition", "serp_rank")),
    ],
)
def test_position_column_aliases_require_position_bias(names):
    log = simulate_click_log(requests=1_000)[0].rename(names)
    assert compare_log(log).blocked_by == ("position_bias",)
    assert compare_log(log, position_bias=0).verdict == "worse"
    assert (
        compare_log(log, position_bias=1, columns={"position": names["position"]}).results[0].gap
        > 0
    )


@pytest.mark.parametrize("name", ["page_rank", "bm25_rank", "term_position"])
def test_feature_column_not_detected_as_position(name):
    log = simulate_click_log(requests=1_000)[0].rename({"click": "label", "position": name})
    assert compare_log(log).blocked_by == ()


def test_labels_without_positions_need_no_bias():
    log = simulate_click_log(requests=1_000)[0].rename({"click": "label"}).drop("position")
    assert compare_log(log).blocked_by == ()


def test_never_shown_high_click_rate_blocks_loss():
    """The challenger replaces half of a good top ten by better results that were never shown."""
    rng, rank = np.random.default_rng(0), np.tile(np.arange(1, 16), 4_000)
    click_rate = np.select([rank <= 5, rank <= 10], [0.3, 0.15], 0.5)
    shown = pl.when(pl.col("item_id") <= 10)
    log = pl.DataFrame(
        {
            "query_id": np.arange(len(rank)) // 15,
            "item_id": rank,
            "click": rng.random(len(rank)) < click_rate / rank,
            "old": -rank,
            "new": rank / 20,
        }
    ).with_columns(shown.then("click"), position=shown.then("item_id"))
    assert compare_log(log, position_bias=1).blocked_by == ("never_shown",)
    assert compare_log(log.drop_nulls(), position_bias=1).verdict == "worse"


def test_small_effective_sample_blocks_a_win():
    log = pl.DataFrame(SINGLE_LIST | {"position": [1, 2, 3, 4], "click": [0, 0, 1, 0]}).drop(
        "query_id"
    )
    few, many = (log.join(pl.DataFrame({"query_id": range(n)}), how="cross") for n in (25, 40))
    assert compare_log(few, position_bias=0, metrics="clicks@1").blocked_by == ("effective_sample",)
    assert compare_log(many, position_bias=1).verdict == "better"


def test_click_only_log_raises():
    with raises_input_error("not clicked too"):
        compare_log(simulate_click_log()[0].filter("click"), position_bias=1)


def test_uncorrected_metric_blocked_with_position_bias():
    record = compare_log(simulate_click_log()[0], position_bias=1, metrics=["clicks@10", "mrr"])
    assert [result.verdict for result in record.results] == ["better", "inconclusive"]


@pytest.mark.slow
def test_invariant_to_table_layout_and_row_order(small_batches):
    log, _ = simulate_click_log(requests=200, candidates=14)
    shuffled = log.rename({"request_id": "query_id"}).sample(fraction=1, shuffle=True, seed=0)
    labels = shuffled.drop("old", "new").drop_nulls()
    from_runs = unseat.compare(
        *(select_run(shuffled, m) for m in ("old", "new")), labels=labels, position_bias=1
    )
    from_table = compare_log(log, position_bias=1)
    assert list_estimates(from_runs) == list_estimates(from_table)
    assert from_runs.clicks[0].never_shown == from_table.clicks[0].never_shown > 0


def test_never_shown_blocks_loss():
    log, true_gap = simulate_click_log(candidates=60)
    record = compare_log(log, position_bias=1)
    assert record.results[0].gap < 0 < true_gap < record.results[0].high
    assert (record.verdict, record.blocked_by) == ("inconclusive", ("never_shown",))
    assert get_check(record, "never_shown").status == "inconclusive"
    assert "never shown" in repr(record).partition("\n")[0]


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"position": [0, 1, 2, 3]}, {}, "row 1: 'position' is '0'. Count positions from 1"),
        ({"click": [0, 0, 0, 1]}, {}, "row 4 has a click and no position"),
        ({}, {"position_bias": -1}, "--position-bias is '-1.0'"),
        (
            {},
            {"position_bias": {"position": [1, 2], "propensity": [1, 0.5]}},
            "stops at position 2",
        ),
        (
            {},
            {"position_bias": {"position": [1, 3], "propensity": [1, 0.5]}},
            "each position from 1",
        ),
        ({}, {"position_bias": None, "clip": 5}, "--clip limits .* Pass both"),
    ],
)
def test_invalid_input_raises(change, options, message):
    with raises_input_error(message):
        compare_log(SINGLE_LIST | change, **{"position_bias": 1} | options)


def test_window_of_clicks_still_needs_a_position_bias():
    log, _ = simulate_click_log()
    runs = [log.select("request_id", "item_id", score=model) for model in ("old", "new")]
    labels = log.select("request_id", "item_id", "click")
    for name, column in (("clicks", "click"), ("grades", "label")):
        unseat.window.cut(
            name, labels=labels.rename({"click": column}), reason="test", workspace=name
        )
        record = unseat.compare(*runs, window=name, workspace=name)
        assert ("position_bias" in record.blocked_by) == (name == "clicks")
