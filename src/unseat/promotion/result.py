"""The records of `gate`, `status`, `history` and `monitor`."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

lazy import polars as pl

from unseat.promotion.model_record import ModelVersion
from unseat.results.checks import Check, Status
from unseat.results.core import Estimate, Record, Result, Verdict
from unseat.results.metric_results import MetricLift
lazy from unseat.promotion.full_report import build_full_report_page
lazy from unseat.promotion.report import (
    build_decision_page,
    build_history_page,
    build_monitor_page,
    build_status_page,
)
lazy from unseat.render.page import Page


@dataclass(frozen=True)
class StageReport:
    """One stage's checks, and the evidence that they are based on."""

    name: str
    status: Status
    checks: tuple[Check, ...]
    evidence: tuple[Record, ...]


@dataclass(frozen=True)
class Trial:
    """One challenger's offline result on one window, and its forward and live results."""

    at: datetime
    window: str
    fingerprint: str
    model: str
    champion: str
    outcome: str
    stage: str
    offline: Result | None
    live: MetricLift | None
    forward: Result | None = None


@dataclass(frozen=True)
class RampStep:
    """One step of a ramp. `state` is "planned", "pending", "running", "passed" or "stopped"."""

    fraction: float
    state: str
    started_at: datetime | None


@dataclass(frozen=True, repr=False)
class Decision(Record):
    """The result of `gate` and `report`.

    Args:
        outcome: "promoted", "cleared", "held", "rejected" or "invalid".
        model: The challenger's tag, or None if no challenger was waiting.
        champion: The champion's tag at the time of the decision.
        at: The time of the decision.
        stage: The last stage that ran.
        reason: The explanation of `outcome`.
        override: Whether `promote` or `demote` made the decision.
        bar: After a rejection, the thresholds that the next challenger must meet.
        experiment: The id of the A/B test, if there was one.
        stages: Each stage's checks and evidence.
        history: The results of the workspace's challengers so far.
        story: Messages on other events of the run or demo.
        report: The path of a demo's report.
        steps: The steps of the test's ramp, if it has one.

    Example:
        should_deploy = unseat.gate().outcome == "promoted"
    """

    outcome: str
    model: str | None
    champion: str | None  # at the time of the decision
    at: datetime
    stage: str | None
    reason: str
    override: bool
    bar: dict[str, Any]
    experiment: str | None
    stages: tuple[StageReport, ...]
    history: tuple[Trial, ...]
    story: tuple[str, ...] = ()
    report: str | None = None
    steps: tuple[RampStep, ...] = ()

    def build_page(self) -> Page:
        return build_decision_page(self)

    def build_full_page(self) -> Sequence[Any]:
        return build_full_report_page(self)


@dataclass(frozen=True)
class WaitingChallenger:
    """A challenger without a final decision, and what it waits for."""

    model: str
    live: bool
    stage: str | None
    reason: str


@dataclass(frozen=True, repr=False)
class GateStatus(Record):
    """The result of `status`, `promote` and `demote`."""

    champion: ModelVersion | None
    since: datetime | None
    challenger: ModelVersion | None  # the one that is live
    experiment: Any  # its ExperimentConfig, once it is in a split test
    waiting: tuple[WaitingChallenger, ...]
    invalid: tuple[WaitingChallenger, ...] = ()  # challengers whose last test was invalid
    steps: tuple[RampStep, ...] = ()  # of the live test's ramp

    def build_page(self) -> Page:
        return build_status_page(self)


@dataclass(frozen=True, repr=False)
class History(Record):
    """The result of `history`."""

    events: tuple[dict[str, Any], ...]
    trials: tuple[Trial, ...]

    def to_frame(self) -> pl.DataFrame:
        """Return a row per event."""
        schema: Any = {"id": pl.Int64, "at": pl.Datetime("us", "UTC")}
        return pl.DataFrame(
            self.events, schema | dict.fromkeys(("kind", "model", "reason"), pl.String)
        )

    def build_page(self) -> Page:
        return build_history_page(self)


@dataclass(frozen=True)
class Cycle:
    """One measurement of the champion's net value over the baseline."""

    at: datetime
    through: datetime
    net_per_1k: Estimate
    verdict: Verdict
    doubt: str | None


@dataclass(frozen=True, repr=False)
class MonitorReport(Record):
    """The result of `monitor`."""

    champion: str
    baseline: str
    demoted: bool
    reason: str | None
    bar: dict[str, Any]
    cycles: tuple[Cycle, ...]
    overdue: bool = False  # a cycle was due, and has no valid measurement
    story: tuple[str, ...] = ()  # messages on other decisions of the run

    def build_page(self) -> Page:
        return build_monitor_page(self)
