"""Missing, unreadable, incomplete and misassigned rows in an experiment's log."""

import re
from datetime import UTC, datetime
from pathlib import Path

import polars as pl
import pytest

import unseat
from tests.support.errors import raises_input_error
from tests.support.gates import (
    COMMANDS,
    DAY,
    LIVE,
    START,
    create_project,
    get_unmet_checks,
    list_event_kinds,
    read_hook_calls,
    run_gate,
    write_event_log,
    write_good_ranker,
    write_policy,
)
from tests.support.samples import write_file

TIME = pl.col("timestamp")
IS_TREATED = pl.col("arm") == "treatment"
IS_WEEKEND = TIME.dt.weekday() > 5
IS_UNSAMPLED = pl.col("user_id") % 25 > 0


def start_experiment(**split_config):
    create_project(commands=COMMANDS, split=split_config)
    run_gate(write_good_ranker())


def make_row_appender(timestamp):
    return lambda rows: pl.concat([rows, rows.head(1).with_columns(timestamp=pl.lit(timestamp))])


@pytest.mark.ledger
def test_sample_ratio_mismatch_invalid_before_horizon():
    create_project(commands=COMMANDS)
    run_gate(write_good_ranker())
    write_event_log(
        0.3,
        days=2,
        change=lambda rows: rows.filter((rows["arm"] == "control") | (rows["user_id"] < 900)),
    )
    decision = run_gate(day=2)
    assert decision.outcome == "invalid"
    assert get_unmet_checks(decision)["validity"] == "fail"
    assert read_hook_calls()[-1] == "reject new"


@pytest.mark.slow
@pytest.mark.parametrize("log_state", ["missing", "corrupt", "short"])
@pytest.mark.ledger
def test_log_timeout_invalidates_and_allows_retry(log_state):
    create_project(commands=COMMANDS)
    run_gate(write_good_ranker())
    write_event_log(0.0, days=3)
    run_gate(day=0.5)
    if log_state != "short":
        Path("split.parquet").unlink()
    if log_state == "corrupt":
        write_file("split.parquet", "truncated")
    assert run_gate(day=3).outcome == "held"
    assert run_gate(day=9.1 if log_state == "short" else 5).outcome == "invalid"
    Path("split.parquet").unlink(missing_ok=True)
    assert run_gate("new.json", day=10).outcome == "held"
    assert read_hook_calls()[2:] == ["reject new", "expose new"]


@pytest.mark.ledger
def test_arm_column_required():
    create_project()
    run_gate(write_good_ranker())
    write_event_log(0.3, change=lambda rows: rows.drop("arm"))
    with raises_input_error("no column 'arm'"):
        run_gate(day=1)


@pytest.mark.ledger
def test_missing_control_clicks_invalid():
    create_project()
    run_gate(write_good_ranker())
    write_event_log(0.0, change=lambda rows: rows.remove(arm="control", signal="click"))
    assert run_gate(day=8).outcome == "invalid"
    assert get_unmet_checks(unseat.report())["signals"] == "inconclusive"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("is_removed", "expected"),
    [
        (IS_WEEKEND & IS_UNSAMPLED, "pass"),
        (IS_WEEKEND, "inconclusive"),
        (IS_WEEKEND & IS_UNSAMPLED & IS_TREATED, "inconclusive"),
        (TIME.dt.weekday().is_in([2, 3]) & IS_UNSAMPLED, "inconclusive"),
    ],
    ids=["low_weekend", "weekend_outage", "one_arm", "weekdays"],
)
def test_weekly_seasonality_passes_log_coverage(is_removed, expected):
    start_experiment()
    write_event_log(0.3, change=lambda rows: rows.remove(is_removed))
    decision = run_gate(day=8)
    assert (
        next(check.status for check in decision.checks if check.name == "log_coverage") == expected
    )
    assert decision.outcome == ("promoted" if expected == "pass" else "held")


@pytest.mark.slow
@pytest.mark.parametrize(("logged_days", "expected"), [(2, "held"), (7, "promoted")])
def test_other_experiment_rows_do_not_cover_horizon(logged_days, expected):
    def add_other_experiment(rows):
        experiment_id = unseat.status().experiment.experiment_id
        own_rows = rows.filter(START + logged_days * DAY > TIME)
        logs = {experiment_id: own_rows, "other": rows}
        return pl.concat(log.with_columns(experiment_id=pl.lit(key)) for key, log in logs.items())

    start_experiment()
    write_event_log(0.3, days=7.5, change=add_other_experiment)
    assert run_gate(day=8).outcome == expected


@pytest.mark.parametrize(("last_day", "expected"), [(4, "invalid"), (28, "held")])
def test_stalled_treatment_arm_invalid_before_horizon(last_day, expected):
    start_experiment(horizon="28d")
    is_lost = IS_TREATED & (START + last_day * DAY < TIME)
    write_event_log(0.0, days=9, change=lambda rows: rows.remove(is_lost))
    assert [run_gate(day=day).outcome for day in (7, 9)] == ["held", expected]


