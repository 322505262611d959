"""A preregistered A/B test: its config, log and time range."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from unseat.abtest.assignment import ExperimentConfig
from unseat.clock import now
from unseat.promotion.events import Exposed
from unseat.promotion.policy import PLACEHOLDER, Split, get_directions
from unseat.promotion.state import GateState
from unseat.tables.times import parse_duration_option

# The keys of [split] that may change while a test runs.
UNREGISTERED_KEYS = {"log", "exposures", "columns", "patience", "max_tests"}
DIRECTION_KEYS = {"lower", "higher"}
MAX_WASHOUT = timedelta(hours=1)


@dataclass(frozen=True)
class Exposure:
    """One step of an A/B test, as its `exposed` event registered it. A ramp has several."""

    event: Exposed
    split_config: Split
    began_at: datetime
    is_confirmed: bool  # whether its `expose` command has succeeded
    ended_at: datetime | None = None  # for an earlier step of a ramp

    @property
    def fractions(self) -> list[float]:
        """The challenger's share of users at each step."""
        return [*self.split_config.ramp, self.split_config.fraction]

    @property
    def is_last_step(self) -> bool:
        return self.event.step_index == len(self.split_config.ramp)

    @property
    def start(self) -> datetime:
        """The time from which events count. Those in flight at a step change have the old arm."""
        if not self.event.step_index:
            return self.began_at
        return self.began_at + min(MAX_WASHOUT, self.ramp_interval / 4, self.horizon / 4)

    @property
    def end(self) -> datetime:
        """The time up to which events count."""
        return self.began_at + self.horizon if self.is_last_step else self.ended_at or now()

    @property
    def deadline(self) -> datetime:
        """The time by which the step must be complete, apart from `log_timeout`."""
        if self.is_last_step:
            return self.end
        return self.began_at + max(self.horizon, self.ramp_interval)

    @property
    def horizon(self) -> timedelta:
        return parse_duration_option("split.horizon", self.split_config.horizon)

    @property
    def ramp_interval(self) -> timedelta:
        return parse_duration_option("split.ramp_interval", self.split_config.ramp_interval)

    @property
    def log_timeout(self) -> timedelta:
        return parse_duration_option("split.patience", self.split_config.patience)

    @property
    def config(self) -> ExperimentConfig:
        """The experiment as the log names it."""
        experiment_id = self._expand_name(self.split_config.logged_experiment)
        return ExperimentConfig(experiment_id, self.event.fraction, started_at=self.start)

    @property
    def control_arm(self) -> str:
        return self._expand_name(self.split_config.control_arm)

    @property
    def challenger_arm(self) -> str:
        return self._expand_name(self.split_config.challenger_arm)

    def _expand_name(self, template: str) -> str:
        return PLACEHOLDER.sub(lambda match: str(getattr(self.event, match[1])), template)


def load_exposure(state: GateState, event: Exposed, current: Split | None = None) -> Exposure:
    """Load a test's preregistered config, with the `UNREGISTERED_KEYS` of the `current` policy.

    A test from 0.1.0 may lack a metric's direction, which then also comes from `current`.
    """
    unregistered = current.model_dump(include=UNREGISTERED_KEYS) if current else event.log_config
    registered_exposures = event.log_config.get("exposures")
    if bool(unregistered.get("exposures")) != bool(registered_exposures):
        unregistered = unregistered | {"exposures": registered_exposures}
    split_config = Split.model_validate(event.registered_config | unregistered)
    if current:
        current_directions = get_directions(current)
        directions = {
            name: registered or current_directions.get(name)
            for name, registered in get_directions(split_config).items()
        }
        update = {key: [n for n, d in directions.items() if d == key] for key in DIRECTION_KEYS}
        split_config = split_config.model_copy(update=update)
    confirmed_at = state.get_effective_time(event)
    return Exposure(event, split_config, confirmed_at or event.at, confirmed_at is not None)


def load_steps(
    state: GateState, experiment_id: str, current: Split | None = None
) -> list[Exposure]:
    """Load the steps of a test that have been recorded, oldest first."""
    exposed_events = list(state.find_events(Exposed, experiment=experiment_id))
    return [load_exposure(state, event, current) for event in reversed(exposed_events)]


def list_changed_keys(registered: Split, current: Split | None) -> list[str]:
    """Return the keys of `registered` that differ in `current`.

    Both are parsed with the current schema, so a release that adds an optional key changes nothing.
    """
    if current is None:
        return ["split"]
    before, after = _normalize_split_config(registered), _normalize_split_config(current)
    return [f"split.{key}" for key in before if before[key] != after[key]]


def _normalize_split_config(split_config: Split) -> dict[str, Any]:
    lower = {
        name for name, direction in get_directions(split_config).items() if direction == "lower"
    }
    return split_config.model_dump(exclude=UNREGISTERED_KEYS | DIRECTION_KEYS) | {
        "lower": lower,
        "exposures": bool(split_config.exposures),  # the table may move, but decides who counts
    }
