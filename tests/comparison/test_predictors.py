"""Classifiers and regressors."""

from dataclasses import replace
from functools import partial
from math import log

import numpy as np
import polars as pl
import pytest
from scipy import stats
from sklearn import metrics as oracle

import unseat
from tests.support.cost_configs import make_cost_config
from tests.support.errors import raises_input_error
from tests.support.predictions import simulate_churn, simulate_sales
from tests.support.samples import list_estimates, write_file
from unseat.metrics import prediction
from unseat.metrics.cases import Cases, FunctionOfMeans

classify = partial(unseat.compare, "old", "new", task="classification")
regress = partial(unseat.compare, "old", "new", task="regression")


def apply_threshold(threshold, function):
    return lambda label, score, **weights: function(label, score >= threshold, **weights)


def compute_expected_cost(label, flagged, sample_weight):
    (_, fp), (fn, _) = oracle.confusion_matrix(
        label, flagged, sample_weight=sample_weight, normalize="all"
    )
    return 2 * fp + 7 * fn


def wape(label, score, sample_weight):
    error = partial(oracle.mean_absolute_error, label, sample_weight=sample_weight)
    return error(score) / error(0 * score)


CLASSIFICATION = {
    "auc": oracle.roc_auc_score,
    "average_precision": oracle.average_precision_score,
    "log_loss": oracle.log_loss,
    "brier": oracle.brier_score_loss,
    "accuracy": apply_threshold(0.4, oracle.accuracy_score),
    "precision": apply_threshold(0.4, oracle.precision_score),
    "recall": apply_threshold(0.4, oracle.recall_score),
    "f1": apply_threshold(0.4, oracle.f1_score),
    "expected_cost(fp=2,fn=7)": apply_threshold(0.4, compute_expected_cost),
}
REGRESSION = {
    "mae": oracle.mean_absolute_error,
    "rmse": oracle.root_mean_squared_error,
    "wape": wape,
    "pinball(q=0.9)": partial(oracle.mean_pinball_loss, alpha=0.9),
}


@pytest.mark.parametrize("weight", [None, "visits"])
@pytest.mark.parametrize(
    ("compare", "functions"),
    [(partial(classify, threshold=0.4), CLASSIFICATION), (regress, REGRESSION)],
)
def test_metrics_match_scikit_learn_overall_and_per_slice(compare, functions, weight):
    rows = simulate_churn()
    record = compare(data=rows, metrics=list(functions), slices="plan", weight=weight)
    assert len(record.results) == 3 * len(functions)
    for result in record.results:
        part = rows.filter(**result.slice) if result.slice else rows
        label, weights = part["label"].to_numpy() * 1, weight and part[weight].to_numpy()
        old, new = (
            functions[result.metric](label, part[model].to_numpy(), sample_weight=weights)
            for model in ("old", "new")
        )
        assert (result.champion, result.challenger, result.gap) == pytest.approx(
            (old, new, new - old)
        )
        assert result.low < result.gap < result.high


def test_classification_metrics_hand_computed():
    rows = {"label": [1, 1, 0, 0], "old": [0.9, 0.4, 0.4, 0.1], "new": [0.5] * 4}
    record = classify(data=rows, metrics=["ROC_AUC", "AP", "logloss", "recall"], flag=2)
    assert [r.champion for r in record.results] == pytest.approx(
        [3.5 / 4, (1 + 2 / 3) / 2, -log(0.9 * 0.4 * 0.6 * 0.9) / 4, (1 + 1 / 2) / 2]
    )
    assert record.results[3].challenger == 2 / 4  # four tie for two flags


def test_scores_may_be_negative():
    rows = simulate_churn().with_columns(pl.col("old", "new") - 0.3)
    assert classify(data=rows).results[0].champion == pytest.approx(
        oracle.roc_auc_score(*rows["label", "old"])
    )


def test_auc_interval_matches_delong():
    rows = simulate_churn(rows=3_000)
    positive = rows["label"].to_numpy()
    wins = [np.sign(s[positive, None] - s[~positive]) / 2 for s in rows["old", "new"].to_numpy().T]
    gaps = wins[1] - wins[0]
    error = np.hypot(stats.sem(gaps.mean(axis=1)), stats.sem(gaps.mean(axis=0)))
    result = classify(data=rows).results[0]
    assert (result.metric, result.verdict, result.wins) == ("auc", "better", None)
    half_width = np.array([result.gap - result.low, result.high - result.gap])
    assert (half_width >= 1.96 * error).all()
    assert half_width == pytest.approx(1.96 * error, rel=0.06)


