"""The rule that decides whether a model trained on a window."""

import pytest

import unseat
from tests.support.replays import END, START, cut_window, make_query_log
from unseat.results import Check, Status
from unseat.windows.checks import HELD_OUT_CHECK
from unseat.windows.state import WindowState
from unseat.windows.training_data import TrainingEvidence, classify_training


@pytest.mark.parametrize(
    ("audit_status", "cutoff", "has_training", "expected"),
    [
        (Status.FAIL, START, False, TrainingEvidence.LEAK),
        (None, None, False, TrainingEvidence.NO_TRAINING),
        (Status.PASS, START, True, TrainingEvidence.CLEAN_AUDIT),
        (Status.INCONCLUSIVE, START, True, TrainingEvidence.EARLY_CUTOFF),
        (Status.INCONCLUSIVE, END, True, TrainingEvidence.UNKNOWN),
        (None, None, True, TrainingEvidence.UNKNOWN),
    ],
)
def test_evidence_precedence(audit_status, cutoff, has_training, expected):
    cut_window(make_query_log(("a", 5, "query")))
    window = WindowState.load(".unseat").get_live_window("w")
    audit = audit_status and Check(HELD_OUT_CHECK, audit_status, "")
    assert classify_training(window, audit, cutoff, has_training=has_training) == expected


def test_cutoff_does_not_clear_judged_holdout():
    unseat.window.cut("w", labels={"q1": {"a": 1}}, reason="test")
    window = WindowState.load(".unseat").get_live_window("w")
    assert classify_training(window, None, START, has_training=True) == TrainingEvidence.UNKNOWN
