import json
import math
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import unseat
from tests.support.cost_configs import TOML, make_cost_config
from tests.support.errors import raises_input_error
from tests.support.replays import cut_window, simulate_query_log
from tests.support.samples import compare_ranks, get_statuses
from tests.support.shadow_logs import simulate_mirrored_log
from unseat.demo import live

GAP = {"gap": 0.006, "low": 0.001, "high": 0.011}
SERVING = (7 * 730 * 2.5 + 4_000 - 2 * 730 * 0.4) / 300_000


def make_point_gap(gap):
    return {"gap": gap, "low": gap, "high": gap}


def get_value_and_bounds(estimate):
    return estimate.value, estimate.low, estimate.high


def test_documented_example(cli):
    Path("costs.toml").write_text("\ufeff" + TOML, "utf-8")
    output = cli(
        "cost", "costs.toml", "--gap", 0.006, "--low", 0.001, "--high", 0.011, "--json"
    ).json
    net = {"value": -0.09397, "low": -0.39397, "high": 0.20603}
    assert output["net_per_1k"] == pytest.approx(net)
    assert output["net_per_1k"]["value"] == pytest.approx(
        0.006 * 120 * 0.5 - 80 * 0.01 * 0.5 - SERVING
    )
    assert output["net_per_month"]["value"] == pytest.approx(-0.09397 * 300_000)
    assert output["break_even_gap"] == pytest.approx(0.0075662, abs=1e-7)
    assert (output["verdict"], output["conversions_per_1k"]["value"]) == ("inconclusive", 0.72)
    assert [serving["instances"] for serving in output["serving"]] == [2, 7]


@pytest.mark.slow
@given(st.floats(0.001, 0.03), st.floats(0, 0.02), st.integers(0, 20_000))
def test_net_is_zero_at_each_break_even_value(gap, loss, fixed):
    base = {"conversions_per_1k_lost_per_ms": round(loss, 4), "challenger__fixed_per_month": fixed}
    record = unseat.cost(make_cost_config(**base), **make_point_gap(gap))

    def compute_net(priced_gap=gap, **changes):
        return unseat.cost(
            make_cost_config(**base | changes), **make_point_gap(priced_gap)
        ).net_per_1k.value

    assert compute_net(record.break_even_gap) == pytest.approx(0, abs=1e-9)
    for key, limit in {
        "challenger__tail_latency_ms": record.highest_latency_ms,
        "challenger__price_per_instance_hour": record.highest_price_per_instance_hour,
        "challenger__price_per_1k_requests": record.highest_price_per_1k_requests,
    }.items():
        if limit is not None:
            assert compute_net(**{key: limit}) == pytest.approx(0, abs=1e-9)
        elif base["conversions_per_1k_lost_per_ms"]:
            assert compute_net(**{key: 0}) < 0
    if traffic := record.break_even_requests_per_month:
        below, above = (
            compute_net(requests_per_month=traffic * factor, peak_rps=400 * traffic * factor / 3e8)
            for factor in (1 - 1e-6, 1 + 1e-6)
        )
        assert below * above < 0


def test_break_even_traffic_covers_fixed_cost():
    zero_price = {f"{model}__price_per_instance_hour": 0 for model in ("champion", "challenger")}
    record = unseat.cost(make_cost_config(**zero_price), **make_point_gap(0.007))
    assert record.break_even_requests_per_month == pytest.approx(4_000 / (0.42 - 0.40) * 1_000)


