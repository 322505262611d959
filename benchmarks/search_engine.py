"""Time two query templates on OpenSearch: unseat, and an `opensearch-py` loop with pytrec_eval.

Usage: make bench-search-engine, or python -m benchmarks.search_engine [QUERY_COUNT] with
OPENSEARCH_PREFIX set. The documents, queries and judgments are simulated.
"""

import json
import math
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from tests.support.opensearch import INDEX_SCRIPT, start_opensearch
from tests.support.paths import ROOT

PEER_PYTHON = ROOT / ".venv-peers" / "bin" / "python"
MODELS = ("bm25.toml", "rescored.toml")
ROUND_COUNT = 3
DOCUMENT_COUNT, DOCUMENT_LENGTH, VOCABULARY_SIZE, QUERY_LENGTH = 10_000, 60, 20_000, 3


class Measurement(NamedTuple):
    wall_seconds: float
    client_cpu_seconds: float
    engine_cpu_seconds: float
    gap: float


def write_collection(directory, query_count):
    """Write documents of Zipf-distributed words, and queries drawn from one relevant document each.

    Words are singular or plural at random, so that the rescorer's stemming changes the ranking.
    """
    rng = np.random.default_rng(0)
    weights = 1 / np.arange(1, VOCABULARY_SIZE + 1)
    words = rng.choice(
        VOCABULARY_SIZE, (DOCUMENT_COUNT, DOCUMENT_LENGTH), p=weights / weights.sum()
    )

    def format_text(word_ids):
        suffixes = rng.choice(["", "s"], len(word_ids))
        return " ".join(map("w{}word{}".format, word_ids, suffixes, strict=True))

    targets = rng.integers(DOCUMENT_COUNT, size=query_count)
    documents = [(f"d{index}", format_text(word_ids)) for index, word_ids in enumerate(words)]
    queries = [
        (f"q{index}", format_text(rng.choice(words[target], QUERY_LENGTH, replace=False)))
        for index, target in enumerate(targets)
    ]
    pl.DataFrame(documents, ["item_id", "text"], orient="row").write_csv(
        directory / "documents.csv"
    )
    pl.DataFrame(queries, ["query_id", "query"], orient="row").write_csv(directory / "queries.csv")
    judgments = (f"q{index} 0 d{target} 1\n" for index, target in enumerate(targets))
    (directory / "qrels.txt").write_text("".join(judgments))


def read_cpu_seconds(node):
    """Return the cumulative CPU time of this process's finished children, and of the engine."""
    time.sleep(1.1)  # the node caches its process statistics for 1 s
    (statistics,) = node.send_request("/_nodes/stats/process")["nodes"].values()
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    engine_seconds = statistics["process"]["cpu"]["total_in_millis"] / 1_000
    return np.array([usage.ru_utime + usage.ru_stime, engine_seconds])


def measure_client(node, directory, command, parse_gap):
    initial_cpu_seconds = read_cpu_seconds(node)
    start = time.perf_counter()
    stdout = subprocess.check_output(command, cwd=directory)
    wall_seconds = time.perf_counter() - start
    cpu_seconds = read_cpu_seconds(node) - initial_cpu_seconds
    return Measurement(wall_seconds, *cpu_seconds, parse_gap(stdout))


def main(query_count=10_000):
    with start_opensearch() as node, tempfile.TemporaryDirectory() as directory:
        write_collection(Path(directory), query_count)
        INDEX_SCRIPT.index_file(node.url, "documents", Path(directory, "documents.csv"))
        node.copy_example(directory)
        options = ["--queries", "queries.csv", "--labels", "qrels.txt", "-m", "ndcg@10", "--json"]
        peer_script = ROOT / "benchmarks" / "search_engine_peer.py"
        clients = {
            "unseat": (
                [sys.executable, "-m", "unseat", "compare", *MODELS, *options],
                lambda stdout: json.loads(stdout)["results"][0]["gap"],
            ),
            "`opensearch-py` loop and pytrec_eval": (
                [PEER_PYTHON, peer_script, node.url, "queries.csv", "qrels.txt", *MODELS],
                float,
            ),
        }
        # The first round warms up the engine's JIT compiler, and is discarded.
        _, *rounds = (
            [measure_client(node, directory, *client) for client in clients.values()]
            for _ in range(1 + ROUND_COUNT)
        )
    gaps = [measurement.gap for measurements in rounds for measurement in measurements]
    if not math.isclose(min(gaps), max(gaps), abs_tol=1e-9):
        sys.exit(f"The clients' nDCG@10 gaps differ: {gaps}")

    print(
        f"{query_count:,} queries on two templates, {DOCUMENT_COUNT:,} simulated documents, "
        f"{os.process_cpu_count()} cores, best of {ROUND_COUNT}. Both gaps are {gaps[0]:+.4f}.\n"
    )
    print("| Client | Wall time | Searches a second | Client CPU | Engine CPU |")
    print("|---|--:|--:|--:|--:|")
    for name, best in zip(clients, map(min, *rounds, strict=True), strict=True):
        print(
            f"| {name} | {best.wall_seconds:.1f} s "
            f"| {len(MODELS) * query_count / best.wall_seconds:,.0f} "
            f"| {best.client_cpu_seconds:.1f} s | {best.engine_cpu_seconds:.1f} s |"
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
