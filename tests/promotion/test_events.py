"""The stored format of the gate's events."""

import shutil
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

import pytest

import unseat
from tests.support.gates import (
    create_project,
    list_event_kinds,
    run_gate,
    write_event_log,
    write_good_ranker,
)
from tests.support.paths import ROOT
from unseat.clock import now
from unseat.comparison.result import Comparison
from unseat.promotion import events, exposure, policy
from unseat.promotion.project import open_project
from unseat.promotion.stage_context import StageContext, StageResult
from unseat.promotion.state import GateState
from unseat.workspace.ledger import Event, Ledger

RETIRED_KEYS = {"basis", "fingerprint", "lapsed", "skipped"}  # only format 1 has them
TRANSITION_KEYS = {"gate_format", "command", "publish", "model", "champion"}
STAGE_KEYS = {"stage", "bar", "for_cost", "costs", "windows", "stages"}
OUTCOME = {"model": "new", "champion": "old", "reason": "test"}


def open_stored_state(name):
    shutil.copytree(ROOT / "tests/stored" / name, name)
    return GateState(Ledger(f"{name}/workspace"))


@pytest.mark.parametrize("name", ["gate-1", "gate-running"])
def test_stored_events_round_trip(name):
    state = open_stored_state(name)
    stored_events = [stored for stored in state.ledger_events if events.get_format(stored)]
    assert len(stored_events) > 10
    for stored, event in zip(stored_events, state.events, strict=True):
        body = events.serialize_event(event)
        assert (event.id, event.at, event.kind) == (stored.id, stored.at, stored.kind)
        keys = stored.body.keys() - RETIRED_KEYS - {"gate_format"}
        assert {key: body[key] for key in keys} == {key: stored.body[key] for key in keys}
        assert events.deserialize_event(replace(stored, body=body)) == event


@pytest.mark.parametrize(
    ("event", "expected"),
    [
        (events.Held(**OUTCOME, stage="offline"), {"reason", "experiment", *STAGE_KEYS}),
        (events.Promoted(**OUTCOME, override=True), {"reason", "experiment", "override"}),
        (events.Demoted(**OUTCOME, override=True), {"reason", "override"}),
        (events.Demoted(**OUTCOME), {"reason", "bar"}),
        (events.Ended(**OUTCOME), {"reason", "experiment"}),
        (events.Admitted(model="new", champion="old", context_hash="0"), {"tie"}),
    ],
)
def test_transition_stores_only_applicable_keys(event, expected):
    assert events.serialize_event(event).keys() == TRANSITION_KEYS | expected


def test_exposure_stores_stage_unless_split():
    exposed = open_stored_state("gate-running").find_last_event(events.Exposed)
    assert (exposed.stage, "stage" in exposed.to_body()) == ("split", False)
    assert events.Exposed.from_body(replace(exposed, stage="other").to_body()).stage == "other"


def test_unknown_keys_and_kinds_ignored():
    stored = Event(1, now(), "submitted", {"gate_format": 2, "model": "new", "later_key": 1})
    assert events.deserialize_event(stored) == events.Submitted(id=1, at=stored.at, model="new")
    assert events.deserialize_event(replace(stored, kind="later_kind")) is None


def test_preregistered_config_survives_new_policy_key(monkeypatch):
    class LaterSplit(policy.Split):
        later_key: int = 1

    state = open_stored_state("gate-running")
    exposed = state.find_last_event(events.Exposed)
    current = LaterSplit.model_validate(exposed.registered_config | exposed.log_config)
    monkeypatch.setattr(exposure, "Split", LaterSplit)
    registered = exposure.load_exposure(state, exposed, current).split_config
    assert exposure.list_changed_keys(registered, current) == []
    changed = current.model_copy(update={"later_key": 2})
    assert exposure.list_changed_keys(registered, changed) == ["split.later_key"]


@pytest.mark.parametrize(("value", "is_cached"), [(1, True), (2, False)])
def test_evidence_survives_new_policy_key(value, is_cached):
    class LaterOffline(policy.Offline):
        later_key: int = 1

    create_project()
    tag = run_gate(write_good_ranker(), through="offline").model
    with open_project("unseat.toml", ".unseat", progress=False) as project:
        context = StageContext(project, project.state.get_model(tag))
        inputs = {"policy": LaterOffline(**project.policy.offline.model_dump(), later_key=value)}
        record = context.load_evidence(StageResult("offline"), Comparison, inputs)
    assert (record is not None) == is_cached


def test_format_1_ledger_opens_and_resumes():
    with chdir(shutil.copytree(ROOT / "tests/stored/gate-1", "project")):
        Path("workspace").rename(".unseat")
        outcomes = [trial.outcome for trial in unseat.history().trials]
        assert outcomes == ["rejected", "promoted", "held"]
        assert "Does it hold live?" in unseat.report("new").to_html()
        assert unseat.status().experiment.experiment_id.startswith("newest-")
        write_event_log(0.3)
        assert run_gate(day=15.5).outcome == "promoted"
        assert list_event_kinds("judged") == ["judged"] * 3  # the cached evidence is reused
