"""The gate's ledger events, and their stored format."""

from dataclasses import dataclass, field, fields, replace
from datetime import UTC, datetime
from typing import Any, ClassVar, Self

from unseat.promotion.model_record import ModelVersion
from unseat.redaction import redact
from unseat.results import Estimate, Status, Verdict, deserialize, serialize
from unseat.results.migration import migrate_records
from unseat.workspace.ledger import Event

FORMAT = 3  # of the stored bodies
NOT_RECORDED = datetime.fromtimestamp(0, UTC)
STORED_KEY_BY_ATTRIBUTE = {
    "champion_event_id": "reign",
    "context_hash": "tie",
    "costs_hash": "costs",
    "data_digest": "data",
    "end": "through",
    "error": "fault",
    "event_id": "event",
    "exposed_id": "test",
    "hook": "command",
    "hook_name": "name",
    "invalid_reason": "doubt",
    "last_timestamp": "last",
    "log_config": "log",
    "machine_id": "machine",
    "record_type": "kind",
    "registered_config": "terms",
    "run_id": "run",
    "thresholds": "bar",
    "window_fingerprint": "fingerprint",
}
EVENT_TYPE_BY_KIND: dict[str, type[GateEvent]] = {}


@dataclass(frozen=True, kw_only=True)
class GateEvent:
    """The base class of the gate's events. The ledger assigns `id` and `at`.

    A field that is added to a released event needs a default, which older events get.
    """

    kind: ClassVar[str]
    id: int = 0
    at: datetime = NOT_RECORDED

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            EVENT_TYPE_BY_KIND[cls.kind] = cls

    @classmethod
    def from_body(cls, body: dict[str, Any]) -> Self:
        """Deserialize a stored body. Unknown keys are ignored."""
        keys = {f.name: STORED_KEY_BY_ATTRIBUTE.get(f.name, f.name) for f in fields(cls)}
        return deserialize(cls, {name: body[key] for name, key in keys.items() if key in body})

    def to_body(self) -> dict[str, Any]:
        """Serialize the event with its stored keys."""
        omitted = {"id", "at", *self.list_omitted_fields()}
        values = serialize(self).items()
        return {STORED_KEY_BY_ATTRIBUTE.get(k, k): v for k, v in values if k not in omitted}

    def list_omitted_fields(self) -> tuple[str, ...]:
        """Return the fields that do not apply to this event, and so are not stored."""
        return ()


@dataclass(frozen=True, kw_only=True)
class ModelRegistered(GateEvent):
    """A model version was registered, or its metadata was updated."""

    kind = "model"
    version: ModelVersion

    @classmethod
    def from_body(cls, body: dict[str, Any]) -> Self:
        return cls(version=deserialize(ModelVersion, body))

    def to_body(self) -> dict[str, Any]:
        # Serializing the dataclass itself would omit `source`, which is marked as secret.
        return dict(serialize(vars(self.version)))


@dataclass(frozen=True, kw_only=True)
class DigestComputed(GateEvent):
    """The digest of the S3 objects that have one set of ETags."""

    kind = "digest"
    etags: str
    content: str
    digest: str


@dataclass(frozen=True, kw_only=True)
class Published(GateEvent):
    """The event `event_id` was logged to MLflow."""

    kind = "published"
    event_id: int
    run_id: str


@dataclass(frozen=True, kw_only=True)
class ModelEvent(GateEvent):
    """An event about one model, which `model` names by its tag."""

    model: str


class Submitted(ModelEvent):
    """A challenger began to wait for a decision."""

    kind = "submitted"


@dataclass(frozen=True, kw_only=True)
class Superseded(ModelEvent):
    """A waiting challenger was dropped for a newer one."""

    kind = "superseded"
    reason: str


@dataclass(frozen=True, kw_only=True)
class ScoringFailed(ModelEvent):
    """A challenger could not be evaluated, because it or the champion could not be scored."""

    kind = "fault"
    reason: str


