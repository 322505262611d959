"""A workspace from each released format opens. Never regenerate these: add the next one.

The `format-*` workspaces were cut from the simulated stored/log.csv, and from `samples.table(12)`.
"""

import shutil
from contextlib import chdir
from pathlib import Path

import pytest

import unseat
from tests.support.gates import list_event_kinds, read_hook_calls, run_gate, write_event_log
from tests.support.paths import ROOT
from tests.support.samples import list_estimates, select_labels, select_run, simulate_scored_table

STORED = ROOT / "tests" / "stored"


@pytest.mark.parametrize("directory", sorted(STORED.glob("format-*")), ids=lambda path: path.name)
def test_stored_workspace_opens(directory):
    shutil.copytree(directory, ".unseat")
    listing = unseat.window.list()
    assert [(w.name, w.state == "retired", w.size, w.challengers) for w in listing.windows] == [
        ("w", True, 24, 1),
        ("w", False, 16, 0),
        ("judged", False, 12, 0),
    ]
    assert [period["share"] for period in listing.reserve] == [0.1]
    abandoned = sum(window.abandoned for window in listing.windows)
    assert unseat.window.audit(STORED / "log.csv", windows="w").leaked == 24 + 16 + abandoned
    assert unseat.replay("popular", "trending", window="w").sessions == 16

    rows = simulate_scored_table(12)
    runs = select_run(rows, "old"), select_run(rows, "new")
    frozen = unseat.compare(*runs, window="judged")
    assert list_estimates(frozen) == list_estimates(
        unseat.compare(*runs, labels=select_labels(rows))
    )


def test_running_split_test_from_release_finishes():
    """b97b9ae wrote this workspace on day 4 of a test that runs from day 1 to day 8."""
    with chdir(shutil.copytree(STORED / "gate-running", "project")):
        Path("workspace").rename(".unseat")
        assert [trial.outcome for trial in unseat.history().trials] == ["rejected", "held"]
        rejection = unseat.report("narrow")
        assert (rejection.outcome, rejection.checks[0].status) == ("rejected", "warn")
        assert [r.blocked_by for r in rejection.results if r.reason] == [("rare_loss",), ("units",)]
        assert rejection.results[0].low == pytest.approx(-0.0016, abs=1e-4)
        assert unseat.status().experiment.experiment_id == "new-2c525e-1"

        write_event_log(0.3, days=5)
        assert run_gate(day=6).outcome == "held"
        write_event_log(0.3)
        decision = run_gate(day=8.5)

        assert (decision.outcome, decision.experiment) == ("promoted", "new-2c525e-1")
        assert [stage.name for stage in decision.stages] == ["offline", "cost", "shadow", "split"]
        assert read_hook_calls() == ["promote new"]
        assert list_event_kinds("judged", "exposed") == ["judged", "judged", "exposed"]
