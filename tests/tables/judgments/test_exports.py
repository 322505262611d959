"""Judgment tools' exports as labels. The fixtures are simulated."""

import gzip
import json
from math import log2

import polars as pl
import pytest

import unseat
from tests.support.errors import raises_input_error
from tests.support.samples import write_file
from unseat.datasets.holdout import read_holdout
from unseat.datasets.lists import read_label_chunks
from unseat.execution.embedded import EmbeddedEngine
from unseat.tables import cells
from unseat.tables.opening import open_table
from unseat.tables.table import Field

QUERY = 'red "lamp", {2}'
CSV_QUERY = '"red ""lamp"", {2}"'
SWAP_GAP = 1 - 1 / log2(3)  # nDCG's gain when the only relevant item moves from rank 2 to 1


def open_labels(source):
    return open_table(source, "labels", "labels", {}, EmbeddedEngine())


def read_labels(source):
    table = open_labels(source)
    holdout = read_holdout(read_label_chunks(table, {}), table, {})
    queries = holdout.query_attributes["query_id"].to_numpy().repeat(holdout.sizes)
    return dict(zip(zip(queries, holdout.item, strict=True), holdout.label, strict=True))


def write_export(content):
    if isinstance(content, str):
        return write_file("export.txt", content)
    return write_file("export.json", json.dumps(content))


def build_workbench_list(ratings, queries=(QUERY,), **keys):
    records = [{"docId": item, "rating": rating} for item, rating in ratings]
    return {"judgmentRatings": [{"query": q, "ratings": records} for q in queries], **keys}


def build_rre_query(documents, **placeholders):
    return {"placeholders": placeholders or {"$query": QUERY}, "relevant_documents": documents}


def build_case(*ratings):
    records = [dict(zip(("doc_id", "rating", "user_email"), r, strict=False)) for r in ratings]
    return {"queries": [{"query_text": "unrated"}, {"query_text": QUERY, "ratings": records}]}


WORKBENCH = build_workbench_list([("007", "1.500"), ("b", 0), ("c", None)])
BOOK_JUDGMENTS = {
    "007": [{"rating": 1}, {"rating": 2}, {"rating": 0, "unrateable": True}],
    "b": [{"rating": 0}],
    "c": [{"rating": 0, "judge_later": True}, {"rating": None}],
    "d": [],
}
RRE_GROUP = {
    "queries": [{"placeholders": {"$text": QUERY}}],
    "relevant_documents": {"007": {"gain": 1.5}, "b": {"rating": 0}},
}
EXPORTS = {
    "workbench": WORKBENCH,
    "workbench response": {"hits": {"hits": [{"_source": {**WORKBENCH, "status": "COMPLETED"}}]}},
    "book": {
        "query_doc_pairs": [
            {"query_text": QUERY, "doc_id": item, "judgements": judgments}
            for item, judgments in BOOK_JUDGMENTS.items()
        ]
    },
    "case": build_case(("007", 1, "x"), ("007", 2, "y"), ("007", 2, "y"), ("b", 0), ("c", None)),
    "ratings": {"queries": [{"query": QUERY, "ratings": {"007": 1.5, "b": 0, "c": None}}]},
    "rre": {"topics": [{"query_groups": [RRE_GROUP]}]},
    "flat rre": {"queries": [build_rre_query({"1.5": ["007"], "0": ["b"], "": ["c"]})]},
    "basic csv": f"query,docid,rating\nx,,\n{CSV_QUERY},007,1.5\n{CSV_QUERY},b,0\n{CSV_QUERY},c,",
    "detailed csv": "Team Name,Case Name,Case ID,Query Text,Doc ID,Title,Rating,label\n"
    + "".join(f"t,c,1,{CSV_QUERY},{row},sale\n" for row in ("007,A,1.5", "b,B,0", "c,C,")),
    "book csv": "query,docid,Ann Lee,Ann Lee,anonymous\n"
    + "".join(f"{CSV_QUERY},{row}\n" for row in ("007,0,3,1|2", "b,,0,", "c,,,")),
    "rater column": "query,item_id,label,judge,unrateable\n"
    + "".join(
        f"{CSV_QUERY},{row}\n"
        for row in ("007,1,x,", "b,0,x,false", "007,2,y,", "007,2,y,", "c,,x,", "d,0,x,true")
    ),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_export_averages_raters_and_skips_unrated_pairs(name):
    path = write_export(EXPORTS[name])
    assert read_labels(path) == {(QUERY, "007"): 1.5, (QUERY, "b"): 0}
    chunks = read_label_chunks(open_labels(path), {"query": Field("query", cells.parse_ids)})
    assert set(pl.concat(chunks)["query"]) == {QUERY}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (build_workbench_list([("a", 1), ("a", 2)]), "labelled both"),
        (build_workbench_list([("a", "good")]), "'good'"),
        (build_workbench_list([("a", "NaN")]), "'NaN'"),
        (build_workbench_list([("a", None)]), "no rated pair"),
        ({**WORKBENCH, "status": "PROCESSING"}, "PROCESSING"),
        ({"hits": {"hits": [{"_source": WORKBENCH}] * 2}}, "2 judgment lists"),
        ({"judgmentRatings": [{"query": "q"}]}, "no key 'ratings'"),
        ({"judgmentRatings": [{"query": "q", "ratings": 3}]}, "wrong JSON type"),
        (build_case(("a", 1), ("a", 2)), "two ratings"),
        ({"queries": [build_rre_query({"a": {}})]}, "no key 'gain'"),
        ({"queries": [build_rre_query({}, a="x", b="y")]}, "placeholders"),
        (
            {"queries": [build_rre_query({}, **{"$query": "q", "$lang": x}) for x in "ab"]},
            "two different sets",
        ),
        ("query,docid,rating\nq,a,1\nq,a,2\n", "labelled both"),
        ("query,docid,rating,rater\nq,a,1,x\nq,a,2,x\n", "labelled both"),
        ("query,docid,rating,judge_later\nq,a,1,maybe\n", "'maybe'"),
        ("query,docid,rating\nq,a,\n", "no rated pair"),
        ("query,docid,rating\nq,,1\n", "no item id"),
        ("query,docid,label\nq,a,\n", "is empty"),
        ("query,docid,Ann Lee,Row Number\nq,a,1,9\n", "no column 'label'"),
        ("query,docid,bm25,is_new\nq,a,1,0\n", "no column 'label'"),
        ("query,docid,Price\n" + "".join(f"q,d{i},{i}\n" for i in range(30)), "no column 'label'"),
        ("query_id,product_id,esci_label\n1,a,E\n1,b,X\n", "'X'"),
        ("1 qid:1 1:0.5\n", "no item id"),
        ("# header\n1 qid:1 # a\n1 1:0.5 # b\n", "line 3"),
        ("# header\n1 qid:1 # a\n1 qid:1\n", "line 3"),
        ("# qid:1: a\n# qid:1: b\n1 qid:1 # a\n", "two texts"),
    ],
)
def test_invalid_export_is_rejected(content, message):
    with raises_input_error(message):
        read_labels(write_export(content))


