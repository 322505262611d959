"""How often the gate's offline decision has the sign of the following period's true gap.

Each cycle submits one challenger to the real gate, which screens it on the frozen window and then
replays the next period. A challenger that clears becomes the champion. The true gap is computed
here, without unseat's scoring, on the period after that.
"""

from collections.abc import Iterator
from contextlib import chdir
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

import unseat
from unseat.clock import override_time
from unseat.demo.autocomplete import FIRST_DAY, simulate_query_log, train_suggester

WEEK, DAY, HOUR = timedelta(weeks=1), timedelta(days=1), timedelta(hours=1)
CHALLENGER_KINDS = ("refresh", "more history", "tuned to the window", "worse")
TRAINING_PERIODS, SESSIONS_PER_WEEK = 4, 3_750
MDE_STANDARD_ERRORS = 2.8  # 80% power in a two-sided test at 5%
# The templates' margin of -0.1 was chosen on seeds 0 to 3, so it is measured on others.
SEEDS_BY_WINDOW_MARGIN = {-0.02: range(4), -0.1: range(4, 6)}
POLICY = """
[offline]
task = "replay"
window = "main"
metric = "mrr@10"
margin = {window_margin}
missing = "zero"

[forward]
log = "log.parquet"
duration = "{days}d"
margin = 0.0
"""


@dataclass(frozen=True)
class Dataset:
    """A log, the weight of each query by day, and the schedule of cycles."""

    log: pl.DataFrame
    distribution: pl.DataFrame
    window_start: datetime
    period: timedelta
    cycle_count: int

    @property
    def window_end(self) -> datetime:
        return self.window_start + self.period


def simulate_dataset(seed: int) -> Dataset:
    """Return 26 weekly cycles of the autocomplete demo's traffic."""
    week_count = TRAINING_PERIODS + 1 + 26 + 2
    log, distribution = simulate_query_log(seed, 7 * week_count, SESSIONS_PER_WEEK * week_count)
    return Dataset(log, distribution, FIRST_DAY + TRAINING_PERIODS * WEEK, WEEK, 26)


def load_bing_dataset(path: str) -> Dataset:
    """Return daily cycles of January 2020's Bing Coronavirus Query Set, with a row as a session."""
    log = pl.read_csv(path, separator="\t", quote_char=None).select(
        session_id=pl.format("s{}", pl.int_range(pl.len())),
        timestamp=pl.col("Date").str.to_datetime(time_zone="UTC"),
        query=pl.col("Query").str.normalize("NFKC").str.to_lowercase(),
    )
    # The file has only dates, so each row gets a random time of day.
    seconds = pl.Series(np.random.default_rng(0).integers(86_400, size=log.height))
    log = log.with_columns(pl.col("timestamp") + pl.duration(seconds=seconds)).sort("timestamp")
    return Dataset(log, log.with_columns(weight=1.0), datetime(2020, 1, 23, tzinfo=UTC), DAY, 6)


def select_range(rows: pl.DataFrame, start: datetime, end: datetime) -> pl.DataFrame:
    return rows.filter(pl.col("timestamp").is_between(start, end, closed="left"))


def select_training_rows(
    kind: str, dataset: Dataset, training_log: pl.DataFrame, cutoff: datetime
) -> pl.DataFrame:
    recent = select_range(training_log, cutoff - TRAINING_PERIODS * dataset.period, cutoff)
    if kind == "more history":
        return training_log.filter(pl.col("timestamp") < cutoff)
    if kind == "tuned to the window":  # the window's period, without its sessions, weighs tenfold
        window_rows = select_range(training_log, dataset.window_start, dataset.window_end)
        return pl.concat([recent, *[window_rows] * 10])
    return recent.gather_every(20) if kind == "worse" else recent


def score_queries(model: pl.DataFrame, queries: pl.DataFrame) -> pl.Series:
    """Return each query's reciprocal rank in `model`, averaged over the query's prefixes."""
    totals = (
        model.select(query="items", rank=pl.int_ranges(1, pl.col("items").list.len() + 1))
        .explode("query", "rank")
        .group_by("query")
        .agg(total=(1 / pl.col("rank")).sum())
    )
    rows = queries.join(totals, on="query", how="left", maintain_order="left")
    return rows["total"].fill_null(0) / rows["query"].str.len_chars()


