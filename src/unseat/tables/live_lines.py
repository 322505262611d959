"""Copying the complete, well-formed records of a text file that is being appended to."""

import zlib
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from compression.zstd import ZstdError
from contextlib import suppress
from gzip import BadGzipFile
from io import BufferedIOBase
from itertools import chain, pairwise
from pathlib import Path
from typing import cast

import polars as pl

from unseat.tables import text
from unseat.tables.delimited import Header, find_header
from unseat.tables.part import LINE
from unseat.tables.skipped_rows import SkipCounts

MAX_RECORD_LINES = 100  # of a CSV record with newlines in a quoted cell
READ_BYTES = 64 << 10  # a gzip error discards the output of one read
SURROGATES_TO_NUL = dict.fromkeys(range(0xDC80, 0xDD00), 0)


def copy_records(
    source: Path,
    target: Path,
    is_json: bool,
    is_known_column: Callable[[str], bool],
    counts: SkipCounts,
) -> bool:
    """Write the valid records of `source` to `target`, and return whether there are any."""
    decoded = (_decode_lines(block, counts) for block in _read_blocks(source, is_json, counts))
    batches: Iterator[pl.Series]
    if is_json:
        batches = (_filter_json_lines(lines, counts) for lines in decoded)
        header_lines = pl.Series(LINE, [], pl.String)
    else:
        first = next(decoded, pl.Series(LINE, [], pl.String))
        if not (header := find_header(first.head(100).to_list(), is_known_column)):
            first.to_frame().write_csv(target, include_header=False, quote_style="never")
            return bool(first.str.contains(r"\S").any())  # the strict reader reports the cause
        header_lines = first.head(header.line_count)
        body = chain([first.slice(header.line_count)], decoded)
        batches = _filter_csv_lines(body, header, counts)
    line_count = 0
    with target.open("wb") as file:
        for lines in chain([header_lines], batches):
            lines.to_frame().write_csv(file, include_header=False, quote_style="never")
            line_count += len(lines)
    return line_count > len(header_lines)


def _read_blocks(path: Path, is_json: bool, counts: SkipCounts) -> Iterator[bytes]:
    """Yield blocks of complete lines, up to the end of the file or of its valid gzip data."""
    buffer, is_truncated, is_first = bytearray(), False, True
    with cast(BufferedIOBase, text.open_bytes(path)) as file:
        try:
            while data := file.read1(READ_BYTES):
                buffer += data.removeprefix(BOM_UTF8) if is_first else data
                is_first = False
                if len(buffer) >= text.BLOCK_BYTES and b"\n" in data:
                    end = buffer.rfind(b"\n") + 1
                    yield bytes(buffer[:end])
                    del buffer[:end]
                elif len(buffer) > text.MAX_LINE_BYTES:
                    end = buffer.rfind(b"\n") + 1
                    yield bytes(buffer[:end])
                    buffer[:] = b"\0"  # marks the rest of the line as malformed
        except EOFError:
            is_truncated = True
        except (zlib.error, BadGzipFile) as error:
            counts.file_errors.append(f"{path.name} has corrupt gzip data ({error}).")
        except ZstdError as error:
            counts.file_errors.append(f"{path.name} has corrupt Zstandard data ({error}).")
    if text.has_cr_line_endings(bytes(buffer[: text.HEAD_BYTES])):
        buffer = buffer.replace(b"\r", b"\n")
    end = buffer.rfind(b"\n") + 1
    # Without its newline, a CSV line may be cut inside a cell. A JSON object delimits itself.
    if is_json and _is_json_object(pl.Series([buffer[end:].decode(errors="replace")])).all():
        end = len(buffer)
    if is_truncated or buffer[end:].strip():
        counts.partial_tail_count += 1
    if end:
        yield bytes(buffer[:end])


