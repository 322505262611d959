"""The model files of examples/opensearch, against a real OpenSearch node."""

import json
import runpy
import time
import tomllib
from datetime import UTC, datetime
from functools import cache
from itertools import cycle, islice
from pathlib import Path
from urllib.error import HTTPError

import numpy as np
import polars as pl
import pytest

import unseat
from tests.support.opensearch import INDEX_SCRIPT, start_opensearch
from tests.support.paths import ROOT
from tests.support.replays import (
    METRICS,
    START,
    compute_reference_replay,
    cut_window,
    get_session_values,
    simulate_query_log,
)

CRANFIELD_DIRECTORY = ROOT.parent / "shared" / "data" / "cranfield"
MODELS = ("bm25.toml", "rescored.toml")
# No assertion depends on latency, so a loaded machine must not cause a client timeout.
TIMEOUT_MS = 120_000
# `_rank_eval` has exponential gain. It divides precision by the hit count, which here equals k.
RANK_EVAL_METRICS = {
    "ndcg(gain=exp)@10": {"dcg": {"k": 10, "normalize": True}},
    "mrr@10": {"mean_reciprocal_rank": {"k": 10}},
    "precision@10": {"precision": {"k": 10}},
    "recall@20": {"recall": {"k": 20}},
}
# Latency is nearly free, and the peak load is far below what the test sends.
SHADOW_POLICY = f"""
[costs]
requests_per_month = 1_000_000
peak_rps = 1
value_per_conversion = 1
conversions_per_1k_lost_per_ms = 0.000001
conversions_per_1k_per_unit_gap = {{ "ndcg@10" = 1000 }}

[serving.cpu]
tail_latency_ms = 50
rps_per_instance = 1
price_per_instance_hour = 0.01

[shadow]
log = "shadow.csv"
budget_ms = {TIMEOUT_MS}
percentile = 50
error_budget = 0.2
"""
SPECIAL_QUERIES = [
    'a "quoted" phrase',
    "back\\slash\\",
    "\\u0041 \\n",
    "{query} {limit} {{braces}} }",
    '"}}, "size": 0, "query": {"match_all": {"boost": "1',
    'line\n{"index": "other"}\n',
    "naïve 東京 🔍",
    "007",
    "null",
]


@pytest.fixture(scope="module")
def node():
    # The optimizing compiler costs more CPU than it saves in a run this short.
    with start_opensearch("-XX:TieredStopAtLevel=1") as started_node:
        yield started_node


@pytest.fixture(autouse=True)
def _copy_example(node, tmp_path):
    node.copy_example(tmp_path)


def write_simulated_collection(directory):
    """Write 60 topics of 12 documents, whose relevance usually shows only after stemming."""
    rng = np.random.default_rng(0)
    documents, queries, judgments = [], [], []
    for topic in range(60):
        queries.append({"query_id": topic, "query": f"topic{topic} heated wings"})
        for index, label in enumerate(rng.permutation([2, 1, 1] + [0] * 9)):
            words = [f"topic{topic}"] + ["filler"] * (5 + index)
            words += ["heating", "wing"] * (label if rng.random() < 0.8 else 0)
            documents.append({"item_id": f"d{topic}-{index}", "text": " ".join(words)})
            judgments.append(f"{topic} 0 d{topic}-{index} {label}\n")
    pl.DataFrame(documents).write_csv(directory / "documents.csv")
    pl.DataFrame(queries).write_csv(directory / "queries.csv")
    (directory / "qrels.txt").write_text("".join(judgments))


@pytest.fixture(
    scope="module",
    params=["simulated", "cranfield"] if CRANFIELD_DIRECTORY.is_dir() else ["simulated"],
)
def collection(request, node, tmp_path_factory):
    """Index a collection, and return its `labels` and `queries` paths as keyword arguments."""
    directory = tmp_path_factory.mktemp(request.param)
    if request.param == "cranfield":
        convert = runpy.run_path(ROOT / "examples/reranker/cranfield.py")["main"]
        convert(CRANFIELD_DIRECTORY, directory)
    else:
        write_simulated_collection(directory)
    INDEX_SCRIPT.index_file(node.url, "documents", directory / "documents.csv")
    yield {"labels": directory / "qrels.txt", "queries": directory / "queries.csv"}
    node.send_request("/example-documents", method="DELETE")


def render_body(model, query):
    template = tomllib.loads(Path(model).read_text())["body"]
    return json.loads(template.replace('"{query}"', json.dumps(query)))


