"""Files as other tools save them, each against a plain equivalent. All data is simulated."""

import gzip
import io
import json
import zipfile
from compression import zstd
from datetime import UTC, datetime
from pathlib import Path
from uuid import UUID

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

from tests.support.errors import raises_input_error
from tests.support.samples import write_file
from unseat.execution.embedded import EmbeddedEngine
from unseat.tables import cells, limits
from unseat.tables.opening import check_renamed_columns, open_table
from unseat.tables.table import Field
from unseat.tables.times import parse_time_cells

IDS = ["007", "NA", "café €"]
CSV = "user_id,value\n007,1\nNA,2\ncafé €,3\n"
TIME = datetime(2026, 3, 1, 10, tzinfo=UTC)


def read_column(source, name="user_id", convert=cells.parse_optional_ids, **renamed):
    table = open_table(source, "input", "table", renamed, EmbeddedEngine())
    check_renamed_columns(renamed, [table])
    return pl.concat(table.read_chunks({"value": Field(name, convert)}))["value"].to_list()


def build_zip(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def build_workbook(*sheets):
    options = {"default_date_format": "yyyy-mm-dd hh:mm", "remove_timezone": True}
    with xlsxwriter.Workbook(buffer := io.BytesIO(), options) as workbook:
        for rows in sheets:
            sheet = workbook.add_worksheet()
            for index, row in rows.items():
                sheet.write_row(index, 0, row)
    return buffer.getvalue()


def build_parquet(table):
    pq.write_table(table, buffer := io.BytesIO())
    return buffer.getvalue()


FILES = {
    "plain.csv": CSV.encode(),
    "a.csv.gz": gzip.compress(CSV.encode()),
    "a.csv.zst": zstd.compress(CSV.encode()),
    "a.zip": build_zip({"export/a.csv": CSV, "__MACOSX/export/._a.csv": "\0"}),
    "a.txt": CSV.replace(",", "\t").encode("utf-16"),
    "big-endian.csv": ("\ufeff" + CSV).encode("utf-16-be"),
    "windows.csv": CSV.encode("cp1252"),
    "a.jsonl": pl.DataFrame({"user_id": IDS}).write_ndjson().encode(),
    "000000_0": build_parquet(pa.table({"user_id": IDS})),
    "a.xlsx": build_workbook(
        {0: ["Notes"]}, {}, dict(enumerate([["Title"], ["user_id"], *zip(IDS, strict=True)]))
    ),
}


@pytest.mark.parametrize("name", FILES)
def test_file_and_stdin_preserve_ids(name, monkeypatch, caplog):
    assert read_column(write_file(name, FILES[name])) == IDS
    assert ("Windows-1252" in caplog.text) == (name == "windows.csv")
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(FILES[name])))
    assert read_column("-") == read_column("-") == IDS


