"""Reading a plain or compressed text file in blocks of complete lines."""

import gzip
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from compression import zstd
from io import TextIOWrapper
from pathlib import Path
from typing import Any, BinaryIO, cast

from unseat.errors import InputError

BLOCK_BYTES = 8 << 20
HEAD_BYTES = 64 << 10
MAX_LINE_BYTES = 64 << 20
DECOMPRESSORS: dict[str, Callable[[Path], Any]] = {".gz": gzip.open, ".zst": zstd.open}


class EncodingError(InputError):
    """A line is not UTF-8 text."""


def open_bytes(path: Path) -> BinaryIO:
    """Open a file for reading, through the decompressor that its suffix names."""
    open_decompressed = DECOMPRESSORS.get(path.suffix.lower())
    return cast(BinaryIO, open_decompressed(path)) if open_decompressed else path.open("rb")


def read_blocks(path: Path, size: int | None = None) -> Iterator[bytes]:
    """Yield blocks of about `size` bytes that end at a line boundary."""
    with open_bytes(path) as file:
        block = file.read(size or BLOCK_BYTES).removeprefix(BOM_UTF8)
        read: Callable[[int], bytes] = file.read
        readline: Callable[[int], bytes] = file.readline
        if has_cr_line_endings(block):  # as a spreadsheet's "CSV (Macintosh)" does
            block, text = block.replace(b"\r", b"\n"), TextIOWrapper(file, "latin-1")
            read, readline = _wrap_text_reader(text.read), _wrap_text_reader(text.readline)
        while block:
            rest = readline(MAX_LINE_BYTES)
            if len(rest) == MAX_LINE_BYTES:
                raise InputError(
                    f"{path} has a line of over {MAX_LINE_BYTES >> 20} MB, which is the limit. "
                    "Write one record per line."
                )
            yield block + rest
            block = read(size or BLOCK_BYTES)


def _wrap_text_reader(read: Callable[[int], str]) -> Callable[[int], bytes]:
    return lambda size: read(size).encode("latin-1")


def has_cr_line_endings(start: bytes) -> bool:
    """Return whether a file whose first bytes are `start` uses CR as its line terminator."""
    return b"\n" not in start and b"\r" in start[:-1]


def read_head_lines(path: Path) -> list[str]:
    """Return the file's first lines, for format detection."""
    return list(_decode_block(path, next(read_blocks(path, HEAD_BYTES), b""), 1))


def read_text_lines(path: Path) -> Iterator[str]:
    """Yield every line. This is slow, and is used to locate an error from a fast reader."""
    line_number = 1
    for block in read_blocks(path):
        yield from _decode_block(path, block, line_number)
        line_number += block.count(b"\n")


def _decode_block(path: Path, block: bytes, first_line_number: int) -> Iterator[str]:
    lines = block.removesuffix(b"\n").split(b"\n") if block else ()
    for line_number, line in enumerate(lines, first_line_number):
        try:
            text = line.decode().removesuffix("\r")
        except UnicodeDecodeError:
            text = "\0"
        if "\0" in text:
            raise EncodingError(
                f"{path}, line {line_number} is not UTF-8 text. Save the file as UTF-8."
            )
        yield text