@dataclass(frozen=True, kw_only=True)
class Audited(ModelEvent):
    """A model's training data was audited against a window. 0.1.0 stored no ids."""

    kind = "audit"
    window_fingerprint: str
    data_digest: str | None
    check: dict[str, Any]  # a serialized `Check`
    leaked: bool
    last_timestamp: datetime | None
    unconfirmed_ids: list[str] | None = None
    refuted_ids: list[str] | None = None

    def list_omitted_fields(self) -> tuple[str, ...]:
        return ("unconfirmed_ids", "refuted_ids") if self.unconfirmed_ids is None else ()


@dataclass(frozen=True, kw_only=True)
class Evidence(ModelEvent):
    """A final record of a stage, and the `inputs` that it is valid for."""

    kind = "evidence"
    stage: str
    record_type: str
    inputs: dict[str, Any]
    record: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class ForwardStarted(ModelEvent):
    """A forward replay was preregistered, on the sessions that begin from `start` to `end`."""

    kind = "forward"
    champion: str
    champion_event_id: int
    start: datetime
    end: datetime
    metric: str
    margin: float


@dataclass(frozen=True, kw_only=True)
class LogEvent(ModelEvent):
    """A change in the availability of a live test's log."""

    exposed_id: int


@dataclass(frozen=True, kw_only=True)
class LogUnavailable(LogEvent):
    """The log became unusable, which starts its timeout."""

    kind = "blind"
    reason: str
    log_end: datetime | None = None
    has_rows: bool = False


class LogRecovered(LogEvent):
    """The log became usable again."""

    kind = "sighted"


@dataclass(frozen=True, kw_only=True)
class CycleMeasured(ModelEvent):
    """The monitor measured the champion's net value over the baseline."""

    kind = "cycle"
    baseline: str
    champion_event_id: int
    end: datetime
    data_digest: str
    net_per_1k: Estimate
    verdict: Verdict
    invalid_reason: str | None
    thresholds: dict[str, Any]
    result: dict[str, Any]  # a serialized `Result`


@dataclass(frozen=True, kw_only=True)
class HookEvent(ModelEvent):
    """A step in running the hook of the event `event_id`."""

    event_id: int
    hook_name: str


@dataclass(frozen=True, kw_only=True)
class HookStarted(HookEvent):
    """An attempt is about to start. `deadline` is in epoch seconds, by the ledger's clock."""

    kind = "command_started"
    machine_id: str
    pid: int
    attempt_id: str
    deadline: float


class HookCleanupStarted(HookEvent):
    """The processes of an interrupted attempt are about to be terminated."""

    kind = "command_cleanup"


@dataclass(frozen=True, kw_only=True)
class HookFinished(HookEvent):
    """An attempt has succeeded, or has failed and none of its processes is left."""

    kind = "command"
    succeeded: bool
    error: str | None


@dataclass(frozen=True, kw_only=True)
class Transition(ModelEvent):
    """A change in a model's state, with the hook and the MLflow update that it queues."""

    default_hook: ClassVar[str | None] = None
    champion: str | None  # before the event
    experiment: str | None = None
    hook: str | None = None
    publish: bool = False


@dataclass(frozen=True, kw_only=True)
class Admitted(Transition):
    """A challenger became the one that production's traffic may reach."""

    kind = "admitted"
    context_hash: str

    def list_omitted_fields(self) -> tuple[str, ...]:
        return ("experiment",)


@dataclass(frozen=True, kw_only=True)
class Exposed(Transition):
    """A live test was preregistered. Users see the challenger once its hook has succeeded.

    A ramp has one of these for each step, all with the same `experiment`.
    """

    kind = "exposed"
    experiment: str
    fraction: float
    context_hash: str
    registered_config: dict[str, Any]
    log_config: dict[str, Any]  # the keys that may change while the test runs
    reject_hook: dict[str, Any] | None = None  # its `arguments` and `timeout`
    stage: str = "split"
    step_index: int = 0

    def list_omitted_fields(self) -> tuple[str, ...]:
        names = ("stage", "step_index")
        return tuple(name for name in names if getattr(self, name) == getattr(Exposed, name))


