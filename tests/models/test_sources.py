"""Each kind of model source gives the same result, and a failing model raises an error."""

import asyncio
import functools
import json
import time

import polars as pl
import pytest

import unseat
from tests.support.errors import raises_input_error
from tests.support.replays import cut_window, make_query_log, simulate_query_log
from tests.support.samples import (
    list_estimates,
    select_labels,
    select_run,
    simulate_scored_table,
    write_file,
)
from unseat import InputError, UserCodeError

LOG = simulate_query_log(sessions=120).vstack(
    make_query_log(("odd", 5, "a&b=/..#?%+"), ("odd0", 0, "a&b=/..#?%+"))
    .with_columns(device=pl.lit("web"))
    .select("session_id", "device", "timestamp", "query")
)
QUERIES = sorted(set(LOG["query"]))
LISTS = {
    q[:n]: [o for o in QUERIES if o.startswith(q[:n])][:5]
    for q in QUERIES
    for n in range(1, len(q) + 1)
}


def suggest(prefix):
    return LISTS[prefix]


def run_replay(model, **options):
    return list_estimates(unseat.replay("popular", model, window="w", **options))


@pytest.fixture(autouse=True)
def _cut_window(_use_temporary_directory, monkeypatch):
    monkeypatch.setattr("unseat.models.service.INITIAL_RETRY_DELAY", 0.001)
    cut_window(LOG)


def test_function_called_once_per_prefix_with_limit():
    requests = []

    def record_request(limit, prefix, unrelated=None):
        requests.append((prefix, limit))
        yield from LISTS[prefix]

    assert run_replay(record_request) == run_replay(suggest)
    assert len(requests) == len(set(requests))
    assert {limit for _, limit in requests} == {30}


def test_cached_function():
    assert run_replay(functools.cache(suggest)) == run_replay(suggest)


def test_batched_function():
    assert run_replay(
        unseat.batched(lambda prefix: [LISTS[text] for text in prefix])
    ) == run_replay(suggest)
    with pytest.raises(UserCodeError, match="returned 1 lists for"):
        run_replay(unseat.batched(lambda prefix: [[]]))


def test_reference_names_distinct_and_stdout_redirected(cli):
    for name in ("old.py", "new.py"):
        write_file(
            name, "print('loading')\ndef suggest(prefix):\n    print(prefix)\n    return ['a']\n"
        )
    cutoff_options = ["--trained-through", "old.py:suggest=2026-03-01"]
    record = cli(
        "replay", "old.py:suggest", "new.py:suggest", "--window", "w", *cutoff_options, "--json"
    ).json
    assert [(m["model"], bool(m["trained_through"])) for m in record["models"]] == [
        ("old.py:suggest", True),
        ("new.py:suggest", False),
    ]


def test_suggestion_file_layouts():
    lists = pl.DataFrame({"prefix": list(LISTS), "items": list(LISTS.values())})
    rows = lists.explode("items").with_row_index("rank").rename({"items": "suggestion"}).reverse()
    lists.write_ndjson("lists.jsonl")
    rows.write_csv("rows.csv")
    write_file("nested.json", json.dumps(LISTS))
    for model in ("lists.jsonl", "rows.csv", "nested.json", LISTS):
        assert run_replay(model) == run_replay(suggest)
    with raises_input_error("no prefix that is requested"):
        run_replay({"zzz": ["a"]})
    with raises_input_error("second list"):
        run_replay(pl.concat([lists, lists]))


def test_get_service_bounded_concurrency(start_service):
    requests, active, active_counts = [], [], []

    def handle_request(fields):
        active.append(requests.append(fields["q"]))
        time.sleep(0.002)
        active_counts.append(len(active))
        active.pop()
        return 200 if fields["key"] == "k" else 401, {
            "hits": [{"text": s} for s in LISTS[fields["q"]]]
        }

    url = start_service(handle_request) + "/s?q={prefix}&token=secret#hits[].text"
    record = unseat.replay("popular", url, window="w", concurrency=3, headers={"X-Key": "k"})
    assert list_estimates(record) == run_replay(suggest)
    assert len(requests) == len(set(requests))
    assert max(active_counts) <= 3
    assert "secret" not in json.dumps(record.to_dict())


