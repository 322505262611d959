"""The ramp: when a step begins, what delays the next, and harm at any step."""

from datetime import timedelta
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
    run_gate,
    simulate_step,
    write_good_ranker,
    write_policy,
)
from unseat import InputError

RAMP = {"log": "log", "ramp": [0.05, 0.25], "horizon": "2d", "planned_users": 6_000}
TIME, IS_TREATED = pl.col("timestamp"), pl.col("arm") == "treatment"


def start_ramp(**changes):
    create_project(split=RAMP | changes, commands=COMMANDS)
    Path("log").mkdir()
    return run_gate(write_good_ranker())


def write_step(lift, change=lambda rows: rows, **options):
    config = unseat.status().experiment
    rows = simulate_step(config, lift, **options)
    change(rows).write_parquet(f"log/{config.treatment_fraction}.parquet")
    return rows


def add_second_arm(rows):
    extra_rows = rows.filter(pl.col("user_id") % 50 == 0).with_columns(arm=pl.lit("treatment"))
    return pl.concat([rows, extra_rows])


def get_fraction():
    return unseat.status().experiment.treatment_fraction


def list_states(record):
    return [step.state for step in record.steps]


def list_exposed_fractions():
    calls = [line.split() for line in Path("hooks.txt").read_text().splitlines()]
    assert len({call[2] for call in calls if call[0] == "expose"}) == 1
    return [float(call[3]) for call in calls if call[0] == "expose"]


@pytest.mark.slow
def test_ramp_promotes_on_last_step_with_trend_and_events_in_flight():
    assert list_states(start_ramp()) == ["running", "planned", "planned"]
    for day, ctr in enumerate([0.4, 0.3]):
        rows = write_step(0.2, ctr=ctr)
        in_flight = rows.unique("user_id").with_columns(
            timestamp=pl.lit(START + (day + 1) * DAY + timedelta(minutes=20))
        )
        in_flight.write_parquet(f"log/in-flight-{day}.parquet")
        assert run_gate(day=day + 1.002).outcome == "held"
    assert list_states(unseat.status()) == ["passed", "passed", "running"]
    write_step(0.2, days=2, ctr=0.1)
    assert get_unmet_checks(run_gate(day=3.5))["horizon"] == "inconclusive"
    decision = run_gate(day=4.1)
    assert (decision.outcome, list_states(decision)) == ("promoted", ["passed"] * 3)
    assert decision.stages[-1].evidence[0].results[0].champion == pytest.approx(0.1, abs=0.01)
    assert list_exposed_fractions() == [0.05, 0.25, 0.5]
    assert "25%" in unseat.report().to_html()


def test_halved_ctr_stopped_in_first_step():
    start_ramp()
    write_step(-0.5)
    decision = run_gate(day=1.1)
    assert (decision.outcome, list_states(decision)) == ("rejected", ["stopped", *["planned"] * 2])
    assert decision.stages[-1].evidence[0].results[0].level == pytest.approx(1 - 0.05 / 3)


@pytest.mark.slow
def test_unusable_log_or_policy_never_advances():
    start_ramp(patience="30d")
    hour = (TIME - START).dt.total_hours()
    defects = {
        "short": {"days": 0.9},
        "gap": {"change": lambda rows: rows.remove(hour.is_between(5, 9))},
        "stalled arm": {"change": lambda rows: rows.remove(IS_TREATED, hour > 16)},
        "too few users": {"users": 300},
        "users in two arms": {"change": add_second_arm},
    }
    assert get_unmet_checks(run_gate(day=1.1)) == {"traffic": "inconclusive"}
    for name, options in defects.items():
        write_step(0, **options)
        assert (get_unmet_checks(run_gate(day=1.1))["ramp"], get_fraction()) == (
            "inconclusive",
            0.05,
        ), name
    write_step(0)
    assert (run_gate(day=2.5).outcome, get_fraction()) == ("held", 0.05)  # the log is late
    write_policy(LIVE, split=RAMP | {"ramp_interval": "1h"}, commands=COMMANDS)
    assert get_unmet_checks(run_gate(day=1.1))["terms"] == "inconclusive"
    write_policy(LIVE, split=RAMP)
    assert get_unmet_checks(run_gate(day=1.1)) == {"exposed": "inconclusive"}
    write_policy(LIVE, split=RAMP | {"typo": 1}, commands=COMMANDS)
    with pytest.raises(InputError):
        run_gate(day=1.1)
    assert list_exposed_fractions() == [0.05]
    write_policy(LIVE, split=RAMP, commands=COMMANDS)
    run_gate(day=1.1)
    run_gate(day=1.1)
    assert list_exposed_fractions() == [0.05, 0.25]


@pytest.mark.slow
def test_failed_hook_keeps_step_and_retries_only_with_current_log():
    start_ramp()
    write_step(0)
    Path("fail-expose").touch()
    assert get_unmet_checks(run_gate(day=1.1))["command"] == "fail"
    assert list_states(unseat.status()) == ["running", "pending", "planned"]
    Path("fail-expose").unlink()
    assert (run_gate(day=2.5).outcome, get_fraction()) == ("held", 0.05)
    write_step(0, days=2.5)
    run_gate(day=2.5)
    assert (get_fraction(), unseat.status().experiment.started_at) == (0.25, START + 2.5 * DAY)


@pytest.mark.slow
@pytest.mark.parametrize("is_hook_failing", [False, True])
def test_harm_in_earlier_step_rejects(is_hook_failing):
    start_ramp()
    write_step(0)
    if is_hook_failing:
        Path("fail-expose").touch()
    run_gate(day=1.1)
    if is_hook_failing:
        late_rows = simulate_step(unseat.status().experiment, -0.9, days=0.9, seed=1)
        late_rows = late_rows.with_columns(TIME + 1.1 * DAY)
    else:
        write_step(0, days=0.8)
        first_step = unseat.ExperimentConfig(unseat.report().experiment, 0.05, started_at=START)
        late_rows = simulate_step(first_step, -0.9, seed=1)
    late_rows.write_parquet("log/late.parquet")
    decision = run_gate(day=2)
    assert (decision.outcome, get_unmet_checks(decision)["harm"]) == ("rejected", "fail")


@pytest.mark.slow
def test_step_with_too_few_users_times_out_and_next_test_restarts_ramp():
    start_ramp()
    write_step(0, days=4.5, users=300)
    assert run_gate(day=4.5).outcome == "invalid"
    assert (run_gate("new.json", day=5).experiment[-2:], get_fraction()) == ("-2", 0.05)


@pytest.mark.parametrize(
    ("changes", "key"),
    [
        ({"ramp": [0.25, 0.05]}, "split.ramp"),
        ({"ramp": [0.05, 0.5]}, "split.ramp"),
        ({"ramp": [0]}, "split.ramp"),
        ({"ramp_interval": "1d"}, "split.ramp_interval"),
        ({"control_arm": "off"}, "split.control_arm"),
        ({"assignment": "logged", "control_arm": "treatment"}, "split.control_arm"),
        ({"assignment": "logged", "challenger_arm": "{version}"}, "split.challenger_arm"),
        ({"margin": "0.1"}, "split.margin"),
    ],
)
def test_invalid_split_keys_refused(changes, key):
    write_policy(LIVE, split=changes)
    with raises_input_error(key):
        run_gate()
