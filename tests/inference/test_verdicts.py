"""Verdicts, margins and power of paired comparisons."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from calibration import measure_false_wins
from calibration.paired import CASES, evaluate_gaps
from pytest import approx
from scipy import stats

import unseat
from tests.support.samples import compare_ranks, get_check, list_estimates, simulate_scored_table
from unseat.abtest.checks import SAMPLE_RATIO_CHECK
from unseat.inference.verdicts import decide_verdict
from unseat.results import Check, Status


@pytest.mark.parametrize(
    ("low", "high", "margin", "verdict"),
    [
        (0.02, 0.05, 0.01, "better"),
        (-0.05, -0.02, 0, "worse"),
        (-0.005, -0.002, -0.01, "better"),
        (-0.01, 0.02, 0.03, "below_margin"),
        (0.01, 0.05, 0.03, "inconclusive"),
        (0, 0, 0, "inconclusive"),
        (0.1 + 0.2, 0.1 + 0.2, 0.3, "inconclusive"),
    ],
)
def test_verdict_precedence(low, high, margin, verdict):
    assert decide_verdict(low, high, margin) == (verdict, (), None)


@pytest.mark.parametrize(
    ("name", "on_gain", "on_loss"),
    [
        (SAMPLE_RATIO_CHECK, "inconclusive", "inconclusive"),
        ("coverage", "inconclusive", "worse"),
        ("slice_harm", "better", "worse"),
    ],
)
def test_violated_check_applies_declared_effect(name, on_gain, on_loss):
    violated = Check(name, Status.FAIL, "")
    for (low, high), expected in (((0.1, 0.2), on_gain), ((-0.2, -0.1), on_loss)):
        verdict, blocked_by, _ = decide_verdict(low, high, 0, [violated])
        assert (verdict, blocked_by) == (expected, (name,) if expected == "inconclusive" else ())
    for status in (Status.PASS, Status.WARN, Status.NOT_RUN):
        assert decide_verdict(0.1, 0.2, 0, [replace(violated, status=status)]).verdict == "better"


def test_identical_runs():
    (result,) = compare_ranks([1] * 15, [1] * 15).results
    assert (result.gap, result.high, result.ties, result.p_value) == (0, 0, 15, 1)
    assert result.low == approx(-stats.beta.ppf(0.975, 1, 15), rel=0.01)  # the pseudo-unit's weight
    assert (result.verdict, result.units_needed) == ("inconclusive", None)


def test_constant_gaps_give_zero_width_studentized_interval():
    (result,) = compare_ranks([3] * 12, [1] * 12, method="studentized").results
    assert result.low == result.high == approx(1 - 1 / 3)
    assert result.verdict == "better"


def test_nine_units_are_inconclusive():
    record = compare_ranks([3] * 9, [1] * 9)
    assert record.verdict == get_check(record, "units").status == "inconclusive"


def test_studentized_result_is_antisymmetric():
    (forward,), (reverse,) = (
        unseat.compare(*pair, data=simulate_scored_table(), method="studentized").results
        for pair in (("old", "new"), ("new", "old"))
    )
    assert (reverse.gap, reverse.low, reverse.high) == approx(
        (-forward.gap, -forward.high, -forward.low)
    )
    assert (reverse.wins, reverse.losses) == (forward.losses, forward.wins)
    assert (forward.verdict, reverse.verdict) == ("better", "worse")


def test_invariant_to_row_order_and_batch_size(request):
    rows = simulate_scored_table(200).with_columns(user_id=pl.col("query_id").str.head(3))
    metrics = ["ndcg@5", "err", "map", "bpref"]
    expected = unseat.compare("old", "new", data=rows, metrics=metrics).to_dict()
    request.getfixturevalue("small_batches")
    for changed in (rows, rows.reverse(), rows.sample(rows.height, shuffle=True, seed=0)):
        assert unseat.compare("old", "new", data=changed, metrics=metrics).to_dict() == expected


@pytest.mark.parametrize("unit", ["user_id", "session_id"])
def test_invariant_to_duplicates_within_unit(unit):
    once = simulate_scored_table()
    copies = pl.concat(
        once.with_columns(pl.col("query_id").alias(unit), query_id=pl.col("query_id") + f"-{copy}")
        for copy in range(20)
    )
    copied = unseat.compare("old", "new", data=copies)
    assert copied.unit == unit
    assert list_estimates(copied)[0][1:] == approx(
        list_estimates(unseat.compare("old", "new", data=once))[0][1:]
    )
    (naive,) = unseat.compare("old", "new", data=copies, unit="query_id").results
    assert naive.gap == approx(copied.results[0].gap)
    assert naive.low > copied.results[0].low


def test_non_inferiority_allows_for_a_rare_failure():
    (result,) = compare_ranks([1] * 40, [1] * 40, margin=-0.02).results
    assert (result.verdict, result.blocked_by) == ("inconclusive", ())
    assert result.units_needed == approx(3.7 / 0.02, rel=0.06)
    assert compare_ranks([1] * 400, [1] * 400, margin=-0.02).verdict == "better"


def test_small_gain_that_only_a_t_test_accepts_is_explained():
    (result,) = compare_ranks([2] * 100, [1] * 4 + [2] * 96).results
    assert (result.p_value < 0.05, result.low < 0, result.verdict) == (True, True, "inconclusive")
    assert result.reason and result.units_needed > 200
    assert compare_ranks([2] * 100, [1] * 12 + [2] * 88).verdict == "better"


def test_added_losses_never_raise_the_lower_bound():
    lows = [
        compare_ranks([9] * 200, [8] * 30 + [10] * loss_count + [9] * (170 - loss_count))
        .results[0]
        .low
        for loss_count in range(6)
    ]
    assert lows == sorted(lows, reverse=True)


def test_superiority_implies_non_inferiority():
    gaps = np.random.default_rng(0).normal(0.08, 0.05, (1, 40))
    assert [evaluate_gaps(gaps, margin=m).results[0].verdict for m in (0, -0.001)] == ["better"] * 2


def test_zero_metric_blocks_non_inferiority():
    assert compare_ranks([1] * 400, [1] * 400, margin=-0.02, metrics="mrr(rel=2)").blocked_by == (
        "zero_metric",
    )


def test_only_the_decision_metric_has_the_margin():
    first, second = compare_ranks([2] * 20, [1] * 20, margin=0.6, metrics=["mrr", "map"]).results
    assert (first.verdict, second.verdict) == ("below_margin", "better")


def test_challengers_share_one_error_rate():
    rows = simulate_scored_table().with_columns(duplicate="new")
    (single_challenger,) = unseat.compare("old", "new", data=rows, level=1 - 0.05 / 2).results
    for result in unseat.compare("old", ["new", "duplicate"], data=rows).results:
        assert (result.low, result.high, result.level) == approx(
            (single_challenger.low, single_challenger.high, 0.975)
        )


def test_minimum_detectable_effect_and_required_units():
    (result,) = compare_ranks([2] * 20, [1] * 5 + [2] * 10 + [4] * 5, method="studentized").results
    gaps = np.array([0.5] * 5 + [0] * 10 + [-0.25] * 5)
    errors = stats.t.ppf(0.975, 19) + stats.t.ppf(0.8, 19)
    assert result.smallest_gap == approx(errors * stats.sem(gaps))
    assert result.units_needed == np.ceil((2.8016 * gaps.std(ddof=1) / gaps.mean()) ** 2)
    assert (result.wins, result.ties, result.losses) == (5, 10, 5)


@pytest.mark.parametrize(
    "title", ["clustered: 15", "skewed: 500", "skewed: 20", "sparse: 96", "small wins", "weighted"]
)
@pytest.mark.slow
def test_false_positive_rate_on_non_normal_gaps(title):
    (case,) = (case for case in CASES if case.title.startswith(title))
    assert measure_false_wins(case, 600)[0] <= 0.03
