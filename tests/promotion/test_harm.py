"""Live harm rejects the challenger, regardless of any other error or hold."""

import json
from pathlib import Path

import polars as pl
import pytest

import unseat
from tests.support.errors import raises_input_error
from tests.support.gates import (
    COMMANDS,
    CPU,
    LIVE,
    QUERIES,
    create_project,
    get_unmet_checks,
    list_event_kinds,
    read_hook_calls,
    run_gate,
    write_event_log,
    write_good_ranker,
    write_policy,
)
from tests.support.policy_files import append_to_policy
from tests.support.samples import make_labels, write_file
from unseat import InputError

COMMANDS_TABLE = "\n[commands]\n" + "".join(
    f"{name} = {json.dumps(command)}\n" for name, command in COMMANDS.items()
)


def add_desktop_latency(rows):
    is_slow = (pl.col("arm") == "treatment") & (pl.col("device") == "desktop")
    return rows.with_columns(pl.col("latency_ms") + 13 * is_slow)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("log_options", "check_name"),
    [
        ({"lift": -0.3}, "harm"),
        ({"lift": (0.6, -0.3)}, "slice_harm"),
        ({"lift": 0.3, "medians": (20, 40)}, "guardrail"),
        ({"lift": 0.3, "change": add_desktop_latency}, "tail_latency"),
    ],
)
@pytest.mark.ledger
def test_harm_rejects_before_horizon_despite_other_holds(log_options, check_name):
    create_project(split={"slices": ["device"]}, commands=COMMANDS)
    run_gate(write_good_ranker())
    write_event_log(days=2, **log_options)
    write_policy(
        LIVE, split={"metric": "ctr", "horizon": "70d"}, offline={"margin": 0.1}, commands=COMMANDS
    )
    Path("old.json").unlink()
    decision = run_gate(day=2)
    assert (decision.outcome, get_unmet_checks(decision)[check_name]) == ("rejected", "fail")
    assert (read_hook_calls()[-1], unseat.status().experiment) == ("reject new", None)


@pytest.mark.ledger
def test_harm_rejects_after_cost_and_window_changes():
    create_project()
    run_gate(write_good_ranker())
    write_event_log(-0.4)
    write_policy(LIVE | {"serving": {"renamed": CPU}})
    unseat.window.recut(
        "main", labels=make_labels(QUERIES - 1), margin=0, override=True, reason="t"
    )
    assert [run_gate(day=2).outcome, *list_event_kinds("exposed")] == ["rejected", "exposed"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "corrupt_policy",
    [
        lambda: append_to_policy('\nmonitor = {"basline" = "x"}'),
        lambda: append_to_policy("\n[unclosed"),
        lambda: write_file("unseat.toml", b"\xff\x00"),
        lambda: Path("unseat.toml").unlink(),
    ],
    ids=["typo", "syntax", "binary", "deleted"],
)
@pytest.mark.parametrize("command", ["gate", "monitor"])
def test_harm_rejects_with_invalid_policy(exposed_decision, cli, corrupt_policy, command):
    write_event_log(-0.5, days=1)
    corrupt_policy()
    Path("old.json").unlink()
    result = cli(command)
    assert (result.code, read_hook_calls()[-1], unseat.status().experiment) == (
        2,
        "reject new",
        None,
    )
    assert "unseat.toml" in result.err
    assert exposed_decision.model in result.err
    assert unseat.report().outcome == "rejected"


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [{"split": {"log": "typo.parquet"}}, {"split": {"columns": {"user_id": "typo"}}}, {}],
)
def test_harm_uses_preregistered_log_and_hook(exposed_decision, changes):
    write_event_log(-0.5, days=1)
    write_policy(LIVE, **changes)
    assert (run_gate(day=1).outcome, read_hook_calls()[-1]) == ("rejected", "reject new")


def test_harm_rejects_without_guardrail_column(exposed_decision):
    write_event_log(-0.5, days=1, change=lambda rows: rows.drop("latency_ms"))
    assert run_gate(day=1).outcome == "rejected"


def test_harm_rejects_despite_missing_challenger_file(exposed_decision):
    write_event_log(-0.5, days=1)
    with raises_input_error("was rejected"):
        run_gate("missing.json", day=1)
    assert read_hook_calls()[-1] == "reject new"


def test_reject_hook_secret_not_stored():
    table = COMMANDS_TABLE.replace('"{fraction}"]', '"{fraction}", "--token=s3cret"]')
    create_project()
    append_to_policy(table)
    run_gate(write_good_ranker())
    write_event_log(-0.5, days=1)
    write_file("unseat.toml", "[unclosed\n" + Path("unseat.toml").read_text())
    with pytest.raises(InputError):
        run_gate(day=1)
    assert read_hook_calls()[-1] == "reject new"
    assert b"s3cret" not in Path(".unseat/ledger.sqlite").read_bytes()


@pytest.mark.slow
def test_harmful_model_recognized_by_outputs(exposed_decision):
    write_event_log(-0.5, days=1)
    assert run_gate(day=1).outcome == "rejected"
    Path("split.parquet").unlink()
    decision = run_gate(write_file("again.json", Path("new.json").read_text() + "\n"), day=2)
    assert (decision.outcome, get_unmet_checks(decision)) == ("rejected", {"same_outputs": "fail"})
    assert run_gate(write_good_ranker("other", 301), day=2).stage == "split"
