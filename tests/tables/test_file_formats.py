"""Dispatch in the registry of file formats."""

import gzip
from pathlib import Path

import polars as pl
import pytest

from tests.support.errors import raises_input_error
from tests.support.samples import write_file
from unseat import InputError
from unseat.execution.embedded import EmbeddedEngine
from unseat.tables import cells, file_formats
from unseat.tables.frames import open_memory_part
from unseat.tables.opening import open_table
from unseat.tables.table import Field


def read_query_ids(source, kind):
    table = open_table(source, "input", kind, {}, EmbeddedEngine())
    return pl.concat(table.read_chunks({"id": Field("query_id", cells.parse_ids)}))["id"].to_list()


@pytest.mark.parametrize(
    ("name", "kind", "content"),
    [
        ("nested.json", "run", '{"q": {"a": 1}}'),
        ("array.jsonl", "run", '[{"qid": "q"}]'),
        ("lines.json", "run", '{"qid": "q"}\n{"qid": null}'),
        ("lines.NDJSON.gz", "table", gzip.compress(b'{"qid": "q"}')),
        ("header.run", "run", "qid\tscore\nq\t1\n"),
        ("topics.tsv", "queries", "q\tred shoes\n"),
        ("topics.tsv", "training", "q\tred shoes\n"),
        ("trec.csv", "run", "q Q0 a 1 2.0 t\n"),
        ("qrels", "labels", "q 0 a 1\n"),
    ],
)
def test_format_detection(name, kind, content):
    assert read_query_ids(write_file(name, content), kind) == ["q"]


@pytest.mark.parametrize(
    ("name", "kind", "content", "message"),
    [
        ("book.xls", "run", b"PK\0", "is a workbook"),
        ("runs.xz", "run", b"PK\0", "unsupported format"),
        ("blank.json", "run", " \n", "is empty"),
        ("values.json", "queries", '["a"]', "bare values"),
        ("headerless.csv", "run", "q,a,1\n", "--column ROLE=NAME"),
        ("qrels", "table", "q 0 a 1\n", "no header"),
    ],
)
def test_rejected_file(name, kind, content, message):
    with raises_input_error(message):
        read_query_ids(write_file(name, content), kind)


def test_missing_column_error_has_python_and_cli_spellings():
    with pytest.raises(InputError) as error:
        read_query_ids(write_file("run.csv", "item_id,score\na,1\n"), "run")
    assert 'columns={"query_id": NAME}' in str(error.value)
    assert "--column query_id=NAME" in error.value.cli_message


def test_registered_reader_may_decline_or_return_several_parts(monkeypatch):
    def open_sheets(file):
        if file.first_line != "sheets":
            return None
        return [open_memory_part([{"qid": name}], name, file.kind) for name in file.head[1:]]

    registry = (file_formats.FileFormat(open_sheets, (".txt",)), *file_formats.FILE_FORMATS)
    monkeypatch.setattr(file_formats, "FILE_FORMATS", registry)
    write_file("input/1.txt", "sheets\na\nb\n")
    write_file("input/2.txt", "qid,score\nc,1\n")
    assert read_query_ids(Path("input"), "run") == ["a", "b", "c"]
