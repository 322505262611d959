"""`convert ubi` on simulated records and the public sample, and the commands that read it."""

import gzip
import json
import zipfile

import polars as pl
import pytest

import unseat
from unseat.cli.application import run
from unseat.conversion import documents

TIME = "2026-03-01T10:00:00.000+0000"


def make_query(request="r", hits=("a", "b"), **fields):
    record = {"query_id": request, "client_id": "c", "user_query": "tv", "timestamp": TIME}
    return record | {"query_response_hit_ids": hits} | fields


def make_event(action="click", item="b", ordinal=None, request="r", **fields):
    attributes = {"object": {"object_id": item}, "position": {"ordinal": ordinal}}
    record = {"action_name": action, "query_id": request, "client_id": "c", "user_id": ""}
    return record | {"timestamp": 1772359201000, "event_attributes": attributes} | fields


def format_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def convert_records(directory, records, **options):
    (directory / "ubi.json").write_text(format_lines(records))
    conversion = unseat.convert_ubi(directory / "ubi.json", out=directory, **options)
    return conversion, pl.read_parquet(directory / "clicks.parquet")


@pytest.mark.parametrize("layout", ["bulk", "hits", "response", "indented", "array"])
def test_export_formats(tmp_path, layout):
    records = [make_query(hits=[7, "b"]), make_event(item=7, ordinal=9)]
    hits = [{"_source": record} for record in records]
    text = {
        "bulk": format_lines(line for record in records for line in ({"index": {}}, record)),
        "hits": format_lines(hits),
        "response": json.dumps({"hits": {"hits": hits}}),
        "indented": json.dumps({"hits": {"hits": hits}}, indent=2),
        "array": json.dumps(records),
    }[layout]
    (tmp_path / "ubi.json.gz").write_bytes(gzip.compress(text.encode()))
    unseat.convert_ubi(tmp_path / "ubi.json.gz", out=tmp_path / "out")
    rows = pl.read_parquet(tmp_path / "out/clicks.parquet").rows()
    assert rows == [("r", "c", "tv", "7", 1, 1), ("r", "c", "tv", "b", 2, 0)]


@pytest.mark.parametrize(
    ("ordinals", "first_position", "expected"),
    [((0, 1), None, [1, 2]), ((1, 2), None, []), ((1, 2), 1, [1, 2]), ((0, 0), None, [])],
)
def test_positions_without_hits(tmp_path, ordinals, first_position, expected):
    events = [make_event("impression", *pair) for pair in zip("ab", ordinals, strict=True)]
    records = [make_query(hits=[]), *events]
    _, clicks = convert_records(tmp_path, records, first_position=first_position)
    assert clicks["position"].to_list() == expected


def test_page_offset_and_drop_causes(tmp_path):
    queries = [make_query(hits=[]), make_query(query='{"from": 10}'), make_query(timestamp="x")]
    queries += [make_query("reused"), make_query("reused", hits=["z"])]
    events = [make_event(), make_event(), make_event(item="z"), make_event(request="absent")]
    conversion, clicks = convert_records(tmp_path, [*queries, *events, {"title": "other"}])
    assert "reused_query_id" in conversion.to_markdown().replace("\\", "")
    assert clicks.select("position", "click").rows() == [(11, 0), (12, 1)]
    assert {stage: counts.dropped for stage, counts in conversion.counts.items()} == {
        "records": {"not_ubi": 1},
        "queries": {"no_timestamp": 1, "duplicate": 1},
        "events": {"duplicate": 1},
        "requests": {"reused_query_id": 2},
        "clicks": {"unknown_request": 1, "item_not_shown": 1},
    }


def test_user_resolution(tmp_path):
    queries = [make_query(client, ["a"], client_id=client, user_id="") for client in "cdeu"]
    _, clicks = convert_records(tmp_path, [*queries, make_event(request="c", user_id="u")])
    assert clicks["user_id"].to_list() == ["u", "d", "e", "client:u"]


def test_event_inherits_user_and_object_fields_are_read(tmp_path):
    query = make_query(query={"from": 5}, query_attributes={"device": {"os": "x"}})
    _, clicks = convert_records(tmp_path, [query, make_event(client_id=None)])
    assert clicks["position"].to_list() == [6, 7]
    assert pl.read_parquet(tmp_path / "events.parquet")["user_id"].to_list() == ["c", "c"]