def _decode_lines(block: bytes, counts: SkipCounts) -> pl.Series:
    """Return the lines that are UTF-8 text and not empty."""
    lines = None
    if b"\0" not in block:
        with suppress(pl.exceptions.PolarsError):
            # The newline keeps Polars from taking the first bytes for a compression header.
            lines = pl.read_lines(b"\n" + block, name=LINE)[LINE]
    if lines is None:
        # A valid U+FFFD in the input must not mark its line, so errors become NUL.
        decoded = block.decode(errors="surrogateescape").translate(SURROGATES_TO_NUL)
        lines = pl.read_lines(b"\n" + decoded.encode(), name=LINE)[LINE]
        lines = _keep_valid(lines, ~lines.str.contains("\0", literal=True), counts)
    return lines.filter(lines != "")


def _keep_valid(lines: pl.Series, is_valid: pl.Series, counts: SkipCounts) -> pl.Series:
    invalid = lines.filter(~is_valid)
    counts.add_malformed_lines(invalid.filter(invalid.str.contains(r"\S")))
    return lines.filter(is_valid)


def _is_json_object(lines: pl.Series) -> pl.Series:
    return lines.str.json_path_match("$").is_not_null() & lines.str.contains(r"^\s*\{")


def _filter_json_lines(lines: pl.Series, counts: SkipCounts) -> pl.Series:
    if lines.str.starts_with("{").all() and lines.str.ends_with("}").all():
        with suppress(pl.exceptions.PolarsError):  # several times faster than a test per line
            content = lines.str.join("\n").cast(pl.Binary).item()
            if pl.read_ndjson(content, schema={LINE: pl.String}).height == len(lines):
                return lines
    return _keep_valid(lines, _is_json_object(lines), counts)


def _build_record_pattern(header: Header) -> str:
    """Match a record with a cell for each column, and at most a trailing separator."""
    separator = pl.escape_regex(header.separator)
    cell = rf"[^{separator}]*"
    if header.separator != "\t":
        bare = rf'[^"\n{separator}]'
        cell = rf'(?:"(?:[^"]|"")*"|{bare}+(?:"{bare}*"{bare}*)*|)'
    return rf"\A{cell}(?:{separator}{cell}){{{len(header.names) - 1}}}(?:{separator} *)?\z"


def _filter_csv_lines(
    batches: Iterator[pl.Series], header: Header, counts: SkipCounts
) -> Iterator[pl.Series]:
    pattern = _build_record_pattern(header)
    pending = pl.Series(LINE, [], pl.String)
    for batch in chain(batches, [None]):
        lines = pending if batch is None else pl.concat([pending, batch])
        is_valid, end = lines.str.contains(pattern), len(lines)
        if header.separator != "\t" and not is_valid.all():
            is_odd = lines.str.count_matches('"', literal=True) % 2 == 1
            is_valid, open_index = _join_quoted_lines(lines, is_valid, is_odd, pattern)
            if batch is not None and open_index is not None:
                end = open_index
        pending = lines.slice(end)
        yield _keep_valid(lines.head(end), is_valid.head(end), counts)


def _join_quoted_lines(
    lines: pl.Series, is_valid: pl.Series, is_odd: pl.Series, pattern: str
) -> tuple[pl.Series, int | None]:
    """Mark multi-line records as valid. Also return the index of one that may be unfinished."""
    indices = is_odd.arg_true().to_list()
    spans = [(start, end) for start, end in pairwise(indices) if end - start < MAX_RECORD_LINES]
    values = lines.to_list() if spans else []
    records = pl.Series(
        ["\n".join(values[start : end + 1]) for start, end in spans], dtype=pl.String
    )
    flags, last_end = is_valid.to_numpy().copy(), -1
    for (start, end), is_record in zip(spans, records.str.contains(pattern), strict=True):
        if is_record and start > last_end:
            flags[start : end + 1], last_end = True, end
    is_open = indices and indices[-1] > max(last_end, len(lines) - MAX_RECORD_LINES)
    return pl.Series(flags), indices[-1] if is_open else None
