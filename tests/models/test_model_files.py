"""`.toml` models, against a mock search engine."""

import json
import threading
from pathlib import Path

import polars as pl
import pytest

import unseat
from tests.models.search_engines import COMPLETE, MockEngine, build_docs, build_hits
from tests.support.gates import OFFLINE, QUERIES, run_gate, write_policy
from tests.support.replays import cut_window, simulate_query_log
from tests.support.samples import list_estimates, make_labels, write_file
from unseat import InputError, UserCodeError
from unseat.models.config import HttpClientConfig
from unseat.models.kinds.base import ModelContext
from unseat.models.registry import resolve_model_source

MATCH = """body = '{"query": {"match": {"title": "{query}"}}}'"""
SOLR_PARAMS = '[params]\nq = "{query}"'
SUGGEST = """body = '{"suggest": {"s": {"prefix": "{prefix}", "completion": {"field": "f"}}}}'"""
LOAD = {"requests": [{"query": "q"}], "rate": 50, "seconds": 0.1, "warm_up": 0}
SPECIAL_TEXTS = ['a "b', "c:\\", '"}}, "size": 0', "{limit}", "{query}", "x&rows=0#", "é\n\\1"]


@pytest.fixture
def engine():
    with MockEngine() as server:
        threading.Thread(target=server.serve_forever, args=[0.002]).start()
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def _disable_retry_delay(monkeypatch):
    monkeypatch.setattr("unseat.models.service.INITIAL_RETRY_DELAY", 0)


@pytest.fixture
def write_model(engine):
    def write_model_file(content=MATCH, kind="opensearch", path="/i/_search", name="model"):
        write_file(f"{name}.toml", f'engine = "{kind}"\nurl = "{engine.url}{path}"\n{content}')
        return f"{name}.toml"

    return write_model_file


def fetch_lists(path, texts=("a", "b"), retries=0, **options):
    http = HttpClientConfig(retries=retries, concurrency=1, **options)
    context = ModelContext(request_fields=["query", "prefix"], depth=20, http=http)
    model = resolve_model_source(path).open_model("model", context)
    lists = model.predict(pl.DataFrame({"query": texts, "prefix": texts}), lambda count: None)
    items = iter(lists.texts.gather(lists.items))
    return [[next(items) for _ in range(size)] for size in lists.sizes]


def rank(query):
    return ["miss", "hit"]


def run_compare(model, metrics, **options):
    labels = make_labels(6)
    queries = pl.DataFrame({"query_id": list(labels), "query": list(labels)})
    return unseat.compare(rank, model, labels=labels, queries=queries, metrics=metrics, **options)


def test_compare_batches_at_largest_cutoff(engine, write_model):
    result = run_compare(write_model(name="bm25"), ["mrr@5", "recall@50"])
    assert (result.results[0].model, result.results[0].gap) == ("bm25", 1 - 1 / 2)
    assert [(s.path, s.body["size"]) for s in engine.searches] == [("/i/_msearch", 50)] * 6


def test_dropped_self_match_does_not_shorten_list(engine, write_model):
    run_compare(write_model(), "mrr@5", self_matches="drop")
    assert engine.searches[0].body["size"] == 6


def test_metric_without_cutoff_is_refused(engine, write_model):
    with pytest.raises(InputError, match="map reads the whole list"):
        run_compare(write_model(), ["mrr@5", "map"])
    engine.respond = lambda search: ["hit"]
    assert run_compare(write_model(kind="http"), "map").results[0].gap == 1 - 1 / 2


@pytest.mark.parametrize(("size", "expected"), [(3, 20), (100, 100), ("{limit}", 20)])
def test_body_size_never_truncates(engine, write_model, size, expected):
    fetch_lists(write_model(f"body = '{json.dumps({'query': '{query}', 'size': size})}'"))
    assert engine.searches[0].body["size"] == expected


def test_special_characters_stay_text(engine, write_model):
    engine.respond = lambda search: build_hits([search.body["query"]["match"]["title"]])
    assert fetch_lists(write_model(), SPECIAL_TEXTS) == [[text] for text in SPECIAL_TEXTS]


def test_http_templates(engine, write_model):
    engine.respond = lambda search: {"results": [{"id": search.params["q"][0]}]}
    content = """items = "results[].id"\nbody = '{"k": "{limit}", "note": "top {limit} {{x}}"}'"""
    model = write_model(content, "http", "/{query}?q={query}")
    assert fetch_lists(model, SPECIAL_TEXTS) == [[text] for text in SPECIAL_TEXTS]
    assert engine.searches[0].path == "/a%20%22b"
    assert engine.searches[0].body == {"k": 20, "note": "top 20 {{x}}"}


