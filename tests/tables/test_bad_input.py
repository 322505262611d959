"""Bad input exits 2 with the location, the cause and the fix."""

import gzip
import os
import sys

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import unseat
from tests.support.errors import raises_input_error
from tests.support.samples import write_file

VALID_RUN = "q Q0 a 1 2.0 t\nq Q0 b 2 1.0 t\n"
LONG_RUN = "".join(f"q{n // 7} Q0 d{n} 1 1.0 t\n" for n in range(500))
HEADER = "query_id,item_id,score\n"


@pytest.fixture(autouse=True)
def _write_valid_inputs(_use_temporary_directory, small_batches):
    write_file("good.run", VALID_RUN)
    write_file("qrels", "q 0 a 1\n")


def assert_input_error(result, *phrases):
    assert (result.code, result.out) == (2, "")
    assert "Traceback" not in result.err
    for phrase in phrases:
        assert phrase in result.err


BAD_RUNS = [
    ("twice.run", "# note\n\n" + VALID_RUN + "q Q0 a 3 0.5 t", "line 5: item 'a' comes twice"),
    (
        "far.run",
        VALID_RUN + LONG_RUN + VALID_RUN,
        "line 503: item 'a' comes twice for query 'q' (see also far",
    ),
    ("nan.run", LONG_RUN + "q Q0 c 3 NaN t\n", "line 501: 'score' is NaN"),
    ("word.run", LONG_RUN + "q Q0 c 3 high t\n", "line 501 has 'high' for the score"),
    ("short.run", VALID_RUN + "q Q0 c\n", "line 3 has 3 fields, not 6"),
    ("spaced.run", "q Q0 new york 1 2.0 t\n", "line 1 has 'york' for the rank"),
    ("qrels.run", "q 0 a 1\n", "line 1 has 4 fields"),
    ("latin.run", VALID_RUN.encode() + b"q Q0 caf\xe9 3 1 t\n", "line 3 is not UTF-8"),
    ("wide.csv", (HEADER + "q,a,1\n").encode("utf-16-le"), "Save the file as UTF-8"),
    ("empty.run", "", "is empty"),
    ("comments.run", "# nothing\n", "has no rows"),
    ("cut.run.gz", gzip.compress(LONG_RUN.encode())[:-20], "cannot be read"),
    ("text.parquet", VALID_RUN, "cannot be read"),
    ("book.xlsx", "PK", "cannot be read"),
    ("header.csv", HEADER, "has no rows"),
    ("bare.csv", "q,a,1\n", "no header that names a known"),
    ("hole.csv", "Title\n" + HEADER + "q,a,1\n\nq,,2\n", "row 5: 'item_id' is empty"),
    ("blank.csv", HEADER + "q,a,\n", "row 2: 'score' is empty"),
    ("comma.csv", HEADER + "q,a,1\nq,1,2,3\n", "line 3 has 4 cells"),
    ("quote.csv", HEADER + 'q,a,1\nq,"b,2\nq,c,3\n', "line 3 has a quote"),
    ("inch.csv", HEADER + 'q,a,1\nq,5" b,2\nq,c,3\n', "line 3 has a quote"),
    ("marks.csv", "query_id;item_id;score\nq;a;1,234\n", "'1,234', which is not plainly"),
    ("unnamed.csv", "query_id,item_id,p\nq,a,1\n", "--column score=NAME"),
    ("request.csv", "request,item_id,score\nq,a,1\n", "--column query_id=NAME"),
    ("two.csv", "query_id,item_id,score,score\nq,a,1,2\n", "more than one column"),
    ("huge.csv", HEADER + f"q,{'a' * 20_000},1\n", "over 10,000 bytes"),
    ("nan.jsonl", '{"qid": 1, "docno": 2, "score": NaN}', "line 1 cannot be read as JSON (NaN"),
    ("cut.jsonl", '{"qid": "q", "items": []}\n' * 3000 + '{"qid": ', "line 3001"),
    (
        "again.jsonl",
        '{"qid": "q", "items": ["a"]}\n{"qid": "q", "items": ["b"]}',
        "record 2: query",
    ),
    ("dup.jsonl", '{"qid": "q", "items": ["a", "a"]}', "record 1: item 'a' comes twice"),
    ("null.jsonl", '{"qid": "p", "items": []}\n{"qid": "q", "items": ["a", null]}', "record 2"),
    ("deep.jsonl", '{"qid": "q", "items": [{"id": "a"}]}', "objects in 'items'"),
    ("none.jsonl", '{"qid": "q", "items": []}', "only empty lists"),
    ("pairs.json", '{"p": ["a"], "q": [["b", 1.0]]}', "more than item ids"),
    ("keys.json", '{"q": {"a": 1, "a": 2}}', "'a' twice"),
]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "content", "message"), BAD_RUNS, ids=[n for n, *_ in BAD_RUNS])
def test_bad_runs(cli, name, content, message):
    assert_input_error(
        cli("compare", "good.run", write_file(name, content), "--labels", "qrels"), name, message
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("q 0 a 1\nq 0 b 1\nq 0 a 0\n", "line 3: item 'a' is labelled both 1 and 0"),
        ("q 0 a inf\n", "line 1: 'label' is 'inf'"),
        (VALID_RUN, "line 1 has 6 fields, not 4"),
        ("query_id,item_id,rank,score\nq,a,1,2\n", "no column 'label'"),
    ],
)
def test_bad_labels(cli, content, message):
    assert_input_error(
        cli("compare", "good.run", "good.run", "--labels", write_file("bad", content)), message
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("good.run", "nothing to compare"),
        ("good.run absent.run", "'absent.run' names no file"),
        ("good.run good.run --column score=p", "no input has"),
        ("good.run good.run --column scor=p", "Did you mean 'score'"),
        ("good.run good.run --column score", "ROLE=NAME"),
        ("good.run good.run --margin nan", "finite"),
        ("good.run good.run --level 95", "such as 0.95"),
        ("good.run good.run --missing skip", "'zero', 'drop'"),
        ("good.run good.run --mix device", "COLUMN=VALUE:SHARE"),
        ("good.run good.run --name a", "2 different names"),
        ("good.run good.run --json --markdown", "Choose one"),
        ("good.run good.run --per-query out.xls", "unknown extension"),
        ("good.run good.run --html no/such.html", "create the directory"),
        ("good.run good.run --html ./good.run", "Write elsewhere"),
    ],
)
def test_bad_usage(cli, arguments, message):
    assert_input_error(cli("compare", *arguments.split(), "--labels", "qrels"), message)


