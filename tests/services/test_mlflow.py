"""Decisions in a real, local MLflow registry."""

import os
import socket
import time
from pathlib import Path

import pytest

import unseat
from tests.support.gates import (
    LIVE,
    create_project,
    get_unmet_checks,
    list_event_kinds,
    run_gate,
    write_event_log,
    write_good_ranker,
    write_policy,
    write_ranker,
)
from unseat.promotion.mlflow_registry import HTTP_DEFAULTS

pytestmark = pytest.mark.filterwarnings(
    "ignore:::mlflow", "ignore:::sqlalchemy", "ignore:::pydantic"
)


@pytest.fixture
def registry(monkeypatch, tmp_path):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    import mlflow

    client = mlflow.MlflowClient()
    client.create_registered_model("ranker")
    client.create_model_version("ranker", "weights/1")
    return client


def get_alias(registry):
    """Return the version that the `champion` alias points to, or 0 if it is unset."""
    return int(registry.get_registered_model("ranker").aliases.get("champion", 0))


def test_decisions_logged_once_and_alias_tracks_champion(registry):
    create_project(
        mlflow={"registered_model": "ranker"}, champion={"config": {"mlflow_version": "1"}}
    )
    run_gate(write_good_ranker(), config={"mlflow_version": "2"})
    assert get_alias(registry) == 1
    write_event_log(0.3)
    decision = run_gate(day=8)
    assert decision.outcome == "promoted"
    assert (get_unmet_checks(decision), get_alias(registry)) == ({"command": "fail"}, 1)
    registry.create_model_version("ranker", "weights/2")  # the missing version 2
    assert (get_unmet_checks(run_gate(day=8)), get_alias(registry)) == ({}, 2)
    unseat.demote(reason="complaints")
    assert get_alias(registry) == 1
    unseat.promote(write_ranker("unregistered", []), reason="by hand")
    assert get_alias(registry) == 0

    runs = registry.search_runs([registry.get_experiment_by_name("unseat").experiment_id])[::-1]
    outcomes = [run.data.tags["unseat.outcome"] for run in runs]
    assert outcomes == ["promoted", "held", "promoted", "demoted", "promoted"]
    assert runs[2].data.metrics["offline.gap"] == 0.25
    report = Path(registry.download_artifacts(runs[2].info.run_id, "report.html"))
    assert "Does it hold live?" in report.read_text("utf-8")


def test_alias_moves_while_the_experiment_is_deleted(registry):
    registry.create_model_version("ranker", "weights/2")
    create_project(
        mlflow={"registered_model": "ranker"}, champion={"config": {"mlflow_version": "1"}}
    )
    experiment_id = registry.get_experiment_by_name("unseat").experiment_id
    registry.delete_experiment(experiment_id)
    decision = run_gate(write_good_ranker(), config={"mlflow_version": "2"})
    assert get_unmet_checks(decision)["command"] == "fail"  # the MLflow run is queued
    promoted = unseat.promote(write_good_ranker(), reason="by hand")
    assert (get_unmet_checks(promoted), get_alias(registry)) == ({"command": "fail"}, 2)
    demoted = unseat.demote(reason="password=s3cret leaked")
    assert (get_unmet_checks(demoted), get_alias(registry)) == ({"command": "fail"}, 1)

    registry.restore_experiment(experiment_id)
    assert (get_unmet_checks(run_gate()), get_alias(registry)) == ({}, 1)
    runs = registry.search_runs([experiment_id])
    assert len(runs) == 4
    assert runs[0].data.tags["unseat.reason"] == "password=*** leaked"
    assert "s3cret" not in Path(
        registry.download_artifacts(runs[0].info.run_id, "report.html")
    ).read_text("utf-8")


def test_unset_tracking_uri_is_an_error(cli, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    create_project(mlflow={})
    assert cli("promote", write_good_ranker(), "--reason", "test").code == 4
    assert not [*Path().glob("mlflow.db*"), *Path().glob("mlruns"), *list_event_kinds("published")]
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{Path.cwd()}/tracking.db")
    assert (get_unmet_checks(run_gate()), len(list_event_kinds("published"))) == ({}, 2)


@pytest.mark.parametrize("is_listening", [True, False])
def test_unresponsive_server_times_out(cli, monkeypatch, is_listening):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setitem(HTTP_DEFAULTS, "MLFLOW_HTTP_REQUEST_TIMEOUT", "1")
    create_project()
    write_policy(LIVE, mlflow={"registered_model": "ranker"})
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if is_listening:
            server.listen()
        uri = f"http://me:s3cret@127.0.0.1:{server.getsockname()[1]}"
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        start = time.monotonic()
        run = cli("promote", write_good_ranker(), "--reason", "test")
    assert time.monotonic() - start < 30  # MLflow's default backoff alone takes minutes
    assert (run.code, "s3cret" in run.out + run.err) == (4, False)
    assert not HTTP_DEFAULTS.keys() & os.environ.keys()
