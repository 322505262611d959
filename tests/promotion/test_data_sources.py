"""A split test on a flag system's arms, on exposures and on SQL queries."""

import sqlite3
from contextlib import closing
from pathlib import Path

import polars as pl
import pytest

import unseat
from tests.support.errors import raises_input_error
from tests.support.gates import (
    COMMANDS,
    DAY,
    START,
    create_project,
    get_unmet_checks,
    run_gate,
    simulate_step,
    write_event_log,
    write_good_ranker,
)
from tests.support.samples import write_file
from unseat.clock import override_time

pytestmark = pytest.mark.slow

FLAGS = {
    "assignment": "logged",
    "logged_experiment": "ranker",
    "control_arm": "off",
    "challenger_arm": "{model}",
}


def use_flag_names(rows, challenger_arm):
    """Rename the arms, change the ids so that the hash disagrees, and add another experiment."""
    rows = rows.with_columns(
        pl.col("user_id") + 10**6,
        pl.col("arm").replace({"control": "off", "treatment": challenger_arm}),
        experiment_id=pl.lit("ranker"),
    )
    return pl.concat([rows, rows.with_columns(arm=pl.lit("blue"), experiment_id=pl.lit("button"))])


@pytest.mark.parametrize(("lift", "expected"), [(0.3, "promoted"), (-0.3, "rejected")])
def test_logged_arms_decide(lift, expected):
    create_project(split=FLAGS)
    tag = run_gate(write_good_ranker()).model
    write_event_log(lift, change=lambda rows: use_flag_names(rows, tag))
    assert run_gate(day=8).outcome == expected


def test_other_arm_never_taken_for_challenger():
    create_project(split=FLAGS)
    run_gate(write_good_ranker())
    write_event_log(0.3, change=lambda rows: use_flag_names(rows, "other"))
    with raises_input_error("split.challenger_arm"):
        run_gate(day=8)


def test_ramp_with_exposures_promotes():
    split = {"log": "log", "exposures": "exposures", "ramp": [0.1], "horizon": "2d"}
    create_project(split=FLAGS | split)
    tag = run_gate(write_good_ranker()).model
    for directory in ("log", "exposures"):
        Path(directory).mkdir()
    for days, day in [(1, 1.002), (2, 3.1)]:
        rows = use_flag_names(simulate_step(unseat.status().experiment, 0.3, days, seed=days), tag)
        exposures = rows.group_by("user_id", "arm", "experiment_id").agg(pl.col("timestamp").min())
        exposures.write_parquet(f"exposures/{days}.parquet")
        rows = rows.filter(experiment_id="ranker")
        rows = rows.with_columns(rps_per_instance=pl.when(arm="off").then(90).otherwise(50))
        rows.drop("arm", "experiment_id").write_parquet(f"log/{days}.parquet")
        decision = run_gate(day=day)
    assert (decision.outcome, get_unmet_checks(decision)) == ("promoted", {})
    load_check = next(check for check in decision.checks if check.name == "pool_load")
    assert load_check.values["rps_per_instance"] == 50


def test_relative_margin_is_share_of_control():
    create_project(split={"margin": "-10%", "money_margin": -5})
    run_gate(write_good_ranker())
    write_event_log(0, users=6_000)
    decision = run_gate(day=8)
    result = decision.stages[-1].evidence[0].results[0]
    assert (decision.outcome, result.margin) == ("promoted", pytest.approx(-0.1 * result.champion))


def test_summary_refused():
    create_project(
        split={"log": write_file("summary.csv", "arm,users,click\ncontrol,9,1\nb,9,2\n")}
    )
    with raises_input_error("summary"):
        run_gate(write_good_ranker())


def test_query_log_promotes_and_failed_connection_stores_no_password(cli):
    query = write_file("events.sql", "SELECT * FROM events")
    create_project(split={"log": query}, commands=COMMANDS)
    with closing(sqlite3.connect("events.db")) as connection:
        connection.execute("CREATE TABLE events (user_id, timestamp, arm, signal, latency_ms)")
    run_gate(write_good_ranker(), database="sqlite:///events.db")
    rows = simulate_step(unseat.status().experiment, 0.3, 7, 3_000).drop("device")
    with closing(sqlite3.connect("events.db")) as connection, connection:
        values = rows.with_columns(pl.col("timestamp").dt.to_string()).rows()
        connection.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?)", values)
    no_server_url = f"postgresql://reader:s3cret@/events?host={Path.cwd()}"
    with override_time(START + 8 * DAY):
        for command in ("gate", "monitor"):
            result = cli(command, "--database", no_server_url)
            assert (result.code, "s3cret" in result.err) == (2, False)
        assert cli("gate", "--database", "sqlite:///events.db").code == 0
    assert str(unseat.history().to_dict()).count("SELECT * FROM events") == 1
    assert not any(b"s3cret" in path.read_bytes() for path in Path(".unseat").glob("ledger*"))


def test_query_refused_as_model_or_training_data():
    create_project()
    query = write_file("rows.sql", "SELECT 1")
    with raises_input_error("is a query"):
        run_gate(query)
    with raises_input_error("is a query"):
        run_gate(write_good_ranker(), training_data=query)
