"""SVMlight, RankLib and LETOR lines: `label qid:ID feature:value ... # item text`."""

import re
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path

import polars as pl

from unseat.errors import InputError, quote_value
from unseat.tables import text
from unseat.tables.input_file import InputFile
from unseat.tables.part import Part

LINE_PATTERN = r"^\s*(?P<label>[-+.0-9eE]+)\s+qid:(?P<query_id>[^\s#]+)"
COMMENT_PATTERN = r"^\s*(?P<letor_prefix>docid\s*=\s*)?(?P<item_id>\S+)\s*(?P<query>.*\S)?"
QUERY_HEADER = re.compile(r"\s*#\s*qid:([^\s:]+):\s*(.*\S)")
QUERY_WEIGHT = re.compile(r"\*[0-9]+$")


def open_svmlight_file(file: InputFile) -> list[Part] | None:
    """Open labels or training data whose first data line has a `qid:`, or return None."""
    if file.kind not in ("labels", "training"):
        return None
    path = file.path
    lines = text.read_text_lines(path) if all(map(_is_comment, file.head)) else file.head
    first_line = next((line for line in lines if not _is_comment(line)), "")
    if not re.match(LINE_PATTERN, first_line):
        return None
    first_row = _parse_lines(pl.Series([first_line])).row(0, named=True)
    if first_row["item_id"] is None and file.kind == "labels":
        raise InputError(
            f"{path} has SVMlight lines with no item id. End each line with a comment such as "
            "'# doc7' or '#docid = doc7'."
        )
    query_texts = _read_header_queries(path)
    if not query_texts and first_row["query"]:
        query_texts = _read_comment_queries(path)

    def read(columns: list[str]) -> Iterator[pl.DataFrame]:
        query = pl.col("query_id").replace_strict(query_texts, default=None, return_dtype=pl.String)
        is_unjudged = pl.col("letor_prefix").is_not_null() & (pl.col("label") == "-1")
        for rows in _read_rows(path):
            chunk = rows.with_columns(query=query) if query_texts else rows
            if file.kind == "labels":  # an empty row is skipped, and preserves line numbers
                chunk = chunk.select(pl.when(~is_unjudged).then(pl.all()).name.keep())
            yield chunk.select(columns)

    columns = ["query_id", "label"]
    if first_row["item_id"]:
        columns.append("item_id")
    if query_texts:
        columns.append("query")
    copied_columns = [*columns, "features"]
    return [Part(str(path), columns, read, "line", read_typed=lambda: read(copied_columns))]


def _is_comment(line: str) -> bool:
    return line.lstrip()[:1] in ("", "#")


def _parse_lines(lines: pl.Series) -> pl.DataFrame:
    """Return a row per line, which is null for a comment or a malformed line."""
    halves = lines.str.splitn("#", 2).struct.rename_fields(["data", "comment"]).struct.unnest()
    rows = halves.select(
        pl.col("data").str.extract_groups(LINE_PATTERN).struct.unnest(),
        pl.col("comment").str.extract_groups(COMMENT_PATTERN).struct.unnest(),
        features=pl.col("data").str.replace(r"^\s*\S+\s+\S+", "").str.strip_chars(),
    )
    # After LETOR's `docid = X` come its sampling probabilities, not a query's text.
    rows = rows.with_columns(query=pl.when(pl.col("letor_prefix").is_null()).then("query"))
    return rows.select(pl.when(pl.col("query_id").is_not_null()).then(pl.all()).name.keep())


def _read_rows(path: Path) -> Iterator[pl.DataFrame]:
    first_line_number = 1
    for block in text.read_blocks(path):
        try:
            lines = pl.Series(block.decode().removesuffix("\n").split("\n"))
        except UnicodeDecodeError:
            raise InputError(f"{path} is not UTF-8 text. Save the file as UTF-8.") from None
        rows = _parse_lines(lines)
        for index in rows["query_id"].is_null().arg_true():
            if not _is_comment(lines[index]):
                raise InputError(
                    f"{path}, line {first_line_number + index} is not an SVMlight line "
                    f"(label qid:ID ... # item): {quote_value(lines[index])}. Fix or remove it."
                )
        yield rows
        first_line_number += len(lines)


def _read_header_queries(path: Path) -> dict[str, str]:
    """Return the query texts of leading comments such as `# qid:1: rambo` or `... rambo*1`."""
    texts: dict[str, str] = {}
    for line in takewhile(_is_comment, text.read_text_lines(path)):
        if (match := QUERY_HEADER.match(line)) and texts.setdefault(*match.groups()) != match[2]:
            raise InputError(f"{path} has two texts for qid {quote_value(match[1])}. Keep one.")
    if all(map(QUERY_WEIGHT.search, texts.values())):
        return {query_id: QUERY_WEIGHT.sub("", query) for query_id, query in texts.items()}
    return texts


def _read_comment_queries(path: Path) -> dict[str, str]:
    """Return the text after the item ids if it is constant per query. Otherwise it is a title."""
    rows = pl.concat(rows.select("query_id", "query") for rows in _read_rows(path))
    rows = rows.drop_nulls("query_id")
    texts = rows.unique()
    is_constant = texts["query_id"].is_unique().all() and texts.height < rows.height
    return dict(texts.drop_nulls().iter_rows()) if is_constant else {}