@dataclass(frozen=True, kw_only=True)
class Ended(Transition):
    """A live challenger was stopped without a decision."""

    kind = "ended"
    default_hook = "reject"
    reason: str


@dataclass(frozen=True)
class StoredStage:
    """A stage's result within a decision. Its checks are deserialized only for a report."""

    name: str
    status: Status
    checks: list[dict[str, Any]]
    evidence: list[Any]  # ids of `Evidence` events, or inline interim records


@dataclass(frozen=True, kw_only=True)
class OutcomeEvent(Transition):
    """A decision or a change of champion: by the stages, the monitor, or an `override`."""

    reason: str
    override: bool = False
    stage: str | None = None
    thresholds: dict[str, Any] = field(default_factory=dict)
    for_cost: bool = False
    costs_hash: str | None = None
    windows: dict[str, str] = field(default_factory=dict)  # fingerprints by name
    stages: tuple[StoredStage, ...] = ()

    def list_omitted_fields(self) -> tuple[str, ...]:
        omitted = ("thresholds",) if self.override else ("override",)
        stage_fields = ("stage", "for_cost", "costs_hash", "windows", "stages")
        return omitted if self.stage else (*omitted, *stage_fields)


class DecisionEvent(OutcomeEvent):
    """A decision on a challenger."""


class ChampionChange(OutcomeEvent):
    """An event that makes `model` the champion."""


class Held(DecisionEvent):
    """A challenger waits at a stage."""

    kind = "held"


class Cleared(DecisionEvent):
    """A challenger passed the stages that ran, none of which can promote it."""

    kind = "cleared"


class Rejected(DecisionEvent):
    """A challenger failed a stage, or was withdrawn."""

    kind = "rejected"
    default_hook = "reject"


class Invalidated(DecisionEvent):
    """A live test was stopped because it cannot measure the challenger."""

    kind = "invalid"
    default_hook = "reject"


class Promoted(DecisionEvent, ChampionChange):
    """A challenger replaced the champion."""

    kind = "promoted"
    default_hook = "promote"


class Demoted(ChampionChange):
    """The champion was replaced by an earlier model or the baseline."""

    kind = "demoted"
    default_hook = "demote"

    def list_omitted_fields(self) -> tuple[str, ...]:
        return (*super().list_omitted_fields(), "experiment")


def serialize_event(event: GateEvent) -> dict[str, Any]:
    """Return the body to store for `event`."""
    return {"gate_format": FORMAT, **redact_messages(event.to_body())}


def deserialize_event(stored: Event) -> GateEvent | None:
    """Return the typed form of a migrated ledger event, or None if it is not the gate's."""
    if not (event_type := EVENT_TYPE_BY_KIND.get(stored.kind)):
        return None
    return replace(event_type.from_body(stored.body), id=stored.id, at=stored.at)


def get_format(stored: Event) -> int:
    """Return the format of a ledger event, which is 0 if it is not the gate's."""
    return int(stored.body.get("gate_format", 0))


def migrate_event(stored: Event) -> Event:
    """Convert a ledger event to the current format. The ledger is append-only, so per read."""
    if get_format(stored) != 1:
        return stored
    is_timeout = stored.body.get("lapsed")  # format 1 rejected a challenger for a missing log
    kind = Invalidated.kind if is_timeout else stored.kind
    return replace(stored, kind=kind, body=migrate_records(stored.body))


def redact_messages(body: dict[str, Any]) -> dict[str, Any]:
    """Return an event's body with the secrets in its free text masked."""
    return body | {key: redact(body[key]) for key in ("reason", "fault") if body.get(key)}
