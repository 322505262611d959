"""The monitor: cycles against the baseline, demotion and drift."""

from pathlib import Path

import polars as pl
import pytest

import unseat
from tests.support.gates import (
    COMMANDS,
    COSTS,
    CPU,
    DAY,
    LIVE,
    QUERIES,
    START,
    create_project,
    read_hook_calls,
    write_policy,
    write_ranker,
)
from tests.support.samples import get_statuses, make_labels
from unseat import ExperimentConfig
from unseat.clock import override_time
from unseat.demo import autocomplete, live
from unseat.windows.changes import record_drifts
from unseat.windows.state import WindowState
from unseat.workspace.ledger import Ledger

pytestmark = pytest.mark.ledger

MONITOR = {
    "baseline": "simple.json",
    "holdback": "holdback.parquet",
    "holdback_share": 0.5,
    "serving": "cpu",
}


def run_monitor(week):
    with override_time(START + 7 * week * DAY):
        return unseat.monitor()


def write_holdback_log(*lifts):
    """Write a week of the champion against the baseline for each lift."""
    weeks = [
        live.simulate_ab_test_log(
            ExperimentConfig("h", started_at=START + 7 * week * DAY),
            7 * DAY,
            2_000,
            0.2,
            (lift, lift),
            seed=1,
        )
        for week, lift in enumerate(lifts)
    ]
    arm = pl.col("arm").replace({"control": "baseline", "treatment": "champion"})
    pl.concat(weeks).with_columns(arm).write_parquet("holdback.parquet")


@pytest.fixture
def monitored_project():
    write_ranker("simple", [])
    create_project(monitor=MONITOR, commands=COMMANDS)


def test_significant_loss_demotes_immediately(monitored_project, cli):
    assert get_statuses(run_monitor(1)) == {"fresh_data": "inconclusive"}
    write_holdback_log(0.3, -0.3)
    assert not run_monitor(1).demoted
    result = cli("monitor", "--json")
    assert result.code == 1
    assert result.json["bar"]["metric"] == "ctr"
    assert read_hook_calls()[-1] == "demote simple"
    assert "is the baseline" in cli("monitor").out.replace("\n", " ")


def test_three_consecutive_nonpositive_cycles_demote(monitored_project):
    write_holdback_log(-0.02, -0.02, 0.3, -0.02, -0.02, -0.02)
    reports = [run_monitor(week) for week in (1, 2, 2, 2.1, 3, 4, 5, 6)]
    assert [len(report.cycles) for report in reports] == [1, 2, 2, 2, 3, 4, 5, 6]
    assert [report.demoted for report in reports] == [False] * 7 + [True]
    assert {cycle.verdict for cycle in reports[-1].cycles[-3:]} == {"inconclusive"}


def test_margin_uses_current_costs(monitored_project):
    write_holdback_log(0.3, 0.3)
    assert run_monitor(1).cycles[0].net_per_1k.low > 0
    serving = {"cpu": CPU | {"fixed_per_month": 10**6}, "plain": CPU}
    write_policy(LIVE, serving=serving, monitor=MONITOR | {"serving": "plain"})
    assert run_monitor(2).demoted


def test_fresh_labels_used_once():
    create_project(monitor={"baseline": write_ranker("simple", []), "labels": "fresh.csv"})
    labels = pl.DataFrame({"query_id": list(make_labels(QUERIES)), "item_id": "hit", "label": 1})
    labels.write_csv("fresh.csv")
    assert run_monitor(1).cycles[0].net_per_1k.value == pytest.approx(100 / 400 / 2 * 10)
    report = run_monitor(2)
    assert (get_statuses(report), len(report.cycles)) == ({"fresh_data": "inconclusive"}, 1)


