"""The stored bodies of window events."""

import shutil

import pytest

from tests.support.paths import ROOT
from unseat.windows.events import CutEvent, DriftEvent, EvaluationEvent, ReserveEvent
from unseat.workspace.ledger import Ledger

EVENT_TYPES = {
    "cut": CutEvent,
    "recut": CutEvent,
    "reserve": ReserveEvent,
    "drift": DriftEvent,
    "judged": EvaluationEvent,
}


@pytest.mark.parametrize("name", ["format-1", "format-2"])
def test_stored_bodies_round_trip(name):
    events = Ledger(shutil.copytree(ROOT / "tests" / "stored" / name, "workspace")).read_events()
    assert {event.kind for event in events} == EVENT_TYPES.keys()
    for event in events:
        body = EVENT_TYPES[event.kind].from_body(event.body).to_body()
        assert [item for item in body.items() if item[0] in event.body] == list(event.body.items())
        defaulted_keys = {"store", "prefix", "renamed", "log", "has_catalogue"}
        assert body.keys() - event.body.keys() <= defaulted_keys