def test_windows_1252_after_ascii_rows():
    ids = [*(f"user{index}" for index in range(200_000)), "café"]
    assert read_column(write_file("a.csv", "\n".join(["user_id", *ids]).encode("cp1252"))) == ids


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("mixed.csv", CSV.encode() + b"caf\xe9,4\n", "mixed.csv, line 5 is not UTF-8"),
        ("no-bom.csv", CSV.encode("utf-16-le"), "is not UTF-8"),
        ("truncated.csv", CSV.encode("utf-16")[:-1], "valid utf-16"),
        ("two.zip", build_zip({"a.csv": CSV, "b.csv": CSV}), "has 2 files"),
        ("ragged.zip", build_zip({"a.csv": CSV + "a,b,c\n"}), "ragged.zip, line 5"),
        ("corrupt.csv.zst", b"text", "cannot be read"),
        ("two.xlsx", build_workbook(*[{0: ["user_id"]}] * 2), "has 2 sheets"),
        ("sparse.xlsx", build_workbook({0: ["user_id"] * 99, 999_999: [1]}), "30,000,000 cells"),
        ("rounded.xlsx", build_workbook({0: ["user_id"], 1: [1234567890123456789]}), "lost digits"),
        ("deep.json", '{"a":' * 900 + "1" + "}" * 900, "64 levels"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_rejected_file(name, content, message):
    with raises_input_error(message):
        read_column(write_file(name, content))


def test_workbook_cell_types():
    rows = {0: ["user_id", "value", "time"], 1: [7, 1.23456789012e-10, TIME], 2: ["1.50", 2, TIME]}
    path = write_file("a.xlsx", build_workbook(rows))
    assert read_column(path) == ["7", "1.50"]
    assert read_column(path, "value", cells.parse_finite_numbers) == [1.23456789012e-10, 2]
    assert read_column(path, "timestamp", parse_time_cells) == [TIME, TIME]


def test_workbook_error_value_is_not_an_empty_cell():
    with xlsxwriter.Workbook("a.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(2, 1, ["user_id", "value"])
        sheet.write(3, 1, "a")
        sheet.write_formula(3, 2, "=1/0", None, "#DIV/0!")
    assert read_column("a.xlsx") == ["a"]
    with raises_input_error("a.xlsx, row 4: 'value' is '#DIV/0!'"):
        read_column("a.xlsx", "value", cells.parse_sparse_numbers)


@pytest.mark.parametrize("suffix", ["csv.gz", "json.gz", "csv.zst", "zip", "xlsx"])
def test_compression_ratio_limit(suffix, monkeypatch):
    monkeypatch.setattr(limits, "RATIO_EXEMPT_BYTES", 100)
    compress = {"gz": gzip.compress, "zst": zstd.compress}.get(
        suffix.rpartition(".")[2], lambda content: build_zip({"a.csv": content})
    )
    with raises_input_error("100 times its size"):
        read_column(write_file(f"a.{suffix}", compress(CSV.encode() + b"a,1\n" * 100_000)))
    assert read_column(write_file("valid.csv.gz", gzip.compress(CSV.encode() * 2)))[:3] == IDS


def test_brackets_in_json_strings_are_not_nesting(small_batches):
    ids = ["\\", '"[{' * 500, "\\" * 999, "[" * 99]
    assert read_column(write_file("a.json", json.dumps([{"user_id": i} for i in ids]))) == ids


@pytest.mark.parametrize("suffix", ["jsonl", "json", "parquet"])
def test_nested_fields(suffix, small_batches):
    records = [{"version": "app", "test": {"other": 1}}] * 3_000
    records += [{"version": "app", "test": {"flags": {"v1.arm": arm}}} for arm in "ab"]
    path = Path(f"events.{suffix}")
    if suffix == "parquet":
        pl.DataFrame(records, infer_schema_length=None).write_parquet(path)
    else:
        path.write_text(
            json.dumps(records) if suffix == "json" else "\n".join(map(json.dumps, records))
        )
    assert read_column(path, "arm", arm="test.flags.v1.arm") == ["a", "b"]
    assert read_column(path, "test.flags.v1.arm") == ["a", "b"]
    with raises_input_error("no input has"):
        read_column(path, "arm", arm="test.flags.typo")


@pytest.mark.parametrize("counts", [(1, 5), (5, 1)])
@pytest.mark.parametrize(
    "text",
    ["2026-03-01T10:00:00Z", "20260301T100000Z", "20260301T153000+0530", "2026-03-01t10:00:00z"],
)
def test_mixed_times(text, counts):
    values = [text] * counts[0] + [str(int(TIME.timestamp()) * 1000)] * counts[1]
    assert parse_time_cells(pl.Series(values)).to_list() == [TIME] * 6
    with pytest.raises(cells.InvalidCellError) as error:
        parse_time_cells(pl.Series([*values, "0"]))
    assert error.value.index == 6


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("arm,# Orders,Orders", ["arm", "# Orders", "Orders"]),
        ("# of Orders,arm,# Clicks", ["# of Orders", "arm", "# Clicks"]),
        ("# arm,orders", ["arm", "orders"]),
    ],
)
def test_hash_in_header(header, expected):
    table = open_table(write_file("a.csv", header + "\n"), "input", "table", {}, EmbeddedEngine())
    assert table.parts[0].columns == expected


@pytest.mark.parametrize("as_file", [True, False])
def test_arrow_types(as_file):
    uuid = UUID("f76a937b-930f-4060-814c-28aabbccddee")
    metadata = {"ARROW:extension:name": "google:sqlType:datetime"}
    fields = [
        pa.field("user_id", pa.uuid()),
        pa.field("binary_text", pa.binary()),
        pa.field("offset", pa.timestamp("us", "+05:30")),
        pa.field("extension", pa.timestamp("us"), metadata=metadata),
    ]
    table = pa.table([[uuid.bytes], [b"0123456789abcdef"], [TIME], [TIME]], pa.schema(fields))
    source = write_file("a.parquet", build_parquet(table)) if as_file else table
    assert read_column(source) == [str(uuid)]
    assert read_column(source, "binary_text") == ["0123456789abcdef"]
    for name in ("offset", "extension"):
        assert read_column(source, name, parse_time_cells) == [TIME]


def test_missing_value_markers_only_in_sparse_numbers():
    values = pl.Series(["n/a", "2.5", "#N/A", None])
    assert cells.parse_sparse_numbers(values).to_list() == [None, 2.5, None, None]
    with pytest.raises(cells.InvalidCellError):
        cells.parse_required_numbers(values[:2])
    with pytest.raises(cells.InvalidCellError):
        cells.parse_sparse_numbers(pl.Series(["n/a", "many"]))
