"""Every input format gives the same result for the same lists."""

import copy
import gzip
import json
from collections import namedtuple
from pathlib import Path

import polars as pl
import pytest

import unseat
from tests.support.samples import (
    compute_metric,
    list_estimates,
    select_labels,
    select_run,
    simulate_scored_table,
    to_nested_dict,
    write_file,
)
from unseat.models.names import derive_model_names
from unseat.tables import text

ROWS = simulate_scored_table()
RUN, LABELS = select_run(ROWS, "new"), select_labels(ROWS)
SERVED = RUN.sort("query_id", "score", "item_id", descending=True)
LISTS = SERVED.group_by("query_id", maintain_order=True).agg(items="item_id")
TREC = "".join(f"{query} Q0 {item} 1 {value} tag\n" for query, item, value in RUN.iter_rows())
QRELS = "".join(f"{query} 0 {item} {label}\n" for query, item, label in LABELS.iter_rows())
CSV = RUN.write_csv()

pytestmark = pytest.mark.usefixtures("small_batches")


def compute_estimates(run=RUN, labels=LABELS, **options):
    metrics = ["ndcg@5", "bpref"]
    return list_estimates(
        unseat.compare(select_run(ROWS, "old"), run, labels=labels, metrics=metrics, **options)
    )


RUN_FILES = {
    "plain.run": TREC,
    "zipped.run.gz": gzip.compress(TREC.encode()),
    "tabs.tsv": TREC.replace(" ", "\t").replace("tag", "rank"),
    "ragged.txt": "  " + TREC.replace(" Q0 ", " \tQ0   ").replace("\n", " more words \n\n "),
    "comments": "# query Q0 item 1 2 tag\n" + TREC.replace("\n", "\n  # a b c 1 2 3\n"),
    "windows.run": "\ufeff" + TREC.replace("\n", "\r\n").rstrip(),
    "plain.csv": CSV,
    "zipped.CSV.GZ": gzip.compress(CSV.encode()),
    "tabbed.txt": RUN.write_csv(separator="\t", quote_style="always"),
    "german.csv": RUN.write_csv(separator=";", decimal_comma=True),
    "excel.csv": "\ufeffRanking scores,,\r\n\r\n" + CSV.replace("\n", "\r\n,,\r\n"),
    "macintosh.csv": CSV.replace("\n", "\r"),
    "macintosh.run": TREC.replace("\n", "\r"),
    "array.jsonl": RUN.write_json(),
    "padded.csv": CSV.replace(",", " , "),
    "trailing.csv": CSV.replace("\n", ",\n").replace(",\n", "\n", 1),
    "uppercase.csv": CSV.replace("query_id,item_id,score", "Query ID,ITEM_ID,Score"),
    "inches.tsv": RUN.with_columns(title=pl.lit('5" tv')).write_csv(
        separator="\t", quote_style="never"
    ),
    "rows.jsonl": RUN.write_ndjson(),
    "rows.json": RUN.write_ndjson(),
    "records.json": RUN.write_json(),
    "nested.json": json.dumps(to_nested_dict(RUN)),
    "lists.jsonl.gz": gzip.compress(LISTS.write_ndjson().encode()),
    "lists.csv": pl.DataFrame(
        {"qid": LISTS["query_id"], "items": map(json.dumps, LISTS["items"].to_list())}
    ).write_csv(),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", RUN_FILES)
def test_run_files(name):
    assert compute_estimates(write_file(name, RUN_FILES[name])) == compute_estimates()


LABEL_FILES = {
    "qrels": QRELS,
    "twice.txt": QRELS + QRELS,
    "commented.tsv": "# judged in May\n" + QRELS.replace(" ", "\t").replace("\n", "\t# sure\n"),
    "beir.tsv": "query-id\tcorpus-id\tscore\n"
    + LABELS.write_csv(separator="\t", include_header=False),
    "ranx.json": json.dumps(to_nested_dict(LABELS), indent=2),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", LABEL_FILES)
def test_label_files(name):
    assert compute_estimates(labels=write_file(name, LABEL_FILES[name])) == compute_estimates()


ScoredDoc = namedtuple("ScoredDoc", "query_id doc_id score")
OBJECTS = {
    "lazy": RUN.lazy(),
    "pandas": RUN.to_pandas().assign(notes=[{}, 1, "mixed", *[None] * (RUN.height - 3)]),
    "pandas index": RUN.to_pandas().set_index(["query_id", "item_id"]),
    "arrow": RUN.to_arrow(),
    "categories": RUN.cast({"query_id": pl.Categorical, "item_id": pl.Categorical}),
    "nested": to_nested_dict(RUN),
    "nested lists": dict(LISTS.iter_rows()),
    "lists": LISTS,
    "pandas lists": LISTS.to_pandas(),
    "columns": RUN.to_dict(as_series=False),
    "ranks": SERVED.with_row_index("rank").drop("score").reverse(),
    "pyterrier": RUN.select(
        qid="query_id", query=pl.lit("x"), docid=0, docno="item_id", score="score"
    ),
    "ranx": RUN.rename({"query_id": "q_id", "item_id": "doc_id"}),
    "ir_measures": [ScoredDoc(*row) for row in RUN.iter_rows()],
}


@pytest.mark.slow
@pytest.mark.parametrize("name", OBJECTS)
def test_objects(name):
    assert compute_estimates(OBJECTS[name]) == compute_estimates()


@pytest.mark.parametrize("source", ["parts", "parts/*.parquet", "**/part-?.parquet"])
def test_directories_and_globs(source):
    write_file("parts/_SUCCESS", "ok")
    for index in range(3):
        RUN.gather_every(3, index).write_parquet(f"parts/part-{index}.parquet")
    assert compute_estimates(source) == compute_estimates()


def test_hive_partition_column():
    rows = ROWS.with_columns(band=pl.col("query_id").str.tail(1))
    for (band,), part in rows.partition_by("band", as_dict=True, include_key=False).items():
        write_file(f"table/band={band}/0.csv", part.write_csv())
    from_directory, from_frame = (
        unseat.compare("old", "new", data=d, slices="band") for d in ("table", rows)
    )
    assert from_directory.results == from_frame.results


def test_one_table_equals_separate_files():
    record = unseat.compare("old", "new", data=ROWS, metrics=["ndcg@5", "bpref"])
    assert list_estimates(record) == compute_estimates()


def test_renamed_columns():
    write_file(
        "own.csv", RUN.rename({"query_id": "req", "item_id": "sku", "score": "p"}).write_csv()
    )
    assert (
        compute_estimates("own.csv", columns={"query_id": "req", "item_id": "sku", "score": "p"})
        == compute_estimates()
    )


def test_query_order_does_not_change_gap():
    assert unseat.compare(RUN, RUN.reverse(), labels=LABELS).results[0].gap == 0


def test_labels_as_sets_of_relevant_items():
    run = {"q": ["x", "a"], "none": ["a"]}
    record = unseat.compare(run, run, labels={"q": {"a", "b"}, "none": []}, metrics="recall")
    assert record.results[0].champion == (1 / 2 + 0) / 2


def test_ids_preserved_verbatim():
    ids = ["NA", "null", "new york", "9007199254740993", "9007199254740992", "007", "7", "#1"]
    write_file("t.csv", "query_id,item_id,label,a\n" + "".join(f"{i},{i},1,1\n" for i in ids))
    assert unseat.compare("a", "a", data="t.csv").per_query()["query_id"].to_list() == sorted(ids)


def test_integer_ids_match_text_ids():
    large_id = 2**64 - 1
    write_file("run.jsonl", f'{{"query_id": 7, "items": [{large_id - 1}, {large_id}]}}')
    frame = pl.DataFrame(
        {"query_id": [7.0], "item_id": pl.Series([large_id], dtype=pl.UInt64), "rank": 1}
    )
    (result,) = unseat.compare(
        "run.jsonl", frame, labels={"7": {str(large_id): 1}}, metrics="mrr"
    ).results
    assert (result.champion, result.challenger) == (1 / 2, 1)
    assert compute_metric("mrr", {"a": 2, 7: 1.5}, {"7": True}) == 1 / 2


def test_inputs_not_mutated():
    run, frame = to_nested_dict(RUN), LABELS.to_pandas()
    before = copy.deepcopy(run)
    compute_estimates(run, frame)
    assert run == before
    assert frame.equals(LABELS.to_pandas())


@pytest.mark.parametrize(
    ("paths", "names"),
    [
        (["runs/bm25.run", "runs/bm25+rm3.run.gz"], ["bm25", "bm25+rm3"]),
        (["k1=0.9.txt", "model.v2"], ["k1=0.9", "model.v2"]),
        (["old/run.txt", "new/run.txt", "x.csv"], ["old/run", "new/run", "x"]),
        (["a.run", "a.csv"], ["a.run", "a.csv"]),
        (["a.run", "a.run"], ["a", "a (2)"]),
    ],
)
def test_model_names_from_paths(paths, names):
    record = unseat.compare(
        *(
            write_file(
                p, CSV if "csv" in p else RUN_FILES["zipped.run.gz" if "gz" in p else "plain.run"]
            )
            for p in paths
        ),
        labels=LABELS,
    )
    assert [model.model for model in record.coverage] == names


def test_model_names_from_globs_and_objects():
    sources = ["old/part-*.csv", "out/neural-*.parquet", RUN]
    assert derive_model_names(sources) == ["old", "neural", "challenger_2"]


def test_cr_line_endings_read_in_blocks():
    lines = [f"caf\u00e9,{number}".encode() for number in range(1_000)]
    Path("old.csv").write_bytes(b"\r".join(lines))
    blocks = list(text.read_blocks(Path("old.csv"), 100))
    assert b"".join(blocks) == b"\n".join(lines)
    assert max(map(len, blocks)) < 120
    assert all(block.endswith(b"\n") for block in blocks[:-1])
