"""A small project, and helpers that run its gate on simulated traffic."""

import json
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import polars as pl

import unseat
from tests.support.samples import make_labels, make_run
from unseat.clock import override_time
from unseat.demo import live

START, DAY = datetime(2026, 1, 5, tzinfo=UTC), timedelta(days=1)
QUERIES = 400
OFFLINE = {"task": "ranking", "window": "main", "metric": "mrr"}
COSTS = {
    "requests_per_month": 10**8,
    "peak_rps": 100,
    "value_per_conversion": 1,
    "conversions_per_1k_lost_per_ms": 0.01,
    "conversions_per_1k_per_unit_gap": {"mrr": 10, "ctr": 100},
}
CPU = {"tail_latency_ms": 30, "rps_per_instance": 50, "price_per_instance_hour": 1}
SHADOW = {"log": "shadow.parquet", "budget_ms": 60}
SPLIT = {
    "log": "split.parquet",
    "metric": "ctr",
    "horizon": "7d",
    "money_margin": 0,
    "instances": 1,
    "latency_tolerance_ms": 10,
    "planned_users": 3_000,
}
LIVE = {"offline": OFFLINE, "costs": COSTS, "serving": {"cpu": CPU}, "split": SPLIT}
# Appends its arguments to hooks.txt, or exits 3 if the file fail-COMMAND exists.
HOOK = (
    "import os, sys; os.path.exists('fail-' + sys.argv[1]) and sys.exit(3); "
    "print(*sys.argv[1:], file=open('hooks.txt', 'a'))"
)
COMMANDS = {
    name: [sys.executable, "-I", "-S", "-c", HOOK, name, "{model}", "{experiment}", "{fraction}"]
    for name in ("shadow", "expose", "reject", "promote", "demote")
}


def format_toml(value):
    if isinstance(value, dict):
        return (
            "{" + ", ".join(f'"{key}" = {format_toml(item)}' for key, item in value.items()) + "}"
        )
    return json.dumps(value)


def write_policy(tables, **changes):
    """Write `tables` to unseat.toml, with `changes` merged into each table."""
    merged = {name: tables.get(name, {}) | changes.get(name, {}) for name in tables | changes}
    Path("unseat.toml").write_text(
        "\n".join(f"{name} = {format_toml(t)}" for name, t in merged.items())
    )


def write_ranker(name, firsts):
    """Write a run with the relevant item at rank 1 for the queries `firsts`, else at rank 2."""
    ranks = [1 if query in firsts else 2 for query in range(QUERIES)]
    Path(name := f"{name}.json").write_text(json.dumps(make_run(ranks, depth=2)))
    return name


def create_project(tables=LIVE, champion=None, **changes):
    write_policy(tables, **changes)
    queries = {"query_id": list(make_labels(QUERIES)), "device": ["mobile", "web"] * (QUERIES // 2)}
    with override_time(START):
        unseat.window.cut(
            "main", labels=make_labels(QUERIES), queries=queries, life="520w", reason="test"
        )
        unseat.promote(
            write_ranker("old", range(100)), untrained=True, reason="first", **champion or {}
        )


def run_gate(challenger=None, day=0, **options):
    """Run the gate `day` days after `START`. `challenger` is untrained by default."""
    if challenger and "training_data" not in options:
        options.setdefault("untrained", True)
    with override_time(START + day * DAY):
        return unseat.gate(challenger, **options)


def write_good_ranker(name="new", firsts=300):
    return write_ranker(name, range(firsts))


def write_shadow_log(medians=(20, 20), seconds=30, rate=50):
    status = unseat.status()
    tags = status.champion.tag, status.challenger.tag
    rows = live.simulate_shadow_log(dict(zip(tags, medians, strict=True)), START, rate, seconds)
    rows.write_parquet("shadow.parquet")
    return rows


def write_event_log(lift, days=7, users=3_000, change=lambda rows: rows, **options):
    """Write the live experiment's log. `lift` may be a pair, for desktop and mobile."""
    lifts = lift if isinstance(lift, tuple) else (lift, lift)
    rows = live.simulate_ab_test_log(
        unseat.status().experiment, days * DAY, users, 0.2, lifts, **options
    )
    change(rows).write_parquet("split.parquet")


def simulate_step(config, lift, days=1.0, users=6_000, ctr=0.2, seed=8):
    """Return `days` of one step's traffic, from `config.started_at`."""
    return live.simulate_ab_test_log(config, days * DAY, users, ctr, (lift, lift), seed=seed)


def read_hook_calls():
    """Return each command that has succeeded, with its model's name."""
    lines = Path("hooks.txt").read_text().splitlines() if Path("hooks.txt").exists() else []
    return [f"{line.split()[0]} {line.split()[1].rpartition('-')[0]}" for line in lines]


def list_event_kinds(*kinds):
    return unseat.history().to_frame().filter(pl.col("kind").is_in(kinds))["kind"].to_list()


def get_unmet_checks(decision):
    return {check.name: check.status for check in decision.checks if not check.passed}