def test_exchange_rate_range_sensitivity():
    gap = {"gap": 0.012, "low": 0.010, "high": 0.014}
    record = unseat.cost(
        make_cost_config({"nDCG@10": [60, 120, 150]}, value_per_conversion=[0.4, 0.6]), **gap
    )
    assert record.net_per_1k.low == pytest.approx((0.010 * 60 - 0.8) * 0.6 - SERVING)
    assert (record.verdict, record.verdict_at_stated_rates) == ("inconclusive", "better")
    gain, value, _ = record.sensitivities
    assert gain.changes_at == pytest.approx((0.4 + SERVING) / (0.010 * 0.5))
    assert (gain.within_range, gain.changes_to, value.within_range) == (True, "inconclusive", False)
    assert get_statuses(record) == {"exchange_rates": "inconclusive"}
    assert "conversions_per_1k_per_unit_gap is below 90.8" in record.checks[0].reason
    narrow_range = unseat.cost(make_cost_config({"ndcg@10": [100, 150]}), **gap)
    assert (narrow_range.verdict, get_statuses(narrow_range)) == (
        "better",
        {"exchange_rates": "pass"},
    )


MOBILE = {"device=mobile": {"share": 0.6, "conversions_per_1k_lost_per_ms": 0.03}}


def test_slice_latency_rate():
    record = unseat.cost(make_cost_config(slices=MOBILE), **GAP)
    assert record.lines_per_1k["latency"].value == pytest.approx(
        (0.6 * 0.03 + 0.4 * 0.01) * 80 * 0.5
    )


@pytest.mark.parametrize(("rates", "lower"), [({"mae": 120}, None), ({"regret": -120}, True)])
def test_lower_is_better_negates_gap(rates, lower):
    record = unseat.cost(make_cost_config(rates), gap=-0.006, low=-0.011, high=-0.001, lower=lower)
    assert get_value_and_bounds(record.net_per_1k) == pytest.approx(
        get_value_and_bounds(unseat.cost(make_cost_config(), **GAP).net_per_1k)
    )
    assert record.break_even_gap == pytest.approx(-0.0075662, abs=1e-7)


def test_per_request_pricing_needs_no_instances():
    challenger = {"tail_latency_ms": 35, "price_per_1k_requests": 0.2}
    record = unseat.cost(make_cost_config(challenger=challenger), **GAP)
    assert record.net_per_1k.value == pytest.approx(0.36 - 0.2 + 584 / 300_000)


@pytest.mark.slow
def test_gap_from_comparison_json(cli):
    cli("demo", "search", "--out", ".")
    saved = cli("compare", "bm25.run", "reranker.run", "--labels", "qrels.txt", "--json").json
    Path("result.json").write_text(json.dumps(saved))
    interval = {key: saved["results"][0][key] for key in GAP}
    record = unseat.cost(make_cost_config(), "result.json")
    assert (record.model, record.verdict) == ("reranker", "better")
    assert record.net_per_1k == unseat.cost(make_cost_config(), **interval).net_per_1k
    saved["results"][0]["blocked_by"] = ["item_ids"]
    blocked = unseat.cost(make_cost_config(), saved)
    assert (blocked.verdict, blocked.blocked_by) == ("inconclusive", ("item_ids",))


def test_replay_gap_is_per_session():
    cut_window(simulate_query_log())
    replay = unseat.replay("popular", "trending", window="w")
    with raises_input_error("requests_per_session is missing"):
        unseat.cost(make_cost_config({"mrr@10": 120}), replay)
    record = unseat.cost(make_cost_config({"mrr@10": 120}, requests_per_session=8), replay)
    assert record.conversions_per_1k.high == pytest.approx(replay.results[0].high * 120 / 8)


@pytest.mark.parametrize(("treatment_count", "verdict"), [(1_000, "better"), (600, "inconclusive")])
def test_ab_test_gap_has_no_latency_charge(treatment_count, verdict):
    arm = ["control"] * 1_000 + ["treatment"] * treatment_count
    errors = [int(n % (5 if n < 1_000 else 10) == 0) for n in range(len(arm))]
    report = unseat.split({"arm": arm, "errors": errors}, metrics="errors")
    record = unseat.cost(make_cost_config({"errors": 10}, challenger__tail_latency_ms=None), report)
    assert record.net_per_1k.value == pytest.approx(0.1 * 10 * 0.5 - SERVING)
    assert record.verdict == verdict  # a sample ratio mismatch blocks the verdict


