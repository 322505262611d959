"""The gate's cost stage."""

import pytest

from tests.support.errors import raises_input_error
from tests.support.gates import (
    CPU,
    LIVE,
    SHADOW,
    create_project,
    get_unmet_checks,
    list_event_kinds,
    run_gate,
    write_event_log,
    write_good_ranker,
    write_policy,
    write_shadow_log,
)


@pytest.mark.ledger
def test_cost_rejection_reopens_on_cost_change():
    expensive_serving = {"gpu": CPU | {"fixed_per_month": 10**6}}
    create_project(serving=expensive_serving, champion={"serving": "cpu"})
    with raises_input_error("has no --serving"):
        run_gate(write_good_ranker())
    decision = run_gate("new.json", serving="gpu")
    assert (decision.outcome, decision.stage) == ("rejected", "cost")
    assert decision.bar["break_even_gap"] == pytest.approx(10**6 / 10**5 / 10)
    assert run_gate("new.json").at == decision.at
    write_policy(LIVE, serving={"gpu": CPU | {"fixed_per_month": 260_000}})  # net interval spans 0
    assert run_gate("new.json", day=1).stage == "split"
    write_event_log(0.13)
    assert get_unmet_checks(run_gate(day=8)) == {"live_net": "inconclusive"}
    write_policy(LIVE, serving={"gpu": CPU})
    assert "had been rejected for cost" in run_gate("new.json", day=9).reason
    assert list_event_kinds("exposed") == ["exposed"]


@pytest.mark.ledger
def test_cost_recomputed_from_shadow_latency():
    create_project(shadow=SHADOW | {"budget_ms": 5_000})
    run_gate(write_good_ranker())
    write_shadow_log((20, 400))
    decision = run_gate()
    assert decision.outcome == "rejected"
    assert decision.stage == "shadow"
    assert get_unmet_checks(decision) == {"net": "fail"}
