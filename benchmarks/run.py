"""Time unseat and its peers side by side, and print the table in docs/speed.md.

Usage: python benchmarks/run.py [CASE...]. Inputs are simulated, and kept in build/benchmarks.
"""

import compileall
import io
import json
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import inputs
import numpy as np
import peers
import polars as pl

import unseat
from unseat import hashing
from unseat.execution.embedded import EmbeddedEngine
from unseat.stats import paired
from unseat.stats.moments import compute_moments
from unseat.stats.outcomes import Outcomes

HERE = Path(__file__).parent
DATA = HERE.parent / "build" / "benchmarks"
PEER_PYTHON = HERE.parent / ".venv-peers" / "bin" / "python"  # made by `make bench`
ROUNDS = 3
METRICS = ["-m", "ndcg@10", "-m", "map", "-m", "mrr", "-m", "recall@100"]

# A child's peak memory starts from its parent's, so a small process spawns it.
TIMER = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[2], sys.argv[2:]), 0)
megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
print(time.perf_counter() - start, megabytes, file=open(sys.argv[1], "w"))
sys.exit(status != 0)
"""


def measure_process(*arguments, python=sys.executable):
    """Run a new Python process, and return its seconds, peak megabytes and stdout."""
    with tempfile.NamedTemporaryFile("r") as usage_file:
        command = [sys.executable, "-c", TIMER, usage_file.name, python, *arguments]
        completed = subprocess.run(command, capture_output=True, text=True)
        if completed.returncode:
            sys.exit(completed.stderr)
        return *map(float, usage_file.read().split()), completed.stdout


def measure_unseat(*arguments):
    *usage, stdout = measure_process("-m", "unseat", *arguments, "--json")
    return *usage, [result["gap"] for result in json.loads(stdout)["results"]]


def measure_peer(*arguments, script="peers.py"):
    *usage, stdout = measure_process(HERE / script, *arguments, python=PEER_PYTHON)
    return *usage, np.loadtxt(io.StringIO(stdout), ndmin=2)[:, 0]


def ensure_inputs(name, write):
    """Return the input directory `name`, calling `write` to fill it on first use."""
    directory = DATA / name
    if not (directory / ".done").exists():
        directory.mkdir(parents=True, exist_ok=True)
        write(directory)
        (directory / ".done").touch()
    return directory


def prepare_trec_case(peer, **shape):
    directory = ensure_inputs(
        "-".join(map(str, shape.values())), partial(inputs.write_trec_runs, **shape)
    )
    champion, challenger, labels = (
        directory / n for n in ("champion.run", "challenger.run", "qrels.txt")
    )
    return (
        partial(measure_unseat, "compare", champion, challenger, "--labels", labels, *METRICS),
        partial(measure_peer, peer, champion, challenger, labels),
    )


def prepare_table_case(name, change=lambda frame: frame):
    write = pl.DataFrame.write_csv if name.endswith(".csv") else pl.DataFrame.write_parquet
    path = (
        ensure_inputs(
            name, lambda directory: write(change(inputs.simulate_lists(300_000)), directory / name)
        )
        / name
    )
    return (
        partial(measure_unseat, "compare", "champion", "challenger", "--data", path, *METRICS),
        partial(measure_peer, "compare_table", path),
    )


def prepare_replay_case(kind, queries=50_000):
    def write(directory):
        inputs.write_query_log(directory, queries)
        start, end = inputs.WINDOW
        workspace_option = {"workspace": directory / "workspace"}
        log = directory / "log.parquet"
        unseat.window.cut(
            "week", log=log, start=start, end=end, sample=0.5, reason="speed", **workspace_option
        )
        unseat.window.ids("week", **workspace_option).write_parquet(directory / "held.parquet")

    directory = ensure_inputs(f"log-{queries}", write)
    models = [f"{directory}/suggesters.py:{name}" for name in inputs.MODELS]
    models = ["popular", "trending"] if kind == "built-ins" else models
    peer_arguments = directory / "log.parquet", directory / "held.parquet", *map(str, inputs.WINDOW)
    return (
        partial(
            measure_unseat,
            "replay",
            *models,
            "--window",
            "week",
            "--workspace",
            directory / "workspace",
        ),
        partial(
            measure_peer,
            *peer_arguments,
            *([] if kind == "built-ins" else [directory]),
            script="replay_peer.py",
        ),
    )


def ensure_event_log(uuids):
    name = f"events-{'uuid' if uuids else 'integer'}"
    return ensure_inputs(name, partial(inputs.write_events, uuids=uuids)) / "events.parquet"


def prepare_exposures_case():
    write = partial(inputs.write_exposures, events_path=ensure_event_log(uuids=False))
    directory = ensure_inputs("exposures", write)
    events, exposures = directory / "events.parquet", directory / "exposures.parquet"
    return partial(measure_unseat, "split", events, "--exposures", exposures), partial(
        measure_peer, events, exposures, script="exposures_peer.py"
    )


def prepare_split_case(uuids):
    path = ensure_event_log(uuids)
    return partial(measure_unseat, "split", path), partial(
        measure_peer, path, script="split_peer.py"
    )


def prepare_auc_case(users):
    path = (
        ensure_inputs(f"predictions-{users}", partial(inputs.write_predictions, users=users))
        / "rows.parquet"
    )
    command = "compare", "champion", "challenger", "--data", path, "--task", "classification"
    return partial(measure_unseat, *command), partial(measure_peer, path, script="auc_peer.py")


def measure_call(function):
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, np.nan, result


def prepare_assignment_case():
    users = np.random.default_rng(5).integers(10**12, size=10**7)
    config = unseat.ExperimentConfig("speed")
    as_list = users.tolist()

    def sample_arms(arms):
        return [arm == "treatment" for arm in arms[::1_000]]

    return (
        partial(measure_call, lambda: sample_arms(unseat.assign_groups(users, config))),
        partial(
            measure_call,
            lambda: sample_arms([peers.assign_user("speed", user) for user in as_list]),
        ),
    )


def prepare_intervals_case():
    """Both sides start from values in memory. unseat also hashes and orders the units' ids."""
    values = np.random.default_rng(2).random((2, 4, 1_000_000))
    ids = pl.select(pl.format("user-{}", pl.int_range(1_000_000))).to_series()

    def compute_gaps():
        paired._draw_resample_counts.cache_clear()
        keys = hashing.hash_ids(ids)
        order = np.argsort(keys)
        outcomes = Outcomes(keys[order], np.ones(len(keys)), values.take(order, axis=-1))
        (moments,) = compute_moments(
            EmbeddedEngine().parallelize([{0: outcomes.sum_by_unit(outcomes.compute_gaps())}])
        ).values()
        return paired.estimate_paired_intervals(moments, 0.95, "dirichlet").gap

    loop = partial(
        measure_call, lambda: peers.compute_bootstrap_intervals(values[1] - values[0])[:, 0]
    )
    return partial(measure_call, compute_gaps), loop


