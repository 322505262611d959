"""TREC runs, qrels and topics: whitespace-separated fields, with no header."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from unseat.errors import InputError, quote_value
from unseat.execution.threads import map_in_threads
from unseat.tables import text
from unseat.tables.delimited import Header, open_delimited_part
from unseat.tables.input_file import InputFile
from unseat.tables.part import Part

SPACE, TAB, NEWLINE, HASH = b" \t\n#"
TO_SPACES = bytes.maketrans(b"\t\r\v\f", b"    ")
REST = "rest"
NUMBER = re.compile(r"[-+]?(([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[-+]?[0-9]+)?|inf(inity)?|nan)", re.I)


@dataclass(frozen=True)
class Layout:
    """A TREC file format. Its last field is the score, rank or label that is used."""

    title: str
    example: str
    fields: dict[str, type[pl.DataType]]
    allows_extra_fields: bool = False


_LEADING_FIELDS = {"query_id": pl.String, "iteration": pl.String, "item_id": pl.String}
RUN = Layout(
    "a TREC run",
    "query Q0 item rank score tag",
    {**_LEADING_FIELDS, "rank": pl.Float32, "score": pl.Float64},
    allows_extra_fields=True,
)
_RANKED = {"query_id": pl.String, "item_id": pl.String, "rank": pl.Float64}
RANKED_RUNS = {  # by field count: MS MARCO's and ColBERT's
    3: Layout("an MS MARCO run", "query item rank", _RANKED),
    4: Layout("a ranked run", "query item rank score", {**_RANKED, "score": pl.Float64}),
}
QRELS = Layout("TREC qrels", "query 0 item label", {**_LEADING_FIELDS, "label": pl.Float64})


def open_topics_file(file: InputFile) -> list[Part] | None:
    """Open queries that are written as an id, a tab and the text, or return None."""
    if file.kind not in ("queries", "training") or (file.first_line or "").count("\t") != 1:
        return None
    return [open_delimited_part(file.path, Header(0, "\t", ["query_id", "query"]))]


def open_trec_file(file: InputFile) -> list[Part] | None:
    """Open a run or qrels, or return None for another kind of table or a CSV file."""
    is_csv = file.suffix == ".csv" and "," in (file.first_line or "")
    if is_csv or file.kind not in ("run", "labels", "training"):
        return None
    if file.kind == "run" and NUMBER.fullmatch((file.first_line or "").strip()):
        raise InputError(
            f"{file.path} begins with a number and no ids, like a file of one score per line. Join "
            "each score to the query and item of its line in the scored file, and save a CSV with "
            "the header query_id,item_id,score."
        )
    return [open_trec_part(file.path, RUN if file.kind == "run" else QRELS)]


def open_trec_part(path: Path, layout: Layout) -> Part:
    """Open a TREC file. Comments and blank lines become empty rows, to preserve line numbers."""
    if layout is RUN:
        layout = _select_run_layout(text.read_head_lines(path))
    columns = [name for name in layout.fields if name != "iteration"]

    def read(_: list[str]) -> Iterator[pl.DataFrame]:
        try:
            parse_block = partial(_parse_block, layout=layout, columns=columns)
            yield from map_in_threads(parse_block, text.read_blocks(path))
        except pl.exceptions.PolarsError, _FieldCountError:
            _raise_for_malformed_line(path, layout)
            raise

    return Part(str(path), columns, read, row_noun="line")


def _select_run_layout(head: list[str]) -> Layout:
    """Return one of RANKED_RUNS if the third field counts up within each query, or else RUN."""
    rows = [fields for line in head if (fields := line.split()) and fields[0][0] != "#"]
    if not rows or len(rows[0]) not in RANKED_RUNS:
        return RUN
    rows = [fields for fields in rows if len(fields) == len(rows[0])]
    last_ranks: dict[str, int] = {}
    for query, _, rank, *_ in rows:
        expected = [last_ranks[query] + 1] if query in last_ranks else [0, 1]
        if rank not in map(str, expected):
            return RUN
        last_ranks[query] = int(rank)
    is_qrels = len(rows[0]) == len(QRELS.fields) and len({fields[1] for fields in rows}) == 1
    return RUN if is_qrels else RANKED_RUNS[len(rows[0])]


class _FieldCountError(Exception):
    """Some line has too few fields, or too many."""


def _parse_block(block: bytes, layout: Layout, columns: list[str]) -> pl.DataFrame:
    block = _normalize_block(block)
    selected_columns = columns if layout.allows_extra_fields else [*columns, REST]
    rows = pl.scan_csv(
        block,
        has_header=False,
        separator="\t" if TAB in block else " ",
        quote_char=None,
        schema={**layout.fields, REST: pl.String},
        truncate_ragged_lines=True,
        extra_columns="ignore",
        missing_columns="insert",
    )
    frame = rows.select(selected_columns).collect()
    if frame[columns[-1]].null_count() != frame["query_id"].null_count():
        raise _FieldCountError
    if REST in selected_columns and not frame[REST].drop_nulls().str.starts_with("#").all():
        raise _FieldCountError
    return frame.select(columns)


def _normalize_block(block: bytes) -> bytes:
    """Normalize to single separators of one kind, and remove comments. Most files need neither."""
    is_whitespace = np.frombuffer(block, np.uint8) <= SPACE
    if (
        is_whitespace[0]
        or (is_whitespace[1:] & is_whitespace[:-1]).any()
        or (TAB in block and SPACE in block)
    ):
        data = np.frombuffer((b"\n" + block).translate(TO_SPACES), np.uint8)
        is_redundant = (data[1:] == SPACE) & ((data[:-1] == SPACE) | (data[:-1] == NEWLINE))
        block = data[1:][~is_redundant].tobytes()
    if HASH in block and (block[0] == HASH or b"\n#" in block):
        block = re.sub(rb"\n#[^\n]*", b"\n", b"\n" + block)[1:]
    return block


def _raise_for_malformed_line(path: Path, layout: Layout) -> None:
    for line_number, line in enumerate(text.read_text_lines(path), 1):
        fields = [field.decode() for field in line.encode().split()]
        is_data = fields and not fields[0].startswith("#")
        if is_data and (message := _describe_line_error(fields, layout)):
            raise InputError(
                f"{path}, line {line_number} {message}: {quote_value(line)}. With no header of "
                f"known columns, it was read as {layout.title} ({layout.example}). "
                f"{_suggest_fix(fields, layout)}"
            ) from None


def _suggest_fix(fields: list[str], layout: Layout) -> str:
    other_layout = RUN if layout is QRELS else QRELS
    if not _describe_line_error(fields, other_layout):
        return f"The line is valid for {other_layout.title}: check that the files are not swapped."
    header = "query_id,item_id,score (highest first) or query_id,item_id,rank (lowest first)"
    return (
        "Fix the line or, if the file is another kind of table, give it a header such as "
        f"{'query_id,item_id,label' if layout is QRELS else header}, with commas or tabs."
    )


def _describe_line_error(fields: list[str], layout: Layout) -> str | None:
    extra_fields = fields[len(layout.fields) :]
    has_extra_fields = extra_fields and not extra_fields[0].startswith("#")
    if len(fields) < len(layout.fields) or (has_extra_fields and not layout.allows_extra_fields):
        noun = "fields" if len(fields) > 1 else "field"
        return f"has {len(fields)} {noun}, not {len(layout.example.split())}"
    for (name, dtype), field in zip(layout.fields.items(), fields, strict=False):
        if dtype.is_float() and not NUMBER.fullmatch(field):
            return f"has {quote_value(field)} for the {name}, which is not a number"
    return None
