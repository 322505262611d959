"""The paired interval, against reference implementations."""

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy import stats

import unseat
from tests.support.samples import simulate_scored_table
from unseat import hashing
from unseat.execution.embedded import EmbeddedEngine
from unseat.stats.moments import compute_moments
from unseat.stats.outcomes import Outcomes, UnitSums
from unseat.stats.paired import _draw_resample_counts, estimate_paired_intervals


def compute_single_moments(sums):
    return compute_moments(EmbeddedEngine().parallelize([{0: sums}]))[0]


def estimate_interval(gaps, weight=None, level=0.95, method="studentized"):
    weight = np.ones(len(gaps)) if weight is None else weight
    keys = np.sort(hashing.mix_hashes(np.arange(len(gaps), dtype=np.uint64)))
    intervals = estimate_paired_intervals(
        compute_single_moments(UnitSums(keys, weight, np.array([gaps * weight]))), level, method
    )
    return intervals.low[0], intervals.high[0], intervals.standard_error[0]


@pytest.mark.parametrize("sparse", [False, True])
def test_studentized_matches_reference_bootstrap(sparse):
    rng, units = np.random.default_rng(0), 25
    gaps, weight = rng.exponential(size=units), rng.integers(1, 6, units).astype(float)
    gaps[2:] *= not sparse  # then one resample in eight has no variance

    def estimate_mean(rows):
        mean = np.average(gaps[rows], weights=weight[rows])
        return mean, np.linalg.norm(weight[rows] * (gaps[rows] - mean)) / weight[rows].sum()

    all_units = np.arange(units)
    gap, error = estimate_mean(all_units)
    resamples = [
        estimate_mean(np.repeat(all_units, counts)) for counts in _draw_resample_counts(units)
    ]
    pivots = np.sort([(mean - gap) / (se if se > 1e-12 else error) for mean, se in resamples])
    tail = len(pivots) // 40
    leave_one_out = [estimate_mean(np.delete(all_units, unit))[0] for unit in all_units]
    jackknife = np.sqrt((units - 1) * np.var(leave_one_out))
    degrees_of_freedom = weight.sum() * (weight**2).sum() / (weight**3).sum() - 1
    half_width = stats.t.ppf(0.975, degrees_of_freedom) * jackknife
    low, high = (
        gap - max(pivots[-tail] * error, half_width),
        gap + max(-pivots[tail - 1] * error, half_width),
    )
    assert estimate_interval(gaps, weight) == approx((low, high, jackknife))


@pytest.mark.parametrize("units", [10, 50, 2_048, 2_049, 100_000])
@pytest.mark.parametrize("level", [0.95, 0.99999])
def test_studentized_contains_t_interval_on_normal_gaps(units, level):
    gaps = np.random.default_rng(units).normal(size=units)
    t_low, t_high = stats.ttest_1samp(gaps, 0).confidence_interval(level)
    low, high, _ = estimate_interval(gaps, level=level)
    assert low <= t_low + 1e-9 and high >= t_high - 1e-9
    assert high - low < (t_high - t_low) * (1.15 if units > 10 else 1.6)


def test_percentile_method_matches_scipy():
    gaps = np.random.default_rng(1).exponential(size=40)
    expected = stats.bootstrap([gaps], np.mean, method="percentile", rng=0).confidence_interval
    assert estimate_interval(gaps, method="percentile")[:2] == approx(expected, abs=0.02)


def test_concentrated_weights_reduce_degrees_of_freedom():
    weight = np.array([100.0] * 3 + [1.0] * 200)
    gaps = np.random.default_rng(3).normal(size=(2_000, len(weight)))
    intervals = estimate_paired_intervals(
        compute_single_moments(
            UnitSums(np.arange(len(weight), dtype=np.uint64), weight, gaps * weight)
        ),
        0.95,
        "studentized",
    )
    assert intervals.degrees_of_freedom < 5
    assert np.mean(intervals.low > 0) <= 0.035


def test_grouped_units_preserve_skewness():
    gaps = np.random.default_rng(2).lognormal(sigma=3, size=50_000)
    low, high, _ = estimate_interval(gaps)
    assert high - gaps.mean() > 1.2 * (gaps.mean() - low)


def estimate_dirichlet(champion, challenger, weight=None, level=0.95):
    weight = np.ones(len(champion)) if weight is None else weight
    keys = np.sort(hashing.mix_hashes(np.arange(len(champion), dtype=np.uint64)))
    outcomes = Outcomes(keys, weight, np.array([[champion], [challenger]]))
    return estimate_paired_intervals(
        compute_single_moments(outcomes.sum_by_unit(outcomes.compute_gaps())), level, "dirichlet"
    )


@pytest.mark.slow
@pytest.mark.parametrize("unit_count", [12, 100, 3_000])
@pytest.mark.parametrize("shape", ["normal", "rare losses", "sparse wins", "weighted"])
def test_dirichlet_bound_matches_resampling(shape, unit_count):
    rng = np.random.default_rng(unit_count)
    champion = rng.beta(4, 4, unit_count)
    weight = rng.lognormal(0, 0.5, unit_count) if shape == "weighted" else np.ones(unit_count)
    gaps = {
        "rare losses": 0.02 - champion * (np.arange(unit_count) < 2),
        "sparse wins": 0.3 * (np.arange(unit_count) < 3),
    }.get(shape, rng.normal(0.02, 0.05, unit_count))
    loss = (weight * champion**2).sum() / (weight * champion).sum()
    draws = rng.exponential(size=(20_000 if unit_count < 1_000 else 4_000, unit_count + 1))
    posterior = (draws @ np.append(weight * gaps, -weight.mean() * loss)) / (
        draws @ np.append(weight, weight.mean())
    )

    interval = estimate_dirichlet(champion, champion + gaps, weight)

    t_low = (
        interval.gap[0]
        - stats.t.ppf(0.975, interval.degrees_of_freedom) * interval.standard_error[0]
    )
    assert interval.low[0] <= t_low
    assert np.mean(posterior < interval.low[0]) <= 0.031
    assert interval.low[0] == approx(t_low) or np.mean(posterior < interval.low[0]) >= 0.019


def test_dirichlet_upper_bound_equals_studentized():
    dirichlet, studentized = (
        unseat.compare("old", "new", data=simulate_scored_table(), method=method).results[0]
        for method in ("dirichlet", "studentized")
    )
    assert (dirichlet.gap, dirichlet.high) == (studentized.gap, studentized.high)


@pytest.mark.parametrize("query_count", [40, 5_000])
def test_p_value_matches_the_paired_t_test(query_count):
    record = unseat.compare(
        "old",
        "new",
        data=simulate_scored_table(query_count).with_columns(
            new=pl.col("new") * 0.01 + pl.col("old")
        ),
    )
    rows = record.per_query()
    expected = stats.ttest_rel(rows["challenger"], rows["champion"]).pvalue
    assert record.results[0].p_value == approx(expected, rel=1e-3)