@pytest.mark.parametrize(
    ("name", "path"), [("preference", "/i/_msearch"), ("search_pipeline", "/i/_search")]
)
def test_url_parameters_stay_in_effect(engine, write_model, name, path):
    fetch_lists(write_model(path=f"/i/_search?{name}=x"))
    assert [(s.path, s.params[name]) for s in engine.searches] == [(path, ["x"])] * 2
    assert "hits.hits._id" in engine.searches[0].params["filter_path"][0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"timed_out": True}, "timed_out"),
        ({"_shards": {"total": 2, "successful": 1, "failed": 1}}, "failed shards"),
        ({"_shards": {"total": 2, "successful": 1, "failed": 0}}, "failed shards"),
        ({"_shards": {"total": 0, "successful": 0, "failed": 0}}, "no shards"),
        ({"_shards": None}, "without timed_out and _shards"),
        ({"_clusters": {"total": 2, "skipped": 1}}, "failed clusters"),
        ({"error": {"reason": "queue is full"}, "status": 429}, "queue is full"),
        ({"hits": {}}, "hits.hits is missing"),
        ({"hits": {"hits": [{"_id": "a"}, {"_score": 1}]}}, "lacks an item"),
    ],
)
def test_incomplete_reply_is_a_fault(engine, write_model, change, message):
    engine.respond = lambda s: build_hits(["hit"]) | (change if '"b"' in json.dumps(s.body) else {})
    with pytest.raises(UserCodeError, match=f"asked prefix='b'.*{message}"):
        fetch_lists(write_model(kind="elasticsearch"))


def test_terminated_early_is_a_fault_only_with_terminate_after(engine, write_model):
    engine.respond = lambda search: build_hits(["hit"]) | {"terminated_early": True}
    assert fetch_lists(write_model()) == [["hit"]] * 2
    with pytest.raises(UserCodeError, match="terminated_early"):
        fetch_lists(write_model(path="/i/_search?terminate_after=5"))


def test_partial_reply_is_retried(engine, write_model):
    replies = iter([build_hits([]) | {"timed_out": True}, build_hits(["hit"])])
    engine.respond = lambda search: next(replies)
    assert fetch_lists(write_model(), ["a"], retries=1) == [["hit"]]


def test_failed_batch_is_resent_as_single_searches(engine, write_model):
    engine.respond = lambda search: (
        build_hits([search.body["query"]["match"]["title"]])
        | {"timed_out": search.path.endswith("_msearch")}
    )
    texts = list(map(str, range(52)))
    assert fetch_lists(write_model(), texts) == [[text] for text in texts]


@pytest.mark.slow
def test_batching_stops_after_a_timeout(engine, write_model):
    is_finished = threading.Event()

    def block_batches(search):
        if search.path.endswith("_msearch"):
            is_finished.wait(30)
        return build_hits(["hit"])

    engine.respond = block_batches
    lists = fetch_lists(write_model(), ["a"] * 52, timeout_ms=1_000)
    paths = [search.path for search in engine.searches]
    is_finished.set()
    assert lists == [["hit"]] * 52
    assert paths == ["/i/_msearch", *["/i/_search"] * 52]


def test_no_results_for_any_query_is_refused(engine, write_model):
    engine.respond = lambda search: build_hits([])
    with pytest.raises(InputError, match="no results for any of 6 queries"):
        run_compare(write_model(), "mrr@5")


def test_filtered_reply_without_hits_is_empty(engine, write_model):
    engine.respond = lambda search: COMPLETE | {"hits": {"max_score": None}}
    assert fetch_lists(write_model()) == [[], []]
    engine.respond = lambda search: COMPLETE | {"suggest": {"s": [{"text": "a"}]}}
    assert fetch_lists(write_model(SUGGEST)) == [[], []]
    engine.respond = lambda search: COMPLETE
    with pytest.raises(UserCodeError, match=r"suggest\.s is missing"):
        fetch_lists(write_model(SUGGEST))


def test_items_path_must_match_every_hit(engine, write_model):
    hits = [{"_source": {"sku": "x"}}]
    engine.respond = lambda search: COMPLETE | {"hits": {"hits": hits}}
    model = write_model(f'{MATCH}\nitems = "hits.hits[]._source.sku"')
    assert fetch_lists(model) == [["x"]] * 2
    assert "filter_path" not in engine.searches[0].params
    hits.insert(0, {"_source": {}})
    with pytest.raises(UserCodeError, match="lacks an item"):
        fetch_lists(model)


