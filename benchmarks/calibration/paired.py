"""The verdicts of `compare`, `replay` and `cost`."""

from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from scipy.signal import lfilter
from scipy.special import expit, stdtrit

import unseat
from calibration import GAIN_IN_STANDARD_ERRORS, Case, Trial
from unseat import hashing
from unseat.execution.embedded import EmbeddedEngine
from unseat.inference.paired import evaluate_hypothesis
from unseat.stats.inference_config import OVERALL_SLICE, InferenceConfig, SliceOutcomes
from unseat.stats.outcomes import ROUNDING_TOLERANCE, Outcomes

TREC_METRICS = ["ap", "p10", "rr", "ndcg20", "err20"]


def compute_t_lower_bound(gaps, weight):
    """Return the weighted t-test's lower bound, which treats rows as independent."""
    share = np.full(len(gaps), 1 / len(gaps)) if weight is None else weight / weight.sum()
    mean = gaps @ share
    error = np.sqrt(((share * (gaps - mean)) ** 2).sum() * len(gaps) / (len(gaps) - 1))
    return mean - stdtrit(len(gaps) - 1, 0.975) * error


def passes_t_test(gaps, weight=None, margin=0.0):
    return compute_t_lower_bound(gaps, weight) > margin + ROUNDING_TOLERANCE


def evaluate_gaps(gaps, unit=None, weight=None, margin=0.0, slices=None, champion=0.5):
    """Evaluate `gaps`, which has a row per challenger. Units are numbered in ascending order."""
    rows = gaps.shape[1]
    unit = np.arange(rows) if unit is None else unit
    keys = np.sort(hashing.mix_hashes(np.arange(unit[-1] + 1, dtype=np.uint64)))[unit]
    values = np.vstack([np.zeros(rows), gaps])[:, None] + champion
    overall = SliceOutcomes(Outcomes(keys, np.ones(rows) if weight is None else weight, values))
    config = InferenceConfig([str(model) for model in range(len(gaps))], ["m"], margin)
    return evaluate_hypothesis(
        config,
        EmbeddedEngine().parallelize([overall.with_slices(slices or {})]),
        list(slices or {}),
    )


def make_gap_trial(draw, margin=0.0, champion=0.5):
    """`draw` returns gaps whose true mean is the margin, and any units and weights."""

    def trial(rng, gain):
        gaps, unit, weight = draw(rng)
        (result,) = evaluate_gaps(
            gaps[None] + gain, unit, weight, margin, champion=champion
        ).results
        return Trial(
            result.gap, result.verdict == "better", passes_t_test(gaps + gain, weight, margin)
        )

    return trial


def draw_clustered_gaps(users, rng):
    unit = np.repeat(np.arange(users), np.ceil(rng.lognormal(1.5, 1, users)).astype(int))
    return rng.normal(0, 0.1, users)[unit] + rng.normal(0, 0.15, len(unit)), unit, None


def draw_skewed_gaps(queries, rng):
    return 0.05 * (np.exp(0.5) - rng.lognormal(0, 1, queries)), None, None


def draw_exponential_gaps(queries, rng):
    return 0.1 * (1 - rng.exponential(1, queries)), None, None


def draw_sparse_gaps(queries, share, wins, rng):
    """Return gaps that are nonzero for `share` of the queries, with `wins` wins per loss."""
    gaps = [0.5 / wins] * wins + [-0.5]
    return (rng.random(queries) < share) * rng.choice(gaps, queries), None, None


def draw_weighted_gaps(weight, rng):
    return (rng.random(len(weight)) < 0.6) * rng.laplace(0, 0.1, len(weight)), None, weight


def draw_rare_losses(queries, probability, mean, rng):
    return mean + probability - 1.0 * (rng.random(queries) < probability), None, None


def draw_hidden_losses(rng):
    """Return small mixed gaps, whose mean is cancelled by rare, much larger losses."""
    return rng.normal(0.01, 0.03, 100) - 0.5 * (rng.random(100) < 0.02), None, None