def test_query_named_like_an_export_key_is_a_query():
    assert read_labels(write_export({"queries": ["a"]})) == {("queries", "a"): 1}


def test_esci_letters_have_the_published_gains():
    letters = ["E", "S", "complement", "I"]
    rows = pl.DataFrame({"query_id": 1, "product_id": list("abcd"), "esci_label": letters})
    assert list(read_labels(rows).values()) == [1, 0.1, 0.01, 0]


@pytest.mark.parametrize(
    ("content", "expected_query"),
    [
        ("2 qid:7 1:0.5 # a\r\n\r\n0 qid:7 1:0.1 #b\r\n", None),
        ("2 qid:7 #docid = a inc = 1\n0 qid:7 #docid = b inc = 1\n-1 qid:7 #docid = c\n", None),
        ("2\tqid:7\t# a\tc# book\n0\tqid:7\t# b\tc# book\n", "c# book"),
        ("2 qid:7 # a Rambo\n0 qid:7 # b Bambi\n", None),
        ("# grade\tqid\tdocId\n# qid:7: war*1\n2 qid:7 # a Rambo\n0 qid:7 # b Bambi\n", "war"),
    ],
)
def test_svmlight_items_and_query_text(content, expected_query):
    path = write_export(content)
    assert read_labels(path) == {("7", "a"): 2, ("7", "b"): 0}
    rows = pl.concat(open_labels(path).parts[0].read_all_columns()).drop_nulls("query_id")
    assert set(rows.get_column("query", default=[None])) == {expected_query}


def test_rre_query_variants_share_a_group_id():
    variants = [{"placeholders": {"$query": query}} for query in ("tv", "television")]
    path = write_export({"query_groups": [{**RRE_GROUP, "queries": variants}, RRE_GROUP]})
    rows = pl.concat(open_labels(path).parts[0].read_all_columns())
    groups = dict(rows.select("query", "query_group_id").iter_rows())
    assert groups["tv"] == groups["television"] != groups[QUERY]