@pytest.mark.parametrize("line", ['{"query_id": ', json.dumps({"user_query": "x" * 2_000})])
def test_invalid_line_writes_nothing(tmp_path, monkeypatch, line):
    monkeypatch.setattr(documents, "BLOCK_BYTES", 300)
    monkeypatch.setattr(documents, "MAX_JSON_BYTES", 1_000)
    (tmp_path / "ubi.json").write_text(format_lines([make_query()]) + line)
    with pytest.raises(unseat.InputError, match="line 2"):
        unseat.convert_ubi(tmp_path / "ubi.json", out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_input_is_not_replaced(tmp_path):
    (source := tmp_path / "events.parquet").write_text(text := format_lines([make_query()]))
    with pytest.raises(unseat.InputError, match="input"):
        unseat.convert_ubi(source, out=tmp_path)
    assert source.read_text() == text


@pytest.mark.slow
def test_output_feeds_compare_window_and_split(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    records = []
    for index in range(200):
        attributes = {"ranker": "new" if index % 2 else "control", "device": "web"}
        ids = {"request": f"r{index}", "client_id": f"c{index % 100}"}
        records.append(make_query(**ids, user_query=f"q {index % 4}", query_attributes=attributes))
        if index % 2:
            records.append(make_event(**ids))
    convert_records(tmp_path, records, attributes="arm=ranker")
    texts, calls = [f"q {index}" for index in range(4)], []

    def rank_items(query):
        calls.append(query)
        return ["b", "a"]

    champion = pl.DataFrame({"query": texts, "items": [["a", "b"]] * 4})
    comparison = unseat.compare(champion, rank_items, labels="clicks.parquet", position_bias=1)
    result = comparison.results[0]
    # Half of the requests have a click at position 2, whose weight at rank 1 is 2.
    assert (result.champion, result.challenger, result.units) == (0.5, 1, 100)
    assert sorted(calls) == texts
    result = unseat.split("events.parquet", metrics="click/request", slices="device").results[0]
    assert (result.champion, result.challenger) == (0, 1)
    arguments = "window cut w --log searches.parquet --from 2026-03-01 --to 2026-03-02 --reason x"
    assert run(arguments.split()) == 0


@pytest.mark.slow
def test_public_sample(tmp_path, public_data_directory, capsys):
    source = public_data_directory / "opensearch-ubi/ubi_queries_events.ndjson.gz"
    assert run(["convert", "ubi", str(source), "--out", str(tmp_path), "--json"]) == 0
    counts = json.loads(capsys.readouterr().out)["counts"]
    assert (counts["queries"]["read"], counts["events"]["read"]) == (473, 3_448)
    assert all(c["read"] == c["kept"] + sum(c["dropped"].values()) for c in counts.values())
    clicks = pl.read_parquet(tmp_path / "clicks.parquet")
    assert clicks["click"].sum() == counts["clicks"]["kept"]
    assert set(clicks.group_by("request_id").agg(pl.min("position"))["position"]) == {1}


def test_zipped_utf16_export_with_at_timestamp(tmp_path):
    query = make_query(timestamp=None) | {"@timestamp": TIME}
    with zipfile.ZipFile(tmp_path / "ubi.zip", "w") as archive:
        archive.writestr("ubi.json", format_lines([query, make_event()]).encode("utf-16"))
    unseat.convert_ubi(tmp_path / "ubi.zip", out=tmp_path)
    assert pl.read_parquet(tmp_path / "clicks.parquet")["click"].to_list() == [0, 1]


@pytest.mark.parametrize(
    ("total", "is_partial"), [(2, False), ({"value": 2}, False), (3, True), ({"value": 3}, True)]
)
def test_partial_search_response_warns(tmp_path, caplog, total, is_partial):
    records = make_query(), make_event()
    pages = [{"hits": {"total": total, "hits": [{"_source": record}]}} for record in records]
    convert_records(tmp_path, pages)
    assert ("2 of its search's 3 hits" in caplog.text) == is_partial
