"""How often the whole gate promotes."""

import sys
from contextlib import chdir
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

sys.path.append(str(Path(__file__).parents[2]))
import unseat
from tests.support import gates

CTR, BREAK_EVEN = 0.2, 0.04  # the CTR lift that pays the challenger's fixed cost
FIXED_COST = CTR * BREAK_EVEN * 100 * gates.COSTS["requests_per_month"] / 1_000
SERVING = {"expensive": gates.CPU | {"fixed_per_month": FIXED_COST}}
CTR_STANDARD_DEVIATION = 0.142  # per user in the simulated traffic, as split reports it
USERS = unseat.plan(BREAK_EVEN, baseline=CTR, spread=CTR_STANDARD_DEVIATION, power=0.9).users


def add_noise():
    """Add wrong-arm, malformed and future rows to the log, an outage and a truncated file."""
    rows = pl.read_parquet("split.parquet").sort("timestamp")
    flipped = pl.col("arm").replace({"control": "treatment", "treatment": "control"})
    invalid_rows = [
        rows.gather_every(50_000).with_columns(flipped),
        rows.head(1).with_columns(timestamp=pl.lit(datetime(2036, 1, 1, tzinfo=UTC))),
        rows.gather_every(20_000).with_columns(user_id=None),
    ]
    outage = pl.col("timestamp").is_between(
        gates.START + 2 * gates.DAY, gates.START + 2.1 * gates.DAY
    )
    Path("split.parquet").unlink()
    Path("split.parquet").mkdir()
    pl.concat([rows.remove(outage), *invalid_rows], how="vertical_relaxed").write_parquet(
        "split.parquet/0.parquet"
    )
    Path("split.parquet/1.parquet").write_bytes(b"PAR1" + bytes(99))


def promoted(seed, offline_gain, lift, is_noisy=False):
    """Return whether a new gate promotes the challenger, with looks on day 3 and the horizon."""
    with TemporaryDirectory() as directory, chdir(directory):
        gates.create_project(
            serving=SERVING, split={"planned_users": USERS}, champion={"serving": "cpu"}
        )
        rng = np.random.default_rng(seed)
        is_ranked_first = rng.random(gates.QUERIES) < 1 / 4 + offline_gain
        decision = gates.run_gate(
            gates.write_ranker("new", set(np.flatnonzero(is_ranked_first))), serving="expensive"
        )
        if decision.outcome == "held":
            gates.write_event_log(lift, users=USERS, seed=seed)
            if is_noisy:
                add_noise()
            decision = gates.run_gate(day=3)
        return decision.outcome == "held" and gates.run_gate(day=8).outcome == "promoted"


CASES = {
    "no gain, offline or live": (0, 0),
    "a gain offline, and none live": (0.5, 0),
    "a live gain that only just pays its cost": (0.5, BREAK_EVEN),
    "a live gain worth twice its cost": (0.5, 2 * BREAK_EVEN),
    "the same, with benign noise in the log": (0.5, 2 * BREAK_EVEN, True),
}


def main(challengers="200"):
    print(f"| Challengers | Promoted, of {challengers} |\n|---|--:|")
    for title, case in CASES.items():
        count = sum(promoted(seed, *case) for seed in range(int(challengers)))
        print(f"| {title} | {count} |", flush=True)
