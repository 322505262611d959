"""The gate's shadow stage."""

import polars as pl
import pytest

import unseat
from tests.support.errors import raises_input_error
from tests.support.gates import (
    COMMANDS,
    DAY,
    LIVE,
    SHADOW,
    START,
    create_project,
    get_unmet_checks,
    read_hook_calls,
    run_gate,
    write_good_ranker,
    write_policy,
    write_shadow_log,
)
from unseat.clock import override_time


@pytest.mark.ledger
def test_shadow_errors_reject_despite_inconclusive_latency():
    create_project(shadow=SHADOW, commands=COMMANDS)
    run_gate(write_good_ranker())
    is_error = pl.col("model").str.starts_with("new") & (pl.col("request_id") % 5 == 0)
    rows = write_shadow_log(seconds=4).with_columns(status=200 + 300 * is_error)
    rows.write_parquet("shadow.parquet")
    decision = run_gate()
    assert decision.outcome == "rejected"
    assert get_unmet_checks(decision)["latency_budget"] == "inconclusive"
    assert read_hook_calls()[-1] == "reject new"


@pytest.mark.ledger
def test_shadow_below_production_load_held():
    create_project(shadow=SHADOW)
    run_gate(write_good_ranker())
    write_shadow_log(rate=20, seconds=100)
    assert (run_gate().outcome, get_unmet_checks(run_gate())["load"]) == ("held", "inconclusive")


def test_shadow_and_costs_share_percentile():
    create_project(shadow=SHADOW | {"percentile": 95}, split={"latency_tolerance_ms": 10})
    run_gate(write_good_ranker())
    write_shadow_log(seconds=40)
    shadow_stage = run_gate().stages[2]
    assert shadow_stage.status == "pass"
    tail = shadow_stage.evidence[0].results[0]
    assert tail.metric == "latency_p95_ms"
    assert shadow_stage.evidence[1].serving[1].tail_latency_ms == tail.challenger
    write_policy(LIVE, shadow=SHADOW | {"percentile": 95}, costs={"tail_percentile": 99})
    with raises_input_error(r"shadow\.percentile"):
        run_gate()


def test_withdrawal_restarts_incomplete_shadow_log():
    create_project(shadow=SHADOW)
    tag = run_gate(write_good_ranker()).model
    complete_log = write_shadow_log()
    incomplete_log = complete_log.remove(
        (pl.col("model") == tag) & pl.col("request_id").is_between(500, 900)
    )
    incomplete_log.write_parquet("shadow.parquet")
    assert run_gate(day=1).stage == "shadow"
    assert get_unmet_checks(unseat.report())["mirrored"] == "inconclusive"

    with override_time(START + DAY):
        unseat.demote(tag, reason="lost rows")
    later_rows = complete_log.with_columns(
        pl.col("timestamp") + 1.5 * DAY, pl.col("request_id") + 10_000
    )
    pl.concat([incomplete_log, later_rows]).write_parquet("shadow.parquet")
    assert run_gate("new.json", day=2).stage == "split"
