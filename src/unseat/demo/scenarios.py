"""The demo scenarios. Each runs the real gate in the current directory, with a fake clock."""

from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from importlib.resources import files
from pathlib import Path
from typing import Any

import polars as pl

import unseat
from unseat.abtest.assignment import ExperimentConfig, assign_groups
from unseat.clock import override_time
from unseat.demo import autocomplete, live, search
from unseat.demo.feed import USER_COUNT, simulate_feed
from unseat.formatting import format_number
from unseat.promotion.result import Decision

type ScenarioResult = tuple[Decision, list[str]]

START_TIME, WEEK = datetime(2026, 4, 6, 9, tzinfo=UTC), timedelta(weeks=1)
FIRST_TRAINING_TIME, HOUR = datetime(2026, 2, 11, tzinfo=UTC), timedelta(hours=1)
WINDOW_LIFETIME = "520w"  # so that the window has not expired when the project is opened


def _create_project(scenario: str, contents_by_name: dict[str, str]) -> None:
    policy = (files("unseat.demo") / "policies" / f"{scenario}.toml").read_text("utf-8")
    for name, text in {**contents_by_name, "unseat.toml": policy}.items():
        Path(name).write_bytes(text.encode())
    Path("logs").mkdir()


def _run_gate_at(at: datetime, *challenger: str, **details: Any) -> Decision:
    with override_time(at):
        return unseat.gate(*challenger, **details, progress=False)


def _run_shadow_stage(at: datetime, medians: tuple[float, float], rate: float) -> ExperimentConfig:
    """Write the challenger's shadow log, run the gate, and return its A/B test's config."""
    gate_status = unseat.status()
    assert gate_status.champion and gate_status.challenger
    tags = gate_status.champion.tag, gate_status.challenger.tag
    shadow_log = live.simulate_shadow_log(dict(zip(tags, medians, strict=True)), at, rate)
    shadow_log.write_parquet("logs/shadow.parquet")
    _run_gate_at(at + HOUR)
    config: ExperimentConfig = unseat.status().experiment
    return config


def run_search_scenario() -> ScenarioResult:
    """A re-ranker's gain shrinks as each bias is removed, and is absent in production."""
    _create_project("search", search.generate_search_files())
    Path("train.csv").write_text("query_id\n" + "".join(f"t{n:04}\n" for n in range(5_000)))
    with override_time(START_TIME):
        unseat.window.cut(
            "main", labels="qrels.txt", queries="queries.csv", life=WINDOW_LIFETIME, reason="demo"
        )
        unseat.promote("bm25.run", untrained=True, serving="cpu", reason="in production")
    comparison = unseat.compare(
        "bm25.run",
        "reranker.run",
        labels="qrels.txt",
        queries="queries.csv",
        metrics=["ndcg@10", "ndcg@20"],
        slices="device",
    )
    # The desktop slice is the holdout that the re-ranker's team used.
    at_10, at_20, _, desktop_result = comparison.results[:4]
    reported_gain = format_number(desktop_result.challenger - at_10.champion)
    holdout_gain = format_number(at_20.challenger - at_10.champion)
    _run_gate_at(START_TIME, "reranker.run", training_data="train.csv", serving="gpu")
    config = _run_shadow_stage(START_TIME, (20, 62), rate=60)
    event_log = live.simulate_ab_test_log(config, 2 * WEEK, 24_000, 0.1, (0.06, -0.05), (20, 62))
    event_log.write_parquet("logs/split.parquet")
    return _run_gate_at(START_TIME + 2 * WEEK + 2 * HOUR), [
        f"The re-ranker's team reported a gain of {reported_gain}: its ndcg@20 on their own "
        f"queries, against bm25's ndcg@10. On a shared holdout that is {holdout_gain}, and at a "
        f"shared cut-off {format_number(at_10.gap)}, which barely clears. It passed shadow, and "
        "then had two weeks of real load."
    ]


def _write_query_log(path: str, log: pl.DataFrame, before: datetime) -> None:
    log.filter(pl.col("timestamp") < before).write_csv(path, datetime_format="%F %T")


def _train_suggester(name: str, log: pl.DataFrame, cutoff: datetime) -> None:
    """Write the model `name`, trained on `log` before `cutoff`, and its training data."""
    _write_query_log(f"{name}-train.csv", log, cutoff)
    model = autocomplete.train_suggester(log.filter(pl.col("timestamp") < cutoff))
    model.write_ndjson(f"{name}.jsonl")


