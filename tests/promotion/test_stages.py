"""The stage registry."""

import pytest

import unseat
from tests.support.gates import create_project, list_event_kinds, run_gate, write_good_ranker
from unseat.promotion.policy import Policy
from unseat.promotion.stage_context import StageResult
from unseat.promotion.stages.base import Stage
from unseat.promotion.stages.registry import STAGES


def test_every_policy_table_has_a_registered_stage():
    other_tables = {"costs", "serving", "monitor", "mlflow", "commands"}
    assert Policy.model_fields.keys() - other_tables == STAGES.keys() - {"cost"}


def test_stage_without_checks_does_not_pass(monkeypatch):
    monkeypatch.setattr(STAGES["cost"], "evaluate_challenger", lambda *_: StageResult("cost"))
    create_project()
    with pytest.raises(ValueError, match="no checks"):
        run_gate(write_good_ranker())
    assert list_event_kinds("admitted", "cleared") == []


def test_traffic_stages_come_last():
    uses_traffic = [stage.uses_traffic for stage in STAGES.values()]
    assert uses_traffic == sorted(uses_traffic)


def test_registered_stage_runs_before_admission_and_is_reported(monkeypatch):
    class ExtraStage(Stage):
        name = "extra"
        heading = "Does the extra stage pass?"
        summary_check = "gain"
        record_types = ()

        def is_enabled(self, policy):
            return True

        def evaluate_challenger(self, context, observation):
            check = unseat.Check("gain", unseat.Status.FAIL, context.comparison.results[0].metric)
            return StageResult(self.name, [check])

    monkeypatch.setitem(STAGES, ExtraStage.name, ExtraStage())
    create_project()
    decision = run_gate(write_good_ranker(), through="extra")
    assert (decision.outcome, decision.stage) == ("rejected", "extra")
    assert list_event_kinds("admitted", "exposed") == []
    assert ExtraStage.heading in unseat.report().to_html()
