"""The gate's state, derived from the ledger: the champion, and live and waiting challengers."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from hashlib import sha256
from typing import Any, cast

from unseat.errors import InputError, quote_value, quote_values, suggest_close_match
from unseat.parameters import Parameter
from unseat.promotion import checks  # noqa: F401  (stored records name them)
from unseat.promotion.events import (
    FORMAT,
    Admitted,
    ChampionChange,
    Ended,
    Evidence,
    Exposed,
    GateEvent,
    HookFinished,
    Invalidated,
    ModelRegistered,
    Rejected,
    Submitted,
    Superseded,
    Transition,
    deserialize_event,
    get_format,
    migrate_event,
    serialize_event,
)
from unseat.promotion.model_record import ModelVersion
from unseat.results import serialize
from unseat.workspace.ledger import Event, Ledger


def compute_json_hash(value: Any) -> str:
    """Return the first 16 hex digits of the SHA-256 of `value` serialized as JSON."""
    return sha256(json.dumps(serialize(value), sort_keys=True).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class LiveChallenger:
    """The one challenger that production's traffic may reach."""

    model: str
    admitted: Admitted
    exposed: Exposed | None = None

    @property
    def experiment(self) -> str | None:
        return self.exposed.experiment if self.exposed else None


class GateState:
    """The ledger's events, as of the last read. Models are identified by their tags.

    Attributes:
        events: The gate's events, oldest first.
        ledger_events: Every event in its stored form, including those of windows.
    """

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.events: list[GateEvent] = []
        self.ledger_events: list[Event] = []
        self._load_events(ledger.read_events())

    def _load_events(self, stored_events: list[Event]) -> None:
        """Load those of `stored_events` that are newer than the last loaded one."""
        last_id = self.ledger_events[-1].id if self.ledger_events else 0
        new_events = [migrate_event(stored) for stored in stored_events if stored.id > last_id]
        if any(get_format(stored) > FORMAT for stored in new_events):
            raise InputError(f"{self.ledger} was written by a later unseat. Upgrade.")
        self.events += filter(None, map(deserialize_event, new_events))
        self.ledger_events += new_events

    def add[E: GateEvent](self, event: E) -> E:
        """Append `event`, and return it as stored.

        Raises:
            InputError: If the champion has changed since the last read.
        """
        champion_event = self.champion_event
        with self.ledger.begin_append() as (stored_events, append):
            self._load_events(stored_events)
            if self.champion_event != champion_event:
                raise InputError("The champion changed during this run. Run it again.")
            stored = append(event.kind, serialize_event(event))
        self._load_events([stored])
        return cast(E, self.events[-1])

    def find_events[E: GateEvent](self, *event_types: type[E], **values: Any) -> Iterator[E]:
        """Yield the events of `event_types` whose attributes equal `values`, newest first."""
        for event in reversed(self.events):
            if isinstance(event, event_types) and all(
                getattr(event, name) == value for name, value in values.items()
            ):
                yield event

    def find_last_event[E: GateEvent](self, *event_types: type[E], **values: Any) -> E | None:
        """Return the first event that `find_events` yields, or None."""
        return next(self.find_events(*event_types, **values), None)

    def list_models(self) -> list[ModelVersion]:
        """Return every stored record of every model, newest first."""
        return [event.version for event in self.find_events(ModelRegistered)]

    def find_model(self, **values: Any) -> ModelVersion | None:
        """Return the current record of the latest model that has had the attributes `values`."""
        matches = (m for m in self.list_models() if values.items() <= vars(m).items())
        return next((self.get_model(model.tag) for model in matches), None)

    def get_model(self, tag: str) -> ModelVersion:
        """Return the latest stored record of the model `tag`."""
        return next(model for model in self.list_models() if model.tag == tag)

    def resolve_model(self, name: str) -> ModelVersion:
        """Return the model whose tag is `name`, or else the latest model with that name."""
        if model := self.find_model(tag=name) or self.find_model(name=name):
            return model
        tags = list(dict.fromkeys(model.tag for model in self.list_models()))
        raise InputError(
            f"The ledger has no model {quote_value(name)}; "
            f"it has {quote_values(tags, 6) or 'none'}.{suggest_close_match(name, tags)}"
        )

    @property
    def champion_event(self) -> ChampionChange | None:
        """The event that set the current champion."""
        return self.find_last_event(ChampionChange)

    def require_champion_event(self) -> ChampionChange:
        """Return `champion_event`, or raise `InputError` if there is no champion."""
        if not (event := self.champion_event):
            raise InputError(
                t"The workspace {self.ledger} has no champion. Set the first with unseat "
                t"promote MODEL --reason TEXT, or check {Parameter('workspace')}."
            )
        return event

    @property
    def champion(self) -> ModelVersion:
        return self.get_model(self.require_champion_event().model)

    @property
    def live_challenger(self) -> LiveChallenger | None:
        live = None
        for event in self.events:
            if isinstance(event, Admitted):
                live = LiveChallenger(event.model, event)
            elif live and isinstance(event, Transition) and event.model == live.model:
                if isinstance(event, Exposed):
                    live = replace(live, exposed=event)
                elif isinstance(event, Rejected | Invalidated | Ended | ChampionChange):
                    live = None
        return live

    def get_experiment_id(self, tag: str) -> str | None:
        """Return the experiment id of the model `tag`, if it is the live challenger."""
        live = self.live_challenger
        return live.experiment if live and live.model == tag else None

    @property
    def waiting_tags(self) -> list[str]:
        """The tags of challengers with no final decision, including the live one, newest first."""
        tags: dict[str, None] = {}
        for event in self.events:
            if isinstance(event, Submitted | Rejected | Invalidated | Superseded | ChampionChange):
                tags.pop(event.model, None)
            if isinstance(event, Submitted):
                tags[event.model] = None
        return list(reversed(tags))

    def get_effective_time(self, event: Transition) -> datetime | None:
        """Return when `event` took effect: when its hook succeeded, if it has one."""
        if not event.hook:
            return event.at
        hook_event = self.find_last_event(HookFinished, event_id=event.id, succeeded=True)
        return hook_event.at if hook_event else None

    def find_final_evidence(self, exposed: Exposed) -> Evidence | None:
        """Return the event that holds a live test's report at its horizon, if that was read."""
        evidence = self.find_events(Evidence, model=exposed.model)
        return next((event for event in evidence if event.inputs.get("test") == exposed.id), None)