def test_solr_parameters(engine, write_model):
    engine.respond = lambda search: build_docs(search.params["q"])
    content = f'{SOLR_PARAMS}\nmm.autoRelax = true\nrows = 3\nfq = ["a", "b"]\nomitHeader = true'
    lists = fetch_lists(write_model(content, "solr"), [*SPECIAL_TEXTS, "{!func}x ${rows}"])
    assert lists == [[text] for text in [*SPECIAL_TEXTS, "{ !func}x $ {rows}"]]
    expected = {"mm.autoRelax": ["true"], "rows": ["20"], "fq": ["a", "b"], "omitHeader": ["false"]}
    assert engine.searches[0].params.items() >= expected.items()


def test_solr_json_body_and_local_params(engine, write_model):
    engine.respond = lambda search: build_docs(["hit"])
    body = """body = '{"query": "{!edismax rows={limit}}{query}", "limit": 3}'"""
    assert fetch_lists(write_model(body, "solr"), ["a"]) == [["hit"]]
    assert engine.searches[0].body == {"query": "{!edismax rows=20}a", "limit": 20}


def test_solr_suggester(engine, write_model):
    suggest = {"titles": {"a": {"numFound": 1, "suggestions": [{"term": "ab", "weight": 1}]}}}
    engine.respond = lambda search: {"responseHeader": {"status": 0}, "suggest": suggest}
    assert fetch_lists(write_model('[params]\n"suggest.q" = "{prefix}"', "solr"), ["a"]) == [["ab"]]
    assert engine.searches[0].params["suggest.count"] == ["20"]


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (build_docs(["hit"], partialResults=True), "partialResults"),
        (build_docs([], partialResults="omitted"), "partialResults"),
        (build_docs([], status=500), "error status"),
        ({"response": {"docs": []}}, "without responseHeader"),
        ({"responseHeader": {"status": 0}, "grouped": {}}, "response.docs is missing"),
    ],
)
def test_incomplete_solr_reply_is_a_fault(engine, write_model, reply, message):
    engine.respond = lambda search: reply
    with pytest.raises(UserCodeError, match=message):
        fetch_lists(write_model(SOLR_PARAMS, "solr"))


@pytest.mark.slow
def test_completion_suggester_in_replay(engine, write_model):
    cut_window(log := simulate_query_log(sessions=30))
    items = log["query"].unique().sort().head(5).to_list()
    suggest = {"s": [{"text": "", "options": [{"text": item} for item in items]}]}
    engine.respond = lambda search: COMPLETE | {"suggest": suggest}
    actual, expected = (
        list_estimates(unseat.replay("popular", model, window="w"))
        for model in (write_model(SUGGEST), lambda prefix: items)
    )
    assert actual == expected
    assert engine.searches[0].body["suggest"]["s"]["completion"]["size"] >= 10


@pytest.mark.parametrize(
    ("timed_out", "errors"), [(False, {}), (True, {"partial reply (timed_out)": 5})]
)
def test_shadow_counts_partial_replies(engine, write_model, timed_out, errors):
    engine.respond = lambda search: build_hits(["hit"]) | {"timed_out": timed_out}
    assert unseat.shadow(rank, write_model(), **LOAD).pools[1].loads[0].errors == errors
    expected_body = {"query": {"match": {"title": "q"}}, "size": 10}
    assert engine.searches[0][:3] == ("/i/_search", {}, expected_body)