def test_post_service_retried_inside_running_loop(start_service):
    received = []

    def fail_first_attempt(fields):
        received.append(fields)
        return (200, LISTS[fields["prefix"]]) if received.count(fields) > 1 else (503, [])

    async def replay_in_loop():
        return run_replay(start_service(fail_first_attempt), context="device", prefixes=1)

    assert asyncio.run(replay_in_loop()) == run_replay(suggest, prefixes=1)
    assert received[0].keys() == {"prefix", "timestamp", "limit", "device", "key"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("handle_request", "url_suffix", "message"),
    [
        (lambda _: (500, []), "", "HTTP 500 ('[]'), after 3 attempts"),
        (lambda _: (404, b""), "", "HTTP 404."),
        (lambda _: (302, b""), "", "HTTP 302."),
        (lambda _: (200, b"<html>"), "", "not JSON"),
        (lambda _: (200, {"hits": []}), "", "no list of items"),
        (lambda _: (200, {"hits": [{"id": "a"}]}), "#hits[].text", "no list of items"),
        (lambda _: (200, [{"id": "a"}]), "", "An item is text"),
        (lambda _: (200, b" " * 2000), "", "which is the limit"),
        (lambda _: (time.sleep(0.5), (200, []))[1], "", "no reply in 300 ms"),
    ],
)
def test_service_failure_exit_code(
    cli, start_service, monkeypatch, handle_request, url_suffix, message
):
    monkeypatch.setattr("unseat.models.http.MAX_REPLY_BYTES", 1000)
    timeout_ms = 300 if "no reply" in message else 10_000
    url = start_service(handle_request) + "/?q={prefix}&token=secret" + url_suffix
    output = cli("replay", "popular", url, "--window", "w", "--timeout-ms", timeout_ms)
    assert (output.code, output.out) == (4, "")
    assert message in output.err
    assert "secret" not in output.err
    assert unseat.window.show("w").judgements == ()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "error", "message"),
    [
        (lambda prefix: {}[prefix], UserCodeError, "asked prefix=.*KeyError"),
        (lambda prefix: next(iter([])), UserCodeError, "asked prefix=.*StopIteration"),
        (lambda prefix: None, UserCodeError, "not a list"),
        (lambda prefix: prefix, UserCodeError, "not a list"),
        (lambda prefix: {prefix}, UserCodeError, "not a list"),
        (lambda prefix: [(prefix, 0.5)], UserCodeError, "An item is text"),
        (lambda prefix: [None], UserCodeError, "An item is text"),
        (lambda prefix: iter(lambda: "a", None), UserCodeError, "which is the limit"),
        (lambda history: None, UserCodeError, "Return a function"),
        (lambda prefix, query: [query], InputError, "requires 'query'"),
        ("http://{prefix}/", InputError, "fixed host"),
        ("http://127.0.0.1/?q={query}", InputError, "has only prefix"),
        ("poplar", InputError, "names no file"),
    ],
)
def test_invalid_model(model, error, message):
    with pytest.raises(error, match=message):
        run_replay(model)


ROWS = simulate_scored_table().with_columns(query=pl.col("query_id") + " words")
RANKINGS = dict(
    ROWS.sort("new", "item_id", descending=True).group_by("query_id").agg("item_id").iter_rows()
)


@pytest.mark.slow
def test_compare_function_and_service_rankers(start_service):
    expected = list_estimates(unseat.compare("old", "new", data=ROWS))
    models = [
        lambda query_id: RANKINGS[query_id],
        lambda query: RANKINGS[query.split()[0]],
        start_service(lambda fields: (200, RANKINGS[fields["query_id"]])),
    ]
    for model in models:
        assert (
            list_estimates(
                unseat.compare(select_run(ROWS, "old"), model, labels=ROWS.drop("old", "new"))
            )
            == expected
        )
        assert list_estimates(unseat.compare("old", model, data=ROWS)) == expected


def test_reranker_candidates_hash_ordered_without_labels():
    received = {}

    def rerank(query_id, candidates):
        received.setdefault(query_id, []).append(candidates)
        return [c["item_id"] for c in sorted(candidates, key=lambda c: (c["new"], c["item_id"]))][
            ::-1
        ]

    rows = ROWS.with_columns(position=1)
    rows.reverse().write_csv("rows.csv")
    for data in (rows, "rows.csv"):
        assert list_estimates(unseat.compare("old", rerank, data=data)) == list_estimates(
            unseat.compare("old", "new", data=ROWS)
        )
    assert all(first == second for first, second in received.values())
    assert received["q0"][0][0].keys() == {"item_id", "new"}
    with raises_input_error("requires 'candidates'"):
        unseat.compare(select_run(ROWS, "old"), rerank, labels=select_labels(ROWS))
