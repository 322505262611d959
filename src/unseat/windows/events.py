"""The bodies of the ledger's window events. A field that an earlier format lacks has a default."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from datetime import datetime
from typing import Any, Literal, Self, override

from unseat.datasets.log import SEARCHES

type SampleBy = Literal["user", "session"]
type WindowKind = Literal["sessions", "holdout"]

STORED_KEY_BY_FIELD = {
    "abandoned_count": "abandoned",
    "champion_name": "against",
    "cut_id": "window",
    "end": "to",
    "has_clicks": "clicks",
    "has_session_ids": "by_id",
    "log_end": "log_ends",
    "reserved_share": "reserve",
    "start": "from",
}
FIELDS_OMITTED_IF_NONE = {
    "has_clicks",
    "hashes_users",
    "recut",
    "sample_by",
    "session_gap_seconds",
    "session_ids",
}


class EventBody:
    """A dataclass that is stored as one flat JSON object, with the keys of any nested body."""

    @classmethod
    def from_body(cls, body: Mapping[str, Any], **nested: EventBody | None) -> Self:
        """Parse a stored `body`. `nested` has the values of the fields that are bodies."""
        values = {
            f.name: datetime.fromisoformat(body[key]) if f.type is datetime else body[key]
            for f in fields(cls)  # type: ignore[arg-type]
            if (key := STORED_KEY_BY_FIELD.get(f.name, f.name)) in body
        }
        return cls(**values, **nested)

    def to_body(self) -> dict[str, Any]:
        """Return the JSON object to store."""
        body: dict[str, Any] = {}
        for name, value in vars(self).items():
            if isinstance(value, EventBody):
                body |= value.to_body()
            elif value is not None or name not in FIELDS_OMITTED_IF_NONE:
                stored_value = value.isoformat() if isinstance(value, datetime) else value
                body[STORED_KEY_BY_FIELD.get(name, name)] = stored_value
        return body


@dataclass(frozen=True, kw_only=True)
class SessionMetadata(EventBody):
    """What a window of sessions contains."""

    kind: WindowKind = "sessions"
    log: str = SEARCHES.name  # the name of the log's schema
    start: datetime
    end: datetime
    log_end: datetime
    where: dict[str, str]
    sample: float | None
    sample_by: SampleBy | None = None
    session_gap_seconds: float | None = None  # None if the log was not sessionized
    reserved_share: float | None
    has_session_ids: bool
    has_catalogue: bool = False
    size: int
    abandoned_count: int
    columns: list[str]
    mix: dict[str, dict[str, float]]  # each value's share of the searches, by column


@dataclass(frozen=True, kw_only=True)
class HoldoutMetadata(EventBody):
    """What a window of labels contains."""

    kind: WindowKind = "holdout"
    where: dict[str, str]
    size: int
    has_clicks: Literal[True] | None = None  # the frozen column is named `label` either way


@dataclass(frozen=True, kw_only=True)
class RecutMetadata(EventBody):
    """Which cut a recut retires, and in what circumstances."""

    cut_id: int
    override: bool
    follows_rejection: bool


@dataclass(frozen=True, kw_only=True)
class CutEvent(EventBody):
    """A `cut` or `recut` event, which defines a window."""

    format: int
    name: str
    reason: str
    margin: float
    life_seconds: float
    fingerprint: str
    files: Mapping[str, str | list[str]]  # each table's digests; in format 1, its only digest
    store: str | None = None
    prefix: str = ""
    renamed: dict[str, str] = field(default_factory=dict)  # the `columns` mapping
    contents: SessionMetadata | HoldoutMetadata
    recut: RecutMetadata | None = None

    @classmethod
    @override
    def from_body(cls, body: Mapping[str, Any], **nested: EventBody | None) -> Self:
        contents_type = HoldoutMetadata if body["kind"] == "holdout" else SessionMetadata
        recut = RecutMetadata.from_body(body) if "window" in body else None
        return super().from_body(body, contents=contents_type.from_body(body), recut=recut)


@dataclass(frozen=True, kw_only=True)
class LabelsEvent(EventBody):
    """A `labels` event: labels were added to a judged holdout."""

    format: int
    cut_id: int
    name: str
    reason: str
    added: int
    fingerprint: str  # of the window, with these labels
    digests: list[str]  # of every file of the labels table, with these labels


@dataclass(frozen=True, kw_only=True)
class ReserveEvent(EventBody):
    """A `reserve` event, which sets the share of the sessions that begin at or after `start`."""

    share: float
    start: datetime
    session_ids: bool | None = None  # None keeps the previous value
    hashes_users: Literal[True] | None = None  # in a query log, where a row has no session id


@dataclass(frozen=True, kw_only=True)
class DriftEvent(EventBody):
    """A `drift` event: one measurement of recent traffic against a window."""

    cut_id: int
    drift: dict[str, Any]  # as `WindowSummary.drift` publishes it


@dataclass(frozen=True, kw_only=True)
class EvaluationEvent(EventBody):
    """A `judged` event: one challenger's result on the decision metric."""

    cut_id: int
    model: str
    metric: str
    champion: float
    challenger: float
    gap: float
    low: float
    high: float
    margin: float
    verdict: str
    champion_name: str
    passed: bool