def test_error_in_directory_names_file(cli):
    write_file("parts/1.run", VALID_RUN)
    write_file("parts/2.run", "p Q0 a 1 1 t\n" + VALID_RUN)
    assert_input_error(
        cli("compare", "good.run", "parts", "--labels", "qrels"), "2.run, line 2", "1.run, line 1"
    )


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_named_pipe_rejected(cli):
    os.mkfifo("pipe")
    assert_input_error(
        cli("compare", "good.run", "pipe", "--labels", "qrels"), "not a regular file"
    )


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (7, "cannot be read from this int"),
        (pl.Series([1.0]), "cannot be read from this Series"),
        ({"q": "a"}, "a str for query 'q'"),
        ({"q": {"a", "b"}}, "a set for query 'q'"),
        ({"q": {"a": float("nan")}}, "entry 1: 'score' is NaN"),
        ({}, "has no rows"),
        (pl.DataFrame({"qid": "q", "docno": 2.0**53, "score": 1}), "may have lost digits"),
        (pl.DataFrame({"qid": "q", "docno": "a", "score": [[1]]}), "is of type List"),
    ],
)
def test_bad_objects(run, message):
    with raises_input_error(message):
        unseat.compare("good.run", run, labels="qrels")


@pytest.mark.slow
@given(st.lists(st.sampled_from([*'q1 \t\r\n#,"\0', "Q0", "1e9", VALID_RUN, HEADER])).map("".join))
def test_arbitrary_text_parsed_or_rejected(cli, text):
    result = cli("compare", "good.run", write_file("any.txt", text), "--labels", "qrels")
    assert result.code == 0 or (result.code == 2 and "any.txt" in result.err), result.err


@pytest.mark.parametrize(
    ("module", "extra", "command"),
    [
        ("boto3", "s3", ["split", "s3://bucket/log"]),
        ("pyspark", "spark", ["split", "log.csv", "--engine", "spark"]),
        ("psycopg", "postgres", ["status", "--workspace", "postgresql://127.0.0.1:1/db"]),
    ],
)
def test_missing_extra_gives_install_command(cli, monkeypatch, module, extra, command):
    monkeypatch.setitem(sys.modules, module, None)
    assert f"pip install 'unseat[{extra}]'" in cli(*command).err