def test_stale_suggester_demoted_and_drift_reported():
    log = pl.read_csv(
        autocomplete.generate_autocomplete_files()["log.csv"].encode(), try_parse_dates=True
    )
    training_log = log.filter(pl.col("timestamp") < START.replace(tzinfo=None))
    log.with_columns(
        device=pl.when(pl.int_range(pl.len()) > 20_000).then(pl.lit("tv")).otherwise("device")
    ).write_csv("log.csv")
    autocomplete.train_suggester(training_log).write_ndjson("stale.jsonl")
    costs = COSTS | {"conversions_per_1k_per_unit_gap": {"mrr@10": 100}, "requests_per_session": 5}
    offline = {"task": "replay", "window": "main", "metric": "mrr", "missing": "zero"}
    write_policy(
        {
            "offline": offline,
            "costs": costs,
            "serving": {"cpu": CPU},
            "monitor": {"baseline": "popular", "log": "log.csv"},
        }
    )
    with override_time(START + 30 * DAY):
        unseat.window.cut("main", log="log.csv", start=START, end=START + DAY, reason="t")
        unseat.promote("stale.jsonl", trained_through=START, reason="t")
    report = run_monitor(8)
    assert (report.demoted, unseat.status().champion.source) == (True, "popular")
    drift = next(check for check in report.checks if check.name == "drift")
    assert (drift.status, drift.values["mix_shift"]) == ("inconclusive", pytest.approx(1))
    assert "device" in drift.reason  # `values` does not carry the column


@pytest.mark.parametrize("log_state", ["missing", "empty", "short"])
def test_overdue_cycle_exits_3(monitored_project, cli, log_state):
    if log_state != "missing":
        write_holdback_log(0.3)
        rows = pl.read_parquet("holdback.parquet").sort("timestamp")
        pl.concat(
            [rows.head(2_000), rows.tail(1)] if log_state == "short" else [rows.clear()]
        ).write_parquet("holdback.parquet")
    assert [run_monitor(week).overdue for week in (0.5, 1.1)] == [False, True]
    assert cli("monitor").code == 3
    write_holdback_log(0.3)
    assert not run_monitor(1.1).overdue


@pytest.mark.parametrize(("lift", "bad_row_period"), [(0.3, 5_000), (0.3, 20), (-0.3, 20)])
def test_invalid_rows_delay_cycle_unless_loss(monitored_project, lift, bad_row_period):
    write_holdback_log(lift)
    is_valid = pl.int_range(pl.len()) % bad_row_period > 0
    rows = pl.read_parquet("holdback.parquet").with_columns(pl.when(is_valid).then("user_id"))
    rows.write_parquet("holdback.parquet")
    report = run_monitor(1)
    assert (report.demoted, report.overdue) == (lift < 0, lift > 0 and bad_row_period == 20)


@pytest.mark.parametrize(("unseen_share", "expected"), [(0.62, "pass"), (0.8, "inconclusive")])
@pytest.mark.parametrize("is_stored", [False, True])
def test_drift_relative_to_window_unseen_share(unseen_share, expected, is_stored):
    index = pl.int_range(4_000)
    is_new = index % 100 < pl.when(index < 3_000).then(62).otherwise(100 * unseen_share)
    log = pl.select(
        timestamp=START + pl.duration(seconds=index * (7 * 86_400 / 1_000)),
        query=pl.format("query {}", pl.when(is_new).then(index).otherwise(-(index % 100))),
    )
    log.head(3_000).write_csv("log.csv")
    write_ranker("simple", [])
    create_project(monitor=MONITOR)
    with override_time(START + 21 * DAY):
        unseat.window.cut(
            "w", log="log.csv", start=START + 14 * DAY, end=START + 21 * DAY, reason="t"
        )
    if is_stored:  # without `window_unseen_queries`
        ledger = Ledger(".unseat")
        drift = {"through": START.isoformat(), "unseen_queries": unseen_share, "slice_mix": {}}
        record_drifts(ledger, {WindowState.from_ledger(ledger).get_live_window("w").cut.id: drift})
    Path("log.csv").write_text(log.write_csv() + "2026-02-0")
    write_policy(
        LIVE, offline={"window": "w"}, monitor=MONITOR | ({} if is_stored else {"log": "log.csv"})
    )
    check = next(check for check in run_monitor(4).checks if check.name == "drift")
    assert (check.status, check.values["window_unseen_share"]) == (expected, pytest.approx(0.62))