# Each case's title, target speedup, and the function that returns its two measurements.
CASES = {
    "trec": (
        "two TREC runs of 6,980 queries x 1,000",
        8,
        partial(prepare_trec_case, "compare_trec_runs", queries=6_980, depth=1_000, labelled=1),
    ),
    "parquet": (
        "Parquet, 300,000 lists of 3 to 37 items",
        20,
        partial(prepare_table_case, "lists.parquet"),
    ),
    "intervals": ("intervals alone, 1M units", 50, prepare_intervals_case),
    "small": (
        "43 queries, against ranx",
        6,
        partial(prepare_trec_case, "compare_with_ranx", queries=43, depth=100, labelled=100),
    ),
    "judged": (
        "two TREC runs of 50,000 queries x 100, with 30 labels each",
        None,
        partial(prepare_trec_case, "compare_trec_runs", queries=50_000, depth=100, labelled=30),
    ),
    "csv": ("the 300,000 lists as CSV", None, partial(prepare_table_case, "lists.csv")),
    "shuffled": (
        "the 300,000 lists with their rows shuffled",
        None,
        partial(
            prepare_table_case,
            "shuffled.parquet",
            lambda rows: rows.sample(rows.height, shuffle=True, seed=0),
        ),
    ),
    "auc": ("paired AUC, 10M rows", 1, partial(prepare_auc_case, users=0)),
    "auc-users": (
        "the same, from 1M users, with scores to 3 places",
        None,
        partial(prepare_auc_case, users=10**6),
    ),
    "dictionaries": (
        "500,000 sessions, two dictionary models",
        12,
        partial(prepare_replay_case, "dictionaries"),
    ),
    "built-ins": (
        "500,000 sessions, popular and trending",
        12,
        partial(prepare_replay_case, "built-ins"),
    ),
    "long-tail": (
        "dictionary models, 300,000 distinct queries",
        None,
        partial(prepare_replay_case, "dictionaries", 300_000),
    ),
    "events": ("50M events of 2M users, integer ids", 3, partial(prepare_split_case, uuids=False)),
    "uuids": ("the same with UUIDs", 3, partial(prepare_split_case, uuids=True)),
    "exposures": (
        "the same with integer ids and a table of exposures",
        None,
        prepare_exposures_case,
    ),
    "assignment": ("assigning 10M users", 50, prepare_assignment_case),
}


def main(names):
    compileall.compile_dir(Path(unseat.__file__).parent, quiet=1)
    print("| Work | unseat | Peer | Ratio | Target | unseat memory | Peer memory |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for title, target, prepare in (CASES[name] for name in names or CASES):
        sides = prepare()
        warm_up_gaps = [
            side()[2] for side in sides
        ]  # fills the file cache, and ranx's compiled cache
        np.testing.assert_allclose(*warm_up_gaps, atol=1e-5)
        rounds = [[side()[:2] for side in sides] for _ in range(ROUNDS)]
        (seconds, memory), (peer_seconds, peer_memory) = np.median(rounds, axis=0)
        cells = [
            title,
            f"{seconds:.2f} s",
            f"{peer_seconds:.1f} s",
            f"{peer_seconds / seconds:.1f}x",
        ]
        cells.append(f"{target}x" if target else "")
        cells += [
            "" if np.isnan(megabytes) else f"{megabytes:,.0f} MB"
            for megabytes in (memory, peer_memory)
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