def compute_true_gap(
    dataset: Dataset, champion: pl.DataFrame, challenger: pl.DataFrame, start: datetime
) -> tuple[float, float]:
    """Return the gap in the period from `start`, and the MDE of the period before it."""
    queries = select_range(dataset.distribution, start, start + dataset.period)
    weights = queries["weight"] / queries["weight"].sum()
    gaps = score_queries(challenger, queries) - score_queries(champion, queries)
    gap = (weights * gaps).sum()
    session_count = select_range(dataset.log, start - dataset.period, start).height
    return gap, MDE_STANDARD_ERRORS * ((weights * (gaps - gap) ** 2).sum() / session_count) ** 0.5


def write_model(name: str, rows: pl.DataFrame) -> pl.DataFrame:
    model = train_suggester(rows)
    model.write_parquet(f"{name}.parquet")
    rows.write_parquet(f"{name}-training.parquet")
    return model


def run_cycles(dataset: Dataset, first_kind: int, window_margin: float) -> Iterator[dict]:
    """Yield a row per cycle, in the current directory. The kinds rotate from `first_kind`."""
    policy = POLICY.format(window_margin=window_margin, days=dataset.period.days)
    Path("unseat.toml").write_text(policy)
    with override_time(dataset.window_end):
        dataset.log.filter(pl.col("timestamp") <= dataset.window_end).write_parquet("log.parquet")
        time_range = {"start": dataset.window_start, "end": dataset.window_end}
        unseat.window.cut(
            "main", log="log.parquet", **time_range, sample=0.5, life="52w", reason="calibration"
        )
        unseat.window.exclude(log=dataset.log, out="train.parquet")
        training_log = pl.read_parquet("train.parquet")
        rows = select_training_rows("refresh", dataset, training_log, dataset.window_start)
        champion = write_model("first", rows)
        unseat.promote("first.parquet", training_data="first-training.parquet", reason="initial")
    for cycle in range(dataset.cycle_count):
        kind = CHALLENGER_KINDS[(first_kind + cycle) % len(CHALLENGER_KINDS)]
        name, start = f"cycle{cycle}", dataset.window_end + cycle * dataset.period
        end, training_data = start + dataset.period, f"{name}-training.parquet"
        challenger = write_model(name, select_training_rows(kind, dataset, training_log, start))
        options = {"through": "forward", "progress": False}
        with override_time(start):
            decision = unseat.gate(f"{name}.parquet", training_data=training_data, **options)
        window_result, is_screened_out = (
            decision.stages[0].evidence[0].results[0],
            decision.outcome == "rejected",
        )
        dataset.log.filter(pl.col("timestamp") <= end + HOUR).write_parquet("log.parquet")
        if not is_screened_out:
            with override_time(end + HOUR):
                decision = unseat.gate(**options)
        true_gap, mde = compute_true_gap(dataset, champion, challenger, end)
        yield {
            "kind": kind,
            "outcome": str(decision.outcome),
            "is_screened_out": is_screened_out,
            "wins_on_window": window_result.low > 0,
            "true_gap": true_gap,
            "mde": mde,
        }
        if decision.outcome == "cleared":
            champion = challenger
            with override_time(end + HOUR):
                unseat.promote(f"{name}.parquet", training_data=training_data, reason="cleared")


def print_agreement(title: str, datasets: list[Dataset], window_margin: float) -> None:
    rows = []
    for index, dataset in enumerate(datasets):
        with TemporaryDirectory() as directory, chdir(directory):
            rows += run_cycles(dataset, index, window_margin)
    cycles = pl.DataFrame(rows).filter(pl.col("true_gap").abs() > pl.col("mde"))
    is_better, is_cleared = cycles["true_gap"] > 0, cycles["outcome"] == "cleared"
    agreements = (is_cleared == is_better, cycles["wins_on_window"] == is_better)
    cells = (
        title,
        window_margin,
        len(rows),
        cycles.height,
        *(f"{agrees.sum()} ({agrees.mean():.0%})" for agrees in agreements),
        (is_cleared & ~is_better).sum(),
        (cycles["is_screened_out"] & is_better).sum(),
        (~cycles["is_screened_out"] & ~is_cleared & is_better).sum(),
    )
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def main(bing_path: str | None = None) -> None:
    print(
        "| Data | Window margin | Cycles | With a gap over the MDE | The gate agrees "
        "| The window alone agrees | Worse, cleared | Better, rejected on the window "
        "| Better, not cleared by forward replay |"
    )
    print("|---|" + "--:|" * 8)
    for window_margin, seeds in SEEDS_BY_WINDOW_MARGIN.items():
        print_agreement("simulated, weekly", list(map(simulate_dataset, seeds)), window_margin)
        if bing_path:
            datasets = [load_bing_dataset(bing_path)] * len(CHALLENGER_KINDS)
            print_agreement("Bing, daily", datasets, window_margin)