def draw_hidden_losses_by_user(rng):
    """Return the same, with each gap shared by all the queries of one of 100 uneven users."""
    unit = draw_clustered_gaps(100, rng)[1]
    return draw_hidden_losses(rng)[0][unit], unit, None


def simulate_best_query_losses(standard_deviation, rng, gain):
    """The challenger scores 0 on the 1% of queries where the champion scores 1."""
    fails = rng.random(100) < 0.01
    champion = np.where(fails, 1, np.abs(rng.normal(0.3, standard_deviation, 100)))
    gaps = np.where(fails, -1, rng.normal(0.01 / 0.99, 0.03, 100)) + gain
    (result,) = evaluate_gaps(gaps[None], champion=champion).results
    return Trial(result.gap, result.verdict == "better", passes_t_test(gaps))


def simulate_many_challengers(rng, gain):
    """Only the first gains, and without a gain any win is false."""
    gaps = rng.normal(0, 0.1, (10, 50)) - rng.normal(0, 0.1, 50)
    gaps[0] += gain
    results = evaluate_gaps(gaps).results[: 1 if gain else None]
    naive = any(map(passes_t_test, gaps[: len(results)]))
    return Trial(results[0].gap, any(result.verdict == "better" for result in results), naive)


def simulate_slice_harm(rng, gain):
    gaps, rows = rng.laplace(0, 0.1, 600), np.split(np.arange(600), 20)
    gaps[rows[0]] -= gain
    comparison = evaluate_gaps(
        gaps[None], slices={("slice", str(n)): part for n, part in enumerate(rows)}
    )
    harmed = any(result.verdict == "worse" for result in comparison.results[1:])
    return Trial(
        comparison.results[1].gap, harmed, any(passes_t_test(-gaps[part]) for part in rows)
    )


def run_compare(rows, **options):
    """Return the gap, the verdict of `unseat.compare`, and that of a t-test on `rows`."""
    record = unseat.compare("old", "new", data=rows, **options)
    result, gaps = record.results[0], record.per_query()["gap"].to_numpy()
    return (
        result.gap,
        result.verdict == "better",
        passes_t_test(-gaps if result.lower_is_better else gaps),
    )


def simulate_classifiers(metric, positives, rng, gain):
    label = np.arange(2_000) < rng.binomial(2_000, positives / 2_000)
    scores = 1.2 * label - 2 + 0.7 * rng.normal(size=2_000) + 0.7 * rng.normal(size=(2, 2_000))
    rows = {"label": label, "old": expit(scores[0]), "new": expit(scores[1] + gain * label)}
    gap, *verdicts = run_compare(rows, task="classification", metrics=metric)
    return Trial(gap / 0.196, *verdicts)  # the slope of AUC in the positives' scores


def simulate_forecasts(rng, gain):
    errors = 10 + lfilter([0.8], [1, -0.6], rng.normal(size=(2, 365)))
    label = rng.uniform(50, 150, 365)
    rows = {
        "day": np.arange(365),
        "label": label,
        "old": label + errors[0],
        "new": label + errors[1] - gain,
    }
    return Trial(*run_compare(rows, task="regression"))


def simulate_click_log(rng, gain):
    """Two equally noisy rankers, and the log of the champion, whose top results get the clicks."""
    relevance = rng.beta(1, 4, (400, 10))
    old, new = (
        relevance + rng.normal(0, noise, relevance.shape) for noise in (0.3, max(0.3 - gain, 0))
    )
    position = (-old).argsort(axis=1).argsort(axis=1) + 1
    columns = {"position": position, "click": rng.random(relevance.shape) < relevance / position}
    rows = dict(zip(("query_id", "item_id"), np.divmod(np.arange(relevance.size), 10), strict=True))
    rows |= {name: column.ravel() for name, column in {**columns, "old": old, "new": new}.items()}
    gap, unseat_verdict, _ = run_compare(rows, position_bias=1)
    return Trial(
        gap / 0.55, unseat_verdict, run_compare(rows, position_bias=0, metrics="dcg@10")[2]
    )


