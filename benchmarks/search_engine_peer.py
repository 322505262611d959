"""Search with an `opensearch-py` loop, score with pytrec_eval, and print the mean nDCG@10 gap.

Usage: python search_engine_peer.py URL QUERIES QRELS CHAMPION CHALLENGER
"""

import csv
import json
import sys
import tomllib
from pathlib import Path
from statistics import fmean

import pytrec_eval
from opensearchpy import OpenSearch


def fetch_run(client, model_path, queries):
    template = tomllib.loads(Path(model_path).read_text())["body"]
    run = {}
    for query_id, query in queries.items():
        body = json.loads(template.replace('"{query}"', json.dumps(query)))
        response = client.search(
            index="example-documents", body=body | {"size": 10, "_source": False}
        )
        # Ranks replace scores, because trec_eval would reorder tied hits by id.
        run[query_id] = {hit["_id"]: -rank for rank, hit in enumerate(response["hits"]["hits"])}
    return run


def main(url, queries_path, qrels_path, *model_paths):
    client = OpenSearch(url, timeout=120)
    with Path(queries_path).open(newline="") as queries_file, Path(qrels_path).open() as qrels_file:
        queries = {row["query_id"]: row["query"] for row in csv.DictReader(queries_file)}
        evaluator = pytrec_eval.RelevanceEvaluator(
            pytrec_eval.parse_qrel(qrels_file), ["ndcg_cut_10"]
        )
    champion, challenger = (
        evaluator.evaluate(fetch_run(client, path, queries)) for path in model_paths
    )
    print(fmean(challenger[key]["ndcg_cut_10"] - champion[key]["ndcg_cut_10"] for key in queries))


if __name__ == "__main__":
    main(*sys.argv[1:])