@pytest.mark.parametrize("metric", ["average_precision", "precision", "f1", "rmse", "wape"])
def test_row_influence_matches_weight_derivative(metric):
    rows = simulate_churn(rows=60, decimals=1)
    label, score = rows["label"].to_numpy() * 1.0, rows["old"].to_numpy()
    cases, function = (
        Cases(label, score, np.ones(60), (score > 0.3) * 1.0),
        getattr(prediction, metric),
    )

    def compute_row_values(cases):
        output = function(cases)
        return (
            output.compute_rows(*map(cases.mean, output.terms))
            if isinstance(output, FunctionOfMeans)
            else output
        )

    def compute_value(weight):
        return (weighted := replace(cases, weight=weight)).mean(compute_row_values(weighted).values)

    slopes = [
        (compute_value(1 + step) - compute_value(1 - step)) / 2e-6 for step in np.eye(60) * 1e-6
    ]
    assert compute_row_values(cases).values - compute_value(cases.weight) == pytest.approx(
        60 * np.array(slopes), abs=1e-6
    )


@pytest.mark.slow
def test_fixed_flag_interval_matches_empirical_deviation():
    options = {"metrics": ["precision", "recall", "accuracy"], "flag": "10%"}
    results = [
        classify(data=simulate_churn(seed=seed, decimals=9), **options).results
        for seed in range(150)
    ]
    for metric_results in zip(*results, strict=True):
        half_width = np.mean([(r.high - r.low) / 2 for r in metric_results])
        assert half_width == pytest.approx(1.96 * np.std([r.gap for r in metric_results]), rel=0.15)


def test_row_order_invariance_and_swap_antisymmetry():
    rows, options = simulate_churn(decimals=1), {"metrics": list(CLASSIFICATION), "flag": 300}
    record = classify(data=rows, **options)
    assert list_estimates(classify(data=rows.reverse(), **options)) == list_estimates(record)
    swapped = unseat.compare("new", "old", data=rows, task="classification", **options)
    assert [-r.gap for r in swapped.results] == pytest.approx([r.gap for r in record.results])


def test_duplicate_user_rows_keep_interval_width():
    rows = simulate_churn(rows=500).with_row_index("user_id")
    once, repeated = (classify(data=pl.concat([rows] * times)).results[0] for times in (1, 20))
    assert (repeated.units, repeated.high - repeated.low) == (
        500,
        pytest.approx(once.high - once.low, rel=0.02),
    )


def test_few_positives_block_verdict():
    rows = simulate_churn(signal_strengths=(0, 9))
    rows = pl.concat([rows.filter("label").head(9), rows.filter(~pl.col("label"))])
    record = classify(data=rows)
    assert (record.verdict, record.checks[0].status) == ("inconclusive", "inconclusive")


def test_single_class_slice_has_null_gap():
    rows = simulate_churn().with_columns(
        plan=pl.when("label").then(pl.lit("paid")).otherwise("plan")
    )
    assert classify(data=rows, slices="plan").to_dict()["results"][1]["gap"] is None


