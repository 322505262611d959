"""The gate's split stage: the horizon, the preregistered config and the pool load."""

import polars as pl
import pytest

import unseat
from tests.support.errors import raises_input_error
from tests.support.gates import (
    COMMANDS,
    LIVE,
    create_project,
    get_unmet_checks,
    list_event_kinds,
    read_hook_calls,
    run_gate,
    write_event_log,
    write_good_ranker,
    write_policy,
    write_ranker,
)
from tests.support.policy_files import append_to_policy
from unseat import InputError, UserCodeError


@pytest.mark.ledger
def test_result_at_horizon_is_final():
    create_project()
    run_gate(write_good_ranker())
    write_event_log(0.0, days=3)
    assert run_gate(day=8).outcome == "held"  # the log ends before the horizon
    write_event_log(0.0)
    assert run_gate(day=9).outcome == "rejected"
    assert get_unmet_checks(unseat.report())["win"] == "inconclusive"
    write_policy(
        LIVE, split={"margin": -0.1, "money_margin": -9}, costs={"value_per_conversion": 9}
    )
    assert run_gate("new.json", day=10).outcome == "rejected"


@pytest.mark.ledger
def test_challenger_modified_during_experiment_not_promoted():
    create_project()
    run_gate(write_good_ranker())
    write_event_log(0.3)
    write_ranker("new", [])
    with pytest.raises(UserCodeError, match="has changed or is gone"):
        run_gate(day=8)


@pytest.mark.ledger
def test_preregistered_config_change_held():
    create_project()
    run_gate(write_good_ranker())
    write_event_log(0.3)
    write_policy(LIVE, split={"horizon": "1d"})
    assert get_unmet_checks(run_gate(day=2)) == {"horizon": "inconclusive", "terms": "inconclusive"}
    assert run_gate(day=8).outcome == "held"
    write_policy(LIVE)
    assert run_gate(day=8).outcome == "promoted"


@pytest.mark.ledger
def test_pool_below_production_load_inconclusive():
    create_project(split={"instances": 2})
    assert get_unmet_checks(run_gate(write_good_ranker())) == {"pool_load": "inconclusive"}
    assert list_event_kinds("exposed") == []
    write_policy(LIVE)
    run_gate()
    write_event_log(0.3, change=lambda rows: rows.with_columns(rps_per_instance=10))
    assert run_gate(day=8).outcome == "invalid"
    assert get_unmet_checks(unseat.report()) == {"pool_load": "inconclusive", "validity": "fail"}


@pytest.mark.ledger
def test_non_inferiority_margins_promote_equal_model():
    create_project(offline={"margin": -0.05}, split={"margin": -0.02, "money_margin": -2})
    run_gate(write_ranker("refreshed", range(1, 101)))
    write_event_log(0.0)
    assert run_gate(day=8).outcome == "promoted"


def test_invalid_policy_defers_promotion(exposed_decision):
    write_event_log(0.3)
    append_to_policy("\n[unclosed")
    for day in (3, 8, 11):
        with pytest.raises(InputError):
            run_gate(day=day)
    assert read_hook_calls()[-1] == "reject new"  # an unmonitored exposure times out
    write_policy(LIVE, commands=COMMANDS)
    decision = run_gate(day=12)
    assert (decision.outcome, decision.experiment) == ("promoted", exposed_decision.experiment)


def test_guardrail_direction_required_and_preregistered():
    with raises_input_error(r"split\.lower or split\.higher.*'refunds'"):
        create_project(split={"guardrails": {"refunds": 0.05}})
    write_policy(LIVE, split={"guardrails": {"refunds": 0.05}, "lower": ["refunds"]})
    unseat.promote("old.json", untrained=True, reason="test")
    run_gate(write_good_ranker())

    def add_refunds(rows):
        is_treated = pl.col("arm") == "treatment"
        refunds = rows.filter(signal="click").filter(is_treated | (pl.col("user_id") % 2 == 0))
        return pl.concat([rows, refunds.with_columns(signal=pl.lit("refunds"))])

    write_event_log(0.3, change=add_refunds)
    write_policy(LIVE, split={"guardrails": {"refunds": 0.05}, "higher": ["refunds"]})
    decision = run_gate(day=8)
    assert (decision.outcome, get_unmet_checks(decision)["guardrail"]) == ("rejected", "fail")