@cache
def create_user_window():
    """Return a workspace with a window of 100 uneven users, and the user of each session."""
    user, directory = draw_clustered_gaps(100, np.random.default_rng(1))[1], TemporaryDirectory()
    log = {"user_id": user, "timestamp": 10**9 + user, "query": np.arange(len(user)) + 1_000}
    earlier = {**log, "timestamp": log["timestamp"] - 1_000}  # so that no query is a future item
    rows = pl.concat(map(pl.DataFrame, (earlier, log)))
    rows = rows.with_row_index("session_id")  # or the inactivity gap would merge a user's searches
    unseat.window.cut(
        "w", log=rows, start=10**9, end=10**9 + 100, reason="r", workspace=directory.name
    )
    return directory, user


def simulate_replay(rng, gain):
    """Each model has a hit rate per user, and on a hit returns the fully typed query."""
    directory, user = create_user_window()
    hits = rng.random((2, len(user))) < rng.uniform(0.2, 0.7, (2, 100))[:, user] + [[0], [gain]]

    def make_suggester(hit):
        return lambda prefix: [prefix] if hit[int(prefix) - 1_000] else ["other"]

    options = {
        "window": "w",
        "prefixes": 4,
        "hindsight_margin": 0,
        "workspace": directory.name,
        "progress": False,
    }
    (result,) = unseat.replay(*map(make_suggester, hits), names=["old", "new"], **options).results
    return Trial(result.gap, result.verdict == "better", passes_t_test(1.0 * hits[1] - hits[0]))


def simulate_break_even(rng, gain):
    """The true gain exactly offsets the challenger's fixed cost."""
    gaps, unit, _ = draw_clustered_gaps(200, rng)
    (result,) = evaluate_gaps(gaps[None] + 0.05 + gain, unit).results
    serving = {"tail_latency_ms": 35, "rps_per_instance": 250, "price_per_instance_hour": 0.4}
    costs = {
        "requests_per_month": 1_000_000,
        "peak_rps": 10,
        "value_per_conversion": 1,
        "conversions_per_1k_lost_per_ms": 0,
        "conversions_per_1k_per_unit_gap": {"mrr": 100},
        "champion": serving,
        "challenger": {**serving, "fixed_per_month": 5_000},
    }
    record = unseat.cost(costs, gap=result.gap, low=result.low, high=result.high)
    return Trial(result.gap, record.verdict == "better", result.gap > record.break_even_gap)


