"""`cost` on serialized results. saved_by_0_1_0 holds that release's output on simulated data."""

import json
from pathlib import Path

import pytest

import unseat
from tests.support.cost_configs import make_cost_config
from tests.support.errors import raises_input_error
from tests.support.samples import compare_ranks

SAVED_DIRECTORY = Path(__file__).parent / "saved_by_0_1_0"
COSTS = make_cost_config({"mrr": 100, "mrr@10": 100, "errors": 100}, requests_per_session=8)


def load_saved(name):
    return json.loads((SAVED_DIRECTORY / f"{name}.json").read_text("utf-8"))


@pytest.mark.parametrize(
    ("name", "scale", "is_latency_charged"),
    [("compare", 1, True), ("replay", 1 / 8, True), ("split", -1, False)],
)
def test_json_of_first_release(name, scale, is_latency_charged):
    record = unseat.cost(
        COSTS, SAVED_DIRECTORY / f"{name}.json", shadow=SAVED_DIRECTORY / "shadow.json"
    )
    gap = load_saved(name)["results"][0]["gap"]
    assert record.conversions_per_1k.value == pytest.approx(gap * scale * 100)
    assert ("tail_latency_ms" in record.serving[1].measured) == is_latency_charged


def test_record_and_dict_give_equal_costs():
    comparison = compare_ranks([2] * 20, [1] * 15 + [3] * 5)
    assert unseat.cost(COSTS, comparison) == unseat.cost(COSTS, comparison.to_dict())


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("gap", "large", "results.0.gap is 'large'"),
        ("gap", None, "has no gap on mrr@10"),
        ("lower_is_better", "no", "results.0.lower_is_better is 'no'"),
        ("units", None, "results.0.units is 'None'"),
        ("slice", [], "results.0.slice is"),
        ("blocked_by", ["unknown"], "unknown checks 'unknown'"),
    ],
)
def test_invalid_value_is_located(key, value, message):
    content = load_saved("compare")
    content["results"][0][key] = value
    with raises_input_error(message):
        unseat.cost(COSTS, content)


def test_missing_direction_is_not_assumed():
    content = load_saved("split")
    del content["results"][0]["lower_is_better"]
    with raises_input_error("the result: results.0.lower_is_better is missing"):
        unseat.cost(COSTS, content)


def test_null_bound_is_infinite():
    content = load_saved("compare")
    content["results"][0]["low"] = None
    assert unseat.cost(COSTS, content).net_per_1k.low == -float("inf")