def _run_forward_stage(name: str, log: pl.DataFrame, at: datetime) -> str:
    """Submit `name`, log another week, and describe its gaps on the window and on that week."""
    _run_gate_at(at, f"{name}.jsonl", training_data=f"{name}-train.csv")
    _write_query_log("log.csv", log, at + WEEK + HOUR)
    trial = _run_gate_at(at + WEEK + HOUR).history[-1]
    assert trial.offline and trial.forward
    return (
        f"its gap was {format_number(trial.offline.gap)} on the window and "
        f"{format_number(trial.forward.gap)} on the next week's sessions"
    )


def run_autocomplete_scenario() -> ScenarioResult:
    """A leaky model and one tuned to the window are rejected, and a weekly refresh is promoted."""
    _create_project("autocomplete", {})
    log, _ = autocomplete.simulate_query_log()
    (start, end), at = autocomplete.WINDOW, FIRST_TRAINING_TIME
    _write_query_log("log.csv", log, at)
    with override_time(at):
        unseat.window.cut(
            "main",
            log="log.csv",
            start=start,
            end=end,
            sample=0.5,
            life=WINDOW_LIFETIME,
            reason="demo",
        )
        unseat.window.exclude(log=log, out="train.parquet")
        training_log = pl.read_parquet("train.parquet")
        _train_suggester("counts", training_log, at)
        unseat.promote("counts.jsonl", training_data="counts-train.csv", reason="in production")
    _train_suggester("leaky", log, at)
    _run_gate_at(at, "leaky.jsonl", training_data="leaky-train.csv")

    window_week = training_log.filter(pl.col("timestamp").is_between(start, end))
    _train_suggester("tuned", pl.concat([training_log, *[window_week] * 10]), at)
    tuned_gaps = _run_forward_stage("tuned", log, at)

    at += WEEK + HOUR
    _train_suggester("refresh", training_log, at)
    refresh_gaps = _run_forward_stage("refresh", log, at)

    at += WEEK + HOUR
    config = _run_shadow_stage(at, (8, 8.5), rate=100)
    event_log = live.simulate_ab_test_log(config, 2 * WEEK, 16_000, 0.3, (0.05, 0.05), (8, 8.5))
    event_log.write_parquet("logs/split.parquet")
    _write_query_log("log.csv", log, at + 2 * WEEK)
    return _run_gate_at(at + 2 * WEEK + 2 * HOUR), [
        "The model leaky had trained on the window, and was rejected. The model tuned gave extra "
        f"weight to the window's week: {tuned_gaps}, so it was rejected. The model refresh was "
        f"the champion's recipe with another week of data: {refresh_gaps}."
    ]


def run_feed_scenario() -> ScenarioResult:
    """A personalised feed against a chronological one, on simulated users."""
    with unseat.Feed() as feed:
        tables = zip(("items.csv", "signals.csv"), simulate_feed(feed), strict=True)
        _create_project(
            "feed", {name: rows.write_csv(datetime_format="%F %T") for name, rows in tables}
        )
    with override_time(START_TIME):
        unseat.window.cut(
            "main",
            log="signals.csv",
            catalogue="items.csv",
            start="2026-03-12",
            end="2026-03-16",
            sample=0.5,
            life=WINDOW_LIFETIME,
            reason="demo",
        )
        unseat.promote("chronological", reason="in production")
    _run_gate_at(START_TIME, "personalized")
    profiles: Any = {"control_profile": "chronological", "treatment_profile": "personalized"}
    config = replace(unseat.status().experiment, **profiles)
    with unseat.Feed() as feed:
        _, signals = simulate_feed(feed, config, seed=4)
    arms = pl.Series("arm", assign_groups(signals["user_id"], config).astype(str))
    signals.with_columns(arms).write_parquet("logs/split.parquet")
    return _run_gate_at(START_TIME + 2 * WEEK), [
        f"After a replay of an earlier log, {USER_COUNT} users of an embedded feed were served by "
        "their arm's profile, and clicked on what suited their tastes."
    ]


SCENARIOS: dict[str, Callable[[], ScenarioResult]] = {
    "search": run_search_scenario,
    "autocomplete": run_autocomplete_scenario,
    "feed": run_feed_scenario,
}