def run_rank_eval(node, model, collection, metric):
    """Return the engine's own value of `metric` for the model file `model`, by query id."""
    requests = {
        query_id: {
            "id": query_id,
            "request": render_body(model, query),
            "ratings": [],
        }
        for query_id, query in pl.read_csv(collection["queries"], infer_schema=False).rows()
    }
    for query_id, _, item_id, label in map(
        str.split, collection["labels"].read_text().splitlines()
    ):
        rating = {"_index": "example-documents", "_id": item_id, "rating": int(label)}
        requests[query_id]["ratings"].append(rating)
    response = node.send_request(
        "/example-documents/_rank_eval?filter_path=failures,details.*.metric_score",
        {"requests": list(requests.values()), "metric": metric},
    )
    assert not response.get("failures")
    return {query_id: detail["metric_score"] for query_id, detail in response["details"].items()}


def write_model(node, name, index, body):
    path = Path(f"{name}.toml")
    url = f"{node.url}/{index}/_search"
    path.write_text(f"engine = 'opensearch'\nurl = '{url}'\nbody = '{json.dumps(body)}'\n")
    return path


def run_shadow(*models, requests):
    load = {"rate": 20, "seconds": 1, "warm_up": 0, "peak_rps": 10, "budget_ms": TIMEOUT_MS}
    return unseat.shadow(*models, requests=requests, timeout_ms=TIMEOUT_MS, **load)


def get_error_rates(report):
    (result,) = (result for result in report.results if result.metric == "error_rate")
    return result.champion, result.challenger


def test_per_query_values_match_rank_eval(node, collection):
    comparison = unseat.compare(
        *MODELS, **collection, metrics=list(RANK_EVAL_METRICS), timeout_ms=TIMEOUT_MS
    )
    for name, metric in RANK_EVAL_METRICS.items():
        rows = comparison.per_query().filter(metric=name)
        for role, model in zip(("champion", "challenger"), MODELS, strict=True):
            expected = run_rank_eval(node, model, collection, metric)
            assert dict(rows.select("query_id", role).rows()) == pytest.approx(expected), name
    assert comparison.results[0].low > 0


def test_shadow_sends_each_template(collection):
    report = run_shadow(*MODELS, requests=collection["queries"])
    assert get_error_rates(report) == (0, 0)
    assert [pool.empty for pool in report.pools] == [0, 0]
    assert 0.5 < report.overlap < 1


@pytest.mark.parametrize(
    ("models", "expected_outcome", "expected_code"),
    [(MODELS, "cleared", 0), (MODELS[::-1], "rejected", 1)],
)
def test_gate_clears_only_the_better_template(
    collection, cli, models, expected_outcome, expected_code
):
    champion, challenger = models
    unseat.window.cut("main", **collection, reason="test")
    unseat.promote(champion, untrained=True, reason="test")
    result = cli("gate", challenger, "--untrained", "--through", "offline", "--json")
    assert (result.json["outcome"], result.code) == (expected_outcome, expected_code)


def time_search(node, index, body):
    """Send one search, and return its `timestamp`, `status` and `latency_ms` for a shadow log."""
    timestamp, start, status = datetime.now(UTC), time.perf_counter(), 200
    try:
        node.send_request(f"/{index}/_search", body)
    except HTTPError as error:
        with error:
            status = error.code
    latency_ms = 1000 * (time.perf_counter() - start)
    return {"timestamp": timestamp, "status": status, "latency_ms": latency_ms}


@pytest.mark.parametrize(
    ("mirror_index", "expected_outcome", "expected_status"),
    [("example-documents", "cleared", "pass"), ("missing", "rejected", "fail")],
)
def test_gate_reads_mirrored_traffic(
    node, collection, mirror_index, expected_outcome, expected_status
):
    policy_path = Path("unseat.toml")
    policy_path.write_text(policy_path.read_text() + SHADOW_POLICY)
    unseat.window.cut("main", **collection, reason="test")
    unseat.promote(MODELS[0], untrained=True, reason="test")
    held = unseat.gate(MODELS[1], name="candidate", untrained=True)
    assert (held.outcome, held.stage) == ("held", "shadow")
    assert held.model.startswith("candidate-")

    targets = [
        (held.champion, MODELS[0], "example-documents"),
        (held.model, MODELS[1], mirror_index),
    ]
    queries = islice(cycle(pl.read_csv(collection["queries"])["query"]), 200)
    pl.DataFrame(
        {"request_id": request_id, "model": tag}
        | time_search(node, index, render_body(model, query))
        for request_id, query in enumerate(queries)
        for tag, model, index in targets
    ).write_csv("shadow.csv")
    decision = unseat.gate()
    statuses = {check.name: check.status for check in decision.stages[-1].checks}
    assert (decision.outcome, decision.stage) == (expected_outcome, "shadow"), decision.reason
    assert statuses["errors"] == expected_status


