"""Margins that are relative to the control, on simulated users."""

import numpy as np
import pytest
from pytest import approx

import unseat
from tests.support.errors import raises_input_error
from tests.support.samples import get_check
from unseat.inference.verdicts import decide_verdict


def make_table(control_mean, treatment_mean):
    """Return 200 users an arm, 1 from their mean. The gap's 95% half-width is 0.197."""
    noise = np.tile([-1.0, 1.0], 200)
    means = np.repeat([control_mean, treatment_mean], 200)
    return {"arm": np.repeat(["control", "treatment"], 200), "y": means + noise}


@pytest.mark.parametrize(
    ("control", "treatment", "direction", "margin", "expected_margin", "verdict"),
    [
        (20, 20, "higher", "-2%", -0.4, "better"),
        (20, 19.7, "higher", "-2%", -0.4, "worse"),
        (20, 20.3, "lower", "-2%", -0.4, "worse"),
        (20, 20.1, "lower", "-2%", -0.4, "better"),
        (20, 20.7, "higher", "+2%", 0.4, "better"),
        (20, 20.5, "higher", "2%", 0.4, "inconclusive"),
        (20, 20.1, "higher", "+2%", 0.4, "below_margin"),
        (-20, -20, "higher", "-2%", -0.4, "better"),
        (-20, -20, "higher", "+2%", 0.4, "below_margin"),
        (0, 0, "higher", "-2%", 0, "inconclusive"),
        (0, -1, "higher", "-2%", 0, "worse"),
        (20, 20, "higher", "-0.4", -0.4, "better"),
    ],
)
def test_relative_margin_verdict(control, treatment, direction, margin, expected_margin, verdict):
    table = make_table(control, treatment)
    (result,) = unseat.split(table, metrics="y", margin=margin, **{direction: "y"}).results
    assert (result.margin, result.verdict) == (approx(expected_margin), verdict)
    assert decide_verdict(*result.gain_interval, result.margin).verdict == verdict


def test_win_includes_error_of_large_relative_margin():
    # Twice the control has 4 times its variance: the half-width is 0.197 * sqrt(5 / 2) = 0.312.
    options = {"metrics": "y", "higher": "y"}
    assert unseat.split(make_table(10, 20.25), margin=10, **options).verdict == "better"
    report = unseat.split(make_table(10, 20.25), margin="100%", **options)
    assert (report.verdict, report.blocked_by) == ("inconclusive", ("relative_margin",))
    assert get_check(report, "relative_margin").values["low"] == approx(10.25 - 0.312, abs=1e-3)
    assert unseat.split(make_table(10, 20.35), margin="100%", **options).verdict == "better"


@pytest.mark.parametrize("margin", ["two%", "nan%", "1e300%", ""])
def test_invalid_margin_is_rejected(margin):
    with raises_input_error("--margin"):
        unseat.split(make_table(1, 1), metrics="y", higher="y", margin=margin)
