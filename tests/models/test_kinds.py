"""The `ModelSource` interface, and a kind that is defined and registered only here."""

import functools
import json
import tomllib
from pathlib import Path

import polars as pl
import pytest

import unseat
from tests.support.gates import OFFLINE, QUERIES, run_gate, write_policy
from tests.support.replays import cut_window, simulate_query_log
from tests.support.samples import list_estimates, make_labels, write_file
from unseat import UserCodeError
from unseat.models import registry
from unseat.models.endpoint import Call, Endpoint
from unseat.models.kinds.service import ServiceSource
from unseat.models.registry import resolve_model_source

LOAD = {"requests": [{"query_id": "q"}], "rate": 50, "seconds": 0.1, "warm_up": 0}


class BatchEndpoint(Endpoint):
    batch_size = 4

    def __init__(self, url, request_key):
        self.url = url
        self.template_fields = [request_key, "limit"]

    def build_call(self, request):
        return self.build_batch_call([request])

    def extract_items(self, reply):
        return reply[0]

    def build_batch_call(self, requests):
        return Call(self.url, json.dumps({"batch": requests}).encode())

    def extract_batch_items(self, reply):
        return reply


class BatchFileSource(ServiceSource):
    is_file = True

    @classmethod
    def matches_value(cls, value):
        return str(value).endswith(".batch")

    def open_endpoint(self, name, context):
        url = tomllib.loads(Path(self.value).read_text())["url"]
        return BatchEndpoint(url, context.request_fields[0])


@pytest.fixture
def batches():
    return []


@pytest.fixture
def write_model(monkeypatch, start_service, batches):
    """Return a function that writes a model file, whose service returns `items` for any request."""
    monkeypatch.setattr(registry, "SOURCE_KINDS", (BatchFileSource, *registry.SOURCE_KINDS))

    def write_model_file(name, items, max_list_count=None):
        def handle_request(fields):
            batches.append(fields["batch"])
            return 200, [items for _ in fields["batch"]][:max_list_count]

        write_file(f"{name}.batch", f'url = "{start_service(handle_request)}"')
        return f"{name}.batch"

    return write_model_file


def rank(query_id):
    return ["miss", "hit"]


@pytest.mark.parametrize(
    ("value", "default_name", "is_live"),
    [
        ("popular", "popular", False),
        ("https://user:pass@host/search?q={query}", "host/search", True),
        ("models/v1.py:rank", "rank", True),
        (rank, "rank", True),
        (lambda query: [], None, True),
        (Path("runs/bm25.run.gz"), "bm25", False),
        (Path("runs/bm25.csv.zst"), "bm25", False),
        (Path("runs/bm25.csv.zip"), "bm25", False),
        (pl.DataFrame(), None, False),
    ],
)
def test_default_name_and_is_live(value, default_name, is_live):
    source = resolve_model_source(value)
    assert (source.default_name, source.is_live) == (default_name, is_live)
    assert resolve_model_source(source) is source


def test_new_kind_in_compare(write_model, batches):
    result = unseat.compare(rank, write_model("new", ["hit"]), labels=make_labels(6), metrics="mrr")
    assert (result.results[0].model, result.results[0].gap) == ("new", 1 - 1 / 2)
    assert sorted(map(len, batches)) == [2, 4]


def test_batch_reply_count_mismatch(write_model):
    with pytest.raises(UserCodeError, match="returned 0 lists for 1 requests"):
        unseat.compare(rank, write_model("new", ["hit"], max_list_count=0), labels=make_labels(4))


def test_short_batch_reply_is_discarded(write_model, batches):
    unseat.compare(rank, write_model("new", ["hit"], max_list_count=1), labels=make_labels(4))
    assert list(map(len, batches)) == [4, 1, 1, 1, 1]


def test_new_kind_in_replay(write_model):
    cut_window(log := simulate_query_log(sessions=60))
    items = log["query"].unique().sort().head(5).to_list()
    actual, expected = (
        list_estimates(unseat.replay("popular", model, window="w"))
        for model in (write_model("new", items), lambda prefix: items)
    )
    assert actual == expected


def test_new_kind_in_shadow(write_model, batches):
    result = unseat.shadow(rank, write_model("new", ["hit"]), **LOAD)
    assert batches == [[{"query_id": "q", "limit": 10}]] * 5
    assert result.overlap == 1 / 2


def test_new_kind_in_gate(write_model):
    write_policy({"offline": OFFLINE})
    unseat.window.cut("main", labels=make_labels(QUERIES), life="520w", reason="test")
    unseat.promote(write_model("old", ["hit"]), untrained=True, reason="first")
    assert run_gate(write_model("worse", ["miss", "hit"])).outcome == "rejected"
    write_model("old", ["hit"])  # a different port, and so a different digest
    with pytest.raises(UserCodeError, match="has changed"):
        run_gate(write_model("other", ["miss"]))


@pytest.mark.parametrize("kind", ["cached", "keyword", "batched", "GET", "POST"])
def test_single_calls(kind, start_service):
    def get_items(fields):
        return [fields["query_id"], str(fields.get("limit"))]

    models = {
        "cached": functools.cache(lambda limit, query_id: [query_id, limit]),
        "keyword": lambda *, query_id, limit: [query_id, limit],
        "batched": unseat.batched(lambda query_id, limit: [[*query_id, *limit]]),
        "POST": (url := start_service(lambda fields: (200, get_items(fields)))),
        "GET": url + "/?query_id={query_id}&limit={limit}",
    }
    expected = ["q", "None" if kind == "POST" else "10"]  # a POST body is sent unchanged
    result = unseat.shadow(lambda query_id: expected, models[kind], **LOAD)
    assert (result.pools[1].loads[0].errors, result.overlap) == ({}, 1)
