"""MLflow: a run for each decision, and the registered model's `champion` alias."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

from unseat.errors import InputError, import_extra, quote_value
from unseat.promotion.checks import COMMAND_CHECK
from unseat.promotion.events import OutcomeEvent, Published
from unseat.promotion.model_record import ModelVersion
from unseat.promotion.policy import MLflow
from unseat.promotion.project import Project
from unseat.promotion.state import GateState
from unseat.promotion.views import build_decision
from unseat.results import Check, Status

CHAMPION_ALIAS, VERSION_CONFIG_KEY = "champion", "mlflow_version"
# MLflow's own defaults, 120 s and 7 retries with backoff, would hold the workspace's lock too long.
HTTP_DEFAULTS = {"MLFLOW_HTTP_REQUEST_TIMEOUT": "10", "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1"}


def find_unpublished_events(state: GateState) -> list[OutcomeEvent]:
    """Return the decisions that are not yet logged to MLflow, oldest first."""
    published_ids = {event.event_id for event in state.find_events(Published)}
    events = state.find_events(OutcomeEvent, publish=True)
    return [event for event in events if event.id not in published_ids][::-1]


def publish_decisions(project: Project) -> list[Check]:
    """Move the alias, then log the queued decisions. A failure is returned, and retried later."""
    settings, state = project.mlflow, project.state
    events = find_unpublished_events(state)
    if not (settings and events):
        return []
    moves_alias = settings.registered_model and state.champion_event in events
    event = state.champion_event if state.champion_event and moves_alias else events[0]
    run_ids, failures = {}, []
    try:
        with redirect_stdout(sys.stderr), _apply_http_defaults():
            client = _create_client()
            if moves_alias and settings.registered_model:
                _move_alias(client, settings.registered_model, state.champion)
            for event in events:
                run_ids[event.id] = _log_decision(client, settings, state, event)
    except Exception as error:
        cause = getattr(error, "error_code", type(error).__name__)  # its text may hold a password
        advice = f"{cause}. Check MLFLOW_TRACKING_URI, and that the registry has that version."
        reason = (
            f"MLflow was not told that {event.model} was {event.kind}: "
            f"{error.cli_message if isinstance(error, InputError) else advice} "
            "The next run tries again."
        )
        failures.append(Check(COMMAND_CHECK, Status.FAIL, reason))
    for event_id, run_id in run_ids.items():  # outside the `try`: a ledger error is not MLflow's
        state.add(Published(event_id=event_id, run_id=run_id))
    return failures


@contextmanager
def _apply_http_defaults() -> Iterator[None]:
    """Set the variables of `HTTP_DEFAULTS` that the user has not. The client has no parameters."""
    missing = {name: value for name, value in HTTP_DEFAULTS.items() if name not in os.environ}
    os.environ.update(missing)
    try:
        yield
    finally:
        for name in missing:
            os.environ.pop(name, None)


def _create_client() -> Any:
    mlflow = import_extra("mlflow", "mlflow")
    if not mlflow.is_tracking_uri_set():  # the client would create a store in the working directory
        raise InputError("MLFLOW_TRACKING_URI is not set. Set it, or remove the [mlflow] table.")
    return mlflow.MlflowClient()


def _move_alias(client: Any, name: str, champion: ModelVersion) -> None:
    """Point the alias at `champion`, or delete it if that has no version, so it is never stale."""
    if version := champion.config.get(VERSION_CONFIG_KEY):
        client.set_registered_model_alias(name, CHAMPION_ALIAS, version)
    elif CHAMPION_ALIAS in client.get_registered_model(name).aliases:
        client.delete_registered_model_alias(name, CHAMPION_ALIAS)


def _log_decision(client: Any, settings: MLflow, state: GateState, event: OutcomeEvent) -> str:
    existing = client.get_experiment_by_name(settings.experiment)
    if existing and existing.lifecycle_stage == "deleted":
        raise InputError(
            f"mlflow.experiment {quote_value(settings.experiment)} is deleted. Restore it, or name "
            "another."
        )
    experiment_id = (
        existing.experiment_id if existing else client.create_experiment(settings.experiment)
    )
    event_key = f"{event.id}-{event.at:%Y%m%dT%H%M%S}"
    tags = {
        "unseat.event": event_key,
        "unseat.outcome": event.kind,
        "unseat.reason": event.reason[:4_000],
    }
    optional_tags = {"model": event.model, "champion": event.champion, "stage": event.stage}
    tags |= {f"unseat.{key}": value for key, value in optional_tags.items() if value}
    # A process that was killed may have created the run.
    existing_runs = client.search_runs([experiment_id], f"tags.`unseat.event` = '{event_key}'")
    run_name = f"{event.model} {event.kind}"
    runs = existing_runs or [client.create_run(experiment_id, tags=tags, run_name=run_name)]
    run_id = runs[0].info.run_id
    decision = build_decision(state, event, [])
    for stage in decision.stages:
        for result in (r for record in stage.evidence[:1] for r in record.results[:1]):
            for attribute in ("gap", "low", "high"):
                client.log_metric(run_id, f"{stage.name}.{attribute}", getattr(result, attribute))
    client.log_dict(run_id, decision.to_dict(), "decision.json")
    client.log_text(run_id, decision.to_html(), "report.html")
    client.set_terminated(run_id)
    return str(run_id)
