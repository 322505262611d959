"""Read the documents of an OpenSearch export: bulk format, JSON Lines or search responses."""

import codecs
import gzip
import json
import logging
import re
from collections.abc import Iterator
from io import BufferedIOBase
from pathlib import Path

import polars as pl

from unseat.errors import InputError
from unseat.tables.decoding import decode_file
from unseat.tables.files import translate_read_errors

BLOCK_BYTES = 8 << 20
MAX_JSON_BYTES = 64 << 20  # of a line, or of a file of indented JSON
GZIP_MAGIC = b"\x1f\x8b"
SKIPPED_LINE = r'^\s*(\{\s*"(index|create|update|delete)"\s*:\s*\{|$)'  # a bulk action, or blank
MULTILINE_START = re.compile(rb"\s*(\[|\{[ \t\r]*\n)")
NON_WHITESPACE = re.compile(r"\S")


def read_documents(path: Path, schema: pl.Struct) -> Iterator[pl.DataFrame]:
    """Yield chunks with a row per document, and a column per field of `schema`."""
    hit = {"_source": schema}
    response = pl.Struct({"hits": pl.List(pl.Struct(hit)), "total": pl.String})
    line_schema = pl.Struct({**schema.to_schema(), **hit, "hits": response})
    hit_count, total_hit_count = 0, 0
    with translate_read_errors(str(path)), (path := decode_file(path)).open("rb") as file:
        is_compressed = file.peek().startswith(GZIP_MAGIC)
        for lines in _read_lines(gzip.GzipFile(fileobj=file) if is_compressed else file, path):
            lines = lines.filter(~pl.col("text").str.contains(SKIPPED_LINE))
            if not lines.height:
                continue
            rows = _decode_lines(lines, line_schema, path)
            hits, source = pl.col("hits").struct["hits"], pl.col("_source")
            yield rows.filter(source.is_null(), hits.is_null()).drop("_source", "hits")
            yield rows.select(source.drop_nulls()).unnest("_source")
            response_hits = rows.select(hits.drop_nulls()).explode("hits", empty_as_null=False)
            yield response_hits.unnest("hits").unnest("_source")
            hit_count += response_hits.height
            # The total is a number, or an object with a `value`.
            total = pl.col("hits").struct["total"].str.extract(r"([0-9]{1,18})").cast(pl.Int64)
            total_hit_count = max(total_hit_count, rows.select(total.max()).item() or 0)
    if hit_count < total_hit_count:
        logging.getLogger("unseat").warning(
            f"Warning: {path} has {hit_count:,} of its search's {total_hit_count:,} hits. Pass "
            "every page, because a missing click event counts as no click."
        )


def _read_lines(file: BufferedIOBase, path: Path) -> Iterator[pl.DataFrame]:
    """Yield blocks of lines, as `line_number` and `text`. Indented JSON is put on single lines."""
    line_number = 1
    while block := file.read(BLOCK_BYTES).removeprefix(codecs.BOM_UTF8):
        is_multiline = line_number == 1 and MULTILINE_START.match(block)
        remainder = (file.read if is_multiline else file.readline)(MAX_JSON_BYTES)
        block += remainder
        if len(remainder) == MAX_JSON_BYTES:
            line_number += 0 if is_multiline else block.count(b"\n", 0, -1)
            raise InputError(
                f"{path}, line {line_number}: a JSON value exceeds {MAX_JSON_BYTES >> 20} MiB. "
                "Export one document per line."
            )
        try:
            text = block.decode()
        except UnicodeDecodeError as error:
            line_number += block.count(b"\n", 0, error.start)
            raise InputError(f"{path}, line {line_number} is not UTF-8. Re-encode it.") from None
        if is_multiline:
            values = list(_split_json_values(text, path))
            yield pl.DataFrame(values, {"line_number": pl.Int64, "text": pl.String}, orient="row")
            return
        lines = pl.Series("text", text.removesuffix("\n").split("\n"))
        yield lines.to_frame().with_row_index("line_number", line_number)
        line_number += len(lines)


def _split_json_values(text: str, path: Path) -> Iterator[tuple[int, str]]:
    """Yield the first line number and the text of each JSON value, or of each array element."""
    decoder, end, line_number = json.JSONDecoder(), 0, 1
    while start := NON_WHITESPACE.search(text, end):
        line_number += text.count("\n", end, start.start())
        try:
            value, end = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path} is not valid JSON: {error}. Export it again.") from None
        for element in value if isinstance(value, list) else [value]:
            yield line_number, json.dumps(element)
        line_number += text.count("\n", start.start(), end)


def _decode_lines(lines: pl.DataFrame, schema: pl.Struct, path: Path) -> pl.DataFrame:
    """Decode `lines`. On an error, bisect them to report the first invalid one."""
    try:
        # Unlike `str.json_decode`, this reads an object in a text field as text.
        text = lines["text"].str.join("\n").item()
        return pl.read_ndjson(text.encode(), schema=schema.to_schema())
    except pl.exceptions.PolarsError:
        if lines.height > 1:
            halves = lines[: lines.height // 2], lines[lines.height // 2 :]
            return pl.concat([_decode_lines(half, schema, path) for half in halves])
    raise InputError(
        f"{path}, line {lines['line_number'][0]} is not a JSON object with the expected field "
        "types. Check that the export is complete, or remove the line."
    )