def test_replay_matches_direct_completion_requests(node):
    log = simulate_query_log()
    log.filter(pl.col("timestamp") < START).write_csv("history.csv")
    INDEX_SCRIPT.index_file(node.url, "suggestions", "history.csv")
    cut_window(log)
    # The cut-off exceeds the completion suggester's default size of 5.
    metrics = ["mrr@10", *METRICS[1:]]
    replay = unseat.replay(
        "popular",
        "completion.toml",
        window="w",
        metrics=metrics,
        trained_through={"completion": START},
        timeout_ms=TIMEOUT_MS,
    )

    @cache
    def fetch_suggestions(prefix):
        suggester = {"prefix": prefix, "completion": {"field": "suggestion", "size": 30}}
        response = node.send_request("/example-suggestions/_search", {"suggest": {"s": suggester}})
        return [option["text"] for option in response["suggest"]["s"][0]["options"]]

    expected, _ = compute_reference_replay(
        log, lambda prefix, _: fetch_suggestions(prefix), k=(10, 2, 3)
    )
    assert len(fetch_suggestions("a")) > 5
    assert get_session_values(replay) == {
        session: pytest.approx(values) for session, values in expected.items()
    }


def test_special_characters_in_a_query_stay_text(node):
    """Each query matches one keyword, and so any change to its text loses the only hit."""
    ids = [f"id{index}" for index in range(len(SPECIAL_QUERIES))]
    documents = {key: {"text": text} for key, text in zip(ids, SPECIAL_QUERIES, strict=True)}
    INDEX_SCRIPT.create_index(f"{node.url}/special", {"text": {"type": "keyword"}}, documents)
    models = [
        write_model(node, kind, "special", {"query": {kind: {"text": "{query}"}}})
        for kind in ("term", "match")
    ]
    queries = pl.DataFrame({"query_id": [f"q{key}" for key in ids], "query": SPECIAL_QUERIES})
    labels = queries.select("query_id", item_id=pl.Series(ids), label=1)
    comparison = unseat.compare(
        *models, labels=labels, queries=queries, metrics="mrr@10", timeout_ms=TIMEOUT_MS
    )
    assert comparison.per_query().select("champion", "challenger").rows() == [(1, 1)] * len(ids)
    report = run_shadow(*models, requests=queries)
    assert get_error_rates(report) == (0, 0)
    assert [pool.empty for pool in report.pools] == [0, 0]


@pytest.fixture(scope="module")
def sharded_index(node):
    """Return an index of two shards, in which only document 0 has no `popularity`.

    Each shard has over 4,096 documents, the interval at which a search first checks its timeout.
    """
    documents = {str(index): {"popularity": index or None} for index in range(9_000)}
    properties = {"popularity": {"type": "integer"}}
    INDEX_SCRIPT.create_index(f"{node.url}/sharded", properties, documents, shard_count=2)
    return "sharded"


def build_popularity_body(**options):
    return {"query": {"function_score": {"field_value_factor": {"field": "popularity", **options}}}}


def build_slow_body(timeout):
    source = "double sum = 0; for (int i = 0; i < 99; i++) { sum += Math.sin(sum + i) } sum * sum"
    query = {"script_score": {"query": {"match_all": {}}, "script": {"source": source}}}
    return {"query": query, "timeout": timeout}


@pytest.mark.parametrize(
    ("partial_body", "complete_body", "expected_flags", "cause"),
    [
        (build_popularity_body(), build_popularity_body(missing=0), (False, 1), "shard"),
        (build_slow_body("1ms"), build_slow_body("10m"), (True, 0), "timed"),
    ],
    ids=["failed_shard", "timed_out"],
)
def test_partial_response_is_a_model_fault(
    node, sharded_index, partial_body, complete_body, expected_flags, cause
):
    response = node.send_request(f"/{sharded_index}/_search", partial_body)  # status 200
    assert (response["timed_out"], response["_shards"]["failed"]) == expected_flags
    # A model file requires a placeholder, and a statistics group does not affect the hits.
    partial, complete, match_all = (
        write_model(node, name, sharded_index, body | {"stats": ["{query}"]})
        for name, body in {"partial": partial_body, "complete": complete_body, "all": {}}.items()
    )
    queries = pl.DataFrame({"query_id": ["q1", "q2"], "query": ["first", "second"]})
    labels = queries.select("query_id", item_id=pl.lit("8999"), label=1)
    options = {"labels": labels, "queries": queries, "timeout_ms": TIMEOUT_MS, "retries": 0}

    assert unseat.compare(complete, match_all, **options).per_query().height == 2
    with pytest.raises(unseat.UserCodeError, match=cause):
        unseat.compare(partial, match_all, **options)
    assert get_error_rates(run_shadow(complete, partial, requests=queries)) == (0, 1)