def test_shadow_latency_at_peak_load():
    log = simulate_mirrored_log(latency_factor=2)
    shadow = unseat.shadow(log=log, slices="device")
    tails = {r.slice.get("device"): r for r in shadow.results if r.metric == "latency_p99_ms"}
    costs = make_cost_config(
        slices=MOBILE, champion__tail_latency_ms=None, champion__rps_per_instance=100
    )
    record = unseat.cost(
        costs, **make_point_gap(0.1), shadow=json.loads(json.dumps(shadow.to_dict()))
    )
    for end, key in (("value", "gap"), ("high", "high")):
        lost = 0.6 * 0.03 * getattr(tails["mobile"], key) + 0.4 * 0.01 * getattr(tails[None], key)
        assert getattr(record.lines_per_1k["latency"], end) == pytest.approx(lost * 0.5)
    assert record.verdict == "better"
    for invalid_shadow in (
        unseat.shadow(log=log, instances=2),
        unseat.shadow(log=log.with_columns(status=500)),
    ):
        assert (
            unseat.cost(costs, **make_point_gap(0.1), shadow=invalid_shadow).verdict
            == "inconclusive"
        )
    short = unseat.cost(costs, **make_point_gap(0.1), shadow=unseat.shadow(log=log, warm_up=38))
    assert (short.net_per_1k.low, short.verdict) == (-math.inf, "inconclusive")
    assert "Not shown" in repr(short)


def test_invalid_or_over_budget_shadow():
    costs, log = (
        make_cost_config(champion__rps_per_instance=100),
        simulate_mirrored_log(latency_factor=0.1),
    )
    broken = log.with_columns(status=pl.when(model="champion").then(500).otherwise(200))
    record = unseat.cost(costs, **make_point_gap(0), shadow=unseat.shadow(log=broken))
    assert (record.net_per_1k.low > 0, record.verdict) == (True, "inconclusive")
    over_budget = unseat.cost(
        costs, **make_point_gap(0.1), shadow=unseat.shadow(log=log, budget_ms=1)
    )
    assert get_statuses(over_budget)["latency_budget"] == "fail"
    with raises_input_error("with the champion first"):
        unseat.cost(costs, **GAP, shadow=unseat.shadow("challenger", "champion", log=log))
    misspelled = make_cost_config(slices={"device=Mobile": MOBILE["device=mobile"]})
    with raises_input_error("Use the same spelling"):
        unseat.cost(misspelled, **GAP, shadow=unseat.shadow(log=log, slices="device"))


