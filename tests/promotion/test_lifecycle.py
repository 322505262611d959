"""A challenger's transitions through the stages and the queue."""

from pathlib import Path

import pytest

import unseat
from tests.support.gates import (
    COMMANDS,
    DAY,
    QUERIES,
    SHADOW,
    START,
    create_project,
    get_unmet_checks,
    list_event_kinds,
    read_hook_calls,
    run_gate,
    write_event_log,
    write_good_ranker,
    write_ranker,
    write_shadow_log,
)
from tests.support.samples import make_labels
from unseat.clock import override_time


@pytest.mark.slow
@pytest.mark.ledger
def test_challenger_held_at_each_stage_then_promoted():
    create_project(shadow=SHADOW, commands=COMMANDS)
    held = run_gate(write_good_ranker())
    assert held.outcome == "held"
    assert (held.stage, get_unmet_checks(held)) == ("shadow", {"traffic": "inconclusive"})
    assert unseat.status().waiting[0].reason == held.reason
    write_shadow_log(seconds=2)
    assert get_unmet_checks(run_gate())["latency_budget"] == "inconclusive"
    write_shadow_log()
    assert get_unmet_checks(run_gate()) == {"traffic": "inconclusive"}
    write_event_log(0.3)
    assert get_unmet_checks(run_gate(day=6)) == {"horizon": "inconclusive"}  # despite the lift
    decision = run_gate(day=7)
    assert [(stage.name, stage.status) for stage in decision.stages] == [
        (name, "pass") for name in ("offline", "cost", "shadow", "split")
    ]
    assert (decision.outcome, unseat.status().champion.name) == ("promoted", "new")
    assert decision.to_dict() == unseat.report().to_dict() == run_gate("new.json", day=8).to_dict()
    assert read_hook_calls() == ["promote old", "shadow new", "expose new", "promote new"]
    assert f"{decision.experiment} 0.5" in Path("hooks.txt").read_text()
    (trial,) = unseat.history().trials
    assert (trial.offline.gap, trial.live.lift) == (0.25, pytest.approx(0.3, abs=0.06))
    assert run_gate(day=8).model is None


@pytest.mark.slow
@pytest.mark.ledger
def test_queue_keeps_one_live_and_newest_cleared():
    create_project(commands=COMMANDS)
    first, second, third = (
        run_gate(write_good_ranker(name, 200 + index * 90)) for index, name in enumerate("abc")
    )
    assert get_unmet_checks(third) == {"queue": "inconclusive"}
    assert run_gate(write_ranker("d", [])).outcome == "rejected"
    assert [(model.model, model.live) for model in unseat.status().waiting] == [
        (third.model, False),
        (first.model, True),
    ]
    trials = unseat.history().trials
    assert [trial.outcome for trial in trials if trial.model == second.model] == ["superseded"]
    write_event_log(0.3)
    assert run_gate(day=8).outcome == "promoted"
    next_decision = run_gate(day=8)
    assert next_decision.model == third.model
    assert next_decision.champion == first.model
    assert next_decision.results[0].gap == 180 / 800
    assert read_hook_calls()[1:] == ["expose a", "reject d", "promote a", "expose c"]


@pytest.mark.slow
@pytest.mark.ledger
def test_champion_or_window_change_restarts_experiment():
    create_project(commands=COMMANDS)
    experiment_ids = [run_gate(write_good_ranker()).experiment]
    unseat.promote(write_ranker("other", range(90)), untrained=True, reason="manual override")
    assert read_hook_calls()[-2:] == ["promote other", "reject new"]
    experiment_ids.append(run_gate().experiment)
    with override_time(START + DAY):
        unseat.window.recut(
            "main", labels=make_labels(QUERIES - 1), margin=0, override=True, reason="t"
        )
    experiment_ids.append(run_gate(day=1).experiment)
    assert [experiment_id[-2:] for experiment_id in experiment_ids] == ["-1", "-2", "-3"]
    assert read_hook_calls()[-2:] == ["reject new", "expose new"]


def test_repeated_holds_deduplicated():
    create_project()
    run_gate(write_good_ranker())
    write_event_log(0.0)
    for hour in range(24, 30):
        run_gate(day=hour / 24)
    assert list_event_kinds("held") == ["held"] * 2
