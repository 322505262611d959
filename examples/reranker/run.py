"""Is a cross-encoder worth more than BM25? Serve both, and then compare, shadow and cost them.

Usage: python run.py DIRECTORY, which holds documents.csv, queries.csv and qrels.txt.
"""

import json
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import unseat

HERE = Path(__file__).parent
NAMES = ["bm25", "reranker"]


@contextmanager
def start_server(kind, directory):
    command = [sys.executable, HERE / "serve.py", kind, directory / "documents.csv"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}/?q={{query}}"
        finally:
            server.kill()


def save_and_print(record, path):
    path.write_text(json.dumps(record.to_dict(), indent=2))
    print(record, end="\n\n", flush=True)
    return record


def main(directory):
    queries = directory / "queries.csv"
    with (
        start_server("bm25", directory) as champion_url,
        start_server("reranker", directory) as challenger_url,
    ):
        comparison = unseat.compare(
            champion_url,
            challenger_url,
            labels=directory / "qrels.txt",
            queries=queries,
            names=NAMES,
            concurrency=1,
        )
        save_and_print(comparison, directory / "compare.json")
        load_test = unseat.shadow(
            champion_url,
            challenger_url,
            names=NAMES,
            requests=queries,
            rate=0.5,
            step_to=2,
            steps=2,
            seconds=160,
            peak_rps=0.5,
            budget_ms=6_000,
            percentile=95,
            error_budget=0.05,
        )
        save_and_print(load_test, directory / "shadow.json")
    save_and_print(
        unseat.cost(HERE / "costs.toml", comparison, shadow=load_test), directory / "cost.json"
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