def measure_trec_rates(directory, metrics, weight, trials):
    """Return false wins and power on the zero-centered gaps of random pairs of TREC systems."""
    rng, weight = np.random.default_rng(0), np.ones(50) if weight is None else weight
    paths = [path for metric in metrics for path in sorted(Path(directory).glob(f"*_{metric}.csv"))]
    matrices = [np.loadtxt(path, delimiter=",", skiprows=1).T for path in paths]
    gain, draws = GAIN_IN_STANDARD_ERRORS * np.linalg.norm(weight) / weight.sum(), []
    while len(draws) < 2 * trials:
        matrix = matrices[rng.integers(len(matrices))]
        champion, challenger = matrix[rng.choice(len(matrix), 2, replace=False)]
        if standard_deviation := (gaps := challenger - champion).std():
            topics = rng.integers(len(gaps), size=len(weight))
            centred = champion + gaps - gaps.mean()
            draws += [
                (champion[topics], centred[topics] + shift)
                for shift in (0, gain * standard_deviation)
            ]
    values, unseat_verdicts = np.array(draws).swapaxes(0, 1), []
    for block in np.array_split(values, trials // 25, axis=1):  # each draw as a metric of its own
        outcomes = Outcomes(np.arange(len(weight), dtype=np.uint64), weight, block)
        config = InferenceConfig(["new"], list(map(str, range(block.shape[1]))))
        results = evaluate_hypothesis(
            config, EmbeddedEngine().parallelize([{OVERALL_SLICE: SliceOutcomes(outcomes)}]), []
        ).results
        unseat_verdicts += [result.verdict == "better" for result in results]
    naive = [passes_t_test(gaps, weight) for gaps in values[1] - values[0]]
    return np.reshape([unseat_verdicts, naive], (2, trials, 2)).mean(axis=1).T


TREC_CASES = {
    **{f"TREC {metric}, 50 topics": ([metric], None) for metric in TREC_METRICS},
    "TREC, all five metrics, 50 topics": (TREC_METRICS, None),
    "TREC, all five metrics, 200 topics": (TREC_METRICS, np.ones(200)),
    "TREC, 50 topics weighing 1/rank": (TREC_METRICS, 1 / np.arange(1, 51)),
    "TREC, 3 of 203 topics hold 60%": (TREC_METRICS, np.array([100.0] * 3 + [1.0] * 200)),
    "TREC, 6 of 206 topics hold 60%": (TREC_METRICS, np.array([50.0] * 6 + [1.0] * 200)),
}
BY_ROW = "t-test on rows"
CASES = [
    Case("clustered: 200 uneven users", BY_ROW, make_gap_trial(partial(draw_clustered_gaps, 200))),
    Case("clustered: 15 uneven users", BY_ROW, make_gap_trial(partial(draw_clustered_gaps, 15))),
    *(
        Case(
            f"skewed: {n} queries, log-normal losses",
            "t-test",
            make_gap_trial(partial(draw_skewed_gaps, n)),
        )
        for n in (500, 150, 50, 20)
    ),
    Case(
        "skewed: 30 queries, exponential losses",
        "t-test",
        make_gap_trial(partial(draw_exponential_gaps, 30)),
    ),
    Case(
        "sparse: 96% of 300 queries tie",
        "t-test",
        make_gap_trial(partial(draw_sparse_gaps, 300, 0.04, 2)),
    ),
    Case(
        "sparse: 95% of 1,000 queries tie",
        "t-test",
        make_gap_trial(partial(draw_sparse_gaps, 1_000, 0.05, 5)),
    ),
    Case(
        "weighted: 200 queries, by 1/rank",
        "t-test",
        make_gap_trial(partial(draw_weighted_gaps, 1 / np.arange(1, 201))),
    ),
    Case(
        "no worse than -0.01: 1% of 200 queries lose all",
        "t-test",
        make_gap_trial(partial(draw_rare_losses, 200, 0.01, -0.01), -0.01, 1),
    ),
    Case(
        "no worse than -0.01: 1% of 800 queries lose all",
        "t-test",
        make_gap_trial(partial(draw_rare_losses, 800, 0.01, -0.01), -0.01, 1),
    ),
    Case(
        "small wins, and 2% of 100 queries lose all",
        "t-test",
        make_gap_trial(partial(draw_rare_losses, 100, 0.02, 0), champion=0.98),
    ),
    Case(
        "mixed small gaps, and 2% of 100 queries lose all",
        "t-test",
        make_gap_trial(draw_hidden_losses),
    ),
    Case("the same, over 100 uneven users", BY_ROW, make_gap_trial(draw_hidden_losses_by_user)),
    Case(
        "1% of 100 queries lose 1.0; the champion averages 0.3",
        "t-test",
        partial(simulate_best_query_losses, 0.15),
    ),
    Case(
        "the same, with the champion at exactly 0.3 on the rest",
        "t-test",
        partial(simulate_best_query_losses, 0),
    ),
    Case("any of ten challengers", "a t-test each", simulate_many_challengers),
    Case("harm on any of 20 slices", "a t-test each", simulate_slice_harm, 2_000),
    Case("a click log of 400 requests", "t-test, no correction", simulate_click_log, 1_000),
    Case("a replay of 100 uneven users", "t-test on sessions", simulate_replay, 2_000),
    Case("cost: a gain that only just pays", "the estimate", simulate_break_even),
    Case("AUC, 400 positives", "DeLong", partial(simulate_classifiers, "auc", 400), 2_000),
    Case("AUC, 20 positives", "DeLong", partial(simulate_classifiers, "auc", 20), 2_000),
    Case("MAE, 365 correlated days", BY_ROW, simulate_forecasts, 2_000),
]
