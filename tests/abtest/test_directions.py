"""A metric's direction is built in, listed or stated, and never guessed."""

import polars as pl
import pytest

import unseat
from tests.support.errors import raises_input_error
from unseat.metrics.live import get_direction

DIRECTIONS = {
    "higher": ["ctr", "Revenue", "retention_7", "any(purchase)", "click/view", "ctr=tap/shown"],
    "lower": ["error", "p95(latency_ms)", "over(cpu,80)", "error/request", "slow=mean(latency_ms)"],
    None: [
        "refunds",
        "read_latency_ms",
        "error_free",
        "mean(cpu)",
        "view/click",
        "click+error",
        "error=click/view",
        "over(revenue,100)",
        "a/b/c",
    ],
}


def make_table(column):
    """Return users whose `click` and `column` both double in the treatment."""
    values = [1, 2] * 20 + [2, 4] * 20
    arms = ["control"] * 40 + ["treatment"] * 40
    return pl.DataFrame({"arm": arms, "click": values, column: values})


@pytest.mark.parametrize("expected", DIRECTIONS)
def test_get_direction(expected):
    assert {name: get_direction(name) for name in DIRECTIONS[expected]} == dict.fromkeys(
        DIRECTIONS[expected], expected
    )


@pytest.mark.parametrize(
    "metric", ["refunds", "bounces", "zero_results", "mean(cpu)", "read_latency_ms"]
)
def test_decision_metric_and_guardrail_require_direction(metric):
    table = make_table(metric.removeprefix("mean(").removesuffix(")"))
    guarded = {"metrics": "click", "guardrails": {metric: "5%"}}
    for options in ({"metrics": metric}, guarded):
        with raises_input_error(r"--lower .* --higher"):
            unseat.split(table, **options)
    assert unseat.split(table, metrics=metric, lower=metric).verdict == "worse"
    assert unseat.split(table, metrics=metric, higher=metric).verdict == "better"
    checks = unseat.split(table, lower=metric, **guarded).checks
    assert [check.status for check in checks if check.name == "guardrail"] == ["fail"]


def test_secondary_metric_without_direction_has_no_verdict():
    report = unseat.split(make_table("refunds"), metrics=["click", "refunds"])
    secondary = report.lifts["refunds"]
    assert (secondary.verdict, secondary.blocked_by) == ("inconclusive", ("metric_direction",))
    assert (secondary.low, secondary.high) == (report.results[0].low, report.results[0].high)
    assert report.verdict == "better"
    assert all(check.passed for check in report.checks)


def test_conflicting_directions_are_rejected():
    with raises_input_error("--lower and --higher"):
        unseat.split(make_table("refunds"), metrics="refunds", lower="refunds", higher="refunds")