@pytest.mark.slow
def test_gate_verifies_body_file_and_stores_no_secret(engine, write_model, monkeypatch):
    monkeypatch.setenv("ENGINE_LOGIN", secret := "ApiKey c2VjcmV0LXZhbHVl")
    engine.respond = lambda search: build_hits(search.body["items"])
    write_policy({"offline": OFFLINE | {"metric": "ndcg@10"}})
    unseat.window.cut("main", labels=make_labels(QUERIES), life="520w", reason="test")
    for name, items in {"old": ["hit"], "worse": ["miss", "hit"]}.items():
        write_file(f"{name}.json", json.dumps({"query": "{query_id}", "items": items}))
        content = f'body_file = "{name}.json"\nheader_env = {{ Authorization = "ENGINE_LOGIN" }}'
        write_model(content, name=name)
    unseat.promote("old.toml", untrained=True, reason="first")
    assert run_gate("worse.toml").outcome == "rejected"
    assert {search.authorization for search in engine.searches} == {secret}
    files = (path for path in Path().rglob("*") if path.is_file())
    assert not any(secret.split()[1].encode() in path.read_bytes() for path in files)
    write_file("old.json", '{"query": "{query_id}", "items": []}')
    with pytest.raises(UserCodeError, match="has changed"):
        run_gate(write_model("""body = '{"query": "{query_id}", "items": []}'"""))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"kind": "vespa"}, "engine is 'vespa'"),
        ({"content": ""}, "no placeholder"),
        ({"content": MATCH.replace("{query}", "{{query}}")}, "no placeholder"),
        ({"content": MATCH.replace("{query}", "{qeury}")}, "has {qeury}"),
        ({"content": MATCH.replace("title", "{query}")}, "placeholder in a key"),
        ({"content": MATCH.replace('"{query}"', "{query}")}, "body is not JSON"),
        ({"content": "body = '[]'"}, "not a JSON object"),
        ({"content": MATCH.replace("body", "bdy")}, "bdy is not a known key"),
        ({"content": f"{MATCH}\nbody_file = 'x'"}, "both body and body_file"),
        ({"content": "body_file = 'x.json'"}, "x.json cannot be read"),
        ({"content": f"{MATCH}\nitems = 'a['"}, "not JMESPath"),
        ({"content": f"{MATCH}\nheader_env = 'hunter22'"}, "header_env must map"),
        ({"content": f"{MATCH}\nheader_env = {{ A = 'hunter22' }}"}, "empty or not set"),
        ({"content": SOLR_PARAMS}, "has no body"),
        ({"content": SUGGEST.replace("completion", "term")}, "one completion suggester"),
        ({"path": "/i"}, "must end in /_search"),
        ({"path": "/i/_search?size=3"}, "unseat sets size"),
        ({"path": "/i/_search#hits"}, "url contains #"),
        ({"path": "/i/_search?api_key=hunter22"}, "URL with a secret"),
        ({"kind": "solr", "content": "[params]\nq = \"{!dismax v='{query}'}\""}, "inside {!"),
    ],
)
def test_invalid_file(engine, write_model, arguments, message):
    with pytest.raises(InputError, match=message) as error:
        fetch_lists(write_model(**arguments))
    assert "hunter22" not in str(error.value)
    assert not engine.searches


def test_url_credentials_are_refused(engine):
    url = engine.url.replace("//", "//admin:hunter22@")
    write_file("model.toml", f'engine = "opensearch"\nurl = "{url}/i/_search"\n{MATCH}')
    with pytest.raises(InputError, match="URL with a secret") as error:
        fetch_lists("model.toml")
    assert "hunter22" not in str(error.value)


@pytest.mark.parametrize(
    ("kind", "template", "name"),
    [
        ("opensearch", """body = '{"query": "{query}", "from": OFFSET}'""", "from"),
        ("opensearch", f"{MATCH}\n[params]\nfrom = OFFSET", "from"),
        ("solr", f"{SOLR_PARAMS}\nstart = OFFSET", "start"),
        ("solr", """body = '{"query": "{query}", "offset": OFFSET}'""", "offset"),
        ("solr", """body = '{"query": "{query}", "params": {"start": OFFSET}}'""", "start"),
    ],
)
def test_fixed_offset_is_refused(engine, write_model, kind, template, name):
    engine.respond = lambda search: build_hits(["hit"]) | build_docs(["hit"])
    assert fetch_lists(write_model(template.replace("OFFSET", "0"), kind)) == [["hit"]] * 2
    with pytest.raises(InputError, match=f"{name} skips the top results"):
        fetch_lists(write_model(template.replace("OFFSET", "10"), kind))


def test_shadow_takes_offset_from_requests(engine, write_model):
    model = write_model(f'{MATCH}\n[params]\nfrom = "{{offset}}"')
    unseat.shadow(rank, model, **LOAD | {"requests": [{"query": "q", "offset": 10}]})
    assert {search.params["from"][0] for search in engine.searches} == {"10"}


def test_repeated_id_is_refused(engine, write_model):
    engine.respond = lambda search: build_hits(["hit", "other"])
    assert run_compare(write_model(), "mrr@5").results[0].challenger == 1
    engine.respond = lambda search: build_hits(["hit", "other", "other"])
    with pytest.raises(InputError, match="model returned the item 'other' twice for query"):
        run_compare(write_model(), "mrr@5")
