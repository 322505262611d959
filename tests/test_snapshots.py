"""The JSON of each scenario, and the text of each report. All data is simulated."""

import pytest

import unseat
from tests.support import gates, scenarios
from tests.support.ab_logs import CONFIG, LOG
from tests.support.cost_configs import make_cost_config
from tests.support.predictions import simulate_churn
from tests.support.replays import cut_window, simulate_query_log
from tests.support.samples import simulate_scored_table
from tests.support.shadow_logs import simulate_mirrored_log
from tests.support.snapshots import assert_json_snapshot, assert_text_snapshot
from unseat.clock import override_time


@pytest.mark.slow
@pytest.mark.parametrize(
    "scenario", scenarios.ALL_SCENARIOS, ids=lambda scenario: scenario.__name__
)
def test_scenario_json(scenario):
    outputs = scenario(lambda rows: rows)
    assert_json_snapshot(scenario.__name__, [truncate_rows(output) for output in outputs])


def truncate_rows(output):
    """Keep the first 20 rows of each table."""
    return [truncate_rows(item) for item in output[:20]] if isinstance(output, list) else output


def run_compare():
    return unseat.compare("old", "new", data=simulate_scored_table(200))


def run_classification():
    return unseat.compare("old", "new", data=simulate_churn(), task="classification")


def run_cost():
    return unseat.cost(make_cost_config(), run_compare())


def run_window_cut():
    return cut_window(simulate_query_log())


def run_window_audit():
    run_window_cut()
    return unseat.window.audit(simulate_query_log())


def run_replay():
    run_window_cut()
    return unseat.replay("popular", "trending", window="w")


def run_shadow():
    return unseat.shadow(log=simulate_mirrored_log(), budget_ms=100, peak_rps=50)


def run_split():
    return unseat.split(LOG, experiment=CONFIG.experiment_id, metrics="ctr")


def run_gate():
    gates.create_project()
    gates.run_gate(gates.write_good_ranker())
    gates.write_event_log(0.3)
    return gates.run_gate(day=7)


def run_status():
    run_gate()
    return unseat.status()


def run_history():
    run_gate()
    return unseat.history()


REPORTS = [run_compare, run_classification, run_cost, run_window_cut, run_window_audit]
REPORTS += [run_replay, run_shadow, run_split, run_gate, run_status, run_history]


@pytest.mark.parametrize("run_command", REPORTS, ids=lambda function: function.__name__)
def test_report_text(run_command):
    with override_time(gates.START + 100 * gates.DAY):
        text = run_command().to_markdown()
    assert_text_snapshot(run_command.__name__.removeprefix("run_"), text)