@pytest.mark.parametrize("source", ["labels", pytest.param("window", marks=pytest.mark.slow)])
@pytest.mark.parametrize("is_csv", [False, True])
def test_function_model_receives_the_query_text(source, is_csv, cli):
    queries = [f"{QUERY} {index}" for index in range(12)]
    path = write_export(build_workbench_list([("a", "1.000"), ("b", "0.000")], queries))
    if is_csv:
        rows = [(query, *pair) for query in queries for pair in [("a", 1), ("b", 0)]]
        path = write_export(
            pl.DataFrame(rows, ["query", "docid", "rating"], orient="row").write_csv()
        )
    if source == "window":
        assert cli("window", "cut", "judged", "--labels", path, "--reason", "test").code == 0
    options = {source: "judged" if source == "window" else path}

    def rank_items(query):
        return ["a", "b"] if query in queries else []

    champion = {query: ["b", "a"] for query in queries}
    assert unseat.compare(champion, rank_items, **options).results[0].gap == pytest.approx(SWAP_GAP)


@pytest.mark.slow
def test_window_of_rater_rows_is_averaged_and_audited(cli):
    rows = [f"{q},{row}\n" for q in range(12) for row in ("a,1,x", "a,2,y", "b,0,x", "b,,y")]
    write_file("labels.csv", "query_id,item_id,label,rater\n" + "".join(rows))
    assert cli("window", "cut", "judged", "--labels", "labels.csv", "--reason", "test").code == 0
    models = [{str(q): list(items) for q in range(12)} for items in ("ba", "ab")]
    result = unseat.compare(*models, window="judged", metrics=["dcg@10"]).results[0]
    assert result.gap == pytest.approx(1.5 * SWAP_GAP)
    assert cli("window", "audit", write_file("leak.txt", "1 qid:3 1:0.5\n")).code == 1
    assert cli("window", "audit", write_file("clean.txt", "1 qid:99 1:0.5\n")).code == 0


@pytest.mark.slow
def test_public_files_match_a_reference_parser(public_data_directory):
    path = public_data_directory / "mq2008" / "S1.txt.gz"
    lines = map(str.split, gzip.decompress(path.read_bytes()).decode().splitlines())
    expected = {(f[1].removeprefix("qid:"), f[f.index("#docid") + 2]): int(f[0]) for f in lines}
    assert read_labels(path) == expected

    path = public_data_directory / "opensearch-ubi" / "esci_us_judgments.json.gz"
    entries = json.loads(gzip.decompress(path.read_bytes()))["judgmentRatings"]
    expected = {(e["query"], r["docId"]): float(r["rating"]) for e in entries for r in e["ratings"]}
    assert read_labels(path) == expected


def test_book_in_a_workbook_averages_and_names_its_raters(tmp_path, caplog):
    rows = {"query": "q", "docid": ["a", "b"], "Ann Lee": [3, 0], "Bob Ray": [2, None]}
    pl.DataFrame(rows).write_excel(tmp_path / "book.xlsx")
    assert read_labels(tmp_path / "book.xlsx") == {("q", "a"): 2.5, ("q", "b"): 0}
    assert "'Ann Lee', 'Bob Ray'" in caplog.text


@pytest.mark.parametrize(
    "labels",
    [
        {"label": [0, 1]},
        {"esci_label": ["I", "E"]},
        {"esci_label": [None, "E"]},
        {"label": [3, 1], "rater": "x", "unrateable": [True, False]},
    ],
)
def test_data_reads_ratings_and_ranks_unrated_rows(labels):
    columns = {"query_id": "q", "item_id": ["a", "b"], "product_id": ["a", "b"], "device": "tv"}
    data = pl.DataFrame({**columns, "old": [2, 1], "new": [1, 2], **labels})
    result = unseat.compare("old", "new", data=data).results[0]
    assert result.challenger - result.champion == pytest.approx(SWAP_GAP)


def test_scores_without_ids_are_rejected_with_the_fix():
    scores = write_file("old.txt", "0.9\n0.1\n")
    with raises_input_error("one score per line"):
        unseat.compare(scores, {"q": ["a"]}, labels={"q": ["a"]})


@pytest.mark.parametrize(
    ("columns", "expected"),
    [(["@timestamp"], "@timestamp"), (["@timestamp", "timestamp"], "timestamp")],
)
def test_at_timestamp_is_an_alias(columns, expected):
    table = open_labels(pl.DataFrame(dict.fromkeys(columns, "2026-03-01")))
    assert table.resolve_column("timestamp") == expected