def test_default_unit_column_aliases():
    assert regress(data=simulate_sales().rename({"date": "order_date"})).results[0].units == 19
    assert (
        classify(data=simulate_churn().with_columns(customer_id=pl.int_range(2_000) // 10))
        .results[0]
        .units
        == 200
    )


def test_threshold_scale_and_direction_block_verdict():
    record = classify(data=simulate_churn(), metrics="accuracy", threshold=50, margin=-0.01)
    assert (record.verdict, record.checks[0].name) == ("inconclusive", "threshold")
    reversed_rows = simulate_churn().with_columns(old=1 - pl.col("old"))
    record = classify(data=reversed_rows)
    assert record.blocked_by == ("direction",)
    assert "may be backwards" in repr(record)


def test_lower_is_better_in_verdicts_margins_slices_and_cost():
    rows = simulate_sales(noise=(1, 0.9)).with_columns(shop=pl.int_range(pl.len()) % 4)
    rows = rows.with_columns(new=pl.col("new") + 2 * (pl.col("shop") == 0))
    record = regress(data=rows, slices="shop")
    result = record.results[0]
    assert (result.metric, result.verdict, result.high < 0) == ("mae", "better", True)
    assert result.wins > result.losses
    assert [r.verdict for r in record.results[1:]] == ["worse", "better", "better", "better"]
    assert regress(data=rows, margin=2).verdict == "below_margin"
    assert unseat.compare("new", "old", data=rows, task="regression").verdict == "worse"
    priced = unseat.cost(make_cost_config({"mae": 10}), record)
    assert priced.conversions_per_1k.low == pytest.approx(-10 * result.high)


@pytest.mark.slow
def test_time_blocks_control_false_win_rate():
    def measure_false_win_rate(**options):
        days = (simulate_sales(seed=seed).with_row_index("id") for seed in range(500))
        verdicts = [regress(data=rows, **options).verdict for rows in days]
        return (verdicts.count("better") + verdicts.count("worse")) / 2 / len(verdicts)

    assert measure_false_win_rate() <= 0.04 < 0.1 < measure_false_win_rate(unit="id")


@pytest.mark.parametrize(
    ("name", "column"),
    [
        ("sold_on", pl.col("date")),
        ("sold_on", pl.col("date").dt.strftime("%d/%m/%Y")),
        ("Day", pl.int_range(pl.len())),
        ("timestamp", pl.col("date").dt.epoch("s") + 3_600),
    ],
)
def test_time_unit_detected_by_values_or_name(name, column):
    record = regress(
        data=simulate_sales().with_columns(column.alias(name)).drop("date").reverse(), unit=name
    )
    assert (record.results[0].units, record.unit) == (19, f"{name}, in blocks of 19")
    assert list_estimates(record)[0] == pytest.approx(
        list_estimates(regress(data=simulate_sales()))[0]
    )


def test_cli_reads_spreadsheet_csv(cli):
    rows = simulate_churn(rows=300)
    saved = rows.select(
        "old", "new", Target=pl.when("label").then(pl.lit("Yes")).otherwise(pl.lit("no"))
    )
    write_file(
        "churn.csv", "Churn, by model\n" + saved.write_csv(separator=";", decimal_comma=True)
    )
    cli_result = cli(
        "compare",
        "old",
        "new",
        "--data",
        "churn.csv",
        "--task",
        "classification",
        "--json",
        "--per-query",
        "rows.csv",
    )
    assert cli_result.json["results"] == classify(data=rows).to_dict()["results"]
    assert pl.read_csv("rows.csv")["gap"].mean() == pytest.approx(
        cli_result.json["results"][0]["gap"]
    )


def test_null_predictions_require_missing_drop():
    rows = simulate_churn().with_columns(new=pl.when(pl.col("visits") > 0).then("new"))
    with raises_input_error("--missing drop"):
        classify(data=rows)
    assert list_estimates(classify(data=rows, missing="drop")) == list_estimates(
        classify(data=rows.drop_nulls())
    )


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"metrics": "f1"}, "f1 needs one threshold policy"),
        ({}, {"metrics": "f1", "threshold": 0.5, "flag": 9}, "mutually exclusive"),
        ({}, {"metrics": "f1", "flag": 5_000}, "selects 5,000 of the 2,000"),
        ({}, {"metrics": "f1", "flag": "150%"}, "--flag is '150%'"),
        ({}, {"metrics": "expected_cost(fp=1)", "flag": 9}, "needs both costs"),
        ({}, {"threshold": 0.5}, "No metric uses the threshold"),
        ({}, {"metrics": "precision@10"}, "has a cut-off"),
        ({}, {"metrics": "ndcg@10"}, "not one of auc"),
        ({}, {"position_bias": 1}, "--position-bias is not for --task classification"),
        ({"old": 2.0}, {"metrics": "brier"}, "row 1: 'old' is '2.0', and log_loss and brier need"),
        ({"label": 2}, {}, "row 1: 'label' is '2', and there are two classes"),
        ({"label": pl.lit("churned")}, {}, "row 1: 'label' is 'churned'"),
        ({"y_true": 1}, {}, "has both .* --column label=NAME"),
        ({"label": 1}, {}, "Both classes are required"),
    ],
)
def test_invalid_input_raises(change, options, message):
    with raises_input_error(message):
        classify(data=simulate_churn().with_columns(**change), **options)


def test_per_query_keeps_input_query_ids():
    rows = {"query_id": list("abcdefghijkl"), "label": range(12), "old": [1] * 12, "new": [2] * 12}
    output = unseat.compare("old", "new", data=rows, task="regression").per_query()
    assert output.select("row", "query_id").rows() == list(enumerate(rows["query_id"], 1))
