"""What stages receive and return: `StageContext`, `StageResult` and `Observation`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from unseat.abtest.result import ExperimentReport
from unseat.promotion.checks import VALIDITY_CHECK
from unseat.promotion.events import (
    Admitted,
    DecisionEvent,
    Evidence,
    GateEvent,
    Held,
    Invalidated,
    LogEvent,
    Rejected,
    Submitted,
)
from unseat.promotion.exposure import Exposure
from unseat.promotion.model_record import ModelVersion
from unseat.promotion.project import Project
from unseat.promotion.state import compute_json_hash
from unseat.results import (
    Check,
    PairedComparison,
    Record,
    Status,
    deserialize,
    get_worst_status,
    serialize,
)
from unseat.settings import Settings
from unseat.windows.state import Window


@dataclass
class StageResult:
    """A stage's checks and evidence. `fail` rejects the challenger, and `inconclusive` holds it."""

    name: str
    checks: list[Check] = field(default_factory=list)
    evidence: list[Any] = field(default_factory=list)  # event ids, or inline interim records
    thresholds: dict[str, Any] = field(default_factory=dict)  # for the next challenger to meet
    is_complete: bool = False  # the measurement is complete and valid, so inconclusive means fail
    is_invalid: bool = False  # the evidence is unusable, and no more will arrive
    experiment: str | None = None
    comparison: PairedComparison | None = None  # for later stages to price
    deferred_checks: list[Check] = field(default_factory=list)  # for a later stage to settle
    new_event: GateEvent | None = None  # for the runner to record

    @property
    def status(self) -> Status:
        if self.is_invalid:
            return Status.INCONCLUSIVE
        status = get_worst_status(self.checks)
        return Status.FAIL if self.is_complete and status != Status.PASS else status

    @property
    def outcome(self) -> type[DecisionEvent] | None:
        """The decision that this result calls for, or None if the stage passed."""
        if self.is_invalid:
            return Invalidated
        return {Status.PASS: None, Status.FAIL: Rejected}.get(self.status, Held)

    @property
    def is_final(self) -> bool:
        """Whether the challenger is rejected, or its test is invalid."""
        return self.outcome in (Rejected, Invalidated)

    @property
    def deciding_checks(self) -> Sequence[Check]:
        """The invalidating check, or else the failed checks, or else all that did not pass."""
        unmet = [check for check in self.checks if not check.passed]
        failed = [check for check in unmet if check.status == Status.FAIL]
        return self.checks[-1:] if self.is_invalid else failed or unmet

    def invalidate(self, reason: str) -> None:
        """Append a failed `validity` check, and mark the stage's evidence as invalid."""
        self.checks.append(Check(VALIDITY_CHECK, Status.FAIL, reason))
        self.is_invalid = True

    def attach_interim_evidence(self, record: Record) -> None:
        """Attach interim evidence inline, without an `evidence` event."""
        self.evidence.append({"kind": type(record).__name__, "record": record.to_dict()})


@dataclass
class Observation:
    """The state of a live test. `stage_result.outcome` is None only for a complete, valid win."""

    exposure: Exposure
    stage_result: StageResult
    record: ExperimentReport | None = None
    evidence: Evidence | None = None  # the stored final report
    error: Exception | None = None  # why the log cannot be read, other than that it is empty
    new_event: Evidence | LogEvent | None = None  # for the runner to record
    can_advance: bool = False  # whether the log allows the ramp's next step, or a retry of its hook

    def link_evidence(self, evidence: Evidence) -> None:
        """Link the stored event that holds `record`."""
        self.evidence = evidence
        self.stage_result.evidence.append(evidence.id)


@dataclass(frozen=True)
class StageContext:
    """A challenger, with the champion and windows that its evidence is valid for."""

    project: Project
    challenger: ModelVersion
    stage_results: list[StageResult] = field(default_factory=list)  # of the stages run so far

    @property
    def comparison(self) -> PairedComparison:
        """The latest comparison that an earlier stage made."""
        return next(r.comparison for r in reversed(self.stage_results) if r.comparison)

    @cached_property
    def champion(self) -> ModelVersion:
        return self.project.state.champion

    @cached_property
    def windows(self) -> list[Window]:
        return self.project.load_windows()

    @cached_property
    def cache_key(self) -> dict[str, Any]:
        """The ids of both models and of the champion event, and the window fingerprints.

        A restored champion has a new champion event, so earlier evidence does not match.
        """
        offline, live_windows = self.project.policy.offline, self.project.window_state.live_windows
        window_names = offline.window, *offline.segments
        return {
            "champion": self.champion.id,
            "reign": self.project.state.require_champion_event().id,
            "challenger": self.challenger.id,
            "windows": {
                name: live_windows[name].definition.fingerprint if name in live_windows else ""
                for name in window_names
            },
        }

    @property
    def context_hash(self) -> str:
        return compute_json_hash(self.cache_key)

    @property
    def was_admitted(self) -> bool:
        """Whether the challenger has gone live in this context since its last submission."""
        event = self.project.state.find_last_event(Admitted, Submitted, model=self.challenger.tag)
        return isinstance(event, Admitted) and event.context_hash == self.context_hash

    def load_evidence[Kind: Record](
        self, stage_result: StageResult, record_type: type[Kind], inputs: Mapping[str, Any]
    ) -> Kind | None:
        """Return the cached final evidence for `inputs`, if any, and link it to `stage_result`.

        A stored policy table is parsed with the current schema before comparison, so a release that
        adds an optional key invalidates no evidence.
        """

        def is_match(expected: Any, stored: Any) -> bool:
            if isinstance(expected, Settings) and stored is not None:
                return type(expected).model_validate(stored).model_dump() == expected.model_dump()
            return bool(serialize(expected) == stored)

        expected = {**self.cache_key, **inputs}
        for event in self.project.state.find_events(
            Evidence, model=self.challenger.tag, record_type=record_type.__name__
        ):
            if all(is_match(expected[key], event.inputs.get(key)) for key in expected):
                stage_result.evidence.append(event.id)
                return deserialize(record_type, event.record)
        return None

    def store_evidence(
        self, stage_result: StageResult, record: Record, inputs: Mapping[str, Any], **metadata: Any
    ) -> None:
        """Append `record` as final evidence, keyed by `cache_key` and `inputs`."""
        serialized_inputs = {
            key: value.model_dump() if isinstance(value, Settings) else value
            for key, value in inputs.items()
        }
        event = Evidence(
            model=self.challenger.tag,
            stage=stage_result.name,
            record_type=type(record).__name__,
            inputs={**self.cache_key, **serialized_inputs, **metadata},
            record=record.to_dict(),
        )
        stage_result.evidence.append(self.project.state.add(event).id)