def test_throughput_and_latency_from_load_steps():
    def run_shadow(rate, latency_factor):
        log = simulate_mirrored_log(latency_factor=latency_factor).with_columns(
            pl.col("timestamp").rank("dense") / rate + 1.7e9
        )
        return unseat.shadow(log=log).to_dict()

    shadow, *steps = run_shadow(25, 1), run_shadow(50, 2), run_shadow(100, 9)
    challenger_pool = shadow["pools"][1]
    challenger_pool["loads"] += [step["pools"][1]["loads"][0] for step in steps]
    challenger_pool |= {"held_rps": 50.01, "failed_rps": 100}
    challenger_pool["loads"][1]["rps_per_instance"] = 50.01
    record = unseat.cost(make_cost_config(challenger__rps_per_instance=None), **GAP, shadow=shadow)
    assert record.serving[1].tail_latency_ms == steps[0]["results"][0]["challenger"]
    instances = np.array([8, 4, 8])
    assert get_value_and_bounds(record.lines_per_1k["hardware"]) == pytest.approx(
        (instances * 1825 - 584) / 3e5
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"peak_rps": None}, "peak_rps is missing"),
        ({"peak_rps": 4}, "peak_rps is 4, below the mean"),
        ({"peak_rsp": 4}, "peak_rsp is not a known key. Did you mean 'peak_rps'"),
        ({"champion__peak_rps": 4}, "belongs under another"),
        ({"requests_per_month": "300M"}, "requests_per_month is '300M'"),
        ({"value_per_conversion": [2, 1]}, "value_per_conversion is .2, 1."),
        ({"value_per_conversion": math.nan}, "value_per_conversion is nan"),
        ({"conversions_per_1k_lost_per_ms": -1}, "cannot be negative"),
        ({"conversions_per_1k_lost_per_ms": None}, "conversions_per_1k_lost_per_ms is missing"),
        ({"challenger__rps_per_instance": 0}, "challenger.rps_per_instance is 0"),
        ({"challenger__rps_per_instance": None}, "challenger.rps_per_instance is missing"),
        ({"champion__price_per_instance_hour": None}, "champion: price_per_instance_hour is miss"),
        ({"champion__tail_latency_ms": None}, "champion.tail_latency_ms is missing"),
        ({"rates": {"ndcg@10": -1}}, "must be above 0"),
        ({"rates": {"ndcg@10": 1, "mrr": 1}}, "name it with -m"),
        ({"slices": {"mobile": MOBILE["device=mobile"]}}, "values of one column"),
    ],
)
def test_invalid_setting_error_names_key(changes, message):
    with raises_input_error(message):
        unseat.cost(make_cost_config(**changes), **GAP)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gap": 1}, "all of --gap, --low and --high"),
        (make_point_gap(2), "--gap is '2'"),
        (GAP | {"low": 0.01}, "outside --low"),
        (GAP | {"metric": "mrr"}, "no conversions_per_1k_per_unit_gap for 'mrr'"),
        ({"result": __file__}, "not a result of unseat's"),
        (GAP | {"shadow": {"results": []}}, "not from unseat shadow"),
    ],
)
def test_invalid_options(options, message):
    with raises_input_error(message):
        unseat.cost(make_cost_config(), **options)


@pytest.mark.parametrize("margin", [0, 0.03])
def test_net_includes_rare_loss_bound(margin):
    result = compare_ranks([2] * 100, [1] * 4 + [2] * 96, margin=margin)
    zero_price = {"tail_latency_ms": 35, "rps_per_instance": 250, "price_per_instance_hour": 0}
    costs = {**make_cost_config({"mrr": 100}), "champion": zero_price, "challenger": zero_price}
    record = unseat.cost(costs, result)
    assert result.results[0].p_value < 0.05
    assert (record.net_per_1k.low < 0, record.verdict) == (True, "inconclusive")
    expensive = {**costs, "challenger": {**zero_price, "fixed_per_month": 10**7}}
    assert unseat.cost(expensive, result).verdict == "worse"


def test_saving_must_exceed_rare_loss():
    zero_price = {"tail_latency_ms": 35, "rps_per_instance": 250, "price_per_instance_hour": 0}
    result = compare_ranks([1] * 40, [1] * 40)
    rates = {**make_cost_config({"mrr": 100}), "challenger": zero_price}
    worst_loss = -unseat.cost({**rates, "champion": zero_price}, result).net_per_month.low
    verdicts = [
        unseat.cost(
            {**rates, "champion": {**zero_price, "fixed_per_month": saving}}, result
        ).verdict
        for saving in (0.9 * worst_loss, 1.1 * worst_loss)
    ]
    assert verdicts == ["inconclusive", "better"]


def test_derived_arms_block_saving():
    config = unseat.ExperimentConfig("exp", started_at=datetime(2026, 1, 1, tzinfo=UTC))
    log = live.simulate_ab_test_log(config, timedelta(days=7), 2_000, 0.2, (0, 0))
    zero_price = {"tail_latency_ms": 35, "rps_per_instance": 250, "price_per_instance_hour": 0}
    costs = {
        **make_cost_config({"ctr": 1}),
        "champion": {**zero_price, "fixed_per_month": 10**6},
        "challenger": zero_price,
    }
    logged, derived = (
        unseat.cost(costs, unseat.split(rows, experiment="exp")) for rows in (log, log.drop("arm"))
    )
    assert (logged.verdict, derived.blocked_by) == ("better", ("derived_arms",))
