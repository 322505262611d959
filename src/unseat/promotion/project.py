"""A policy, the directory that its paths are relative to, and its workspace."""

import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from unseat.clock import now
from unseat.economics.config import Costs, ModelCosts
from unseat.economics.cost_model import ServingCapacity
from unseat.errors import InputError, quote_value, quote_values
from unseat.options import StrPath
from unseat.parameters import Parameter
from unseat.promotion.events import Exposed, OutcomeEvent, Transition
from unseat.promotion.model_record import ModelVersion
from unseat.promotion.policy import Commands, MLflow, Policy
from unseat.promotion.policy_validation import find_cross_field_errors
from unseat.promotion.state import GateState
from unseat.redaction import redact
from unseat.settings import MAX_SETTINGS_LENGTH, read_settings, read_text_file
from unseat.tables.remote import is_remote
from unseat.tables.sql import is_query_file
from unseat.windows.state import Window, WindowState
from unseat.workspace.ledger import Ledger
lazy from unseat.tables.live import LiveLog, open_live_log

DEFAULT_POLICY_PATH = "unseat.toml"


@dataclass(frozen=True)
class Project:
    """The policy and the gate state of one run."""

    policy_path: Path
    state: GateState
    progress: bool
    database: StrPath | None = field(default=None, repr=False)  # it may contain a password
    # The ids of the `exposed` events whose larger fraction this run has found safe to apply.
    approved_step_ids: set[int] = field(default_factory=set)

    @cached_property
    def policy(self) -> Policy:
        """The parsed policy. Access raises `InputError` if it is missing or invalid."""
        if not self.policy_path.exists():
            raise InputError(
                t"There is no {self.policy_path}. Write one with unseat init, or pass "
                t"{Parameter('policy')}."
            )
        return read_settings(Policy, self.policy_path, "the policy", find_cross_field_errors)[0]

    @property
    def policy_directory(self) -> Path:
        return self.policy_path.parent

    @property
    def window_state(self) -> WindowState:
        """The workspace's windows, as of the last read of the ledger."""
        return WindowState.from_ledger(self.state.ledger, self.state.ledger_events)

    def require_policy(self) -> Policy:
        """Return the policy, or raise `InputError` if it is missing or invalid."""
        return self.policy

    def find_policy(self) -> Policy | None:
        """Return the policy, or None if it is missing or invalid."""
        try:
            return self.policy
        except InputError:
            return None

    @cached_property
    def commands(self) -> Commands | None:
        """The [commands] table, even if other tables are invalid. None if it is unreadable."""
        policy = self.find_policy()
        return policy.commands if policy else self._parse_single_table("commands", Commands)

    @cached_property
    def mlflow(self) -> MLflow | None:
        """The [mlflow] table, even if other tables are invalid."""
        policy = self.find_policy()
        return policy.mlflow if policy else self._parse_single_table("mlflow", MLflow)

    def _parse_single_table[T: (Commands, MLflow)](self, name: str, model: type[T]) -> T | None:
        with suppress(
            InputError, ValidationError, tomllib.TOMLDecodeError, KeyError, RecursionError
        ):
            text = read_text_file(self.policy_path, MAX_SETTINGS_LENGTH)
            try:
                content = tomllib.loads(text)
            except tomllib.TOMLDecodeError:  # the table's own lines may still parse
                section = re.search(rf"(?ms)^\[{name}\].*?(?=^\[|\Z)", text)
                content = tomllib.loads(section[0] if section else "")
            return model.model_validate(content[name])
        return None

    def resolve_path(self, stored_path: str) -> str:
        """Resolve a path from the policy or the ledger against the policy's directory."""
        if is_remote(stored_path):
            return stored_path
        return os.path.normpath(self.policy_directory / Path(stored_path).expanduser())

    def open_log(self, path: str, columns: Mapping[str, str]) -> AbstractContextManager[LiveLog]:
        """Open a snapshot of one of the policy's logs, which may be a query."""
        return open_live_log(self.resolve_path(path), columns, now(), self.database)

    def read_queries(self, *paths: str | None) -> dict[str, str]:
        """Return the text of each `.sql` file among `paths`, with its secrets masked."""
        queries = {}
        for path in paths:
            if path and is_query_file(path):
                with suppress(OSError):  # no error may interrupt the harm check, which calls this
                    text = Path(self.resolve_path(str(path))).read_text("utf-8-sig", "replace")
                    queries[str(path)] = redact(text)
        return queries

    def relativize_path(self, path: StrPath) -> str:
        """Make `path` relative to the policy's directory if inside it, so a project can move."""
        if is_remote(path):
            return str(path)
        absolute_path = Path(os.path.normpath(Path(path).expanduser().absolute()))
        root = os.path.normpath(self.policy_directory.absolute())
        is_inside = absolute_path.is_relative_to(root)
        return str(absolute_path.relative_to(root) if is_inside else absolute_path)

    def record_event[E: Transition](self, event: E) -> E:
        """Append `event`, and queue its hook and MLflow update if the policy defines them."""
        hook = event.hook or event.default_hook
        has_hook = bool(hook and self.commands and self.commands.get_hook(hook))
        if hook == "reject" and (
            exposed := self.state.find_last_event(Exposed, experiment=event.experiment)
        ):
            # While [commands] is unreadable, the hook stays pending.
            has_hook = has_hook or bool(exposed.reject_hook or (exposed.hook and not self.commands))
        champion_event = self.state.champion_event
        uses_mlflow = self.mlflow or (
            not self.find_policy() and champion_event and champion_event.publish
        )
        publish = bool(uses_mlflow) and isinstance(event, OutcomeEvent)
        return self.state.add(replace(event, hook=hook if has_hook else None, publish=publish))

    def load_windows(self) -> list[Window]:
        """Return the policy's window and then its segments, with their files checked."""
        offline, window_state = self.policy.offline, self.window_state
        kind: Any = "sessions" if offline.task == "replay" else "holdout"
        return [
            window_state.get_verified_window(name, kind)
            for name in (offline.window, *offline.segments)
        ]

    def get_serving_costs(self, name: str | None, model_name: str) -> ModelCosts:
        """Return the costs of `[serving.<name>]`. `name` may be None if there is only one."""
        servings = self.policy.serving
        if name is None and len(servings) == 1:
            (name,) = servings
        if name not in servings:
            option = Parameter("serving")
            problem = t"is served by {quote_value(name)}" if name else t"has no {option}"
            raise InputError(
                t"{model_name} {problem}, and the policy has {quote_values(servings, 8)}. "
                t"Pass one of those as {option}."
            )
        return servings[name]

    def build_costs(self, champion: ModelVersion, challenger: ModelVersion) -> Costs:
        """Return the current policy's costs for `champion` and `challenger`."""
        if not self.policy.costs:
            raise InputError(
                "The policy has no costs, by which a live test is decided. Restore them."
            )
        champion_costs, challenger_costs = (
            self.get_serving_costs(model.serving, model.tag) for model in (champion, challenger)
        )
        rates: dict[str, Any] = dict(self.policy.costs, tail_percentile=self.policy.tail_percentile)
        return Costs.model_construct(**rates, champion=champion_costs, challenger=challenger_costs)

    def compute_production_load(self, model: ModelVersion) -> float | None:
        """Return the peak requests per second on one instance of `model`, or None if unknown."""
        if self.policy.shadow and self.policy.shadow.peak_rps:
            return self.policy.shadow.peak_rps
        if not self.policy.costs:
            return None
        serving_costs = self.get_serving_costs(model.serving, model.tag)
        if not (rps := serving_costs.rps_per_instance):
            return None
        peak_rps = self.policy.costs.peak_rps
        return peak_rps / float(ServingCapacity(serving_costs, None).count_instances(peak_rps, rps))


@contextmanager
def open_project(
    policy: StrPath, workspace: StrPath, progress: bool, database: StrPath | None = None
) -> Iterator[Project]:
    """Lock `workspace` against other runs, and yield its project. The policy is read lazily."""
    ledger = Ledger(workspace)
    if not ledger.exists:  # an invalid policy or a wrong directory must not create a workspace
        Project(Path(policy), GateState(ledger), progress).require_policy()
    with ledger.hold_run_lock():
        yield Project(Path(policy), GateState(ledger), progress, database)
