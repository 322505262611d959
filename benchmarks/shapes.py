"""Every command on awkward inputs of three sizes, for the table in docs/speed.md.

Usage: python benchmarks/shapes.py [WORD...] [--quick] [--alone]. Words select cases by title,
--quick skips the largest size, and --alone the peers. All data is simulated.
"""

import compileall
import json
import shlex
import shutil
import sys
import tempfile
from contextlib import chdir
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from run import HERE, PEER_PYTHON, ensure_inputs, measure_process

import unseat

SIZES = 10_000, 1_000_000, 10_000_000
MODELS = [f"m{number}" for number in range(11)]
JANUARY = 1_767_225_600


def generate_uuids(rng, count):
    halves = [
        pl.Series(rng.integers(2**63, size=count)).cast(pl.String).str.zfill(18) for _ in "ab"
    ]
    return halves[0].str.tail(18) + "-" + halves[1].str.tail(17)


def write_inputs(directory, rows):
    """Write each kind of input with `rows` shuffled rows."""
    rng = np.random.default_rng(7)
    user_ids = generate_uuids(rng, rows // 100)
    sizes = np.ceil(rng.lognormal(2.3, 1.1, rows // 10)).astype(int)
    query = np.repeat(np.arange(len(sizes)), sizes)[:rows]
    label = rng.choice(4, rows, p=[0.7, 0.15, 0.1, 0.05])
    lists = pl.select(
        query_id=pl.format("search/2026/europe-west/{}/request", pl.Series(query * 7_919)),
        item_id=pl.format(
            "https://shop.example/catalogue/products/{}?ref=search", pl.int_range(rows)
        ),
        user_id=user_ids.gather(query * 31 % len(user_ids)),
        market=pl.format("market {}", pl.Series(query % 1_000)),
        label=pl.Series(label),
        **{
            m: pl.Series((0.3 + n / 50) * label + rng.normal(size=rows)).round(4)
            for n, m in enumerate(MODELS)
        },
    )[rng.permutation(rows)]
    lists.write_parquet(directory / "lists.parquet")
    pair = lists.drop(MODELS[2:])
    pair.write_csv(directory / "lists.csv.gz", compression="gzip")
    pair.with_columns(
        query_id=pl.when(pl.col("label") + pl.col("m0") < 3)
        .then(pl.lit("giant"))
        .otherwise("query_id")
    ).drop("user_id").write_parquet(directory / "giant.parquet")
    pair.filter(pl.col("label") > 0).select("query_id", "item_id", "label").write_csv(
        directory / "labels.csv"
    )
    for model in MODELS[:2]:
        ranked = pair.sort(model, descending=True).group_by("query_id").agg(items="item_id")
        ranked.write_ndjson(directory / f"{model}.jsonl")
    probabilities = (1 / (1 + (-pl.col(MODELS[:2])).exp())).name.keep()
    pair.select("user_id", "market", pl.col("label") > 1, probabilities).write_parquet(
        directory / "cases.parquet"
    )

    user = (rng.random(rows) ** 2 * len(user_ids)).astype(int)
    events = pl.select(
        user_id=user_ids.gather(user),
        timestamp=pl.from_epoch(pl.Series(JANUARY + rng.integers(28 * 86_400, size=rows))),
        signal=pl.Series(["view"] * 8 + ["click", "complete"]).gather(rng.integers(10, size=rows)),
        arm=pl.Series(["control", "treatment"]).gather(user % 2),
        eleven=pl.Series(MODELS).gather(user % 11),
        market=pl.format("market {}", pl.Series(user // 2 % 1_000)),
        latency_ms=pl.Series(rng.lognormal(4, 0.5, rows)).round(2),
    )
    events.write_parquet(directory / "events.parquet")
    events.select("user_id", "timestamp", "signal", "arm").write_csv(
        directory / "events.csv.gz", compression="gzip"
    )
    mirrored = events.select("timestamp", "latency_ms", "market", model="arm", status=200)
    mirrored.write_parquet(directory / "mirrored.parquet")
    pl.select(
        user_id=generate_uuids(rng, rows),
        arm=events["arm"].shuffle(0),
        revenue=events["latency_ms"],
    ).write_csv(directory / "users.csv")

    words = pl.Series(["Café", "red", "Sofa", "größe", "lamp", "東京", "desk", "Oak"])
    number = rng.zipf(1.3, rows) % (rows // 20)
    events.select(
        "user_id",
        "timestamp",
        "market",
        session_id=generate_uuids(rng, rows),
        query=pl.format(
            "{} {} {}", words.gather(number % 8), pl.Series(number), words.gather(number // 8 % 8)
        ),
    ).write_csv(directory / "searches.csv.gz", compression="gzip")


METRICS = "-m ndcg@10 -m map -m mrr -m recall@100"
WEEK = "--from 2026-01-15 --to 2026-01-22 --sample 0.3 --reason r"
CASES = {
    "`compare`, Parquet": f"compare m0 m1 --data {{}}/lists.parquet {METRICS}",
    "`compare`, gzipped CSV": f"compare m0 m1 --data {{}}/lists.csv.gz {METRICS}",
    "`compare`, JSON Lines and labels": "compare {}/m0.jsonl {}/m1.jsonl "
    f"--labels {{}}/labels.csv {METRICS}",
    "`compare`, one query with 92% of the rows": "compare m0 m1 --data {}/giant.parquet " + METRICS,
    "`compare`, 1,000 slices": f"compare m0 m1 --data {{}}/lists.parquet --slice market {METRICS}",
    "`compare`, ten challengers": f"compare {' '.join(MODELS)} --data {{}}/lists.parquet {METRICS}",
    "`compare`, AUC": "compare m0 m1 --data {}/cases.parquet --task classification",
    "`compare`, log loss, 1,000 slices": "compare m0 m1 --data {}/cases.parquet "
    "--task classification -m log_loss --slice market",
    "`split`, gzipped CSV": "split {}/events.csv.gz",
    "`split`, 1,000 slices": "split {}/events.parquet --slice market",
    "`split`, ten challengers": "split {}/events.parquet --column arm=eleven --control m0",
    "`split`, p95 and retention": "split {}/events.parquet -m p95(latency_ms) -m retention_7",
    "`split`, a row per user": "split {}/users.csv -m revenue",
    "`shadow --log`": "shadow control treatment --log {}/mirrored.parquet",
    "`shadow --log`, 1,000 slices": "shadow control treatment --log {}/mirrored.parquet "
    "--slice market",
    "`window cut`, gzipped CSV": f"window cut w --log {{}}/searches.csv.gz {WEEK}",
    "`window exclude`": "window exclude --log {}/searches.csv.gz --out train.parquet",
    "`window audit`": "window audit train.parquet",
    "`replay`": "replay popular trending --window w",
    "`replay`, 1,000 slices": "replay popular trending --window w --slice market",
}
# The peers of run.py, for the cases that have one.
SPAN = " ".join(str((JANUARY + day * 86_400) * 10**6) for day in (14, 21))
PEERS = {
    "`compare`, Parquet": "peers.py compare_table {}/lists.parquet 'm0 m1'",
    "`compare`, gzipped CSV": "peers.py compare_table {}/lists.csv.gz 'm0 m1'",
    "`compare`, JSON Lines and labels": "peers.py compare_json_lines {}/m0.jsonl {}/m1.jsonl "
    "{}/labels.csv",
    "`compare`, one query with 92% of the rows": "peers.py compare_table {}/giant.parquet 'm0 m1'",
    "`compare`, 1,000 slices": "peers.py compare_table {}/lists.parquet 'm0 m1' market",
    "`compare`, ten challengers": f"peers.py compare_table {{}}/lists.parquet '{' '.join(MODELS)}'",
    "`compare`, AUC": "auc_peer.py {}/cases.parquet m0 m1",
    "`split`, gzipped CSV": "split_peer.py {}/events.csv.gz",
    "`split`, 1,000 slices": "split_peer.py {}/events.parquet arm control market",
    "`split`, ten challengers": "split_peer.py {}/events.parquet eleven m0",
    "`split`, a row per user": "split_peer.py {}/users.csv",
    "`replay`": f"replay_peer.py {{}}/searches.csv.gz held.parquet {SPAN}",
}
# These read no large table. They run in the output directory of `unseat demo feed`.
METADATA_COMMANDS = [
    "--help",
    "assign e 42",
    "plan --lift 2% --baseline 0.1",
    "window list",
    "status",
    "history",
    "report",
    "gate",
    "monitor",
]

# The function's own time: the command's, minus start-up, imports and output.
IN_PYTHON = """
import sys, time, unseat
from unseat.cli import run
owner = unseat.window if sys.argv[1] == "window" else unseat
name = sys.argv[1 + (owner is not unseat)]
function = getattr(owner, name)
def time_call(*arguments, **options):
    start = time.perf_counter()
    function(*arguments, **options)
    print(time.perf_counter() - start)
    raise SystemExit
setattr(owner, name, time_call)
run(sys.argv[1:])
"""


def measure_command(command, directory, *program, **options):
    if command.startswith("window cut"):
        shutil.rmtree(".unseat", ignore_errors=True)
    arguments = (word.replace("{}", str(directory)) for word in shlex.split(command))
    return measure_process(*program, *arguments, **options)


def measure_peer(title, directory):
    """Return the peer's seconds, after checking that its first gap matches unseat's."""
    if title == "`replay`":
        unseat.window.ids("w").write_parquet("held.parquet")
    script, command = PEERS[title].split(maxsplit=1)
    seconds, _, stdout = measure_command(command, directory, HERE / script, python=PEER_PYTHON)
    report = json.loads(measure_command(f"{CASES[title]} --json", directory, "-m", "unseat")[2])
    result = report["results"][0]
    np.testing.assert_allclose(result["gap"], float(stdout.split()[0]), atol=1e-5)
    return seconds


def main(arguments):
    keywords = [argument for argument in arguments if not argument.startswith("--")]
    sizes = SIZES[:-1] if "--quick" in arguments else SIZES
    cases = {
        title: command
        for title, command in CASES.items()
        if any(w in title for w in keywords or [""])
    }
    compileall.compile_dir(Path(unseat.__file__).parent, quiet=1)
    cells = {title: [] for title in cases}
    for rows in sizes:
        directory = ensure_inputs(f"shapes-{rows}", partial(write_inputs, rows=rows))
        with tempfile.TemporaryDirectory() as temporary_directory, chdir(temporary_directory):
            for title, command in cases.items():
                seconds, megabytes, _ = measure_command(command, directory, "-m", "unseat")
                cells[title].append(f"{seconds:.2f} s" if seconds < 10 else f"{seconds:.0f} s")
                if rows == SIZES[1]:
                    cells[title].append(
                        f"{float(measure_command(command, directory, '-c', IN_PYTHON)[2]):.2f} s"
                    )
                if rows > SIZES[0]:
                    cells[title].append(f"{megabytes:,.0f} MB")
                if rows == sizes[-1] and "--alone" not in arguments:
                    peer_seconds = title in PEERS and measure_peer(title, directory)
                    ratio = f"{peer_seconds:.1f} s | {peer_seconds / seconds:.1f}x"
                    cells[title].append(ratio if peer_seconds else " | ")
    for title, row_cells in cells.items():
        print(f"| {title} | {' | '.join(row_cells)} |")
    if not keywords:
        with tempfile.TemporaryDirectory() as temporary_directory, chdir(temporary_directory):
            seconds = measure_process("-m", "unseat", "demo", "feed", "--out", "x")[0]
            print(f"\n| `demo feed` | {seconds:.2f} s |")
            with chdir("x"):
                for command in METADATA_COMMANDS:
                    script = (
                        "import sys; from unseat.cli import run; "
                        "sys.exit(run(sys.argv[1:]) in (2, 4))"
                    )
                    seconds = measure_command(command, "", "-c", script)[0]
                    print(f"| `{command}` | {seconds:.2f} s |")


if __name__ == "__main__":
    main(sys.argv[1:])