@pytest.mark.slow
@pytest.mark.parametrize(("has_refunds", "expected"), [(True, "promoted"), (False, "invalid")])
def test_guardrail_signal_may_start_after_log_timeout(has_refunds, expected):
    def add_refunds(rows):
        refunds = rows.filter(TIME > START + 5 * DAY, signal="view").gather_every(50)
        return pl.concat([rows, refunds.with_columns(signal=pl.lit("refund"))])

    start_experiment(guardrails={"refund": 0.5}, lower=["refund"])
    write_event_log(0.3)
    assert [run_gate(day=day).outcome for day in (1, 4, 8)] == ["held"] * 3
    if has_refunds:
        write_event_log(0.3, change=add_refunds)
    assert run_gate(day=10).outcome == expected


def test_log_timeout_restarts_on_unreadable_first_rows():
    start_experiment()
    write_event_log(0.3, change=lambda rows: rows.drop("user_id"))
    with pytest.raises(unseat.InputError):
        run_gate(day=3)
    assert read_hook_calls()[-1] == "expose new"
    assert run_gate(day=5).outcome == "invalid"


@pytest.mark.slow
@pytest.mark.parametrize(("is_removed", "expected"), [(True, "promoted"), (False, "invalid")])
def test_unreadable_file_held_until_log_timeout(is_removed, expected):
    start_experiment(log="log")
    write_event_log(0.3)
    Path("log").mkdir()
    Path("split.parquet").rename("log/split.parquet")
    write_file("log/notes.txt", "notes\n")
    decision = run_gate(day=8)
    assert (decision.outcome, get_unmet_checks(decision)["log_rows"]) == ("held", "inconclusive")
    if is_removed:
        Path("log/notes.txt").unlink()
    assert run_gate(day=10).outcome == expected


def test_invalid_experiment_listed_without_lift_or_cli_flags():
    start_experiment()
    arm = pl.when(pl.col("user_id") % 2 == 0).then(pl.lit("control")).otherwise(pl.lit("treatment"))
    write_event_log(0.3, change=lambda rows: rows.with_columns(arm=arm))
    decision = run_gate(day=2)
    assert [trial.model for trial in unseat.status().invalid] == [decision.model]
    assert unseat.history().trials[-1].live is None
    assert not re.search("--(experiment|fraction|hash)", decision.to_html())
    run_gate(write_good_ranker(), day=3)
    assert unseat.status().invalid == ()


@pytest.mark.slow
@pytest.mark.parametrize("outlier_time", [datetime(2036, 1, 1, tzinfo=UTC), START + 7.5 * DAY])
def test_outlier_timestamp_does_not_complete_log(exposed_decision, outlier_time):
    write_event_log(0.3, days=0.5, change=make_row_appender(outlier_time))
    decision = run_gate(day=8)
    assert decision.outcome == "held"
    assert get_unmet_checks(decision)["log_coverage"] == "inconclusive"


@pytest.mark.parametrize(
    ("is_removed", "expected"),
    [
        (TIME.is_between(START + 2.3 * DAY, START + 3.3 * DAY), "held"),
        (TIME.is_between(START + 2.3 * DAY, START + 3.3 * DAY) & IS_TREATED, "held"),
        (TIME.is_between(START + 2.3 * DAY, START + 2.4 * DAY), "promoted"),
        ((TIME.dt.hour() >= 12) & (TIME.dt.hour() < 22), "promoted"),  # daily seasonality
        ((TIME.dt.weekday() > 5) & (pl.col("user_id") % 4 > 0), "promoted"),  # weekly seasonality
    ],
)
def test_horizon_requires_log_coverage(exposed_decision, is_removed, expected):
    write_event_log(0.3, change=lambda rows: rows.remove(is_removed))
    assert run_gate(day=8).outcome == expected


@pytest.mark.slow
def test_stalled_log_invalid():
    create_project(split={"horizon": "28d"}, commands=COMMANDS)
    run_gate(write_good_ranker())
    write_event_log(0.0, days=1)
    assert [run_gate(day=day).outcome for day in (2, 4, 5, 6)] == ["held"] * 3 + ["invalid"]
    assert read_hook_calls()[-1] == "reject new"


def test_single_misassigned_event_tolerated(exposed_decision):
    flipped = pl.when(IS_TREATED).then(pl.lit("control")).otherwise(pl.lit("treatment"))
    write_event_log(
        0.3, change=lambda rows: pl.concat([rows, rows.head(1).with_columns(arm=flipped)])
    )
    assert run_gate(day=8).outcome == "promoted"


@pytest.mark.slow
def test_hash_mismatch_retries_limited_by_max_tests(exposed_decision, cli):
    parity = (
        pl.when(pl.col("user_id") % 2 == 0).then(pl.lit("control")).otherwise(pl.lit("treatment"))
    )
    experiments = []
    for day in (0, 2, 4):
        experiments.append(run_gate("new.json", day=day).experiment)
        write_event_log(0.3, days=1, change=lambda rows: rows.with_columns(arm=parity))
        assert (run_gate(day=day + 1).outcome, read_hook_calls()[-1]) == ("invalid", "reject new")
        Path("split.parquet").unlink()
        assert run_gate(day=day + 1).model is None
    assert len(set(experiments)) == 3
    assert cli("gate", "new.json").code == 3
    assert list_event_kinds("exposed", "rejected") == ["exposed"] * 3

    write_policy(LIVE, split={"max_tests": 4})
    run_gate("new.json", day=6)
    write_event_log(0.3)
    assert run_gate(day=14).outcome == "promoted"
